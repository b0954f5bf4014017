//! A context holds the sockets that terminate together, and the `inproc://` names that they share.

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
use crate::message::queued::QueuedBuffers;
use crate::threads::ThreadOptions;

pub(crate) const IO_THREADS: c_int = 1;
const MAX_SOCKETS: c_int = 2;
const SOCKET_LIMIT: c_int = 3;
/// This has the number of the one before, which can only be read.
const THREAD_PRIORITY: c_int = 3;
const THREAD_SCHED_POLICY: c_int = 4;
const MAX_MSGSZ: c_int = 5;
const MSG_T_SIZE: c_int = 6;
const THREAD_AFFINITY_CPU_ADD: c_int = 7;
const THREAD_AFFINITY_CPU_REMOVE: c_int = 8;
pub(crate) const THREAD_NAME_PREFIX: c_int = 9;
const ZERO_COPY_RECV: c_int = 10;
pub(crate) const IPV6: c_int = 42;
pub(crate) const BLOCKY: c_int = 70;

/// The most bytes of `ZMQ_THREAD_NAME_PREFIX`.
const MAX_NAME_PREFIX: usize = 16;
/// Each end of an `inproc://` connection must be run this many times to complete its handshake.
const HANDSHAKE_TURNS: usize = 4;
/// A socket raises no event when it stops lingering, so termination checks this often.
const LINGER_POLL_INTERVAL: Duration = Duration::from_millis(1);

#[derive(Debug)]
pub(crate) struct Context {
    id: u64,
    terminated: AtomicBool,
    /// This grows whenever a socket gains or loses an `inproc://` endpoint.
    inproc_version: AtomicU64,
    state: Mutex<State>,
    /// This flag is raised whenever a socket is closed.
    closed: Flag,
    pub(crate) queued_buffers: QueuedBuffers,
}

#[derive(Debug, Default)]
struct State {
    options: HashMap<c_int, c_int>,
    threads: ThreadOptions,
    has_had_socket: bool,
    open: HashMap<u64, WeakSocket>,
    /// Closed sockets that still deliver, or hold messages for an `inproc://` name.
    lingering: Vec<WeakSocket>,
    inproc: Vec<InprocEnd>,
}

/// Whether a socket has bound an endpoint or has connected to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Bound,
    Connected,
}

/// A socket that has bound an `inproc://` name or has connected to it.
#[derive(Debug)]
struct InprocEnd {
    socket: u64,
    handle: WeakSocket,
    endpoint: Endpoint,
    side: Side,
}

pub(crate) fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Context {
    pub(crate) fn new() -> Outcome<Self> {
        let defaults =
            [(IO_THREADS, 1), (MAX_SOCKETS, 1023), (MAX_MSGSZ, c_int::MAX), (IPV6, 0), (BLOCKY, 1)];
        let others = [(SOCKET_LIMIT, 65_535), (MSG_T_SIZE, 64), (ZERO_COPY_RECV, 1)];
        let state =
            State { options: defaults.into_iter().chain(others).collect(), ..State::default() };
        Ok(Self {
            id: next_id(),
            terminated: false.into(),
            inproc_version: 1.into(),
            state: state.into(),
            closed: Flag::new()?,
            queued_buffers: QueuedBuffers::new(),
        })
    }

    pub(crate) fn get(&self, option: c_int) -> Outcome<c_int> {
        let state = lock(&self.state);
        match option {
            THREAD_SCHED_POLICY => Ok(state.threads.policy.unwrap_or(-1)),
            THREAD_NAME_PREFIX => {
                Ok(String::from_utf8_lossy(&state.threads.name_prefix).parse().unwrap_or(0))
            }
            _ => state.options.get(&option).copied().ok_or(Errno::INVALID),
        }
    }

    pub(crate) fn set(&self, option: c_int, value: c_int) -> Outcome {
        let State { options, threads, .. } = &mut *lock(&self.state);
        match (option, value) {
            (IO_THREADS | MAX_MSGSZ, 0..) | (MAX_SOCKETS, 1..) => _ = options.insert(option, value),
            (IPV6 | BLOCKY | ZERO_COPY_RECV, 0..) => _ = options.insert(option, value.min(1)),
            (THREAD_PRIORITY, 0..) => threads.priority = Some(value),
            (THREAD_SCHED_POLICY, 0..) => threads.policy = Some(value),
            (THREAD_AFFINITY_CPU_ADD, 0..) => _ = threads.processors.insert(value as usize),
            (THREAD_AFFINITY_CPU_REMOVE, 0..) if threads.processors.remove(&(value as usize)) => {}
            (THREAD_NAME_PREFIX, _) => threads.name_prefix = value.to_string().into(),
            _ => return Err(Errno::INVALID),
        }
        Ok(())
    }

    pub(crate) fn thread_name_prefix(&self) -> Vec<u8> {
        lock(&self.state).threads.name_prefix.clone()
    }

    pub(crate) fn set_thread_name_prefix(&self, prefix: &[u8]) -> Outcome {
        if !(1..=MAX_NAME_PREFIX).contains(&prefix.len()) {
            return Err(Errno::INVALID);
        }
        lock(&self.state).threads.name_prefix = prefix.into();
        Ok(())
    }

    /// Fails once the context has been shut down.
    #[inline]
    pub(crate) fn check(&self) -> Outcome {
        if self.terminated.load(Ordering::Relaxed) { Err(Errno::TERMINATED) } else { Ok(()) }
    }

    pub(crate) fn register(&self, socket: u64, handle: WeakSocket) -> Outcome {
        let mut state = lock(&self.state);
        self.check()?;
        if !state.open.contains_key(&socket)
            && state.open.len() >= state.options[&MAX_SOCKETS] as usize
        {
            return Err(Errno(libc::EMFILE));
        }
        if !state.has_had_socket {
            state.threads.apply()?;
            state.has_had_socket = true;
        }
        state.open.insert(socket, handle);
        Ok(())
    }

    /// Notes that a socket has begun to close. It may still linger.
    pub(crate) fn unregister(&self, socket: u64) {
        let mut state = lock(&self.state);
        let handle = state.open.remove(&socket);
        // A bind that comes later must find the closed sockets that have messages for it.
        state.inproc.retain(|end| {
            end.handle.exists() && !(end.side == Side::Bound && end.socket == socket)
        });
        state.lingering.extend(handle);
        state.lingering.retain(WeakSocket::exists);
        self.closed.raise();
    }

    pub(crate) fn shut_down(&self) {
        let state = lock(&self.state);
        self.terminated.store(true, Ordering::Relaxed);
        state.open.values().for_each(WeakSocket::cancel);
    }

    /// Waits until every socket is closed and has delivered what its linger time allows, and until
    /// the program's buffers are freed.
    pub(crate) fn terminate(&self) -> Outcome {
        self.shut_down();
        inner::about_to_wait();
        loop {
            self.closed.lower();
            let mut state = lock(&self.state);
            // No name can be bound any more, so a socket that holds messages for one must stop waiting.
            state.lingering.iter().for_each(WeakSocket::cancel);
            state.lingering.retain(WeakSocket::is_lingering);
            // A forked child cannot close its parent's sockets, and must not wait for that.
            let timeout = if state.open.values().any(WeakSocket::is_ours) {
                None
            } else if state.lingering.is_empty() {
                break;
            } else {
                Some(LINGER_POLL_INTERVAL)
            };
            drop(state);
            wait_interruptibly(self.closed.as_fd(), timeout)?;
        }
        self.queued_buffers.wait_until_freed();
        Ok(())
    }

    /// Returns the engine's endpoint for an `inproc://` name. The engine shares its names across the
    /// process and libzmq only within a context, so the endpoint includes the context's id.
    pub(crate) fn inproc(&self, name: &str) -> Outcome<Endpoint> {
        format!("inproc://zmq-{}-{}", self.id, hex::encode(name))
            .parse()
            .map_err(|_| Errno(libc::ENAMETOOLONG))
    }

    pub(crate) fn is_bound(&self, endpoint: &Endpoint) -> bool {
        lock(&self.state)
            .inproc
            .iter()
            .any(|end| end.side == Side::Bound && end.endpoint == *endpoint)
    }

    pub(crate) fn attach_inproc(
        &self,
        socket: u64,
        handle: WeakSocket,
        endpoint: Endpoint,
        side: Side,
    ) {
        lock(&self.state).inproc.push(InprocEnd { socket, handle, endpoint, side });
        self.inproc_version.fetch_add(1, Ordering::Relaxed);
        self.sync_inproc(socket);
    }

    pub(crate) fn detach_inproc(&self, socket: u64, endpoint: &Endpoint) {
        lock(&self.state).inproc.retain(|end| (end.socket, &end.endpoint) != (socket, endpoint));
        self.inproc_version.fetch_add(1, Ordering::Relaxed);
    }

    /// A number that changes whenever [`Self::inproc_ends`] may have gained a socket.
    pub(crate) fn inproc_version(&self) -> u64 {
        self.inproc_version.load(Ordering::Relaxed)
    }

    /// A socket that has `inproc://` endpoints, followed by those at their other ends.
    pub(crate) fn inproc_ends(&self, socket: u64) -> Vec<WeakSocket> {
        let state = lock(&self.state);
        let own: Vec<_> = state.inproc.iter().filter(|end| end.socket == socket).collect();
        let is_peer = |other: &&InprocEnd| {
            own.iter().any(|own| own.endpoint == other.endpoint && own.side != other.side)
        };
        let peers = state.inproc.iter().filter(is_peer);
        own.first().copied().into_iter().chain(peers).map(|end| end.handle.clone()).collect()
    }

    /// Runs a socket and its `inproc://` peers until its last call has taken effect at the peers.
    /// In libzmq that has happened by the time the call returns.
    pub(crate) fn sync_inproc(&self, socket: u64) {
        let all = self.inproc_ends(socket);
        if all.len() > 1 {
            for _ in 0..HANDSHAKE_TURNS {
                all.iter().for_each(WeakSocket::nudge);
            }
        }
    }
}
