//! Random clusters and random troubles, for the trials of requests and workers.
//!
//! No program may notice a mild trouble, apart from its delay. A severe one can have a node given up.

use std::ops::Range;
use std::time::{Duration, Instant};

use fanwire_node_proto::{Config, Policy};

use super::world::World;
use super::{KIB, MIB, ROOMY, TIGHT, ms};

/// Mild troubles are this far apart, since several in a row would add up to a severe one.
const RESPITE: Duration = Duration::from_secs(5);

pub(super) struct Troubles {
    pub(super) config: Config,
    /// The longest time from one node to another, without queues.
    pub(super) transit: Duration,
    pub(super) began: Instant,
    has_struck: bool,
    calm_from: Instant,
}

impl Troubles {
    /// Makes a cluster of so many nodes, in the mesh or with brokers.
    pub(super) fn cluster(seed: u64, nodes: usize) -> (World, Self) {
        let random = &mut fastrand::Rng::with_seed(!seed);
        let policy = [Policy::DropOldest, Policy::Block][random.usize(..2)];
        let config = Config {
            policy,
            history_bytes: [64 * KIB, 16 * MIB][random.usize(..2)],
            ..Config::default()
        };
        let mut world =
            World::new(seed, [0, 0, 1, 2][random.usize(..4)], [ROOMY, TIGHT][random.usize(..2)]);
        world.step = ms(50);
        let transit = ms([1, 1, 40, 300][random.usize(..4)]);
        for node in 0..nodes {
            world.add(&config);
            let mut link = world.link(node);
            link.delay = (transit / 2).mul_f64(0.5 + random.f64() / 2.0);
            link.down.rate = [MIB, 100 * MIB][random.usize(..2)];
            link.loss = [0.0, 0.02][random.usize(..2)];
        }
        let began = world.now;
        (world, Self { config, transit, began, has_struck: false, calm_from: began })
    }

    /// Whether there has been a severe trouble.
    pub(super) fn has_struck(&self) -> bool {
        self.has_struck
    }

    /// Now and then begins a trouble. It may kill one of the `mortal` nodes.
    pub(super) fn disturb(&mut self, world: &mut World, mortal: Range<usize>) {
        let random = &mut world.random.fork();
        let is_severe = match random.u8(..200) {
            0..3 => true,
            3..12 if world.now >= self.calm_from => false,
            _ => return,
        };
        let (node, brokers) = (random.usize(..world.nodes.len()), world.brokers.len());
        let time = ms(if is_severe { random.u64(1000..12_000) } else { random.u64(..800) });
        let other = random.usize(..if brokers > 0 { brokers } else { world.nodes.len() });
        self.has_struck |= is_severe;
        self.calm_from = self.calm_from.max(world.now + time + RESPITE + 12 * self.transit);
        match random.u8(..7) {
            0 => world.freeze(world.nodes[node].host, time),
            1 => world.cut(node, other, time),
            2 => world.isolate(node, time),
            3 | 4 if is_severe && mortal.contains(&node) => world.crash(node),
            3..6 if brokers > 0 => world.kill(other, time),
            _ => world.swallow_connections(node),
        }
    }
}
