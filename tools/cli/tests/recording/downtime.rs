//! Publishers that come and go while a recorder is down.

use fanwire::{Node, NodeId, Recorded, Recording};
use fanwire_testkit::{isolated, wait_until};

use crate::{account, options, output, publish, publisher, recorder, script, start, stop};

const MESH: &str = "--cluster c";
const BROKER: &str = "--cluster c --broker tcp://127.0.0.1:7500";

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

        output(script(&format!("echo 2 | fanwire pub {place} --topic news")));
        output(stop(recorder(&arguments)));

        output(script(&format!("echo 3 | fanwire pub {place} --topic px.b")));
        let last = recorder(&arguments);
        let resumed =
            script(&format!("fanwire sub {place} --topic px. --resume position --timeout 3s"));
        let finished = stop(last);
        let [Some(missed)] = gaps("day")[..] else { panic!("{finished:?}") };
        assert_eq!(finished.status.code(), Some(1));
        assert!(finished.stderr.contains("published while the recorder was down"), "{finished:?}");
        assert!(
            resumed.stderr.contains(&format!("lost on several topics from node {missed}")),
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
