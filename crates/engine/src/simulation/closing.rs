//! Lingering: what a closing socket still delivers, and when it gives up.

use std::time::Duration;

use fanwire_core::{Closed, Reason};
use fanwire_zmtp::SocketType;

use super::ms;
use super::world::{World, endpoint};
use crate::Config;

/// Closes a host's socket, and returns the outcome and how long that took.
fn close(world: &mut World, host: usize) -> (Closed, Duration) {
    let took = world.until("closing has an outcome", |world| world[host].core.close().is_some());
    (world[host].core.close().unwrap(), took)
}

#[test]
fn closing_goes_on_for_as_long_as_it_makes_progress() {
    let mut world = World::with_pair(0, &Config::default(), &Config::default());
    world.throttle(1, 100_000);
    world.send(0, 1000);
    let (closed, took) = close(&mut world, 0);
    assert!(closed.is_complete() && took > ms(9000), "{closed:?} after {took:?}");
    world.idle(ms(100));
    assert_eq!(world[1].account(), (1000, 0, 0));
    assert!(
        matches!(world[1].departures()[..], [(_, Reason::Closed)]) && world[0].core.has_ended()
    );
}

#[test]
fn a_total_linger_time_ends_it_whatever_the_progress() {
    let mut config = Config::default();
    config.closing.linger_is_total = true;
    let mut world = World::with_pair(0, &config, &Config::default());
    world.throttle(1, 100_000);
    world.send(0, 1000);
    let (closed, took) = close(&mut world, 0);
    assert!(took == ms(1000) && closed.unsent > 500, "{closed:?} after {took:?}");
}

#[test]
fn a_stalled_subscriber_is_given_up_after_the_linger_time_and_later_learns_exactly_what_it_has_lost()
 {
    let mut small = Config::default();
    small.queues.bytes = 64 * 1024;
    let mut world = World::with_pair(0, &Config::default(), &small);
    world[1].reads = false;
    world.send(0, 2000);
    world.idle(ms(100));
    let (closed, took) = close(&mut world, 0);
    assert!(took == ms(1000) && closed.unsent > 1000, "{closed:?} after {took:?}");
    world.idle(ms(30_000));
    world[1].reads = true;
    world.until("the socket has ended", |world| world[0].core.has_ended());
    world.idle(ms(100));
    assert_eq!(world[1].account(), (2000 - closed.unsent, closed.unsent, 0));
}

#[test]
fn a_closing_socket_goes_on_dialling_for_the_messages_in_its_pipe() {
    for (comes_after, unsent) in [(400, 0), (1100, 10)] {
        let mut world = World::new(0);
        let [server, client] =
            [SocketType::Pull, SocketType::Push].map(|it| world.add(it, &Config::default()));
        world.connect(client, server);
        world.send(client, 10);
        assert!(world[client].core.close().is_none());
        world.idle(ms(comes_after));
        world.bind(server);
        assert_eq!(close(&mut world, client).0.unsent, unsent);
        world.idle(ms(1000));
        assert_eq!(world[server].account().0, 10 - unsent);
    }
}

#[test]
fn detaching_delivers_what_is_queued_only_if_it_is_to_linger() {
    for lingers in [false, true] {
        let mut config = Config::default();
        config.closing.detach_lingers = lingers;
        let mut world = World::with_pair(0, &config, &Config::default());
        world.send(0, 500);
        world[0].core.detach(&endpoint(0)).unwrap();
        world.idle(ms(2000));
        let (delivered, _, breaks) = world[1].account();
        assert_eq!((delivered == 500, breaks == 0), (lingers, lingers));
        assert_eq!(world[0].core.stats().lost, 500 - delivered);
    }
}
