//! Finds dead members by SWIM, as the `foca` crate implements it. Each node probes one member in
//! each period, probes it through other members if that fails, and gossips its suspicions.
//!
//! Fanwire adds three things:
//!
//! - A node tells a suspect of the suspicion directly and repeatedly, so that the refutation does
//!   not depend on gossip.
//! - A death is reported only after the member has been silent on every path for the liveness time,
//!   although it was asked on each. The timers grow with the round trip.
//! - A node asks all members at once, in a roll call, if two of three probes fail, or if one fails
//!   while many members are suspected. That finds many deaths as fast as one.

use std::net::SocketAddr;
use std::num::{NonZeroU8, NonZeroUsize};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwire_core::Reason;
use foca::{
    AccumulatingRuntime, Config, Foca, Identity as _, Member, Message, NoCustomBroadcast,
    OwnedNotification, PeriodicParams, TimerToken,
};
use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::codec::{self, Codec, Identity};
use super::local::LocalNode;
use super::packet::{PAYLOAD, Packet};
use super::peer::{Peer, State};
use super::peers::Peers;
use super::timers::Timer;
use super::{Change, Destination, questioning, transfer};
use crate::NodeId;
use crate::config::LIVENESS;

const PROBE_PERIOD: Duration = Duration::from_millis(350);
/// A probe that has no answer after this long is repeated through other members.
const PROBE_TIMEOUT: Duration = Duration::from_millis(120);
/// A suspect has this long to refute the suspicion.
const SUSPICION: Duration = Duration::from_millis(1500);
/// A suspect is told of the suspicion this often.
const WARNING_PERIOD: Duration = Duration::from_millis(150);
const GOSSIP_PERIOD: Duration = Duration::from_millis(100);
/// A member that SWIM has declared dead is asked for a sign of life this often, until it is
/// reported.
const RECHECK_PERIOD: Duration = Duration::from_millis(400);
/// Dead nodes are remembered for this long, so that late packets do not bring them back.
const REMEMBER_DEAD: Duration = Duration::from_secs(15);
/// Members have this long to answer a roll call.
const ROLL_CALL: Duration = Duration::from_millis(600);
/// The least time between two roll calls.
const ROLL_CALL_PAUSE: Duration = Duration::from_secs(3);

type Swim = Foca<Identity, Codec, SmallRng, NoCustomBroadcast>;
type Effects = AccumulatingRuntime<Identity>;

pub(super) struct FailureDetector {
    pub(super) swim: Swim,
    /// How long a member may be silent, not counting its round trips, before it is reported.
    pub(super) liveness: Duration,
    last_failed_probe: Option<Instant>,
    /// When the last roll call ended, or will end.
    last_roll_call: Option<Instant>,
}

impl FailureDetector {
    pub(super) fn new(node: NodeId) -> Self {
        let three = const { NonZeroUsize::new(3).unwrap() };
        let config = Config {
            probe_period: PROBE_PERIOD,
            probe_rtt: PROBE_TIMEOUT,
            num_indirect_probes: three,
            // A rumour that each node repeats k times misses one node in e^k.
            max_transmissions: const { NonZeroU8::new(15).unwrap() },
            suspect_to_down_after: SUSPICION,
            remove_down_after: Some(REMEMBER_DEAD),
            max_packet_size: const { NonZeroUsize::new(PAYLOAD).unwrap() },
            notify_down_members: false,
            periodic_announce: None,
            periodic_announce_to_down_members: None,
            periodic_gossip: Some(PeriodicParams { frequency: GOSSIP_PERIOD, num_members: three }),
        };
        let swim = Foca::new(
            Identity { node, generation: 0 },
            config,
            SmallRng::seed_from_u64(node.0),
            Codec,
        );
        Self { swim, liveness: LIVENESS, last_failed_probe: None, last_roll_call: None }
    }

    /// Picks one of the members that are taken for alive.
    pub(super) fn random_member(&self, random: &mut fastrand::Rng) -> Option<NodeId> {
        let index = random.usize(..self.swim.num_members().max(1));
        self.swim.iter_members().nth(index).map(|member| member.id().node)
    }

    /// Adds a node that has proved itself alive. If SWIM has declared that generation dead, the
    /// node is told to start its next one.
    pub(super) fn admit(
        &mut self,
        sender: Identity,
        from: SocketAddr,
        peers: &mut Peers,
        local: &mut LocalNode,
    ) {
        let node = sender.node;
        let is_current =
            |peer: &Peer| peer.state == State::Alive && peer.generation == sender.generation;
        if !peers.get(node).is_some_and(is_current) {
            self.apply(Member::alive(sender), peers, local);
        }
        if let Some(peer) = peers.get(node)
            && peer.state != State::Alive
        {
            local.send(
                from,
                &Packet::Doubt { node, generation: peer.generation, incarnation: None },
            );
        }
    }

    pub(super) fn on_goodbye(
        &mut self,
        node: NodeId,
        reason: Reason,
        peers: &mut Peers,
        local: &mut LocalNode,
    ) {
        let Some(peer) = peers.get_mut(node) else { return };
        let identity = Identity { node, generation: peer.generation };
        let is_known_to_swim = peer.state != State::Unverified;
        peer.state = State::Left(local.now);
        peers.unlist(node, reason, local);
        local.schedule(REMEMBER_DEAD, Timer::CheckDead(node, local.now));
        if is_known_to_swim {
            self.apply(Member::down(identity), peers, local);
        }
    }

    /// Handles a SWIM message. Rumours about nodes that have never been members here are ignored.
    pub(super) fn on_message(
        &mut self,
        sender: NodeId,
        message: &[u8],
        peers: &mut Peers,
        local: &mut LocalNode,
    ) {
        let is_known = |node| match peers.get(node) {
            Some(peer) => matches!(peer.state, State::Alive | State::Down(_)),
            None => node == local.id,
        };
        let Some(message) = codec::restore(sender, message, is_known) else {
            local.counters.malformed += 1;
            return;
        };
        if let Some(Message::Ack(number)) = codec::kind(&message)
            && let Some(peer) = peers.get_mut(sender)
            && let Some((_, sent)) = peer.probe.take_if(|(asked, _)| *asked == number)
        {
            peers.on_round_trip(sender, local.now - sent, local);
        }
        self.run(peers, local, |swim, effects| swim.handle_data(&message, effects));
    }

    pub(super) fn on_timer(
        &mut self,
        timer: foca::Timer<Identity>,
        peers: &mut Peers,
        local: &mut LocalNode,
    ) {
        self.run(peers, local, |swim, effects| swim.handle_timer(timer, effects));
    }

    pub(super) fn leave(&mut self, peers: &mut Peers, local: &mut LocalNode) {
        self.run(peers, local, |swim, effects| swim.leave_cluster(effects));
    }

    /// Tells a suspect of the suspicion, and repeats that for as long as the suspicion lasts.
    pub(super) fn warn_suspect(
        &self,
        suspect: Identity,
        incarnation: u16,
        peers: &Peers,
        local: &mut LocalNode,
    ) {
        let suspicion = Member::new(suspect, incarnation, foca::State::Suspect);
        let Identity { node, generation } = suspect;
        if self.swim.iter_members().any(|member| *member == suspicion)
            && let Some(route) = peers.get(node).and_then(Peer::route)
        {
            let packet = Packet::Doubt { node, generation, incarnation: Some(incarnation) };
            local.outbox.send_unlimited(Destination::Node(route), &packet);
            local.schedule(
                WARNING_PERIOD + peers.round_trip(node) / 4,
                Timer::WarnSuspect(suspect, incarnation),
            );
        }
    }

    /// Answers a node that suspects this one in an `incarnation`, or with none takes it for dead.
    pub(super) fn refute(
        &mut self,
        (sender, from): (NodeId, SocketAddr),
        generation: u16,
        incarnation: Option<u16>,
        peers: &mut Peers,
        local: &mut LocalNode,
    ) {
        let own = *self.swim.identity();
        let doubted = Identity { generation, ..own };
        if doubted == own {
            let verdict = match incarnation {
                Some(incarnation) => Member::new(own, incarnation, foca::State::Suspect),
                None => Member::down(own),
            };
            self.apply(verdict, peers, local);
        } else if !own.win_addr_conflict(&doubted)
            && let Some(next) = doubted.renew()
        {
            // Only a damaged packet can name a generation above ours, but that would outrank us for
            // good.
            self.run(peers, local, |swim, effects| swim.change_identity(next, effects));
            transfer::publish(Arc::clone(&local.own.record), peers, local);
        }
        // Any SWIM message carries the new incarnation, and a hello carries the new generation.
        if incarnation.is_none() {
            local.greet(from);
        } else if let Some(peer) = peers.get(sender) {
            let sender = Identity { node: sender, generation: peer.generation };
            self.run(peers, local, |swim, effects| swim.announce(sender, effects));
        }
    }

    /// Looks at a node that has been down or gone `since` then: waits longer, reports it, or
    /// forgets it. Returns the node's address if it has just been reported as lost.
    pub(super) fn check_dead(
        &self,
        node: NodeId,
        since: Instant,
        peers: &mut Peers,
        local: &mut LocalNode,
    ) -> Option<SocketAddr> {
        let peer = peers.get(node)?;
        if peer.state != State::Down(since) && peer.state != State::Left(since) {
            return None;
        }
        if peer.listed.is_none() {
            peers.remove(node);
            return None;
        }
        let last_chance = self.liveness - self.scaled(PROBE_PERIOD + SUSPICION);
        let silence_ends = peer.heard.map_or(since, |heard| heard + self.liveness);
        let due = silence_ends.max(since + last_chance) + 2 * peer.round_trip;
        if local.now < due {
            if peer.next_attempt.is_none() {
                peers.verify_again(node, Duration::ZERO, local);
            }
            local.changes.push_back(Change::Suspected(node));
            let pause = self.scaled(RECHECK_PERIOD).min(due - local.now);
            local.schedule(pause, Timer::CheckDead(node, since));
            return None;
        }
        let address = peer.route();
        peers.unlist(node, Reason::TimedOut, local);
        local.schedule(REMEMBER_DEAD, Timer::CheckDead(node, since));
        address
    }

    /// Suspects the members that have not answered the roll call.
    pub(super) fn end_roll_call(
        &mut self,
        token: TimerToken,
        peers: &mut Peers,
        local: &mut LocalNode,
    ) {
        let is_silent = |member: &&Member<Identity>| {
            peers.get(member.id().node).is_some_and(|peer| !peer.verified)
        };
        for member in Vec::from_iter(self.swim.iter_members().filter(is_silent).cloned()) {
            let identity = *member.id();
            let incarnation = member.incarnation();
            self.apply(Member::new(identity, incarnation, foca::State::Suspect), peers, local);
            self.suspect(identity, incarnation, token, peers, local);
        }
    }

    /// Shortens one of SWIM's times if the liveness time is below the default.
    fn scaled(&self, time: Duration) -> Duration {
        time.mul_f64(self.liveness.div_duration_f64(LIVENESS).min(1.0))
    }

    /// Gives SWIM a member's new state. It is not gossiped, because every node hears of an arrival
    /// or a goodbye itself.
    fn apply(&mut self, member: Member<Identity>, peers: &mut Peers, local: &mut LocalNode) {
        let is_gossiped = false;
        self.run(peers, local, |swim, effects| {
            swim.apply_many([member].into_iter(), is_gossiped, effects)
        });
    }

    /// Runs one step of SWIM, and carries out its effects.
    fn run(
        &mut self,
        peers: &mut Peers,
        local: &mut LocalNode,
        step: impl FnOnce(&mut Swim, &mut Effects) -> Result<(), foca::Error>,
    ) {
        let mut effects = Effects::new();
        // SWIM refuses only late or stray messages, and goes on unharmed after those.
        let _ = step(&mut self.swim, &mut effects);
        peers.alive = self.swim.num_members();
        local.generation = self.swim.identity().generation;
        while let Some(notification) = effects.to_notify() {
            on_notification(notification, peers, local);
        }
        let probed_round_trip = send_messages(&mut effects, peers, local);
        while let Some((delay, timer)) = effects.to_schedule() {
            match timer {
                foca::Timer::ChangeSuspectToDown { member_id, incarnation, token } => {
                    self.suspect(member_id, incarnation, token, peers, local);
                    self.on_failed_probe(token, peers, local);
                }
                foca::Timer::SendIndirectProbe { .. } | foca::Timer::ProbeRandomMember(_) => {
                    // One distant member must not hold up the probing of all others for long.
                    let allowance = (probed_round_trip * 5 / 4).min(self.liveness / 3);
                    local.schedule(self.scaled(delay) + allowance, Timer::Swim(timer));
                }
                _ => {
                    local.schedule(delay, Timer::Swim(timer));
                }
            }
        }
    }

    fn suspect(
        &self,
        member_id: Identity,
        incarnation: u16,
        token: TimerToken,
        peers: &mut Peers,
        local: &mut LocalNode,
    ) {
        local.schedule(Duration::ZERO, Timer::WarnSuspect(member_id, incarnation));
        peers.verify_again(member_id.node, Duration::ZERO, local);
        let verdict = foca::Timer::ChangeSuspectToDown { member_id, incarnation, token };
        let timeout = self.scaled(SUSPICION) + 2 * peers.round_trip(member_id.node);
        local.schedule(timeout, Timer::Swim(verdict));
    }

    /// Starts a roll call if several members seem to have died at once.
    fn on_failed_probe(&mut self, token: TimerToken, peers: &mut Peers, local: &mut LocalNode) {
        let now = local.now;
        let previous = self.last_failed_probe.replace(now);
        let is_second = previous.is_some_and(|last| now < last + PROBE_PERIOD * 5 / 2);
        let members = self.swim.iter_membership_state();
        let many = (members.len() / 8).max(3);
        let suspects = members.filter(|member| member.state() == foca::State::Suspect).count();
        let is_too_soon = self.last_roll_call.is_some_and(|last| now < last + ROLL_CALL_PAUSE);
        if is_too_soon || !(is_second || suspects >= many) {
            return;
        }
        let mut delay = Duration::ZERO;
        for member in self.swim.iter_members() {
            delay = local.outbox.next_paced_delay(now);
            peers.verify_again(member.id().node, delay, local);
        }
        self.last_roll_call = Some(local.schedule(delay + ROLL_CALL, Timer::EndRollCall(token)));
    }
}

fn on_notification(
    notification: OwnedNotification<Identity>,
    peers: &mut Peers,
    local: &mut LocalNode,
) {
    match notification {
        OwnedNotification::MemberUp(Identity { node, generation }) => {
            let Some(peer) = peers.get_mut(node) else { return };
            peer.state = State::Alive;
            peer.generation = generation;
            if peer.listed.is_none() {
                peers.list(node, local);
            }
        }
        OwnedNotification::MemberDown(Identity { node, .. }) => {
            let Some(peer) = peers.get_mut(node).filter(|peer| peer.state == State::Alive) else {
                return;
            };
            peer.state = State::Down(local.now);
            let pause = if peer.listed.is_some() { Duration::ZERO } else { REMEMBER_DEAD };
            peers.verify_again(node, Duration::ZERO, local);
            local.schedule(pause, Timer::CheckDead(node, local.now));
        }
        OwnedNotification::Rename(_, Identity { node, generation }) => {
            if let Some(peer) = peers.get_mut(node) {
                peer.generation = generation;
            }
        }
        // The hellos that carry a new version of the record also carry the new generation.
        OwnedNotification::Rejoin(_) => {
            transfer::publish(Arc::clone(&local.own.record), peers, local)
        }
        _ => {}
    }
}

/// Sends the messages that SWIM has written. Returns the round trip of the member that they probe,
/// or zero if they probe none.
fn send_messages(effects: &mut Effects, peers: &mut Peers, local: &mut LocalNode) -> Duration {
    let digest = peers.digest(local);
    let mut probed_round_trip = Duration::ZERO;
    while let Some((to, message)) = effects.to_send() {
        let Some(peer) = peers.get_mut(to.node) else { continue };
        if let Some(Message::Ping(number)) = codec::kind(&message) {
            peer.probe = Some((number, local.now));
            probed_round_trip = peer.round_trip;
        }
        if let Some(route) = peer.route() {
            let leavers = questioning::total_to_tell(local);
            let packet = Packet::Swim { digest, leavers, message: codec::shorten(&message) };
            local.outbox.send_unlimited(Destination::Node(route), &packet);
        }
    }
    probed_round_trip
}
