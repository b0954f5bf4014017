//! The events that a node reports about its cluster.

use std::fmt;
use std::net::SocketAddr;

use fanwire_core::{Endpoint, Event, Reason};

use crate::{NodeId, NodeInfo};

/// Something that happened to a node, as told by its `NodeMonitor`.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum NodeEvent {
    /// Another node has become a member, or is back after a cut in the network.
    #[non_exhaustive]
    Joined {
        /// The member. It may register topics at any later time.
        node: NodeInfo,
    },
    /// A member is gone.
    #[non_exhaustive]
    Left {
        /// The member, as it was last known.
        node: NodeInfo,
        /// The reason is `Closed` if the member said goodbye, and `Failed` if it closed because its
        /// program failed. After `TimedOut`, its topics have had an open gap each, and go on if it
        /// comes back.
        reason: Reason,
    },
    /// Discovery packets of this cluster are being refused, because of their key or because they
    /// are of another version of the protocol. This is reported at most once a minute for each
    /// address. A broker reports nodes of another version in the same way.
    #[non_exhaustive]
    Refused {
        /// Where the packets come from.
        address: SocketAddr,
        /// Why they are refused.
        reason: Reason,
    },
    /// A member has a topic that this node wants, and none of its addresses takes a connection. The
    /// node keeps trying.
    #[non_exhaustive]
    Unreachable {
        /// The member.
        node: NodeInfo,
    },
    /// A seed, a multicast group, an interface, the beacons or ZooKeeper cannot be used. The node
    /// goes on without it.
    #[non_exhaustive]
    Unavailable {
        /// What cannot be used, for people to read.
        what: String,
        /// Why it cannot be used.
        reason: Reason,
        /// Whether it is only one path of discovery's packets, so that the node may still meet the others.
        #[doc(hidden)]
        is_one_path: bool,
    },
    /// Something that was [unavailable](Self::Unavailable) answers again. This is reported for
    /// ZooKeeper.
    #[non_exhaustive]
    Restored {
        /// What answers again, for people to read.
        what: String,
    },
    /// A broker has answered, for the first time or after trouble.
    #[non_exhaustive]
    BrokerUp {
        /// The broker's endpoint.
        endpoint: Endpoint,
    },
    /// A broker cannot be reached. The node keeps trying, and uses any other brokers. This is
    /// reported once for each reason.
    #[non_exhaustive]
    BrokerDown {
        /// The broker's endpoint.
        endpoint: Endpoint,
        /// Why the broker cannot be reached.
        reason: Reason,
    },
    /// The history has dropped messages while there was no broker to send them through. Subscribers
    /// get a gap for them. This is reported at most once a second.
    #[non_exhaustive]
    Stranded {
        /// The number of such messages since the node started.
        lost: u64,
    },
    /// A subscriber is so far behind that the history has dropped messages for it, or values are
    /// too large for it or its broker. This is reported at most once a second for each subscriber.
    #[non_exhaustive]
    Overrun {
        /// The subscriber.
        node: NodeId,
        /// The number of messages that the subscriber has lost since it connected.
        lost: u64,
    },
    /// A callback has panicked. It is called again for the next delivery.
    #[non_exhaustive]
    CallbackPanicked {
        /// The topic of the delivery that the callback was given.
        topic: String,
    },
    /// A node has begun to publish a topic. Only a monitor of topics gets this.
    #[non_exhaustive]
    TopicAdded {
        /// The topic.
        topic: String,
        /// The node. Each publisher of a topic has an event of its own.
        publisher: NodeId,
    },
    /// A node has unregistered a topic, or is gone. Only a monitor of topics gets this.
    #[non_exhaustive]
    TopicRemoved {
        /// The topic.
        topic: String,
        /// The node.
        publisher: NodeId,
    },
    /// One of the node's sockets has trouble, such as a failed handshake or a slow plain
    /// subscriber.
    Socket(Event),
    /// The monitor's own queue was full.
    #[non_exhaustive]
    Missed {
        /// How many events are missing here.
        events: u64,
    },
}

impl fmt::Display for NodeEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Joined { node } => write!(f, "{node} joined"),
            Self::Left { node, reason } => write!(f, "{node} left: {reason}"),
            Self::Refused { address, reason } => {
                write!(f, "the node at {address} is refused: {reason}")
            }
            Self::Unreachable { node } => {
                write!(
                    f,
                    "{node} takes no TCP connection, still trying; is its port open in the firewall, or does it need to advertise another address?"
                )
            }
            Self::Unavailable { what, reason, .. } => write!(f, "{what} cannot be used: {reason}"),
            Self::Restored { what } => write!(f, "{what} answers again"),
            Self::BrokerUp { endpoint } => write!(f, "the broker at {endpoint} is up"),
            Self::BrokerDown { endpoint, reason } => {
                write!(f, "the broker at {endpoint} cannot be reached, still trying: {reason}")
            }
            Self::Stranded { lost } => {
                write!(f, "with no broker, the history has overflowed: {lost} messages lost so far")
            }
            Self::Overrun { node, lost } => {
                write!(
                    f,
                    "node {node} is slow, or values are too large for it: {lost} messages lost so far"
                )
            }
            Self::CallbackPanicked { topic } => {
                write!(f, "a callback panicked on the topic {topic}")
            }
            Self::TopicAdded { topic, publisher } => {
                write!(f, "node {publisher} publishes {topic}")
            }
            Self::TopicRemoved { topic, publisher } => {
                write!(f, "node {publisher} no longer publishes {topic}")
            }
            Self::Socket(event) => event.fmt(f),
            Self::Missed { events } => write!(f, "{events} events were missed"),
        }
    }
}
