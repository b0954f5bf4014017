//! The kept values that wait in a queue. They are read before all other messages, and none is
//! dropped.

use std::collections::BTreeMap;

use compact_str::CompactString;

use super::Block;
use super::chain::{Chain, Spares};
use crate::TopicFilter;
use crate::topic::matching_entries;

/// The values of one topic stay in the order of their arrival, whoever published them, so the
/// newest is last.
#[derive(Debug, Default)]
pub(super) struct Snapshot {
    /// The values that have been sorted by topic. They are older than all `arrivals`.
    sorted: BTreeMap<CompactString, Block>,
    sorted_cost: usize,
    sorted_messages: usize,
    arrivals: Chain,
}

impl Snapshot {
    pub(super) fn cost(&self) -> usize {
        self.sorted_cost + self.arrivals.cost()
    }

    pub(super) fn messages(&self) -> usize {
        self.sorted_messages + self.arrivals.messages()
    }

    pub(super) fn push(&mut self, block: &mut Block, spares: &mut Spares) {
        if !block.is_empty() {
            self.arrivals.push(block, spares);
        }
    }

    /// Puts back entries that a reader has taken and not read.
    pub(super) fn push_front(&mut self, mut block: Block) {
        while let Some((_, mut first)) = self.sorted.pop_first() {
            block.append(&mut first);
        }
        self.sorted_cost = 0;
        self.sorted_messages = 0;
        self.arrivals.push_front(block);
    }

    /// Fills the empty block `into` with up to `most` entries, or else with all of one topic.
    pub(super) fn take(&mut self, into: &mut Block, most: usize, spares: &mut Spares) {
        match self.sorted.pop_first() {
            Some((_, block)) => self.move_out(block, into),
            None => self.arrivals.take(into, most, spares),
        }
    }

    /// Moves out the topics that `filter` matches and that are `chosen`.
    pub(super) fn extract(
        &mut self,
        filter: &TopicFilter,
        chosen: impl Fn(&str) -> bool,
        into: &mut Block,
    ) {
        let mut sort = |block: &mut Block| {
            while let Some((_, topic)) = block.peek() {
                let to = self.sorted.entry(topic.into()).or_default();
                let before = (to.cost(), to.messages());
                block.move_to(to, block.next_run().0);
                self.sorted_cost += to.cost() - before.0;
                self.sorted_messages += to.messages() - before.1;
            }
        };
        while self.arrivals.read(&mut sort).is_some() {}
        let topics = matching_entries(&self.sorted, filter).map(|(topic, _)| topic);
        for topic in Vec::from_iter(topics.filter(|topic| chosen(topic)).cloned()) {
            if let Some(block) = self.sorted.remove(&topic) {
                self.move_out(block, into);
            }
        }
    }

    fn move_out(&mut self, mut block: Block, into: &mut Block) {
        self.sorted_cost -= block.cost();
        self.sorted_messages -= block.messages();
        into.append(&mut block);
    }
}
