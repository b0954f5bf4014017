//! `proxy`, with stock programs at both ends.

use fanwire_testkit::{Signal, Zmq, isolated};

use crate::{output, script, start};

#[test]
fn libzmq_reaches_libzmq_and_subscriptions_go_upstream() {
    isolated(|_| {
        let proxy = start("proxy --in-bind tcp://*:5555 --out-bind ipc:///run/out");
        let (mut from, mut to) = (
            Zmq::start("XPUB connect tcp://127.0.0.1:5555"),
            Zmq::start("SUB connect ipc:///run/out"),
        );
        to.subscribe("a");
        assert_eq!(from.recv(), [b"\x01a"]);
        from.send(&["a", "b"]);
        assert_eq!(to.recv(), [b"a", b"b"]);
        drop(to);
        assert_eq!(from.recv(), [b"\x00a"]);
        proxy.signal(Signal::TERM);
        output(proxy.finish());
    });
}

#[test]
fn ffmpegs_frames_pass_through_unchanged() {
    isolated(|_| {
        // Subscriptions cannot be seen through ffmpeg, so the receiver joins a running clip.
        output(script(
            "ffmpeg -v error -f lavfi -i testsrc=duration=40:size=320x240 -c:v mpeg2video -g 1 clip.ts",
        ));
        let _proxy = start("proxy --in-connect tcp://127.0.0.1:5555 --out-bind tcp://*:5556");
        let hashes = |input: &str| {
            let listing = output(script(&format!(
                "ffmpeg -nostdin -v fatal {input} -vsync passthrough -f framemd5 -"
            )));
            listing
                .lines()
                .filter(|line| !line.starts_with('#'))
                .map(|line| line.rsplit(' ').next().unwrap().to_owned())
                .collect::<Vec<_>>()
        };
        let original = hashes("-i clip.ts");
        let sending =
            "-nostdin -v error -re -i /run/clip.ts -c copy -f mpegts zmq:tcp://127.0.0.1:5555";
        let _sender = fanwire_testkit::Process::spawn(
            std::process::Command::new("ffmpeg").args(sending.split(' ')),
        );
        let received =
            hashes("-analyzeduration 500000 -f mpegts -i zmq:tcp://127.0.0.1:5556 -frames:v 100");

        assert_eq!((original.len(), received.len()), (1000, 100));
        let first = original.iter().position(|hash| *hash == received[0]).unwrap();
        assert_eq!(received, original[first..first + 100]);
    });
}
