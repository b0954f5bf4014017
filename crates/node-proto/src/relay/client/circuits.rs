//! The circuits from a node to its publishers. There is one to each member that has a wanted topic.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::brokers::Brokers;
use super::members::MemberList;
use super::outbox::Outbox;
use crate::NodeId;
use crate::protocol::ConnId;
use crate::protocol::relay::{Circuit, Message};
use crate::protocol::request::Request;
use crate::relay::score;
use crate::subscriber::{Review, Subscriber};

/// A node waits this long before it dials again, after the publisher or the broker has hung up.
const PAUSE: Duration = Duration::from_millis(20);

#[derive(Debug, Default)]
pub(super) struct Circuits {
    states: BTreeMap<NodeId, CircuitState>,
    serial: u64,
    /// The members whose circuits must be reviewed.
    stale: BTreeSet<NodeId>,
    review: Review,
    groups_have_changed: bool,
}

#[derive(Debug, Default)]
struct CircuitState {
    /// The connection to the circuit's broker, and the circuit's serial number.
    circuit: Option<(ConnId, u64)>,
    paused_until: Option<Instant>,
    /// The member's record has a wanted topic. If not, the circuit stays only until its topics have
    /// ended.
    is_matched: bool,
    groups: Vec<String>,
}

impl Circuits {
    pub(super) fn is_current(&self, conn: ConnId, circuit: Circuit) -> bool {
        self.states
            .get(&circuit.node)
            .is_some_and(|state| state.circuit == Some((conn, circuit.serial)))
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.states.keys().copied()
    }

    pub(super) fn review_all(&mut self, nodes: impl IntoIterator<Item = NodeId>) {
        self.stale.extend(nodes);
    }

    pub(super) fn on_disconnect(&mut self, conn: ConnId, subscriber: &mut Subscriber) {
        for node in Vec::from_iter(self.states.keys().copied()) {
            self.on_gone(conn, node, subscriber);
        }
    }

    pub(super) fn on_gone(&mut self, conn: ConnId, node: NodeId, subscriber: &mut Subscriber) {
        if let Some(state) = self.states.get_mut(&node)
            && state.circuit.is_some_and(|(via, _)| via == conn)
        {
            state.circuit = None;
            subscriber.disconnect(node);
            self.stale.insert(node);
        }
    }

    pub(super) fn on_hang_up(&mut self, node: NodeId, subscriber: &mut Subscriber, now: Instant) {
        let Some(state) = self.states.get_mut(&node) else { return };
        state.circuit = None;
        state.paused_until = Some(now + PAUSE);
        subscriber.disconnect(node);
    }

    /// Whether every needed publisher has sent the kept values of the present filters.
    pub(super) fn has_snapshot(&self, subscriber: &mut Subscriber) -> bool {
        self.review.is_current(subscriber.version())
            && self.stale.is_empty()
            && self.states.keys().all(|&node| subscriber.has_snapshot(node))
    }

    /// Opens the circuits and sends the requests that are due. Returns when more will be due.
    pub(super) fn turn(
        &mut self,
        members: &MemberList,
        brokers: &Brokers,
        subscriber: &mut Subscriber,
        outbox: &mut Outbox,
        now: Instant,
    ) -> Option<Instant> {
        for (&node, state) in &mut self.states {
            let pause_is_over = state.paused_until.take_if(|until| *until <= now).is_some();
            let is_needed = state.is_matched || subscriber.follows(node);
            if pause_is_over || !is_needed {
                self.stale.insert(node);
            }
        }
        if self.review.begin(subscriber.version(), || members.size(), now) {
            self.stale.extend(members.nodes());
        }
        self.review(members, brokers, subscriber, outbox, now);
        let circuit = |node| self.states.get(&node).and_then(|state| state.circuit);
        let next = subscriber
            .send_requests(now, |node, request| ask(node, circuit(node), &request, outbox));
        let review = self.review.deadline(subscriber.version());
        self.states.values().filter_map(|state| state.paused_until).chain(next).chain(review).min()
    }

    /// Opens, moves and closes the circuits of the stale members.
    pub(super) fn review(
        &mut self,
        members: &MemberList,
        brokers: &Brokers,
        subscriber: &mut Subscriber,
        outbox: &mut Outbox,
        now: Instant,
    ) {
        while let Some(node) = self.stale.pop_first() {
            let Some(entry) = members.get(node) else { continue };
            let (is_matched, groups) = entry.member.record.wanted(|topic| subscriber.wants(topic));
            let is_needed = is_matched || subscriber.follows(node);
            let state = self.states.entry(node).or_default();
            self.groups_have_changed |= state.groups != groups;
            state.is_matched = is_matched;
            state.groups = groups;
            let rank = |conn: &ConnId| {
                brokers.get(*conn).map(|broker| (!broker.is_draining, score(node, broker.id)))
            };
            let current = state.circuit.map(|(conn, _)| conn);
            let best = if !is_needed || state.paused_until.is_some_and(|until| now < until) {
                None
            } else if entry.has_said_goodbye {
                // The publisher's last batches are still on their way on the present circuit.
                current
            } else {
                entry.brokers.iter().copied().max_by_key(rank)
            };
            if !is_needed {
                subscriber.send_final_ack(node, now, |request| {
                    ask(node, state.circuit, &request, outbox)
                });
            }
            if best != current {
                if let Some((conn, serial)) = state.circuit.take() {
                    outbox.put(
                        conn,
                        Message::HangUp { circuit: Circuit { node, serial }, to_publisher: true },
                    );
                    subscriber.disconnect(node);
                }
                if let Some(conn) = best {
                    self.serial += 1;
                    state.circuit = Some((conn, self.serial));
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
        let groups = self.states.values().flat_map(|state| state.groups.iter().cloned());
        std::mem::take(&mut self.groups_have_changed).then(|| groups.collect())
    }

    pub(super) fn remove(&mut self, node: NodeId) {
        self.groups_have_changed |=
            self.states.remove(&node).is_some_and(|state| !state.groups.is_empty());
    }
}

/// Sends a request on the circuit to a node, if there is one.
fn ask(node: NodeId, circuit: Option<(ConnId, u64)>, request: &Request, outbox: &mut Outbox) {
    if let Some((conn, serial)) = circuit {
        outbox.put(
            conn,
            Message::Ask { circuit: Circuit { node, serial }, request: &request.body() },
        );
    }
}
