//! One end of a connection through shared memory.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::mem;
use std::sync::Arc;

use bytes::BytesMut;
use fanwire_engine::{
    FRESH_BATCH, LARGEST_POOLED_BATCH, Pool, PoolReader, Stream, StreamCapabilities, Token,
};
use fanwire_sys::poll::Interest;
use fanwire_sys::shared::{
    self, Corrupt, HEADER, Passed, Probe, Reference, Region, Ring, View, WakeReason,
};
use fanwire_sys::stream;
use fanwire_zmtp::frame::MAX_HEADER;
use fanwire_zmtp::{Command, Evidence, Gap, Limits};
use socket2::Socket;

use super::pool::{self, ShmPool};
use crate::transport::kernel;
use crate::transport::setup::{Setup, Watch};

/// The size of each direction's ring. It stays in the cache, and takes a whole batch while the last is being read.
const RING: usize = 1 << 20;
/// A writer that waits is woken once this many bytes fit.
const ENOUGH: usize = 4096;
/// The bytes on the socket: a wake-up, and those that come with a ring's descriptor and with a pool's.
const WAKE_UP: u8 = 0;
const WITH_RING: u8 = 1;
const WITH_POOL: u8 = 2;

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
    /// For each reason, whether the peer has been asked to wake us.
    has_asked: [bool; 2],
    /// Whether a spinning caller is watching the ring itself.
    is_spinning: bool,
}

impl ShmStream {
    /// A stream that cannot be set up fails at its first read, as a handshake does.
    pub(super) fn new(socket: Socket, setup: &Arc<Setup>) -> Self {
        let offer_ring = || {
            super::check_user(&socket, &setup.config.shm_users)?;
            let (region, file) = Region::new(HEADER + RING)?;
            shared::send_descriptor(&socket, WITH_RING, file).map(|()| Ring::new(region))
        };
        let (ring, failure) = match offer_ring() {
            Ok(ring) => (Some(ring), None),
            Err(error) => (None, Some(error)),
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
            has_asked: [false; 2],
            is_spinning: false,
        }
    }

    /// Takes what has come on the socket. Returns whether that was anything.
    fn read_socket(&mut self) -> bool {
        let Some(ring) = self.ring.as_mut().filter(|_| !self.is_over) else { return false };
        let taken = match shared::receive(&self.socket) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return false,
            Ok(Passed::Bytes) => Ok(()),
            Ok(Passed::Descriptor(WITH_RING, file)) => {
                View::open(&file, HEADER + RING).and_then(|view| ring.attach(view).map_err(corrupt))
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
        // The pool's descriptor was sent before the first reference, behind a wake-up or two.
        for _ in 0..4 {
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
        let Some(ring) = &mut self.ring else { return true };
        let check = |ring: &mut Ring<Region, View>| match reason {
            WakeReason::Data => ring.has_data(),
            WakeReason::Room => ring.fits(ENOUGH, self.limit) != Ok(false),
        };
        if check(ring) {
            return true;
        }
        if mem::replace(&mut self.has_asked[reason as usize], true) {
            return false;
        }
        ring.ask(reason);
        check(ring)
    }

    #[inline]
    fn wake(&mut self, reason: WakeReason) {
        if self.ring.as_mut().is_some_and(|ring| ring.must_wake(reason)) {
            // A peer that has gone is found by reading, and one whose socket is full has been woken.
            let _ = stream::write(&self.socket, &[IoSlice::new(&[WAKE_UP])]);
        }
    }
}

impl Stream for ShmStream {
    fn capabilities(&self) -> StreamCapabilities {
        StreamCapabilities { crosses_processes: true, has_pool: true, ..Default::default() }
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
        while let Some(ring) = &mut self.ring
            && let Some(left) = most.checked_sub(buffer.len() - start)
            && let (_, Some(reference)) = ring.read(left, buffer).map_err(corrupt)?
            && (buffer.len() == start
                || reference.len <= self.largest_reference.min(most - (buffer.len() - start)))
        {
            self.follow(reference, buffer)?;
        }
        if buffer.len() == start {
            return match self.failure.take() {
                None if !self.is_over => Err(io::ErrorKind::WouldBlock.into()),
                Some(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
                _ => Ok(0),
            };
        }
        if let Some(ring) = &mut self.ring {
            ring.release();
        }
        self.wake(WakeReason::Room);
        Ok(buffer.len() - start)
    }

    fn write(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        let Some(ring) = &mut self.ring else { return Ok(0) };
        if self.is_over {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let count = ring.write(pieces, self.limit).map_err(corrupt)?;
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
        Evidence { unread: self.ring.as_ref().is_some_and(Ring::has_data), ..Evidence::default() }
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

    fn start_spinning(&mut self) -> Option<Probe> {
        let ring = self.ring.as_ref()?;
        let has_data = ring.has_data();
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
