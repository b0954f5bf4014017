//! The program's threads as publishers. As on a socket, the first value after a pause is written by
//! its caller, and those that follow closely gather until a chunk is full or a short timer fires.

use std::cell::Cell;
use std::future::poll_fn;
use std::sync::atomic::Ordering;
use std::sync::{MutexGuard, PoisonError};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use fanwire_socket::Error;
use fanwire_socket::compat::Burst;

use super::{Outbound, Runtime};
use crate::delivery::YIELD_EVERY;
use crate::outlet::{Outlet, Wire};
use crate::protocol::BATCH;
use crate::{TopicOptions, lock};

/// Nothing tells when a plain subscriber's or a group's queue has room again.
const GLANCE: Duration = Duration::from_millis(1);
/// Nor when a subscriber's time to connect is over.
const LONG_GLANCE: Duration = Duration::from_millis(100);

thread_local! {
    static POLLS: Cell<u32> = const { Cell::new(0) };
}

#[derive(Debug)]
pub(super) struct Publishing {
    pub(super) outlet: Outlet<Outbound>,
    /// The timer's period while it runs, and the size of the history when that began.
    period: Option<(Duration, u64)>,
    wrote: Option<Instant>,
    /// The threads that wait for progress.
    waiters: usize,
    /// The tasks that do.
    tasks: Vec<Waker>,
}

type Locked<'a> = MutexGuard<'a, Publishing>;

impl Publishing {
    pub(super) fn new(outlet: Outlet<Outbound>) -> Self {
        Self { outlet, period: None, wrote: None, waiters: 0, tasks: Vec::new() }
    }

    /// How long a wait may go without looking again.
    fn glance(&mut self) -> Duration {
        if self.outlet.wire().has_room() { LONG_GLANCE } else { GLANCE }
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
        self.unlock_with_progress(state);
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
        self.end_period(&mut state);
        unlock_and_wake(state);
    }

    fn end_period(&self, state: &mut Publishing) {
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
            let most = left.min(state.glance());
            state = self.sleep(state, most);
        }
        Ok(state)
    }

    /// Like [`Self::wait`], for a task. `call` fails with a timeout where it would have to wait.
    pub(crate) async fn until(&self, call: impl Fn() -> Result<(), Error>) -> Result<(), Error> {
        let attempt = || match call() {
            Err(Error::Timeout) => Poll::Pending,
            outcome => Poll::Ready(outcome),
        };
        poll_fn(|context| {
            POLLS.set((POLLS.get() + 1) % YIELD_EVERY);
            if POLLS.get() == 0 {
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            if let ready @ Poll::Ready(_) = attempt() {
                return ready;
            }
            self.enlist(context.waker())?;
            // Progress may have come in between.
            attempt()
        })
        .await
    }

    /// Has a task woken by progress, or else by the flush timer.
    fn enlist(&self, task: &Waker) -> Result<(), Error> {
        let mut state = lock(&self.publishing);
        if state.period.is_none() && state.tasks.is_empty() {
            self.flush_timer.set(state.glance())?;
        }
        if !state.tasks.iter().any(|known| known.will_wake(task)) {
            state.tasks.push(task.clone());
        }
        Ok(())
    }

    /// Wakes whoever waits for subscribers.
    pub(super) fn unlock_with_progress(&self, state: Locked<'_>) {
        let waiters = state.waiters;
        unlock_and_wake(state);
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

/// A waker is the program's code, which must not run under the lock.
fn unlock_and_wake(mut state: Locked<'_>) {
    let tasks = std::mem::take(&mut state.tasks);
    drop(state);
    tasks.into_iter().for_each(Waker::wake);
}
