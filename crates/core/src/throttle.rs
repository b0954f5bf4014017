//! Keeping a flood of troubles out of a log.

use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::time::{Duration, Instant};

/// So many lines of a kind pass at once, and then one in each period.
const BURST: u32 = 50;
const PERIOD: Duration = Duration::from_secs(1);

/// Limits the lines of each kind, so that a flood of one hides no other.
#[derive(Debug)]
pub struct Throttle<K> {
    /// When the lines so far would have ended, a period apart, and how many were left out since the last.
    kinds: HashMap<K, (Instant, u64)>,
}

/// What a line has to add about those that are left out, which is usually nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Remark {
    skipped: u64,
    is_last: bool,
}

impl<K> Default for Throttle<K> {
    fn default() -> Self {
        Self { kinds: HashMap::new() }
    }
}

impl<K: Eq + Hash> Throttle<K> {
    /// Nothing, if the line is to be left out. There must be few kinds.
    pub fn pass(&mut self, kind: K, now: Instant) -> Option<Remark> {
        let (spent, skipped) = self.kinds.entry(kind).or_insert((now, 0));
        let is_spent = |spent: Instant| spent > now + PERIOD * (BURST - 1);
        if is_spent(*spent) {
            *skipped += 1;
            return None;
        }
        *spent = now.max(*spent) + PERIOD;
        Some(Remark { skipped: std::mem::take(skipped), is_last: is_spent(*spent) })
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self { skipped: 0, is_last: false } => Ok(()),
            Self { skipped: 0, .. } => f.write_str(" (more of this kind are cut to one a second)"),
            Self { skipped, .. } => write!(f, " (after {skipped} of this kind that were left out)"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_cut_and_counted_and_other_kinds_pass() {
        let (mut throttle, start) = (Throttle::default(), Instant::now());
        let passed = Vec::from_iter((0..1000).filter_map(|_| throttle.pass('a', start)));
        assert_eq!((passed.len(), passed[48].to_string()), (50, String::new()));
        assert!(passed[49].to_string().contains("one a second"));
        assert_eq!(throttle.pass('b', start), Some(Remark::default()));
        assert!(throttle.pass('a', start + PERIOD).unwrap().to_string().contains("after 950 "));
        assert_eq!(throttle.pass('a', start + PERIOD), None);
        assert_eq!((0..1000).filter_map(|_| throttle.pass('a', start + 999 * PERIOD)).count(), 50);
    }
}
