//! What a socket remembers of the connections that come to it, so that a newcomer can displace an older one.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use fanwire_core::{PeerId, Reason};

use crate::keys::{EndpointKey, PeerKey};
use crate::peers::Peers;

/// A handshake this old gives up its descriptor when the process has no others.
const STALLED: Duration = Duration::from_millis(500);

#[derive(Debug, Default)]
pub(super) struct Arrivals {
    /// The accepted connections that are still in their handshake, oldest first, each with its arrival.
    handshakes: BTreeMap<PeerId, (PeerKey, Instant)>,
    /// The peer of each publisher that has dialled us, and the other way round.
    peer_of_caller: HashMap<Caller, PeerKey>,
    caller_of_peer: HashMap<PeerKey, Caller>,
}

/// One of our endpoints, and the number by which a publisher that dials it is known.
type Caller = (EndpointKey, u64);

impl Arrivals {
    /// Notes an accepted connection. If that makes too many in their handshake, the oldest goes. Refusing the
    /// newcomer instead would let stalled connections lock good peers out.
    pub(super) fn on_accepted(&mut self, key: PeerKey, limit: usize, peers: &mut Peers) {
        self.handshakes.insert(peers[key].stats.id, (key, peers.context.now));
        if self.handshakes.len() > limit {
            self.drop_oldest_handshake(peers);
        }
    }

    /// Drops the oldest handshake if that has stalled, to free its descriptor. Returns whether it has.
    pub(super) fn drop_stalled_handshake(&mut self, peers: &mut Peers) -> bool {
        let oldest = self.handshakes.values().next();
        let has_stalled = oldest.is_some_and(|&(_, since)| peers.context.now >= since + STALLED);
        if has_stalled {
            self.drop_oldest_handshake(peers);
        }
        has_stalled
    }

    /// Notes that a peer's handshake is done, in which it may have named itself as a `caller`.
    ///
    /// A publisher may give a connection up, and make the next, before this end has noticed. The older of its two
    /// connections is then dropped. Returns the dropped one, unless that is `key` itself.
    pub(super) fn on_opened(
        &mut self,
        key: PeerKey,
        caller: Option<u64>,
        peers: &mut Peers,
    ) -> Option<PeerKey> {
        self.handshakes.remove(&peers[key].stats.id);
        let caller = (peers[key].attachment.key, caller?);
        let other = self.peer_of_caller.get(&caller).copied();
        if let Some(other) = other {
            if peers[other].stats.id > peers[key].stats.id {
                peers.drop_peer(key, Reason::TimedOut);
                return None;
            }
            self.caller_of_peer.remove(&other);
            peers.drop_peer(other, Reason::TimedOut);
        }
        self.peer_of_caller.insert(caller, key);
        self.caller_of_peer.insert(key, caller);
        other
    }

    pub(super) fn on_removed(&mut self, key: PeerKey, id: PeerId) {
        self.handshakes.remove(&id);
        if let Some(caller) = self.caller_of_peer.remove(&key) {
            self.peer_of_caller.remove(&caller);
        }
    }

    fn drop_oldest_handshake(&mut self, peers: &mut Peers) {
        if let Some((_, (oldest, _))) = self.handshakes.pop_first() {
            let why = "its handshake stalled, and others were waiting";
            peers.drop_peer(oldest, Reason::Protocol(why.into()));
        }
    }
}
