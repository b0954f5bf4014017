//! A node's end: it registers with every broker, and keeps a circuit to each publisher that it needs.
//!
//! Connections, messages and the time go in. Frames, notices and the next deadline come out. The outlet
//! has a lock of its own, so what is for that waits until [`Client::serve`].

mod circuits;
mod errands;
mod roster;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwire_socket::Reason;

use crate::discovery::{Change, Member, Record};
use crate::intake::Intake;
use crate::options::Role;
use crate::protocol::relay::{ConnId, Message, Register};
use crate::protocol::{Batch, Kind, Request, Unread};
use crate::status::{BrokerStatus, NodeStatus};
use crate::{NodeId, NodeOptions};
use circuits::Circuits;
use errands::Errand;
use roster::Roster;

/// By this age, a broker has been found by the nodes that were waiting for it.
const SETTLED: Duration = Duration::from_millis(400);
/// Of so many versions of the record that no broker has answered, the time is remembered.
const MAX_UNLISTED: usize = 64;

#[derive(Debug)]
pub(crate) struct Client {
    id: NodeId,
    options: NodeOptions,
    brokers: BTreeMap<ConnId, Broker>,
    roster: Roster,
    circuits: Circuits,
    record: Vec<u8>,
    watches: bool,
    version: u64,
    /// When the last versions were written.
    written: VecDeque<(u64, Instant)>,
    is_isolated: bool,
    is_leaving: bool,
    inquiries: usize,
    mail: Mail,
    errands: Vec<Errand>,
    notices: Vec<Notice>,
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

/// For whoever runs the client.
#[derive(Debug)]
pub(crate) enum Notice {
    /// The other end of a connection is a broker.
    Welcomed(ConnId),
    /// A node asks for this one's status.
    Inquiry(ConnId, NodeId),
    NodeStatus(NodeId, NodeStatus),
    BrokerStatus(ConnId, BrokerStatus),
    Change(Change),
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
    pub(crate) fn new(id: NodeId, options: &NodeOptions) -> Self {
        Self {
            id,
            options: options.clone(),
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
            errands: Vec::new(),
            notices: Vec::new(),
        }
    }

    /// The record must have all topics that were registered by `time`.
    pub(crate) fn set_record(&mut self, record: &Record, watches: bool, time: Instant) {
        (self.record, self.watches, self.version) = (record.encode(), watches, self.version + 1);
        self.written.truncate(MAX_UNLISTED - 1);
        self.written.push_back((self.version, time));
        Vec::from_iter(self.active()).into_iter().for_each(|conn| self.register(conn));
    }

    pub(crate) fn on_connect(&mut self, conn: ConnId) {
        self.mail.put(conn, Message::Hello);
    }

    pub(crate) fn on_disconnect(&mut self, conn: ConnId, intake: &mut Intake, now: Instant) {
        let Some(gone) = self.brokers.remove(&conn).filter(|broker| broker.is_active) else {
            return;
        };
        self.errands.push(Errand::Close(conn));
        self.circuits.on_disconnect(conn, intake);
        self.circuits.review_all(self.roster.on_disconnect(conn, now));
        if !self.is_isolated && self.brokers.values().all(|broker| broker.listed.is_none()) {
            self.is_isolated = true;
            self.errands.push(Errand::Isolate);
        }
        if let Some((&spare, _)) = self.brokers.iter().find(|(_, broker)| broker.id == gone.id) {
            self.activate(spare, intake);
        }
    }

    /// Returns whether the message was well-formed.
    pub(crate) fn on_message(
        &mut self,
        conn: ConnId,
        message: &[u8],
        intake: &mut Intake,
        now: Instant,
    ) -> bool {
        match Message::parse(message) {
            Ok(Message::Welcome { broker, largest, age }) if !self.brokers.contains_key(&conn) => {
                let is_spare = self.brokers.values().any(|other| other.id == broker);
                let settles = now + SETTLED.saturating_sub(age);
                let (largest, is_active, is_draining) = (largest as usize, false, false);
                let broker =
                    Broker { id: broker, largest, settles, is_active, is_draining, listed: None };
                self.brokers.insert(conn, broker);
                self.notices.push(Notice::Welcomed(conn));
                if !is_spare {
                    self.activate(conn, intake);
                }
                true
            }
            _ if !self.brokers.get(&conn).is_some_and(|broker| broker.is_active) => true,
            Ok(message) => self.take(conn, message, intake, now).is_some(),
            Err(unread) => unread == Unread::Newer,
        }
    }

    fn take(
        &mut self,
        conn: ConnId,
        message: Message<'_>,
        intake: &mut Intake,
        now: Instant,
    ) -> Option<()> {
        match message {
            Message::Batch { circuit, urgent, items }
                if self.circuits.is_current(conn, circuit) =>
            {
                let batch = Batch { publisher: circuit.node, by_group: false, urgent, items };
                return intake.handle(batch, now).then_some(());
            }
            Message::Batch { circuit, .. } => {
                self.mail.put(conn, Message::HangUp { circuit, to_publisher: true });
            }
            Message::Ask { circuit, request } => match Request::parse(request) {
                Ok(request) => self.errands.push(Errand::Ask(conn, circuit, request)),
                Err(unread) => return (unread == Unread::Newer).then_some(()),
            },
            Message::HangUp { circuit, to_publisher: true } => {
                self.errands.push(Errand::HangUp(conn, circuit.node, Some(circuit.serial)));
            }
            Message::HangUp { circuit, .. } if self.circuits.is_current(conn, circuit) => {
                self.circuits.on_hang_up(circuit.node, intake, now);
            }
            Message::Taken { bytes } => self.errands.push(Errand::Taken(conn, bytes)),
            Message::Member { node, version, record } => {
                let record = Arc::new(Record::parse(record)?);
                let member = Member { id: node, record, addresses: Vec::new() };
                if self.roster.on_member(conn, member.clone(), version)? {
                    self.change(Change::Present(member), intake);
                }
                self.circuits.review_all([node]);
            }
            Message::Gone { node, parting } => {
                self.errands.push(Errand::HangUp(conn, node, None));
                self.circuits.on_gone(conn, node, intake);
                self.roster.on_gone(conn, node, parting, now);
            }
            Message::Listed { version } => self.on_listed(conn, version, now),
            Message::Crowd { gateway, count, topic } => {
                self.errands.push(Errand::Crowd(gateway, topic.into(), count));
            }
            Message::Keep { publisher, age, topic, item, .. }
                if item.kind == Kind::Run && self.roster.takes_kept(conn, publisher, item) =>
            {
                intake.on_kept((publisher, now.checked_sub(age).unwrap_or(now)), topic, item);
            }
            Message::Inquire { node } => self.notices.push(Notice::Inquiry(conn, node)),
            Message::Status { node, status } if node.0 == self.brokers[&conn].id => {
                self.notices.push(Notice::BrokerStatus(conn, BrokerStatus::parse(status)?));
            }
            Message::Status { node, status } if self.roster.get(node).is_some() => {
                self.notices.push(Notice::NodeStatus(node, NodeStatus::parse(status)?));
            }
            Message::Draining => {
                self.brokers.get_mut(&conn)?.is_draining = true;
                self.circuits.review_all(self.roster.nodes());
                self.circuits.review(&self.roster, &self.brokers, intake, &mut self.mail, now);
                self.errands.push(Errand::Say(conn, Message::Draining));
            }
            Message::Leave => {
                self.brokers.get_mut(&conn).filter(|_| self.is_leaving)?.is_active = false
            }
            _ => {}
        }
        Some(())
    }

    /// Does what is due for the node as a subscriber. Returns when more will be. `clocks` gives the time
    /// since 1970 and the present instant.
    pub(crate) fn dial(
        &mut self,
        intake: &mut Intake,
        now: Instant,
        clocks: impl Fn() -> (Duration, Instant),
    ) -> Option<Instant> {
        // With no broker, nothing is known of the others.
        let mut expiry = None;
        if !self.is_isolated {
            for (node, reason) in self.roster.expire(now) {
                // A goodbye that has come without the ends of the topics leaves an unknown loss.
                let reason = if intake.is_cut_off(node) { Reason::TimedOut } else { reason };
                self.change(Change::Absent(node, reason), intake);
            }
            expiry = self.roster.deadline();
        }
        let Self { roster, brokers, circuits, mail, .. } = self;
        circuits.turn(roster, brokers, intake, mail, now, clocks).into_iter().chain(expiry).min()
    }

    /// The groups of the wanted topics, if they have changed.
    pub(crate) fn poll_groups(&mut self) -> Option<Vec<String>> {
        self.circuits.poll_groups()
    }

    pub(crate) fn poll_transmit(&mut self) -> Option<(ConnId, Vec<u8>)> {
        self.mail.0.pop_first()
    }

    pub(crate) fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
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

    fn activate(&mut self, conn: ConnId, intake: &Intake) {
        let Some(broker) = self.brokers.get_mut(&conn).filter(|_| !self.is_leaving) else { return };
        broker.is_active = true;
        self.errands.push(Errand::Open(conn, broker.largest, broker.settles));
        let followed = intake.followed().take(super::MAX_CLIENTS);
        let nodes = Vec::from_iter(followed.flat_map(|node| node.0.to_be_bytes()));
        self.mail.put(conn, Message::Follow { nodes: &nodes });
        self.register(conn);
    }

    fn register(&mut self, conn: ConnId) {
        let register = Register {
            node: self.id,
            version: self.version,
            watches: self.watches,
            is_gateway: self.options.role == Role::Gateway,
            largest: self.options.max_message_bytes as u32,
            cluster: &self.options.cluster,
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
        self.errands.extend(answered.map(|&(_, time)| Errand::Listed(time)));
    }

    fn change(&mut self, change: Change, intake: &mut Intake) {
        if let Change::Absent(node, reason) = &change {
            self.circuits.on_departure(*node, reason, intake);
        }
        self.errands.push(Errand::Change(change.clone()));
        self.notices.push(Notice::Change(change));
    }
}
