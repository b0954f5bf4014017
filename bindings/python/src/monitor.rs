//! The events of a socket or a node.

use std::time::Duration;

use fanwire::{Error, NodeEvent, NodeMonitor};
use fanwire_sys::process::Incarnation;
use pyo3::prelude::*;

use crate::guarded::{duration, wait};
use crate::records;

#[pyclass(frozen, module = "fanwire._core")]
pub(crate) struct Monitor(Events, Incarnation);

enum Events {
    Socket(fanwire::Monitor),
    Node(NodeMonitor),
}

#[pymethods]
impl Monitor {
    #[pyo3(signature = (timeout=None))]
    fn recv<'py>(&self, py: Python<'py>, timeout: Option<f64>) -> PyResult<Bound<'py, PyAny>> {
        records::event(py, &wait(py, duration(timeout)?, |slice| self.next(slice))?)
    }
}

impl Monitor {
    pub(crate) fn of_socket(monitor: fanwire::Monitor) -> Self {
        Self(Events::Socket(monitor), Incarnation::current())
    }

    pub(crate) fn of_node(monitor: NodeMonitor) -> Self {
        Self(Events::Node(monitor), Incarnation::current())
    }

    fn next(&self, timeout: Duration) -> Result<NodeEvent, Error> {
        if !self.1.is_current() {
            return Err(Error::Forked);
        }
        match &self.0 {
            Events::Socket(monitor) => monitor.recv_timeout(timeout).map(NodeEvent::Socket),
            Events::Node(monitor) => monitor.recv_timeout(timeout),
        }
    }
}
