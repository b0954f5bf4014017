//! Brokers and connections that come and go.

use super::node::Dialer;
use super::world::World;
use super::{FOREVER, KIB, ROOMY, blocking, ms, options, seeds, with_history};
use fanwire_node_proto::{Config, TopicFilter, TopicOptions};

/// One publisher of `a` and one subscriber, which have met.
fn pair(seed: u64, brokers: usize, options: &Config) -> World {
    let mut world = World::new(seed, brokers, ROOMY);
    world.publisher(options, "a");
    world.subscriber(options, "");
    world.idle(ms(1000));
    world
}

fn stream(world: &mut World, time: u64) {
    world.run(ms(time), |world| _ = world.publish(0, "a", 1, 1000));
}

#[test]
fn a_drained_broker_is_not_missed() {
    for seed in seeds(10) {
        let mut world = pair(seed, 2, &options());
        stream(&mut world, 200);
        let broker = world.busiest(0);
        world.brokers[broker].switch.drain();
        world.brokers[broker].due = Some(world.now);
        stream(&mut world, 60);
        assert!(world.brokers[broker].switch.is_drained());
        world.freeze(broker, FOREVER);
        stream(&mut world, 100);
        world.idle(ms(30));
        assert_eq!(world.tally(1), (world.total(), 0));
    }
}

#[test]
fn two_nodes_meet_at_the_one_broker_that_both_reach() {
    for seed in seeds(10) {
        let mut world = pair(seed, 3, &options());
        stream(&mut world, 200);
        let broker = world.busiest(0);
        world.cut(0, broker, FOREVER);
        world.cut(1, (broker + 1) % 3, FOREVER);
        stream(&mut world, 4000);
        world.settle();
        assert_eq!((world.tally(1), world.busiest(0)), ((world.total(), 0), (broker + 2) % 3));
        assert!(world.nodes.iter().all(|node| node.departures.is_empty()));
    }
}

#[test]
fn a_second_connection_to_a_broker_is_a_spare() {
    for seed in seeds(10) {
        let mut world = pair(seed, 1, &options());
        let not_before = world.now;
        for node in world.nodes.iter_mut() {
            node.dialers.push(Dialer::new(0, not_before));
        }
        stream(&mut world, 1000);
        assert!(world.nodes[0].sent[0] < world.total() * 1100);
        for node in &mut world.nodes {
            node.dialers[0].not_before += FOREVER;
            world.network.borrow_mut().reset(node.dialers[0].stream.unwrap());
        }
        stream(&mut world, 500);
        world.settle();
        assert_eq!(world.tally(1), (world.total(), 0));
    }
}

#[test]
fn with_no_broker_a_blocking_history_keeps_all_that_is_unconfirmed() {
    for seed in seeds(5) {
        let mut world = pair(seed, 2, &blocking(256 * KIB));
        stream(&mut world, 200);
        for broker in 0..2 {
            world.kill(broker, ms(10_000));
        }
        stream(&mut world, 9000);
        assert!(world.total() < 400);
        stream(&mut world, 3000);
        world.settle();
        assert!(world.total() > 800);
        assert_eq!(world.tally(1), (world.total(), 0));
    }
}

#[test]
fn with_no_broker_what_leaves_the_history_is_stranded() {
    let mut world = World::new(0, 1, ROOMY);
    world.kill(0, ms(2000));
    world.subscriber(&options(), "");
    world.publisher(&with_history(64 * KIB), "a");
    world.run(ms(1000), |world| _ = world.publish(1, "a", 1, 1000));
    let stats = world.stats(1);
    assert!(stats.stranded > 400 && stats.unconfirmed == 500);
    world.settle();
    assert_eq!(world.tally(0), (500 - stats.stranded as usize, stats.stranded as usize));
}

#[test]
fn a_topic_that_begins_and_ends_with_no_broker_is_delivered() {
    for seed in seeds(5) {
        let mut world = pair(seed, 2, &options());
        for broker in 0..2 {
            world.kill(broker, ms(10_000));
        }
        world.register(0, "b", TopicOptions::new());
        world.publish(0, "b", 10, 100);
        world.unregister(0, "b");
        world.settle();
        assert_eq!(world.tally(1), (10, 0));
    }
}

#[test]
fn a_topic_that_begins_and_ends_behind_a_frozen_broker_is_delivered() {
    let mut world = pair(0, 1, &options());
    world.freeze(0, ms(6000));
    world.register(0, "b", TopicOptions::new());
    world.publish(0, "b", 10, 100);
    world.unregister(0, "b");
    world.settle();
    assert_eq!(world.tally(1), (10, 0));
}

#[test]
fn a_subscriber_that_was_given_up_gets_the_rest_of_an_ended_topic() {
    for seed in seeds(10) {
        let mut world = pair(seed, 1, &options());
        stream(&mut world, 100);
        world.cut(1, 0, ms(10_000));
        stream(&mut world, 100);
        world.unregister(0, "a");
        world.settle();
        assert_eq!(world.tally(1), (100, 0));
    }
}

#[test]
fn a_watcher_can_fetch_the_rest_of_a_topic_through_any_broker() {
    for seed in seeds(10) {
        let mut world = World::new(seed, 2, ROOMY);
        world.publisher(&options(), "a");
        world.add(&options());
        world.nodes[1].core.watch();
        world.cut(0, 1, ms(12_000));
        world.idle(ms(500));
        world.toggle(1, TopicFilter::prefix(""));
        stream(&mut world, 500);
        world.cut(1, 0, FOREVER);
        stream(&mut world, 100);
        world.unregister(0, "a");
        world.settle();
        assert_eq!(world.tally(1), (300, 0));
    }
}

#[test]
fn a_node_that_is_leaving_joins_no_further_broker() {
    let mut world = World::new(0, 2, ROOMY);
    world.publisher(&options(), "a");
    world.cut(0, 1, ms(500));
    world.idle(ms(400));
    world.freeze(0, ms(500));
    world.begin_close(0);
    world.idle(ms(300));
    assert!(
        world.nodes[0].closed.is_none() && !world.brokers[1].switch.has_node(world.nodes[0].id)
    );
    world.idle(ms(300));
    assert!(world.nodes[0].closed.is_some());
}
