//! How a node reaches the other nodes: directly in the mesh, or through brokers.

use std::collections::VecDeque;
use std::time::Instant;

use fanwire_core::Endpoint;

use crate::mesh::Mesh;
use crate::protocol::ConnId;
use crate::publisher::Input;
use crate::relay::Client;
use crate::subscriber::Subscriber;
use crate::{Config, ConnKey, NodeId, Output};

#[derive(Debug)]
pub(crate) enum Topology {
    Mesh(Box<Mesh>),
    Brokers(Box<Client>),
}

impl Topology {
    pub(crate) fn new(id: NodeId, config: &Config, now: Instant) -> Self {
        if config.uses_brokers {
            Self::Brokers(Box::new(Client::new(id, config, now)))
        } else {
            Self::Mesh(Box::new(Mesh::new(id, now)))
        }
    }

    pub(crate) fn has_member(&self, node: NodeId) -> bool {
        match self {
            Self::Mesh(mesh) => mesh.dialling.record(node).is_some(),
            Self::Brokers(client) => client.has_member(node),
        }
    }

    /// Whether every needed publisher has been met, and has sent the kept values of the present filters.
    pub(crate) fn has_snapshot(&self, subscriber: &mut Subscriber, now: Instant) -> bool {
        match self {
            Self::Mesh(mesh) => mesh.dialling.has_snapshot(subscriber),
            Self::Brokers(client) => client.has_snapshot(subscriber, now),
        }
    }

    pub(crate) fn on_connect(
        &mut self,
        conn: ConnId,
        endpoint: &Endpoint,
        subscriber: &mut Subscriber,
        now: Instant,
    ) {
        match self {
            Self::Mesh(mesh) => mesh.dialling.on_connect(conn, endpoint, subscriber, now),
            Self::Brokers(client) => client.on_connect(conn, now),
        }
    }

    /// Handles the end of a connection. Returns the input for the publisher, if a subscriber had made the connection.
    pub(crate) fn on_disconnect(
        &mut self,
        conn_key: ConnKey,
        subscriber: &mut Subscriber,
        now: Instant,
    ) -> Option<Input> {
        match (self, conn_key) {
            (Self::Mesh(mesh), ConnKey::Accepted(conn)) => return mesh.serving.on_disconnect(conn),
            (Self::Mesh(mesh), ConnKey::Dialled(conn)) => {
                mesh.dialling.on_disconnect(conn, subscriber, now)
            }
            (Self::Brokers(client), ConnKey::Dialled(conn)) => {
                client.on_disconnect(conn, subscriber, now)
            }
            (Self::Brokers(_), ConnKey::Accepted(_)) => {}
        }
        None
    }

    /// Does the work that is due for the connections. Returns when more will be due.
    pub(crate) fn turn(
        &mut self,
        subscriber: &mut Subscriber,
        outputs: &mut VecDeque<Output>,
        inputs: &mut Vec<Input>,
        now: Instant,
    ) -> Option<Instant> {
        match self {
            Self::Mesh(mesh) => mesh.dialling.turn(subscriber, outputs, now),
            Self::Brokers(client) => {
                let next = client.turn(subscriber, now);
                client.drain(outputs, inputs);
                next
            }
        }
    }
}
