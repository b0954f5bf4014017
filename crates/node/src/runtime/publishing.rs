//! The program's threads as publishers. As on a socket, the first value after a pause is written by
//! its caller, and those that follow closely gather until a chunk is full or a short timer fires.

use std::cell::RefCell;
use std::future::poll_fn;
use std::sync::atomic::Ordering;
use std::sync::{MutexGuard, PoisonError};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant, SystemTime};

use fanwire_node_proto::protocol::BATCH;
use fanwire_node_proto::{Now, Publisher, TopicKey, TopicOptions, Wire};
use fanwire_socket::Error;
use fanwire_socket::inner::{Burst, TimeSlice};
use fanwire_sys::ticks::Ticks;

use super::{Outbound, Runtime, gathering};
use crate::lock;

/// Nothing tells when a plain subscriber's or a group's queue has room again.
const GLANCE: Duration = Duration::from_millis(1);
/// Nor when a subscriber's time to connect is over.
const LONG_GLANCE: Duration = Duration::from_millis(20);
/// The program cannot publish during a flush, and one to many subscribers takes long. So within a burst, the
/// next waits at least so many times as long as the last has taken.
const REST_FACTOR: u32 = 4;

thread_local! {
    /// Any task can publish, so all those of a thread share one slice.
    static SLICE: RefCell<TimeSlice> = RefCell::default();
}

#[derive(Debug)]
pub(super) struct Publishing {
    pub(super) publisher: Publisher<Outbound>,
    /// When the last value was given a time of its own. Those that follow closely share that.
    timed: Ticks,
    timer: Timer,
    wrote: Option<Instant>,
    /// A broker gets the whole stream, so nothing needs to gather for it.
    is_in_mesh: bool,
    /// The threads that wait for progress.
    waiters: usize,
    /// The tasks that do.
    tasks: Vec<Waker>,
}

/// What the flush timer is running for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Timer {
    Idle,
    /// A burst, with the timer's period and the bytes that had been flushed when that began.
    Burst(Duration, u64),
    /// Something waits, of which nothing tells when it can go on.
    Glance(Duration),
}

type Locked<'a> = MutexGuard<'a, Publishing>;

impl Publishing {
    pub(super) fn new(publisher: Publisher<Outbound>, is_in_mesh: bool) -> Self {
        Self {
            publisher,
            timed: Ticks::default(),
            timer: Timer::Idle,
            wrote: None,
            is_in_mesh,
            waiters: 0,
            tasks: Vec::new(),
        }
    }

    /// How long a wait may go without looking again.
    fn glance(&mut self) -> Duration {
        let is_full = self.publisher.waits_for_group() || !self.publisher.wire().plain_has_room();
        if is_full { GLANCE } else { LONG_GLANCE }
    }

    fn append(&mut self, topic: &str, value: &[u8]) -> Result<bool, Error> {
        let ticks = Ticks::now();
        // Only a full chunk is sent by this call. The burst's timer sees to what gathers of that.
        self.publisher.wire().gathering.is_on =
            self.is_in_mesh && matches!(self.timer, Timer::Burst(..));
        let is_added = self.publisher.append(topic, value, now());
        self.publisher.wire().gathering.is_on = false;
        let is_added = is_added?;
        self.timed = if is_added { ticks } else { self.timed };
        Ok(is_added)
    }
}

impl Runtime {
    pub(crate) fn register(&self, topic: &str, options: Option<TopicOptions>) -> Result<(), Error> {
        let mut state = self.publishing()?;
        state.publisher.register(topic, options, Instant::now())?;
        self.flush_soon(&mut state)?;
        drop(state);
        self.on_offers_changed();
        Ok(())
    }

    pub(crate) fn unregister(&self, topic: &str) -> Result<(), Error> {
        let mut state = self.publishing()?;
        state.publisher.unregister(topic, Instant::now())?;
        self.unlock_with_progress(state);
        self.on_offers_changed();
        Ok(())
    }

    pub(crate) fn key(&self, topic: &str) -> Result<TopicKey, Error> {
        self.publishing()?.publisher.key(topic)
    }

    #[inline]
    pub(crate) fn publish(
        &self,
        topic: &str,
        value: &[u8],
        timeout: Option<Duration>,
    ) -> Result<(), Error> {
        let (ticks, mut state) = (Ticks::now(), self.publishing()?);
        // A value can be added beside the last only while the timer runs for a burst.
        if ticks.is_soon_after(state.timed) && state.publisher.try_append(topic, value) {
            return Ok(());
        }
        self.append(state, topic, value, timeout)
    }

    #[inline]
    pub(crate) fn publish_to(
        &self,
        (key, topic): (TopicKey, &str),
        value: &[u8],
        timeout: Option<Duration>,
    ) -> Result<(), Error> {
        let (ticks, mut state) = (Ticks::now(), self.publishing()?);
        if ticks.is_soon_after(state.timed) && state.publisher.try_append_to(key, value) {
            return Ok(());
        }
        self.append(state, topic, value, timeout)
    }

    pub(crate) fn skip(&self, topic: &str) -> Result<(), Error> {
        self.publishing()?.publisher.skip(topic, now())
    }

    pub(crate) fn wait_for_subscribers(
        &self,
        topic: &str,
        count: usize,
        timeout: Duration,
    ) -> Result<(), Error> {
        let are_there = |Publishing { publisher, .. }: &mut Publishing| {
            Ok(publisher.subscribers(topic)? + publisher.wire().plain_subscribers(topic) >= count)
        };
        self.wait(self.publishing()?, Some(timeout), are_there).map(drop)
    }

    /// Like a call that waits, for a task. `call` fails with a timeout where it would have to wait.
    pub(crate) async fn until(&self, call: impl Fn() -> Result<(), Error>) -> Result<(), Error> {
        let attempt = || match call() {
            Err(Error::Timeout) => Poll::Pending,
            outcome => Poll::Ready(outcome),
        };
        // Other tasks may use up each new slice, so this one asks only once.
        let mut must_yield = SLICE.with_borrow_mut(TimeSlice::is_over);
        poll_fn(|context| {
            if std::mem::take(&mut must_yield) {
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            if let ready @ Poll::Ready(_) = attempt() {
                return ready;
            }
            SLICE.with_borrow_mut(TimeSlice::end);
            self.enlist(context.waker())?;
            // Progress may have come in between.
            attempt()
        })
        .await
    }

    #[inline]
    pub(super) fn publishing(&self) -> Result<Locked<'_>, Error> {
        self.check_process().map(|()| lock(&self.publishing))
    }

    pub(super) fn on_flush_timer(&self) {
        let mut state = lock(&self.publishing);
        let burst = std::mem::replace(&mut state.timer, Timer::Idle);
        if let Timer::Burst(period, before) = burst {
            let start = Instant::now();
            // A publisher that fills whole chunks sends them itself, from its own core's cache.
            if state.publisher.flushed() < before + BATCH as u64 / 2 {
                state.publisher.flush(start);
            }
            let flushed = state.publisher.flushed();
            let rest = (REST_FACTOR * start.elapsed()).min(gathering::LONGEST);
            let next = Burst::next_period(period, (flushed - before) as usize);
            let next = next.map(|next| next.max(rest));
            let next = next.filter(|&next| self.flush_timer.set(next).is_ok());
            (state.timer, state.wrote) =
                (next.map_or(Timer::Idle, |it| Timer::Burst(it, flushed)), Some(Instant::now()));
        }
        if state.timer == Timer::Idle {
            state.publisher.flush(Instant::now());
        }
        if state.timer == Timer::Idle || state.publisher.wire().gathering.is_overdue() {
            state.publisher.wire().release();
        }
        self.unlock_with_progress(state);
    }

    /// Wakes whoever waits for subscribers.
    pub(super) fn unlock_with_progress(&self, mut state: Locked<'_>) {
        let (waiters, tasks) = (state.waiters, std::mem::take(&mut state.tasks));
        self.report_failure(self.glance_if_needed(&mut state));
        // A waker is the program's code, which must not run under the lock.
        drop(state);
        tasks.into_iter().for_each(Waker::wake);
        if waiters > 0 {
            self.progress.notify_all();
        }
    }

    fn on_offers_changed(&self) {
        if !self.offers_have_changed.swap(true, Ordering::AcqRel) {
            self.exchange.flag.raise();
        }
    }

    #[inline(never)]
    fn append(
        &self,
        state: Locked<'_>,
        topic: &str,
        value: &[u8],
        timeout: Option<Duration>,
    ) -> Result<(), Error> {
        let mut state = self.wait(state, timeout, |state| state.append(topic, value))?;
        self.flush_soon(&mut state)
    }

    fn flush_soon(&self, state: &mut Publishing) -> Result<(), Error> {
        if let Timer::Burst(..) = state.timer {
            return Ok(());
        }
        let now = Instant::now();
        if Burst::goes_on(state.wrote, now) {
            state.timer = Timer::Burst(Burst::FIRST_PERIOD, state.publisher.flushed());
            return Ok(self.flush_timer.set(Burst::FIRST_PERIOD)?);
        }
        state.publisher.flush(now);
        state.wrote = Some(Instant::now());
        self.glance_if_needed(state)
    }

    /// Runs the timer for a group that has no room, and for the tasks that wait.
    fn glance_if_needed(&self, state: &mut Publishing) -> Result<(), Error> {
        if !state.publisher.waits_for_group() && state.tasks.is_empty() {
            return Ok(());
        }
        let glance = state.glance();
        if state.timer == Timer::Idle || matches!(state.timer, Timer::Glance(set) if set > glance) {
            state.timer = Timer::Glance(glance);
            self.flush_timer.set(glance)?;
        }
        Ok(())
    }

    /// Repeats `attempt` after each sign of progress, until it succeeds.
    fn wait<'a>(
        &self,
        mut state: Locked<'a>,
        timeout: Option<Duration>,
        mut attempt: impl FnMut(&mut Publishing) -> Result<bool, Error>,
    ) -> Result<Locked<'a>, Error> {
        let mut start = None;
        while !attempt(&mut state)? {
            let waited = start.get_or_insert_with(Instant::now).elapsed();
            let left =
                timeout.unwrap_or(Duration::MAX).checked_sub(waited).ok_or(Error::Timeout)?;
            state.publisher.flush(Instant::now());
            state.publisher.wire().release();
            let most = left.min(state.glance());
            state.waiters += 1;
            state =
                self.progress.wait_timeout(state, most).unwrap_or_else(PoisonError::into_inner).0;
            state.waiters -= 1;
        }
        Ok(state)
    }

    /// Has a task woken by progress, or else by the flush timer.
    fn enlist(&self, task: &Waker) -> Result<(), Error> {
        let mut state = lock(&self.publishing);
        if !state.tasks.iter().any(|known| known.will_wake(task)) {
            state.tasks.push(task.clone());
        }
        self.glance_if_needed(&mut state)
    }
}

/// The error of a call that was not to wait at all.
pub(crate) fn full_if_late(error: Error) -> Error {
    if let Error::Timeout = error { Error::Full } else { error }
}

fn now() -> Now {
    Now { time: SystemTime::now(), instant: Instant::now() }
}
