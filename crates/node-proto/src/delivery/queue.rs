//! The queue of one receiver or callback. Whatever the queue drops becomes a gap.

use std::mem;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use fanwire_core::notify::{Listener, Notifier};

use super::backlog::Backlog;
use super::chain::{Chain, Spares};
use super::snapshot::Snapshot;
use super::{Block, Blocks};
use crate::protocol::MAX_WINDOW;
use crate::spool::LargeSizes;
use crate::{Policy, QueueConfig, TopicFilter};

/// When a new receiver takes its topics from a queue, up to this many messages are searched one by
/// one. A longer queue is first sorted by topic, so that making many receivers does not search all
/// of it for each.
const SEARCHED: usize = 1024;
/// Kept values may take this much on top of a queue's size. Any beyond that count like other
/// messages.
const MAX_SNAPSHOT: usize = 1 << 30;

/// The state that all queues of a node share with the thread that fills them.
#[derive(Debug)]
pub(crate) struct Producer {
    /// Wakes that thread when a full queue has room again, or when a queue loses its reader.
    waker: Waker,
    dropped: AtomicU64,
    /// The numbers of the queues that have lost their readers.
    abandoned: Mutex<Vec<usize>>,
}

#[derive(Debug)]
pub(crate) struct Queue {
    state: Mutex<State>,
    /// Notified when there is something to read, and when the queue is closed.
    readable: Notifier,
    config: QueueConfig,
    number: usize,
    producer: Arc<Producer>,
}

#[derive(Debug, Default)]
struct State {
    snapshot: Snapshot,
    /// Kept values have been put among the other messages for lack of room. Later ones go there
    /// too, so that they do not overtake.
    has_overflowed: bool,
    /// The messages that have been sorted by topic. They are older than all `arrivals`.
    backlog: Backlog,
    arrivals: Chain,
    large: LargeSizes,
    spares: Spares,
    /// The most bytes that have waited since [`Queue::tidy`].
    peak: usize,
    /// The bytes that have been read since the last check of the reader's speed, if the queue was
    /// more than half full then.
    read: Option<usize>,
    /// The reader is too slow to be waited for, so a blocking queue drops messages until it has
    /// been emptied.
    may_drop: bool,
    /// A reader has found the queue empty, and the producer has not been told to wake it.
    is_awaited: bool,
    is_closed: bool,
}

/// What a queue asks of its producer after a push.
#[derive(Debug, Default)]
pub(crate) struct Pushed {
    /// The producer must hold back the publishers.
    pub(crate) is_full: bool,
    /// The producer must call [`Queue::wake_readers`], once it has pushed all that it has at hand.
    pub(crate) is_awaited: bool,
}

/// What a reader has found in the queue.
#[derive(Debug)]
pub(super) enum Taken {
    Entries,
    /// The queue is closed and empty.
    End,
    /// The queue is empty for now. The listener is notified when that changes.
    Nothing(Option<Listener>),
}

/// How many messages a reader takes at once.
#[derive(Debug, Clone, Copy)]
pub(super) struct ReadSize {
    pub(super) messages: usize,
    /// If more messages than this are waiting, the reader is behind and its topics take turns.
    pub(super) behind_at: usize,
}

impl Producer {
    pub(crate) fn new(waker: Waker) -> Arc<Self> {
        Arc::new(Self { waker, dropped: 0.into(), abandoned: Mutex::default() })
    }

    /// Returns the number of messages that the queues have dropped.
    pub(crate) fn dropped(&self) -> u64 {
        self.dropped.load(Ordering::Relaxed)
    }

    pub(crate) fn take_abandoned(&self) -> Vec<usize> {
        mem::take(&mut lock(&self.abandoned))
    }
}

impl Queue {
    pub(crate) fn new(number: usize, config: QueueConfig, producer: &Arc<Producer>) -> Arc<Self> {
        let producer = Arc::clone(producer);
        Arc::new(Self {
            state: Mutex::default(),
            readable: Notifier::default(),
            config,
            number,
            producer,
        })
    }

    /// Moves all entries of the blocks into the queue.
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
        state.peak = state.peak.max(state.cost() + state.snapshot.cost());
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
        Pushed { is_full: self.holds_back(state), is_awaited: mem::take(&mut state.is_awaited) }
    }

    pub(crate) fn wake_readers(&self) {
        self.readable.notify_all();
    }

    /// Whether the queue's publishers must be held back.
    pub(crate) fn is_full(&self) -> bool {
        self.config.policy == Policy::Block && self.holds_back(&lock(&self.state))
    }

    pub(crate) fn policy(&self) -> Policy {
        self.config.policy
    }

    /// Whether so many kept values are waiting that no more should be fetched for now.
    pub(crate) fn has_kept_backlog(&self) -> bool {
        self.has_enough_kept(&lock(&self.state))
    }

    /// Lets a blocking queue drop messages if its reader is far too slow. That is so if the queue
    /// was more than half full at the last call and still is, and less than half of its size has
    /// been read since.
    pub(crate) fn check_reader_speed(&self) {
        let mut state = lock(&self.state);
        let half = self.config.bytes / 2;
        let is_half_full = state.cost() >= half;
        let read = mem::replace(&mut state.read, is_half_full.then_some(0));
        state.may_drop |= is_half_full && read.is_some_and(|read| read < half);
    }

    /// Takes out the topics that `filter` matches and that are `chosen`.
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
        for size in taken.large_sizes() {
            state.large.remove(size);
        }
        Blocks { kept, live: taken }
    }

    /// Moves the waiting messages of some topics ahead of any kept values that arrive later.
    pub(crate) fn put_first(&self, filter: &TopicFilter, chosen: impl Fn(&str) -> bool) {
        let Blocks { mut kept, mut live } = self.extract(filter, chosen);
        kept.append(&mut live);
        let state = &mut *lock(&self.state);
        state.snapshot.push(&mut kept, &mut state.spares);
    }

    /// Closes the queue to new entries. Those that it has can still be read.
    pub(crate) fn close(&self) {
        lock(&self.state).is_closed = true;
        self.wake_readers();
    }

    pub(crate) fn is_closed(&self) -> bool {
        lock(&self.state).is_closed
    }

    /// Returns the number of waiting messages, and how full the queue is in percent.
    pub(crate) fn depth(&self) -> (u64, u64) {
        let state = lock(&self.state);
        let messages =
            state.snapshot.messages() + state.arrivals.messages() + state.backlog.messages();
        (messages as u64, (100 * state.cost() / self.config.bytes) as u64)
    }

    /// Frees the memory that a burst has left. Returns the most bytes that have waited since the last call.
    pub(crate) fn tidy(&self) -> usize {
        let state = &mut *lock(&self.state);
        state.spares = Spares::default();
        if state.backlog.is_empty() {
            state.backlog = Backlog::default();
        }
        let waiting = state.cost() + state.snapshot.cost();
        mem::replace(&mut state.peak, waiting)
    }

    /// Fills the empty block `into`. A reader that `will_wait` gets a listener if there is nothing to read.
    pub(super) fn take(&self, into: &mut Block, read_size: ReadSize, will_wait: bool) -> Taken {
        let mut state = lock(&self.state);
        let was_full = self.holds_back(&state);
        let had_kept_backlog = self.has_enough_kept(&state);
        state.take(into, read_size, self.config.policy);
        let has_room_again = (was_full && !self.holds_back(&state))
            || (had_kept_backlog && !self.has_enough_kept(&state));
        let taken = if !into.is_empty() {
            Taken::Entries
        } else if state.is_closed {
            Taken::End
        } else {
            state.is_awaited |= will_wait;
            Taken::Nothing(will_wait.then(|| self.readable.listen()))
        };
        drop(state);
        if has_room_again {
            self.producer.waker.wake_by_ref();
        }
        taken
    }

    /// Puts back what a reader has taken and not read, for the other readers of the queue.
    pub(super) fn put_back(&self, unread: Block) {
        if !unread.is_empty() {
            lock(&self.state).snapshot.push_front(unread);
            self.wake_readers();
        }
    }

    /// Closes and empties the queue because its only reader is gone, and tells the producer.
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
        // The queue holds back early, because the messages that are in flight still arrive. Small
        // ones take twice as much room here as in flight.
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
        for size in block.large_sizes() {
            self.large.add(size);
        }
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
        for size in into.large_sizes() {
            self.large.remove(size);
        }
        self.read = self.read.map(|read| read + into.cost());
        self.may_drop &= self.cost() > 0;
    }
}

/// No code of the program's runs under these locks, so its panics cannot poison them.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
