//! A node's end of the brokers' protocol. The node registers with every broker, and keeps a circuit
//! to each publisher that it needs.
//!
//! Connections, messages and the time go in. Frames, inputs for the publisher and the next deadline
//! come out. [`Client`] joins these parts:
//!
//! - `brokers` has the connections, and `registration` has what the node tells them about itself.
//! - `members` has the other nodes, and `circuits` has the circuits to those that publish.
//! - `fetching` gets the values that publishers have left behind, and `lapse` knows since when a broker has been out of touch.

mod brokers;
mod circuits;
mod fetching;
mod lapse;
mod members;
mod outbox;
mod registration;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;

use bytes::Bytes;

use crate::discovery::leavers::Leaver;
use crate::discovery::{Change, Record};
use crate::protocol::farewell::may_return;
use crate::protocol::relay::{
    MAX_CLIENTS, MAX_FETCHED_FILTERS, Message, Revision, encode_ends, parse_ends, parse_filters,
};
use crate::protocol::request::Request;
use crate::protocol::{Batch, ConnId, ParseError};
use crate::publisher::Input;
use crate::status::{BrokerStatus, NodeStatus};
use crate::subscriber::Subscriber;
use crate::witness::Testimony;
use crate::{Config, ConnKey, Farewells, NodeId, Output};
use brokers::{Broker, Brokers};
use circuits::Circuits;
use lapse::Lapses;
use members::MemberList;
use outbox::Outbox;
use registration::Registration;

/// After this many liveness times with no broker, a node tells its program that it may be missing
/// messages.
const ISOLATION: u32 = 10;

#[derive(Debug)]
pub(crate) struct Client {
    id: NodeId,
    liveness: Duration,
    brokers: Brokers,
    registration: Registration,
    members: MemberList,
    circuits: Circuits,
    /// No connected broker has answered the node's registration.
    is_isolated: bool,
    lapses: Lapses,
    /// When the streams get open gaps, unless the node finds a broker first.
    isolation_deadline: Option<Instant>,
    is_leaving: bool,
    /// The number of inquiries so far, which rotates them over each member's brokers.
    inquiries: usize,
    /// The draining brokers that must be told that the node has moved, once the publisher has
    /// flushed.
    moved: Vec<ConnId>,
    outbox: Outbox,
    inputs: Vec<Input>,
    outputs: Vec<Output>,
}

impl Client {
    pub(crate) fn new(id: NodeId, config: &Config, now: Instant) -> Self {
        Self {
            id,
            liveness: config.liveness,
            brokers: Brokers::default(),
            registration: Registration::new(id, config),
            members: MemberList::new(config.liveness),
            circuits: Circuits::default(),
            is_isolated: true,
            lapses: Lapses::new(now),
            isolation_deadline: None,
            is_leaving: false,
            inquiries: 0,
            moved: Vec::new(),
            outbox: Outbox::default(),
            inputs: Vec::new(),
            outputs: Vec::new(),
        }
    }

    /// Sends every broker a new version of the node's record.
    pub(crate) fn set_record(&mut self, record: Arc<Record>, watches: bool) {
        let from = self.registration.version;
        let delta = self.registration.revise(record);
        self.registration.watches = watches;
        for (conn, broker) in self.brokers.active() {
            self.outbox.put(conn, self.registration.message(from, &delta, broker.round_trip));
        }
    }

    pub(crate) fn on_connect(&mut self, conn: ConnId, now: Instant) {
        self.brokers.on_connect(conn, &mut self.outbox, now);
    }

    pub(crate) fn on_disconnect(
        &mut self,
        conn: ConnId,
        subscriber: &mut Subscriber,
        now: Instant,
    ) {
        let Some(gone) = self.brokers.remove(conn).filter(|broker| broker.is_active) else {
            return;
        };
        if gone.asked.is_none() {
            self.lapses.on_lost(gone.id);
        }
        self.inputs.push(Input::BrokerDown(conn));
        self.circuits.on_disconnect(conn, subscriber);
        self.circuits.review_all(self.members.on_disconnect(conn, now));
        if !self.is_isolated && !self.brokers.any_has_listed() {
            self.is_isolated = true;
            self.isolation_deadline = Some(now + ISOLATION * self.liveness);
            self.inputs.push(Input::Isolated);
        }
        if let Some(spare) = self.brokers.conn_to(gone.id) {
            self.activate(spare, subscriber, now);
        }
    }

    /// Handles a message from a broker. Returns whether it was well-formed.
    pub(crate) fn on_message(
        &mut self,
        conn: ConnId,
        message: &[u8],
        buffer: Option<&Bytes>,
        subscriber: &mut Subscriber,
        now: Instant,
    ) -> bool {
        match (Message::parse(message), self.brokers.get(conn)) {
            (Ok(Message::Welcome { broker, largest, age }), None) => {
                let is_spare = self.brokers.conn_to(broker).is_some();
                self.brokers.on_welcome(conn, broker, largest as usize, age, now);
                self.outputs.push(Output::Welcomed(conn));
                if !is_spare {
                    self.activate(conn, subscriber, now);
                }
                true
            }
            (Err(ParseError::OtherVersion(theirs)), None) => {
                self.brokers.remove(conn);
                self.outputs.push(Output::OtherVersion(conn, theirs));
                true
            }
            (_, None | Some(Broker { is_active: false, .. })) => true,
            (Ok(message), _) => self.dispatch(conn, message, buffer, subscriber, now).is_some(),
            (Err(error), _) => error != ParseError::Malformed,
        }
    }

    /// Does the work that is due for the node as a subscriber. Returns when more will be due.
    pub(crate) fn turn(&mut self, subscriber: &mut Subscriber, now: Instant) -> Option<Instant> {
        self.lapses.on_turn(self.liveness, now);
        let next_hello = self.brokers.try_earlier_versions(&mut self.outbox, now);
        let next_expiry = self.expire_members(subscriber, now);
        self.fetch(subscriber, now);
        let next_request =
            self.circuits.turn(&self.members, &self.brokers, subscriber, &mut self.outbox, now);
        if let Some(groups) = self.circuits.poll_groups() {
            self.outputs
                .push(Output::Groups(groups.into_iter().map(|group| (group, None)).collect()));
        }
        [next_hello, next_expiry, next_request].into_iter().flatten().min()
    }

    /// Whether the brokers have named the publishers of the present filters, and all kept values
    /// have come.
    pub(crate) fn has_snapshot(&self, subscriber: &mut Subscriber, now: Instant) -> bool {
        self.is_informed(now)
            && !subscriber.has_unfetched()
            && self.brokers.all_have_answered()
            && self.brokers.active().all(|(_, broker)| broker.fetching.is_complete())
            && self.circuits.has_snapshot(subscriber)
    }

    /// Whether the brokers have named all members that the node's record concerns.
    pub(crate) fn is_informed(&self, now: Instant) -> bool {
        !self.is_isolated
            && self
                .brokers
                .active()
                .all(|(_, broker)| self.is_current(broker) && now >= broker.settles)
    }

    /// Hands over the outputs for the driver and the inputs for the publisher.
    pub(crate) fn drain(&mut self, outputs: &mut VecDeque<Output>, inputs: &mut Vec<Input>) {
        outputs.extend(self.outbox.take());
        outputs.extend(self.outputs.drain(..));
        inputs.append(&mut self.inputs);
    }

    /// Whether no connected broker has answered the node's registration.
    pub(crate) fn is_isolated(&self) -> bool {
        self.is_isolated
    }

    /// Whether a draining broker is waiting for [`Self::confirm_moves`].
    pub(crate) fn has_moved(&self) -> bool {
        !self.moved.is_empty()
    }

    /// Tells the draining brokers that the node has moved its circuits. The publisher must have
    /// flushed.
    pub(crate) fn confirm_moves(&mut self) {
        for conn in self.moved.drain(..) {
            self.outbox.put(conn, Message::Draining);
        }
    }

    /// Whether every connected broker has named all members.
    pub(crate) fn knows_all(&self) -> bool {
        self.registration.watches
            && self.brokers.active().all(|(_, broker)| self.is_current(broker))
    }

    /// Asks each broker and each member for its status. Successive calls ask a member through each
    /// of its brokers in turn.
    pub(crate) fn inquire(&mut self) {
        self.inquiries += 1;
        for (conn, broker) in self.brokers.active() {
            self.outbox.put(conn, Message::Inquire { node: NodeId(broker.id) });
        }
        for node in self.members.nodes().filter(|&node| node != self.id) {
            let brokers = self.members.get(node).map_or(&[][..], |entry| &entry.brokers);
            if let Some(turn) = self.inquiries.checked_rem(brokers.len()) {
                self.outbox.put(brokers[turn], Message::Inquire { node });
            }
        }
    }

    /// Sends each broker a [`Message::Question`], and returns their identifiers.
    pub(crate) fn question(&mut self, span: Duration, away: Duration) -> BTreeSet<NodeId> {
        for (conn, _) in self.brokers.active() {
            self.outbox.put(conn, Message::Question { span, away });
        }
        self.broker_ids().collect()
    }

    /// Returns the identifiers of the connected brokers.
    pub(crate) fn broker_ids(&self) -> impl Iterator<Item = NodeId> {
        self.brokers.active().map(|(_, broker)| NodeId(broker.id))
    }

    pub(crate) fn has_member(&self, node: NodeId) -> bool {
        self.members.get(node).is_some()
    }

    /// Says goodbye to every broker.
    pub(crate) fn leave(&mut self, farewells: &Farewells) {
        self.is_leaving = true;
        let (farewell, ends) = farewells.general();
        let ends = &encode_ends(ends);
        let needs_farewell =
            self.registration.record.registrations > 0 || farewell.last > 0 || farewell.has_failed;
        for (conn, _) in self.brokers.active() {
            if needs_farewell {
                self.outbox.put(conn, Message::Farewell { node: self.id, farewell, ends });
            }
            self.outbox.put(conn, Message::Leave);
        }
    }

    /// Whether every broker has confirmed the goodbye, or is gone.
    pub(crate) fn has_left(&self) -> bool {
        self.brokers.active().next().is_none()
    }

    /// Whether a broker has answered the present version of the node's record.
    fn is_current(&self, broker: &Broker) -> bool {
        broker.listed == Some(self.registration.version)
    }

    /// Handles a message on an active connection. Returns `None` if the message is malformed.
    fn dispatch(
        &mut self,
        conn: ConnId,
        message: Message<'_>,
        buffer: Option<&Bytes>,
        subscriber: &mut Subscriber,
        now: Instant,
    ) -> Option<()> {
        match message {
            Message::Batch { circuit, head, items } if self.circuits.is_current(conn, circuit) => {
                let batch = Batch { publisher: circuit.node, head, group: None, items, buffer };
                return subscriber.handle(batch, now).then_some(());
            }
            Message::Batch { circuit, .. } => {
                self.outbox.put(conn, Message::HangUp { circuit, to_publisher: true })
            }
            Message::Ask { circuit, request } => match Request::parse(request) {
                Ok(request) => self.inputs.push(Input::Ask(conn, circuit, request)),
                Err(ParseError::Malformed) => return None,
                Err(_) => {}
            },
            Message::HangUp { circuit, to_publisher: true } => {
                self.inputs.push(Input::HangUp(conn, circuit.node, Some(circuit.serial)))
            }
            Message::HangUp { circuit, .. } if self.circuits.is_current(conn, circuit) => {
                self.circuits.on_hang_up(circuit.node, subscriber, now)
            }
            Message::Taken { bytes } => self.inputs.push(Input::Taken(conn, bytes)),
            Message::Member { node, record } => {
                self.on_member(conn, node, record, subscriber, now)?
            }
            Message::Farewell { node, farewell, ends } => {
                let ends = parse_ends(ends)?;
                let is_member = self.members.on_farewell(node, &farewell, now);
                subscriber.on_ends(node, is_member, ends, now);
                subscriber.on_farewell(node, is_member, farewell, now);
                self.expire_members(subscriber, now);
            }
            Message::Fetched { serial } => self.brokers.get_mut(conn)?.fetching.on_fetched(serial),
            Message::Forgotten { publisher, filters } => {
                subscriber.report_unknown_loss(publisher, parse_filters(filters)?, now)
            }
            Message::Gone { node, departure } => {
                self.inputs.push(Input::HangUp(conn, node, None));
                self.circuits.on_gone(conn, node, subscriber);
                self.members.on_gone(conn, node, departure, now);
                // The values that the node has left behind come next, and its streams must have
                // ended before then.
                self.expire_members(subscriber, now);
            }
            Message::Listed { version } => {
                self.brokers.get_mut(conn)?.listed = Some(version);
                if std::mem::take(&mut self.is_isolated) {
                    self.members.renew(now);
                }
                self.inputs.extend(self.registration.on_listed(version).map(Input::Listed));
            }
            Message::PlainCount { gateway, count, topic } => {
                self.inputs.push(Input::PlainCount(gateway, topic.into(), count))
            }
            Message::Keep(keep) => {
                self.brokers.get_mut(conn)?.fetching.on_keep(message.weight());
                if keep.keep_last > 0 && self.members.takes_kept(conn, &keep) {
                    subscriber.on_kept(keep, now);
                }
            }
            Message::Inquire { node } => {
                self.outputs.push(Output::Inquiry(ConnKey::Dialled(conn), node))
            }
            Message::Status { node, status } if node.0 == self.brokers.get(conn)?.id => {
                self.outputs.push(Output::BrokerStatus(conn, BrokerStatus::parse(status)?))
            }
            Message::Status { node, status } if self.members.get(node).is_some() => {
                self.outputs.push(Output::NodeStatus(node, NodeStatus::parse(status)?))
            }
            Message::Testimony { witness, testimony }
                if witness.0 == self.brokers.get(conn)?.id =>
            {
                self.outputs.push(Output::Testimony(witness, Testimony::parse(testimony)?))
            }
            Message::Leavers { leavers } => {
                let asked = self.brokers.get_mut(conn)?.asked.take()?;
                subscriber.on_leavers(Leaver::parse_all(leavers)?, asked, now);
            }
            Message::Draining => {
                self.brokers.get_mut(conn)?.is_draining = true;
                self.circuits.review_all(self.members.nodes());
                self.circuits.review(
                    &self.members,
                    &self.brokers,
                    subscriber,
                    &mut self.outbox,
                    now,
                );
                self.moved.push(conn);
            }
            Message::Leave if self.is_leaving => self.brokers.get_mut(conn)?.is_active = false,
            // A broker sends this only to confirm the node's own goodbye.
            Message::Leave => return None,
            _ => {}
        }
        Some(())
    }

    fn on_member(
        &mut self,
        conn: ConnId,
        node: NodeId,
        revision: Revision<'_>,
        subscriber: &mut Subscriber,
        now: Instant,
    ) -> Option<()> {
        let was_known = self.members.get(node).is_some();
        let round_trip = self.brokers.get(conn)?.round_trip;
        if let Some(old) = self.members.on_member((conn, round_trip), node, revision).ok()? {
            let member = self.members.get(node)?.member.clone();
            subscriber.on_record(node, was_known.then_some(&old), &member.record, now);
            self.report(Change::Present(member));
        }
        self.circuits.review_all([node]);
        Some(())
    }

    /// Gives up the members whose time is over. Returns when the next member's time is over.
    fn expire_members(&mut self, subscriber: &mut Subscriber, now: Instant) -> Option<Instant> {
        for (member, reason) in self.members.expire(self.is_isolated, now) {
            subscriber.on_departure(member.id, Some(&member.record), may_return(&reason), now);
            self.circuits.remove(member.id);
            self.report(Change::Absent(member.id, reason));
        }
        if !self.is_isolated {
            return self.members.deadline();
        }
        if self.isolation_deadline.is_some_and(|deadline| deadline <= now) {
            self.isolation_deadline = None;
            for node in self.members.nodes().filter(|&node| node != self.id) {
                // A broker that has only just answered may already carry a circuit, which has to
                // start over.
                self.circuits.on_hang_up(node, subscriber, now);
                let record = self.members.get(node).map(|entry| &*entry.member.record);
                let may_return = true;
                subscriber.on_departure(node, record, may_return, now);
            }
        }
        self.isolation_deadline
    }

    /// Asks the brokers for the values that publishers have left behind, and acknowledges those
    /// that have come.
    fn fetch(&mut self, subscriber: &mut Subscriber, now: Instant) {
        // The filters are registered first, so that the broker also offers the values of a
        // publisher that leaves just after the fetch.
        let is_registered = self.registration.record.filters_version == subscriber.version();
        let new = if is_registered { subscriber.take_unfetched() } else { Vec::new() };
        for (conn, Broker { fetching, .. }) in self.brokers.active_mut() {
            for chunk in new.chunks(MAX_FETCHED_FILTERS) {
                let filters = chunk.iter().map(|(filter, _)| filter);
                let queues = chunk.iter().map(|&(_, queue)| queue);
                fetching.ask(filters, queues, |message| self.outbox.put(conn, message));
            }
            if let Some(taken) = fetching.poll(subscriber, now) {
                self.outbox.put(conn, taken);
            }
        }
    }

    /// Starts using a connection: names the nodes to follow, registers, and fetches kept values.
    fn activate(&mut self, conn: ConnId, subscriber: &Subscriber, now: Instant) {
        if self.is_leaving {
            return;
        }
        let Some(broker) = self.brokers.get_mut(conn) else { return };
        broker.is_active = true;
        self.inputs.push(Input::BrokerUp(conn, broker.largest, broker.settles));

        let others = self.members.nodes().filter(|&node| node != self.id);
        let followed = self.circuits.nodes().chain(subscriber.known_publishers()).chain(others);
        let nodes = Vec::from_iter(
            followed.unique().take(MAX_CLIENTS).flat_map(|node| node.0.to_be_bytes()),
        );
        self.outbox.put(conn, Message::Follow { nodes: &nodes });

        let record = &self.registration.record;
        self.outbox.put(conn, self.registration.message(0, &record.encode(), broker.round_trip));
        if record.filters().next().is_some() {
            broker.asked = Some(now);
            self.outbox.put(conn, Message::WhoLeft { span: now - self.lapses.since(broker.id) });
        }
        let queues = subscriber.queues().into_iter();
        broker
            .fetching
            .ask(record.subscribed.iter(), queues, |message| self.outbox.put(conn, message));
    }

    /// Tells the publisher of a change, and also the driver unless the change is this node's own
    /// record.
    fn report(&mut self, change: Change) {
        self.inputs.extend(Input::of(&change));
        if !matches!(&change, Change::Present(member) if member.id == self.id) {
            self.outputs.push(Output::Change(change));
        }
    }
}
