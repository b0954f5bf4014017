//! The publishers that a recorder has seen go, which it names on its presence topic.
//!
//! A receiver that is frozen or cut off never meets a publisher that comes and goes meanwhile, so none of its streams shows a
//! hole. It learns of that publisher here, and then reads the recorders.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::RETURN;
use super::position::Position;
use super::review::{Doubt, Ground};
use crate::delivery::{Loss, TopicGap};
use crate::encoding::{Fields, Put};
use crate::topic::spanning;
use crate::{NodeId, TopicFilter};

/// At most this many publishers are named. The others share one entry, for all topics of an unknown publisher.
const MAX_NAMED: usize = 128;
/// A busy live source has this long to bring a publisher that a recorder has named.
const PATIENCE: Duration = Duration::from_secs(1);
/// A position's time waits this many nanoseconds at most for a recorder that has fallen silent.
const MAX_WAIT: u64 = Duration::from_secs(3600).as_nanos() as u64;

/// Some publishers whose streams are over, each with a topic or a prefix that covers those streams.
#[derive(Debug, Default)]
pub struct Departures(BTreeMap<NodeId, TopicFilter>);

/// What a receiver has been told by the recorders, and has yet to compare with its position.
#[derive(Debug, Default)]
pub(super) struct Hearsay {
    departures: Departures,
    /// When the first of those came.
    since: Option<Instant>,
    /// A recorder's stream has ended in a gap, so the next one that is heard must be read.
    is_broken: bool,
    /// That has happened, and the recorder has been heard.
    is_reading_due: bool,
    /// Values are known to be lost. That is a gap if no recorder has been heard by this time.
    pub(super) deadline: Option<Instant>,
    /// When a recorder was last heard by the wall clock, and what that was at the last pruning.
    heard: Option<u64>,
    heard_earlier: Option<u64>,
}

impl Departures {
    /// Adds some of a publisher's topics.
    pub fn add(&mut self, publisher: NodeId, topics: TopicFilter) {
        if let Some(known) = self.0.get_mut(&publisher) {
            *known = spanning(known, &topics);
        } else if self.0.len() < MAX_NAMED {
            self.0.insert(publisher, topics);
        } else {
            self.0.insert(NodeId::UNKNOWN, TopicFilter::prefix(""));
        }
    }

    /// Returns the value for the presence topic.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for (&publisher, topics) in &self.0 {
            out.put_node(publisher);
            topics.put(&mut out);
        }
        out
    }
}

impl Hearsay {
    /// Takes a value of the presence topic, for a receiver with these filters. It has come at the `time` by the wall clock.
    pub(super) fn on_value(
        &mut self,
        value: &[u8],
        filters: &[TopicFilter],
        now: Instant,
        time: u64,
    ) {
        (self.heard, self.deadline) = (Some(time), None);
        self.is_reading_due |= std::mem::take(&mut self.is_broken);
        let named = Fields(value).rest(|fields| fields.node().zip(TopicFilter::parse(fields)));
        for (publisher, topics) in named.unwrap_or_default() {
            if topics.check().is_ok() && filters.iter().any(|filter| filter.overlaps(&topics)) {
                self.departures.add(publisher, topics);
                self.since.get_or_insert(now);
            }
        }
    }

    /// Notes a gap in a recorder's values. Those that are lost may have named any publisher.
    pub(super) fn on_gap(&mut self, loss: Loss, now: Instant) {
        self.is_broken = true;
        if loss.count > 0 {
            self.deadline.get_or_insert(now + RETURN);
        }
    }

    /// Notes that the last recorder has said goodbye, and so is not waited for.
    pub(super) fn on_last_goodbye(&mut self) {
        if !self.is_broken {
            (self.heard, self.heard_earlier) = (None, None);
        }
    }

    /// Takes the reasons to read the recorders. A publisher that the position lacks is one, once the live source `is_idle` or
    /// has had its time.
    pub(super) fn take_doubts(
        &mut self,
        position: &Position,
        is_idle: bool,
        now: Instant,
    ) -> Vec<Doubt> {
        let doubt = |publisher, ground| Doubt {
            gap: TopicGap::new(publisher, "", Loss::UNKNOWN),
            patience: now,
            ground,
        };
        let mut doubts = Vec::new();
        if std::mem::take(&mut self.is_reading_due) {
            doubts.push(doubt(NodeId::UNKNOWN, Ground::Precaution));
        }
        if self.deadline.take_if(|deadline| now >= *deadline).is_some() {
            doubts.push(doubt(NodeId::UNKNOWN, Ground::Hearsay));
        }
        if self.since.take_if(|since| is_idle || now >= *since + PATIENCE).is_some() {
            let mut missed =
                BTreeSet::from_iter(std::mem::take(&mut self.departures.0).into_keys());
            position.streams.keys().for_each(|id| _ = missed.remove(&id.publisher));
            doubts.extend(missed.into_iter().map(|publisher| doubt(publisher, Ground::Hearsay)));
        }
        doubts
    }

    /// Returns up to when a live receiver has missed no publisher. That lags by one call, so that a recorder which is heard
    /// again can first tell all that it has seen.
    pub(super) fn complete_until(&mut self, now: u64) -> u64 {
        let heard = self.heard_earlier;
        if self.since.is_none() {
            self.heard_earlier = self.heard;
        }
        heard.map_or(now, |heard| heard.max(now.saturating_sub(MAX_WAIT)))
    }
}
