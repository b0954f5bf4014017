//! Fewer and longer writes, while a publisher at full speed divides its stream among many subscribers.
//!
//! Each full chunk of the history gives every subscriber a small batch, and each write wakes two threads at
//! the other end. Waking costs more than the messages do, so such batches wait here for a few more.

use std::time::{Duration, Instant};

use fanwire_node_proto::protocol::{BATCH, ConnId};
use foldhash::HashMap;

/// So much for one connection is worth a write.
const ENOUGH: usize = BATCH / 2;
/// Nothing waits for much longer than this.
pub(super) const LONGEST: Duration = Duration::from_millis(2);
/// The memory that is kept for the next batches.
const KEPT_BYTES: usize = 16 * BATCH;

#[derive(Debug, Default)]
pub(super) struct Gathering {
    /// Whether short writes are held back now.
    pub(super) is_on: bool,
    held: HashMap<ConnId, Vec<u8>>,
    /// When the first of those came.
    since: Option<Instant>,
}

impl Gathering {
    /// Has `write` send the frames now or later, and in order.
    pub(super) fn send(
        &mut self,
        conn: ConnId,
        frames: &[u8],
        mut write: impl FnMut(ConnId, &[u8]),
    ) {
        let is_behind_others =
            self.since.is_some() && self.held.get(&conn).is_some_and(|it| !it.is_empty());
        if !is_behind_others && (!self.is_on || frames.len() >= ENOUGH) {
            return write(conn, frames);
        }
        self.since.get_or_insert_with(Instant::now);
        let held = self.held.entry(conn).or_default();
        held.extend_from_slice(frames);
        if held.len() >= ENOUGH || !self.is_on {
            write(conn, held);
            held.clear();
        }
    }

    pub(super) fn is_overdue(&self) -> bool {
        self.since.is_some_and(|since| since.elapsed() >= LONGEST)
    }

    /// Has `write` send all that waits.
    pub(super) fn release(&mut self, mut write: impl FnMut(ConnId, &[u8])) {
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
