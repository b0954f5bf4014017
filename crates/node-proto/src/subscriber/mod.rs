//! A node as a subscriber. Batches and the time go in, messages go to the program's queues, and requests and
//! the next deadline come out.

mod assembly;
mod clock;
mod connection;
mod groups;
mod kept;
mod link;
mod review;
mod sinks;
mod stream;
mod streams;
mod subscriptions;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use fanwire_socket::Error;
use indexmap::IndexMap;

use crate::delivery::Reader;
use crate::protocol::Batch;
use crate::protocol::relay::Keep;
use crate::protocol::request::Request;
use crate::status::NodeFigures;
use crate::wire::Position;
use crate::{Config, NodeId, NodeStats, Policy, QueueConfig, Role, TopicFilter};
use link::{Link, Shared};
pub(crate) use review::Review;
use sinks::{GENERAL, Sinks};

/// The links of so many publishers are kept while they are not needed, in case they are again.
const MAX_RESTING: usize = 1024;

#[derive(Debug)]
pub(crate) struct Subscriber {
    shared: Shared,
    links: BTreeMap<NodeId, Link>,
    /// The oldest comes first.
    resting: IndexMap<NodeId, Link, foldhash::fast::RandomState>,
}

impl Subscriber {
    /// `supplier` is woken when [`Self::speak`] may have something new to say.
    pub(crate) fn new(id: NodeId, config: &Config, supplier: Waker, now: Instant) -> Self {
        let policy = if config.role == Role::Gateway { Policy::Block } else { config.queue.policy };
        let queue = QueueConfig { policy, ..config.queue };
        let shared = Shared {
            id,
            born: now,
            largest: config.max_message_bytes,
            subscriptions: Default::default(),
            sinks: Sinks::new(queue, supplier),
            heard: config.uses_brokers.then(Default::default),
            held_bytes: 0,
        };
        Self { shared, links: BTreeMap::new(), resting: IndexMap::default() }
    }

    /// A reader for the topics that have no queue of their own.
    pub(crate) fn general_reader(&self) -> Reader {
        Reader::new(Arc::clone(self.shared.sinks.queue(GENERAL)), true)
    }

    pub(crate) fn subscribe(&mut self, filter: &TopicFilter, now: Instant) -> Result<(), Error> {
        self.sweep();
        self.shared.subscriptions.add(filter, None, now)
    }

    /// Subscribes for as long as a new queue has its reader.
    pub(crate) fn add_queue(
        &mut self,
        filter: &TopicFilter,
        config: QueueConfig,
        now: Instant,
    ) -> Result<Reader, Error> {
        self.sweep();
        let Shared { subscriptions, sinks, .. } = &mut self.shared;
        subscriptions.add(filter, Some(sinks.next_index()), now)?;
        let queue = sinks.add(Some(filter.clone()), config);
        // What has come between `register_sub` and `notify` is meant for the callback.
        queue.push(&mut sinks.queue(GENERAL).extract(filter));
        self.reroute(filter);
        Ok(Reader::new(queue, false))
    }

    pub(crate) fn unsubscribe(&mut self, filter: &TopicFilter) -> Result<(), Error> {
        self.sweep();
        self.withdraw(filter).ok_or(Error::NotSubscribed)
    }

    /// Lets go of the queues that have lost their readers, and of the filters that were only for them.
    pub(crate) fn sweep(&mut self) {
        for index in self.shared.sinks.supply.take_abandoned() {
            let Some(filter) = self.shared.sinks.abandoned(index) else { continue };
            self.shared.sinks.remove(index as u32);
            if self.shared.subscriptions.detach(&filter, index as u32) {
                self.reroute(&filter);
            } else {
                self.withdraw(&filter);
            }
        }
    }

    /// In order.
    pub(crate) fn filters(&self) -> Vec<TopicFilter> {
        let mut filters =
            Vec::from_iter(self.shared.subscriptions.iter().map(|(filter, _)| filter));
        filters.sort_unstable();
        filters
    }

    /// A number that grows with each change of the filters.
    pub(crate) fn version(&self) -> u64 {
        self.shared.subscriptions.version
    }

    pub(crate) fn wants(&self, topic: &str) -> bool {
        self.shared.subscriptions.matches(topic)
    }

    /// Whether one of a publisher's topics has begun here and not ended.
    pub(crate) fn follows(&self, node: NodeId) -> bool {
        self.links
            .get(&node)
            .or_else(|| self.resting.get(&node))
            .is_some_and(|link| link.streams() > 0)
    }

    /// Whether the publisher itself has begun a topic here and not ended it.
    pub(crate) fn is_cut_off(&self, node: NodeId) -> bool {
        self.links.get(&node).is_some_and(|link| link.has_stream(false))
    }

    /// All publishers that it [follows](Self::follows).
    pub(crate) fn followed(&self) -> impl Iterator<Item = NodeId> {
        let links = self.links.iter().chain(&self.resting);
        links.filter(|(_, link)| link.streams() > 0).map(|(&node, _)| node)
    }

    pub(crate) fn connect(&mut self, node: NodeId) {
        let wake = || self.resting.shift_remove(&node).unwrap_or_else(|| Link::new(node));
        self.links.entry(node).or_insert_with(wake).set_connected(true, &mut self.shared);
    }

    pub(crate) fn disconnect(&mut self, node: NodeId) {
        if let Some(link) = self.links.get_mut(&node) {
            link.set_connected(false, &mut self.shared);
        }
    }

    /// Says all that a publisher should know before its connection is ended.
    pub(crate) fn take_leave(&mut self, node: NodeId, now: Instant, say: impl FnMut(Request)) {
        if let Some(link) = self.links.get_mut(&node)
            && let Some(connection) =
                link.connection.as_mut().filter(|it| it.phase == connection::Phase::Subscribed)
        {
            connection.hurry(now);
            link.speak(&mut self.shared, now, say);
        }
    }

    /// A publisher that is leaving has said where its topics end.
    pub(crate) fn on_ends(&mut self, node: NodeId, ends: Vec<Position>) {
        if let Some(link) = self.links.get_mut(&node) {
            link.ends = ends;
        }
    }

    /// Takes all of the node's own history, so that closing does not wait for the closing program to read.
    pub(crate) fn drain_own(&mut self) {
        let id = self.shared.id;
        let wake = || self.resting.shift_remove(&id).unwrap_or_else(|| Link::new(id));
        self.links.entry(id).or_insert_with(wake).is_draining = true;
    }

    /// A publisher is not needed for now, or is gone. If it `may_return`, its link is kept.
    pub(crate) fn release(&mut self, node: NodeId, may_return: bool) {
        let Some(mut link) = self.links.remove(&node).or_else(|| self.resting.shift_remove(&node))
        else {
            return;
        };
        link.finish(&mut self.shared);
        link.assembly = Default::default();
        link.set_connected(false, &mut self.shared);
        self.shared.sinks.commit(&mut Vec::new());
        // More of what a broker has kept may be on its way.
        if may_return || link.has_stream(true) {
            self.rest(node, link);
        }
    }

    /// Returns whether the batch was well-formed.
    pub(crate) fn handle(&mut self, batch: Batch<'_>, now: Instant) -> bool {
        // What a dropped receiver would have got is for the general queue.
        self.sweep();
        self.links
            .get_mut(&batch.publisher)
            .is_none_or(|link| link.take(batch, &mut self.shared, now).is_some())
    }

    /// A broker has kept values of a publisher that has `left`. If that comes back, it goes on from there.
    pub(crate) fn on_kept(&mut self, keep: Keep<'_>, left: Instant) {
        self.sweep();
        let node = keep.publisher;
        let is_known = self.links.contains_key(&node) || self.resting.contains_key(&node);
        if !is_known && self.shared.awaits(keep.topic, left) {
            self.rest(node, Link::new(node));
        }
        if let Some(link) = self.links.get_mut(&node).or_else(|| self.resting.get_mut(&node)) {
            link.take_kept(keep, left, &mut self.shared);
            self.shared.sinks.commit(&mut Vec::new());
        }
    }

    /// Stops the queues of readers that have been far too slow since the last call from holding back.
    pub(crate) fn pass_over_slow_readers(&self) {
        self.shared.sinks.queues().for_each(|queue| queue.judge_reader());
    }

    /// This is due after some batches.
    pub(crate) fn wake_readers(&mut self) {
        self.shared.sinks.wake_readers();
    }

    /// Says what is due to each publisher. Returns when more will be.
    pub(crate) fn speak(
        &mut self,
        now: Instant,
        mut say: impl FnMut(NodeId, Request),
    ) -> Option<Instant> {
        let speak = |(&node, link): (_, &mut Link)| {
            link.speak(&mut self.shared, now, |request| say(node, request))
        };
        let deadline = self.links.iter_mut().filter_map(speak).min();
        self.shared.subscriptions.journal = Vec::new();
        deadline
    }

    /// Lets go of the memory that a burst has left.
    pub(crate) fn release_spares(&mut self) {
        self.shared.sinks.release_spares();
    }

    /// Every queue ends once it has been read.
    pub(crate) fn close(&mut self) {
        (self.links, self.resting) = Default::default();
        self.shared.subscriptions = Default::default();
        self.shared.sinks.queues().for_each(|queue| queue.close());
    }

    pub(crate) fn describe(&self, figures: &mut NodeFigures) {
        figures.dropped = self.shared.sinks.supply.dropped();
        for (queued, fill) in self.shared.sinks.queues().map(|queue| queue.depth()) {
            (figures.queued, figures.fill) = (figures.queued + queued, figures.fill.max(fill));
        }
    }

    pub(crate) fn count(&self, stats: &mut NodeStats) {
        let sinks = &self.shared.sinks;
        stats.publishers = self.links.values().filter(|link| link.connection.is_some()).count();
        (stats.received, stats.received_by_multicast) = (sinks.received, sinks.by_group);
        stats.lost = sinks.lost.saturating_add(sinks.supply.dropped());
    }

    fn withdraw(&mut self, filter: &TopicFilter) -> Option<()> {
        let Shared { subscriptions, sinks, heard, .. } = &mut self.shared;
        let (added, queues) = subscriptions.remove(filter)?;
        queues.into_iter().for_each(|index| sinks.remove(index));
        if let Some(heard) = heard {
            heard.on_withdrawal(filter, subscriptions);
        }
        for connection in self.links.values_mut().filter_map(|link| link.connection.as_mut()) {
            connection.on_withdrawal(filter, added, subscriptions.version);
        }
        self.reroute(filter);
        Some(())
    }

    fn reroute(&mut self, filter: &TopicFilter) {
        let links = self.links.values_mut().chain(self.resting.values_mut());
        links
            .filter(|link| link.streams() > 0)
            .for_each(|link| link.reroute(filter, &mut self.shared));
    }

    fn rest(&mut self, node: NodeId, link: Link) {
        self.resting.insert(node, link);
        if self.resting.len() > MAX_RESTING {
            // One with no streams only saves repeating topics that have ended.
            let idle = self.resting.values().position(|link| link.streams() == 0);
            self.resting.shift_remove_index(idle.unwrap_or(0));
        }
    }
}
