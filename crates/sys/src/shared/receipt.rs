//! How a reader tells a slot's writer that it has finished with the slot.
//!
//! The reader has one word for each number that a slot can have on its connection. The low half counts the times
//! that it has finished with a slot of that number. The high half counts those after which the slot must never be
//! written again, because a forked child may still be looking at it.
//!
//! This file depends on nothing else, so that the tests can run it on loom's memory.

use std::sync::atomic::Ordering::{self, Acquire, Release};

/// A connection can know so many slots at once.
pub const NUMBERS: usize = 256;

/// What the writer may do with a slot, as far as one reader is concerned.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// The reader may be reading it.
    Held,
    /// The writer may use it again.
    Released,
    /// The writer must never write it again.
    Spoilt,
}

/// The value that a reader's word will have once it has released a slot.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Awaited {
    released: u32,
    spoilt: u32,
}

/// Finishes with a slot. `add` adds to the reader's word atomically.
#[inline]
pub(crate) fn sign(is_spoilt: bool, add: impl FnOnce(u64, Ordering)) {
    add(1 | u64::from(is_spoilt) << 32, Release);
}

impl Awaited {
    /// Begins to wait for a slot whose number has now been `sent` so many times, given the reader's present `word`.
    pub(crate) fn new(sent: u32, word: u64) -> Self {
        Self { released: sent, spoilt: (word >> 32) as u32 }
    }

    /// The same slot has been sent once more before it was released.
    pub(crate) fn on_sent_again(&mut self, sent: u32) {
        self.released = sent;
    }

    /// Judges the reader's `word`, which has been loaded with no ordering.
    #[inline]
    pub(crate) fn judge(self, word: u64, fence: impl FnOnce(Ordering)) -> Verdict {
        fence(Acquire);
        if (word >> 32) as u32 != self.spoilt {
            Verdict::Spoilt
        } else if word as u32 == self.released {
            Verdict::Released
        } else {
            Verdict::Held
        }
    }
}
