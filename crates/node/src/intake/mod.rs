//! A node as a subscriber. It does no I/O: batches and the time go in, messages go to the program's
//! queues, and requests and the next deadline come out.

mod link;
mod stream;
mod subscriptions;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;
use std::time::{Duration, Instant};

use fanwire_socket::Error;
use foldhash::HashMap;

use crate::delivery::{Queue, Rules};
use crate::options::Role;
use crate::protocol::{Batch, Item, Request, Subscribe};
use crate::status::NodeFigures;
use crate::wire::Position;
use crate::{NodeId, NodeOptions, NodeStats, TopicFilter};
use link::Link;
use stream::Sink;
use subscriptions::Subscriptions;

/// The positions of so many lost publishers are kept, in case the network was only cut.
const MAX_LOST: usize = 1024;

#[derive(Debug)]
pub(crate) struct Intake {
    id: NodeId,
    sink: Sink,
    links: HashMap<NodeId, Link>,
    lost: VecDeque<(NodeId, Link)>,
}

impl Intake {
    /// `supplier` is woken when [`Self::speak`] may have something new to say.
    pub(crate) fn new(id: NodeId, options: &NodeOptions, supplier: Waker) -> Self {
        let (size, blocks) = (options.queue_bytes, options.blocks || options.role == Role::Gateway);
        let rules = Rules { size, blocks, dropped: 0.into(), supplier, abandoned: false.into() };
        let subscriptions = Subscriptions::new(Arc::new(rules));
        Self {
            id,
            sink: Sink {
                subscriptions,
                full: Vec::new(),
                awaited: Vec::new(),
                spares: Arc::default(),
                largest: options.max_message_bytes,
                heard: options.uses_brokers().then(Default::default),
                held_bytes: 0,
                received: 0,
                by_group: 0,
                lost: 0,
            },
            links: HashMap::default(),
            lost: VecDeque::new(),
        }
    }

    /// The queue of the topics that have none of their own.
    pub(crate) fn general_queue(&self) -> Arc<Queue> {
        Arc::clone(&self.sink.subscriptions.general)
    }

    pub(crate) fn subscribe(&mut self, filter: &TopicFilter, now: Instant) -> Result<(), Error> {
        self.sink.subscriptions.add(filter, None, now)
    }

    /// Subscribes for as long as the new queue has a reader.
    pub(crate) fn add_queue(
        &mut self,
        filter: &TopicFilter,
        now: Instant,
    ) -> Result<Arc<Queue>, Error> {
        let queue = Queue::new(&self.sink.subscriptions.rules);
        self.sink.subscriptions.add(filter, Some(&queue), now).map(|()| queue)
    }

    pub(crate) fn unsubscribe(&mut self, filter: &TopicFilter) -> Result<(), Error> {
        self.sink.subscriptions.remove(filter)?;
        self.drop_unwanted();
        Ok(())
    }

    /// Lets go of the queues that have lost their readers. Returns whether there were any.
    pub(crate) fn sweep(&mut self) -> bool {
        let any = self.sink.subscriptions.rules.abandoned.swap(false, Ordering::Acquire);
        if any {
            self.sink.subscriptions.sweep();
            self.drop_unwanted();
        }
        any
    }

    fn drop_unwanted(&mut self) {
        let Sink { heard, subscriptions, .. } = &mut self.sink;
        heard.iter_mut().for_each(|heard| heard.retain(|topic, _| subscriptions.matches(topic)));
        let lost = self.lost.iter_mut().map(|(_, link)| link);
        self.links.values_mut().chain(lost).for_each(|link| link.drop_unwanted(&mut self.sink));
    }

    pub(crate) fn filters(&self) -> Vec<TopicFilter> {
        self.sink.subscriptions.list()
    }

    /// A number that changes with the filters.
    pub(crate) fn version(&self) -> u64 {
        self.sink.subscriptions.version
    }

    pub(crate) fn wants(&self, topic: &str) -> bool {
        self.sink.subscriptions.matches(topic)
    }

    /// Whether one of a publisher's topics has begun here and not ended.
    pub(crate) fn follows(&self, node: NodeId) -> bool {
        let lost = || self.lost.iter().find(|(other, _)| *other == node).map(|(_, link)| link);
        self.links.get(&node).or_else(lost).is_some_and(|link| !link.is_empty())
    }

    /// Whether the publisher itself has begun a topic here and not ended it.
    pub(crate) fn is_cut_off(&self, node: NodeId) -> bool {
        self.links.get(&node).is_some_and(|link| link.has_stream(false))
    }

    /// All publishers that it [follows](Self::follows).
    pub(crate) fn followed(&self) -> impl Iterator<Item = NodeId> {
        let links = self.links.iter().chain(self.lost.iter().map(|(node, link)| (node, link)));
        links.filter(|(_, link)| !link.is_empty()).map(|(&node, _)| node)
    }

    pub(crate) fn connect(&mut self, node: NodeId) {
        let lost = self.lost.iter().position(|(other, _)| *other == node);
        self.links.extend(lost.and_then(|place| self.lost.remove(place)));
        self.links.entry(node).or_default().set_connected(true, &mut self.sink);
    }

    pub(crate) fn disconnect(&mut self, node: NodeId) {
        self.links.entry(node).and_modify(|link| link.set_connected(false, &mut self.sink));
    }

    /// A publisher that is leaving has said where its topics end.
    pub(crate) fn on_ends(&mut self, node: NodeId, ends: Vec<Position>) {
        self.links.entry(node).and_modify(|link| link.ends = ends);
    }

    /// Takes all of the node's own history, so that closing does not wait for the closing program to read.
    pub(crate) fn drain_own(&mut self) {
        self.links.entry(self.id).or_default().is_draining = true;
    }

    /// A publisher is no longer needed, or is gone. If it `may_return`, its positions are kept.
    pub(crate) fn release(&mut self, node: NodeId, may_return: bool) {
        self.links.entry(node).and_modify(|link| link.finish(&mut self.sink));
        self.disconnect(node);
        // More of what a broker has kept may be on its way.
        let is_kept = |link: &Link| (may_return && !link.is_empty()) || link.has_stream(true);
        if let Some(link) = self.links.remove(&node).filter(is_kept) {
            self.lost.push_front((node, link));
            self.lost.truncate(MAX_LOST);
        }
    }

    /// Returns whether the batch was well-formed.
    pub(crate) fn handle(&mut self, batch: Batch<'_>, now: Instant) -> bool {
        self.links
            .get_mut(&batch.publisher)
            .is_none_or(|link| link.take(batch, now, &mut self.sink).is_some())
    }

    /// A broker has kept a run of a publisher that has `left`. If that comes back, it goes on from there.
    pub(crate) fn on_kept(
        &mut self,
        (publisher, left): (NodeId, Instant),
        topic: &str,
        run: Item<'_>,
    ) {
        let is_known = self.links.contains_key(&publisher)
            || self.lost.iter().any(|(other, _)| *other == publisher);
        if !is_known && self.sink.awaits(topic, left) {
            self.lost.push_front((publisher, Link::default()));
            self.lost.truncate(MAX_LOST);
        }
        let lost = self.lost.iter_mut().find(|(other, _)| *other == publisher);
        if let Some(link) = self.links.get_mut(&publisher).or(lost.map(|(_, link)| link)) {
            link.take_kept((publisher, left), topic, run, &mut self.sink);
        }
    }

    /// Stops the queues of readers that have been far too slow since the last call from holding back.
    pub(crate) fn pass_over_slow_readers(&self) {
        self.sink.subscriptions.queues().for_each(|queue| queue.judge_reader());
    }

    /// Due after some batches. A reader that was woken for each run would take the core from the next.
    pub(crate) fn wake_readers(&mut self) {
        self.sink.awaited.drain(..).for_each(|queue| queue.wake_readers());
    }

    /// Tells new connections the filters and, with `changes`, those that have older ones. `clocks` gives
    /// the time since 1970 and the present instant.
    pub(crate) fn tell(
        &mut self,
        changes: bool,
        clocks: impl Fn() -> (Duration, Instant),
        mut say: impl FnMut(NodeId, Request),
    ) {
        let (subscriber, largest) = (self.id, self.sink.largest as u32);
        let subscriptions = &self.sink.subscriptions;
        for (&publisher, link) in &mut self.links {
            let Some(connection) = &mut link.connection else { continue };
            if connection.told.is_none_or(|told| changes && told != subscriptions.version) {
                connection.told = Some(subscriptions.version);
                let (clock, now) = clocks();
                let (filters, positions) = (subscriptions.ages(now), link.positions());
                say(
                    publisher,
                    Request::Subscribe(Subscribe {
                        subscriber,
                        publisher,
                        largest,
                        version: subscriptions.version as u32,
                        clock,
                        filters,
                        positions,
                    }),
                );
            }
        }
    }

    /// Says what else is due. Returns when more will be.
    pub(crate) fn speak(
        &mut self,
        now: Instant,
        mut say: impl FnMut(NodeId, Request),
    ) -> Option<Instant> {
        let links = self.links.iter_mut();
        links
            .filter_map(|(&node, link)| {
                link.speak(now, &mut self.sink, |request| say(node, request))
            })
            .min()
    }

    /// Lets go of the memory that a burst has left.
    pub(crate) fn trim(&self) {
        self.sink.spares.release();
    }

    pub(crate) fn close(&mut self) {
        self.sink.subscriptions.close();
        (self.links, self.lost) = Default::default();
    }

    pub(crate) fn describe(&self, figures: &mut NodeFigures) {
        let subscriptions = &self.sink.subscriptions;
        figures.dropped = subscriptions.rules.dropped.load(Ordering::Relaxed);
        for (queued, fill) in subscriptions.queues().map(|queue| queue.depth()) {
            (figures.queued, figures.fill) = (figures.queued + queued, figures.fill.max(fill));
        }
    }

    pub(crate) fn count(&self, stats: &mut NodeStats) {
        stats.publishers = self.links.values().filter(|link| link.connection.is_some()).count();
        (stats.received, stats.received_by_multicast) = (self.sink.received, self.sink.by_group);
        stats.lost = self
            .sink
            .lost
            .saturating_add(self.sink.subscriptions.rules.dropped.load(Ordering::Relaxed));
    }
}
