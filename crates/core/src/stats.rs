//! Counters: of a socket, of each peer, and of a close.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::Endpoint;

/// Names one connection, or one multicast source or subscriber, within this process. A reconnect is a new peer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PeerId(u64);

#[doc(hidden)]
impl PeerId {
    /// An identifier that no peer has.
    pub const NONE: Self = Self(0);

    /// The identifier whose number this is.
    pub fn from_number(number: u64) -> Self {
        Self(number)
    }

    fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl From<PeerId> for u64 {
    fn from(id: PeerId) -> Self {
        id.0
    }
}

impl fmt::Display for PeerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Who a peer is, and its counters at one moment.
///
/// A multicast publisher has one peer for the whole group, which holds its queue, and after it one
/// for each Fanwire subscriber. A subscriber's figures are those of its last report, over all topics.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PeerStats {
    /// Its identifier, which its messages and gaps carry too.
    pub id: PeerId,
    /// The endpoint of this socket through which it came.
    pub endpoint: Endpoint,
    /// Where it is, for people to read.
    pub address: String,
    /// At a PLAIN or CURVE server: the user's name or the public key that it has shown.
    pub user: Option<String>,
    /// Whether it is known to be Fanwire, and so counts losses with us.
    pub fanwire: bool,
    /// Messages addressed to it, the lost ones included.
    pub sent: u64,
    /// Messages that have arrived from it.
    pub received: u64,
    /// Messages to or from it that are known to be lost.
    pub lost: u64,
    /// Gaps of unknown size in its messages.
    pub unknown_gaps: u64,
    /// Its lag: the messages that wait in this socket's queues, to it or from it. For a multicast
    /// subscriber, those that have been sent and that its program has yet to get.
    pub queued_messages: u64,
    /// The memory that those messages hold.
    pub queued_bytes: u64,
    /// Once it has died or been dropped: the bytes on their way to it that its host never
    /// acknowledged. Any messages among them that had left this process are not in `lost`.
    pub unconfirmed_bytes: u64,
    /// The prefixes that it has subscribed to. A multicast subscriber tells only whether it has any.
    pub subscriptions: u64,
    /// Multicast packets that were asked for again.
    pub naks: u64,
    /// Multicast packets that were repaired.
    pub repairs: u64,
    /// At a subscriber, those of them that came from another subscriber.
    pub peer_repairs: u64,
    /// At a multicast publisher, in bits a second: the group's present pace, or what a subscriber
    /// is thought able to take.
    pub rate: Option<u64>,
    /// At a multicast publisher, the time from sending a packet to hearing of it from a subscriber.
    pub round_trip: Option<Duration>,
}

impl PeerStats {
    /// The counters of a new peer, which gets the next identifier.
    #[doc(hidden)]
    pub fn new(endpoint: Endpoint, address: String) -> Self {
        Self {
            id: PeerId::next(),
            endpoint,
            address,
            user: None,
            fanwire: false,
            sent: 0,
            received: 0,
            lost: 0,
            unknown_gaps: 0,
            queued_messages: 0,
            queued_bytes: 0,
            unconfirmed_bytes: 0,
            subscriptions: 0,
            naks: 0,
            repairs: 0,
            peer_repairs: 0,
            rate: None,
            round_trip: None,
        }
    }
}

impl fmt::Display for PeerStats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "peer {} ({})", self.id, self.address)
    }
}

/// A socket's counters at one moment. The totals include peers that have left.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Stats {
    /// Messages that the program has sent, whether or not anyone wanted them.
    pub sent: u64,
    /// The sum of all peers' [`PeerStats::sent`]: each message once for each peer that wanted it.
    /// A multicast group counts once.
    pub offered: u64,
    /// Messages that have arrived.
    pub received: u64,
    /// The sum of all peers' lost messages. What a multicast group's queue drops counts once.
    /// With failover, so does whatever is sent while no proxy is connected.
    pub lost: u64,
    /// Gaps of unknown size.
    pub unknown_gaps: u64,
    /// Multicast packets that were asked for again: by this subscriber, or of this publisher.
    pub naks: u64,
    /// Multicast packets that were repaired.
    pub repairs: u64,
    /// Connections dropped for a failed or stalled handshake, or for breaking the protocol or a limit.
    pub bad_connections: u64,
    /// Datagrams dropped as malformed or over a limit.
    pub bad_datagrams: u64,
    /// Datagrams refused because they have another key than ours, or only one of us has a key.
    pub wrong_key_datagrams: u64,
    /// Encrypted datagrams refused because they came twice, or from a source that is not proven live.
    pub replayed_datagrams: u64,
    /// The present peers.
    pub peers: Vec<PeerStats>,
}

impl Stats {
    /// Adds a peer's counters to the totals.
    #[doc(hidden)]
    pub fn add(&mut self, peer: &PeerStats) {
        self.offered += peer.sent;
        self.received += peer.received;
        self.lost = self.lost.saturating_add(peer.lost);
        self.unknown_gaps += peer.unknown_gaps;
        self.naks += peer.naks;
        self.repairs += peer.repairs;
    }
}

/// What closing a socket left undone.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Closed {
    /// Messages that were queued when closing began and never went out, counted once for each peer.
    pub unsent: u64,
    /// Bytes that were on their way out when closing gave up or a peer died. They may have arrived.
    pub unconfirmed_bytes: u64,
    /// The final counters. `peers` lists those that closing gave up on.
    pub stats: Stats,
}

impl Closed {
    /// Whether all that was queued has reached the peers' hosts. libzmq confirms nothing on multicast.
    pub fn is_complete(&self) -> bool {
        self.unsent == 0 && self.unconfirmed_bytes == 0
    }
}
