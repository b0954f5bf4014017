//! Answering requests.

use std::pin::pin;
use std::sync::{Mutex, PoisonError};

use fanwire::Error;
use pyo3::prelude::*;

use crate::errors::{ClosedError, raise};
use crate::green::Hub;
use crate::guarded::Guarded;
use crate::headers;
use crate::message::Message;
use crate::node::Node;
use crate::parts::Part;
use crate::readiness::Readiness;

/// The requests on one topic, for one thread or task.
#[pyclass(frozen, module = "fanwire._core")]
pub(crate) struct Server {
    server: Guarded<fanwire::Server>,
    /// Signals when `poll` is worth another try.
    #[pyo3(get)]
    readiness: Readiness,
}

/// A request that waits for its answer.
#[pyclass(frozen, module = "fanwire._core")]
pub(crate) struct Request {
    #[pyo3(get)]
    message: Py<PyAny>,
    unanswered: Mutex<Option<fanwire::Request>>,
}

#[pymethods]
impl Server {
    #[new]
    fn new(node: &Bound<'_, Node>, topic: &str) -> PyResult<Self> {
        let server = Guarded::new();
        server.open(node.py(), node.get().call(node.py(), |node| node.server(topic))?, None)?;
        Ok(Self { server, readiness: Readiness::default() })
    }

    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Request>> {
        match self.recv(py) {
            Err(error) if error.is_instance_of::<ClosedError>(py) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    fn poll(&self, py: Python<'_>) -> PyResult<Option<Request>> {
        let request = self.server.with(py, |server| {
            self.readiness.poll(|context| pin!(server.recv_async()).poll(context)).transpose()
        })?;
        request.map(|request| Request::wrap(py, request)).transpose()
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.server.lock(py).map(|mut server| *server = None)
    }
}

impl Server {
    fn recv(&self, py: Python<'_>) -> PyResult<Request> {
        if Hub::current(py)?.is_none() {
            let request = self.server.wait(py, None, |server, slice| server.recv_timeout(slice))?;
            return Request::wrap(py, request);
        }
        loop {
            match self.poll(py)? {
                Some(request) => return Ok(request),
                None => self.readiness.wait(py, None, None)?,
            }
        }
    }
}

#[pymethods]
impl Request {
    fn reply(&self, value: &Bound<'_, PyAny>, headers: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
        let (value, headers) = (Part::of(value)?, headers::from_mapping(headers)?);
        self.answer(|request| request.reply_with_headers(value, &headers))
    }

    fn fail(&self, text: &str) -> PyResult<()> {
        self.answer(|request| request.fail(text))
    }
}

impl Request {
    fn wrap(py: Python<'_>, request: fanwire::Request) -> PyResult<Self> {
        let message = Message::single(py, (*request).clone())?.unbind();
        Ok(Self { message, unanswered: Mutex::new(Some(request)) })
    }

    /// Does nothing if the request has been answered already.
    fn answer(&self, answer: impl FnOnce(fanwire::Request) -> Result<(), Error>) -> PyResult<()> {
        let request = self.unanswered.lock().unwrap_or_else(PoisonError::into_inner).take();
        request.map_or(Ok(()), answer).map_err(raise)
    }
}

#[pymethods]
impl Node {
    /// End this node's servers of a topic. Requests that they have not begun go to other nodes.
    fn stop_serving(&self, py: Python<'_>, topic: &str) -> PyResult<()> {
        self.call(py, |node| node.stop_serving(topic))
    }
}
