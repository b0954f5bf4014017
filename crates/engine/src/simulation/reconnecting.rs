//! Dialling, and dialling again.

use fanwire_core::Event;
use fanwire_zmtp::{Gap, SocketType};

use super::ms;
use super::network::address;
use super::world::{Item, World};
use crate::{Config, Destination, Notice, Task};

/// The pauses that a host has announced since this was last called, in milliseconds.
fn pauses(world: &mut World, host: usize) -> Vec<f64> {
    let pauses = world[host].notices.drain(..).filter_map(|notice| match notice {
        Notice::Retrying(pause) => Some(pause.as_secs_f64() * 1000.0),
        _ => None,
    });
    pauses.collect()
}

#[test]
fn the_pause_doubles_up_to_its_limit_and_starts_over_after_a_stable_connection() {
    for seed in 0..20 {
        let mut world = World::new(seed);
        let [server, client] =
            [SocketType::Pull, SocketType::Push].map(|it| world.add(it, &Config::default()));
        world.connect(client, server);
        world.idle(ms(3000));
        let waited = pauses(&mut world, client);
        assert!(waited.len() >= 8, "{waited:?}");
        for (pause, longest) in
            waited.into_iter().zip([10.0, 20.0, 40.0, 80.0, 160.0, 320.0, 500.0, 500.0])
        {
            assert!(
                (longest / 2.0..=longest).contains(&pause),
                "{pause} in the place of {longest}"
            );
        }
        let is_unavailable = |(_, event): &&(_, Event)| matches!(event, Event::Unavailable { .. });
        assert_eq!(world[client].events.iter().filter(is_unavailable).count(), 1);

        world.bind(server);
        world.idle(ms(2000));
        pauses(&mut world, client);
        world.reset(server);
        world.idle(ms(100));
        assert!(matches!(pauses(&mut world, client)[..], [5.0..=10.0]));
        assert_eq!(world[client].core.peers().connections(), 1);
    }
}

#[test]
fn subscriptions_survive_a_restart_of_the_publisher_and_the_break_is_reported() {
    let mut world = World::with_pair(0, &Config::default(), &Config::default());
    world.send(0, 1);
    world.idle(ms(10));
    world.kill(0);
    world.idle(ms(1000));
    world.start(0, SocketType::Pub, &Config::default());
    world.bind(0);
    let took = world
        .until("it has subscribed again", |world| world[0].core.routing().has_subscribers(b"", 1));
    world.send(0, 1);
    world.idle(ms(10));
    assert!(took <= ms(520), "{took:?}");
    assert_eq!(world[1].received, [Item::Message(0), Item::Gap(Gap::Unknown), Item::Message(0)]);
}

#[test]
fn a_pipe_keeps_its_messages_while_there_is_no_peer() {
    let mut world = World::new(0);
    let [server, client] =
        [SocketType::Pull, SocketType::Push].map(|it| world.add(it, &Config::default()));
    world.connect(client, server);
    assert_eq!(world.send(client, 100), 100);
    world.idle(ms(5000));
    world.bind(server);
    world.idle(ms(1000));
    world.reset(server);
    world.idle(ms(2));
    assert_eq!((world[client].core.peers().connections(), world.send(client, 100)), (0, 100));
    world.idle(ms(1000));
    assert_eq!(world[server].account(), (200, 0, 0));
}

#[test]
fn an_attempt_that_gets_no_answer_is_given_up_for_a_new_one() {
    let mut world = World::new(0);
    let [server, client] =
        [SocketType::Pull, SocketType::Push].map(|it| world.add(it, &Config::default()));
    world.bind(server);
    world.cut(server, client, ms(1000));
    world.connect(client, server);
    let took =
        world.until("it has connected", |world| world[client].core.peers().connections() == 1);
    assert!((ms(4000)..ms(4100)).contains(&took), "{took:?}");
}

#[test]
fn each_address_of_a_name_is_tried_and_the_name_is_looked_up_for_each_round() {
    let mut world = World::new(0);
    let [server, client] =
        [SocketType::Pull, SocketType::Push].map(|it| world.add(it, &Config::default()));
    world.bind(server);
    world.dial(client, "tcp://feed:5555".parse().unwrap(), Destination::Name("feed".into(), 5555));
    for (hosts, connections) in [([7, 8], 0), ([7, server], 1)] {
        world.until("it looks the name up", |world| !world[client].tasks.is_empty());
        let Some(Task::Resolve { endpoint, .. }) = world[client].tasks.pop() else {
            panic!("another task")
        };
        world[client].core.on_resolved(endpoint, Ok(hosts.map(address).into()));
        world.idle(ms(100));
        assert_eq!(world[client].core.peers().connections(), connections);
    }
    assert!(world[client].tasks.is_empty());
}

#[test]
fn a_publishers_new_connection_replaces_the_one_that_it_has_given_up() {
    let mut patient = Config::default();
    patient.session.liveness = None;
    let mut world = World::new(0);
    let (subscriber, publisher) =
        (world.add(SocketType::Sub, &patient), world.add(SocketType::Pub, &Config::default()));
    world.bind(subscriber);
    world.subscribe(subscriber, crate::SubscriptionChange::Subscribe(b""));
    world.connect(publisher, subscriber);
    world.idle(ms(100));
    let stream = world.kernel.lock().network.streams_of(publisher)[0];
    world.kernel.lock().network.swallow(stream);
    world.run(ms(10_000), |world| _ = world.send(publisher, 1));
    assert!(matches!(world[subscriber].account(), (1000.., 0, 1)));
    assert_eq!(world[subscriber].core.peers().connections(), 1);
}
