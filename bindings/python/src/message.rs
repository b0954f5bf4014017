//! A node's messages.

use std::time::SystemTime;

use fanwire::TopicMessage;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyString, PyTuple};

use crate::headers::{self, HeldHeaders};
use crate::names::Names;
use crate::views::{Owner, view};

/// A value that a node has published, or a request or a reply.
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
    /// Whether another worker of the group may have begun it.
    #[pyo3(get)]
    is_redelivered: bool,
    headers: HeldHeaders,
}

#[pymethods]
impl Message {
    #[new]
    #[pyo3(signature = (topic, value, sequence=0, publisher="", time=0.0, registration=None, is_kept=false, headers=None, is_redelivered=false))]
    #[expect(clippy::too_many_arguments, reason = "Python names them")]
    fn new(
        topic: Bound<'_, PyString>,
        value: Py<PyAny>,
        sequence: u64,
        publisher: &str,
        time: f64,
        registration: Option<u64>,
        is_kept: bool,
        headers: Option<&Bound<'_, PyAny>>,
        is_redelivered: bool,
    ) -> PyResult<Self> {
        let publisher = PyString::new(topic.py(), publisher).unbind();
        let (topic, headers) = (topic.unbind(), HeldHeaders::new(headers::from_mapping(headers)?));
        Ok(Self {
            topic,
            value,
            sequence,
            publisher,
            time,
            registration,
            is_kept,
            is_redelivered,
            headers,
        })
    }

    /// The fields that were published beside the value.
    #[getter]
    fn headers<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.headers.to_dict(py)
    }

    /// Which of its publisher's registrations it belongs to. A later one has a higher number.
    #[getter]
    fn registration(&self) -> u64 {
        self.registration.unwrap_or(0)
    }

    fn __getnewargs__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let Self { topic, value, sequence, publisher, time, registration, is_kept, .. } = self;
        let headers = self.headers(py)?;
        (
            topic,
            value,
            sequence,
            publisher,
            time,
            registration,
            is_kept,
            headers,
            self.is_redelivered,
        )
            .into_pyobject(py)
    }

    fn __eq__(&self, py: Python<'_>, other: &Self) -> PyResult<bool> {
        let is_same = self.registration.zip(other.registration).is_none_or(|(a, b)| a == b);
        Ok(is_same && self.compared(py)?.eq(other.compared(py)?)?)
    }

    fn __hash__(&self, py: Python<'_>) -> PyResult<isize> {
        self.compared(py)?.hash()
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let Self { topic, value, sequence, publisher, time, registration, is_kept, .. } = self;
        let (topic, value, publisher) = (topic.bind(py), value.bind(py), publisher.bind(py));
        let registration = registration.map_or("None".into(), |number| number.to_string());
        let is_kept = if *is_kept { "True" } else { "False" };
        let headers = Some(self.headers(py)?).filter(|headers| !headers.is_empty());
        let headers = headers.map_or(String::new(), |headers| format!(", headers={headers:?}"));
        let again = if self.is_redelivered { ", is_redelivered=True" } else { "" };
        Ok(format!(
            "TopicMessage(topic={topic:?}, value={value:?}, sequence={sequence}, publisher={publisher:?}, \
             time={time:?}, registration={registration}, is_kept={is_kept}{headers}{again})"
        ))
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
        let (is_kept, is_redelivered) = (message.is_kept(), message.is_redelivered());
        let headers = HeldHeaders::new(message.headers());
        let time = message.time().duration_since(SystemTime::UNIX_EPOCH);
        let time = time.unwrap_or_default().as_secs_f64();
        let value = match copy {
            true => PyBytes::new(py, message.value()).into_any().unbind(),
            false => view(py, Owner::Value(message))?.unbind(),
        };
        Bound::new(
            py,
            Self {
                topic,
                value,
                sequence,
                publisher,
                time,
                registration,
                is_kept,
                is_redelivered,
                headers,
            },
        )
        .map(Bound::into_any)
    }

    /// Like [`Self::wrap`], for a message that shares its names with no other.
    pub(crate) fn single(py: Python<'_>, message: TopicMessage) -> PyResult<Bound<'_, PyAny>> {
        let [topic, publisher] = [message.topic(), &message.publisher().to_string()]
            .map(|name| PyString::new(py, name).unbind());
        Self::wrap(py, message, Names { topic, publisher }, true)
    }

    fn compared<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        (&self.topic, &self.value, self.sequence, &self.publisher).into_pyobject(py)
    }
}
