//! The connections that subscribers have made to a node.

use std::collections::VecDeque;
use std::time::Instant;

use foldhash::HashMap;

use crate::protocol::ConnId;
use crate::protocol::request::Request;
use crate::publisher::Input;
use crate::{NodeId, Output};

/// Maps the connections to their nodes, and back.
#[derive(Debug, Default)]
pub(crate) struct Serving {
    /// Each connection's node, and when it was last heard.
    nodes: HashMap<ConnId, (NodeId, Instant)>,
    conns: HashMap<NodeId, ConnId>,
}

impl Serving {
    /// Turns a request into an input for the publisher of this node, whose identifier is `id`.
    /// Returns `None` if the request is to be ignored.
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
        Some(Input::Hello(conn, hello))
    }

    /// Returns when a node was last heard on its connection.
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
