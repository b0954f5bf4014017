//! The loops that run traffic: at full speed, on a schedule, and timing each message.

use std::num::NonZero;
use std::time::{Duration, Instant};

use crate::Samples;
use crate::clock::now;

/// At full speed the clock is read after this many bytes: about once in 1,000 messages of 64 B.
const BYTES_BETWEEN_CLOCKS: usize = 64 * 1024;
/// What a message takes on the wire besides its own bytes, at least.
const HEADER_BYTES: usize = 2;

/// Calls `step` for `duration`, not counting the wait for the first batch, and adds up the messages of `size` bytes
/// that it says it has sent or received. After each batch it calls `check`, which can end the run.
///
/// It is never inlined, which leaves `step` a single call site to be inlined into.
#[inline(never)]
pub fn at_full_speed<E>(
    size: usize,
    duration: Duration,
    step: &mut impl FnMut() -> Result<usize, E>,
    check: impl Fn() -> Result<(), E>,
) -> Result<usize, E> {
    let batch = BYTES_BETWEEN_CLOCKS.div_ceil(size + HEADER_BYTES);
    let mut start = None;
    let mut count = 0;
    loop {
        let next = count + batch;
        while count < next {
            count += step()?;
        }
        check()?;
        if start.get_or_insert_with(Instant::now).elapsed() >= duration {
            return Ok(count);
        }
    }
}

/// Calls `step` with the number of each message and the time at which that is due. `step` waits for that time,
/// and sends. The schedule never slips, so after a stall all overdue messages go at once.
pub fn on_schedule<E>(
    due_times: impl IntoIterator<Item = Duration>,
    mut step: impl FnMut(u64, Duration) -> Result<(), E>,
) -> Result<(), E> {
    // By default Linux may lengthen each sleep by 50 µs, which would pass for latency. A sandbox may forbid changing that.
    let _ = rustix::thread::set_current_timer_slack(NonZero::new(1));
    (0..).zip(due_times).try_for_each(|(number, due)| step(number, due))
}

/// Warms up, and then times messages for `duration`. Each call of `step` completes one message, and returns when
/// that started on the [clock](now).
///
/// A message counts by when it started, so the slow ones at the end are not left out. At least one is timed.
pub fn time_each<E>(
    warm_up: Duration,
    duration: Duration,
    mut step: impl FnMut() -> Result<Duration, E>,
) -> Result<Samples, E> {
    // The first step includes connecting, so the warm-up starts with the second.
    step()?;
    let from = step()? + warm_up;
    let mut samples = Samples::default();
    loop {
        let start = step()?;
        if start >= from {
            samples.record(now().saturating_sub(start));
        }
        if start >= from + duration {
            return Ok(samples);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_at_full_speed_has_at_least_one_batch_and_ends_when_its_check_fails() {
        let step = &mut || Ok(1);
        assert_eq!(at_full_speed(1022, Duration::ZERO, step, || Ok(())), Ok(64));
        assert_eq!(at_full_speed(1022, Duration::MAX, step, || Err("stop")), Err("stop"));
    }

    #[test]
    fn only_the_messages_that_start_after_the_warm_up_are_timed() {
        let mut starts = (0..).map(Duration::from_millis);
        let step = || starts.next().ok_or(());
        let samples = time_each(Duration::from_millis(10), Duration::from_millis(20), step);
        assert_eq!(samples.unwrap().count(), 21);
        assert_eq!(starts.next(), Some(Duration::from_millis(32)));
    }
}
