//! Notices that the host has been suspended. The monotonic clock stands still in that time, so no timer shows it.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

/// The clocks are compared this often.
const PERIOD: Duration = Duration::from_secs(1);

/// Compares the monotonic clock with the one that goes on during a suspension.
#[derive(Debug)]
pub struct SuspensionWatch {
    /// The second clock has been at most this many nanoseconds ahead.
    lead: i64,
    next_check: Instant,
}

impl SuspensionWatch {
    /// Starts to watch.
    pub fn new(now: Instant) -> Self {
        Self { lead: measure_lead().1, next_check: now }
    }

    /// Returns true once for each suspension, within a second of its end.
    #[inline]
    pub fn has_woken(&mut self, now: Instant) -> bool {
        if now < self.next_check {
            return false;
        }
        self.next_check = now + PERIOD;
        self.on_lead(measure_lead())
    }

    fn on_lead(&mut self, (least, most): (i64, i64)) -> bool {
        let has_woken = least > self.lead;
        self.lead = if has_woken { most } else { most.min(self.lead) };
        has_woken
    }
}

/// Returns both bounds of the lead, since the thread can be interrupted between two readings.
fn measure_lead() -> (i64, i64) {
    let clocks = [ClockId::Monotonic, ClockId::Boottime, ClockId::Monotonic].map(clock_gettime);
    let [before, boot, after] = clocks.map(|time| time.tv_sec * 1_000_000_000 + time.tv_nsec);
    (boot - after, boot - before)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suspension_is_told_once_and_an_interrupted_reading_is_none() {
        let mut watch = SuspensionWatch { lead: 10, next_check: Instant::now() };
        let readings = [(-500, 9), (0, 900), (100, 110), (100, 110), (200, 210)];
        assert_eq!(readings.map(|lead| watch.on_lead(lead)), [false, false, true, false, true]);
    }

    #[test]
    fn a_host_that_runs_is_never_taken_for_suspended() {
        let start = Instant::now();
        let mut watch = SuspensionWatch::new(start);
        assert!((0..100_000).all(|step| !watch.has_woken(start + step * PERIOD)));
    }
}
