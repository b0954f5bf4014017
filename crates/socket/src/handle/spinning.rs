//! Waiting without sleeping. The rings of shared memory are watched with no system call, and an only
//! connection is read without asking first.

use std::hint;
use std::io;
use std::time::{Duration, Instant};

use fanwire_sys::poll::{Epoll, Interest};

use crate::engine::Engine;
use crate::transport::shm::Probe;

/// While those are all that there is to read, the descriptors are looked at this often.
const GLANCE: Duration = Duration::from_micros(50);
/// So many looks at the rings for each at the clock.
const ROUNDS: usize = 64;

#[derive(Debug)]
pub(super) struct Spinner {
    probes: Vec<(u64, Probe)>,
    stream: Option<u64>,
    glance: Duration,
    next_glance: Instant,
}

impl Spinner {
    pub(super) fn new() -> Self {
        Self {
            probes: Vec::new(),
            stream: None,
            glance: Duration::ZERO,
            next_glance: Instant::now(),
        }
    }

    /// Returns when the engine has something to do.
    pub(super) fn begin(&mut self, engine: &mut Engine) -> Option<Instant> {
        let has_only_rings = engine.start_polling(&mut self.probes);
        self.stream = engine.only_stream();
        self.glance = if has_only_rings || self.stream.is_some() { GLANCE } else { Duration::ZERO };
        engine.begin_spin()
    }

    /// Looks at least once, and until something may be `ready` or the `end` has come. Also returns the time,
    /// to within a few microseconds.
    pub(super) fn spin(
        &mut self,
        epoll: &Epoll,
        ready: &mut Vec<(u64, Interest)>,
        mut now: Instant,
        end: Option<Instant>,
    ) -> (io::Result<()>, Instant) {
        ready.clear();
        if self.stream.is_some() {
            now = Instant::now();
        }
        loop {
            if now >= self.next_glance {
                self.next_glance = now + self.glance;
                if let Err(error) = epoll.wait(ready, Some(Duration::ZERO)) {
                    return (Err(error), now);
                }
            }
            ready.extend(self.stream.map(|token| (token, Interest::READ)));
            let is_over = end.is_some_and(|end| now >= end);
            for _ in 0..if self.glance.is_zero() { 1 } else { ROUNDS } {
                for (token, probe) in &self.probes {
                    if probe.is_ready() {
                        ready.push((*token, Interest::NONE));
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
