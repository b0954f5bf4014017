//! The subscribing half of a node. Batches and the time go in. Messages go to the program's queues,
//! and requests and the next deadline come out.
//!
//! - `subscriptions` has the filters, and `sinks` has the receive queues. A topic's **routes** are
//!   the queues that it goes to.
//! - `remote` has the state for one publisher, and `idle` keeps that state while the publisher is
//!   not needed.
//! - A `stream` is one registration of one topic. It puts the messages in order, and turns holes
//!   into gaps.
//! - `snapshot` and `newest` decide which queues get the values that a topic keeps for late
//!   joiners.
//! - `groups` receives from multicast, and `ending` reports what is missing of a publisher that has
//!   gone. `missed` reports the publishers that the node has never met.

mod assembly;
mod batch_reader;
mod broker_values;
mod clock;
mod connection;
mod ending;
mod groups;
mod idle;
mod missed;
mod newest;
mod pacing;
mod remote;
mod replays;
mod requests;
mod review;
mod shared;
mod sinks;
mod snapshot;
mod stream;
mod streams;
mod subscriptions;
mod topics;
mod writer;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use fanwire_core::Error;
use foldhash::HashSet;

use crate::delivery::{Loss, Reader};
use crate::discovery::Record;
use crate::discovery::leavers::Leaver;
use crate::protocol::Batch;
use crate::protocol::farewell::{Farewell, TopicEnd};
use crate::protocol::item::Synced;
use crate::protocol::relay::Keep;
use crate::protocol::request::Request;
use crate::status::NodeFigures;
use crate::topic::ENDED_OFFER_TIME;
use crate::unseen::Unseen;
use crate::{Config, NodeId, NodeStats, Policy, QueueConfig, Role, TopicFilter};
use idle::IdlePublishers;
use missed::MissedPublishers;
use remote::RemotePublisher;
pub(crate) use review::Review;
use shared::Shared;
pub(crate) use sinks::SinkIndex;
use sinks::{GENERAL, Sinks};
use subscriptions::Since;
use topics::NewQueue;

/// A program that is waiting for all kept values is expected to ask again within this time.
const AWAITING: Duration = Duration::from_millis(250);
const MAX_CLOSED: usize = 256;

#[derive(Debug)]
pub(crate) struct Subscriber {
    shared: Shared,
    publishers: BTreeMap<NodeId, RemotePublisher>,
    idle: IdlePublishers,
    missed: MissedPublishers,
    /// The losses that the subscriptions have been told of, and the workers have not.
    pub(crate) unseen: Vec<Unseen>,
    /// The publishers that were given up after their farewell had come on the connection. Discovery or a broker does not know
    /// that they have closed, and may report them again.
    closed: VecDeque<(NodeId, Farewell)>,
    /// The filters, each with its queue, for which the brokers have yet to be asked what publishers
    /// have left behind. This is `None` in the mesh.
    unfetched: Option<Vec<(TopicFilter, SinkIndex)>>,
}

impl Subscriber {
    /// The `producer` is woken when [`Self::send_requests`] may have something new to send.
    pub(crate) fn new(id: NodeId, config: &Config, producer: Waker, now: Instant) -> Self {
        let policy = if config.role == Role::Gateway { Policy::Block } else { config.queue.policy };
        let queue = QueueConfig { policy, ..config.queue };
        let shared = Shared {
            id,
            created: now,
            host_clock: config.host_clock,
            largest: config.max_message_bytes,
            is_patient: config.is_patient,
            subscriptions: Default::default(),
            sinks: Sinks::new(queue, producer, now),
            held_bytes: 0,
            recycler: Default::default(),
            awaited_until: None,
        };
        let unfetched = config.uses_brokers.then(Vec::new);
        let (idle, missed) = (IdlePublishers::default(), MissedPublishers::default());
        Self {
            shared,
            publishers: BTreeMap::new(),
            idle,
            missed,
            unseen: Vec::new(),
            closed: VecDeque::new(),
            unfetched,
        }
    }

    /// Returns a reader for the topics that have no queue of their own.
    pub(crate) fn general_reader(&self) -> Reader {
        Reader::shared(Arc::clone(self.shared.sinks.queue(GENERAL)))
    }

    pub(crate) fn subscribe(&mut self, filter: &TopicFilter, now: Instant) -> Result<(), Error> {
        self.sweep();
        let Shared { subscriptions, sinks, .. } = &mut self.shared;
        sinks.queue(GENERAL).put_first(filter, |topic| !subscriptions.matches(topic));
        subscriptions.add(filter, None, now)?;
        sinks.version = subscriptions.version;
        if let Some(unfetched) = &mut self.unfetched {
            unfetched.push((filter.clone(), GENERAL));
        }
        Ok(())
    }

    /// Subscribes with a new queue. The subscription lasts until the returned reader is dropped.
    pub(crate) fn add_queue(
        &mut self,
        filter: &TopicFilter,
        config: QueueConfig,
        now: Instant,
    ) -> Result<Reader, Error> {
        self.sweep();
        let Shared { subscriptions, sinks, .. } = &mut self.shared;
        let earlier = subscriptions.version;
        let index = sinks.next_index();
        subscriptions.add(filter, Some(index), now)?;
        sinks.version = subscriptions.version;
        let queue = sinks.add(Some(filter.clone()), config, now);
        // Messages that arrived between `register_sub` and `notify` are meant for the callback, so
        // they move to the new queue. Those that an earlier subscription has left stay, because a
        // hole or duplicates would follow them.
        let goes_on = |topic: &str| {
            subscriptions.matched_since(topic).is_some_and(|since| since <= earlier)
                && subscriptions.routes(topic).len() == 1
        };
        let waiting = sinks.queue(GENERAL).extract(filter, goes_on);
        let topics = HashSet::from_iter(waiting.kept.topics().chain(waiting.live.topics()));
        self.reroute(filter, Some(NewQueue { index, handed_over: &topics }));
        self.shared.sinks.hand_over(index, waiting);
        if let Some(unfetched) = &mut self.unfetched {
            unfetched.push((filter.clone(), index));
        }
        Ok(Reader::exclusive(queue))
    }

    /// Subscribes with a new queue for a receiver that catches up. With `earlier`, publishers are also asked for the
    /// messages of that time before now. Returns the reader, and whether they can be asked so.
    pub(crate) fn add_catching_up_queue(
        &mut self,
        filter: &TopicFilter,
        config: QueueConfig,
        earlier: Option<Duration>,
        now: Instant,
    ) -> Result<(Reader, bool), Error> {
        self.sweep();
        let Shared { subscriptions, sinks, .. } = &mut self.shared;
        let index = sinks.next_index();
        subscriptions.add(filter, Some(index), now)?;
        let is_backdated = earlier.is_none_or(|earlier| subscriptions.backdate(filter, earlier));
        sinks.version = subscriptions.version;
        let queue = sinks.add(Some(filter.clone()), config, now);
        sinks.set_catches_up(index);
        self.reroute(filter, Some(NewQueue { index, handed_over: &HashSet::default() }));
        self.shared.sinks.commit();
        Ok((Reader::exclusive(queue), is_backdated))
    }

    pub(crate) fn unsubscribe(&mut self, filter: &TopicFilter) -> Result<(), Error> {
        self.sweep();
        self.withdraw(filter).ok_or(Error::NotSubscribed)
    }

    /// Removes the queues whose readers have been dropped, and the filters that existed only for
    /// them.
    pub(crate) fn sweep(&mut self) {
        for index in self.shared.sinks.producer.take_abandoned() {
            let Some(filter) = self.shared.sinks.abandoned(index) else { continue };
            self.shared.sinks.remove(index as u32);
            if self.shared.subscriptions.detach(&filter, index as u32) {
                self.reroute(&filter, None);
            } else {
                self.withdraw(&filter);
            }
        }
    }

    /// Returns the filters, sorted.
    pub(crate) fn filters(&self) -> Vec<TopicFilter> {
        self.shared.subscriptions.listed.iter().cloned().collect()
    }

    /// Returns the number of queues that there have ever been.
    pub(crate) fn queue_count(&self) -> u64 {
        self.shared.sinks.count
    }

    /// Returns the version of the filters, which grows with each change.
    pub(crate) fn version(&self) -> u64 {
        self.shared.subscriptions.version
    }

    pub(crate) fn wants(&self, topic: &str) -> bool {
        self.shared.subscriptions.matches(topic)
    }

    /// Whether one of a publisher's topics has begun here and not ended, or may have been missed.
    pub(crate) fn follows(&self, node: NodeId) -> bool {
        self.publishers.get(&node).is_some_and(|remote| remote.topics.is_unfinished())
            || self.idle.follows(node)
    }

    /// Returns the publishers that this node has had topics of, the latest first.
    pub(crate) fn known_publishers(&self) -> impl Iterator<Item = NodeId> {
        self.publishers.keys().copied().chain(self.idle.nodes())
    }

    /// Takes a member's `new` record. A topic may have come and gone since the `old` record, so
    /// that neither of them names it.
    pub(crate) fn on_record(
        &mut self,
        node: NodeId,
        old: Option<&Record>,
        new: &Record,
        now: Instant,
    ) {
        let Some(began) = self.shared.subscriptions.began else { return };
        // An ended topic stays in the record for some time, so a young subscription cannot have
        // missed one.
        if now >= began + ENDED_OFFER_TIME && new.withdrawn > old.map_or(0, |old| old.registrations)
        {
            self.remote(node, now).topics.ending.unseen = new.withdrawn;
        }
        let version = self.version();
        if let Some(&Record { registrations, .. }) = old
            && registrations < new.registrations
            && (self.publishers.contains_key(&node) || new.topics().any(|topic| self.wants(topic)))
        {
            self.remote(node, now).topics.ending.on_growth(Synced { version, registrations });
        }
        // A topic can also leave the record while its connection is still being made, or is stuck.
        let ended =
            |record: &Record| record.registrations.wrapping_sub(record.published.len() as u64);
        let Some(old) = old.filter(|old| new.withdrawn > 0 || ended(old) != ended(new)) else {
            return;
        };
        for topic in old.topics_gone_from(new) {
            let Some(Since { version, .. }) = self.shared.subscriptions.since(topic) else {
                continue;
            };
            let remote = match self.publishers.get_mut(&node) {
                Some(remote) => remote,
                None => self.idle.entry(node, &mut self.shared, now),
            };
            remote.topics.ending.on_end(topic, &self.shared.subscriptions);
            if new.withdrawn > 0 {
                let registrations = old.registrations.min(new.withdrawn);
                remote.on_withdrawn(topic, Synced { version, registrations });
            }
        }
    }

    /// Returns the publishers that have yet to confirm the present filters.
    pub(crate) fn unanswered(&self) -> impl Iterator<Item = NodeId> {
        self.publishers
            .iter()
            .filter(|(_, remote)| !remote.topics.is_synced(&self.shared))
            .map(|(&node, _)| node)
    }

    /// Whether a publisher is getting no credit, and so has a good reason to be silent.
    pub(crate) fn holds_back(&self, node: NodeId) -> bool {
        self.publishers
            .get(&node)
            .and_then(|remote| remote.connection.as_ref())
            .is_some_and(|connection| connection.is_held_back)
    }

    /// Whether a publisher has sent the kept values of all present filters.
    pub(crate) fn has_snapshot(&mut self, node: NodeId) -> bool {
        self.publishers
            .get_mut(&node)
            .is_some_and(|remote| remote.topics.has_snapshot(&self.shared))
    }

    /// Notes that the program is waiting for all kept values. For a while, they are then fetched
    /// without waiting for it to read.
    pub(crate) fn on_awaited(&mut self, now: Instant) {
        self.shared.awaited_until = Some(now + AWAITING);
    }

    /// Whether a queue has so many kept values waiting that no more should be fetched for now.
    pub(crate) fn has_kept_backlog(&self, queue: SinkIndex, now: Instant) -> bool {
        !self.shared.is_awaited(now) && self.shared.sinks.has_kept_backlog(queue)
    }

    /// Takes the filters that the brokers have not been asked for, with their queues.
    pub(crate) fn take_unfetched(&mut self) -> Vec<(TopicFilter, SinkIndex)> {
        self.unfetched.as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub(crate) fn has_unfetched(&self) -> bool {
        self.unfetched.as_ref().is_some_and(|all| !all.is_empty())
    }

    /// Returns every queue that some topic can go to.
    pub(crate) fn queues(&self) -> Vec<SinkIndex> {
        self.shared.subscriptions.all_routes()
    }

    pub(crate) fn connect(&mut self, node: NodeId) {
        let unpack = || self.idle.take(node, &mut self.shared);
        self.publishers.entry(node).or_insert_with(unpack).connect(&mut self.shared);
    }

    pub(crate) fn disconnect(&mut self, node: NodeId) {
        if let Some(remote) = self.publishers.get_mut(&node) {
            remote.disconnect(&mut self.shared);
        }
    }

    /// Sends a publisher all pending requests and acknowledgements, before its connection is ended.
    pub(crate) fn send_final_ack(&mut self, node: NodeId, now: Instant, send: impl FnMut(Request)) {
        if let Some(remote) = self.publishers.get_mut(&node)
            && let Some(connection) = remote
                .connection
                .as_mut()
                .filter(|connection| connection.phase == connection::Phase::Subscribed)
        {
            connection.hurry(now);
            remote.send_requests(&mut self.shared, now, send);
        }
    }

    /// Takes the ends of some topics of a publisher that is leaving. If it `is_member`, they take
    /// effect when it has left. Otherwise they matter only if the publisher was given up earlier.
    pub(crate) fn on_ends(
        &mut self,
        node: NodeId,
        is_member: bool,
        ends: Vec<TopicEnd>,
        now: Instant,
    ) {
        if is_member || self.idle.may_reconnect(node) {
            self.remote(node, now).topics.ending.add(ends);
        }
    }

    /// Takes the farewell that follows a publisher's ends.
    pub(crate) fn on_farewell(
        &mut self,
        node: NodeId,
        is_member: bool,
        farewell: Farewell,
        now: Instant,
    ) {
        if !(is_member || self.idle.may_reconnect(node)) {
            return;
        }
        match self.publishers.get_mut(&node) {
            Some(remote) => remote.on_farewell(farewell, &self.shared, now),
            None => self.idle.entry(node, &mut self.shared, now).on_farewell(
                farewell,
                &self.shared,
                now,
            ),
        }
        if !is_member {
            let may_return = false;
            self.on_departure(node, None, may_return, now);
        }
    }

    /// Gives the node's own publisher credit even while the queues are full, so that closing does
    /// not wait for the closing program to read.
    pub(crate) fn drain_own(&mut self) {
        let id = self.shared.id;
        let unpack = || self.idle.take(id, &mut self.shared);
        self.publishers.entry(id).or_insert_with(unpack).is_draining = true;
    }

    /// Moves a publisher that is not needed for now to the idle ones.
    pub(crate) fn release(&mut self, node: NodeId, now: Instant) {
        if let Some(remote) = self.publishers.remove(&node) {
            self.idle.add(node, remote, &mut self.shared, now);
        }
    }

    /// Gives the streams of a publisher their final gaps. The publisher has closed, or has been
    /// given up and `may_return`.
    pub(crate) fn on_departure(
        &mut self,
        node: NodeId,
        record: Option<&Record>,
        may_return: bool,
        now: Instant,
    ) {
        self.sweep();
        let remote = self.publishers.remove(&node);
        let mut remote = remote.unwrap_or_else(|| self.idle.take(node, &mut self.shared));
        if let Some(&(_, farewell)) = self.closed.iter().find(|&&(other, _)| other == node) {
            remote.topics.ending.restore(farewell);
        } else if let Some(farewell) = remote.topics.ending.final_farewell().filter(|_| may_return)
        {
            self.closed.truncate(MAX_CLOSED - 1);
            self.closed.push_front((node, farewell));
        }
        let known = record.map_or(0, |record| record.registrations);
        let registrations = match remote.topics.ending.whole_farewell() {
            Some(farewell) if known > 0 || farewell.last > 0 || farewell.ends > 0 => u64::MAX,
            _ => known,
        };
        self.missed.on_reported(node, registrations, now);
        remote.on_departure(record, may_return, &mut self.shared);
        let is_wanted =
            || record.is_some_and(|record| record.topics().any(|topic| self.wants(topic)));
        if remote.topics.is_worth_keeping() || (remote.topics.may_reconnect && is_wanted()) {
            self.idle.add(node, remote, &mut self.shared, now);
        }
    }

    /// Delivers a batch. Returns whether it was well-formed.
    pub(crate) fn handle(&mut self, batch: Batch<'_>, now: Instant) -> bool {
        // The topics of a receiver that has been dropped must go to the general queue from now on.
        self.sweep();
        self.publishers
            .get_mut(&batch.publisher)
            .is_none_or(|remote| remote.on_batch(batch, &mut self.shared, now).is_some())
    }

    /// Delivers values that a broker has kept for a publisher that is gone. If the publisher comes
    /// back, its streams continue after them.
    pub(crate) fn on_kept(&mut self, keep: Keep<'_>, now: Instant) {
        self.sweep();
        let node = keep.publisher;
        match self.publishers.get_mut(&node) {
            Some(remote) => remote.on_kept(keep, &mut self.shared, now),
            None if self.idle.contains(node) || self.shared.awaits(&keep, now) => {
                self.idle.entry(node, &mut self.shared, now).on_kept(keep, &mut self.shared, now)
            }
            None => return,
        };
        self.shared.sinks.commit();
    }

    /// Gives each of some filters an open gap that belongs to no stream.
    pub(crate) fn report_unknown_loss(
        &mut self,
        publisher: NodeId,
        filters: Vec<TopicFilter>,
        now: Instant,
    ) {
        self.sweep();
        let Shared { subscriptions, sinks, .. } = &mut self.shared;
        for filter in &filters {
            let topic = if filter.is_exact() { filter.as_str() } else { "" };
            for route in subscriptions.of(filter).into_iter().flat_map(|(_, routes)| routes) {
                sinks.block(route).push_gap(publisher, topic, Loss::UNKNOWN);
            }
        }
        sinks.commit();
        self.unseen.push(Unseen::until(now, publisher, filters));
    }

    /// Takes the leavers that a witness has named. Their ages count from the time `told`.
    pub(crate) fn on_leavers(&mut self, leavers: Vec<Leaver>, told: Instant, now: Instant) {
        for leaver in leavers {
            self.missed.add(leaver, told, now);
        }
    }

    /// Reports open gaps for the leavers that the node has missed.
    pub(crate) fn report_missed(&mut self, is_member: impl Fn(NodeId) -> bool, now: Instant) {
        self.sweep();
        let is_present = |node| is_member(node) || self.publishers.contains_key(&node);
        self.unseen.extend(self.missed.review(is_present, &mut self.shared, now));
    }

    /// Lets each blocking queue drop messages if its reader has been far too slow since the last
    /// call.
    pub(crate) fn pass_over_slow_readers(&self) {
        for queue in self.shared.sinks.queues() {
            queue.check_reader_speed();
        }
    }

    /// Wakes the readers that have new deliveries. Call this after a series of batches.
    pub(crate) fn wake_readers(&mut self) {
        self.shared.sinks.wake_readers();
    }

    /// Sends each publisher the requests that are due. Returns when more will be due.
    pub(crate) fn send_requests(
        &mut self,
        now: Instant,
        mut send: impl FnMut(NodeId, Request),
    ) -> Option<Instant> {
        let send_requests = |(&node, remote): (_, &mut RemotePublisher)| {
            remote.send_requests(&mut self.shared, now, |request| send(node, request))
        };
        let deadline = self.publishers.iter_mut().filter_map(send_requests).min();
        self.shared.subscriptions.journal = Vec::new();
        deadline
    }

    /// Frees the memory that a burst, or a publisher that has gone, has left. Returns the most bytes that have waited for
    /// the program since the last call.
    pub(crate) fn tidy(&mut self, now: Instant) -> usize {
        self.idle.tidy(&mut self.shared, now);
        self.shared.recycler.tidy();
        self.shared.sinks.tidy() + self.shared.held_bytes
    }

    /// Drops all subscriptions and closes the queues. What is in them can still be read.
    pub(crate) fn close(&mut self) {
        self.publishers.clear();
        self.shared.recycler = Default::default();
        self.idle = IdlePublishers::default();
        self.shared.subscriptions = Default::default();
        for queue in self.shared.sinks.queues() {
            queue.close();
        }
    }

    pub(crate) fn describe(&self, figures: &mut NodeFigures) {
        figures.dropped = self.shared.sinks.producer.dropped();
        for (queued, fill) in self.shared.sinks.queues().map(|queue| queue.depth()) {
            figures.queued += queued;
            figures.fill = figures.fill.max(fill);
        }
    }

    pub(crate) fn count(&self, stats: &mut NodeStats) {
        let sinks = &self.shared.sinks;
        stats.publishers =
            self.publishers.values().filter(|remote| remote.connection.is_some()).count();
        stats.received = sinks.received;
        stats.received_by_multicast = sinks.by_group;
        stats.lost = sinks.lost.saturating_add(sinks.producer.dropped());
    }

    fn withdraw(&mut self, filter: &TopicFilter) -> Option<()> {
        let Shared { subscriptions, sinks, .. } = &mut self.shared;
        let (added, queues) = subscriptions.remove(filter)?;
        for index in queues {
            sinks.remove(index);
        }
        sinks.version = subscriptions.version;
        for connection in
            self.publishers.values_mut().filter_map(|remote| remote.connection.as_mut())
        {
            connection.on_withdrawal(filter, added, subscriptions.version);
        }
        self.reroute(filter, None);
        Some(())
    }

    fn reroute(&mut self, filter: &TopicFilter, new: Option<NewQueue<'_>>) {
        let publishers = self.publishers.values_mut().chain(self.idle.unpacked());
        for remote in publishers {
            remote.reroute(filter, new, &mut self.shared);
        }
    }

    /// Returns the state for a publisher. If there is none, it is added to the idle ones.
    fn remote(&mut self, node: NodeId, now: Instant) -> &mut RemotePublisher {
        match self.publishers.get_mut(&node) {
            Some(remote) => remote,
            None => self.idle.entry(node, &mut self.shared, now),
        }
    }
}
