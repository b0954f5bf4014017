//! How much processor time a run uses.

use std::fs;
use std::io;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use fanwire_workload::clock::{cpu_time, now, sleep_until};

use super::plan::Run;
use crate::limits::spawn;

/// The unit of /proc/stat, whatever the kernel's own tick.
const TICK: Duration = Duration::from_millis(10);
/// The shortest run over which the whole machine is measured. The ticks are too coarse for a shorter one.
const MIN_MACHINE_WINDOW: Duration = Duration::from_millis(500);

/// Measures the use of the processor over the part of a run that follows its warm-up.
pub(super) struct Meter(JoinHandle<Option<f64>>);

impl Meter {
    /// Measures all threads of this process, including their time in the kernel.
    pub(super) fn of_process(run: &Run, start: Duration) -> io::Result<Self> {
        Self::new(run, start, || Some(cpu_time()))
    }

    /// Measures everything that keeps the machine's cores busy, unless the run is too short for that.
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

    /// Waits for the end of the run, and returns the use as a percentage of one core.
    pub(super) fn percent(self) -> Option<f64> {
        self.0.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

/// The time for which all cores together have been busy.
///
/// It is computed from the idle time, which Linux measures exactly. Linux only samples the busy time, and a
/// paced load can fall between the samples.
fn machine_time() -> Option<Duration> {
    let text = fs::read_to_string("/proc/stat").ok()?;
    let cores = text.lines().skip(1).filter(|line| line.starts_with("cpu")).count();
    let idle_and_waiting = text.split_whitespace().skip(4).take(2).map(str::parse::<u64>);
    let ticks = idle_and_waiting.sum::<Result<u64, _>>().ok()?;
    (now() * cores as u32).checked_sub(TICK.mul_f64(ticks as f64))
}
