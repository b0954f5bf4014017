//! Who gets which messages, over which endpoints.

use std::thread;

use fanwire::*;
use fanwire_testkit::isolated;

use crate::support::*;

#[test]
fn messages_of_every_shape_arrive_intact_on_every_transport() {
    let variants = [
        blocking(),
        blocking().batching(false),
        cramped(10_000).overflow(Overflow::Block),
        blocking().spin(MS),
    ];
    for (seed, options) in (0..).zip(variants) {
        for endpoint in transports() {
            let (mut publisher, mut subscriber) = pair(&endpoint, options.clone(), options.clone());
            let messages = assortment(seed, 2000);
            thread::scope(|scope| {
                scope.spawn(|| {
                    for (index, message) in messages.iter().enumerate() {
                        if index % 2 == 0 {
                            publisher.send(Multipart(message))
                        } else {
                            publisher.send(Multipart(message.clone()))
                        }
                        .unwrap();
                    }
                });
                messages.iter().for_each(|message| {
                    assert!(parts(&mut subscriber) == *message, "{endpoint}, seed {seed}")
                });
            });
        }
    }
}

#[test]
fn the_largest_message_passes_a_queue_smaller_than_itself() {
    let (mut publisher, mut subscriber) = pair(TCP, Options::new(), Options::new());
    let message = Bytes::from(numbered(7, 64 << 20));
    publisher.send(message.clone()).unwrap();
    let kept = subscriber.recv_timeout(PATIENCE).unwrap().message().unwrap().into_owned();
    publisher.send("next").unwrap();
    assert_eq!(text(&mut subscriber), "next");
    assert!(kept.first() == message);
}

#[test]
fn a_large_owned_payload_is_queued_without_a_copy() {
    let (mut publisher, mut subscriber) = pair(TCP, cramped(64 << 20), cramped(1));
    let payload = Bytes::from(vec![1; 4 << 20]);
    (0..4).for_each(|_| publisher.send(payload.clone()).unwrap());
    assert!(!payload.is_unique());
    (0..4).for_each(|_| assert_eq!(parts(&mut subscriber)[0].len(), 4 << 20));
    eventually(|| payload.is_unique());
}

#[test]
fn each_subscriber_gets_what_its_prefixes_match_once_and_nothing_else_is_sent() {
    let wishes: [&[&str]; 5] = [&[""], &["", "a"], &["a", "ab", "abc"], &["b", "ca"], &["abca"]];
    let (mut publisher, endpoint) = publisher(Options::new(), TCP);
    let mut subscribers = wishes.map(|prefixes| subscriber(Options::new(), &endpoint, prefixes));
    eventually(|| {
        publisher.stats().unwrap().peers.iter().map(|peer| peer.subscriptions).sum::<u64>() == 9
    });
    let mut rng = fastrand::Rng::with_seed(1);
    let topics: Vec<String> =
        (0..50_000).map(|_| (0..rng.usize(..6)).map(|_| rng.char('a'..='c')).collect()).collect();
    topics
        .iter()
        .enumerate()
        .for_each(|(index, topic)| publisher.send((topic, index.to_string())).unwrap());

    let mut wanted = 0;
    for (subscriber, prefixes) in subscribers.iter_mut().zip(wishes) {
        for (index, topic) in topics
            .iter()
            .enumerate()
            .filter(|(_, topic)| prefixes.iter().any(|prefix| topic.starts_with(prefix)))
        {
            assert_eq!(text(subscriber), format!("{topic} {index}"));
            wanted += 1;
        }
    }
    let stats = publisher.stats().unwrap();
    assert_eq!((stats.sent, stats.offered, stats.lost), (50_000, wanted, 0));
}

#[test]
fn subscriptions_are_counted_and_unsubscribing_takes_effect_at_once() {
    let (mut publisher, endpoint) = publisher(Options::new(), TCP);
    let mut subscriber = subscriber(Options::new(), endpoint, &["a", "a", "b"]);
    publisher.wait_for_subscribers("a", 1, PATIENCE).unwrap();
    publisher.wait_for_subscribers("b", 1, PATIENCE).unwrap();
    ["a1", "a2", "a3", "b1"].into_iter().for_each(|message| publisher.send(message).unwrap());
    eventually(|| subscriber.stats().unwrap().received == 4);
    assert_eq!(text(&mut subscriber), "a1");
    subscriber.unsubscribe("a").unwrap();
    assert_eq!(text(&mut subscriber), "a2");
    subscriber.unsubscribe("a").unwrap();
    assert_eq!(text(&mut subscriber), "b1");
    assert!(matches!(subscriber.unsubscribe("a"), Err(Error::NotSubscribed)));
    eventually(|| publisher.stats().unwrap().peers[0].subscriptions == 1);
}

#[test]
fn a_subscriber_takes_turns_between_its_publishers() {
    let mut subscriber = Subscriber::new().unwrap();
    subscriber.subscribe("").unwrap();
    let publishers = transports().map(|endpoint| {
        let mut publisher = Publisher::new().unwrap();
        publisher.connect(subscriber.bind(endpoint).unwrap()).unwrap();
        publisher.wait_for_subscribers("", 1, PATIENCE).unwrap();
        (0..10_000).for_each(|number| publisher.send(numbered(number, 100)).unwrap());
        publisher
    });
    eventually(|| subscriber.stats().unwrap().received == 10_000 * publishers.len() as u64);
    for turn in 0..10_000 {
        let mut peers = publishers.each_ref().map(|_| {
            let message = subscriber.recv().unwrap().message().unwrap();
            assert_eq!(number(message.first()), turn);
            message.peer()
        });
        peers.sort();
        assert!(peers.is_sorted_by(|one, next| one < next));
    }
}

#[test]
fn a_quiet_publisher_is_not_stuck_behind_a_flood() {
    let (mut flood, mut subscriber) =
        pair(TCP, Options::new(), Options::new().queue_bytes(100_000).unwrap());
    let (mut quiet, endpoint) = publisher(Options::new(), TCP);
    subscriber.connect(endpoint).unwrap();
    quiet.wait_for_subscribers("", 1, PATIENCE).unwrap();
    (0..100_000).for_each(|_| flood.send("flood").unwrap());
    assert_eq!(text(&mut subscriber), "flood");
    quiet.send("quiet").unwrap();
    eventually(|| subscriber.stats().unwrap().peers[1].received == 1);
    assert!([text(&mut subscriber), text(&mut subscriber)].contains(&"quiet".into()));
}

#[test]
fn every_form_of_endpoint_works_with_either_side_starting_first() {
    isolated(|_| {
        for (bind, connect) in [
            ("tcp://*:5001", "tcp://127.0.0.1:5001"),
            ("tcp://br0:5002", "tcp://10.77.0.1:5002"),
            ("tcp://localhost:5003", "tcp://localhost:5003"),
            ("tcp://[::1]:5004", "tcp://[::1]:5004"),
            ("tcp://[::]:5005", "tcp://127.0.0.1:5005"),
            ("tcp://[::1]:5006", "tcp://lo:5006"),
            ("ipc:///run/feed", "ipc:///run/feed"),
            ("ipc://@feed", "ipc://@feed"),
            ("inproc://feed", "inproc://feed"),
        ] {
            let mut subscriber = Subscriber::new().unwrap();
            let monitor = subscriber.monitor().unwrap();
            subscriber.subscribe("").unwrap();
            subscriber.connect(connect).unwrap();
            event(&monitor, |event| matches!(event, Event::Unavailable { .. }).then_some(()));
            let (mut publisher, _) = publisher(Options::new(), bind);
            publisher.wait_for_subscribers("", 1, PATIENCE).unwrap();
            publisher.send(bind).unwrap();
            assert_eq!(text(&mut subscriber), bind);
        }
    });
}

#[test]
fn a_hundred_thousand_subscriptions_survive_a_restart_and_the_gap_is_reported_in_order() {
    isolated(|_| {
        let mut subscriber =
            subscriber(Options::new().queue_bytes(1000).unwrap(), "tcp://127.0.0.1:5555", &[]);
        (0..100_000).for_each(|topic| subscriber.subscribe(format!("{topic}.")).unwrap());
        for life in ["first", "second"] {
            let (mut publisher, _) = publisher(Options::new(), "tcp://127.0.0.1:5555");
            eventually(|| {
                publisher.stats().unwrap().peers.iter().any(|peer| peer.subscriptions == 100_000)
            });
            ["0.", "100000.", "99999."]
                .into_iter()
                .for_each(|topic| publisher.send((topic, life)).unwrap());
            let monitor = subscriber.monitor().unwrap();
            assert!(publisher.close().unwrap().is_complete());
            if life == "first" {
                // A paused connection ends only once the program has read it.
                assert_eq!(
                    [text(&mut subscriber), text(&mut subscriber)],
                    ["0. first", "99999. first"]
                );
                disconnected(&monitor);
            }
        }
        assert_eq!(gap(&mut subscriber).lost(), None);
        assert_eq!([text(&mut subscriber), text(&mut subscriber)], ["0. second", "99999. second"]);
    });
}

#[test]
fn a_new_connection_never_overtakes_the_old_ones_messages() {
    let mut subscriber = Subscriber::new().unwrap();
    subscriber.subscribe("").unwrap();
    let (endpoint, monitor) = (subscriber.bind(TCP).unwrap(), subscriber.monitor().unwrap());
    for life in 0..5 {
        let mut publisher = Publisher::new().unwrap();
        publisher.connect(&endpoint).unwrap();
        publisher.wait_for_subscribers("", 1, PATIENCE).unwrap();
        (0..life % 2 * 100).for_each(|n| publisher.send(numbered(life / 2 * 100 + n, 8)).unwrap());
        drop(publisher);
        disconnected(&monitor);
    }
    assert_eq!(account(&mut subscriber, 200), 0);
    assert!(subscriber.try_recv().unwrap().is_none());
}

#[test]
fn connecting_twice_changes_nothing_and_detaching_undoes_it() {
    let (mut publisher, endpoint) = publisher(Options::new(), "ipc://*");
    let monitor = publisher.monitor().unwrap();
    let subscriber = subscriber(Options::new(), &endpoint, &[""]);
    subscriber.connect(&endpoint).unwrap();
    publisher.wait_for_subscribers("", 1, PATIENCE).unwrap();
    subscriber.detach(&endpoint).unwrap();
    assert_eq!(disconnected(&monitor).1, Reason::Closed);
    assert!(publisher.stats().unwrap().peers.is_empty());
    assert!(
        subscriber
            .detach(&endpoint)
            .unwrap_err()
            .to_string()
            .contains("has not bound or connected")
    );
    publisher.detach(&endpoint).unwrap();
    assert!(!std::path::Path::new(&endpoint.as_ref()["ipc://".len()..]).exists());
}

#[test]
fn an_xpublisher_sees_each_subscription_each_upstream_message_and_a_departure() {
    let (mut publisher, mut subscriber) = (XPublisher::new().unwrap(), XSubscriber::new().unwrap());
    subscriber.subscribe("a").unwrap();
    subscriber.connect(publisher.bind(TCP).unwrap()).unwrap();
    let mut next = || match publisher.recv_timeout(PATIENCE).unwrap() {
        Upstream::Subscribe { prefix, .. } => format!("+{}", prefix.escape_ascii()),
        Upstream::Unsubscribe { prefix, .. } => format!("-{}", prefix.escape_ascii()),
        other => format!("{other:?}"),
    };
    assert_eq!(next(), "+a");
    subscriber.send(b"\x01b").unwrap();
    subscriber.send(b"\x00a").unwrap();
    subscriber.send(("hello", "there")).unwrap();
    assert!(subscriber.close().unwrap().is_complete());
    assert_eq!(
        [next(), next(), next(), next()],
        ["+b", "-a", r#"Message([b"hello", b"there"])"#, "-b"]
    );
}

#[test]
fn a_huge_message_arrives_in_good_time_through_small_buffers() {
    const SIZE: usize = 256 << 20;
    let options = cramped(1 << 20).max_message_bytes(SIZE).unwrap();
    let (mut publisher, mut subscriber) = pair(TCP, options.clone(), options);
    publisher.send(Bytes::from(vec![7; SIZE])).unwrap();
    assert_eq!(subscriber.recv_timeout(PATIENCE).unwrap().message().unwrap().first().len(), SIZE);
}

#[test]
fn topics_that_come_again_follow_each_change_of_the_subscriptions() {
    let (mut publisher, endpoint) = publisher(blocking(), TCP);
    let names = Vec::from_iter((0..40).map(|index| format!("t{index:02}")));
    let mut first = subscriber(
        Options::new(),
        &endpoint,
        &Vec::from_iter(names[..30].iter().map(String::as_str)),
    );
    let mut second = subscriber(Options::new(), &endpoint, &["t29"]);
    publisher.wait_for_subscribers("t29", 2, PATIENCE).unwrap();
    for added in 30..40 {
        for _ in 0..20 {
            names.iter().for_each(|name| publisher.send((name, "v")).unwrap());
            assert!(names[..30].iter().all(|name| text(&mut first) == format!("{name} v")));
            assert_eq!(text(&mut second), format!("t{} v", added - 1));
        }
        second.unsubscribe(&names[added - 1]).unwrap();
        second.subscribe(&names[added]).unwrap();
        publisher.wait_for_subscribers(&names[added], 1, PATIENCE).unwrap();
    }
    let sent = Vec::from_iter(publisher.stats().unwrap().peers.iter().map(|peer| peer.sent));
    assert!(sent.contains(&200) && sent.contains(&6000), "{sent:?}");
}
