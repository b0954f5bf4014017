//! What sockets and nodes have in common as senders, and the turns of their tasks.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use fanwire::Error;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyString, PyTuple};

use crate::errors::{Timeout, raise};
use crate::guarded::wait;
use crate::parts::{Part, SMALL};

/// A task that never has to wait lets the others run after this long.
const TURN: Duration = Duration::from_millis(2);
/// A batch looks for signals after so many messages.
const BETWEEN_SIGNALS: usize = 256;

/// When a task's turn began, unless it has just yielded.
#[derive(Debug, Default)]
pub(crate) struct Turn(Mutex<Option<Instant>>);

impl Turn {
    /// Whether the task is to yield now. It is never told so twice in a row.
    pub(crate) fn is_over(&self) -> bool {
        let Ok(mut began) = self.0.try_lock() else { return false };
        let now = Instant::now();
        began.get_or_insert(now);
        began.take_if(|began| now > *began + TURN).is_some()
    }

    /// Sends for a task, with no time to wait. Returns false if that is to yield first, or there is no room.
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

    /// The task is about to wait anyway.
    pub(crate) fn end(&self) {
        drop(self.0.try_lock().map(|mut began| *began = None));
    }
}

/// One message's place in a batch.
pub(crate) struct Step {
    start: Instant,
    timeout: Option<Duration>,
    /// No Python code runs between this message and the next, so a lock can stay taken.
    pub(crate) runs_on: bool,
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
    let is_inert =
        items.is_exact_instance_of::<PyList>() || items.is_exact_instance_of::<PyTuple>();
    let (py, start, mut sent) = (items.py(), Instant::now(), 0);
    let outcome = items.try_iter()?.try_for_each(|item| {
        let pauses = (sent + 1) % BETWEEN_SIGNALS == 0;
        send(&item?, Step { start, timeout, runs_on: is_inert && !pauses })?;
        sent += 1;
        if pauses { py.check_signals() } else { Ok(()) }
    });
    outcome.inspect_err(|error| drop(error.value(py).setattr("sent", sent)))
}

/// Publishes a node's value by `attempt`, which waits for as long as it is told. A small value that finds
/// room keeps the GIL, and does not ask for `timeout`, which may read the clock.
#[inline]
pub(crate) fn publish(
    value: &Bound<'_, PyAny>,
    timeout: impl FnOnce() -> Option<Duration>,
    attempt: impl Fn(&[u8], Duration) -> Result<(), Error> + Sync,
) -> PyResult<()> {
    let part;
    let bytes = match value.cast_exact::<PyBytes>() {
        Ok(bytes) => bytes.as_bytes(),
        Err(_) => {
            part = Part::of(value)?;
            part.as_ref()
        }
    };
    match (bytes.len() <= SMALL).then(|| attempt(bytes, Duration::ZERO)) {
        Some(Err(Error::Timeout)) | None => {
            wait(value.py(), timeout(), |slice| attempt(bytes, slice))
        }
        Some(outcome) => outcome.map_err(raise),
    }
}
