//! A node's end: it registers with every broker, and keeps a circuit to each publisher that it needs.
//!
//! Connections, messages and the time go in. Frames, inputs for the publisher and the next deadline come out.

mod circuits;
mod roster;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwire_socket::Reason;

use crate::discovery::{Change, Member, Record};
use crate::protocol::relay::{Message, Register, earlier_hellos};
use crate::protocol::request::Request;
use crate::protocol::{Batch, ConnId, Unread};
use crate::publisher::Input;
use crate::status::{BrokerStatus, NodeStatus};
use crate::subscriber::Subscriber;
use crate::{Config, Link, NodeId, Output, Role};
use circuits::Circuits;
use roster::Roster;

/// A broker that has not answered within this time is asked whether it speaks an earlier version.
const SILENCE: Duration = Duration::from_millis(250);
/// By this age, a broker has been found by the nodes that were waiting for it.
const SETTLED: Duration = Duration::from_millis(400);
/// Of so many versions of the record that no broker has answered, the registrations are remembered.
const MAX_UNLISTED: usize = 64;

#[derive(Debug)]
pub(crate) struct Client {
    id: NodeId,
    config: Config,
    /// The connections on which nothing has answered, and when each is asked again.
    unanswered: BTreeMap<ConnId, Instant>,
    brokers: BTreeMap<ConnId, Broker>,
    roster: Roster,
    circuits: Circuits,
    record: Vec<u8>,
    watches: bool,
    version: u64,
    /// The last versions, each with the number of registrations that it covers.
    written: VecDeque<(u64, u64)>,
    is_isolated: bool,
    is_leaving: bool,
    inquiries: usize,
    mail: Mail,
    inputs: Vec<Input>,
    outputs: Vec<Output>,
    /// The draining brokers that are to be told, after all that has been published, that the node has moved.
    moved: Vec<ConnId>,
}

#[derive(Debug)]
struct Broker {
    id: u64,
    largest: usize,
    settles: Instant,
    /// It is this connection that the node uses, of those that lead to one broker.
    is_active: bool,
    is_draining: bool,
    /// The last version of the record that it has answered.
    listed: Option<u64>,
}

/// The frames that wait for each connection.
#[derive(Debug, Default)]
struct Mail(BTreeMap<ConnId, Vec<u8>>);

impl Mail {
    fn put(&mut self, conn: ConnId, message: Message<'_>) {
        message.put(self.0.entry(conn).or_default());
    }
}

impl Client {
    pub(crate) fn new(id: NodeId, config: &Config) -> Self {
        Self {
            id,
            config: config.clone(),
            unanswered: BTreeMap::new(),
            brokers: BTreeMap::new(),
            roster: Roster::default(),
            circuits: Circuits::default(),
            record: Record::default().encode(),
            watches: false,
            version: 0,
            written: VecDeque::new(),
            is_isolated: true,
            is_leaving: false,
            inquiries: 0,
            mail: Mail::default(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            moved: Vec::new(),
        }
    }

    /// The record covers the first so many `registrations`.
    pub(crate) fn set_record(&mut self, record: &Record, watches: bool, registrations: u64) {
        (self.record, self.watches, self.version) = (record.encode(), watches, self.version + 1);
        self.written.truncate(MAX_UNLISTED - 1);
        self.written.push_back((self.version, registrations));
        Vec::from_iter(self.active()).into_iter().for_each(|conn| self.register(conn));
    }

    pub(crate) fn on_connect(&mut self, conn: ConnId, now: Instant) {
        self.unanswered.insert(conn, now + SILENCE);
        self.mail.put(conn, Message::Hello);
    }

    pub(crate) fn on_disconnect(
        &mut self,
        conn: ConnId,
        subscriber: &mut Subscriber,
        now: Instant,
    ) {
        self.unanswered.remove(&conn);
        let Some(gone) = self.brokers.remove(&conn).filter(|broker| broker.is_active) else {
            return;
        };
        self.inputs.push(Input::BrokerDown(conn));
        self.circuits.on_disconnect(conn, subscriber);
        self.circuits.review_all(self.roster.on_disconnect(conn, now));
        if !self.is_isolated && self.brokers.values().all(|broker| broker.listed.is_none()) {
            self.is_isolated = true;
            self.inputs.push(Input::Isolated);
        }
        if let Some((&spare, _)) = self.brokers.iter().find(|(_, broker)| broker.id == gone.id) {
            self.activate(spare, subscriber);
        }
    }

    /// Returns whether the message was well-formed.
    pub(crate) fn on_message(
        &mut self,
        conn: ConnId,
        message: &[u8],
        subscriber: &mut Subscriber,
        now: Instant,
    ) -> bool {
        match Message::parse(message) {
            Ok(Message::Welcome { broker, largest, age }) if !self.brokers.contains_key(&conn) => {
                let is_spare = self.brokers.values().any(|other| other.id == broker);
                let settles = now + SETTLED.saturating_sub(age);
                let (largest, is_active, is_draining) = (largest as usize, false, false);
                let broker =
                    Broker { id: broker, largest, settles, is_active, is_draining, listed: None };
                self.unanswered.remove(&conn);
                self.brokers.insert(conn, broker);
                self.outputs.push(Output::Welcomed(conn));
                if !is_spare {
                    self.activate(conn, subscriber);
                }
                true
            }
            Err(Unread::OtherVersion(theirs)) if !self.brokers.contains_key(&conn) => {
                self.unanswered.remove(&conn);
                self.outputs.push(Output::OtherVersion(conn, theirs));
                true
            }
            _ if !self.brokers.get(&conn).is_some_and(|broker| broker.is_active) => true,
            Ok(message) => self.take(conn, message, subscriber, now).is_some(),
            Err(unread) => unread != Unread::Malformed,
        }
    }

    fn take(
        &mut self,
        conn: ConnId,
        message: Message<'_>,
        subscriber: &mut Subscriber,
        now: Instant,
    ) -> Option<()> {
        match message {
            Message::Batch { circuit, head, items } if self.circuits.is_current(conn, circuit) => {
                let batch = Batch { publisher: circuit.node, head, group: None, items };
                return subscriber.handle(batch, now).then_some(());
            }
            Message::Batch { circuit, .. } => {
                self.mail.put(conn, Message::HangUp { circuit, to_publisher: true });
            }
            Message::Ask { circuit, request } => match Request::parse(request) {
                Ok(request) => self.inputs.push(Input::Ask(conn, circuit, request)),
                Err(unread) => return (unread != Unread::Malformed).then_some(()),
            },
            Message::HangUp { circuit, to_publisher: true } => {
                self.inputs.push(Input::HangUp(conn, circuit.node, Some(circuit.serial)));
            }
            Message::HangUp { circuit, .. } if self.circuits.is_current(conn, circuit) => {
                self.circuits.on_hang_up(circuit.node, subscriber, now);
            }
            Message::Taken { bytes } => self.inputs.push(Input::Taken(conn, bytes)),
            Message::Member { node, version, record } => {
                let record = Arc::new(Record::parse(record)?);
                let member = Member { id: node, record, addresses: Vec::new() };
                if self.roster.on_member(conn, member.clone(), version)? {
                    self.change(Change::Present(member), subscriber);
                }
                self.circuits.review_all([node]);
            }
            Message::Gone { node, parting } => {
                self.inputs.push(Input::HangUp(conn, node, None));
                self.circuits.on_gone(conn, node, subscriber);
                self.roster.on_gone(conn, node, parting, now);
            }
            Message::Listed { version } => self.on_listed(conn, version, now),
            Message::Crowd { gateway, count, topic } => {
                self.inputs.push(Input::Crowd(gateway, topic.into(), count));
            }
            Message::Keep(keep) if keep.keep_last > 0 && self.roster.takes_kept(conn, &keep) => {
                subscriber.on_kept(keep, now.checked_sub(keep.age).unwrap_or(now));
            }
            Message::Inquire { node } => {
                self.outputs.push(Output::Inquiry(Link::Dialled(conn), node))
            }
            Message::Status { node, status } if node.0 == self.brokers[&conn].id => {
                self.outputs.push(Output::BrokerStatus(conn, BrokerStatus::parse(status)?));
            }
            Message::Status { node, status } if self.roster.get(node).is_some() => {
                self.outputs.push(Output::NodeStatus(node, NodeStatus::parse(status)?));
            }
            Message::Draining => {
                self.brokers.get_mut(&conn)?.is_draining = true;
                self.circuits.review_all(self.roster.nodes());
                self.circuits.review(&self.roster, &self.brokers, subscriber, &mut self.mail, now);
                self.moved.push(conn);
            }
            Message::Leave => {
                self.brokers.get_mut(&conn).filter(|_| self.is_leaving)?.is_active = false
            }
            _ => {}
        }
        Some(())
    }

    /// Does what is due for the node as a subscriber. Returns when more will be.
    pub(crate) fn turn(&mut self, subscriber: &mut Subscriber, now: Instant) -> Option<Instant> {
        for (conn, _) in self.unanswered.extract_if(.., |_, due| *due <= now) {
            self.mail.0.entry(conn).or_default().extend(earlier_hellos());
        }
        // With no broker, nothing is known of the others.
        let mut expiry = None;
        if !self.is_isolated {
            for (node, reason) in self.roster.expire(now) {
                // A goodbye that has come without the ends of the topics leaves an unknown loss.
                let reason = if subscriber.is_cut_off(node) { Reason::TimedOut } else { reason };
                self.change(Change::Absent(node, reason), subscriber);
            }
            expiry = self.roster.deadline();
        }
        let Self { roster, brokers, circuits, mail, .. } = self;
        let next = circuits.turn(roster, brokers, subscriber, mail, now);
        let groups =
            circuits.poll_groups().map(|all| all.into_iter().map(|group| (group, None)).collect());
        self.outputs.extend(groups.map(Output::Groups));
        self.unanswered.values().copied().chain(next).chain(expiry).min()
    }

    /// Hands over what it has for the driver and for the publisher.
    pub(crate) fn drain(&mut self, outputs: &mut VecDeque<Output>, inputs: &mut Vec<Input>) {
        let mail = std::mem::take(&mut self.mail.0).into_iter();
        outputs.extend(
            mail.map(|(conn, frames)| Output::Send(conn, frames)).chain(self.outputs.drain(..)),
        );
        inputs.append(&mut self.inputs);
    }

    /// Whether a broker waits for [`Self::confirm_moves`].
    pub(crate) fn has_moved(&self) -> bool {
        !self.moved.is_empty()
    }

    /// This is due once the publisher has flushed.
    pub(crate) fn confirm_moves(&mut self) {
        self.moved.drain(..).for_each(|conn| self.mail.put(conn, Message::Draining));
    }

    /// Whether every broker that is connected has named all members.
    pub(crate) fn knows_all(&self) -> bool {
        let is_current = |conn| self.brokers[&conn].listed == Some(self.version);
        self.watches && self.active().all(is_current)
    }

    /// Asks each broker for its status, and each member through one of its brokers in turn.
    pub(crate) fn inquire(&mut self) {
        self.inquiries += 1;
        for (&conn, broker) in self.brokers.iter().filter(|(_, broker)| broker.is_active) {
            self.mail.put(conn, Message::Inquire { node: NodeId(broker.id) });
        }
        for node in self.roster.nodes().filter(|&node| node != self.id) {
            let brokers = self.roster.get(node).map_or(&[][..], |entry| &entry.brokers);
            if let Some(turn) = self.inquiries.checked_rem(brokers.len()) {
                self.mail.put(brokers[turn], Message::Inquire { node });
            }
        }
    }

    pub(crate) fn leave(&mut self) {
        self.is_leaving = true;
        Vec::from_iter(self.active())
            .into_iter()
            .for_each(|conn| self.mail.put(conn, Message::Leave));
    }

    /// Whether every broker has confirmed that, or has gone.
    pub(crate) fn has_left(&self) -> bool {
        self.active().next().is_none()
    }

    fn active(&self) -> impl Iterator<Item = ConnId> {
        self.brokers.iter().filter(|(_, broker)| broker.is_active).map(|(&conn, _)| conn)
    }

    fn activate(&mut self, conn: ConnId, subscriber: &Subscriber) {
        let Some(broker) = self.brokers.get_mut(&conn).filter(|_| !self.is_leaving) else { return };
        broker.is_active = true;
        self.inputs.push(Input::BrokerUp(conn, broker.largest, broker.settles));
        let followed = subscriber.followed().take(super::MAX_CLIENTS);
        let nodes = Vec::from_iter(followed.flat_map(|node| node.0.to_be_bytes()));
        self.mail.put(conn, Message::Follow { nodes: &nodes });
        self.register(conn);
    }

    fn register(&mut self, conn: ConnId) {
        let register = Register {
            node: self.id,
            version: self.version,
            watches: self.watches,
            is_gateway: self.config.role == Role::Gateway,
            largest: self.config.max_message_bytes as u32,
            cluster: &self.config.cluster,
            record: &self.record,
        };
        self.mail.put(conn, Message::Register(register));
    }

    fn on_listed(&mut self, conn: ConnId, version: u64, now: Instant) {
        self.brokers.entry(conn).and_modify(|broker| broker.listed = Some(version));
        if std::mem::take(&mut self.is_isolated) {
            self.roster.renew(now);
        }
        while self.written.get(1).is_some_and(|&(next, _)| next <= version) {
            self.written.pop_front();
        }
        let answered = self.written.front().filter(|&&(first, _)| first <= version);
        self.inputs.extend(answered.map(|&(_, registrations)| Input::Listed(registrations)));
    }

    fn change(&mut self, change: Change, subscriber: &mut Subscriber) {
        if let Change::Absent(node, reason) = &change {
            self.circuits.on_departure(*node, reason, subscriber);
        }
        self.inputs.extend(Input::of(&change));
        if !matches!(&change, Change::Present(member) if member.id == self.id) {
            self.outputs.push(Output::Change(change));
        }
    }
}
