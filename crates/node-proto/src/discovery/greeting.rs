//! Becoming acquainted. A node is a member only once it has answered us itself, so neither hearsay nor a
//! recording makes one, and its address is known to work.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::codec::Identity;
use super::packet::{Packet, Page, Ticket};
use super::peer::{Peer, State};
use super::{Change, Discovery, MAX_PEERS, Member, Task, comparison};
use crate::NodeId;

/// The first pause between tries, which doubles.
pub(super) const RETRY: Duration = Duration::from_millis(50);
const TRIES: u32 = 7;
/// After so many tries at a member's address, its others are tried too.
const LOYAL_TRIES: u32 = 2;
/// How long a ticket is good for.
const FRESH: Duration = Duration::from_secs(10);
/// The program is told anew of a member whose round trip has doubled or halved by more than this.
const NOTABLE: Duration = Duration::from_millis(50);

/// In a crowd, greeting strangers and answering them may use only these parts of a burst, so that
/// records, and then all else for the members, still find room.
const FOR_GREETINGS: u32 = 4;
const FOR_ANSWERS: u32 = 3;

impl Discovery {
    /// Tries to reach a node after `delay`, unless it is known well enough or that is under way.
    pub(super) fn pursue_after(&mut self, node: NodeId, delay: Duration) {
        if self
            .peers
            .get(&node)
            .is_some_and(|peer| peer.needs_contact() && peer.next_attempt.is_none())
        {
            let due = self.schedule(delay, Task::Pursue(node));
            self.peers.entry(node).and_modify(|peer| peer.next_attempt = Some((due, 0)));
        }
    }

    pub(super) fn pursue(&mut self, node: NodeId, due: Instant) {
        let may_greet = self.has_room_for_stranger(FOR_GREETINGS);
        let Some(peer) = self.peers.get_mut(&node) else { return };
        let is_stranger = peer.state == State::Unverified;
        let Some((_, tries)) = peer.next_attempt.take_if(|(next, _)| *next == due) else { return };
        if tries == TRIES && is_stranger {
            return self.forget(node);
        }
        if tries == TRIES || !peer.needs_contact() {
            return;
        }
        let is_loyal = peer.state == State::Alive && tries < LOYAL_TRIES;
        let pause = RETRY * (1 << tries) + peer.round_trip;
        peer.verified &= is_loyal;
        match peer.route().filter(|_| is_loyal) {
            Some(route) if peer.verified => {
                let (begun, offset) = peer.partial.as_mut().map(|it| it.ask()).unwrap_or_default();
                let fetch = Packet::Fetch { has: peer.version, begun, offset };
                self.send(route, &fetch);
            }
            Some(route) => self.greet(route, true),
            None if is_stranger && !may_greet => {}
            None => peer.addresses.clone().into_iter().for_each(|to| self.greet(to, true)),
        }
        let due = self.schedule(pause, Task::Pursue(node));
        self.peers.entry(node).and_modify(|peer| peer.next_attempt = Some((due, tries + 1)));
    }

    /// Greets a node that there is no room for. A ticket needs no entry until it comes back.
    pub(super) fn greet_in_passing(&mut self, address: SocketAddr) {
        if self.has_room_for_stranger(FOR_GREETINGS) {
            self.greet(address, true);
        }
    }

    /// Deals with the hello of a node that a crowd leaves no room for: it gets an entry if it brings
    /// a ticket back, and otherwise a ticket.
    pub(super) fn pick_from_crowd(
        &mut self,
        node: NodeId,
        ask: Option<Ticket>,
        answer: Option<(NodeId, Ticket)>,
        from: SocketAddr,
    ) {
        if !self.is_crowded() || self.peers.len() >= MAX_PEERS || self.peers.contains_key(&node) {
            return;
        }
        if self.proof(answer).is_some() {
            self.peers.insert(node, Peer::new());
        } else if answer.is_none() && self.has_room_for_stranger(FOR_ANSWERS) {
            self.hello(from, true, ask.map(|ticket| (node, ticket)), true);
        }
    }

    fn has_room_for_stranger(&self, divisor: u32) -> bool {
        !self.is_crowded() || self.has_spent_at_most(divisor)
    }

    fn proof(&self, answer: Option<(NodeId, Ticket)>) -> Option<Ticket> {
        let (to, ticket) = answer?;
        (to == self.id && self.age(ticket) < FRESH).then_some(ticket)
    }

    /// Asks whoever is at `address` to answer.
    pub(super) fn greet(&mut self, address: SocketAddr, with_record: bool) {
        self.hello(address, true, None, with_record);
    }

    pub(super) fn hello(
        &mut self,
        to: SocketAddr,
        ask: bool,
        answer: Option<(NodeId, Ticket)>,
        with_record: bool,
    ) {
        let ask = ask.then(|| Ticket { clock: self.clock(), address: to });
        let hello_page = self.own.hello_page(!with_record);
        let (generation, step, bytes) =
            (self.swim.identity().generation, hello_page.step, hello_page.bytes.to_vec());
        self.send(to, &Packet::Hello { generation, ask, answer, page: Page::whole(step, &bytes) });
    }

    pub(super) fn on_hello(
        &mut self,
        sender: Identity,
        ask: Option<Ticket>,
        answer: Option<(NodeId, Ticket)>,
        page: Page<'_>,
        from: SocketAddr,
    ) {
        let node = sender.node;
        let proof = self.proof(answer);
        if let Some(ticket) = proof {
            self.note_round_trip(node, self.age(ticket));
            self.verify(node, ticket.address, page.step.to);
        }
        if proof.is_some() || self.peers[&node].state == State::Alive {
            self.admit(sender, from);
            self.on_page(node, page);
        }
        // A node that nobody has met yet must not close while that is under way.
        if self.met.is_none() && !matches!(self.changes.back(), Some(Change::Greeted)) {
            self.changes.push_back(Change::Greeted);
        }
        let peer = &self.peers[&node];
        // An answer is asked for only in reply to what is none, or two nodes could go on for ever.
        let unsure = (!peer.verified || peer.state != State::Alive) && answer.is_none();
        // Our record may have changed while it was no member yet, and so was not told.
        let is_behind = proof.zip(self.revised).is_some_and(|(ticket, revised)| {
            self.now - revised <= self.age(ticket) + Duration::from_millis(1)
        });
        let has_room = peer.state != State::Unverified || self.has_room_for_stranger(FOR_ANSWERS);
        if has_room && (unsure || ask.is_some() || is_behind) {
            self.hello(from, unsure, ask.map(|ticket| (node, ticket)), true);
        }
        if proof.is_some_and(|ticket| self.search.found(node, ticket.address)) {
            self.compare_soon(node);
        }
    }

    /// Of a node's addresses, the first to answer is used. Its own word on its version beats hearsay.
    fn verify(&mut self, node: NodeId, address: SocketAddr, version: u32) {
        let Some(peer) = self.peers.get_mut(&node).filter(|peer| !peer.verified) else { return };
        if peer.newest > version.max(peer.version) {
            peer.newest = version.max(peer.version);
        }
        let moved = peer.route() != Some(address);
        peer.prefer(address);
        (peer.verified, peer.next_attempt) = (true, None);
        if moved {
            self.list(node);
        }
    }

    pub(super) fn note_round_trip(&mut self, node: NodeId, sample: Duration) {
        let Some(peer) = self.peers.get_mut(&node) else { return };
        peer.on_round_trip(sample);
        let (now, told) = (peer.round_trip, peer.told_round_trip);
        if now.max(told) > 2 * now.min(told) + NOTABLE && peer.listed.is_some() {
            self.list(node);
        }
    }

    /// Tells the program of a member, once its record is there.
    pub(super) fn list(&mut self, node: NodeId) {
        let Some(peer) = self.peers.get_mut(&node).filter(|peer| peer.state == State::Alive) else {
            return;
        };
        let Some(record) = peer.record.clone() else { return };
        let part = comparison::part(node, peer.version);
        let before = peer.listed.replace(part);
        self.comparison.toggle(before.unwrap_or(0) ^ part);
        let (addresses, round_trip) = (peer.for_connections(), peer.round_trip);
        peer.told_round_trip = round_trip;
        self.changes.push_back(Change::Present(Member { id: node, record, addresses, round_trip }));
        if before.is_none() {
            (peer.newest_when_met, self.met) = (peer.newest, Some(self.now));
            self.ask_around();
        }
    }

    fn age(&self, ticket: Ticket) -> Duration {
        Duration::from_millis(self.clock().wrapping_sub(ticket.clock))
    }

    fn clock(&self) -> u64 {
        (self.now - self.created).as_millis() as u64
    }
}
