//! Which proxy a publisher with failover uses, and what becomes of its queue. A bound subscriber
//! stands for each proxy.

use std::pin::pin;

use fanwire::*;
use futures_lite::future::{block_on, poll_once};

use crate::support::*;

fn proxy(endpoint: impl AsRef<str>, prefixes: &[&str]) -> (Subscriber, Endpoint) {
    let mut proxy = Subscriber::with_options(cramped(10_000)).unwrap();
    prefixes.iter().for_each(|prefix| proxy.subscribe(prefix).unwrap());
    let bound = proxy.bind(endpoint).unwrap();
    (proxy, bound)
}

fn through(options: Options, endpoints: &[&Endpoint]) -> Publisher {
    let publisher = Publisher::with_options(options.failover(true)).unwrap();
    endpoints.iter().for_each(|endpoint| publisher.connect(endpoint).unwrap());
    publisher
}

#[test]
fn it_is_refused_where_it_means_nothing() {
    let options = || Options::new().failover(true);
    assert!(matches!(Subscriber::with_options(options()), Err(Error::Option(_))));
    assert!(matches!(Pusher::with_options(options()), Err(Error::Option(_))));
    assert!(matches!(through(options(), &[]).bind(TCP), Err(Error::Endpoint(_))));
}

#[test]
fn the_first_with_subscribers_is_used_until_it_has_none() {
    let [(mut first, a), (mut second, b), (third, c)] =
        [&[][..], &["a"], &["a", "b"]].map(|prefixes| proxy(TCP, prefixes));
    let mut publisher = through(Options::new(), &[&a, &b, &c]);
    publisher.wait_for_subscribers("a", 2, PATIENCE).unwrap();
    assert!(matches!(publisher.wait_for_subscribers("b", 1, MS), Err(Error::Timeout)));
    publisher.send("a1").unwrap();
    assert_eq!(text(&mut second), "a1");

    first.subscribe("a").unwrap();
    publisher.wait_for_subscribers("a", 3, PATIENCE).unwrap();
    publisher.send(("a2", vec![b'.'; 100_000])).unwrap();
    assert_eq!(parts(&mut second)[0], b"a2");
    assert_eq!(publisher.stats().unwrap().offered, 2);

    let monitor = publisher.monitor().unwrap();
    drop(third);
    disconnected(&monitor);
    second.unsubscribe("a").unwrap();
    event(&monitor, |event| matches!(event, Event::Switched { .. }).then_some(()));
    publisher.send("a3").unwrap();
    assert_eq!((gap(&mut first).lost(), text(&mut first)), (None, "a3".into()));
}

#[test]
fn the_next_takes_over_the_queue_even_while_the_publisher_closes() {
    const SENT: u64 = 5000;
    for closing in [false, true] {
        let [(first, a), (mut second, b)] = [(); 2].map(|()| proxy(TCP, &[""]));
        let mut publisher = through(cramped(16 << 20).linger(None), &[&a, &b]);
        publisher.wait_for_subscribers("", 2, PATIENCE).unwrap();
        (0..SENT).for_each(|number| publisher.send(numbered(number, 1000)).unwrap());
        let mut close = pin!(publisher.close_async());
        if closing {
            assert!(block_on(poll_once(&mut close)).is_none());
        }
        drop(first);
        assert_eq!(gap(&mut second).lost(), None);
        let resumed = number(&parts(&mut second)[0]);
        assert!(resumed < SENT / 4, "{resumed} were lost");
        (resumed + 1..SENT).for_each(|next| assert_eq!(number(&parts(&mut second)[0]), next));
        let closed = block_on(close).unwrap();
        assert_eq!(closed.stats.offered, SENT);
        assert!(closed.stats.lost <= resumed && closed.stats.peers.is_empty());
    }
}

#[test]
fn what_is_sent_with_no_proxy_is_counted_and_becomes_a_gap() {
    let endpoint: Endpoint = format!("inproc://{}", fastrand::u64(..)).parse().unwrap();
    let mut publisher = through(Options::new(), &[&endpoint]);
    ["1", "2"].into_iter().for_each(|message| publisher.send(message).unwrap());
    assert_eq!(publisher.stats().unwrap().lost, 2);
    let (mut proxy, _) = proxy(&endpoint, &[""]);
    assert_eq!(gap(&mut proxy).lost(), None);
    publisher.send("3").unwrap();
    assert_eq!(text(&mut proxy), "3");
    assert!(publisher.close().unwrap().is_complete());
}
