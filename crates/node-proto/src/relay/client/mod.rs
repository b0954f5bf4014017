//! A node's end: it registers with every broker, and keeps a circuit to each publisher that it needs.
//!
//! Connections, messages and the time go in. Frames, inputs for the publisher and the next deadline come out.

mod circuits;
mod fetching;
mod members;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;

use crate::discovery::{Change, Record};
use crate::protocol::farewell::may_return;
use crate::protocol::relay::{
    MAX_CLIENTS, Message, Register, Revision, earlier_hellos, parse_ends, parse_filters,
};
use crate::protocol::request::Request;
use crate::protocol::{Batch, ConnId, ParseError};
use crate::publisher::Input;
use crate::status::{BrokerStatus, NodeStatus};
use crate::subscriber::Subscriber;
use crate::{Config, Farewells, Link, NodeId, Output, Role};
use circuits::Circuits;
use fetching::Fetching;
use members::MemberList;

/// A broker that has not answered within this time is asked whether it speaks an earlier version.
const SILENCE: Duration = Duration::from_millis(250);
/// By this age, a broker has been found by the nodes that were waiting for it.
const SETTLED: Duration = Duration::from_millis(400);
/// Of so many versions of the record that no broker has answered, the registrations are remembered.
const MAX_UNLISTED: usize = 64;
/// With no broker for so many liveness times, a node tells its program that it may be missing messages.
const ISOLATION: u32 = 10;

#[derive(Debug)]
pub(crate) struct Client {
    id: NodeId,
    config: Config,
    /// The connections on which nothing has answered: when each was asked, and whether it is yet to be asked again.
    unanswered: BTreeMap<ConnId, (Instant, bool)>,
    brokers: BTreeMap<ConnId, Broker>,
    members: MemberList,
    circuits: Circuits,
    record: Arc<Record>,
    watches: bool,
    version: u64,
    /// The last versions, each with the number of registrations that it covers.
    written: VecDeque<(u64, u64)>,
    is_isolated: bool,
    /// When it is going to report that, unless it finds a broker.
    despairs: Option<Instant>,
    is_leaving: bool,
    inquiries: usize,
    outbox: Outbox,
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
    round_trip: Duration,
    fetching: Fetching,
    /// It is this connection that the node uses, of those that lead to one broker.
    is_active: bool,
    is_draining: bool,
    /// The last version of the record that it has answered.
    listed: Option<u64>,
}

/// The frames that wait for each connection.
#[derive(Debug, Default)]
struct Outbox(BTreeMap<ConnId, Vec<u8>>);

impl Outbox {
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
            members: MemberList::new(config.liveness),
            circuits: Circuits::default(),
            record: Arc::default(),
            watches: false,
            version: 0,
            written: VecDeque::new(),
            is_isolated: true,
            despairs: None,
            is_leaving: false,
            inquiries: 0,
            outbox: Outbox::default(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            moved: Vec::new(),
        }
    }

    pub(crate) fn set_record(&mut self, record: Record, watches: bool) {
        let (from, deltas) = (self.version, record.delta_from(&self.record));
        self.written.truncate(MAX_UNLISTED - 1);
        self.written.push_back((from + 1, record.registrations));
        (self.record, self.watches, self.version) = (Arc::new(record), watches, from + 1);
        Vec::from_iter(self.active())
            .into_iter()
            .for_each(|conn| self.register(conn, from, &deltas));
    }

    pub(crate) fn on_connect(&mut self, conn: ConnId, now: Instant) {
        self.unanswered.insert(conn, (now, true));
        self.outbox.put(conn, Message::Hello);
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
        self.circuits.review_all(self.members.on_disconnect(conn, now));
        if !self.is_isolated && self.brokers.values().all(|broker| broker.listed.is_none()) {
            (self.is_isolated, self.despairs) =
                (true, Some(now + ISOLATION * self.config.liveness));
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
                let round_trip = self.unanswered.remove(&conn).map(|(asked, _)| now - asked);
                let (round_trip, fetching) = (round_trip.unwrap_or_default(), Fetching::default());
                let broker = Broker {
                    id: broker,
                    largest,
                    settles,
                    round_trip,
                    fetching,
                    is_active,
                    is_draining,
                    listed: None,
                };
                self.brokers.insert(conn, broker);
                self.outputs.push(Output::Welcomed(conn));
                if !is_spare {
                    self.activate(conn, subscriber);
                }
                true
            }
            Err(ParseError::OtherVersion(theirs)) if !self.brokers.contains_key(&conn) => {
                self.unanswered.remove(&conn);
                self.outputs.push(Output::OtherVersion(conn, theirs));
                true
            }
            _ if !self.brokers.get(&conn).is_some_and(|broker| broker.is_active) => true,
            Ok(message) => self.take(conn, message, subscriber, now).is_some(),
            Err(unread) => unread != ParseError::Malformed,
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
                self.outbox.put(conn, Message::HangUp { circuit, to_publisher: true });
            }
            Message::Ask { circuit, request } => match Request::parse(request) {
                Ok(request) => self.inputs.push(Input::Ask(conn, circuit, request)),
                Err(unread) => return (unread != ParseError::Malformed).then_some(()),
            },
            Message::HangUp { circuit, to_publisher: true } => {
                self.inputs.push(Input::HangUp(conn, circuit.node, Some(circuit.serial)));
            }
            Message::HangUp { circuit, .. } if self.circuits.is_current(conn, circuit) => {
                self.circuits.on_hang_up(circuit.node, subscriber, now);
            }
            Message::Taken { bytes } => self.inputs.push(Input::Taken(conn, bytes)),
            Message::Member { node, record } => {
                let (is_known, via) =
                    (self.members.get(node).is_some(), (conn, self.brokers[&conn].round_trip));
                if let Some(old) = self.members.on_member(via, node, record).ok()? {
                    let member = self.members.get(node)?.member.clone();
                    subscriber.on_record(node, is_known.then_some(&old), &member.record, now);
                    self.change(Change::Present(member));
                }
                self.circuits.review_all([node]);
            }
            Message::Farewell { node, farewell, ends } => {
                let (ends, is_member) =
                    (parse_ends(ends)?, self.members.on_farewell(node, &farewell, now));
                subscriber.on_ends(node, is_member, ends, now);
                subscriber.on_farewell(node, is_member, farewell, now);
                self.give_up(subscriber, now);
            }
            Message::Fetched { serial } => self.brokers.get_mut(&conn)?.fetching.on_fetched(serial),
            Message::Forgotten { publisher, filters } => {
                parse_filters(filters)?
                    .iter()
                    .for_each(|it| subscriber.on_forgotten(publisher, it));
            }
            Message::Gone { node, departure } => {
                self.inputs.push(Input::HangUp(conn, node, None));
                self.circuits.on_gone(conn, node, subscriber);
                self.members.on_gone(conn, node, departure, now);
                // The values that it has left behind follow, and must find its streams ended.
                self.give_up(subscriber, now);
            }
            Message::Listed { version } => self.on_listed(conn, version, now),
            Message::PlainCount { gateway, count, topic } => {
                self.inputs.push(Input::PlainCount(gateway, topic.into(), count));
            }
            Message::Keep(keep) => {
                self.brokers.get_mut(&conn)?.fetching.on_keep(message.weight());
                if keep.keep_last > 0 && self.members.takes_kept(conn, &keep) {
                    subscriber.on_kept(keep, now);
                }
            }
            Message::Inquire { node } => {
                self.outputs.push(Output::Inquiry(Link::Dialled(conn), node))
            }
            Message::Status { node, status } if node.0 == self.brokers[&conn].id => {
                self.outputs.push(Output::BrokerStatus(conn, BrokerStatus::parse(status)?));
            }
            Message::Status { node, status } if self.members.get(node).is_some() => {
                self.outputs.push(Output::NodeStatus(node, NodeStatus::parse(status)?));
            }
            Message::Draining => {
                self.brokers.get_mut(&conn)?.is_draining = true;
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
            Message::Leave => {
                self.brokers.get_mut(&conn).filter(|_| self.is_leaving)?.is_active = false
            }
            _ => {}
        }
        Some(())
    }

    /// Does what is due for the node as a subscriber. Returns when more will be.
    pub(crate) fn turn(&mut self, subscriber: &mut Subscriber, now: Instant) -> Option<Instant> {
        for (&conn, (asked, is_due)) in &mut self.unanswered {
            if now >= *asked + SILENCE && std::mem::take(is_due) {
                self.outbox.0.entry(conn).or_default().extend(earlier_hellos());
            }
        }
        let expiry = self.give_up(subscriber, now);
        self.fetch(subscriber, now);
        let Self { members, brokers, circuits, outbox, .. } = self;
        let next = circuits.turn(members, brokers, subscriber, outbox, now);
        let groups =
            circuits.poll_groups().map(|all| all.into_iter().map(|group| (group, None)).collect());
        self.outputs.extend(groups.map(Output::Groups));
        let silences = self.unanswered.values().filter(|it| it.1).map(|it| it.0 + SILENCE);
        silences.chain(next).chain(expiry).min()
    }

    /// Whether the brokers have named the publishers of the present filters, and all kept values have come.
    pub(crate) fn has_snapshot(&self, subscriber: &mut Subscriber, now: Instant) -> bool {
        let is_done = |conn| {
            let Broker { listed, settles, ref fetching, .. } = self.brokers[&conn];
            listed == Some(self.version) && now >= settles && fetching.is_complete()
        };
        !self.is_isolated
            && !subscriber.has_unfetched()
            && self.unanswered.is_empty()
            && self.active().all(is_done)
            && self.circuits.has_snapshot(subscriber)
    }

    /// Gives up the members whose time is over. Returns when the next one's is.
    fn give_up(&mut self, subscriber: &mut Subscriber, now: Instant) -> Option<Instant> {
        for (member, reason) in self.members.expire(self.is_isolated, now) {
            subscriber.on_departure(member.id, Some(&member.record), may_return(&reason), now);
            self.circuits.remove(member.id);
            self.change(Change::Absent(member.id, reason));
        }
        if self.is_isolated {
            if self.despairs.take_if(|at| *at <= now).is_some() {
                for entry in self
                    .members
                    .nodes()
                    .filter(|&it| it != self.id)
                    .filter_map(|it| self.members.get(it))
                {
                    // A broker that has only just answered may carry a circuit already, which has to start over.
                    self.circuits.on_hang_up(entry.member.id, subscriber, now);
                    subscriber.on_departure(entry.member.id, Some(&entry.member.record), true, now);
                }
            }
            return self.despairs;
        }
        self.members.deadline()
    }

    /// Asks the brokers for what publishers have left behind, and lets them go on.
    fn fetch(&mut self, subscriber: &mut Subscriber, now: Instant) {
        // A broker that has the filters also offers the values of a publisher that goes just afterwards.
        let is_registered = self.record.filters_version == subscriber.version();
        let new = if is_registered { subscriber.take_unfetched() } else { Vec::new() };
        for (&conn, Broker { fetching, .. }) in
            self.brokers.iter_mut().filter(|(_, it)| it.is_active)
        {
            // A request must stay within what a broker takes, however often the program has subscribed.
            for new in new.chunks(4096) {
                let (filters, queues) = (new.iter().map(|it| &it.0), new.iter().map(|it| it.1));
                fetching.ask(filters, queues, |message| self.outbox.put(conn, message));
            }
            fetching.poll(subscriber, now).into_iter().for_each(|it| self.outbox.put(conn, it));
        }
    }

    /// Hands over what it has for the driver and for the publisher.
    pub(crate) fn drain(&mut self, outputs: &mut VecDeque<Output>, inputs: &mut Vec<Input>) {
        let outbox = std::mem::take(&mut self.outbox.0).into_iter();
        outputs.extend(
            outbox.map(|(conn, frames)| Output::Send(conn, frames)).chain(self.outputs.drain(..)),
        );
        inputs.append(&mut self.inputs);
    }

    /// Whether no broker has answered its registration.
    pub(crate) fn is_isolated(&self) -> bool {
        self.is_isolated
    }

    /// Whether a broker waits for [`Self::confirm_moves`].
    pub(crate) fn has_moved(&self) -> bool {
        !self.moved.is_empty()
    }

    /// This is due once the publisher has flushed.
    pub(crate) fn confirm_moves(&mut self) {
        self.moved.drain(..).for_each(|conn| self.outbox.put(conn, Message::Draining));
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
            self.outbox.put(conn, Message::Inquire { node: NodeId(broker.id) });
        }
        for node in self.members.nodes().filter(|&node| node != self.id) {
            let brokers = self.members.get(node).map_or(&[][..], |entry| &entry.brokers);
            if let Some(turn) = self.inquiries.checked_rem(brokers.len()) {
                self.outbox.put(brokers[turn], Message::Inquire { node });
            }
        }
    }

    pub(crate) fn leave(&mut self, farewells: &Farewells) {
        self.is_leaving = true;
        let ((farewell, ends), mut encoded) = (farewells.general(), Vec::new());
        ends.iter().for_each(|end| end.put(&mut encoded));
        for conn in Vec::from_iter(self.active()) {
            if self.record.registrations > 0 || farewell.last > 0 || farewell.has_failed {
                self.outbox
                    .put(conn, Message::Farewell { node: self.id, farewell, ends: &encoded });
            }
            self.outbox.put(conn, Message::Leave);
        }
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
        let followed = self
            .circuits
            .nodes()
            .chain(subscriber.known_publishers())
            .chain(self.members.nodes().filter(|&node| node != self.id))
            .unique()
            .take(MAX_CLIENTS);
        let nodes = Vec::from_iter(followed.flat_map(|node| node.0.to_be_bytes()));
        self.outbox.put(conn, Message::Follow { nodes: &nodes });
        self.register(conn, 0, &self.record.encode());
        let Some(Broker { fetching, .. }) = self.brokers.get_mut(&conn) else { return };
        let (filters, queues) = (self.record.subscribed.iter(), subscriber.queues().into_iter());
        fetching.ask(filters, queues, |message| self.outbox.put(conn, message));
    }

    /// Sends a broker the `deltas` that lead `from` a version of the record to the present one.
    fn register(&mut self, conn: ConnId, from: u64, deltas: &[u8]) {
        let round_trip = self.brokers[&conn].round_trip;
        let register = Register {
            node: self.id,
            record: Revision { from, to: self.version, deltas, round_trip },
            watches: self.watches,
            is_gateway: self.config.role == Role::Gateway,
            largest: self.config.max_message_bytes as u32,
            cluster: &self.config.cluster,
        };
        self.outbox.put(conn, Message::Register(register));
    }

    fn on_listed(&mut self, conn: ConnId, version: u64, now: Instant) {
        self.brokers.entry(conn).and_modify(|broker| broker.listed = Some(version));
        if std::mem::take(&mut self.is_isolated) {
            self.members.renew(now);
        }
        while self.written.get(1).is_some_and(|&(next, _)| next <= version) {
            self.written.pop_front();
        }
        let answered = self.written.front().filter(|&&(first, _)| first <= version);
        self.inputs.extend(answered.map(|&(_, registrations)| Input::Listed(registrations)));
    }

    fn change(&mut self, change: Change) {
        self.inputs.extend(Input::of(&change));
        if !matches!(&change, Change::Present(member) if member.id == self.id) {
            self.outputs.push(Output::Change(change));
        }
    }
}
