//! Tracks whether a new node may be about to meet its first member or broker.
//!
//! A program that publishes and closes at once waits for that contact, even though on a long link
//! it takes longer than the linger time.

use std::time::{Duration, Instant};

use crate::Config;

/// Steps count only within this many liveness times from the start, so that a peer which keeps
/// failing cannot hold up closing.
const STARTUP_LIVENESS_TIMES: u32 = 4;

#[derive(Debug)]
pub(crate) struct FirstContact {
    created: Instant,
    liveness: Duration,
    /// The next step of the handshake is expected by this time.
    expected: Instant,
    /// Discovery is still looking for the members that were there at the start.
    is_searching: bool,
    /// When the node met its first member or broker.
    pub(crate) made: Option<Instant>,
}

impl FirstContact {
    pub(crate) fn new(config: &Config, created: Instant) -> Self {
        let liveness = config.liveness;
        let is_searching = !config.uses_brokers;
        let expected = if is_searching { created } else { created + liveness };
        Self { created, liveness, expected, is_searching, made: None }
    }

    /// Notes that a peer has answered. That has taken at least one round trip, and the next step
    /// may take as long again.
    pub(crate) fn on_step(&mut self, now: Instant) {
        let age = now - self.created;
        if age < STARTUP_LIVENESS_TIMES * self.liveness {
            self.expected = self.expected.max(now + (2 * age).min(self.liveness));
        }
    }

    pub(crate) fn on_settled(&mut self) {
        self.is_searching = false;
    }

    pub(crate) fn on_made(&mut self, now: Instant) {
        self.made.get_or_insert(now);
    }

    pub(crate) fn is_under_way(&self, now: Instant) -> bool {
        self.made.is_none() && (self.is_searching || now < self.expected)
    }
}
