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
    /// Where it may be. The first is where we send to.
    pub(super) addresses: SmallVec<[SocketAddr; 1]>,
    /// It has answered at the first address since that was last in doubt.
    pub(super) verified: bool,
    /// The version of `record`, and the newest that we have heard of. They start at 1.
    pub(super) version: u32,
    pub(super) newest: u32,
    /// The newest when it became a member.
    pub(super) newest_when_met: u32,
    pub(super) record: Option<Arc<Record>>,
    pub(super) record_bytes: usize,
    pub(super) partial: Option<Box<Partial>>,
    /// It is about to be sent our record.
    pub(super) is_update_queued: bool,
    /// Its part of the digest, while the program knows it as a member.
    pub(super) listed: Option<u32>,
    /// When we next try to reach it, and the tries so far.
    pub(super) next_attempt: Option<Attempt>,
    pub(super) replay_window: ReplayWindow,
    /// When anything last came from it, on any path.
    pub(super) heard: Option<Instant>,
    /// How long its answers take, and what the program was last told of that.
    pub(super) round_trip: Duration,
    pub(super) told_round_trip: Duration,
    /// The number of the probe that it has yet to answer, and when that was sent.
    pub(super) probe: Option<(u8, Instant)>,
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
    /// It has been heard of, and has not answered yet. SWIM does not know it.
    Unverified,
    Alive,
    /// SWIM has given it up, at this time. It stays listed for as long as there are signs of its
    /// life.
    Down(Instant),
    /// It has said goodbye.
    Left(Instant),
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
        }
    }

    pub(super) fn route(&self) -> Option<SocketAddr> {
        self.addresses.first().copied()
    }

    /// Its addresses, in the order in which to connect to them. A NAT gives a node's datagrams a
    /// port of its own choice, which takes no connections. An address that the node advertises on
    /// the same host therefore comes first.
    pub(super) fn for_connections(&self) -> Vec<SocketAddr> {
        let mut addresses = self.addresses.to_vec();
        if let Some((route, record)) = self.route().zip(self.record.as_ref())
            && !record.addresses.contains(&route)
            && let Some(place) = addresses
                .iter()
                .position(|it| it.ip() == route.ip() && record.addresses.contains(it))
        {
            addresses[..=place].rotate_right(1);
        }
        addresses
    }

    /// Adds an address to try, if it can be one. A full list loses its oldest guess.
    pub(super) fn add_address(&mut self, address: SocketAddr) {
        let (ip, known) = (address.ip(), self.addresses.contains(&address));
        if known || ip.is_multicast() || ip.is_unspecified() || address.port() == 0 {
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

    /// A longer round trip counts at once, and a shorter one by and by.
    pub(super) fn on_round_trip(&mut self, sample: Duration) {
        self.round_trip = sample.min(MAX_ROUND_TRIP).max(self.round_trip * 3 / 4);
    }

    /// Whether something is missing that only it can tell.
    pub(super) fn needs_contact(&self) -> bool {
        match self.state {
            State::Alive => !self.verified || self.version < self.newest,
            State::Unverified | State::Down(_) => true,
            State::Left(_) => false,
        }
    }
}
