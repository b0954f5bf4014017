//! Reading recordings.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use fanwire::{Recorded, Recording};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyTuple};

use crate::errors::raise;
use crate::headers::HeldHeaders;
use crate::node::{Kind, filter};
use crate::position::system_time;
use crate::records;

/// Entries are read without the GIL, at most this many at a time and about a chunk's bytes.
const BATCH: (usize, usize) = (1024, 1 << 20);

/// A message of a recording.
#[pyclass(frozen, module = "fanwire")]
pub(crate) struct RecordedMessage {
    /// That of a plain message is its first part, if that is a valid topic and another part follows. Otherwise it is empty.
    #[pyo3(get)]
    topic: String,
    /// What was published. Of a plain message, this is the last part.
    #[pyo3(get)]
    value: Py<PyBytes>,
    /// The parts before the value, unless that is only the topic.
    first_parts: Option<Vec<Vec<u8>>>,
    publisher: Option<fanwire::NodeId>,
    /// Which of its node's registrations it belongs to, or `None` if no node has published it.
    #[pyo3(get)]
    registration: Option<u64>,
    /// Its number within that registration.
    #[pyo3(get)]
    sequence: u64,
    /// When it was published, in seconds since 1970.
    #[pyo3(get)]
    time: f64,
    /// When it was recorded, in seconds since 1970.
    #[pyo3(get)]
    log_time: f64,
    /// Whether it was kept for late joiners, and so is from before the recording began.
    #[pyo3(get)]
    is_kept: bool,
    headers: HeldHeaders,
}

#[pymethods]
impl RecordedMessage {
    /// The identifier of the node that has published it, or `None` if no node has.
    #[getter]
    fn publisher(&self) -> Option<String> {
        self.publisher.map(|id| id.to_string())
    }

    /// The fields that were published beside the value.
    #[getter]
    fn headers<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.headers.to_dict(py)
    }

    /// All its parts, as a plain socket sends them.
    #[getter]
    fn parts<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let mut parts = match &self.first_parts {
            Some(parts) => Vec::from_iter(parts.iter().map(|part| PyBytes::new(py, part))),
            None => vec![PyBytes::new(py, self.topic.as_bytes())],
        };
        parts.push(self.value.bind(py).clone());
        PyTuple::new(py, parts)
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let (topic, value) =
            (self.topic.as_str().into_pyobject(py)?.repr()?, self.value.bind(py).repr()?);
        Ok(format!("RecordedMessage({topic}, {value}, sequence={})", self.sequence))
    }
}

/// One pass through a recording.
#[pyclass(frozen, module = "fanwire._core")]
pub(crate) struct RecordingReader(Mutex<fanwire::Entries>);

#[pymethods]
impl RecordingReader {
    #[new]
    fn new(
        path: PathBuf,
        topics: Vec<String>,
        kind: Kind,
        since: Option<&Bound<'_, PyAny>>,
        until: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        let mut recording = Recording::open(path).map_err(raise)?;
        for topic in topics {
            recording = recording.topic(filter(&topic, kind)?);
        }
        if let Some(since) = since {
            recording = recording.since(system_time(since)?);
        }
        if let Some(until) = until {
            recording = recording.until(system_time(until)?);
        }
        Ok(Self(Mutex::new(recording.into_iter())))
    }

    /// The next messages, gaps and damaged parts. The list is empty at the end.
    fn read<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let entries = py.detach(|| {
            let (mut entries, mut batch, mut bytes) =
                (self.0.lock().unwrap_or_else(PoisonError::into_inner), Vec::new(), 0);
            while batch.len() < BATCH.0
                && bytes < BATCH.1
                && let Some(entry) = entries.next()
            {
                if let Ok(Recorded::Message(message)) = &entry {
                    bytes += message.value().len();
                }
                batch.push(entry);
            }
            batch
        });
        let present = |entry| match entry {
            Ok(Recorded::Message(message)) => {
                Ok(Bound::new(py, RecordedMessage::of(py, &message))?.into_any())
            }
            Ok(Recorded::Gap(gap)) => records::recorded_gap(py, &gap),
            Err(damage) => records::damage(py, &damage),
        };
        entries.into_iter().map(present).collect()
    }
}

impl RecordedMessage {
    fn of(py: Python<'_>, message: &fanwire::RecordedMessage) -> Self {
        let count = message.parts().count();
        let has_own_parts = count != 2 || message.topic().is_empty();
        Self {
            topic: message.topic().into(),
            value: PyBytes::new(py, message.value()).unbind(),
            first_parts: has_own_parts
                .then(|| message.parts().take(count.saturating_sub(1)).map(Vec::from).collect()),
            publisher: message.publisher(),
            registration: message.registration(),
            sequence: message.sequence(),
            time: seconds(message.time()),
            log_time: seconds(message.log_time()),
            is_kept: message.is_kept(),
            headers: HeldHeaders::new(message.headers()),
        }
    }
}

fn seconds(time: SystemTime) -> f64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}
