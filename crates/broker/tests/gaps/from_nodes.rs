//! The gaps of nodes, as plain subscribers get them through the gateway.

use std::thread;
use std::time::Duration;

use fanwire_node::{Delivery, Node, TopicFilter, TopicGap};
use fanwire_socket::{Publisher, Subscriber};

use crate::server::{PATIENCE, Server, node_options, subscribe, text};

const OLD_TOPICS: [&str; 2] = ["a", "b"];

/// A plain subscriber to everything, for which the gateway has subscribed.
fn plain_subscriber(server: &mut Server) -> Subscriber {
    let (mut subscriber, witness) = (server.subscriber(), Publisher::new().unwrap());
    witness.connect(&server.endpoint).unwrap();
    subscribe(&mut subscriber, "");
    server.asks(&witness, 1);
    let closing = thread::spawn(move || witness.close().unwrap());
    server.run_until(|| closing.is_finished());
    subscriber
}

/// Has a node with a tiny history `publish` before it reaches the broker. It has the `OLD_TOPICS` from
/// before the subscriptions. Returns the gaps that another node gets, after checking that a plain
/// subscriber gets what they add up to.
fn gaps_of(publish: fn(&Node)) -> Vec<TopicGap> {
    let mut server = Server::new();
    server.link.holds = true;
    let options = node_options(&server.link.endpoint());
    let publisher = Node::with_options(options.history_bytes(1024).unwrap()).unwrap();
    for topic in OLD_TOPICS {
        publisher.register_pub(topic).unwrap();
        publisher.publish(topic, "").unwrap();
    }
    // A subscription may start early by the time of one transit.
    thread::sleep(Duration::from_secs(1));
    let (witness, mut subscriber) = (server.node(), plain_subscriber(&mut server));
    let mut receiver = witness.receiver(TopicFilter::prefix("")).unwrap();
    publish(&publisher);
    server.link.holds = false;

    publisher.register_pub("end").unwrap();
    server.run_until(|| publisher.wait_for_subscribers("end", 2, Duration::ZERO).is_ok());
    let (mut gaps, mut messages) = (Vec::new(), 0);
    // The topics take turns, so the end is published only when the others have been delivered.
    server.run_until(|| publisher.stats().unwrap().unconfirmed == 0);
    publisher.publish("end", "").unwrap();
    let plain = server.receive(&mut subscriber, "end");
    server.run_until(|| {
        while let Some(delivery) = receiver.try_recv().unwrap() {
            match delivery {
                Delivery::Message(message) if message.topic() == "end" => return true,
                Delivery::Message(_) => messages += 1,
                Delivery::Gap(gap) => gaps.push(gap),
            }
        }
        false
    });

    let size = |text: &String| text.strip_prefix("lost ").map_or(Some(1), |it| it.parse().ok());
    let accounted: u64 = plain[..plain.len() - 1].iter().filter_map(size).sum();
    assert_eq!(accounted, messages + gaps.iter().map(TopicGap::lost).sum::<u64>());
    assert_eq!(plain.contains(&"lost ?".into()), gaps.iter().any(TopicGap::is_open));
    gaps
}

#[test]
fn an_open_gap_becomes_one_of_unknown_size_and_swallows_no_count() {
    let gaps = gaps_of(|node| {
        // That is more than the node's trail can count.
        for topic in OLD_TOPICS.iter().cycle().take(2_000_000) {
            node.publish(topic, "").unwrap();
        }
    });
    assert!(gaps.iter().any(TopicGap::is_open), "{gaps:?}");
    assert!(gaps.iter().any(|gap| gap.lost() > 0), "{gaps:?}");
}

#[test]
fn a_coarse_gap_is_passed_on() {
    let gaps = gaps_of(|node| {
        for topic in (0..40_000).map(|number| format!("t{number}")) {
            node.register_pub(&topic).unwrap();
            node.publish(&topic, "").unwrap();
            node.unregister_pub(&topic).unwrap();
        }
    });
    assert!(gaps.iter().any(TopicGap::is_coarse));
}

#[test]
fn a_broker_that_stops_while_a_node_publishes_leaves_a_gap() {
    let mut server = Server::new();
    let (publisher, mut subscriber) = (server.node(), plain_subscriber(&mut server));
    publisher.register_pub("t").unwrap();
    publisher.publish("t", "").unwrap();
    assert_eq!(server.receive(&mut subscriber, "t"), ["t"]);
    server.broker.close(&mut drop).unwrap();
    assert_eq!(text(subscriber.recv_timeout(PATIENCE).unwrap()), "lost ?");
}
