//! A stream is **stalled** while something is known of it that cannot be delivered yet. That is so if earlier messages are
//! missing, or if its start or its end is uncertain.

use std::collections::BTreeMap;
use std::time::Instant;

use compact_str::CompactString;
use smallvec::SmallVec;

use crate::NodeId;
use crate::delivery::TopicMessage;

/// Where an entry has come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Source {
    /// The subscription at the publishers.
    Live,
    Recorder(NodeId),
}

/// How sure a source is that a stream has no earlier message that is wanted. A later case is surer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Certainty {
    /// A recorder has itself missed an unknown number of messages.
    Missed,
    /// The source does not reach back to the position's time.
    Unsure,
    Sure,
}

#[derive(Debug)]
pub(super) struct Stall {
    pub(super) topic: CompactString,
    /// The messages that wait for earlier ones, by their numbers.
    pub(super) parked: BTreeMap<u64, Parked>,
    /// For each source that has got ahead, the number of the first message that it may still bring.
    reached: SmallVec<[(Source, u64); 3]>,
    /// Some source has shown that the messages before this number exist.
    pub(super) known_until: u64,
    /// The earliest start that a source has shown, while the stream has not begun.
    pub(super) start: Option<(u64, Certainty)>,
    pub(super) end: Option<End>,
    /// Only a source that has nothing more at this time or later is known not to have what is missing.
    pub(super) patience: Instant,
    /// When the first of its entries was recorded or received.
    pub(super) logged: u64,
}

#[derive(Debug)]
pub(super) struct Parked {
    pub(super) message: TopicMessage,
    pub(super) logged: u64,
    pub(super) source: Source,
}

/// What a source has said of a stream's end, which is at [`Stall::known_until`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    /// This source has lost the publisher, which may have sent more.
    Open(Source),
    /// The publisher has not been heard of since the receiver started.
    Unheard,
    Known,
}

impl Parked {
    pub(super) fn cost(&self) -> usize {
        self.message.value().len() + 256
    }
}

impl Stall {
    pub(super) fn new(topic: &str, logged: u64, patience: Instant) -> Self {
        Self {
            topic: topic.into(),
            parked: BTreeMap::new(),
            reached: SmallVec::new(),
            known_until: 0,
            start: None,
            end: None,
            patience,
            logged,
        }
    }

    /// Returns how far a source has got, if it has shown anything of this stall.
    pub(super) fn reached(&self, source: Source) -> Option<u64> {
        self.reached.iter().find(|&&(other, _)| other == source).map(|&(_, next)| next)
    }

    pub(super) fn is_only_live(&self) -> bool {
        self.reached.iter().all(|&(source, _)| source == Source::Live)
    }

    /// Notes that a source brings nothing more before the message `next`.
    pub(super) fn reach(&mut self, source: Source, next: u64) {
        self.known_until = self.known_until.max(next);
        match self.reached.iter_mut().find(|(other, _)| *other == source) {
            Some((_, reached)) => *reached = next.max(*reached),
            None => self.reached.push((source, next)),
        }
    }

    /// Notes where a source's first entry puts the stream's start.
    pub(super) fn propose_start(&mut self, start: u64, certainty: Certainty) {
        let certainty = if start == 0 { Certainty::Sure } else { certainty };
        self.start = match self.start {
            Some((known, surest)) if known == start => Some((known, surest.max(certainty))),
            Some((known, _)) if known < start => self.start,
            _ => Some((start, certainty)),
        };
    }

    /// Whether a source may still bring the message `next`, or an earlier start if the stream has not begun.
    pub(super) fn may_come_from(&self, source: Source, next: Option<u64>) -> bool {
        match (self.reached(source), next) {
            (None, _) => true,
            (Some(reached), Some(next)) => reached <= next && self.end != Some(End::Open(source)),
            (Some(_), None) => false,
        }
    }

    /// Returns where the hole at `next` ends, which is the first place from which some source can go on.
    pub(super) fn end_of_hole(&self, next: u64) -> u64 {
        let ahead = self.reached.iter().map(|&(_, reached)| reached).filter(|&it| it > next);
        ahead.chain(self.parked.keys().next().copied()).min().unwrap_or(self.known_until)
    }
}
