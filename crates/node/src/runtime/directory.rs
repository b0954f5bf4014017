//! The members that a node knows, as its program sees them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use fanwire_node_proto::discovery::{Change, Counters, Member};
use fanwire_node_proto::{NodeId, NodeStats, make};

use crate::monitor::Events;
use crate::{NodeMonitor, lock};

/// What discovery has found, or the brokers have told.
#[derive(Debug)]
pub(crate) struct Directory {
    members: Mutex<BTreeMap<NodeId, Member>>,
    /// A copy of discovery's counters, which other threads can read.
    counters: Mutex<Counters>,
    events: Arc<Events>,
}

impl Directory {
    pub(super) fn new(events: Arc<Events>) -> Self {
        Self { members: Mutex::default(), counters: Mutex::default(), events }
    }

    /// Makes a monitor that starts with the present members.
    pub(crate) fn monitor(&self) -> NodeMonitor {
        // Arrivals are reported under this lock, so the monitor neither misses one nor gets one twice.
        let members = lock(&self.members);
        self.events.monitor(members.values().map(make::joined).collect())
    }

    pub(super) fn members(&self) -> Vec<Member> {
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
            }
            Change::Absent(node, reason) => {
                if let Some(member) = members.remove(node) {
                    self.events.emit(make::left(&member, reason.clone()));
                }
            }
            _ => {}
        }
    }

    pub(super) fn clear(&self) {
        lock(&self.members).clear();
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
