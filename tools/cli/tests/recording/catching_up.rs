//! Receivers that start in the past, or fall behind.

use std::ops::Range;
use std::thread;
use std::time::{Duration, SystemTime};

use fanwire::{Delivery, Node, Position, Receiver, ReceiverOptions, TopicFilter};
use fanwire_testkit::isolated;

use crate::{
    PATIENCE, blocking, number, options, output, publish, publisher, recorder, script, start, stop,
};

#[track_caller]
fn expect(receiver: &mut Receiver, numbers: Range<u64>) {
    for expected in numbers {
        match receiver.recv_timeout(PATIENCE).unwrap() {
            Delivery::Message(message) => assert_eq!(number(message.value()), expected),
            Delivery::Gap(gap) => panic!("{gap}, before {expected}"),
        }
    }
}

#[test]
fn sub_starts_at_a_time_and_goes_on_from_its_file_in_the_mesh() {
    sub_catches_up_after_the_publishers_have_gone("--cluster c --key-file key");
}

#[test]
fn sub_starts_at_a_time_and_goes_on_from_its_file_at_a_broker() {
    sub_catches_up_after_the_publishers_have_gone("--broker tcp://127.0.0.1:7500 --key-file key");
}

fn sub_catches_up_after_the_publishers_have_gone(place: &str) {
    isolated(|_| {
        output(script("fanwire keygen key"));
        let _broker = start("broker --bind tcp://127.0.0.1:7500 --key-file key");
        let recorder = recorder(&format!("{place} --out day"));
        let finished = script(&format!(
            "seq 1 3 | fanwire pub {place} --topic a --wait 1
                 seq 4 6 | fanwire pub {place} --topic b --wait 1
                 fanwire sub {place} --since 10m --resume position --count 4
                 seq 7 8 | fanwire pub {place} --topic a --wait 1
                 fanwire sub {place} --since 10m --resume position --count 4
                 fanwire sub {place} --resume position --timeout 1s
                 fanwire sub {place} --since 10m --topic b --count 1"
        ));
        assert_eq!(finished.stderr, "");
        assert_eq!(output(finished), "a 1\na 2\na 3\nb 4\nb 5\nb 6\na 7\na 8\nb 4\n");

        let keyless = script(&format!(
            "fanwire sub {} --since 10m --timeout 2s",
            place.replace("--key-file key", "")
        ));
        assert_eq!(keyless.stdout, "");
        output(stop(recorder));
    });
}

#[test]
fn resuming_from_a_recording_that_began_after_the_position_is_one_gap() {
    isolated(|_| {
        let first = recorder("--cluster c --out first");
        output(script(
            "seq 1 2 | fanwire pub --cluster c --topic a --wait 1
             fanwire sub --cluster c --since 10m --resume was-live --timeout 2s
             fanwire sub --cluster c --since 10m --resume was-behind --count 1
             seq 3 5 | fanwire pub --cluster c --topic a --wait 1",
        ));
        output(stop(first));
        let _second = recorder("--cluster c --out second");
        output(script("seq 6 7 | fanwire pub --cluster c --topic a --wait 1"));
        for position in ["was-live", "was-behind"] {
            // The first run stops before it knows of the gap, which the second must not forget.
            let runs = ["--count 1", "--timeout 2s", "--timeout 2s"]
                .map(|end| script(&format!("fanwire sub --cluster c --resume {position} {end}")));
            assert_eq!(runs.each_ref().map(|run| &*run.stdout), ["a 6\n", "a 7\n", ""]);
            assert!(
                runs[..2].iter().any(|run| run.stderr.contains("no recorder holds")),
                "{runs:?}"
            );
            assert_eq!(runs[2].stderr, "");
        }
    });
}

#[test]
fn a_receiver_passes_into_a_stream_at_full_load_and_survives_its_recorder() {
    isolated(|_| {
        let recorders =
            ["one", "other"].map(|folder| recorder(&format!("--cluster c --out {folder}")));
        let since = SystemTime::now();
        let node = publisher(blocking().history_bytes(1 << 20).unwrap(), 2);
        publish(&node, 0..300_000, 20);
        thread::scope(|scope| {
            scope.spawn(|| publish(&node, 300_000..2_000_000, 20));
            let reader = Node::with_options(options()).unwrap();
            let mut receiver = reader.catch_up("t", Position::since(since)).unwrap();
            expect(&mut receiver, 0..1000);
            // The recorder that has read more of its files is the one in use.
            let [one, other] = recorders;
            let read_bytes = |id| {
                std::fs::read_to_string(format!("/proc/{id}/io"))
                    .unwrap()
                    .split_whitespace()
                    .nth(1)
                    .unwrap()
                    .parse::<u64>()
                    .unwrap()
            };
            let (used, _spare) = if read_bytes(one.id()) > read_bytes(other.id()) {
                (one, other)
            } else {
                (other, one)
            };
            used.kill();
            expect(&mut receiver, 1000..2_000_000);
        });
    });
}

#[test]
fn only_a_receiver_that_catches_up_asks_a_recorder_when_it_falls_behind() {
    isolated(|_| {
        let _recorder = recorder("--cluster c --out day");
        let reader = Node::with_options(options().queue_bytes(64 << 10).unwrap()).unwrap();
        let mut patient = reader.catch_up("t", Position::live()).unwrap();
        let mut ordinary = reader.receiver(TopicFilter::prefix("")).unwrap();
        let node = publisher(blocking(), 2);
        publish(&node, 0..30_000, 100);
        publish(&node, 30_000..30_003, 3 << 20);
        node.close().unwrap();

        expect(&mut patient, 0..30_003);
        assert!(
            matches!(ordinary.recv_timeout(PATIENCE), Ok(Delivery::Gap(gap)) if gap.lost() > 20_000)
        );
        let others = std::iter::from_fn(|| ordinary.try_recv().unwrap())
            .filter(|delivery| delivery.topic() != "t");
        assert_eq!(others.count(), 0, "the recorder's own traffic is hidden");
        assert!(reader.topics().unwrap().iter().all(|topic| topic.name == "t"));
    });
}

#[test]
fn with_no_recorder_a_receiver_gets_what_the_publisher_holds_and_gaps_for_the_rest() {
    isolated(|_| {
        let reader = Node::with_options(options()).unwrap();
        let mut receiver = reader.catch_up("t", Position::live()).unwrap();
        let node = publisher(options().history_bytes(64 << 10).unwrap(), 1);
        publish(&node, 0..10, 100);
        expect(&mut receiver, 0..5);
        let position = receiver.position().unwrap().to_string();
        drop((receiver, reader));
        publish(&node, 10..5000, 100);

        // An editor may have saved it so.
        let position = format!("\u{feff}{}\r\n", position.replace('\n', " \r\n")).parse().unwrap();
        let reader = Node::with_options(options()).unwrap();
        let mut receiver = reader.catch_up_with(["t"], position, ReceiverOptions::new()).unwrap();
        let mut gap = || match receiver.recv_timeout(PATIENCE).unwrap() {
            Delivery::Gap(gap) => gap,
            message => panic!("{message:?}"),
        };
        assert!(gap().to_string().contains("no recorder holds"));
        let lost = gap().lost();
        expect(&mut receiver, 5 + lost..5000);
        assert!((4000..4995).contains(&lost));
    });
}

#[test]
fn a_task_catches_up_and_what_the_retention_has_deleted_is_a_gap() {
    isolated(|_| {
        let _recorder = recorder("--cluster c --out day --retain-bytes 256KiB");
        let since = SystemTime::now() - Duration::from_secs(1);
        let node = publisher(blocking(), 1);
        publish(&node, 0..20_000, 100);
        node.close().unwrap();
        fanwire_testkit::wait_until("all is recorded", || {
            let mut entries = fanwire::Recording::open("/run/day").unwrap().into_iter().flatten();
            entries.any(|entry| entry.message().is_some_and(|it| it.sequence() == 19_999))
        });

        let reader = Node::with_options(options()).unwrap();
        let mut receiver = reader.catch_up("t", Position::since(since)).unwrap();
        let mut next = || futures_lite::future::block_on(receiver.recv_async()).unwrap();
        assert!(matches!(next(), Delivery::Gap(gap) if gap.is_open()));
        let last = std::iter::repeat_with(next)
            .filter_map(Delivery::message)
            .find(|it| it.sequence() == 19_999);
        assert_eq!(number(last.unwrap().value()), 19_999);
    });
}

#[test]
fn a_file_that_is_no_position_is_refused_and_left_alone() {
    isolated(|_| {
        let finished =
            script("echo precious > notes; fanwire sub --cluster c --resume notes || cat notes");
        assert!(finished.stderr.contains("cannot read a position from \"notes\""), "{finished:?}");
        assert_eq!(output(finished), "precious\n");
        let plain = start("sub --connect tcp://127.0.0.1:1 --since 1m").finish();
        assert!(
            plain.status.code() == Some(2) && plain.stderr.contains("--since needs --cluster"),
            "{plain:?}"
        );
    });
}

#[test]
fn a_receiver_waits_for_its_only_recorder_to_restart() {
    isolated(|_| {
        let (first, since) = (recorder("--cluster c --out day"), SystemTime::now());
        let node = publisher(blocking(), 1);
        publish(&node, 0..2000, 10_000);
        node.close().unwrap();
        let reader = Node::with_options(options()).unwrap();
        let mut receiver = reader.catch_up("t", Position::since(since)).unwrap();
        expect(&mut receiver, 0..10);
        output(stop(first));
        thread::scope(|scope| {
            scope.spawn(|| expect(&mut receiver, 10..2000));
            thread::sleep(Duration::from_secs(1));
            recorder("--cluster c --out day")
        });
    });
}

#[test]
fn a_position_replaces_only_a_regular_file_and_follows_a_link() {
    isolated(|_| {
        output(script("mkfifo pipe; ln -s target link"));
        let refusals = [Position::load("/run/pipe").map(drop), Position::live().save("/run/pipe")];
        for error in refusals.map(Result::unwrap_err) {
            assert!(error.to_string().contains("it is not a regular file"), "{error}");
        }
        output(script("fanwire sub --cluster c --resume link --timeout 100ms"));
        assert_eq!(
            output(script("test -p pipe; test -L link; head -1 target")),
            "fanwire position 1\n"
        );
    });
}

#[test]
fn two_subscribers_cannot_share_a_position() {
    isolated(|_| {
        let finished = script(
            "ln -s position link; \"$0\" sub --cluster c --resume position &
             until test -s position; do sleep 0.05; done
             fanwire sub --cluster c --resume link || echo $?
             kill $!; wait
             fanwire sub --cluster c --resume link --timeout 100ms",
        );
        assert!(finished.stderr.contains("another subscriber is using \"link\""), "{finished:?}");
        assert_eq!(output(finished), "2\n");
    });
}
