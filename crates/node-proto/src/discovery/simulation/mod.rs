//! Whole clusters on a virtual clock. A failing test prints its seed.

mod failures;
mod growth;
mod guards;
mod joining;
mod network;
mod records;

use std::time::Duration;

use network::{Network, Setup};

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Nodes that have found each other by beacons, and have gone quiet.
fn settled(seed: u64, size: usize) -> Network {
    settled_with(seed, size, &Setup::default())
}

fn settled_with(seed: u64, size: usize, setup: &Setup) -> Network {
    let mut network = Network::new(seed);
    network.start_many(size, setup, ms(5));
    network.converge(secs(2));
    network.run(secs(5));
    network
}
