//! One end of a connection through shared memory.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::mem;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use fanwire_engine::{
    ByteStream, FRESH_BATCH, LARGEST_POOLED_BATCH, Pool, PoolReader, StreamCapabilities, Token,
};
use fanwire_sys::lending::LENT_FROM;
use fanwire_sys::poll::Interest;
use fanwire_sys::shared::{
    self, Corrupt, HEADER, Passed, Probe, RECEIPT_BYTES, Reference, Region, Ring, SlotReader,
    SlotRecord, SlotWriter, Stop, View, WakeReason,
};
use fanwire_sys::stream;
use fanwire_zmtp::frame::MAX_HEADER;
use fanwire_zmtp::{Command, Evidence, Gap, Limits};
use socket2::Socket;

use super::outgoing_slots::{Offer, OutgoingSlots};
use super::pool::{self, ShmPool};
use super::reserve::Reserve;
use super::{WAKE_UP, WITH_POOL, WITH_RING, WITH_SLOT};
use crate::transport::kernel;
use crate::transport::setup::{Setup, Watch};

/// The size of each direction's ring. It stays in the cache, and takes a whole batch while the last is being read.
const RING: usize = 1 << 20;
/// A writer that waits is woken once this many bytes fit.
const ENOUGH: usize = 4096;
/// A slot's file is passed before its record is written, so only a few wake-ups can come before it.
const READS_FOR_A_FILE: usize = 8;

#[derive(Debug)]
pub(super) struct ShmStream {
    socket: Socket,
    watch: Watch,
    /// The rings of the two directions. There are none if the peer has been refused.
    ring: Option<Ring<Region, View>>,
    /// Why the stream cannot go on. That is told once all that came before has been read.
    failure: Option<io::Error>,
    is_over: bool,
    /// The most bytes of the ring that ordinary writes may fill.
    limit: usize,
    /// The peer's pool, and whether the peer has ours.
    peers_pool: Option<View>,
    has_our_pool: bool,
    /// The most bytes that a reference of the peer may stand for. It is zero until the peer is known for a publisher.
    largest_reference: usize,
    /// The references to our pool that the peer has yet to read, each with the end of its record in the ring.
    unread: VecDeque<(u64, Reference)>,
    unread_bytes: usize,
    overwritten: u64,
    /// Whether the peer runs as our own user. Only such a peer is sent slots, and only its slots are read in place.
    is_trusted: bool,
    reserve: Arc<Reserve>,
    incoming_slots: Option<SlotReader>,
    outgoing_slots: Option<OutgoingSlots>,
    /// Whether the last write has stopped at a slot.
    awaits_room_for_slot: bool,
    /// For each reason, whether the peer has been asked to wake us.
    has_asked: [bool; 2],
    /// Whether a spinning caller is watching the ring itself.
    is_spinning: bool,
}

impl ShmStream {
    /// A stream that cannot be set up fails at its first read, as a handshake does.
    pub(super) fn new(socket: Socket, setup: &Arc<Setup>) -> Self {
        let offer_ring = || {
            let is_trusted = super::check_user(&socket, &setup.config.shm_users)?;
            let (mut region, file) = Region::new(HEADER + RING + RECEIPT_BYTES)?;
            shared::send_descriptor(&socket, WITH_RING, file)?;
            let slots = SlotReader::new(&mut region);
            Ok((Ring::new(region), slots, is_trusted))
        };
        let (ring, incoming_slots, is_trusted, failure) = match offer_ring() {
            Ok((ring, slots, is_trusted)) => (Some(ring), Some(slots), is_trusted, None),
            Err(error) => (None, None, false, Some(error)),
        };
        Self {
            socket,
            watch: Watch::new(setup),
            ring,
            is_over: failure.is_some(),
            failure,
            limit: RING,
            peers_pool: None,
            has_our_pool: false,
            largest_reference: 0,
            unread: VecDeque::new(),
            unread_bytes: 0,
            overwritten: 0,
            is_trusted,
            reserve: Reserve::of_process(),
            incoming_slots,
            outgoing_slots: None,
            awaits_room_for_slot: false,
            has_asked: [false; 2],
            is_spinning: false,
        }
    }

    /// Takes what has come on the socket. Returns whether that was anything.
    fn read_socket(&mut self) -> bool {
        if self.is_over {
            return false;
        }
        match shared::peek_highest(&self.socket) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => false,
            Ok(WAKE_UP) => self.take_from_socket(),
            Ok(_) => Arc::clone(&self.reserve).spend_on(|| self.take_from_socket()),
            Err(error) => {
                self.is_over = true;
                self.failure = Some(error);
                true
            }
        }
    }

    fn take_from_socket(&mut self) -> bool {
        let taken = match shared::receive(&self.socket) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return false,
            Ok(Passed::Bytes) => Ok(()),
            Ok(Passed::Descriptor(WITH_RING, file)) => {
                View::open(&file, HEADER + RING + RECEIPT_BYTES)
                    .and_then(|view| self.attach(view).map_err(corrupt))
            }
            Ok(Passed::Descriptor(WITH_SLOT, file)) => {
                self.incoming_slots.as_mut().map_or(Ok(()), |slots| slots.on_file(&file))
            }
            Ok(Passed::Descriptor(WITH_POOL, file)) if self.peers_pool.is_none() => {
                View::open(&file, HEADER + pool::LARGEST).map(|view| self.peers_pool = Some(view))
            }
            Ok(Passed::Descriptor(..)) => Err(corrupt(Corrupt)),
            Ok(Passed::End) => Err(io::ErrorKind::BrokenPipe.into()),
            Err(error) => Err(error),
        };
        self.has_asked = [false; 2];
        self.is_over = taken.is_err();
        self.failure = taken.err();
        true
    }

    /// Takes the peer's ring, behind which lie its receipts for our slots.
    fn attach(&mut self, theirs: View) -> Result<(), Corrupt> {
        let writer = SlotWriter::new(theirs.clone(), HEADER + RING)?;
        self.ring.as_mut().ok_or(Corrupt)?.attach(theirs)?;
        if self.uses_slots() {
            self.outgoing_slots = Some(OutgoingSlots::new(writer, &self.watch.setup.lender));
        }
        Ok(())
    }

    fn uses_slots(&self) -> bool {
        self.is_trusted && !self.watch.setup.config.copies_large
    }

    fn has_present_slot(&self) -> bool {
        self.incoming_slots.as_ref().is_some_and(SlotReader::has_present)
    }

    /// Makes the bytes that a slot's record stands for the next ones of the stream.
    fn on_slot(&mut self, record: SlotRecord) -> io::Result<()> {
        for _ in 0..READS_FOR_A_FILE {
            let has_file = self.incoming_slots.as_ref().is_some_and(SlotReader::has_file);
            if !record.is_new || has_file || !self.read_socket() {
                break;
            }
        }
        let outcome =
            self.incoming_slots.as_mut().ok_or(Corrupt).and_then(|slots| slots.on_record(record));
        outcome.map_err(|error| self.failure.take().unwrap_or_else(|| corrupt(error)))
    }

    /// Appends up to `most` bytes from the ring, and stops at a slot.
    fn read_ring(&mut self, buffer: &mut BytesMut, most: usize) -> io::Result<()> {
        let start = buffer.len();
        while let Some(ring) = &mut self.ring
            && let Some(left) = most.checked_sub(buffer.len() - start)
            && let (_, Some(stop)) = ring.read(left, buffer).map_err(corrupt)?
        {
            let count = buffer.len() - start;
            match stop {
                Stop::Reference(reference)
                    if count == 0 || reference.len <= self.largest_reference.min(most - count) =>
                {
                    self.follow(reference, buffer)?
                }
                Stop::Reference(_) => break,
                Stop::Slot(record) => return self.on_slot(record),
                Stop::Forget(number) => {
                    if let Some(slots) = &mut self.incoming_slots {
                        slots.forget(number);
                    }
                    // The peer could write such records as fast as we read them.
                    break;
                }
            }
        }
        Ok(())
    }

    /// Writes pieces of which some are large enough to lie in slots.
    fn write_with_slots(&mut self, mut pieces: &[IoSlice<'_>]) -> Result<usize, Corrupt> {
        let (Some(ring), Some(slots)) = (&mut self.ring, &mut self.outgoing_slots) else {
            return Ok(0);
        };
        let mut written = 0;
        while let [first, rest @ ..] = pieces {
            let count = match slots.offer(first, self.limit < RING, ring, &self.socket)? {
                Offer::Sent => first.len(),
                Offer::Declined => ring.write(&pieces[..1], self.limit)?,
                Offer::NoRoom => {
                    self.awaits_room_for_slot = true;
                    break;
                }
            };
            written += count;
            pieces = if count == first.len() { rest } else { &[] };
        }
        Ok(written)
    }

    /// Copies the messages that a reference stands for out of the peer's pool. If they are gone, it appends a gap.
    fn follow(&mut self, reference: Reference, buffer: &mut BytesMut) -> io::Result<()> {
        match (reference.len, self.largest_reference) {
            (1.., 0) => return Err(corrupt(Corrupt)),
            (len, limit) if len > limit => {
                let problem = format!(
                    "it shares {len} bytes at once, and the limit on messages allows {limit}"
                );
                return Err(io::Error::new(io::ErrorKind::InvalidData, problem));
            }
            _ => {}
        }
        // The pool's descriptor was sent before the first reference, behind some wake-ups and slots.
        for _ in 0..READS_FOR_A_FILE + shared::MAX_SLOTS {
            if self.peers_pool.is_some() || !self.read_socket() {
                break;
            }
        }
        let Some((ring, pool)) = self.ring.as_mut().zip(self.peers_pool.as_ref()) else {
            return Err(self.failure.take().unwrap_or_else(|| corrupt(Corrupt)));
        };
        let start = buffer.len();
        if !ring.read_reference(reference, pool, buffer).map_err(corrupt)? {
            let mut gap = Vec::new();
            Command::Gap(Gap::Exact(reference.messages)).put(&mut gap);
            buffer.truncate(start);
            buffer.extend_from_slice(&gap);
        }
        Ok(())
    }

    /// Whether there is data to read, or room to write. If not, the peer will wake us when there is.
    fn has_come(&mut self, reason: WakeReason) -> bool {
        if self.is_ready(reason) {
            return true;
        }
        if mem::replace(&mut self.has_asked[reason as usize], true) {
            return false;
        }
        if let Some(ring) = &mut self.ring {
            ring.ask(reason);
        }
        self.is_ready(reason)
    }

    fn is_ready(&mut self, reason: WakeReason) -> bool {
        let has_present_slot = self.has_present_slot();
        let Some(ring) = &mut self.ring else { return true };
        match (reason, &mut self.outgoing_slots) {
            (WakeReason::Data, _) => has_present_slot || ring.has_data(),
            (WakeReason::Room, Some(slots)) if self.awaits_room_for_slot => {
                slots.has_room(self.limit < RING, ring) != Ok(false)
            }
            (WakeReason::Room, _) => ring.fits(ENOUGH, self.limit) != Ok(false),
        }
    }

    #[inline]
    fn wake(&mut self, reason: WakeReason) {
        if self.ring.as_mut().is_some_and(|ring| ring.must_wake(reason)) {
            // A peer that has gone is found by reading, and one whose socket is full has been woken.
            let _ = stream::write(&self.socket, &[IoSlice::new(&[WAKE_UP])]);
        }
    }
}

impl ByteStream for ShmStream {
    fn capabilities(&self) -> StreamCapabilities {
        StreamCapabilities {
            crosses_processes: true,
            has_pool: true,
            reads_in_place: true,
            ..Default::default()
        }
    }

    /// The pool drops the oldest messages by default, which needs no short ring. A chosen policy does.
    fn prepare(&mut self, keeps_fresh: bool) -> io::Result<()> {
        if keeps_fresh && self.watch.setup.engine.queues.overflow.is_some() {
            self.limit = FRESH_BATCH;
        }
        Ok(())
    }

    /// What a reference stands for is read whole, for which the buffer may grow.
    fn read(&mut self, buffer: &mut BytesMut, most: usize) -> io::Result<usize> {
        let (start, most) = (buffer.len(), most.min(buffer.capacity() - buffer.len()));
        match self.incoming_slots.as_mut().filter(|slots| slots.has_present()) {
            Some(slots) => slots.copy_out(most, buffer),
            None => self.read_ring(buffer, most)?,
        }
        if self.ring.as_mut().is_some_and(Ring::release) {
            self.wake(WakeReason::Room);
        }
        if buffer.len() > start {
            return Ok(buffer.len() - start);
        }
        if !self.is_over || self.evidence().unread {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        match self.failure.take() {
            Some(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
            _ => Ok(0),
        }
    }

    fn next_in_place(&self) -> Option<usize> {
        self.incoming_slots.as_ref()?.untouched_len().filter(|_| self.uses_slots())
    }

    fn take_in_place(&mut self, head: &[u8]) -> Option<Bytes> {
        self.incoming_slots.as_mut()?.read_in_place(head)
    }

    fn write(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        let Some(ring) = &mut self.ring else { return Ok(0) };
        if self.is_over {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        self.awaits_room_for_slot = false;
        let count = if self.outgoing_slots.is_some()
            && pieces.iter().any(|piece| piece.len() >= LENT_FROM)
        {
            self.write_with_slots(pieces)
        } else {
            ring.write(pieces, self.limit)
        };
        let count = count.map_err(corrupt)?;
        if count > 0 {
            self.wake(WakeReason::Data);
        }
        Ok(count)
    }

    /// The socket is nearly always writable, so asking the poller for that is how the stream says that it is ready.
    fn watch(&mut self, token: Token, interest: Interest) -> io::Result<()> {
        let is_ready = (interest.read && !self.is_spinning && self.has_come(WakeReason::Data))
            || (interest.write && self.has_come(WakeReason::Room));
        let wanted = match interest {
            Interest::NONE => interest,
            _ => Interest { read: true, write: is_ready || self.is_over },
        };
        self.watch.set(&self.socket, token, wanted)
    }

    /// The socket does not say what the rings are ready for.
    fn readiness(&mut self, reported: Interest) -> Interest {
        if reported.read {
            self.read_socket();
        }
        Interest { read: true, write: true }
    }

    fn evidence(&self) -> Evidence {
        let unread = self.has_present_slot() || self.ring.as_ref().is_some_and(Ring::has_data);
        Evidence { unread, ..Evidence::default() }
    }

    fn finish(&mut self) {
        kernel::finish(&self.socket);
    }

    fn pool_reader(&self) -> Option<&dyn PoolReader> {
        Some(self)
    }

    fn pool_reader_mut(&mut self) -> Option<&mut dyn PoolReader> {
        Some(self)
    }
}

impl PoolReader for ShmStream {
    fn new_pool(&self, bytes: usize) -> io::Result<Box<dyn Pool>> {
        Ok(Box::new(ShmPool::new(bytes)?))
    }

    /// What a reference stands for is copied whole before it is looked at, so the limits on messages must bound it.
    fn accept_references(&mut self, limits: Limits) {
        let largest_message =
            limits.message.saturating_add(limits.parts.saturating_mul(MAX_HEADER));
        self.largest_reference = LARGEST_POOLED_BATCH.max(largest_message);
    }

    fn takes_whole(&mut self, len: usize) -> bool {
        let limit = self.limit.min(RING * 3 / 4);
        // Each record's word counts too.
        self.ring.as_mut().is_some_and(|ring| ring.fits(len + len / 1024, limit) == Ok(true))
    }

    fn send_reference(&mut self, pool: &dyn Pool, reference: Reference) -> io::Result<bool> {
        self.oldest_unread(0);
        let Some(ring) = self.ring.as_mut().filter(|_| !self.is_over) else { return Ok(false) };
        if !self.has_our_pool {
            self.has_our_pool =
                shared::send_descriptor(&self.socket, WITH_POOL, pool.file()).is_ok();
        }
        let is_sent = self.has_our_pool && ring.write_reference(reference).map_err(corrupt)?;
        if is_sent {
            self.unread.push_back((ring.head(), reference));
            self.unread_bytes += reference.len;
            self.wake(WakeReason::Data);
        }
        Ok(is_sent)
    }

    fn oldest_unread(&mut self, floor: u64) -> Option<u64> {
        let freed = self.ring.as_ref().filter(|_| !self.unread.is_empty())?.freed().unwrap_or(0);
        while let Some((end, reference)) =
            self.unread.pop_front_if(|(end, reference)| *end <= freed || reference.start < floor)
        {
            self.unread_bytes -= reference.len;
            self.overwritten += if end <= freed { 0 } else { reference.messages };
        }
        self.unread.front().map(|(_, reference)| reference.start)
    }

    fn unread_bytes(&mut self) -> usize {
        self.oldest_unread(0);
        self.unread_bytes
    }

    fn lag(&self) -> (u64, u64) {
        let freed = self.ring.as_ref().and_then(|ring| ring.freed().ok()).unwrap_or(0);
        let unread = self.unread.iter().filter(|(end, _)| *end > freed);
        unread.fold((0, 0), |(messages, bytes), (_, reference)| {
            (messages + reference.messages, bytes + reference.len as u64)
        })
    }

    /// Only the peer knows of the messages that were overwritten just as it was reading them.
    fn overwritten(&self) -> u64 {
        let ring = self.ring.as_ref().filter(|_| self.has_our_pool);
        self.overwritten.max(ring.map_or(0, Ring::overwritten_at_peer))
    }

    fn takes_slots(&self) -> bool {
        self.outgoing_slots.is_some()
    }

    fn forget_freed_slots(&mut self) {
        if let (Some(ring), Some(slots)) = (&mut self.ring, &mut self.outgoing_slots)
            && slots.forget_freed(ring)
        {
            self.wake(WakeReason::Data);
        }
    }

    fn start_spinning(&mut self) -> Option<Probe> {
        let ring = self.ring.as_ref()?;
        let has_data = ring.has_data() || self.has_present_slot();
        let (view, word) = ring.watched()?;
        self.is_spinning = true;
        Some(Probe { view: view.clone(), word: (!has_data).then_some(word) })
    }

    fn stop_spinning(&mut self) -> bool {
        mem::take(&mut self.is_spinning)
    }
}

fn corrupt(_: Corrupt) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "its shared memory is corrupt")
}
