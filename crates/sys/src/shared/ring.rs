//! A stream of bytes each way between two processes, and a pool that one process writes and many read.
//!
//! A position counts bytes from the start, and is reduced to the ring's size where it is used. A record is
//! a word that is not zero, with its kind and length, and then its body up to a whole word. The word after
//! the last record is always zero, so a reader can watch the cache line in which its data will arrive.
//!
//! This file depends on nothing else, so that the tests can run it on loom's memory.

use std::ops::Deref;
use std::sync::atomic::Ordering::{self, Acquire, Release, SeqCst};

/// The bytes of a region before its ring.
pub const HEADER: usize = 256;
/// In a connection's region: how far the owner has read the other's ring, and the messages that it has
/// found overwritten. A cache line that seldom changes counts how often it has asked to be woken, for each [`WakeReason`].
const TAIL: usize = 0;
const OVERWRITTEN: usize = 8;
const TICKETS: usize = 128;
/// In a pool's region: the end of what may have been written.
const RESERVED: usize = 0;

const BYTES: u64 = 1;
const KEPT_REFERENCE: u64 = 2;
const OVERWRITABLE_REFERENCE: u64 = 3;
const KNOWN_SLOT: u64 = 4;
const NEW_SLOT: u64 = 5;
const FORGET: u64 = 6;
/// A reader can start on the first record while the next is being written.
const LONGEST_RECORD: usize = 32 * 1024;
const REFERENCE_BODY: usize = 16;

/// Memory that a peer writes.
pub trait Memory {
    type Buffer;

    fn size(&self) -> usize;

    fn load(&self, at: usize) -> u64;

    /// Appends `len` bytes to `out`. The position `at` is a multiple of eight.
    fn copy_out(&self, at: usize, len: usize, out: &mut Self::Buffer);
}

/// Memory that this process writes.
pub trait Own {
    fn size(&self) -> usize;

    fn store(&mut self, at: usize, word: u64);

    fn copy_in(&mut self, at: usize, bytes: &[u8]);

    fn fence(order: Ordering);
}

/// The peer's memory breaks the protocol.
#[derive(Debug, PartialEq, Eq)]
pub struct Corrupt;

/// What one end can ask to be woken for.
#[derive(Debug, Clone, Copy)]
pub enum WakeReason {
    /// The other has written.
    Data = 0,
    /// The other has read.
    Room = 1,
}

/// Refers to whole messages in a pool.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reference {
    /// The position of the first message in the pool.
    pub start: u64,
    /// The bytes of all the messages.
    pub len: usize,
    /// The number of messages.
    pub messages: u64,
    /// Whether the messages may be overwritten before they are read.
    pub may_be_overwritten: bool,
}

/// Stands in the stream for the first bytes of a slot, which is a memory file of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SlotRecord {
    /// The slot's number on this connection.
    pub number: u64,
    /// How many of its bytes belong to the stream.
    pub len: usize,
    /// Whether the number has just been given to the next file that has been passed.
    pub is_new: bool,
}

/// A record other than bytes, at which reading stops.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// The reader passes it with [`Ring::read_reference`].
    Reference(Reference),
    /// The reader has passed it.
    Slot(SlotRecord),
    /// The slot with this number will not come again. The reader has passed the record.
    Forget(u64),
}

/// One end of a connection: the ring that it writes, and the one that it reads once it has that.
#[derive(Debug)]
pub struct Ring<O, M> {
    own: O,
    theirs: Option<M>,
    size: usize,
    /// How far we have written, and how far the peer was last seen to have read.
    head: u64,
    freed: u64,
    /// How far we have read, and what is left of the record there.
    tail: u64,
    rest: usize,
    /// How far we had read at the last [`Self::release`].
    released: u64,
    overwritten: u64,
    /// For each [`WakeReason`], how often we have asked to be woken.
    asked: [u64; 2],
    /// For each [`WakeReason`], the peer's count of such requests when we last woke it.
    served: [u64; 2],
}

/// Memory that one process writes and many read. A [`Reference`] tells a reader where its messages are.
#[derive(Debug)]
pub struct Pool<O> {
    own: O,
    size: usize,
    head: u64,
}

impl<O: Own, M: Memory> Ring<O, M> {
    /// The region has [`HEADER`] bytes and then a power of two.
    pub fn new(own: O) -> Self {
        let (size, [asked, served]) = (own.size() - HEADER, [[0; 2]; 2]);
        Self {
            own,
            theirs: None,
            size,
            head: 0,
            freed: 0,
            tail: 0,
            rest: 0,
            released: 0,
            overwritten: 0,
            asked,
            served,
        }
    }

    /// Takes the peer's region, which is at least as large as ours.
    pub fn attach(&mut self, theirs: M) -> Result<(), Corrupt> {
        let is_sound = self.theirs.is_none() && theirs.size() >= self.own.size();
        is_sound.then(|| self.theirs = Some(theirs)).ok_or(Corrupt)
    }

    /// How far we have written.
    pub fn head(&self) -> u64 {
        self.head
    }

    /// How far the peer has read.
    pub fn freed(&self) -> Result<u64, Corrupt> {
        let freed = self.theirs.as_ref().map_or(0, |theirs| theirs.load(TAIL));
        O::fence(Acquire);
        Some(freed).filter(|freed| (self.freed..=self.head).contains(freed)).ok_or(Corrupt)
    }

    /// Whether a record of `len` bytes leaves no more than `limit` of the ring in use.
    #[inline]
    pub fn fits(&mut self, len: usize, limit: usize) -> Result<bool, Corrupt> {
        if self.room(limit) < len {
            self.freed = self.freed()?;
        }
        Ok(self.room(limit) >= len)
    }

    /// Writes as much as keeps within `limit`.
    #[inline]
    pub fn write(
        &mut self,
        pieces: &[impl Deref<Target = [u8]>],
        limit: usize,
    ) -> Result<usize, Corrupt> {
        let (total, mut written) = (pieces.iter().map(|piece| piece.len()).sum::<usize>(), 0);
        let (mut pieces, mut piece) = (pieces.iter(), &[][..]);
        while written < total {
            let wanted = LONGEST_RECORD.min(total - written);
            let len = if self.fits(wanted, limit)? { wanted } else { self.room(limit) };
            if len == 0 {
                break;
            }
            let (mut at, end) = (self.head + 8, self.head + 8 + len as u64);
            while at < end {
                if piece.is_empty() {
                    piece = pieces.next().map_or(piece, |next| next);
                }
                let (now, later) = piece.split_at(piece.len().min((end - at) as usize));
                put(&mut self.own, self.size, at, now);
                (at, piece) = (at + now.len() as u64, later);
            }
            self.commit(BYTES, len as u64, len);
            written += len;
        }
        Ok(written)
    }

    /// Adds a reference to the stream, if there is room.
    pub fn write_reference(&mut self, reference: Reference) -> Result<bool, Corrupt> {
        let fits = self.fits_record()?;
        if fits {
            self.own.store(place(self.size, self.head + 8), reference.start);
            self.own.store(place(self.size, self.head + 16), reference.messages);
            self.commit(
                if reference.may_be_overwritten { OVERWRITABLE_REFERENCE } else { KEPT_REFERENCE },
                reference.len as u64,
                REFERENCE_BODY,
            );
        }
        Ok(fits)
    }

    /// Whether a record of any kind but bytes fits.
    pub fn fits_record(&mut self) -> Result<bool, Corrupt> {
        self.fits(REFERENCE_BODY, self.size)
    }

    /// Adds a slot's bytes to the stream. The record must [fit](Self::fits_record).
    pub fn write_slot(&mut self, SlotRecord { number, len, is_new }: SlotRecord) {
        self.own.store(place(self.size, self.head + 8), number);
        self.commit(if is_new { NEW_SLOT } else { KNOWN_SLOT }, len as u64, 8);
    }

    /// Tells the peer to unmap a slot. The record must [fit](Self::fits_record).
    pub fn write_forget(&mut self, number: u64) {
        self.commit(FORGET, number, 0);
    }

    /// The peer's memory, and the place in it that is not zero if there is something to read.
    pub fn watched(&self) -> Option<(&M, usize)> {
        self.theirs.as_ref().map(|theirs| (theirs, place(self.size, self.tail)))
    }

    /// Whether there is something to read.
    #[inline]
    pub fn has_data(&self) -> bool {
        self.rest > 0 || self.watched().is_some_and(|(theirs, at)| theirs.load(at) != 0)
    }

    /// Appends up to `most` bytes. Returns their number, and the record that has stopped it if one has.
    #[inline]
    pub fn read(
        &mut self,
        most: usize,
        out: &mut M::Buffer,
    ) -> Result<(usize, Option<Stop>), Corrupt> {
        let (Some(theirs), mut count) = (&self.theirs, 0) else { return Ok((0, None)) };
        loop {
            if self.rest == 0 {
                let word = |offset| theirs.load(place(self.size, self.tail + offset));
                let head = word(0);
                O::fence(Acquire);
                match (head & 0xff, usize::try_from(head >> 8).or(Err(Corrupt))?) {
                    (0, 0) => return Ok((count, None)),
                    (BYTES, len @ 1..=LONGEST_RECORD) if len < self.size => {
                        (self.rest, self.tail) = (len, self.tail + 8)
                    }
                    (kind @ (KEPT_REFERENCE | OVERWRITABLE_REFERENCE), len @ 1..) => {
                        let may_be_overwritten = kind == OVERWRITABLE_REFERENCE;
                        let reference = Reference {
                            start: word(8),
                            len,
                            messages: word(16),
                            may_be_overwritten,
                        };
                        return Ok((count, Some(Stop::Reference(reference))));
                    }
                    (kind @ (KNOWN_SLOT | NEW_SLOT), len @ 1..) => {
                        let record = SlotRecord { number: word(8), len, is_new: kind == NEW_SLOT };
                        self.tail += 16;
                        return Ok((count, Some(Stop::Slot(record))));
                    }
                    (FORGET, number) => {
                        self.tail += 8;
                        return Ok((count, Some(Stop::Forget(number as u64))));
                    }
                    _ => return Err(Corrupt),
                }
            }
            let len = if self.rest <= most - count { self.rest } else { (most - count) & !7 };
            if len == 0 {
                return Ok((count, None));
            }
            take(theirs, self.size, self.tail, len, out);
            self.tail += len.next_multiple_of(8) as u64;
            (self.rest, count) = (self.rest - len, count + len);
        }
    }

    /// Appends the messages of the reference that [`Self::read`] has returned. Returns whether they were whole.
    /// If they were not, the caller must discard what has been appended.
    pub fn read_reference(
        &mut self,
        reference: Reference,
        pool: &M,
        out: &mut M::Buffer,
    ) -> Result<bool, Corrupt> {
        let size = pool.size().saturating_sub(HEADER);
        if !size.is_power_of_two()
            || size < 8
            || reference.len > size / 4
            || !reference.start.is_multiple_of(8)
        {
            return Err(Corrupt);
        }
        let is_intact = || pool.load(RESERVED).wrapping_sub(reference.start) <= size as u64;
        let mut is_whole = is_intact();
        if is_whole {
            take(pool, size, reference.start, reference.len, out);
            O::fence(Acquire);
            is_whole = is_intact();
        }
        self.tail += 8 + REFERENCE_BODY as u64;
        if reference.may_be_overwritten {
            // The writer counts as lost what it overwrites and finds unread, so that must not be delivered.
            self.publish_tail();
            O::fence(SeqCst);
            is_whole &= is_intact();
        }
        if !is_whole {
            self.overwritten = self.overwritten.saturating_add(reference.messages);
            self.own.store(OVERWRITTEN, self.overwritten);
        }
        Ok(is_whole)
    }

    /// The messages of ours that the peer says it has found overwritten.
    pub fn overwritten_at_peer(&self) -> u64 {
        self.theirs.as_ref().map_or(0, |theirs| theirs.load(OVERWRITTEN))
    }

    /// Lets the peer reuse all that has been read. Returns whether that is more than at the last call.
    #[inline]
    pub fn release(&mut self) -> bool {
        let is_more = std::mem::replace(&mut self.released, self.tail) != self.tail;
        if is_more {
            self.publish_tail();
        }
        is_more
    }

    #[inline]
    fn publish_tail(&mut self) {
        O::fence(Release);
        self.own.store(TAIL, self.tail);
    }

    /// Asks to be woken, once. The caller must then check again for what it awaits.
    pub fn ask(&mut self, reason: WakeReason) {
        self.asked[reason as usize] += 1;
        self.own.store(TICKETS + 8 * reason as usize, self.asked[reason as usize]);
        O::fence(SeqCst);
    }

    /// Whether the peer has asked to be woken since the last call. Call it after writing or releasing.
    #[inline]
    pub fn must_wake(&mut self, reason: WakeReason) -> bool {
        O::fence(SeqCst);
        let Some(theirs) = &self.theirs else { return true };
        let ticket = theirs.load(TICKETS + 8 * reason as usize);
        std::mem::replace(&mut self.served[reason as usize], ticket) != ticket
    }

    /// The room for a record's body, after allowing for the record's word and the zero that follows it.
    #[inline]
    fn room(&self, limit: usize) -> usize {
        (limit.min(self.size) & !7).saturating_sub((self.head - self.freed) as usize + 16) & !7
    }

    #[inline]
    fn commit(&mut self, kind: u64, len: u64, body: usize) {
        let next = self.head + 8 + body.next_multiple_of(8) as u64;
        self.own.store(place(self.size, next), 0);
        O::fence(Release);
        self.own.store(place(self.size, self.head), len << 8 | kind);
        self.head = next;
    }
}

impl<O: Own> Pool<O> {
    /// The region has [`HEADER`] bytes and then a power of two.
    pub fn new(own: O) -> Self {
        Self { size: own.size() - HEADER, own, head: 0 }
    }

    /// The most bytes that one reference may cover.
    pub fn largest(&self) -> usize {
        self.size / 4
    }

    /// The first position that is still intact once `len` more bytes have been added.
    pub fn floor_after(&self, len: usize) -> u64 {
        (self.head + len.next_multiple_of(8) as u64).saturating_sub(self.size as u64)
    }

    /// Writes `len` bytes over the oldest, and returns their position.
    pub fn add<'a>(&mut self, pieces: impl Iterator<Item = &'a [u8]>, len: usize) -> u64 {
        let (start, mut at) = (self.head, self.head);
        self.head += len.next_multiple_of(8) as u64;
        self.own.store(RESERVED, self.head);
        O::fence(SeqCst);
        for piece in pieces {
            put(&mut self.own, self.size, at, piece);
            at += piece.len() as u64;
        }
        start
    }
}

#[inline]
fn place(size: usize, position: u64) -> usize {
    HEADER + (position as usize & (size - 1))
}

#[inline]
fn put(own: &mut impl Own, size: usize, position: u64, bytes: &[u8]) {
    let at = place(size, position);
    let (first, wrapped) = bytes.split_at(bytes.len().min(HEADER + size - at));
    own.copy_in(at, first);
    if !wrapped.is_empty() {
        own.copy_in(HEADER, wrapped);
    }
}

#[inline]
fn take<M: Memory>(theirs: &M, size: usize, position: u64, len: usize, out: &mut M::Buffer) {
    let at = place(size, position);
    let first = len.min(HEADER + size - at);
    theirs.copy_out(at, first, out);
    if first < len {
        theirs.copy_out(HEADER, len - first, out);
    }
}
