//! A publisher that shares its writes among threads.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::{fs, thread};

use fanwire::*;
use fanwire_testkit::isolated;

use crate::support::*;

const COUNT: u64 = 3000;

/// Fifty subscribers, on every transport, of which a third filter.
fn crowd(options: Options) -> (Publisher, Vec<Subscriber>) {
    let (mut publisher, tcp) = publisher(options.io_threads(3).unwrap(), TCP);
    let others = transports().map(|endpoint| publisher.bind(endpoint).unwrap());
    let subscribers = Vec::from_iter((0..50).map(|index| {
        let mut subscriber = subscriber(cramped(64 << 10), others.get(index).unwrap_or(&tcp), &[]);
        match index % 3 {
            0 => (0..=u8::MAX).for_each(|byte| subscriber.subscribe([byte]).unwrap()),
            _ => subscriber.subscribe("").unwrap(),
        }
        subscriber
    }));
    publisher.wait_for_subscribers([u8::MAX], subscribers.len(), PATIENCE).unwrap();
    (publisher, subscribers)
}

fn send_all(publisher: &mut Publisher) {
    let size = |number| if number % 500 == 0 { 100_000 } else { 500 };
    (0..COUNT).for_each(|number| publisher.send(numbered(number, size(number))).unwrap());
}

/// The id of each thread of the pool, with the number of times that it has gone to sleep.
fn pool_threads() -> BTreeMap<OsString, u64> {
    let describe = |task: fs::DirEntry| {
        let status = fs::read_to_string(task.path().join("status")).ok()?;
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let sleeps = field("voluntary_ctxt_switches:")?.parse().unwrap();
        (field("Name:")? == "fanwire-io").then(|| (task.file_name(), sleeps))
    };
    fs::read_dir("/proc/self/task").unwrap().flatten().filter_map(describe).collect()
}

#[test]
fn every_subscriber_gets_everything_in_order() {
    let (mut publisher, subscribers) = crowd(cramped(256 << 10).overflow(Overflow::Block));
    thread::scope(|scope| {
        for mut subscriber in subscribers {
            scope.spawn(move || assert_eq!(account(&mut subscriber, COUNT), 0));
        }
        send_all(&mut publisher);
    });
    assert_eq!(publisher.stats().unwrap().lost, 0);
}

#[test]
fn both_ends_count_the_same_losses() {
    let (mut publisher, mut subscribers) = crowd(cramped(256 << 10));
    send_all(&mut publisher);
    let lost: u64 = subscribers.iter_mut().map(|subscriber| account(subscriber, COUNT)).sum();
    let stats = publisher.stats().unwrap();
    assert!(lost > 0 && stats.peers.iter().all(|peer| peer.sent == COUNT));
    assert_eq!(stats.lost, lost);
}

#[test]
fn the_latest_message_of_each_topic_survives_a_partial_write() {
    let options = cramped(64 << 20).overflow(Overflow::LatestPerTopic).io_threads(2).unwrap();
    let (mut publisher, endpoint) = publisher(options, TCP);
    let mut subscribers = Vec::from_iter((0..32).map(|_| {
        let options = cramped(64 << 10).overflow(Overflow::Block);
        let mut subscriber = subscriber(options, &endpoint, &[""]);
        (0..=u8::MAX).for_each(|topic| subscriber.subscribe([topic]).unwrap());
        subscriber
    }));
    let subscriptions =
        |stats: Stats| stats.peers.iter().map(|peer| peer.subscriptions).sum::<u64>();
    eventually(|| subscriptions(publisher.stats().unwrap()) == 32 * 257);
    // The burst is more than the kernel takes. Each message has its own topic, so none replaces another.
    (0..=u8::MAX).for_each(|topic| publisher.send(&[topic; 2000][..]).unwrap());
    for subscriber in &mut subscribers {
        (0..=u8::MAX).for_each(|topic| assert_eq!(parts(subscriber)[0][0], topic));
    }
}

#[test]
fn the_same_threads_take_part_in_every_write() {
    isolated(|_| {
        let (mut publisher, _subscribers) = crowd(Options::new());
        eventually(|| pool_threads().len() == 2);
        let before = pool_threads();
        eventually(|| {
            (0..1000).for_each(|_| publisher.send("message").unwrap());
            let now = pool_threads();
            assert!(now.keys().eq(before.keys()), "{before:?} became {now:?}");
            now.iter().all(|(id, sleeps)| *sleeps > before[id] + 20)
        });
    });
}

#[test]
fn it_is_refused_where_it_would_do_nothing() {
    let options = Options::new().io_threads(2).unwrap();
    assert!(Options::new().io_threads(0).is_err());
    assert!(Publisher::with_options(options.clone().failover(true)).is_err());
    let error = Subscriber::with_options(options).unwrap_err();
    assert!(error.to_string().contains("I/O threads"), "{error}");
}
