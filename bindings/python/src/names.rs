//! The Python strings that a receiver's messages share: one for each topic, and one for each publisher.

use fanwire::{NodeId, TopicMessage};
use foldhash::{HashMap, HashSet};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyString;

/// A table that would grow past its limit starts anew, so names that have gone out of use do not stay.
const MAX_TOPICS: usize = 65_536;
const MAX_PUBLISHERS: usize = 8192;

/// The names in one message.
pub(crate) struct Names {
    pub(crate) topic: Py<PyString>,
    pub(crate) publisher: Py<PyString>,
}

/// Using it runs no Python code, so it can be used under a lock.
#[derive(Default)]
pub(crate) struct NameCache {
    topics: HashSet<PyBackedStr>,
    publishers: HashMap<NodeId, Py<PyString>>,
}

impl NameCache {
    #[inline]
    pub(crate) fn names(&mut self, py: Python<'_>, message: &TopicMessage) -> PyResult<Names> {
        let topic = match self.topics.get(message.topic()) {
            Some(topic) => topic.as_py_str().clone_ref(py),
            None => self.add_topic(py, message.topic())?,
        };
        let publisher = match self.publishers.get(&message.publisher()) {
            Some(publisher) => publisher.clone_ref(py),
            None => self.add_publisher(py, message.publisher()),
        };
        Ok(Names { topic, publisher })
    }

    #[cold]
    fn add_topic(&mut self, py: Python<'_>, topic: &str) -> PyResult<Py<PyString>> {
        if self.topics.len() == MAX_TOPICS {
            self.topics.clear();
        }
        let text = PyString::new(py, topic);
        self.topics.insert(text.clone().try_into()?);
        Ok(text.unbind())
    }

    #[cold]
    fn add_publisher(&mut self, py: Python<'_>, publisher: NodeId) -> Py<PyString> {
        if self.publishers.len() == MAX_PUBLISHERS {
            self.publishers.clear();
        }
        let text = PyString::new(py, &publisher.to_string()).unbind();
        self.publishers.insert(publisher, text.clone_ref(py));
        text
    }
}
