//! When to send source path messages (RFC 3208, section 5.1.4 and 5.1.5).

use std::time::{Duration, Instant};

/// The first heartbeat after data. It is what reveals the loss of a burst's last packet.
const FIRST: Duration = Duration::from_millis(1);
/// A source that spins sends one more, before that.
const EARLY: Duration = Duration::from_micros(20);
/// The longest pause between SPMs, with or without data.
const AMBIENT: Duration = Duration::from_secs(1);
/// The longest pause while the source waits for its members, or is closing.
const EAGER: Duration = Duration::from_millis(16);
/// Copies of the opening SPM: without one, libzmq never asks for a repair.
const OPENING: u8 = 3;

#[derive(Debug)]
pub(super) struct Heartbeat {
    opening: u8,
    last: Instant,
    next: Instant,
    interval: Duration,
    hurried: bool,
}

impl Heartbeat {
    pub(super) fn new(now: Instant) -> Self {
        Self { opening: OPENING, last: now, next: now, interval: FIRST, hurried: false }
    }

    pub(super) fn due(&self, eager: bool) -> Instant {
        match () {
            _ if self.hurried => self.next.min(self.last + FIRST),
            _ if eager => self.next.min(self.last + EAGER),
            _ => self.next,
        }
    }

    pub(super) fn sent(&mut self, now: Instant) {
        self.opening = self.opening.saturating_sub(1);
        (self.last, self.hurried) = (now, false);
        if self.opening == 0 {
            self.next = now + self.interval;
            self.interval = (self.interval * 2).min(AMBIENT);
        }
    }

    /// Data has gone out: heartbeats start over once it pauses.
    pub(super) fn restart(&mut self, now: Instant, spins: bool) {
        self.interval = FIRST;
        self.next = (now + if spins { EARLY } else { FIRST }).min(self.last + AMBIENT);
    }

    /// More data is about to go, and will reveal a loss as well as a heartbeat would.
    pub(super) fn postpone(&mut self) {
        self.next = self.last + AMBIENT;
    }

    /// Receivers need to hear an SPM. However many do, the pace is bounded.
    pub(super) fn hurry(&mut self) {
        self.hurried = true;
    }

    pub(super) fn close(&mut self) {
        (self.interval, self.next) = (FIRST, self.last);
    }
}
