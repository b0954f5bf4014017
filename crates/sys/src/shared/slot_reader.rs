//! The end of a connection that reads its peer's slots.
//!
//! Each slot is mapped behind some private memory. The start of a message, with all of its headers, is copied there
//! after it has been checked. So the message lies in one piece, and the peer can change none of its lengths.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::{Bytes, BytesMut};

use super::mapping::Mapping;
use super::receipt::{self, NUMBERS};
use super::region::{Region, View, safe_size};
use super::ring::{Corrupt, Memory, SlotRecord};
use crate::process::{ForkCount, ProcessMark};

/// The bytes at the end of a ring's file that hold its owner's receipts.
pub const RECEIPT_BYTES: usize = 8 * NUMBERS;
/// The private memory in front of each slot. It is a multiple of every page size.
const HEAD_ROOM: usize = 64 * 1024;
const LARGEST_SLOT: usize = 1 << 41;
/// A reader that holds so many of one peer's messages in place, or so many bytes, gets copies of further ones.
const MAX_HELD: usize = 64;
const MAX_HELD_BYTES: usize = 256 << 20;

/// The slots that a peer has passed, and the value that is being read from one of them.
#[derive(Debug)]
pub struct SlotReader {
    receipts: Arc<Receipts>,
    /// The slots by their numbers.
    slots: Vec<Option<View>>,
    /// The slots whose files have come, and whose numbers have not.
    unnumbered: VecDeque<View>,
    present: Option<Present>,
}

/// The slot whose bytes come next in the stream.
#[derive(Debug)]
struct Present {
    receipt: Receipt,
    copied: usize,
}

#[derive(Debug)]
struct Receipts {
    mapping: Arc<Mapping>,
    start: usize,
    /// The number of receipts that have yet to be signed, and the bytes that they stand for.
    held: AtomicUsize,
    held_bytes: AtomicUsize,
}

/// Releases one use of a slot when it is dropped.
#[derive(Debug)]
struct Receipt {
    receipts: Arc<Receipts>,
    number: usize,
    len: usize,
    process: ProcessMark,
    forks: ForkCount,
}

/// A message that ends in a slot. Fields are dropped in order, so the receipt is signed last.
struct InPlace {
    slot: View,
    head: usize,
    receipt: Receipt,
}

impl SlotReader {
    /// Takes the last [`RECEIPT_BYTES`] of the region that holds our ring.
    pub fn new(ring: &mut Region) -> Self {
        let (mapping, start) = ring.split_off(RECEIPT_BYTES);
        let receipts = Receipts { mapping, start, held: 0.into(), held_bytes: 0.into() };
        Self {
            receipts: receipts.into(),
            slots: Vec::new(),
            unnumbered: VecDeque::new(),
            present: None,
        }
    }

    /// Maps the file of a slot that a later record will name.
    pub fn on_file(&mut self, file: &OwnedFd) -> io::Result<()> {
        if self.unnumbered.len() >= NUMBERS {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "it passes too many memory files",
            ));
        }
        let mapping =
            Mapping::behind_private(HEAD_ROOM, file.as_fd(), safe_size(file, LARGEST_SLOT)?)?;
        self.unnumbered.push_back(View(Arc::new(mapping)));
        Ok(())
    }

    /// Whether a record that numbers a new slot would find its file.
    pub fn has_file(&self) -> bool {
        !self.unnumbered.is_empty()
    }

    /// Makes the bytes that a record stands for the present ones.
    pub fn on_record(
        &mut self,
        SlotRecord { number, len, is_new }: SlotRecord,
    ) -> Result<(), Corrupt> {
        let number =
            usize::try_from(number).ok().filter(|&number| number < NUMBERS).ok_or(Corrupt)?;
        if is_new {
            self.slots.resize_with(self.slots.len().max(number + 1), || None);
            self.slots[number] = self.unnumbered.pop_front();
        }
        let slot = self.slots.get(number).and_then(Option::as_ref).ok_or(Corrupt)?;
        // Copying reads whole words.
        if len > (slot.size() - HEAD_ROOM) & !7 {
            return Err(Corrupt);
        }
        self.present =
            Some(Present { receipt: Receipt::new(&self.receipts, number, len), copied: 0 });
        Ok(())
    }

    /// Unmaps a slot, as soon as no message in it is held. There must be no present slot.
    pub fn forget(&mut self, number: u64) {
        if let Some(slot) = self.slots.get_mut(number as usize) {
            *slot = None;
        }
    }

    /// Whether the stream goes on in a slot.
    #[inline]
    pub fn has_present(&self) -> bool {
        self.present.is_some()
    }

    /// The number of the present bytes, if none of them has been copied.
    #[inline]
    pub fn untouched_len(&self) -> Option<usize> {
        self.present
            .as_ref()
            .filter(|present| present.copied == 0)
            .map(|present| present.receipt.len)
    }

    /// Returns `head` followed by the present bytes, without copying those. It declines if `head` is too long, if
    /// the program holds too much already, or if it still holds an earlier message in the same slot.
    ///
    /// The result is sound only while the peer keeps to the protocol, so it must be a process that is trusted.
    pub fn read_in_place(&mut self, head: &[u8]) -> Option<Bytes> {
        let len = self.untouched_len()?;
        let Receipts { held, held_bytes, .. } = &*self.receipts;
        let has_room = held.load(Ordering::Relaxed) <= MAX_HELD
            && held_bytes.load(Ordering::Relaxed) - len < MAX_HELD_BYTES;
        if !has_room || head.len() > HEAD_ROOM {
            return None;
        }
        let slot = self.slots[self.present.as_ref()?.receipt.number].as_mut()?;
        let place = Arc::get_mut(&mut slot.0)?.span(HEAD_ROOM - head.len(), head.len());
        // SAFETY: the place is in the private and writable part of the mapping, to which nothing else refers.
        unsafe { std::ptr::copy_nonoverlapping(head.as_ptr(), place, head.len()) };
        let receipt = self.present.take()?.receipt;
        Some(Bytes::from_owner(InPlace { slot: slot.clone(), head: head.len(), receipt }))
    }

    /// Appends up to `most` of the present bytes to `out`, and releases their slot after the last.
    pub fn copy_out(&mut self, most: usize, out: &mut BytesMut) {
        let Some(Present { receipt, copied }) = &mut self.present else { return };
        let Some(slot) = &self.slots[receipt.number] else { return };
        let left = receipt.len - *copied;
        let count = if left <= most { left } else { most & !7 };
        slot.copy_out(HEAD_ROOM + *copied, count, out);
        *copied += count;
        if count == left {
            self.present = None;
        }
    }
}

impl Receipt {
    fn new(receipts: &Arc<Receipts>, number: usize, len: usize) -> Self {
        receipts.held.fetch_add(1, Ordering::Relaxed);
        receipts.held_bytes.fetch_add(len, Ordering::Relaxed);
        let receipts = Arc::clone(receipts);
        Self { receipts, number, len, process: ProcessMark::current(), forks: ForkCount::now() }
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        // A forked child shares the words with its parent, whose own copy of the message may still be in use.
        if self.process.is_current() {
            let Receipts { mapping, start, held, held_bytes } = &*self.receipts;
            held.fetch_sub(1, Ordering::Relaxed);
            held_bytes.fetch_sub(self.len, Ordering::Relaxed);
            receipt::sign(self.forks.has_forked_since(), |amount, order| {
                mapping.words(start + 8 * self.number, 1)[0].fetch_add(amount, order);
            });
        }
    }
}

impl AsRef<[u8]> for InPlace {
    fn as_ref(&self) -> &[u8] {
        let len = self.head + self.receipt.len;
        // SAFETY: the bytes are mapped for as long as `slot` lives. This process writes the head only while it has
        // no other reference to the mapping, and the trusted peer writes the rest only after the receipt is signed.
        unsafe { std::slice::from_raw_parts(self.slot.0.span(HEAD_ROOM - self.head, len), len) }
    }
}
