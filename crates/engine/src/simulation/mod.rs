//! Tests of the core on a virtual clock. The cores of several sockets talk over a simulated network, whose faults
//! follow from a seed. `world` is their driver and `network` their transport. The other modules are the tests.

mod closing;
mod failover;
mod faults;
mod liveness;
mod network;
mod overflow;
mod reconnecting;
mod renewals;
mod world;

use std::time::Duration;

use fanwire_core::Overflow;

use crate::Config;

const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// Settings with a queue of 64 KiB, so that it soon overflows.
fn small_queue(policy: Overflow) -> Config {
    let mut config = Config::default();
    config.queues.bytes = 64 * 1024;
    config.queues.overflow = Some(policy);
    config
}
