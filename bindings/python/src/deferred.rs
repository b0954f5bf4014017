//! Work that needs the GIL, which Fanwire's threads defer to one of Python's: logging, and releasing buffers.

use std::fmt::{self, Write};
use std::mem;
use std::sync::{Mutex, MutexGuard, PoisonError};

use fanwire_sys::process::PerProcess;
use pyo3::prelude::*;
use tracing_core::field::Field;
use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Event, Level, Metadata, Subscriber};

use crate::green::Hub;
use crate::readiness::Readiness;

/// The number of log records that can wait. Further records are only counted.
const MAX_RECORDS: usize = 4096;
// These are the levels of Python's `logging`.
pub(crate) const INFO: u8 = 20;
pub(crate) const WARNING: u8 = 30;
pub(crate) const ERROR: u8 = 40;

static QUEUE: PerProcess<Queue> = PerProcess::new();

#[derive(Default)]
struct Queue {
    work: Mutex<Work>,
    filled: Readiness,
}

#[derive(Default)]
struct Work {
    /// Each record's level in `logging`, and its text.
    records: Vec<(u8, String)>,
    missed: u64,
    buffers: Vec<Box<dyn Send>>,
}

impl Queue {
    fn lock(&self) -> MutexGuard<'_, Work> {
        self.work.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns whether there is no work. If so, `filled` signals when there is some.
    fn arm_if_empty(&self) -> bool {
        self.filled.arm();
        let work = self.lock();
        work.records.is_empty() && work.buffers.is_empty()
    }

    fn push(&self, add: impl FnOnce(&mut Work)) {
        add(&mut self.lock());
        self.filled.signal();
    }
}

/// Has one of Python's threads drop a buffer. Any thread can call this.
pub(crate) fn release(buffer: impl Send + 'static) {
    QUEUE.get().push(|work| work.buffers.push(Box::new(buffer)));
}

/// Has one of Python's threads log a record. Any thread can call this.
pub(crate) fn log(level: u8, text: String) {
    QUEUE.get().push(|work| match work.records.len() {
        MAX_RECORDS => work.missed += 1,
        _ => work.records.push((level, text)),
    });
}

/// Releases the buffers that have been sent, and returns the new log records. It may first `wait` for either.
#[pyfunction]
pub(crate) fn take_deferred(py: Python<'_>, wait: bool) -> PyResult<Vec<(u8, String)>> {
    let queue = QUEUE.get();
    while wait && queue.arm_if_empty() {
        match Hub::current(py)? {
            Some(hub) => hub.wait_in_background(queue.filled.clone())?,
            None => queue.filled.wait(py, None, None)?,
        }
    }
    let Work { mut records, missed, buffers } = mem::take(&mut *queue.lock());
    // Dropping a buffer can run any Python code, so the lock has been released by now.
    drop(buffers);
    if missed > 0 {
        records.push((WARNING, format!("{missed} log records were missed")));
    }
    Ok(records)
}

pub(crate) fn capture_logs() {
    // This module has a copy of `tracing` to itself, so only an earlier import of it can have come first.
    let _ = tracing_core::dispatcher::set_global_default(Logs.into());
}

struct Logs;

impl Subscriber for Logs {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && metadata.target().starts_with("fanwire")
    }

    fn event(&self, event: &Event<'_>) {
        let mut text = String::new();
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| _ = write!(text, "{value:?}"));
        let level = match *event.metadata().level() {
            Level::ERROR => ERROR,
            Level::WARN => WARNING,
            Level::INFO => INFO,
            _ => 10,
        };
        log(level, text);
    }

    // No span is enabled.
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
