//! What the core asks of its driver.

use std::net::SocketAddr;
use std::sync::Arc;

use fanwire_core::Endpoint;

use crate::discovery::{Change, Hint, Record};
use crate::protocol::ConnId;
use crate::status::{BrokerStatus, NodeStatus};
use crate::witness::Testimony;
use crate::{Farewells, NodeEvent, NodeId, NodeStats};

/// One of a node's connections. The two kinds are numbered separately.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ConnKey {
    /// The node has made this connection, to a publisher, a broker or a multicast group.
    Dialled(ConnId),
    /// A subscriber in the mesh has made this connection.
    Accepted(ConnId),
}

/// Something that the driver must do. It must carry out the outputs in order, and before the
/// publisher is next served.
#[derive(Debug)]
pub enum Output {
    /// Connect to a publisher, and connect again whenever the connection ends.
    Dial(Endpoint),
    /// Stop dialling this endpoint, and end its connection once what has been sent on it has gone.
    HangUp(Endpoint),
    /// Send these whole frames.
    Send(ConnId, Vec<u8>),
    /// End a connection that a subscriber has made, for this reason. This is not a fault to report.
    Expel(ConnId, &'static str),
    /// Listen to exactly these multicast groups. Each comes with its publisher's address, if that
    /// is known.
    Groups(Vec<(String, Option<SocketAddr>)>),
    /// Report this event to the program.
    Event(NodeEvent),
    /// Give this hint to discovery.
    Hint(Hint),
    /// The brokers have reported a change in the cluster.
    Change(Change),
    /// The node's own record has changed.
    Record(Arc<Record>),
    /// The other end of a connection is a broker.
    Welcomed(ConnId),
    /// The other end of a connection is a broker that speaks this other version of the protocol.
    OtherVersion(ConnId, u8),
    /// Send [the node's status](crate::Core::status) on this connection, in an answer that names
    /// the given node.
    Inquiry(ConnKey, NodeId),
    /// A member has answered [an inquiry](crate::Core::inquire).
    NodeStatus(NodeId, NodeStatus),
    /// A broker has answered an inquiry.
    BrokerStatus(ConnId, BrokerStatus),
    /// Send this whole frame on a connection that another node has made, unless much waits there.
    Answer(ConnId, Vec<u8>),
    /// A broker has answered [a question](crate::Core::question_brokers).
    Testimony(NodeId, Testimony),
    /// A large backlog has drained, so the allocator should hand its free memory back.
    ReleaseMemory,
    /// The node has closed with these counters. Give these farewells to discovery, and stop.
    Closed(NodeStats, Farewells),
}

/// Returns the endpoint at which a node subscribes to itself.
pub fn own_endpoint(id: NodeId) -> Endpoint {
    format!("inproc://fanwire-node-{id}").parse().expect("any name will do")
}

/// Returns the endpoint at which nodes of the same host, user and network namespace subscribe to a
/// node.
pub fn shared_endpoint(id: NodeId) -> Endpoint {
    format!("shm://fanwire-node-{id}").parse().expect("the name is short")
}
