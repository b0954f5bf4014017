//! Having a task that never has to wait yield, so that its executor's other tasks get to run.

use std::time::{Duration, Instant};

/// A task yields once it has run for this long.
const SLICE: Duration = Duration::from_millis(1);
/// Reading the clock costs more than a message does, so up to this many quick calls share one reading.
const MAX_STRIDE: u32 = 32;
/// The most time that the calls between two readings are expected to take.
const STRIDE_TIME: Duration = Duration::from_micros(100);

/// The time for which one task has run since it last yielded or waited.
#[derive(Debug, Clone, Copy, Default)]
pub struct TimeSlice {
    /// When the slice began, and when the clock was last read.
    readings: Option<(Instant, Instant)>,
    /// The calls from the last reading to the next, and how many of those are still to pass.
    stride: u32,
    left: u32,
}

impl TimeSlice {
    /// Counts a call, and returns whether the task is to yield first. It never says so twice in a row.
    #[inline]
    pub fn is_over(&mut self) -> bool {
        match self.left.checked_sub(1) {
            Some(left) => {
                self.left = left;
                false
            }
            None => self.is_over_now(),
        }
    }

    /// The task is about to wait, which ends its slice.
    #[inline]
    pub fn end(&mut self) {
        *self = Self::default();
    }

    #[cold]
    fn is_over_now(&mut self) -> bool {
        self.is_over_at(Instant::now())
    }

    fn is_over_at(&mut self, now: Instant) -> bool {
        let (began, last) = self.readings.unwrap_or((now, now));
        if now - began >= SLICE {
            self.end();
            return true;
        }
        let is_quick = now - last < STRIDE_TIME / 2;
        self.stride = if is_quick { (2 * self.stride).clamp(1, MAX_STRIDE) } else { 1 };
        (self.readings, self.left) = (Some((began, now)), self.stride - 1);
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The calls and the readings of the clock until the slice is over, if each call takes `pace`.
    fn run(slice: &mut TimeSlice, pace: Duration) -> (u32, u32) {
        let (start, mut readings) = (Instant::now(), 0);
        let is_over = |&call: &u32| match slice.left {
            0 => {
                readings += 1;
                slice.is_over_at(start + call * pace)
            }
            _ => slice.is_over(),
        };
        ((0..).find(is_over).unwrap(), readings)
    }

    #[test]
    fn quick_calls_seldom_read_the_clock_and_slow_ones_yield_on_time() {
        let mut slice = TimeSlice::default();
        let (calls, readings) = run(&mut slice, Duration::from_nanos(10));
        assert!((100_000..=100_000 + MAX_STRIDE).contains(&calls) && readings < calls / 30);
        assert_eq!(run(&mut slice, Duration::from_micros(250)).0, 4);
        assert_eq!(run(&mut slice, Duration::from_secs(1)).0, 1);
    }
}
