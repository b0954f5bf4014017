//! The table of the other nodes, with the totals that must follow every change to it.

use std::collections::BTreeMap;
use std::mem;
use std::time::{Duration, Instant};

use fanwire_core::Reason;

use super::digest::node_digest;
use super::local::LocalNode;
use super::outbox::Priority;
use super::peer::{Attempt, Peer, State};
use super::timers::Timer;
use super::{Change, Member};
use crate::NodeId;

/// The most other nodes that are known at once, including unverified and recently dead ones.
const MAX_PEERS: usize = 8192;
/// While this many of the known nodes are not members, only a node that has answered gets an entry.
const MAX_NON_MEMBERS: usize = 2048;
/// The first pause between attempts to contact a node. It doubles with each attempt.
pub(super) const FIRST_RETRY: Duration = Duration::from_millis(50);
/// A member is reported again when its round trip has doubled or halved, and changed by more than
/// this.
const ROUND_TRIP_MARGIN: Duration = Duration::from_millis(50);

#[derive(Debug, Default)]
pub(super) struct Peers {
    by_id: BTreeMap<NodeId, Peer>,
    /// The number of members that SWIM takes for alive. The failure detector keeps it up to date.
    pub(super) alive: usize,
    /// The size of all peers' records, including those that have arrived only in part.
    pub(super) record_bytes: usize,
    /// The XOR of the [digests](node_digest) of all listed members.
    digest: u32,
    /// When the last new member was listed.
    pub(super) last_joined: Option<Instant>,
    /// A member has been listed or unlisted. The comparison resets this flag.
    pub(super) has_changed: bool,
    /// A new member has been listed. The comparison resets this flag.
    pub(super) has_grown: bool,
}

impl Peers {
    pub(super) fn len(&self) -> usize {
        self.by_id.len()
    }

    pub(super) fn get(&self, node: NodeId) -> Option<&Peer> {
        self.by_id.get(&node)
    }

    pub(super) fn get_mut(&mut self, node: NodeId) -> Option<&mut Peer> {
        self.by_id.get_mut(&node)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (NodeId, &Peer)> {
        self.by_id.iter().map(|(&node, peer)| (node, peer))
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (NodeId, &mut Peer)> {
        self.by_id.iter_mut().map(|(&node, peer)| (node, peer))
    }

    pub(super) fn is_alive(&self, node: NodeId) -> bool {
        self.get(node).is_some_and(|peer| peer.state == State::Alive)
    }

    pub(super) fn round_trip(&self, node: NodeId) -> Duration {
        self.get(node).map_or(Duration::ZERO, |peer| peer.round_trip)
    }

    /// Returns a node's entry, and adds one if there is room. The caller must follow up with
    /// [`Self::contact_after`], or a new entry would never be removed.
    pub(super) fn entry(&mut self, node: NodeId) -> Option<&mut Peer> {
        if self.is_full() || self.is_flooded() {
            return self.get_mut(node);
        }
        Some(self.insert(node))
    }

    /// Adds an entry for a node, unless it has one, without checking for room.
    pub(super) fn insert(&mut self, node: NodeId) -> &mut Peer {
        self.by_id.entry(node).or_insert_with(Peer::new)
    }

    pub(super) fn remove(&mut self, node: NodeId) {
        if let Some(peer) = self.by_id.remove(&node) {
            self.record_bytes -= peer.record_bytes;
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.len() >= MAX_PEERS
    }

    /// Whether more nodes are heard of than can be greeted, as in a flood of beacons.
    pub(super) fn is_flooded(&self) -> bool {
        self.len() >= self.alive + MAX_NON_MEMBERS
    }

    /// Whether a packet may go to an unverified node. During a flood those get only a part of the
    /// rate.
    pub(super) fn may_send_to_unverified(&self, priority: Priority, local: &LocalNode) -> bool {
        !self.is_flooded() || local.outbox.has_room(priority, local.now)
    }

    /// Returns the digest of all listed members and this node.
    pub(super) fn digest(&self, local: &LocalNode) -> u32 {
        self.digest ^ node_digest(local.id, local.own.version)
    }

    /// Contacts a node after `delay`, unless nothing is needed from it or an attempt is scheduled
    /// already.
    pub(super) fn contact_after(&mut self, node: NodeId, delay: Duration, local: &mut LocalNode) {
        if let Some(peer) = self.get_mut(node)
            && peer.needs_contact()
            && peer.next_attempt.is_none()
        {
            let due = local.schedule(delay, Timer::Contact(node));
            peer.next_attempt = Some(Attempt { due, earlier: 0 });
        }
    }

    /// Like [`Self::contact_after`], but replaces any attempt that is scheduled.
    pub(super) fn restart_contact(&mut self, node: NodeId, delay: Duration, local: &mut LocalNode) {
        if let Some(peer) = self.get_mut(node) {
            peer.next_attempt = None;
        }
        self.contact_after(node, delay, local);
    }

    /// Stops trusting a node's address, and looks for the node at all its addresses again.
    pub(super) fn verify_again(&mut self, node: NodeId, delay: Duration, local: &mut LocalNode) {
        if let Some(peer) = self.get_mut(node) {
            peer.verified = false;
        }
        self.restart_contact(node, delay, local);
    }

    pub(super) fn on_round_trip(&mut self, node: NodeId, sample: Duration, local: &mut LocalNode) {
        let Some(peer) = self.get_mut(node) else { return };
        peer.on_round_trip(sample);
        let longer = peer.round_trip.max(peer.told_round_trip);
        let shorter = peer.round_trip.min(peer.told_round_trip);
        if longer > 2 * shorter + ROUND_TRIP_MARGIN && peer.listed.is_some() {
            self.list(node, local);
        }
    }

    /// Reports a node as a member, or reports its new state. Does nothing until the node is alive
    /// and its record has arrived. One that SWIM has declared dead since then is still a member.
    pub(super) fn list(&mut self, node: NodeId, local: &mut LocalNode) {
        let is_member = |peer: &&mut Peer| peer.state == State::Alive || peer.listed.is_some();
        let Some(peer) = self.by_id.get_mut(&node).filter(is_member) else { return };
        let Some(record) = peer.record.clone() else { return };
        let digest = node_digest(node, peer.version);
        let before = peer.listed.replace(digest);
        self.digest ^= before.unwrap_or(0) ^ digest;
        self.has_changed = true;
        peer.told_round_trip = peer.round_trip;
        local.changes.push_back(Change::Present(Member {
            id: node,
            record,
            addresses: peer.for_connections(),
            round_trip: peer.round_trip,
        }));
        if before.is_none() {
            peer.newest_when_met = peer.newest;
            self.last_joined = Some(local.now);
            self.has_grown = true;
        }
    }

    /// Reports that a member is gone, and drops its record. The record is fetched again if the node
    /// comes back.
    pub(super) fn unlist(&mut self, node: NodeId, reason: Reason, local: &mut LocalNode) {
        let Some(peer) = self.by_id.get_mut(&node) else { return };
        peer.version = 0;
        peer.record = None;
        peer.partial = None;
        self.record_bytes -= mem::take(&mut peer.record_bytes);
        if let Some(digest) = peer.listed.take() {
            self.digest ^= digest;
            self.has_changed = true;
            local.changes.push_back(Change::Absent(node, reason));
        }
    }
}
