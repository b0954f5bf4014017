//! The exchange of hellos that makes two nodes members of each other.
//!
//! A node becomes a member only when it sends back a recent ticket. So neither another node's word
//! nor a recorded packet can make a member, and a member's address is known to work.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::codec::Identity;
use super::failure_detector::FailureDetector;
use super::local::LocalNode;
use super::outbox::Priority;
use super::packet::{Packet, Page, Ticket};
use super::peer::{Attempt, State};
use super::peers::{FIRST_RETRY, Peers};
use super::timers::Timer;
use super::{Change, transfer};
use crate::NodeId;

const MAX_ATTEMPTS: u32 = 7;
/// After this many attempts at a member's usual address, its other addresses are tried too.
const ATTEMPTS_AT_USUAL_ADDRESS: u32 = 2;
const TICKET_LIFETIME: Duration = Duration::from_secs(10);

/// A hello that has arrived.
#[derive(Debug, Clone, Copy)]
pub(super) struct Hello<'a> {
    pub(super) sender: Identity,
    pub(super) from: SocketAddr,
    /// The ticket that the sender wants back.
    pub(super) ask: Option<Ticket>,
    /// The ticket that the sender gives back, and the node that made it.
    pub(super) answer: Option<(NodeId, Ticket)>,
    pub(super) page: Page<'a>,
}

/// Makes the attempt to contact a node that was `due`, and schedules the next one.
pub(super) fn contact(node: NodeId, due: Instant, peers: &mut Peers, local: &mut LocalNode) {
    let may_greet = peers.may_send_to_unverified(Priority::Greeting, local);
    let Some(peer) = peers.get_mut(node) else { return };
    let Some(Attempt { earlier, .. }) = peer.next_attempt.take_if(|next| next.due == due) else {
        return;
    };
    let is_unverified = peer.state == State::Unverified;
    if earlier == MAX_ATTEMPTS && is_unverified {
        peers.remove(node);
        return;
    }
    if earlier == MAX_ATTEMPTS || !peer.needs_contact() {
        return;
    }
    let trusts_address = peer.state == State::Alive && earlier < ATTEMPTS_AT_USUAL_ADDRESS;
    peer.verified &= trusts_address;
    match peer.route().filter(|_| trusts_address) {
        Some(route) if peer.verified => {
            let (begun, offset) =
                peer.partial.as_mut().map(|partial| partial.ask()).unwrap_or_default();
            local.send(route, &Packet::Fetch { has: peer.version, begun, offset });
        }
        Some(route) => local.greet(route),
        None if is_unverified && !may_greet => {}
        None => {
            for &address in &peer.addresses {
                local.greet(address);
            }
        }
    }
    let pause = FIRST_RETRY * (1 << earlier) + peer.round_trip;
    let due = local.schedule(pause, Timer::Contact(node));
    peer.next_attempt = Some(Attempt { due, earlier: earlier + 1 });
}

/// During a flood, gives an unknown node an entry only if its hello brings a ticket back. Otherwise
/// the node is sent a ticket, which needs no entry.
pub(super) fn screen_in_flood(
    node: NodeId,
    ask: Option<Ticket>,
    answer: Option<(NodeId, Ticket)>,
    from: SocketAddr,
    peers: &mut Peers,
    local: &mut LocalNode,
) {
    if !peers.is_flooded() || peers.is_full() || peers.get(node).is_some() {
        return;
    }
    if valid_ticket(answer, local).is_some() {
        peers.insert(node);
    } else if answer.is_none() && peers.may_send_to_unverified(Priority::Answer, local) {
        local.send_hello(from, Some(local.ticket(from)), ask.map(|ticket| (node, ticket)));
    }
}

/// Handles a hello from a node that has an entry. Returns the address that the hello has proved to
/// work, if any.
pub(super) fn on_hello(
    hello: Hello<'_>,
    detector: &mut FailureDetector,
    peers: &mut Peers,
    local: &mut LocalNode,
) -> Option<SocketAddr> {
    let Hello { sender, from, ask, answer, page } = hello;
    let node = sender.node;
    let proof = valid_ticket(answer, local);
    if let Some(ticket) = proof {
        peers.on_round_trip(node, local.ticket_age(ticket), local);
        verify(node, ticket.address, page.step.to, peers, local);
    }
    if proof.is_some() || peers.is_alive(node) {
        detector.admit(sender, from, peers, local);
        transfer::on_page(node, page, peers, local);
    }
    // A node that has met nobody yet must not close while its first handshake is under way.
    if peers.last_joined.is_none() && !matches!(local.changes.back(), Some(Change::Greeted)) {
        local.changes.push_back(Change::Greeted);
    }

    let peer = peers.get(node)?;
    // The reply to an answer never asks for another answer, or two nodes could go on for ever.
    let needs_proof = (!peer.verified || peer.state != State::Alive) && answer.is_none();
    // If our record changed during the handshake, the peer was not yet a member and has missed
    // that.
    let has_old_record = proof.zip(local.own.revised).is_some_and(|(ticket, revised)| {
        local.now - revised <= local.ticket_age(ticket) + Duration::from_millis(1)
    });
    let has_room =
        peer.state != State::Unverified || peers.may_send_to_unverified(Priority::Answer, local);
    if has_room && (needs_proof || ask.is_some() || has_old_record) {
        let own_ticket = needs_proof.then(|| local.ticket(from));
        local.send_hello(from, own_ticket, ask.map(|ticket| (node, ticket)));
    }
    proof.map(|ticket| ticket.address)
}

/// Returns the ticket of an answer, if this node has made it recently.
fn valid_ticket(answer: Option<(NodeId, Ticket)>, local: &LocalNode) -> Option<Ticket> {
    let (maker, ticket) = answer?;
    (maker == local.id && local.ticket_age(ticket) < TICKET_LIFETIME).then_some(ticket)
}

/// Uses the first of a node's addresses that answers. The `version` that the node states itself
/// overrides any higher one that others have claimed for it.
fn verify(
    node: NodeId,
    address: SocketAddr,
    version: u32,
    peers: &mut Peers,
    local: &mut LocalNode,
) {
    let Some(peer) = peers.get_mut(node).filter(|peer| !peer.verified) else { return };
    peer.newest = peer.newest.min(version.max(peer.version));
    let has_moved = peer.route() != Some(address);
    peer.prefer(address);
    peer.verified = true;
    peer.next_attempt = None;
    if has_moved {
        peers.list(node, local);
    }
}
