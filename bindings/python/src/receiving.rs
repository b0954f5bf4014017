//! What subscribers and a node's receivers have in common. A gap goes to `_on_gap`, at its place.

use std::os::fd::RawFd;
use std::sync::OnceLock;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use fanwire::Error;
use fanwire_node::inner::Waiter;
use fanwire_socket::inner::WeakSocket;
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::errors::{ClosedError, UsageError, raise};
use crate::green::{self, Hub};
use crate::guarded::Guarded;
use crate::readiness::Readiness;
use crate::sending::TimeSlice;

/// Waits without the GIL, for at most the given time, for the next message or gap.
pub(crate) type Wait<S> = fn(&mut S, Duration) -> Result<<S as Source>::Held, Error>;

/// Where messages come from.
pub(crate) trait Source: Send {
    /// A message or a gap that needs neither the lock nor the GIL.
    type Held: Send;

    /// A socket has a wait of its own, which does its I/O. Without one, and on a green thread, a call
    /// waits for the inbox's [`Readiness`].
    const WAIT: Option<Wait<Self>>;

    /// Returns the next message or gap, if one is there. Otherwise a `context` is woken when one may have come.
    fn poll<'py>(
        &mut self,
        py: Python<'py>,
        copy: bool,
        context: Option<&mut Context<'_>>,
    ) -> PyResult<Option<Next<'py, Self::Held>>>;

    /// Whether taking a message finishes the one before it, so that none may be read ahead unasked.
    fn is_worker(&self) -> bool {
        false
    }

    fn is_gap(held: &Self::Held) -> bool;

    fn present(py: Python<'_>, held: Self::Held, copy: bool) -> PyResult<Presented<'_>>;
}

pub(crate) enum Next<'py, H> {
    Message(Bound<'py, PyAny>),
    /// Turning this into a Python object may run Python code, so the lock must be free by then.
    Held(H),
}

pub(crate) enum Presented<'py> {
    Message(Bound<'py, PyAny>),
    Gap(Bound<'py, PyAny>),
}

pub(crate) struct Reader<S: Source> {
    pub(crate) source: S,
    /// A message or gap that was read ahead, by a batch that it ended or by a check for readiness.
    pub(crate) ahead: Option<S::Held>,
}

pub(crate) struct Inbox<S: Source> {
    pub(crate) reader: Guarded<Reader<S>>,
    pub(crate) readiness: Readiness,
    /// Waking this signals `readiness`.
    waker: Waker,
    /// A node's receiver waits with this.
    pub(crate) waiter: OnceLock<Waiter>,
    time_slice: TimeSlice,
}

impl<S: Source> Reader<S> {
    #[inline]
    fn poll<'py>(
        &mut self,
        py: Python<'py>,
        copy: bool,
        context: Option<&mut Context<'_>>,
    ) -> PyResult<Option<Next<'py, S::Held>>> {
        match self.ahead.take() {
            Some(held) => Ok(Some(Next::Held(held))),
            None => self.source.poll(py, copy, context),
        }
    }
}

impl<S: Source> Inbox<S> {
    pub(crate) fn new() -> Self {
        let readiness = Readiness::default();
        Self {
            reader: Guarded::new(),
            waker: readiness.waker(),
            readiness,
            waiter: OnceLock::new(),
            time_slice: TimeSlice::default(),
        }
    }

    pub(crate) fn open(
        &self,
        py: Python<'_>,
        source: S,
        interrupter: Option<WeakSocket>,
    ) -> PyResult<()> {
        self.reader.open(py, Reader { source, ahead: None }, interrupter)
    }

    /// Ends the waits of all threads and tasks.
    pub(crate) fn close(&self, py: Python<'_>) -> PyResult<Option<S>> {
        let reader = self.reader.lock(py)?.take();
        self.readiness.signal();
        Ok(reader.map(|reader| reader.source))
    }

    #[inline]
    pub(crate) fn recv<'py>(
        &self,
        owner: &Bound<'py, PyAny>,
        timeout: Option<Duration>,
        copy: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = owner.py();
        let mut start = None;
        // A green thread that never has to wait still lets the others run, as a task does.
        if green::is_patched()
            && self.time_slice.is_over()
            && let Some(hub) = Hub::current(py)?
        {
            hub.sleep(Duration::ZERO)?;
        }
        loop {
            let next = match self.next(py, copy)? {
                Some(next) => next,
                None => {
                    let start = start.get_or_insert_with(Instant::now);
                    let left = timeout.map(|timeout| timeout.saturating_sub(start.elapsed()));
                    self.wait(py, left, copy)?
                }
            };
            let message = match next {
                Next::Message(message) => Some(message),
                Next::Held(held) => deliver::<S>(owner, held, copy)?,
            };
            if let Some(message) = message {
                return Ok(message);
            }
        }
    }

    /// Like [`Self::recv`], but returns `None` once the source is closed.
    #[inline]
    pub(crate) fn iterate<'py>(
        &self,
        owner: &Bound<'py, PyAny>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        match self.recv(owner, None, true) {
            Err(error) if error.is_instance_of::<ClosedError>(owner.py()) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Receives for a task. After `None`, `readiness` signals when the task is to try again.
    pub(crate) fn poll<'py>(
        &self,
        owner: &Bound<'py, PyAny>,
        copy: bool,
        has_waited: bool,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        if has_waited {
            self.time_slice.end();
        }
        if self.time_slice.is_over() {
            self.readiness.signal();
            return Ok(None);
        }
        loop {
            match self.next_or_arm(owner.py(), copy)? {
                Some(Next::Message(message)) => return Ok(Some(message)),
                Some(Next::Held(held)) => {
                    if let Some(message) = deliver::<S>(owner, held, copy)? {
                        return Ok(Some(message));
                    }
                }
                None => {
                    self.time_slice.end();
                    return Ok(None);
                }
            }
        }
    }

    /// Whether a receive would not wait. If it would, `readiness` signals when that may have changed.
    pub(crate) fn is_ready(&self, owner: &Bound<'_, PyAny>) -> PyResult<bool> {
        let py = owner.py();
        loop {
            let mut guard = self.reader.lock(py)?;
            let Some(reader) = guard.as_mut() else { return Ok(true) };
            // Without a copy, every message comes as `Next::Held`.
            match self.poll_or_arm(py, reader, false) {
                Ok(Some(Next::Held(gap))) if S::is_gap(&gap) => {
                    drop(guard);
                    deliver::<S>(owner, gap, false)?;
                }
                Ok(Some(Next::Held(message))) => {
                    reader.ahead = Some(message);
                    return Ok(true);
                }
                Ok(_) => return Ok(false),
                // The next receive gets the same error, and so does not wait.
                Err(_) => return Ok(true),
            }
        }
    }

    /// Returns a descriptor that is readable while a receive may not have to wait.
    pub(crate) fn descriptor(&self, py: Python<'_>) -> PyResult<RawFd> {
        self.reader.with(py, |_| Ok(()))?;
        let is_new = !self.readiness.has_descriptor();
        let descriptor = self.readiness.descriptor()?;
        if is_new {
            self.update_descriptor(py);
        }
        Ok(descriptor)
    }

    /// Reads ahead, so that the descriptor is no longer readable if nothing waits. An error is left for the next receive.
    #[inline]
    pub(crate) fn update_descriptor(&self, py: Python<'_>) {
        if self.readiness.has_descriptor()
            && let Ok(Some(reader)) = self.reader.lock(py).as_deref_mut()
            && !reader.source.is_worker()
            && let Ok(Some(Next::Held(held))) = self.poll_or_arm(py, reader, false)
        {
            reader.ahead = Some(held);
        }
    }

    /// Returns `first` and the messages that are waiting already. A gap or an error is left for the next call.
    pub(crate) fn batch<'py>(
        &self,
        first: Bound<'py, PyAny>,
        limit: usize,
    ) -> PyResult<Bound<'py, PyList>> {
        let py = first.py();
        let mut messages = vec![first];
        if let Ok(Some(reader)) = self.reader.lock(py).as_deref_mut() {
            while messages.len() < limit && !reader.source.is_worker() {
                match reader.poll(py, true, None) {
                    Ok(Some(Next::Message(message))) => messages.push(message),
                    Ok(Some(Next::Held(held))) => {
                        reader.ahead = Some(held);
                        break;
                    }
                    _ => break,
                }
            }
        }
        self.readiness.signal();
        PyList::new(py, messages)
    }

    /// Waits for the next message or gap.
    fn wait<'py>(
        &self,
        py: Python<'py>,
        timeout: Option<Duration>,
        copy: bool,
    ) -> PyResult<Next<'py, S::Held>> {
        if let Some(wait) = S::WAIT
            && !self.readiness.has_descriptor()
            && Hub::current(py)?.is_none()
        {
            let held = self.reader.wait(py, timeout, |reader, slice| {
                reader.ahead.take().map_or_else(|| wait(&mut reader.source, slice), Ok)
            });
            // This thread may have read what a task is waiting for.
            self.readiness.signal();
            return held.map(Next::Held);
        }
        let start = Instant::now();
        loop {
            if let Some(next) = self.next_or_arm(py, copy)? {
                return Ok(next);
            }
            match timeout.map(|timeout| timeout.saturating_sub(start.elapsed())) {
                Some(Duration::ZERO) => return Err(raise(Error::Timeout)),
                left => self.readiness.wait(py, left, self.waiter.get())?,
            }
            if green::is_patched() {
                self.time_slice.end();
            }
        }
    }

    #[inline]
    fn next<'py>(&self, py: Python<'py>, copy: bool) -> PyResult<Option<Next<'py, S::Held>>> {
        let mut guard = self.reader.lock(py)?;
        let next = guard.as_mut().ok_or_else(|| raise(Error::Closed))?.poll(py, copy, None);
        // A poll with no waker withdraws the last one, so whoever waits has to poll again.
        self.readiness.signal();
        next
    }

    #[inline]
    fn next_or_arm<'py>(
        &self,
        py: Python<'py>,
        copy: bool,
    ) -> PyResult<Option<Next<'py, S::Held>>> {
        let mut guard = self.reader.lock(py)?;
        self.poll_or_arm(py, guard.as_mut().ok_or_else(|| raise(Error::Closed))?, copy)
    }

    /// After `None`, `readiness` signals when there may be something.
    #[inline]
    fn poll_or_arm<'py>(
        &self,
        py: Python<'py>,
        reader: &mut Reader<S>,
        copy: bool,
    ) -> PyResult<Option<Next<'py, S::Held>>> {
        let mut attempt = || {
            self.readiness.arm();
            reader.poll(py, copy, Some(&mut Context::from_waker(&self.waker)))
        };
        let next = match attempt() {
            // The source has only yielded, which it never does twice in a row.
            Ok(None) if !self.readiness.is_armed() => attempt(),
            next => next,
        };
        if !matches!(next, Ok(None)) {
            // There may be more, for others who wait.
            self.readiness.signal();
        }
        next
    }
}

fn deliver<'py, S: Source>(
    owner: &Bound<'py, PyAny>,
    held: S::Held,
    copy: bool,
) -> PyResult<Option<Bound<'py, PyAny>>> {
    match S::present(owner.py(), held, copy)? {
        Presented::Message(message) => Ok(Some(message)),
        Presented::Gap(gap) => owner.getattr("_on_gap")?.call1((gap,)).map(|_| None),
    }
}

pub(crate) fn check_limit(limit: usize) -> PyResult<()> {
    if limit == 0 { Err(UsageError::new_err("a batch's limit is 1 or more")) } else { Ok(()) }
}

/// Adds the receiving methods to a class that has an [`Inbox`] as its field `inbox`.
macro_rules! receive_methods {
    ($class:ident) => {
        #[pymethods]
        impl $class {
            /// Wait for the next message, and raise `Timeout` after `timeout` seconds.
            ///
            /// With `copy=False`, its bytes come as a read-only `memoryview`, which saves copying a large one.
            #[pyo3(signature = (timeout=None, *, copy=true))]
            fn recv<'py>(
                this: &Bound<'py, Self>,
                timeout: Option<f64>,
                copy: bool,
            ) -> PyResult<Bound<'py, PyAny>> {
                let inbox = &this.get().inbox;
                let message = inbox.recv(this.as_any(), $crate::guarded::duration(timeout)?, copy);
                message.inspect(|_| inbox.update_descriptor(this.py()))
            }

            /// Wait for one message as `recv` does, and add those that are there already, up to `limit` in all.
            #[pyo3(signature = (limit=1024, timeout=None))]
            fn recv_batch<'py>(
                this: &Bound<'py, Self>,
                limit: usize,
                timeout: Option<f64>,
            ) -> PyResult<Bound<'py, pyo3::types::PyList>> {
                $crate::receiving::check_limit(limit)?;
                let inbox = &this.get().inbox;
                let first = inbox.recv(this.as_any(), $crate::guarded::duration(timeout)?, true)?;
                inbox.batch(first, limit).inspect(|_| inbox.update_descriptor(this.py()))
            }

            /// A descriptor for `selectors` and other event loops, which is readable while a message waits.
            ///
            /// Now and then it is readable with none, so receive with `timeout=0` and expect `Timeout`. Never read or close it.
            fn fileno(&self, py: Python<'_>) -> PyResult<std::os::fd::RawFd> {
                self.inbox.descriptor(py)
            }

            fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
                this
            }

            fn __next__<'py>(this: &Bound<'py, Self>) -> PyResult<Option<Bound<'py, PyAny>>> {
                this.get().inbox.iterate(this.as_any())
            }

            fn _poll<'py>(
                this: &Bound<'py, Self>,
                copy: bool,
                has_waited: bool,
            ) -> PyResult<Option<Bound<'py, PyAny>>> {
                this.get().inbox.poll(this.as_any(), copy, has_waited)
            }

            fn _poll_batch<'py>(
                this: &Bound<'py, Self>,
                limit: usize,
                has_waited: bool,
            ) -> PyResult<Option<Bound<'py, pyo3::types::PyList>>> {
                $crate::receiving::check_limit(limit)?;
                Self::_poll(this, true, has_waited)?
                    .map(|first| this.get().inbox.batch(first, limit))
                    .transpose()
            }

            fn _is_ready(this: &Bound<'_, Self>) -> PyResult<bool> {
                this.get().inbox.is_ready(this.as_any())
            }

            fn _native_readiness(&self) -> $crate::readiness::Readiness {
                self.inbox.readiness.clone()
            }
        }
    };
}
