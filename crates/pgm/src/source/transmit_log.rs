//! Records when a source's recent data packets and repairs were sent, and at what rate.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::sequence;

const MAX_RUNS: usize = 8192;
/// A send that takes longer than this for each packet was interrupted, perhaps after the last packet
/// had left.
const MAX_SPACING: Duration = Duration::from_micros(25);

#[derive(Debug)]
pub(super) struct TransmitLog {
    runs: VecDeque<SentRun>,
    /// Counts the transmissions. The wire carries its low 32 bits.
    pub(super) count: u64,
    /// The count at which the pacer last held a packet back.
    pub(super) limited: Option<u64>,
}

#[derive(Debug, Clone, Copy)]
struct SentRun {
    /// The count of transmissions before this run.
    before: u64,
    sent: Instant,
    /// The time from one of its packets to the next.
    spacing: Duration,
    /// The rate at the time, in bits a second.
    pace: f64,
}

impl TransmitLog {
    pub(super) fn new() -> Self {
        Self { runs: VecDeque::new(), count: sequence::start(0), limited: None }
    }

    pub(super) fn record(&mut self, packets: usize, pace: f64, now: Instant) {
        if self.runs.len() == MAX_RUNS {
            self.runs.pop_front();
        }
        self.runs.push_back(SentRun {
            before: self.count,
            sent: now,
            spacing: Duration::ZERO,
            pace,
        });
        self.count += packets as u64;
    }

    /// Notes that the last run took until `now` to send.
    pub(super) fn finish(&mut self, now: Instant) {
        if let Some(run) = self.runs.back_mut() {
            run.spacing = (now.saturating_duration_since(run.sent)
                / (self.count - run.before) as u32)
                .min(MAX_SPACING);
        }
    }

    /// Returns the time and the rate of the transmission that brought the count to `count`.
    pub(super) fn find(&self, count: u64) -> Option<(Instant, f64)> {
        let later = self.runs.partition_point(|run| run.before < count);
        let run = self.runs.get(later.checked_sub(1)?)?;
        Some((run.sent + run.spacing * (count - run.before - 1) as u32, run.pace))
    }

    pub(super) fn was_limited_since(&self, count: u64) -> bool {
        self.limited.is_some_and(|limited| limited >= count)
    }
}
