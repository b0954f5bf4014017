//! Converts the time at which a subscription was made to a publisher's own monotonic clock.
//!
//! Each batch has a reading of that clock, which was taken before the batch arrived. Counting
//! forward or back from that reading gives a time that is never late. It is early by one transit,
//! plus the drift since then. No wall clock is involved.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::subscriptions::Since;

/// Two clocks are assumed to differ in speed by at most one part in this many. Linux slews its
/// clock by half of that at most.
const DRIFT: u32 = 1000;
const MAX_FLOORS: usize = 16;

#[derive(Debug, Default)]
pub(super) struct PublisherClock {
    /// The last reading, when it arrived, and the version of the filters at that time.
    last: Option<(u64, Instant, u64)>,
    /// Some earlier versions of the filters, each with the last reading that arrived under it. A
    /// later filter starts after that reading, so that it repeats nothing that has been delivered.
    floors: VecDeque<(u64, u64)>,
}

impl PublisherClock {
    pub(super) fn on_batch(&mut self, reading: u64, version: u64, now: Instant) {
        if let Some((earlier, _, then)) = self.last.filter(|&(.., then)| then != version) {
            self.floors.push_front((then, earlier));
            self.floors.truncate(MAX_FLOORS);
        }
        self.last = Some((reading, now, version));
    }

    pub(super) fn is_known(&self) -> bool {
        self.last.is_some()
    }

    /// Returns the publisher's clock at the time when a filter was added, or a little earlier.
    pub(super) fn at(&self, since: Since) -> u64 {
        let Some((reading, arrived, version)) = self.last else { return 0 };
        let nanos = |time: Duration| time.as_nanos() as u64;
        let after = since.instant.saturating_duration_since(arrived);
        let before = arrived.saturating_duration_since(since.instant);
        let estimate = reading
            .saturating_add(nanos(after - after / DRIFT))
            .saturating_sub(nanos(before + before / DRIFT));
        let mut floors = [(version, reading)].into_iter().chain(self.floors.iter().copied());
        floors
            .find(|&(then, _)| then < since.version)
            .map_or(estimate, |(_, floor)| estimate.max(floor.saturating_add(1)))
    }
}
