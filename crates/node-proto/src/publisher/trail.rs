//! The trail has the topics and the stamps of the messages that left the log last, without their
//! values.
//!
//! It gives the exact loss of a subscription that reaches its publisher too late for its first
//! messages.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::log::Stamp;
use crate::encoding::{ID_BITS, TopicId};

/// The trail's size in bytes. That holds at least a million messages that came in bursts, or
/// 200,000 that were published one by one.
const SIZE: usize = 4 << 20;
const COUNT_BITS: u32 = 32 - ID_BITS;
const MAX_COUNT: u32 = (1 << COUNT_BITS) - 1;

#[derive(Debug, Default)]
pub(super) struct Trail {
    /// Each run stands for consecutive messages of one topic, and packs the topic's index and their
    /// number.
    runs: VecDeque<u32>,
    /// Each stretch's stamp, and how many runs it has.
    stretches: VecDeque<(Stamp, usize)>,
    /// The runs of the stretch that is being added.
    open: Vec<u32>,
    /// The stamp of the last stretch that has been dropped from the trail.
    forgotten: Option<Stamp>,
}

impl Trail {
    #[inline]
    pub(super) fn add(&mut self, topic: TopicId, messages: u32) {
        self.open.push(topic << COUNT_BITS | messages);
    }

    pub(super) fn end_stretch(&mut self, stamp: Stamp) {
        while 4 * (self.runs.len() + self.open.len()) + 16 * (self.stretches.len() + 1) > SIZE
            && let Some((stamp, runs)) = self.stretches.pop_front()
        {
            self.runs.drain(..runs);
            self.forgotten = Some(stamp);
        }
        self.stretches.push_back((stamp, self.open.len()));
        self.runs.extend(&self.open);
        self.open.clear();
    }

    /// Whether the trail has every message that has left the log and was sealed at `since` or
    /// later.
    pub(super) fn covers(&self, since: Stamp) -> bool {
        self.forgotten.is_none_or(|forgotten| forgotten < since)
    }

    /// For each topic in the map, adds to its count the messages that were sealed at its stamp or
    /// later.
    pub(super) fn count(&self, topics: &mut HashMap<TopicId, (Stamp, u64)>) {
        let Some(earliest) = topics.values().map(|&(since, _)| since).min() else { return };
        let mut runs = self.runs.iter().rev();
        for &(stamp, len) in
            self.stretches.iter().rev().take_while(|&&(stamp, _)| stamp >= earliest)
        {
            for run in runs.by_ref().take(len) {
                if let Some((since, count)) = topics.get_mut(&(run >> COUNT_BITS))
                    && *since <= stamp
                {
                    *count += u64::from(run & MAX_COUNT);
                }
            }
        }
    }
}
