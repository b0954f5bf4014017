//! The transmit window: data packets, laid end to end so that a run of them is one GSO send.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::position::Position;

/// A block holds at most one GSO send: the largest UDP payload, in at most 64 segments.
const BLOCK: usize = 65_507;
const MAX_SEGMENTS: usize = 64;

/// Packets from `trail` on: first those sent and kept for repair, then those waiting to go.
#[derive(Debug)]
pub(super) struct Window {
    packet_size: usize,
    /// The bytes that encryption adds to each packet on its way out.
    growth: usize,
    /// The most bytes of packets in one block.
    block_limit: usize,
    blocks: VecDeque<Vec<u8>>,
    first_block: u64,
    spare_block: Option<Vec<u8>>,
    entries: VecDeque<Entry>,
    trail: u64,
    /// The first packet not yet sent.
    unsent: u64,
}

#[derive(Debug)]
pub(super) struct Entry {
    block: u64,
    start: u16,
    pub(super) position: Position,
    /// The number of messages that end before it.
    pub(super) ended: u64,
    sent: Option<Instant>,
    pub(super) repaired: Option<Instant>,
    /// A receiver that sends no reports has asked for the packet, so it has been counted as lost.
    pub(super) is_counted_lost: bool,
}

/// What a window may forget, and what it must not.
#[derive(Debug, Clone, Copy)]
pub(super) struct Retention {
    pub(super) age: Duration,
    pub(super) memory: usize,
    /// Packets from this one on stay, whatever their age and memory.
    pub(super) needed: u64,
    /// Packets that are younger than this stay too.
    pub(super) grace: Duration,
}

impl Window {
    pub(super) fn new(first: u64, packet_size: usize, growth: usize) -> Self {
        Self {
            packet_size,
            growth,
            block_limit: block_limit(packet_size, growth),
            blocks: VecDeque::new(),
            first_block: 0,
            spare_block: None,
            entries: VecDeque::new(),
            trail: first,
            unsent: first,
        }
    }

    /// Sets the size of the packets that are begun from now on.
    pub(super) fn set_packet_size(&mut self, size: usize) {
        self.packet_size = size;
        self.block_limit = block_limit(size, self.growth);
    }

    /// The packets that can be repaired.
    pub(super) fn sent(&self) -> Range<u64> {
        self.trail..self.unsent
    }

    /// The packets that wait to go.
    pub(super) fn waiting(&self) -> Range<u64> {
        self.unsent..self.trail + self.entries.len() as u64
    }

    /// Begins a packet at the end of [`Self::tail`].
    pub(super) fn begin(&mut self, position: Position, ended: u64) {
        if self.blocks.back().is_none_or(|block| block.len() + self.packet_size > self.block_limit)
        {
            self.blocks
                .push_back(self.spare_block.take().unwrap_or_else(|| Vec::with_capacity(BLOCK)));
        }
        let block = self.first_block + self.blocks.len() as u64 - 1;
        let start = self.tail().len() as u16;
        self.entries.push_back(Entry {
            block,
            start,
            position,
            ended,
            sent: None,
            repaired: None,
            is_counted_lost: false,
        });
    }

    /// The block that ends with the newest packet.
    #[inline]
    pub(super) fn tail(&mut self) -> &mut Vec<u8> {
        self.blocks.back_mut().expect("a packet was begun")
    }

    pub(super) fn entry(&self, sqn: u64) -> Option<&Entry> {
        self.entries.get(usize::try_from(sqn.checked_sub(self.trail)?).ok()?)
    }

    pub(super) fn entry_mut(&mut self, sqn: u64) -> Option<&mut Entry> {
        self.entries.get_mut(usize::try_from(sqn.checked_sub(self.trail)?).ok()?)
    }

    /// Returns the block that holds a packet, and the packet's range in it.
    fn locate(&self, sqn: u64) -> (usize, Range<usize>) {
        let index = (sqn - self.trail) as usize;
        let entry = &self.entries[index];
        let block = (entry.block - self.first_block) as usize;
        let next = self.entries.get(index + 1).filter(|next| next.block == entry.block);
        (
            block,
            usize::from(entry.start)
                ..next.map_or(self.blocks[block].len(), |next| next.start.into()),
        )
    }

    pub(super) fn len_of(&self, sqn: u64) -> usize {
        self.locate(sqn).1.len()
    }

    /// The bytes of up to `most` packets from `first` on, as far as they make one GSO run: next to
    /// each other, and all but the last of full size. A packet from before the size was lowered goes alone.
    pub(super) fn run(&mut self, first: u64, most: usize) -> &mut [u8] {
        let (block, mut bytes) = self.locate(first);
        let end = self.waiting().end.min(first + most.min(MAX_SEGMENTS) as u64);
        for (before, sqn) in (first + 1..end).enumerate() {
            let (next_block, next) = self.locate(sqn);
            if next_block != block
                || bytes.len() != (before + 1) * self.packet_size
                || next.len() > self.packet_size
            {
                break;
            }
            bytes.end = next.end;
        }
        &mut self.blocks[block][bytes]
    }

    pub(super) fn mark_sent(&mut self, count: usize, now: Instant) {
        let first = (self.unsent - self.trail) as usize;
        self.entries.range_mut(first..first + count).for_each(|entry| entry.sent = Some(now));
        self.unsent += count as u64;
    }

    /// Forgets every packet.
    pub(super) fn clear(&mut self) {
        self.blocks = VecDeque::new();
        self.entries = VecDeque::new();
        self.trail = self.unsent;
    }

    /// Forgets sent packets that are too old or do not fit. Returns whether the rest fits.
    pub(super) fn expire(&mut self, now: Instant, retention: Retention) -> bool {
        while let Some(&Entry { sent: Some(sent), .. }) = self.entries.front() {
            // Waiting packets do not count, or a huge message would push out its own beginning.
            let newest = self.entries[(self.unsent - self.trail) as usize - 1].block;
            let entries = (self.unsent - self.trail) as usize * size_of::<Entry>();
            let used = (newest - self.first_block) as usize * BLOCK + entries;
            let fits = used <= retention.memory;
            let age = now.saturating_duration_since(sent);
            if (fits && age < retention.age)
                || self.trail >= retention.needed
                || age < retention.grace
            {
                return fits;
            }
            self.entries.pop_front();
            self.trail += 1;
            if self.entries.front().is_none_or(|entry| entry.block > self.first_block) {
                self.spare_block = self.blocks.pop_front();
                if let Some(block) = &mut self.spare_block {
                    block.clear();
                }
                self.first_block += 1;
            }
        }
        true
    }
}

fn block_limit(packet_size: usize, growth: usize) -> usize {
    BLOCK / (packet_size + growth) * packet_size
}
