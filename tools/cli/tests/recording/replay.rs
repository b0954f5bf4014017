//! `fanwire replay` and `fanwire inspect`, and recordings of plain sockets.

use std::time::{Duration, Instant};

use fanwire::{Delivery, Node};
use fanwire_testkit::{Zmq, isolated};

use crate::{PATIENCE, number, options, output, publish, publisher, recorder, script, start, stop};

#[test]
fn every_part_that_libzmq_has_sent_is_replayed_to_libzmq() {
    let messages: [&[&[u8]]; 6] = [
        &[b"px one part"],
        &[b"px", b"value"],
        &[b"px", b"", b"\xff"],
        &[b"\x1b[2J\xff", b"binary"],
        &[b""],
        &[b"../../up", b"x"],
    ];
    isolated(|_| {
        let mut feed = Zmq::start("XPUB bind tcp://127.0.0.1:5555");
        let recorder =
            recorder("--connect tcp://127.0.0.1:5555 --out day --count 6 --compression zstd");
        assert_eq!(feed.recv(), [b"\x01"]);
        messages.iter().for_each(|parts| feed.send(parts));
        output(recorder.finish());

        for (choice, expected) in [
            ("", &messages[..]),
            ("--topic px", &messages[..3]),
            ("--topic px --exact", &messages[1..3]),
        ] {
            let mut reader = Zmq::start("SUB connect tcp://127.0.0.1:5556");
            reader.subscribe("");
            output(script(&format!(
                "fanwire replay day --bind tcp://127.0.0.1:5556 --wait 1 {choice}"
            )));
            expected.iter().for_each(|parts| assert_eq!(reader.recv(), *parts));
        }
        let in_cluster = script("fanwire replay day --cluster c");
        assert!(
            in_cluster.stderr.contains("error: 4 messages could not be published"),
            "{in_cluster:?}"
        );
        let table = output(script("fanwire inspect day | cut -c1-21"));
        assert!(table.starts_with("TOPIC       MESSAGES \n(no topic)  3        \n../../up    1        \npx          2 "), "{table}");
    });
}

#[test]
fn a_replay_keeps_its_pace_chooses_by_time_and_loops() {
    isolated(|_| {
        let recorder = recorder("--cluster c --out day");
        let node = publisher(options(), 1);
        for step in 0..3 {
            publish(&node, step..step + 1, 8);
            fanwire_testkit::wait_until("it is recorded", || crate::account("day").0 > step);
            std::thread::sleep(Duration::from_millis(300));
        }
        node.close().unwrap();
        output(stop(recorder));
        let times = Vec::from_iter(
            fanwire::Recording::open("/run/day")
                .unwrap()
                .into_iter()
                .map(|entry| entry.unwrap().log_time()),
        );
        let after = |index: usize| times[index].duration_since(times[0]).unwrap();

        let reader = Node::join("other").unwrap();
        let mut receiver = reader.receiver("t").unwrap();
        let mut next =
            || number(receiver.recv_timeout(PATIENCE).unwrap().message().unwrap().value());
        let (began, slow) =
            (Instant::now(), start("replay day --cluster other --wait 1 --speed 0.5"));
        assert_eq!([next(), next(), next()], [0, 1, 2]);
        assert!(began.elapsed() >= 2 * after(2));
        output(slow.finish());

        let to = humantime::format_rfc3339_nanos(times[2]);
        output(script(&format!(
            "fanwire replay day --cluster other --wait 1 --from {}ns --to {to}",
            after(1).as_nanos()
        )));
        let endless = start("replay day --cluster other --wait 1 --speed max --loop");
        assert_eq!([(); 8].map(|()| next()), [1, 0, 1, 2, 0, 1, 2, 0]);
        output(stop(endless));

        let empty = script("fanwire replay day --cluster other --from 1h");
        assert!(
            empty.status.code() == Some(1) && empty.stderr.contains("it runs from"),
            "{empty:?}"
        );
    });
}

#[test]
fn a_cut_file_yields_what_is_sound_and_subscribers_are_told_of_the_rest() {
    isolated(|_| {
        let recorder = recorder("--cluster c --out day --count 100");
        publish(&publisher(options(), 1), 0..100, 1000);
        output(recorder.finish());
        output(script("head -c 50000 day/*.mcap > cut.mcap"));

        let inspected = script("fanwire inspect cut.mcap --json");
        assert_eq!(inspected.status.code(), Some(1));
        assert!(
            inspected.stdout.contains("its end is missing")
                && inspected.stdout.contains("\"messages\":47"),
            "{inspected:?}"
        );

        let reader = Node::join("other").unwrap();
        let mut receiver = reader.receiver("t").unwrap();
        assert_eq!(
            script("fanwire replay cut.mcap --cluster other --wait 1").status.code(),
            Some(1)
        );
        let deliveries = Vec::from_iter((0..48).map(|_| receiver.recv_timeout(PATIENCE).unwrap()));
        assert_eq!(
            deliveries
                .iter()
                .filter(|it| matches!(it, Delivery::Gap(gap) if gap.is_open()))
                .count(),
            1
        );
        assert!(
            deliveries
                .into_iter()
                .filter_map(Delivery::message)
                .map(|it| number(it.value()))
                .eq(0..47)
        );
    });
}
