//! The messages that wait for a reader that is behind, sorted by publisher and topic. The topics
//! take turns to be read. When there is no room, the topic that holds the most loses its oldest
//! messages.

use std::mem;

use compact_str::CompactString;
use foldhash::HashMap;
use slab::Slab;

use super::chain::Chain;
use super::{Block, Loss};
use crate::fair_share::{RoundRobin, fair_share};
use crate::spool::LargeSizes;
use crate::{NodeId, TopicFilter};

/// This many topics cost a queue nothing besides their entries. Beyond that, the losses of topics
/// that have no message left are merged into one gap for each publisher.
const FREE_TOPICS: usize = 65_536;
const TOPIC_COST: usize = 512;

#[derive(Debug, Default)]
pub(super) struct Backlog {
    topics: Slab<Topic>,
    index: HashMap<NodeId, HashMap<CompactString, usize>>,
    /// The order in which the topics are read. Each topic is here once.
    turns: RoundRobin<usize>,
    cost: usize,
    messages: usize,
    /// The number of messages that have been dropped since the queue last reset this count.
    pub(super) dropped: u64,
}

#[derive(Debug)]
struct Topic {
    publisher: NodeId,
    name: CompactString,
    /// The messages that are missing before the entries.
    loss: Loss,
    entries: Chain,
}

impl Backlog {
    pub(super) fn is_empty(&self) -> bool {
        self.topics.is_empty()
    }

    pub(super) fn cost(&self) -> usize {
        self.cost + self.topics.len().saturating_sub(FREE_TOPICS) * TOPIC_COST
    }

    pub(super) fn messages(&self) -> usize {
        self.messages
    }

    /// Moves all entries of `block` to their topics.
    pub(super) fn sort_in(&mut self, block: &mut Block) {
        while self.sort_in_run(block).is_some() {}
    }

    /// Like [`Self::sort_in`], but each message replaces the waiting messages of its topic.
    pub(super) fn conflate(&mut self, block: &mut Block, large: &mut LargeSizes) {
        while let Some(key) = self.sort_in_run(block) {
            self.shorten(key, 0, 1, large);
        }
    }

    /// Moves up to `most` entries to `into`, from the topics whose turn it is.
    pub(super) fn take(&mut self, into: &mut Block, most: usize) {
        let mut left = most;
        let quantum = (most / self.turns.len().max(1)).max(1);
        while left > 0
            && let Some(key) = self.turns.pop()
        {
            let moved = self.move_out(key, into, quantum.min(left));
            left -= moved;
            self.turns.charge(moved);
            if self.topics[key].entries.front().is_some() {
                self.turns.requeue(key);
            } else {
                self.remove(key);
            }
        }
    }

    /// Moves out the topics that `filter` matches and that are `chosen`.
    pub(super) fn extract(
        &mut self,
        filter: &TopicFilter,
        chosen: impl Fn(&str) -> bool,
        into: &mut Block,
    ) {
        let keys: Vec<_> = if !filter.is_exact() {
            let wanted = self.topics.iter().filter(|(_, topic)| filter.matches(&topic.name));
            wanted.map(|(key, _)| key).collect()
        } else {
            self.index.values().filter_map(|keys| keys.get(filter.as_str()).copied()).collect()
        };
        for key in keys {
            if chosen(&self.topics[key].name) {
                self.move_out(key, into, usize::MAX);
            }
        }
    }

    /// Drops the oldest messages of the topics that hold the most, until the rest fits in `size`. A
    /// topic's newest message is dropped only if nothing else helps, and the queue's last message
    /// is never dropped.
    pub(super) fn trim(&mut self, size: usize, large: &mut LargeSizes) {
        let keys = Vec::from_iter(self.turns.iter().copied());
        // Dropping a little more than is needed makes it rarer that every topic has to be looked
        // at.
        let room = |large: &LargeSizes| size - size / 8 + large.allowance(0);
        let mut before = usize::MAX;
        while self.cost() > size + large.allowance(0) && self.cost < before {
            before = self.cost;
            let mut demands =
                Vec::from_iter(keys.iter().map(|&key| self.topics[key].entries.cost()));
            let (share, _) = fair_share(&mut demands, room(large));
            for &key in keys.iter() {
                self.shorten(key, share, 1, large);
            }
        }
        if self.cost() > size + large.allowance(0) {
            let mut surplus = keys.len().saturating_sub(FREE_TOPICS);
            for &key in &keys {
                if self.messages > 1 && (self.cost + surplus * TOPIC_COST > room(large)) {
                    self.shorten(key, 0, 0, large);
                    surplus = surplus.saturating_sub(1);
                }
            }
            self.coarsen(&keys);
        }
    }

    /// Moves the block's next run to its topic, and returns that topic.
    fn sort_in_run(&mut self, block: &mut Block) -> Option<usize> {
        let (publisher, name) = block.peek()?;
        let key = self.topic(publisher, name);
        let Topic { entries, loss, .. } = &mut self.topics[key];
        let (count, is_gap) = block.next_run();
        if is_gap && entries.front().is_none() {
            loss.add(block.skip().0);
            return Some(key);
        }
        let cost = entries.cost();
        let messages = entries.messages();
        entries.write(|back| block.move_to(back, count));
        self.cost += entries.cost() - cost;
        self.messages += entries.messages() - messages;
        Some(key)
    }

    fn topic(&mut self, publisher: NodeId, name: &str) -> usize {
        let keys = self.index.entry(publisher).or_default();
        if let Some(&key) = keys.get(name) {
            return key;
        }
        let key = self.topics.insert(Topic {
            publisher,
            name: name.into(),
            loss: Default::default(),
            entries: Default::default(),
        });
        keys.insert(name.into(), key);
        self.turns.add(key);
        key
    }

    fn move_out(&mut self, key: usize, into: &mut Block, most: usize) -> usize {
        let Topic { publisher, name, loss, entries } = &mut self.topics[key];
        let cost = entries.cost();
        let messages = entries.messages();
        let mut moved = 0;
        if !loss.is_none() {
            into.push_gap(*publisher, name, mem::take(loss));
            moved = 1;
        }
        while moved < most
            && let Some(count) = entries.read(|front| front.move_to(into, most - moved))
        {
            moved += count;
        }
        self.cost -= cost - entries.cost();
        self.messages -= messages - entries.messages();
        moved
    }

    /// Drops a topic's oldest entries until it holds at most `share` bytes, but keeps its `spared`
    /// newest messages.
    fn shorten(&mut self, key: usize, share: usize, spared: usize, large: &mut LargeSizes) {
        let Topic { loss, entries, .. } = &mut self.topics[key];
        let cost = entries.cost();
        let messages = entries.messages();
        let may_go = |entries: &Chain| {
            entries.messages() > spared || entries.front().is_some_and(|front| front.next_run().1)
        };
        while entries.cost() > share && may_go(entries) {
            let Some((missing, size)) = entries.read(Block::skip) else { break };
            loss.add(missing);
            if let Some(size) = size {
                large.remove(size);
            }
        }
        self.cost -= cost - entries.cost();
        self.messages -= messages - entries.messages();
        self.dropped += (messages - entries.messages()) as u64;
    }

    /// Merges the losses of topics that have no entries, until there are few enough topics.
    fn coarsen(&mut self, keys: &[usize]) {
        let mut merged = HashMap::<NodeId, Loss>::default();
        for &key in keys {
            let topic = &self.topics[key];
            if self.topics.len() > FREE_TOPICS && topic.entries.front().is_none() {
                merged.entry(topic.publisher).or_default().add(topic.loss);
                self.remove(key);
            }
        }
        self.turns.retain(|&key| self.topics.contains(key));
        for (publisher, loss) in merged {
            let key = self.topic(publisher, "");
            self.topics[key].loss.add(Loss { until: None, is_end: false, ..loss });
        }
    }

    fn remove(&mut self, key: usize) {
        let Topic { publisher, name, .. } = self.topics.remove(key);
        let keys = self.index.get_mut(&publisher).expect("every topic is in the index");
        keys.remove(&name);
        if keys.is_empty() {
            self.index.remove(&publisher);
        }
    }
}
