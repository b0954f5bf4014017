//! A broker's end: it knows who publishes and wants what, and carries the circuits between them.
//!
//! Messages, the ends of connections and the time go in. Frames come out through [`Ports`], and reports
//! for whoever runs it. `registry` introduces nodes to each other, `relaying` carries their circuits,
//! `store` keeps last values, and `post` bounds what waits for each node.

mod last_words;
mod post;
mod registry;
mod relaying;
mod store;
mod telling;
mod watching;

use std::collections::BTreeSet;
use std::mem;
use std::time::{Duration, Instant};

use fanwire_core::Reason;
use foldhash::{HashMap, HashSet};

use crate::protocol::relay::{Circuit, MAX_CLIENTS, Message, Parting, TAKEN_STEP};
use crate::protocol::{ConnId, Unread};
use crate::status::BrokerFigures;
use crate::wire::Fields;
use crate::{NodeEvent, NodeId, TopicFilter};
use last_words::LastWords;
pub use post::Ports;
use post::Post;
use registry::Registry;
use store::{Shelf, Store};

/// What a broker can be made to hold, in bytes.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The batches that wait for one node.
    pub queue: usize,
    /// The largest value.
    pub largest: usize,
    /// All last values together.
    pub kept: usize,
}

/// For whoever runs a [`Switch`].
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "reports are few, and are taken at each turn")]
pub enum Report {
    /// A node has joined or left.
    Event(NodeEvent),
    /// A node has subscribed to topics that start with this text, or has withdrawn that.
    Wish(bool, String),
    /// A node has met a limit. It is for people to read.
    Trouble(String),
    /// A node on this connection speaks this other version of the protocol. It is not served.
    OtherVersion(ConnId, u8),
}

/// The logic of a broker.
#[derive(Debug)]
pub struct Switch<P> {
    id: u64,
    born: Instant,
    limits: Limits,
    post: Post<P>,
    sessions: HashMap<ConnId, Session>,
    /// What the sessions follow, by the node that is followed.
    followers: BTreeSet<(NodeId, ConnId)>,
    registry: Registry,
    store: Store,
    last_words: LastWords,
    /// The nodes that are still to be told something.
    owed: HashSet<ConnId>,
    /// Those that are to be told how much has been taken from them.
    unacknowledged: HashSet<ConnId>,
    /// Once it drains, the nodes that have yet to move their circuits.
    unmoved: Option<HashSet<ConnId>>,
    /// Room for the seats and items of a share.
    copies: Vec<(usize, usize, usize)>,
    reports: Vec<Report>,
    /// Those that are counted as they happen.
    figures: BrokerFigures,
    /// The last one that was asked for, encoded.
    status: Option<(Instant, Vec<u8>)>,
}

/// One connection that has said hello.
#[derive(Debug, Default)]
struct Session {
    follows: Vec<NodeId>,
    /// The circuits that it publishes on, or has.
    seats: Vec<Circuit>,
    /// The size of its shares and keeps, and how much of that it has been told of.
    taken: u64,
    told: u64,
    shelf: Shelf,
    /// Why it is leaving, once it has said its farewell.
    ending: Option<Reason>,
    /// When it was last reported to be slow.
    reported: Option<Instant>,
}

impl<P: Ports> Switch<P> {
    /// The `id` is random.
    pub fn new(id: u64, limits: Limits, ports: P, now: Instant) -> Self {
        Self {
            id,
            born: now,
            limits,
            post: Post::new(ports, &limits),
            sessions: HashMap::default(),
            followers: BTreeSet::new(),
            registry: Registry::default(),
            store: Store::new(limits.kept),
            last_words: LastWords::default(),
            owed: HashSet::default(),
            unacknowledged: HashSet::default(),
            unmoved: None,
            copies: Vec::new(),
            reports: Vec::new(),
            figures: BrokerFigures::default(),
            status: None,
        }
    }

    /// Its connections.
    pub fn ports(&mut self) -> &mut P {
        &mut self.post.ports
    }

    /// The connections that have said hello.
    pub fn connections(&self) -> impl Iterator<Item = ConnId> {
        self.sessions.keys().copied()
    }

    /// Whether a connection has said hello.
    pub fn has(&self, conn: ConnId) -> bool {
        self.sessions.contains_key(&conn)
    }

    /// Whether a node is registered.
    pub fn has_node(&self, node: NodeId) -> bool {
        self.registry.conn_of(node).is_some()
    }

    /// Takes a message. Its sender is expelled if it breaks the protocol or a limit.
    pub fn on_message(&mut self, conn: ConnId, message: &[u8], now: Instant) {
        let outcome = match Message::parse(message) {
            Ok(parsed) => self.take(conn, parsed, message.len(), now),
            Err(Unread::Malformed) => Err("it has sent a malformed message"),
            Err(Unread::OtherVersion(theirs)) if !self.has(conn) => {
                // The answer shows a node of a later release which version this broker speaks.
                self.put_welcome(conn, now);
                self.reports.push(Report::OtherVersion(conn, theirs));
                Ok(())
            }
            Err(Unread::OtherKind | Unread::OtherVersion(_)) => Ok(()),
        };
        if let Err(why) = outcome {
            self.post.ports.expel(conn, why);
            self.on_disconnect(conn, Reason::Protocol(why.into()), now);
        }
    }

    /// A connection has ended.
    pub fn on_disconnect(&mut self, conn: ConnId, reason: Reason, now: Instant) {
        let parting = if reason == Reason::TimedOut { Parting::Silence } else { Parting::Break };
        let reason = match reason {
            Reason::Closed => Reason::Protocol("its connection has ended with no goodbye".into()),
            other => other,
        };
        self.part(conn, parting, reason, now);
    }

    /// Sends what has gathered. Returns how soon it is due again even if nothing comes.
    pub fn flush(&mut self, now: Instant) -> Option<Duration> {
        for conn in self.unacknowledged.drain() {
            if let Some(session) = self.sessions.get_mut(&conn) {
                session.told = session.taken;
                self.post.put(conn, Message::Taken { bytes: session.taken });
            }
        }
        self.tell(now);
        self.post.flush();
        (!self.owed.is_empty()).then_some(Duration::from_millis(20))
    }

    /// What has happened since the last call.
    pub fn take_reports(&mut self) -> Vec<Report> {
        mem::take(&mut self.reports)
    }

    /// Asks the nodes to move their circuits to other brokers.
    pub fn drain(&mut self) {
        let conns = self.registry.conns();
        conns.iter().for_each(|&conn| self.post.put(conn, Message::Draining));
        self.unmoved = Some(conns.into_iter().collect());
    }

    /// Whether they all have.
    pub fn is_drained(&self) -> bool {
        self.unmoved.as_ref().is_some_and(HashSet::is_empty)
    }

    /// Whether a node other than the gateway subscribes to a topic.
    pub fn is_wanted(&self, topic: &str) -> bool {
        self.registry.is_wanted(topic)
    }

    /// Whether any such node subscribes to anything.
    pub fn has_subscribers(&self) -> bool {
        self.registry.wishes > 0
    }

    /// The most last values that a publisher of this topic keeps, or has left behind.
    pub fn keep_last(&self, topic: &str) -> usize {
        self.registry.keep_last(topic).max(self.store.keep_last(topic)) as usize
    }

    /// Tells the publishers of the topics with this prefix how many plain subscribers they have here.
    pub fn recount(&mut self, prefix: &str) {
        for (conn, topic) in self.registry.offers_for(&TopicFilter::prefix(prefix)) {
            self.tell_crowd(conn, &topic);
        }
    }

    fn take(
        &mut self,
        conn: ConnId,
        message: Message<'_>,
        len: usize,
        now: Instant,
    ) -> Result<(), &'static str> {
        if message == Message::Hello {
            return self.welcome(conn, now);
        }
        let Some(session) = self.sessions.get_mut(&conn) else { return Ok(()) };
        if matches!(message, Message::Share { .. } | Message::Keep(_)) {
            session.taken += len as u64;
            if session.taken - session.told >= TAKEN_STEP {
                self.unacknowledged.insert(conn);
            }
        }
        match (message, self.registry.node_at(conn)) {
            (Message::Follow { nodes }, None) => {
                let mut fields = Fields(nodes);
                session.follows.iter().for_each(|&node| _ = self.followers.remove(&(node, conn)));
                session.follows = std::iter::from_fn(|| fields.node()).take(MAX_CLIENTS).collect();
                self.followers.extend(session.follows.iter().map(|&node| (node, conn)));
            }
            (Message::Register(register), _) => return self.register(conn, register, now),
            (Message::Seat { seat, circuit }, _) => {
                if seat as usize == session.seats.len() && session.seats.len() < MAX_CLIENTS {
                    session.seats.push(circuit);
                }
                *session.seats.get_mut(seat as usize).ok_or("it has named a seat out of turn")? =
                    circuit;
            }
            (Message::Share { head, groups }, Some(node)) => {
                return self
                    .share((conn, node), head, groups, now)
                    .ok_or("it has sent a malformed share");
            }
            (Message::Ask { circuit, request }, Some(node)) => {
                self.ask((conn, node), circuit, request);
            }
            (Message::HangUp { circuit, to_publisher }, Some(node)) => {
                self.hang_up((conn, node), circuit, to_publisher);
            }
            (Message::Fetch { serial, filters }, Some(_)) => {
                return self
                    .fetch(conn, serial, filters, now)
                    .ok_or("it has sent malformed filters");
            }
            (Message::Taken { bytes }, _) => {
                let node = self.registry.nodes.get_mut(&conn);
                node.into_iter().for_each(|it| it.owed.kept_taken = bytes.min(it.owed.kept_sent));
            }
            (Message::Farewell { farewell, ends, .. }, Some(_))
                if session.ending.replace(farewell.reason()).is_none() =>
            {
                return self
                    .on_farewell(conn, farewell, ends, now)
                    .ok_or("its farewell is malformed");
            }
            (Message::Keep(keep), Some(node)) => {
                let has_overflowed = self.store.keep(&mut session.shelf, node, keep, now);
                if has_overflowed {
                    let node = self.registry.describe(conn);
                    self.reports.push(Report::Trouble(format!(
                        "{node} has more last values than there is room for, so some will not outlive it"
                    )));
                }
            }
            (Message::Inquire { node: other }, Some(node)) => {
                _ = self.inquire((conn, node), other, now)
            }
            (Message::Status { node: asker, status }, Some(node)) => {
                _ = self.pass_status((conn, node), asker, status)
            }
            (Message::Draining, _) => self.unmoved.iter_mut().for_each(|all| _ = all.remove(&conn)),
            (Message::Leave, _) => {
                let reason = session.ending.take().unwrap_or(Reason::Closed);
                self.part(conn, Parting::Goodbye, reason, now);
                self.post.put(conn, Message::Leave);
            }
            _ => {}
        }
        Ok(())
    }

    fn welcome(&mut self, conn: ConnId, now: Instant) -> Result<(), &'static str> {
        if self.sessions.len() >= MAX_CLIENTS {
            return Err("the broker has as many nodes as it can take");
        }
        self.sessions.entry(conn).or_default();
        self.put_welcome(conn, now);
        Ok(())
    }

    fn put_welcome(&mut self, conn: ConnId, now: Instant) {
        let (broker, largest) = (self.id, self.limits.largest as u32);
        self.post.put(conn, Message::Welcome { broker, largest, age: now - self.born });
    }

    /// Whether it holds nothing of any node, other than the values that they have left.
    pub fn is_vacant(&self) -> bool {
        self.sessions.is_empty()
            && self.followers.is_empty()
            && self.owed.is_empty()
            && self.unmoved.iter().all(HashSet::is_empty)
            && self.registry.is_empty()
            && self.store.has_only_legacies()
    }
}
