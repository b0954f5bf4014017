//! The connections of a node's subscribers.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::protocol::ConnId;
use crate::protocol::request::Request;
use crate::publisher::Input;
use crate::{NodeId, Output};

/// Which node has which connection.
#[derive(Debug, Default)]
pub(crate) struct Serving {
    nodes: HashMap<ConnId, NodeId>,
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
    ) -> Option<Input> {
        let Request::Hello(hello) = request else {
            return Some(Input::Request(*self.nodes.get(&conn)?, request));
        };
        let node = hello.subscriber;
        let is_newer = self.conns.get(&node).is_none_or(|&known| known < conn);
        (hello.publisher == id && is_newer && !self.nodes.contains_key(&conn)).then_some(())?;
        self.expel(node, "its node has connected again", outputs);
        self.nodes.insert(conn, node);
        self.conns.insert(node, conn);
        Some(Input::Hello(node, conn, hello.largest))
    }

    pub(crate) fn on_disconnect(&mut self, conn: ConnId) -> Option<Input> {
        let node = self.nodes.remove(&conn)?;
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
