//! Asking all members of a cluster, and its brokers, for their status.

use fanwire_node_proto::status::NodeStatus;
use fanwire_socket::Error;

use crate::runtime::Answers;
use crate::runtime::asking::MeshConnections;
use crate::{Node, NodeOptions, config};

/// Asks a cluster for its status, through a node that subscribes to nothing and so is sent no data.
#[derive(Debug)]
pub struct Watcher {
    node: Node,
    /// With brokers there are no direct connections, because the inquiries go through the brokers.
    mesh: Option<MeshConnections>,
}

impl Watcher {
    /// Joins the cluster.
    pub fn open(options: NodeOptions) -> Result<Self, Error> {
        Self::through(Node::with_options(options.clone())?, options)
    }

    /// Watches through a node that has joined with these options.
    pub fn through(node: Node, options: NodeOptions) -> Result<Self, Error> {
        Ok(Self { node, mesh: MeshConnections::open(&config::inherit(options)?)? })
    }

    /// The watcher's node, which knows the members, their topics and the events.
    pub fn node(&self) -> &Node {
        &self.node
    }

    /// Sends an inquiry to each member and broker that is known now.
    pub fn ask(&mut self) -> Result<(), Error> {
        let runtime = &self.node.runtime;
        let Some(mesh) = &mut self.mesh else {
            runtime.ask_brokers();
            return Ok(());
        };
        mesh.send(&runtime.peers(), &NodeStatus::inquiry(runtime.id))
    }

    /// Returns the answers that have come since the last call.
    pub fn answers(&mut self) -> Result<Answers, Error> {
        let Some(mesh) = &mut self.mesh else { return Ok(self.node.runtime.answers.take()) };
        let nodes = mesh.receive(NodeStatus::from_answer)?.into_iter().collect();
        Ok(Answers { nodes, ..Answers::default() })
    }
}
