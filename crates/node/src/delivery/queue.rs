//! What waits for one receiver or callback. Whatever it drops becomes a gap.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};
use std::time::Instant;

use fanwire_socket::Error;

use super::dropped::{Dropped, MAX_GAPS};
use super::entry::Entry;
use crate::lock;

/// What all queues of a node have in common.
#[derive(Debug)]
pub(crate) struct Rules {
    pub(crate) size: usize,
    pub(crate) blocks: bool,
    pub(crate) dropped: AtomicU64,
    /// Woken when a full queue has room again, or a queue loses its reader.
    pub(crate) supplier: Waker,
    pub(crate) abandoned: AtomicBool,
}

#[derive(Debug)]
pub(crate) struct Queue {
    state: Mutex<State>,
    filled: Condvar,
    rules: Arc<Rules>,
}

#[derive(Debug, Default)]
struct State {
    /// Messages dropped from the front, which therefore come before all entries.
    dropped: Dropped,
    entries: VecDeque<Entry>,
    /// That of the entries.
    cost: usize,
    /// The gaps that have come since it was last not full.
    late_gaps: usize,
    /// What has been read since its reader was last judged, if it was nearly full then.
    read: Option<usize>,
    /// Its reader is too slow to be waited for, until it has read all.
    yields: bool,
    sleepers: usize,
    /// One for each receiver that waits, by its number.
    tasks: Vec<(u64, Waker)>,
    /// The supplier knows that it has to wake them.
    owed: bool,
    closed: bool,
}

/// What a queue asks of its supplier.
#[derive(Debug, Default)]
pub(crate) struct Pushed {
    /// To hold back.
    pub(crate) full: bool,
    /// To call [`Queue::wake_readers`], once it has pushed all that it has at hand.
    pub(crate) awaited: bool,
}

impl Queue {
    pub(crate) fn new(rules: &Arc<Rules>) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), filled: Condvar::new(), rules: Arc::clone(rules) })
    }

    pub(crate) fn push(&self, entry: Entry) -> Pushed {
        let mut state = lock(&self.state);
        if state.closed {
            return Pushed::default();
        }
        // No window holds back gaps.
        state.late_gaps = if self.holds_back(&state) { state.late_gaps } else { 0 };
        if matches!(entry, Entry::Gap(_)) {
            if state.late_gaps == MAX_GAPS {
                return Pushed { full: true, awaited: false };
            }
            state.late_gaps += 1;
        }
        while (!self.rules.blocks || state.yields)
            && !state.entries.is_empty()
            && state.cost + state.dropped.cost() + entry.cost() > self.rules.size
        {
            let lost = state.drop_oldest(&entry, self.rules.size / 2);
            self.rules.dropped.fetch_add(lost, Ordering::Relaxed);
        }
        state.cost += entry.cost();
        state.entries.push_back(entry);
        let is_awaited = state.sleepers + state.tasks.len() > 0;
        Pushed {
            full: self.holds_back(&state),
            awaited: is_awaited && !std::mem::replace(&mut state.owed, true),
        }
    }

    pub(crate) fn wake_readers(&self) {
        self.wake(lock(&self.state));
    }

    /// Returns what a reader has taken and not finished.
    pub(super) fn put_back(&self, entry: Entry) {
        let mut state = lock(&self.state);
        // What was dropped meanwhile comes after it.
        for later in state.dropped.extract(|_| true).into_iter().rev() {
            state.push_front(later);
        }
        state.push_front(entry);
        self.wake(state);
    }

    pub(crate) fn is_full(&self) -> bool {
        self.rules.blocks && self.holds_back(&lock(&self.state))
    }

    /// Lets it drop its oldest if it has stayed nearly full, and half of it has not been read, since the last call.
    pub(crate) fn judge_reader(&self) {
        let (mut state, half) = (lock(&self.state), self.rules.size / 2);
        let is_crowded = state.cost > half;
        let read = std::mem::replace(&mut state.read, is_crowded.then_some(0));
        state.yields |= is_crowded && read.is_some_and(|read| read < half);
    }

    /// Takes out all that is of the topics that are `wanted`.
    pub(crate) fn extract(&self, wanted: impl Fn(&str) -> bool) -> Vec<Entry> {
        let mut state = lock(&self.state);
        let mut taken = state.dropped.extract(&wanted);
        state
            .entries
            .retain(|entry| !wanted(&entry.source().topic) || (taken.push(entry.clone()), false).1);
        state.cost = state.entries.iter().map(Entry::cost).sum();
        taken
    }

    /// Takes no more. What it has can still be read.
    pub(crate) fn close(&self) {
        let mut state = lock(&self.state);
        state.closed = true;
        self.wake(state);
    }

    /// Closes it for want of a reader, and tells the supplier.
    pub(super) fn abandon(&self) {
        self.close();
        self.rules.abandoned.store(true, Ordering::Release);
        self.rules.supplier.wake_by_ref();
    }

    /// The messages that wait, and how full that makes it in percent.
    pub(crate) fn depth(&self) -> (u64, u64) {
        let state = lock(&self.state);
        (
            state.entries.iter().map(Entry::messages).sum(),
            (100 * state.cost / self.rules.size) as u64,
        )
    }

    pub(crate) fn is_closed(&self) -> bool {
        lock(&self.state).closed
    }

    /// Waits for an entry, until the `deadline` if there is one.
    pub(super) fn pop(&self, deadline: Option<Instant>) -> Result<Entry, Error> {
        let mut state = lock(&self.state);
        loop {
            if let Poll::Ready(entry) = self.take(&mut state) {
                return entry.ok_or(Error::Closed);
            }
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if left.is_some_and(|left| left.is_zero()) {
                return Err(Error::Timeout);
            }
            state.sleepers += 1;
            state = match left {
                Some(left) => {
                    self.filled.wait_timeout(state, left).unwrap_or_else(PoisonError::into_inner).0
                }
                None => self.filled.wait(state).unwrap_or_else(PoisonError::into_inner),
            };
            state.sleepers -= 1;
        }
    }

    pub(super) fn poll(&self, receiver: u64, task: &Waker) -> Poll<Option<Entry>> {
        let mut state = lock(&self.state);
        let (entry, earlier) = (self.take(&mut state), state.withdraw(receiver));
        if entry.is_pending() {
            state.tasks.push((receiver, task.clone()));
        }
        // Dropping a waker can drop its task, and with that a receiver.
        drop((state, earlier));
        entry
    }

    /// A receiver that shares the queue with others is gone.
    pub(super) fn withdraw(&self, receiver: u64) {
        let earlier = lock(&self.state).withdraw(receiver);
        drop(earlier);
    }

    fn take(&self, state: &mut State) -> Poll<Option<Entry>> {
        if let Some(entry) = state.dropped.pop() {
            return Poll::Ready(Some(entry));
        }
        let was_full = self.holds_back(state);
        let Some(entry) = state.entries.pop_front() else {
            return if state.closed { Poll::Ready(None) } else { Poll::Pending };
        };
        state.cost -= entry.cost();
        state.read = state.read.map(|read| read + entry.cost());
        state.yields &= !state.entries.is_empty();
        if was_full && !self.holds_back(state) {
            self.rules.supplier.wake_by_ref();
        }
        Poll::Ready(Some(entry))
    }

    fn holds_back(&self, state: &State) -> bool {
        self.rules.blocks && !state.closed && !state.yields && state.cost >= self.rules.size
    }

    fn wake(&self, mut state: MutexGuard<'_, State>) {
        let (sleepers, tasks) = (state.sleepers, std::mem::take(&mut state.tasks));
        state.owed = false;
        drop(state);
        if sleepers > 0 {
            self.filled.notify_all();
        }
        tasks.into_iter().for_each(|(_, task)| task.wake());
    }
}

impl State {
    fn withdraw(&mut self, receiver: u64) -> Option<Waker> {
        let place = self.tasks.iter().position(|&(other, _)| other == receiver)?;
        Some(self.tasks.swap_remove(place).1)
    }

    fn push_front(&mut self, entry: Entry) {
        self.cost += entry.cost();
        self.entries.push_front(entry);
    }

    /// Makes room for the `next` entry, and returns the number of messages that this loses.
    fn drop_oldest(&mut self, next: &Entry, spare_room: usize) -> u64 {
        let Some(entry) = self.entries.pop_front() else { return 0 };
        self.cost -= entry.cost();
        let is_outdated = next.messages() > 0 && Arc::ptr_eq(entry.source(), next.source());
        self.dropped.add(&entry, if is_outdated { 0 } else { spare_room })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::delivery::Source;
    use crate::{NodeId, TopicGap};

    #[test]
    fn gaps_cannot_swell_a_full_queue_for_ever() {
        let supplier = Waker::noop().clone();
        let rules =
            Rules { size: 1, blocks: true, dropped: 0.into(), supplier, abandoned: false.into() };
        let (queue, source) = (
            Queue::new(&Arc::new(rules)),
            Arc::new(Source { publisher: NodeId(1), topic: "t".into() }),
        );
        for _ in 0..2 {
            for _ in 0..2 * MAX_GAPS {
                assert!(
                    queue.push(Entry::Gap(TopicGap { source: Arc::clone(&source), lost: 1 })).full
                );
            }
            assert_eq!(queue.extract(|_| true).len(), MAX_GAPS);
        }
    }
}
