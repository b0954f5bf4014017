//! A buffer that one thread appends to, with no lock, while others read what it has committed.
//!
//! # Safety contract
//!
//! The committed length only grows while a [`Stage`] exists. Bytes below it are never written
//! again, and bytes from it upwards are touched only through the one [`Writer`]. The length is
//! published with release ordering and read with acquire ordering.

mod barrier;
mod mark;

use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering, fence};

pub use mark::Fill;
use mark::Mark;

#[derive(Debug)]
struct Buffer {
    /// This comes from a `Box<[u8]>`. It is a raw pointer because no reference to the whole may exist.
    bytes: NonNull<[u8]>,
    mark: Mark,
}

// SAFETY: the buffer owns its bytes, and the module's contract orders all access to them.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a box, and this is its last owner.
        drop(unsafe { Box::from_raw(self.bytes.as_ptr()) });
    }
}

/// The appending end.
#[derive(Debug)]
pub struct Writer {
    buffer: Arc<Buffer>,
    /// Equals the committed length. `len <= limit <= capacity`.
    len: usize,
    limit: usize,
}

impl Writer {
    /// An empty stage that admits nothing until [`Self::allow`] is called.
    ///
    /// # Panics
    ///
    /// If `capacity` is 1 GiB or more.
    pub fn new(capacity: usize) -> Self {
        assert!(capacity < 1 << 30, "the mark has no room for such a length");
        let bytes = NonNull::from(Box::leak(vec![0; capacity].into_boxed_slice()));
        Self { buffer: Arc::new(Buffer { bytes, mark: Mark::default() }), len: 0, limit: 0 }
    }

    /// A new reading end.
    pub fn stage(&self) -> Stage {
        Stage(Arc::clone(&self.buffer))
    }

    /// The bytes not yet committed, whether allowed or not.
    pub fn remaining(&self) -> usize {
        self.buffer.bytes.len() - self.len
    }

    /// Admits `bytes` more, or as many as remain.
    pub fn allow(&mut self, bytes: usize) {
        self.limit = self.len + bytes.min(self.remaining());
    }

    /// Appends a record of `len` bytes, which `write` fills in, if that many are allowed.
    #[inline]
    pub fn push(&mut self, len: usize, write: impl FnOnce(&mut [u8])) -> Pushed {
        if len == 0 || len > self.limit - self.len {
            return Pushed::NoRoom;
        }
        // SAFETY: the range lies inside the initialised buffer and above the committed length,
        // where only this writer goes.
        let record = unsafe { self.buffer.bytes.cast::<u8>().add(self.len) };
        // SAFETY: as above. The slice does not outlive `write`.
        write(unsafe { &mut *ptr::slice_from_raw_parts_mut(record.as_ptr(), len) });
        self.len += len;
        if self.buffer.mark.commit(len) { Pushed::Attended } else { Pushed::Unattended }
    }

    /// Starts an empty stage, which no reader attends. It reuses the memory if no [`Stage`] still refers to it.
    pub fn restart(&mut self, capacity: usize) {
        match Arc::get_mut(&mut self.buffer) {
            Some(buffer) if buffer.bytes.len() == capacity => {
                buffer.mark = Mark::default();
                (self.len, self.limit) = (0, 0);
            }
            _ => *self = Self::new(capacity),
        }
    }
}

/// What has come of [`Writer::push`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pushed {
    /// The record is in the stage, and a reader has [promised](Stage::attend) to collect it.
    Attended,
    /// The record is in the stage, and the caller has to tell a reader of it.
    Unattended,
    /// The stage does not admit the record.
    NoRoom,
}

/// A reading end, which keeps the memory alive.
#[derive(Debug, Clone)]
pub struct Stage(Arc<Buffer>);

impl Stage {
    /// The size of the memory that this keeps alive.
    pub fn capacity(&self) -> usize {
        self.0.bytes.len()
    }

    /// How much has been committed.
    pub fn fill(&self) -> Fill {
        self.0.mark.fill()
    }

    /// Promises that a reader will collect new records without being told of them. With `is_long`, the writer leaves
    /// out its fence, so each record costs less and ending the promise costs a system call.
    pub fn attend(&self, is_long: bool) {
        self.0.mark.attend(is_long);
    }

    /// Ends that promise. The caller must then read [`Self::fill`] once more.
    pub fn leave(&self) {
        self.0.mark.leave();
    }
}

impl AsRef<[u8]> for Stage {
    /// All that has been committed so far.
    fn as_ref(&self) -> &[u8] {
        // SAFETY: committed bytes are in bounds and stay unchanged while `self` exists.
        unsafe { slice::from_raw_parts(self.0.bytes.cast().as_ptr(), self.fill().len) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn admits_only_what_is_allowed_and_fits() {
        let mut writer = Writer::new(4);
        assert_eq!(writer.push(1, |_| ()), Pushed::NoRoom);
        writer.allow(100);
        assert_eq!(writer.push(3, |record| record.fill(7)), Pushed::Unattended);
        assert_eq!(writer.push(2, |_| ()), Pushed::NoRoom);
        assert_eq!(writer.stage().fill(), Fill { len: 3, records: 1 });
    }

    #[test]
    fn a_restart_leaves_readers_their_bytes() {
        let mut writer = Writer::new(2);
        writer.allow(2);
        writer.push(2, |record| record.fill(1));
        let old = writer.stage();
        writer.restart(2);
        writer.allow(2);
        writer.push(1, |record| record.fill(2));
        assert_eq!((old.as_ref(), writer.stage().as_ref()), (&[1, 1][..], &[2][..]));
    }
}
