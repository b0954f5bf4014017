//! The news that a node's core passes on to its publisher.

use std::time::Instant;

use crate::NodeId;
use crate::discovery::{Change, Member};
use crate::protocol::ConnId;
use crate::protocol::farewell::may_return;
use crate::protocol::relay::Circuit;
use crate::protocol::request::Request;

/// What is for a publisher, of all that its node hears.
#[derive(Debug)]
pub(crate) enum Input {
    /// A node has said hello on a connection, and takes values of this size.
    Hello(NodeId, ConnId, u32),
    Request(NodeId, Request),
    Disconnect(NodeId),
    Member(Member),
    /// A member seems dead.
    Doubted(NodeId),
    /// A member has left, and may come back unless it has said goodbye.
    Departure {
        node: NodeId,
        may_return: bool,
    },
    /// With the broker's largest value, and the time by which its other nodes have come.
    BrokerUp(ConnId, usize, Instant),
    BrokerDown(ConnId),
    /// No broker is left to say who wants what is published from now on.
    Isolated,
    /// A broker has named all who want the first so many registrations.
    Listed(u64),
    Ask(ConnId, Circuit, Request),
    /// A node's circuit through a broker has ended: that of this serial number, or any.
    HangUp(ConnId, NodeId, Option<u64>),
    Taken(ConnId, u64),
    /// A gateway stands for so many plain subscribers of a topic.
    PlainCount(NodeId, String, u32),
}

impl Input {
    /// What a publisher needs to know of some news of the cluster.
    pub(crate) fn of(change: &Change) -> Option<Self> {
        match change {
            Change::Present(member) => Some(Self::Member(member.clone())),
            &Change::Absent(node, ref reason) => {
                Some(Self::Departure { node, may_return: may_return(reason) })
            }
            &Change::Doubted(node) => Some(Self::Doubted(node)),
            _ => None,
        }
    }
}
