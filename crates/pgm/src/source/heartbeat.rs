//! Decides when to send source path messages, or SPMs (RFC 3208, sections 5.1.4 and 5.1.5).

use std::time::{Duration, Instant};

/// The delay of the first heartbeat after data. That heartbeat reveals the loss of a burst's last
/// packet.
const FIRST: Duration = Duration::from_millis(1);
/// A source that busy-polls sends one more heartbeat after this shorter delay.
const EARLY: Duration = Duration::from_micros(20);
/// The longest pause between SPMs, with or without data.
const AMBIENT: Duration = Duration::from_secs(1);
/// The longest pause while the source waits for its members, or is closing.
const POLLING: Duration = Duration::from_millis(16);
/// The first SPM is sent this many times, because libzmq never asks for a repair until it has had one.
const OPENING: u8 = 3;

#[derive(Debug)]
pub(super) struct Heartbeat {
    opening: u8,
    last: Instant,
    next: Instant,
    interval: Duration,
    is_expedited: bool,
}

impl Heartbeat {
    pub(super) fn new(now: Instant) -> Self {
        Self { opening: OPENING, last: now, next: now, interval: FIRST, is_expedited: false }
    }

    pub(super) fn due(&self, is_polling: bool) -> Instant {
        if self.is_expedited {
            self.next.min(self.last + FIRST)
        } else if is_polling {
            self.next.min(self.last + POLLING)
        } else {
            self.next
        }
    }

    pub(super) fn sent(&mut self, now: Instant) {
        self.opening = self.opening.saturating_sub(1);
        self.last = now;
        self.is_expedited = false;
        if self.opening == 0 {
            self.next = now + self.interval;
            self.interval = (self.interval * 2).min(AMBIENT);
        }
    }

    /// Notes that data has gone out. Heartbeats start again from the shortest interval once it pauses.
    pub(super) fn restart(&mut self, now: Instant, spins: bool) {
        self.interval = FIRST;
        self.next = (now + if spins { EARLY } else { FIRST }).min(self.last + AMBIENT);
    }

    /// Postpones the heartbeat, because more data is about to go and will reveal a loss just as well.
    pub(super) fn postpone(&mut self) {
        self.next = self.last + AMBIENT;
    }

    /// Makes an SPM due soon, because some receiver needs one. However many do, the rate of SPMs stays
    /// bounded.
    pub(super) fn expedite(&mut self) {
        self.is_expedited = true;
    }

    pub(super) fn close(&mut self) {
        self.interval = FIRST;
        self.next = self.last;
    }
}
