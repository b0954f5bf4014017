//! The servers of one topic, and the choice among them.

use std::collections::VecDeque;
use std::time::Instant;

use compact_str::CompactString;
use slab::Slab;

use super::call::{Call, CallId, is_waiting};
use super::context::Context;
use crate::NodeId;

/// A server is sent no further request while it has this many bytes of them.
const MAX_OUTSTANDING: usize = 4 << 20;

/// One topic's servers, and the calls that wait for any of them.
#[derive(Debug)]
pub(super) struct Route {
    pub(super) topic: CompactString,
    pub(super) servers: Vec<Server>,
    pub(super) waiting: VecDeque<CallId>,
    /// Where the search for the least busy server starts.
    pub(super) turn: usize,
    pub(super) gathers_until: Option<Instant>,
    pub(super) calls: usize,
    pub(super) last_used: Instant,
}

#[derive(Debug)]
pub(super) struct Server {
    pub(super) node: NodeId,
    /// The node is not known to serve the topic. It has calls to answer, or calls wait for it to be known.
    pub(super) is_withdrawn: bool,
    pub(super) calls: usize,
    pub(super) bytes: usize,
    pub(super) paused_until: Option<Instant>,
    pub(super) distrusted_until: Option<Instant>,
    /// The calls that are for this server alone.
    pub(super) waiting: VecDeque<CallId>,
}

impl Route {
    pub(super) fn present(&self) -> impl Iterator<Item = &Server> {
        self.servers.iter().filter(|server| !server.is_withdrawn)
    }

    pub(super) fn server(&mut self, node: NodeId) -> Option<&mut Server> {
        self.servers.iter_mut().find(|server| server.node == node)
    }

    /// Returns a node's entry. A new one is withdrawn.
    pub(super) fn server_or_new(&mut self, node: NodeId) -> &mut Server {
        let index =
            self.servers.iter().position(|server| server.node == node).unwrap_or_else(|| {
                self.servers.push(Server {
                    node,
                    is_withdrawn: true,
                    calls: 0,
                    bytes: 0,
                    paused_until: None,
                    distrusted_until: None,
                    waiting: VecDeque::new(),
                });
                self.servers.len() - 1
            });
        &mut self.servers[index]
    }

    pub(super) fn add_server(&mut self, node: NodeId, context: &mut Context) {
        context.post.connect(node);
        self.server_or_new(node).is_withdrawn = false;
    }

    /// Takes a waiting call that can be sent, and returns it with the index of its server.
    pub(super) fn next_assignment(
        &mut self,
        calls: &mut Slab<Call>,
        context: &Context,
    ) -> Option<(CallId, usize)> {
        let mut has_call = |waiting: &mut VecDeque<CallId>| {
            while waiting.pop_front_if(|&mut id| !is_waiting(calls, id)).is_some() {}
            !waiting.is_empty()
        };
        for (index, server) in self.servers.iter_mut().enumerate() {
            if has_call(&mut server.waiting) && server.has_room(context) {
                return Some((server.waiting.pop_front()?, index));
            }
        }
        if !has_call(&mut self.waiting) {
            return None;
        }
        if self.gathers_until.is_some_and(|until| context.now < until)
            && self.present().any(|server| context.post.session(server.node).is_none())
        {
            return None;
        }
        let count = self.servers.len();
        let first = if self.turn <= count { self.turn } else { self.turn.checked_rem(count)? };
        let in_turn = (first..count).chain(0..first);
        // A request fails for its size only if it is too large for every server.
        let len = calls[self.waiting.front()?.index()].bytes.len();
        let fits =
            |server: &Server| context.post.session(server.node).is_some_and(|it| len <= it.largest);
        let free = in_turn.map(|index| (index, &self.servers[index])).filter(|(_, server)| {
            server.has_room(context) && (fits(server) || !self.present().any(fits))
        });
        let (chosen, _) = free.min_by_key(|(_, server)| {
            (server.distrusted_until.is_some_and(|until| context.now < until), server.calls)
        })?;
        self.turn = chosen + 1;
        self.gathers_until = None;
        Some((self.waiting.pop_front()?, chosen))
    }
}

impl Server {
    fn has_room(&self, context: &Context) -> bool {
        let session = context.post.session(self.node);
        !self.is_withdrawn
            && self.paused_until.is_none_or(|until| until <= context.now)
            && session.is_some_and(|session| {
                !session.has_retired && session.backlog().max(self.bytes) < MAX_OUTSTANDING
            })
    }
}
