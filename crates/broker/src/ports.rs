//! The switch's way out to the broker's socket.

use fanwire_node::relay::{ConnId, Ports};
use fanwire_socket::compat::{Courier, peer_id};

#[derive(Debug)]
pub(crate) struct Sockets(pub(crate) Courier);

impl Ports for Sockets {
    fn send(&mut self, conn: ConnId, frames: &[u8]) {
        self.0.send_to(peer_id(conn), frames);
    }

    fn backlog(&self, conn: ConnId) -> usize {
        self.0.backlog(peer_id(conn))
    }

    fn expel(&mut self, conn: ConnId, why: &str) {
        self.0.expel(peer_id(conn), why);
    }

    fn crowd(&self, topic: &str) -> usize {
        self.0.subscribers(topic.as_bytes())
    }
}
