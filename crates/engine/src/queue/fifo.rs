//! Messages in order, held as ranges of shared memory where that is dense and as copies where not.

use std::collections::VecDeque;

use bytes::BytesMut;
use fanwire_zmtp::Gaps;

use super::run::{Backing, ENTRY_COST, Entry, Run};

/// Copies are gathered into entries of this size.
const BLOCK: usize = 64 * 1024;
/// The largest buffer that an empty queue keeps, so that light traffic allocates nothing.
const KEEP: usize = 2 * 1024;

#[derive(Debug, Default)]
pub(super) struct Fifo {
    entries: VecDeque<Entry>,
    /// The entry that copies are being added to. It comes after `entries`.
    tail: BytesMut,
    tail_messages: usize,
    tail_gaps: Gaps,
    cost: usize,
}

impl Fifo {
    pub(super) fn cost(&self) -> usize {
        self.cost + self.tail.len()
    }

    /// Adds a run that `gaps` precede, pinning no more than `room` for it.
    pub(super) fn push_run(&mut self, gaps: Gaps, run: Run<'_>, room: usize) {
        let len = run.bytes.len();
        // What has just been read is usually delivered at once, so it is not worth a copy.
        let passing = self.cost() == 0 && matches!(run.backing, Backing::Buffer(..));
        let worth_sharing = |&pins: &usize| match run.is_sparse() {
            false => pins <= room || run.messages == 1,
            true => passing && pins <= room / 4,
        };
        if let Some(pins) = run.pins().filter(worth_sharing) {
            return self.push(Entry { gaps, ..Entry::frames(run.share(), run.messages, pins) });
        }
        if !gaps.is_empty() {
            self.seal();
            self.tail_gaps = gaps;
        }
        if self.tail_messages > 0 && self.tail.len() + len > BLOCK {
            self.seal();
            self.tail = BytesMut::with_capacity(BLOCK.max(len));
        }
        self.tail.extend_from_slice(run.bytes);
        self.tail_messages += run.messages;
    }

    pub(super) fn push(&mut self, entry: Entry) {
        self.seal();
        self.cost += entry.cost;
        self.entries.push_back(entry);
    }

    /// Takes the oldest messages: as many of one entry as fit in `bytes`, and at least one.
    pub(super) fn pop(&mut self, bytes: usize) -> Option<Entry> {
        let entry = match self.front()?.split_off_front(bytes) {
            Some(entry) => entry,
            None => self.entries.pop_front()?,
        };
        self.cost -= entry.cost;
        if self.cost() == 0 {
            self.entries.shrink_to(4);
            if entry.cost + self.tail.capacity() > KEEP + ENTRY_COST {
                self.tail = BytesMut::new();
            }
        }
        Some(entry)
    }

    pub(super) fn front(&mut self) -> Option<&mut Entry> {
        if self.entries.is_empty() {
            self.seal();
        }
        self.entries.front_mut()
    }

    fn seal(&mut self) {
        if self.tail_messages > 0 {
            let (len, messages) = (self.tail.len(), std::mem::take(&mut self.tail_messages));
            let entry = Entry {
                gaps: std::mem::take(&mut self.tail_gaps),
                ..Entry::frames(self.tail.split().freeze(), messages, len)
            };
            self.cost += entry.cost;
            self.entries.push_back(entry);
        }
    }
}
