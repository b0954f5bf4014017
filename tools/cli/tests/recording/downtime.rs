//! Publishers that come and go while a recorder or a receiver is away.

use std::thread;
use std::time::Duration;

use fanwire::{Node, NodeId, Recorded, Recording};
use fanwire_testkit::{Signal, isolated, wait_until};

use crate::{account, options, output, publish, publisher, recorder, script, start, stop};

const MESH: &str = "--cluster c";
const BROKER: &str = "--cluster c --broker tcp://127.0.0.1:7500";
/// This is longer than the others wait for a node that is frozen.
const FREEZE: Duration = Duration::from_secs(5);

/// Returns the publisher of each gap, all of which must be open.
fn gaps(folder: &str) -> Vec<Option<NodeId>> {
    let entries = Recording::open(format!("/run/{folder}")).unwrap().into_iter().flatten();
    let gaps = entries.filter_map(|entry| match entry {
        Recorded::Gap(gap) => Some(gap),
        Recorded::Message(_) => None,
    });
    gaps.inspect(|gap| assert!(gap.is_open(), "{gap}")).map(|gap| gap.publisher()).collect()
}

#[test]
fn a_witness_in_the_mesh_tells_of_a_publisher_that_was_missed() {
    only_a_missed_publisher_is_a_gap(MESH);
}

#[test]
fn a_broker_tells_of_a_publisher_that_was_missed() {
    only_a_missed_publisher_is_a_gap(BROKER);
}

fn only_a_missed_publisher_is_a_gap(place: &str) {
    isolated(|_| {
        let _broker = start("broker --bind tcp://127.0.0.1:7500");
        let _bystander = Node::with_options(options()).unwrap();
        let arguments = format!("{place} --topic px. --out day");
        let first = recorder(&arguments);
        output(script(&format!(
            "echo 1 | fanwire pub {place} --topic px.a --wait 1
             fanwire sub {place} --topic px. --since 1m --resume position --count 1"
        )));
        output(stop(first));

        output(script(&format!("echo 2 | fanwire pub {place} --topic px")));
        output(stop(recorder(&arguments)));

        output(script(&format!("echo 3 | fanwire pub {place} --topic px.b")));
        let last = recorder(&arguments);
        let resumed =
            script(&format!("fanwire sub {place} --topic px. --resume position --timeout 3s"));
        let finished = stop(last);
        let [Some(missed)] = gaps("day")[..] else { panic!("{finished:?}") };
        assert_eq!(finished.status.code(), Some(1));
        assert!(finished.stderr.contains("came while the recorder was away"), "{finished:?}");
        assert!(
            resumed.stderr.contains(&format!("lost on px.b from node {missed}")),
            "{resumed:?}"
        );

        stop(recorder(&arguments));
        assert_eq!(gaps("day"), [Some(missed)], "it is told once");
    });
}

#[test]
fn a_downtime_with_no_witness_is_an_open_gap() {
    isolated(|_| {
        output(stop(recorder("--cluster c --out day")));
        output(script("echo unseen | fanwire pub --cluster c --topic a"));
        let _too_late = Node::with_options(options()).unwrap();
        let finished = stop(recorder("--cluster c --out day"));
        assert!(
            finished.stderr.contains("no node or broker that ran all that time"),
            "{finished:?}"
        );
        assert_eq!((finished.status.code(), gaps("day")), (Some(1), vec![None]));
    });
}

#[test]
fn a_publisher_that_another_recorder_has_had_is_no_gap() {
    isolated(|_| {
        let _other = recorder("--cluster c --out other");
        output(stop(recorder("--cluster c --out day")));
        let node = publisher(options(), 1);
        publish(&node, 0..100, 10);
        node.close().unwrap();
        let second = recorder("--cluster c --out day");
        output(script("fanwire sub --cluster c --since 1m --count 100"));
        wait_until("all is fetched", || account("day").0 == 100);
        output(stop(second));
        output(stop(recorder("--cluster c --out day")));
        assert_eq!(account("day"), (100, 0));
    });
}

#[test]
fn a_recorder_with_fewer_topics_does_not_hide_the_others() {
    isolated(|_| {
        let _narrow = recorder("--cluster c --out narrow --topic t");
        output(stop(recorder("--cluster c --out day")));
        let node = Node::with_options(options()).unwrap();
        ["u", "t"].into_iter().for_each(|topic| node.register_pub(topic).unwrap());
        node.wait_for_subscribers("t", 1, crate::PATIENCE).unwrap();
        ["u", "t"].into_iter().for_each(|topic| node.publish(topic, "v").unwrap());
        node.close().unwrap();
        let mut second = recorder("--cluster c --out day");
        second.wait_for_stderr("may be lost on u from node");
        stop(second);
        assert_eq!(gaps("day"), [Some(node.id())]);
    });
}

#[test]
fn a_witness_need_only_have_started_before_the_recorder_stopped() {
    isolated(|_| {
        let first = recorder("--cluster c --out day");
        thread::sleep(Duration::from_millis(900));
        let _witness = Node::with_options(options()).unwrap();
        output(stop(first));
        output(stop(recorder("--cluster c --out day")));
    });
}

#[test]
fn a_witness_that_was_frozen_vouches_for_nothing() {
    isolated(|_| {
        let mut witness = start("sub --cluster c --topic t");
        output(script("echo up | fanwire pub --cluster c --topic t --wait 1"));
        witness.line();
        output(stop(recorder("--cluster c --out day")));
        witness.signal(Signal::STOP);
        output(script("sleep 2; echo unseen | fanwire pub --cluster c --topic a"));
        witness.signal(Signal::CONT);
        stop(recorder("--cluster c --out day"));
        assert_eq!(gaps("day"), [None]);
    });
}

#[test]
fn a_plain_publisher_at_a_broker_is_a_gap_unless_another_node_has_wanted_its_messages() {
    isolated(|_| {
        let _broker = start("broker --bind tcp://127.0.0.1:7500");
        let [one, other] = ["one", "other"].map(|folder| format!("{BROKER} --out {folder}"));
        let stand_in = recorder(&other);
        let mut plain = start("pub --connect tcp://127.0.0.1:7500 --topic p --wait 1");
        plain.write("1\n");
        output(script(&format!("fanwire sub {BROKER} --since 1m --count 1")));
        output(stop(recorder(&one)));
        output(stop(recorder(&one)));
        output(stop(stand_in));
        let finished = stop(recorder(&one));
        assert!(finished.stderr.contains("a plain publisher was at a broker"), "{finished:?}");
        assert_eq!(gaps("one"), [None]);
    });
}

#[test]
fn those_that_are_frozen_in_the_mesh_learn_of_a_publisher_that_they_have_missed() {
    a_frozen_recorder_has_a_gap_and_a_frozen_receiver_catches_up(MESH);
}

#[test]
fn those_that_are_frozen_at_a_broker_learn_of_a_publisher_that_they_have_missed() {
    a_frozen_recorder_has_a_gap_and_a_frozen_receiver_catches_up(BROKER);
}

fn a_frozen_recorder_has_a_gap_and_a_frozen_receiver_catches_up(place: &str) {
    isolated(|_| {
        let _broker = start("broker --bind tcp://127.0.0.1:7500");
        let _awake = recorder(&format!("{place} --out awake --topic a"));
        let mut frozen = recorder(&format!("{place} --out frozen --topic b"));
        let mut receiver = start(&format!("sub {place} --topic a --since 1m"));
        output(script(&format!("echo 1 | fanwire pub {place} --topic a --wait 2")));
        assert_eq!(receiver.line(), "a 1");

        [&frozen, &receiver].iter().for_each(|process| process.signal(Signal::STOP));
        thread::sleep(FREEZE);
        output(script(&format!(
            "echo 2 | fanwire pub {place} --topic a --wait 1; echo 3 | fanwire pub {place} --topic b"
        )));
        [&frozen, &receiver].iter().for_each(|process| process.signal(Signal::CONT));

        assert_eq!(receiver.line(), "a 2");
        frozen.wait_for_stderr("may be lost on b from node");
        let finished = stop(frozen);
        assert!(matches!(gaps("frozen")[..], [Some(_)]), "{finished:?}");
    });
}

#[test]
fn a_frozen_receiver_gets_a_missed_publisher_from_a_recorder_that_has_restarted() {
    isolated(|_| {
        let mut running = recorder("--cluster c --out day");
        let mut receiver = start("sub --cluster c --since 1m");
        output(script("echo up | fanwire pub --cluster c --topic a --wait 2"));
        assert_eq!(receiver.line(), "a up");
        for (value, end) in [("killed", Signal::KILL), ("stopped", Signal::INT)] {
            receiver.signal(Signal::STOP);
            thread::sleep(FREEZE);
            output(script(&format!(
                "echo {value} | fanwire pub --cluster c --topic a --wait 1
                 until fanwire sub --cluster c --since 1m --timeout 1s | grep -c {value}; do :; done"
            )));
            running.signal(end);
            running.finish();
            running = recorder("--cluster c --out day");
            receiver.signal(Signal::CONT);
            assert_eq!(receiver.line(), format!("a {value}"));
        }
    });
}

#[test]
fn a_recorder_that_pauses_for_one_publishers_life_has_a_gap() {
    isolated(|_| {
        let _witness = Node::with_options(options()).unwrap();
        let mut paused = recorder("--cluster c --out day");
        paused.signal(Signal::STOP);
        output(script("echo unseen | fanwire pub --cluster c --topic a"));
        paused.signal(Signal::CONT);
        paused.wait_for_stderr("may be lost on a from node");
    });
}

#[test]
fn a_recorder_and_a_receiver_that_are_unplugged_together_each_get_one_gap() {
    isolated(|lab| {
        let host = lab.host();
        let _witness = Node::with_options(options()).unwrap();
        let mut recorder = host.run(|| recorder("--cluster c --out day"));
        let mut subscriber = host.run(|| start("sub --cluster c --topic t --since 1m"));
        output(script("echo 1 | fanwire pub --cluster c --topic t --wait 2"));
        assert_eq!(subscriber.line(), "t 1");

        host.unplug();
        output(script("echo 2 | fanwire pub --cluster c --topic t"));
        thread::sleep(FREEZE);
        host.plug();

        subscriber.wait_for_stderr("may be lost on t from node");
        recorder.wait_for_stderr("may be lost on t from node");
        // The recorder and its node both find the publisher, within a few seconds of each other.
        thread::sleep(FREEZE);
        let finished = stop(recorder);
        assert!(matches!(gaps("day")[..], [Some(_)]), "{finished:?}");
    });
}
