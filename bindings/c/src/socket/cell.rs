//! How a program's threads get at a socket.
//!
//! An ordinary socket belongs to one thread at a time, which waits inside it. A thread-safe one is behind a lock, so
//! its threads wait outside: each polls the socket's descriptor and a flag of its own. Whichever thread does the I/O
//! then raises the flags of those that can go on.

use std::cell::{Cell, RefCell};
use std::ffi::c_short;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use fanwire_sys::poll::Flag;

use super::{POLLOUT, Socket, is_thread_safe};
use crate::errno::Outcome;
use crate::lock;

/// A socket, as the program's pointer leads to it.
#[derive(Debug)]
pub(crate) enum SocketCell {
    /// With the number of times that it has been used.
    Exclusive(RefCell<Socket>, Cell<u64>),
    Shared(Mutex<SharedSocket>),
}

#[derive(Debug)]
pub(crate) struct SharedSocket {
    socket: Socket,
    waiters: Vec<Waiter>,
    watches: Vec<Weak<Watch>>,
}

/// A poller's lasting interest in a thread-safe socket. Unlike a waiter, it leaves the I/O to others.
#[derive(Debug)]
pub(crate) struct Watch {
    /// It is raised when a call leaves the socket ready.
    flag: Arc<Flag>,
    events: c_short,
    is_ready: AtomicBool,
}

#[derive(Debug)]
struct Waiter {
    flag: Arc<Flag>,
    wanted: Wanted,
    is_woken: bool,
}

/// What a thread waits for.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Wanted {
    /// Any of these events.
    Events(c_short),
    /// Room at the peer of a SERVER or a PEER that has this number, or that peer's end.
    RoomAt(u32),
}

/// What a wait has found of a socket's descriptor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Activity {
    Active,
    Idle,
    /// It is idle, and only one of many that the thread waits for.
    IdleAmongMany,
}

impl Watch {
    /// Whether the socket may be ready, for all that calls on it have shown.
    pub(crate) fn is_ready(&self) -> bool {
        self.is_ready.load(Ordering::Acquire)
    }

    /// Notes what the poller itself has found, while it has the socket.
    pub(crate) fn set_ready(&self, is_ready: bool) {
        self.is_ready.store(is_ready, Ordering::Release);
    }
}

impl Wanted {
    /// Returns the events that are ready. It does not read from the network.
    pub(crate) fn check(self, socket: &mut Socket) -> Outcome<c_short> {
        socket.base.context.check()?;
        match self {
            Self::Events(events) => socket.events(events),
            Self::RoomAt(peer) => match socket.base.any.has_room_at(&peer.to_be_bytes()) {
                Ok(false) => Ok(0),
                _ => Ok(POLLOUT),
            },
        }
    }
}

impl SocketCell {
    pub(crate) fn new(socket: Socket) -> Self {
        match is_thread_safe(socket.base.kind) {
            true => Self::Shared(Mutex::new(SharedSocket {
                socket,
                waiters: Vec::new(),
                watches: Vec::new(),
            })),
            false => Self::Exclusive(RefCell::new(socket), Cell::new(0)),
        }
    }

    pub(crate) fn into_inner(self) -> Socket {
        match self {
            Self::Exclusive(socket, _) => socket.into_inner(),
            Self::Shared(shared) => {
                shared.into_inner().unwrap_or_else(PoisonError::into_inner).socket
            }
        }
    }

    #[inline]
    pub(crate) fn is_shared(&self) -> bool {
        matches!(self, Self::Shared(_))
    }

    /// A number that changes whenever an ordinary socket is used. A thread-safe one has none.
    #[inline]
    pub(crate) fn uses(&self) -> Option<u64> {
        if let Self::Exclusive(_, uses) = self { Some(uses.get()) } else { None }
    }

    /// Has `flag` raised when a call leaves a thread-safe socket ready for `events`, until the result is dropped. An
    /// ordinary socket needs no watch, since only the poller's own thread can use it.
    pub(crate) fn watch(&self, events: c_short, flag: &Arc<Flag>) -> Option<Arc<Watch>> {
        let Self::Shared(shared) = self else { return None };
        let watch = Arc::new(Watch { flag: Arc::clone(flag), events, is_ready: true.into() });
        lock(shared).watches.push(Arc::downgrade(&watch));
        Some(watch)
    }

    /// Runs `work` with the socket. On a thread-safe one, that must not wait.
    #[inline(always)]
    pub(crate) fn with<T>(&self, work: impl FnOnce(&mut Socket) -> T) -> T {
        match self {
            Self::Exclusive(socket, uses) => {
                uses.set(uses.get() + 1);
                work(&mut socket.borrow_mut())
            }
            Self::Shared(shared) => Self::with_shared(shared, work),
        }
    }

    /// It is apart, so that the calls of an ordinary socket stay small.
    #[inline(never)]
    fn with_shared<T>(shared: &Mutex<SharedSocket>, work: impl FnOnce(&mut Socket) -> T) -> T {
        lock(shared).run(work)
    }

    /// Takes over the socket's I/O until [`Self::end_wait`]. Returns the descriptor that is readable while there is
    /// some, and the events that are ready already. A thread-safe socket also needs the thread's `flag`.
    pub(crate) fn begin_wait(
        &self,
        wanted: Wanted,
        flag: Option<&Arc<Flag>>,
    ) -> Outcome<(RawFd, c_short)> {
        let begin = |socket: &mut Socket| {
            let descriptor = socket.base.any.begin_wait()?.as_raw_fd();
            let ready =
                wanted.check(socket).inspect_err(|_| _ = socket.base.any.end_wait(false))?;
            Ok((descriptor, ready))
        };
        let (Self::Shared(shared), Some(flag)) = (self, flag) else { return self.with(begin) };
        let mut shared = lock(shared);
        let (descriptor, ready) = shared.run(begin)?;
        shared.waiters.push(Waiter { flag: Arc::clone(flag), wanted, is_woken: ready != 0 });
        Ok((descriptor, ready))
    }

    /// Does the I/O if the descriptor was active, and returns the events that are then ready.
    pub(crate) fn end_wait(
        &self,
        wanted: Wanted,
        flag: Option<&Arc<Flag>>,
        activity: Activity,
    ) -> Outcome<c_short> {
        let end = |socket: &mut Socket| {
            match activity {
                Activity::IdleAmongMany => socket.base.any.end_idle_wait()?,
                _ => socket.base.any.end_wait(activity == Activity::Active)?,
            }
            wanted.check(socket)
        };
        let (Self::Shared(shared), Some(flag)) = (self, flag) else { return self.with(end) };
        let mut shared = lock(shared);
        shared.waiters.retain(|waiter| !Arc::ptr_eq(&waiter.flag, flag));
        shared.run(end)
    }
}

impl SharedSocket {
    #[inline(always)]
    fn run<T>(&mut self, work: impl FnOnce(&mut Socket) -> T) -> T {
        let outcome = work(&mut self.socket);
        if !self.waiters.is_empty() {
            self.serve_waiters();
        }
        if !self.watches.is_empty() {
            self.serve_watches();
        }
        outcome
    }

    /// The last call may have read messages, and have cleared the descriptor that would have told a poller.
    #[cold]
    fn serve_watches(&mut self) {
        self.watches.retain(|watch| {
            let Some(watch) = watch.upgrade() else { return false };
            if !watch.is_ready() && Wanted::Events(watch.events).check(&mut self.socket) != Ok(0) {
                watch.set_ready(true);
                watch.flag.raise();
            }
            true
        });
    }

    /// The last call may have given the I/O away, or have done what a waiter is polling for.
    #[cold]
    fn serve_waiters(&mut self) {
        // If this fails, so does the check, and that wakes the waiters.
        let _ = self.socket.base.any.begin_wait();
        for waiter in self.waiters.iter_mut().filter(|waiter| !waiter.is_woken) {
            if waiter.wanted.check(&mut self.socket) != Ok(0) {
                waiter.is_woken = true;
                waiter.flag.raise();
            }
        }
    }
}
