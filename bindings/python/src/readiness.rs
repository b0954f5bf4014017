//! Waking whoever waits for a receive. A wait needs no descriptor of its own, and takes no time while nothing comes.

use std::mem;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::pin::Pin;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use fanwire::Error;
use fanwire_core::notify::{Listener, Notifier};
use fanwire_node::inner::Waiter;
use fanwire_sys::poll::Flag;
use fanwire_sys::process::ProcessMark;
use foldhash::HashMap;
use pyo3::prelude::*;

use crate::errors::raise;
use crate::green::Hub;
use crate::guarded::SIGNAL_POLL_PERIOD;

/// There may be something to receive.
const SIGNALLED: u8 = 0;
/// The last check found nothing, and there has been no signal since.
const ARMED: u8 = 1;
/// Like `ARMED`, and there may be listeners.
const AWAITED: u8 = 2;

/// Signals that a receive may succeed. A waiter arms it, checks for a message, and listens if there is none.
#[pyclass(frozen, module = "fanwire._core")]
#[derive(Clone, Default)]
pub(crate) struct Readiness(Arc<Inner>);

#[derive(Default)]
struct Inner {
    /// This spares each message the notifier's lock while nobody listens.
    state: AtomicU8,
    notifier: Notifier,
    /// The descriptor that the program has asked for. It is readable while the state is `SIGNALLED`.
    flag: OnceLock<Flag>,
}

/// Watches any number of [`Readiness`] objects through one descriptor, which is readable while some have signalled.
#[pyclass(frozen, module = "fanwire._core")]
pub(crate) struct ReadinessSet {
    ready: Arc<ReadyTokens>,
    listeners: Mutex<HashMap<u64, Listener>>,
    incarnation: ProcessMark,
}

struct ReadyTokens {
    flag: Flag,
    tokens: Mutex<Vec<u64>>,
}

/// Adds its token to a set's ready tokens when it is woken.
struct TokenWaker {
    ready: Arc<ReadyTokens>,
    token: u64,
}

impl Readiness {
    pub(crate) fn waker(&self) -> Waker {
        Arc::clone(&self.0).into()
    }

    /// A waiter calls this before it checks for a message, so that it misses no signal after that check.
    #[inline]
    pub(crate) fn arm(&self) {
        if let Some(flag) = self.0.flag.get() {
            flag.lower();
        }
        // This fails only if it is armed already.
        let _ = self.0.state.compare_exchange(SIGNALLED, ARMED, Ordering::SeqCst, Ordering::SeqCst);
    }

    /// Polls a future for a task. After `None`, this signals when the task is to try again.
    pub(crate) fn poll<T>(&self, poll: impl FnOnce(&mut Context<'_>) -> Poll<T>) -> Option<T> {
        self.arm();
        match poll(&mut Context::from_waker(&self.waker())) {
            Poll::Ready(outcome) => Some(outcome),
            Poll::Pending => None,
        }
    }

    /// Returns a descriptor that is readable from each signal until this is armed again.
    pub(crate) fn descriptor(&self) -> PyResult<RawFd> {
        if let Some(flag) = self.0.flag.get() {
            return Ok(flag.as_fd().as_raw_fd());
        }
        let new = Flag::new().map_err(raise)?;
        let flag = self.0.flag.get_or_init(|| new);
        flag.raise();
        Ok(flag.as_fd().as_raw_fd())
    }

    #[inline]
    pub(crate) fn has_descriptor(&self) -> bool {
        self.0.flag.get().is_some()
    }

    #[inline]
    pub(crate) fn is_armed(&self) -> bool {
        self.0.state.load(Ordering::SeqCst) != SIGNALLED
    }

    #[inline]
    pub(crate) fn signal(&self) {
        if self.is_armed() {
            self.0.signal();
        }
    }

    /// Waits without the GIL for a signal, or for `timeout`. It may return sooner. With a node's `waiter`, this thread
    /// reads that node's connections meanwhile.
    pub(crate) fn wait(
        &self,
        py: Python<'_>,
        timeout: Option<Duration>,
        waiter: Option<&Waiter>,
    ) -> PyResult<()> {
        py.check_signals()?;
        if let Some(hub) = Hub::current(py)? {
            return hub.wait(self.clone(), timeout);
        }
        let start = Instant::now();
        let timeout = timeout.unwrap_or(Duration::MAX);
        let is_signalled = self.block(py, timeout.min(SIGNAL_POLL_PERIOD), waiter);
        // Only the main thread has to return for Ctrl-C. Asking which thread this is takes time, so it is
        // done only once the thread has been idle.
        if !is_signalled && timeout > SIGNAL_POLL_PERIOD && !is_main_thread(py)? {
            self.block(py, timeout.saturating_sub(start.elapsed()), waiter);
        }
        Ok(())
    }

    /// Returns whether a signal has come.
    fn block(&self, py: Python<'_>, timeout: Duration, waiter: Option<&Waiter>) -> bool {
        let Some(listener) = self.listen() else { return true };
        py.detach(|| match waiter {
            Some(waiter) => waiter.wait_for(listener, timeout),
            None => listener.wait(timeout),
        })
    }

    /// Returns `None` if a signal has come since it was armed.
    fn listen(&self) -> Option<Listener> {
        let listener = self.0.notifier.listen();
        let before =
            self.0.state.compare_exchange(ARMED, AWAITED, Ordering::SeqCst, Ordering::SeqCst);
        (before != Err(SIGNALLED)).then_some(listener)
    }
}

impl Inner {
    fn signal(&self) {
        let before = self.state.swap(SIGNALLED, Ordering::SeqCst);
        if let Some(flag) = self.flag.get().filter(|_| before != SIGNALLED) {
            flag.raise();
        }
        if before == AWAITED {
            self.notifier.notify_all();
        }
    }
}

impl Wake for Inner {
    fn wake(self: Arc<Self>) {
        self.signal();
    }
}

impl Wake for TokenWaker {
    fn wake(self: Arc<Self>) {
        let mut tokens = lock(&self.ready.tokens);
        tokens.push(self.token);
        let is_first = tokens.len() == 1;
        drop(tokens);
        if is_first {
            self.ready.flag.raise();
        }
    }
}

#[pymethods]
impl ReadinessSet {
    #[new]
    fn new() -> PyResult<Self> {
        let ready = ReadyTokens { flag: Flag::new().map_err(raise)?, tokens: Mutex::default() };
        Ok(Self {
            ready: Arc::new(ready),
            listeners: Mutex::default(),
            incarnation: ProcessMark::current(),
        })
    }

    fn fileno(&self) -> RawFd {
        self.ready.flag.as_fd().as_raw_fd()
    }

    /// Makes `take` return `token` after the next signal, or at once if one has come since `readiness` was armed.
    /// Each wait needs a token of its own, and ends with `forget`.
    fn listen(&self, readiness: &Readiness, token: u64) -> PyResult<()> {
        self.check_process()?;
        let waker = Waker::from(Arc::new(TokenWaker { ready: Arc::clone(&self.ready), token }));
        if let Some(mut listener) = readiness.listen()
            && Pin::new(&mut listener).poll(&mut Context::from_waker(&waker)).is_pending()
        {
            lock(&self.listeners).insert(token, listener);
        } else {
            waker.wake();
        }
        Ok(())
    }

    /// Ends the wait that has this token.
    fn forget(&self, token: u64) {
        if self.incarnation.is_current() {
            lock(&self.listeners).remove(&token);
        }
    }

    /// Returns the tokens that have been signalled since the last call.
    fn take(&self) -> PyResult<Vec<u64>> {
        self.check_process()?;
        self.ready.flag.lower();
        Ok(mem::take(&mut *lock(&self.ready.tokens)))
    }
}

impl ReadinessSet {
    /// A forked child shares the descriptor with its parent, and must not take the parent's signals.
    fn check_process(&self) -> PyResult<()> {
        if self.incarnation.is_current() { Ok(()) } else { Err(raise(Error::Forked)) }
    }
}

impl Drop for ReadinessSet {
    fn drop(&mut self) {
        // Dropping a listener takes a lock, which in a forked child may be held by a thread that it does not have.
        if !self.incarnation.is_current() {
            mem::forget(mem::take(&mut self.listeners));
        }
    }
}

fn is_main_thread(py: Python<'_>) -> PyResult<bool> {
    let threading = py.import("threading")?;
    threading
        .call_method0("main_thread")?
        .getattr("ident")?
        .eq(threading.call_method0("get_ident")?)
}

/// No Python code runs under these locks.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
