//! Connects the switch to the broker's socket.

use bytes::Bytes;
use fanwire_node_proto::protocol::ConnId;
use fanwire_socket::PeerId;
use fanwire_socket::inner::PeerSender;

use crate::switch::Ports;

#[derive(Debug)]
pub(crate) struct Sockets(pub(crate) PeerSender);

impl Ports for Sockets {
    fn send(&mut self, conn: ConnId, frames: &[u8]) {
        self.0.send_to(PeerId::from_number(conn), frames);
    }

    fn send_with_tail(&mut self, conn: ConnId, head: &[u8], tail: &Bytes) {
        self.0.send_with_tail(PeerId::from_number(conn), head, tail);
    }

    fn backlog(&self, conn: ConnId) -> usize {
        self.0.backlog(PeerId::from_number(conn))
    }

    fn expel(&mut self, conn: ConnId, why: &str) {
        self.0.expel(PeerId::from_number(conn), why);
    }

    fn plain_subscribers(&self, topic: &str) -> usize {
        self.0.subscribers(topic.as_bytes())
    }
}
