//! The inputs that a node's core passes on to its publisher.

use std::time::Instant;

use crate::NodeId;
use crate::discovery::{Change, Member};
use crate::protocol::ConnId;
use crate::protocol::farewell::may_return;
use crate::protocol::relay::Circuit;
use crate::protocol::request::{Hello, Request};

/// Something that the node has heard, and that concerns its publisher.
#[derive(Debug)]
pub(crate) enum Input {
    /// A node has said hello on a connection.
    Hello(ConnId, Hello),
    Request(NodeId, Request),
    Disconnect(NodeId),
    Member(Member),
    /// A member seems dead.
    Suspected(NodeId),
    /// A member has left, and may come back unless it has said goodbye.
    Departure {
        node: NodeId,
        may_return: bool,
    },
    /// A broker is in use. It relays values of up to this size, and its other nodes will have
    /// registered by this time.
    BrokerUp(ConnId, usize, Instant),
    BrokerDown(ConnId),
    /// No broker is left, so nobody can say who wants the messages that are published from now on.
    Isolated,
    /// A broker has named all subscribers of the topics whose registration numbers are below this.
    Listed(u64),
    Ask(ConnId, Circuit, Request),
    /// A node's circuit through a broker has ended. Without a serial number, this applies to any of
    /// its circuits there.
    HangUp(ConnId, NodeId, Option<u64>),
    Taken(ConnId, u64),
    /// A gateway stands for this many plain subscribers of a topic.
    PlainCount(NodeId, String, u32),
}

impl Input {
    /// Converts a change in the cluster, if it concerns the publisher.
    pub(crate) fn of(change: &Change) -> Option<Self> {
        match change {
            Change::Present(member) => Some(Self::Member(member.clone())),
            &Change::Absent(node, ref reason) => {
                Some(Self::Departure { node, may_return: may_return(reason) })
            }
            &Change::Suspected(node) => Some(Self::Suspected(node)),
            _ => None,
        }
    }
}
