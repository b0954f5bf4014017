//! Connections to members of the mesh that carry only questions and their answers.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use fanwire_node_proto::discovery::Member;
use fanwire_socket::inner::AnySocket;
use fanwire_socket::{Endpoint, Error};

use super::sockets::open_client;
use crate::NodeOptions;

#[derive(Debug)]
pub(crate) struct MeshConnections {
    socket: AnySocket,
    dialled: BTreeSet<SocketAddr>,
}

impl MeshConnections {
    /// Returns `None` for a node that uses brokers, since that asks through them.
    pub(crate) fn open(options: &NodeOptions) -> Result<Option<Self>, Error> {
        let socket = (!options.uses_brokers()).then(|| open_client(options)).transpose()?;
        Ok(socket.map(|socket| Self { socket, dialled: BTreeSet::new() }))
    }

    /// Connects to exactly these members, and sends a message to those that have been reached by now.
    pub(crate) fn send(&mut self, members: &[Member], message: &[u8]) -> Result<(), Error> {
        let wanted = BTreeSet::from_iter(
            members.iter().filter_map(|member| member.addresses.first().copied()),
        );
        let endpoint = |address| format!("tcp://{address}").parse::<Endpoint>();
        for address in self.dialled.difference(&wanted) {
            self.socket.detach(&endpoint(address)?)?;
        }
        for address in wanted.difference(&self.dialled) {
            self.socket.connect(&endpoint(address)?)?;
        }
        self.dialled = wanted;
        self.socket.send_upstream(&[message])
    }

    /// Returns the messages that have come since the last call, apart from those that do not `parse`.
    pub(crate) fn receive<T>(&mut self, parse: fn(&[u8]) -> Option<T>) -> Result<Vec<T>, Error> {
        self.socket.poll_io()?;
        let mut answers = Vec::new();
        while let Some((message, _)) = self.socket.recv_ready()? {
            answers.extend(parse(message.first()));
        }
        Ok(answers)
    }
}
