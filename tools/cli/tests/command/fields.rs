//! What `sub` prints of a node's messages and gaps, in the mesh and through a broker.

use std::time::{Duration, SystemTime};

use fanwire::{Node, NodeOptions};
use fanwire_testkit::{Process, Signal, isolated};
use serde_json::{Value, json};

use crate::start;

const BROKER: &str = "tcp://127.0.0.1:7500";
const PATIENCE: Duration = Duration::from_secs(30);

/// Runs `test` with the command's flags and a node's options, for the mesh and then for a broker.
fn in_both_places(test: impl Fn(&str, NodeOptions)) {
    test("--cluster c", NodeOptions::new("c").unwrap());
    let mut broker = start(&format!("broker --bind {BROKER} --verbose"));
    broker.wait_for_stderr("is ready");
    test(&format!("--broker {BROKER}"), NodeOptions::unnamed().broker(BROKER).unwrap());
}

fn object(subscriber: &mut Process) -> Value {
    subscriber.line().parse().unwrap()
}

fn seconds_now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

#[test]
fn a_message_has_its_time_and_registration_and_says_if_it_was_kept() {
    isolated(|_| {
        in_both_places(|place, options| {
            let node = Node::with_options(options).unwrap();
            node.register_pub_with("t", fanwire::TopicOptions::new().keep_last(1).unwrap())
                .unwrap();
            let before = seconds_now();
            node.publish("t", "old").unwrap();
            let span = before - 0.002..seconds_now() + 0.002;
            // A subscription may start one transit early.
            std::thread::sleep(Duration::from_millis(500));
            let mut subscriber = start(&format!("sub {place} --json"));
            let old = object(&mut subscriber);
            node.unregister_pub("t").unwrap();
            node.register_pub("t").unwrap();
            node.publish("t", "new").unwrap();
            let new = object(&mut subscriber);

            let summary = |it: &Value| json!([it["parts"][1], it["sequence"], it["kept"]]);
            assert_eq!(summary(&old), json!(["old", 0, true]));
            assert_eq!(summary(&new), json!(["new", 0, false]));
            assert!(span.contains(&old["time"].as_f64().unwrap()), "{old} {span:?}");
            assert!(old["registration"].as_u64().unwrap() < new["registration"].as_u64().unwrap());
        })
    });
}

#[test]
fn latest_per_topic_skips_to_the_newest_and_counts_the_rest() {
    const COUNT: u64 = 100_000;
    isolated(|_| {
        in_both_places(|place, options| {
            let mut subscriber = start(&format!("sub {place} --json --overflow latest-per-topic"));
            let node = Node::with_options(options).unwrap();
            for topic in ["a", "b"] {
                node.register_pub(topic).unwrap();
                node.wait_for_subscribers(topic, 1, PATIENCE).unwrap();
            }
            // The history holds all of this, so only the policy can leave any out.
            subscriber.signal(Signal::STOP);
            (0..2 * COUNT).for_each(|n| node.publish(["a", "b"][n as usize % 2], "v").unwrap());
            subscriber.signal(Signal::CONT);

            let (mut next, mut delivered) = ([0, 0], 0);
            while next != [COUNT; 2] {
                let object = object(&mut subscriber);
                let topic = object["topic"].as_str().or(object["parts"][0].as_str());
                let next = &mut next[usize::from(topic == Some("b"))];
                match object["lost"].as_u64() {
                    Some(lost) => {
                        assert_eq!(
                            json!([object["open"], object["coarse"]]),
                            json!([false, false])
                        );
                        *next += lost;
                        assert!(*next < COUNT, "the newest is lost: {object}");
                    }
                    None => {
                        assert_eq!(object["sequence"], *next);
                        (*next, delivered) = (*next + 1, delivered + 1);
                    }
                }
            }
            assert!(delivered < COUNT, "{delivered} were delivered");
        })
    });
}

#[test]
fn a_publisher_takes_latest_per_topic_from_a_flag_or_a_variable() {
    isolated(|_| {
        in_both_places(|place, _| {
            for setting in [
                "fanwire pub --overflow latest-per-topic",
                "FANWIRE_OVERFLOW=latest-per-topic fanwire pub",
            ] {
                let mut subscriber = start(&format!("sub {place}"));
                let script = format!("seq 1000 | {setting} {place} --topic t --wait 1");
                crate::output(crate::script(&script));
                while subscriber.line() != "t 1000" {}
                subscriber.signal(Signal::INT);
                crate::output(subscriber.finish());
            }
            let refused = start(&format!("sub {place} --overflow disconnect")).finish();
            assert_eq!(refused.status.code(), Some(2));
            assert!(refused.stderr.contains("latest-per-topic"), "{refused:?}");
        })
    });
}
