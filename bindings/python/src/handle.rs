//! Publishing on one topic without looking it up by name each time.

use std::time::Duration;

use pyo3::prelude::*;

use crate::errors::raise;
use crate::guarded::duration;
use crate::headers;
use crate::loan::Loan;
use crate::node::Node;
use crate::sending::{self, TimeSlice};

#[pyclass(frozen, subclass, module = "fanwire._core")]
pub(crate) struct TopicHandle {
    handle: fanwire::TopicHandle,
    time_slice: TimeSlice,
}

#[pymethods]
impl TopicHandle {
    #[new]
    fn new(node: &Bound<'_, Node>, topic: &str) -> PyResult<Self> {
        let handle = node.get().call(node.py(), |node| node.topic_handle(topic))?;
        Ok(Self { handle, time_slice: TimeSlice::default() })
    }

    /// The topic.
    #[getter]
    fn name(&self) -> &str {
        self.handle.name()
    }

    /// Like `Node.publish`.
    #[pyo3(signature = (value, *, headers=None, timeout=None))]
    fn publish(
        &self,
        value: &Bound<'_, PyAny>,
        headers: Option<&Bound<'_, PyAny>>,
        timeout: Option<f64>,
    ) -> PyResult<()> {
        let timeout = duration(timeout)?;
        self.send(value, headers, || timeout)
    }

    /// Like `Node.publish_batch`.
    #[pyo3(signature = (values, *, timeout=None))]
    fn publish_batch(&self, values: &Bound<'_, PyAny>, timeout: Option<f64>) -> PyResult<()> {
        sending::each(values, duration(timeout)?, |value, step| {
            self.send(value, None, || step.time_left())
        })
    }

    /// Like `Node.loan`.
    fn loan(&self, py: Python<'_>, size: usize) -> PyResult<Loan> {
        py.detach(|| self.handle.loan(size)).map(Loan::new).map_err(raise)
    }

    fn _publish_now(
        &self,
        value: &Bound<'_, PyAny>,
        headers: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<bool> {
        self.time_slice.send(value.py(), |timeout| self.send(value, headers, || timeout))
    }
}

impl TopicHandle {
    #[inline]
    fn send(
        &self,
        value: &Bound<'_, PyAny>,
        headers: Option<&Bound<'_, PyAny>>,
        timeout: impl FnOnce() -> Option<Duration>,
    ) -> PyResult<()> {
        let headers = headers::from_mapping(headers)?;
        sending::publish(value, &headers, timeout, |bytes, slice| {
            self.handle.publish_with_headers_timeout(bytes, &headers, slice)
        })
    }
}
