//! PINGs as libzmq sends them (RFC 37, "Connection Heartbeating").

use std::time::{Duration, Instant};

/// How to ping a peer.
#[derive(Debug, Clone, Copy)]
pub struct PingPlan {
    /// The time between two PINGs.
    pub interval: Duration,
    /// The peer counts as dead if it is silent for this long after a PING.
    pub timeout: Option<Duration>,
    /// The peer should take us for dead if we are silent for this long.
    pub ttl: Option<Duration>,
}

/// The PINGs of one connection.
#[derive(Debug, Clone, Copy)]
pub struct Pings {
    plan: PingPlan,
    due: Instant,
    /// When the oldest PING that may be unanswered was sent.
    asked: Option<Instant>,
}

impl Pings {
    /// Starts the clock after a handshake.
    pub fn new(plan: PingPlan, now: Instant) -> Self {
        Self { plan, due: now + plan.interval, asked: None }
    }

    /// Returns the plan if it is time for a PING, and schedules the next one.
    pub fn take_due(&mut self, now: Instant) -> Option<PingPlan> {
        if now < self.due {
            return None;
        }
        self.due = now + self.plan.interval;
        Some(self.plan)
    }

    /// Notes that a PING has been sent.
    pub fn sent(&mut self, now: Instant) {
        self.asked.get_or_insert(now);
    }

    /// Whether the peer has failed to answer a PING in time. `heard` is when its last traffic came, and
    /// any traffic counts as an answer. `unread` says whether we have caused the silence by not
    /// reading.
    pub fn is_overdue(
        &mut self,
        now: Instant,
        heard: Instant,
        unread: impl FnOnce() -> bool,
    ) -> bool {
        self.asked.take_if(|asked| heard > *asked);
        let late = self.expiry().is_some_and(|expiry| now >= expiry);
        if late && unread() {
            self.asked = None;
            return false;
        }
        late
    }

    /// Returns when the next PING or timeout is due.
    pub fn deadline(&self) -> Instant {
        self.expiry().map_or(self.due, |expiry| expiry.min(self.due))
    }

    fn expiry(&self) -> Option<Instant> {
        Some(self.asked? + self.plan.timeout?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_timeout_runs_from_the_first_ping_that_nothing_has_followed() {
        let start = Instant::now();
        let second = Duration::from_secs(1);
        let at = |seconds| start + second * seconds;
        let mut pings =
            Pings::new(PingPlan { interval: second, timeout: Some(2 * second), ttl: None }, start);
        assert!(pings.take_due(start).is_none());
        for seconds in 1..3 {
            assert!(pings.take_due(at(seconds)).is_some());
            pings.sent(at(seconds));
            assert!(!pings.is_overdue(at(seconds), start, || false));
        }
        assert!(pings.is_overdue(at(3), start, || false));
        assert!(!pings.is_overdue(at(3), at(2), || false));

        pings.sent(at(3));
        assert!(!pings.is_overdue(at(9), at(2), || true));
    }
}
