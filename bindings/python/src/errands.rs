//! What Fanwire's threads leave for one of Python's: log records, and buffers to release.

use std::fmt::{self, Write};
use std::mem;
use std::sync::{Mutex, MutexGuard, PoisonError};

use fanwire_sys::process::PerProcess;
use pyo3::prelude::*;
use tracing_core::field::Field;
use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Event, Level, Metadata, Subscriber};

use crate::bell::Bell;
use crate::green::Hub;

/// Further records are only counted.
const MAX_RECORDS: usize = 4096;
const WARNING: u8 = 30;

static DESK: PerProcess<Desk> = PerProcess::new();

#[derive(Default)]
struct Desk {
    errands: Mutex<Errands>,
    filled: Bell,
}

#[derive(Default)]
struct Errands {
    /// Each with its level in `logging`.
    records: Vec<(u8, String)>,
    missed: u64,
    buffers: Vec<Box<dyn Send>>,
}

impl Desk {
    fn lock(&self) -> MutexGuard<'_, Errands> {
        self.errands.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns whether there is nothing to do. The bell then rings when there is.
    fn arm_if_empty(&self) -> bool {
        self.filled.arm();
        let errands = self.lock();
        errands.records.is_empty() && errands.buffers.is_empty()
    }

    fn leave(&self, add: impl FnOnce(&mut Errands)) {
        add(&mut self.lock());
        self.filled.ring();
    }
}

/// Any thread can call this.
pub(crate) fn release(buffer: impl Send + 'static) {
    DESK.get().leave(|errands| errands.buffers.push(Box::new(buffer)));
}

/// Releases the buffers that have been sent, and returns the new log records. It may first `wait` for either.
#[pyfunction]
pub(crate) fn take_errands(py: Python<'_>, wait: bool) -> PyResult<Vec<(u8, String)>> {
    let desk = DESK.get();
    while wait && desk.arm_if_empty() {
        match Hub::current(py)? {
            Some(hub) => hub.wait_in_background(desk.filled.clone())?,
            None => desk.filled.wait(py, None)?,
        }
    }
    let Errands { mut records, missed, buffers } = mem::take(&mut *desk.lock());
    // This can run any Python code, so the desk is free by now.
    drop(buffers);
    records.extend((missed > 0).then(|| (WARNING, format!("{missed} log records were missed"))));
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
            Level::ERROR => 40,
            Level::WARN => WARNING,
            Level::INFO => 20,
            _ => 10,
        };
        DESK.get().leave(|errands| match errands.records.len() {
            MAX_RECORDS => errands.missed += 1,
            _ => errands.records.push((level, text)),
        });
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
