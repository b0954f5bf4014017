//! Whether a long-lived process's memory, descriptors and threads stay flat.

use super::{Verdict, ensure};

/// What spare capacity in bounded buffers may add to the heap, in bytes.
const HEAP_SLACK: u64 = 1 << 20;
/// What the allocator may keep of a burst that came late, in bytes.
const RESIDENT_SLACK: u64 = 16 << 20;

/// What a process holds at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    /// The bytes that are allocated and not freed.
    pub(crate) heap: u64,
    pub(crate) resident: u64,
    pub(crate) descriptors: u64,
    pub(crate) threads: u64,
}

/// The usual figures of the second quarter of a run, and of the last. The first is for warming up.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Trend {
    pub(crate) early: Usage,
    pub(crate) late: Usage,
    /// The least of the last quarter. A leak raises that, and a passing backlog does not.
    floor: Usage,
}

impl Trend {
    /// From at least four samples, taken between faults.
    pub(crate) fn of(samples: &[Usage]) -> Self {
        let quarter = samples.len() / 4;
        let (early, late) = (&samples[quarter..2 * quarter], &samples[samples.len() - quarter..]);
        let middle = quarter / 2;
        Self { early: rank(early, middle), late: rank(late, middle), floor: rank(late, 0) }
    }

    /// Memory counts only if the run was long enough for windows and histories to fill.
    pub(crate) fn is_flat(&self, has_warmed_up: bool) -> Verdict {
        let Self { early, floor, .. } = self;
        let memory = [
            ("bytes of heap", early.heap, floor.heap, HEAP_SLACK),
            ("resident bytes", early.resident, floor.resident, RESIDENT_SLACK),
        ];
        let handles = [
            ("descriptors", early.descriptors, floor.descriptors, 0),
            ("threads", early.threads, floor.threads, 0),
        ];
        for (what, before, after, slack) in memory.iter().filter(|_| has_warmed_up).chain(&handles)
        {
            ensure!(*after <= before + slack, "{before} {what} have grown to {after}");
        }
        Ok(())
    }
}

/// Each figure's value at `index`, in rising order.
fn rank(samples: &[Usage], index: usize) -> Usage {
    let pick = |figure: fn(&Usage) -> u64| {
        *Vec::from_iter(samples.iter().map(figure)).select_nth_unstable(index).1
    };
    Usage {
        heap: pick(|usage| usage.heap),
        resident: pick(|usage| usage.resident),
        descriptors: pick(|usage| usage.descriptors),
        threads: pick(|usage| usage.threads),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(usage: impl Fn(u64) -> Usage) -> Verdict {
        Trend::of(&Vec::from_iter((0..400).map(usage))).is_flat(true)
    }

    #[test]
    fn warming_up_and_backlogs_are_no_leak() {
        let verdict = judge(|time| {
            let level = time.min(90) + if time % 10 == 9 { 500 } else { 0 };
            Usage { heap: level << 20, resident: level << 20, descriptors: level, threads: level }
        });
        assert_eq!(verdict, Ok(()));
    }

    #[test]
    fn a_leak_of_each_kind_is_found() {
        let none = Usage::default();
        for (verdict, what) in [
            (judge(|time| Usage { heap: time * 8000, ..none }), "heap"),
            (judge(|time| Usage { resident: time * 120_000, ..none }), "resident"),
            (judge(|time| Usage { descriptors: time / 250, ..none }), "descriptors"),
            (judge(|time| Usage { threads: time / 250, ..none }), "threads"),
        ] {
            assert!(verdict.unwrap_err().contains(what));
        }
    }
}
