//! The members that a node knows, as its program sees them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use fanwire_node_proto::discovery::{Change, Counters, Member, Record};
use fanwire_node_proto::{NodeId, NodeStats, TopicFilter, make};

use crate::monitor::{Events, TopicMonitors};
use crate::{NodeMonitor, lock};

/// What discovery has found, or the brokers have told.
#[derive(Debug)]
pub(crate) struct Directory {
    members: Mutex<BTreeMap<NodeId, Member>>,
    /// The node itself, and those who watch topics. This is locked after `members`.
    topics: Mutex<(Member, TopicMonitors)>,
    /// A copy of discovery's counters, which other threads can read.
    counters: Mutex<Counters>,
    events: Arc<Events>,
}

impl Directory {
    pub(super) fn new(id: NodeId, events: Arc<Events>) -> Self {
        let topics =
            Mutex::new((Member::without_address(id, Arc::default()), TopicMonitors::default()));
        Self { members: Mutex::default(), topics, counters: Mutex::default(), events }
    }

    /// Makes a monitor that starts with the present members.
    pub(crate) fn monitor(&self) -> NodeMonitor {
        // Arrivals are reported under this lock, so the monitor neither misses one nor gets one twice.
        let members = lock(&self.members);
        self.events.monitor(members.values().map(make::joined).collect())
    }

    /// Makes a monitor that starts with the present topics of a filter.
    pub(crate) fn monitor_topics(&self, filter: TopicFilter) -> NodeMonitor {
        let members = lock(&self.members);
        let (own, monitors) = &mut *lock(&self.topics);
        monitors.add(filter, members.values().chain([&*own]))
    }

    pub(super) fn set_own(&self, record: Arc<Record>) {
        let (own, monitors) = &mut *lock(&self.topics);
        monitors.on_change(own.id, &own.record.published, &record.published);
        own.record = record;
    }

    pub(crate) fn members(&self) -> Vec<Member> {
        lock(&self.members).values().cloned().collect()
    }

    /// Updates the list, and reports a member that has joined or left.
    pub(super) fn apply(&self, change: &Change) {
        let mut members = lock(&self.members);
        match change {
            Change::Present(member) => {
                let previous = members.insert(member.id, member.clone());
                if previous.is_none() {
                    self.events.emit(make::joined(member));
                }
                let old = previous.as_ref().map_or(&[][..], |old| &old.record.published);
                lock(&self.topics).1.on_change(member.id, old, &member.record.published);
            }
            Change::Absent(node, reason) => {
                if let Some(member) = members.remove(node) {
                    self.events.emit(make::left(&member, reason.clone()));
                    lock(&self.topics).1.on_change(member.id, &member.record.published, &[]);
                }
            }
            _ => {}
        }
    }

    pub(super) fn clear(&self) {
        lock(&self.members).clear();
        lock(&self.topics).1.close();
    }

    pub(super) fn set_counters(&self, counters: Counters) {
        *lock(&self.counters) = counters;
    }

    /// Fills in discovery's counters.
    pub(super) fn add_counters(&self, mut stats: NodeStats) -> NodeStats {
        let Counters { malformed, wrong_key, replayed } = *lock(&self.counters);
        stats.bad_datagrams = malformed;
        stats.wrong_key_datagrams = wrong_key;
        stats.replayed_datagrams = replayed;
        stats
    }
}
