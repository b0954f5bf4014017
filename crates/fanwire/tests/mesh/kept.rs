//! The values that topics keep for late joiners.

use std::collections::BTreeSet;
use std::time::Duration;

use fanwire::{Error, Node, Receiver, TopicFilter, TopicOptions};
use fanwire_testkit::isolated;
use futures_lite::future;

use crate::support::*;

fn keep(node: &Node, topic: &str, value: impl AsRef<[u8]>) {
    node.register_pub_with(topic, TopicOptions::new().keep_last(1).unwrap()).unwrap();
    node.publish(topic, value).unwrap();
}

/// The topics and values that wait in a receiver, which must all be kept ones.
fn waiting(receiver: &mut Receiver) -> Vec<(String, Vec<u8>)> {
    let deliveries = std::iter::from_fn(|| receiver.recv_timeout(Duration::ZERO).ok());
    let messages = deliveries.map(|delivery| delivery.message().expect("a gap came"));
    let messages = messages.inspect(|message| assert!(message.is_kept()));
    messages.map(|message| (message.topic().into(), message.value().into())).collect()
}

#[test]
fn each_receiver_has_a_snapshot_larger_than_its_queue_once_the_wait_is_over() {
    isolated(|lab| {
        let publisher = node(&lab.host(), options());
        (0..3000).for_each(|number| keep(&publisher, &format!("px/{number}"), [7; 4000]));
        let subscriber = node(&lab.host(), options().queue_bytes(1 << 20).unwrap());
        let mut first = subscriber.receiver(TopicFilter::prefix("px/")).unwrap();
        assert!(matches!(subscriber.wait_for_snapshot(Duration::ZERO), Err(Error::Timeout)));
        subscriber.wait_for_snapshot(PATIENCE).unwrap();
        assert_eq!(BTreeSet::from_iter(waiting(&mut first)).len(), 3000);

        let mut second = subscriber.receiver(TopicFilter::prefix("px/1")).unwrap();
        future::block_on(subscriber.wait_for_snapshot_async()).unwrap();
        assert_eq!([waiting(&mut first).len(), waiting(&mut second).len()], [0, 1111]);
    });
}

#[test]
fn a_late_joiner_ends_with_the_newest_value_of_several_publishers() {
    isolated(|lab| {
        let publishers = [(); 3].map(|()| node(&lab.host(), options()));
        for (publisher, value) in publishers.iter().zip(["old", "older than the next", "new"]) {
            // Values that are closer together than a transit may go either way.
            std::thread::sleep(700 * MS);
            keep(publisher, "px", value);
        }
        for _ in 0..3 {
            let subscriber = node(&lab.host(), options());
            let mut receiver = subscriber.receiver("px").unwrap();
            eventually(|| subscriber.peers().unwrap().len() == 3);
            subscriber.wait_for_snapshot(PATIENCE).unwrap();
            assert_eq!(waiting(&mut receiver).pop().unwrap().1, b"new");
        }
    });
}
