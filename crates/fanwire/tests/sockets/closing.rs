//! What closing delivers, and what it says about the rest.

use fanwire::*;

use crate::support::*;

#[test]
fn dropping_a_publisher_delivers_what_it_has_sent_and_leaves_no_gap() {
    for endpoint in transports() {
        let (mut publisher, mut subscriber) = pair(&endpoint, Options::new(), Options::new());
        let monitor = subscriber.monitor().unwrap();
        (0..100_000).for_each(|number| publisher.send(numbered(number, 64)).unwrap());
        drop(publisher);
        assert_eq!(account(&mut subscriber, 100_000), 0);
        assert_eq!(disconnected(&monitor).1, Reason::Closed);
        assert!(subscriber.try_recv().unwrap().is_none());
    }
}

#[test]
fn close_returns_despite_a_stalled_subscriber_and_both_ends_learn_what_went_unsent() {
    for endpoint in transports() {
        // On shm:// the default policy has a pool, which a subscriber can still read after the close.
        let options = cramped(16 << 20).linger(Some(50 * MS)).overflow(Overflow::DropNewest);
        let (mut publisher, mut subscriber) = pair(&endpoint, options, cramped(1));
        (0..10_000).for_each(|number| publisher.send(numbered(number, 1000)).unwrap());
        let closed = publisher.close().unwrap();
        assert!(closed.unsent > 5000 && !closed.is_complete());
        assert_eq!(
            (closed.stats.sent, closed.stats.lost, closed.stats.peers.len()),
            (10_000, closed.unsent, 1)
        );
        assert_eq!(account(&mut subscriber, 10_000), closed.unsent);
    }
}

#[test]
fn what_waits_in_the_kernel_survives_heartbeats_to_a_publisher_that_has_gone() {
    let quick = Options::new().liveness(Some(400 * MS)).unwrap();
    let (mut publisher, mut subscriber) = pair(TCP, quick.clone(), quick.queue_bytes(1).unwrap());
    publisher.send(numbered(0, 100)).unwrap();
    eventually(|| subscriber.stats().unwrap().received == 1);
    (1..100).for_each(|number| publisher.send(numbered(number, 100)).unwrap());
    assert!(publisher.close().unwrap().is_complete());
    assert!(subscriber.monitor().unwrap().recv_timeout(1000 * MS).is_err());
    assert_eq!(account(&mut subscriber, 100), 0);
}

#[test]
fn closing_frees_the_endpoint_and_ends_the_monitors() {
    for endpoint in transports() {
        let (first, bound) = publisher(Options::new(), &endpoint);
        let (second, monitor) = (Publisher::new().unwrap(), first.monitor().unwrap());
        assert!(matches!(second.bind(&bound), Err(Error::Unavailable { .. })));
        assert!(first.close().unwrap().is_complete());
        while monitor.recv().is_some() {}
        assert_eq!(second.bind(&bound).unwrap(), bound);
    }
}

#[test]
fn close_returns_when_the_subscribers_host_is_gone() {
    fanwire_testkit::isolated(|lab| {
        let host = lab.host();
        let mut subscriber = Subscriber::new().unwrap();
        subscriber.subscribe("").unwrap();
        let mut publisher = Publisher::new().unwrap();
        publisher.connect(host.run(|| subscriber.bind("tcp://eth0:5555").unwrap())).unwrap();
        publisher.wait_for_subscribers("", 1, PATIENCE).unwrap();
        host.unplug();
        (0..10_000).for_each(|number| publisher.send(numbered(number, 1000)).unwrap());
        let closed = publisher.close().unwrap();
        assert!(
            closed.unsent > 0 && closed.unsent * 1009 + closed.unconfirmed_bytes >= 10_000 * 1009
        );
    });
}

#[test]
fn close_does_not_take_a_dead_subscriber_for_a_served_one() {
    fanwire_testkit::isolated(|lab| {
        let host = lab.host();
        let options = Options::new().linger(None).liveness(Some(1000 * MS)).unwrap();
        let (mut publisher, _) = host.run(|| publisher(options, "tcp://*:5555"));
        let _subscriber =
            subscriber(Options::new(), format!("tcp://{}:5555", host.address()), &[""]);
        publisher.wait_for_subscribers("", 1, PATIENCE).unwrap();
        host.unplug();
        (0..10).for_each(|number| publisher.send(numbered(number, 100)).unwrap());
        assert!(publisher.close().unwrap().unconfirmed_bytes >= 1000);
    });
}
