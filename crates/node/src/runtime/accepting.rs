//! The socket at which a node's subscribers connect in the mesh, nodes and plain sockets alike.

use std::time::Instant;

use fanwire_node_proto::protocol::{ConnId, NODES_PREFIX};
use fanwire_node_proto::{Core, Link, NodeEvent};
use fanwire_socket::inner::{AnySocket, EventQueue, PeerSender};
use fanwire_socket::{Error, Event, Reason, Received, Upstream};
use foldhash::HashSet;

use crate::monitor::Events;

pub(super) struct Accepting {
    pub(super) socket: AnySocket,
    pub(super) sender: PeerSender,
    socket_events: EventQueue,
    /// The connections that have spoken the nodes' protocol. Other events tell of their ends.
    nodes: HashSet<ConnId>,
    /// How many more prefixes the plain subscribers have, if they have changed any.
    pub(super) plain_change: Option<isize>,
}

impl Accepting {
    pub(super) fn new(socket: AnySocket) -> Result<Self, Error> {
        let (sender, socket_events) = (socket.peer_sender(), socket.event_queue()?);
        Ok(Self { socket, sender, socket_events, nodes: HashSet::default(), plain_change: None })
    }

    /// Gives the core all that the socket has read. The socket `is_ready` if it has I/O to do.
    pub(super) fn turn(
        &mut self,
        is_ready: bool,
        core: &mut Core,
        events: &Events,
    ) -> Result<(), Error> {
        if is_ready {
            self.socket.look()?;
        }
        // All that a connection has brought is here by the time that its end is told.
        let news = self.socket_events.take();
        while (is_ready || !news.is_empty())
            && let Some((message, _)) = self.socket.recv_ready()?
        {
            match Upstream::from(Received::Message(message)) {
                Upstream::Subscribe { prefix, .. } if prefix != NODES_PREFIX => {
                    *self.plain_change.get_or_insert(0) += 1
                }
                Upstream::Unsubscribe { prefix, .. } if prefix != NODES_PREFIX => {
                    *self.plain_change.get_or_insert(0) -= 1
                }
                Upstream::Message(message) => {
                    self.nodes.extend(
                        message
                            .first()
                            .starts_with(NODES_PREFIX)
                            .then(|| u64::from(message.peer())),
                    );
                    core.on_message(
                        Link::Accepted(message.peer().into()),
                        message.first(),
                        Instant::now(),
                    );
                }
                _ => {}
            }
        }
        news.into_iter().for_each(|event| self.on_event(event, core, events));
        Ok(())
    }

    fn on_event(&mut self, event: Event, core: &mut Core, events: &Events) {
        match &event {
            Event::Disconnected { peer, .. } if self.nodes.remove(&peer.id.into()) => {
                core.on_disconnect(Link::Accepted(peer.id.into()), Instant::now());
            }
            Event::Disconnected { peer, reason, .. }
                if peer.lost == 0 && !matches!(reason, Reason::Protocol(_)) => {}
            Event::Connected { .. }
            | Event::HandshakeFailed { reason: Reason::Closed | Reason::Detached, .. } => {}
            _ => events.emit(NodeEvent::Socket(event)),
        }
    }
}
