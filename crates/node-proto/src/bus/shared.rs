//! The bus behind its lock, with the calls of the program's threads.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Poll, Wake, Waker};
use std::time::Instant;

use fanwire_core::Error;
use smallvec::SmallVec;

use super::call::CallId;
use super::caller::NewCall;
use super::post::Sent;
use super::servers::{Outcome, ServerId, Ticket};
use super::state::State;
use super::worker::Worker;
use crate::delivery::{Delivery, TopicMessage};
use crate::discovery::{MAX_WORKERS, WorkerEntry};
use crate::topic::{check_name, check_served, check_unreserved, served_name};
use crate::{Config, NodeId, Publisher, TopicFilter, Transport};

/// A node's requests, servers and workers. Any thread can call it.
///
/// Its lock comes after the publisher's. After a call, a driver that finds that it [has chunks](Self::has_chunks) calls
/// [`Self::send`] and flushes the publisher.
#[derive(Debug)]
pub struct Bus {
    state: Mutex<State>,
    pub(super) alarm: Arc<Alarm>,
    /// Until this is set, the core leaves the bus alone.
    pub(super) is_in_use: AtomicBool,
    has_chunks: AtomicBool,
}

/// Names one of a node's workers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct WorkerId(u64);

/// Has the core serve the bus.
#[derive(Debug)]
pub(super) struct Alarm {
    pub(super) is_raised: AtomicBool,
    core: Waker,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_raised.swap(true, Ordering::AcqRel) {
            self.core.wake_by_ref();
        }
    }
}

impl Bus {
    pub(super) fn new(config: &Config, core: Waker, now: Instant) -> Self {
        let alarm = Arc::new(Alarm { is_raised: false.into(), core });
        let state = Mutex::new(State::new(config, Arc::clone(&alarm).into(), now));
        Self { state, alarm, is_in_use: false.into(), has_chunks: false.into() }
    }

    /// Makes a request. The call lasts until it has been polled to its end, or cancelled.
    pub fn start_call(&self, call: NewCall<'_>, now: Instant) -> Result<CallId, Error> {
        self.begin(now, |state| state.caller.start(call, &mut state.context))
    }

    /// Takes a call's outcome. If it has none yet, the `waker` is woken when it has.
    pub fn poll_call(
        &self,
        call: CallId,
        waker: Option<&Waker>,
    ) -> Poll<Result<TopicMessage, Error>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner).caller.poll(call, waker)
    }

    /// Forgets a call. Its request may still be run.
    pub fn cancel_call(&self, call: CallId, now: Instant) {
        self.call(now, |state| state.caller.cancel(call));
    }

    /// Returns the nodes that are known to serve a topic, and whether the node has had the time to hear of all.
    pub fn servers(&self, topic: &str, now: Instant) -> Result<(Vec<NodeId>, bool), Error> {
        self.begin(now, |state| {
            let servers = state.caller.servers(topic, &mut state.context)?;
            Ok((servers, state.context.is_informed && state.caller.changed_topics.is_empty()))
        })
    }

    /// Adds a server of a topic. It lasts until it is removed.
    pub fn add_server(
        &self,
        topic: &str,
        publisher: &mut Publisher<impl Transport>,
        now: Instant,
    ) -> Result<ServerId, Error> {
        check_served(topic)?;
        self.begin(now, |state| {
            if state.is_finishing {
                return Err(Error::Closed);
            }
            publisher.register(&served_name(topic), None, now)?;
            state.is_due = true;
            Ok(state.servers.add(topic))
        })
    }

    /// Takes a server's next request. There is none once the server has ended.
    pub fn poll_request(
        &self,
        server: ServerId,
        waker: Option<&Waker>,
        now: Instant,
    ) -> Poll<Option<(TopicMessage, Ticket)>> {
        self.call(now, |state| state.servers.poll(server, waker, &mut state.context))
    }

    /// Answers a request. It fails if the reply is too large, which the caller is told too.
    pub fn answer(&self, ticket: Ticket, outcome: Outcome<'_>) -> Result<(), Error> {
        self.call(None, |state| state.servers.answer(ticket, outcome, &mut state.context))
    }

    /// Removes a server. If it was its topic's last, the waiting requests go to other nodes.
    pub fn remove_server(&self, server: ServerId, now: Instant) {
        self.call(now, |state| {
            state.is_due = true;
            state.servers.remove(server, &mut state.context);
        });
    }

    /// Ends all servers of a topic. Returns whether there were any.
    pub fn stop_serving(&self, topic: &str, now: Instant) -> bool {
        self.call(now, |state| {
            let was_served = state.servers.stop(topic, &mut state.context);
            state.is_due |= was_served;
            was_served
        })
    }

    /// Adds a member of a worker group. It lasts until it is removed. Flush the publisher first, so that the node's own
    /// earlier messages count as older than the worker.
    pub fn add_worker(
        &self,
        group: &str,
        filter: &TopicFilter,
        now: Instant,
    ) -> Result<WorkerId, Error> {
        check_name("a worker group's name", group)?;
        filter.check().and(check_unreserved(filter.as_str()))?;
        self.begin(now, |state| {
            if state.is_finishing {
                return Err(Error::Closed);
            }
            let count = state.workers.values().filter(|worker| !worker.is_leaving).count();
            Error::check_limit("the number of workers", count + 1, MAX_WORKERS)?;
            state.workers_ever += 1;
            state.is_due = true;
            let number = state.workers_ever;
            let entry = WorkerEntry { number, group: group.into(), filter: filter.clone() };
            state.workers.insert(number, Worker::new(entry, state.context.now));
            Ok(WorkerId(number))
        })
    }

    /// Finishes a worker's job, and takes its next. There is none once the worker has left and has read all.
    pub fn poll_job(
        &self,
        worker: WorkerId,
        waker: Option<&Waker>,
        now: Instant,
    ) -> Poll<Option<Delivery>> {
        self.call(now, |state| {
            let Some(worker) = state.workers.get_mut(&worker.0) else { return Poll::Ready(None) };
            let job = worker.poll(waker, &mut state.context);
            if let Poll::Ready(Some(Delivery::Gap(gap))) = &job {
                state.counters.lost_jobs = state.counters.lost_jobs.saturating_add(gap.lost());
            }
            job
        })
    }

    /// Finishes a worker's job, if it has one.
    pub fn finish_job(&self, worker: WorkerId, now: Instant) {
        self.call(now, |state| {
            state.workers.get_mut(&worker.0).map(|it| it.finish(&mut state.context))
        });
    }

    /// Removes a worker. What it has not finished goes to the other workers of its group. Returns the number of messages
    /// that are lost, because their publishers have handed them over and gone.
    pub fn remove_worker(&self, worker: WorkerId, now: Instant) -> u64 {
        self.call(now, |state| {
            state.is_due = true;
            let lost = state
                .workers
                .remove(&worker.0)
                .map_or(0, |worker| worker.abandon(&mut state.context));
            state.counters.lost_jobs = state.counters.lost_jobs.saturating_add(lost);
            lost
        })
    }

    /// Has each worker leave whose present job was taken by the calling thread. A thread that closes the node cannot
    /// finish a job meanwhile.
    pub fn give_back_jobs_of_this_thread(&self, now: Instant) {
        self.call(now, |state| {
            for worker in
                state.workers.values_mut().filter(|worker| worker.is_held_by_this_thread())
            {
                worker.leave_unfinished(&mut state.context);
                state.is_due = true;
            }
        });
    }

    /// Has the workers with a filter leave their groups. Returns whether there were any.
    pub fn stop_workers(&self, filter: &TopicFilter, now: Instant) -> bool {
        self.call(now, |state| {
            let chosen = state
                .workers
                .values_mut()
                .filter(|it| !it.is_leaving && it.entry.filter == *filter);
            let count = chosen.map(|worker| worker.leave(&mut state.context)).count();
            state.is_due |= count > 0;
            count > 0
        })
    }

    /// Whether [`Self::send`] is due.
    #[inline]
    pub fn has_chunks(&self) -> bool {
        self.has_chunks.load(Ordering::Relaxed)
    }

    /// Publishes the letters that have been written.
    pub fn send(&self, publisher: &mut Publisher<impl Transport>, now: Instant) -> Sent {
        self.call(now, |state| {
            let sent = state.context.post.send(publisher, now);
            state.leave_chunks_to_core();
            sent
        })
    }

    /// Lets the letters of a burst gather until they fill a chunk. The driver must call [`Self::send`] soon, whether or not
    /// the bus has chunks.
    pub fn hold(&self) {
        self.with(None, |state| state.context.post.hold());
    }

    /// Like [`Self::call`], for something new that a closed node refuses.
    fn begin<T>(
        &self,
        now: Instant,
        begin: impl FnOnce(&mut State) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.call(now, |state| {
            if state.is_closed {
                return Err(Error::Closed);
            }
            self.is_in_use.store(true, Ordering::Relaxed);
            let outcome = begin(state);
            state.is_due |= !state.caller.changed_topics.is_empty();
            outcome
        })
    }

    /// Runs a call of the program's, and wakes the core if it now has work sooner than it knows.
    #[inline]
    fn call<T>(&self, now: impl Into<Option<Instant>>, call: impl FnOnce(&mut State) -> T) -> T {
        self.with(now, |state| {
            let outcome = call(state);
            let due = if state.is_due { Some(state.context.now) } else { state.caller.deadline() };
            if due.is_some_and(|due| state.armed.is_none_or(|armed| due < armed)) {
                state.armed = due;
                self.alarm.wake_by_ref();
            }
            outcome
        })
    }

    /// Runs `action` under the lock, and then wakes those that it has something for. An action that needs no time
    /// can leave out `now`.
    #[inline]
    pub(super) fn with<T>(
        &self,
        now: impl Into<Option<Instant>>,
        action: impl FnOnce(&mut State) -> T,
    ) -> T {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(now) = now.into() {
            state.context.now = state.context.now.max(now);
        }
        let outcome = action(&mut state);
        self.has_chunks.store(state.context.post.has_chunks(), Ordering::Relaxed);
        if !state.context.wakers.is_empty() {
            let wakers = SmallVec::<[_; 4]>::from_iter(state.context.wakers.drain(..));
            drop(state);
            wakers.into_iter().for_each(Waker::wake);
        }
        outcome
    }
}
