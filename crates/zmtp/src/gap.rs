//! Counts the messages that have gone missing at one place in a stream.

use std::mem;

/// How many messages are missing, and how well that is known.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gap {
    /// Exactly this many messages that the subscriber wanted are missing.
    Exact(u64),
    /// This many messages of all topics are missing. The subscriber may not have wanted all of them.
    AtMost(u64),
    /// An unknown number of messages is missing, possibly none.
    Unknown,
    /// An unknown number went missing between a forwarder's cancelling and subscribing again. This
    /// concerns only the subscribers that caused the new subscription.
    Resubscribed,
}

impl Gap {
    /// Returns the number of messages, if it is known.
    pub fn count(self) -> Option<u64> {
        match self {
            Self::Exact(count) | Self::AtMost(count) => Some(count),
            Self::Unknown | Self::Resubscribed => None,
        }
    }

    /// Returns the gap as seen by a subscriber that filters after the loss, for whom a count is only an
    /// upper bound.
    pub fn as_upper_bound(self) -> Self {
        self.count().map_or(self, Self::AtMost)
    }
}

/// All that is missing at one place in a stream.
///
/// Counted gaps add up to one gap, and so do gaps of unknown size. The two sums stay apart, so that a
/// count is never lost. Iterating takes the counted gap first, and then the one of unknown size.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Gaps {
    count: u64,
    is_upper_bound: bool,
    uncounted: Uncounted,
}

/// The gap of unknown size at a place. A later case includes the earlier ones.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Uncounted {
    #[default]
    None,
    Resubscribed,
    Unknown,
}

impl Gaps {
    /// Nothing is missing.
    pub const NONE: Self = Self { count: 0, is_upper_bound: false, uncounted: Uncounted::None };

    /// Whether nothing is missing.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0 && self.uncounted == Uncounted::None
    }

    /// Adds a gap at the same place.
    pub fn add(&mut self, gap: Gap) {
        match gap {
            Gap::Exact(count) | Gap::AtMost(count) => {
                self.count = self.count.saturating_add(count);
                self.is_upper_bound |= matches!(gap, Gap::AtMost(1..));
            }
            Gap::Unknown => self.uncounted = Uncounted::Unknown,
            Gap::Resubscribed => self.uncounted = self.uncounted.max(Uncounted::Resubscribed),
        }
    }
}

impl Extend<Gap> for Gaps {
    fn extend<I: IntoIterator<Item = Gap>>(&mut self, gaps: I) {
        gaps.into_iter().for_each(|gap| self.add(gap));
    }
}

impl Iterator for Gaps {
    type Item = Gap;

    fn next(&mut self) -> Option<Gap> {
        if self.count > 0 {
            let count = mem::take(&mut self.count);
            let is_upper_bound = mem::take(&mut self.is_upper_bound);
            return Some(if is_upper_bound { Gap::AtMost(count) } else { Gap::Exact(count) });
        }
        match mem::take(&mut self.uncounted) {
            Uncounted::None => None,
            Uncounted::Resubscribed => Some(Gap::Resubscribed),
            Uncounted::Unknown => Some(Gap::Unknown),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Gap::*;
    use super::*;

    #[test]
    fn counts_add_up_beside_the_gaps_of_unknown_size() {
        let cases: [(&[Gap], &[Gap]); 7] = [
            (&[Exact(0), AtMost(0)], &[]),
            (&[Exact(2), AtMost(0), Exact(3)], &[Exact(5)]),
            (&[Exact(5), AtMost(1)], &[AtMost(6)]),
            (&[AtMost(1), Exact(u64::MAX)], &[AtMost(u64::MAX)]),
            (&[Exact(2), Unknown, Exact(3), Unknown], &[Exact(5), Unknown]),
            (&[Resubscribed, AtMost(4), Resubscribed], &[AtMost(4), Resubscribed]),
            (&[Resubscribed, Unknown, Resubscribed], &[Unknown]),
        ];
        for (added, expected) in cases {
            let mut gaps = Gaps::NONE;
            gaps.extend(added.iter().copied());
            assert_eq!(gaps.is_empty(), expected.is_empty());
            assert_eq!(Vec::from_iter(&mut gaps), expected);
            assert_eq!(gaps, Gaps::NONE);
        }
    }
}
