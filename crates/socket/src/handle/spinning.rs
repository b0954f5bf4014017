//! Waiting without sleeping. The rings of shared memory are watched with no system call. If a socket has only one
//! link, that is read without asking the poller first.

use std::hint;
use std::io;
use std::time::{Duration, Instant};

use fanwire_engine::Token;
use fanwire_sys::poll::{Interest, PollSet};
use fanwire_sys::shared::Probe;

use crate::driver::Driver;

/// While there is nothing to read but rings or one link, the poller is asked only this often.
const POLL_INTERVAL: Duration = Duration::from_micros(50);
/// The rings are checked so many times for each reading of the clock.
const ROUNDS: usize = 64;

#[derive(Debug)]
pub(crate) struct Spinner {
    probes: Vec<(Token, Probe)>,
    /// The token of the only link that can be read, if there is just one.
    lone_link: Option<u64>,
    poll_interval: Duration,
    next_poll: Instant,
}

impl Spinner {
    pub(crate) fn new() -> Self {
        Self {
            probes: Vec::new(),
            lone_link: None,
            poll_interval: Duration::ZERO,
            next_poll: Instant::now(),
        }
    }

    /// Prepares to spin. Returns the time at which the spin has to end so that the driver can run a timer, if any.
    pub(crate) fn begin(&mut self, driver: &mut Driver) -> Option<Instant> {
        let has_only_rings = driver.routing().peers.start_spinning(&mut self.probes);
        self.lone_link = driver.core.peers().only_readable().map(u64::from);
        self.poll_interval =
            if has_only_rings || self.lone_link.is_some() { POLL_INTERVAL } else { Duration::ZERO };
        driver.begin_spin()
    }

    /// Spins until something may be `ready` or the `end` has come, and checks at least once. Also returns the present
    /// time, to within a few microseconds.
    pub(crate) fn spin(
        &mut self,
        poller: &PollSet,
        ready: &mut Vec<(u64, Interest)>,
        mut now: Instant,
        end: Option<Instant>,
    ) -> (io::Result<()>, Instant) {
        ready.clear();
        if self.lone_link.is_some() {
            now = Instant::now();
        }
        loop {
            if now >= self.next_poll {
                self.next_poll = now + self.poll_interval;
                if let Err(error) = poller.wait(ready, Some(Duration::ZERO)) {
                    return (Err(error), now);
                }
            }
            ready.extend(self.lone_link.map(|token| (token, Interest::READ)));
            let is_over = end.is_some_and(|end| now >= end);
            for _ in 0..if self.poll_interval.is_zero() { 1 } else { ROUNDS } {
                for (token, probe) in &self.probes {
                    if probe.is_ready() {
                        ready.push((u64::from(*token), Interest::NONE));
                    }
                }
                if !ready.is_empty() || is_over {
                    return (Ok(()), now);
                }
                hint::spin_loop();
            }
            now = Instant::now();
        }
    }
}
