//! The logic of a broker, with no I/O. The switch knows which node publishes and wants which
//! topics, and relays the circuits between those nodes.
//!
//! A driver gives it messages, the ends of connections and the time. The switch sends frames
//! through [`Ports`], and collects [`Report`]s for the driver.
//!
//! [`Switch`] hands each message to the part that owns the state for it:
//!
//! - `sessions` has the state of each connection, and `registry` has the registered nodes.
//! - `relay` carries the circuits.
//! - `updates` tells each node of members and last values, as fast as the node reads.
//! - `store` keeps last values, and `farewells` keeps the farewells of closed publishers.
//! - `status` answers and forwards status inquiries, and `witness` answers nodes that have been away.
//! - `absentees` keeps plain publishers sending for subscribers that may come back, and `nameless` reports plain messages that have no topic.
//! - `outboxes` gathers the outgoing frames, and bounds what waits for each node.

mod absentees;
mod farewells;
mod nameless;
mod outboxes;
mod registry;
mod relay;
mod sessions;
mod status;
mod store;
mod updates;
mod witness;

use std::mem;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fanwire_core::Reason;
use fanwire_node_proto::discovery::leavers::Leaver;
use fanwire_node_proto::protocol::relay::{Departure, Keep, Message, Register, parse_filters};
use fanwire_node_proto::protocol::{ConnId, ParseError};
use fanwire_node_proto::status::BrokerFigures;
use fanwire_node_proto::{NodeEvent, NodeId, TopicFilter, make};
use foldhash::HashSet;

use absentees::{Absentees, Return};
use farewells::FarewellStore;
use nameless::NamelessLosses;
use outboxes::Outboxes;
pub use outboxes::Ports;
use registry::Registry;
use relay::Relay;
use sessions::Sessions;
use status::StatusCache;
use store::LastValueStore;
use updates::Updates;
use witness::BrokerWitness;

/// While updates wait for room in a node's queue, or gaps for their time, the switch tries again this often.
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// The reason for which a node is expelled.
type Violation = &'static str;

/// The limits on a broker's memory, in bytes.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The most batches that may wait for one node.
    pub queue: usize,
    /// The largest value that the broker relays.
    pub largest: usize,
    /// The size of all last values together.
    pub kept: usize,
}

/// Something that the driver of a [`Switch`] must log or act on.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "reports are few, and are taken at each turn")]
pub enum Report {
    /// A node has joined or left.
    Event(NodeEvent),
    /// A node has subscribed to topics that start with this text.
    Subscribed(String),
    /// A node has ended such a subscription.
    Unsubscribed(String),
    /// A node has met a limit. The text is for people to read.
    Trouble(String),
    /// The node on this connection speaks this other version of the protocol, and is not served.
    OtherVersion(ConnId, u8),
}

/// The logic of a broker.
#[derive(Debug)]
pub struct Switch<P> {
    id: u64,
    created: Instant,
    limits: Limits,
    outboxes: Outboxes<P>,
    sessions: Sessions,
    registry: Registry,
    relay: Relay,
    updates: Updates,
    store: LastValueStore,
    farewells: FarewellStore,
    status: StatusCache,
    witness: BrokerWitness,
    absentees: Absentees,
    nameless: NamelessLosses,
    /// While the broker is draining, the nodes that have yet to move their circuits.
    unmoved: Option<HashSet<ConnId>>,
    /// The number of nodes that have left without a goodbye.
    evictions: u64,
    reports: Vec<Report>,
}

impl<P: Ports> Switch<P> {
    /// Makes a switch with no nodes. The `id` must be random.
    pub fn new(id: u64, limits: Limits, ports: P, now: Instant) -> Self {
        Self {
            id,
            created: now,
            limits,
            outboxes: Outboxes::new(ports, &limits),
            sessions: Sessions::default(),
            registry: Registry::default(),
            relay: Relay::default(),
            updates: Updates::default(),
            store: LastValueStore::new(limits.kept),
            farewells: FarewellStore::default(),
            status: StatusCache::default(),
            witness: BrokerWitness::new(now),
            absentees: Absentees::default(),
            nameless: NamelessLosses::new(now),
            unmoved: None,
            evictions: 0,
            reports: Vec::new(),
        }
    }

    /// Returns the connections that the switch sends through.
    pub fn ports(&mut self) -> &mut P {
        &mut self.outboxes.ports
    }

    /// Returns the connections that have said hello.
    pub fn connections(&self) -> impl Iterator<Item = ConnId> {
        self.sessions.conns()
    }

    /// Whether a connection has said hello.
    pub fn has(&self, conn: ConnId) -> bool {
        self.sessions.get(conn).is_some()
    }

    /// Whether a node is registered.
    pub fn has_node(&self, node: NodeId) -> bool {
        self.registry.conn_of(node).is_some()
    }

    /// Handles a message. Its sender is expelled if it breaks the protocol or a limit.
    pub fn on_message(&mut self, conn: ConnId, message: &[u8], now: Instant) {
        self.on_message_in(conn, message, None, now);
    }

    /// Like [`Self::on_message`]. A large value may keep the `buffer` that the message lies in, instead of being copied.
    pub fn on_message_in(
        &mut self,
        conn: ConnId,
        message: &[u8],
        buffer: Option<&Bytes>,
        now: Instant,
    ) {
        let outcome = match Message::parse(message) {
            Ok(parsed) => self.dispatch(conn, parsed, message.len(), buffer, now),
            Err(ParseError::Malformed) => Err("it has sent a malformed message"),
            Err(ParseError::OtherVersion(theirs)) if !self.has(conn) => {
                // The answer shows a node of a later release which version this broker speaks.
                self.send_welcome(conn, now);
                self.reports.push(Report::OtherVersion(conn, theirs));
                Ok(())
            }
            Err(ParseError::OtherKind | ParseError::OtherVersion(_)) => Ok(()),
        };
        if let Err(violation) = outcome {
            self.expel(conn, violation, now);
        }
    }

    /// Handles the end of a connection.
    pub fn on_disconnect(&mut self, conn: ConnId, reason: Reason, now: Instant) {
        let departure =
            if reason == Reason::TimedOut { Departure::Silence } else { Departure::Break };
        let reason = match reason {
            Reason::Closed => Reason::Protocol("its connection has ended with no goodbye".into()),
            other => other,
        };
        self.remove(conn, departure, reason, now);
    }

    /// Sends the frames that have gathered. Returns how soon to call this again even if nothing
    /// arrives.
    pub fn flush(&mut self, now: Instant) -> Option<Duration> {
        self.absentees.expire(self.witness.has_plain_publishers, &mut self.reports, now);
        self.sessions.acknowledge(&mut self.outboxes);
        self.updates.send(&mut self.registry, &self.store, &mut self.outboxes, now);
        self.nameless.report(&self.registry, &mut self.outboxes, now);
        self.outboxes.flush();
        (!self.updates.is_empty() || self.nameless.has_untold()).then_some(RETRY_INTERVAL)
    }

    /// Returns the reports that have gathered since the last call.
    pub fn take_reports(&mut self) -> Vec<Report> {
        mem::take(&mut self.reports)
    }

    /// Asks the nodes to move their circuits to other brokers.
    pub fn drain(&mut self) {
        let conns = self.registry.conns();
        for &conn in &conns {
            self.outboxes.put(conn, Message::Draining);
        }
        self.unmoved = Some(conns.into_iter().collect());
    }

    /// Whether all nodes have moved their circuits since [`Self::drain`].
    pub fn is_drained(&self) -> bool {
        self.unmoved.as_ref().is_some_and(HashSet::is_empty)
    }

    /// Whether a node other than the gateway subscribes to a topic, or may come back for it.
    pub fn is_wanted(&self, topic: &str) -> bool {
        self.registry.is_wanted(topic) || self.absentees.want(topic)
    }

    /// Takes the text at the `start` of a plain message that has no topic. The nodes that may have wanted the message get a gap.
    /// Returns whether there are any.
    pub fn on_nameless_message(&mut self, start: &str) -> bool {
        self.is_wanted(start)
            && self
                .nameless
                .add(self.registry.filters_of(start).chain(self.absentees.filters_of(start)))
    }

    /// Whether a node other than the gateway subscribes to anything, or may come back for it.
    pub fn has_subscribers(&self) -> bool {
        self.registry.filter_count > 0 || self.absentees.want_anything()
    }

    /// Returns the most last values that any present or departed publisher of a topic keeps.
    pub fn keep_last(&self, topic: &str) -> usize {
        self.registry.keep_last(topic).max(self.store.keep_last(topic)) as usize
    }

    /// Tells the publishers of the topics with this prefix how many plain subscribers they have
    /// here.
    pub fn recount(&mut self, prefix: &str) {
        for (conn, topic) in self.registry.offers_for(&TopicFilter::prefix(prefix)) {
            self.updates.send_plain_count(conn, &topic, &mut self.registry, &mut self.outboxes);
        }
    }

    /// Notes whether any plain publisher is connected.
    pub fn on_plain_publishers(&mut self, are_connected: bool, now: Instant) {
        self.witness.on_plain_publishers(are_connected, now);
    }

    /// Returns the broker's counters.
    pub fn figures(&self) -> BrokerFigures {
        let conns = self.registry.nodes.keys();
        BrokerFigures {
            nodes: conns.len() as u64,
            bytes_in: self.relay.bytes_in,
            bytes_out: self.relay.bytes_out,
            queued_bytes: conns.map(|&conn| self.outboxes.load(conn) as u64).sum(),
            overflows: self.relay.overflows,
            evictions: self.evictions,
            kept_bytes: self.store.cost() as u64,
        }
    }

    /// Whether the switch holds nothing of any node, apart from the values that publishers have
    /// left behind.
    pub fn is_vacant(&self) -> bool {
        self.sessions.is_empty()
            && self.updates.is_empty()
            && self.unmoved.as_ref().is_none_or(HashSet::is_empty)
            && self.registry.is_empty()
            && self.store.has_only_orphans()
    }

    /// Hands a message of `len` bytes to the part that deals with it.
    fn dispatch(
        &mut self,
        conn: ConnId,
        message: Message<'_>,
        len: usize,
        buffer: Option<&Bytes>,
        now: Instant,
    ) -> Result<(), Violation> {
        if message == Message::Hello {
            self.sessions.open(conn)?;
            self.send_welcome(conn, now);
            return Ok(());
        }
        if matches!(message, Message::Share { .. } | Message::Keep(_)) {
            self.sessions.count_taken(conn, len);
        }
        let Self { sessions, registry, outboxes, .. } = self;
        let Some(session) = sessions.get_mut(conn) else { return Ok(()) };
        match (message, registry.node_at(conn)) {
            (Message::Follow { nodes }, None) => sessions.follow(conn, nodes),
            (Message::Register(register), _) => self.register(conn, register, now)?,
            (Message::Alias { alias, circuit }, _) => session.set_alias(alias, circuit)?,
            (Message::Share { head, parts }, Some(node)) => {
                let share =
                    relay::Share { conn, node, head, parts, buffer, aliases: &session.aliases };
                let slow = self.relay.share(share, registry, outboxes, now)?;
                self.reports.extend(slow.into_iter().map(|conn| {
let node = registry.describe(conn);
Report::Trouble(format!("{node} is slow: its queue is full, so its publishers' histories hold the rest"))
}));
            }
            (Message::Ask { circuit, request }, Some(node)) => {
                match registry.connect(conn, circuit.node) {
                    Some(publisher) => {
                        if registry.nodes[&publisher].pending.members.contains(&conn) {
                            self.updates.schedule(publisher);
                        }
                        relay::forward_request(
                            (conn, node),
                            publisher,
                            circuit,
                            request,
                            registry,
                            outboxes,
                        );
                    }
                    None => outboxes.put(conn, Message::HangUp { circuit, to_publisher: false }),
                }
            }
            (Message::HangUp { circuit, to_publisher }, Some(node)) => {
                relay::hang_up((conn, node), circuit, to_publisher, registry, outboxes)
            }
            (Message::Fetch { serial, filters }, Some(_)) => {
                let filters = parse_filters(filters).ok_or("it has sent malformed filters")?;
                if let Some(node) = registry.nodes.get_mut(&conn) {
                    node.subscribed = now;
                    self.updates.on_fetch((conn, node), serial, filters, &self.store, outboxes);
                }
            }
            (Message::Taken { bytes }, _) => {
                if let Some(node) = registry.nodes.get_mut(&conn) {
                    node.pending.orphans_taken = bytes.min(node.pending.orphans_sent);
                }
            }
            (Message::Farewell { farewell, ends, .. }, Some(_)) => {
                let is_first = session.farewell.replace(farewell).is_none();
                if is_first {
                    self.farewells.on_farewell(conn, farewell, ends, registry, outboxes, now)?;
                }
            }
            (Message::Keep(keep), Some(node)) => self.keep(conn, node, keep, now),
            (Message::Inquire { node }, Some(_)) if u64::from(node) == self.id => {
                self.answer_inquiry(conn, node, now)
            }
            (Message::Inquire { node }, Some(asker)) => {
                status::forward_inquiry((conn, asker), node, registry, outboxes)
            }
            (Message::Status { node: asker, status }, Some(node)) => {
                status::forward_answer((conn, node), asker, status, registry, outboxes)
            }
            (Message::Question { span, away }, Some(_)) => {
                let testimony = &self.witness.testify(conn, (span, away), registry, now).encode();
                let witness = make::node_id(self.id);
                outboxes.put_if_idle(conn, Message::Testimony { witness, testimony });
            }
            (Message::WhoLeft { span }, Some(_)) if !session.has_asked => {
                session.has_asked = true;
                let node = &registry.nodes[&conn];
                if session.is_newcomer && self.witness.is_late(node, span, registry, now) {
                    absentees::report_loss(conn, registry, outboxes);
                }
                self.nameless.repeat((conn, span), registry, outboxes, now);
                let leavers = &Leaver::encode_all(&self.witness.leavers(node, span, registry, now));
                outboxes.put(conn, Message::Leavers { leavers });
            }
            (Message::Draining, _) => self.on_moved(conn),
            (Message::Leave, _) => {
                let reason = session.farewell.map_or(Reason::Closed, |farewell| farewell.reason());
                self.remove(conn, Departure::Goodbye, reason, now);
                self.outboxes.put(conn, Message::Leave);
            }
            _ => {}
        }
        Ok(())
    }

    fn send_welcome(&mut self, conn: ConnId, now: Instant) {
        let largest = self.limits.largest as u32;
        let age = now - self.created;
        self.outboxes.put(conn, Message::Welcome { broker: self.id, largest, age });
    }

    /// Registers a new node, or updates the record of a known one.
    fn register(
        &mut self,
        conn: ConnId,
        register: Register<'_>,
        now: Instant,
    ) -> Result<(), Violation> {
        const REPLACED: Violation = "its node has connected again";
        let record = self
            .registry
            .decode(conn, register.record)
            .ok_or("its record is malformed or has too many topics")?;
        let is_new = match (self.registry.node_at(conn), self.registry.conn_of(register.node)) {
            (Some(node), _) if node == register.node => false,
            (Some(_), _) => return Err("it has registered as two nodes"),
            (None, Some(other)) if other > conn => return Err(REPLACED),
            (None, older) => {
                if let Some(older) = older {
                    self.expel(older, REPLACED, now);
                }
                self.admit(conn, &register, now);
                true
            }
        };
        if register.watches {
            self.registry.watch(conn);
        }
        if let Some(node) = self.registry.nodes.get(&conn) {
            self.witness.on_record(node, &record, now);
        }
        self.store.withdraw(register.node, &record.published);
        for topic in self.registry.update(conn, record, register.record, &mut self.reports) {
            self.updates.send_plain_count(conn, &topic, &mut self.registry, &mut self.outboxes);
        }
        self.updates.on_new_record(conn, &mut self.registry);
        if is_new && let Some(session) = self.sessions.get_mut(conn) {
            let node = &self.registry.nodes[&conn];
            self.reports.push(Report::Event(make::joined(&node.member())));
            self.farewells.send_missed((conn, node), &session.follows, &mut self.outboxes, now);
            match self.absentees.on_return(node.id, &mut self.reports) {
                None => session.is_newcomer = true,
                Some(Return::LetGo(then)) if self.witness.had_plain_publishers_since(then) => {
                    absentees::report_loss(conn, &self.registry, &mut self.outboxes)
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// Adds a node to the registry, as a partner of the nodes that it follows or that follow it.
    fn admit(&mut self, conn: ConnId, register: &Register<'_>, now: Instant) {
        self.registry.add(conn, register, now);
        let follows = self.sessions.get(conn).map_or(&[][..], |session| &session.follows);
        let followed =
            Vec::from_iter(follows.iter().filter_map(|&node| self.registry.conn_of(node)));
        for other in self.sessions.followers_of(register.node).chain(followed) {
            if self.registry.node_at(other).is_some() {
                self.registry.pair(conn, other);
            }
        }
        if let Some(unmoved) = &mut self.unmoved {
            unmoved.insert(conn);
            self.outboxes.put(conn, Message::Draining);
        }
        if register.is_gateway {
            self.recount("");
        }
    }

    fn keep(&mut self, conn: ConnId, node: NodeId, keep: Keep<'_>, now: Instant) {
        let Some(session) = self.sessions.get_mut(conn) else { return };
        let has_overflowed = self.store.keep(&mut session.last_values, node, keep, now);
        if has_overflowed {
            let node = self.registry.describe(conn);
            self.reports.push(Report::Trouble(format!(
                "{node} has more last values than there is room for, so some will not outlive it"
            )));
        }
    }

    fn answer_inquiry(&mut self, conn: ConnId, broker: NodeId, now: Instant) {
        if self.status.is_stale(now) {
            self.status = StatusCache::new(now - self.created, self.figures(), now);
        }
        self.outboxes
            .put_if_idle(conn, Message::Status { node: broker, status: self.status.encoded() });
    }

    fn on_moved(&mut self, conn: ConnId) {
        if let Some(unmoved) = &mut self.unmoved {
            unmoved.remove(&conn);
        }
    }

    fn expel(&mut self, conn: ConnId, violation: Violation, now: Instant) {
        self.outboxes.ports.expel(conn, violation);
        self.remove(conn, Departure::Break, Reason::Protocol(violation.into()), now);
    }

    /// Forgets a connection and its node, tells the node's partners, and takes over its last
    /// values.
    fn remove(&mut self, conn: ConnId, departure: Departure, reason: Reason, now: Instant) {
        let Some(session) = self.sessions.close(conn) else { return };
        self.on_moved(conn);
        let Some(node) = self.registry.remove(conn, &mut self.reports) else { return };
        if departure != Departure::Goodbye {
            self.evictions += 1;
            self.absentees.add(&node, departure, &mut self.reports, now);
        }
        if !node.is_gateway {
            self.witness.on_departure(&node, session.farewell, now);
        }
        for &other in &node.known_by {
            self.outboxes.put(other, Message::Gone { node: node.id, departure });
        }
        for (number, topic) in self.store.adopt(session.last_values, node.id, &node.cluster, now) {
            self.updates.on_orphan(number, &topic, &mut self.registry, &self.store, now);
        }
        self.reports.push(Report::Event(make::left(&node.member(), reason)));
    }
}
