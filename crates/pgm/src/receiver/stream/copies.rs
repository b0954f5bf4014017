//! Decides when a member also sends a request to the endpoint's port.
//!
//! A Fanwire source has a port of its own, since several sources on one host share the endpoint's. But a
//! firewall may open only the endpoint's port, which is all that libzmq needs. So members try it now and then,
//! and a source that hears one of them only there asks for a copy of everything.

use std::time::{Duration, Instant};

use crate::feedback::Advice;

/// In a small group this many of a member's first requests are copied, so that it is heard at once. In
/// a large group only the very first is, since more would double the reports that the source gets.
const FIRST_COPIES: u32 = 3;
/// After that, one request is copied at this interval, or in a large group after this many report
/// intervals.
const INTERVAL: Duration = Duration::from_secs(2);
const REPORT_INTERVALS: u32 = 32;

#[derive(Debug, Default)]
pub(super) struct Copies {
    count: u32,
    last: Option<Instant>,
}

impl Copies {
    /// Returns whether the request that goes now is to be copied.
    pub(super) fn take(&mut self, advice: Advice, now: Instant) -> bool {
        let interval = INTERVAL.max(advice.report_interval() * REPORT_INTERVALS);
        let is_due = advice.wants_copies
            || (self.count < FIRST_COPIES && advice.is_small_group())
            || self.last.is_none_or(|last| now >= last + interval);
        if is_due {
            self.count = self.count.saturating_add(1);
            self.last = Some(now);
        }
        is_due
    }
}
