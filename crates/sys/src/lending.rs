//! The buffers in which a sender's large values lie. They are used again, because mapping fresh memory costs more
//! than copying into it.
//!
//! A buffer is first a [`Loan`], which one owner writes. It is then frozen into [`Bytes`], which queues share. Once
//! all of those are dropped, and every reader in another process has released it, it is spare. While the sender has
//! readers on its host, new buffers are [slots](Slot), which they can read in place.

use std::collections::VecDeque;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;

use crate::process::{ForkCount, ProcessMark};
use crate::shared::Slot;
use crate::shared::slot_writer::Verdict;
use crate::uncached;

/// From this size on, a value gets a buffer of the lender's. The allocator serves smaller ones well.
pub const LENT_FROM: usize = 32 * 1024;
/// The most buffers of one lender. Further values get memory of their own.
const MAX_BUFFERS: usize = 256;
/// No buffer is made while spare ones of other sizes hold more than this.
const MAX_SPARE_BYTES: usize = 64 << 20;
/// While the buffers in use hold this much, as those of a node's history do, each has left the cache by its next use.
const COLD_FROM: usize = 10 << 20;
/// A loan has this much room after its end, for a [trailer](Loan::freeze_with).
const TRAILER_ROOM: usize = 4096;
/// Capacities are multiples of this.
const GRAIN: usize = 4096;

/// The buffers of one sender.
#[derive(Debug, Default)]
pub struct Lender {
    state: Mutex<State>,
    /// The number of connections that can be sent slots.
    slot_readers: AtomicUsize,
}

#[derive(Debug, Default)]
struct State {
    /// The frozen buffers with their addresses, oldest first.
    frozen: VecDeque<(usize, Arc<Buffer>)>,
    /// The last one has been used most recently, and is the likeliest to be in the cache.
    spare: Vec<Spare>,
    on_loan: usize,
}

#[derive(Debug)]
struct Spare {
    buffer: Buffer,
    /// Whether it has been spare since before the last [`Lender::tidy`].
    is_idle: bool,
}

#[derive(Debug)]
enum Buffer {
    Private(Box<[u8]>),
    /// A child that is forked after the slot was lent may see its value for good.
    Shared(Slot, ForkCount),
}

/// A buffer that a publisher has lent to its program, to be filled and sent without a copy.
///
/// It is a slice of bytes. Until they are written, those are zeros or what the same publisher has sent earlier.
/// Dropping a loan gives it back.
pub struct Loan {
    /// This is empty only while the loan is being frozen or dropped.
    buffer: Option<Buffer>,
    len: usize,
    /// The lender that counts the buffer among its own, and the process that this is in.
    lender: Option<(Arc<Lender>, ProcessMark)>,
}

/// The first bytes of a frozen buffer.
#[derive(Debug)]
pub struct Frozen {
    buffer: Arc<Buffer>,
    len: usize,
}

/// What a loan held when it was frozen. Its own memory is not sent, because a forked child can still write that.
struct ForkedLoan {
    copy: Vec<u8>,
    /// A binding may have given out its address.
    _original: Loan,
}

/// While this exists, its lender's new buffers are slots.
#[derive(Debug)]
pub struct SlotDemand(Arc<Lender>);

impl Lender {
    /// Lends `len` bytes.
    pub fn lend(self: &Arc<Self>, len: usize) -> Loan {
        let buffer = (len >= LENT_FROM).then(|| self.take(len, TRAILER_ROOM)).flatten();
        let lender = buffer.is_some().then(|| (Arc::clone(self), ProcessMark::current()));
        Loan { buffer: buffer.or_else(|| Some(Buffer::private(len))), len, lender }
    }

    /// Returns the same bytes in a form that queues can share. They are copied, unless they start a frozen buffer
    /// that suits the present readers.
    pub fn share(self: &Arc<Self>, bytes: &[u8]) -> Bytes {
        self.share_with(bytes, &[])
    }

    /// Like [`Self::share`], for bytes and a trailer. They are not copied if the loan was frozen with that trailer.
    pub fn share_with(self: &Arc<Self>, bytes: &[u8], trailer: &[u8]) -> Bytes {
        let len = bytes.len() + trailer.len();
        if bytes.len() < LENT_FROM {
            return [bytes, trailer].concat().into();
        }
        let has_trailer =
            |frozen: &Frozen| frozen.buffer.bytes().get(bytes.len()..len) == Some(trailer);
        let found =
            match self.find(bytes).filter(has_trailer).map(|frozen| Frozen { len, ..frozen }) {
                Some(frozen) if frozen.slot().is_some() || !self.wants_slots() => {
                    return Bytes::from_owner(frozen);
                }
                found => found,
            };
        let mut loan = self.take(len, 0).map(|buffer| Loan {
            buffer: Some(buffer),
            len,
            lender: Some((Arc::clone(self), ProcessMark::current())),
        });
        // Bytes that can be shared already are copied only into a slot.
        loan.take_if(|loan| found.is_some() && matches!(loan.buffer, Some(Buffer::Private(_))));
        match (loan, found) {
            (Some(mut loan), _) => {
                // The kernel is about to read a private buffer, and should find that in the cache.
                let is_cold =
                    matches!(loan.buffer, Some(Buffer::Shared(..))) && self.lock().is_cold();
                let (front, back) = loan.split_at_mut(bytes.len());
                if is_cold {
                    uncached::copy(front, bytes)
                } else {
                    front.copy_from_slice(bytes)
                }
                back.copy_from_slice(trailer);
                loan.freeze()
            }
            (None, Some(frozen)) => Bytes::from_owner(frozen),
            (None, None) => [bytes, trailer].concat().into(),
        }
    }

    /// Whether so many buffers are in use that a peer which is behind should be given no more of them.
    pub fn is_scarce(&self) -> bool {
        let mut state = self.lock();
        let most = MAX_BUFFERS.min(Slot::allowed()) / 3;
        if state.frozen.len() > most {
            state.collect_all();
        }
        state.frozen.len() > most
    }

    /// The frozen buffer that starts with these very bytes.
    pub fn find(&self, bytes: &[u8]) -> Option<Frozen> {
        let state = self.lock();
        let (_, buffer) =
            state.frozen.iter().rfind(|(address, _)| *address == bytes.as_ptr().addr())?;
        Some(Frozen { buffer: Arc::clone(buffer), len: bytes.len() })
    }

    /// Has new buffers be slots, for as long as the result is kept.
    pub fn demand_slots(self: &Arc<Self>) -> SlotDemand {
        self.slot_readers.fetch_add(1, Ordering::Relaxed);
        SlotDemand(Arc::clone(self))
    }

    /// Whether some connection can be sent slots.
    pub fn wants_slots(&self) -> bool {
        self.slot_readers.load(Ordering::Relaxed) > 0
    }

    /// Frees the buffers that have been spare since the last call. Returns whether any buffers are left.
    pub fn tidy(&self) -> bool {
        let mut state = self.lock();
        state.collect_all();
        let idle = Vec::from_iter(
            state.spare.extract_if(.., |spare| std::mem::replace(&mut spare.is_idle, true)),
        );
        let has_buffers = state.len() > 0;
        // Unmapping takes time, so the lock goes first.
        drop(state);
        drop(idle);
        has_buffers
    }

    /// Finds or makes a buffer for `len` bytes and `room` more, and counts it as on loan. There is none if too many are in use.
    fn take(&self, len: usize, room: usize) -> Option<Buffer> {
        // An eighth more lets the buffer serve values whose size varies a little. That is never less than the room.
        let capacity = len.saturating_add(len / 8).next_multiple_of(GRAIN);
        let len = len.saturating_add(room);
        let wants_slot = self.wants_slots();
        let mut state = self.lock();
        state.collect_oldest();
        let mut buffer = state.take_spare(len, wants_slot);
        if buffer.is_none() {
            state.collect_all();
            buffer = state.take_spare(len, wants_slot);
        }
        if buffer.is_none() && state.make_room() {
            let slot = wants_slot.then(|| state.new_slot(capacity)).flatten();
            buffer = Some(match slot {
                Some(slot) => Buffer::Shared(slot, ForkCount::now()),
                None => state.take_spare(len, false).unwrap_or_else(|| Buffer::private(capacity)),
            });
        }
        state.on_loan += usize::from(buffer.is_some());
        buffer
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn len(&self) -> usize {
        self.frozen.len() + self.spare.len() + self.on_loan
    }

    fn is_cold(&self) -> bool {
        self.frozen.iter().map(|(_, buffer)| buffer.bytes().len()).sum::<usize>() >= COLD_FROM
    }

    /// Makes spare the oldest frozen buffers, up to the first that is still in use.
    fn collect_oldest(&mut self) {
        while self.collect(0) {}
    }

    fn collect_all(&mut self) {
        let mut index = 0;
        while index < self.frozen.len() {
            index += usize::from(!self.collect(index));
        }
    }

    /// Removes a frozen buffer that is no longer in use, and returns whether it has.
    fn collect(&mut self, index: usize) -> bool {
        let unshared = self.frozen.get_mut(index).and_then(|(_, buffer)| Arc::get_mut(buffer));
        let verdict = unshared.map_or(Verdict::Held, Buffer::verdict);
        if verdict == Verdict::Held {
            return false;
        }
        let buffer = self.frozen.remove(index).and_then(|(_, buffer)| Arc::into_inner(buffer));
        let reusable = buffer.filter(|_| verdict == Verdict::Released);
        self.spare.extend(reusable.map(|buffer| Spare { buffer, is_idle: false }));
        true
    }

    fn take_spare(&mut self, len: usize, is_slot: bool) -> Option<Buffer> {
        let fits = |Spare { buffer, .. }: &Spare| {
            matches!(buffer, Buffer::Shared(..)) == is_slot
                && (len..=len.saturating_add(len / 2)).contains(&buffer.bytes().len())
        };
        let mut buffer = self.spare.remove(self.spare.iter().rposition(fits)?).buffer;
        if let Buffer::Shared(_, forks) = &mut buffer {
            *forks = ForkCount::now();
        }
        Some(buffer)
    }

    /// If the process has all the slots that it may, a spare one of another size makes way.
    fn new_slot(&mut self, capacity: usize) -> Option<Slot> {
        Slot::new(capacity).or_else(|| {
            let spare =
                self.spare.iter().position(|spare| matches!(spare.buffer, Buffer::Shared(..)))?;
            self.spare.remove(spare);
            Slot::new(capacity)
        })
    }

    /// Frees the oldest spare buffers as far as the limits ask. Returns whether one more buffer is allowed.
    fn make_room(&mut self) -> bool {
        let mut spare_bytes: usize =
            self.spare.iter().map(|spare| spare.buffer.bytes().len()).sum();
        while !self.spare.is_empty() && (spare_bytes > MAX_SPARE_BYTES || self.len() >= MAX_BUFFERS)
        {
            spare_bytes -= self.spare.remove(0).buffer.bytes().len();
        }
        self.len() < MAX_BUFFERS
    }
}

impl Buffer {
    fn private(capacity: usize) -> Self {
        Self::Private(vec![0; capacity].into())
    }

    #[inline]
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Private(bytes) => bytes,
            Self::Shared(slot, _) => slot.region.bytes(),
        }
    }

    fn verdict(&mut self) -> Verdict {
        match self {
            Self::Private(_) => Verdict::Released,
            Self::Shared(_, forks) if forks.has_forked_since() => Verdict::Spoilt,
            Self::Shared(slot, _) => slot.verdict(),
        }
    }
}

impl Loan {
    /// Ends the writing, and returns bytes that the publisher which lent them sends without a copy. They can be
    /// sent more than once. The buffer is used again after the last clone is dropped and its readers have finished.
    pub fn freeze(mut self) -> Bytes {
        if matches!(&self.buffer, Some(Buffer::Shared(_, forks)) if forks.has_forked_since()) {
            return Bytes::from_owner(ForkedLoan { copy: self.to_vec(), _original: self });
        }
        let buffer = Arc::new(self.buffer.take().expect("a loan has its buffer until it ends"));
        if let Some(mut state) = self.end() {
            state.frozen.push_back((buffer.bytes().as_ptr().addr(), Arc::clone(&buffer)));
        }
        Bytes::from_owner(Frozen { buffer, len: self.len })
    }

    /// Like [`Self::freeze`], but first puts `trailer` after the bytes if there is room, for [`Lender::share_with`].
    #[doc(hidden)]
    pub fn freeze_with(mut self, trailer: &[u8]) -> Bytes {
        let (len, end) = (self.len, self.len + trailer.len());
        if self.buffer.as_ref().is_some_and(|buffer| end <= buffer.bytes().len()) {
            self.len = end;
            self[len..].copy_from_slice(trailer);
            self.len = len;
        }
        self.freeze()
    }

    /// Takes the loan off its lender's count, and returns the lender's state for taking the buffer back. In a forked
    /// child, the lock may be held by a thread that the child does not have.
    fn end(&self) -> Option<MutexGuard<'_, State>> {
        let (lender, _) = self.lender.as_ref().filter(|(_, process)| process.is_current())?;
        let mut state = lender.lock();
        state.on_loan -= 1;
        Some(state)
    }
}

impl Deref for Loan {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.buffer.as_ref().map_or(&[], |buffer| &buffer.bytes()[..self.len])
    }
}

impl DerefMut for Loan {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.buffer {
            Some(Buffer::Private(bytes)) => &mut bytes[..self.len],
            Some(Buffer::Shared(slot, _)) => &mut slot.region.bytes_mut()[..self.len],
            None => &mut [],
        }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(mut buffer) = self.buffer.take()
            && let Some(mut state) = self.end()
            && buffer.verdict() == Verdict::Released
        {
            state.spare.push(Spare { buffer, is_idle: false });
        }
    }
}

impl fmt::Debug for Loan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loan").field("len", &self.len).finish_non_exhaustive()
    }
}

impl Frozen {
    /// The slot that the bytes lie in, unless they are private to this process.
    pub fn slot(&self) -> Option<&Slot> {
        match &*self.buffer {
            Buffer::Private(_) => None,
            Buffer::Shared(slot, _) => Some(slot),
        }
    }
}

impl AsRef<[u8]> for Frozen {
    fn as_ref(&self) -> &[u8] {
        &self.buffer.bytes()[..self.len]
    }
}

impl AsRef<[u8]> for ForkedLoan {
    fn as_ref(&self) -> &[u8] {
        &self.copy
    }
}

impl Drop for SlotDemand {
    fn drop(&mut self) {
        self.0.slot_readers.fetch_sub(1, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEN: usize = 100_000;

    #[test]
    fn a_buffer_is_used_again_only_after_its_last_clone_is_dropped() {
        let lender = Arc::<Lender>::default();
        let first = lender.share(&[1; LEN]);
        let (address, clone) = (first.as_ptr(), lender.share(&first));
        assert_eq!(clone.as_ptr(), address);
        drop(first);
        let second = lender.share(&[2; LEN]);
        assert!(second.as_ptr() != address && clone == [1; LEN][..]);
        drop(clone);
        assert_eq!(lender.lend(LEN - 1000).as_ptr(), address);
    }

    #[test]
    fn a_loan_that_is_still_being_written_is_copied() {
        let lender = Arc::<Lender>::default();
        let mut loan = lender.lend(LEN);
        let shared = lender.share(&loan);
        loan.fill(7);
        assert_eq!(shared, [0; LEN][..]);
    }

    #[test]
    fn idle_buffers_are_freed_at_the_second_tidying_and_their_number_is_bounded() {
        let lender = Arc::<Lender>::default();
        let held = Vec::from_iter(
            (0..MAX_BUFFERS + 9).map(|index| lender.share(&[index as u8; LENT_FROM])),
        );
        assert!(
            held.iter().enumerate().all(|(index, bytes)| bytes[..] == [index as u8; LENT_FROM])
        );
        assert_eq!(lender.lock().len(), MAX_BUFFERS);
        drop(held);
        assert_eq!([lender.tidy(), lender.tidy()], [true, false]);
    }
}
