//! A publisher's figures: who is being served, what is unconfirmed, and what is lost.

use std::cmp::Reverse;

use fanwire_socket::Error;

use super::feed::Feed;
use super::{Outlet, Wire};
use crate::status::{LagFigures, MAX_LAGGARDS, MAX_TOPICS, NodeStatus, TopicFigures};
use crate::{NodeEvent, NodeStats};

impl<W: Wire> Outlet<W> {
    /// The subscribers whose losses have grown since the last call.
    pub(crate) fn overruns(&mut self) -> Vec<NodeEvent> {
        let grown = |(&node, feed): (_, &mut Feed)| {
            let lost = feed.overrun(&self.history, &self.topics);
            (std::mem::replace(&mut feed.announced, lost) < lost)
                .then_some(NodeEvent::Overrun { node, lost })
        };
        self.feeds.iter_mut().filter_map(grown).collect()
    }

    /// The nodes that are being sent a topic. A broker's gateway stands for its plain subscribers.
    pub(crate) fn subscribers(&self, name: &str) -> Result<usize, Error> {
        let (id, topic) = self.topics.find(name)?;
        let crowd = |feed: &Feed| topic.crowds.iter().find(|(gateway, _)| *gateway == feed.node);
        let fed = self.feeds.values().filter(|feed| feed.slots.contains_key(&id));
        Ok(fed.map(|feed| crowd(feed).map_or(1, |&(_, count)| count as usize)).sum())
    }

    /// Adds its counters to `stats`. All must be flushed.
    pub(crate) fn count(&self, stats: &mut NodeStats) {
        let Self { history, topics, feeds, audience, .. } = self;
        (stats.published, stats.transmitted) = (self.published, self.out.messages);
        stats.unconfirmed =
            audience.owed() + feeds.values().map(|feed| feed.unconfirmed(topics)).sum::<u64>();
        if self.is_relayed {
            stats.unconfirmed = stats.unconfirmed.max(topics.unheard());
            stats.stranded = topics.stranded;
        }
        stats.overrun =
            self.overrun + feeds.values().map(|feed| feed.overrun(history, topics)).sum::<u64>();
        stats.subscribers = feeds.len();
        stats.unreached_subscribers = audience.unreached(topics, feeds);
    }

    /// Adds its topics, and the subscribers that do not keep up. All must be flushed.
    pub(crate) fn describe(&self, status: &mut NodeStatus) {
        let Self { history, topics, feeds, .. } = self;
        let mut ids = Vec::from_iter(topics.ids.values().copied());
        ids.sort_unstable();
        for id in ids.iter().take(MAX_TOPICS) {
            let topic = &topics.by_id[id];
            let mut figures = TopicFigures { published: topic.next, ..TopicFigures::default() };
            for slot in feeds.values().filter_map(|feed| feed.slots.get(id)) {
                figures.subscribers += 1;
                figures.unconfirmed += topic.next - slot.confirmed;
            }
            status.topics.push((topic.name.to_string(), figures));
        }
        for (&node, feed) in feeds {
            let keeps_up =
                feed.has_room() && feed.cursor.is_some_and(|place| place >= history.end());
            let behind = if keeps_up { 0 } else { feed.unconfirmed(topics) };
            let lag = LagFigures { behind, lost: feed.overrun(history, topics) };
            status.laggards.extend((lag != LagFigures::default()).then_some((node, lag)));
        }
        status.laggards.sort_unstable_by_key(|(_, lag)| Reverse((lag.behind, lag.lost)));
        status.laggards.truncate(MAX_LAGGARDS);
    }

    pub(crate) fn stranded(&self) -> u64 {
        self.topics.stranded
    }

    /// The part of what is unconfirmed that will stay so.
    pub(crate) fn forsaken(&self) -> u64 {
        self.audience.forsaken()
    }
}
