//! A chain holds any number of messages and gaps in order, in blocks of a moderate size.

use std::collections::VecDeque;
use std::mem;

use super::Block;

/// A block takes no more entries once this much has been written to it.
const BLOCK: usize = 32 * 1024;

/// A list of blocks. None of them is empty, unless it is the only one and is being kept for reuse.
#[derive(Debug, Default)]
pub(super) struct Chain {
    blocks: VecDeque<Block>,
    cost: usize,
    messages: usize,
}

/// Blocks that have been read and are kept for reuse. Under heavy traffic, the allocator would
/// otherwise hand their memory back to the kernel and fault it in again.
#[derive(Debug, Default)]
pub(super) struct Spares {
    blocks: Vec<Block>,
    capacity: usize,
}

impl Chain {
    pub(super) fn cost(&self) -> usize {
        self.cost
    }

    pub(super) fn messages(&self) -> usize {
        self.messages
    }

    pub(super) fn front(&self) -> Option<&Block> {
        self.blocks.front().filter(|block| !block.is_empty())
    }

    /// Moves the entries of `block` to the end. A large block is swapped for a spare, and not
    /// copied.
    pub(super) fn push(&mut self, block: &mut Block, spares: &mut Spares) {
        if block.written() < BLOCK.max(block.capacity() / 4) {
            return self.write(|back| back.append(block));
        }
        self.blocks.pop_back_if(|back| back.is_empty());
        self.cost += block.cost();
        self.messages += block.messages();
        self.blocks.push_back(mem::replace(block, spares.take()));
    }

    pub(super) fn push_front(&mut self, block: Block) {
        self.blocks.pop_back_if(|back| back.is_empty());
        self.cost += block.cost();
        self.messages += block.messages();
        self.blocks.push_front(block);
    }

    /// Calls `add` with the last block, to write entries at the end.
    pub(super) fn write<T>(&mut self, add: impl FnOnce(&mut Block) -> T) -> T {
        // A block that is both read and written would otherwise grow with what has been read.
        let is_done = |back: &Block| back.written() >= BLOCK || back.spent() > back.cost().max(256);
        if self.blocks.back().is_none_or(is_done) {
            if self.blocks.capacity() == 0 {
                self.blocks.reserve_exact(1);
            }
            self.blocks.push_back(Block::default());
        }
        let back = self.blocks.back_mut().expect("there is a block by now");
        let cost = back.cost();
        let messages = back.messages();
        let result = add(back);
        self.cost += back.cost() - cost;
        self.messages += back.messages() - messages;
        result
    }

    /// Calls `take` with the first block, to remove entries from it. Returns `None` if the chain is
    /// empty.
    pub(super) fn read<T>(&mut self, take: impl FnOnce(&mut Block) -> T) -> Option<T> {
        let front = self.blocks.front_mut().filter(|block| !block.is_empty())?;
        let cost = front.cost();
        let messages = front.messages();
        let result = take(front);
        self.cost -= cost - front.cost();
        self.messages -= messages - front.messages();
        if front.is_empty() {
            front.clear();
            if front.capacity() > 2 * BLOCK || self.blocks.len() > 1 {
                self.blocks.pop_front();
            }
        }
        Some(result)
    }

    /// Fills the empty block `into` with up to `most` entries, by swapping blocks if a whole one
    /// fits.
    pub(super) fn take(&mut self, into: &mut Block, most: usize, spares: &mut Spares) {
        let is_last = self.blocks.len() == 1;
        self.read(|front| {
            if front.messages() > most {
                front.move_to(into, most);
                return;
            }
            mem::swap(front, into);
            if !is_last || front.capacity() > 2 * BLOCK {
                spares.put(mem::take(front));
            }
        });
    }
}

impl Spares {
    const MAX_CAPACITY: usize = 2 << 20;

    fn take(&mut self) -> Block {
        let block = self.blocks.pop().unwrap_or_default();
        self.capacity -= block.capacity();
        block
    }

    fn put(&mut self, block: Block) {
        if block.capacity() >= BLOCK && self.capacity + block.capacity() <= Self::MAX_CAPACITY {
            self.capacity += block.capacity();
            self.blocks.push(block);
        }
    }
}
