//! Asks members for the [leavers](crate::discovery::leavers) of a time in which the node was out of touch, and answers such questions.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::Change;
use super::leavers::{Leaver, Leavers};
use super::local::LocalNode;
use super::packet::{Packet, count_fitting};
use super::peer::{Peer, State};
use super::peers::Peers;
use super::silence::Lapse;
use super::timers::Timer;
use crate::NodeId;

/// A question waits for the liveness time and this much more, so that the witness has noticed who has died.
const DELAY: Duration = Duration::from_secs(2);
/// A question is first repeated after this time and a round trip. The time then doubles.
const FIRST_RETRY: Duration = Duration::from_millis(100);
const MAX_ATTEMPTS: u32 = 6;
/// After a general lapse, this many members are asked besides the one that has ended it.
const BYSTANDERS: usize = 3;
/// At most this many members are being asked at a time.
const MAX_WITNESSES: usize = 32;

#[derive(Debug, Default)]
pub(super) struct Questioning {
    questions: BTreeMap<NodeId, Question>,
    /// The start of the earliest lapse whose witness has not answered. The next questions cover it too.
    unanswered: Option<Instant>,
}

#[derive(Debug)]
struct Question {
    since: Instant,
    /// The lapses that have ended since the question was planned. They need another question, which is about the time from the
    /// first instant on, and is due at the second.
    later: Option<(Instant, Instant)>,
    /// The number of the first leaver that has not come.
    from: u64,
    attempts: u32,
    /// When the last attempt was made, and when the next one is due.
    asked: Instant,
    due: Instant,
}

impl Questioning {
    /// Plans the questions about a lapse that a packet of `node` has ended.
    pub(super) fn on_lapse(
        &mut self,
        (node, lapse): (NodeId, Lapse),
        liveness: Duration,
        peers: &Peers,
        local: &mut LocalNode,
    ) {
        if local.own.record.subscribed.is_empty() {
            return;
        }
        let since = self.unanswered.take().map_or(lapse.since, |it| it.min(lapse.since));
        let mut witnesses = vec![node];
        // A node that keeps having lapses goes on with the witnesses that it has.
        if lapse.is_general && self.questions.len() > BYSTANDERS {
            witnesses.extend(self.questions.keys());
        } else if lapse.is_general {
            witnesses.extend(bystanders(node, peers, local).take(BYSTANDERS));
        }
        let ripe = local.now + liveness + DELAY;
        for witness in witnesses {
            if let Some(question) = self.questions.get_mut(&witness) {
                question.later = Some((question.later.map_or(since, |it| it.0.min(since)), ripe));
            } else if self.questions.len() < MAX_WITNESSES {
                self.begin(witness, since, ripe, local);
            }
        }
    }

    /// Makes the attempt that was `due`, and schedules the next one.
    pub(super) fn ask(&mut self, node: NodeId, due: Instant, peers: &Peers, local: &mut LocalNode) {
        let Some(question) = self.questions.get_mut(&node).filter(|it| it.due == due) else {
            return;
        };
        let route = peers.get(node).and_then(route_of);
        let Some(route) = route.filter(|_| question.attempts < MAX_ATTEMPTS) else {
            return self.pass_over(node, peers, local);
        };
        local.send(
            route,
            &Packet::WhoLeft { span: local.now - question.since, from: question.from },
        );
        let pause = FIRST_RETRY * (1 << question.attempts) + peers.round_trip(node);
        question.attempts += 1;
        question.asked = local.now;
        question.due = local.schedule(pause, Timer::Ask(node));
    }

    /// Takes a witness's leavers `from` a number on. The `next` number is 0 if there are no more.
    pub(super) fn on_answer(
        &mut self,
        node: NodeId,
        (from, next): (u64, u64),
        leavers: Vec<Leaver>,
        local: &mut LocalNode,
    ) {
        let is_awaited = |question: &&mut Question| question.attempts > 0 && question.from == from;
        let Some(question) = self.questions.get_mut(&node).filter(is_awaited) else { return };
        let Question { later, asked, .. } = *question;
        if !leavers.is_empty() {
            local.changes.push_back(Change::Leavers(leavers, asked));
        }
        if next > from {
            (question.from, question.attempts) = (next, 0);
            question.due = local.schedule(Duration::ZERO, Timer::Ask(node));
        } else if let Some((since, ripe)) = later {
            self.begin(node, since, ripe, local);
        } else {
            self.questions.remove(&node);
        }
    }

    /// Asks another member in the place of one that has left or does not answer.
    fn pass_over(&mut self, node: NodeId, peers: &Peers, local: &mut LocalNode) {
        let Some(Question { since, later, .. }) = self.questions.remove(&node) else { return };
        let (since, ripe) =
            later.map_or((since, local.now), |(other, ripe)| (since.min(other), ripe));
        let ripe = ripe.max(local.now + FIRST_RETRY);
        let other =
            bystanders(node, peers, local).find(|other| !self.questions.contains_key(other));
        if let Some(other) = other {
            self.begin(other, since, ripe, local);
        }
        // The node itself may be cut off again.
        if !peers.get(node).is_some_and(|peer| matches!(peer.state, State::Left(_))) {
            self.unanswered = Some(self.unanswered.map_or(since, |it| it.min(since)));
        }
    }

    fn begin(&mut self, node: NodeId, since: Instant, ripe: Instant, local: &mut LocalNode) {
        let due = local.schedule(ripe - local.now, Timer::Ask(node));
        let question = Question { since, later: None, from: 0, attempts: 0, asked: due, due };
        self.questions.insert(node, question);
    }
}

/// Returns where a node can be asked, if it is a member.
fn route_of(peer: &Peer) -> Option<SocketAddr> {
    peer.listed.and(peer.route())
}

/// Returns the members other than `node` in a random order, but those on other hosts first.
fn bystanders(
    node: NodeId,
    peers: &Peers,
    local: &mut LocalNode,
) -> impl Iterator<Item = NodeId> + use<> {
    let others = peers.iter().filter(|&(other, peer)| other != node && route_of(peer).is_some());
    let mut others = Vec::from_iter(others.map(|(other, peer)| (!local.is_remote(peer), other)));
    local.random.shuffle(&mut others);
    others.sort_by_key(|&(is_local, _)| is_local);
    others.into_iter().map(|(_, other)| other)
}

/// Sends a member one packet of the leavers that it has asked for, as far as they concern its filters.
pub(super) fn answer(
    (span, from): (Duration, u64),
    asker: &Peer,
    leavers: &Leavers<()>,
    local: &mut LocalNode,
) {
    let Some((route, record)) = asker.route().zip(asker.record.as_ref()) else { return };
    let all = leavers.of_last(span, &record.subscribed, |_, ()| true, local.now);
    let (numbers, mut leavers): (Vec<_>, Vec<_>) = all.filter(|it| it.0 >= from).unzip();
    leavers.truncate(count_fitting(leavers.iter().map(Leaver::size)));
    let next = numbers[..leavers.len()].last().map_or(0, |last| last + 1);
    local.send(route, &Packet::Leavers { from, next, leavers });
}
