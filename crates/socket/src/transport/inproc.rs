//! `inproc://`: a stream in memory, between two sockets of one process.
//!
//! Its bytes never enter the kernel. Each end has a flag that stands in for a socket's readiness.

use std::collections::{HashMap, VecDeque};
use std::io::{self, IoSlice};
use std::mem;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::{Bytes, BytesMut};
use fanwire_core::endpoint::Target;
use fanwire_engine::{
    Accepted, ByteStream, Connector, HighWaterMarks, Listener, MessageWindow, StreamCapabilities,
    Token,
};
use fanwire_sys::lending::Loan;
use fanwire_sys::poll::{Flag, Interest};
use fanwire_sys::process::PerProcess;
use fanwire_zmtp::Evidence;

use super::setup::{Setup, Watch};

/// How much one direction holds before it pushes back.
const CAPACITY: usize = 512 * 1024;
/// A piece that is larger than that is copied once, to a buffer in which the other end reads it in place. So many
/// of those can be on their way, each with this much room in front for the start of its message.
const MAX_VALUES: usize = 3;
const HEAD_ROOM: usize = 4096;
/// The largest buffer that an idle direction keeps.
const KEEP: usize = 4096;

static NAMES: PerProcess<Mutex<HashMap<String, Arc<AcceptQueue>>>> = PerProcess::new();

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The connections that wait at a name to be accepted.
#[derive(Debug)]
struct AcceptQueue {
    waiting: Mutex<VecDeque<End>>,
    flag: Flag,
}

pub(super) fn bind(name: &str, setup: &Arc<Setup>) -> io::Result<(Box<dyn Listener>, Target)> {
    let mut names = lock(NAMES.get());
    if names.contains_key(name) {
        return Err(io::Error::new(
            io::ErrorKind::AddrInUse,
            "another socket of this process has bound the name",
        ));
    }
    let accept_queue = Arc::new(AcceptQueue { waiting: Mutex::default(), flag: Flag::new()? });
    names.insert(name.into(), Arc::clone(&accept_queue));
    let listener = InprocListener { name: name.into(), accept_queue, watch: Watch::new(setup) };
    Ok((Box::new(listener), Target::Inproc(name.into())))
}

#[derive(Debug)]
struct InprocListener {
    name: String,
    accept_queue: Arc<AcceptQueue>,
    watch: Watch,
}

impl Listener for InprocListener {
    fn watch(&mut self, token: Option<Token>) -> io::Result<()> {
        self.watch.set_readable(&self.accept_queue.flag, token)
    }

    fn accept(&mut self) -> io::Result<Accepted> {
        let mut waiting = lock(&self.accept_queue.waiting);
        let Some(end) = waiting.pop_front() else {
            self.accept_queue.flag.lower();
            return Err(io::ErrorKind::WouldBlock.into());
        };
        Ok(Accepted::Stream(InprocStream::boxed(end, &self.watch.setup), None))
    }

    fn is_direct(&self) -> bool {
        self.watch.setup.config.direct_inproc
    }
}

impl Drop for InprocListener {
    fn drop(&mut self) {
        lock(NAMES.get()).remove(&self.name);
    }
}

/// Makes a connector. A direct one, as the C library has, opens its descriptors now, so that `connect` can fail if the
/// process has none left.
pub(super) fn connector(name: &str, setup: &Arc<Setup>) -> io::Result<Box<dyn Connector>> {
    let ends = setup.config.direct_inproc.then(End::pair).transpose()?;
    Ok(Box::new(InprocConnector { name: name.into(), ends, setup: Arc::clone(setup) }))
}

#[derive(Debug)]
struct InprocConnector {
    name: String,
    /// The two ends that it will use once its name is bound.
    ends: Option<[End; 2]>,
    setup: Arc<Setup>,
}

impl Connector for InprocConnector {
    fn connect(&mut self, _: Option<SocketAddr>) -> io::Result<Box<dyn ByteStream>> {
        let unbound =
            || io::Error::new(io::ErrorKind::ConnectionRefused, "no socket has bound the name");
        let accept_queue = lock(NAMES.get()).get(&self.name).cloned().ok_or_else(unbound)?;
        let [near, far] = self.ends.take().map_or_else(End::pair, Ok)?;
        let mut waiting = lock(&accept_queue.waiting);
        waiting.push_back(far);
        accept_queue.flag.raise();
        Ok(InprocStream::boxed(near, &self.setup))
    }

    fn is_direct(&self) -> bool {
        self.setup.config.direct_inproc
    }
}

/// What the two ends of a connection share.
#[derive(Debug)]
struct Duplex {
    sides: Mutex<[Half; 2]>,
    flags: [Flag; 2],
    /// Whether each end has a window. It is written under the lock, and read without it.
    is_limited: [AtomicBool; 2],
}

/// One end's part of the shared state.
#[derive(Debug, Default)]
struct Half {
    /// The large values that have come, each with the bytes before it.
    values: VecDeque<(Vec<u8>, Loan)>,
    /// The bytes that have come after those.
    incoming: Vec<u8>,
    /// The end has taken bytes that it has not yet handed on.
    has_taken: bool,
    /// The end may write any amount.
    unlimited: bool,
    marks: HighWaterMarks,
    /// The messages that the end has claimed room for, and the other has not released.
    in_flight: usize,
    /// The end has no use for room until its window is open.
    awaits_window: bool,
    closed: bool,
    interest: Interest,
    raised: bool,
}

impl Half {
    /// How many bytes this end may write to the `other`.
    fn room(&self, other: &Self) -> usize {
        match other.values.len() {
            _ if self.unlimited => usize::MAX,
            MAX_VALUES.. => 0,
            _ => CAPACITY.saturating_sub(other.incoming.len()),
        }
    }

    /// How many messages this end may have in flight to the `other`, if they are counted.
    fn window(&self, other: &Self) -> Option<usize> {
        other.marks.receive.filter(|_| self.marks.send.is_some() && !self.unlimited)
    }
}

impl Duplex {
    /// Changes the state, and then makes each flag say whether its end is ready.
    fn update<T>(&self, side: usize, change: impl FnOnce(&mut Half, &mut Half) -> T) -> T {
        let mut sides = lock(&self.sides);
        let [first, second] = &mut *sides;
        let result = if side == 0 { change(first, second) } else { change(second, first) };
        for (index, flag) in self.flags.iter().enumerate() {
            let window = sides[index].window(&sides[1 - index]);
            self.is_limited[index].store(window.is_some(), Ordering::Relaxed);
            if window.is_none() {
                // The other end stops releasing messages, so a later window must start empty.
                sides[index].in_flight = 0;
            }
            let (own, other) = (&sides[index], &sides[1 - index]);
            let readable =
                other.closed || own.has_taken || !own.incoming.is_empty() || !own.values.is_empty();
            let open = !own.awaits_window || window.is_none_or(|window| own.in_flight < window);
            let writable = other.closed || (open && own.room(other) > 0);
            let ready = (own.interest.read && readable) || (own.interest.write && writable);
            match (mem::replace(&mut sides[index].raised, ready), ready) {
                (true, false) => flag.lower(),
                (false, true) => flag.raise(),
                _ => {}
            }
        }
        result
    }
}

/// One end of a connection. Dropping it closes the connection.
#[derive(Debug)]
struct End {
    duplex: Arc<Duplex>,
    side: usize,
}

impl End {
    fn pair() -> io::Result<[Self; 2]> {
        let flags = [Flag::new()?, Flag::new()?];
        let duplex =
            Arc::new(Duplex { sides: Mutex::default(), flags, is_limited: Default::default() });
        Ok([0, 1].map(|side| Self { duplex: Arc::clone(&duplex), side }))
    }

    /// Changes this end's half of the state, or the other's.
    fn update<T>(&self, change: impl FnOnce(&mut Half, &mut Half) -> T) -> T {
        self.duplex.update(self.side, change)
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.update(|own, _| *own = Half { closed: true, raised: own.raised, ..Half::default() });
    }
}

impl MessageWindow for End {
    fn set_marks(&mut self, marks: HighWaterMarks) {
        self.update(|own, _| own.marks = marks);
    }

    fn is_limited(&self) -> bool {
        self.duplex.is_limited[self.side].load(Ordering::Relaxed)
    }

    fn is_peer_limited(&self) -> bool {
        self.duplex.is_limited[1 - self.side].load(Ordering::Relaxed)
    }

    /// If the other end has closed, it has no marks, so the whole claim is granted. The write then finds it closed.
    fn claim(&mut self, wanted: usize) -> usize {
        self.update(|own, other| {
            let room = own.window(other).map(|window| window.saturating_sub(own.in_flight));
            let granted = room.map_or(wanted, |room| room.min(wanted));
            own.in_flight += granted;
            granted
        })
    }

    fn release(&mut self, messages: usize) {
        self.update(|_, other| other.in_flight = other.in_flight.saturating_sub(messages));
    }

    fn await_opening(&mut self, awaits: bool) {
        if self.is_limited() {
            self.update(|own, _| own.awaits_window = awaits);
        }
    }

    fn lift(&mut self) {
        self.update(|own, _| own.unlimited = true);
    }
}

#[derive(Debug)]
struct InprocStream {
    end: End,
    watch: Watch,
    interest: Interest,
    /// This is swapped with the incoming buffer, so that reading copies outside the lock.
    taken: Vec<u8>,
    /// How much of it has been read.
    at: usize,
    /// The large value that follows it, and where the unread part of that starts.
    value: Option<(Loan, usize)>,
}

impl InprocStream {
    fn boxed(end: End, setup: &Arc<Setup>) -> Box<dyn ByteStream> {
        Box::new(Self {
            end,
            watch: Watch::new(setup),
            interest: Interest::NONE,
            taken: Vec::new(),
            at: 0,
            value: None,
        })
    }

    fn read_value(&mut self, buffer: &mut BytesMut, most: usize) -> Option<usize> {
        let (value, at) = self.value.as_mut().filter(|_| self.at == self.taken.len())?;
        let count = most.min(value.len() - *at);
        buffer.extend_from_slice(&value[*at..*at + count]);
        *at += count;
        self.value.take_if(|(value, at)| *at == value.len());
        Some(count)
    }

    /// Writes as much as fits, and returns how much that is.
    fn write_bytes(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        self.end.update(|own, other| {
            if other.closed {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            let before = other.incoming.len();
            for piece in pieces {
                other.incoming.extend_from_slice(&piece[..piece.len().min(own.room(other))]);
            }
            Ok(other.incoming.len() - before)
        })
    }

    /// Writes all of a large value or none, and returns whether it has.
    fn write_value(&mut self, bytes: &[u8]) -> bool {
        let has_room = self.end.update(|own, other| own.room(other) > 0);
        if has_room {
            let mut value = self.watch.setup.lender.lend(HEAD_ROOM + bytes.len());
            value[HEAD_ROOM..].copy_from_slice(bytes);
            self.end
                .update(|_, other| other.values.push_back((mem::take(&mut other.incoming), value)));
        }
        has_room
    }
}

impl ByteStream for InprocStream {
    fn capabilities(&self) -> StreamCapabilities {
        StreamCapabilities { has_window: true, reads_in_place: true, ..Default::default() }
    }

    fn read(&mut self, buffer: &mut BytesMut, most: usize) -> io::Result<usize> {
        let most = most.min(buffer.capacity() - buffer.len());
        if let Some(count) = self.read_value(buffer, most) {
            return Ok(count);
        }
        let is_closed = self.end.update(|own, other| {
            if self.at == self.taken.len()
                && let Some((before, value)) = own.values.pop_front()
            {
                (self.taken, self.at, self.value) = (before, 0, Some((value, HEAD_ROOM)));
            } else if self.at == self.taken.len() {
                self.taken.clear();
                if own.incoming.len() < KEEP {
                    self.taken.shrink_to(KEEP);
                }
                mem::swap(&mut self.taken, &mut own.incoming);
                self.at = 0;
            }
            own.has_taken = self.taken.len() - self.at > most || self.value.is_some();
            other.closed && self.value.is_none()
        });
        let count = most.min(self.taken.len() - self.at);
        buffer.extend_from_slice(&self.taken[self.at..self.at + count]);
        self.at += count;
        if count == 0 && !is_closed { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(count) }
    }

    fn next_in_place(&self) -> Option<usize> {
        let (value, at) = self.value.as_ref()?;
        (self.at == self.taken.len() && *at == HEAD_ROOM).then(|| value.len() - HEAD_ROOM)
    }

    fn take_in_place(&mut self, head: &[u8]) -> Option<Bytes> {
        let start = HEAD_ROOM.checked_sub(head.len())?;
        let (mut value, _) = self.value.take()?;
        value[start..HEAD_ROOM].copy_from_slice(head);
        Some(value.freeze().slice(start..))
    }

    fn write(&mut self, mut pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        let mut written = 0;
        while let Some(at) = pieces.iter().position(|piece| piece.len() > CAPACITY) {
            let count = self.write_bytes(&pieces[..at])?;
            written += count;
            if count < pieces[..at].iter().map(|piece| piece.len()).sum()
                || !self.write_value(&pieces[at])
            {
                return Ok(written);
            }
            written += pieces[at].len();
            pieces = &pieces[at + 1..];
        }
        Ok(written + self.write_bytes(pieces)?)
    }

    fn watch(&mut self, token: Token, interest: Interest) -> io::Result<()> {
        if mem::replace(&mut self.interest, interest) == interest {
            return Ok(());
        }
        self.end.update(|own, _| own.interest = interest);
        let flag = &self.end.duplex.flags[self.end.side];
        self.watch.set(flag, token, Interest { read: interest != Interest::NONE, write: false })
    }

    /// The flag does not say what the end is ready for.
    fn readiness(&mut self, _: Interest) -> Interest {
        self.interest
    }

    /// The peer cannot die without this process.
    fn evidence(&self) -> Evidence {
        Evidence { unread: true, ..Evidence::default() }
    }

    fn finish(&mut self) {}

    fn window(&mut self) -> Option<&mut dyn MessageWindow> {
        Some(&mut self.end)
    }
}
