//! What waits for one receiver or callback. Whatever it drops becomes a gap.

use std::mem;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};

use super::backlog::Backlog;
use super::chain::{Chain, Spares};
use super::snapshot::Snapshot;
use super::{Block, Blocks};
use crate::protocol::MAX_WINDOW;
use crate::spool::LargeSizes;
use crate::{Policy, QueueConfig, TopicFilter};

/// Up to so many messages are searched one by one for those of a new receiver. More are first
/// sorted by topic, so that making many receivers does not search them all for each.
const SEARCHED: usize = 1024;
/// Kept values come on top of a queue's size, up to this much. Any more count like other messages.
const MAX_SNAPSHOT: usize = 1 << 30;

/// What all queues of a node share with the thread that fills them.
#[derive(Debug)]
pub(crate) struct Producer {
    /// It is woken when a full queue has room again, or a queue loses its reader.
    waker: Waker,
    dropped: AtomicU64,
    /// The numbers of the queues that have lost their readers.
    abandoned: Mutex<Vec<usize>>,
}

#[derive(Debug)]
pub(crate) struct Queue {
    state: Mutex<State>,
    config: QueueConfig,
    number: usize,
    producer: Arc<Producer>,
}

#[derive(Debug, Default)]
struct State {
    snapshot: Snapshot,
    /// Kept values have gone among the other messages, and those that follow must not overtake
    /// them.
    has_overflowed: bool,
    /// What has been sorted by topic. It is older than all that has not.
    backlog: Backlog,
    arrivals: Chain,
    large: LargeSizes,
    spares: Spares,
    /// What has been read since the reader was last judged, if the queue was more than half full
    /// then.
    read: Option<usize>,
    /// The reader is too slow to be waited for, until it has read all.
    may_drop: bool,
    /// The readers that wait, each by its number.
    waiting: Vec<(u64, Waker)>,
    /// The supplier knows that it has to wake them.
    owes_wake: bool,
    is_closed: bool,
}

/// What a queue asks of its supplier.
#[derive(Debug, Default)]
pub(crate) struct Pushed {
    /// To hold back.
    pub(crate) is_full: bool,
    /// To call [`Queue::wake_readers`], once it has pushed all that it has at hand.
    pub(crate) is_awaited: bool,
}

/// How much a reader asks for.
#[derive(Debug, Clone, Copy)]
pub(super) struct ReadSize {
    pub(super) messages: usize,
    /// With more messages waiting than this, the reader is behind and its topics take turns.
    pub(super) behind_at: usize,
}

impl Producer {
    pub(crate) fn new(waker: Waker) -> Arc<Self> {
        Arc::new(Self { waker, dropped: 0.into(), abandoned: Mutex::default() })
    }

    /// The messages that the queues have dropped.
    pub(crate) fn dropped(&self) -> u64 {
        self.dropped.load(Ordering::Relaxed)
    }

    pub(crate) fn take_abandoned(&self) -> Vec<usize> {
        mem::take(&mut lock(&self.abandoned))
    }
}

impl Queue {
    pub(crate) fn new(number: usize, config: QueueConfig, producer: &Arc<Producer>) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), config, number, producer: Arc::clone(producer) })
    }

    /// Takes all entries of the blocks.
    pub(crate) fn push(&self, Blocks { kept, live }: &mut Blocks) -> Pushed {
        let state = &mut *lock(&self.state);
        if state.is_closed {
            kept.clear();
            live.clear();
            return Pushed::default();
        }
        state.has_overflowed = (state.has_overflowed && state.cost() > 0)
            || state.snapshot.cost() + kept.cost() > MAX_SNAPSHOT.max(self.config.bytes);
        if state.has_overflowed {
            state.add(kept, self.config.policy);
        }
        state.snapshot.push(kept, &mut state.spares);
        state.add(live, self.config.policy);
        let size = self.config.bytes;
        if !self.blocks(state)
            && state.cost() > size
            && state.cost() > size + state.large.allowance(0)
        {
            state.sort();
            state.backlog.trim(size, &mut state.large);
        }
        if let dropped @ 1.. = mem::take(&mut state.backlog.dropped) {
            self.producer.dropped.fetch_add(dropped, Ordering::Relaxed);
        }
        let is_awaited = !state.waiting.is_empty() && !mem::replace(&mut state.owes_wake, true);
        Pushed { is_full: self.holds_back(state), is_awaited }
    }

    pub(crate) fn wake_readers(&self) {
        wake(lock(&self.state));
    }

    /// Whether its publishers are to hold back.
    pub(crate) fn is_full(&self) -> bool {
        self.config.policy == Policy::Block && self.holds_back(&lock(&self.state))
    }

    pub(crate) fn policy(&self) -> Policy {
        self.config.policy
    }

    /// Whether its reader has enough kept values for now.
    pub(crate) fn has_kept_backlog(&self) -> bool {
        self.has_enough_kept(&lock(&self.state))
    }

    /// Lets it drop messages if it has stayed more than half full, and half of it has not been
    /// read, since the last call.
    pub(crate) fn check_reader_speed(&self) {
        let (mut state, half) = (lock(&self.state), self.config.bytes / 2);
        let is_crowded = state.cost() >= half;
        let read = mem::replace(&mut state.read, is_crowded.then_some(0));
        state.may_drop |= is_crowded && read.is_some_and(|read| read < half);
    }

    /// Takes out the topics that `filter` asks for and that are `chosen`.
    pub(crate) fn extract(&self, filter: &TopicFilter, chosen: impl Fn(&str) -> bool) -> Blocks {
        let state = &mut *lock(&self.state);
        let mut kept = Block::default();
        let mut taken = Block::default();
        state.snapshot.extract(filter, &chosen, &mut kept);
        if state.arrivals.messages() > SEARCHED {
            state.sort();
        }
        state.backlog.extract(filter, &chosen, &mut taken);
        let mut rest = Block::default();
        let mut divide = |block: &mut Block| {
            while let Some((_, topic)) = block.peek() {
                let to =
                    if filter.matches(topic) && chosen(topic) { &mut taken } else { &mut rest };
                block.move_to(to, block.next_run().0);
            }
        };
        while state.arrivals.read(&mut divide).is_some() {}
        if !rest.is_empty() {
            state.arrivals.push_front(rest);
        }
        taken.large_sizes().for_each(|size| state.large.remove(size));
        Blocks { kept, live: taken }
    }

    /// Has what waits of some topics read before the kept values that are yet to come.
    pub(crate) fn put_first(&self, filter: &TopicFilter, chosen: impl Fn(&str) -> bool) {
        let Blocks { mut kept, mut live } = self.extract(filter, chosen);
        kept.append(&mut live);
        let state = &mut *lock(&self.state);
        state.snapshot.push(&mut kept, &mut state.spares);
    }

    /// Takes no more. What it has can still be read.
    pub(crate) fn close(&self) {
        let mut state = lock(&self.state);
        state.is_closed = true;
        wake(state);
    }

    pub(crate) fn is_closed(&self) -> bool {
        lock(&self.state).is_closed
    }

    /// The messages that wait, and how full that makes it in percent.
    pub(crate) fn depth(&self) -> (u64, u64) {
        let state = lock(&self.state);
        let messages =
            state.snapshot.messages() + state.arrivals.messages() + state.backlog.messages();
        (messages as u64, (100 * state.cost() / self.config.bytes) as u64)
    }

    /// Lets go of the memory that a burst has left.
    pub(crate) fn release_spares(&self) {
        let mut state = lock(&self.state);
        state.spares = Spares::default();
        if state.backlog.is_empty() {
            state.backlog = Backlog::default();
        }
    }

    /// Fills the empty block `into`. Returns false once the queue is closed and empty. While there
    /// is nothing, the `waker` is noted under the reader's number.
    pub(super) fn poll(
        &self,
        into: &mut Block,
        read_size: ReadSize,
        (reader, waker): (u64, Option<&Waker>),
    ) -> Poll<bool> {
        let mut state = lock(&self.state);
        let (was_full, had_kept_backlog) = (self.holds_back(&state), self.has_enough_kept(&state));
        state.take(into, read_size, self.config.policy);
        let has_room_again = (was_full && !self.holds_back(&state))
            || (had_kept_backlog && !self.has_enough_kept(&state));
        let (earlier, is_pending) = (state.withdraw(reader), into.is_empty() && !state.is_closed);
        if is_pending && let Some(waker) = waker {
            state.waiting.push((reader, waker.clone()));
        }
        // Dropping a waker can drop its task, and with that a receiver.
        drop((state, earlier));
        if has_room_again {
            self.producer.waker.wake_by_ref();
        }
        if is_pending { Poll::Pending } else { Poll::Ready(!into.is_empty()) }
    }

    /// A reader that shares the queue with others is gone, and returns what it has not read.
    pub(super) fn leave(&self, reader: u64, unread: Block) {
        let mut state = lock(&self.state);
        let earlier = state.withdraw(reader);
        if !unread.is_empty() {
            state.snapshot.push_front(unread);
        }
        wake(state);
        drop(earlier);
    }

    /// Closes it for want of a reader, and tells the supplier.
    pub(super) fn abandon(&self) {
        let mut state = lock(&self.state);
        let unread = mem::replace(&mut *state, State { is_closed: true, ..State::default() });
        drop((state, unread));
        lock(&self.producer.abandoned).push(self.number);
        self.producer.waker.wake_by_ref();
    }

    fn blocks(&self, state: &State) -> bool {
        self.config.policy == Policy::Block && !state.may_drop
    }

    fn holds_back(&self, state: &State) -> bool {
        // What is on its way still comes, and small messages take twice the room here that they do
        // there.
        let nearly_full = self.config.bytes - (self.config.bytes / 2).min(2 * MAX_WINDOW as usize);
        self.blocks(state) && !state.is_closed && state.cost() >= nearly_full
    }

    fn has_enough_kept(&self, state: &State) -> bool {
        !state.is_closed && state.snapshot.cost() > self.config.bytes / 2
    }
}

impl State {
    fn cost(&self) -> usize {
        self.arrivals.cost() + self.backlog.cost()
    }

    fn add(&mut self, block: &mut Block, policy: Policy) {
        if block.is_empty() {
            return;
        }
        block.large_sizes().for_each(|size| self.large.add(size));
        if policy == Policy::LatestPerTopic {
            self.sort();
            self.backlog.conflate(block, &mut self.large);
            block.clear();
        } else {
            self.arrivals.push(block, &mut self.spares);
        }
    }

    fn sort(&mut self) {
        while self.arrivals.read(|block| self.backlog.sort_in(block)).is_some() {}
    }

    fn take(&mut self, into: &mut Block, read_size: ReadSize, policy: Policy) {
        self.snapshot.take(into, read_size.messages, &mut self.spares);
        if !into.is_empty() {
            self.read = self.read.map(|read| read + into.cost());
            return;
        }
        let is_behind = !self.backlog.is_empty() || self.arrivals.messages() > read_size.behind_at;
        // A queue that blocks keeps the order of arrival.
        if is_behind && policy != Policy::Block {
            self.sort();
        }
        // A message that the reader has taken can no longer be replaced by a newer one.
        let most = if policy == Policy::LatestPerTopic { 1 } else { read_size.messages };
        self.backlog.take(into, most);
        if into.is_empty() {
            self.arrivals.take(into, most, &mut self.spares);
        }
        into.large_sizes().for_each(|size| self.large.remove(size));
        self.read = self.read.map(|read| read + into.cost());
        self.may_drop &= self.cost() > 0;
    }

    fn withdraw(&mut self, reader: u64) -> Option<Waker> {
        let place = self.waiting.iter().position(|&(other, _)| other == reader)?;
        Some(self.waiting.swap_remove(place).1)
    }
}

/// Wakes the waiting readers after releasing the lock. Waking a task can drop it, and with it a
/// reader that takes the lock again.
fn wake(mut state: MutexGuard<'_, State>) {
    state.owes_wake = false;
    let waiting: smallvec::SmallVec<[_; 2]> = state.waiting.drain(..).collect();
    drop(state);
    waiting.into_iter().for_each(|(_, waker)| waker.wake());
}

/// No code of the program's runs under these locks, so its panics cannot poison them.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
