//! Brings the member lists of two nodes into agreement.
//!
//! Each SWIM message carries a digest of the sender's members and their versions. If that differs
//! from the receiver's digest, the receiver sends its own digest in buckets, and gets back the
//! members of the buckets that differ. A node that is gaining members does not wait for a SWIM
//! message. It compares with random members until it gains no more.

use std::mem;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::digest::node_digest;
use super::failure_detector::FailureDetector;
use super::local::LocalNode;
use super::outbox::Priority;
use super::packet::{MemberEntry, Packet, count_fitting};
use super::peer::{Peer, is_unicast};
use super::peers::Peers;
use super::timers::Timer;
use crate::NodeId;

/// The pause between comparisons grows from this one while they change nothing, as when two nodes
/// cannot reach each other.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// After its last new member, a node compares with this many others, one in each round.
const ROUNDS: u32 = 4;
const ROUND_PERIOD: Duration = Duration::from_millis(40);
/// The first comparison waits this long, so that it does not overtake the hello that makes this
/// node known.
const HELLO_LEAD: Duration = Duration::from_millis(1);
const MEMBERS_PER_BUCKET: usize = 4;
const MAX_BUCKETS: usize = 256;
/// The most packets in one answer.
const MAX_PACKETS: usize = 32;

/// Decides when this node starts a comparison.
#[derive(Debug)]
pub(super) struct Comparison {
    last_compared: Instant,
    /// A differing digest is ignored for this long after the last comparison.
    pause: Duration,
    /// The comparisons with random members that are still to be made.
    rounds_left: u32,
}

impl Comparison {
    pub(super) fn new(now: Instant) -> Self {
        Self { last_compared: now, pause: Duration::ZERO, rounds_left: 0 }
    }

    /// Starts a comparison with a member whose digest differs, unless the last one was too recent.
    pub(super) fn on_digest(
        &mut self,
        theirs: u32,
        from: NodeId,
        peers: &mut Peers,
        local: &mut LocalNode,
    ) {
        if mem::take(&mut peers.has_changed) {
            self.pause = SHORTEST_PAUSE;
        }
        if theirs == peers.digest(local) {
            self.pause = SHORTEST_PAUSE;
        } else if local.now >= self.last_compared + self.pause {
            self.pause = (self.pause * 3 / 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            self.compare(from, peers, local);
        }
    }

    /// Starts the rounds of comparisons over if a member has joined since the last call.
    pub(super) fn notice_new_members(&mut self, peers: &mut Peers, local: &mut LocalNode) {
        if mem::take(&mut peers.has_grown) {
            if self.rounds_left == 0 {
                local.schedule(ROUND_PERIOD, Timer::CompareRound);
            }
            self.rounds_left = ROUNDS;
        }
    }

    pub(super) fn next_round(
        &mut self,
        detector: &FailureDetector,
        peers: &Peers,
        local: &mut LocalNode,
    ) {
        // While hellos are still queued, an answer would only name the same nodes again.
        if local.outbox.paced_backlog(local.now).is_zero() {
            self.rounds_left -= 1;
            if let Some(node) = detector.random_member(&mut local.random) {
                self.compare(node, peers, local);
            }
        }
        if self.rounds_left > 0 {
            local.schedule(ROUND_PERIOD, Timer::CompareRound);
        }
    }

    /// Sends a node this node's digest in buckets.
    pub(super) fn compare(&mut self, node: NodeId, peers: &Peers, local: &mut LocalNode) {
        let Some(route) = peers.get(node).and_then(Peer::route) else { return };
        self.last_compared = local.now;
        let count = (peers.len() / MEMBERS_PER_BUCKET).clamp(1, MAX_BUCKETS);
        let buckets = buckets(count, peers, local);
        local.send(route, &Packet::Compare { buckets });
    }
}

/// Schedules a comparison with a node that the search has just found.
pub(super) fn schedule(node: NodeId, local: &mut LocalNode) {
    local.schedule(HELLO_LEAD, Timer::Compare(node));
}

/// Answers a [`Packet::Compare`] with the members of the buckets that differ.
pub(super) fn on_compare(theirs: &[u32], asker: SocketAddr, peers: &Peers, local: &mut LocalNode) {
    let ours = buckets(theirs.len(), peers, local);
    let differs = |node| {
        let index = bucket(node, ours.len());
        ours[index] != theirs[index]
    };
    let members = peers.iter().filter(|&(node, peer)| peer.listed.is_some() && differs(node));
    let mut entries = Vec::from_iter(members.map(|(node, peer)| entry(node, peer, asker)));
    local.random.shuffle(&mut entries);
    if differs(local.id) {
        entries.push(MemberEntry {
            node: local.id,
            version: local.own.version,
            addresses: Vec::new(),
        });
    }
    for _ in 0..MAX_PACKETS {
        let count = count_fitting(entries.iter().rev().map(MemberEntry::size));
        if count == 0 {
            return;
        }
        local.send(asker, &Packet::MemberList(entries.split_off(entries.len() - count)));
    }
}

/// Contacts the nodes of a member list that are unknown here, or have a newer record.
pub(super) fn on_member_list(
    entries: Vec<MemberEntry>,
    from: SocketAddr,
    peers: &mut Peers,
    local: &mut LocalNode,
) {
    for MemberEntry { node, version, addresses } in entries {
        if node == local.id {
            continue;
        }
        let addresses = addresses.into_iter().filter(|&address| is_shareable(address, from));
        let Some(peer) = peers.entry(node) else {
            // A flood leaves no room for an entry, and drowns out the node's own hellos. A ticket
            // needs no entry until it comes back.
            for address in addresses.filter(is_unicast) {
                if !peers.is_full() && local.outbox.has_room(Priority::Introduced, local.now) {
                    local.probe(address);
                }
            }
            continue;
        };
        peer.note_version(version);
        if peer.needs_contact() && peer.next_attempt.is_none() {
            for address in addresses {
                peer.add_address(address);
            }
            let delay = local.outbox.next_paced_delay(local.now);
            peers.contact_after(node, delay, local);
        }
    }
}

fn buckets(count: usize, peers: &Peers, local: &LocalNode) -> Vec<u32> {
    let mut buckets = vec![0; count];
    buckets[bucket(local.id, count)] = node_digest(local.id, local.own.version);
    for (node, peer) in peers.iter() {
        if let Some(digest) = peer.listed {
            buckets[bucket(node, count)] ^= digest;
        }
    }
    buckets
}

fn bucket(node: NodeId, count: usize) -> usize {
    (node.0 % count as u64) as usize
}

fn entry(node: NodeId, peer: &Peer, asker: SocketAddr) -> MemberEntry {
    let addresses = peer.addresses.iter().copied().filter(|&address| is_shareable(address, asker));
    MemberEntry { node, version: peer.version, addresses: addresses.collect() }
}

/// Whether an address means the same at both ends. A loopback address means something else on
/// another host.
fn is_shareable(address: SocketAddr, other_end: SocketAddr) -> bool {
    !address.ip().is_loopback() || other_end.ip().is_loopback()
}
