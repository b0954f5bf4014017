//! One end of a connection through shared memory.

use std::collections::VecDeque;
use std::io::{self, IoSlice};

use bytes::BytesMut;
use fanwire_sys::poll::{Epoll, Interest};
use fanwire_sys::shared::{self, Corrupt, HEADER, Heard, Loan, Region, Ring, View, Wish};
use fanwire_sys::stream;
use fanwire_zmtp::frame::MAX_HEADER;
use fanwire_zmtp::{Command, Gap, Limits};
use socket2::Socket;

use super::lender::{self, Lender};
use crate::Options;

/// Of each direction. It stays in the cache, and takes a whole batch while the last is being read.
const RING: usize = 1 << 20;
/// The largest loan of more than one message.
pub(crate) const LARGEST_BATCH: usize = 4 << 20;
/// A writer that waits is woken once this much fits.
const ENOUGH: usize = 4096;
/// The bytes on the socket: a wake-up, and those that come with a ring's descriptor and with a pool's.
const BELL: u8 = 0;
const WITH_RING: u8 = 1;
const WITH_POOL: u8 = 2;

#[derive(Debug)]
pub(crate) struct End {
    pub(in crate::transport) socket: Socket,
    /// There is none with a peer that is refused.
    ring: Option<Ring<Region, View>>,
    /// Why it cannot go on. That is told once all that came before has been read.
    failure: Option<io::Error>,
    is_over: bool,
    /// The most of the ring that bytes may take.
    limit: usize,
    /// The peer's pool, and whether it has ours.
    pool: Option<View>,
    has_our_pool: bool,
    /// Zero until the peer is known for a publisher.
    largest_loan: usize,
    /// What it has yet to read of our pool, each with the end of its record.
    lent: VecDeque<(u64, Loan)>,
    lent_bytes: usize,
    lapped: u64,
    /// For each wish, whether the peer will wake us.
    asked: [bool; 2],
    /// The caller is watching the ring itself.
    pub(crate) is_polled: bool,
    registered: Interest,
}

/// Tells without a lock or a system call whether an end has something to read.
#[derive(Debug)]
pub(crate) struct Probe(View, Option<usize>);

impl Probe {
    #[inline]
    pub(crate) fn is_ready(&self) -> bool {
        self.1.is_none_or(|at| self.0.is_set(at))
    }
}

impl End {
    /// One that cannot be set up fails at its first read, as a handshake does.
    pub(in crate::transport) fn new(socket: Socket, options: &Options) -> Self {
        let offer = || {
            super::admit(&socket, options)?;
            let (region, file) = Region::new(HEADER + RING)?;
            shared::send_descriptor(&socket, WITH_RING, file).map(|()| Ring::new(region))
        };
        let (ring, failure) =
            offer().map_or_else(|error| (None, Some(error)), |ring| (Some(ring), None));
        Self {
            socket,
            ring,
            is_over: failure.is_some(),
            failure,
            limit: RING,
            pool: None,
            has_our_pool: false,
            largest_loan: 0,
            lent_bytes: 0,
            lent: VecDeque::new(),
            lapped: 0,
            asked: [false; 2],
            is_polled: false,
            registered: Interest::NONE,
        }
    }

    pub(in crate::transport) fn limit(&mut self, bytes: usize) {
        self.limit = bytes;
    }

    /// A loan is copied whole before it is looked at, so the limits on messages must bound it.
    pub(crate) fn accept_loans(&mut self, limits: Limits) {
        self.largest_loan = LARGEST_BATCH
            .max(limits.message.saturating_add(limits.parts.saturating_mul(MAX_HEADER)));
    }

    /// Takes what has come on the socket. Returns whether that was anything.
    pub(in crate::transport) fn listen(&mut self) -> bool {
        let Some(ring) = self.ring.as_mut().filter(|_| !self.is_over) else { return false };
        let taken = match shared::hear(&self.socket) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return false,
            Ok(Heard::Bytes) => Ok(()),
            Ok(Heard::Descriptor(WITH_RING, file)) => {
                View::open(&file, HEADER + RING).and_then(|view| ring.attach(view).map_err(corrupt))
            }
            Ok(Heard::Descriptor(WITH_POOL, file)) if self.pool.is_none() => {
                View::open(&file, HEADER + lender::LARGEST).map(|view| self.pool = Some(view))
            }
            Ok(Heard::Descriptor(..)) => Err(corrupt(Corrupt)),
            Ok(Heard::End) => Err(io::ErrorKind::BrokenPipe.into()),
            Err(error) => Err(error),
        };
        (self.asked, self.is_over, self.failure) = ([false; 2], taken.is_err(), taken.err());
        true
    }

    /// A loan is taken whole, for which the buffer may grow. One that is gone becomes a gap.
    pub(in crate::transport) fn read(
        &mut self,
        buffer: &mut BytesMut,
        most: usize,
    ) -> io::Result<usize> {
        let (start, most) = (buffer.len(), most.min(buffer.capacity() - buffer.len()));
        while let Some(ring) = &mut self.ring
            && let Some(left) = most.checked_sub(buffer.len() - start)
            && let (_, Some(loan)) = ring.read(left, buffer).map_err(corrupt)?
            && (buffer.len() == start
                || loan.len <= self.largest_loan.min(most - (buffer.len() - start)))
        {
            self.redeem(loan, buffer)?;
        }
        if buffer.len() == start {
            return match self.failure.take() {
                None if !self.is_over => Err(io::ErrorKind::WouldBlock.into()),
                Some(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
                _ => Ok(0),
            };
        }
        self.ring.iter_mut().for_each(Ring::release);
        self.wake(Wish::Room);
        Ok(buffer.len() - start)
    }

    fn redeem(&mut self, loan: Loan, buffer: &mut BytesMut) -> io::Result<()> {
        if loan.len > self.largest_loan {
            let (len, limit) = (loan.len, self.largest_loan);
            let problem =
                format!("it shares {len} bytes at once, and the limit on messages allows {limit}");
            return Err(if limit == 0 {
                corrupt(Corrupt)
            } else {
                io::Error::new(io::ErrorKind::InvalidData, problem)
            });
        }
        // The pool's descriptor was sent before its first loan, behind a wake-up or two.
        for _ in 0..4 {
            if self.pool.is_some() || !self.listen() {
                break;
            }
        }
        let Some((ring, pool)) = self.ring.as_mut().zip(self.pool.as_ref()) else {
            return Err(self.failure.take().unwrap_or_else(|| corrupt(Corrupt)));
        };
        let start = buffer.len();
        if !ring.redeem(loan, pool, buffer).map_err(corrupt)? {
            let mut gap = Vec::new();
            Command::Gap(Gap::Exact(loan.messages)).put(&mut gap);
            buffer.truncate(start);
            buffer.extend_from_slice(&gap);
        }
        Ok(())
    }

    pub(in crate::transport) fn write(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        let Some(ring) = &mut self.ring else { return Ok(0) };
        if self.is_over {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let count = ring.write(pieces, self.limit).map_err(corrupt)?;
        if count > 0 {
            self.wake(Wish::Data);
        }
        Ok(count)
    }

    /// Whether so many bytes can go through the ring itself, and leave room there for loans.
    pub(crate) fn takes_whole(&mut self, len: usize) -> bool {
        let limit = self.limit.min(RING * 3 / 4);
        // Each record's word counts too.
        self.ring.as_mut().is_some_and(|ring| ring.fits(len + len / 1024, limit) == Ok(true))
    }

    /// Adds messages that lie in our pool to the stream, between two others. Returns whether there was room.
    pub(crate) fn lend(&mut self, lender: &Lender, loan: Loan) -> io::Result<bool> {
        self.oldest_loan(0);
        let Some(ring) = self.ring.as_mut().filter(|_| !self.is_over) else { return Ok(false) };
        self.has_our_pool = self.has_our_pool
            || shared::send_descriptor(&self.socket, WITH_POOL, &lender.file).is_ok();
        let is_lent = self.has_our_pool && ring.lend(loan).map_err(corrupt)?;
        if is_lent {
            self.lent.push_back((ring.head(), loan));
            self.lent_bytes += loan.len;
            self.wake(Wish::Data);
        }
        Ok(is_lent)
    }

    /// Counts the unread loans that start before `floor` as lost. Returns where the first of the others starts.
    pub(crate) fn oldest_loan(&mut self, floor: u64) -> Option<u64> {
        let freed = self.ring.as_ref().filter(|_| !self.lent.is_empty())?.freed().unwrap_or(0);
        while let Some((end, loan)) =
            self.lent.pop_front_if(|(end, loan)| *end <= freed || loan.start < floor)
        {
            self.lent_bytes -= loan.len;
            self.lapped += if end <= freed { 0 } else { loan.messages };
        }
        self.lent.front().map(|(_, loan)| loan.start)
    }

    /// How much it has yet to read of our pool.
    pub(crate) fn lent_bytes(&mut self) -> usize {
        self.oldest_loan(0);
        self.lent_bytes
    }

    /// Our messages that it has lost by being lapped. It alone knows of those that it was just reading.
    pub(crate) fn lapped(&self) -> u64 {
        self.lapped
            .max(self.ring.as_ref().filter(|_| self.has_our_pool).map_or(0, Ring::lapped_there))
    }

    /// The messages that wait for it in our pool, and their size.
    pub(crate) fn lag(&self) -> (u64, u64) {
        let freed = self.ring.as_ref().and_then(|ring| ring.freed().ok()).unwrap_or(0);
        let unread = self.lent.iter().filter(|(end, _)| *end > freed);
        unread.fold((0, 0), |(messages, bytes), (_, loan)| {
            (messages + loan.messages, bytes + loan.len as u64)
        })
    }

    pub(crate) fn probe(&self) -> Option<Probe> {
        let ring = self.ring.as_ref()?;
        let has_data = ring.has_data();
        ring.watched().map(|(view, at)| Probe(view.clone(), (!has_data).then_some(at)))
    }

    pub(in crate::transport) fn has_data(&self) -> bool {
        self.ring.as_ref().is_some_and(Ring::has_data)
    }

    /// The socket is nearly always writable, so asking epoll for that is how an end says that it is ready.
    pub(in crate::transport) fn watch(
        &mut self,
        epoll: &Epoll,
        token: u64,
        interest: Interest,
    ) -> io::Result<()> {
        let is_ready = (interest.read && !self.is_polled && self.has_come(Wish::Data))
            || (interest.write && self.has_come(Wish::Room));
        let wanted = match interest {
            Interest::NONE => interest,
            _ => Interest { read: true, write: is_ready || self.is_over },
        };
        epoll.change(&self.socket, token, std::mem::replace(&mut self.registered, wanted), wanted)
    }

    /// After false, the peer will wake us.
    fn has_come(&mut self, wish: Wish) -> bool {
        let Some(ring) = &mut self.ring else { return true };
        let look = |ring: &mut Ring<Region, View>| match wish {
            Wish::Data => ring.has_data(),
            Wish::Room => ring.fits(ENOUGH, self.limit) != Ok(false),
        };
        if look(ring) {
            return true;
        }
        if std::mem::replace(&mut self.asked[wish as usize], true) {
            return false;
        }
        ring.ask(wish);
        look(ring)
    }

    #[inline]
    fn wake(&mut self, wish: Wish) {
        if self.ring.as_mut().is_some_and(|ring| ring.must_wake(wish)) {
            // A peer that has gone is found by reading, and one whose socket is full has been woken.
            let _ = stream::write(&self.socket, &[IoSlice::new(&[BELL])]);
        }
    }
}

fn corrupt(_: Corrupt) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "its shared memory is corrupt")
}
