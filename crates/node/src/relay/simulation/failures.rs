//! Brokers and connections that come and go.

use std::time::Duration;

use super::node::Dialer;
use super::world::{FOREVER, World};
use super::{KIB, ROOMY, TIGHT, blocking, options, seeds, with_history};
use crate::relay::Limits;
use crate::simulation::ms;
use crate::{NodeOptions, TopicFilter, TopicOptions};

const TOPICS: [&str; 3] = ["a", "b/1", "b/2"];

/// Chances are for each step.
#[derive(Default, Clone, Copy)]
pub(super) struct Plan {
    pub(super) kills: f64,
    pub(super) freezes: f64,
    pub(super) drains: f64,
    pub(super) cuts: f64,
    pub(super) rests: f64,
    pub(super) registrations: f64,
    pub(super) subscriptions: f64,
}

pub(super) const STORM: Plan = Plan {
    kills: 0.002,
    freezes: 0.001,
    drains: 0.002,
    cuts: 0.01,
    rests: 0.0,
    registrations: 0.0,
    subscriptions: 0.0,
};

impl Plan {
    /// Four nodes at three brokers. Two publish, three subscribe, one watches, and one has two
    /// connections to a broker.
    pub(super) fn start(seed: u64, limits: Limits, options: &NodeOptions) -> World {
        let mut world = World::new(seed, 3, limits);
        world.add(options);
        for prefix in ["b/", "", "b/1"] {
            world.subscriber(options, prefix);
        }
        world.nodes[2].watches = true;
        world.nodes[1].dialers.push(Dialer { broker: 0, conn: None, not_before: world.now });
        // A request that a frozen broker holds up makes its subscriptions seem that much younger.
        world.idle(ms(4100));
        for topic in TOPICS {
            (0..2).for_each(|node| world.register(node, topic, TopicOptions::new()));
        }
        world
    }

    pub(super) fn run(&self, world: &mut World, time: Duration, size: usize) {
        let mut draining = None;
        world.run(time, |world| {
            self.disturb(world, &mut draining);
            let (node, topic) = (world.random.usize(..2), TOPICS[world.random.usize(..3)]);
            let (count, len) = (world.random.usize(..6), world.random.usize(8..size));
            world.publish(node, topic, count, len);
        });
        world.nodes.iter_mut().for_each(|node| node.appetite = usize::MAX);
    }

    fn disturb(&self, world: &mut World, draining: &mut Option<usize>) {
        let random = &mut world.random.fork();
        let (node, broker, topic) =
            (random.usize(..4), random.usize(..3), TOPICS[random.usize(..3)]);
        let time = ms(random.u64(..600));
        if random.f64() < self.kills {
            world.kill(broker, time);
        }
        if random.f64() < self.freezes {
            world.freeze(broker, time * 10);
        }
        if random.f64() < self.drains {
            world.brokers[broker].switch.drain();
            *draining = Some(broker);
        }
        if let Some(broker) = draining.take_if(|broker| world.brokers[*broker].switch.is_drained())
        {
            world.kill(broker, time);
        }
        if random.f64() < self.cuts {
            world.cut(node, broker, time);
        }
        if random.f64() < self.rests {
            world.nodes[node].appetite = [0, 1, 100][random.usize(..3)];
        }
        if random.f64() < self.registrations {
            world.unregister(node % 2, topic);
            world.register(node % 2, topic, TopicOptions::new());
        }
        if random.f64() < self.subscriptions {
            world.toggle(node, topic.into());
        }
    }

    /// Returns the sum of all gaps.
    fn account(&self, count: u64, limits: Limits, options: &NodeOptions, size: usize) -> usize {
        let account = |seed| {
            let mut world = Self::start(seed, limits, options);
            self.run(&mut world, ms(7000), size);
            world.settle();
            let tallies = world
                .nodes
                .iter()
                .flat_map(|node| &node.readers)
                .flat_map(|reader| reader.tallies.values());
            for tally in tallies {
                assert!(tally.start.is_none_or(|start| start <= tally.before), "{tally:?}");
            }
            let lost: usize = (0..4).map(|node| world.tally(node).1).sum();
            assert!(world.tally(2).0 > 200 && (lost == 0 || !options.blocks));
            assert!(world.nodes.iter().all(|node| node.stats().unconfirmed == 0));
            world.vacate();
            lost
        };
        seeds(count).map(account).sum()
    }
}

#[test]
fn brokers_that_die_freeze_drain_and_are_cut_off_lose_nothing() {
    assert_eq!(STORM.account(20, ROOMY, &options(), 200), 0);
}

#[test]
fn topics_that_are_registered_again_meanwhile_lose_nothing() {
    assert_eq!(Plan { registrations: 0.01, ..STORM }.account(20, ROOMY, &options(), 200), 0);
}

#[test]
fn subscriptions_that_change_meanwhile_cover_all_from_their_start() {
    let plan = Plan { freezes: 0.0, registrations: 0.01, subscriptions: 0.02, ..STORM };
    assert_eq!(plan.account(20, ROOMY, &options(), 200), 0);
}

#[test]
fn what_has_left_a_short_history_is_an_exact_gap() {
    let plan = Plan { registrations: 0.005, ..STORM };
    assert!(plan.account(20, ROOMY, &with_history(16 * KIB), 200) > 0);
}

#[test]
fn blocking_at_both_ends_loses_nothing_and_goes_on() {
    let plan = Plan { rests: 0.01, registrations: 0.005, ..STORM };
    plan.account(10, TIGHT, &blocking(256 * KIB), 8000);
}

/// One publisher of `a` and one subscriber, which have met.
fn pair(seed: u64, brokers: usize, options: &NodeOptions) -> World {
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
        world
            .nodes
            .iter_mut()
            .for_each(|node| node.dialers.push(Dialer { broker: 0, conn: None, not_before }));
        stream(&mut world, 1000);
        assert!(world.nodes[0].sent[0] < world.total() * 1100);
        for node in &mut world.nodes {
            node.dialers[0].not_before += FOREVER;
            let now = world.now;
            world
                .network
                .with(node.dialers[0].conn.unwrap(), |conn| conn.sever(now, now + ms(3000)));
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
        (0..2).for_each(|broker| world.kill(broker, ms(10_000)));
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
    let stats = world.nodes[1].stats();
    assert!(stats.stranded > 400 && stats.unconfirmed == 500);
    world.settle();
    assert_eq!(world.tally(0), (500 - stats.stranded as usize, stats.stranded as usize));
}

#[test]
fn a_topic_that_begins_and_ends_with_no_broker_is_delivered() {
    for seed in seeds(5) {
        let mut world = pair(seed, 2, &options());
        (0..2).for_each(|broker| world.kill(broker, ms(10_000)));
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
        world.nodes[1].watches = true;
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
    world.nodes[0].client.leave();
    world.idle(ms(1000));
    assert!(world.nodes[0].client.has_left());
}
