//! Slow subscribers: the five policies, and the account of what is lost.

use std::collections::BTreeMap;
use std::thread;

use fanwire::*;

use crate::bad_input::{dial, extended};
use crate::support::*;

#[test]
fn the_default_queue_absorbs_a_burst_of_100_000_small_messages() {
    for endpoint in transports() {
        let (mut publisher, mut subscriber) = pair(&endpoint, Options::new(), cramped(1));
        (0..100_000).for_each(|number| publisher.send(numbered(number, 64)).unwrap());
        assert_eq!(account(&mut subscriber, 100_000), 0);
    }
}

#[test]
fn one_slow_subscriber_alone_loses_and_both_ends_know_how_much() {
    let (mut publisher, endpoint) = publisher(cramped(1 << 20), TCP);
    let monitor = publisher.monitor().unwrap();
    let mut slow = subscriber(cramped(100_000), &endpoint, &["a"]);
    let slow_id = connected(&monitor).id;
    let mut fast = subscriber(Options::new(), &endpoint, &["a"]);
    publisher.wait_for_subscribers("a", 2, PATIENCE).unwrap();
    for round in 0..100 {
        for number in round * 1000..(round + 1) * 1000 {
            publisher.send(("a", numbered(number, 100))).unwrap();
            publisher.send(("b", "does not count")).unwrap();
        }
        (round * 1000..(round + 1) * 1000)
            .for_each(|sent| assert_eq!(number(&parts(&mut fast)[1]), sent));
    }
    let named =
        event(
            &monitor,
            |event| if let Event::Overflow { peer, .. } = event { Some(peer) } else { None },
        );
    assert!(named.id == slow_id && named.queued_messages > 5000 && named.lost > 0);

    let lost = account(&mut slow, 100_000);
    let counters = |peer: &PeerStats| (peer.sent, peer.lost);
    assert!(lost > 50_000);
    assert_eq!(
        publisher.stats().unwrap().peers.iter().map(counters).collect::<Vec<_>>(),
        [(100_000, lost), (100_000, 0)]
    );
    assert_eq!(slow.stats().unwrap().lost, lost);
}

#[test]
fn delivered_plus_lost_equals_sent_under_every_dropping_policy_at_either_end() {
    const SENT: u64 = 20_000;
    for (seed, policy) in
        (0..).zip([Overflow::DropNewest, Overflow::DropOldest, Overflow::LatestPerTopic])
    {
        for (endpoint, at_publisher) in transports()
            .into_iter()
            .flat_map(|endpoint| [(endpoint.clone(), true), (endpoint, false)])
        {
            let (dropping, lossless) = (cramped(30_000).overflow(policy), cramped(30_000));
            let (mut publisher, mut subscriber) = match at_publisher {
                true => pair(&endpoint, dropping, lossless),
                false => pair(&endpoint, lossless.overflow(Overflow::Block), dropping),
            };
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut send = |number| {
                let size = if rng.u8(..200) == 0 { 100_000 } else { rng.usize(8..400) };
                publisher.send(([rng.u8(..20)], numbered(number, size))).unwrap();
            };
            (0..SENT / 2).for_each(&mut send);
            let lost = thread::scope(|scope| {
                scope.spawn(|| (SENT / 2..SENT).for_each(send));
                account(&mut subscriber, SENT)
            });
            assert!(lost > 0, "{policy:?} on {endpoint}");
            assert_eq!(subscriber.stats().unwrap().lost, lost);
            eventually(|| publisher.stats().unwrap().lost == lost);
        }
    }
}

#[test]
fn blocking_loses_nothing_and_waits_only_for_subscribers_that_want_the_message() {
    for endpoint in transports() {
        let (mut publisher, endpoint) =
            publisher(cramped(100_000).overflow(Overflow::Block), &endpoint);
        let mut stalled = subscriber(cramped(100_000), &endpoint, &["a"]);
        let mut other = subscriber(Options::new(), &endpoint, &["b"]);
        publisher.wait_for_subscribers("", 2, PATIENCE).unwrap();
        let sent = (0..)
            .find(|&number| {
                publisher.send_timeout(("a", numbered(number, 1000)), 200 * MS).is_err()
            })
            .unwrap();
        assert!(sent < 3000, "{sent} messages fitted");
        let oversized = ("a", &[0; 60_000][..]);
        assert!(matches!(publisher.try_send(oversized), Err(Error::Full)));
        assert!(matches!(publisher.send_timeout(oversized, MS), Err(Error::Timeout)));
        publisher.try_send("b").unwrap();
        assert_eq!(text(&mut other), "b");
        thread::scope(|scope| {
            scope.spawn(|| {
                (sent..10_000)
                    .for_each(|number| publisher.send(("a", numbered(number, 1000))).unwrap())
            });
            assert_eq!(account(&mut stalled, 10_000), 0);
        });
    }
}

#[test]
fn a_blocked_publisher_goes_on_when_the_subscriber_leaves() {
    let (mut publisher, subscriber) = pair(TCP, cramped(1).overflow(Overflow::Block), cramped(1));
    while publisher.send_timeout([0; 1000], 100 * MS).is_ok() {}
    thread::scope(|scope| {
        scope.spawn(|| drop(subscriber));
        publisher.send_timeout([0; 1000], PATIENCE).unwrap();
    });
    eventually(|| publisher.stats().unwrap().lost > 0);
}

#[test]
fn the_disconnect_policy_drops_the_connection_and_the_subscriber_hears_of_it() {
    let (mut publisher, mut subscriber) =
        pair(TCP, cramped(10_000).overflow(Overflow::Disconnect), cramped(10_000));
    let monitor = publisher.monitor().unwrap();
    (0..10_000).for_each(|number| publisher.send(numbered(number, 1000)).unwrap());
    let (peer, reason) = disconnected(&monitor);
    assert!(reason == Reason::Overflow && peer.lost > 0);
    let mut delivered = 0;
    while let Received::Message(message) = subscriber.recv_timeout(PATIENCE).unwrap() {
        assert_eq!(number(message.first()), delivered);
        delivered += 1;
    }
    assert_eq!(subscriber.stats().unwrap().unknown_gaps, 1);
    publisher.wait_for_subscribers("", 1, PATIENCE).unwrap();
    publisher.send("again").unwrap();
    assert_eq!(text(&mut subscriber), "again");
}

#[test]
fn a_video_consumer_with_a_queue_of_one_gets_the_newest_frame() {
    let fresh = || Options::new().overflow(Overflow::DropOldest).queue_bytes(1).unwrap();
    for (sending, receiving) in [(fresh(), Options::new()), (blocking(), fresh())] {
        let (mut publisher, mut subscriber) = pair(TCP, sending, receiving);
        (0..100).for_each(|frame| publisher.send(numbered(frame, 500_000)).unwrap());
        eventually(|| subscriber.stats().unwrap().lost == 99);
        assert_eq!(gap(&mut subscriber).lost(), Some(99));
        assert_eq!(number(&parts(&mut subscriber)[0]), 99);
    }
}

#[test]
fn latest_per_topic_keeps_whole_messages_for_each_topic_and_each_subscriber() {
    let (mut publisher, endpoint) =
        publisher(Options::new().overflow(Overflow::LatestPerTopic), TCP);
    let mut all = subscriber(Options::new(), &endpoint, &["t"]);
    let mut some = subscriber(Options::new(), &endpoint, &["t1", "x", "y"]);
    eventually(|| {
        publisher.stats().unwrap().peers.iter().map(|peer| peer.subscriptions).sum::<u64>() == 4
    });
    for value in 0..10_000 {
        (0..3).for_each(|topic| {
            publisher.send((format!("t{topic}"), "value", value.to_string())).unwrap()
        });
        ["x", "y"]
            .into_iter()
            .for_each(|topic| publisher.send(format!("{topic} {value}")).unwrap());
    }
    let expected: [&[_]; 2] = [
        &["t0 value 9999", "t1 value 9999", "t2 value 9999"],
        &["t1 value 9999", "x 9999", "y 9999"],
    ];
    for (subscriber, expected) in [&mut all, &mut some].into_iter().zip(expected) {
        eventually(|| {
            subscriber
                .stats()
                .is_ok_and(|stats| stats.lost == 30_000 - 3 && stats.peers[0].queued_messages == 3)
        });
        let mut seen = BTreeMap::new();
        while let Some(received) = subscriber.try_recv().unwrap() {
            seen.extend(
                received
                    .message()
                    .map(|message| (message.parts().collect::<Vec<_>>().join(&b' '), ())),
            );
        }
        assert!(seen.keys().eq(expected.iter().map(|text| text.as_bytes())));
    }
}

#[test]
fn a_publisher_that_has_left_does_not_make_anothers_frames_stale() {
    let fresh = Options::new().overflow(Overflow::DropOldest).queue_bytes(1).unwrap();
    let (mut gone, subscriber) = pair(TCP, Options::new(), fresh);
    let (mut publisher, endpoint) = publisher(blocking(), TCP);
    let monitor = subscriber.monitor().unwrap();
    gone.send(vec![0; 1 << 20]).unwrap();
    drop(gone);
    disconnected(&monitor);
    subscriber.connect(endpoint).unwrap();
    publisher.wait_for_subscribers("", 1, PATIENCE).unwrap();
    (0..500).for_each(|frame| publisher.send_timeout(numbered(frame, 100_000), PATIENCE).unwrap());
    eventually(|| subscriber.stats().unwrap().lost == 499);
}

/// A proxy does this when its subscribers reconnect.
#[test]
fn a_break_between_two_subscriptions_is_reported_after_the_messages_before_it() {
    let (mut publisher, endpoint) = publisher(Options::new(), TCP);
    let mut subscriber = subscriber(Options::new(), &endpoint, &["a"]);
    let monitor = subscriber.monitor().unwrap();
    publisher.wait_for_subscribers("a", 1, PATIENCE).unwrap();
    publisher.send("a1").unwrap();
    eventually(|| subscriber.stats().unwrap().received == 1);

    subscriber.unsubscribe("a").unwrap();
    publisher.detach(&endpoint).unwrap();
    disconnected(&monitor);
    subscriber.subscribe("a").unwrap();
    assert_eq!(text(&mut subscriber), "a1");
    let next = subscriber.try_recv().unwrap();
    assert!(matches!(next, Some(Received::Gap(gap)) if gap.lost().is_none()), "{next:?}");
}

#[test]
fn an_overflow_before_a_break_keeps_its_count() {
    let options = Options::new().overflow(Overflow::DropNewest).queue_bytes(1).unwrap();
    let mut subscriber = Subscriber::with_options(options).unwrap();
    subscriber.subscribe("").unwrap();
    let (endpoint, monitor) = (subscriber.bind(TCP).unwrap(), subscriber.monitor().unwrap());
    let publisher = dial(&endpoint, &extended("PUB", b"", &b"\0\x01a".repeat(10)));
    eventually(|| subscriber.stats().unwrap().received == 10);
    drop(publisher);
    disconnected(&monitor);

    assert_eq!(text(&mut subscriber), "a");
    let gaps = [(); 2].map(|()| gap(&mut subscriber)).map(|it| (it.lost(), it.is_upper_bound()));
    assert_eq!(gaps, [(Some(9), false), (None, false)]);
    let stats = subscriber.stats().unwrap();
    assert_eq!((stats.lost, stats.unknown_gaps), (9, 1));
}
