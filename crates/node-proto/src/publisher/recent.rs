//! The newest part of the history, from which no message is dropped that a subscriber lacks.
//!
//! That part is usually in the log. But the spools can grow so large that the log gets short, and a message
//! that is larger than its topic's fair share would then be dropped moments after it was published. So the
//! chunks that have left a short log still count as recent for a while, and their messages stay in the spools.

use std::collections::VecDeque;

use super::log::{Chunk, Place, Stamp};
use super::track::Origin;
use crate::spool::{Spool, Value};

/// The recent chunks that are no longer in the log.
#[derive(Debug)]
pub(super) struct Recent {
    /// The size of the recent part, with the log. It is a third of the history.
    limit: usize,
    chunks: VecDeque<Evicted>,
    /// The sum of their costs.
    cost: usize,
    /// The spooled bytes that have ceased to be recent since the spools were last trimmed.
    released: usize,
}

#[derive(Debug)]
struct Evicted {
    start: Place,
    last_stamp: Stamp,
    /// The memory that all its messages would take in spools, and the memory that the spools grew by.
    cost: usize,
    spooled: usize,
}

impl Recent {
    pub(super) fn new(history_size: usize) -> Self {
        Self { limit: history_size / 3, chunks: VecDeque::new(), cost: 0, released: 0 }
    }

    /// The place of the first recent message that has left the log.
    pub(super) fn start(&self) -> Option<Place> {
        self.chunks.front().map(|chunk| chunk.start)
    }

    /// Adds a chunk that has just left a log of `log_cost` bytes, if it is recent.
    pub(super) fn add(&mut self, chunk: &Chunk, log_cost: usize, oldest: Stamp) {
        if log_cost < self.limit {
            let extents = chunk.spans().flat_map(|span| span.extents());
            let messages = extents.map(|extent| extent.messages as usize).sum::<usize>();
            let cost = chunk.cost() + messages * Spool::<Origin>::cost(Value::Small(&[]));
            let (start, last_stamp) = (chunk.start(), chunk.last_stamp());
            self.chunks.push_back(Evicted { start, last_stamp, cost, spooled: 0 });
            self.cost += cost;
        }
        self.release(log_cost, oldest);
    }

    /// Notes how much the spools have grown by the chunk that was added last.
    pub(super) fn note_spooled(&mut self, bytes: usize) {
        if let Some(chunk) = self.chunks.back_mut() {
            chunk.spooled = bytes;
        }
    }

    /// Lets go of the chunks that newer messages have displaced, and of those from before `oldest`.
    pub(super) fn release(&mut self, log_cost: usize, oldest: Stamp) {
        // A chunk stays while any of it is recent, unless it is too large to fit among the recent ones at all.
        while let Some(chunk) = self.chunks.pop_front_if(|chunk| {
            let is_displaced = self.cost - chunk.cost + log_cost >= self.limit;
            is_displaced || chunk.cost > self.limit || chunk.last_stamp < oldest
        }) {
            self.cost -= chunk.cost;
            self.released += chunk.spooled;
        }
    }

    /// The spooled bytes that trimming the spools may now set free.
    pub(super) fn released(&self) -> usize {
        self.released
    }

    pub(super) fn on_trimmed(&mut self) {
        self.released = 0;
    }
}
