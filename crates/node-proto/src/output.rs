//! What the core asks of its driver.

use std::net::SocketAddr;

use fanwire_core::Endpoint;

use crate::discovery::{Change, Hint};
use crate::protocol::ConnId;
use crate::status::{BrokerStatus, NodeStatus};
use crate::{Farewells, NodeEvent, NodeId, NodeStats};

/// One of a node's connections. The two kinds are numbered apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Link {
    /// The node has made it: to a publisher, to a broker or to a multicast group.
    Dialled(ConnId),
    /// A subscriber in the mesh has made it.
    Accepted(ConnId),
}

/// Something for the driver to do. Outputs are to be carried out in their order, and before the
/// publisher is next served.
#[derive(Debug)]
pub enum Output {
    /// Connect to a publisher, and again whenever the connection ends.
    Dial(Endpoint),
    /// Stop that, and end the connection once what has been sent on it has gone.
    HangUp(Endpoint),
    /// Send these whole frames.
    Send(ConnId, Vec<u8>),
    /// End a connection that a subscriber has made, for this reason. That is no trouble to report.
    Expel(ConnId, &'static str),
    /// Listen to just these multicast groups. Each comes with its publisher's address, if that is
    /// known.
    Groups(Vec<(String, Option<SocketAddr>)>),
    /// Tell the program.
    Event(NodeEvent),
    /// Tell discovery.
    Hint(Hint),
    /// The brokers tell of a member.
    Change(Change),
    /// The other end of a connection is a broker.
    Welcomed(ConnId),
    /// It is a broker that speaks this other version of the protocol.
    OtherVersion(ConnId, u8),
    /// Send [the node's status](crate::Core::status), in an answer that names this node.
    Inquiry(Link, NodeId),
    /// A member has answered [an inquiry](crate::Core::inquire).
    NodeStatus(NodeId, NodeStatus),
    /// A broker has.
    BrokerStatus(ConnId, BrokerStatus),
    /// The node has closed with these counters. Have discovery say these farewells, and stop.
    Closed(NodeStats, Farewells),
}

/// Where a node subscribes to itself.
pub fn own_endpoint(id: NodeId) -> Endpoint {
    format!("inproc://fanwire-node-{id}").parse().expect("any name will do")
}

/// Where the nodes of its own host, user and network namespace subscribe to a node.
pub fn shared_endpoint(id: NodeId) -> Endpoint {
    format!("shm://fanwire-node-{id}").parse().expect("the name is short")
}
