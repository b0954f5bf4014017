//! Publisher and subscriber sockets.

use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Duration;

use fanwire::{Error, Gap, Multipart, OwnedMessage, Received};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyTuple};
use smallvec::SmallVec;

use crate::errors::raise;
use crate::guarded::{Guarded, duration, run_on_own_thread};
use crate::loan::Loan;
use crate::monitor::Monitor;
use crate::parts::{Part, Parts, SMALL};
use crate::receiving::{Inbox, Next, Presented, Reader, Source, Wait};
use crate::sending::{self, TimeSlice};
use crate::views::{Owner, view};
use crate::{options, records};

#[pyclass(frozen, subclass, module = "fanwire._core")]
pub(crate) struct Publisher {
    socket: Guarded<fanwire::Publisher>,
    time_slice: TimeSlice,
}

#[pyclass(frozen, subclass, module = "fanwire._core")]
pub(crate) struct Subscriber {
    inbox: Inbox<fanwire::Subscriber>,
}

/// Adds the methods that all sockets have. The class needs `with_socket`, which lends its socket without the GIL, and `take`.
macro_rules! socket_methods {
    ($class:ident) => {
        #[pymethods]
        impl $class {
            /// Accept peers at an endpoint, and return it with a port of `*` filled in.
            fn bind(&self, py: Python<'_>, endpoint: &str) -> PyResult<String> {
                // Looking up a name can take seconds.
                self.with_socket(py, |socket| socket.bind(endpoint).map(|bound| bound.to_string()))
            }

            /// Connect in the background, and again whenever the connection ends.
            fn connect(&self, py: Python<'_>, endpoint: &str) -> PyResult<()> {
                self.with_socket(py, |socket| socket.connect(endpoint))
            }

            /// Undo a `connect`, or a `bind` given the endpoint that it returned.
            fn detach(&self, py: Python<'_>, endpoint: &str) -> PyResult<()> {
                self.with_socket(py, |socket| socket.detach(endpoint))
            }

            /// The counters of the socket and of each peer.
            fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
                records::stats(py, &self.with_socket(py, |socket| socket.stats())?)
            }

            fn _monitor(&self, py: Python<'_>) -> PyResult<Monitor> {
                self.with_socket(py, |socket| socket.monitor()).map(Monitor::of_socket)
            }

            /// Returns `None` if the socket was closed already.
            fn _close<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
                let Some(socket) = self.take(py)? else { return Ok(None) };
                records::closed(py, &run_on_own_thread(py, || socket.close())?).map(Some)
            }
        }
    };
}

socket_methods!(Publisher);
socket_methods!(Subscriber);
receive_methods!(Subscriber);

#[pymethods]
impl Publisher {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs))]
    fn new(_args: &Bound<'_, PyTuple>, _kwargs: Option<&Bound<'_, PyDict>>) -> Self {
        Self { socket: Guarded::new(), time_slice: TimeSlice::default() }
    }

    fn _open(&self, options: &Bound<'_, PyDict>) -> PyResult<()> {
        let socket =
            fanwire::Publisher::with_options(options::apply(fanwire::Options::new(), options)?)
                .map_err(raise)?;
        let interrupter = socket.monitor().map_err(raise)?.into();
        self.socket.open(options.py(), socket, Some(interrupter))
    }

    /// Send a message of one or more parts to each subscriber with a prefix of the first.
    ///
    /// It waits only with `overflow="block"`, and then raises `Timeout` after `timeout` seconds. With
    /// `copy=False`, a part of over 64 KiB is sent from where it lies, and must not change until
    /// `on_release` has been called, which may be on another thread.
    #[pyo3(signature = (first, /, *more, timeout=None, copy=true, on_release=None))]
    fn send(
        &self,
        first: &Bound<'_, PyAny>,
        more: &Bound<'_, PyTuple>,
        timeout: Option<f64>,
        copy: bool,
        on_release: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let witness = on_release
            .map(|call| call.py().import("fanwire._lifetime")?.call_method1("witness", (call,)));
        self.send_any(first, more, duration(timeout)?, copy, witness.transpose()?)
    }

    /// Send each of `messages`, which is one part or a tuple or list of parts.
    ///
    /// `timeout` is for them all. An exception has the number of those that were sent as its `sent`.
    #[pyo3(signature = (messages, *, timeout=None))]
    fn send_batch(&self, messages: &Bound<'_, PyAny>, timeout: Option<f64>) -> PyResult<()> {
        let py = messages.py();
        let mut held = None;
        sending::each(messages, duration(timeout)?, |message, step| {
            if let Some(bytes) = message.cast_exact::<PyBytes>().ok().map(|bytes| bytes.as_bytes())
                && bytes.len() <= SMALL
            {
                let mut guard = held.take().map_or_else(|| self.socket.lock(py), Ok)?;
                if guard.as_mut().is_some_and(|socket| socket.try_send(bytes).is_ok()) {
                    held = step.may_keep_lock.then_some(guard);
                    return Ok(());
                }
            }
            held = None;
            self.send_parts(py, &Part::all_of(message)?, step.time_left())
        })
    }

    /// Lend a buffer of `size` bytes. Fill it, and send it as a message's last part.
    ///
    /// Subscribers on this host then read that very memory. It never waits.
    fn loan(&self, py: Python<'_>, size: usize) -> PyResult<Loan> {
        self.with_socket(py, |socket| socket.loan(size)).map(Loan::new)
    }

    /// Wait until `count` subscribers want `topic`, so that the next message on it reaches them.
    ///
    /// With no topic, any subscription counts. It raises `Timeout` after `timeout` seconds.
    #[pyo3(signature = (topic=None, count=1, *, timeout=None))]
    fn wait_for_subscribers(
        &self,
        py: Python<'_>,
        topic: Option<&Bound<'_, PyAny>>,
        count: usize,
        timeout: Option<f64>,
    ) -> PyResult<()> {
        let topic = topic.map(Part::of).transpose()?;
        let topic = topic.as_ref().map_or(&[][..], Part::as_ref);
        self.socket.wait(py, duration(timeout)?, |socket, slice| {
            socket.wait_for_subscribers(topic, count, slice)
        })
    }

    fn _send_now(
        &self,
        first: &Bound<'_, PyAny>,
        more: &Bound<'_, PyTuple>,
        copy: bool,
    ) -> PyResult<bool> {
        self.time_slice.send(first.py(), |timeout| self.send_any(first, more, timeout, copy, None))
    }
}

impl Publisher {
    #[inline]
    fn send_any(
        &self,
        first: &Bound<'_, PyAny>,
        more: &Bound<'_, PyTuple>,
        timeout: Option<Duration>,
        copy: bool,
        witness: Option<Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let py = first.py();
        if let Some(bytes) = first.cast_exact::<PyBytes>().ok().filter(|_| more.is_empty() && copy)
        {
            return self.send_slices(py, &[bytes.as_bytes()], timeout);
        }
        let mut parts = Parts::from_iter([Part::of(first)?]);
        for part in more.iter_borrowed() {
            parts.push(Part::of(&part)?);
        }
        if copy || parts.iter().all(|part| part.as_ref().len() <= SMALL) {
            return self.send_parts(py, &parts, timeout);
        }
        let parts = Vec::from_iter(
            parts.into_iter().map(|part| part.lend(witness.clone().map(Bound::unbind))),
        );
        self.socket
            .wait(py, timeout, |socket, slice| socket.send_timeout(Multipart(parts.clone()), slice))
    }

    fn send_parts(
        &self,
        py: Python<'_>,
        parts: &[Part],
        timeout: Option<Duration>,
    ) -> PyResult<()> {
        self.send_slices(
            py,
            &SmallVec::<[_; 4]>::from_iter(parts.iter().map(Part::as_ref)),
            timeout,
        )
    }

    #[inline(always)]
    fn send_slices(
        &self,
        py: Python<'_>,
        parts: &[&[u8]],
        timeout: Option<Duration>,
    ) -> PyResult<()> {
        let is_small = parts.iter().map(|part| part.len()).sum::<usize>() <= SMALL;
        let attempt = |socket: &mut fanwire::Publisher| match socket.try_send(Multipart(parts)) {
            Err(Error::Full) => Ok(false),
            outcome => outcome.map(|()| true),
        };
        if is_small && self.socket.with(py, attempt)? {
            return Ok(());
        }
        self.socket.wait(py, timeout, |socket, slice| socket.send_timeout(Multipart(parts), slice))
    }

    pub(crate) fn with_socket<R: Send>(
        &self,
        py: Python<'_>,
        mut call: impl FnMut(&mut fanwire::Publisher) -> Result<R, Error> + Send,
    ) -> PyResult<R> {
        self.socket.wait(py, None, |socket, _| call(socket))
    }

    fn take(&self, py: Python<'_>) -> PyResult<Option<fanwire::Publisher>> {
        Ok(self.socket.lock(py)?.take())
    }
}

#[pymethods]
impl Subscriber {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs))]
    fn new(_args: &Bound<'_, PyTuple>, _kwargs: Option<&Bound<'_, PyDict>>) -> Self {
        Self { inbox: Inbox::new() }
    }

    fn _open(&self, options: &Bound<'_, PyDict>) -> PyResult<()> {
        let socket =
            fanwire::Subscriber::with_options(options::apply(fanwire::Options::new(), options)?)
                .map_err(raise)?;
        let interrupter = socket.monitor().map_err(raise)?.into();
        self.inbox.open(options.py(), socket, Some(interrupter))
    }

    /// Ask for the messages whose first part starts with `prefix`. The empty one asks for all.
    fn subscribe(&self, prefix: &Bound<'_, PyAny>) -> PyResult<()> {
        let part = Part::of(prefix)?;
        self.inbox.reader.with(prefix.py(), |reader| reader.source.subscribe(&part))
    }

    /// Undo one `subscribe`.
    fn unsubscribe(&self, prefix: &Bound<'_, PyAny>) -> PyResult<()> {
        let part = Part::of(prefix)?;
        self.inbox.reader.with(prefix.py(), |reader| reader.source.unsubscribe(&part))
    }
}

impl Subscriber {
    pub(crate) fn with_socket<R: Send>(
        &self,
        py: Python<'_>,
        mut call: impl FnMut(&mut fanwire::Subscriber) -> Result<R, Error> + Send,
    ) -> PyResult<R> {
        self.inbox.reader.wait(py, None, |Reader { source, .. }, _| call(source))
    }

    fn take(&self, py: Python<'_>) -> PyResult<Option<fanwire::Subscriber>> {
        self.inbox.close(py)
    }
}

impl Source for fanwire::Subscriber {
    type Held = Result<OwnedMessage, Gap>;

    const WAIT: Option<Wait<Self>> = Some(|socket, timeout| socket.recv_timeout(timeout).map(hold));

    #[inline]
    fn poll<'py>(
        &mut self,
        py: Python<'py>,
        copy: bool,
        context: Option<&mut Context<'_>>,
    ) -> PyResult<Option<Next<'py, Self::Held>>> {
        let received = match context {
            None => self.try_recv(),
            Some(context) => match pin!(self.recv_async()).poll(context) {
                Poll::Ready(received) => received.map(Some),
                Poll::Pending => Ok(None),
            },
        };
        Ok(match received.map_err(raise)? {
            Some(Received::Message(message)) if copy && !message.is_multipart() => Some(
                Next::Message(PyTuple::new(py, [PyBytes::new(py, message.first())])?.into_any()),
            ),
            Some(Received::Message(message)) if copy => {
                Some(Next::Message(copied(py, message.parts())?))
            }
            other => other.map(|received| Next::Held(hold(received))),
        })
    }

    fn is_gap(held: &Self::Held) -> bool {
        held.is_err()
    }

    fn present(py: Python<'_>, held: Self::Held, copy: bool) -> PyResult<Presented<'_>> {
        match held {
            Ok(message) if copy => copied(py, message.parts()).map(Presented::Message),
            Ok(message) => {
                let views = (0..message.parts().count())
                    .map(|index| view(py, Owner::Part(message.clone(), index)));
                Ok(Presented::Message(
                    PyTuple::new(py, views.collect::<PyResult<Vec<_>>>()?)?.into_any(),
                ))
            }
            Err(gap) => records::gap(py, gap).map(Presented::Gap),
        }
    }
}

fn hold(received: Received<'_>) -> Result<OwnedMessage, Gap> {
    match received {
        Received::Message(message) => Ok(message.into_owned()),
        Received::Gap(gap) => Err(gap),
    }
}

fn copied<'py, 'a>(
    py: Python<'py>,
    parts: impl Iterator<Item = &'a [u8]>,
) -> PyResult<Bound<'py, PyAny>> {
    let parts = SmallVec::<[_; 4]>::from_iter(parts.map(|part| PyBytes::new(py, part)));
    PyTuple::new(py, parts).map(Bound::into_any)
}
