//! What Python gives to be sent: `bytes`, `str`, a loan or any buffer.

#![allow(unsafe_code)]

use fanwire::{Bytes, Headers};
use pyo3::buffer::PyUntypedBuffer;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::{PyBytes, PyList, PyMemoryView, PyString, PyTuple};
use smallvec::SmallVec;

use crate::deferred;
use crate::errors::wrong_type;
use crate::loan::Loan;

/// Up to this size a message is copied while the GIL is held, and borrowing it would not pay.
pub(crate) const SMALL: usize = 64 * 1024;

pub(crate) type Parts = SmallVec<[Part; 2]>;

/// One part of a message. It must be dropped on one of Python's threads.
#[derive(Debug)]
pub(crate) enum Part {
    Bytes(PyBackedBytes),
    Text(PyBackedStr),
    /// The buffer is contiguous and not empty.
    Buffer(PyUntypedBuffer),
    Loan(Bytes),
}

/// A part that any thread can drop.
struct Lent(Option<Witnessed>);

/// A part, and an object that is to live as long.
type Witnessed = (Part, Option<Py<PyAny>>);

impl Part {
    #[inline]
    pub(crate) fn of(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        if let Ok(bytes) = object.cast::<PyBytes>() {
            return Ok(Self::Bytes(bytes.clone().into()));
        }
        match object.cast::<PyString>() {
            Ok(text) => text.clone().try_into().map(Self::Text),
            Err(_) => Self::of_buffer(object),
        }
    }

    /// The parts of a tuple or a list, or else a single one.
    #[inline]
    pub(crate) fn all_of(message: &Bound<'_, PyAny>) -> PyResult<Parts> {
        if let Ok(tuple) = message.cast::<PyTuple>() {
            return tuple.iter_borrowed().map(|part| Self::of(&part)).collect();
        }
        match message.cast::<PyList>() {
            Ok(list) => list.iter().map(|part| Self::of(&part)).collect(),
            Err(_) => Ok(Parts::from_iter([Self::of(message)?])),
        }
    }

    /// Lends a large part to the writer, which releases it and the `witness` once it is written. A small part is copied.
    pub(crate) fn lend(self, witness: Option<Py<PyAny>>) -> Bytes {
        if self.as_ref().len() > SMALL {
            Bytes::from_owner(Lent(Some((self, witness))))
        } else {
            Bytes::copy_from_slice(self.as_ref())
        }
    }

    fn of_buffer(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        if let Ok(loan) = object.cast::<Loan>() {
            return loan.get().freeze(&Headers::new()).map(Self::Loan);
        }
        let view = PyMemoryView::from(object).map_err(|error| {
            if !error.is_instance_of::<PyTypeError>(object.py()) {
                return error;
            }
            wrong_type("a part is bytes, str or a buffer", object)
        })?;
        match PyUntypedBuffer::get(&view) {
            Ok(buffer) if buffer.format() == c"O" => {
                Err(PyTypeError::new_err("this buffer holds Python objects, and not their bytes"))
            }
            Ok(buffer) if buffer.is_c_contiguous() && buffer.len_bytes() > 0 => {
                Ok(Self::Buffer(buffer))
            }
            _ => Self::of(&view.call_method0("tobytes")?),
        }
    }
}

impl AsRef<[u8]> for Part {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Text(text) => text.as_bytes(),
            Self::Loan(bytes) => bytes,
            // SAFETY: an exporter keeps a contiguous buffer's bytes in place until it is released, which is
            // when this is dropped. As with Python's own sockets, a program must not change them meanwhile;
            // they are only ever copied, so one that does sends a mixture.
            Self::Buffer(buffer) => unsafe {
                std::slice::from_raw_parts(buffer.buf_ptr().cast(), buffer.len_bytes())
            },
        }
    }
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        self.0.as_ref().map_or(&[], |(part, _)| part.as_ref())
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if let Some(part) = self.0.take() {
            deferred::release(part);
        }
    }
}
