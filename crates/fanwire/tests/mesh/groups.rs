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

#[test]
fn a_subscriber_whose_multicast_is_policed_goes_back_to_tcp_and_is_named() {
    isolated(|lab| {
        let hosts = [(); 3].map(|()| lab.host());
        let publisher = on_group(&hosts[0], blocking());
        let subscribers = [&hosts[1], &hosts[2]].map(|host| node(host, blocking()));
        let mut receivers = subscribers.each_ref().map(|node| node.receiver("t").unwrap());
        let mut next = warm_up(&publisher, &subscribers);
        hosts[0].sh("ip link set eth0 gso_max_segs 1");
        hosts[2].drop_incoming("udp dport 5555 limit rate over 200/second");
        let monitor = publisher.monitor().unwrap();
        let warning = format!("it does not reach node {}", subscribers[1].id());
        let mut first = 0;
        eventually(|| {
            publish(&publisher, "t", next..next + 500, 1000);
            next += 500;
            receivers.iter_mut().for_each(|receiver| assert_eq!(account(receiver, first..next), 0));
            first = next;
            thread::sleep(std::time::Duration::from_millis(100));
            std::iter::from_fn(|| monitor.try_recv()).any(|it| it.to_string().contains(&warning))
        });
        let policed = subscribers[1].stats().unwrap();
        assert!(policed.received_by_multicast < policed.received / 2, "{policed:?}");
    });
}

#[test]
fn a_node_says_that_it_has_lowered_the_size_of_its_groups_packets() {
    isolated(|lab| {
        let narrow = lab.host();
        narrow.drop_incoming("udp dport 5555 ip length > 1300");
        let (publisher, subscriber) =
            (on_group(&lab.host(), options()), [node(&narrow, options())]);
        let (_receiver, monitor) =
            (subscriber[0].receiver("t").unwrap(), publisher.monitor().unwrap());
        let next = warm_up(&publisher, &subscriber);
        publish(&publisher, "t", next..next + 10, 4000);
        while !monitor.recv_timeout(PATIENCE).unwrap().to_string().contains("at most 1280 bytes") {}
    });
}
