//! Messages that the node may have missed, although no publisher's numbers show that.

use std::time::Instant;

use crate::{NodeId, TopicFilter};

/// Says which subscriptions and workers are due an open gap.
#[derive(Debug)]
pub(crate) struct Unseen {
    pub(crate) publisher: NodeId,
    /// These topics and prefixes match all topics of the messages.
    pub(crate) topics: Vec<TopicFilter>,
    /// Whoever has begun before this time has been told already.
    pub(crate) told: Option<Instant>,
    /// Whoever has begun after this time has missed nothing.
    pub(crate) last_message: Instant,
}

impl Unseen {
    /// Stands for messages that concern whoever has begun by `now`.
    pub(crate) fn until(now: Instant, publisher: NodeId, topics: Vec<TopicFilter>) -> Self {
        Self { publisher, topics, told: None, last_message: now }
    }

    /// Whether it is news to a subscription or a worker that has `begun` then.
    pub(crate) fn is_news_to(&self, begun: Instant) -> bool {
        self.told < Some(begun) && begun <= self.last_message
    }
}
