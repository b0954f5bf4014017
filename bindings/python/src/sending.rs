//! What sockets and nodes have in common as senders, and the time slices of their tasks.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use fanwire::{Error, Headers};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyString, PyTuple};

use crate::errors::{Timeout, raise};
use crate::guarded::wait;
use crate::loan::Loan;
use crate::parts::{Part, SMALL};

/// A task that never has to wait lets the others run after this long.
const TIME_SLICE: Duration = Duration::from_millis(2);
/// A batch checks for Ctrl-C after this many messages.
const BETWEEN_SIGNALS: usize = 256;

/// Makes a busy task yield. It holds the time at which the task's slice began, unless the task has just yielded.
#[derive(Debug, Default)]
pub(crate) struct TimeSlice(Mutex<Option<Instant>>);

impl TimeSlice {
    /// Whether the task is to yield now. It is never told so twice in a row.
    pub(crate) fn is_over(&self) -> bool {
        let Ok(mut began) = self.0.try_lock() else { return false };
        let now = Instant::now();
        began.get_or_insert(now);
        began.take_if(|began| now > *began + TIME_SLICE).is_some()
    }

    /// Sends for a task, with no time to wait. Returns false if the task must yield first, or if there is no room.
    #[inline]
    pub(crate) fn send(
        &self,
        py: Python<'_>,
        send: impl FnOnce(Option<Duration>) -> PyResult<()>,
    ) -> PyResult<bool> {
        if self.is_over() {
            return Ok(false);
        }
        match send(Some(Duration::ZERO)) {
            Err(error) if error.is_instance_of::<Timeout>(py) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Ends the slice, because the task is about to wait.
    pub(crate) fn end(&self) {
        if let Ok(mut began) = self.0.try_lock() {
            *began = None;
        }
    }
}

/// One message's place in a batch.
pub(crate) struct Step {
    start: Instant,
    timeout: Option<Duration>,
    /// No Python code runs between this message and the next, so a lock can stay taken.
    pub(crate) may_keep_lock: bool,
}

impl Step {
    pub(crate) fn time_left(&self) -> Option<Duration> {
        self.timeout.map(|timeout| timeout.saturating_sub(self.start.elapsed()))
    }
}

/// Sends each of `items` within one `timeout`. An exception has the number that were sent, as `sent`.
#[inline]
pub(crate) fn each(
    items: &Bound<'_, PyAny>,
    timeout: Option<Duration>,
    mut send: impl FnMut(&Bound<'_, PyAny>, Step) -> PyResult<()>,
) -> PyResult<()> {
    if items.is_instance_of::<PyString>() || items.is_instance_of::<PyBytes>() {
        return Err(PyTypeError::new_err(
            "a batch is a list or another iterable of messages, and not one message",
        ));
    }
    let iterates_natively =
        items.is_exact_instance_of::<PyList>() || items.is_exact_instance_of::<PyTuple>();
    let py = items.py();
    let start = Instant::now();
    let mut sent = 0;
    let outcome = items.try_iter()?.try_for_each(|item| {
        let checks_signals = (sent + 1) % BETWEEN_SIGNALS == 0;
        send(&item?, Step { start, timeout, may_keep_lock: iterates_natively && !checks_signals })?;
        sent += 1;
        if checks_signals { py.check_signals() } else { Ok(()) }
    });
    outcome.inspect_err(|error| drop(error.value(py).setattr("sent", sent)))
}

/// Publishes a node's value by `attempt`, which waits for as long as it is told. A small value that finds
/// room keeps the GIL, and does not ask for `timeout`, which may read the clock.
#[inline]
pub(crate) fn publish(
    value: &Bound<'_, PyAny>,
    headers: &Headers,
    timeout: impl FnOnce() -> Option<Duration>,
    attempt: impl Fn(&[u8], Duration) -> Result<(), Error> + Sync,
) -> PyResult<()> {
    let part;
    let bytes = match value.cast_exact::<PyBytes>() {
        Ok(bytes) => bytes.as_bytes(),
        Err(_) => {
            part = match value.cast::<Loan>() {
                Ok(loan) => Part::Loan(loan.get().freeze(headers)?),
                Err(_) => Part::of(value)?,
            };
            part.as_ref()
        }
    };
    if bytes.len() <= SMALL {
        match attempt(bytes, Duration::ZERO) {
            Err(Error::Timeout) => {}
            outcome => return outcome.map_err(raise),
        }
    }
    wait(value.py(), timeout(), |slice| attempt(bytes, slice))
}
