//! A publisher's figures: who is being served, what is unconfirmed, and what is lost.

use fanwire_socket::Error;

use super::feed::Feed;
use super::{Outlet, Wire};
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
        (stats.published, stats.sent) = (self.published, self.out.messages);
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

    pub(crate) fn stranded(&self) -> u64 {
        self.topics.stranded
    }

    /// The part of what is unconfirmed that will stay so.
    pub(crate) fn forsaken(&self) -> u64 {
        self.audience.forsaken()
    }
}
