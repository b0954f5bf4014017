//! Everything at once and at random, in the mesh and with brokers.

use std::time::Duration;

use super::node::Dialer;
use super::world::World;
use super::{
    KIB, MIB, ROOMY, TIGHT, blocking, keeping, ms, on_group, options, seeds, with_history,
};
use fanwire_node_proto::protocol::BATCH;
use fanwire_node_proto::{Config, Policy, QueueConfig, TopicFilter, TopicOptions};

const TOPICS: [&str; 6] = ["a", "ab", "b/1", "b/2", "b/3", "unwanted"];
const NODES: usize = 4;

/// The settings of a storm. Each chance applies once in each step.
#[derive(Clone)]
pub(super) struct Storm {
    pub(super) config: Config,
    pub(super) topic: TopicOptions,
    /// Most values are shorter than this. The others are large, or too large for the subscribers.
    pub(super) size: usize,
    pub(super) large: f64,
    pub(super) oversized: f64,
    /// Connections are reset, and cannot be made again for a while.
    pub(super) breaks: f64,
    /// A broker is killed, frozen or drained.
    pub(super) broker_faults: f64,
    /// A reader changes its pace.
    pub(super) rests: f64,
    pub(super) registrations: f64,
    pub(super) subscriptions: f64,
    /// The share of datagrams that are lost, and the chance that a group stops or starts reaching a
    /// node.
    pub(super) loss: f64,
    pub(super) group_outages: f64,
}

impl Default for Storm {
    fn default() -> Self {
        Self {
            config: options(),
            topic: TopicOptions::new(),
            size: 200,
            large: 0.002,
            oversized: 0.0,
            breaks: 0.005,
            broker_faults: 0.002,
            rests: 0.0,
            registrations: 0.0,
            subscriptions: 0.0,
            loss: 0.0,
            group_outages: 0.0,
        }
    }
}

impl Storm {
    /// Two nodes publish and three subscribe. With brokers, one watches and one has two connections
    /// to a broker.
    pub(super) fn start(&self, seed: u64, brokers: usize) -> World {
        let mut world = World::new(
            seed,
            brokers,
            if self.config.policy == Policy::Block { TIGHT } else { ROOMY },
        );
        world.add(&self.config);
        world.subscriber(&self.config, "b/");
        for prefix in ["b", "b/1"] {
            let node = world
                .subscriber(&Config { max_message_bytes: BATCH, ..self.config.clone() }, prefix);
            world.toggle(node, TOPICS[node % 2].into());
        }
        for node in 0..NODES {
            let delay = Duration::from_micros(world.random.u64(..15_000));
            let rate = MIB << world.random.usize(1..8);
            let mut link = world.link(node);
            link.delay = delay;
            link.down.rate = rate;
            link.loss = self.loss;
            link.down.queue = ms(1000);
        }
        if brokers > 0 {
            world.nodes[2].core.watch();
            world.nodes[1].dialers.push(Dialer::new(0, world.now));
        }
        world.idle(ms(1000));
        for topic in TOPICS {
            for node in 0..2 {
                world.register(node, topic, self.topic.clone());
            }
        }
        world.idle(ms(300));
        world
    }

    pub(super) fn run(&self, world: &mut World, time: Duration) {
        let mut draining = None;
        world.run(time, |world| {
            self.disturb(world, &mut draining);
            let random = &mut world.random.fork();
            let node = random.usize(..2);
            let count = random.usize(..8);
            let value = |_| {
                let len = match random.f64() {
                    chance if chance < self.oversized && node == 0 => BATCH + 1,
                    chance if chance < self.oversized + self.large => random.usize(16_000..BATCH),
                    _ => random.usize(8..self.size),
                };
                (TOPICS[random.usize(..TOPICS.len())], len)
            };
            world.publish_mixed(node, (0..count).map(value));
        });
    }

    fn disturb(&self, world: &mut World, draining: &mut Option<usize>) {
        let random = &mut world.random.fork();
        let brokers = world.brokers.len();
        let node = random.usize(..NODES);
        let topic = TOPICS[random.usize(..4)];
        let time = ms(random.u64(..600));
        if random.f64() < self.breaks {
            world.cut(node, random.usize(..if brokers > 0 { brokers } else { NODES }), time);
        }
        if brokers > 0 && random.f64() < self.broker_faults {
            match (random.usize(..brokers), random.u8(..5)) {
                (broker, 0) => world.freeze(broker, time * 10),
                (broker, 1 | 2) => world.kill(broker, time),
                (broker, _) => {
                    world.brokers[broker].switch.drain();
                    world.brokers[broker].due = Some(world.now);
                    *draining = Some(broker);
                }
            }
        }
        if let Some(broker) = draining.take_if(|broker| world.brokers[*broker].switch.is_drained())
        {
            world.kill(broker, time);
        }
        if random.f64() < self.rests {
            world.nodes[node].read_limit = [0, 1, 100][random.usize(..3)];
        }
        if random.f64() < self.group_outages
            && world.deaf.extract_if(.., |deaf| *deaf == node).count() == 0
        {
            world.deaf.push(node);
        }
        if random.f64() < self.registrations {
            world.unregister(node % 2, topic);
            world.register(node % 2, topic, self.topic.clone());
        }
        if random.f64() < self.subscriptions {
            world.toggle(
                node,
                if random.bool() { topic.into() } else { TopicFilter::prefix(topic) },
            );
        }
    }

    /// Runs the storm with many seeds, in the mesh and with brokers. Returns the messages in gaps,
    /// apart from those that were too large.
    fn account(&self, count: u64) -> usize {
        let account = |(seed, brokers)| {
            let mut world = self.start(seed, brokers);
            self.run(&mut world, ms(3000));
            world.settle();
            let mut lost = 0;
            for (node, checker) in world
                .nodes
                .iter()
                .enumerate()
                .flat_map(|(index, it)| it.checkers.iter().map(move |it| (index, it)))
            {
                assert!(checker.coarse.is_empty());
                for (key, tally) in &checker.tallies {
                    assert_eq!(
                        (tally.open_gaps, tally.uncounted),
                        (0, 0),
                        "node {node} has a needless open gap"
                    );
                    let facts =
                        world.published[key].iter().rev().take(tally.delivered + tally.lost);
                    lost +=
                        tally.lost.saturating_sub(facts.filter(|fact| fact.len > BATCH).count());
                }
            }
            assert!(
                world.tally(2).0 > 0 && (lost == 0 || self.config.policy != Policy::Block),
                "{lost} lost"
            );
            assert!((0..NODES).all(|node| world.stats(node).bad_messages == 0));
            world.vacate();
            lost
        };
        seeds(count).flat_map(|seed| [(seed, 0), (seed, 3)]).map(account).sum()
    }

    fn on_group(self, loss: f64, group_outages: f64) -> Self {
        Self { topic: on_group(self.topic), loss, group_outages, ..self }
    }

    fn keeping(self, count: usize) -> Self {
        Self { topic: keeping(count), ..self }
    }
}

fn with_queue(bytes: usize, policy: Policy, config: Config) -> Config {
    Config { queue: QueueConfig { bytes, policy }, ..config }
}

#[test]
fn breaks_and_brokers_that_die_freeze_and_drain_lose_nothing() {
    assert_eq!(Storm { rests: 0.01, ..Storm::default() }.account(10), 0);
}

#[test]
fn topics_that_are_registered_again_meanwhile_lose_nothing() {
    let storm = Storm { registrations: 0.05, ..Storm::default() };
    assert_eq!(storm.account(10) + storm.on_group(0.02, 0.005).account(10), 0);
}

#[test]
fn subscriptions_that_change_meanwhile_cover_all_from_their_start() {
    let storm = Storm { registrations: 0.02, subscriptions: 0.05, ..Storm::default() };
    assert_eq!(storm.account(15) + storm.keeping(2).on_group(0.02, 0.005).account(15), 0);
}

#[test]
fn an_oversized_value_is_a_gap_of_one() {
    let storm = Storm { oversized: 0.003, ..Storm::default() };
    assert_eq!(storm.account(5) + storm.on_group(0.02, 0.0).account(5), 0);
}

#[test]
fn the_connection_makes_up_for_a_group() {
    for (loss, outages) in [(0.0, 0.0), (0.1, 0.0), (0.02, 0.01)] {
        assert_eq!(Storm::default().on_group(loss, outages).account(5), 0);
    }
}

#[test]
fn what_leaves_a_short_history_is_an_exact_gap() {
    let storm = Storm { config: with_history(4 * KIB), registrations: 0.02, ..Storm::default() };
    assert!(storm.account(10) > 0 && storm.clone().keeping(3).account(10) > 0);
    assert!(storm.keeping(3).on_group(0.05, 0.005).account(10) > 0);
}

#[test]
fn what_leaves_a_small_queue_is_an_exact_gap() {
    for policy in [Policy::DropOldest, Policy::LatestPerTopic] {
        let config = Config { policy, ..with_queue(2000, policy, options()) };
        assert!(
            Storm { config, rests: 0.01, registrations: 0.01, ..Storm::default() }.account(10) > 0
        );
    }
}

#[test]
fn a_subscriber_that_blocks_is_overrun_by_a_publisher_that_does_not() {
    let config = with_queue(100_000, Policy::Block, with_history(MIB));
    let storm =
        Storm { config, size: 60_000, rests: 0.01, registrations: 0.01, ..Storm::default() };
    assert!(storm.account(2) > 0 && storm.keeping(2).on_group(0.02, 0.002).account(2) > 0);
}

#[test]
fn blocking_at_both_ends_loses_nothing_and_goes_on() {
    for (history, size) in [(KIB, 200), (20 * KIB, 200), (256 * KIB, 8000)] {
        let storm = Storm {
            config: blocking(history),
            size,
            rests: 0.01,
            registrations: 0.01,
            ..Storm::default()
        };
        storm.account(5);
        storm.on_group(0.02, 0.005).account(5);
    }
}

#[test]
fn all_troubles_at_once_are_accounted_for() {
    let storm = Storm {
        rests: 0.01,
        oversized: 0.001,
        registrations: 0.05,
        subscriptions: 0.05,
        ..Storm::default()
    };
    for policy in [Policy::DropOldest, Policy::Block, Policy::LatestPerTopic] {
        let storm =
            Storm { config: with_queue(5000, policy, with_history(20 * KIB)), ..storm.clone() };
        assert!(storm.account(10) > 0 && storm.keeping(2).on_group(0.05, 0.01).account(10) > 0);
    }
}
