//! Whether a long-lived process's memory, descriptors and threads stay flat.

use std::time::Duration;

use super::{CheckResult, ensure};

/// The shortest run in which memory is checked. A shorter one does not fill all windows and histories in its
/// first quarter.
pub(crate) const MIN_MEMORY_RUN: Duration = Duration::from_secs(300);
/// The bytes by which the heap may grow, as spare capacity in bounded buffers.
const HEAP_SLACK: u64 = 1 << 20;
/// The bytes by which resident memory may grow, since the allocator keeps some memory after a late burst.
const RESIDENT_SLACK: u64 = 16 << 20;
/// Each large value in a history has a memory file, and the number of those values varies.
const MEMORY_FILE_SLACK: u64 = 8;

/// What a process holds at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    /// The bytes that are allocated and not freed.
    pub(crate) heap: u64,
    pub(crate) resident: u64,
    /// The open descriptors, apart from those of memory files.
    pub(crate) descriptors: u64,
    pub(crate) memory_files: u64,
    pub(crate) threads: u64,
}

/// How a process's usage has changed over a run. The first quarter of the run is for warming up.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Trend {
    /// The medians of the second quarter.
    pub(crate) early: Usage,
    /// The medians of the last quarter.
    pub(crate) late: Usage,
    /// The minimums of the last quarter. A leak raises them, and a temporary backlog does not.
    floor: Usage,
}

impl Trend {
    /// Summarises at least four samples, which were taken between faults.
    pub(crate) fn of(samples: &[Usage]) -> Self {
        let quarter = samples.len() / 4;
        let early = &samples[quarter..2 * quarter];
        let late = &samples[samples.len() - quarter..];
        let middle = quarter / 2;
        Self { early: rank(early, middle), late: rank(late, middle), floor: rank(late, 0) }
    }

    /// Checks that nothing has grown in a run of this duration.
    pub(crate) fn check_flat(&self, duration: Duration) -> CheckResult {
        let Self { early, floor, .. } = self;
        let check = |what: &str, before: u64, after: u64, slack: u64| {
            ensure!(after <= before + slack, "{before} {what} have grown to {after}");
            Ok(())
        };
        if duration >= MIN_MEMORY_RUN {
            check("bytes of heap", early.heap, floor.heap, HEAP_SLACK)?;
            check("resident bytes", early.resident, floor.resident, RESIDENT_SLACK)?;
            check("memory files", early.memory_files, floor.memory_files, MEMORY_FILE_SLACK)?;
        }
        check("descriptors", early.descriptors, floor.descriptors, 0)?;
        check("threads", early.threads, floor.threads, 0)
    }
}

/// For each figure, the value that stands at `index` when the samples are sorted by that figure.
fn rank(samples: &[Usage], index: usize) -> Usage {
    let pick = |figure: fn(&Usage) -> u64| {
        *Vec::from_iter(samples.iter().map(figure)).select_nth_unstable(index).1
    };
    Usage {
        heap: pick(|usage| usage.heap),
        resident: pick(|usage| usage.resident),
        descriptors: pick(|usage| usage.descriptors),
        memory_files: pick(|usage| usage.memory_files),
        threads: pick(|usage| usage.threads),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(usage: impl Fn(u64) -> Usage) -> CheckResult {
        Trend::of(&Vec::from_iter((0..400).map(usage))).check_flat(MIN_MEMORY_RUN)
    }

    #[test]
    fn warming_up_and_backlogs_are_no_leak() {
        let result = check(|time| {
            let level = time.min(90) + if time % 10 == 9 { 500 } else { 0 };
            Usage {
                heap: level << 20,
                resident: level << 20,
                descriptors: level,
                memory_files: level,
                threads: level,
            }
        });
        assert_eq!(result, Ok(()));
    }

    #[test]
    fn a_leak_of_each_kind_is_found() {
        let none = Usage::default();
        for (result, what) in [
            (check(|time| Usage { heap: time * 8000, ..none }), "heap"),
            (check(|time| Usage { resident: time * 120_000, ..none }), "resident"),
            (check(|time| Usage { descriptors: time / 250, ..none }), "descriptors"),
            (check(|time| Usage { memory_files: time / 10, ..none }), "memory files"),
            (check(|time| Usage { threads: time / 250, ..none }), "threads"),
        ] {
            assert!(result.unwrap_err().contains(what));
        }
    }
}
