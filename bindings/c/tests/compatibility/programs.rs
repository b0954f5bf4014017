//! Real programs, unchanged.

use fanwire_testkit::{Host, Process};

use crate::{installed, output, start, succeed};

fn example(host: &Host, name_and_arguments: &str) -> Process {
    start(
        host,
        &format!("exec fanwire run -- python3 $ROOT/bindings/c/examples/{name_and_arguments}"),
    )
}

/// Checks that a subscriber has printed twenty consecutive numbers after `word`.
#[track_caller]
fn assert_counted(subscriber: Process, word: &str) {
    let text = succeed(subscriber);
    let numbers: Vec<u32> =
        text.lines().map(|line| line.strip_prefix(word).unwrap().trim().parse().unwrap()).collect();
    assert_eq!(numbers, Vec::from_iter(numbers[0]..numbers[0] + 20));
}

#[test]
fn three_later_subscribers_hear_raw_pgm_on_one_host_and_on_several() {
    installed(|lab| {
        let source = lab.host();
        let mut publisher = example(&source, "ticker_publisher.py");
        assert_eq!(publisher.line(), "publishing");
        for hosts in [[(); 3].map(|()| source.clone()), [(); 3].map(|()| lab.host())] {
            let subscribers = hosts.map(|host| example(&host, "ticker_subscriber.py"));
            subscribers.into_iter().for_each(|subscriber| assert_counted(subscriber, "tick"));
        }
    });
}

#[test]
fn a_prefix_is_heard_across_a_router() {
    installed(|lab| {
        let (_, far) = lab.far_side();
        let mut publisher =
            example(&lab.local(), &format!("weather_publisher.py {}", lab.local().address()));
        assert_eq!(publisher.line(), "publishing");
        assert_counted(example(&far, "weather_subscriber.py wind"), "wind");
    });
}

#[test]
fn the_wheel_of_pyzmq_gains_multicast() {
    installed(|lab| {
        let wheel = "export PYTHONPATH=$ROOT/target/pyzmq-wheel; cd $ROOT/bindings/c/examples";
        let probe = r#"python3 -c 'import zmq; print("wheel" in zmq.__file__, zmq.has("pgm"))'"#;
        let answers = output(&lab.local(), &format!("{wheel}; {probe}; fanwire run -- {probe}"));
        assert_eq!(answers, "True False\nTrue True\n");
        let run =
            |name| start(&lab.host(), &format!("{wheel}; exec fanwire run -- python3 {name}"));
        let _publisher = run("ticker_publisher.py");
        assert_counted(run("ticker_subscriber.py"), "tick");
    });
}

#[test]
fn a_jupyter_kernel_runs_a_cell() {
    installed(|lab| {
        let printed = output(&lab.local(), "fanwire run -- python3 $HERE/notebook.py");
        assert_eq!(printed, "42 True\n");
    });
}

#[test]
fn ffmpeg_sends_its_frames_to_ffmpeg() {
    installed(|lab| {
        let (host, ffmpeg) = (lab.local(), "fanwire run -- ffmpeg -nostdin -v fatal");
        let hashes = |input: &str| {
            let script =
                format!("{ffmpeg} {input} -vsync passthrough -f framemd5 - | grep -v '^#'");
            let listing = output(&host, &script);
            Vec::from_iter(listing.lines().map(|line| line.rsplit(' ').next().unwrap().to_owned()))
        };
        let clip = "-f lavfi -i testsrc=duration=40:size=320x240 -c:v mpeg2video -g 1 clip.ts";
        output(&host, &format!("{ffmpeg} {clip}"));
        let original = hashes("-i clip.ts");
        let url = "zmq:tcp://127.0.0.1:5555";
        let sender = start(&host, &format!("exec {ffmpeg} -re -i clip.ts -c copy -f mpegts {url}"));
        let received = hashes(&format!("-analyzeduration 500000 -f mpegts -i {url} -frames:v 50"));
        let first = original.iter().position(|hash| *hash == received[0]).unwrap();
        assert_eq!(received, original[first..first + 50]);
        // Only Fanwire starts a thread of this name.
        output(&host, &format!("grep -x fanwire /proc/{}/task/*/comm", sender.id()));
    });
}
