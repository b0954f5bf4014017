//! Waking whoever waits for a receive. A wait costs no descriptor of its own, and no time while nothing comes.

use std::mem;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Wake;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use fanwire::Error;
use fanwire_sys::poll::Flag;
use fanwire_sys::process::Incarnation;
use pyo3::prelude::*;
use smallvec::SmallVec;

use crate::errors::raise;
use crate::green::Hub;
use crate::guarded::SLICE;

/// There may be something to receive.
const RUNG: u8 = 0;
/// There was nothing at the last look, and the bell has not rung since.
const ARMED: u8 = 1;
/// It is armed, and may have listeners.
const AWAITED: u8 = 2;

/// Rings when a receive may succeed. A waiter arms it, looks for a message, and listens if there is none.
#[pyclass(frozen, module = "fanwire._core")]
#[derive(Clone, Default)]
pub(crate) struct Bell(Arc<Inner>);

#[derive(Default)]
struct Inner {
    state: AtomicU8,
    listeners: Mutex<SmallVec<[Listener; 1]>>,
}

/// Each is told of one ring.
#[derive(Clone)]
enum Listener {
    Thread(Thread),
    Set(Arc<Rings>, u64),
}

/// One descriptor for any number of bells. It is readable while some have rung.
#[pyclass(frozen, module = "fanwire._core")]
pub(crate) struct BellSet {
    rings: Arc<Rings>,
    incarnation: Incarnation,
}

struct Rings {
    flag: Flag,
    tokens: Mutex<Vec<u64>>,
}

impl Bell {
    pub(crate) fn waker(&self) -> std::task::Waker {
        Arc::clone(&self.0).into()
    }

    /// This comes before the look for a message, so that no ring after that look is missed.
    #[inline]
    pub(crate) fn arm(&self) {
        // It fails only if the bell is armed already.
        let _ = self.0.state.compare_exchange(RUNG, ARMED, Ordering::SeqCst, Ordering::SeqCst);
    }

    #[inline]
    pub(crate) fn is_armed(&self) -> bool {
        self.0.state.load(Ordering::SeqCst) != RUNG
    }

    #[inline]
    pub(crate) fn ring(&self) {
        if self.is_armed() {
            self.0.ring();
        }
    }

    /// Waits without the GIL until the bell rings, or for `timeout`. It may return sooner.
    pub(crate) fn wait(&self, py: Python<'_>, timeout: Option<Duration>) -> PyResult<()> {
        py.check_signals()?;
        if let Some(hub) = Hub::current(py)? {
            return hub.wait(self.clone(), timeout);
        }
        let (start, timeout) = (Instant::now(), timeout.unwrap_or(Duration::MAX));
        // Only the main thread has to come back for signals. Asking which one this is can wait until it is idle.
        if !self.park(py, timeout.min(SLICE)) && timeout > SLICE && !is_main_thread(py)? {
            self.park(py, timeout.saturating_sub(start.elapsed()));
        }
        Ok(())
    }

    /// Returns whether the bell has rung.
    fn park(&self, py: Python<'_>, timeout: Duration) -> bool {
        let listener = Listener::Thread(thread::current());
        if !self.listen(listener.clone()) {
            return true;
        }
        py.detach(|| match timeout {
            Duration::MAX => thread::park(),
            _ => thread::park_timeout(timeout),
        });
        !self.forget(&listener)
    }

    /// Returns false if the bell has rung since it was armed.
    fn listen(&self, listener: Listener) -> bool {
        let mut listeners = lock(&self.0.listeners);
        let before =
            self.0.state.compare_exchange(ARMED, AWAITED, Ordering::SeqCst, Ordering::SeqCst);
        let is_armed = before != Err(RUNG);
        listeners.extend(is_armed.then_some(listener));
        is_armed
    }

    /// Returns whether it was still listening.
    fn forget(&self, listener: &Listener) -> bool {
        let mut listeners = lock(&self.0.listeners);
        let place = listeners.iter().position(|other| other.is(listener));
        place.map(|place| listeners.remove(place)).is_some()
    }
}

impl Inner {
    fn ring(&self) {
        if self.state.swap(RUNG, Ordering::SeqCst) == AWAITED {
            let listeners = mem::take(&mut *lock(&self.listeners));
            listeners.iter().for_each(Listener::tell);
        }
    }
}

impl Wake for Inner {
    fn wake(self: Arc<Self>) {
        self.ring();
    }
}

impl Listener {
    fn tell(&self) {
        match self {
            Self::Thread(thread) => thread.unpark(),
            Self::Set(rings, token) => {
                let mut tokens = lock(&rings.tokens);
                tokens.push(*token);
                let is_first = tokens.len() == 1;
                drop(tokens);
                if is_first {
                    rings.flag.raise();
                }
            }
        }
    }

    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Thread(one), Self::Thread(other)) => one.id() == other.id(),
            (Self::Set(one, token), Self::Set(other, other_token)) => {
                Arc::ptr_eq(one, other) && token == other_token
            }
            _ => false,
        }
    }
}

#[pymethods]
impl BellSet {
    #[new]
    fn new() -> PyResult<Self> {
        let rings = Rings { flag: Flag::new().map_err(raise)?, tokens: Mutex::default() };
        Ok(Self { rings: Arc::new(rings), incarnation: Incarnation::current() })
    }

    fn fileno(&self) -> RawFd {
        self.rings.flag.as_fd().as_raw_fd()
    }

    /// Has `take` return `token` once the bell rings, or at once if it has rung since it was armed.
    fn listen(&self, bell: &Bell, token: u64) -> PyResult<()> {
        self.check_process()?;
        let listener = Listener::Set(Arc::clone(&self.rings), token);
        if !bell.listen(listener.clone()) {
            listener.tell();
        }
        Ok(())
    }

    /// Undoes `listen`, unless the bell has rung.
    fn forget(&self, bell: &Bell, token: u64) {
        if self.incarnation.is_current() {
            bell.forget(&Listener::Set(Arc::clone(&self.rings), token));
        }
    }

    /// The tokens of the bells that have rung since the last call.
    fn take(&self) -> PyResult<Vec<u64>> {
        self.check_process()?;
        self.rings.flag.lower();
        Ok(mem::take(&mut *lock(&self.rings.tokens)))
    }
}

impl BellSet {
    /// A forked child shares the descriptor with its parent, and must not take that one's rings.
    fn check_process(&self) -> PyResult<()> {
        if self.incarnation.is_current() { Ok(()) } else { Err(raise(Error::Forked)) }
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
