//! Registering, matching and listing.

use std::thread;

use fanwire::{Error, Node, TopicFilter, TopicOptions};
use fanwire_testkit::{Zmq, isolated};
use futures_lite::{StreamExt, future};

use crate::support::*;

#[test]
fn a_topic_matches_its_whole_name_unless_a_prefix_is_asked_for() {
    isolated(|lab| {
        let [publisher, exact, wide] = [(); 3].map(|()| node(&lab.host(), options()));
        exact.register_sub("a").unwrap();
        wide.register_sub(TopicFilter::prefix("a")).unwrap();
        for topic in ["b", "ab", "a"] {
            publisher.register_pub(topic).unwrap();
            publisher.publish(topic, "1").unwrap();
        }
        assert_eq!(text(&mut exact.default_receiver().unwrap()), "a 1");
        let mut all = wide.default_receiver().unwrap();
        assert_eq!([text(&mut all), text(&mut all)], ["ab 1", "a 1"]);
        assert_eq!([&exact, &wide].map(|node| node.stats().unwrap().received), [1, 2]);
    });
}

#[test]
fn mistakes_are_clear_errors() {
    isolated(|_| {
        let node = Node::with_options(options().max_message_bytes(256 << 10).unwrap()).unwrap();
        let error = node.publish("speed", "1").unwrap_err();
        assert!(matches!(error, Error::NotRegistered(_)) && error.to_string().contains("speed"));
        for topic in ["", "a\nb", &"x".repeat(256)] {
            assert!(node.register_pub(topic).unwrap_err().to_string().contains("1 to 255 bytes"));
            assert!(node.register_sub(topic).is_err());
        }
        node.register_pub("speed").unwrap();
        assert!(
            node.publish("speed", vec![0; 300_000]).unwrap_err().to_string().contains("262144")
        );
        assert!(
            node.register_pub_with("speed", TopicOptions::new().keep_last(1).unwrap()).is_err()
        );
        assert!(matches!(node.unregister_sub("speed"), Err(Error::NotSubscribed)));
        assert!(matches!(node.wait_for_subscribers("speed", 1, 10 * MS), Err(Error::Timeout)));
        node.publish("speed", "1").unwrap();
        node.close().unwrap();
        assert!(matches!(node.publish("speed", "1"), Err(Error::Closed)));
    });
}

#[test]
fn there_is_one_connection_for_a_pair_and_direction_and_only_while_a_topic_matches() {
    isolated(|lab| {
        let hosts = [(); 3].map(|()| lab.host());
        let [a, b, bystander] = hosts.each_ref().map(|host| node(host, options()));
        bystander.register_pub("unwanted").unwrap();
        bystander.register_sub("unpublished").unwrap();
        let there: Vec<_> = (0..20).map(|number| follow(&a, &b, &format!("t{number}"))).collect();
        let mut back = follow(&b, &a, "back");
        eventually(|| bystander.peers().unwrap().len() == 2);
        assert_eq!(hosts.each_ref().map(connections), [2, 2, 0]);

        drop(there);
        eventually(|| connections(&hosts[0]) == 1);
        b.publish("back", "last").unwrap();
        b.unregister_pub("back").unwrap();
        assert_eq!(text(&mut back), "back last");
        eventually(|| connections(&hosts[0]) == 0);
        assert!(matches!(b.publish("back", "more"), Err(Error::NotRegistered(_))));
        b.register_pub("back").unwrap();
        b.publish("back", "again").unwrap();
        assert_eq!(text(&mut back), "back again");
        a.unregister_sub("back").unwrap();
        assert!(back.next().is_none());
    });
}

#[test]
fn peers_and_topics_are_listed() {
    isolated(|lab| {
        let host = lab.host();
        let (rover, base) =
            (node(&host, options().name("rover").unwrap()), node(&lab.host(), options()));
        rover.register_pub_with("battery", TopicOptions::new().keep_last(3).unwrap()).unwrap();
        rover.register_sub("orders").unwrap();
        base.register_sub(TopicFilter::prefix("bat")).unwrap();
        eventually(|| base.topics().unwrap().len() == 2);
        let [battery, orders] = &base.topics().unwrap()[..] else { unreachable!() };
        assert_eq!((&*battery.name, battery.keep_last), ("battery", 3));
        assert_eq!([&battery.publishers, &battery.subscribers], [&[rover.id()], &[base.id()]]);
        assert_eq!((orders.publishers.len(), &orders.subscribers[..]), (0, &[rover.id()][..]));
        let [peer] = &base.peers().unwrap()[..] else { unreachable!() };
        assert_eq!((&*peer.name, peer.addresses[0].ip()), ("rover", host.address().into()));
    });
}

#[test]
fn one_node_serves_many_topics_and_threads_and_itself() {
    isolated(|lab| {
        let [publisher, other] = [(); 2].map(|()| node(&lab.host(), blocking()));
        (0..20_000).for_each(|number| publisher.register_pub(&format!("idle/{number}")).unwrap());
        thread::scope(|scope| {
            for topic in ["a", "b", "c", "d"] {
                let receivers = [&publisher, &other].map(|node| follow(&publisher, node, topic));
                publisher.wait_for_subscribers(topic, 2, PATIENCE).unwrap();
                for mut receiver in receivers {
                    scope.spawn(move || assert_eq!(account(&mut receiver, 0..100_000), 0));
                }
                scope.spawn(|| publish(&publisher, topic, 0..100_000, 200));
            }
        });
        eventually(|| other.topics().unwrap().len() == 20_004);
    });
}

#[test]
fn a_receiver_is_an_iterator_and_a_stream() {
    isolated(|_| {
        let [publisher, subscriber] = [(); 2].map(|()| Node::join("test").unwrap());
        let mut receiver = follow(&publisher, &subscriber, "t");
        assert!(future::block_on(future::poll_once(receiver.recv_async())).is_none());
        publish(&publisher, "t", 0..3, 8);
        let first = receiver.next().unwrap();
        assert_eq!(first.message().unwrap().publisher(), publisher.id());
        assert_eq!(publisher.close().unwrap().unconfirmed, 0);
        drop(subscriber);
        let rest = receiver.into_stream().map(|delivery| delivery.message().unwrap().sequence());
        assert_eq!(future::block_on(rest.collect::<Vec<_>>()), [1, 2]);
    });
}

#[test]
fn a_stock_subscriber_reads_topic_and_value() {
    isolated(|lab| {
        let publisher = node(&lab.host(), options());
        let subscriber = node(&lab.host(), options());
        let mut native = follow(&publisher, &subscriber, "price");
        let mut stock =
            Zmq::start(&format!("SUB connect tcp://{}", publisher.info().unwrap().addresses[0]));
        stock.subscribe("");
        publisher.wait_for_subscribers("price", 2, PATIENCE).unwrap();
        (0..1000).for_each(|number| publisher.publish("price", number.to_string()).unwrap());
        for number in 0..1000 {
            assert_eq!(stock.recv(), [b"price".to_vec(), number.to_string().into()]);
            assert_eq!(text(&mut native), format!("price {number}"));
        }
    });
}
