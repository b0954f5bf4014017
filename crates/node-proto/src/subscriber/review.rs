//! Decides when to check again which members a node needs, after its filters have changed.

use std::time::{Duration, Instant};

/// A review takes a tenth of this for each topic of each member, so a series of changes takes at
/// most a tenth of the node's time. Connected publishers still hear of each change at once.
const PAUSE_PER_TOPIC: Duration = Duration::from_nanos(500);

#[derive(Debug, Default)]
pub(crate) struct Review {
    /// The version of the filters at the last review.
    version: u64,
    /// The earliest time for the next review.
    next: Option<Instant>,
}

impl Review {
    /// Starts a review if one is due, and returns whether it has. `topics` counts the topics of all
    /// members.
    pub(crate) fn begin(
        &mut self,
        version: u64,
        topics: impl FnOnce() -> usize,
        now: Instant,
    ) -> bool {
        let is_due = self.version != version && self.next.is_none_or(|next| now >= next);
        if is_due {
            *self = Self { version, next: Some(now + PAUSE_PER_TOPIC * topics() as u32) };
        }
        is_due
    }

    pub(crate) fn is_current(&self, version: u64) -> bool {
        self.version == version
    }

    pub(crate) fn deadline(&self, version: u64) -> Option<Instant> {
        self.next.filter(|_| self.version != version)
    }
}
