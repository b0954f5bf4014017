//! Asks the group who wants a topic. The source cannot tell by itself, because members filter for
//! themselves and do not send their subscriptions.

use std::time::{Duration, Instant};

use crate::feedback::{MAX_QUERY_TOPIC, Query, Report};

/// The query is repeated for this long after the program last asked.
const PERSISTENCE: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
pub(super) struct TopicQuery {
    number: u16,
    topic: Vec<u8>,
    until: Option<Instant>,
}

impl TopicQuery {
    /// Starts or prolongs a query. Returns whether it is new to the group.
    pub(super) fn ask(&mut self, topic: &[u8], now: Instant) -> bool {
        let topic = &topic[..topic.len().min(MAX_QUERY_TOPIC)];
        let changed = topic != self.topic;
        if changed {
            self.number = self.number.wrapping_add(1);
            self.topic = topic.to_vec();
        }
        let is_new = changed || self.until.is_none();
        self.until = Some(now + PERSISTENCE);
        is_new
    }

    pub(super) fn expire(&mut self, now: Instant) {
        self.until.take_if(|until| now >= *until);
    }

    pub(super) fn current(&self) -> Option<Query<'_>> {
        self.until.map(|_| Query { number: self.number, topic: &self.topic })
    }

    /// Whether a member is known to want `topic`, or anything if that is empty.
    pub(super) fn is_answered_by(&self, report: &Report, topic: &[u8]) -> bool {
        match &topic[..topic.len().min(MAX_QUERY_TOPIC)] {
            [] => report.subscribed,
            topic => topic == self.topic && report.wants == Some(self.number),
        }
    }
}
