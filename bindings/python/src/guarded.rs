//! Sharing a socket among Python's threads, and waiting in a way that Ctrl-C can end.
//!
//! No thread waits for a socket's lock while it has the GIL, or for the GIL while it has that lock.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, TryLockError};
use std::thread;
use std::time::{Duration, Instant};

use fanwire::Error;
use fanwire_socket::inner::WeakSocket;
use fanwire_sys::process::{ProcessMark, spawn_service};
use pyo3::prelude::*;

use crate::errors::{UsageError, raise};
use crate::green::Hub;

/// A wait checks for Ctrl-C this often, and lets other waits have the socket.
pub(crate) const SIGNAL_POLL_PERIOD: Duration = Duration::from_millis(40);
/// How often a waiter tries the lock while another thread holds it.
const LOCK_POLL_PERIOD: Duration = Duration::from_micros(500);
/// A green thread tries again after a pause, which doubles from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// A socket or a receiver that Python's threads share. It is empty before it is opened, and once it is closed.
#[derive(Debug)]
pub(crate) struct Guarded<T> {
    value: Mutex<Option<T>>,
    /// The number of threads that want the lock for a short call.
    callers: AtomicUsize,
    /// The number of threads that want the lock to continue a wait.
    waiters: AtomicUsize,
    /// Interrupts the wait of the thread that holds the lock.
    interrupter: OnceLock<WeakSocket>,
    incarnation: ProcessMark,
}

impl<T: Send> Guarded<T> {
    pub(crate) fn new() -> Self {
        Self {
            value: Mutex::new(None),
            callers: AtomicUsize::new(0),
            waiters: AtomicUsize::new(0),
            interrupter: OnceLock::new(),
            incarnation: ProcessMark::current(),
        }
    }

    pub(crate) fn open(
        &self,
        py: Python<'_>,
        value: T,
        interrupter: Option<WeakSocket>,
    ) -> PyResult<()> {
        if let Some(interrupter) = interrupter {
            self.interrupter.get_or_init(|| interrupter);
        }
        *self.lock(py)? = Some(value);
        Ok(())
    }

    #[inline]
    pub(crate) fn lock(&self, py: Python<'_>) -> PyResult<MutexGuard<'_, Option<T>>> {
        match self.try_lock().map_err(raise)? {
            Some(guard) => Ok(guard),
            None => self.lock_slowly(py),
        }
    }

    /// Makes a call that does not wait, without releasing the GIL.
    #[inline]
    pub(crate) fn with<R>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&mut T) -> Result<R, Error>,
    ) -> PyResult<R> {
        self.lock(py)?.as_mut().map_or(Err(Error::Closed), call).map_err(raise)
    }

    /// Repeats a call that waits for the time that it is given, as [`wait`] does.
    pub(crate) fn wait<R: Send>(
        &self,
        py: Python<'_>,
        timeout: Option<Duration>,
        mut call: impl FnMut(&mut T, Duration) -> Result<R, Error> + Send,
    ) -> PyResult<R> {
        let mut is_first = true;
        wait(py, timeout, |slice| {
            let mut guard = if is_first {
                self.try_lock()?.unwrap_or_else(|| self.as_caller(|| self.interrupt_and_lock()))
            } else {
                self.lock_as_waiter(slice)?
            };
            is_first = false;
            call(guard.as_mut().ok_or(Error::Closed)?, slice)
        })
    }

    fn as_caller<R>(&self, work: impl FnOnce() -> R) -> R {
        self.callers.fetch_add(1, Ordering::AcqRel);
        let outcome = work();
        self.callers.fetch_sub(1, Ordering::AcqRel);
        outcome
    }

    fn interrupt_and_lock(&self) -> MutexGuard<'_, Option<T>> {
        if let Some(interrupter) = self.interrupter.get() {
            interrupter.interrupt();
        }
        self.value.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes the lock within `limit`, and lets callers and earlier waiters go first.
    fn lock_as_waiter(&self, limit: Duration) -> Result<MutexGuard<'_, Option<T>>, Error> {
        let start = Instant::now();
        if self.waiters.fetch_add(1, Ordering::AcqRel) > 0 {
            thread::sleep(limit.min(2 * LOCK_POLL_PERIOD));
        }
        let outcome = loop {
            let is_free = self.callers.load(Ordering::Acquire) == 0;
            if is_free && let Some(outcome) = self.try_lock().transpose() {
                break outcome;
            }
            if start.elapsed() >= limit {
                break Err(Error::Timeout);
            }
            thread::sleep(LOCK_POLL_PERIOD);
        };
        self.waiters.fetch_sub(1, Ordering::AcqRel);
        outcome
    }

    /// In a forked child, the lock may be held by a thread that the child does not have.
    #[inline]
    fn try_lock(&self) -> Result<Option<MutexGuard<'_, Option<T>>>, Error> {
        if !self.incarnation.is_current() {
            return Err(Error::Forked);
        }
        Ok(match self.value.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        })
    }

    #[cold]
    fn lock_slowly(&self, py: Python<'_>) -> PyResult<MutexGuard<'_, Option<T>>> {
        self.as_caller(|| {
            loop {
                py.detach(|| drop(self.interrupt_and_lock()));
                if let Some(outcome) = self.try_lock().transpose() {
                    break outcome.map_err(raise);
                }
            }
        })
    }
}

/// Without the GIL, repeats a call for as long as it times out, and runs signals' handlers in between.
pub(crate) fn wait<R: Send>(
    py: Python<'_>,
    timeout: Option<Duration>,
    mut call: impl FnMut(Duration) -> Result<R, Error> + Send,
) -> PyResult<R> {
    if let Some(hub) = Hub::current(py)? {
        return retry(&hub, timeout, || py.detach(|| call(Duration::ZERO)));
    }
    let start = timeout.map(|timeout| (timeout, Instant::now()));
    loop {
        py.check_signals()?;
        let left = start
            .map_or(SIGNAL_POLL_PERIOD, |(timeout, start)| timeout.saturating_sub(start.elapsed()));
        match py.detach(|| call(left.min(SIGNAL_POLL_PERIOD))) {
            Err(Error::Timeout) if !left.is_zero() => {}
            outcome => return outcome.map_err(raise),
        }
    }
}

/// Repeats a call that does not wait, and lets the other green threads run in between.
fn retry<R>(
    hub: &Hub<'_>,
    timeout: Option<Duration>,
    mut call: impl FnMut() -> Result<R, Error>,
) -> PyResult<R> {
    let start = Instant::now();
    let mut pause = FIRST_PAUSE;
    loop {
        let left = timeout.map_or(pause, |timeout| timeout.saturating_sub(start.elapsed()));
        match call() {
            Err(Error::Timeout) if !left.is_zero() => hub.sleep(left.min(pause))?,
            outcome => return outcome.map_err(raise),
        }
        pause = LONGEST_PAUSE.min(2 * pause);
    }
}

/// Does work that has no timeout on a thread of its own. After Ctrl-C it goes on there. If no thread can be
/// started, the work is done on this one, and Ctrl-C waits for it.
pub(crate) fn run_on_own_thread<R, W>(py: Python<'_>, work: W) -> PyResult<R>
where
    R: Send + 'static,
    W: FnOnce() -> Result<R, Error> + Send + 'static,
{
    // The work is handed over only once the thread has started, so that it is not lost if that fails.
    let (hand_over, handed) = mpsc::channel::<W>();
    let (done, outcome) = mpsc::channel();
    let run = move || {
        if let Ok(work) = handed.recv() {
            drop(done.send(work()));
        }
    };
    if spawn_service("fanwire-call", run).is_err() {
        return py.detach(work).map_err(raise);
    }
    drop(hand_over.send(work));
    wait(py, None, move |slice| match outcome.recv_timeout(slice) {
        Ok(outcome) => outcome,
        Err(RecvTimeoutError::Timeout) => Err(Error::Timeout),
        Err(RecvTimeoutError::Disconnected) => {
            Err(std::io::Error::other("the call has panicked").into())
        }
    })
}

/// Converts seconds. Infinity means that there is no limit, as `None` does.
pub(crate) fn duration(seconds: Option<f64>) -> PyResult<Option<Duration>> {
    match seconds {
        Some(seconds) if seconds.is_nan() || seconds < 0.0 => {
            Err(UsageError::new_err(format!("a time is 0 seconds or more, and not {seconds}")))
        }
        _ => Ok(seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())),
    }
}
