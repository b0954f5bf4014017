//! The circuits to a node's publishers: one to each member that has a topic that is wanted.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::roster::Roster;
use super::{Broker, Mail};
use crate::NodeId;
use crate::protocol::ConnId;
use crate::protocol::relay::{Circuit, Message};
use crate::protocol::request::Request;
use crate::relay::score;
use crate::subscriber::{Review, Subscriber};

/// Before dialling again after the other end or the broker has hung up.
const PAUSE: Duration = Duration::from_millis(20);

#[derive(Debug, Default)]
pub(super) struct Circuits {
    lines: BTreeMap<NodeId, Line>,
    serial: u64,
    /// The members to look at again.
    stale: BTreeSet<NodeId>,
    review: Review,
    groups_have_changed: bool,
}

#[derive(Debug, Default)]
struct Line {
    /// Its broker and its serial number.
    circuit: Option<(ConnId, u64)>,
    paused_until: Option<Instant>,
    /// The member's record has a wanted topic. If not, the line only waits for a topic's end.
    is_matched: bool,
    groups: Vec<String>,
}

impl Circuits {
    pub(super) fn is_current(&self, conn: ConnId, circuit: Circuit) -> bool {
        self.lines
            .get(&circuit.node)
            .is_some_and(|line| line.circuit == Some((conn, circuit.serial)))
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.lines.keys().copied()
    }

    pub(super) fn review_all(&mut self, nodes: impl IntoIterator<Item = NodeId>) {
        self.stale.extend(nodes);
    }

    pub(super) fn on_disconnect(&mut self, conn: ConnId, subscriber: &mut Subscriber) {
        Vec::from_iter(self.lines.keys().copied())
            .into_iter()
            .for_each(|node| self.on_gone(conn, node, subscriber));
    }

    pub(super) fn on_gone(&mut self, conn: ConnId, node: NodeId, subscriber: &mut Subscriber) {
        let circuit = self.lines.get_mut(&node).map(|line| &mut line.circuit);
        if circuit.and_then(|circuit| circuit.take_if(|(via, _)| *via == conn)).is_some() {
            subscriber.disconnect(node);
            self.stale.insert(node);
        }
    }

    pub(super) fn on_hang_up(&mut self, node: NodeId, subscriber: &mut Subscriber, now: Instant) {
        let Some(line) = self.lines.get_mut(&node) else { return };
        (line.circuit, line.paused_until) = (None, Some(now + PAUSE));
        subscriber.disconnect(node);
    }

    /// Whether every publisher that is needed has brought the kept values of the present filters.
    pub(super) fn has_snapshot(&self, subscriber: &mut Subscriber) -> bool {
        self.review.is_current(subscriber.version())
            && self.stale.is_empty()
            && self.lines.keys().all(|&node| subscriber.has_snapshot(node))
    }

    /// Dials and says what is due. Returns when more will be.
    pub(super) fn turn(
        &mut self,
        roster: &Roster,
        brokers: &BTreeMap<ConnId, Broker>,
        subscriber: &mut Subscriber,
        mail: &mut Mail,
        now: Instant,
    ) -> Option<Instant> {
        for (&node, line) in &mut self.lines {
            let is_rested = line.paused_until.take_if(|until| *until <= now).is_some();
            self.stale.extend(
                (is_rested || !(line.is_matched || subscriber.follows(node))).then_some(node),
            );
        }
        if self.review.begin(subscriber.version(), || roster.size(), now) {
            self.stale.extend(roster.nodes());
        }
        self.review(roster, brokers, subscriber, mail, now);
        let circuit = |node| self.lines.get(&node).and_then(|line| line.circuit);
        let next = subscriber.speak(now, |node, request| ask(node, circuit(node), &request, mail));
        let review = self.review.deadline(subscriber.version());
        self.lines.values().filter_map(|line| line.paused_until).chain(next).chain(review).min()
    }

    /// Opens, moves and closes the circuits of the stale members.
    pub(super) fn review(
        &mut self,
        roster: &Roster,
        brokers: &BTreeMap<ConnId, Broker>,
        subscriber: &mut Subscriber,
        mail: &mut Mail,
        now: Instant,
    ) {
        while let Some(node) = self.stale.pop_first() {
            let Some(entry) = roster.get(node) else { continue };
            let (is_matched, groups) = entry.member.record.wanted(|topic| subscriber.wants(topic));
            let is_needed = is_matched || subscriber.follows(node);
            let line = self.lines.entry(node).or_default();
            self.groups_have_changed |= line.groups != groups;
            (line.is_matched, line.groups) = (is_matched, groups);
            let rank = |conn: &ConnId| {
                brokers.get(conn).map(|broker| (!broker.is_draining, score(node, broker.id)))
            };
            let current = line.circuit.map(|(conn, _)| conn);
            let best = match entry.has_said_goodbye {
                _ if !is_needed || line.paused_until.is_some_and(|until| now < until) => None,
                // Its last words are on their way.
                true => current,
                false => entry.brokers.iter().copied().max_by_key(rank),
            };
            if !is_needed {
                subscriber.take_leave(node, now, |request| ask(node, line.circuit, &request, mail));
            }
            if best != current {
                if let Some((conn, serial)) = line.circuit.take() {
                    mail.put(
                        conn,
                        Message::HangUp { circuit: Circuit { node, serial }, to_publisher: true },
                    );
                    subscriber.disconnect(node);
                }
                if let Some(conn) = best {
                    self.serial += 1;
                    line.circuit = Some((conn, self.serial));
                    subscriber.connect(node);
                }
            }
            if !is_needed {
                subscriber.release(node, now);
                self.remove(node);
            }
        }
    }

    pub(super) fn poll_groups(&mut self) -> Option<Vec<String>> {
        let groups = self.lines.values().flat_map(|line| line.groups.iter().cloned());
        std::mem::take(&mut self.groups_have_changed).then(|| groups.collect())
    }

    pub(super) fn remove(&mut self, node: NodeId) {
        self.groups_have_changed |=
            self.lines.remove(&node).is_some_and(|line| !line.groups.is_empty());
    }
}

/// Sends a request on a node's circuit, if it has one.
fn ask(node: NodeId, circuit: Option<(ConnId, u64)>, request: &Request, mail: &mut Mail) {
    if let Some((conn, serial)) = circuit {
        mail.put(
            conn,
            Message::Ask { circuit: Circuit { node, serial }, request: &request.body() },
        );
    }
}
