//! The topics and the times of the messages that have last left the log, without their values. They
//! give the exact loss of a subscription that reaches its publisher too late for its first
//! messages.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::log::Stamp;
use crate::encoding::{ID_BITS, TopicId};

/// It holds at least a million messages in bursts, and 200,000 that were published one by one.
const SIZE: usize = 4 << 20;
const COUNT_BITS: u32 = 32 - ID_BITS;
const MAX_COUNT: u32 = (1 << COUNT_BITS) - 1;

#[derive(Debug, Default)]
pub(super) struct Trail {
    /// Neighbouring messages of one topic: the topic's index, and their number.
    runs: VecDeque<u32>,
    /// Each stretch's stamp, and how many runs it has.
    stretches: VecDeque<(Stamp, usize)>,
    /// The runs of the stretch that is being added.
    open: Vec<u32>,
    /// The stamp of the last stretch that it no longer has.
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

    /// Whether it has every message that has left the log and was sealed at `since` or later.
    pub(super) fn covers(&self, since: Stamp) -> bool {
        self.forgotten.is_none_or(|forgotten| forgotten < since)
    }

    /// Adds to each topic's count its messages that were sealed at its stamp or later.
    pub(super) fn count(&self, topics: &mut HashMap<TopicId, (Stamp, u64)>) {
        let Some(earliest) = topics.values().map(|&(since, _)| since).min() else { return };
        let mut runs = self.runs.iter().rev();
        for &(stamp, len) in self.stretches.iter().rev().take_while(|it| it.0 >= earliest) {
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
