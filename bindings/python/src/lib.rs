//! `fanwire._core`: the calls that are made for each message, and all that needs Rust.
//!
//! The classes that programs use are in `bindings/python/fanwire`, and derive from these. No thread but Python's
//! own ever takes the GIL: whatever the others have for Python waits in `deferred`.

#[macro_use]
mod receiving;

mod deferred;
mod errors;
mod green;
mod guarded;
mod handle;
mod headers;
mod keys;
mod loan;
mod message;
mod metrics;
mod monitor;
mod names;
mod node;
mod options;
mod parts;
mod position;
mod readiness;
mod receiver;
mod recording;
mod records;
mod request;
mod sending;
mod server;
mod service;
mod sockets;
mod views;

use pyo3::prelude::*;

/// The native part of Fanwire.
#[pymodule(gil_used = true)]
mod _core {
    #[pymodule_export]
    use crate::deferred::take_deferred;
    #[pymodule_export]
    use crate::green::expect_green_threads;
    #[pymodule_export]
    use crate::handle::TopicHandle;
    #[pymodule_export]
    use crate::keys::{generate_curve_key, generate_key};
    #[pymodule_export]
    use crate::loan::Loan;
    #[pymodule_export]
    use crate::message::Message;
    #[pymodule_export]
    use crate::metrics::metrics;
    #[pymodule_export]
    use crate::monitor::Monitor;
    #[pymodule_export]
    use crate::node::Node;
    #[pymodule_export]
    use crate::options::option_keywords;
    #[pymodule_export]
    use crate::position::Position;
    #[pymodule_export]
    use crate::readiness::{Readiness, ReadinessSet};
    #[pymodule_export]
    use crate::receiver::Receiver;
    #[pymodule_export]
    use crate::recording::{RecordedMessage, RecordingReader};
    #[pymodule_export]
    use crate::request::Call;
    #[pymodule_export]
    use crate::server::{Request, Server};
    #[pymodule_export]
    use crate::service::Service;
    #[pymodule_export]
    use crate::sockets::{Publisher, Subscriber};
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(_module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        crate::deferred::capture_logs();
        Ok(())
    }
}
