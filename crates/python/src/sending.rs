//! What sockets and nodes have in common as senders, and the turns of their tasks.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};

/// A task that never has to wait lets the others run after this long.
const TURN: Duration = Duration::from_millis(2);
/// A batch looks for signals after so many messages.
const BETWEEN_SIGNALS: usize = 4096;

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

    /// The task is about to wait anyway.
    pub(crate) fn end(&self) {
        drop(self.0.try_lock().map(|mut began| *began = None));
    }
}

/// Sends each of `items` within one `timeout`. An exception has the number that were sent, as `sent`.
pub(crate) fn each(
    items: &Bound<'_, PyAny>,
    timeout: Option<Duration>,
    mut send: impl FnMut(&Bound<'_, PyAny>, Option<Duration>) -> PyResult<()>,
) -> PyResult<()> {
    if items.is_instance_of::<PyString>() || items.is_instance_of::<PyBytes>() {
        return Err(PyTypeError::new_err(
            "a batch is a list or another iterable of messages, and not one message",
        ));
    }
    let (py, start, mut sent) = (items.py(), Instant::now(), 0);
    let outcome = items.try_iter()?.try_for_each(|item| {
        send(&item?, timeout.map(|timeout| timeout.saturating_sub(start.elapsed())))?;
        sent += 1;
        if sent % BETWEEN_SIGNALS == 0 { py.check_signals() } else { Ok(()) }
    });
    outcome.inspect_err(|error| drop(error.value(py).setattr("sent", sent)))
}
