//! What every link must do, whatever its transport. A new transport adds one line at the end.

use std::thread;

use fanwire::*;
use fanwire_testkit::isolated;

use crate::support::*;

/// Options under which a few megabytes fill every buffer on any link.
fn tight() -> Options {
    cramped(256 << 10).recovery_bytes(1 << 20).unwrap()
}

fn messages_of_every_shape_arrive_whole_and_in_order(endpoint: &str) {
    let (mut publisher, mut subscriber) = pair(endpoint, blocking(), Options::new());
    let messages = assortment(1, 1000);
    thread::scope(|scope| {
        scope.spawn(|| {
            messages.iter().for_each(|message| publisher.send(Multipart(message)).unwrap())
        });
        messages.iter().for_each(|message| assert!(parts(&mut subscriber) == *message));
    });
    let (sending, receiving) = (publisher.stats().unwrap(), subscriber.stats().unwrap());
    assert_eq!(
        [sending.offered, receiving.received, sending.lost + receiving.lost],
        [1000, 1000, 0]
    );
}

fn a_change_of_subscriptions_takes_effect(endpoint: &str) {
    let (mut publisher, bound) = publisher(Options::new(), endpoint);
    let mut subscriber = subscriber(Options::new(), bound, &[]);
    for (wanted, unwanted) in [("a", "b"), ("b", "a")] {
        subscriber.subscribe(wanted).unwrap();
        publisher.wait_for_subscribers(wanted, 1, PATIENCE).unwrap();
        [unwanted, wanted].into_iter().for_each(|topic| publisher.send(topic).unwrap());
        assert_eq!(text(&mut subscriber), wanted);
        subscriber.unsubscribe(wanted).unwrap();
    }
}

fn a_full_link_pushes_back_and_goes_on(endpoint: &str) {
    let (mut publisher, mut subscriber) =
        pair(endpoint, tight().overflow(Overflow::Block), tight());
    let is_sent = |&number: &u64| publisher.send_timeout(numbered(number, 1000), 300 * MS).is_ok();
    let sent = (0..100_000).take_while(is_sent).count() as u64;
    assert!(sent < 100_000, "it never had to wait");
    thread::scope(|scope| {
        scope.spawn(|| publisher.send(numbered(sent, 1000)).unwrap());
        assert_eq!(account(&mut subscriber, sent + 1), 0);
    });
}

fn a_loss_is_counted_at_its_place_and_at_both_ends(endpoint: &str) {
    let (mut publisher, mut subscriber) =
        pair(endpoint, blocking(), tight().overflow(Overflow::DropOldest));
    (0..3000).for_each(|number| publisher.send(numbered(number, 1000)).unwrap());
    eventually(|| subscriber.stats().unwrap().received == 3000);
    let lost = account(&mut subscriber, 3000);
    assert!(lost > 2000, "{lost}");
    eventually(|| publisher.stats().unwrap().lost == lost);
}

fn closing_delivers_what_is_queued_and_leaves_no_gap(endpoint: &str) {
    let (mut publisher, mut subscriber) =
        pair(endpoint, blocking().linger(Some(PATIENCE)), Options::new());
    let monitor = subscriber.monitor().unwrap();
    (0..3000).for_each(|number| publisher.send(numbered(number, 1000)).unwrap());
    assert!(publisher.close().unwrap().is_complete());
    assert_eq!(account(&mut subscriber, 3000), 0);
    assert_eq!(disconnected(&monitor).1, Reason::Closed);
    assert!(subscriber.try_recv().unwrap().is_none());
}

fn a_subscriber_can_leave_and_come_back(endpoint: &str) {
    let (mut publisher, bound) = publisher(Options::new(), endpoint);
    let (monitor, mut subscriber) =
        (publisher.monitor().unwrap(), subscriber(Options::new(), &bound, &[""]));
    for round in ["first", "second"] {
        publisher.wait_for_subscribers("", 1, PATIENCE).unwrap();
        publisher.send(round).unwrap();
        let is_it = |received: Received<'_>| {
            received.message().is_some_and(|it| it.first() == round.as_bytes())
        };
        while !is_it(subscriber.recv_timeout(PATIENCE).unwrap()) {}
        subscriber.detach(&bound).unwrap();
        assert_eq!(disconnected(&monitor).1, Reason::Closed);
        subscriber.connect(&bound).unwrap();
    }
}

/// A link that is reported ready when it is not would keep the background thread busy.
fn an_idle_link_costs_next_to_nothing(endpoint: &str) {
    let (mut publisher, mut subscriber) = pair(endpoint, Options::new(), Options::new());
    publisher.send("once").unwrap();
    assert_eq!(text(&mut subscriber), "once");
    let ticks = || {
        let stat = std::fs::read_to_string("/proc/self/stat").unwrap();
        let fields = stat.rsplit_once(')').unwrap().1.split_whitespace();
        fields.skip(11).take(2).map(|field| field.parse::<u64>().unwrap()).sum::<u64>()
    };
    let before = ticks();
    thread::sleep(500 * MS);
    assert!(ticks() - before <= 4, "it has used {} of 50 ticks", ticks() - before);
}

macro_rules! conformance {
    ($($transport:ident: $endpoint:expr,)*) => {$(
        mod $transport {
            conformance!(
                @tests $endpoint,
                messages_of_every_shape_arrive_whole_and_in_order,
                a_change_of_subscriptions_takes_effect,
                a_full_link_pushes_back_and_goes_on,
                a_loss_is_counted_at_its_place_and_at_both_ends,
                closing_delivers_what_is_queued_and_leaves_no_gap,
                a_subscriber_can_leave_and_come_back,
                an_idle_link_costs_next_to_nothing
            );
        }
    )*};
    (@tests $endpoint:expr, $($test:ident),*) => {$(
        #[test]
        fn $test() {
            super::isolated(|_| super::$test($endpoint));
        }
    )*};
}

conformance! {
    tcp: "tcp://127.0.0.1:*",
    ws: "ws://127.0.0.1:*/feed",
    ipc: "ipc://@conformance",
    shm: "shm://conformance",
    inproc: "inproc://conformance",
    epgm: "epgm://239.192.1.1:5555",
    pgm: "pgm://239.192.1.1:5555",
}
