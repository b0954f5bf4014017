//! Making requests.

use std::pin::Pin;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use fanwire::{Error, NodeId, PendingReply, RequestOptions};
use fanwire_node::inner;
use pyo3::prelude::*;

use crate::errors::{UsageError, raise};
use crate::guarded::{duration, wait};
use crate::headers;
use crate::message::Message;
use crate::node::Node;
use crate::parts::Part;
use crate::readiness::Readiness;

/// A request that is under way. Only the call that has started it uses it, so its lock is always free.
#[pyclass(frozen, module = "fanwire._core")]
pub(crate) struct Call {
    pending: Mutex<Option<PendingReply>>,
    /// Signals when `poll` is worth another try.
    #[pyo3(get)]
    readiness: Readiness,
}

#[pymethods]
impl Call {
    #[new]
    fn new(
        node: &Node,
        topic: &str,
        value: &Bound<'_, PyAny>,
        timeout: Option<f64>,
        retries: u32,
        headers: Option<&Bound<'_, PyAny>>,
        server: Option<&str>,
    ) -> PyResult<Self> {
        let mut options =
            options(timeout)?.retries(retries).headers(headers::from_mapping(headers)?);
        if let Some(server) = server {
            let refuse = |_| UsageError::new_err(format!("{server:?} is not a node's id"));
            options = options.server(server.parse::<NodeId>().map_err(refuse)?);
        }
        let pending =
            node.node()?.start_request(topic, Part::of(value)?, &options).map_err(raise)?;
        Ok(Self { pending: Mutex::new(Some(pending)), readiness: Readiness::default() })
    }

    fn wait<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let outcome = wait(py, None, |slice| {
            self.with_pending(|pending| pending.wait_at_most(slice))?.ok_or(Error::Timeout)
        })?;
        Message::single(py, outcome.map_err(raise)?)
    }

    fn poll<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let polled = self
            .with_pending(|pending| self.readiness.poll(|context| Pin::new(pending).poll(context)));
        let outcome = polled.and_then(Option::transpose).map_err(raise)?;
        outcome.map(|reply| Message::single(py, reply)).transpose()
    }

    /// Forgets the request at once, even if a traceback keeps this object.
    fn forget(&self) {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner).take();
    }
}

impl Call {
    fn with_pending<T>(&self, call: impl FnOnce(&mut PendingReply) -> T) -> Result<T, Error> {
        let mut pending = self.pending.lock().unwrap_or_else(PoisonError::into_inner);
        pending.as_mut().map(call).ok_or(Error::Closed)
    }
}

#[pymethods]
impl Node {
    /// Wait until `count` nodes are known to serve a topic and return the ids of all that are, or raise `Timeout`.
    #[pyo3(signature = (topic, count=1, *, timeout=None))]
    fn wait_for_servers(
        &self,
        py: Python<'_>,
        topic: &str,
        count: usize,
        timeout: Option<f64>,
    ) -> PyResult<Vec<String>> {
        let node = self.node()?;
        let ids = wait(py, duration(timeout)?, |slice| node.wait_for_servers(topic, count, slice))?;
        Ok(ids.iter().map(NodeId::to_string).collect())
    }

    /// Returns the servers of a request to all that has `waited` so long, or `None` if the node may have yet to hear of some.
    fn _servers_for_all(
        &self,
        py: Python<'_>,
        topic: &str,
        timeout: Option<f64>,
        waited: f64,
    ) -> PyResult<Option<Vec<String>>> {
        let (options, start) =
            (options(timeout)?, Instant::now() - duration(Some(waited))?.unwrap_or_default());
        let servers = self.call(py, |node| inner::servers_for_all(node, topic, &options, start))?;
        Ok(servers.map(|servers| servers.iter().map(|(id, _)| id.to_string()).collect()))
    }
}

fn options(timeout: Option<f64>) -> PyResult<RequestOptions> {
    Ok(RequestOptions::new(duration(timeout)?.unwrap_or(Duration::MAX)))
}
