//! Topics on multicast groups.

use std::thread;

use fanwire::{Node, NodeOptions, Receiver, SharedKey, TopicOptions};
use fanwire_testkit::{Host, isolated};

use crate::support::*;

const GROUP: &str = "epgm://239.192.1.1:5555";

fn on_group(host: &Host, options: NodeOptions) -> Node {
    let publisher = node(host, options);
    host.run(|| {
        publisher.register_pub_with("t", TopicOptions::new().group(GROUP).unwrap()).unwrap()
    });
    publisher
}

/// Publishes until the group has reached all of `subscribers`. Returns the next number.
fn warm_up(publisher: &Node, subscribers: &[Node]) -> u64 {
    let mut next = 0;
    eventually(|| {
        publish(publisher, "t", next..next + 1, 100);
        next += 1;
        subscribers.iter().all(|node| node.stats().unwrap().received_by_multicast > 5)
    });
    next
}

fn stream(publisher: &Node, receivers: &mut [Receiver], from: u64, until: u64) {
    thread::scope(|scope| {
        for receiver in receivers {
            scope.spawn(move || assert_eq!(account(receiver, 0..until), 0));
        }
        publish(publisher, "t", from..until, 500);
    });
}

#[test]
fn a_group_serves_those_that_it_reaches_and_tcp_the_others() {
    isolated(|lab| {
        let keyed = blocking().key(SharedKey::from_bytes([7; 32]));
        let hosts = [(); 4].map(|()| lab.host());
        hosts[2].lose(30);
        hosts[3].drop_incoming("udp dport 5555");
        let publisher = on_group(&hosts[0], keyed.clone());
        let subscribers = hosts.each_ref().map(|host| node(host, keyed.clone()));
        let mut receivers = subscribers.each_ref().map(|node| node.receiver("t").unwrap());
        let next = warm_up(&publisher, &subscribers[..3]);
        stream(&publisher, &mut receivers, next, 20_000);
        let shares = subscribers.each_ref().map(|node| node.stats().unwrap().received_by_multicast);
        assert!(shares[1] > 10_000 && shares[3] == 0, "{shares:?}");
    });
}

#[test]
fn a_value_that_is_too_large_is_a_gap_on_a_group_too() {
    isolated(|lab| {
        let publisher = on_group(&lab.host(), options());
        let subscriber = [node(&lab.host(), options().max_message_bytes(256 << 10).unwrap())];
        let mut receiver = subscriber[0].receiver("t").unwrap();
        let next = warm_up(&publisher, &subscriber);
        publish(&publisher, "t", next..next + 1, 300_000);
        assert_eq!(account(&mut receiver, 0..next + 1), 1);
    });
}

#[test]
fn a_subscriber_that_the_group_stops_reaching_goes_back_to_tcp() {
    isolated(|lab| {
        let host = lab.host();
        let (publisher, subscriber) =
            (on_group(&lab.host(), blocking()), [node(&host, blocking())]);
        let mut receiver = [subscriber[0].receiver("t").unwrap()];
        let next = warm_up(&publisher, &subscriber);
        host.drop_incoming("udp dport 5555");
        stream(&publisher, &mut receiver, next, 100_000);
        assert!(subscriber[0].stats().unwrap().received_by_multicast <= next);
    });
}
