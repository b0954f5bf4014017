//! The nodes that are registered at a broker, indexed by topic, and which of them know each other.
//!
//! Two nodes become partners when one wants a topic of the other, or may have missed a former one. They
//! stay partners until one of them leaves. Only partners are told of each other, so unrelated nodes cost each other nothing. A
//! node that watches the cluster is told of all nodes.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwire_node_proto::discovery::{Journal, Member, Record};
use fanwire_node_proto::protocol::ConnId;
use fanwire_node_proto::protocol::relay::{Register, Revision};
use fanwire_node_proto::topic::{FilterMap, matching_entries};
use fanwire_node_proto::{NodeId, TopicFilter};
use foldhash::{HashMap, HashSet};
use indexmap::IndexSet;

use super::Report;

const FEW_PATTERNS: usize = 8;

#[derive(Debug, Default)]
pub(super) struct Registry {
    pub(super) nodes: HashMap<ConnId, Node>,
    conns: HashMap<NodeId, ConnId>,
    /// For each topic, its publishers and the number of values that each of them keeps.
    offered: BTreeMap<Box<str>, HashMap<ConnId, u32>>,
    /// For each topic that keeps values, the most that any publisher keeps. This is cached because
    /// the gateway looks it up for every message.
    most_kept: HashMap<Box<str>, u32>,
    /// The publishers that each filter sums up [former topics](Record::former) of.
    former: FilterMap<HashSet<ConnId>>,
    /// The subscribers of each filter.
    wanted: FilterMap<HashSet<ConnId>>,
    /// The number of filters of all nodes other than the gateway.
    pub(super) filter_count: usize,
    watchers: HashSet<ConnId>,
    pub(super) gateway: Option<NodeId>,
}

#[derive(Debug)]
pub(super) struct Node {
    pub(super) id: NodeId,
    pub(super) cluster: Arc<str>,
    pub(super) is_gateway: bool,
    /// The largest value that the node accepts.
    pub(super) largest: usize,
    /// The version of `record`.
    pub(super) version: u64,
    pub(super) record: Arc<Record>,
    pub(super) journal: Journal,
    pub(super) round_trip: Duration,
    /// When the node last subscribed to something.
    pub(super) subscribed: Instant,
    /// When the node was last reported to be slow.
    pub(super) reported_slow: Option<Instant>,
    /// The nodes that this node is told of, each with the version of its record that was last sent.
    pub(super) knows: HashMap<ConnId, u64>,
    /// The nodes that are told of this node.
    pub(super) known_by: HashSet<ConnId>,
    pub(super) pending: Pending,
    /// The node's latest circuit to each of its publishers.
    pub(super) circuits: HashMap<ConnId, CircuitState>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct CircuitState {
    pub(super) serial: u64,
    pub(super) is_open: bool,
}

/// The updates that a node has yet to be sent. Only the latest of each kind counts.
#[derive(Debug, Default)]
pub(super) struct Pending {
    /// The members whose records are new to the node.
    pub(super) members: IndexSet<ConnId, foldhash::fast::RandomState>,
    /// The node is due a `Listed` message.
    pub(super) listed: bool,
    /// The node is due the number of plain subscribers of each of its topics.
    pub(super) plain_counts: bool,
    /// The orphans to send, by their numbers. One that has been sent in part has the number of its
    /// next message.
    pub(super) orphans: BTreeMap<u64, Option<u64>>,
    /// The serial number of the node's last `Fetch`, until that has been answered.
    pub(super) fetch: Option<u64>,
    /// The bytes of orphans that the node has been sent.
    pub(super) orphans_sent: u64,
    /// The bytes of orphans that the node has acknowledged.
    pub(super) orphans_taken: u64,
}

/// The entries of a new record that the previous one did not have.
#[derive(Debug, Default)]
struct Additions {
    topics: Vec<Box<str>>,
    filters: Vec<TopicFilter>,
}

impl CircuitState {
    pub(super) fn open(serial: u64) -> Self {
        Self { serial, is_open: true }
    }
}

impl Pending {
    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty()
            && !self.listed
            && !self.plain_counts
            && self.orphans.is_empty()
            && self.fetch.is_none()
    }
}

impl Node {
    pub(super) fn member(&self) -> Member {
        Member::without_address(self.id, Arc::clone(&self.record))
    }

    /// Whether the node may meet the nodes of `cluster`. An empty name matches every cluster.
    pub(super) fn shares_cluster(&self, cluster: &str) -> bool {
        self.cluster.is_empty() || cluster.is_empty() || *self.cluster == *cluster
    }
}

impl Registry {
    pub(super) fn conns(&self) -> Vec<ConnId> {
        self.nodes.keys().copied().collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        let Self {
            nodes,
            conns,
            offered,
            most_kept,
            former,
            wanted,
            filter_count,
            watchers,
            gateway,
        } = self;
        nodes.is_empty()
            && conns.is_empty()
            && offered.is_empty()
            && most_kept.is_empty()
            && former.is_empty()
            && wanted.is_empty()
            && *filter_count == 0
            && watchers.is_empty()
            && gateway.is_none()
    }

    pub(super) fn node_at(&self, conn: ConnId) -> Option<NodeId> {
        self.nodes.get(&conn).map(|node| node.id)
    }

    pub(super) fn conn_of(&self, node: NodeId) -> Option<ConnId> {
        self.conns.get(&node).copied()
    }

    /// Returns the filters that match a topic, of any node.
    pub(super) fn filters_of<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = TopicFilter> {
        self.wanted.filters_of(topic)
    }

    /// Returns the nodes other than the gateway that have this very filter.
    pub(super) fn subscribers_of(&self, filter: &TopicFilter) -> impl Iterator<Item = ConnId> {
        let conns = self.wanted.get(filter).into_iter().flatten().copied();
        conns.filter(|conn| !self.nodes[conn].is_gateway)
    }

    /// Names a node for the broker's log.
    pub(super) fn describe(&self, conn: ConnId) -> String {
        let describe = |node: &Node| format!("node {} ({})", node.id, node.record.name);
        self.nodes.get(&conn).map(describe).unwrap_or_default()
    }

    /// Returns the connection of `other`, if the node on `conn` has been told of it. The two are
    /// partners from then on, even if the node only watched, so that each is told when the other
    /// leaves.
    pub(super) fn connect(&mut self, conn: ConnId, other: NodeId) -> Option<ConnId> {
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

    /// Returns each publisher of each topic that a filter matches.
    pub(super) fn offers_for(&self, filter: &TopicFilter) -> Vec<(ConnId, Box<str>)> {
        let offers = matching_entries(&self.offered, filter);
        offers.flat_map(|(topic, conns)| conns.keys().map(|&conn| (conn, topic.clone()))).collect()
    }

    /// Adds a node with an empty record, and introduces it to the watchers.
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
            reported_slow: None,
            knows: HashMap::default(),
            known_by: HashSet::default(),
            pending: Pending::default(),
            circuits: HashMap::default(),
        };
        if register.is_gateway {
            self.gateway.get_or_insert(node.id);
        }
        self.conns.insert(node.id, conn);
        self.nodes.insert(conn, node);
        for watcher in self.watchers.clone() {
            self.introduce(conn, watcher);
        }
    }

    /// Introduces all present and future nodes to a watcher.
    pub(super) fn watch(&mut self, watcher: ConnId) {
        if self.watchers.insert(watcher) {
            for conn in self.conns().into_iter().filter(|&conn| conn != watcher) {
                self.introduce(conn, watcher);
            }
        }
    }

    /// Returns the record that a node's revision leads to, or `None` if the revision is malformed
    /// or does not follow the last one.
    pub(super) fn decode(&self, conn: ConnId, revision: Revision<'_>) -> Option<Record> {
        if revision.from == 0 {
            return Record::parse(revision.deltas);
        }
        let node = self.nodes.get(&conn).filter(|node| node.version == revision.from)?;
        node.record.after(revision.deltas)
    }

    /// Gives a node the `record` that its `revision` leads to, and pairs it with its new partners.
    /// Returns the topics that are new.
    pub(super) fn update(
        &mut self,
        conn: ConnId,
        record: Record,
        revision: Revision<'_>,
        reports: &mut Vec<Report>,
    ) -> Vec<Box<str>> {
        let Revision { from, to, deltas, round_trip } = revision;
        let Some(node) = self.nodes.get_mut(&conn) else { return Vec::new() };
        if from > 0 && to > from {
            node.journal.add((from, to), deltas, &record);
        } else {
            node.journal = Journal::default();
        }
        node.version = to;
        node.round_trip = round_trip;

        let mut partners = HashSet::default();
        // A topic can come and go between two records, or before the first one.
        if record.withdrawn > node.record.registrations {
            partners
                .extend(record.former.iter().flat_map(|it| self.wanted.overlapping(it)).flatten());
        }
        let additions = self.set_record(conn, Arc::new(record), reports);
        // A filter that is new here may be old, because its node has been cut off.
        partners
            .extend(additions.filters.iter().flat_map(|it| self.former.overlapping(it)).flatten());
        for topic in &additions.topics {
            partners.extend(self.wanted.matching(topic).flatten());
        }
        // Each pattern may have to look at every topic, so many of them do that together.
        let (patterns, mut filters): (Vec<_>, Vec<_>) =
            additions.filters.into_iter().partition(TopicFilter::is_pattern);
        if patterns.len() > FEW_PATTERNS {
            let patterns = FilterMap::of(&patterns);
            let matched = self.offered.iter().filter(|(topic, _)| patterns.matches(topic));
            partners.extend(matched.flat_map(|(_, offers)| offers.keys()));
        } else {
            filters.extend(patterns);
        }
        for filter in &filters {
            partners.extend(
                matching_entries(&self.offered, filter).flat_map(|(_, offers)| offers.keys()),
            );
        }
        for partner in partners {
            self.pair(conn, partner);
        }
        additions.topics
    }

    /// Makes two nodes partners. A node can be its own partner, unless it is the gateway.
    pub(super) fn pair(&mut self, a: ConnId, b: ConnId) {
        if a != b || !self.nodes[&a].is_gateway {
            self.introduce(a, b);
            self.introduce(b, a);
        }
    }

    /// Removes a node and all references to it. Returns the node with its last record.
    pub(super) fn remove(&mut self, conn: ConnId, reports: &mut Vec<Report>) -> Option<Node> {
        let record = Arc::clone(&self.nodes.get(&conn)?.record);
        self.set_record(conn, Arc::default(), reports);
        let mut node = Node { record, ..self.nodes.remove(&conn)? };
        self.conns.remove(&node.id);
        self.watchers.remove(&conn);
        self.gateway.take_if(|gateway| *gateway == node.id);
        node.known_by.remove(&conn);
        for other in node.knows.keys().chain(&node.known_by) {
            let Some(other) = self.nodes.get_mut(other) else { continue };
            other.knows.remove(&conn);
            other.known_by.remove(&conn);
            other.circuits.remove(&conn);
            other.pending.members.swap_remove(&conn);
        }
        Some(node)
    }

    /// Has the node on `to` told of the node on `conn` from now on, if they share a cluster.
    fn introduce(&mut self, conn: ConnId, to: ConnId) {
        let cluster = Arc::clone(&self.nodes[&conn].cluster);
        let Some(listener) = self.nodes.get_mut(&to).filter(|node| node.shares_cluster(&cluster))
        else {
            return;
        };
        if let Entry::Vacant(unknown) = listener.knows.entry(conn) {
            unknown.insert(0);
            listener.pending.members.insert(conn);
            if let Some(node) = self.nodes.get_mut(&conn) {
                node.known_by.insert(to);
            }
        }
    }

    /// Replaces a node's record, and brings the indexes up to date.
    fn set_record(
        &mut self,
        conn: ConnId,
        record: Arc<Record>,
        reports: &mut Vec<Report>,
    ) -> Additions {
        let Some(node) = self.nodes.get_mut(&conn) else { return Additions::default() };
        let old = std::mem::replace(&mut node.record, Arc::clone(&record));
        for filter in &old.former {
            unlist(&mut self.former, filter, conn);
        }
        for filter in &record.former {
            self.former.entry(filter).insert(conn);
        }
        Additions {
            topics: self.index_topics(conn, &old, &record),
            filters: self.index_filters(conn, &old, &record, reports),
        }
    }

    /// Returns the topics that only the `new` record has.
    fn index_topics(&mut self, conn: ConnId, old: &Record, new: &Record) -> Vec<Box<str>> {
        let mut added = Vec::new();
        let mut old_topics = topics(old);
        for (topic, keep_last) in topics(new) {
            // Searching the index costs far more than this, and few topics change at a time.
            if old_topics.remove(topic) == Some(keep_last) {
                continue;
            }
            let publishers = match self.offered.get_mut(topic) {
                Some(publishers) => publishers,
                None => self.offered.entry(topic.into()).or_default(),
            };
            let before = publishers.insert(conn, keep_last);
            if before.is_none() {
                added.push(topic.into());
            }
            if before.unwrap_or(0) != keep_last {
                self.update_most_kept(topic);
            }
        }
        for topic in old_topics.into_keys() {
            if let Some(publishers) = self.offered.get_mut(topic) {
                publishers.remove(&conn);
                if publishers.is_empty() {
                    self.offered.remove(topic);
                }
            }
            self.update_most_kept(topic);
        }
        added
    }

    /// Returns the filters that only the `new` record has.
    fn index_filters(
        &mut self,
        conn: ConnId,
        old: &Record,
        new: &Record,
        reports: &mut Vec<Report>,
    ) -> Vec<TopicFilter> {
        let is_gateway = self.nodes[&conn].is_gateway;
        let old = HashSet::from_iter(old.filters());
        let new = HashSet::from_iter(new.filters());
        let mut added = Vec::new();
        for &filter in new.difference(&old) {
            self.wanted.entry(filter).insert(conn);
            added.push(filter.clone());
            if !is_gateway {
                self.filter_count += 1;
                reports.push(Report::Subscribed(filter.stem().into()));
            }
        }
        for &filter in old.difference(&new) {
            unlist(&mut self.wanted, filter, conn);
            if !is_gateway {
                self.filter_count -= 1;
                reports.push(Report::Unsubscribed(filter.stem().into()));
            }
        }
        added
    }

    fn update_most_kept(&mut self, topic: &str) {
        let most = self.offered.get(topic).and_then(|offers| offers.values().copied().max());
        if let Some(most @ 1..) = most {
            self.most_kept.insert(topic.into(), most);
        } else {
            self.most_kept.remove(topic);
        }
    }
}

/// Removes a node from those that an index lists under a filter.
fn unlist(index: &mut FilterMap<HashSet<ConnId>>, filter: &TopicFilter, conn: ConnId) {
    if index.get_mut(filter).is_some_and(|conns| conns.remove(&conn) && conns.is_empty()) {
        index.remove(filter);
    }
}

/// Returns all topics that a subscriber can fetch from a node, each with the number of values that
/// it keeps.
pub(super) fn topics(record: &Record) -> HashMap<&str, u32> {
    let ended = record.ended.iter().map(|topic| (&**topic, 0));
    ended.chain(record.published.iter().map(|offer| (&*offer.topic, offer.keep_last))).collect()
}
