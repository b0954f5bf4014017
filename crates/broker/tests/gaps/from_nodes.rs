//! The gaps of nodes, as plain subscribers get them through the gateway.

use fanwire_node::{Delivery, Node, TopicFilter, TopicGap};
use fanwire_socket::Subscriber;

use crate::server::{PATIENCE, Server, node_options, subscribe, text};

/// A plain subscriber to everything, for which the gateway has subscribed.
fn plain_subscriber(server: &mut Server) -> Subscriber {
    let (mut subscriber, witness) = (server.subscriber(), server.publisher());
    subscribe(&mut subscriber, "");
    server.asks(&witness, 1);
    let closing = std::thread::spawn(move || witness.close().unwrap());
    server.run_until(|| closing.is_finished());
    server.link.carry();
    subscriber
}

/// Has a node with a tiny history `publish` before it reaches the broker. Returns the gaps that another
/// node gets, after checking that a plain subscriber gets what they add up to.
fn gaps_of(publish: fn(&Node)) -> Vec<TopicGap> {
    let mut server = Server::new();
    let (witness, mut subscriber) = (server.node(), plain_subscriber(&mut server));
    let mut receiver = witness.receiver(TopicFilter::prefix("")).unwrap();
    let options = node_options(&server.link.endpoint());
    let publisher = Node::with_options(options.history_bytes(1024).unwrap()).unwrap();
    publish(&publisher);

    publisher.register_pub("end").unwrap();
    server.run_until(|| publisher.wait_for_subscribers("end", 2, Default::default()).is_ok());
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
fn an_open_gap_becomes_its_count_and_a_gap_of_unknown_size() {
    let gaps = gaps_of(|node| {
        let topics = ["a", "b"];
        topics.iter().for_each(|topic| node.register_pub(topic).unwrap());
        for topic in topics.iter().cycle().take(4_000_000) {
            node.publish(topic, "").unwrap();
        }
    });
    assert!(gaps.iter().any(|gap| gap.is_open() && gap.lost() > 0), "{gaps:?}");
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
