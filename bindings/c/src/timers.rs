//! `zmq_timers`: repeating timers that the program polls.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::time::{Duration, Instant};

use crate::errno::{Errno, Outcome};

/// A set of timers, each with a handler of type `T`.
#[derive(Debug)]
pub(crate) struct Timers<T> {
    timers: BTreeMap<c_int, Timer<T>>,
    last_id: c_int,
}

#[derive(Debug)]
struct Timer<T> {
    interval: Duration,
    started: Instant,
    handler: T,
}

impl<T> Timer<T> {
    fn left(&self) -> Duration {
        self.interval.saturating_sub(self.started.elapsed())
    }
}

impl<T: Copy> Timers<T> {
    pub(crate) fn new() -> Self {
        Self { timers: BTreeMap::new(), last_id: 0 }
    }

    pub(crate) fn add(&mut self, interval: Duration, handler: T) -> c_int {
        self.last_id = self.last_id % c_int::MAX + 1;
        self.timers.insert(self.last_id, Timer { interval, started: Instant::now(), handler });
        self.last_id
    }

    pub(crate) fn cancel(&mut self, id: c_int) -> Outcome {
        self.timers.remove(&id).map(drop).ok_or(Errno::INVALID)
    }

    /// Starts a timer afresh, perhaps with another interval. Returns its handler.
    pub(crate) fn restart(&mut self, id: c_int, interval: Option<Duration>) -> Outcome<T> {
        let timer = self.timers.get_mut(&id).ok_or(Errno::INVALID)?;
        timer.interval = interval.unwrap_or(timer.interval);
        timer.started = Instant::now();
        Ok(timer.handler)
    }

    pub(crate) fn timeout(&self) -> Option<Duration> {
        self.timers.values().map(Timer::left).min()
    }

    pub(crate) fn due(&self) -> Vec<c_int> {
        self.timers.iter().filter(|(_, timer)| timer.left().is_zero()).map(|(&id, _)| id).collect()
    }
}
