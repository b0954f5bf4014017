//! `inproc://`: a pipe in memory, which behaves like a socket so that the engine need not care.
//!
//! Bytes never enter the kernel. Each end has a flag that stands in for a socket's readiness.

use std::collections::{HashMap, VecDeque};
use std::io::{self, IoSlice};
use std::mem;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::BytesMut;
use fanwire_sys::poll::{Flag, Interest};
use fanwire_sys::process::PerProcess;

/// How much one direction holds before it pushes back.
const CAPACITY: usize = 512 * 1024;
/// The largest buffer that an idle direction keeps.
const KEEP: usize = 4096;
/// The sum of libzmq's default marks. From there on, counting messages is not worth its cost.
const ROOMY: usize = 2000;

static NAMES: PerProcess<Mutex<HashMap<String, Arc<Backlog>>>> = PerProcess::new();

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Debug)]
struct Backlog {
    waiting: Mutex<VecDeque<End>>,
    flag: Flag,
}

#[derive(Debug)]
pub(crate) struct Listener {
    name: String,
    backlog: Arc<Backlog>,
}

impl Listener {
    pub(super) fn bind(name: &str) -> io::Result<Self> {
        let mut names = lock(NAMES.get());
        if names.contains_key(name) {
            return Err(io::Error::new(
                io::ErrorKind::AddrInUse,
                "another socket of this process has bound the name",
            ));
        }
        let backlog = Arc::new(Backlog { waiting: Mutex::default(), flag: Flag::new()? });
        names.insert(name.into(), Arc::clone(&backlog));
        Ok(Self { name: name.into(), backlog })
    }

    pub(super) fn accept(&self) -> io::Result<End> {
        let mut waiting = lock(&self.backlog.waiting);
        waiting.pop_front().ok_or_else(|| {
            self.backlog.flag.lower();
            io::ErrorKind::WouldBlock.into()
        })
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.backlog.flag.as_fd()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        lock(NAMES.get()).remove(&self.name);
    }
}

/// Both ends of a pipe that is not in use yet.
#[derive(Debug)]
pub(crate) struct Ends(Box<[End; 2]>);

impl Ends {
    pub(crate) fn new() -> io::Result<Self> {
        let flags = [Flag::new()?, Flag::new()?];
        let pipe = Arc::new(Pipe { sides: Mutex::default(), flags, metered: Default::default() });
        let end = |side| End { pipe: Arc::clone(&pipe), side, taken: Vec::new(), at: 0 };
        Ok(Self(Box::new([0, 1].map(end))))
    }
}

pub(super) fn connect(name: &str, ends: &mut Option<Ends>) -> io::Result<End> {
    let unbound =
        || io::Error::new(io::ErrorKind::ConnectionRefused, "no socket has bound the name");
    let backlog = lock(NAMES.get()).get(name).cloned().ok_or_else(unbound)?;
    let [near, far] = *ends.take().map_or_else(Ends::new, Ok)?.0;
    let mut waiting = lock(&backlog.waiting);
    waiting.push_back(far);
    backlog.flag.raise();
    Ok(near)
}

#[derive(Debug)]
struct Pipe {
    sides: Mutex<[Side; 2]>,
    flags: [Flag; 2],
    /// Whether each end has a window. It is written under the lock, and read without it.
    metered: [AtomicBool; 2],
}

/// How many messages the socket at one end queues, in each direction.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Marks {
    pub(crate) send: Option<usize>,
    pub(crate) receive: Option<usize>,
}

#[derive(Debug, Default)]
struct Side {
    incoming: Vec<u8>,
    /// The end has taken bytes that it has not yet handed on.
    has_taken: bool,
    /// The end may write any amount.
    unlimited: bool,
    marks: Marks,
    /// The messages that the end has claimed room for, and the other has not released.
    in_flight: usize,
    /// The end has no use for room until its window is open.
    awaits_window: bool,
    closed: bool,
    interest: Interest,
    raised: bool,
}

impl Side {
    /// How many bytes this end may write to the `other`.
    fn room(&self, other: &Self) -> usize {
        if self.unlimited { usize::MAX } else { CAPACITY.saturating_sub(other.incoming.len()) }
    }

    /// How many messages this end may have in flight to the `other`, if they are counted.
    fn window(&self, other: &Self) -> Option<usize> {
        let (send, receive) = self.marks.send.zip(other.marks.receive)?;
        (send + receive < ROOMY && !self.unlimited).then_some(receive)
    }
}

impl Pipe {
    /// Changes the state, and then makes each flag say whether its end is ready.
    fn update<T>(&self, side: usize, change: impl FnOnce(&mut Side, &mut Side) -> T) -> T {
        let mut sides = lock(&self.sides);
        let [first, second] = &mut *sides;
        let result = if side == 0 { change(first, second) } else { change(second, first) };
        for (index, flag) in self.flags.iter().enumerate() {
            let window = sides[index].window(&sides[1 - index]);
            self.metered[index].store(window.is_some(), Ordering::Relaxed);
            if window.is_none() {
                // The other end stops releasing messages, so a later window must start empty.
                sides[index].in_flight = 0;
            }
            let (own, other) = (&sides[index], &sides[1 - index]);
            let readable = other.closed || own.has_taken || !own.incoming.is_empty();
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

#[derive(Debug)]
pub(crate) struct End {
    pipe: Arc<Pipe>,
    side: usize,
    /// Swapped with the incoming buffer, so that reading copies outside the lock.
    taken: Vec<u8>,
    at: usize,
}

impl End {
    pub(super) fn read(&mut self, buffer: &mut BytesMut, most: usize) -> io::Result<usize> {
        let most = most.min(buffer.capacity() - buffer.len());
        let closed = self.pipe.update(self.side, |own, other| {
            if self.at == self.taken.len() {
                self.taken.clear();
                if own.incoming.len() < KEEP {
                    self.taken.shrink_to(KEEP);
                }
                self.taken = mem::replace(&mut own.incoming, mem::take(&mut self.taken));
                self.at = 0;
            }
            own.has_taken = self.taken.len() - self.at > most;
            other.closed
        });
        let count = most.min(self.taken.len() - self.at);
        buffer.extend_from_slice(&self.taken[self.at..self.at + count]);
        self.at += count;
        if count == 0 && !closed { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(count) }
    }

    pub(super) fn write(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        self.pipe.update(self.side, |own, other| {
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

    pub(crate) fn lift_limits(&mut self) {
        self.pipe.update(self.side, |own, _| own.unlimited = true);
    }

    pub(crate) fn post_marks(&mut self, marks: Marks) {
        self.pipe.update(self.side, |own, _| own.marks = marks);
    }

    /// Whether this end has to [claim](Self::claim) room for its messages.
    pub(crate) fn is_metered(&self) -> bool {
        self.pipe.metered[self.side].load(Ordering::Relaxed)
    }

    /// Whether this end has to [release](Self::release) the messages that it has read.
    pub(crate) fn is_peer_metered(&self) -> bool {
        self.pipe.metered[1 - self.side].load(Ordering::Relaxed)
    }

    /// Counts up to `wanted` messages as in flight, within the window, and returns how many. A closed
    /// end has no marks and so grants them all, and writing then finds it closed.
    pub(crate) fn claim(&mut self, wanted: usize) -> usize {
        self.pipe.update(self.side, |own, other| {
            let room = own.window(other).map(|window| window.saturating_sub(own.in_flight));
            let granted = room.map_or(wanted, |room| room.min(wanted));
            own.in_flight += granted;
            granted
        })
    }

    /// So many of the other end's messages are no longer in flight.
    pub(crate) fn release(&mut self, messages: usize) {
        self.pipe.update(self.side, |_, other| {
            other.in_flight = other.in_flight.saturating_sub(messages)
        });
    }

    pub(crate) fn await_window(&mut self, awaits: bool) {
        if self.is_metered() {
            self.pipe.update(self.side, |own, _| own.awaits_window = awaits);
        }
    }

    pub(super) fn watch(&mut self, interest: Interest) {
        self.pipe.update(self.side, |own, _| own.interest = interest);
    }
}

impl AsFd for End {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pipe.flags[self.side].as_fd()
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.pipe.update(self.side, |own, _| {
            *own = Side { closed: true, raised: own.raised, ..Side::default() }
        });
    }
}
