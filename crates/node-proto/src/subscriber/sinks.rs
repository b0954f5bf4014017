//! The receive queues of a node. A **sink** is one queue together with the blocks that are being
//! filled for it.

use std::mem;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use slab::Slab;
use smallvec::SmallVec;

use super::newest::{KeptValues, Newest};
use crate::delivery::{Block, Blocks, Producer, Queue};
use crate::protocol::BATCH;
use crate::{NodeId, QueueConfig, TopicFilter};

pub(crate) type SinkIndex = u32;
/// The queues that a topic goes to.
pub(super) type Routes = SmallVec<[SinkIndex; 4]>;

/// The queue of the topics that have none of their own.
pub(super) const GENERAL: SinkIndex = 0;

#[derive(Debug)]
pub(super) struct Sinks {
    slab: Slab<Sink>,
    /// The sinks that have been written to since the last commit.
    touched: Vec<SinkIndex>,
    /// The queues whose readers must be woken.
    awaited: Vec<Arc<Queue>>,
    pub(super) producer: Arc<Producer>,
    /// The number of queues that there have ever been.
    pub(super) count: u64,
    /// The present version of the filters.
    pub(super) version: u64,
    /// The number of messages that have arrived.
    pub(super) received: u64,
    /// The number of those that a multicast group has brought.
    pub(super) by_group: u64,
    /// The number of messages that never came.
    pub(super) lost: u64,
}

#[derive(Debug)]
struct Sink {
    queue: Arc<Queue>,
    /// The filter that the queue was made for. The general queue has none.
    filter: Option<TopicFilter>,
    /// When the queue was added.
    added: Instant,
    /// The number of queues that were added before this one.
    serial: u64,
    /// The queue is that of a receiver that catches up, so it also gets notes.
    catches_up: bool,
    blocks: Blocks,
    is_touched: bool,
    newest: Newest,
}

impl Sinks {
    pub(super) fn new(general: QueueConfig, waker: Waker, now: Instant) -> Self {
        let mut sinks = Self {
            slab: Default::default(),
            touched: Default::default(),
            awaited: Default::default(),
            producer: Producer::new(waker),
            count: 0,
            version: 0,
            received: 0,
            by_group: 0,
            lost: 0,
        };
        sinks.add(None, general, now);
        sinks
    }

    pub(super) fn next_index(&self) -> SinkIndex {
        self.slab.vacant_key() as SinkIndex
    }

    pub(super) fn add(
        &mut self,
        filter: Option<TopicFilter>,
        config: QueueConfig,
        now: Instant,
    ) -> Arc<Queue> {
        let queue = Queue::new(self.slab.vacant_key(), config, &self.producer);
        self.slab.insert(Sink {
            queue: Arc::clone(&queue),
            filter,
            added: now,
            serial: self.count,
            catches_up: false,
            blocks: Blocks::default(),
            is_touched: false,
            newest: Newest::default(),
        });
        self.count += 1;
        queue
    }

    pub(super) fn remove(&mut self, index: SinkIndex) {
        self.commit();
        self.slab.remove(index as usize).queue.close();
    }

    /// Returns the filter of a queue that has lost its reader, or `None` if the index has since
    /// gone to another queue.
    pub(super) fn abandoned(&self, index: usize) -> Option<TopicFilter> {
        self.slab.get(index).filter(|sink| sink.queue.is_closed())?.filter.clone()
    }

    pub(super) fn queue(&self, index: SinkIndex) -> &Arc<Queue> {
        &self.slab[index as usize].queue
    }

    pub(super) fn queues(&self) -> impl Iterator<Item = &Arc<Queue>> {
        self.slab.iter().map(|(_, sink)| &sink.queue)
    }

    /// Returns the block for a queue's new messages. Call [`Self::commit`] before queues are added
    /// or removed.
    #[inline]
    pub(super) fn block(&mut self, index: SinkIndex) -> &mut Block {
        &mut self.touch(index).live
    }

    /// Like [`Self::block`], but for the queue's kept values.
    pub(super) fn kept(&mut self, index: SinkIndex) -> &mut Block {
        &mut self.touch(index).kept
    }

    pub(super) fn set_catches_up(&mut self, index: SinkIndex) {
        self.slab[index as usize].catches_up = true;
    }

    pub(super) fn catches_up(&self, index: SinkIndex) -> bool {
        self.slab[index as usize].catches_up
    }

    pub(super) fn added(&self, index: SinkIndex) -> Instant {
        self.slab[index as usize].added
    }

    pub(super) fn serial(&self, index: SinkIndex) -> u64 {
        self.slab[index as usize].serial
    }

    /// Whether the queue exists, and has so many kept values waiting that no more should be fetched
    /// for now.
    pub(super) fn has_kept_backlog(&self, index: SinkIndex) -> bool {
        self.slab.get(index as usize).is_some_and(|sink| sink.queue.has_kept_backlog())
    }

    /// Whether a queue has had neither these kept values nor a newer one.
    pub(super) fn awaits(&self, index: SinkIndex, kept: KeptValues<'_>) -> bool {
        self.slab[index as usize].newest.awaits(kept)
    }

    /// Whether a queue has had these kept values, or a gap for them.
    pub(super) fn has_had(&self, index: SinkIndex, kept: KeptValues<'_>) -> bool {
        self.slab[index as usize].newest.has_had(kept)
    }

    /// Whether a queue gets these kept values, or more of them if it `has_begun`. If so, the queue
    /// is noted as having had them.
    pub(super) fn admit_kept(
        &mut self,
        index: SinkIndex,
        kept: KeptValues<'_>,
        has_begun: bool,
    ) -> bool {
        let newest = &mut self.slab[index as usize].newest;
        let gets = if has_begun { newest.is_newest(kept) } else { newest.awaits(kept) };
        if gets && !has_begun {
            newest.on_kept(kept, self.version);
        }
        gets
    }

    /// Notes that a queue gets a message that was published after the subscription.
    pub(super) fn on_live(&mut self, index: SinkIndex, topic: &str) {
        self.slab[index as usize].newest.on_live(topic, self.version);
    }

    /// Notes that a queue has had a registration's last values, or a gap for them.
    pub(super) fn mark_accounted(
        &mut self,
        index: SinkIndex,
        of: (NodeId, &str),
        registration: u64,
    ) {
        self.slab[index as usize].newest.mark_accounted(of, registration, self.version);
    }

    /// Notes that a topic which kept no values has ended.
    pub(super) fn on_end(&mut self, index: SinkIndex, topic: &str) {
        self.slab[index as usize].newest.on_end(topic);
    }

    /// Gives a new queue what has been taken out of the general one.
    pub(super) fn hand_over(&mut self, index: SinkIndex, mut blocks: Blocks) {
        if let Some((general, new)) = self.slab.get2_mut(GENERAL as usize, index as usize) {
            let topics = blocks.kept.topics().chain(blocks.live.topics());
            for of in topics {
                new.newest.inherit(&general.newest, of);
            }
            new.queue.push(&mut blocks);
        }
    }

    #[inline]
    fn touch(&mut self, index: SinkIndex) -> &mut Blocks {
        let sink = &mut self.slab[index as usize];
        if !mem::replace(&mut sink.is_touched, true) {
            self.touched.push(index);
        }
        &mut sink.blocks
    }

    /// Gives each queue what has been written for it.
    pub(super) fn commit(&mut self) {
        self.commit_and_list_full(&mut Vec::new());
    }

    /// Like [`Self::commit`], and adds the queues that are now full to `full`.
    pub(super) fn commit_and_list_full(&mut self, full: &mut Vec<Arc<Queue>>) {
        let is_one_of_many = self.touched.len() > 16;
        for index in self.touched.drain(..) {
            let Sink { queue, blocks, is_touched, .. } = &mut self.slab[index as usize];
            let pushed = queue.push(blocks);
            *is_touched = false;
            let capacity = blocks.live.capacity() + blocks.kept.capacity();
            if capacity > if is_one_of_many { BATCH / 4 } else { 8 * BATCH } {
                *blocks = Blocks::default();
            }
            if pushed.is_full && !full.iter().any(|known| Arc::ptr_eq(known, queue)) {
                full.push(Arc::clone(queue));
            }
            if pushed.is_awaited {
                self.awaited.push(Arc::clone(queue));
            }
        }
    }

    /// Wakes the waiting readers. Call this after a series of batches, because a reader that was
    /// woken for each batch would take the processor from the next one.
    pub(super) fn wake_readers(&mut self) {
        for queue in self.awaited.drain(..) {
            queue.wake_readers();
        }
    }

    /// Frees the memory that a burst has left. Returns the most bytes that have waited in the queues since the last call.
    pub(super) fn tidy(&mut self) -> usize {
        self.commit();
        let tidy = |(_, sink): (_, &mut Sink)| {
            drop(mem::take(&mut sink.blocks));
            sink.queue.tidy()
        };
        self.slab.iter_mut().map(tidy).sum()
    }
}
