//! What subscribers and a node's receivers have in common. A gap goes to `_on_gap`, at its place.

use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant};

use fanwire::Error;
use fanwire_socket::compat::Remote;
use fanwire_sys::poll::Flag;
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::errors::{ClosedError, UsageError, raise};
use crate::guarded::Guarded;
use crate::sending::Turn;

/// Where messages come from.
pub(crate) trait Source: Send {
    /// A message or a gap that needs neither the lock nor the GIL.
    type Held: Send;

    /// The next thing, if it is there. With a `context`, that is woken when it may be.
    fn poll<'py>(
        &mut self,
        py: Python<'py>,
        copy: bool,
        context: Option<&mut Context<'_>>,
    ) -> PyResult<Option<Next<'py, Self::Held>>>;

    /// Waits without the GIL. `None` means that what has come is left for the next poll.
    fn wait(&mut self, timeout: Duration) -> Result<Option<Self::Held>, Error>;

    fn is_gap(held: &Self::Held) -> bool;

    fn present(py: Python<'_>, held: Self::Held, copy: bool) -> PyResult<Presented<'_>>;
}

pub(crate) enum Next<'py, H> {
    Message(Bound<'py, PyAny>),
    /// Presenting it may run Python code, so the lock must be free by then.
    Held(H),
}

pub(crate) enum Presented<'py> {
    Message(Bound<'py, PyAny>),
    Gap(Bound<'py, PyAny>),
}

pub(crate) struct Reader<S: Source> {
    pub(crate) source: S,
    /// What has ended the last batch, or a wait for it to be ready.
    ahead: Option<S::Held>,
}

pub(crate) struct Inbox<S: Source> {
    pub(crate) reader: Guarded<Reader<S>>,
    bell: OnceLock<(Arc<Bell>, Waker)>,
    turn: Turn,
}

/// What an event loop watches.
struct Bell(Flag);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.raise();
    }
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
        Self { reader: Guarded::new(), bell: OnceLock::new(), turn: Turn::default() }
    }

    pub(crate) fn open(&self, py: Python<'_>, source: S, remote: Option<Remote>) -> PyResult<()> {
        self.reader.open(py, Reader { source, ahead: None }, remote)
    }

    /// Ends the waits of all threads and tasks.
    pub(crate) fn close(&self, py: Python<'_>) -> PyResult<Option<S>> {
        let reader = self.reader.lock(py)?.take();
        self.ring();
        Ok(reader.map(|reader| reader.source))
    }

    #[inline]
    pub(crate) fn recv<'py>(
        &self,
        owner: &Bound<'py, PyAny>,
        timeout: Option<Duration>,
        copy: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, mut start) = (owner.py(), None);
        loop {
            let held = match self.next(py, copy, None)? {
                Some(Next::Message(message)) => return Ok(message),
                Some(Next::Held(held)) => held,
                None => {
                    let start = start.get_or_insert_with(Instant::now);
                    let left = timeout.map(|timeout| timeout.saturating_sub(start.elapsed()));
                    let held =
                        self.reader.wait(py, left, |reader, slice| match reader.ahead.take() {
                            Some(held) => Ok(Some(held)),
                            None => reader.source.wait(slice),
                        });
                    // This thread may have read what a task is waiting for.
                    self.ring();
                    let Some(held) = held? else { continue };
                    held
                }
            };
            if let Some(message) = deliver::<S>(owner, held, copy)? {
                return Ok(message);
            }
        }
    }

    /// `None` once it is closed.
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

    /// For a task. After `None`, the bell rings when it is to try again.
    pub(crate) fn poll<'py>(
        &self,
        owner: &Bound<'py, PyAny>,
        copy: bool,
        has_waited: bool,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let (_, waker) = self.bell()?;
        if has_waited {
            self.turn.end();
        }
        if self.turn.is_over() {
            waker.wake_by_ref();
            return Ok(None);
        }
        loop {
            match self.next(owner.py(), copy, Some(&mut Context::from_waker(waker)))? {
                Some(Next::Message(message)) => return Ok(Some(message)),
                Some(Next::Held(held)) => {
                    if let Some(message) = deliver::<S>(owner, held, copy)? {
                        return Ok(Some(message));
                    }
                }
                None => {
                    self.turn.end();
                    return Ok(None);
                }
            }
        }
    }

    /// Whether a receive would not wait. If it would, the bell rings when that may have changed.
    pub(crate) fn is_ready(&self, owner: &Bound<'_, PyAny>) -> PyResult<bool> {
        let (py, (bell, waker)) = (owner.py(), self.bell()?);
        bell.0.lower();
        loop {
            let mut guard = self.reader.lock(py)?;
            let Some(reader) = guard.as_mut() else { break };
            // With no copy, it is always held.
            match reader.poll(py, false, Some(&mut Context::from_waker(waker))) {
                Ok(Some(Next::Held(gap))) if S::is_gap(&gap) => {
                    drop(guard);
                    deliver::<S>(owner, gap, false)?;
                }
                Ok(Some(Next::Held(message))) => break reader.ahead = Some(message),
                Ok(_) => return Ok(false),
                // The receive meets it again.
                Err(_) => break,
            }
        }
        // A task may be waiting too.
        self.ring();
        Ok(true)
    }

    /// A message, and those that are there already. Whatever goes wrong with them is for the next call.
    pub(crate) fn batch<'py>(
        &self,
        first: Bound<'py, PyAny>,
        limit: usize,
    ) -> PyResult<Bound<'py, PyList>> {
        let py = first.py();
        let mut messages = vec![first];
        if let Ok(Some(reader)) = self.reader.lock(py).as_deref_mut() {
            while messages.len() < limit {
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
        PyList::new(py, messages)
    }

    pub(crate) fn descriptor(&self) -> PyResult<RawFd> {
        self.bell().map(|(bell, _)| bell.0.as_fd().as_raw_fd())
    }

    #[inline]
    fn next<'py>(
        &self,
        py: Python<'py>,
        copy: bool,
        context: Option<&mut Context<'_>>,
    ) -> PyResult<Option<Next<'py, S::Held>>> {
        self.reader.lock(py)?.as_mut().ok_or_else(|| raise(Error::Closed))?.poll(py, copy, context)
    }

    fn bell(&self) -> PyResult<&(Arc<Bell>, Waker)> {
        if let Some(bell) = self.bell.get() {
            return Ok(bell);
        }
        let bell = Arc::new(Bell(Flag::new().map_err(raise)?));
        Ok(self.bell.get_or_init(|| (Arc::clone(&bell), bell.into())))
    }

    fn ring(&self) {
        self.bell.get().into_iter().for_each(|(_, waker)| waker.wake_by_ref());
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

/// For a class that has an [`Inbox`] as its field `inbox`.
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
                this.get().inbox.recv(this.as_any(), $crate::guarded::duration(timeout)?, copy)
            }

            /// Wait for one message as `recv` does, and add those that are there already, up to `limit` in all.
            #[pyo3(signature = (limit=1024, timeout=None))]
            fn recv_batch<'py>(
                this: &Bound<'py, Self>,
                limit: usize,
                timeout: Option<f64>,
            ) -> PyResult<Bound<'py, pyo3::types::PyList>> {
                $crate::receiving::check_limit(limit)?;
                this.get().inbox.batch(Self::recv(this, timeout, true)?, limit)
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

            fn _descriptor(&self) -> PyResult<std::os::fd::RawFd> {
                self.inbox.descriptor()
            }
        }
    };
}
