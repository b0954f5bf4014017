//! The members that a node knows, as its program sees them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::Runtime;
use crate::discovery::{Change, Counters, Member, Record};
use crate::outlet::Farewells;
use crate::{NodeEvent, NodeId, NodeInfo, NodeMonitor, lock};

/// How long the first look at the members waits for the brokers to name them all.
const FIRST_LOOK: Duration = Duration::from_secs(1);

/// What discovery has found, or the brokers have told.
#[derive(Debug, Default)]
pub(super) struct Directory {
    pub(super) addresses: Vec<SocketAddr>,
    pub(super) members: BTreeMap<NodeId, Member>,
    pub(super) counters: Counters,
    /// What discovery is to say in leaving.
    pub(super) farewells: Farewells,
}

impl Runtime {
    /// This node, as the others are to know it.
    pub(crate) fn own(&self) -> Member {
        let addresses = lock(&self.directory).addresses.clone();
        let (published, ended) = lock(&self.publishing).outlet.offers();
        let subscribed = lock(&self.intake).filters();
        let name = self.name.clone();
        let record = Record { name, addresses: addresses.clone(), published, subscribed, ended };
        Member { id: self.id, record: Arc::new(record), addresses }
    }

    pub(crate) fn peers(&self) -> Vec<Member> {
        if self.watch() {
            let start = Instant::now();
            while !self.knows_all.load(Ordering::Acquire) && start.elapsed() < FIRST_LOOK {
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
        let is_new = self.is_relayed && !self.watches.swap(true, Ordering::AcqRel);
        if is_new {
            self.announce();
        }
        is_new && !self.closing.load(Ordering::Acquire)
    }

    pub(crate) fn monitor(&self) -> NodeMonitor {
        // Arrivals are told under this lock, so none is missed or told twice.
        let directory = lock(&self.directory);
        let joined = |member| NodeEvent::Joined { node: NodeInfo::of(member) };
        self.events.monitor(directory.members.values().map(joined).collect())
    }

    pub(super) fn note(&self, change: &Change) {
        let members = &mut lock(&self.directory).members;
        let event = match change {
            Change::Present(member) => {
                let is_new = members.insert(member.id, member.clone()).is_none();
                is_new.then(|| NodeEvent::Joined { node: NodeInfo::of(member) })
            }
            Change::Absent(node, reason) => members.remove(node).map(|member| NodeEvent::Left {
                node: NodeInfo::of(&member),
                reason: reason.clone(),
            }),
            Change::Ends(..) | Change::Refused(..) => None,
        };
        event.into_iter().for_each(|event| self.events.emit(event));
    }
}
