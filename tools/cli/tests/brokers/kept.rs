//! Last values.

use fanwire::{Node, TopicFilter, TopicOptions};
use fanwire_testkit::{Signal, Zmq, isolated};

use crate::nodes::{PATIENCE, follow, text};
use crate::{BROKER, broker, node, options, output, ready, script, start, told};

fn keeper(node: Node, topic: &str, count: usize, values: &[&str]) -> Node {
    node.register_pub_with(topic, TopicOptions::new().keep_last(count).unwrap()).unwrap();
    values.iter().for_each(|value| node.publish(topic, value).unwrap());
    // Counting sends what has gathered, which a subscription would otherwise take for new.
    assert!(node.stats().unwrap().published >= values.len() as u64);
    node
}

#[test]
fn they_outlive_their_publisher_and_any_one_broker_and_come_once() {
    isolated(|_| {
        let (first, _second) = (broker(""), ready(start("broker --bind ipc:///run/second -v")));
        let both = || Node::with_options(options().broker("ipc:///run/second").unwrap()).unwrap();
        let publisher = keeper(both(), "t/kept", 2, &["a", "b", "c"]);
        keeper(publisher.clone(), "t/withdrawn", 1, &["x"]);
        let early = both();
        let mut receiver = early.receiver("t/kept").unwrap();
        assert_eq!([(); 2].map(|()| text(&mut receiver)), ["t/kept b", "t/kept c"]);
        publisher.unregister_pub("t/withdrawn").unwrap();
        publisher.close().unwrap();

        let late = both();
        let mut receivers = [receiver, late.receiver(TopicFilter::prefix("t/")).unwrap()];
        assert_eq!([(); 2].map(|()| text(&mut receivers[1])), ["t/kept b", "t/kept c"]);
        first.kill();
        assert_eq!(
            output(script("fanwire sub --broker $B --broker ipc:///run/second --timeout 1s")),
            "t/kept b\nt/kept c\n"
        );
        let _successor = keeper(both(), "t/kept", 2, &["d"]);
        assert_eq!(receivers.each_mut().map(text), ["t/kept d"; 2]);
    });
}

#[test]
fn those_of_a_killed_publisher_are_kept_too() {
    isolated(|_| {
        let mut broker = broker("");
        let mut publisher =
            start(&format!("pub --broker {BROKER} --topic t --keep-last 1 --name doomed"));
        publisher.write("old\nlast\n");
        // A publisher hands them over at least once a second.
        output(script("fanwire sub --broker $B --timeout 1500ms"));
        publisher.signal(Signal::KILL);
        broker.wait_for_stderr("(doomed) left");
        assert_eq!(output(script("fanwire sub --broker $B --count 1")), "t last\n");
    });
}

#[test]
fn those_that_the_broker_has_no_room_for_are_a_gap() {
    isolated(|_| {
        let _broker = broker("--keep-bytes 0");
        keeper(node(), "t", 2, &["a", "b", "c"]).close().unwrap();
        let late = script("fanwire sub --broker $B --timeout 1s --json");
        assert!(late.stdout.contains("\"lost\":2") && !late.stdout.contains("parts"), "{late:?}");
    });
}

#[test]
fn each_plain_subscriber_starts_with_them() {
    isolated(|_| {
        let _broker = broker("");
        let (publisher, witness) = (keeper(node(), "t", 1, &["a", "b"]), node());
        let monitor = witness.monitor().unwrap();
        let mut receiver = follow(&publisher, &witness, "t");
        assert_eq!(text(&mut receiver), "t b");
        let mut plain = [(); 3].map(|()| Zmq::start(&format!("SUB connect {BROKER}")));
        for (count, value) in [(1, "b"), (2, "c")] {
            plain[count - 1].subscribe("t");
            assert_eq!(plain[count - 1].recv(), [b"t", value.as_bytes()]);
            publisher.publish("t", if count == 1 { "c" } else { "d" }).unwrap();
            let next = plain[..count].iter_mut().map(|plain| plain.recv().remove(1));
            assert!(next.eq(vec![if count == 1 { b"c" } else { b"d" }; count]));
        }
        publisher.wait_for_subscribers("t", 3, PATIENCE).unwrap();
        publisher.close().unwrap();
        told(&monitor, "left");
        plain[2].subscribe("");
        assert_eq!(plain[2].recv(), [b"t", b"d"]);
    });
}

#[test]
fn a_broker_that_missed_a_publisher_does_not_have_the_last_word() {
    isolated(|_| {
        let brokers = [broker(""), ready(start("broker --bind ipc:///run/second -v"))];
        let both = format!("--broker {BROKER} --broker ipc:///run/second");
        let kept = script(&format!(
            "echo old | fanwire pub {both} --topic t --keep-last 1; sleep 0.3; echo new | fanwire pub --broker $B --topic t --keep-last 1"
        ));
        assert!(kept.status.success() && kept.stderr.is_empty(), "{kept:?}");
        for (late, values) in brokers.iter().zip(["t old\nt new\n", "t new\n"]) {
            late.signal(Signal::STOP);
            let mut subscriber = start(&format!("sub {both} --timeout 1500ms"));
            let first = subscriber.line();
            late.signal(Signal::CONT);
            assert_eq!(format!("{first}\n{}", output(subscriber.finish())), values);
        }
    });
}

#[test]
fn a_late_plain_subscriber_gets_those_of_each_publisher_that_is_there() {
    isolated(|_| {
        let _broker = broker("");
        let mut first = Zmq::start(&format!("SUB connect {BROKER}"));
        first.subscribe("t");
        let mut keep = |value: &str| {
            let publisher = keeper(node(), "t", 1, &[value]);
            assert_eq!(first.recv()[1], value.as_bytes());
            publisher
        };
        keep("gone").close().unwrap();
        let _publishers = ["a", "b"].map(keep);
        assert_eq!(output(script("fanwire sub --connect $B --topic t --count 2")), "t a\nt b\n");
    });
}
