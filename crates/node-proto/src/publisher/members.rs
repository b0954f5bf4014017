//! The members that want this node's topics according to their records. A member that has yet to
//! connect for them is **expected**, and its messages are held for it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::log::Place;
use super::topics::Topics;
use crate::discovery::{Member, Record};
use crate::topic::FilterMap;
use crate::{NodeId, TopicFilter};

/// This many subscribers are remembered after they have been given up.
const MAX_MISSED: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Members {
    records: HashMap<NodeId, Arc<Record>>,
    round_trips: HashMap<NodeId, Duration>,
    /// The subscribers that have been given up, the latest first.
    missed: VecDeque<NodeId>,
    /// The filters of those that may still come back, each with the time until which that is allowed for.
    awaited: FilterMap<Option<Instant>>,
    /// The same filters by subscriber, in the order of those times.
    awaited_order: VecDeque<(Instant, Vec<TopicFilter>)>,
    wanted: FilterMap<HashSet<NodeId>>,
    pub(super) expected: HashMap<NodeId, Expectation>,
    /// The members that had all they wanted when they hung up, each with the version of its filters
    /// at that time. A member is removed once it is expected again.
    served: HashMap<NodeId, u64>,
}

/// A member has filters in its record that it has yet to send to this publisher.
#[derive(Debug, Clone, Copy)]
pub(super) struct Expectation {
    /// The version of those filters.
    version: u64,
    /// The member's messages start no earlier than this place.
    pub(super) place: Place,
    /// Until when the messages are held. With brokers there is no limit, because every member can
    /// connect through them.
    pub(super) held_until: Option<Instant>,
}

impl Members {
    pub(super) fn has(&self, node: NodeId) -> bool {
        self.records.contains_key(&node)
    }

    /// Takes a member's record. Returns whether it has a new filter that matches one of the
    /// `topics`.
    pub(super) fn update(&mut self, member: &Member, topics: &Topics) -> bool {
        let node = member.id;
        let record = &member.record;
        self.round_trips.insert(node, member.round_trip);
        let old = self.records.insert(node, Arc::clone(record)).unwrap_or_default();
        if old.filters_version == record.filters_version {
            return false;
        }
        let (added, removed) = differences(&record.subscribed, &old.subscribed);
        for filter in removed {
            self.withdraw(node, filter);
        }
        for filter in added.iter() {
            self.wanted.entry(filter).insert(node);
        }
        if self.expected.contains_key(&node) && !is_offered(&record.subscribed, topics) {
            self.expected.remove(&node);
        }
        is_offered(added, topics)
    }

    pub(super) fn round_trip(&self, node: NodeId) -> Duration {
        self.round_trips.get(&node).copied().unwrap_or_default()
    }

    /// Returns the members, each with the version of its filters.
    pub(super) fn filters_versions(&self) -> impl Iterator<Item = (NodeId, u64)> {
        self.records.iter().map(|(&node, record)| (node, record.filters_version))
    }

    /// Notes that a member's connection has ended, and that the member has had all that this
    /// version of its filters matches.
    pub(super) fn on_served(&mut self, node: NodeId, version: u64) {
        // The record's version is the limit, because the member would not be expected for a filter
        // that its record lacks.
        let known = self.records.get(&node).filter(|_| !self.expected.contains_key(&node));
        if let Some(record) = known {
            self.served.insert(node, version.min(record.filters_version));
        }
    }

    /// Returns the version of a member's filters under which it has had every ended topic, or 0 if
    /// there is none.
    pub(super) fn served(&self, node: NodeId) -> u64 {
        self.served.get(&node).copied().unwrap_or(0)
    }

    pub(super) fn missed(&self) -> impl Iterator<Item = NodeId> {
        self.missed.iter().copied()
    }

    /// Forgets a member. One that has been given up is `awaited_until` some time, since it may come back.
    pub(super) fn remove(&mut self, node: NodeId, awaited_until: Option<Instant>) {
        let record = self.records.remove(&node).unwrap_or_default();
        self.round_trips.remove(&node);
        self.served.remove(&node);
        if let Some(until) = awaited_until.filter(|_| !record.subscribed.is_empty()) {
            self.missed.push_front(node);
            self.missed.truncate(MAX_MISSED);
            for filter in &record.subscribed {
                *self.awaited.entry(filter) = Some(until);
            }
            self.awaited_order.push_back((until, record.subscribed.to_vec()));
        }
        for filter in record.subscribed.iter() {
            self.withdraw(node, filter);
        }
        self.expected.remove(&node);
    }

    /// Returns until when a subscriber that has been given up may come back for a topic.
    pub(super) fn awaited_until(&self, topic: &str) -> Option<Instant> {
        self.awaited.matching(topic).copied().flatten().max()
    }

    /// Forgets the filters of the subscribers that are no longer awaited.
    pub(super) fn expire(&mut self, now: Instant) {
        while let Some((until, filters)) = self.awaited_order.pop_front_if(|it| it.0 <= now) {
            for filter in &filters {
                if self.awaited.get_mut(filter).is_some_and(|latest| *latest <= Some(until)) {
                    self.awaited.remove(filter);
                }
            }
        }
    }

    /// Returns the members whose records match a topic. A member may come more than once.
    pub(super) fn wanting<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = NodeId> {
        self.wanted.matching(topic).flatten().copied()
    }

    pub(super) fn wants(&self, node: NodeId, topic: &str) -> bool {
        self.wanted.matching(topic).any(|nodes| nodes.contains(&node))
    }

    /// Expects a member for the messages from `place` on, unless it has already `sent` the filters
    /// of its record.
    pub(super) fn expect(
        &mut self,
        node: NodeId,
        sent: Option<u64>,
        place: Place,
        held_until: Option<Instant>,
    ) {
        let Some(version) = self.records.get(&node).map(|record| record.filters_version) else {
            return;
        };
        if sent.is_none_or(|sent| sent < version) {
            let place = self.expected.get(&node).map_or(place, |earlier| earlier.place.min(place));
            self.expected.insert(node, Expectation { version, place, held_until });
            self.served.remove(&node);
        }
    }

    /// Notes that a member has sent this version of its filters.
    pub(super) fn on_subscribe(&mut self, node: NodeId, version: u64) {
        self.served.remove(&node);
        if self.expected.get(&node).is_some_and(|expected| expected.version <= version) {
            self.expected.remove(&node);
        }
    }

    /// Stops expecting the members whose topics are no longer offered.
    pub(super) fn review(&mut self, topics: &Topics) {
        self.expected.retain(|node, _| is_offered(&self.records[node].subscribed, topics));
    }

    /// Returns the earliest place from which a topic's messages are held for an expected member.
    pub(super) fn held_from(&self, topic: &str, now: Instant) -> Option<Place> {
        let held = self
            .expected
            .iter()
            .filter(|(_, expected)| expected.held_until.is_none_or(|until| now < until));
        held.filter(|&(&node, _)| self.wants(node, topic)).map(|(_, expected)| expected.place).min()
    }

    fn withdraw(&mut self, node: NodeId, filter: &TopicFilter) {
        if self.wanted.get_mut(filter).is_some_and(|nodes| nodes.remove(&node) && nodes.is_empty())
        {
            self.wanted.remove(filter);
        }
    }
}

fn is_offered<'a>(filters: impl IntoIterator<Item = &'a TopicFilter>, topics: &Topics) -> bool {
    filters.into_iter().any(|filter| topics.matching(filter).any(|id| topics[id].is_offered()))
}

/// Returns the filters that only `new` has, and those that only `old` has.
fn differences<'a>(
    new: &'a [TopicFilter],
    old: &'a [TopicFilter],
) -> (Vec<&'a TopicFilter>, Vec<&'a TopicFilter>) {
    let [new, old] = [new, old].map(HashSet::from_iter);
    (new.difference(&old).copied().collect(), old.difference(&new).copied().collect())
}
