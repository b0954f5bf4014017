//! Remembering the prefixes that have been cancelled, each for a while.

use std::collections::VecDeque;
use std::time::Duration;

use smallvec::SmallVec;

/// How long messages are taken to be on their way to a forwarder at most.
pub(super) const IN_FLIGHT: Duration = Duration::from_secs(60);
/// The most prefixes that are remembered, and the most bytes of each. Past these limits a prefix is
/// shortened, which can only cause a needless gap.
const MOST: usize = 256;
const LONGEST: usize = 64;

/// Each prefix, and until when it matters: a number of messages read, or a time.
#[derive(Debug)]
pub(super) struct Cancelled<T>(VecDeque<(SmallVec<[u8; 16]>, T)>);

impl<T> Default for Cancelled<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T: Ord> Cancelled<T> {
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
    fn only_unread_messages_of_an_overlapping_prefix_count() {
        let mut cancelled = Cancelled::default();
        cancelled.note(b"ab", 10);
        let overlaps = ["a", "abc", "ac"].map(|prefix| cancelled.precedes(prefix.as_bytes(), 9));
        assert_eq!(overlaps, [true, true, false]);
        (0..MOST).for_each(|_| cancelled.note(b"x", 20));
        assert!(cancelled.precedes(b"ab", 9) && !cancelled.precedes(b"x", 20));
    }
}
