//! The broker's own status, and carrying those of the nodes. Where there is no room, neither is sent.

use std::time::Instant;

use super::{Ports, Switch};
use crate::NodeId;
use crate::protocol::ConnId;
use crate::protocol::relay::Message;
use crate::status::{self, BrokerFigures, BrokerStatus};

impl<P: Ports> Switch<P> {
    /// Its counters.
    pub fn figures(&self) -> BrokerFigures {
        BrokerFigures {
            nodes: self.registry.nodes.len() as u64,
            queued_bytes: self.registry.nodes.keys().map(|&conn| self.post.load(conn) as u64).sum(),
            kept_bytes: self.store.cost() as u64,
            ..self.figures
        }
    }

    pub(super) fn inquire(
        &mut self,
        (conn, asker): (ConnId, NodeId),
        node: NodeId,
        now: Instant,
    ) -> Option<()> {
        if node.0 != self.id {
            let to = self.registry.conn_of(node)?;
            self.registry.nodes[&conn].knows.contains_key(&to).then_some(())?;
            return self.offer(to, Message::Inquire { node: asker });
        }
        // Counting visits every node, so one that asks without pause is not answered each time.
        self.status.take_if(|(made, _)| now > *made + status::FRESH);
        let (made, status) = self.status.take().unwrap_or_else(|| {
            (now, BrokerStatus { age: now - self.born, figures: self.figures() }.encode())
        });
        self.offer(conn, Message::Status { node, status: &status });
        self.status = Some((made, status));
        Some(())
    }

    pub(super) fn pass_status(
        &mut self,
        (conn, node): (ConnId, NodeId),
        asker: NodeId,
        status: &[u8],
    ) -> Option<()> {
        let to = self.registry.conn_of(asker).filter(|_| status.len() <= status::LARGEST)?;
        self.registry.nodes[&to].knows.contains_key(&conn).then_some(())?;
        self.offer(to, Message::Status { node, status })
    }

    fn offer(&mut self, to: ConnId, message: Message<'_>) -> Option<()> {
        (self.post.load(to) <= self.limits.queue / 2).then(|| self.post.put(to, message))
    }
}
