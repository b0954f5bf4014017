//! Asking all members of a cluster, and its brokers, for their status.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use fanwire_node_proto::status::NodeStatus;
use fanwire_socket::inner::AnySocket;
use fanwire_socket::{Endpoint, Error};

use crate::runtime::Answers;
use crate::runtime::sockets::open_client;
use crate::{Node, NodeOptions, config};

/// Asks a cluster for its status, through a node that subscribes to nothing and so is sent no data.
#[derive(Debug)]
pub struct Watcher {
    node: Node,
    /// With brokers there are no direct connections, because the inquiries go through the brokers.
    mesh: Option<MeshConnections>,
}

/// A watcher's own connections to the members of the mesh.
#[derive(Debug)]
struct MeshConnections {
    socket: AnySocket,
    dialled: BTreeSet<SocketAddr>,
}

impl Watcher {
    /// Joins the cluster.
    pub fn open(options: NodeOptions) -> Result<Self, Error> {
        Self::through(Node::with_options(options.clone())?, options)
    }

    /// Watches through a node that has joined with these options.
    pub fn through(node: Node, options: NodeOptions) -> Result<Self, Error> {
        let options = config::inherit(options)?;
        if options.uses_brokers() {
            return Ok(Self { node, mesh: None });
        }
        let mesh = MeshConnections { socket: open_client(&options)?, dialled: BTreeSet::new() };
        Ok(Self { node, mesh: Some(mesh) })
    }

    /// The watcher's node, which knows the members, their topics and the events.
    pub fn node(&self) -> &Node {
        &self.node
    }

    /// Sends an inquiry to each member and broker that is known now.
    pub fn ask(&mut self) -> Result<(), Error> {
        let runtime = &self.node.runtime;
        let Some(MeshConnections { socket, dialled }) = &mut self.mesh else {
            runtime.ask_brokers();
            return Ok(());
        };
        let members = runtime.peers();
        let wanted = BTreeSet::from_iter(
            members.iter().filter_map(|member| member.addresses.first().copied()),
        );
        let endpoint = |address| format!("tcp://{address}").parse::<Endpoint>();
        for address in dialled.difference(&wanted) {
            socket.detach(&endpoint(address)?)?;
        }
        for address in wanted.difference(dialled) {
            socket.connect(&endpoint(address)?)?;
        }
        *dialled = wanted;
        socket.send_upstream(&[&NodeStatus::inquiry(runtime.id)])
    }

    /// Returns the answers that have come since the last call.
    pub fn answers(&mut self) -> Result<Answers, Error> {
        let Some(MeshConnections { socket, .. }) = &mut self.mesh else {
            return Ok(self.node.runtime.answers.take());
        };
        socket.poll_io()?;
        let mut answers = Answers::default();
        while let Some((message, _)) = socket.recv_ready()? {
            answers.nodes.extend(NodeStatus::from_answer(message.first()));
        }
        Ok(answers)
    }
}
