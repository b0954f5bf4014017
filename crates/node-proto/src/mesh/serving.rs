//! The connections of a node's subscribers.

use std::collections::VecDeque;
use std::time::Instant;

use foldhash::HashMap;

use crate::protocol::ConnId;
use crate::protocol::request::Request;
use crate::publisher::Input;
use crate::{NodeId, Output};

/// Which node has which connection.
#[derive(Debug, Default)]
pub(crate) struct Serving {
    /// Each with when it was last heard.
    nodes: HashMap<ConnId, (NodeId, Instant)>,
    conns: HashMap<NodeId, ConnId>,
}

impl Serving {
    /// Returns what the publisher of the node `id` is to hear of a request.
    pub(crate) fn on_request(
        &mut self,
        id: NodeId,
        conn: ConnId,
        request: Request,
        outputs: &mut VecDeque<Output>,
        now: Instant,
    ) -> Option<Input> {
        let Request::Hello(hello) = request else {
            let (node, heard) = self.nodes.get_mut(&conn)?;
            *heard = now;
            return Some(Input::Request(*node, request));
        };
        let node = hello.subscriber;
        let is_newer = self.conns.get(&node).is_none_or(|&known| known < conn);
        if hello.publisher != id || !is_newer || self.nodes.contains_key(&conn) {
            return None;
        }
        self.expel(node, "its node has connected again", outputs);
        self.nodes.insert(conn, (node, now));
        self.conns.insert(node, conn);
        Some(Input::Hello(node, conn, hello.largest))
    }

    /// When a node was last heard on its connection.
    pub(crate) fn heard(&self, node: NodeId) -> Option<Instant> {
        Some(self.nodes.get(self.conns.get(&node)?)?.1)
    }

    pub(crate) fn on_disconnect(&mut self, conn: ConnId) -> Option<Input> {
        let (node, _) = self.nodes.remove(&conn)?;
        self.conns.remove(&node);
        Some(Input::Disconnect(node))
    }

    pub(crate) fn expel(
        &mut self,
        node: NodeId,
        why: &'static str,
        outputs: &mut VecDeque<Output>,
    ) {
        if let Some(conn) = self.conns.remove(&node) {
            self.nodes.remove(&conn);
            outputs.push_back(Output::Expel(conn, why));
        }
    }
}
