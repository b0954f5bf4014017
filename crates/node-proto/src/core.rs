//! A node without its publisher and its discovery, and what joins the three.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use fanwire_core::{Endpoint, Error};

use crate::closing::{Lingering, POLL_INTERVAL};
use crate::delivery::Reader;
use crate::discovery::{Change, Hint, Member, Record};
use crate::first_contact::FirstContact;
use crate::mesh::{Dialling, Serving};
use crate::protocol::relay::Message;
use crate::protocol::request::Request;
use crate::protocol::{Batch, ConnId, ParseError};
use crate::publisher::Input;
use crate::relay::Client;
use crate::status::{NodeFigures, NodeStatus};
use crate::subscriber::Subscriber;
use crate::{
    Config, Farewells, Link, NodeId, NodeStats, Output, Publisher, QueueConfig, Role, TopicFilter,
    Wire,
};

const REPORT_PERIOD: Duration = Duration::from_secs(1);
/// How long the brokers get to confirm a goodbye, and with it the last values.
const PARTING: Duration = Duration::from_secs(1);
/// After a record, the next waits this long for each of its entries. So a program that registers many
/// topics in a row spends a tenth of its time on records at most.
const PAUSE_PER_ENTRY: Duration = Duration::from_micros(2);
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);

/// The logic of a node.
///
/// After anything has happened, and at each [deadline](Self::deadline), a driver calls [`Self::turn`] and
/// carries out [the outputs](Self::poll_output). If the core then [needs its publisher](Self::needs_publisher),
/// the driver calls [`Self::serve`] and starts over.
#[derive(Debug)]
pub struct Core {
    id: NodeId,
    config: Config,
    created: Instant,
    subscriber: Subscriber,
    topology: Topology,
    /// What waits for the publisher, and for the driver.
    inputs: Vec<Input>,
    outputs: VecDeque<Output>,
    announcing: Announcing,
    contact: FirstContact,
    life: Life,
    has_failed: bool,
    /// When the subscriber, the publisher and the reports are next due.
    next_turn: Option<Instant>,
    next_tick: Instant,
    next_report: Instant,
    bad_messages: u64,
}

#[derive(Debug)]
enum Topology {
    Mesh(Dialling, Serving),
    Brokers(Box<Client>),
}

/// What goes into the node's record, and when that is next made.
#[derive(Debug)]
struct Announcing {
    addresses: Vec<SocketAddr>,
    /// The brokers are to name all members.
    watches: bool,
    /// The versions of the offers and of the filters in the last record.
    versions: (u64, u64),
    is_stale: bool,
    not_before: Instant,
}

#[derive(Debug)]
enum Life {
    Open,
    /// With the time at which it is next looked at.
    Lingering(Lingering, Instant),
    /// The brokers have until then to confirm its goodbye.
    Departure(NodeStats, Instant),
    Closed,
}

impl Core {
    /// The `waker` is woken when a turn is due because of what the program's readers have done.
    pub fn new(id: NodeId, config: &Config, waker: Waker, now: Instant) -> Self {
        let topology = match config.uses_brokers {
            true => Topology::Brokers(Box::new(Client::new(id, config))),
            false => Topology::Mesh(Dialling::new(id), Serving::default()),
        };
        let (addresses, versions) = Default::default();
        Self {
            id,
            config: config.clone(),
            created: now,
            subscriber: Subscriber::new(id, config, waker, now),
            topology,
            inputs: Vec::new(),
            outputs: VecDeque::new(),
            announcing: Announcing {
                addresses,
                watches: false,
                versions,
                is_stale: true,
                not_before: now,
            },
            contact: FirstContact::new(config, now),
            life: Life::Open,
            has_failed: false,
            next_turn: None,
            next_tick: now,
            next_report: now,
            bad_messages: 0,
        }
    }

    /// Subscribes to a topic or a prefix. The publisher must have been flushed, so that what the node itself
    /// has published so far is from before the subscription.
    pub fn subscribe(&mut self, filter: &TopicFilter, now: Instant) -> Result<(), Error> {
        self.check_open()?;
        self.subscriber.subscribe(filter, now)
    }

    /// Like [`Self::subscribe`], with a queue of its own and for as long as that has its reader.
    pub fn add_queue(
        &mut self,
        filter: &TopicFilter,
        config: QueueConfig,
        now: Instant,
    ) -> Result<Reader, Error> {
        self.check_open()?;
        self.subscriber.add_queue(filter, config, now)
    }

    /// The settings that queues have unless they bring their own.
    pub fn queue_config(&self) -> QueueConfig {
        self.config.queue
    }

    /// Withdraws a subscription, and closes its queues.
    pub fn unsubscribe(&mut self, filter: &TopicFilter) -> Result<(), Error> {
        self.check_open()?;
        self.subscriber.unsubscribe(filter)
    }

    /// A reader for the topics that have no queue of their own.
    pub fn general_reader(&self) -> Reader {
        self.subscriber.general_reader()
    }

    /// A topic has been registered or unregistered.
    pub fn on_offers_changed(&mut self) {
        self.announcing.is_stale = true;
    }

    /// Says where the node listens.
    pub fn set_addresses(&mut self, addresses: Vec<SocketAddr>, now: Instant) {
        if let Topology::Mesh(dialling, _) = &mut self.topology
            && self.announcing.addresses.iter().any(|old| !addresses.contains(old))
        {
            dialling.on_address_lost(now);
        }
        (self.announcing.addresses, self.announcing.is_stale) = (addresses, true);
    }

    /// Has the brokers name all members from now on, and not only those that the node has topics with.
    /// Returns whether that is new.
    pub fn watch(&mut self) -> bool {
        let is_new =
            self.config.uses_brokers && !std::mem::replace(&mut self.announcing.watches, true);
        self.announcing.is_stale |= is_new;
        is_new && matches!(self.life, Life::Open)
    }

    /// Whether every broker that is connected has named all members.
    pub fn knows_all(&self) -> bool {
        matches!(&self.topology, Topology::Brokers(client) if client.knows_all())
    }

    /// Whether the node has met the publishers of its subscriptions, and their kept values are in its queues.
    /// For a while after each call those do not wait for the program to read, and a turn is due.
    pub fn has_snapshot(&mut self, now: Instant) -> Result<bool, Error> {
        self.check_open()?;
        self.subscriber.on_awaited(now);
        let is_announced = self.announcing.versions.1 == self.subscriber.version();
        Ok(match &self.topology {
            Topology::Mesh(dialling, _) => {
                is_announced && dialling.has_snapshot(&mut self.subscriber)
            }
            Topology::Brokers(client) => {
                is_announced && client.has_snapshot(&mut self.subscriber, now)
            }
        })
    }

    /// Asks the brokers and their members for their status.
    pub fn inquire(&mut self) {
        if let Topology::Brokers(client) = &mut self.topology {
            client.inquire();
        }
    }

    /// Takes discovery's news. A member `is_local` if it can be reached through shared memory.
    pub fn on_change(&mut self, change: Change, is_local: bool, now: Instant) {
        let Topology::Mesh(dialling, serving) = &mut self.topology else { return };
        match change {
            Change::Absent(node, _) => {
                serving.expel(node, "its node has left the cluster", &mut self.outputs)
            }
            Change::Doubted(node) => {
                let heard = dialling.heard(node).max(serving.heard(node));
                self.outputs.extend(heard.map(|then| Output::Hint(Hint::Heard(node, then))));
            }
            Change::Greeted => self.contact.on_step(now),
            Change::Settled => self.contact.on_settled(),
            Change::Present(Member { id, .. }) if id != self.id => self.contact.on_made(now),
            _ => {}
        }
        self.inputs.extend(Input::of(&change));
        dialling.on_change(change, is_local, &mut self.subscriber, &mut self.outputs, now);
    }

    /// A connection to a publisher or a broker has been made.
    pub fn on_connect(&mut self, conn: ConnId, endpoint: &Endpoint, now: Instant) {
        match &mut self.topology {
            Topology::Mesh(dialling, _) => {
                dialling.on_connect(conn, endpoint, &mut self.subscriber, now)
            }
            Topology::Brokers(client) => {
                self.contact.on_step(now);
                client.on_connect(conn, now)
            }
        }
    }

    /// A connection has ended, and all its messages have been given to [`Self::on_message`].
    pub fn on_disconnect(&mut self, link: Link, now: Instant) {
        match (&mut self.topology, link) {
            (Topology::Mesh(dialling, _), Link::Dialled(conn)) => {
                dialling.on_disconnect(conn, &mut self.subscriber, now)
            }
            (Topology::Mesh(_, serving), Link::Accepted(conn)) => {
                self.inputs.extend(serving.on_disconnect(conn))
            }
            (Topology::Brokers(client), Link::Dialled(conn)) => {
                client.on_disconnect(conn, &mut self.subscriber, now)
            }
            (Topology::Brokers(_), Link::Accepted(_)) => {}
        }
    }

    /// Takes a message from a connection or a group. It must not have been sent after `now`.
    pub fn on_message(&mut self, link: Link, message: &[u8], now: Instant) {
        let is_sound = match link {
            Link::Dialled(conn) => self.on_dialled(conn, message, now),
            Link::Accepted(conn) => self.on_accepted(conn, message, now),
        };
        self.bad_messages += u64::from(!is_sound);
    }

    /// Does what is due for the node as a subscriber, and wakes the readers that have something new.
    pub fn turn(&mut self, now: Instant) {
        self.subscriber.sweep();
        self.announcing.is_stale |= self.announcing.versions.1 != self.subscriber.version();
        self.next_turn = match &mut self.topology {
            Topology::Mesh(dialling, _) => {
                dialling.turn(&mut self.subscriber, &mut self.outputs, now)
            }
            Topology::Brokers(client) => {
                let next = client.turn(&mut self.subscriber, now);
                client.drain(&mut self.outputs, &mut self.inputs);
                next
            }
        };
        self.subscriber.wake_readers();
        if let (Life::Departure(stats, until), Topology::Brokers(client)) =
            (&self.life, &self.topology)
            && (client.has_left() || now >= *until)
        {
            self.finish(stats.clone(), Farewells::default());
        }
    }

    /// The next thing for the driver to do.
    pub fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    /// Whether [`Self::serve`] is due.
    pub fn needs_publisher(&self, now: Instant) -> bool {
        let has_moved = matches!(&self.topology, Topology::Brokers(client) if client.has_moved());
        self.next_serve().is_some_and(|next| has_moved || !self.inputs.is_empty() || now >= next)
    }

    /// Gives the publisher what has come for it, and does all else that involves it.
    pub fn serve(&mut self, publisher: &mut Publisher<impl Wire>, now: Instant) {
        publisher.handle(self.inputs.drain(..), now);
        if let Topology::Brokers(client) = &mut self.topology
            && client.has_moved()
        {
            publisher.flush(now);
            client.confirm_moves();
        }
        if now >= self.next_tick {
            self.next_tick = publisher.tick(now);
        }
        if now >= self.next_report {
            self.next_report = now + REPORT_PERIOD;
            self.outputs.extend(publisher.report_losses().into_iter().map(Output::Event));
            self.outputs.extend(publisher.report_groups(now).into_iter().map(Output::Event));
            let stalled = publisher.stalled(now).into_iter().filter(|&node| node != self.id);
            self.outputs.extend(stalled.map(|node| Output::Hint(Hint::Stalled(node))));
            self.subscriber.tidy(now);
            if self.config.role == Role::Impatient {
                self.subscriber.pass_over_slow_readers();
            }
        }
        self.announcing.is_stale |= self.announcing.versions.0 != publisher.offers_version();
        if self.announcing.is_stale && now >= self.announcing.not_before {
            self.announce(publisher, now);
        }
        self.deliver(publisher, now);
    }

    /// When a turn is due even if nothing happens.
    pub fn deadline(&self) -> Option<Instant> {
        let departure = if let Life::Departure(_, until) = self.life { Some(until) } else { None };
        self.next_turn.into_iter().chain(self.next_serve()).chain(departure).min()
    }

    /// Starts closing, which ends with [`Output::Closed`].
    pub fn close(&mut self, publisher: &mut Publisher<impl Wire>, now: Instant) {
        if let Life::Open = self.life {
            publisher.begin_close(now);
            self.subscriber.drain_own();
            self.life = Life::Lingering(Lingering::new(self.created, &self.config, now), now);
        }
    }

    /// Has the node's farewell say that its program has failed.
    pub fn mark_failed(&mut self) {
        self.has_failed = true;
    }

    /// Ends every queue once it has been read. This is for a driver that cannot go on.
    pub fn abort(&mut self) {
        self.life = Life::Closed;
        self.subscriber.close();
    }

    /// This node, as the others are to know it.
    pub fn own(&self, publisher: &Publisher<impl Wire>) -> Member {
        let addresses = self.announcing.addresses.clone();
        Member { addresses, ..Member::unplaced(self.id, Arc::new(self.record(publisher))) }
    }

    /// The counters, apart from discovery's.
    pub fn stats(&self, publisher: &mut Publisher<impl Wire>, now: Instant) -> NodeStats {
        let mut stats = NodeStats { bad_messages: self.bad_messages, ..NodeStats::default() };
        self.subscriber.count(&mut stats);
        publisher.count(&mut stats, now);
        stats
    }

    /// The counters, and what watchers are told. The figures of multicast are left to the driver.
    pub fn status(
        &self,
        publisher: &mut Publisher<impl Wire>,
        now: Instant,
    ) -> (NodeStats, NodeStatus) {
        let stats = self.stats(publisher, now);
        let NodeStats {
            published,
            transmitted,
            unconfirmed,
            overrun,
            stranded,
            received,
            lost,
            ..
        } = stats;
        let figures = NodeFigures {
            published,
            transmitted,
            unconfirmed,
            overrun,
            stranded,
            received,
            lost,
            ..NodeFigures::default()
        };
        let mut status = NodeStatus { age: now - self.created, figures, ..NodeStatus::default() };
        self.subscriber.describe(&mut status.figures);
        publisher.describe(&mut status, now);
        (stats, status)
    }

    fn check_open(&self) -> Result<(), Error> {
        if let Life::Open = self.life { Ok(()) } else { Err(Error::Closed) }
    }

    /// Returns whether the message was well-formed.
    fn on_dialled(&mut self, conn: ConnId, message: &[u8], now: Instant) -> bool {
        match (Batch::parse(message), &mut self.topology) {
            (Ok(batch), _) if batch.group.is_some() => self.subscriber.handle(batch, now),
            (Ok(batch), Topology::Mesh(dialling, _)) => {
                !dialling.admits(conn, &batch, now) || self.subscriber.handle(batch, now)
            }
            (Err(unread), Topology::Mesh(..)) => unread != ParseError::Malformed,
            (_, Topology::Brokers(client)) => {
                let is_sound = client.on_message(conn, message, &mut self.subscriber, now);
                if client.is_isolated() {
                    self.contact.on_step(now)
                } else {
                    self.contact.on_made(now)
                }
                is_sound
            }
        }
    }

    /// Returns whether the message was well-formed.
    fn on_accepted(&mut self, conn: ConnId, message: &[u8], now: Instant) -> bool {
        let Topology::Mesh(_, serving) = &mut self.topology else { return true };
        match Request::parse(message) {
            Ok(request) => self.inputs.extend(serving.on_request(
                self.id,
                conn,
                request,
                &mut self.outputs,
                now,
            )),
            Err(ParseError::Malformed) => return false,
            Err(_) if matches!(Message::parse(message), Ok(Message::Inquire { .. })) => {
                self.outputs.push_back(Output::Inquiry(Link::Accepted(conn), self.id));
            }
            Err(_) => {}
        }
        true
    }

    fn next_serve(&self) -> Option<Instant> {
        let closing = match self.life {
            Life::Open => None,
            Life::Lingering(_, next) => Some(next),
            Life::Departure(..) | Life::Closed => return None,
        };
        let record = self.announcing.is_stale.then_some(self.announcing.not_before);
        [self.next_tick, self.next_report].into_iter().chain(record).chain(closing).min()
    }

    fn record(&self, publisher: &Publisher<impl Wire>) -> Record {
        Record {
            name: self.config.name.clone(),
            addresses: self.announcing.addresses.clone(),
            subscribed: self.subscriber.filters(),
            filters_version: self.subscriber.version(),
            ..publisher.record()
        }
    }

    fn announce(&mut self, publisher: &Publisher<impl Wire>, now: Instant) {
        let record = self.record(publisher);
        let entries = record.published.len() + record.subscribed.len() + record.ended.len();
        self.announcing.not_before = now + SHORTEST_PAUSE.max(PAUSE_PER_ENTRY * entries as u32);
        self.announcing.versions = (publisher.offers_version(), record.filters_version);
        self.announcing.is_stale = false;
        if let Topology::Brokers(client) = &mut self.topology {
            return client.set_record(record, self.announcing.watches);
        }
        let record = Arc::new(record);
        self.outputs.push_back(Output::Hint(Hint::Record(Arc::clone(&record))));
        // A node gets its own topics like those of any member.
        self.on_change(Change::Present(Member::unplaced(self.id, record)), true, now);
    }

    /// While the node is closing, sees whether it has waited enough.
    fn deliver(&mut self, publisher: &mut Publisher<impl Wire>, now: Instant) {
        if !matches!(self.life, Life::Lingering(..)) {
            return;
        }
        let stats = self.stats(publisher, now);
        let is_alone =
            matches!(&self.topology, Topology::Mesh(dialling, _) if !dialling.has_other_members());
        let Life::Lingering(lingering, next) = &mut self.life else { return };
        *next = now + POLL_INTERVAL;
        if !lingering.is_over(&stats, publisher.delivery_state(), &self.contact, is_alone, now) {
            return;
        }
        let farewells = publisher.say_farewell(self.has_failed);
        let Topology::Brokers(client) = &mut self.topology else {
            return self.finish(stats, farewells);
        };
        client.leave(&farewells);
        self.life =
            Life::Departure(stats, now + self.config.linger.map_or(PARTING, |it| it.min(PARTING)));
    }

    fn finish(&mut self, stats: NodeStats, farewells: Farewells) {
        self.abort();
        self.outputs.push_back(Output::Closed(stats, farewells));
    }
}
