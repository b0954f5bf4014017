//! Spreads packets out at a rate, with a token bucket.

use std::time::{Duration, Instant};

/// How much sending may be saved up, within the two bounds below.
const BURST_TIME: Duration = Duration::from_millis(1);
const MIN_BURST_PACKETS: usize = 4;
/// This burst fits the 212 kB receive buffer of an untuned Linux host.
const MAX_BURST: usize = 128 * 1024;

#[derive(Debug)]
pub(super) struct Pacer {
    nanos_per_byte: f64,
    burst: usize,
    least_burst: usize,
    /// What the bucket held at `updated`, in bytes.
    tokens: f64,
    updated: Instant,
}

impl Pacer {
    pub(super) fn new(bits_per_second: f64, packet_size: usize, now: Instant) -> Self {
        let least_burst = MIN_BURST_PACKETS * packet_size.max(1500);
        let (nanos_per_byte, burst) = scale(bits_per_second, least_burst);
        Self { nanos_per_byte, burst, least_burst, tokens: burst as f64, updated: now }
    }

    pub(super) fn set_rate(&mut self, bits_per_second: f64, now: Instant) {
        self.allowance(now);
        (self.nanos_per_byte, self.burst) = scale(bits_per_second, self.least_burst);
    }

    /// The most bytes that ever go at once.
    pub(super) fn burst(&self) -> usize {
        self.burst
    }

    /// Returns how many bytes may go now.
    pub(super) fn allowance(&mut self, now: Instant) -> usize {
        let earned =
            now.saturating_duration_since(self.updated).as_nanos() as f64 / self.nanos_per_byte;
        self.tokens = (self.tokens + earned).min(self.burst as f64);
        self.updated = self.updated.max(now);
        self.tokens as usize
    }

    pub(super) fn spend(&mut self, bytes: usize) {
        self.tokens -= bytes as f64;
    }

    /// Returns when this many bytes may go.
    pub(super) fn ready_at(&self, bytes: usize) -> Instant {
        let lacking = (bytes as f64 - self.tokens).max(0.0);
        self.updated + Duration::from_nanos((lacking * self.nanos_per_byte) as u64 + 1)
    }
}

/// Returns the time that one byte takes in nanoseconds, and the size of a burst.
fn scale(bits_per_second: f64, least_burst: usize) -> (f64, usize) {
    let nanos_per_byte = 8e9 / bits_per_second;
    let burst = (BURST_TIME.as_nanos() as f64 / nanos_per_byte) as usize;
    (nanos_per_byte, burst.clamp(least_burst, MAX_BURST))
}
