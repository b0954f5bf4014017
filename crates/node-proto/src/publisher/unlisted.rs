//! Tracks the **unlisted** messages, whose subscribers no broker has named yet. A message is
//! unlisted because its topic is new, or because the node has no broker.

use std::collections::BTreeMap;

use super::history::History;
use crate::encoding::TopicKey;

#[derive(Debug, Default)]
pub(super) struct Unlisted {
    /// The number of the first unlisted message of each topic that has any.
    first: BTreeMap<TopicKey, u64>,
    /// The messages that left the history while there was no broker, not counting those of the
    /// topics in `first`.
    stranded: u64,
    /// While there is a broker, no dropped message counts as stranded.
    has_broker: bool,
    /// The unlisted messages that had already left the history when the last broker was lost.
    dropped_earlier: u64,
}

impl Unlisted {
    pub(super) fn is_empty(&self) -> bool {
        self.first.is_empty()
    }

    pub(super) fn first(&self, topic: TopicKey) -> Option<u64> {
        self.first.get(&topic).copied()
    }

    /// Marks a topic's messages as unlisted from now on.
    pub(super) fn add(&mut self, topic: TopicKey, history: &History) {
        self.first.entry(topic).or_insert(history.track(topic.id()).next);
    }

    pub(super) fn on_isolated(&mut self, history: &History) {
        self.has_broker = false;
        self.dropped_earlier = dropped(&self.first, history);
    }

    /// Notes that a broker has named the subscribers of the topics whose registration numbers are
    /// below `registrations`. Returns those topics.
    pub(super) fn on_listed(&mut self, registrations: u64, history: &History) -> Vec<TopicKey> {
        self.stranded = self.stranded(history);
        self.has_broker = true;
        self.dropped_earlier = 0;
        let later = self.first.split_off(&TopicKey::new(registrations, 0));
        std::mem::replace(&mut self.first, later).into_keys().collect()
    }

    /// Notes that a topic of this length is about to be forgotten.
    pub(super) fn forget(&mut self, topic: TopicKey, length: u64) {
        let first = self.first.remove(&topic).filter(|_| !self.has_broker);
        self.stranded += first.map_or(0, |first| length - first);
    }

    pub(super) fn messages(&self, history: &History) -> u64 {
        self.first.iter().map(|(topic, first)| history.track(topic.id()).next - first).sum()
    }

    /// Returns how many messages have left the history for lack of a broker, since the node
    /// started.
    pub(super) fn stranded(&self, history: &History) -> u64 {
        let dropped = if self.has_broker { 0 } else { dropped(&self.first, history) };
        (self.stranded + dropped).saturating_sub(self.dropped_earlier)
    }
}

fn dropped(first: &BTreeMap<TopicKey, u64>, history: &History) -> u64 {
    let dropped = |(topic, &first): (&TopicKey, _)| {
        history.track(topic.id()).first_held().saturating_sub(first)
    };
    first.iter().map(dropped).sum()
}
