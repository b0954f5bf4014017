//! What happens to a socket's peers.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;
use std::{fmt, io};

use fanwire_zmtp::ProtocolError;

use crate::monitor::Monitored;
use crate::{Endpoint, PeerStats};

/// Something that happened to a socket, as told by its `Monitor`.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Event {
    /// A peer has finished its handshake, or a new multicast source or subscriber has been heard.
    #[non_exhaustive]
    Connected {
        /// The peer.
        peer: PeerStats,
    },
    /// A peer is gone. What was still queued for it counts as lost.
    #[non_exhaustive]
    Disconnected {
        /// The peer, with its final counters.
        peer: PeerStats,
        /// Why.
        reason: Reason,
    },
    /// A connection, made or accepted, did not get through its handshake.
    #[non_exhaustive]
    HandshakeFailed {
        /// The would-be peer.
        peer: PeerStats,
        /// Why.
        reason: Reason,
    },
    /// An endpoint cannot connect, accept or send for now. The socket keeps trying.
    #[non_exhaustive]
    Unavailable {
        /// The endpoint.
        endpoint: Endpoint,
        /// Why.
        reason: Reason,
    },
    /// A publisher with the `failover` option has gone over to another proxy.
    #[non_exhaustive]
    Switched {
        /// The proxy that gets its messages now.
        peer: PeerStats,
    },
    /// A subscriber is losing messages because it is slow. At most once a second for each.
    #[non_exhaustive]
    Overflow {
        /// The subscriber, with its lag and its losses so far.
        peer: PeerStats,
    },
    /// A publisher that has just connected sends nothing, since it blocks and another subscriber takes nothing.
    #[non_exhaustive]
    Stalled {
        /// The publisher.
        peer: PeerStats,
        /// How long it has been unable to send, which is a second or more.
        time: Duration,
        /// The subscriber that it waits for, if that is connected by TCP.
        subscriber: Option<SocketAddr>,
    },
    /// A multicast subscriber holds the publisher back or is being left behind, because its program
    /// is slow, it is silent, or its path is far slower than the others'. At most every 10 s for each.
    #[non_exhaustive]
    Lagging {
        /// The subscriber, with its lag and its rate.
        peer: PeerStats,
    },
    /// Multicast packets are being refused. At most once a minute for each address and reason.
    #[non_exhaustive]
    Refused {
        /// The group.
        endpoint: Endpoint,
        /// Where they come from.
        address: IpAddr,
        /// Why.
        reason: Reason,
    },
    /// A subscriber's socket buffer limits a group's speed, and `net.core.rmem_max` keeps it small.
    /// Once for each group.
    #[non_exhaustive]
    BufferTooSmall {
        /// The group.
        endpoint: Endpoint,
        /// The size that Linux has allowed, in bytes.
        granted: usize,
        /// The size that was asked for.
        wanted: usize,
    },
    /// Large multicast packets do not reach a subscriber, so the publisher has lowered their size for the
    /// whole group. Setting the `packet_bytes` option to it saves the search.
    #[non_exhaustive]
    SmallerPackets {
        /// The subscriber.
        peer: PeerStats,
        /// The size of the largest IP packet from now on.
        bytes: usize,
    },
    /// The key file has changed, and its keys are in use. Whoever holds none of them is cut off.
    #[non_exhaustive]
    KeysChanged {
        /// How many keys it has.
        keys: usize,
    },
    /// The key file is empty, invalid or gone, so the earlier keys stay in use.
    #[non_exhaustive]
    KeysKept {
        /// What is wrong with the file, for people to read.
        cause: String,
    },
    /// The monitor's own queue was full.
    #[non_exhaustive]
    Missed {
        /// How many events are missing here.
        events: u64,
    },
}

/// Why a peer is gone or refused, or an endpoint is unavailable.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// The peer closed its end.
    Closed,
    /// A node has closed because its program failed, by a panic or an exception.
    Failed,
    /// This socket closed, or detached the endpoint.
    Detached,
    /// The peer gave no sign of life, or did not finish its handshake, in time.
    TimedOut,
    /// Its queue was full under [`Overflow::Disconnect`](crate::Overflow::Disconnect).
    Overflow,
    /// Its credentials were not accepted.
    Denied,
    /// The peer encrypts, and this socket has no key.
    MissingKey,
    /// The peer has another key, or its packets were altered.
    WrongKey,
    /// This socket has a key, and the peer does not encrypt.
    NotEncrypted,
    /// An encrypted packet came twice.
    Replayed,
    /// A source has the key, but does not answer: it is a recording, or our unicast does not reach it.
    Unproven,
    /// A node or a broker speaks another version of the nodes' protocol.
    OtherVersion {
        /// The peer's version.
        theirs: u8,
        /// This program's.
        ours: u8,
    },
    /// The peer broke the protocol or a limit. The text says how, and is safe to print.
    Protocol(String),
    /// The operating system reported a failure.
    System(io::ErrorKind, String),
}

/// The variants may gain fields, so Fanwire's other crates make events with these.
#[doc(hidden)]
impl Event {
    pub fn connected(peer: PeerStats) -> Self {
        Self::Connected { peer }
    }

    pub fn disconnected(peer: PeerStats, reason: Reason) -> Self {
        Self::Disconnected { peer, reason }
    }

    pub fn handshake_failed(peer: PeerStats, reason: Reason) -> Self {
        Self::HandshakeFailed { peer, reason }
    }

    pub fn unavailable(endpoint: Endpoint, reason: Reason) -> Self {
        Self::Unavailable { endpoint, reason }
    }

    pub fn switched(peer: PeerStats) -> Self {
        Self::Switched { peer }
    }

    pub fn overflow(peer: PeerStats) -> Self {
        Self::Overflow { peer }
    }

    pub fn stalled(peer: PeerStats, time: Duration, subscriber: Option<SocketAddr>) -> Self {
        Self::Stalled { peer, time, subscriber }
    }

    pub fn lagging(peer: PeerStats) -> Self {
        Self::Lagging { peer }
    }

    pub fn refused(endpoint: Endpoint, address: IpAddr, reason: Reason) -> Self {
        Self::Refused { endpoint, address, reason }
    }

    pub fn buffer_too_small(endpoint: Endpoint, granted: usize, wanted: usize) -> Self {
        Self::BufferTooSmall { endpoint, granted, wanted }
    }

    pub fn smaller_packets(peer: PeerStats, bytes: usize) -> Self {
        Self::SmallerPackets { peer, bytes }
    }
}

impl Monitored for Event {
    fn missed(events: u64) -> Self {
        Self::Missed { events }
    }
}

impl From<io::Error> for Reason {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            // Closing with a heartbeat still unread makes the kernel send a reset.
            io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe => Self::Closed,
            kind => Self::System(kind, error.to_string()),
        }
    }
}

impl Reason {
    /// The reason for dropping a peer that has broken ZMTP.
    #[doc(hidden)]
    pub fn protocol(error: ProtocolError) -> Self {
        Self::Protocol(error.to_string())
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OtherVersion { theirs, ours } => {
                return write!(f, "it speaks version {theirs} of the nodes' protocol, and this end speaks version {ours}");
            }
            Self::Closed => "it closed its end",
            Self::Failed => "its program failed",
            Self::Detached => "this socket let it go",
            Self::TimedOut => "it did not answer in time",
            Self::Overflow => "its queue was full",
            Self::Denied => "its credentials are not allowed",
            Self::MissingKey => "it encrypts, and this end has no key",
            Self::WrongKey => "it has another key",
            Self::NotEncrypted => "it does not encrypt, and this end has a key",
            Self::Replayed => "they came twice, by a replay or a fault of the network",
            Self::Unproven => {
                "it has the key but does not answer, so it is a replay or unicast does not reach it"
            }
            Self::Protocol(text) | Self::System(_, text) => text,
        })
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Connected { peer } => write!(f, "{peer} connected"),
            Self::Disconnected { peer, reason } => {
                write!(f, "{peer} left: {reason}")?;
                let counts =
                    [(peer.lost, "messages lost"), (peer.unconfirmed_bytes, "bytes unconfirmed")];
                counts
                    .into_iter()
                    .filter(|(count, _)| *count > 0)
                    .try_for_each(|(count, what)| write!(f, "; {count} {what}"))
            }
            Self::HandshakeFailed { peer, reason } => {
                write!(f, "handshake with {} failed: {reason}", peer.address)
            }
            Self::Unavailable { endpoint, reason } => {
                write!(f, "{endpoint} is unavailable, still trying: {reason}")
            }
            Self::Switched { peer } => write!(f, "now sending through {peer}"),
            Self::Overflow { peer } => {
                write!(
                    f,
                    "{peer} is slow: {} messages queued, {} lost so far",
                    peer.queued_messages, peer.lost
                )
            }
            Self::Stalled { peer, time, subscriber } => {
                write!(f, "{peer} has been unable to send for {} s, ", time.as_secs())?;
                match subscriber {
                    Some(address) => write!(f, "since it waits for the subscriber at {address}"),
                    None => write!(f, "since it waits for a subscriber on its host or its group"),
                }
            }
            Self::Lagging { peer } => {
                write!(f, "{peer} lags: {} messages behind", peer.queued_messages)?;
                peer.rate.into_iter().try_for_each(|rate| {
                    write!(f, ", on a path good for {:.1} Mbit/s", rate as f64 / 1e6)
                })
            }
            Self::Refused { endpoint, address, reason } => {
                write!(f, "packets from {address} on {endpoint} are refused: {reason}")
            }
            Self::BufferTooSmall { endpoint, granted, wanted } => write!(
                f,
                "a socket buffer of {granted} bytes limits {endpoint}; allow more with sysctl net.core.rmem_max={wanted}"
            ),
            Self::SmallerPackets { peer, bytes } => write!(
                f,
                "large packets do not reach {peer}, so the group's packets now have at most {bytes} bytes"
            ),
            Self::KeysChanged { keys } => {
                write!(
                    f,
                    "the key file has been taken up, and has {keys} key{}",
                    if *keys == 1 { "" } else { "s" }
                )
            }
            Self::KeysKept { cause } => write!(f, "the earlier keys stay in use: {cause}"),
            Self::Missed { events } => write!(f, "{events} events were missed"),
        }
    }
}
