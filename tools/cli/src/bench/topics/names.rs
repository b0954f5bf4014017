//! The topics of one direction of a measurement.

use std::time::Duration;

use fanwire::{Error, Node};
use fanwire_workload::Feed;

use super::ends::SendTopics;
use crate::failure::{Failure, Outcome};
use crate::stop::Stop;

/// A feed whose topics take turns, and one more topic on which the publisher announces the feed's end.
#[derive(Debug, Clone)]
pub(in crate::bench) struct Topics {
    prefix: String,
    pub(super) feed: Feed,
    pub(super) end: String,
    /// The bytes in each of the feed's values.
    pub(super) size: u32,
}

impl Topics {
    /// Makes `count` topics whose names start with `prefix`, which must end in a slash.
    pub(in crate::bench) fn new(prefix: &str, count: u32, size: u32) -> Outcome<Self> {
        let feed = Feed::new(prefix, count, size..=size);
        let feed = feed.map_err(|error| Failure::Usage(error.to_string()))?;
        Ok(Self { prefix: prefix.into(), feed, end: format!("{prefix}end"), size })
    }

    /// The same number of topics for the replies, under a prefix of their own.
    pub(in crate::bench) fn replies(&self) -> Outcome<Self> {
        Self::new(&format!("{}~/", self.prefix.trim_end_matches('/')), self.count(), self.size)
    }

    pub(in crate::bench) fn prefix(&self) -> &str {
        &self.prefix
    }

    /// The number of the feed's topics.
    pub(in crate::bench) fn count(&self) -> u32 {
        self.feed.topics()
    }

    /// Registers `node` as the publisher of all these topics.
    pub(in crate::bench) fn register(&self, node: &Node) -> Outcome {
        self.for_each(|topic| match node.register_pub(topic) {
            Err(error @ Error::OverLimit { .. }) => {
                Err(Failure::Usage(format!("--topics is more than a node can have: {error}")))
            }
            registered => Ok(registered?),
        })
    }

    /// Returns once each topic has `count` subscribers.
    pub(in crate::bench) fn await_subscribers(
        &self,
        sender: &mut impl SendTopics,
        count: usize,
        timeout: Duration,
        stop: &Stop,
    ) -> Outcome {
        self.for_each(|topic| sender.await_subscribers(topic, count, timeout, stop))
    }

    fn for_each(&self, step: impl FnMut(&str) -> Outcome) -> Outcome {
        self.feed.names().iter().chain([&*self.end]).try_for_each(step)
    }
}
