//! Remembering the prefixes that have been cancelled, each for a while.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

/// Messages may be on their way to a forwarder until this time has passed, and it has also forwarded this many bytes.
/// That is far more than the queues and the kernels on their way hold, however slow the way is.
const IN_FLIGHT_TIME: Duration = Duration::from_secs(60);
const IN_FLIGHT_BYTES: u64 = 1 << 30;
/// The most prefixes that are remembered, and the most bytes of each. Past these limits a prefix is
/// shortened, which can only cause a needless gap.
const MOST: usize = 256;
const LONGEST: usize = 64;

/// How far a forwarder has got. One progress is past another only if both its time and its bytes are.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Progress {
    pub(super) time: Instant,
    pub(super) bytes: u64,
}

impl Progress {
    /// The progress by which all that is on its way now has come.
    pub(super) fn after_flight(self) -> Self {
        Self { time: self.time + IN_FLIGHT_TIME, bytes: self.bytes + IN_FLIGHT_BYTES }
    }

    pub(super) fn has_reached(self, other: Self) -> bool {
        other <= self
    }
}

impl PartialOrd for Progress {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        let (time, bytes) = (self.time.cmp(&other.time), self.bytes.cmp(&other.bytes));
        (time.then(bytes) == bytes.then(time)).then_some(time.then(bytes))
    }
}

/// Each prefix, and until when it matters: a number of messages read, or a [`Progress`].
#[derive(Debug)]
pub(super) struct Cancelled<T>(VecDeque<(SmallVec<[u8; 16]>, T)>);

impl<T> Default for Cancelled<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T: PartialOrd> Cancelled<T> {
    pub(super) fn note(&mut self, prefix: &[u8], until: T) {
        if self.0.len() == MOST {
            self.0.pop_front();
            self.0[0].0.clear();
        }
        self.0.push_back((prefix[..prefix.len().min(LONGEST)].into(), until));
    }

    /// Whether earlier messages that match `prefix` may still come.
    pub(super) fn precedes(&mut self, prefix: &[u8], now: T) -> bool {
        while self.0.pop_front_if(|(_, until)| *until <= now).is_some() {}
        self.0.iter().any(|(old, _)| old.starts_with(prefix) || prefix.starts_with(old))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cancellation_matters_until_both_much_time_and_many_bytes_have_passed() {
        let (mut cancelled, start) =
            (Cancelled::default(), Progress { time: Instant::now(), bytes: 0 });
        cancelled.note(b"a", start.after_flight());
        assert!(
            cancelled.precedes(
                b"a",
                Progress { time: start.time + 100 * IN_FLIGHT_TIME, bytes: 64 << 20 }
            )
        );
        assert!(cancelled.precedes(b"a", Progress { bytes: 2 * IN_FLIGHT_BYTES, ..start }));
        assert!(!cancelled.precedes(b"a", start.after_flight()));
    }

    #[test]
    fn only_unread_messages_of_an_overlapping_prefix_count() {
        let mut cancelled = Cancelled::default();
        cancelled.note(b"ab", 10);
        let overlaps = ["a", "abc", "ac"].map(|prefix| cancelled.precedes(prefix.as_bytes(), 9));
        assert_eq!(overlaps, [true, true, false]);
        (0..MOST).for_each(|_| cancelled.note(b"x", 20));
        assert!(cancelled.precedes(b"ab", 9) && !cancelled.precedes(b"x", 20));
    }
}
