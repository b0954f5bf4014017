//! Notices when a large backlog has drained.
//!
//! A backlog is many small allocations, and an allocator keeps their memory once they are freed. It keeps it apart for each
//! thread, too. So a node that has been far behind a few times would hold several times its queue's size for good.

use std::time::{Duration, Instant};

/// A backlog is large if it has taken this many bytes more than are waiting now, and at least twice as many.
const LARGE: usize = 2 << 20;
/// The backlog has drained once it has stayed small for this long. Spare buffers have been freed by then.
const CALM: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(crate) struct Ebb {
    /// The most bytes that have waited since the last ebb.
    peak: usize,
    /// When the backlog was last near that.
    last_high: Instant,
}

impl Ebb {
    pub(crate) fn new(now: Instant) -> Self {
        Self { peak: 0, last_high: now }
    }

    /// Takes the most bytes that have waited since the last call. Returns true once for each backlog that has drained.
    pub(crate) fn has_come(&mut self, level: usize, now: Instant) -> bool {
        self.peak = self.peak.max(level);
        if self.peak - level < LARGE.max(level) {
            self.last_high = now;
        }
        let has_come = now >= self.last_high + CALM;
        if has_come {
            self.peak = level;
        }
        has_come
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the seconds at which an ebb comes, given the level in KiB at each second.
    fn ebbs(level: impl Fn(u64) -> usize) -> Vec<u64> {
        let start = Instant::now();
        let mut ebb = Ebb::new(start);
        let has_come = |&at: &u64| ebb.has_come(level(at) << 10, start + Duration::from_secs(at));
        (0..100).filter(has_come).collect()
    }

    #[test]
    fn it_comes_once_after_each_large_backlog() {
        assert_eq!(ebbs(|at| if at % 50 == 10 { 8000 } else { 100 }), [15, 65]);
    }

    #[test]
    fn it_does_not_come_for_small_backlogs_or_while_large_ones_recur() {
        assert_eq!(ebbs(|at| if at % 50 == 10 { 2000 } else { 0 }), []);
        assert_eq!(ebbs(|at| if at % 4 == 0 { 16_000 } else { 0 }), []);
        assert_eq!(ebbs(|at| if at == 0 { 16_000 } else { 10_000 }), []);
    }
}
