//! Write coalescing, for a publisher that divides a stream at full speed among many subscribers.
//!
//! Each full chunk of the history gives every subscriber a small batch, and each write wakes two threads at
//! the other end. Waking them costs more than the messages do, so small batches wait here for a few more.
//!
//! A recorder's batches also wait here at low rates, so that writing them does not delay the live subscribers.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use fanwire_node_proto::protocol::{BATCH, ConnId};
use foldhash::HashMap;

/// A connection is written to as soon as it has this many bytes.
const WRITE_BYTES: usize = BATCH / 2;
/// Held bytes are written soon after they have waited this long.
pub(super) const LONGEST_DELAY: Duration = Duration::from_millis(2);
/// The capacity of the buffers that are kept for later batches, over all connections.
const KEPT_BYTES: usize = 16 * BATCH;
/// So many of the newest patient connections are remembered.
const MAX_PATIENT: usize = 16;

#[derive(Debug, Default)]
pub(super) struct Coalescer {
    /// Whether short writes are held back now.
    pub(super) is_on: bool,
    /// Whether those to patient subscribers are held back now.
    pub(super) spares_patient: bool,
    patient: VecDeque<ConnId>,
    held: HashMap<ConnId, Vec<u8>>,
    /// When the oldest held bytes arrived.
    since: Option<Instant>,
}

impl Coalescer {
    /// Passes the frames to `write`, or holds them for later. A connection's frames stay in order.
    pub(super) fn send(
        &mut self,
        conn: ConnId,
        frames: &[u8],
        mut write: impl FnMut(ConnId, &[u8]),
    ) {
        let is_behind_others =
            self.since.is_some() && self.held.get(&conn).is_some_and(|held| !held.is_empty());
        let is_on = self.is_on || (self.spares_patient && self.patient.contains(&conn));
        if !is_behind_others && (!is_on || frames.len() >= WRITE_BYTES) {
            return write(conn, frames);
        }
        self.since.get_or_insert_with(Instant::now);
        let held = self.held.entry(conn).or_default();
        held.extend_from_slice(frames);
        if held.len() >= WRITE_BYTES || !is_on {
            write(conn, held);
            held.clear();
        }
    }

    /// Passes what is held for one connection to `write`.
    pub(super) fn write_held_for(&mut self, conn: ConnId, mut write: impl FnMut(ConnId, &[u8])) {
        if let Some(held) = self.held.get_mut(&conn).filter(|held| !held.is_empty()) {
            write(conn, held);
            held.clear();
        }
    }

    pub(super) fn on_patient(&mut self, conn: ConnId) {
        self.patient.push_front(conn);
        self.patient.truncate(MAX_PATIENT);
    }

    pub(super) fn may_hold_any(&self) -> bool {
        self.since.is_some()
    }

    pub(super) fn is_overdue(&self) -> bool {
        self.since.is_some_and(|since| since.elapsed() >= LONGEST_DELAY)
    }

    /// Passes all held bytes to `write`.
    pub(super) fn write_held(&mut self, mut write: impl FnMut(ConnId, &[u8])) {
        if self.since.take().is_none() {
            return;
        }
        let mut kept = 0;
        self.held.retain(|&conn, held| {
            let is_in_use = !held.is_empty();
            if is_in_use {
                write(conn, held);
                held.clear();
            }
            kept += held.capacity();
            is_in_use && kept <= KEPT_BYTES
        });
    }
}
