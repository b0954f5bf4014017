//! The two atomic words that a stage's writer and its reader share. A stage is **attended** while a reader
//! has promised to collect new records without being told of them.
//!
//! The writer publishes a record and then looks whether anyone will come for it. The reader says that it is
//! leaving and then looks for records. With a fence between each one's steps, every record is either seen by
//! the reader as it leaves or reported to the writer as unattended. `tests/loom.rs` checks this.
//!
//! That fence is most of what a small message costs. So under a long stream the writer leaves it out, and
//! the reader has the kernel make up for that, once.

use super::{AtomicU8, AtomicU64, Ordering, barrier, fence};

const RECORD: u64 = 1 << 32;

const UNATTENDED: u8 = 0;
const ATTENDED: u8 = 1;
const UNFENCED: u8 = 2;

/// How far a stage is filled.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Fill {
    /// Bytes committed.
    pub len: usize,
    /// Records committed.
    pub records: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Mark {
    /// The length in the low half, and the record count above it. Only the writer changes it.
    fill: AtomicU64,
    state: AtomicU8,
}

impl Mark {
    /// Publishes a record of `len` bytes. Returns whether the stage is attended.
    #[inline]
    pub(crate) fn commit(&self, len: usize) -> bool {
        let fill = self.fill.load(Ordering::Relaxed) + RECORD + len as u64;
        self.fill.store(fill, Ordering::Release);
        barrier::light();
        match self.state.load(Ordering::Relaxed) {
            UNFENCED => true,
            UNATTENDED => false,
            _ => {
                fence(Ordering::SeqCst);
                self.state.load(Ordering::Relaxed) != UNATTENDED
            }
        }
    }

    pub(crate) fn fill(&self) -> Fill {
        let word = self.fill.load(Ordering::Acquire);
        Fill { len: (word % RECORD) as usize, records: (word / RECORD) as usize }
    }

    pub(crate) fn attend(&self, is_long: bool) {
        let state = if is_long && barrier::is_available() { UNFENCED } else { ATTENDED };
        self.state.fetch_max(state, Ordering::Relaxed);
    }

    pub(crate) fn leave(&self) {
        match self.state.swap(UNATTENDED, Ordering::Relaxed) {
            UNFENCED => barrier::heavy(),
            _ => fence(Ordering::SeqCst),
        }
    }
}
