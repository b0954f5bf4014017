//! Publishing, which the program's own threads do.
//!
//! As on a socket, the first value after a pause is written by its caller. Values that follow closely are
//! collected until a chunk is full or the flush timer fires.

mod coalescing;
mod outbound;

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Poll;
use std::time::{Duration, Instant, SystemTime};

use fanwire_core::flush_timer::FlushTimer;
use fanwire_core::notify::{Listener, Notifier};
use fanwire_node_proto::bus::{Bus, Sent};
use fanwire_node_proto::protocol::BATCH;
use fanwire_node_proto::topic::is_reserved;
use fanwire_node_proto::{Config, Now, Publisher, TopicKey, TopicOptions, Transport};
use fanwire_socket::inner::TimeSlice;
use fanwire_socket::{Error, Loan};
use fanwire_sys::poll::Timer;
use fanwire_sys::process::ProcessMark;
use fanwire_sys::ticks::Ticks;

use super::signal::Signal;
use crate::delivery::take_has_waited;
use crate::logic::failures;
use crate::monitor::Events;
use crate::{check_process, lock};
pub(super) use outbound::Outbound;

/// How often a full queue of a group or a plain subscriber is checked. No event says that it has room again.
const FULL_QUEUE_POLL_PERIOD: Duration = Duration::from_millis(1);
/// A recorder's messages wait for this long, so that one write takes many of them.
const PATIENT_DELAY: Duration = Duration::from_millis(5);
/// How often any other wait checks its condition. No event says that a subscriber's time to connect is over.
const POLL_PERIOD: Duration = Duration::from_millis(20);
/// The program cannot publish during a flush, and a flush to many subscribers takes long. So within a burst,
/// the pause after a flush is at least this many times as long as the flush.
const PAUSE_FACTOR: u32 = 4;
/// From this size on, a value goes into one of the lender's buffers. A history of smaller ones would use those up.
const SHARED_FROM: usize = 128 * 1024;

thread_local! {
    /// Any task can publish, so all tasks of a thread share one time slice.
    static SLICE: RefCell<TimeSlice> = RefCell::default();
}

/// A node's publisher, with its lock, its timer, and the threads and tasks that wait for it.
#[derive(Debug)]
pub(crate) struct Publishing {
    incarnation: ProcessMark,
    /// A lock that spares one busy thread its atomic operations measures no faster than this plain mutex.
    state: Mutex<State>,
    /// Notified when subscribers have come, gone or confirmed something, and when the timer fires.
    progress: Notifier,
    /// Ends the periods of a burst, and otherwise the poll periods. The data thread waits for it.
    timer: Timer,
    /// Whether topics have been registered or unregistered since the data thread last asked.
    topics_have_changed: AtomicBool,
    /// Whether letters of the bus may be waiting for the flush timer.
    holds_mail: AtomicBool,
    data_signal: Arc<Signal>,
    events: Arc<Events>,
}

#[derive(Debug)]
pub(super) struct State {
    pub(super) publisher: Publisher<Outbound>,
    /// When a value last got a timestamp of its own. Values that follow closely share that timestamp.
    last_stamped: Ticks,
    flush_timer: FlushTimer,
    /// The bytes that had been flushed when the burst's present period began.
    flushed_before_period: u64,
    /// The poll period for which the timer is set. There is none during a burst.
    poll_period: Option<Duration>,
    /// Whether small writes are coalesced during a burst. A broker gets the whole stream, so it has no need.
    coalesces_writes: bool,
}

/// Whose messages are being flushed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Traffic {
    Programs,
    /// Somebody waits for the answer to a fetch or a letter, so these are not held back even for a recorder.
    Internal,
}

impl Traffic {
    fn of(topic: &str) -> Self {
        if is_reserved(topic) { Self::Internal } else { Self::Programs }
    }
}

type Locked<'a> = MutexGuard<'a, State>;

impl Publishing {
    pub(super) fn new(
        publisher: Publisher<Outbound>,
        config: &Config,
        data_signal: &Arc<Signal>,
        events: &Arc<Events>,
    ) -> io::Result<Self> {
        let state = State {
            publisher,
            last_stamped: Ticks::default(),
            flush_timer: FlushTimer::default(),
            flushed_before_period: 0,
            poll_period: None,
            coalesces_writes: !config.uses_brokers,
        };
        Ok(Self {
            incarnation: ProcessMark::current(),
            state: Mutex::new(state),
            progress: Notifier::default(),
            timer: Timer::new()?,
            topics_have_changed: AtomicBool::new(false),
            holds_mail: AtomicBool::new(false),
            data_signal: Arc::clone(data_signal),
            events: Arc::clone(events),
        })
    }

    pub(crate) fn register(&self, topic: &str, options: Option<TopicOptions>) -> Result<(), Error> {
        let mut state = self.lock_in_own_process()?;
        state.publisher.register(topic, options, Instant::now())?;
        self.flush_soon(&mut state, Traffic::of(topic))?;
        drop(state);
        self.announce_topics();
        Ok(())
    }

    pub(crate) fn unregister(&self, topic: &str) -> Result<(), Error> {
        let mut state = self.lock_in_own_process()?;
        state.publisher.unregister(topic, Instant::now())?;
        self.unlock_and_notify(state);
        self.announce_topics();
        Ok(())
    }

    pub(crate) fn key(&self, topic: &str) -> Result<TopicKey, Error> {
        self.lock_in_own_process()?.publisher.key(topic)
    }

    #[inline]
    pub(crate) fn publish(
        &self,
        topic: &str,
        value: &[u8],
        timeout: Option<Duration>,
    ) -> Result<(), Error> {
        let ticks = Ticks::now();
        let mut state = self.lock_in_own_process()?;
        // `try_append` succeeds only while earlier values wait for the flush timer, which then writes this one too.
        if ticks.is_soon_after(state.last_stamped) && state.publisher.try_append(topic, value) {
            return Ok(());
        }
        self.publish_slowly(state, topic, value, &[], timeout)
    }

    /// Like [`Self::publish`], but it saves the look-up of the topic.
    #[inline]
    pub(crate) fn publish_by_key(
        &self,
        key: TopicKey,
        topic: &str,
        value: &[u8],
        timeout: Option<Duration>,
    ) -> Result<(), Error> {
        let ticks = Ticks::now();
        let mut state = self.lock_in_own_process()?;
        if ticks.is_soon_after(state.last_stamped) && state.publisher.try_append_to(key, value) {
            return Ok(());
        }
        self.publish_slowly(state, topic, value, &[], timeout)
    }

    /// Like [`Self::publish`], for a value that is followed by the trailer of its headers.
    pub(crate) fn publish_with(
        &self,
        topic: &str,
        value: &[u8],
        trailer: &[u8],
        timeout: Option<Duration>,
    ) -> Result<(), Error> {
        self.publish_slowly(self.lock_in_own_process()?, topic, value, trailer, timeout)
    }

    /// Publishes the letters that the bus has written. In a burst, further ones then gather until the flush timer fires.
    pub(super) fn send_mail(&self, bus: &Bus) {
        let (mut state, now) = (self.lock(), Instant::now());
        match bus.send(&mut state.publisher, now) {
            Sent::Nothing => return,
            // A caller has only so many requests under way, so the timer's period would limit its rate.
            Sent::FullChunk if state.flush_timer.is_running() => state.publisher.flush(now),
            _ => {}
        }
        if let Err(error) = self.flush_soon(&mut state, Traffic::Internal) {
            self.events.emit(failures::sockets_failed(&error));
        }
        if state.flush_timer.is_running() {
            bus.hold();
        }
        self.holds_mail.store(state.flush_timer.is_running(), Ordering::Relaxed);
    }

    /// Writes the letters that wait for the flush timer.
    pub(super) fn hurry_mail(&self, bus: &Bus) {
        if self.holds_mail.load(Ordering::Relaxed) && self.holds_mail.swap(false, Ordering::Relaxed)
        {
            let (mut state, now) = (self.lock(), Instant::now());
            bus.send(&mut state.publisher, now);
            state.publisher.flush(now);
            state.publisher.transport().write_held();
        }
    }

    pub(crate) fn loan(&self, len: usize) -> Result<Loan, Error> {
        let mut state = self.lock_in_own_process()?;
        state.publisher.check_size(len)?;
        let lender = state.publisher.transport().lender()?;
        drop(state);
        Ok(lender.lend(len))
    }

    pub(crate) fn skip(&self, topic: &str) -> Result<(), Error> {
        self.lock_in_own_process()?.publisher.skip(topic, now())
    }

    pub(crate) fn report_unknown_loss(&self) -> Result<(), Error> {
        self.lock_in_own_process()?.publisher.report_unknown_loss(Instant::now())
    }

    pub(crate) fn wait_for_subscribers(
        &self,
        topic: &str,
        count: usize,
        timeout: Duration,
    ) -> Result<(), Error> {
        let are_connected = |State { publisher, .. }: &mut State| {
            Ok(publisher.subscribers(topic)? + publisher.transport().plain_subscribers(topic)
                >= count)
        };
        self.retry(self.lock_in_own_process()?, Some(timeout), are_connected).map(drop)
    }

    /// Repeats `call` after each sign of progress, for as long as it fails with a timeout. `call` must not wait.
    pub(crate) async fn retry_async<T>(
        &self,
        call: impl Fn() -> Result<T, Error>,
    ) -> Result<T, Error> {
        // Other tasks may use up each new slice, so this task yields only once.
        if SLICE.with_borrow_mut(TimeSlice::is_over) {
            yield_now().await;
        }
        // The first attempt does not listen, so that a call that need not wait pays nothing for it.
        let mut listener = None;
        loop {
            match call() {
                Err(Error::Timeout) => {}
                outcome => return outcome,
            }
            SLICE.with_borrow_mut(TimeSlice::end);
            match listener.take() {
                Some(listener) => listener.await,
                None => listener = Some(self.listen_as_task()?),
            }
        }
    }

    pub(crate) fn flush(&self) -> Result<(), Error> {
        let mut state = self.lock_in_own_process()?;
        state.publisher.flush(Instant::now());
        state.publisher.transport().write_held();
        Ok(())
    }

    pub(super) fn lock(&self) -> Locked<'_> {
        lock(&self.state)
    }

    /// Releases the lock, and then wakes the threads and tasks that wait for progress.
    pub(super) fn unlock_and_notify(&self, state: Locked<'_>) {
        self.unlock(state);
        self.notify();
    }

    /// Releases the lock after progress, for a caller that holds another lock and calls [`Self::notify`] later.
    pub(super) fn unlock(&self, mut state: Locked<'_>) {
        if let Err(error) = self.poll_if_group_is_full(&mut state) {
            self.events.emit(failures::sockets_failed(&error));
        }
    }

    /// Wakes the threads and tasks that wait for progress. A waker is the program's code, so the caller must
    /// hold neither this lock nor the core's.
    pub(super) fn notify(&self) {
        self.progress.notify_all();
    }

    pub(super) fn timer(&self) -> &Timer {
        &self.timer
    }

    pub(super) fn on_timer(&self, bus: &Bus) {
        let mut state = self.lock();
        if self.holds_mail.load(Ordering::Relaxed) {
            bus.send(&mut state.publisher, Instant::now());
        }
        state.poll_period = None;
        if state.flush_timer.is_running()
            && let Some(period) = state.end_burst_period()
            && self.timer.set(period).is_err()
        {
            state.flush_timer.stop();
        }
        let is_in_burst = state.flush_timer.is_running();
        if !is_in_burst {
            self.holds_mail.store(false, Ordering::Relaxed);
            state.publisher.flush(Instant::now());
        }
        if !is_in_burst || state.publisher.transport().coalescer.is_overdue() {
            state.publisher.transport().write_held();
        }
        self.unlock_and_notify(state);
    }

    /// Returns whether topics have been registered or unregistered since the last call.
    pub(super) fn take_topics_changed(&self) -> bool {
        self.topics_have_changed.swap(false, Ordering::AcqRel)
    }

    pub(super) fn close_groups(&self) {
        let groups = self.lock().publisher.transport().take_groups();
        // Closing a socket can wait, so the lock has been released by now.
        drop(groups);
    }

    /// In a forked child, the lock may be held by a thread that the child does not have.
    #[inline]
    fn lock_in_own_process(&self) -> Result<Locked<'_>, Error> {
        check_process(self.incarnation)?;
        Ok(lock(&self.state))
    }

    fn announce_topics(&self) {
        if !self.topics_have_changed.swap(true, Ordering::AcqRel) {
            self.data_signal.raise();
        }
    }

    #[inline(never)]
    fn publish_slowly<'a>(
        &'a self,
        state: Locked<'a>,
        topic: &str,
        value: &[u8],
        trailer: &[u8],
        timeout: Option<Duration>,
    ) -> Result<(), Error> {
        if value.len() >= SHARED_FROM {
            return self.publish_large(state, topic, value, trailer, timeout);
        }
        let append =
            |publisher: &mut Publisher<_>| publisher.append_with(topic, value, trailer, now());
        let mut state = self.retry(state, timeout, |state| state.append(append))?;
        self.flush_soon(&mut state, Traffic::of(topic))
    }

    /// The value is copied with the lock released, and only after the history has let go of the values that make way
    /// for it. So their buffers can be used again, and a call that finds no room has copied nothing.
    fn publish_large<'a>(
        &'a self,
        state: Locked<'a>,
        topic: &str,
        value: &[u8],
        trailer: &[u8],
        timeout: Option<Duration>,
    ) -> Result<(), Error> {
        let (start, len) = (Instant::now(), value.len() + trailer.len());
        let has_room = |state: &mut State| state.publisher.has_room(topic, len, Instant::now());
        let mut state = self.retry(state, timeout, has_room)?;
        let lender = state.publisher.transport().lender()?;
        drop(state);
        let value = lender.share_with(value, trailer);
        let append = |publisher: &mut Publisher<_>| {
            publisher.append_shared(topic, &value, !trailer.is_empty(), now())
        };
        let left = timeout.map(|timeout| timeout.saturating_sub(start.elapsed()));
        let mut state = self.retry(self.lock(), left, |state| state.append(append))?;
        self.flush_soon(&mut state, Traffic::of(topic))
    }

    /// Writes what has been appended, or leaves it to the flush timer if it is part of a burst.
    fn flush_soon(&self, state: &mut State, traffic: Traffic) -> Result<(), Error> {
        if state.flush_timer.is_running() {
            return Ok(());
        }
        let now = Instant::now();
        // A thread that has waited since its last value is answering a message, and no burst follows.
        if !take_has_waited()
            && let Some(period) = state.flush_timer.start_if_in_burst(now)
        {
            state.flushed_before_period = state.publisher.flushed();
            state.poll_period = None;
            return Ok(self.timer.set(period)?);
        }
        state.publisher.transport().coalescer.spares_patient = traffic == Traffic::Programs;
        state.publisher.flush(now);
        state.publisher.transport().coalescer.spares_patient = false;
        state.flush_timer.on_written(Instant::now());
        if state.publisher.transport().coalescer.may_hold_any() {
            return self.schedule_poll(state);
        }
        self.poll_if_group_is_full(state)
    }

    fn poll_if_group_is_full(&self, state: &mut State) -> Result<(), Error> {
        if state.publisher.waits_for_group() { self.schedule_poll(state) } else { Ok(()) }
    }

    /// Makes sure that the timer fires within one poll period.
    fn schedule_poll(&self, state: &mut State) -> Result<(), Error> {
        let period = state.needed_poll_period();
        if !state.flush_timer.is_running() && state.poll_period.is_none_or(|set| set > period) {
            state.poll_period = Some(period);
            self.timer.set(period)?;
        }
        Ok(())
    }

    /// Repeats `attempt` after each sign of progress, until it returns true.
    fn retry<'a>(
        &'a self,
        mut state: Locked<'a>,
        timeout: Option<Duration>,
        mut attempt: impl FnMut(&mut State) -> Result<bool, Error>,
    ) -> Result<Locked<'a>, Error> {
        let mut start = None;
        while !attempt(&mut state)? {
            let waited = start.get_or_insert_with(Instant::now).elapsed();
            let left =
                timeout.unwrap_or(Duration::MAX).checked_sub(waited).ok_or(Error::Timeout)?;
            state.publisher.flush(Instant::now());
            state.publisher.transport().write_held();
            let longest_wait = left.min(state.needed_poll_period());
            let listener = self.progress.listen();
            drop(state);
            listener.wait(longest_wait);
            state = self.lock();
        }
        Ok(state)
    }

    /// A task has no timeout of its own, so the timer ends its wait if no progress does.
    fn listen_as_task(&self) -> Result<Listener, Error> {
        let listener = self.progress.listen();
        self.schedule_poll(&mut self.lock())?;
        Ok(listener)
    }
}

impl State {
    /// How long a wait may last before its condition is checked again.
    fn needed_poll_period(&mut self) -> Duration {
        let is_full =
            self.publisher.waits_for_group() || !self.publisher.transport().plain_has_room();
        if is_full {
            FULL_QUEUE_POLL_PERIOD
        } else if self.publisher.transport().coalescer.may_hold_any() {
            PATIENT_DELAY
        } else {
            POLL_PERIOD
        }
    }

    /// Has `append` add a value with a timestamp of its own. Returns false if the history has no room.
    fn append(
        &mut self,
        append: impl FnOnce(&mut Publisher<Outbound>) -> Result<bool, Error>,
    ) -> Result<bool, Error> {
        let ticks = Ticks::now();
        // Appending sends only full chunks. The flush timer later writes what the coalescer holds of them.
        self.publisher.transport().coalescer.is_on =
            self.coalesces_writes && self.flush_timer.is_running();
        let outcome = append(&mut self.publisher);
        self.publisher.transport().coalescer.is_on = false;
        let is_appended = outcome?;
        if is_appended {
            self.last_stamped = ticks;
        }
        Ok(is_appended)
    }

    /// Writes what the last period has brought. Returns the next period, unless the burst is over.
    fn end_burst_period(&mut self) -> Option<Duration> {
        let start = Instant::now();
        // A thread that fills whole chunks sends them itself, from its own core's cache.
        if self.publisher.flushed() < self.flushed_before_period + BATCH as u64 / 2 {
            self.publisher.flush(start);
        }
        let end = Instant::now();
        let bytes = self.publisher.flushed() - self.flushed_before_period;
        self.flushed_before_period = self.publisher.flushed();
        self.flush_timer.on_written(end);
        let pause = (PAUSE_FACTOR * (end - start)).min(coalescing::LONGEST_DELAY);
        self.flush_timer.next_period(bytes as usize, pause)
    }
}

/// Converts the error of a call that was given no time to wait.
pub(crate) fn timeout_as_full(error: Error) -> Error {
    if let Error::Timeout = error { Error::Full } else { error }
}

/// Lets the executor run its other tasks.
async fn yield_now() {
    let mut has_yielded = false;
    poll_fn(|context| {
        if has_yielded {
            return Poll::Ready(());
        }
        has_yielded = true;
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

fn now() -> Now {
    Now { time: SystemTime::now(), instant: Instant::now() }
}
