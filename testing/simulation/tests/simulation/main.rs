//! Tests of whole nodes and brokers on a simulated network. A failing test prints its seed.
//!
//! The `world` drives the real core, publisher, discovery and switch. Its `oracle` knows only what
//! programs see. It checks each delivery against what was published, and `World::settle` checks
//! that every message is accounted for. `FANWIRE_SEEDS=100` runs a hundred times as many seeds, and
//! `FANWIRE_SEED=7` starts at that seed.

mod absences;
mod broker;
mod catching_up;
mod endings;
mod failover;
mod fairness;
mod guards;
mod last_values;
mod node;
mod oracle;
mod pressure;
mod promise;
mod recorder;
mod requests;
mod routing;
mod snapshots;
mod storms;
mod troubles;
mod workers;
mod world;

use std::ops::Range;
use std::time::Duration;

use fanwire_broker::switch::Limits;
use fanwire_node_proto::encoding::Fields;
use fanwire_node_proto::protocol::BATCH;
use fanwire_node_proto::{Config, Policy, QueueConfig, TopicOptions};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const FOREVER: Duration = Duration::from_secs(1_000_000);

const ROOMY: Limits = Limits { queue: 16 * MIB, largest: MIB, kept: 16 * MIB };
/// The lowest limits that a broker can be given.
const TIGHT: Limits = Limits { queue: 64 * KIB, largest: BATCH, ..ROOMY };

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn seeds(count: u64) -> Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let first = number("FANWIRE_SEED");
    let factor = number("FANWIRE_SEEDS");
    let count = factor.map_or(if first.is_some() { 1 } else { count }, |factor| count * factor);
    first.unwrap_or(0)..first.unwrap_or(0) + count
}

fn options() -> Config {
    Config::default()
}

fn with_history(history_bytes: usize) -> Config {
    Config { history_bytes, ..options() }
}

fn blocking(history_bytes: usize) -> Config {
    let queue = QueueConfig { bytes: 64 * KIB, policy: Policy::Block };
    Config { policy: Policy::Block, queue, ..with_history(history_bytes) }
}

fn keeping(count: usize) -> TopicOptions {
    TopicOptions::new().keep_last(count).unwrap()
}

fn on_group(options: TopicOptions) -> TopicOptions {
    options.group("epgm://239.192.1.1:5555").unwrap()
}

/// Splits whole frames into their messages.
fn unframe(frames: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let mut fields = Fields(frames);
    std::iter::from_fn(move || {
        let len = if fields.u8()? & 2 == 0 { fields.u8()?.into() } else { fields.u64()? };
        Some(fields.bytes(len as usize).unwrap().into())
    })
}
