//! Telling a dead peer from one that is only quiet, slow or paused.

use fanwire_core::{Overflow, Reason};

use super::world::World;
use super::{ms, small_queue};
use crate::Config;

#[test]
fn a_silent_peer_is_dropped_between_the_timeout_and_a_quarter_more_after_its_last_heartbeat() {
    for seed in 0..20 {
        let mut world = World::with_pair(seed, &Config::default(), &Config::default());
        let (wait, survivor) = (world.random.u64(..5000), world.random.usize(..2));
        world.idle(ms(wait));
        match world.random.bool() {
            true => world.freeze(1 - survivor, ms(60_000)),
            false => world.cut(0, 1, ms(60_000)),
        }
        let took = world.until("it is dropped", |world| !world[survivor].departures().is_empty());
        assert!((ms(4500)..=ms(7510)).contains(&took), "{took:?}");
        assert_eq!(world[survivor].departures()[0].1, Reason::TimedOut);
    }
}

#[test]
fn a_peer_that_is_idle_or_briefly_away_is_alive() {
    let mut world = World::with_pair(0, &Config::default(), &Config::default());
    for round in 0..20 {
        world.idle(ms(10_000 + 137 * round));
        match round % 3 {
            2 => world.cut(0, 1, ms(4000)),
            host => world.freeze(host as usize, ms(4000)),
        }
    }
    assert!(world[0].departures().is_empty() && world[1].departures().is_empty());
}

#[test]
fn a_subscriber_that_does_not_read_is_alive_and_does_not_take_its_publisher_for_dead() {
    let blocking = small_queue(Overflow::Block);
    let mut world = World::with_pair(0, &blocking, &blocking);
    world[1].reads = false;
    world.run(ms(60_000), |world| _ = world.send(0, 1));
    let sent = world[0].sent;
    world[1].reads = true;
    world.idle(ms(10_000));
    assert!(sent < 400 && world[0].departures().is_empty() && world[1].departures().is_empty());
    assert_eq!(world[1].account(), (sent, 0, 0));
}

#[test]
fn a_slow_link_that_is_full_kills_nobody() {
    let mut world = World::with_pair(0, &small_queue(Overflow::DropNewest), &Config::default());
    world.throttle(1, 2000);
    world.run(ms(60_000), |world| _ = world.send(0, 1));
    assert!(world[0].departures().is_empty() && world[1].departures().is_empty());
    assert!(matches!(world[1].account(), (100.., _, 0)));
}
