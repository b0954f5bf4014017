//! The part of a node that joins its subscriber, its connections, its publisher and discovery.

use std::collections::{BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fanwire_core::{Endpoint, Error};

use crate::absence::{Absence, Absences};
use crate::announcer::Announcer;
use crate::bus::{Bus, BusDriver, Unfinished};
use crate::closing::{Finishing, Lingering, POLL_INTERVAL};
use crate::delivery::Reader;
use crate::discovery::{Change, Hint, Member, Record};
use crate::ebb::Ebb;
use crate::first_contact::FirstContact;
use crate::protocol::{Batch, ConnId, ParseError};
use crate::publisher::{DeliveryState, Input};
use crate::status::{NodeFigures, NodeStatus};
use crate::subscriber::Subscriber;
use crate::topic::is_reserved;
use crate::topology::Topology;
use crate::{
    Config, ConnKey, Farewells, NodeId, NodeStats, Output, Publisher, QueueConfig, Role,
    TopicFilter, Transport,
};

/// Losses and stalls are reported, and spare memory is released, this often.
const REPORT_PERIOD: Duration = Duration::from_secs(1);
/// The brokers have this long to confirm a goodbye, which also confirms the last values.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(1);

/// The logic of a node, apart from publishing and discovery.
///
/// After any event, and at each [deadline](Self::deadline), a driver calls [`Self::turn`] and
/// carries out [the outputs](Self::poll_output). If the core then [needs its
/// publisher](Self::needs_publisher), the driver calls [`Self::serve`] and starts over.
#[derive(Debug)]
pub struct Core {
    id: NodeId,
    config: Config,
    created: Instant,
    subscriber: Subscriber,
    topology: Topology,
    bus: BusDriver,
    /// The inputs that wait for the publisher.
    inputs: Vec<Input>,
    /// The outputs that wait for the driver.
    outputs: VecDeque<Output>,
    announcer: Announcer,
    contact: FirstContact,
    absences: Absences,
    ebb: Ebb,
    state: State,
    has_failed: bool,
    /// When the subscriber or the connections next need a turn.
    next_turn: Option<Instant>,
    /// When the publisher's periodic work is next due.
    next_tick: Instant,
    next_report: Instant,
    bad_messages: u64,
}

/// A node goes through these states in order. One in the mesh skips `Leaving`.
#[derive(Debug)]
enum State {
    Open,
    /// The node is closing. It takes no new requests or jobs, and stays open for those that it has begun.
    Finishing {
        finishing: Finishing,
        next_check: Instant,
    },
    /// The node is closing, and waits for its subscribers to confirm its messages.
    Lingering {
        lingering: Lingering,
        next_check: Instant,
    },
    /// The node has said goodbye, and waits for its brokers to confirm that.
    Leaving {
        stats: NodeStats,
        deadline: Instant,
    },
    Closed,
}

impl Core {
    /// Makes a core with no subscriptions. The `waker` is woken when the program's readers have
    /// done something that needs a turn.
    pub fn new(id: NodeId, config: &Config, waker: Waker, now: Instant) -> Self {
        Self {
            id,
            config: config.clone(),
            created: now,
            bus: BusDriver::new(id, config, waker.clone(), now),
            subscriber: Subscriber::new(id, config, waker, now),
            topology: Topology::new(id, config, now),
            inputs: Vec::new(),
            outputs: VecDeque::new(),
            announcer: Announcer::new(now),
            contact: FirstContact::new(config, now),
            absences: Absences::new(config, now),
            ebb: Ebb::new(now),
            state: State::Open,
            has_failed: false,
            next_turn: None,
            next_tick: now,
            next_report: now,
            bad_messages: 0,
        }
    }

    /// Subscribes to a topic or a prefix. Flush the publisher first, so that the node's own earlier
    /// messages count as older than the subscription.
    pub fn subscribe(&mut self, filter: &TopicFilter, now: Instant) -> Result<(), Error> {
        self.check_open()?;
        self.subscriber.subscribe(filter, now)
    }

    /// Like [`Self::subscribe`], but the subscription gets a queue of its own, and lasts until the
    /// returned reader is dropped.
    pub fn add_queue(
        &mut self,
        filter: &TopicFilter,
        config: QueueConfig,
        now: Instant,
    ) -> Result<Reader, Error> {
        self.check_open()?;
        self.subscriber.add_queue(filter, config, now)
    }

    /// Returns the node's requests, servers and workers.
    pub fn bus(&self) -> &Arc<Bus> {
        &self.bus.bus
    }

    /// Returns the subscriber, for a receiver that catches up.
    pub(crate) fn subscriber(&mut self) -> Result<&mut Subscriber, Error> {
        self.check_open()?;
        Ok(&mut self.subscriber)
    }

    pub(crate) fn identity(&self) -> (NodeId, &Config) {
        (self.id, &self.config)
    }

    /// Returns the node's default settings for receive queues.
    pub fn queue_config(&self) -> QueueConfig {
        self.config.queue
    }

    /// Withdraws a subscription, and closes its queues.
    pub fn unsubscribe(&mut self, filter: &TopicFilter) -> Result<(), Error> {
        self.check_open()?;
        self.subscriber.unsubscribe(filter)
    }

    /// Returns a reader for the topics that have no queue of their own.
    pub fn general_reader(&self) -> Reader {
        self.subscriber.general_reader()
    }

    /// Notes that the publisher has registered or unregistered a topic.
    pub fn on_offers_changed(&mut self) {
        self.announcer.mark_stale();
    }

    /// Sets the addresses that the node listens on.
    pub fn set_addresses(&mut self, addresses: Vec<SocketAddr>, now: Instant) {
        if let Topology::Mesh(mesh) = &mut self.topology
            && self.announcer.addresses.iter().any(|old| !addresses.contains(old))
        {
            mesh.dialling.on_address_lost(now);
        }
        self.announcer.addresses = addresses;
        self.announcer.mark_stale();
    }

    /// Asks the brokers to name all members from now on, and not only those that the node shares
    /// topics with. Returns whether the brokers are going to be asked because of this call.
    pub fn watch(&mut self) -> bool {
        if !self.config.uses_brokers || self.announcer.watches {
            return false;
        }
        self.announcer.watches = true;
        self.announcer.mark_stale();
        matches!(self.state, State::Open)
    }

    /// Whether every connected broker has named all members.
    pub fn knows_all(&self) -> bool {
        matches!(&self.topology, Topology::Brokers(client) if client.knows_all())
    }

    /// Whether the node has met the publishers of its subscriptions, and their kept values are in
    /// its queues.
    ///
    /// For a while after each call, kept values are fetched without waiting for the program to
    /// read. A turn is due after the call.
    pub fn has_snapshot(&mut self, now: Instant) -> Result<bool, Error> {
        self.check_open()?;
        self.subscriber.on_awaited(now);
        Ok(self.announcer.has_announced_filters(self.subscriber.version())
            && self.topology.has_snapshot(&mut self.subscriber, now))
    }

    /// Asks the brokers and their members for their status.
    pub fn inquire(&mut self) {
        if let Topology::Brokers(client) = &mut self.topology {
            client.inquire();
        }
    }

    /// Asks the brokers, as [witnesses](crate::witness), about the last `span`, of which the node was `away` for a part.
    /// Returns those that it has asked.
    pub fn question_brokers(&mut self, span: Duration, away: Duration) -> BTreeSet<NodeId> {
        match &mut self.topology {
            Topology::Brokers(client) => client.question(span, away),
            Topology::Mesh(_) => BTreeSet::new(),
        }
    }

    /// Returns when a recorder's node may have missed a publisher, if it may have since the last call.
    pub fn take_absence(&mut self) -> Option<Absence> {
        self.absences.untaken.take()
    }

    /// Whether the node has had the time to hear of all members that its filters concern.
    pub fn is_informed(&self, now: Instant) -> bool {
        match &self.topology {
            Topology::Mesh(mesh) => mesh.dialling.is_settled,
            Topology::Brokers(client) => {
                self.announcer.has_announced_filters(self.subscriber.version())
                    && client.is_informed(now)
            }
        }
    }

    /// Acts on a change that discovery has reported. A member `is_local` if shared memory reaches
    /// it.
    pub fn on_change(&mut self, change: Change, is_local: bool, now: Instant) {
        let Topology::Mesh(mesh) = &mut self.topology else { return };
        match change {
            Change::Greeted => self.contact.on_step(now),
            Change::Settled => self.contact.on_settled(),
            Change::Present(Member { id, .. }) if id != self.id => self.contact.on_made(now),
            _ => {}
        }
        self.absences.on_change(&change, now);
        self.inputs.extend(Input::of(&change));
        mesh.on_change(change, is_local, &mut self.subscriber, &mut self.outputs, now);
    }

    /// Gives each subscription and worker an open gap, because the host has been suspended. The node's clock has stood still, so it cannot
    /// tell which of the publishers that have left were running after it had subscribed.
    pub fn on_suspension(&mut self, now: Instant) {
        let mut filters = self.subscriber.filters();
        filters.retain(|filter| !is_reserved(filter.as_str()));
        filters.extend(self.bus.workers.iter().map(|worker| worker.filter.clone()));
        filters.sort();
        filters.dedup();
        self.subscriber.report_unknown_loss(NodeId::UNKNOWN, filters, now);
    }

    /// Notes that a connection to a publisher or a broker has been made.
    pub fn on_connect(&mut self, conn: ConnId, endpoint: &Endpoint, now: Instant) {
        if self.config.uses_brokers {
            self.contact.on_step(now);
        }
        self.topology.on_connect(conn, endpoint, &mut self.subscriber, now);
    }

    /// Notes that a connection has ended. All its messages must have been given to
    /// [`Self::on_message`].
    pub fn on_disconnect(&mut self, conn_key: ConnKey, now: Instant) {
        self.inputs.extend(self.topology.on_disconnect(conn_key, &mut self.subscriber, now));
    }

    /// Handles a message from a connection or a multicast group. The message must not have been
    /// sent after `now`.
    pub fn on_message(&mut self, conn_key: ConnKey, message: &[u8], now: Instant) {
        if let ConnKey::Accepted(_) = conn_key {
            self.check_stall(now);
        }
        let is_well_formed = match (conn_key, &mut self.topology) {
            (ConnKey::Dialled(conn), _) => self.on_dialled(conn, message, None, now),
            (ConnKey::Accepted(conn), Topology::Mesh(mesh)) => {
                mesh.on_accepted(conn, message, &mut self.inputs, &mut self.outputs, now)
            }
            (ConnKey::Accepted(_), Topology::Brokers(_)) => true,
        };
        self.bad_messages += u64::from(!is_well_formed);
    }

    /// Like [`Self::on_message`] for a connection that this node has dialled. A large value in the message may keep
    /// its buffer alive, instead of being copied.
    pub fn on_shared_message(&mut self, conn: ConnId, message: &Bytes, now: Instant) {
        let is_well_formed = self.on_dialled(conn, message, Some(message), now);
        self.bad_messages += u64::from(!is_well_formed);
    }

    /// Does the work that is due for the subscriber and the connections, and wakes the readers that
    /// have new deliveries.
    pub fn turn(&mut self, now: Instant) {
        self.check_stall(now);
        self.subscriber.sweep();
        self.announcer.check_filters(self.subscriber.version());
        self.next_turn =
            self.topology.turn(&mut self.subscriber, &mut self.outputs, &mut self.inputs, now);
        if let Topology::Brokers(client) = &self.topology {
            self.absences.on_brokers(!client.is_isolated(), now);
        }
        self.subscriber.wake_readers();
        let unseen = std::mem::take(&mut self.subscriber.unseen);
        if self.bus.is_in_use() {
            self.bus.turn(self.is_informed(now), &unseen, now);
        }
        if let State::Leaving { stats, deadline } = &self.state
            && let Topology::Brokers(client) = &self.topology
            && (client.has_left() || now >= *deadline)
        {
            self.finish(stats.clone(), Farewells::default());
        }
    }

    /// Returns the next thing that the driver must do.
    pub fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    /// Whether [`Self::serve`] is due.
    pub fn needs_publisher(&self, now: Instant) -> bool {
        let has_moved = matches!(&self.topology, Topology::Brokers(client) if client.has_moved());
        self.next_serve().is_some_and(|next| has_moved || !self.inputs.is_empty() || now >= next)
    }

    /// Gives the publisher its inputs, and does all other work that needs the publisher.
    pub fn serve(&mut self, publisher: &mut Publisher<impl Transport>, now: Instant) {
        self.outputs.extend(
            self.bus.on_inputs(&self.inputs, publisher, now).into_iter().map(Output::Event),
        );
        publisher.handle(self.inputs.drain(..), now);
        if self.bus.is_in_use() && self.bus.serve(&mut self.subscriber, publisher, now) {
            self.announcer.mark_stale();
        }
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
            self.report(publisher, now);
        }
        self.announcer.check_offers(publisher.offers_version());
        if self.announcer.deadline().is_some_and(|due| now >= due) {
            self.announce(publisher, now);
        }
        self.check_work(publisher, now);
        self.check_linger(publisher, now);
    }

    /// Returns when a turn is due even if nothing happens.
    pub fn deadline(&self) -> Option<Instant> {
        let of_state = match self.state {
            State::Open => self.absences.deadline(),
            State::Leaving { deadline, .. } => Some(deadline),
            _ => None,
        };
        [self.next_turn, self.next_serve(), of_state].into_iter().flatten().min()
    }

    /// Starts closing the node. The last output will be [`Output::Closed`].
    pub fn close(&mut self, publisher: &mut Publisher<impl Transport>, now: Instant) {
        if let State::Open = self.state {
            self.bus.begin_finishing(now);
            let finishing = Finishing::new(&self.config, now);
            self.state = State::Finishing { finishing, next_check: now };
            self.check_work(publisher, now);
        }
    }

    /// Like [`Self::close`], but it does not wait for the requests and jobs that have been begun.
    pub fn close_at_once(&mut self, publisher: &mut Publisher<impl Transport>, now: Instant) {
        if let State::Open | State::Finishing { .. } = self.state {
            publisher.begin_close(now);
            self.bus.close(now);
            self.subscriber.drain_own();
            let lingering = Lingering::new(self.created, &self.config, now);
            self.state = State::Lingering { lingering, next_check: now };
        }
    }

    /// Makes the node's farewell say that its program has failed.
    pub fn mark_failed(&mut self) {
        self.has_failed = true;
    }

    /// Closes the node at once, for a driver that cannot go on. What is in the queues can still be
    /// read.
    pub fn abort(&mut self) {
        self.state = State::Closed;
        self.bus.abort(self.created);
        self.subscriber.close();
    }

    /// Returns this node as the other nodes see it.
    pub fn own(&self, publisher: &Publisher<impl Transport>) -> Member {
        let addresses = self.announcer.addresses.clone();
        Member { addresses, ..Member::without_address(self.id, Arc::new(self.record(publisher))) }
    }

    /// Returns the node's counters, apart from those of discovery.
    pub fn stats(&self, publisher: &mut Publisher<impl Transport>, now: Instant) -> NodeStats {
        self.count(publisher, now).0
    }

    /// Returns the node's counters, and the status that watchers get. The driver adds the figures
    /// of multicast.
    pub fn status(
        &self,
        publisher: &mut Publisher<impl Transport>,
        now: Instant,
    ) -> (NodeStats, NodeStatus) {
        let stats = self.stats(publisher, now);
        let figures = NodeFigures::from_stats(&stats);
        let mut status = NodeStatus { age: now - self.created, figures, ..NodeStatus::default() };
        self.subscriber.describe(&mut status.figures);
        publisher.describe(&mut status, now);
        (stats, status)
    }

    fn count(
        &self,
        publisher: &mut Publisher<impl Transport>,
        now: Instant,
    ) -> (NodeStats, Unfinished) {
        let mut stats = NodeStats { bad_messages: self.bad_messages, ..NodeStats::default() };
        self.subscriber.count(&mut stats);
        publisher.count(&mut stats, now);
        let unfinished = self.bus.count(&mut stats, publisher, now);
        (stats, unfinished)
    }

    /// A node that has not been running cannot vouch for that time.
    fn check_stall(&mut self, now: Instant) {
        if self.absences.check_stall(self.next_tick.min(self.next_report), now)
            && let Topology::Mesh(mesh) = &mut self.topology
        {
            mesh.witness.on_stall(now);
        }
    }

    fn check_open(&self) -> Result<(), Error> {
        if let State::Open | State::Finishing { .. } = self.state {
            Ok(())
        } else {
            Err(Error::Closed)
        }
    }

    /// Handles a message from a publisher, a multicast group or a broker. Returns whether it was
    /// well-formed.
    fn on_dialled(
        &mut self,
        conn: ConnId,
        message: &[u8],
        buffer: Option<&Bytes>,
        now: Instant,
    ) -> bool {
        match (Batch::parse(message).map(|batch| Batch { buffer, ..batch }), &mut self.topology) {
            (Ok(batch), _) if batch.group.is_some() => self.subscriber.handle(batch, now),
            (Ok(batch), Topology::Mesh(mesh)) => {
                if mesh.dialling.admits(conn, &batch, now) {
                    self.subscriber.handle(batch, now)
                } else {
                    true
                }
            }
            (Err(error), Topology::Mesh(_)) => error != ParseError::Malformed,
            (_, Topology::Brokers(client)) => {
                let is_well_formed =
                    client.on_message(conn, message, buffer, &mut self.subscriber, now);
                if client.is_isolated() {
                    self.contact.on_step(now);
                } else {
                    self.contact.on_made(now);
                }
                is_well_formed
            }
        }
    }

    /// Returns when [`Self::serve`] is next due, or `None` once the publisher has said its
    /// farewell.
    fn next_serve(&self) -> Option<Instant> {
        let linger_check = match self.state {
            State::Open => None,
            State::Finishing { next_check, .. } | State::Lingering { next_check, .. } => {
                Some(next_check)
            }
            State::Leaving { .. } | State::Closed => return None,
        };
        [
            Some(self.next_tick),
            Some(self.next_report),
            self.announcer.deadline(),
            self.bus.deadline,
            linger_check,
        ]
        .into_iter()
        .flatten()
        .min()
    }

    fn report(&mut self, publisher: &mut Publisher<impl Transport>, now: Instant) {
        self.outputs.extend(publisher.report_losses().into_iter().map(Output::Event));
        self.outputs.extend(publisher.report_groups(now).into_iter().map(Output::Event));
        let stalled = publisher.stalled(now).into_iter().filter(|&node| node != self.id);
        self.outputs.extend(stalled.map(|node| Output::Hint(Hint::Stalled(node))));
        self.subscriber.report_missed(|node| self.topology.has_member(node), now);
        if self.ebb.has_come(self.subscriber.tidy(now), now) {
            self.outputs.push_back(Output::ReleaseMemory);
        }
        if self.config.role == Role::Impatient {
            self.subscriber.pass_over_slow_readers();
        }
    }

    fn record(&self, publisher: &Publisher<impl Transport>) -> Record {
        Record {
            name: self.config.name.clone(),
            addresses: self.announcer.addresses.clone(),
            subscribed: self.subscriber.filters(),
            filters_version: self.subscriber.version(),
            workers: self.bus.workers.clone(),
            ..publisher.record()
        }
    }

    /// Makes a new record, and gives it to the brokers or to discovery.
    fn announce(&mut self, publisher: &Publisher<impl Transport>, now: Instant) {
        let record = self.record(publisher);
        self.announcer.on_announced(&record, publisher.offers_version(), now);
        let record = Arc::new(record);
        self.outputs.push_back(Output::Record(Arc::clone(&record)));
        if let Topology::Brokers(client) = &mut self.topology {
            client.set_record(record, self.announcer.watches);
            return;
        }
        self.outputs.push_back(Output::Hint(Hint::Record(Arc::clone(&record))));
        // A node subscribes to its own topics in the same way as to those of any other member.
        let is_local = true;
        self.on_change(Change::Present(Member::without_address(self.id, record)), is_local, now);
    }

    /// Goes on with closing once the node has finished its work.
    fn check_work(&mut self, publisher: &mut Publisher<impl Transport>, now: Instant) {
        let State::Finishing { finishing, next_check } = &mut self.state else { return };
        *next_check = now + POLL_INTERVAL;
        if finishing.is_over(self.bus.finish(publisher, now), now) {
            self.close_at_once(publisher, now);
        }
    }

    /// Says the node's farewell if it is closing and has lingered for long enough.
    fn check_linger(&mut self, publisher: &mut Publisher<impl Transport>, now: Instant) {
        if !matches!(self.state, State::Lingering { .. }) {
            return;
        }
        let (stats, Unfinished { unclaimed, is_busy }) = self.count(publisher, now);
        let mut delivery = DeliveryState { is_busy, ..publisher.delivery_state() };
        delivery.undeliverable += unclaimed;
        let is_alone =
            matches!(&self.topology, Topology::Mesh(mesh) if !mesh.dialling.has_other_members());
        let State::Lingering { lingering, next_check } = &mut self.state else { return };
        *next_check = now + POLL_INTERVAL;
        if !lingering.is_over(&stats, delivery, &self.contact, is_alone, now) {
            return;
        }
        let farewells = publisher.say_farewell(self.has_failed);
        match &mut self.topology {
            Topology::Mesh(_) => self.finish(stats, farewells),
            Topology::Brokers(client) => {
                client.leave(&farewells);
                let timeout =
                    self.config.linger.map_or(LEAVE_TIMEOUT, |linger| linger.min(LEAVE_TIMEOUT));
                self.state = State::Leaving { stats, deadline: now + timeout };
            }
        }
    }

    fn finish(&mut self, stats: NodeStats, farewells: Farewells) {
        self.abort();
        self.outputs.push_back(Output::Closed(stats, farewells));
    }
}
