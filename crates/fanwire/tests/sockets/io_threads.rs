//! A publisher that shares its writes among threads.

use std::sync::atomic::{AtomicBool, Ordering};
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

fn has_helper() -> bool {
    let name = |task: fs::DirEntry| fs::read_to_string(task.path().join("comm")).ok();
    let mut names = fs::read_dir("/proc/self/task").unwrap().flatten().filter_map(name);
    names.any(|name| name == "fanwire-io\n")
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
fn other_threads_take_part() {
    isolated(|_| {
        let ((mut publisher, _subscribers), is_seen) =
            (crowd(Options::new()), AtomicBool::new(false));
        thread::scope(|scope| {
            scope.spawn(|| eventually(|| is_seen.fetch_or(has_helper(), Ordering::Relaxed)));
            eventually(|| {
                (0..1000).for_each(|_| publisher.send("message").unwrap());
                is_seen.load(Ordering::Relaxed)
            });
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
