//! Keeps the latest deltas of a record, for the nodes that have a recent version of it.

use std::collections::VecDeque;

use super::Record;
use super::packet::PAYLOAD;
use super::record::MAX_RECORD;

/// The latest deltas of one record.
#[derive(Debug, Default)]
pub struct Journal {
    /// Each delta starts from the version that the previous one leads to.
    deltas: VecDeque<Delta>,
    size: usize,
}

#[derive(Debug)]
struct Delta {
    from: u64,
    to: u64,
    bytes: Box<[u8]>,
}

impl Journal {
    /// Adds the delta that leads `from` one version `to` the version of `record`. The oldest deltas
    /// are dropped once all together are twice as long as the record. A record that fits in a
    /// packet keeps none.
    pub fn add(&mut self, (from, to): (u64, u64), bytes: &[u8], record: &Record) {
        self.size += bytes.len();
        self.deltas.push_back(Delta { from, to, bytes: bytes.into() });
        let twice = 2 * record.size();
        let limit = if twice > PAYLOAD { twice } else { 0 };
        while self.size > limit.min(MAX_RECORD)
            && let Some(oldest) = self.deltas.pop_front()
        {
            self.size -= oldest.bytes.len();
        }
    }

    /// Returns the deltas that lead `from` one version `to` a later one, if the journal has them
    /// all.
    pub fn between(&self, from: u64, to: u64) -> Option<Vec<u8>> {
        let first = self.deltas.partition_point(|delta| delta.to <= from);
        let last = self.deltas.binary_search_by_key(&to, |delta| delta.to).ok()?;
        if from == 0 || first > last || self.deltas[first].from > from {
            return None;
        }
        Some(self.deltas.range(first..=last).flat_map(|delta| &delta.bytes).copied().collect())
    }

    /// Returns the earliest version from which the deltas have at most `size` bytes together.
    pub fn earliest_within(&self, size: usize) -> Option<u64> {
        let mut sum = 0;
        let fitting = self.deltas.iter().rev().take_while(|delta| {
            sum += delta.bytes.len();
            sum <= size
        });
        fitting.last().map(|delta| delta.from)
    }
}
