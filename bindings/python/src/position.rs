//! Where a receiver that catches up starts.

use std::path::PathBuf;
use std::time::SystemTime;

use pyo3::prelude::*;

use crate::errors::{UsageError, raise};

/// A time, or how far a receiver has got in every topic. `str` gives its text.
#[pyclass(frozen, eq, str = "{0}", module = "fanwire")]
#[derive(PartialEq)]
pub(crate) struct Position(pub(crate) fanwire::Position);

#[pymethods]
impl Position {
    /// The position that has this text.
    #[new]
    fn new(text: &str) -> PyResult<Self> {
        text.parse().map(Self).map_err(raise)
    }

    /// Start with what is published from now on, as an ordinary receiver does.
    #[staticmethod]
    fn live() -> Self {
        Self(fanwire::Position::live())
    }

    /// Start with what has been recorded since `time`, a `datetime` or seconds since 1970.
    #[staticmethod]
    fn since(time: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(fanwire::Position::since(system_time(time)?)))
    }

    /// Read a position that was saved. Return `None` if the file does not exist or is empty.
    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf) -> PyResult<Option<Self>> {
        Ok(py.detach(|| fanwire::Position::load(path)).map_err(raise)?.map(Self))
    }

    /// Write the position to a file. After a crash the file has either this position or its old one.
    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.save(path)).map_err(raise)
    }
}

/// Converts a `datetime`, or seconds since 1970.
pub(crate) fn system_time(time: &Bound<'_, PyAny>) -> PyResult<SystemTime> {
    let seconds: f64 = match time.getattr_opt("timestamp")? {
        Some(timestamp) => timestamp.call0()?.extract()?,
        None => time.extract()?,
    };
    let since = std::time::Duration::try_from_secs_f64(seconds).ok();
    since.and_then(|since| SystemTime::UNIX_EPOCH.checked_add(since)).ok_or_else(|| {
        UsageError::new_err(format!(
            "a time is a datetime or seconds since 1970, and not {seconds}"
        ))
    })
}
