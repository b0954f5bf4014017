//! The members that a node knows, as its program sees them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fanwire_node_proto::discovery::{Change, Counters, Member};
use fanwire_node_proto::{Farewells, NodeId, make};

use super::Runtime;
use crate::{NodeMonitor, lock};

/// How long the first look at the members waits for the brokers to name them all.
const FIRST_LOOK: Duration = Duration::from_secs(1);

/// What discovery has found, or the brokers have told.
#[derive(Debug, Default)]
pub(super) struct Directory {
    pub(super) members: BTreeMap<NodeId, Member>,
    pub(super) counters: Counters,
    /// What discovery is to say in leaving.
    pub(super) farewells: Farewells,
}

impl Runtime {
    /// This node, as the others are to know it.
    pub(crate) fn own(&self) -> Member {
        lock(&self.core).own(&lock(&self.publishing).publisher)
    }

    pub(crate) fn peers(&self) -> Vec<Member> {
        if self.watch() {
            let start = Instant::now();
            while !lock(&self.core).knows_all() && start.elapsed() < FIRST_LOOK {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        lock(&self.directory).members.values().cloned().collect()
    }

    /// The peers and this node.
    pub(crate) fn members(&self) -> Vec<Member> {
        let mut members = self.peers();
        members.push(self.own());
        members
    }

    /// Has the brokers name all members from now on, and not only those that the node has topics with.
    /// Returns whether that is new.
    pub(crate) fn watch(&self) -> bool {
        let is_new = lock(&self.core).watch();
        if is_new {
            self.exchange.flag.raise();
        }
        is_new
    }

    pub(crate) fn monitor(&self) -> NodeMonitor {
        // Arrivals are told under this lock, so none is missed or told twice.
        let directory = lock(&self.directory);
        self.events.monitor(directory.members.values().map(make::joined).collect())
    }

    pub(super) fn note(&self, change: &Change) {
        let members = &mut lock(&self.directory).members;
        let event = match change {
            Change::Present(member) => {
                let is_new = members.insert(member.id, member.clone()).is_none();
                is_new.then(|| make::joined(member))
            }
            Change::Absent(node, reason) => {
                members.remove(node).map(|member| make::left(&member, reason.clone()))
            }
            _ => None,
        };
        event.into_iter().for_each(|event| self.events.emit(event));
    }
}
