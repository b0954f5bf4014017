//! The events of a socket or a node.

use std::time::Duration;

use fanwire::{Error, NodeEvent, NodeMonitor};
use fanwire_sys::process::ProcessMark;
use pyo3::prelude::*;

use crate::guarded::{duration, wait};
use crate::records;

#[pyclass(frozen, module = "fanwire._core")]
pub(crate) struct Monitor {
    events: Events,
    incarnation: ProcessMark,
}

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
        Self { events: Events::Socket(monitor), incarnation: ProcessMark::current() }
    }

    pub(crate) fn of_node(monitor: NodeMonitor) -> Self {
        Self { events: Events::Node(monitor), incarnation: ProcessMark::current() }
    }

    fn next(&self, timeout: Duration) -> Result<NodeEvent, Error> {
        if !self.incarnation.is_current() {
            return Err(Error::Forked);
        }
        match &self.events {
            Events::Socket(monitor) => monitor.recv_timeout(timeout).map(NodeEvent::Socket),
            Events::Node(monitor) => monitor.recv_timeout(timeout),
        }
    }
}
