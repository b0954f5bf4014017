//! Asking all members of a cluster, and its brokers, for their status.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use fanwire_node_proto::status::NodeStatus;
use fanwire_socket::inner::AnySocket;
use fanwire_socket::{Endpoint, Error};

use crate::runtime::Answers;
use crate::runtime::sockets::open_client;
use crate::{Node, NodeOptions, config};

/// A node that wants no topic, and so is sent no data.
#[derive(Debug)]
pub struct Watcher {
    node: Node,
    /// In the mesh, its connections to the members. With brokers, the questions go through those.
    mesh: Option<(AnySocket, BTreeSet<SocketAddr>)>,
}

impl Watcher {
    /// Joins the cluster.
    pub fn open(options: NodeOptions) -> Result<Self, Error> {
        Self::through(Node::with_options(options.clone())?, options)
    }

    /// Watches through a node that has joined with these options.
    pub fn through(node: Node, options: NodeOptions) -> Result<Self, Error> {
        let options = config::inherit(options)?;
        let socket = (!options.uses_brokers()).then(|| open_client(&options)).transpose()?;
        Ok(Self { node, mesh: socket.map(|socket| (socket, BTreeSet::new())) })
    }

    /// For the members, their topics and the events.
    pub fn node(&self) -> &Node {
        &self.node
    }

    /// Asks everyone who is known now.
    pub fn ask(&mut self) -> Result<(), Error> {
        let runtime = &self.node.runtime;
        let Some((socket, dialled)) = &mut self.mesh else {
            runtime.ask_brokers();
            return Ok(());
        };
        let members = runtime.peers();
        let due = BTreeSet::from_iter(
            members.iter().filter_map(|member| member.addresses.first().copied()),
        );
        let endpoint = |address| format!("tcp://{address}").parse::<Endpoint>();
        for address in dialled.difference(&due) {
            socket.detach(&endpoint(address)?)?;
        }
        for address in due.difference(dialled) {
            socket.connect(&endpoint(address)?)?;
        }
        *dialled = due;
        socket.send_upstream(&[&NodeStatus::inquiry(runtime.id)])
    }

    /// What has come since the last call.
    pub fn answers(&mut self) -> Result<Answers, Error> {
        let Some((socket, _)) = &mut self.mesh else {
            return Ok(self.node.runtime.take_answers());
        };
        socket.look()?;
        let mut answers = Answers::default();
        while let Some((message, _)) = socket.recv_ready()? {
            answers.nodes.extend(NodeStatus::from_answer(message.first()));
        }
        Ok(answers)
    }
}
