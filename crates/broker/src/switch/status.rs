//! What nodes ask about the cluster: the broker's own status and testimony, and the forwarding of
//! inquiries and answers between nodes. A node whose queue is more than half full gets none of them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwire_node_proto::NodeId;
use fanwire_node_proto::protocol::ConnId;
use fanwire_node_proto::protocol::relay::Message;
use fanwire_node_proto::status::{self, BrokerFigures, BrokerStatus};
use fanwire_node_proto::witness::{Testimony, Witness};

use super::outboxes::{Outboxes, Ports};
use super::registry::Registry;

/// The broker's last status. Counting visits every node, so frequent inquiries share one answer.
#[derive(Debug, Default)]
pub(super) struct StatusCache {
    made: Option<Instant>,
    encoded: Vec<u8>,
}

impl StatusCache {
    pub(super) fn new(age: Duration, figures: BrokerFigures, now: Instant) -> Self {
        Self { made: Some(now), encoded: BrokerStatus { age, figures }.encode() }
    }

    pub(super) fn is_stale(&self, now: Instant) -> bool {
        self.made.is_none_or(|made| now > made + status::MAX_AGE)
    }

    pub(super) fn encoded(&self) -> &[u8] {
        &self.encoded
    }
}

/// Tells the node on `conn` of the arrivals in its cluster. A publisher that is registered, and still
/// offers all that it has ever published, is left out. The node hears of that one if it wants a topic.
pub(super) fn testify(
    witness: &Witness<Arc<str>>,
    conn: ConnId,
    span: Duration,
    registry: &Registry,
    now: Instant,
) -> Testimony {
    let is_whole = |publisher| {
        registry.conn_of(publisher).is_some_and(|it| registry.nodes[&it].record.withdrawn == 0)
    };
    let asker = &registry.nodes[&conn];
    witness.testify(span, |node, cluster| asker.shares_cluster(cluster) && !is_whole(node), now)
}

/// Forwards an inquiry to `node`, if the asker has been told of that node.
pub(super) fn forward_inquiry(
    (conn, asker): (ConnId, NodeId),
    node: NodeId,
    registry: &Registry,
    outboxes: &mut Outboxes<impl Ports>,
) {
    if let Some(to) = registry.conn_of(node)
        && registry.nodes[&conn].knows.contains_key(&to)
    {
        outboxes.put_if_idle(to, Message::Inquire { node: asker });
    }
}

/// Forwards a node's status to the `asker`, if the asker has been told of that node.
pub(super) fn forward_answer(
    (conn, node): (ConnId, NodeId),
    asker: NodeId,
    status: &[u8],
    registry: &Registry,
    outboxes: &mut Outboxes<impl Ports>,
) {
    if status.len() <= status::LARGEST
        && let Some(to) = registry.conn_of(asker)
        && registry.nodes[&to].knows.contains_key(&conn)
    {
        outboxes.put_if_idle(to, Message::Status { node, status });
    }
}
