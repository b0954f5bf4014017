//! The connections of a node's subscribers.

use std::sync::Arc;
use std::time::Instant;

use fanwire_socket::compat::AnySocket;
use fanwire_socket::{Error, Event, Monitor, PeerId, Reason, Received, Upstream};
use foldhash::{HashMap, HashSet};

use super::answering::Answering;
use super::{Outbound, Runtime, clock};
use crate::discovery::Change;
use crate::outlet::Outlet;
use crate::protocol::relay::Message;
use crate::protocol::{LONGEST_TRANSIT, NODES_PREFIX, Request, Unread};
use crate::{NodeEvent, NodeId, lock};

/// Why a node's connection is ended through no fault of its own. Other events tell of these.
const HAS_LEFT: &str = "its node has left the cluster";
const IS_REPLACED: &str = "its node has connected again";

pub(super) struct Serving {
    runtime: Arc<Runtime>,
    pub(super) socket: AnySocket,
    monitor: Monitor,
    answering: Answering,
    nodes: HashMap<PeerId, NodeId>,
}

impl Serving {
    pub(super) fn new(runtime: Arc<Runtime>, socket: AnySocket) -> Result<Self, Error> {
        let (answering, nodes) = Default::default();
        Ok(Self { runtime, monitor: socket.monitor()?, socket, answering, nodes })
    }

    /// Does the socket's I/O, and acts on what has come.
    pub(super) fn turn(&mut self) -> Result<(), Error> {
        self.socket.look()?;
        let (mut requests, mut askers, mut prefixes) = (Vec::new(), HashSet::default(), 0isize);
        while let Some((message, _)) = self.socket.recv_ready()? {
            match Upstream::from(Received::Message(message)) {
                Upstream::Subscribe { prefix, .. } if prefix != NODES_PREFIX => prefixes += 1,
                Upstream::Unsubscribe { prefix, .. } if prefix != NODES_PREFIX => prefixes -= 1,
                Upstream::Message(message) => match Request::parse(message.first()) {
                    Ok(request) => requests.push((message.peer(), request)),
                    Err(Unread::Malformed) => self.runtime.count_bad_message(),
                    Err(Unread::Newer) => {
                        let asks =
                            matches!(Message::parse(message.first()), Ok(Message::Inquire { .. }));
                        askers.extend(asks.then(|| message.peer()));
                    }
                },
                _ => {}
            }
        }
        for peer in askers {
            self.answering.answer(&self.runtime, &self.socket.courier(), peer, self.runtime.id);
        }
        self.with_outlet(|this, outlet| {
            outlet.wire().plain = outlet.wire().plain.saturating_add_signed(prefixes);
            requests.into_iter().for_each(|(peer, request)| this.on_request(peer, request, outlet));
        });
        Ok(())
    }

    /// Lets go of the connections that have been found closed.
    pub(super) fn tidy(&mut self) {
        self.with_outlet(|_, _| {});
    }

    pub(super) fn on_change(&mut self, change: &Change, now: Instant) {
        self.with_outlet(|this, outlet| match change {
            Change::Present(member) => outlet.on_member(member, now),
            Change::Absent(node, reason) => {
                // It must not hold up a publisher that blocks.
                this.hang_up(*node, HAS_LEFT, outlet);
                outlet.on_departure(*node, *reason != Reason::Closed);
            }
            Change::Ends(..) | Change::Refused(..) => {}
        });
    }

    /// Does `work`, then lets go of the connections that have ended, and wakes whoever waits.
    fn with_outlet(&mut self, work: impl FnOnce(&mut Self, &mut Outlet<Outbound>)) {
        let (runtime, mut troubles) = (Arc::clone(&self.runtime), Vec::new());
        let mut state = lock(&runtime.publishing);
        let outlet = &mut state.outlet;
        work(self, outlet);
        while let Some(event) = self.monitor.try_recv() {
            match &event {
                Event::Disconnected { peer, .. } if self.nodes.contains_key(&peer.id) => {
                    self.hang_up(self.nodes[&peer.id], "", outlet);
                }
                Event::Disconnected { reason: Reason::Protocol(why), .. }
                    if ![HAS_LEFT, IS_REPLACED, ""].contains(&why.as_str()) =>
                {
                    troubles.push(event)
                }
                Event::Disconnected { peer, .. } if peer.lost == 0 => {}
                Event::Connected { .. }
                | Event::HandshakeFailed { reason: Reason::Closed | Reason::Detached, .. } => {}
                _ => troubles.push(event),
            }
        }
        while let Some(node) = outlet.wire().gone.pop() {
            if !outlet.wire().peers.contains_key(&node) {
                self.hang_up(node, "", outlet);
            }
        }
        runtime.unlock_with_progress(state);
        troubles.into_iter().for_each(|event| runtime.events.emit(NodeEvent::Socket(event)));
    }

    fn on_request(&mut self, peer: PeerId, request: Request, outlet: &mut Outlet<Outbound>) {
        let now = Instant::now();
        let mut written = now;
        if let Request::Subscribe(subscribe) = &request {
            written = subscribe.written(clock(), now, LONGEST_TRANSIT);
            let node = subscribe.subscriber;
            let is_newer = outlet.wire().peers.get(&node).is_none_or(|&known| known < peer);
            if subscribe.publisher == self.runtime.id && is_newer && !self.nodes.contains_key(&peer)
            {
                self.hang_up(node, IS_REPLACED, outlet);
                self.nodes.insert(peer, node);
                outlet.wire().peers.insert(node, peer);
            }
        }
        if let Some(&node) = self.nodes.get(&peer) {
            outlet.handle(node, request, written, now);
        }
    }

    fn hang_up(&mut self, node: NodeId, why: &str, outlet: &mut Outlet<Outbound>) {
        outlet.disconnect(node, Instant::now());
        self.nodes.retain(|_, other| *other != node);
        if let Some(peer) = outlet.wire().peers.remove(&node) {
            outlet.wire().server.expel(peer, why);
        }
    }
}
