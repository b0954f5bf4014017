//! Wake-up coalescing: a subscriber wakes less often under heavy traffic, as a network card does for interrupts.
//!
//! A subscriber that is faster than its stream falls asleep after every packet, and each wake-up
//! is paid for by whoever delivers the next one: a third of a publisher's time on the same host.
//! So while the stream is heavy, the subscriber pauses where no packet can wake it.

use std::io;
use std::time::{Duration, Instant};

use fanwire_sys::poll::{Interest, PollSet};

use super::thread;

/// The kernel's timer slack adds 50 µs to this by default.
pub(super) const PAUSE: Duration = Duration::from_micros(10);

const WINDOW: Duration = Duration::from_millis(2);
/// A stream is heavy from this many bytes a microsecond, which is 1 Gbit/s.
const HEAVY_RATE: u64 = 125;
/// Each datagram is a wake-up of its own, so those are heavy from 200 Mbit/s.
const HEAVY_DATAGRAM_RATE: u64 = 25;

/// Watches the rate of one thread's stream.
#[derive(Debug)]
pub struct WakeCoalescing {
    /// When the window began, and the bytes received and the thread's writes by then.
    start: (Instant, u64, u64),
    heavy: bool,
}

impl Default for WakeCoalescing {
    fn default() -> Self {
        Self { start: (Instant::now(), 0, 0), heavy: false }
    }
}

impl WakeCoalescing {
    /// Sleeps for `time`, unless something is ready already. Returns whether something was.
    pub fn pause(
        poller: &PollSet,
        ready: &mut Vec<(u64, Interest)>,
        time: Duration,
    ) -> io::Result<bool> {
        poller.wait(ready, Some(Duration::ZERO))?;
        if ready.is_empty() {
            fanwire_sys::poll::nap(time);
        }
        Ok(!ready.is_empty())
    }

    /// Whether to pause before the next wait, given the bytes received so far. A thread that also
    /// sends may be waiting for an answer, and never does.
    pub fn should_pause(&mut self, now: Instant, received: u64, datagrams: bool) -> bool {
        let (since, bytes, writes) = self.start;
        let (elapsed, silent) = (now.saturating_duration_since(since), writes == thread::writes());
        if elapsed >= WINDOW {
            let rate = if datagrams { HEAVY_DATAGRAM_RATE } else { HEAVY_RATE };
            self.heavy = silent && received - bytes >= rate * elapsed.as_micros() as u64;
            self.start = (now, received, thread::writes());
        }
        self.heavy && silent
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_sustained_one_way_stream_is_coalesced() {
        let mut coalescing = WakeCoalescing::default();
        let start = coalescing.start.0;
        assert!(!coalescing.should_pause(start + WINDOW / 2, 1 << 20, false));
        assert!(coalescing.should_pause(start + WINDOW, 1 << 20, false));
        assert!(!coalescing.should_pause(start + 2 * WINDOW, (1 << 20) + 1000, false));
        assert!(coalescing.should_pause(start + 3 * WINDOW, 2 << 20, false));
        thread::wrote();
        assert!(!coalescing.should_pause(start + 3 * WINDOW, 2 << 20, false));
    }
}
