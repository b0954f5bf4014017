//! Random back-off, so that few of many receivers send the same request (RFC 5401, section 3.2.2).

use std::collections::HashSet;
use std::net::IpAddr;
use std::time::{Duration, Instant};

const MAX_HOSTS: usize = 1024;
const MEMORY: Duration = Duration::from_secs(60);

/// Returns a random delay within `window`. Long delays are exponentially likelier, so that only a few
/// of the `contenders` send before they hear the first, however many there are.
pub(super) fn draw(rng: &mut fastrand::Rng, window: Duration, contenders: u32) -> Duration {
    let lambda = f64::from(contenders.max(1)).ln() + 1.0;
    window.mul_f64((rng.f64() * lambda.exp_m1()).ln_1p() / lambda)
}

/// Estimates a group's size from the hosts that have lately asked it for repairs. A libzmq source does
/// not announce the size.
#[derive(Debug)]
pub(super) struct GroupSizeEstimate {
    hosts: HashSet<IpAddr>,
    before: usize,
    since: Instant,
}

impl GroupSizeEstimate {
    pub(super) fn new(now: Instant) -> Self {
        Self { hosts: HashSet::new(), before: 0, since: now }
    }

    pub(super) fn hear(&mut self, host: IpAddr, now: Instant) {
        if now >= self.since + MEMORY {
            self.before = std::mem::take(&mut self.hosts).len();
            self.since = now;
        }
        if self.hosts.len() < MAX_HOSTS {
            self.hosts.insert(host);
        }
    }

    pub(super) fn size(&self) -> u32 {
        self.hosts.len().max(self.before) as u32
    }
}
