//! Whole clusters on a virtual clock. A failing test prints its seed.

mod cluster;
mod failures;
mod growth;
mod guards;
mod joining;
mod leavers;
mod records;

use std::time::Duration;

use cluster::{Cluster, Setup};

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Returns a cluster whose nodes have found each other by beacons, and have gone quiet.
fn settled(seed: u64, size: usize) -> Cluster {
    settled_with(seed, size, &Setup::default())
}

fn settled_with(seed: u64, size: usize, setup: &Setup) -> Cluster {
    let mut cluster = Cluster::new(seed);
    cluster.start_many(size, setup, ms(5));
    cluster.converge(secs(2));
    cluster.run(secs(5));
    cluster
}
