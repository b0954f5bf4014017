//! A multicast publisher that sees its subscribers: waiting for them, keeping pace, leaving behind.

use std::thread;

use fanwire::*;
use fanwire_testkit::isolated;

use crate::multicast::{fast, member, sender};
use crate::support::*;

/// Little fits in a receive queue and a repair window.
fn small() -> Options {
    Options::new().queue_bytes(100_000).unwrap().recovery_bytes(300_000).unwrap()
}

#[test]
fn a_publisher_waits_for_those_who_want_its_topic_whoever_starts_first() {
    isolated(|lab| {
        let there = lab.host();
        let join = |prefixes| there.run(|| subscriber(Options::new(), GROUP, prefixes));
        let (_other, _silent, mut early) = (join(&["b"]), join(&[]), join(&["a"]));
        let mut publisher = sender(&lab.local(), fast());
        publisher.wait_for_subscribers("", 2, PATIENCE).unwrap();
        publisher.wait_for_subscribers("abc", 1, PATIENCE).unwrap();
        for (topic, count) in [("", 3), ("abc", 2)] {
            assert!(matches!(
                publisher.wait_for_subscribers(topic, count, 100 * MS),
                Err(Error::Timeout)
            ));
        }
        thread::scope(|scope| {
            scope.spawn(|| {
                publisher.wait_for_subscribers("abc", 2, PATIENCE).unwrap();
                publisher.send("abc").unwrap();
            });
            assert_eq!([text(&mut join(&["ab"])), text(&mut early)], ["abc"; 2]);
        });
    });
}

#[test]
fn a_blocking_publisher_keeps_pace_with_a_paused_program_and_names_it() {
    isolated(|lab| {
        let slow_host = lab.host();
        let (mut quick, mut slow) =
            (member(&lab.host(), Options::new()), member(&slow_host, small()));
        let mut publisher = sender(&lab.local(), small().overflow(Overflow::Block).linger(None));
        let monitor = publisher.monitor().unwrap();
        publisher.wait_for_subscribers("", 2, PATIENCE).unwrap();
        thread::scope(|scope| {
            let sending = scope.spawn(|| {
                (0..10_000).for_each(|number| publisher.send(numbered(number, 1000)).unwrap());
                publisher.close().unwrap()
            });
            let laggard = event(&monitor, |event| match event {
                Event::Lagging { peer, .. } if peer.queued_messages > 100 => Some(peer),
                _ => None,
            });
            assert!(laggard.address.starts_with(&format!("{} ", slow_host.address())));
            assert!(quick.stats().unwrap().received < 1000);
            assert_eq!([&mut slow, &mut quick].map(|member| account(member, 10_000)), [0, 0]);
            assert!(sending.join().unwrap().is_complete());
        });
    });
}

#[test]
fn any_other_publisher_leaves_it_behind_and_both_ends_know_its_loss() {
    isolated(|lab| {
        let (mut quick, mut slow) =
            (member(&lab.host(), Options::new()), member(&lab.host(), small()));
        let options = Options::new().recovery_bytes(5_000_000).unwrap().linger(Some(50 * MS));
        let mut publisher = sender(&lab.local(), options);
        let monitor = publisher.monitor().unwrap();
        publisher.wait_for_subscribers("", 2, PATIENCE).unwrap();
        (0..10_000).for_each(|number| publisher.send(numbered(number, 1000)).unwrap());
        assert_eq!(account(&mut quick, 10_000), 0);
        let lost = account(&mut slow, 10_000);
        eventually(|| publisher.stats().unwrap().lost == lost);
        let peers = publisher.stats().unwrap().peers;
        let loser = peers.iter().find(|peer| peer.lost > 0).unwrap();
        assert_eq!((peers.len(), loser.sent, loser.lost), (3, 10_000, lost));
        event(&monitor, |event| {
            matches!(event, Event::Overflow { peer, .. } if peer.id == loser.id).then_some(())
        });
    });
}

#[test]
fn a_dead_subscriber_is_dropped_and_one_that_closes_is_not_waited_for() {
    isolated(|lab| {
        let doomed = lab.host();
        let (_dead, leaving) =
            (member(&doomed, Options::new()), member(&lab.host(), Options::new()));
        let mut staying = member(&lab.host(), Options::new());
        let options = fast().recovery_bytes(300_000).unwrap().liveness(Some(2000 * MS)).unwrap();
        let mut publisher = sender(&lab.local(), options);
        let monitor = publisher.monitor().unwrap();
        publisher.wait_for_subscribers("", 3, PATIENCE).unwrap();
        drop(leaving);
        assert_eq!(disconnected(&monitor).1, Reason::Closed);
        doomed.unplug();
        (0..2000).for_each(|number| publisher.send(numbered(number, 1000)).unwrap());
        assert_eq!(account(&mut staying, 2000), 0);
        let (peer, reason) = disconnected(&monitor);
        assert!(reason == Reason::TimedOut && peer.unconfirmed_bytes > 0);
        assert!(peer.address.starts_with(&format!("{} ", doomed.address())));
    });
}

#[test]
fn closing_says_what_a_subscriber_has_not_confirmed() {
    isolated(|lab| {
        let there = lab.host();
        let (_member, mut publisher) =
            (member(&there, Options::new()), sender(&lab.local(), fast()));
        publisher.wait_for_subscribers("", 1, PATIENCE).unwrap();
        there.unplug();
        publisher.send("into the void").unwrap();
        assert!(publisher.close().unwrap().unconfirmed_bytes > 0);
    });
}

#[test]
fn with_no_rate_set_nothing_is_lost_on_a_narrow_link_or_to_the_usual_socket_buffers() {
    isolated(|lab| {
        let usual = || {
            Options::new()
                .kernel_receive_buffer(212_992)
                .unwrap()
                .kernel_send_buffer(212_992)
                .unwrap()
        };
        let (here, there) = (lab.host(), lab.host());
        for (megabits, count) in [(Some(20), 3000), (None, 100_000)] {
            there.cap(megabits);
            let mut member = member(&there, usual());
            let mut publisher =
                sender(&here, usual().overflow(Overflow::Block).linger(Some(50 * MS)));
            publisher.wait_for_subscribers("", 1, PATIENCE).unwrap();
            thread::scope(|scope| {
                scope.spawn(|| {
                    (0..count).for_each(|number| publisher.send(numbered(number, 1000)).unwrap())
                });
                assert_eq!(account(&mut member, count), 0);
            });
            let group = &publisher.stats().unwrap().peers[0];
            assert!(group.repairs < count / 4, "{group:?}");
            assert!(megabits.is_none() || group.rate.unwrap() < 40_000_000, "{group:?}");
        }
    });
}

#[test]
fn a_neighbour_repairs_a_subscriber_whose_naks_never_reach_the_publisher() {
    isolated(|lab| {
        let (here, there) = (lab.host(), lab.host());
        let helpful = || Options::new().peer_repair(true);
        let (_neighbour, mut needy) = (member(&lab.host(), helpful()), member(&there, helpful()));
        let mut publisher = sender(&here, fast().batching(false));
        publisher.wait_for_subscribers("", 2, PATIENCE).unwrap();
        here.drop_incoming(&format!("ip saddr {}", there.address()));
        there.drop_incoming(&crate::multicast::packet(crate::multicast::ODATA, 1));
        (0..3).for_each(|number| publisher.send(numbered(number, 1300)).unwrap());
        assert_eq!(account(&mut needy, 3), 0);
        let repairs = (
            needy.stats().unwrap().peers[0].peer_repairs,
            publisher.stats().unwrap().peers[0].repairs,
        );
        assert_eq!(repairs, (1, 0));
    });
}
