//! Many topics at once: handles, the names of messages, and receivers with settings of their own.

use std::collections::BTreeMap;
use std::time::SystemTime;

use fanwire::{Delivery, Error, Overflow, Receiver, ReceiverOptions, TopicFilter, TopicMessage};
use fanwire_testkit::isolated;

use crate::support::*;

#[track_caller]
fn message(receiver: &mut Receiver) -> TopicMessage {
    receiver.recv_timeout(PATIENCE).unwrap().message().expect("a gap came")
}

#[test]
fn thousands_of_topics_in_turn_arrive_whole_by_name_and_by_handle() {
    isolated(|lab| {
        let [publisher, subscriber] = [(); 2].map(|()| node(&lab.host(), blocking()));
        let mut receiver = subscriber.receiver(TopicFilter::prefix("px/")).unwrap();
        let handle = |number| {
            let topic = format!("px/{number}");
            publisher.register_pub(&topic).unwrap();
            publisher.topic_handle(&topic).unwrap()
        };
        let handles: Vec<_> = (0..2000).map(handle).collect();
        for round in 0..20 {
            for (index, handle) in handles.iter().enumerate() {
                let value = numbered(round, 40 + index % 260);
                match round % 2 {
                    0 => handle.publish(value).unwrap(),
                    _ => publisher.publish(handle.name(), value).unwrap(),
                }
            }
        }
        let mut next = [0; 2000];
        for _ in 0..20 * 2000 {
            let message = message(&mut receiver);
            let index: usize = message.topic()["px/".len()..].parse().unwrap();
            assert_eq!(message.sequence(), next[index]);
            assert!(message.value() == numbered(next[index], 40 + index % 260));
            next[index] += 1;
        }
    });
}

#[test]
fn a_message_has_its_time_and_a_name_that_a_new_registration_does_not_repeat() {
    isolated(|lab| {
        let [publisher, subscriber] = [(); 2].map(|()| node(&lab.host(), options()));
        let mut receiver = follow(&publisher, &subscriber, "speed");
        let handle = publisher.topic_handle("speed").unwrap();
        let before = SystemTime::now();
        handle.publish("1").unwrap();
        let after = SystemTime::now();
        let first = message(&mut receiver);
        assert!((before - MS..after + MS).contains(&first.time()), "{:?}", first.time());

        publisher.unregister_pub("speed").unwrap();
        assert!(matches!(handle.publish("2"), Err(Error::NotRegistered(_))));
        publisher.register_pub("speed").unwrap();
        handle.publish("3").unwrap();
        let second = message(&mut receiver);
        assert_eq!((second.value(), second.sequence()), (&b"3"[..], first.sequence()));
        assert!(second.registration() > first.registration());
        publisher.close().unwrap();
        assert!(matches!(publisher.topic_handle("speed"), Err(Error::Closed)));
    });
}

#[test]
fn one_receiver_gets_only_the_latest_values_while_another_gets_all() {
    isolated(|lab| {
        let [publisher, subscriber] = [(); 2].map(|()| node(&lab.host(), options()));
        let latest = ReceiverOptions::new().overflow(Overflow::LatestPerTopic).unwrap();
        let mut screen = subscriber.receiver_with(TopicFilter::prefix(""), latest).unwrap();
        for topic in ["a", "b"] {
            let mut all = follow(&publisher, &subscriber, topic);
            publish(&publisher, topic, 0..100, 8);
            assert_eq!(account(&mut all, 0..100), 0);
        }
        let mut seen = BTreeMap::<String, Vec<String>>::new();
        for _ in 0..4 {
            let delivery = screen.recv_timeout(PATIENCE).unwrap();
            seen.entry(delivery.topic().into()).or_default().push(match delivery {
                Delivery::Message(message) => format!("number {}", message.sequence()),
                Delivery::Gap(gap) => format!("{} lost", gap.lost()),
            });
        }
        assert_eq!([&seen["a"], &seen["b"]], [&["99 lost", "number 99"]; 2]);
    });
}

#[test]
fn two_values_larger_than_the_history_and_the_queue_arrive_back_to_back() {
    isolated(|lab| {
        let small = || options().history_bytes(1 << 20).unwrap().queue_bytes(1 << 20).unwrap();
        let [publisher, subscriber] = [(); 2].map(|()| node(&lab.host(), small()));
        let mut receiver = follow(&publisher, &subscriber, "frames");
        publish(&publisher, "frames", 0..2, 5 << 20);
        assert_eq!(account(&mut receiver, 0..2), 0);
    });
}
