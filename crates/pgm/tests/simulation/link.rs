//! The settings of one receiver's link, in the terms that these tests use.

use std::time::Duration;

use fanwire_netem::{Faults, Host};

/// The IP and UDP headers around each packet.
pub const HEADER_BYTES: usize = 28;

/// The faults are those of [`Faults`], and apply in both directions.
#[derive(Debug, Clone, Copy)]
pub struct Link {
    pub delay: Duration,
    pub jitter: Duration,
    pub loss: f64,
    pub burst: f64,
    pub duplication: f64,
    pub mtu: usize,
    /// The limit towards the receiver: its rate in bits a second, and the bytes that can queue.
    pub cap: Option<(f64, f64)>,
}

pub const LAN: Link = Link {
    delay: Duration::from_micros(50),
    jitter: Duration::ZERO,
    loss: 0.0,
    burst: 1.0,
    duplication: 0.0,
    mtu: usize::MAX,
    cap: None,
};

impl Link {
    pub fn apply_to(self, host: &mut Host) {
        let Self { delay, jitter, loss, burst, duplication, mtu, cap } = self;
        host.delay = delay;
        for direction in [&mut host.up, &mut host.down] {
            direction.faults = Faults { loss, burst, duplication, jitter, mtu };
            direction.header_bytes = HEADER_BYTES;
            direction.rate = usize::MAX;
            direction.queue = Duration::MAX;
        }
        if let Some((bits, queue_bytes)) = cap {
            host.down.rate = (bits / 8.0) as usize;
            host.down.queue = Duration::from_secs_f64(queue_bytes * 8.0 / bits);
        }
    }
}
