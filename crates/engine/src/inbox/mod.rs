//! Each peer's receive queue, all under one bound, and whose turn it is to be read.
//!
//! An inbox outlives its peer until the program has read it, and is called an orphan meanwhile. A newer
//! connection on the same endpoint may be the same publisher again, so its inbox waits for the orphan.

mod batch;
mod filter;
mod origin;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use fanwire_core::{Overflow, PeerId, PeerStats};
use fanwire_zmtp::Gap;

use crate::keys::{InboxKey, Table};
use crate::queue::{Data, Queue, Run};
use crate::role::Role;
pub use batch::ReceiveBatch;
pub use filter::Filter;
pub use origin::{Origin, RoutingId};

/// Peers that come, send and go could fill memory one inbox at a time. So once there are this many orphans,
/// and they hold this much, no peer is read until the program catches up.
const MANY_ORPHANS: usize = 16;
const MUCH_ORPHANED: usize = 16 << 20;

/// The receive queues of one socket.
#[derive(Debug)]
pub struct Inboxes {
    /// The socket's subscriptions.
    pub filter: Filter,
    /// Whether messages have to match the filter.
    pub(crate) is_filtered: bool,
    table: Table<InboxKey, Inbox>,
    /// The inboxes that have a batch to hand out, in the order of their turns.
    ready: VecDeque<InboxKey>,
    /// The most memory that all inboxes may hold, and the memory that they do.
    limit: usize,
    cost: usize,
    /// The part of `cost` that orphans hold.
    orphaned_cost: usize,
    /// The moments at which the orphans' peers left.
    orphans: BTreeSet<Moment>,
    /// The inboxes that wait for an orphan, by the moment at which their peers came.
    successors: BTreeMap<Moment, InboxKey>,
    last_moment: u64,
    /// How often the socket's owner has done its I/O.
    polls: u64,
    received_bytes: u64,
}

/// An endpoint's identifier, and a count that orders the arrivals and departures of its peers.
type Moment = (u64, u64);

#[derive(Debug)]
struct Inbox {
    peer: PeerId,
    origin: Option<Arc<Origin>>,
    endpoint: u64,
    queue: Queue,
    /// Whether its messages have been matched against the subscriptions already.
    is_matched: bool,
    /// Whether it is ready, has a batch out, or waits for an orphan.
    is_busy: bool,
    /// When its peer left.
    orphaned: Option<Moment>,
    received: u64,
    /// The number of messages in the batch that is out.
    handed_out: u64,
    /// The last poll after which a batch was handed out, and the messages that had been read before that poll.
    read_before_poll: (u64, u64),
    lost: u64,
    unknown_gaps: u64,
}

impl Inboxes {
    pub(crate) fn new(limit: usize, role: Role) -> Self {
        Self {
            filter: Filter::new(role.matches_exactly()),
            is_filtered: role.subscribes(),
            table: Table::default(),
            ready: VecDeque::new(),
            limit,
            cost: 0,
            orphaned_cost: 0,
            orphans: BTreeSet::new(),
            successors: BTreeMap::new(),
            last_moment: 0,
            polls: 0,
            received_bytes: 0,
        }
    }

    /// Adds messages to an inbox.
    pub fn push(&mut self, key: InboxKey, run: Run<'_>) {
        let inbox = &mut self.table[key];
        let before = inbox.queue.cost();
        inbox.received += run.messages as u64;
        inbox.queue.push(run, |topic| self.filter.longest_match(topic));
        self.received_bytes += run.bytes.len() as u64;
        self.after_change(key, before);
    }

    /// Notes that messages are missing at the end of an inbox.
    pub fn push_gap(&mut self, key: InboxKey, gap: Gap) {
        let inbox = &mut self.table[key];
        inbox.lost = inbox.lost.saturating_add(gap.count().unwrap_or(0));
        inbox.unknown_gaps += u64::from(gap.count().is_none());
        self.change(key, |queue| queue.push_gap(gap));
    }

    /// Notes that an inbox's peer has left. The inbox goes once it has been read.
    pub fn orphan(&mut self, key: InboxKey) {
        let left = self.next_moment(self.table[key].endpoint);
        self.table[key].orphaned = Some(left);
        self.orphans.insert(left);
        self.orphaned_cost += self.queue(key).cost() + size_of::<Inbox>();
        if !self.table[key].is_busy {
            self.release(key);
        }
    }

    /// Whether an inbox's peer should no longer be read. A peer with nothing queued is read regardless of the
    /// bound, so that a flood from another cannot starve it.
    pub fn is_full(&self, key: InboxKey) -> bool {
        let queue = self.queue(key);
        let has_no_room = (self.cost >= self.limit || queue.room_in_messages() == 0)
            && queue.policy() == Overflow::Block
            && queue.messages() > 0;
        let orphans_hold_too_much = self.orphans.len() >= MANY_ORPHANS
            && self.orphaned_cost >= self.limit.max(MUCH_ORPHANED);
        has_no_room || orphans_hold_too_much
    }

    /// The queue of an inbox.
    pub fn queue(&self, key: InboxKey) -> &Queue {
        &self.table[key].queue
    }

    /// The messages that an inbox has dropped, or has been told are missing.
    pub fn lost(&self, key: InboxKey) -> u64 {
        self.table[key].lost.saturating_add(self.queue(key).dropped())
    }

    /// Adds an inbox's counters to its peer's.
    pub fn count_into(&self, key: InboxKey, stats: &mut PeerStats) {
        let inbox = &self.table[key];
        stats.received += inbox.received;
        stats.lost = stats.lost.saturating_add(self.lost(key));
        stats.unknown_gaps += inbox.unknown_gaps;
        stats.queued_messages += inbox.queue.messages() as u64;
        stats.queued_bytes += inbox.queue.cost() as u64;
    }

    /// Whether some inbox has a batch to hand out.
    #[inline]
    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// The bytes of all messages that have arrived so far.
    pub fn received_bytes(&self) -> u64 {
        self.received_bytes
    }

    /// Notes that the socket's owner is about to do the I/O that is ready.
    pub fn note_poll(&mut self) {
        self.polls += 1;
    }

    /// Takes back a batch that the caller has finished with.
    pub fn return_batch(&mut self, batch: ReceiveBatch) {
        if let Some(key) = batch.inbox {
            self.release(key);
        }
    }

    /// Removes from a batch the messages that the subscriptions do not match.
    pub fn filter_batch(&self, batch: &mut ReceiveBatch) {
        let mut kept = Vec::new();
        if self.is_filtered
            && let Some(messages) = self.filter.sift(&batch.frames[batch.read..], &mut kept)
        {
            batch.messages = messages;
            batch.pinned = kept.capacity();
            batch.read = 0;
            batch.frames = kept.into();
        }
    }

    /// Makes the inbox of a new peer. With `is_matched`, the peer sends only what the socket has subscribed to.
    pub(crate) fn open(
        &mut self,
        peer: PeerId,
        endpoint: u64,
        queue: Queue,
        is_matched: bool,
    ) -> InboxKey {
        let arrival = self.next_moment(endpoint);
        let has_to_wait = self.orphans.range((endpoint, 0)..arrival).next().is_some();
        let key = self.table.insert(Inbox {
            peer,
            origin: None,
            endpoint,
            queue,
            is_matched,
            is_busy: has_to_wait,
            orphaned: None,
            received: 0,
            handed_out: 0,
            read_before_poll: (self.polls, 0),
            lost: 0,
            unknown_gaps: 0,
        });
        if has_to_wait {
            self.successors.insert(arrival, key);
        }
        key
    }

    pub(crate) fn set_origin(&mut self, key: InboxKey, origin: Origin) {
        self.table[key].origin = Some(Arc::new(origin));
    }

    /// Has every queue [follow](Queue::follow) `model`.
    pub(crate) fn follow(&mut self, model: &Queue) {
        for (_, inbox) in self.table.iter_mut() {
            inbox.queue.follow(model);
        }
    }

    /// Whether the program has yet to read some of an inbox, or of an orphan before it.
    pub(crate) fn is_busy(&self, key: InboxKey) -> bool {
        self.table[key].is_busy
    }

    /// Adds a gap to each inbox of an endpoint that the program has not finished reading.
    pub(crate) fn push_gap_behind_unread(&mut self, endpoint: u64, gap: Gap) {
        for key in self.table.keys_where(|inbox| inbox.endpoint == endpoint && inbox.is_busy) {
            self.push_gap(key, gap);
        }
    }

    /// Drops all that has come through an endpoint, and marks the batches that are out as unwanted.
    pub(crate) fn discard(&mut self, endpoint: u64) {
        for key in self.table.keys_where(|inbox| inbox.endpoint == endpoint) {
            if let Some(origin) = &self.table[key].origin {
                origin.discard();
            }
            self.change(key, Queue::clear);
        }
    }

    /// Drops all messages, except those in the batches that are out.
    pub(crate) fn clear(&mut self) {
        if self.cost > 0 {
            for key in self.table.keys_where(|_| true) {
                self.change(key, Queue::clear);
            }
        }
    }

    /// Hands out the next messages of the inbox whose turn it is.
    pub(crate) fn next_batch(&mut self) -> Option<ReceiveBatch> {
        loop {
            let key = self.ready.pop_front()?;
            let mut batch = self.take_batch(key);
            if self.is_filtered && (!self.table[key].is_matched || self.filter.has_shrunk()) {
                self.filter_batch(&mut batch);
            }
            if !batch.is_spent() {
                return Some(batch);
            }
            self.release(key);
        }
    }

    /// The number of an inbox's messages that the program is certainly done with, or that were dropped.
    pub(crate) fn read(&self, key: InboxKey) -> u64 {
        let inbox = &self.table[key];
        inbox.received.saturating_sub(inbox.handed_out + inbox.queue.messages() as u64)
    }

    /// Like [`Self::read`], as it was when the owner last did the socket's I/O.
    pub(crate) fn read_before_poll(&self, key: InboxKey) -> u64 {
        match self.table[key].read_before_poll {
            (poll, read) if poll == self.polls => read,
            _ => self.read(key),
        }
    }

    fn take_batch(&mut self, key: InboxKey) -> ReceiveBatch {
        self.table[key].read_before_poll = (self.polls, self.read_before_poll(key));
        let entry = self.change(key, Queue::pop_for_reader);
        let inbox = &mut self.table[key];
        let mut batch = ReceiveBatch {
            inbox: Some(key),
            peer: inbox.peer,
            origin: inbox.origin.clone(),
            ..ReceiveBatch::default()
        };
        if let Some(entry) = entry
            && let Data::Frames(frames) = entry.data
        {
            batch.gaps = entry.gaps;
            batch.frames = frames;
            batch.messages = entry.messages;
            batch.pinned = entry.cost;
        }
        inbox.handed_out = batch.messages as u64;
        batch
    }

    /// Lets an inbox hand out its next batch, or removes it if it is an empty orphan.
    fn release(&mut self, key: InboxKey) {
        let inbox = &mut self.table[key];
        inbox.is_busy = false;
        inbox.handed_out = 0;
        match inbox.orphaned {
            Some(left) if inbox.queue.is_empty() => self.remove(key, left),
            _ => self.change(key, |_| ()),
        }
    }

    fn change<T>(&mut self, key: InboxKey, change: impl FnOnce(&mut Queue) -> T) -> T {
        let queue = &mut self.table[key].queue;
        let before = queue.cost();
        let result = change(queue);
        self.after_change(key, before);
        result
    }

    /// Keeps the sums and the ready list true, given the memory that a queue held `before` it changed.
    fn after_change(&mut self, key: InboxKey, before: usize) {
        let inbox = &mut self.table[key];
        self.cost = self.cost + inbox.queue.cost() - before;
        if inbox.orphaned.is_some() {
            self.orphaned_cost = self.orphaned_cost + inbox.queue.cost() - before;
        }
        if !inbox.is_busy && !inbox.queue.is_empty() {
            inbox.is_busy = true;
            self.ready.push_back(key);
        }
    }

    /// Removes an orphan that has been read, and releases the inboxes that waited only for it.
    fn remove(&mut self, key: InboxKey, left: Moment) {
        let (mut spent, endpoint) = (vec![(key, left)], left.0);
        while let Some((key, left)) = spent.pop() {
            self.table.remove(key);
            self.orphans.remove(&left);
            self.orphaned_cost -= size_of::<Inbox>();
            let last = (endpoint, u64::MAX);
            let oldest = self.orphans.range((endpoint, 0)..last).next().copied().unwrap_or(last);
            let released = self.successors.extract_if((endpoint, 0)..oldest, |_, _| true);
            for (_, key) in Vec::from_iter(released) {
                match self.table[key].orphaned.filter(|_| self.queue(key).is_empty()) {
                    Some(left) => spent.push((key, left)),
                    None => self.release(key),
                }
            }
        }
    }

    fn next_moment(&mut self, endpoint: u64) -> Moment {
        self.last_moment += 1;
        (endpoint, self.last_moment)
    }
}
