//! The promise, under every trouble at once: no loss is silent, and no live peer is taken for dead.
//!
//! Each seed makes a small cluster with its own links and limits, in the mesh or with brokers. Most
//! troubles are mild, and no program may notice them. A severe one excuses open gaps, and loss
//! under `block`, between the node that it strikes and the others. Nothing excuses a message that
//! is neither delivered nor in a gap.

use std::time::{Duration, Instant};

use fanwire_core::Reason;

use super::world::World;
use super::{KIB, MIB, ROOMY, TIGHT, keeping, ms, on_group, seeds};
use fanwire_broker::switch::Limits;
use fanwire_node_proto::{Config, Policy, QueueConfig, TopicFilter, TopicOptions};

const TOPICS: [&str; 4] = ["a", "ab", "b/1", "b/2"];
/// The first two nodes publish, and all nodes subscribe.
const NODES: usize = 3;
/// Mild troubles are this far apart, since several in a row would add up to a severe one.
const RESPITE: Duration = Duration::from_secs(5);

struct Trial {
    world: World,
    config: Config,
    topic: TopicOptions,
    /// The longest time from one node to another, without queues.
    transit: Duration,
    /// The nodes that a severe trouble has struck, and when the last mild one ends.
    struck: [bool; NODES],
    troubled: Instant,
    /// A node whose link is being filled by other traffic, and until when.
    congested: Option<(usize, Instant)>,
    /// When each publisher began to close.
    closed: [Option<Instant>; 2],
    jobs: usize,
}

impl Trial {
    fn new(seed: u64) -> Self {
        let random = &mut fastrand::Rng::with_seed(!seed);
        let policy = [Policy::DropOldest, Policy::Block, Policy::LatestPerTopic][random.usize(..3)];
        let mut size = || [KIB, 8 * KIB, 16 * MIB][random.usize(..3)];
        let history_bytes = size();
        let queue = QueueConfig { bytes: size(), policy };
        let linger = (policy != Policy::Block).then_some(ms(1000));
        let config = Config { policy, queue, history_bytes, linger, ..Config::default() };
        let limits = [ROOMY, Limits { kept: KIB, ..TIGHT }][random.usize(..2)];
        let mut world = World::new(seed, [0, 0, 1, 2][random.usize(..4)], limits);
        world.step = ms(50);
        let transit = ms([1, 1, 40, 300, 1000][random.usize(..5)]);
        for node in 0..NODES {
            world.add(&config);
            world.toggle(
                node,
                [TopicFilter::prefix("b/"), "a".into(), TopicFilter::prefix("")][node].clone(),
            );
            let mut link = world.link(node);
            link.delay = (transit / 2).mul_f64(0.5 + random.f64() / 2.0);
            link.down.rate = [100 * KIB, 100 * MIB][random.usize(..2)];
            link.loss = [0.0, 0.02][random.usize(..2)];
        }
        let topic = keeping([0, 1, 3][random.usize(..3)]);
        let topic = if random.u8(..4) == 0 { on_group(topic) } else { topic };
        for name in TOPICS {
            for node in 0..2 {
                world.register(node, name, topic.clone());
            }
        }
        world.until("the publishers have their subscribers", |world| {
            let has_both =
                |node: usize, topic| world.nodes[node].publisher.subscribers(topic).unwrap() == 2;
            (0..2).all(|node| has_both(node, "a") && has_both(node, "b/1"))
        });
        let troubled = world.now;
        Self {
            world,
            config,
            topic,
            transit,
            struck: [false; NODES],
            troubled,
            congested: None,
            closed: [None; 2],
            jobs: 0,
        }
    }

    fn run(&mut self) {
        for _ in 0..self.world.random.usize(20..160) {
            self.act();
            self.disturb();
            self.world.idle(self.world.step);
        }
        self.world.until("the closing nodes have closed", |world| {
            for node in world.nodes.iter_mut() {
                node.read_limit = usize::MAX;
            }
            (0..2).all(|node| self.closed[node].is_none() || world.nodes[node].due.is_none())
        });
        self.world.settle();
        self.judge();
        self.join_late();
    }

    fn is_open(&self, node: usize) -> bool {
        self.world.is_running(node) && self.closed.get(node).is_none_or(Option::is_none)
    }

    /// What the programs do in one step.
    fn act(&mut self) {
        let random = &mut self.world.random.fork();
        let node = random.usize(..NODES);
        let topic = TOPICS[random.usize(..TOPICS.len())];
        if !self.is_open(node) {
            return;
        }
        let world = &mut self.world;
        let action = random.u8(..100);
        if node < 2
            && matches!(action, 8..12 | 18..)
            && world.nodes[node].publisher.key(topic).is_err()
        {
            world.register(node, topic, self.topic.clone());
        }
        match action {
            0..3 => world.nodes[node].read_limit = [0, 1, usize::MAX][random.usize(..3)],
            // The first subscription of each node stays.
            3..8 => world.toggle(
                node,
                random
                    .choice([
                        "ab".into(),
                        "b/1".into(),
                        TopicFilter::prefix("a"),
                        TopicFilter::pattern("*/1"),
                        TopicFilter::pattern("b/*/**"),
                    ])
                    .unwrap(),
            ),
            _ if node >= 2 => {}
            // The topic stays away until it is next needed.
            8..10 => world.unregister(node, topic),
            10..12 => {
                world.unregister(node, topic);
                world.register(node, topic, self.topic.clone());
            }
            12..18 => {
                self.jobs += 1;
                let job = format!("b/job/{}", self.jobs);
                world.register(node, &job, TopicOptions::new());
                world.publish(node, &job, random.usize(..3), 20);
                world.unregister(node, &job);
            }
            18 if random.bool() => {
                self.closed[node] = Some(world.now);
                world.begin_close(node);
            }
            19 => _ = world.publish(node, topic, 1, random.usize(16_000..60_000)),
            _ => _ = world.publish(node, topic, random.usize(1..8), random.usize(8..600)),
        }
    }

    fn disturb(&mut self) {
        let random = &mut self.world.random.fork();
        let world = &mut self.world;
        if let Some((node, _)) = self.congested.filter(|&(_, until)| world.now < until) {
            // The queue grows by half a second in each second.
            world.congest(node, world.step * 3 / 2);
        }
        let is_severe = match random.u8(..200) {
            0..2 => true,
            2..10 if world.now >= self.troubled => false,
            _ => return,
        };
        let node = random.usize(..NODES);
        let brokers = world.brokers.len();
        let time = ms(if is_severe { random.u64(1000..12_000) } else { random.u64(..800) });
        let host = world.nodes[node].host;
        let other = random.usize(..if brokers > 0 { brokers } else { NODES });
        self.struck[node] |= is_severe;
        self.troubled = self.troubled.max(world.now + time + RESPITE + 12 * self.transit);
        match random.u8(..7) {
            0 | 1 => world.freeze(host, time),
            2 => world.cut(node, other, time),
            3 => world.isolate(node, time),
            4 if is_severe && node < 2 => {
                // Its farewell is lost, unless the cut is over by then.
                world.isolate(node, ms(random.u64(..2) * 1000));
                world.crash(node);
            }
            4 if world.nodes[node].due.is_some() => world.change_address(node),
            5 if brokers > 0 => {
                self.struck = self.struck.map(|struck| struck || is_severe);
                if random.bool() { world.kill(other, time) } else { world.freeze(other, time) }
            }
            5 => world.swallow_connections(node),
            _ => {
                let time = ms(random.u64(..8000));
                self.congested = Some((node, world.now + time));
                self.troubled += time * 3 / 2;
            }
        }
    }

    /// Rejects what only a severe trouble excuses.
    fn judge(&mut self) {
        let world = &self.world;
        for (subscriber, publisher) in (0..NODES).flat_map(|node| [(node, 0), (node, 1)]) {
            let node = &world.nodes[subscriber];
            let id = world.nodes[publisher].id;
            if self.struck[subscriber] || self.struck[publisher] || node.due.is_none() {
                continue;
            }
            let pair = format!("node {subscriber} and its publisher {publisher}");
            // A goodbye can be lost, or meet a mild trouble.
            let is_parting_troubled = self.closed[publisher].is_some_and(|at| at < self.troubled);
            let is_given_up = node.departures.contains(&(id, Reason::TimedOut));
            assert!(!is_given_up || is_parting_troubled, "a false death between {pair}");
            for (place, checker) in node.checkers.iter().enumerate() {
                let sum = checker.sum(|(node, _)| *node == id);
                let coarse = checker.coarse.get(&id).copied().unwrap_or_default();
                // A publisher cannot count for a subscription that it has never had.
                let is_late = self.closed[publisher].is_some() && place > 0;
                let is_open = sum.open_gaps > 0 || coarse.1;
                assert!(
                    !is_open || is_late || is_parting_troubled,
                    "a needless open gap between {pair}"
                );
                let may_lose = self.config.policy != Policy::Block || place > 0;
                assert!(may_lose || sum.lost + coarse.0 == 0, "a loss under block between {pair}");
            }
        }
        let running = Vec::from_iter((0..NODES).filter(|&node| world.nodes[node].due.is_some()));
        assert!(running.into_iter().all(|node| self.world.stats(node).bad_messages == 0));
    }

    /// A further receiver must end with the newest value of each topic that a running publisher
    /// keeps.
    fn join_late(&mut self) {
        let world = &mut self.world;
        let keeps_nothing = self.topic == self.topic.clone().keep_last(0).unwrap();
        if keeps_nothing || self.struck.contains(&true) || world.now < self.troubled {
            return;
        }
        world.subscribe(2, TopicFilter::prefix(""), self.config.queue);
        world.until("the snapshot is complete", |world| world.has_snapshot(2));
        world.idle(world.step);
        let checker = world.nodes[2].checkers.last().unwrap();
        for topic in TOPICS {
            let newest = (0..2).filter(|&node| world.nodes[node].due.is_some());
            let newest = newest.filter_map(|node| world.last_kept(node, topic)).max();
            // The answer may have had to wait for a slow link.
            let is_newest = |due| {
                checker.last.get(topic).is_some_and(|&got| got + self.transit + ms(2000) >= due)
            };
            let is_dropped = checker.sum(|key| key.1 == topic).lost > 0;
            assert!(
                newest.is_none_or(is_newest) || is_dropped,
                "{topic} ends with an old value or none"
            );
        }
    }
}

#[test]
fn no_loss_is_silent_and_no_live_peer_is_taken_for_dead() {
    for seed in seeds(500) {
        Trial::new(seed).run();
    }
}
