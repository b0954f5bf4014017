//! A receiver that waits reads the node's connections itself, which saves waking the data thread for each message.
//!
//! One receiver at a time is the **leader**. The data thread does not watch the client socket while there is one,
//! and watches it again as soon as the leader goes back to the program. All other waiting receivers sleep.

use std::io;
use std::os::fd::AsFd;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use fanwire_core::notify::Listener;
use fanwire_socket::inner::WakeCoalescing;
use fanwire_sys::poll::{Flag, wait_readable};

use super::path::{DataPath, Ready, Turn};
use super::poller::ClientWatch;
use crate::lock;
use crate::runtime::Runtime;

/// The data path, as the data thread and the leader share it.
pub(in crate::runtime) struct SharedPath {
    runtime: Arc<Runtime>,
    state: Mutex<State>,
    client: ClientWatch,
    has_leader: AtomicBool,
    /// Ends the leader's wait when another thread has put something into its queue.
    leader_flag: Flag,
}

struct State {
    /// The data thread takes this as it ends.
    path: Option<DataPath>,
    /// When the data thread will take its next turn, unless it is woken sooner.
    data_thread_turn: Option<Instant>,
}

/// Lets a receiver wait on any thread, and read the node's connections meanwhile.
#[derive(Debug)]
pub struct Waiter {
    path: Weak<SharedPath>,
    spin: Duration,
    /// How the thread that has last waited is woken.
    wake_up: Option<(Arc<WakeUp>, Waker)>,
    coalescing: WakeCoalescing,
    bytes_read: u64,
}

#[derive(Debug)]
struct WakeUp {
    thread: Thread,
    path: Weak<SharedPath>,
    is_woken: AtomicBool,
    /// Whether the thread waits for descriptors. Otherwise it parks.
    is_polling: AtomicBool,
}

/// A receiver is the leader for as long as it has this.
struct Lead(Arc<SharedPath>);

impl SharedPath {
    pub(super) fn new(
        runtime: Arc<Runtime>,
        path: DataPath,
        client: ClientWatch,
    ) -> io::Result<Self> {
        let state = Mutex::new(State { path: Some(path), data_thread_turn: None });
        Ok(Self { runtime, state, client, has_leader: false.into(), leader_flag: Flag::new()? })
    }

    pub(super) fn turn_as_data_thread(&self, ready: Ready) -> Turn {
        // A leader may not be getting the processor. Peers must not look silent because of that.
        let client = ready.client || self.has_leader.load(Ordering::Relaxed);
        let mut state = lock(&self.state);
        let turn = state.path.as_mut().expect(TAKEN_LAST).turn(Ready { client, ..ready });
        state.data_thread_turn = turn.next;
        drop(state);
        self.notify(turn);
        turn
    }

    pub(super) fn take(&self) -> DataPath {
        lock(&self.state).path.take().expect(TAKEN_LAST)
    }

    /// Returns the bytes that the node has read so far, unless it has closed.
    fn turn_as_leader(&self) -> Option<u64> {
        let mut state = lock(&self.state);
        let turn = state.path.as_mut()?.turn(Ready { client: true, ..Ready::default() });
        if turn.next < state.data_thread_turn {
            state.data_thread_turn = turn.next;
            self.runtime.data_signal.raise();
        }
        drop(state);
        self.notify(turn);
        turn.next.map(|_| turn.bytes_read)
    }

    fn notify(&self, turn: Turn) {
        if turn.has_served {
            self.runtime.publishing.notify();
        }
    }
}

const TAKEN_LAST: &str = "only the data thread takes the path, as it ends";

impl Waiter {
    pub(in crate::runtime) fn new(path: Weak<SharedPath>, spin: Duration) -> Self {
        Self { path, spin, wake_up: None, coalescing: WakeCoalescing::default(), bytes_read: 0 }
    }

    /// Waits for a notification, for at most `timeout`. Returns whether it has come.
    pub fn wait_for(&self, listener: Listener, timeout: Duration) -> bool {
        let mut waiter = Self::new(Weak::clone(&self.path), self.spin);
        let (start, mut listener) = (Instant::now(), pin!(listener));
        let mut has_come = |waiter: &mut Self| {
            listener.as_mut().poll(&mut Context::from_waker(waiter.waker())).is_ready()
        };
        has_come(&mut waiter) || {
            waiter.wait(start, start.checked_add(timeout));
            has_come(&mut waiter)
        }
    }

    /// The waker that ends the calling thread's next [`Self::wait`].
    pub(crate) fn waker(&mut self) -> &Waker {
        let thread = thread::current();
        self.wake_up.take_if(|(wake_up, _)| wake_up.thread.id() != thread.id());
        let (wake_up, waker) = self.wake_up.get_or_insert_with(|| {
            let path = Weak::clone(&self.path);
            let wake_up =
                Arc::new(WakeUp { thread, path, is_woken: false.into(), is_polling: false.into() });
            (Arc::clone(&wake_up), wake_up.into())
        });
        wake_up.is_woken.store(false, Ordering::SeqCst);
        waker
    }

    /// Waits until the [waker](Self::waker) is woken or the `deadline` has come, in a call that began at `start`.
    pub(crate) fn wait(&mut self, start: Instant, deadline: Option<Instant>) {
        let Some((wake_up, _)) = &self.wake_up else { return };
        let spin_end = start.checked_add(self.spin);
        // Under a heavy stream, the data thread reads in larger portions and so is woken less often.
        let is_heavy =
            self.spin.is_zero() && self.coalescing.should_pause(start, self.bytes_read, false);
        let mut lead = if is_heavy { None } else { Lead::take(&self.path) };
        while !wake_up.is_woken.load(Ordering::SeqCst) {
            let now = Instant::now();
            let left = deadline.map(|deadline| deadline.saturating_duration_since(now));
            if left == Some(Duration::ZERO) {
                return;
            }
            let spins = spin_end.is_none_or(|end| now < end);
            match &lead {
                Some(Lead(path)) => {
                    match wake_up.poll(path, if spins { Some(Duration::ZERO) } else { left }) {
                        Ok(false) => {}
                        Ok(true) => match path.turn_as_leader() {
                            Some(bytes) => self.bytes_read = bytes,
                            None => lead = None,
                        },
                        Err(_) => lead = None,
                    }
                }
                None if spins => std::hint::spin_loop(),
                None => left.map_or_else(thread::park, thread::park_timeout),
            }
        }
    }
}

impl WakeUp {
    /// Waits for the client socket or for the waker. Returns whether the socket is ready.
    fn poll(&self, path: &SharedPath, timeout: Option<Duration>) -> io::Result<bool> {
        self.is_polling.store(timeout != Some(Duration::ZERO), Ordering::SeqCst);
        let timeout =
            if self.is_woken.load(Ordering::SeqCst) { Some(Duration::ZERO) } else { timeout };
        let outcome =
            wait_readable([path.leader_flag.as_fd(), path.client.as_fd()].into_iter(), timeout);
        self.is_polling.store(false, Ordering::SeqCst);
        let mut readable = outcome?;
        if readable.next() == Some(true) {
            path.leader_flag.lower();
        }
        Ok(readable.next() == Some(true))
    }
}

impl Wake for WakeUp {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_woken.store(true, Ordering::SeqCst);
        match self.is_polling.load(Ordering::SeqCst).then(|| self.path.upgrade()).flatten() {
            Some(path) => path.leader_flag.raise(),
            None => self.thread.unpark(),
        }
    }
}

impl Lead {
    fn take(path: &Weak<SharedPath>) -> Option<Self> {
        let path = path.upgrade().filter(|path| !path.has_leader.swap(true, Ordering::Acquire))?;
        let lead = Self(path);
        lead.0.client.set_watched(false).ok().map(|()| lead)
    }
}

impl Drop for Lead {
    fn drop(&mut self) {
        let Self(path) = self;
        match path.client.set_watched(true) {
            Ok(()) => path.has_leader.store(false, Ordering::Release),
            Err(error) => {
                if let Some(path) = &mut lock(&path.state).path {
                    path.fail(&error.into());
                }
                path.runtime.data_signal.raise();
            }
        }
    }
}
