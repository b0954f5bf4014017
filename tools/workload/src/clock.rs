//! The clocks that the processes of a run read.

use std::thread;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// The time on the monotonic clock. Unlike an `Instant`, it can be passed to another process on this host.
#[inline]
pub fn now() -> Duration {
    Duration::from_nanos(now_ns())
}

/// The same time as [`now`], in nanoseconds.
#[inline]
pub fn now_ns() -> u64 {
    read_ns(ClockId::Monotonic)
}

/// Sleeps until [`now`] reaches `time`.
pub fn sleep_until(time: Duration) {
    thread::sleep(time.saturating_sub(now()));
}

/// The processor time that all threads of this process have used, including their time in the kernel.
pub fn cpu_time() -> Duration {
    Duration::from_nanos(read_ns(ClockId::ProcessCPUTime))
}

#[inline]
fn read_ns(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
