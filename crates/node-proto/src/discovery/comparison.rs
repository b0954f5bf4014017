//! Bringing two nodes' lists of members into line.
//!
//! Each SWIM message carries a digest of the sender's members and their versions. On a mismatch, the
//! receiver sends its own in buckets, and gets the members of those that differ. A node that is
//! gaining members does not wait for that, but asks around until it gains no more.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::packet::{MemberEntry, PAYLOAD, Packet};
use super::peer::Peer;
use super::{Discovery, Task};
use crate::NodeId;

/// The pause between comparisons grows while they bring no change, as where two nodes cannot talk.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// After its last new member, a node compares with so many others, one in each period.
const ROUNDS: u32 = 4;
const ROUND_PERIOD: Duration = Duration::from_millis(40);
/// A comparison must not overtake the greeting that makes us known.
const COURTESY: Duration = Duration::from_millis(1);
const MEMBERS_PER_BUCKET: usize = 4;
const MAX_BUCKETS: usize = 256;
/// The most packets in one answer.
const MAX_PACKETS: usize = 32;

#[derive(Debug)]
pub(super) struct Comparison {
    /// The members' parts, combined.
    digest: u32,
    last: Instant,
    pause: Duration,
    /// The rounds of asking around that are left.
    rounds: u32,
}

/// One node's part of a digest: the top of SplitMix64's finaliser.
pub(super) fn part(node: NodeId, version: u32) -> u32 {
    let mixed = node.0.wrapping_add(0x9E37_79B9_7F4A_7C15u64.wrapping_mul(version.into()));
    let mixed = (mixed ^ mixed >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    ((mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB) >> 32) as u32
}

impl Comparison {
    pub(super) fn new(now: Instant) -> Self {
        Self { digest: 0, last: now, pause: Duration::ZERO, rounds: 0 }
    }

    /// Adds a part, or takes it out again.
    pub(super) fn toggle(&mut self, part: u32) {
        (self.digest, self.pause) = (self.digest ^ part, SHORTEST_PAUSE);
    }
}

impl Discovery {
    pub(super) fn digest(&self) -> u32 {
        self.comparison.digest ^ part(self.id, self.own.version)
    }

    pub(super) fn on_digest(&mut self, theirs: u32, from: NodeId) {
        if theirs == self.digest() {
            self.comparison.pause = SHORTEST_PAUSE;
        } else if self.now >= self.comparison.last + self.comparison.pause {
            self.comparison.pause =
                (self.comparison.pause * 3 / 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            self.compare(from);
        }
    }

    pub(super) fn ask_around(&mut self) {
        if std::mem::replace(&mut self.comparison.rounds, ROUNDS) == 0 {
            self.schedule(ROUND_PERIOD, Task::AskAround);
        }
    }

    pub(super) fn ask_next(&mut self) {
        // While greetings are queued, an answer would only name the same nodes again.
        if self.slot <= self.now {
            self.comparison.rounds -= 1;
            let place = self.random.usize(..self.swim.num_members().max(1));
            let member = self.swim.iter_members().nth(place).map(|member| member.id().node);
            member.into_iter().for_each(|node| self.compare(node));
        }
        if self.comparison.rounds > 0 {
            self.schedule(ROUND_PERIOD, Task::AskAround);
        }
    }

    pub(super) fn compare_soon(&mut self, node: NodeId) {
        self.schedule(COURTESY, Task::Compare(node));
    }

    pub(super) fn compare(&mut self, node: NodeId) {
        let Some(with) = self.peers.get(&node).and_then(Peer::route) else { return };
        self.comparison.last = self.now;
        let buckets = self.buckets((self.peers.len() / MEMBERS_PER_BUCKET).clamp(1, MAX_BUCKETS));
        self.send(with, &Packet::Compare { buckets });
    }

    pub(super) fn on_compare(&mut self, theirs: &[u32], from: SocketAddr) {
        let ours = self.buckets(theirs.len());
        let differs = |node| ours[bucket(node, ours.len())] != theirs[bucket(node, ours.len())];
        let listed =
            self.peers.iter().filter(|&(&node, peer)| peer.listed.is_some() && differs(node));
        let mut entries: Vec<_> = listed.map(|(&node, peer)| entry(node, peer, from)).collect();
        self.random.shuffle(&mut entries);

        if differs(self.id) {
            entries.push(MemberEntry {
                node: self.id,
                version: self.own.version,
                addresses: Vec::new(),
            });
        }
        for _ in 0..MAX_PACKETS {
            let mut size = 0;
            let fitting = entries.iter().rev().take_while(|entry| {
                let addresses = entry.addresses.iter();
                size += 16
                    + addresses
                        .map(|address| if address.is_ipv4() { 7 } else { 19 })
                        .sum::<usize>();
                size <= PAYLOAD
            });
            match fitting.count() {
                0 => return,
                count => {
                    self.send(from, &Packet::MemberList(entries.split_off(entries.len() - count)))
                }
            }
        }
    }

    pub(super) fn on_roster(&mut self, entries: Vec<MemberEntry>, from: SocketAddr) {
        for MemberEntry { node, version, addresses } in entries {
            let own = self.id;
            let Some(peer) = (node != own).then(|| self.peer(node)).flatten() else { continue };
            peer.note_version(version);
            if peer.needs_contact() && peer.next_attempt.is_none() {
                let usable = addresses.into_iter().filter(|&address| means_the_same(address, from));
                usable.for_each(|address| peer.add_address(address));
                let delay = self.next_slot();
                self.pursue_after(node, delay);
            }
        }
    }

    fn buckets(&self, count: usize) -> Vec<u32> {
        let mut buckets = vec![0; count];
        let members = self.peers.iter().filter_map(|(&node, peer)| Some((node, peer.listed?)));
        for (node, part) in members.chain([(self.id, part(self.id, self.own.version))]) {
            buckets[bucket(node, count)] ^= part;
        }
        buckets
    }
}

fn bucket(node: NodeId, count: usize) -> usize {
    (node.0 % count as u64) as usize
}

fn entry(node: NodeId, peer: &Peer, asker: SocketAddr) -> MemberEntry {
    let addresses =
        peer.addresses.iter().copied().filter(|&address| means_the_same(address, asker));
    MemberEntry { node, version: peer.version, addresses: addresses.collect() }
}

/// A loopback address means something else on another host.
fn means_the_same(address: SocketAddr, other_end: SocketAddr) -> bool {
    !address.ip().is_loopback() || other_end.ip().is_loopback()
}
