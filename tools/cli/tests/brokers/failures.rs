//! One broker, and clients or the broker itself in trouble.

use std::thread;

use fanwire::{Error, Node, NodeEvent, Overflow, Reason, SharedKey};
use fanwire_testkit::{Signal, Zmq, isolated};

use crate::nodes::{MS, PATIENCE, account, event, follow, numbered, publish, text};
use crate::{BROKER, broker, node, options, output, script, start, told};

#[test]
fn clients_start_first_and_register_again_after_a_restart() {
    isolated(|_| {
        let (publisher, subscriber) = (node(), node());
        let monitor = publisher.monitor().unwrap();
        let mut receiver = subscriber.receiver("t").unwrap();
        publisher.register_pub("t").unwrap();
        for (round, signal) in (0..).zip([Signal::KILL, Signal::TERM, Signal::KILL]) {
            told(
                &monitor,
                "tcp://127.0.0.1:7500 cannot be reached, still trying: Connection refused",
            );
            let numbers = round * 1000..(round + 1) * 1000;
            publish(&publisher, "t", numbers.clone(), 64);
            assert!(publisher.stats().unwrap().unconfirmed >= 1000);
            let broker = broker("");
            told(&monitor, "is up");
            assert_eq!(account(&mut receiver, numbers), 0);
            broker.signal(signal);
            assert_eq!(broker.finish().status.success(), signal == Signal::TERM);
        }
    });
}

#[test]
fn with_no_broker_the_history_holds_what_it_can_and_the_rest_is_reported() {
    isolated(|_| {
        let small = options().history_bytes(100_000).unwrap();
        let dropping = Node::with_options(small.clone()).unwrap();
        let blocking = Node::with_options(small.overflow(Overflow::Block).unwrap()).unwrap();
        let (monitor, subscriber) = (dropping.monitor().unwrap(), node());
        let mut receivers =
            ["dropping", "blocking"].map(|topic| subscriber.receiver(topic).unwrap());
        dropping.register_pub("dropping").unwrap();
        publish(&dropping, "dropping", 0..1000, 1000);
        let stranded = dropping.stats().unwrap().stranded;
        assert!((900..920).contains(&stranded));
        event(&monitor, |event| {
            matches!(event, NodeEvent::Stranded { lost, .. } if lost == stranded).then_some(())
        });
        blocking.register_pub("blocking").unwrap();
        let attempt =
            |number| blocking.publish_timeout("blocking", numbered(number, 1000), 500 * MS);
        let held = (0..1000).take_while(|&number| attempt(number).is_ok()).count() as u64;
        // A node that is new may fill its history twice over.
        assert!((80..=200).contains(&held), "{held}");
        assert!(matches!(attempt(held), Err(Error::Timeout)));

        let _broker = broker("");
        publish(&blocking, "blocking", held..1000, 1000);
        assert_eq!(receivers.each_mut().map(|receiver| account(receiver, 0..1000)), [stranded, 0]);
    });
}

#[test]
fn a_frozen_subscriber_harms_nobody_is_evicted_and_learns_what_it_missed() {
    isolated(|_| {
        let mut broker = broker("--queue-bytes 1MiB --liveness 2s");
        let (publisher, subscriber) = (node(), node());
        let mut frozen = start(&format!("sub --broker {BROKER} --json --name frozen"));
        let (monitor, mut receiver) =
            (publisher.monitor().unwrap(), follow(&publisher, &subscriber, "t"));
        publisher.wait_for_subscribers("t", 2, PATIENCE).unwrap();
        frozen.signal(Signal::STOP);
        for first in (0..6000).step_by(100) {
            publish(&publisher, "t", first..first + 100, 10_000);
            assert_eq!(account(&mut receiver, first..first + 100), 0);
        }
        let NodeEvent::Left { reason, .. } = told(&monitor, "(frozen) left") else {
            unreachable!()
        };
        assert_eq!(reason, Reason::TimedOut);
        broker.wait_for_stderr("(frozen) left: it did not answer in time");
        frozen.signal(Signal::CONT);
        let (mut next, mut lost) = (0, 0);
        while next < 6000 {
            let object: serde_json::Value = serde_json::from_str(&frozen.line()).unwrap();
            assert!(object["sequence"] == next || object["lost"].is_u64());
            lost += object["lost"].as_u64().unwrap_or(0);
            next += object["lost"].as_u64().unwrap_or(1);
        }
        assert!(next == 6000 && lost > 3000);
    });
}

#[test]
fn a_reader_that_has_stopped_does_not_hold_up_the_commands() {
    isolated(|_| {
        let _broker = broker("");
        let compared = script(
            "fanwire sub --broker $B --queue-bytes 1MB 2>/dev/null | sleep 100 &
             fanwire sub --broker $B --count 2000000 > got & fast=$!
             seq 2000000 | fanwire pub --broker $B --topic n --wait 2 --history-bytes 1MB
             wait $fast; cut -d' ' -f2 got | cmp - <(seq 2000000); kill %1 $(jobs -p) $(pgrep -x sleep) || true",
        );
        assert_eq!(output(compared), "");
    });
}

#[test]
fn a_value_over_the_brokers_limit_is_a_gap() {
    isolated(|_| {
        let _broker = broker("--max-message-bytes 256KiB");
        let (publisher, subscriber) = (node(), node());
        let mut receiver = follow(&publisher, &subscriber, "t");
        for (number, size) in (0..).zip([256 << 10, 20 << 20, 8]) {
            publish(&publisher, "t", number..number + 1, size);
        }
        assert_eq!(account(&mut receiver, 0..3), 1);
    });
}

#[test]
fn the_key_keeps_out_those_that_lack_it() {
    isolated(|_| {
        output(script(
            "fanwire keygen ours.key; fanwire keygen theirs.key; fanwire keygen --curve plain.key --from ours.key",
        ));
        let mut broker = broker("--key-file /run/ours.key");
        let keyed =
            |name| Node::with_options(options().key(SharedKey::load(name).unwrap())).unwrap();
        let (publisher, subscriber) = (keyed("/run/ours.key"), keyed("/run/ours.key"));
        let mut receiver = follow(&publisher, &subscriber, "t");
        for (outsider, cause) in [(node(), "CURVE"), (keyed("/run/theirs.key"), "key")] {
            outsider.register_sub("t").unwrap();
            told(&outsider.monitor().unwrap(), cause);
            broker.wait_for_stderr("handshake with");
        }
        let curve = "--curve-key /run/plain.key --curve-server-key /run/plain.key.server";
        let plain = start(&format!("sub --connect {BROKER} --count 1 {curve}"));
        publisher.wait_for_subscribers("t", 2, PATIENCE).unwrap();
        publisher.publish("t", "secret").unwrap();
        assert_eq!(
            (text(&mut receiver), output(plain.finish())),
            ("t secret".into(), "t secret\n".into())
        );
        output(script(&format!(
            "echo plain | fanwire pub --connect $B --topic t --wait 1 {curve}"
        )));
        assert_eq!(text(&mut receiver), "t plain");
    });
}

#[test]
fn what_is_no_broker_is_named_and_one_broker_at_two_addresses_counts_once() {
    isolated(|_| {
        let (_broker, plain) =
            (broker("--bind ipc:///run/broker"), Zmq::start("PUB bind tcp://127.0.0.1:7501"));
        let options =
            options().broker("ipc:///run/broker").unwrap().broker(&plain.endpoint).unwrap();
        let [publisher, subscriber] =
            [(); 2].map(|()| Node::with_options(options.clone()).unwrap());
        let (monitor, mut receiver) =
            (publisher.monitor().unwrap(), follow(&publisher, &subscriber, "t"));
        thread::scope(|scope| {
            scope.spawn(|| publish(&publisher, "t", 0..10_000, 64));
            assert_eq!(account(&mut receiver, 0..10_000), 0);
        });
        let trouble = told(&monitor, "cannot be reached").to_string();
        assert!(trouble.contains("7501") && trouble.contains("no broker"), "{trouble}");
    });
}

#[test]
fn a_client_that_breaks_the_protocol_is_expelled_alone() {
    isolated(|_| {
        let mut broker = broker("");
        let (publisher, subscriber) = (node(), node());
        let mut receiver = follow(&publisher, &subscriber, "t");
        let mut stranger = Zmq::start(&format!("XSUB connect {BROKER}"));
        stranger.send(&[[2, 2, 16]]);
        stranger.send(&[[2, 2, 18, 0]]);
        broker.wait_for_stderr("it has sent a malformed message");
        publisher.publish("t", "unharmed").unwrap();
        assert_eq!(text(&mut receiver), "t unharmed");
    });
}
