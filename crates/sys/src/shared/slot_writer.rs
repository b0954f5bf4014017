//! Slots as their writer sees them: who may still be reading each, and under which number a peer knows it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{self, AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use rustix::process::{Resource, getrlimit};

pub(crate) use super::receipt::Verdict;
use super::receipt::{Awaited, NUMBERS};
use super::region::{Region, View};
use super::ring::{Corrupt, Memory, SlotRecord};
use super::slot_reader::RECEIPT_BYTES;

/// Each slot keeps a descriptor open, and all of them together take at most this share of the process's limit.
const SHARE_OF_DESCRIPTORS: u64 = 8;

static OPEN_SLOTS: AtomicUsize = AtomicUsize::new(0);

/// A memory file that holds one large value at a time.
#[derive(Debug)]
pub struct Slot {
    pub(crate) region: Region,
    file: OwnedFd,
    /// Connections recognise the slot by this, and see from it when the slot is gone.
    identity: Arc<()>,
    holds: Mutex<Vec<Hold>>,
}

/// A reader that has been sent the slot's present value.
#[derive(Debug)]
struct Hold {
    reader: Arc<Reader>,
    number: usize,
    awaited: Awaited,
}

#[derive(Debug)]
struct Reader {
    /// The reader's own region, and where its receipts start there.
    memory: View,
    receipts: usize,
    /// Whether its connection has ended. It may then be dead, and never release what it holds.
    is_gone: AtomicBool,
}

/// The end of a connection that sends slots.
#[derive(Debug)]
pub struct SlotWriter {
    reader: Arc<Reader>,
    numbers: Vec<Number>,
}

#[derive(Debug, Default)]
struct Number {
    /// The slot that the peer has mapped under this number.
    slot: Option<Weak<()>>,
    /// How often the number has been sent, for whichever slot.
    sent: u32,
}

impl Slot {
    /// Makes a slot of zeros, unless the process cannot spare a descriptor or is not allowed such a file.
    pub(crate) fn new(capacity: usize) -> Option<Self> {
        if OPEN_SLOTS.load(Ordering::Relaxed) >= Self::allowed() {
            return None;
        }
        let (region, file) = Region::new(capacity).ok()?;
        OPEN_SLOTS.fetch_add(1, Ordering::Relaxed);
        Some(Self { region, file, identity: Arc::new(()), holds: Mutex::default() })
    }

    /// The most slots that this process may have.
    pub(crate) fn allowed() -> usize {
        (getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / SHARE_OF_DESCRIPTORS) as usize
    }

    /// Whether all readers have released the slot.
    pub(crate) fn verdict(&mut self) -> Verdict {
        let holds = self.holds.get_mut().unwrap_or_else(PoisonError::into_inner);
        while let Some(Hold { reader, number, awaited }) = holds.last() {
            match awaited.judge(reader.word(*number), atomic::fence) {
                Verdict::Released => holds.pop(),
                Verdict::Held if !reader.is_gone.load(Ordering::Relaxed) => return Verdict::Held,
                Verdict::Held | Verdict::Spoilt => return Verdict::Spoilt,
            };
        }
        Verdict::Released
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        OPEN_SLOTS.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Reader {
    fn word(&self, number: usize) -> u64 {
        self.memory.load(self.receipts + 8 * number)
    }
}

impl SlotWriter {
    /// Starts sending slots to the peer whose receipts begin at the byte `receipts` of its `memory`.
    pub fn new(memory: View, receipts: usize) -> Result<Self, Corrupt> {
        if memory.size() < receipts + RECEIPT_BYTES {
            return Err(Corrupt);
        }
        let reader = Arc::new(Reader { memory, receipts, is_gone: false.into() });
        Ok(Self { reader, numbers: Vec::new() })
    }

    /// Makes the peer a reader of the slot's first `len` bytes, and returns the record that must be written next. A
    /// slot that the peer does not know is first given to `pass_file`. If that fails, or if all numbers are in use,
    /// the bytes have to be sent in another way.
    pub fn send(
        &mut self,
        slot: &Slot,
        len: usize,
        pass_file: impl FnOnce(BorrowedFd<'_>) -> io::Result<()>,
    ) -> Option<SlotRecord> {
        let is_this = |known: &Weak<()>| known.as_ptr() == Arc::as_ptr(&slot.identity);
        let known =
            self.numbers.iter().position(|number| number.slot.as_ref().is_some_and(is_this));
        let number = match known {
            Some(number) => number,
            None => {
                let number = self.free_number()?;
                pass_file(slot.file.as_fd()).ok()?;
                self.numbers[number].slot = Some(Arc::downgrade(&slot.identity));
                number
            }
        };
        let sent = self.numbers[number].sent.wrapping_add(1);
        self.numbers[number].sent = sent;
        let mut holds = slot.holds.lock().unwrap_or_else(PoisonError::into_inner);
        match holds.iter_mut().find(|hold| Arc::ptr_eq(&hold.reader, &self.reader)) {
            Some(hold) => hold.awaited.on_sent_again(sent),
            None => {
                let awaited = Awaited::new(sent, self.reader.word(number));
                holds.push(Hold { reader: Arc::clone(&self.reader), number, awaited });
            }
        }
        Some(SlotRecord { number: number as u64, len, is_new: known.is_none() })
    }

    /// Returns the number of a slot that is gone, and that the peer has to be told to unmap.
    pub fn next_to_forget(&mut self) -> Option<u64> {
        let is_gone = |slot: &mut Weak<()>| slot.strong_count() == 0;
        let number =
            self.numbers.iter_mut().position(|number| number.slot.take_if(is_gone).is_some());
        number.map(|number| number as u64)
    }

    fn free_number(&mut self) -> Option<usize> {
        let is_free =
            |number: &Number| number.slot.as_ref().is_none_or(|slot| slot.strong_count() == 0);
        let free = self.numbers.iter().position(is_free);
        if free.is_some() || self.numbers.len() == NUMBERS {
            return free;
        }
        self.numbers.push(Number::default());
        Some(self.numbers.len() - 1)
    }
}

impl Drop for SlotWriter {
    fn drop(&mut self) {
        self.reader.is_gone.store(true, Ordering::Relaxed);
    }
}
