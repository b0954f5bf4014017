//! Finding the dead, by SWIM: each node probes one member a period, through others if that fails, and
//! gossips its suspicions. `foca` is the algorithm.
//!
//! Two additions keep the living in. Whoever suspects a node tells it so directly, again and again, so that
//! its refutation does not depend on gossip. And a verdict is reported only once the node has been silent
//! on every path for the liveness time, although it is asked on each. The timers grow with the round trip.
//!
//! A third addition finds many deaths as fast as one: a node calls the roll if two of three probes fail, or
//! one while many members are suspected.

use std::net::SocketAddr;
use std::num::{NonZeroU8, NonZeroUsize};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwire_core::Reason;
use foca::{
    AccumulatingRuntime, Config, Foca, Identity as _, Member, Message, NoCustomBroadcast,
    OwnedNotification, PeriodicParams, Timer, TimerToken,
};
use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::codec::{self, Codec, Identity};
use super::packet::{PAYLOAD, Packet};
use super::peer::{Peer, State};
use super::{Change, Destination, Discovery, Task};
use crate::NodeId;
use crate::config::LIVENESS;

const PROBE_PERIOD: Duration = Duration::from_millis(350);
const PROBE_PATIENCE: Duration = Duration::from_millis(120);
const SUSPICION: Duration = Duration::from_millis(1500);
const DOUBT_PERIOD: Duration = Duration::from_millis(150);
const GOSSIP_PERIOD: Duration = Duration::from_millis(100);
/// How often a member that SWIM has given up is asked for a sign of life, until it is reported.
const MOURNING_PERIOD: Duration = Duration::from_millis(400);
/// How long the dead are remembered, so that late packets do not bring them back.
const MEMORY: Duration = Duration::from_secs(15);
/// How long members have to answer a roll call, and the least time between two.
const ROLL_CALL: Duration = Duration::from_millis(600);
const ROLL_CALL_PAUSE: Duration = Duration::from_secs(3);

pub(super) type Swim = Foca<Identity, Codec, SmallRng, NoCustomBroadcast>;
type Effects = AccumulatingRuntime<Identity>;

/// When a probe last failed, and when the roll was last called.
#[derive(Debug, Default)]
pub(super) struct Alarm {
    failed: Option<Instant>,
    called: Option<Instant>,
}

pub(super) fn start(node: NodeId) -> Swim {
    let three = const { NonZeroUsize::new(3).unwrap() };
    let config = Config {
        probe_period: PROBE_PERIOD,
        probe_rtt: PROBE_PATIENCE,
        num_indirect_probes: three,
        // A rumour that each node repeats k times misses one node in e^k.
        max_transmissions: const { NonZeroU8::new(15).unwrap() },
        suspect_to_down_after: SUSPICION,
        remove_down_after: Some(MEMORY),
        max_packet_size: const { NonZeroUsize::new(PAYLOAD).unwrap() },
        notify_down_members: false,
        periodic_announce: None,
        periodic_announce_to_down_members: None,
        periodic_gossip: Some(PeriodicParams { frequency: GOSSIP_PERIOD, num_members: three }),
    };
    Foca::new(Identity { node, generation: 0 }, config, SmallRng::seed_from_u64(node.0), Codec)
}

impl Discovery {
    /// A node has spoken for itself. If SWIM has buried that generation, it is told to start the next.
    pub(super) fn admit(&mut self, sender: Identity, from: SocketAddr) {
        let Identity { node, generation } = sender;
        let peer = &self.peers[&node];
        if peer.state != State::Alive || peer.generation != generation {
            self.apply(Member::alive(sender));
        }
        let Peer { state, generation, .. } = self.peers[&node];
        if state != State::Alive {
            self.send(from, &Packet::Doubt { node, generation, incarnation: None });
        }
    }

    /// A node has said goodbye.
    pub(super) fn dismiss(&mut self, node: NodeId, reason: Reason) {
        let Some(peer) = self.peers.get_mut(&node) else { return };
        let (generation, known) = (peer.generation, peer.state != State::Unverified);
        peer.state = State::Left(self.now);
        self.unlist(node, reason);
        self.schedule(MEMORY, Task::Mourn(node, self.now));
        if known {
            self.apply(Member::down(Identity { node, generation }));
        }
    }

    pub(super) fn on_swim(&mut self, sender: NodeId, short: &[u8]) {
        let is_known = |node| match self.peers.get(&node) {
            Some(peer) => matches!(peer.state, State::Alive | State::Down(_)),
            None => node == self.id,
        };
        let Some(message) = codec::restore(sender, short, is_known) else {
            self.counters.malformed += 1;
            return;
        };
        if let Some(Message::Ack(number)) = codec::kind(&message)
            && let Some(peer) = self.peers.get_mut(&sender)
            && let Some((_, sent)) = peer.probe.take_if(|(asked, _)| *asked == number)
        {
            self.note_round_trip(sender, self.now - sent);
        }
        self.run_swim(|swim, effects| swim.handle_data(&message, effects));
    }

    pub(super) fn on_swim_timer(&mut self, timer: Timer<Identity>) {
        self.run_swim(|swim, effects| swim.handle_timer(timer, effects));
    }

    /// Tells a suspect of the suspicion, for as long as that lasts.
    pub(super) fn doubt(&mut self, suspect: Identity, incarnation: u16) {
        let suspicion = Member::new(suspect, incarnation, foca::State::Suspect);
        let Identity { node, generation } = suspect;
        if self.swim.iter_members().any(|member| *member == suspicion)
            && let Some(route) = self.peers.get(&node).and_then(|peer| peer.route())
        {
            let packet = Packet::Doubt { node, generation, incarnation: Some(incarnation) };
            self.transmit(Destination::Node(route), &packet);
            self.schedule(
                DOUBT_PERIOD + self.round_trip(node) / 4,
                Task::Doubt(suspect, incarnation),
            );
        }
    }

    pub(super) fn on_doubt(
        &mut self,
        sender: NodeId,
        generation: u16,
        incarnation: Option<u16>,
        from: SocketAddr,
    ) {
        let own = *self.swim.identity();
        if generation == own.generation {
            let suspect = |incarnation| Member::new(own, incarnation, foca::State::Suspect);
            self.apply(incarnation.map_or(Member::down(own), suspect));
        } else if let doubted = (Identity { generation, ..own })
            && let Some(next) = doubted.renew().filter(|_| !own.win_addr_conflict(&doubted))
        {
            // Only a damaged packet makes up a generation, but it would outrank us for good.
            self.run_swim(|swim, effects| swim.change_identity(next, effects));
            self.revise(Arc::clone(&self.own.record));
        }
        // Any of SWIM's messages carries the new incarnation, and a greeting the new generation.
        let doubter = Identity { node: sender, generation: self.peers[&sender].generation };
        match incarnation {
            Some(_) => self.run_swim(|swim, effects| swim.announce(doubter, effects)),
            None => self.greet(from, true),
        }
    }

    /// Sees whether a node that SWIM has given up `since` then is to be reported, or forgotten.
    pub(super) fn mourn(&mut self, node: NodeId, since: Instant) {
        let is_gone = |peer: &&Peer| [State::Down(since), State::Left(since)].contains(&peer.state);
        let Some(peer) = self.peers.get(&node).filter(is_gone) else { return };
        if peer.listed.is_none() {
            return self.forget(node);
        }
        let last_chance = self.liveness - self.hastened(PROBE_PERIOD + SUSPICION);
        let silent = peer.heard.map_or(since, |heard| heard + self.liveness);
        let due = silent.max(since + last_chance) + 2 * peer.round_trip;
        if self.now < due {
            if peer.next_attempt.is_none() {
                self.reconsider(node, Duration::ZERO);
            }
            self.changes.push_back(Change::Doubted(node));
            let pause = self.hastened(MOURNING_PERIOD).min(due - self.now);
            self.schedule(pause, Task::Mourn(node, since));
            return;
        }
        peer.route().into_iter().for_each(|route| self.remember_lost(node, route));
        self.unlist(node, Reason::TimedOut);
        self.schedule(MEMORY, Task::Mourn(node, since));
    }

    /// One of SWIM's times, shortened for a node that is to notice deaths sooner than by default.
    fn hastened(&self, time: Duration) -> Duration {
        time.mul_f64(self.liveness.div_duration_f64(LIVENESS).min(1.0))
    }

    fn round_trip(&self, node: NodeId) -> Duration {
        self.peers.get(&node).map_or(Duration::ZERO, |peer| peer.round_trip)
    }

    /// Its record is fetched again if it comes back.
    fn unlist(&mut self, node: NodeId, reason: Reason) {
        let Some(peer) = self.peers.get_mut(&node) else { return };
        (peer.version, peer.record, peer.partial) = (0, None, None);
        self.record_bytes -= std::mem::take(&mut peer.record_bytes);
        if let Some(part) = peer.listed.take() {
            self.comparison.toggle(part);
            self.changes.push_back(Change::Absent(node, reason));
        }
    }

    /// Every node hears of an arrival or a goodbye itself, so those are not gossiped.
    fn apply(&mut self, member: Member<Identity>) {
        self.run_swim(|swim, effects| swim.apply_many([member].into_iter(), false, effects));
    }

    pub(super) fn run_swim(
        &mut self,
        step: impl FnOnce(&mut Swim, &mut Effects) -> Result<(), foca::Error>,
    ) {
        let mut effects = Effects::new();
        // What it refuses is a late or stray message, after which it goes on unharmed.
        let _ = step(&mut self.swim, &mut effects);
        while let Some(notification) = effects.to_notify() {
            match notification {
                OwnedNotification::MemberUp(identity) => self.on_up(identity),
                OwnedNotification::MemberDown(identity) => self.on_down(identity.node),
                OwnedNotification::Rename(_, Identity { node, generation }) => {
                    self.peers.entry(node).and_modify(|peer| peer.generation = generation);
                }
                OwnedNotification::Rejoin(_) => self.revise(Arc::clone(&self.own.record)),
                _ => {}
            }
        }
        let mut probed_trip = Duration::ZERO;
        while let Some((to, message)) = effects.to_send() {
            let Some(peer) = self.peers.get_mut(&to.node) else { continue };
            if let Some(Message::Ping(number)) = codec::kind(&message) {
                (peer.probe, probed_trip) = (Some((number, self.now)), peer.round_trip);
            }
            if let Some(route) = peer.route() {
                let packet =
                    Packet::Swim { digest: self.digest(), message: codec::shorten(&message) };
                self.transmit(Destination::Node(route), &packet);
            }
        }
        while let Some((delay, timer)) = effects.to_schedule() {
            match timer {
                Timer::ChangeSuspectToDown { member_id, incarnation, token } => {
                    self.suspect(member_id, incarnation, token);
                    self.on_failed_probe(token);
                }
                Timer::SendIndirectProbe { .. } | Timer::ProbeRandomMember(_) => {
                    // One far member must not hold up the probing of all others for long.
                    let allowance = (probed_trip * 5 / 4).min(self.liveness / 3);
                    self.schedule(self.hastened(delay) + allowance, Task::Swim(timer));
                }
                _ => drop(self.schedule(delay, Task::Swim(timer))),
            }
        }
    }

    fn suspect(&mut self, member_id: Identity, incarnation: u16, token: TimerToken) {
        self.schedule(Duration::ZERO, Task::Doubt(member_id, incarnation));
        self.reconsider(member_id.node, Duration::ZERO);
        let verdict = Timer::ChangeSuspectToDown { member_id, incarnation, token };
        let patience = self.hastened(SUSPICION) + 2 * self.round_trip(member_id.node);
        self.schedule(patience, Task::Swim(verdict));
    }

    fn on_failed_probe(&mut self, token: TimerToken) {
        let now = self.now;
        let is_second =
            self.alarm.failed.replace(now).is_some_and(|last| now < last + PROBE_PERIOD * 5 / 2);
        let members = self.swim.iter_membership_state();
        let many = (members.len() / 8).max(3);
        let are_many =
            members.filter(|member| member.state() == foca::State::Suspect).count() >= many;
        let is_recent = self.alarm.called.is_some_and(|last| now < last + ROLL_CALL_PAUSE);
        if is_recent || !(is_second || are_many) {
            return;
        }
        let mut delay = Duration::ZERO;
        for node in Vec::from_iter(self.swim.iter_members().map(|member| member.id().node)) {
            delay = self.next_slot();
            self.reconsider(node, delay);
        }
        self.alarm.called = Some(self.schedule(delay + ROLL_CALL, Task::CountHeads(token)));
    }

    pub(super) fn count_heads(&mut self, token: TimerToken) {
        let is_silent = |member: &&Member<Identity>| {
            self.peers.get(&member.id().node).is_some_and(|peer| !peer.verified)
        };
        for member in Vec::from_iter(self.swim.iter_members().filter(is_silent).cloned()) {
            let (identity, incarnation) = (*member.id(), member.incarnation());
            self.apply(Member::new(identity, incarnation, foca::State::Suspect));
            self.suspect(identity, incarnation, token);
        }
    }

    fn on_up(&mut self, Identity { node, generation }: Identity) {
        let Some(peer) = self.peers.get_mut(&node) else { return };
        (peer.state, peer.generation) = (State::Alive, generation);
        if peer.listed.is_none() {
            self.list(node);
        }
    }

    fn on_down(&mut self, node: NodeId) {
        if let Some(peer) = self.peers.get_mut(&node).filter(|peer| peer.state == State::Alive) {
            peer.state = State::Down(self.now);
            let pause = if peer.listed.is_some() { Duration::ZERO } else { MEMORY };
            self.reconsider(node, Duration::ZERO);
            self.schedule(pause, Task::Mourn(node, self.now));
        }
    }

    /// Looks for a node at all of its addresses again.
    fn reconsider(&mut self, node: NodeId, delay: Duration) {
        self.peers
            .entry(node)
            .and_modify(|peer| (peer.verified, peer.next_attempt) = (false, None));
        self.pursue_after(node, delay);
    }
}
