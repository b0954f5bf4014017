//! What is known of one other node.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use smallvec::SmallVec;

use super::Record;
use super::envelope::Recent;
use super::partial::Partial;
use super::record::MAX_ADDRESSES;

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
    pub(super) record: Option<Arc<Record>>,
    pub(super) record_bytes: usize,
    /// What has come of the newest version.
    pub(super) partial: Option<Box<Partial>>,
    /// It is about to be sent our record.
    pub(super) owed: bool,
    /// Its part of the digest, while the program knows it as a member.
    pub(super) listed: Option<u32>,
    /// When we next try to reach it, and the tries so far.
    pub(super) pursuit: Option<(Instant, u32)>,
    pub(super) recent: Recent,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    /// It has been heard of, and has not answered yet. SWIM does not know it.
    Stranger,
    Alive,
    /// SWIM has given it up, at this time.
    Down(Instant),
    /// It has said goodbye.
    Left(Instant),
}

impl Peer {
    pub(super) fn new() -> Self {
        Self {
            state: State::Stranger,
            generation: 0,
            addresses: SmallVec::new(),
            verified: false,
            version: 0,
            newest: 0,
            record: None,
            record_bytes: 0,
            partial: None,
            owed: false,
            listed: None,
            pursuit: None,
            recent: Recent::default(),
        }
    }

    pub(super) fn route(&self) -> Option<SocketAddr> {
        self.addresses.first().copied()
    }

    /// Adds an address to try, if it can be one. A full list loses its oldest guess.
    pub(super) fn consider(&mut self, address: SocketAddr) {
        let (ip, known) = (address.ip(), self.addresses.contains(&address));
        if known || ip.is_multicast() || ip.is_unspecified() || address.port() == 0 {
            return;
        }
        if self.addresses.len() > MAX_ADDRESSES + 1 {
            self.addresses.remove(1);
        }
        self.addresses.push(address);
    }

    pub(super) fn prefer(&mut self, address: SocketAddr) {
        self.consider(address);
        if let Some(place) = self.addresses.iter().position(|&known| known == address) {
            self.addresses[..=place].rotate_right(1);
        }
    }

    pub(super) fn hear_of(&mut self, version: u32) {
        if version > self.newest {
            (self.newest, self.partial) = (version, None);
        }
    }

    /// Whether something is missing that only it can tell.
    pub(super) fn is_wanted(&self) -> bool {
        match self.state {
            State::Alive => !self.verified || self.version < self.newest,
            State::Stranger | State::Down(_) => true,
            State::Left(_) => false,
        }
    }
}
