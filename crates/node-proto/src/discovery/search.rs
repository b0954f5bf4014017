//! Finding nodes that no member knows of: by beacons, at seeds, and where members were lost.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::packet::Packet;
use super::peer::State;
use super::{Destination, Discovery, Task};
use crate::NodeId;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// A node with no members tries its seeds at least this often.
const LONELY_PAUSE: Duration = Duration::from_millis(400);
/// Once settled, a node tries one address in this time, and a whole cluster sends one beacon.
const PERIOD: Duration = Duration::from_secs(1);
/// The answers to a beacon are spread over this long for each member.
const SPREAD: Duration = Duration::from_micros(500);
/// So many addresses of lost members are tried for so long, in case the network was only cut.
const MAX_LOST: usize = 64;
const HOPE: Duration = Duration::from_secs(24 * 60 * 60);
/// All members have lost the same ones, so about this many of them try in each period.
const SEARCHERS: usize = 8;

#[derive(Debug, Default)]
pub(super) struct Search {
    /// Each with the node that last answered there.
    seeds: Vec<(SocketAddr, Option<NodeId>)>,
    /// There are seeds whose addresses are not known yet.
    is_resolving: bool,
    /// Where members were lost, when, and which.
    pub(super) lost: VecDeque<(SocketAddr, Instant, NodeId)>,
    /// The pause before the next search, while they go on.
    pause: Option<Duration>,
    /// When the next beacon is due, and the pause before it.
    beacon: Option<(Instant, Duration)>,
}

impl Search {
    /// Returns whether the address was being searched.
    pub(super) fn found(&mut self, node: NodeId, address: SocketAddr) -> bool {
        let lost = self.lost.len();
        self.lost.retain(|&(other, ..)| other != address);
        let seed = self.seeds.iter_mut().find(|(seed, _)| *seed == address);
        seed.is_some_and(|(_, holder)| holder.replace(node) != Some(node)) || self.lost.len() < lost
    }

    /// Whether there are seeds, and none of them has answered.
    pub(super) fn awaits_seeds(&self) -> bool {
        let is_answered = self.seeds.iter().any(|(_, holder)| holder.is_some());
        self.is_resolving || !(self.seeds.is_empty() || is_answered)
    }

    /// A node may be among its own seeds.
    pub(super) fn on_own(&mut self, own: NodeId, packet: &Packet<'_>) {
        if let Packet::Hello { ask: Some(ticket), .. } = packet {
            self.found(own, ticket.address);
        }
    }
}

impl Discovery {
    /// Sends beacons from now on, at first in quick succession.
    pub fn start_beacons(&mut self, now: Instant) {
        self.now = now;
        self.search.beacon = Some((self.schedule(Duration::ZERO, Task::Beacon), FIRST_PAUSE / 2));
    }

    /// Says that [`Self::set_seeds`] is to follow, once their names have been looked up.
    pub fn expect_seeds(&mut self) {
        self.search.is_resolving = true;
    }

    /// Says at which addresses some member may listen.
    pub fn set_seeds(&mut self, addresses: &[SocketAddr], now: Instant) {
        (self.now, self.search.is_resolving) = (now, false);
        self.search.seeds.retain(|(seed, _)| addresses.contains(seed));
        for &address in addresses {
            if !self.search.seeds.iter().any(|&(seed, _)| seed == address) {
                self.search.seeds.push((address, None));
                self.greet(address, false);
            }
        }
        self.keep_searching();
    }

    pub(super) fn remember_lost(&mut self, node: NodeId, address: SocketAddr) {
        self.search.lost.push_front((address, self.now, node));
        self.search.lost.truncate(MAX_LOST);
        self.keep_searching();
    }

    pub(super) fn beacon(&mut self, due: Instant) {
        let Some((_, pause)) = self.search.beacon.filter(|&(next, _)| next == due) else { return };
        self.transmit(Destination::Subnets, &Packet::Beacon { version: self.own.version });
        let size = self.swim.num_members() as u32 + 1;
        let pause = if pause < PERIOD { pause * 2 } else { PERIOD * size };
        let delay = pause.mul_f64(0.5 + self.random.f64());
        self.search.beacon = Some((self.schedule(delay, Task::Beacon), pause));
    }

    pub(super) fn on_beacon(&mut self, sender: NodeId, version: u32, from: SocketAddr) {
        let delay = (SPREAD * self.swim.num_members() as u32).mul_f64(self.random.f64());
        let Some(peer) = self.peer(sender) else { return self.greet_in_passing(from) };
        peer.add_address(from);
        peer.note_version(version);
        self.pursue_after(sender, delay);
    }

    fn keep_searching(&mut self) {
        if self.search.pause.replace(FIRST_PAUSE).is_none() {
            self.schedule(FIRST_PAUSE, Task::Search);
        }
    }

    pub(super) fn search(&mut self) {
        let (search, now) = (&mut self.search, self.now);
        search.lost.retain(|&(_, since, _)| now < since + HOPE);
        let Some(pause) =
            search.pause.take().filter(|_| search.seeds.len() + search.lost.len() > 0)
        else {
            return;
        };
        let is_here = |node| {
            node == self.id || self.peers.get(&node).is_some_and(|peer| peer.state == State::Alive)
        };
        let vacant = search.seeds.iter().filter(|(_, holder)| !holder.is_some_and(is_here));
        let mut addresses: Vec<_> = vacant.map(|&(seed, _)| seed).collect();
        // The most recently lost are the likeliest to be alive.
        let pick = (self.random.f64().powi(2) * search.lost.len() as f64) as usize;
        let is_our_turn = self.random.usize(..=self.swim.num_members()) < SEARCHERS;
        addresses
            .extend(search.lost.get(pick).filter(|_| is_our_turn).map(|&(address, ..)| address));
        let lonely = self.swim.num_members() == 0;
        if !lonely {
            addresses = self.random.choice(addresses).into_iter().collect();
        }
        let pause = (pause * 2).min(if lonely { LONELY_PAUSE } else { PERIOD });
        search.pause = Some(pause);
        self.schedule(pause, Task::Search);
        addresses.into_iter().for_each(|address| self.greet(address, false));
    }
}
