//! Deciding when a socket or a node writes: at once after a pause, and together during a burst.

use std::time::{Duration, Instant};

/// A message that comes this soon after the last write belongs to a burst.
const CLOSE_BEHIND: Duration = Duration::from_micros(10);
/// A period that brings fewer bytes than this ends the burst.
const LIGHT_BYTES: usize = 4096;
/// At this many bytes a microsecond, longer batches are worth their delay.
const HEAVY_RATE: usize = 200;
const FIRST_PERIOD: Duration = Duration::from_micros(20);
const LONGEST_PERIOD: Duration = Duration::from_micros(400);

/// The state of the timer that writes the messages of a burst. Its owner sets the real timer to each period
/// that this returns.
#[derive(Debug, Default)]
pub struct FlushTimer {
    /// The length of the present period, while the timer runs.
    period: Option<Duration>,
    /// When the last write ended.
    last_write: Option<Instant>,
}

impl FlushTimer {
    /// Whether a burst is going on, so that new messages can be left to the timer.
    #[inline]
    pub fn is_running(&self) -> bool {
        self.period.is_some()
    }

    /// Whether the timer runs with the longest period that a heavy stream can bring it to.
    pub fn is_at_longest(&self) -> bool {
        self.period >= Some(LONGEST_PERIOD)
    }

    /// Starts the timer if a message at `now` closely follows the last write, and returns the first period.
    /// Otherwise the owner writes the message at once.
    pub fn start_if_in_burst(&mut self, now: Instant) -> Option<Duration> {
        let is_in_burst = self.last_write.is_some_and(|write| now <= write + CLOSE_BEHIND);
        self.period = is_in_burst.then_some(FIRST_PERIOD);
        self.period
    }

    /// Notes that a write has just ended.
    pub fn on_written(&mut self, now: Instant) {
        self.last_write = Some(now);
    }

    /// Ends a period that has brought so many bytes. Returns the next period, which lasts `at_least` so long,
    /// or stops the timer if the burst is over.
    pub fn next_period(&mut self, bytes: usize, at_least: Duration) -> Option<Duration> {
        let period = self.period.take().filter(|_| bytes >= LIGHT_BYTES)?;
        let is_heavy = bytes >= HEAVY_RATE * period.as_micros() as usize;
        let next = if is_heavy { period * 2 } else { period / 2 };
        self.period = Some(next.clamp(FIRST_PERIOD, LONGEST_PERIOD).max(at_least));
        self.period
    }

    /// Doubles the period of a running timer, up to the longest, and returns it.
    pub fn lengthen(&mut self) -> Option<Duration> {
        self.period = self.period.map(|period| (period * 2).min(LONGEST_PERIOD));
        self.period
    }

    /// Stops the timer, and returns whether it was running.
    pub fn stop(&mut self) -> bool {
        self.period.take().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_period_follows_the_load_and_light_traffic_stops_the_timer() {
        let (mut timer, start) = (FlushTimer::default(), Instant::now());
        assert_eq!(timer.start_if_in_burst(start), None);
        timer.on_written(start);
        assert_eq!(timer.start_if_in_burst(start + 2 * CLOSE_BEHIND), None);
        assert_eq!(timer.start_if_in_burst(start + CLOSE_BEHIND), Some(FIRST_PERIOD));
        let mut next = |bytes| timer.next_period(bytes, Duration::ZERO).map(|it| it.as_micros());
        assert_eq!([1 << 20; 6].map(&mut next), [40, 80, 160, 320, 400, 400].map(Some));
        assert_eq!([5000, 100, 1 << 20].map(&mut next), [Some(200), None, None]);
    }
}
