//! The path between one receiver and the rest of the network.

use std::time::{Duration, Instant};

#[derive(Debug, Clone, Copy)]
pub struct Link {
    pub delay: Duration,
    /// The delay varies by up to this much, which reorders packets.
    pub jitter: Duration,
    /// The share of packets that are lost, in either direction, and the mean length of a run of them.
    pub loss: f64,
    pub burst: f64,
    /// The chance that a packet comes twice.
    pub duplication: f64,
    /// Towards the receiver: bits a second, and the bytes that can queue.
    pub cap: Option<(f64, f64)>,
    /// Larger IP packets are lost.
    pub mtu: usize,
}

pub const LAN: Link = Link {
    delay: Duration::from_micros(50),
    jitter: Duration::ZERO,
    loss: 0.0,
    burst: 1.0,
    duplication: 0.0,
    cap: None,
    mtu: usize::MAX,
};

/// One direction of a link.
#[derive(Default)]
pub struct Lane {
    losing: bool,
    busy_until: Option<Instant>,
}

impl Lane {
    /// When the copies of a packet arrive.
    pub fn carry(
        &mut self,
        link: Link,
        len: usize,
        rng: &mut fastrand::Rng,
        now: Instant,
    ) -> [Option<Instant>; 2] {
        if len + 28 > link.mtu {
            return [None; 2];
        }
        let mut leaves = now;
        if let Some((bits, queue)) = link.cap {
            let start = self.busy_until.map_or(now, |busy| busy.max(now));
            if (start - now).as_secs_f64() * bits / 8.0 > queue {
                return [None; 2];
            }
            leaves = start + Duration::from_secs_f64((len + 28) as f64 * 8.0 / bits);
            self.busy_until = Some(leaves);
        }
        let chance = match self.losing {
            _ if link.burst == 1.0 => link.loss,
            true => 1.0 - 1.0 / link.burst,
            false => link.loss / (1.0 - link.loss) / link.burst,
        };
        self.losing = rng.f64() < chance;
        [!self.losing, !self.losing && rng.f64() < link.duplication]
            .map(|comes| comes.then(|| leaves + link.delay + link.jitter.mul_f64(rng.f64())))
    }
}
