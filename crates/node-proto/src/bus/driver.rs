//! The core's side of the bus: its subscriptions, its share of the node's record, and its timer.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;
use std::time::Instant;

use compact_str::CompactString;
use foldhash::HashMap;

use super::post::mailbox;
use super::shared::Bus;
use super::state::{State, WorkLeft};
use crate::delivery::Reader;
use crate::discovery::WorkerEntry;
use crate::publisher::Input;
use crate::subscriber::Subscriber;
use crate::topic::served_name;
use crate::unseen::Unseen;
use crate::{
    Config, NodeEvent, NodeId, NodeStats, Policy, Publisher, QueueConfig, TopicFilter, Transport,
};

/// The mailbox is emptied in every turn, so it never fills.
const MAILBOX: QueueConfig = QueueConfig { bytes: 1 << 30, policy: Policy::Block };
/// The subscription to a served topic brings no messages. It only has brokers name the servers.
const UNREAD: QueueConfig = QueueConfig { bytes: 4096, policy: Policy::DropOldest };

#[derive(Debug)]
pub(crate) struct BusDriver {
    pub(crate) bus: Arc<Bus>,
    id: NodeId,
    mailbox: Option<Reader>,
    followed: HashMap<CompactString, Reader>,
    /// The node's workers, as its record is to list them.
    pub(crate) workers: Vec<WorkerEntry>,
    /// When [`Self::serve`] is next due.
    pub(crate) deadline: Option<Instant>,
}

/// What a closing node still waits for.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Unfinished {
    /// The jobs that no worker is there for, or that workers have been handed and have not finished.
    pub(crate) unclaimed: u64,
    /// Whether a letter is on its way, or a worker has yet to answer one.
    pub(crate) is_busy: bool,
}

impl BusDriver {
    pub(crate) fn new(id: NodeId, config: &Config, core: Waker, now: Instant) -> Self {
        let bus = Arc::new(Bus::new(config, core, now));
        Self {
            bus,
            id,
            mailbox: None,
            followed: HashMap::default(),
            workers: Vec::new(),
            deadline: None,
        }
    }

    pub(crate) fn is_in_use(&self) -> bool {
        self.bus.is_in_use.load(Ordering::Relaxed)
    }

    /// Reads the mailbox, and tells the workers of `unseen` messages. The node `is_informed` if it has had the time to hear of all members that concern it.
    pub(crate) fn turn(&mut self, is_informed: bool, unseen: &[Unseen], now: Instant) {
        self.deadline = self.bus.with(now, |state| {
            state.context.is_informed = is_informed;
            while let Some(delivery) =
                self.mailbox.as_mut().and_then(|mailbox| mailbox.try_next(now))
            {
                state.on_delivery(delivery);
            }
            for unseen in unseen {
                state
                    .workers
                    .values_mut()
                    .for_each(|worker| worker.on_unseen(unseen, &mut state.context));
            }
            state.is_due |= self.bus.alarm.is_raised.load(Ordering::Acquire);
            state.leave_chunks_to_core();
            state.armed = Some(state.deadline().max(now));
            if state.is_due { Some(now) } else { state.armed }
        });
    }

    /// Takes what the publisher is about to be told of the members. Returns the events that result.
    pub(crate) fn on_inputs(
        &mut self,
        inputs: &[Input],
        publisher: &mut Publisher<impl Transport>,
        now: Instant,
    ) -> Vec<NodeEvent> {
        let mut events = Vec::new();
        for input in inputs {
            match input {
                Input::Member(member) => self.bus.with(now, |state| {
                    events.extend(state.on_member(member, publisher));
                    self.bus.is_in_use.fetch_or(!state.dealer.is_empty(), Ordering::Relaxed);
                }),
                &Input::Departure { node, .. } => {
                    self.bus.with(now, |state| state.on_departure(node))
                }
                _ => {}
            }
        }
        events
    }

    /// Does the work that needs the publisher. Returns whether the node's workers have changed.
    pub(crate) fn serve(
        &mut self,
        subscriber: &mut Subscriber,
        publisher: &mut Publisher<impl Transport>,
        now: Instant,
    ) -> bool {
        let bus = Arc::clone(&self.bus);
        bus.with(now, |state| {
            bus.alarm.is_raised.store(false, Ordering::Release);
            self.follow(state, subscriber, now);
            state.serve(publisher);
            // A publisher that has only heard of workers needs no mailbox. One that writes to them subscribes before the answer.
            if self.mailbox.is_none() && state.needs_mailbox() {
                self.mailbox =
                    subscriber.add_queue(&mailbox(self.id).as_str().into(), MAILBOX, now).ok();
            }
            self.deadline = Some(state.deadline());
            let present =
                || state.workers.values().filter(|it| !it.is_leaving).map(|worker| &worker.entry);
            let have_changed = present().ne(&self.workers);
            if have_changed {
                self.workers = present().cloned().collect();
            }
            have_changed
        })
    }

    pub(crate) fn begin_finishing(&mut self, now: Instant) {
        self.bus.with(now, State::begin_finishing);
    }

    /// Has the workers leave once they have done the node's own jobs. Returns what a closing node still has to do.
    pub(crate) fn finish(
        &mut self,
        publisher: &mut Publisher<impl Transport>,
        now: Instant,
    ) -> WorkLeft {
        if !self.is_in_use() {
            return WorkLeft::default();
        }
        self.bus.with(now, |state| {
            publisher.flush(now);
            state.serve(publisher);
            state.finish(self.id, publisher)
        })
    }

    pub(crate) fn close(&mut self, now: Instant) {
        self.bus.with(now, State::close);
    }

    /// Like [`Self::close`], for a node that sends nothing more.
    pub(crate) fn abort(&mut self, now: Instant) {
        self.close(now);
        self.mailbox = None;
        self.followed.clear();
    }

    /// Corrects the node's counters, in which jobs count as messages and chunks do not.
    pub(crate) fn count(
        &self,
        stats: &mut NodeStats,
        publisher: &mut Publisher<impl Transport>,
        now: Instant,
    ) -> Unfinished {
        if !self.is_in_use() {
            return Unfinished::default();
        }
        self.bus.with(now, |state| {
            let (counters, (awaited, unclaimed)) =
                (state.counters, state.dealer.count(&publisher.work(now)));
            stats.unconfirmed += awaited + unclaimed;
            stats.received = stats.received.saturating_sub(counters.chunks) + counters.jobs;
            stats.lost =
                stats.lost.saturating_sub(counters.lost_chunks).saturating_add(counters.lost_jobs);
            stats.bad_messages += counters.malformed;
            Unfinished {
                unclaimed,
                is_busy: state.context.post.has_backlog() || state.dealer.is_ending(),
            }
        })
    }

    /// Subscribes to the served topics that the program has begun to call, and ends those that it no longer does.
    fn follow(&mut self, state: &mut State, subscriber: &mut Subscriber, now: Instant) {
        for topic in std::mem::take(&mut state.caller.changed_topics) {
            if !state.caller.follows(&topic) {
                self.followed.remove(&topic);
            } else if !self.followed.contains_key(&topic)
                && let Ok(reader) = subscriber.add_queue(
                    &TopicFilter::from(served_name(&topic).as_str()),
                    UNREAD,
                    now,
                )
            {
                self.followed.insert(topic, reader);
                state.context.is_informed = false;
            }
        }
    }
}
