//! The receive queues of a node, each with the block that is being filled for it.

use std::mem;
use std::sync::Arc;
use std::task::Waker;

use slab::Slab;
use smallvec::SmallVec;

use crate::delivery::{Block, Queue, Supply};
use crate::protocol::BATCH;
use crate::{QueueConfig, TopicFilter};

pub(super) type SinkIndex = u32;
/// The queues that a topic goes to.
pub(super) type Routes = SmallVec<[SinkIndex; 4]>;

/// The queue of the topics that have none of their own.
pub(super) const GENERAL: SinkIndex = 0;

#[derive(Debug)]
pub(super) struct Sinks {
    slots: Slab<Sink>,
    /// Those whose blocks have something.
    touched: Vec<SinkIndex>,
    /// The queues whose readers are to be woken.
    awaited: Vec<Arc<Queue>>,
    pub(super) supply: Arc<Supply>,
    /// Messages that have arrived, those of them that a group has brought, and those that never came.
    pub(super) received: u64,
    pub(super) by_group: u64,
    pub(super) lost: u64,
}

#[derive(Debug)]
struct Sink {
    queue: Arc<Queue>,
    /// What it is for, unless it is the general one.
    filter: Option<TopicFilter>,
    block: Block,
}

impl Sinks {
    pub(super) fn new(general: QueueConfig, waker: Waker) -> Self {
        let (slots, touched, awaited) = Default::default();
        let mut sinks = Self {
            slots,
            touched,
            awaited,
            supply: Supply::new(waker),
            received: 0,
            by_group: 0,
            lost: 0,
        };
        sinks.add(None, general);
        sinks
    }

    pub(super) fn next_index(&self) -> SinkIndex {
        self.slots.vacant_key() as SinkIndex
    }

    pub(super) fn add(&mut self, filter: Option<TopicFilter>, config: QueueConfig) -> Arc<Queue> {
        let queue = Queue::new(self.slots.vacant_key(), config, &self.supply);
        self.slots.insert(Sink { queue: Arc::clone(&queue), filter, block: Block::default() });
        queue
    }

    pub(super) fn remove(&mut self, index: SinkIndex) {
        self.slots.remove(index as usize).queue.close();
    }

    /// The filter of a queue that has lost its reader. Its index may have gone to another queue since.
    pub(super) fn abandoned(&self, index: usize) -> Option<TopicFilter> {
        self.slots.get(index).filter(|sink| sink.queue.is_closed())?.filter.clone()
    }

    pub(super) fn queue(&self, index: SinkIndex) -> &Arc<Queue> {
        &self.slots[index as usize].queue
    }

    pub(super) fn queues(&self) -> impl Iterator<Item = &Arc<Queue>> {
        self.slots.iter().map(|(_, sink)| &sink.queue)
    }

    /// The block to write to for a queue. [`Self::commit`] is due before the queues change.
    #[inline]
    pub(super) fn block(&mut self, index: SinkIndex) -> &mut Block {
        let block = &mut self.slots[index as usize].block;
        if block.is_empty() {
            self.touched.push(index);
        }
        block
    }

    /// Gives each queue what has been written for it. Those that are now full are added to `full`.
    pub(super) fn commit(&mut self, full: &mut Vec<Arc<Queue>>) {
        let is_one_of_many = self.touched.len() > 16;
        for index in self.touched.drain(..) {
            let Sink { queue, block, .. } = &mut self.slots[index as usize];
            let pushed = queue.push(block);
            if block.capacity() > if is_one_of_many { BATCH / 4 } else { 8 * BATCH } {
                *block = Block::default();
            }
            if pushed.is_full && !full.iter().any(|known| Arc::ptr_eq(known, queue)) {
                full.push(Arc::clone(queue));
            }
            self.awaited.extend(pushed.is_awaited.then(|| Arc::clone(queue)));
        }
    }

    /// This is due after some batches. A reader that was woken for each would take the core from the next.
    pub(super) fn wake_readers(&mut self) {
        self.awaited.drain(..).for_each(|queue| queue.wake_readers());
    }

    /// Lets go of the memory that a burst has left.
    pub(super) fn release_spares(&mut self) {
        for (_, sink) in &mut self.slots {
            drop(mem::take(&mut sink.block));
            sink.queue.release_spares();
        }
    }
}
