//! Waiting without sleeping. The rings of shared memory are watched with no system call.

use std::hint;
use std::io;
use std::time::{Duration, Instant};

use fanwire_sys::poll::{Epoll, Interest};

use crate::engine::Engine;
use crate::transport::shm::Probe;

/// While rings are all that there is to read, the descriptors are looked at this often.
const GLANCE: Duration = Duration::from_micros(50);
/// So many looks at the rings for each at the clock.
const ROUNDS: usize = 64;

#[derive(Debug)]
pub(super) struct Spinner {
    probes: Vec<(u64, Probe)>,
    glance: Duration,
    next_glance: Instant,
}

impl Spinner {
    pub(super) fn new() -> Self {
        Self { probes: Vec::new(), glance: Duration::ZERO, next_glance: Instant::now() }
    }

    pub(super) fn begin(&mut self, engine: &mut Engine) {
        let has_others = engine.start_polling(&mut self.probes);
        self.glance = if has_others || self.probes.is_empty() { Duration::ZERO } else { GLANCE };
        engine.begin_spin();
    }

    /// Looks at least once. Returns whether anything is `ready` before `limit` has passed since `now`.
    pub(super) fn spin(
        &mut self,
        epoll: &Epoll,
        ready: &mut Vec<(u64, Interest)>,
        mut now: Instant,
        limit: Duration,
    ) -> io::Result<bool> {
        let start = now;
        ready.clear();
        loop {
            if now >= self.next_glance {
                self.next_glance = now + self.glance;
                epoll.wait(ready, Some(Duration::ZERO))?;
            }
            for _ in 0..if self.glance.is_zero() { 1 } else { ROUNDS } {
                let filled = self.probes.iter().filter(|(_, probe)| probe.is_ready());
                ready.extend(filled.map(|&(token, _)| (token, Interest::NONE)));
                if !ready.is_empty() || limit.is_zero() {
                    return Ok(!ready.is_empty());
                }
                hint::spin_loop();
            }
            now = Instant::now();
            if now - start >= limit {
                return Ok(false);
            }
        }
    }
}
