//! The messages of which no broker has said who wants them, because their topic is new or the node
//! has no broker.

use std::collections::BTreeMap;

use super::history::History;
use crate::encoding::TopicKey;

#[derive(Debug, Default)]
pub(super) struct Unlisted {
    /// For each such topic, the first such message.
    first: BTreeMap<TopicKey, u64>,
    /// Those that have left the history while there was no broker, apart from what `first` tells.
    stranded: u64,
    /// If there is a broker, nothing is stranded. Otherwise this many had left the history before
    /// it went.
    has_broker: bool,
    dropped_earlier: u64,
}

impl Unlisted {
    pub(super) fn is_empty(&self) -> bool {
        self.first.is_empty()
    }

    pub(super) fn first(&self, topic: TopicKey) -> Option<u64> {
        self.first.get(&topic).copied()
    }

    /// Nobody knows who wants a topic's messages from now on.
    pub(super) fn add(&mut self, topic: TopicKey, history: &History) {
        self.first.entry(topic).or_insert(history.track(topic.id()).next);
    }

    pub(super) fn on_isolated(&mut self, history: &History) {
        (self.has_broker, self.dropped_earlier) = (false, dropped(&self.first, history));
    }

    /// A broker has named all who want the first so many registrations. Returns their topics.
    pub(super) fn on_listed(&mut self, registrations: u64, history: &History) -> Vec<TopicKey> {
        (self.stranded, self.has_broker, self.dropped_earlier) = (self.stranded(history), true, 0);
        let later = self.first.split_off(&TopicKey::new(registrations, 0));
        std::mem::replace(&mut self.first, later).into_keys().collect()
    }

    /// A topic of this length is about to be forgotten.
    pub(super) fn forget(&mut self, topic: TopicKey, length: u64) {
        let first = self.first.remove(&topic).filter(|_| !self.has_broker);
        self.stranded += first.map_or(0, |first| length - first);
    }

    pub(super) fn messages(&self, history: &History) -> u64 {
        self.first.iter().map(|(topic, first)| history.track(topic.id()).next - first).sum()
    }

    /// How many have left the history for want of a broker, since the node started.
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
