//! The nodes at a broker, indexed by topic, and which of them know each other.
//!
//! Two nodes are partners from when one wants a topic of the other's, until one of them leaves. Only
//! partners are told of each other, so idle nodes cost each other nothing. A node that watches is told of all.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use indexmap::IndexSet;

use super::Report;
use super::relaying::Line;
use crate::discovery::{Journal, Member, Record};
use crate::protocol::ConnId;
use crate::protocol::relay::Register;
use crate::topic::{FilterMap, asked_of};
use crate::{NodeId, NodeInfo, TopicFilter};

#[derive(Debug, Default)]
pub(super) struct Registry {
    pub(super) nodes: HashMap<ConnId, Node>,
    conns: HashMap<NodeId, ConnId>,
    /// For each topic, its publishers and the number of values that each keeps.
    offered: BTreeMap<Box<str>, HashMap<ConnId, u32>>,
    /// For each topic that keeps values, the most that a publisher keeps. The gateway asks for every message.
    most_kept: HashMap<Box<str>, u32>,
    wanted: FilterMap<HashSet<ConnId>>,
    /// The number of filters, other than the gateway's.
    pub(super) wishes: usize,
    watchers: HashSet<ConnId>,
    pub(super) gateway: Option<NodeId>,
}

#[derive(Debug)]
pub(super) struct Node {
    pub(super) id: NodeId,
    pub(super) cluster: Arc<str>,
    is_gateway: bool,
    pub(super) largest: usize,
    pub(super) version: u64,
    pub(super) record: Arc<Record>,
    pub(super) journal: Journal,
    pub(super) round_trip: Duration,
    /// When it last subscribed to something.
    pub(super) subscribed: Instant,
    /// Those that it is told of, each with the version that it has been told, and those that are told of it.
    pub(super) knows: HashMap<ConnId, u64>,
    pub(super) known_by: HashSet<ConnId>,
    pub(super) owed: Owed,
    /// Its circuits as a subscriber, by their publishers.
    pub(super) lines: HashMap<ConnId, Line>,
}

/// What a node is still to be told. Only the latest of each counts, so a slow node makes nothing pile up.
#[derive(Debug, Default)]
pub(super) struct Owed {
    pub(super) members: IndexSet<ConnId, foldhash::fast::RandomState>,
    pub(super) listed: bool,
    /// The numbers of plain subscribers of all its topics.
    pub(super) crowds: bool,
    /// The legacies, each with the first of its messages that is still to come if it has begun.
    pub(super) kept: BTreeMap<u64, Option<u64>>,
    /// The number of its last request for those, until that has been answered.
    pub(super) fetch: Option<u64>,
    /// The bytes of legacies that it has been sent, and that it has taken.
    pub(super) kept_sent: u64,
    pub(super) kept_taken: u64,
}

/// What a new record has that the last one had not.
#[derive(Debug, Default)]
struct Additions {
    topics: Vec<Box<str>>,
    filters: Vec<TopicFilter>,
}

impl Owed {
    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty()
            && !self.listed
            && !self.crowds
            && self.kept.is_empty()
            && self.fetch.is_none()
    }
}

impl Node {
    pub(super) fn info(&self) -> NodeInfo {
        NodeInfo::of(&Member::unplaced(self.id, Arc::clone(&self.record)))
    }

    /// A node that names no cluster meets those of every cluster.
    pub(super) fn meets(&self, cluster: &str) -> bool {
        self.cluster.is_empty() || cluster.is_empty() || *self.cluster == *cluster
    }
}

impl Registry {
    pub(super) fn conns(&self) -> Vec<ConnId> {
        self.nodes.keys().copied().collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        let Self { nodes, conns, offered, most_kept, wanted, wishes, watchers, gateway } = self;
        nodes.len() + conns.len() + offered.len() + wanted.iter().count() + wishes + watchers.len()
            == 0
            && most_kept.is_empty()
            && gateway.is_none()
    }

    pub(super) fn node_at(&self, conn: ConnId) -> Option<NodeId> {
        self.nodes.get(&conn).map(|node| node.id)
    }

    pub(super) fn describe(&self, conn: ConnId) -> String {
        let describe = |node: &Node| format!("node {} ({})", node.id, node.record.name);
        self.nodes.get(&conn).map(describe).unwrap_or_default()
    }

    pub(super) fn conn_of(&self, node: NodeId) -> Option<ConnId> {
        self.conns.get(&node).copied()
    }

    /// The connection of `other`, if a node knows it. The two are partners from then on, even if the node
    /// only watched, so that each is told when the other goes.
    pub(super) fn reach(&mut self, conn: ConnId, other: NodeId) -> Option<ConnId> {
        let node = self.nodes.get(&conn)?;
        let other = self.conn_of(other).filter(|other| node.knows.contains_key(other))?;
        if !node.known_by.contains(&other) {
            self.introduce(conn, other);
        }
        Some(other)
    }

    pub(super) fn subscribers(&self, topic: &str) -> HashSet<ConnId> {
        self.wanted.matching(topic).flatten().copied().collect()
    }

    pub(super) fn is_wanted(&self, topic: &str) -> bool {
        self.wanted.matching(topic).flatten().any(|conn| !self.nodes[conn].is_gateway)
    }

    pub(super) fn keep_last(&self, topic: &str) -> u32 {
        self.most_kept.get(topic).copied().unwrap_or(0)
    }

    fn note_most_kept(&mut self, topic: &str) {
        match self.offered.get(topic).and_then(|offers| offers.values().copied().max()) {
            Some(most @ 1..) => drop(self.most_kept.insert(topic.into(), most)),
            _ => drop(self.most_kept.remove(topic)),
        }
    }

    pub(super) fn offers_for(&self, filter: &TopicFilter) -> Vec<(ConnId, Box<str>)> {
        let offers = asked_of(&self.offered, filter);
        offers.flat_map(|(topic, conns)| conns.keys().map(|&conn| (conn, topic.clone()))).collect()
    }

    /// A node with an empty record, whom the watchers are to be told of.
    pub(super) fn add(&mut self, conn: ConnId, register: &Register<'_>, now: Instant) {
        let node = Node {
            id: register.node,
            cluster: register.cluster.into(),
            is_gateway: register.is_gateway,
            largest: register.largest as usize,
            version: 0,
            record: Arc::default(),
            journal: Journal::default(),
            round_trip: Duration::ZERO,
            subscribed: now,
            knows: HashMap::default(),
            known_by: HashSet::default(),
            owed: Owed::default(),
            lines: HashMap::default(),
        };
        self.gateway = self.gateway.or(register.is_gateway.then_some(node.id));
        self.conns.insert(node.id, conn);
        self.nodes.insert(conn, node);
        for watcher in self.watchers.clone() {
            self.introduce(conn, watcher);
        }
    }

    pub(super) fn watch(&mut self, watcher: ConnId) {
        if self.watchers.insert(watcher) {
            let others = self.conns().into_iter().filter(|&conn| conn != watcher);
            others.for_each(|conn| self.introduce(conn, watcher));
        }
    }

    /// Gives a node its new record, and the partners that this brings. Returns the topics that are new.
    pub(super) fn update(
        &mut self,
        conn: ConnId,
        record: Record,
        reports: &mut Vec<Report>,
    ) -> Vec<Box<str>> {
        let additions = self.index(conn, Arc::new(record), reports);
        let mut partners = HashSet::default();
        for topic in &additions.topics {
            partners.extend(self.wanted.matching(topic).flatten());
        }
        for filter in &additions.filters {
            partners.extend(asked_of(&self.offered, filter).flat_map(|(_, offers)| offers.keys()));
        }
        partners.into_iter().for_each(|partner| self.pair(conn, partner));
        additions.topics
    }

    pub(super) fn pair(&mut self, a: ConnId, b: ConnId) {
        if a != b || !self.nodes[&a].is_gateway {
            self.introduce(a, b);
            self.introduce(b, a);
        }
    }

    /// Returns the node, with its last record. Nobody else refers to it any more.
    pub(super) fn remove(&mut self, conn: ConnId, reports: &mut Vec<Report>) -> Option<Node> {
        let record = Arc::clone(&self.nodes.get(&conn)?.record);
        self.index(conn, Arc::default(), reports);
        let mut node = Node { record, ..self.nodes.remove(&conn)? };
        self.conns.remove(&node.id);
        self.watchers.remove(&conn);
        self.gateway.take_if(|gateway| *gateway == node.id);
        node.known_by.remove(&conn);
        for other in node.knows.keys().chain(&node.known_by) {
            let Some(other) = self.nodes.get_mut(other) else { continue };
            other.knows.remove(&conn);
            other.known_by.remove(&conn);
            other.lines.remove(&conn);
            other.owed.members.swap_remove(&conn);
        }
        Some(node)
    }

    fn introduce(&mut self, conn: ConnId, to: ConnId) {
        let cluster = Arc::clone(&self.nodes[&conn].cluster);
        let Some(listener) = self.nodes.get_mut(&to).filter(|node| node.meets(&cluster)) else {
            return;
        };
        if let Entry::Vacant(unknown) = listener.knows.entry(conn) {
            unknown.insert(0);
            listener.owed.members.insert(conn);
            self.nodes.entry(conn).and_modify(|node| _ = node.known_by.insert(to));
        }
    }

    fn index(&mut self, conn: ConnId, record: Arc<Record>, reports: &mut Vec<Report>) -> Additions {
        let mut additions = Additions::default();
        let Some(node) = self.nodes.get_mut(&conn) else { return additions };
        let (old, is_gateway) =
            (std::mem::replace(&mut node.record, Arc::clone(&record)), node.is_gateway);
        let offers = topics(&record);
        for (&topic, &keep_last) in &offers {
            if !self.offered.contains_key(topic) {
                self.offered.insert(topic.into(), HashMap::default());
            }
            let offers = self.offered.get_mut(topic);
            let before = offers.and_then(|offers| offers.insert(conn, keep_last));
            if before.is_none() {
                additions.topics.push(topic.into());
            }
            if before.unwrap_or(0) != keep_last {
                self.note_most_kept(topic);
            }
        }
        for topic in topics(&old).into_keys().filter(|topic| !offers.contains_key(topic)) {
            let offers = self.offered.get_mut(topic);
            if offers.is_some_and(|offers| offers.remove(&conn).is_some() && offers.is_empty()) {
                self.offered.remove(topic);
            }
            self.note_most_kept(topic);
        }
        let mut wish = |wants, filter: &TopicFilter| {
            if !is_gateway {
                self.wishes = if wants { self.wishes + 1 } else { self.wishes - 1 };
                reports.push(Report::Wish(wants, filter.as_str().into()));
            }
        };
        let [filters, old] = [&record, &old].map(|record| HashSet::from_iter(&record.subscribed));
        for &filter in filters.difference(&old) {
            match self.wanted.get_mut(filter) {
                Some(conns) => _ = conns.insert(conn),
                None => self.wanted.insert(filter.clone(), HashSet::from_iter([conn])),
            }
            additions.filters.push(filter.clone());
            wish(true, filter);
        }
        for &filter in old.difference(&filters) {
            if self
                .wanted
                .get_mut(filter)
                .is_some_and(|conns| conns.remove(&conn) && conns.is_empty())
            {
                self.wanted.remove(filter);
            }
            wish(false, filter);
        }
        additions
    }
}

/// All that a subscriber can fetch from a node, with the number of values kept.
pub(super) fn topics(record: &Record) -> HashMap<&str, u32> {
    let ended = record.ended.iter().map(|topic| (&**topic, 0));
    ended.chain(record.published.iter().map(|offer| (&*offer.topic, offer.keep_last))).collect()
}
