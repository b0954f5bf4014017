//! A node's messages.

use fanwire::{NodeId, TopicMessage};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString, PyTuple};

use crate::views::{Owner, view};

/// A value that a node has published.
#[pyclass(frozen, generic, get_all, module = "fanwire", name = "TopicMessage")]
pub(crate) struct Message {
    /// Its topic.
    topic: Py<PyString>,
    /// Its value.
    value: Py<PyAny>,
    /// Its number among its publisher's messages on this topic, from 0.
    sequence: u64,
    /// The identifier of the node that has published it.
    publisher: Py<PyString>,
}

/// A publisher's topic, with the texts that all of its messages share.
pub(crate) struct Origin {
    source: (NodeId, String),
    topic: Py<PyString>,
    publisher: Py<PyString>,
}

#[pymethods]
impl Message {
    #[new]
    #[pyo3(signature = (topic, value, sequence=0, publisher=""))]
    fn new(topic: Bound<'_, PyString>, value: Py<PyAny>, sequence: u64, publisher: &str) -> Self {
        let publisher = PyString::new(topic.py(), publisher).unbind();
        Self { topic: topic.unbind(), value, sequence, publisher }
    }

    fn __getnewargs__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        (&self.topic, &self.value, self.sequence, &self.publisher).into_pyobject(py)
    }

    fn __eq__(&self, py: Python<'_>, other: &Self) -> PyResult<bool> {
        self.__getnewargs__(py)?.eq(other.__getnewargs__(py)?)
    }

    fn __hash__(&self, py: Python<'_>) -> PyResult<isize> {
        self.__getnewargs__(py)?.hash()
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let Self { topic, value, sequence, publisher } = self;
        let (topic, value, publisher) = (topic.bind(py), value.bind(py), publisher.bind(py));
        Ok(format!(
            "TopicMessage(topic={topic:?}, value={value:?}, sequence={sequence}, publisher={publisher:?})"
        ))
    }
}

impl Origin {
    pub(crate) fn of(py: Python<'_>, message: &TopicMessage) -> Self {
        let source = (message.publisher(), message.topic().to_owned());
        let publisher = PyString::new(py, &source.0.to_string()).unbind();
        Self { topic: PyString::new(py, &source.1).unbind(), publisher, source }
    }

    #[inline]
    pub(crate) fn is_of(&self, message: &TopicMessage) -> bool {
        self.source.0 == message.publisher() && self.source.1 == message.topic()
    }

    #[inline]
    pub(crate) fn wrap<'py>(
        &self,
        py: Python<'py>,
        message: TopicMessage,
        copy: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (topic, publisher) = (self.topic.clone_ref(py), self.publisher.clone_ref(py));
        let sequence = message.sequence();
        let value = match copy {
            true => PyBytes::new(py, message.value()).into_any(),
            false => view(py, Owner::Value(message))?,
        };
        Bound::new(py, Message { topic, value: value.unbind(), sequence, publisher })
            .map(Bound::into_any)
    }
}
