//! A publisher that sends through one of two proxies. Each proxy is only the XSUB of one.

use fanwire_core::Event;
use fanwire_zmtp::{Gap, SocketType};

use super::ms;
use super::world::{Item, World};
use crate::{Config, SubscriptionChange};

const PUBLISHER: usize = 2;

/// The proxies are on the hosts 0 and 1, and the first is active.
fn with_proxies(seed: u64) -> World {
    let (mut world, mut config) = (World::new(seed), Config::default());
    config.pattern.publish.failover = true;
    for _ in 0..2 {
        let proxy = world.add(SocketType::XSub, &Config::default());
        world.bind(proxy);
        world.subscribe(proxy, SubscriptionChange::Subscribe(b""));
    }
    world.add(SocketType::Pub, &config);
    world.connect(PUBLISHER, 0);
    world.connect(PUBLISHER, 1);
    world.idle(ms(1500));
    world.run(ms(100), |world| _ = world.send(PUBLISHER, 1));
    world.idle(ms(10));
    assert_eq!((world[0].account(), world[1].account()), ((100, 0, 0), (0, 0, 0)));
    world
}

fn switches(world: &World) -> usize {
    world[PUBLISHER]
        .events
        .iter()
        .filter(|(_, event)| matches!(event, Event::Switched { .. }))
        .count()
}

#[test]
fn the_other_proxy_takes_over_with_a_gap_however_the_first_fails() {
    let faults: [(fn(&mut World), _); 3] = [
        (|world| world.kill(0), ms(10)),
        (|world| world.freeze(0, ms(60_000)), ms(7600)),
        (|world| world.cut(0, PUBLISHER, ms(60_000)), ms(7600)),
    ];
    for (seed, (fault, limit)) in (0..).zip(faults) {
        let mut world = with_proxies(seed);
        fault(&mut world);
        let took = world.until("the other proxy has messages", |world| {
            world.send(PUBLISHER, 1);
            world[1].received.len() > 1
        });
        assert!(took <= limit, "{took:?}");
        world.run(ms(70_000), |world| _ = world.send(PUBLISHER, 1));
        assert_eq!(world[1].received[0], Item::Gap(Gap::Unknown));
        assert!(matches!(world[1].account(), (69_000.., 0, 1)) && switches(&world) == 1);
    }
}

#[test]
fn a_proxy_is_left_only_once_it_has_had_no_subscriber_for_a_while() {
    for (pause, expected) in [(150, 0), (250, 1)] {
        let mut world = with_proxies(0);
        world.subscribe(0, SubscriptionChange::Cancel(b""));
        world.idle(ms(pause));
        world.subscribe(0, SubscriptionChange::Subscribe(b""));
        world.idle(ms(100));
        assert_eq!(switches(&world), expected);
    }
}

#[test]
fn what_is_sent_while_no_proxy_is_there_counts_as_lost() {
    let mut world = with_proxies(0);
    world.kill(0);
    world.kill(1);
    world.idle(ms(100));
    world.send(PUBLISHER, 7);
    assert_eq!(world[PUBLISHER].core.stats().lost, 7);
}
