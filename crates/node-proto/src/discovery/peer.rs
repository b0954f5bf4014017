//! What is known of one other node.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::Record;
use super::envelope::ReplayWindow;
use super::partial::Partial;
use super::record::MAX_ADDRESSES;
use crate::config::MAX_ROUND_TRIP;

#[derive(Debug)]
pub(super) struct Peer {
    pub(super) state: State,
    pub(super) generation: u16,
    /// The addresses at which the node may be. Packets are sent to the first.
    pub(super) addresses: SmallVec<[SocketAddr; 1]>,
    /// The node has answered at the first address since that address was last in doubt.
    pub(super) verified: bool,
    /// The version of `record`, or 0 while there is none.
    pub(super) version: u32,
    /// The newest version that this node has heard of.
    pub(super) newest: u32,
    /// The value of `newest` when the node became a member.
    pub(super) newest_when_met: u32,
    pub(super) record: Option<Arc<Record>>,
    pub(super) record_bytes: usize,
    pub(super) partial: Option<Box<Partial>>,
    /// A timer is set to send the node our record.
    pub(super) is_update_queued: bool,
    /// The node's contribution to the digest. It is set while the node is reported as a member.
    pub(super) listed: Option<u32>,
    /// The next attempt to contact the node, if one is scheduled.
    pub(super) next_attempt: Option<Attempt>,
    pub(super) replay_window: ReplayWindow,
    /// When anything last came from the node, on any path.
    pub(super) heard: Option<Instant>,
    /// How long the node takes to answer.
    pub(super) round_trip: Duration,
    /// The round trip that was last reported in a [`Change`](super::Change).
    pub(super) told_round_trip: Duration,
    /// The number of the probe that the node has yet to answer, and when that was sent.
    pub(super) probe: Option<(u8, Instant)>,
    pub(super) leavers: LeaverCursor,
}

/// How much is known of a witness's leavers.
#[derive(Debug, Default)]
pub(super) struct LeaverCursor {
    /// They are known up to the one with this number.
    pub(super) known: u64,
    /// The witness had this many when its digest was last compared with this node's.
    pub(super) compared: u64,
    /// The difference between the two digests at that time.
    pub(super) difference: u32,
}

/// A scheduled attempt to contact a node.
#[derive(Debug, Clone, Copy)]
pub(super) struct Attempt {
    pub(super) due: Instant,
    /// The number of attempts that have been made before this one.
    pub(super) earlier: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    /// The node has been heard of, and has not answered yet. SWIM does not know it.
    Unverified,
    Alive,
    /// SWIM declared the node dead at this time. It stays a member for as long as it shows signs of
    /// life.
    Down(Instant),
    /// The node said goodbye at this time.
    Left(Instant),
}

/// Whether a node could be listening at an address.
pub(super) fn is_unicast(address: &SocketAddr) -> bool {
    !address.ip().is_multicast() && !address.ip().is_unspecified() && address.port() != 0
}

impl Peer {
    pub(super) fn new() -> Self {
        Self {
            state: State::Unverified,
            generation: 0,
            addresses: SmallVec::new(),
            verified: false,
            version: 0,
            newest: 0,
            newest_when_met: 0,
            record: None,
            record_bytes: 0,
            partial: None,
            is_update_queued: false,
            listed: None,
            next_attempt: None,
            replay_window: ReplayWindow::default(),
            heard: None,
            round_trip: Duration::ZERO,
            told_round_trip: Duration::ZERO,
            probe: None,
            leavers: LeaverCursor::default(),
        }
    }

    pub(super) fn route(&self) -> Option<SocketAddr> {
        self.addresses.first().copied()
    }

    /// Returns the node's addresses in the order in which to connect to them.
    ///
    /// A NAT gives a node's datagrams a port of its own choice, which accepts no connections. So an
    /// address that the node advertises on the same host comes first.
    pub(super) fn for_connections(&self) -> Vec<SocketAddr> {
        let mut addresses = self.addresses.to_vec();
        if let Some((route, record)) = self.route().zip(self.record.as_ref())
            && !record.addresses.contains(&route)
            && let Some(place) = addresses.iter().position(|address| {
                address.ip() == route.ip() && record.addresses.contains(address)
            })
        {
            addresses[..=place].rotate_right(1);
        }
        addresses
    }

    /// Adds an address to try, unless it cannot be a node's. A full list drops its oldest address
    /// other than the first.
    pub(super) fn add_address(&mut self, address: SocketAddr) {
        if self.addresses.contains(&address) || !is_unicast(&address) {
            return;
        }
        if self.addresses.len() > MAX_ADDRESSES + 1 {
            self.addresses.remove(1);
        }
        self.addresses.push(address);
    }

    /// Stores a new version of the node's record, and updates the addresses to try from it.
    pub(super) fn set_record(&mut self, record: Record, version: u32) {
        if let Some(old) = self.record.take()
            && old.addresses != record.addresses
        {
            let is_gone = |address: &SocketAddr| {
                old.addresses.contains(address) && !record.addresses.contains(address)
            };
            self.verified &= !self.route().is_some_and(|route| is_gone(&route));
            self.addresses.retain(|address| !is_gone(address));
        }
        let is_on_this_host = self.route().is_some_and(|route| route.ip().is_loopback());
        for &address in &record.addresses {
            if is_on_this_host || !address.ip().is_loopback() {
                self.add_address(address);
            }
        }
        self.partial.take_if(|partial| partial.step.to <= version);
        self.record_bytes = record.size();
        self.version = version;
        self.record = Some(Arc::new(record));
    }

    /// Makes `address` the one that packets are sent to.
    pub(super) fn prefer(&mut self, address: SocketAddr) {
        self.add_address(address);
        if let Some(place) = self.addresses.iter().position(|&known| known == address) {
            self.addresses[..=place].rotate_right(1);
        }
    }

    pub(super) fn note_version(&mut self, version: u32) {
        self.newest = self.newest.max(version);
    }

    /// Updates the estimate of the round trip. It rises at once, and falls gradually.
    pub(super) fn on_round_trip(&mut self, sample: Duration) {
        self.round_trip = sample.min(MAX_ROUND_TRIP).max(self.round_trip * 3 / 4);
    }

    /// Whether the node must be contacted, because its address is unproven or its record is out of
    /// date.
    pub(super) fn needs_contact(&self) -> bool {
        match self.state {
            State::Alive => !self.verified || self.version < self.newest,
            State::Unverified | State::Down(_) => true,
            State::Left(_) => false,
        }
    }
}
