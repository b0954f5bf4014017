//! Fanwire's errors as Python's exceptions.

use std::io;

use fanwire::Error;
use pyo3::exceptions::PyTypeError;
use pyo3::import_exception;
use pyo3::prelude::*;

import_exception!(fanwire.errors, UsageError);
import_exception!(fanwire.errors, Timeout);
import_exception!(fanwire.errors, NotRegistered);
import_exception!(fanwire.errors, NotSubscribed);
import_exception!(fanwire.errors, ClosedError);
import_exception!(fanwire.errors, ForkedError);
import_exception!(fanwire.errors, Unavailable);
import_exception!(fanwire.errors, NoServer);
import_exception!(fanwire.errors, HandlerError);
import_exception!(fanwire.errors, ServerGone);

#[cold]
pub(crate) fn raise(error: impl Into<Error>) -> PyErr {
    let error = error.into();
    let text = error.to_string();
    match error {
        Error::Timeout | Error::Full => Timeout::new_err(text),
        Error::NotSubscribed => NotSubscribed::new_err(text),
        Error::NotRegistered(_) => NotRegistered::new_err(text),
        Error::NoServer(_) => NoServer::new_err(text),
        Error::Handler(text) => HandlerError::new_err(text),
        Error::ServerGone => ServerGone::new_err(text),
        Error::Closed => ClosedError::new_err("it is closed"),
        Error::Forked => ForkedError::new_err(
            "it belongs to the parent process; make a new socket or node after fork",
        ),
        Error::Unavailable { cause, .. } | Error::System(cause) => match errno(&cause) {
            Some(errno) => Unavailable::new_err((errno, text)),
            None => Unavailable::new_err(text),
        },
        _ => UsageError::new_err(text),
    }
}

#[cold]
pub(crate) fn wrong_type(rule: &str, given: &Bound<'_, PyAny>) -> PyErr {
    let kind = given.get_type().name().map(|name| name.to_string()).unwrap_or_default();
    PyTypeError::new_err(format!("{rule}, and not {kind}"))
}

/// An error that has been given a longer explanation has lost its number, so that is found again by its kind.
fn errno(error: &io::Error) -> Option<i32> {
    let is_alike = |&errno: &i32| io::Error::from_raw_os_error(errno).kind() == error.kind();
    error.raw_os_error().or_else(|| (1..=133).find(is_alike))
}
