//! Each peer's receive queue, under one bound, and whose turn it is.
//!
//! An inbox outlives its peer until the program has read it. A newer connection on the same
//! endpoint may be the same publisher again, so it waits until then.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use fanwire_zmtp::Gap;
use slab::Slab;

use super::{Filter, Lane};
use crate::engine::Io;
use crate::message::Origin;
use crate::queue::{Data, Queue, Run};
use crate::{Overflow, PeerId, PeerStats};

/// Peers that come, send and go could fill memory one inbox at a time. Past both of these, nobody
/// is read until the program catches up.
const CHOKING_ORPHANS: usize = 16;
const CHOKING_COST: usize = 16 << 20;

#[derive(Debug)]
pub(in crate::engine) struct Inboxes {
    slots: Slab<Inbox>,
    /// Those with something to lend.
    ready: VecDeque<usize>,
    limit: usize,
    cost: usize,
    /// The part of `cost` that belongs to peers that have left.
    orphaned_cost: usize,
    /// By endpoint and the time of leaving.
    orphans: BTreeSet<Stamp>,
    /// Those that wait for an orphan, by endpoint and the time of arrival.
    successors: BTreeMap<Stamp, usize>,
    clock: u64,
    /// How often the owner has looked at the socket.
    pub(super) looks: u64,
    /// The bytes of all messages so far.
    pub(super) intake: u64,
    io: Arc<Io>,
}

/// An endpoint's identifier, and a count that orders events.
type Stamp = (u64, u64);

#[derive(Debug)]
struct Inbox {
    peer: PeerId,
    origin: Option<Arc<Origin>>,
    endpoint: u64,
    queue: Queue,
    /// Whether its messages have been matched against the subscriptions already.
    filtered: bool,
    /// It is ready, lent, or waiting for an orphan.
    engaged: bool,
    orphaned: Option<Stamp>,
    received: u64,
    /// The messages in the lane that is out.
    lent: u64,
    /// The last look after which a lane was lent, and the messages that had been read before that look.
    read_before: (u64, u64),
    lost: u64,
    unknown_gaps: u64,
}

impl Inboxes {
    pub(in crate::engine) fn new(limit: usize, io: Arc<Io>) -> Self {
        let (orphans, successors) = Default::default();
        Self {
            slots: Slab::new(),
            ready: VecDeque::new(),
            limit,
            cost: 0,
            orphaned_cost: 0,
            orphans,
            successors,
            clock: 0,
            looks: 0,
            intake: 0,
            io,
        }
    }

    pub(in crate::engine) fn open(
        &mut self,
        peer: PeerId,
        endpoint: u64,
        queue: Queue,
        filtered: bool,
    ) -> usize {
        let arrival = self.stamp(endpoint);
        let engaged = self.orphans.range((endpoint, 0)..arrival).next().is_some();
        let inbox = Inbox {
            peer,
            origin: None,
            endpoint,
            queue,
            filtered,
            engaged,
            orphaned: None,
            received: 0,
            lent: 0,
            read_before: (self.looks, 0),
            lost: 0,
            unknown_gaps: 0,
        };
        let key = self.slots.insert(inbox);
        if engaged {
            self.successors.insert(arrival, key);
        }
        key
    }

    pub(in crate::engine) fn set_origin(&mut self, key: usize, origin: Origin) {
        self.slots[key].origin = Some(Arc::new(origin));
    }

    pub(in crate::engine) fn queue(&self, key: usize) -> &Queue {
        &self.slots[key].queue
    }

    /// Has every queue [follow](Queue::follow) `model`.
    pub(in crate::engine) fn follow(&mut self, model: &Queue) {
        self.slots.iter_mut().for_each(|(_, inbox)| inbox.queue.follow(model));
    }

    /// Whether to stop reading its peer. One with nothing queued is read regardless, so that a
    /// flood from another cannot starve it.
    pub(in crate::engine) fn is_full(&self, key: usize) -> bool {
        let queue = self.queue(key);
        let crowded = (self.cost >= self.limit || queue.slots() == 0)
            && queue.policy() == Overflow::Block
            && queue.messages() > 0;
        let choked = self.orphans.len() >= CHOKING_ORPHANS
            && self.orphaned_cost >= self.limit.max(CHOKING_COST);
        crowded || choked
    }

    /// Whether the program has yet to read some of it, or of an orphan before it.
    pub(super) fn is_engaged(&self, key: usize) -> bool {
        self.slots[key].engaged
    }

    pub(super) fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub(in crate::engine) fn push(&mut self, key: usize, run: Run<'_>, filter: &Filter) {
        self.slots[key].received += run.messages as u64;
        self.intake += run.bytes.len() as u64;
        self.change(key, |queue| queue.push(run, |topic| filter.longest_match(topic)));
    }

    pub(in crate::engine) fn push_gap(&mut self, key: usize, gap: Gap) {
        let inbox = &mut self.slots[key];
        inbox.lost = inbox.lost.saturating_add(gap.count().unwrap_or(0));
        inbox.unknown_gaps += u64::from(gap.count().is_none());
        self.change(key, |queue| queue.push_gap(gap));
    }

    /// Its peer has left.
    pub(in crate::engine) fn orphan(&mut self, key: usize) {
        let leaving = self.stamp(self.slots[key].endpoint);
        self.slots[key].orphaned = Some(leaving);
        self.orphans.insert(leaving);
        self.orphaned_cost += self.queue(key).cost() + size_of::<Inbox>();
        if !self.slots[key].engaged {
            self.give_back(key);
        }
    }

    /// Drops all that has come through an endpoint, and marks what is on loan.
    pub(in crate::engine) fn discard(&mut self, endpoint: u64) {
        let found = self.slots.iter().filter(|(_, inbox)| inbox.endpoint == endpoint);
        for key in found.map(|(key, _)| key).collect::<Vec<_>>() {
            self.slots[key].origin.iter().for_each(|origin| origin.discard());
            self.change(key, |queue| while queue.pop(usize::MAX).is_some() {});
        }
    }

    /// Drops all messages that are not on loan.
    pub(super) fn clear(&mut self) {
        if self.cost == 0 {
            return;
        }
        for key in self.slots.iter().map(|(key, _)| key).collect::<Vec<_>>() {
            self.change(key, |queue| while queue.pop(usize::MAX).is_some() {});
        }
    }

    /// The next peer's next messages, and whether they are known to have matched.
    pub(super) fn lend(&mut self) -> Option<(Lane, bool)> {
        let Some(key) = self.ready.pop_front() else {
            self.io.news.store(false, Ordering::Relaxed);
            return None;
        };
        self.slots[key].read_before = (self.looks, self.read_before_look(key));
        let entry = self.change(key, |queue| {
            queue.pop(if queue.is_fresh() { queue.batch() } else { usize::MAX })
        });
        let inbox = &mut self.slots[key];
        inbox.lent = entry.as_ref().map_or(0, |entry| entry.messages as u64);
        let mut lane = Lane {
            inbox: Some(key),
            peer: inbox.peer,
            origin: inbox.origin.clone(),
            ..Lane::default()
        };
        if let Some(entry) = entry
            && let Data::Frames(frames) = entry.data
        {
            lane = Lane {
                gaps: entry.gaps,
                frames,
                messages: entry.messages,
                pinned: entry.cost,
                ..lane
            };
        }
        Some((lane, inbox.filtered))
    }

    pub(super) fn give_back(&mut self, key: usize) {
        let inbox = &mut self.slots[key];
        (inbox.engaged, inbox.lent) = (false, 0);
        match inbox.orphaned {
            Some(leaving) if inbox.queue.is_empty() => self.remove(key, leaving),
            _ => self.change(key, |_| ()),
        }
    }

    /// The messages that the program is certainly done with, or that were dropped.
    pub(super) fn read(&self, key: usize) -> u64 {
        let inbox = &self.slots[key];
        inbox.received.saturating_sub(inbox.lent + inbox.queue.messages() as u64)
    }

    /// Like [`Self::read`], as it was when the owner last looked at the socket.
    pub(super) fn read_before_look(&self, key: usize) -> u64 {
        match self.slots[key].read_before {
            (look, read) if look == self.looks => read,
            _ => self.read(key),
        }
    }

    pub(in crate::engine) fn lost(&self, key: usize) -> u64 {
        self.slots[key].lost.saturating_add(self.queue(key).dropped())
    }

    pub(in crate::engine) fn count_into(&self, key: usize, stats: &mut PeerStats) {
        let inbox = &self.slots[key];
        stats.received += inbox.received;
        stats.lost = stats.lost.saturating_add(self.lost(key));
        stats.unknown_gaps += inbox.unknown_gaps;
        stats.queued_messages += inbox.queue.messages() as u64;
        stats.queued_bytes += inbox.queue.cost() as u64;
    }

    /// Changes a queue, and keeps the sums and the ready list true.
    fn change<T>(&mut self, key: usize, change: impl FnOnce(&mut Queue) -> T) -> T {
        let inbox = &mut self.slots[key];
        let before = inbox.queue.cost();
        let result = change(&mut inbox.queue);
        self.cost = self.cost + inbox.queue.cost() - before;
        if inbox.orphaned.is_some() {
            self.orphaned_cost = self.orphaned_cost + inbox.queue.cost() - before;
        }
        if !inbox.engaged && !inbox.queue.is_empty() {
            inbox.engaged = true;
            self.ready.push_back(key);
            self.io.news.store(true, Ordering::Relaxed);
        }
        result
    }

    fn remove(&mut self, key: usize, leaving: Stamp) {
        let (mut spent, endpoint) = (vec![(key, leaving)], leaving.0);
        while let Some((key, leaving)) = spent.pop() {
            self.slots.remove(key);
            self.orphans.remove(&leaving);
            self.orphaned_cost -= size_of::<Inbox>();
            let last = (endpoint, u64::MAX);
            let oldest = self.orphans.range((endpoint, 0)..last).next().copied().unwrap_or(last);
            for (_, key) in
                self.successors.extract_if((endpoint, 0)..oldest, |_, _| true).collect::<Vec<_>>()
            {
                match self.slots[key].orphaned.filter(|_| self.queue(key).is_empty()) {
                    Some(leaving) => spent.push((key, leaving)),
                    None => self.give_back(key),
                }
            }
        }
    }

    fn stamp(&mut self, endpoint: u64) -> Stamp {
        self.clock += 1;
        (endpoint, self.clock)
    }
}
