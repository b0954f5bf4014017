//! Green threads. In a program that gevent or eventlet has patched, a wait must let the others run.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use pyo3::prelude::*;

static IS_PATCHED: AtomicBool = AtomicBool::new(false);

/// The scheduler of the calling green thread, from `fanwire._green`. Its calls switch to other green
/// threads, so their caller must hold no lock.
pub(crate) struct Hub<'py>(Bound<'py, PyAny>);

/// From now on, each wait first asks whether a green thread makes it.
#[pyfunction]
pub(crate) fn expect_green_threads() {
    IS_PATCHED.store(true, Ordering::Relaxed);
}

#[inline]
pub(crate) fn is_patched() -> bool {
    IS_PATCHED.load(Ordering::Relaxed)
}

impl<'py> Hub<'py> {
    /// Returns `None` if the caller is to block its whole thread.
    #[inline]
    pub(crate) fn current(py: Python<'py>) -> PyResult<Option<Self>> {
        if !is_patched() {
            return Ok(None);
        }
        let hub = py.import("fanwire._green")?.call_method0("current")?;
        Ok((!hub.is_none()).then_some(Self(hub)))
    }

    pub(crate) fn sleep(&self, time: Duration) -> PyResult<()> {
        self.0.call_method1("sleep", (time.as_secs_f64(),)).map(drop)
    }

    /// Waits until `readiness` signals, or for `timeout`.
    pub(crate) fn wait(
        &self,
        readiness: impl IntoPyObject<'py>,
        timeout: Option<Duration>,
    ) -> PyResult<()> {
        self.0
            .call_method1("wait", (readiness, timeout.as_ref().map(Duration::as_secs_f64)))
            .map(drop)
    }

    /// Waits until `readiness` signals, without counting as work that the program has left to do.
    pub(crate) fn wait_in_background(&self, readiness: impl IntoPyObject<'py>) -> PyResult<()> {
        self.0.call_method1("wait_in_background", (readiness,)).map(drop)
    }
}
