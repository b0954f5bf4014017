//! Received bytes as a `memoryview`, with no copy.

#![allow(unsafe_code)]

use std::ffi::c_int;

use fanwire::{OwnedMessage, TopicMessage};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyMemoryView;

/// The memory behind a view.
#[pyclass(frozen, module = "fanwire._core")]
#[derive(Debug)]
struct Memory(Owner);

#[derive(Debug)]
pub(crate) enum Owner {
    /// A message, and which of its parts.
    Part(OwnedMessage, usize),
    Value(TopicMessage),
}

pub(crate) fn view(py: Python<'_>, owner: Owner) -> PyResult<Bound<'_, PyAny>> {
    PyMemoryView::from(Bound::new(py, Memory(owner))?.as_any()).map(Bound::into_any)
}

#[pymethods]
impl Memory {
    /// # Safety
    ///
    /// Only Python calls this, with a `view` to fill in.
    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let bytes = match &this.get().0 {
            Owner::Part(message, index) => message.part(*index).unwrap_or_default(),
            Owner::Value(message) => message.value(),
        };
        let (start, len) = (bytes.as_ptr().cast_mut().cast(), bytes.len() as isize);
        // SAFETY: the view is read-only and takes a reference to `this`, whose bytes never move or change.
        match unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), start, len, 1, flags) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}
