//! The time that all processes share, and how much of it is spent computing.

use std::fs;
use std::io;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use super::plan::Run;
use crate::limits::spawn;

/// The unit of /proc/stat, whatever the kernel's own tick.
const TICK: Duration = Duration::from_millis(10);
/// Over a shorter time, those ticks are too coarse.
const MIN_MACHINE_WINDOW: Duration = Duration::from_millis(500);

/// The monotonic clock. An `Instant` cannot be passed between processes.
pub(super) fn now() -> Duration {
    read(ClockId::Monotonic)
}

pub(super) fn sleep_until(time: Duration) {
    thread::sleep(time.saturating_sub(now()));
}

fn read(clock: ClockId) -> Duration {
    Duration::try_from(clock_gettime(clock)).expect("these clocks count up from zero")
}

/// Measures the use of the processor over the part of a run that follows its warm-up.
pub(super) struct Meter(JoinHandle<Option<f64>>);

impl Meter {
    /// All threads of this process, in the kernel too.
    pub(super) fn of_process(run: &Run, start: Duration) -> io::Result<Self> {
        Self::new(run, start, || Some(read(ClockId::ProcessCPUTime)))
    }

    /// Everything that keeps the machine's cores from idling.
    pub(super) fn of_machine(run: &Run, start: Duration) -> io::Result<Option<Self>> {
        (run.length() >= MIN_MACHINE_WINDOW)
            .then(|| Self::new(run, start, machine_time))
            .transpose()
    }

    fn new(run: &Run, start: Duration, used: fn() -> Option<Duration>) -> io::Result<Self> {
        let (from, length) = (start + run.warm_up(), run.length());
        spawn(move || {
            sleep_until(from);
            let (before, then) = (used()?, now());
            thread::sleep(length);
            Some(100.0 * used()?.saturating_sub(before).div_duration_f64(now() - then))
        })
        .map(Self)
    }

    /// Of one core. It waits for the end of the run.
    pub(super) fn percent(self) -> Option<f64> {
        self.0.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

/// Linux times idleness exactly but only samples work, which a paced load would fool.
fn machine_time() -> Option<Duration> {
    let text = fs::read_to_string("/proc/stat").ok()?;
    let cores = text.lines().skip(1).filter(|line| line.starts_with("cpu")).count();
    let idle_and_waiting = text.split_whitespace().skip(4).take(2).map(str::parse::<u64>);
    let ticks = idle_and_waiting.sum::<Result<u64, _>>().ok()?;
    (now() * cores as u32).checked_sub(TICK.mul_f64(ticks as f64))
}
