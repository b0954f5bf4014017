//! What one direction of a link does to the datagrams that cross it. Streams are not affected.

use std::time::Duration;

/// The faults in one direction of a link.
#[derive(Debug, Clone, Copy)]
pub struct Faults {
    /// The share of datagrams that are lost.
    pub loss: f64,
    /// The mean length of a run of lost datagrams. At 1, each loss is independent of the others.
    pub burst: f64,
    /// The chance that a datagram arrives twice.
    pub duplication: f64,
    /// Each datagram is delayed by a random time up to this, which reorders them.
    pub jitter: Duration,
    /// A datagram that is larger than this, with its headers, is dropped.
    pub mtu: usize,
}

impl Faults {
    /// Every datagram arrives once and in order.
    pub const NONE: Self =
        Self { loss: 0.0, burst: 1.0, duplication: 0.0, jitter: Duration::ZERO, mtu: usize::MAX };

    /// Decides whether a datagram is lost. Bursts follow the Gilbert model, in which that depends on
    /// whether the one before it was lost.
    pub(crate) fn loses(&self, previous_was_lost: bool, random: &mut fastrand::Rng) -> bool {
        let chance = if self.burst == 1.0 {
            self.loss
        } else if previous_was_lost {
            1.0 - 1.0 / self.burst
        } else {
            self.loss / (1.0 - self.loss) / self.burst
        };
        happens(chance, random)
    }

    /// Returns the extra delay of a datagram that is not lost, and of its duplicate if it has one.
    pub(crate) fn delays(&self, random: &mut fastrand::Rng) -> [Option<Duration>; 2] {
        let is_duplicated = happens(self.duplication, random);
        let mut delay = || {
            if self.jitter.is_zero() { Duration::ZERO } else { self.jitter.mul_f64(random.f64()) }
        };
        [Some(delay()), is_duplicated.then(delay)]
    }
}

/// A fault that is switched off draws no random number, so it does not change what a seed does.
pub(crate) fn happens(chance: f64, random: &mut fastrand::Rng) -> bool {
    chance > 0.0 && random.f64() < chance
}
