//! Deciding whether the values that a broker has kept of a publisher are the latest of their topic.

use std::collections::BTreeMap;
use std::time::Instant;

use compact_str::CompactString;

use super::subscriptions::Subscriptions;
use crate::TopicFilter;
use crate::topic::{MAX_TOPICS, asked_of};

/// Beyond so many topics, a node takes no more values that publishers have left behind.
const MAX_HEARD: usize = 4 * MAX_TOPICS;

/// For each topic of which something has been delivered, the latest that was.
#[derive(Debug, Default)]
pub(super) struct HeardTopics(BTreeMap<CompactString, Heard>);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Heard {
    /// What a broker has kept of a publisher that left at this time.
    Kept(Instant),
    Live,
}

impl HeardTopics {
    /// Whether a topic is known to have brought nothing as late as the values of a publisher that has
    /// `left`. A broker that has missed a publisher still has those of the one before.
    pub(super) fn awaits(&self, topic: &str, left: Instant) -> bool {
        self.0.get(topic).map_or(self.0.len() < MAX_HEARD, |&last| last < Heard::Kept(left))
    }

    pub(super) fn hear(&mut self, topic: &str, what: Heard) {
        if let Some(last) = self.0.get_mut(topic) {
            *last = what.max(*last);
        } else if self.0.len() < MAX_HEARD {
            self.0.insert(topic.into(), what);
        }
    }

    /// Forgets the topics that only a filter which has been removed asked for.
    pub(super) fn on_withdrawal(&mut self, filter: &TopicFilter, subscriptions: &Subscriptions) {
        let unwanted = asked_of(&self.0, filter)
            .map(|(topic, _)| topic)
            .filter(|it| !subscriptions.matches(it));
        for topic in Vec::from_iter(unwanted.cloned()) {
            self.0.remove(&topic);
        }
    }
}
