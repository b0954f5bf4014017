//! Limiting how many lines of one kind reach a log.

use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::time::{Duration, Instant};

/// This many lines of a kind may pass at once. After that, one passes in each `PERIOD`.
const BURST: u32 = 50;
const PERIOD: Duration = Duration::from_secs(1);

/// Limits the lines of each kind, so that a flood of one hides no other.
#[derive(Debug)]
pub struct Throttle<K> {
    /// For each kind, the time until which its allowance is used up, and the number of lines left out since the last
    /// one passed. Each line that passes moves that time on by one `PERIOD`.
    kinds: HashMap<K, (Instant, u64)>,
}

/// The text to append to a line, which tells of the lines that are left out. It is usually empty.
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
    /// Returns the remark to log with a line of this kind, or `None` if the line is to be left out. No kind is ever
    /// forgotten, so there must be few of them.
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
