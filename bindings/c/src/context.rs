//! A context: the sockets that end together, and the `inproc://` names that they share.

use std::collections::HashMap;
use std::ffi::c_int;
use std::os::fd::AsFd;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use fanwire_socket::Endpoint;
use fanwire_socket::inner::{self, WeakSocket};
use fanwire_sys::poll::{Flag, wait_interruptibly};

use crate::errno::{Errno, Outcome};
use crate::lock;
use crate::message::loans::Loans;

pub(crate) const IO_THREADS: c_int = 1;
const MAX_SOCKETS: c_int = 2;
const SOCKET_LIMIT: c_int = 3;
const THREAD_SCHED_POLICY: c_int = 4;
const MAX_MSGSZ: c_int = 5;
const MSG_T_SIZE: c_int = 6;
const THREAD_NAME_PREFIX: c_int = 9;
pub(crate) const IPV6: c_int = 42;
pub(crate) const BLOCKY: c_int = 70;

/// An `inproc://` handshake takes each end this many turns.
const HANDSHAKE_TURNS: usize = 4;
/// The end of lingering raises no event.
const LINGER_LOOK: Duration = Duration::from_millis(1);

#[derive(Debug)]
pub(crate) struct Context {
    id: u64,
    terminated: AtomicBool,
    state: Mutex<State>,
    /// Raised when a socket is closed.
    closed: Flag,
    pub(crate) loans: Loans,
}

#[derive(Debug, Default)]
struct State {
    options: HashMap<c_int, c_int>,
    open: HashMap<u64, WeakSocket>,
    /// Closed sockets that still deliver, or hold messages for an `inproc://` name.
    lingering: Vec<WeakSocket>,
    inproc: Vec<Presence>,
}

/// One socket at one `inproc://` name.
#[derive(Debug)]
struct Presence {
    socket: u64,
    remote: WeakSocket,
    endpoint: Endpoint,
    bound: bool,
}

pub(crate) fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Context {
    pub(crate) fn new() -> Outcome<Self> {
        let defaults =
            [(IO_THREADS, 1), (MAX_SOCKETS, 1023), (MAX_MSGSZ, c_int::MAX), (IPV6, 0), (BLOCKY, 1)];
        let fixed = [
            (SOCKET_LIMIT, 65_535),
            (MSG_T_SIZE, 64),
            (THREAD_SCHED_POLICY, -1),
            (THREAD_NAME_PREFIX, 0),
        ];
        let state =
            State { options: defaults.into_iter().chain(fixed).collect(), ..State::default() };
        Ok(Self {
            id: next_id(),
            terminated: false.into(),
            state: state.into(),
            closed: Flag::new()?,
            loans: Loans::new(),
        })
    }

    pub(crate) fn get(&self, option: c_int) -> Outcome<c_int> {
        lock(&self.state).options.get(&option).copied().ok_or(Errno::INVALID)
    }

    /// Priorities, affinities and names are for libzmq's I/O threads, and are refused.
    pub(crate) fn set(&self, option: c_int, value: c_int) -> Outcome {
        let value = match (option, value) {
            (IO_THREADS | MAX_MSGSZ, 0..) | (MAX_SOCKETS, 1..=65_535) => value,
            (IPV6 | BLOCKY, 0..) => value.min(1),
            _ => return Err(Errno::INVALID),
        };
        lock(&self.state).options.insert(option, value);
        Ok(())
    }

    #[inline]
    pub(crate) fn check(&self) -> Outcome {
        if self.terminated.load(Ordering::Relaxed) { Err(Errno::TERMINATED) } else { Ok(()) }
    }

    pub(crate) fn enrol(&self, socket: u64, remote: WeakSocket) -> Outcome {
        let mut state = lock(&self.state);
        self.check()?;
        if state.open.len() >= state.options[&MAX_SOCKETS] as usize {
            return Err(Errno(libc::EMFILE));
        }
        state.open.insert(socket, remote);
        Ok(())
    }

    /// A socket has begun to close.
    pub(crate) fn release(&self, socket: u64) {
        let mut state = lock(&self.state);
        let remote = state.open.remove(&socket);
        // A bind that comes later must find the closed sockets that have messages for it.
        state.inproc.retain(|presence| {
            presence.remote.exists() && !(presence.bound && presence.socket == socket)
        });
        state.lingering.extend(remote);
        state.lingering.retain(WeakSocket::exists);
        self.closed.raise();
    }

    pub(crate) fn shut_down(&self) {
        let state = lock(&self.state);
        self.terminated.store(true, Ordering::Relaxed);
        state.open.values().for_each(WeakSocket::cancel);
    }

    /// Waits until every socket is closed, and has delivered what its linger time allows, and
    /// the program has its buffers back.
    pub(crate) fn terminate(&self) -> Outcome {
        self.shut_down();
        inner::about_to_wait();
        loop {
            self.closed.lower();
            let mut state = lock(&self.state);
            // No name can be bound any more.
            state.lingering.iter().for_each(WeakSocket::cancel);
            state.lingering.retain(WeakSocket::is_lingering);
            // A forked child cannot close its parent's sockets, and must not wait for that.
            let timeout =
                match (state.open.values().any(WeakSocket::is_ours), state.lingering.is_empty()) {
                    (false, true) => break,
                    (false, false) => Some(LINGER_LOOK),
                    (true, _) => None,
                };
            drop(state);
            wait_interruptibly(self.closed.as_fd(), timeout)?;
        }
        self.loans.await_return();
        Ok(())
    }

    /// The engine's names are the process's, so ours carry the context's.
    pub(crate) fn inproc(&self, name: &str) -> Outcome<Endpoint> {
        format!("inproc://zmq-{}-{}", self.id, hex::encode(name))
            .parse()
            .map_err(|_| Errno(libc::ENAMETOOLONG))
    }

    pub(crate) fn is_bound(&self, endpoint: &Endpoint) -> bool {
        lock(&self.state)
            .inproc
            .iter()
            .any(|presence| presence.bound && presence.endpoint == *endpoint)
    }

    pub(crate) fn arrive(&self, socket: u64, remote: WeakSocket, endpoint: Endpoint, bound: bool) {
        lock(&self.state).inproc.push(Presence { socket, remote, endpoint, bound });
        self.settle(socket);
    }

    pub(crate) fn depart(&self, socket: u64, endpoint: &Endpoint) {
        lock(&self.state)
            .inproc
            .retain(|presence| (presence.socket, &presence.endpoint) != (socket, endpoint));
    }

    /// Runs a socket and its `inproc://` peers until what it has done has taken effect there, since in
    /// libzmq that is so when the call returns.
    pub(crate) fn settle(&self, socket: u64) {
        let state = lock(&self.state);
        let own: Vec<_> =
            state.inproc.iter().filter(|presence| presence.socket == socket).collect();
        let faces = |other: &&Presence| {
            own.iter().any(|own| own.endpoint == other.endpoint && own.bound != other.bound)
        };
        let peers = state.inproc.iter().filter(faces);
        let all: Vec<_> = own
            .first()
            .copied()
            .into_iter()
            .chain(peers)
            .map(|presence| presence.remote.clone())
            .collect();
        drop(state);
        if all.len() > 1 {
            all.iter().cycle().take(all.len() * HANDSHAKE_TURNS).for_each(WeakSocket::nudge);
        }
    }
}
