//! The topic of each of a publisher's messages, which follows from the message's sequence number alone.
//!
//! Sockets have two topics, the major and the minor. Nodes divide those two into one hot topic and
//! 2,002 quiet ones, whose names start with the name of the topic that they are part of.

use std::ops::Range;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

/// Of every cycle of this many messages, the first [`MAJOR_RUN`] are on the major topic.
const CYCLE: u64 = 21;
const MAJOR_RUN: u64 = 14;
/// A node sends this many at the start of each cycle on its hot topic.
const HOT_RUN: u64 = 7;
/// Each quiet topic has one message in every round of this many.
const ROUND: u64 = 143 * CYCLE;

static QUIET_NAMES: LazyLock<Vec<String>> = LazyLock::new(|| {
    (0..ROUND).map(|offset| format!("{}/{offset}", Topics::of(offset).name())).collect()
});

/// One topic, or a set of them.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub(crate) enum Topics {
    Major,
    Minor,
    All,
    /// A node's topic with a third of its messages.
    Hot,
    /// The node's topic that has the message at this offset in each round.
    Quiet(u64),
}

impl Topics {
    /// The topic of a socket's message.
    pub(crate) fn of(sequence: u64) -> Self {
        if sequence % CYCLE < MAJOR_RUN { Self::Major } else { Self::Minor }
    }

    /// The topic of a node's message.
    pub(crate) fn of_node(sequence: u64) -> Self {
        if sequence % CYCLE < HOT_RUN { Self::Hot } else { Self::Quiet(sequence % ROUND) }
    }

    /// The node's topic with this name.
    pub(crate) fn named(name: &str) -> Option<Self> {
        let topic = Self::of_node(name.get(2..)?.parse().unwrap_or(0));
        (topic.name() == name).then_some(topic)
    }

    /// Those of a node's topics that this set includes.
    pub(crate) fn node_topics(self) -> impl Iterator<Item = Self> {
        let quiet = (0..ROUND).map(Self::of_node).filter(|&topic| topic != Self::Hot);
        quiet.chain([Self::Hot]).filter(move |&topic| self.includes(topic))
    }

    /// The topic's name, or the prefix of the set.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Major => "a",
            Self::Minor => "b",
            Self::All => "",
            Self::Hot => "a/hot",
            Self::Quiet(offset) => &QUIET_NAMES[offset as usize],
        }
    }

    pub(crate) fn includes(self, topic: Self) -> bool {
        let socket_topic = match topic {
            Self::Hot => Self::Major,
            Self::Quiet(offset) => Self::of(offset),
            _ => topic,
        };
        [Self::All, socket_topic, topic].contains(&self)
    }

    /// How many of a publisher's messages with these numbers are on these topics.
    pub(crate) fn count(self, sequences: Range<u64>) -> u64 {
        // In each period, the messages from offset `first` up to offset `end` are on these topics.
        let (period, Range { start: first, end }) = match self {
            Self::Major => (CYCLE, 0..MAJOR_RUN),
            Self::Minor => (CYCLE, MAJOR_RUN..CYCLE),
            Self::All => (1, 0..1),
            Self::Hot => (CYCLE, 0..HOT_RUN),
            Self::Quiet(offset) => (ROUND, offset..offset + 1),
        };
        let count_before = |sequence: u64| {
            let in_whole_periods = sequence / period * (end - first);
            in_whole_periods + (sequence % period).clamp(first, end) - first
        };
        count_before(sequences.end) - count_before(sequences.start)
    }

    /// The fewest messages on other topics that come between two messages on these topics.
    pub(crate) fn spacing(self) -> u32 {
        if matches!(self, Self::Quiet(_)) { ROUND as u32 - 1 } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_count_of_a_range_agrees_with_the_topic_of_each_message() {
        for topics in [Topics::Major, Topics::Minor, Topics::All, Topics::Hot, Topics::Quiet(40)] {
            let mut dealt = 0;
            for end in 5..3 * ROUND {
                assert_eq!(topics.count(5..end), dealt);
                dealt += u64::from(topics.includes(Topics::of_node(end)));
            }
        }
    }

    #[test]
    fn a_node_has_thousands_of_topics_which_its_subscribers_know_by_name_and_prefix() {
        assert_eq!(Topics::All.node_topics().count(), 2003);
        for topic in Topics::All.node_topics() {
            assert_eq!(Topics::named(topic.name()), Some(topic));
            assert_eq!(
                topic.name().starts_with(Topics::Major.name()),
                Topics::Major.includes(topic)
            );
        }
        assert_eq!(["", "a/3", "b/7", "a/3010"].map(Topics::named), [None; 4]);
    }
}
