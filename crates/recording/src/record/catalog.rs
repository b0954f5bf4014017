//! The list of a recording's files, which the writer keeps and the server reads.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use fanwire_node_proto::catch_up::Departures;

use crate::container::Span;
use crate::mapping::Channel;

/// What the threads of a recorder share. The lock is never held during I/O.
#[derive(Debug, Default)]
pub(super) struct Shared {
    catalog: Mutex<Catalog>,
    /// A receiver has reached the end of the recording, and waits for what is still in memory.
    pub(super) wants_flush: AtomicBool,
}

#[derive(Debug, Default)]
pub(super) struct Catalog {
    /// They are in the order of their numbers. The last one is open.
    pub(super) files: VecDeque<FileInfo>,
    /// The channels of the open file, whose identifiers count from 1.
    pub(super) channels: Vec<Arc<Channel>>,
    /// The chunks of the open file.
    pub(super) spans: Vec<Span>,
    /// Since when the recorder has had its present filters.
    pub(super) topics_since: u64,
    /// The last time at which no message was waiting to be written.
    pub(super) complete: Option<Instant>,
    /// The publishers that have gone since the server last told the receivers.
    pub(super) departures: Departures,
}

#[derive(Debug, Clone)]
pub(super) struct FileInfo {
    /// The first file of a recording has the number 1.
    pub(super) number: u64,
    pub(super) path: PathBuf,
    pub(super) bytes: u64,
    /// The latest log time of its messages, or else when it was last changed.
    pub(super) newest: u64,
    pub(super) gaps: u64,
}

impl Shared {
    pub(super) fn lock(&self) -> MutexGuard<'_, Catalog> {
        self.catalog.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Catalog {
    pub(super) fn next_number(&self) -> u64 {
        self.files.back().map_or(1, |last| last.number + 1)
    }
}
