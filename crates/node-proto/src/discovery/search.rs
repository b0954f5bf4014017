//! Finds nodes that no member knows of: by beacons, at the seeds, and at the addresses of lost
//! members.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::Destination;
use super::local::LocalNode;
use super::outbox::Priority;
use super::packet::Packet;
use super::peers::Peers;
use super::timers::Timer;
use crate::NodeId;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// A node with no members tries its seeds at least this often.
const PAUSE_WHILE_ALONE: Duration = Duration::from_millis(400);
/// In a settled cluster, each node tries one address in this time, and all nodes together send one
/// beacon.
const PERIOD: Duration = Duration::from_secs(1);
/// The answers to a beacon are spread over this long for each member.
const SPREAD: Duration = Duration::from_micros(500);
/// The addresses of this many lost members are tried again, in case the network was only
/// partitioned.
const MAX_LOST: usize = 64;
/// The address of a lost member is tried for this long.
const RETRY_LOST_FOR: Duration = Duration::from_secs(24 * 60 * 60);
/// All members have lost the same nodes, so only about this many of them try in each period.
const SEARCHERS: usize = 8;

#[derive(Debug, Default)]
pub(super) struct Search {
    seeds: Vec<Seed>,
    /// Some seeds have names that have not been resolved yet.
    is_resolving: bool,
    /// The most recently lost member comes first.
    lost: VecDeque<Lost>,
    /// The pause before the next attempt, while a timer is set for one.
    pause: Option<Duration>,
    /// When the next beacon is due, and the mean pause that led up to it.
    beacon: Option<(Instant, Duration)>,
}

#[derive(Debug)]
struct Seed {
    address: SocketAddr,
    /// The node that last answered at this address.
    node: Option<NodeId>,
}

/// A member that was given up without having said goodbye.
#[derive(Debug)]
struct Lost {
    node: NodeId,
    address: SocketAddr,
    since: Instant,
}

impl Search {
    pub(super) fn start_beacons(&mut self, local: &mut LocalNode) {
        self.beacon = Some((local.schedule(Duration::ZERO, Timer::Beacon), FIRST_PAUSE / 2));
    }

    /// Sends the beacon that was `due`, and schedules the next one.
    pub(super) fn send_beacon(&mut self, due: Instant, peers: &Peers, local: &mut LocalNode) {
        let Some((_, pause)) = self.beacon.filter(|&(next, _)| next == due) else { return };
        local
            .outbox
            .send_unlimited(Destination::Subnets, &Packet::Beacon { version: local.own.version });
        let cluster_size = peers.alive as u32 + 1;
        let pause = if pause < PERIOD { pause * 2 } else { PERIOD * cluster_size };
        let delay = pause.mul_f64(0.5 + local.random.f64());
        self.beacon = Some((local.schedule(delay, Timer::Beacon), pause));
    }

    pub(super) fn expect_seeds(&mut self) {
        self.is_resolving = true;
    }

    pub(super) fn set_seeds(&mut self, addresses: &[SocketAddr], local: &mut LocalNode) {
        self.is_resolving = false;
        self.seeds.retain(|seed| addresses.contains(&seed.address));
        for &address in addresses {
            if self.seeds.iter().all(|seed| seed.address != address) {
                self.seeds.push(Seed { address, node: None });
                local.probe(address);
            }
        }
        self.restart(local);
    }

    /// Whether there are seeds, and none of them has answered yet.
    pub(super) fn awaits_seeds(&self) -> bool {
        let is_answered = self.seeds.iter().any(|seed| seed.node.is_some());
        self.is_resolving || !(self.seeds.is_empty() || is_answered)
    }

    pub(super) fn remember_lost(
        &mut self,
        node: NodeId,
        address: SocketAddr,
        local: &mut LocalNode,
    ) {
        self.lost.push_front(Lost { node, address, since: local.now });
        self.lost.truncate(MAX_LOST);
        self.restart(local);
    }

    /// Returns the lost members and their addresses, the most recently lost last.
    pub(super) fn lost(&self) -> impl Iterator<Item = (NodeId, SocketAddr)> {
        self.lost.iter().rev().map(|lost| (lost.node, lost.address))
    }

    /// Notes that a node has answered at an address. Returns whether that address was being
    /// searched.
    pub(super) fn on_answer(&mut self, node: NodeId, address: SocketAddr) -> bool {
        let lost_before = self.lost.len();
        self.lost.retain(|lost| lost.address != address);
        let mut was_searched = self.lost.len() < lost_before;
        if let Some(seed) = self.seeds.iter_mut().find(|seed| seed.address == address) {
            was_searched |= seed.node != Some(node);
            seed.node = Some(node);
        }
        was_searched
    }

    /// Handles a packet that this node has sent to itself, which happens when it is among its own
    /// seeds.
    pub(super) fn on_own_packet(&mut self, own: NodeId, packet: &Packet<'_>) {
        if let Packet::Hello { ask: Some(ticket), .. } = packet {
            self.on_answer(own, ticket.address);
        }
    }

    /// Tries the seeds at which no member is, and the lost members. A node that has members tries
    /// only one address at a time.
    pub(super) fn try_addresses(&mut self, peers: &Peers, local: &mut LocalNode) {
        self.lost.retain(|lost| local.now < lost.since + RETRY_LOST_FOR);
        let Some(pause) = self.pause.take() else { return };
        if self.seeds.is_empty() && self.lost.is_empty() {
            return;
        }
        let is_present = |node| node == local.id || peers.is_alive(node);
        let vacant = self.seeds.iter().filter(|seed| !seed.node.is_some_and(is_present));
        let mut addresses = Vec::from_iter(vacant.map(|seed| seed.address));
        // Squaring favours the most recently lost members, which are the likeliest to be alive.
        let pick = (local.random.f64().powi(2) * self.lost.len() as f64) as usize;
        let is_our_turn = local.random.usize(..=peers.alive) < SEARCHERS;
        if is_our_turn && let Some(lost) = self.lost.get(pick) {
            addresses.push(lost.address);
        }
        let is_alone = peers.alive == 0;
        if !is_alone {
            addresses = local.random.choice(addresses).into_iter().collect();
        }
        let pause = (pause * 2).min(if is_alone { PAUSE_WHILE_ALONE } else { PERIOD });
        self.pause = Some(pause);
        local.schedule(pause, Timer::Search);
        for address in addresses {
            local.probe(address);
        }
    }

    /// Goes back to the shortest pause between attempts.
    fn restart(&mut self, local: &mut LocalNode) {
        if self.pause.is_none() {
            local.schedule(FIRST_PAUSE, Timer::Search);
        }
        self.pause = Some(FIRST_PAUSE);
    }
}

/// Contacts the sender of a beacon if it is unknown or has a newer record. A random delay keeps the
/// members from answering all at once.
pub(super) fn on_beacon(
    sender: NodeId,
    version: u32,
    from: SocketAddr,
    peers: &mut Peers,
    local: &mut LocalNode,
) {
    let delay = (SPREAD * peers.alive as u32).mul_f64(local.random.f64());
    if let Some(peer) = peers.entry(sender) {
        peer.add_address(from);
        peer.note_version(version);
        peers.contact_after(sender, delay, local);
    } else if peers.may_send_to_unverified(Priority::Greeting, local) {
        // The table has no room, but a ticket needs no entry until it comes back.
        local.greet(from);
    }
}
