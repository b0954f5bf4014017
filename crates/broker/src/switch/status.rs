//! Status inquiries: the broker's own answer, and the forwarding of inquiries and answers between
//! nodes. A node whose queue is more than half full gets neither.

use std::time::{Duration, Instant};

use fanwire_node_proto::NodeId;
use fanwire_node_proto::protocol::ConnId;
use fanwire_node_proto::protocol::relay::Message;
use fanwire_node_proto::status::{self, BrokerFigures, BrokerStatus};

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
