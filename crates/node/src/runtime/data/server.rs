//! The socket at which a node's subscribers connect in the mesh, nodes and plain sockets alike.

use std::time::Instant;

use fanwire_node_proto::protocol::{ConnId, NODES_PREFIX};
use fanwire_node_proto::{ConnKey, Core, NodeEvent};
use fanwire_socket::inner::{AnySocket, EventQueue, PeerSender};
use fanwire_socket::{Error, Event, Received, Upstream};
use foldhash::HashSet;

use crate::logic::failures;
use crate::monitor::Events;

pub(in crate::runtime) struct Server {
    pub(super) socket: AnySocket,
    pub(super) sender: PeerSender,
    socket_events: EventQueue,
    /// The connections that have spoken the nodes' protocol. The core reports their ends in its own events.
    nodes: HashSet<ConnId>,
}

impl Server {
    pub(in crate::runtime) fn new(socket: AnySocket) -> Result<Self, Error> {
        let sender = PeerSender::of(&socket);
        let socket_events = EventQueue::of(&socket)?;
        Ok(Self { socket, sender, socket_events, nodes: HashSet::default() })
    }

    /// Gives the core all that has arrived. The socket `is_ready` if it has I/O to do.
    ///
    /// If plain subscribers have changed their subscriptions, this returns the change in their number.
    pub(super) fn read(
        &mut self,
        is_ready: bool,
        core: &mut Core,
        events: &Events,
    ) -> Result<Option<isize>, Error> {
        if is_ready {
            self.socket.poll_io()?;
        }
        // The events are taken first and handled last, so that a connection's end follows all of its messages.
        let socket_events = self.socket_events.take();
        if !is_ready && socket_events.is_empty() {
            return Ok(None);
        }
        let mut plain_change = None;
        while let Some((message, _)) = self.socket.recv_ready()? {
            match Upstream::from(Received::Message(message)) {
                Upstream::Subscribe { prefix, .. } if prefix != NODES_PREFIX => {
                    *plain_change.get_or_insert(0) += 1;
                }
                Upstream::Unsubscribe { prefix, .. } if prefix != NODES_PREFIX => {
                    *plain_change.get_or_insert(0) -= 1;
                }
                Upstream::Message(message) => {
                    let conn = ConnId::from(message.peer());
                    if message.first().starts_with(NODES_PREFIX) {
                        self.nodes.insert(conn);
                    }
                    core.on_message(ConnKey::Accepted(conn), message.first(), Instant::now());
                }
                _ => {}
            }
        }
        for event in socket_events {
            self.on_event(event, core, events);
        }
        Ok(plain_change)
    }

    fn on_event(&mut self, event: Event, core: &mut Core, events: &Events) {
        if let Event::Disconnected { peer, .. } = &event
            && self.nodes.remove(&peer.id.into())
        {
            core.on_disconnect(ConnKey::Accepted(peer.id.into()), Instant::now());
        } else if failures::is_server_event_reported(&event) {
            events.emit(NodeEvent::Socket(event));
        }
    }
}
