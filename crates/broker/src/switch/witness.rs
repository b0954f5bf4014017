//! The broker as a [witness](fanwire_node_proto::witness), which tells a node who has published in its absence.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwire_node_proto::discovery::Record;
use fanwire_node_proto::discovery::leavers::{Leaver, Leavers};
use fanwire_node_proto::protocol::ConnId;
use fanwire_node_proto::protocol::farewell::Farewell;
use fanwire_node_proto::topic::{FilterMap, is_reserved};
use fanwire_node_proto::witness::{Arrival, Testimony, Witness};

use super::registry::{Node, Registry};

/// Plain sockets have no exact start, so a node that registers within this time is told of no loss.
const LATE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct BrokerWitness {
    /// Each arrival is tagged with its cluster.
    arrivals: Witness<Arc<str>>,
    leavers: Leavers<Arc<str>>,
    pub(super) has_plain_publishers: bool,
    /// When the first plain publisher came.
    first_plain_publisher: Option<Instant>,
    /// When the last plain publisher left.
    had_plain_publishers: Option<Instant>,
}

impl BrokerWitness {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            arrivals: Witness::new(now),
            leavers: Leavers::default(),
            has_plain_publishers: false,
            first_plain_publisher: None,
            had_plain_publishers: None,
        }
    }

    /// Takes a node's new record, before the node has it.
    pub(super) fn on_record(&mut self, node: &Node, record: &Record, now: Instant) {
        self.arrivals.on_record(node.id, &node.record, record, Arc::clone(&node.cluster), now);
    }

    pub(super) fn on_plain_publishers(&mut self, are_connected: bool, now: Instant) {
        self.first_plain_publisher = self.first_plain_publisher.or(are_connected.then_some(now));
        if std::mem::replace(&mut self.has_plain_publishers, are_connected) {
            self.had_plain_publishers = Some(now);
        }
    }

    pub(super) fn on_departure(&mut self, node: &Node, farewell: Option<Farewell>, now: Instant) {
        let cluster = Arc::clone(&node.cluster);
        self.leavers.add((node.id, &node.record), farewell, Duration::ZERO, cluster, now);
    }

    /// Returns the leavers of the last `span` that concern a node, apart from those that have come back.
    pub(super) fn leavers(
        &self,
        asker: &Node,
        span: Duration,
        registry: &Registry,
        now: Instant,
    ) -> Vec<Leaver> {
        let is_told = |node, cluster: &Arc<str>| {
            asker.shares_cluster(cluster) && registry.conn_of(node).is_none()
        };
        self.leavers.of_last(span, 0, &asker.record, is_told, now).map(|it| it.1).collect()
    }

    pub(super) fn had_plain_publishers_since(&self, time: Instant) -> bool {
        self.has_plain_publishers || self.had_plain_publishers > Some(time)
    }

    /// Whether a node that the broker has never had comes too late for plain publishers, after looking for a broker for a `span`.
    pub(super) fn is_late(
        &self,
        node: &Node,
        span: Duration,
        registry: &Registry,
        now: Instant,
    ) -> bool {
        span > LATE
            && self.first_plain_publisher.is_some_and(|first| now - first > LATE)
            && (self.has_plain_publishers
                || self.had_plain_publishers.is_some_and(|last| now - last <= span))
            && !has_stand_in(node, span, registry, now)
    }

    /// Tells the node on `conn` of the arrivals in its cluster. A publisher that is registered, and still offers all that it
    /// has ever published, is left out. The node hears of that one if it wants a topic.
    pub(super) fn testify(
        &self,
        conn: ConnId,
        (span, away): (Duration, Duration),
        registry: &Registry,
        now: Instant,
    ) -> Testimony {
        let is_whole = |publisher| {
            registry.conn_of(publisher).is_some_and(|it| registry.nodes[&it].record.withdrawn == 0)
        };
        let asker = &registry.nodes[&conn];
        let is_told = |node, cluster: &Arc<str>| asker.shares_cluster(cluster) && !is_whole(node);
        let mut testimony = self.arrivals.testify(span, is_told, now);
        let last = if self.has_plain_publishers { Some(now) } else { self.had_plain_publishers };
        if let Some(last) = last.map(|last| now - last).filter(|&last| last <= away)
            && !has_stand_in(asker, away, registry, now)
        {
            testimony.arrivals.push(Arrival::of_plain_publishers(last));
        }
        testimony
    }
}

/// Whether another node has wanted as much as the `asker` for the last `span`. The gateway numbers a plain publisher's messages
/// only while some node wants them.
fn has_stand_in(asker: &Node, span: Duration, registry: &Registry, now: Instant) -> bool {
    let wants_as_much = |other: &Node| {
        let (theirs, mut ours) =
            (FilterMap::of(&other.record.subscribed), asker.record.subscribed.iter());
        ours.all(|filter| is_reserved(filter.as_str()) || theirs.covering(filter).next().is_some())
    };
    registry.nodes.values().any(|other| {
        other.id != asker.id
            && Some(other.id) != registry.gateway
            && now - other.subscribed >= span
            && wants_as_much(other)
    })
}
