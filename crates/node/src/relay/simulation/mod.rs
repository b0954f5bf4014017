//! Clients, outlets, intakes and switches on a virtual clock. A failing test prints its seed.
//!
//! The readers check order, values and the size of each gap, and `World::settle` checks that all is
//! accounted for. `FANWIRE_SEEDS=100` runs a hundred times as many seeds.

mod failures;
mod guards;
mod last_values;
mod network;
mod node;
mod pressure;
mod routing;
mod world;

use std::ops::Range;

use super::Limits;
use crate::protocol::BATCH;
use crate::{NodeOptions, TopicOptions};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

const ROOMY: Limits = Limits { queue: 16 * MIB, largest: MIB, kept: 16 * MIB };
/// The least that a broker can be set to.
const TIGHT: Limits = Limits { queue: 64 * KIB, largest: BATCH, ..ROOMY };

fn seeds(count: u64) -> Range<u64> {
    0..count * std::env::var("FANWIRE_SEEDS").map_or(1, |factor| factor.parse().unwrap())
}

fn options() -> NodeOptions {
    NodeOptions { brokers: vec!["tcp://broker:1".parse().unwrap()], ..NodeOptions::unnamed() }
}

fn with_history(history_bytes: usize) -> NodeOptions {
    NodeOptions { history_bytes, ..options() }
}

fn blocking(history_bytes: usize) -> NodeOptions {
    NodeOptions { blocks: true, queue_bytes: 64 * KIB, ..with_history(history_bytes) }
}

fn keeping(count: usize) -> TopicOptions {
    TopicOptions::new().keep_last(count).unwrap()
}
