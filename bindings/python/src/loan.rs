//! A buffer that a publisher has lent, which Python fills through the buffer protocol.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::{Mutex, MutexGuard, PoisonError};

use fanwire::{Bytes, Headers, freeze_with_headers};
use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;

/// A buffer to be filled and sent without a copy. `memoryview` and `numpy.frombuffer` can wrap it.
///
/// It can be sent once all such views are gone, and is read-only from then on.
#[pyclass(frozen, module = "fanwire._core")]
#[derive(Debug)]
pub(crate) struct Loan(Mutex<State>);

/// The buffer lives as long as the Python object does.
#[derive(Debug)]
struct State {
    /// The buffer before it is sent.
    writable: Option<fanwire::Loan>,
    writable_views: usize,
    /// The buffer after that.
    frozen: Bytes,
}

impl Loan {
    pub(crate) fn new(loan: fanwire::Loan) -> Self {
        Self(Mutex::new(State { writable: Some(loan), writable_views: 0, frozen: Bytes::new() }))
    }

    /// Ends the writing, unless a view could still change the bytes. They are going to be sent with these `headers`.
    pub(crate) fn freeze(&self, headers: &Headers) -> PyResult<Bytes> {
        let mut state = self.lock();
        if state.writable_views > 0 {
            return Err(PyBufferError::new_err(
                "a loan cannot be sent while it can be written: delete its arrays and release its memoryviews first",
            ));
        }
        if let Some(loan) = state.writable.take() {
            state.frozen = freeze_with_headers(loan, headers);
        }
        Ok(state.frozen.clone())
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Loan {
    fn __len__(&self) -> usize {
        let state = self.lock();
        state.writable.as_ref().map_or(state.frozen.len(), |loan| loan.len())
    }

    /// # Safety
    ///
    /// Only Python calls this, with a `view` to fill in.
    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let mut guard = this.get().lock();
        let state = &mut *guard;
        let (start, len, is_writable) = match &mut state.writable {
            Some(loan) => (loan.as_mut_ptr(), loan.len(), true),
            None => (state.frozen.as_ptr().cast_mut(), state.frozen.len(), false),
        };
        state.writable_views += usize::from(is_writable);
        // Raising an exception can run Python code. Only a request to write a frozen loan fails.
        drop(guard);
        // SAFETY: the view takes a reference to `this`, which owns the bytes. Rust does not read them while a writable
        // view is counted.
        match unsafe {
            ffi::PyBuffer_FillInfo(
                view,
                this.as_ptr(),
                start.cast(),
                len as isize,
                (!is_writable).into(),
                flags,
            )
        } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }

    /// # Safety
    ///
    /// Only Python calls this, once for each view.
    unsafe fn __releasebuffer__(&self, _view: *mut ffi::Py_buffer) {
        let mut state = self.lock();
        state.writable_views -= usize::from(state.writable.is_some());
    }
}
