//! The program's threads as publishers. As on a socket, the first value after a pause is written by
//! its caller, and those that follow closely gather until a chunk is full or a short timer fires.

use std::sync::atomic::Ordering;
use std::sync::{MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use fanwire_socket::Error;
use fanwire_socket::compat::Burst;

use super::{Outbound, Runtime};
use crate::outlet::{Outlet, Wire};
use crate::protocol::BATCH;
use crate::{TopicOptions, lock};

/// Nothing tells when a plain subscriber's or a group's queue has room again.
const GLANCE: Duration = Duration::from_millis(1);
/// Nor when a subscriber's time to connect is over.
const LONG_GLANCE: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(super) struct Publishing {
    pub(super) outlet: Outlet<Outbound>,
    /// The timer's period while it runs, and the size of the history when that began.
    period: Option<(Duration, u64)>,
    wrote: Option<Instant>,
    /// The threads that wait for progress.
    waiters: usize,
}

type Locked<'a> = MutexGuard<'a, Publishing>;

impl Publishing {
    pub(super) fn new(outlet: Outlet<Outbound>) -> Self {
        Self { outlet, period: None, wrote: None, waiters: 0 }
    }

    fn close_unused_groups(&mut self) {
        let groups: Vec<_> = self.outlet.wire().groups.keys().cloned().collect();
        for group in groups {
            if !self.outlet.uses(&group) {
                self.outlet.wire().groups.remove(&group);
            }
        }
    }
}

impl Runtime {
    pub(crate) fn register(&self, topic: &str, options: Option<TopicOptions>) -> Result<(), Error> {
        let mut state = self.open_outlet()?;
        if let Some(group) = options.as_ref().and_then(|options| options.group.as_ref()) {
            state.outlet.wire().open_group(group)?;
        }
        state
            .outlet
            .register(topic, options, Instant::now())
            .inspect_err(|_| state.close_unused_groups())?;
        self.announce();
        Ok(())
    }

    pub(crate) fn unregister(&self, topic: &str) -> Result<(), Error> {
        let mut state = self.open_outlet()?;
        state.outlet.unregister(topic, Instant::now())?;
        state.close_unused_groups();
        self.progress.notify_all();
        self.announce();
        Ok(())
    }

    #[inline]
    pub(crate) fn publish(
        &self,
        topic: &str,
        value: &[u8],
        timeout: Option<Duration>,
    ) -> Result<(), Error> {
        self.check_process()?;
        let mut state = lock(&self.publishing);
        // A run is open only while the timer runs.
        if state.outlet.extend(topic, value) {
            Ok(())
        } else {
            self.begin_run(state, topic, value, timeout)
        }
    }

    fn begin_run(
        &self,
        state: Locked<'_>,
        topic: &str,
        value: &[u8],
        timeout: Option<Duration>,
    ) -> Result<(), Error> {
        let mut state =
            self.wait(state, timeout, |outlet| outlet.append(topic, value, Instant::now))?;
        if state.period.is_some() {
            return Ok(());
        }
        let now = Instant::now();
        if Burst::goes_on(state.wrote, now) {
            state.period = Some((Burst::FIRST_PERIOD, state.outlet.sealed()));
            return Ok(self.flush_timer.set(Burst::FIRST_PERIOD)?);
        }
        state.outlet.flush(now);
        state.wrote = Some(Instant::now());
        Ok(())
    }

    pub(crate) fn skip(&self, topic: &str) -> Result<(), Error> {
        self.open_outlet()?.outlet.skip(topic, Instant::now())
    }

    pub(super) fn on_flush_timer(&self) {
        let mut state = lock(&self.publishing);
        let Some((period, before)) = state.period else { return };
        // A publisher that fills whole chunks sends them itself, from its own core's cache.
        if state.outlet.sealed() < before + BATCH as u64 / 2 {
            state.outlet.flush(Instant::now());
        }
        let sealed = state.outlet.sealed();
        let next = Burst::next_period(period, (sealed - before) as usize);
        state.period =
            next.filter(|&next| self.flush_timer.set(next).is_ok()).map(|next| (next, sealed));
        if state.period.is_none() {
            state.outlet.flush(Instant::now());
        }
        state.wrote = Some(Instant::now());
    }

    pub(crate) fn wait_for_subscribers(
        &self,
        topic: &str,
        count: usize,
        timeout: Duration,
    ) -> Result<(), Error> {
        let are_there = |outlet: &mut Outlet<Outbound>| {
            Ok(outlet.subscribers(topic)? + outlet.wire().plain_subscribers(topic) >= count)
        };
        self.wait(self.open_outlet()?, Some(timeout), are_there).map(drop)
    }

    pub(super) fn open_outlet(&self) -> Result<Locked<'_>, Error> {
        self.check_process()?;
        let state = lock(&self.publishing);
        self.check_open().map(|()| state)
    }

    fn check_open(&self) -> Result<(), Error> {
        if self.closing.load(Ordering::Acquire) { Err(Error::Closed) } else { Ok(()) }
    }

    /// Repeats `attempt` after each sign of progress, until it succeeds.
    #[inline]
    fn wait<'a>(
        &self,
        mut state: Locked<'a>,
        timeout: Option<Duration>,
        mut attempt: impl FnMut(&mut Outlet<Outbound>) -> Result<bool, Error>,
    ) -> Result<Locked<'a>, Error> {
        let mut start = None;
        while !self.check_open().and_then(|()| attempt(&mut state.outlet))? {
            let waited = start.get_or_insert_with(Instant::now).elapsed();
            let left =
                timeout.unwrap_or(Duration::MAX).checked_sub(waited).ok_or(Error::Timeout)?;
            state.outlet.flush(Instant::now());
            let most = left.min(if state.outlet.wire().has_room() { LONG_GLANCE } else { GLANCE });
            state = self.sleep(state, most);
        }
        Ok(state)
    }

    /// Wakes whoever waits for subscribers.
    pub(super) fn unlock_with_progress(&self, state: Locked<'_>) {
        let waiters = state.waiters;
        drop(state);
        if waiters > 0 {
            self.progress.notify_all();
        }
    }

    pub(super) fn sleep<'a>(&self, mut state: Locked<'a>, most: Duration) -> Locked<'a> {
        state.waiters += 1;
        state = self.progress.wait_timeout(state, most).unwrap_or_else(PoisonError::into_inner).0;
        state.waiters -= 1;
        state
    }
}
