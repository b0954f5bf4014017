//! A node's messages.

use std::time::SystemTime;

use fanwire::TopicMessage;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString, PyTuple};

use crate::names::Names;
use crate::views::{Owner, view};

/// A value that a node has published.
///
/// Two messages are equal if their `topic`, `value`, `sequence`, `publisher` and `registration` are. One that
/// was made with no `registration` matches any.
#[pyclass(frozen, generic, module = "fanwire", name = "TopicMessage")]
pub(crate) struct Message {
    /// Its topic.
    #[pyo3(get)]
    topic: Py<PyString>,
    /// Its value.
    #[pyo3(get)]
    value: Py<PyAny>,
    /// Its number among its publisher's messages on this topic, from 0 at the topic's registration.
    #[pyo3(get)]
    sequence: u64,
    /// The identifier of the node that has published it.
    #[pyo3(get)]
    publisher: Py<PyString>,
    /// When it was published by its publisher's clock, in seconds since 1970, to within a millisecond.
    #[pyo3(get)]
    time: f64,
    registration: Option<u64>,
    /// Whether it was kept for late joiners, and so is from before the subscription.
    #[pyo3(get)]
    is_kept: bool,
}

#[pymethods]
impl Message {
    #[new]
    #[pyo3(signature = (topic, value, sequence=0, publisher="", time=0.0, registration=None, is_kept=false))]
    fn new(
        topic: Bound<'_, PyString>,
        value: Py<PyAny>,
        sequence: u64,
        publisher: &str,
        time: f64,
        registration: Option<u64>,
        is_kept: bool,
    ) -> Self {
        let publisher = PyString::new(topic.py(), publisher).unbind();
        Self { topic: topic.unbind(), value, sequence, publisher, time, registration, is_kept }
    }

    /// Which of its publisher's registrations it belongs to. A later one has a higher number.
    #[getter]
    fn registration(&self) -> u64 {
        self.registration.unwrap_or(0)
    }

    fn __getnewargs__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let Self { topic, value, sequence, publisher, time, registration, is_kept } = self;
        (topic, value, sequence, publisher, time, registration, is_kept).into_pyobject(py)
    }

    fn __eq__(&self, py: Python<'_>, other: &Self) -> PyResult<bool> {
        let is_same = self.registration.zip(other.registration).is_none_or(|(a, b)| a == b);
        Ok(is_same && self.compared(py)?.eq(other.compared(py)?)?)
    }

    fn __hash__(&self, py: Python<'_>) -> PyResult<isize> {
        self.compared(py)?.hash()
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        let Self { topic, value, sequence, publisher, time, registration, is_kept } = self;
        let (topic, value, publisher) = (topic.bind(py), value.bind(py), publisher.bind(py));
        let registration = registration.map_or("None".into(), |number| number.to_string());
        let is_kept = if *is_kept { "True" } else { "False" };
        format!(
            "TopicMessage(topic={topic:?}, value={value:?}, sequence={sequence}, publisher={publisher:?}, \
             time={time:?}, registration={registration}, is_kept={is_kept})"
        )
    }
}

impl Message {
    /// With `copy`, this runs no Python code.
    #[inline]
    pub(crate) fn wrap(
        py: Python<'_>,
        message: TopicMessage,
        Names { topic, publisher }: Names,
        copy: bool,
    ) -> PyResult<Bound<'_, PyAny>> {
        let sequence = message.sequence();
        let registration = Some(message.registration());
        let is_kept = message.is_kept();
        let time = message.time().duration_since(SystemTime::UNIX_EPOCH);
        let time = time.unwrap_or_default().as_secs_f64();
        let value = match copy {
            true => PyBytes::new(py, message.value()).into_any().unbind(),
            false => view(py, Owner::Value(message))?.unbind(),
        };
        Bound::new(py, Self { topic, value, sequence, publisher, time, registration, is_kept })
            .map(Bound::into_any)
    }

    fn compared<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        (&self.topic, &self.value, self.sequence, &self.publisher).into_pyobject(py)
    }
}
