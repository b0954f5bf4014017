//! The broker as a [witness](fanwire_node_proto::witness), which tells a node who has published in its absence.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwire_node_proto::discovery::Record;
use fanwire_node_proto::protocol::ConnId;
use fanwire_node_proto::topic::{FilterMap, is_reserved};
use fanwire_node_proto::witness::{Arrival, Testimony, Witness};

use super::registry::{Node, Registry};

#[derive(Debug)]
pub(super) struct BrokerWitness {
    /// Each arrival is tagged with its cluster.
    arrivals: Witness<Arc<str>>,
    has_plain_publishers: bool,
    /// When the last plain publisher left.
    had_plain_publishers: Option<Instant>,
}

impl BrokerWitness {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            arrivals: Witness::new(now),
            has_plain_publishers: false,
            had_plain_publishers: None,
        }
    }

    /// Takes a node's new record, before the node has it.
    pub(super) fn on_record(&mut self, node: &Node, record: &Record, now: Instant) {
        self.arrivals.on_record(node.id, &node.record, record, Arc::clone(&node.cluster), now);
    }

    pub(super) fn on_plain_publishers(&mut self, are_connected: bool, now: Instant) {
        if std::mem::replace(&mut self.has_plain_publishers, are_connected) {
            self.had_plain_publishers = Some(now);
        }
    }

    pub(super) fn had_plain_publishers_since(&self, time: Instant) -> bool {
        self.has_plain_publishers || self.had_plain_publishers >= Some(time)
    }

    /// Tells the node on `conn` of the arrivals in its cluster. A publisher that is registered, and still offers all that it
    /// has ever published, is left out. The node hears of that one if it wants a topic.
    ///
    /// Only a recorder says how long it was `away`. Any other node has kept its subscriptions, by which it learns what it has
    /// missed of registered and plain publishers. So it is told of neither.
    pub(super) fn testify(
        &self,
        conn: ConnId,
        (span, away): (Duration, Duration),
        registry: &Registry,
        now: Instant,
    ) -> Testimony {
        let is_recorder = !away.is_zero();
        let is_whole = |publisher| {
            let record = registry.conn_of(publisher).map(|it| &registry.nodes[&it].record);
            record.is_some_and(|record| !is_recorder || record.withdrawn == 0)
        };
        let asker = &registry.nodes[&conn];
        let is_told = |node, cluster: &Arc<str>| asker.shares_cluster(cluster) && !is_whole(node);
        let mut testimony = self.arrivals.testify(span, is_told, now);
        // The gateway numbers a plain publisher's messages only while some node wants them.
        let wants_as_much = |other: &Node| {
            let (theirs, mut ours) =
                (FilterMap::of(&other.record.subscribed), asker.record.subscribed.iter());
            ours.all(|filter| {
                is_reserved(filter.as_str()) || theirs.covering(filter).next().is_some()
            })
        };
        let is_stand_in = |other: &Node| {
            other.id != asker.id
                && Some(other.id) != registry.gateway
                && now - other.subscribed >= away
                && wants_as_much(other)
        };
        let last = if self.has_plain_publishers { Some(now) } else { self.had_plain_publishers };
        if let Some(last) = last.map(|last| now - last).filter(|&last| is_recorder && last <= away)
            && !registry.nodes.values().any(is_stand_in)
        {
            testimony.arrivals.push(Arrival::of_plain_publishers(last));
        }
        testimony
    }
}
