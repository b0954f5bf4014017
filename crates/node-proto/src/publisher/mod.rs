//! The publishing half of a node. Values, requests and the time go in, and batches come out.
//!
//! Each value is written once, to the `history`, and a subscriber has no queue of its own. A
//! subscriber that keeps up is sent the log `in_order`. Once it is behind, its topics take turns in
//! `by_topic`. That second way also serves a subscriber that reconnects or comes late.
//!
//! - `store` joins the history with the `table` of topics and peers. A **peer** is a subscribing
//!   node or a multicast group.
//! - `registration` begins and ends topics, and `claims` has what worker groups have yet to be dealt.
//! - `dispatch` acts on what the node has heard. `subscribers` handles connections and requests, and
//!   `members` knows who has yet to connect.
//! - `packer` writes the batches, within each peer's `window`, and `uplink` writes those for a
//!   broker.

mod by_topic;
mod claims;
mod dispatch;
mod farewell;
mod history;
mod in_order;
mod input;
mod last_values;
mod log;
mod members;
mod names;
mod needs;
mod notices;
mod packer;
mod peer;
mod reachability;
mod recent;
mod registration;
mod replays;
mod startup;
mod store;
mod subscriber_sets;
mod subscribers;
mod subscribing;
mod table;
mod tally;
mod topics;
mod track;
mod trail;
mod unlisted;
mod uplink;
mod window;

use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use fanwire_core::Error;

use crate::discovery::Record;
use crate::encoding::{TopicId, TopicKey};
use crate::headers::time_of;
use crate::protocol::farewell::Farewells;
use crate::protocol::{BATCH, Urgency, record};
use crate::spool::Value;
use crate::status::NodeStatus;
use crate::topic::check_name;
use crate::{Config, NodeEvent, NodeId, NodeStats, Policy, TopicOptions};
pub(crate) use claims::{ClaimId, Staff, Work};
use dispatch::Dispatch;
pub(crate) use dispatch::RECORD_DELAY;
pub(crate) use input::Input;
use packer::Packer;
pub use packer::Transport;
use peer::Route;
use reachability::Reachability;
use startup::Startup;
use store::Store;
use subscribers::Subscribers;

/// Subscribers are sent the publisher's clock this often. The start of a new subscription is early
/// by a thousandth of the time since they last got it.
const CLOCK_INTERVAL: Duration = Duration::from_secs(20);

/// The present time, by the monotonic clock and by the wall clock.
#[derive(Debug, Clone, Copy)]
pub struct Now {
    /// The monotonic time, on which all decisions are based.
    pub instant: Instant,
    /// The wall-clock time, which is only written into messages.
    pub time: SystemTime,
}

/// The publishing half of a node. The time that is given to a call must not be earlier than the
/// time at which the last value was added.
#[derive(Debug)]
pub struct Publisher<T> {
    store: Store,
    subscribers: Subscribers,
    out: Packer<T>,
    config: Config,
    created: Instant,
    startup: Startup,
    /// This number grows whenever the topics in the node's record change.
    offers_version: u64,
    /// The bytes of large values that have been added since the last flush.
    unflushed: usize,
    /// The chunks that the bus has published.
    mail: u64,
    is_closing: bool,
    /// The number of messages that were unconfirmed by members which died while this node was
    /// closing.
    undeliverable: u64,
    /// When the spools are next searched for messages that are too old.
    next_expiry: Instant,
    /// When the subscribers are next sent the clock.
    next_clock: Instant,
    reported_stranded: u64,
    /// While values find no room, the time when that began and the size of the first such value.
    blocked: Option<(Instant, usize)>,
    reachability: Reachability,
}

/// What a closing node needs to know about its publisher, to decide how long to linger.
#[derive(Debug, Clone, Copy)]
pub(crate) struct DeliveryState {
    /// Until this time, there may be members that are not known yet.
    pub(crate) forming: Instant,
    /// When the node last reached a broker after having none.
    pub(crate) renewed: Option<Instant>,
    /// The number of unconfirmed messages that will never be confirmed.
    pub(crate) undeliverable: u64,
    /// Whether the bus has published anything.
    pub(crate) has_mail: bool,
    /// Whether the bus has work that the node should stay for.
    pub(crate) is_busy: bool,
    /// The bytes that the present subscribers have confirmed.
    pub(crate) confirmed: u64,
    /// The longest round trip to a subscriber, or to a member that is expected.
    pub(crate) round_trip: Duration,
}

impl<T: Transport> Publisher<T> {
    /// Makes a publisher with no topics. The node's [`Core`](crate::Core) must be given the same
    /// `now`.
    pub fn new(id: NodeId, config: &Config, transport: T, now: Instant) -> Self {
        let urgency =
            if config.policy == Policy::Block { Urgency::Prompt } else { Urgency::Leisurely };
        Self {
            store: Store::new(config),
            subscribers: Subscribers::new(config),
            out: Packer::new(transport, id, urgency, now),
            config: config.clone(),
            created: now,
            startup: Startup::new(config.uses_brokers, now),
            offers_version: 0,
            unflushed: 0,
            mail: 0,
            is_closing: false,
            undeliverable: 0,
            next_expiry: now,
            next_clock: now + CLOCK_INTERVAL,
            reported_stranded: 0,
            blocked: None,
            reachability: Reachability::default(),
        }
    }

    /// Returns the transport that the publisher sends through.
    pub fn transport(&mut self) -> &mut T {
        &mut self.out.transport
    }

    /// Registers a topic. Subscribers are told at the next flush.
    ///
    /// Registering a topic again changes nothing, but any `options` must be the same as the first
    /// time.
    pub fn register(
        &mut self,
        name: &str,
        options: Option<TopicOptions>,
        now: Instant,
    ) -> Result<TopicKey, Error> {
        self.check_open()?;
        check_name("a topic", name)?;
        self.add_topic(name, options, now)
    }

    /// Registers one of the bus's topics, which it needs while the node closes too.
    pub(crate) fn register_reserved(
        &mut self,
        name: &str,
        now: Instant,
    ) -> Result<TopicKey, Error> {
        self.add_topic(name, None, now)
    }

    fn add_topic(
        &mut self,
        name: &str,
        options: Option<TopicOptions>,
        now: Instant,
    ) -> Result<TopicKey, Error> {
        if let Some(key) = registration::find(&self.store, name, options.as_ref())? {
            return Ok(key);
        }
        self.out.advance(self.created, now);
        let options = options.unwrap_or_default();
        let key = registration::add(&mut self.store, name, &options, &self.config, &mut self.out)?;
        for node in Vec::from_iter(self.store.members.wanting(name)) {
            let place = self.store.history.log.end();
            self.subscribers.expect(node, place, &mut self.store, self.out.now);
        }
        self.offers_version += 1;
        Ok(key)
    }

    /// Ends a topic. Its subscribers still get what has been published.
    pub fn unregister(&mut self, name: &str, now: Instant) -> Result<(), Error> {
        self.check_open()?;
        let id = self.store.table.topics.find(name)?;
        self.flush(now);
        registration::end(&mut self.store, id, &mut self.out, now);
        self.offers_version += 1;
        Ok(())
    }

    /// Returns the key of a registered topic.
    pub fn key(&self, name: &str) -> Result<TopicKey, Error> {
        self.check_open()?;
        self.store.table.topics.find(name).map(|id| self.store.table.topics[id].key)
    }

    /// Adds a small value after the last one, and gives it the same time. This is the fast path. If
    /// it returns false, nothing was added and the caller must use [`Self::append`].
    #[inline]
    pub fn try_append(&mut self, name: &str, value: &[u8]) -> bool {
        self.store
            .table
            .topics
            .names
            .next(name)
            .is_some_and(|id| self.store.history.log.try_push(id, value))
    }

    /// Like [`Self::try_append`], but without looking up a name.
    #[inline]
    pub fn try_append_to(&mut self, key: TopicKey, value: &[u8]) -> bool {
        self.store.table.topics.names.has(key) && self.store.history.log.try_push(key.id(), value)
    }

    /// Adds a value, which is sent with the next flush or earlier. Returns false if the value has
    /// to wait for a subscriber.
    pub fn append(&mut self, name: &str, value: &[u8], now: Now) -> Result<bool, Error> {
        self.append_with(name, value, &[], now)
    }

    /// Like [`Self::append`], for a value that is followed by the `trailer` of its headers.
    pub fn append_with(
        &mut self,
        name: &str,
        value: &[u8],
        trailer: &[u8],
        now: Now,
    ) -> Result<bool, Error> {
        let len = value.len() + trailer.len();
        let Some(id) = self.admit(name, len, now.instant)? else { return Ok(false) };
        let time = time_of(now.time, !trailer.is_empty());
        if len >= record::LARGE {
            self.push(id, Value::Large(&[value, trailer].concat().into()), time, now.instant);
        } else {
            self.store.history.log.push_small(id, value, trailer, time);
        }
        Ok(true)
    }

    /// Like [`Self::append`], but a large value is shared and not copied. It may end with a trailer.
    pub fn append_shared(
        &mut self,
        name: &str,
        bytes: &Bytes,
        has_trailer: bool,
        now: Now,
    ) -> Result<bool, Error> {
        let Some(id) = self.admit(name, bytes.len(), now.instant)? else { return Ok(false) };
        let value =
            if bytes.len() < record::LARGE { Value::Small(bytes) } else { Value::Large(bytes) };
        self.push(id, value, time_of(now.time, has_trailer), now.instant);
        Ok(true)
    }

    /// Adds one of the bus's chunks. It never waits, because what a blocking history waits for may be a worker that has yet
    /// to be sent its jobs. Each session bounds its own chunks.
    pub(crate) fn append_mail(&mut self, key: TopicKey, chunk: &[u8], now: Instant) {
        self.out.advance(self.created, now);
        if !self.make_room(chunk.len()) {
            self.store.make_way(now);
        }
        self.mail += 1;
        self.store.history.log.push_small(key.id(), chunk, &[], 0);
    }

    /// Returns what the worker groups have yet to be dealt.
    pub(crate) fn work(&mut self, now: Instant) -> Work<'_> {
        self.out.advance(self.created, now);
        let Store { claims, history, table, unlisted, .. } = &mut self.store;
        let was_uninformed = now < self.startup.forming || !unlisted.is_empty();
        Work { claims, history, topics: &table.topics, clock: self.out.clock, was_uninformed }
    }

    /// Makes room for a value of `len` bytes, and returns whether it could be added now.
    pub fn has_room(&mut self, name: &str, len: usize, now: Instant) -> Result<bool, Error> {
        self.admit(name, len, now).map(|id| id.is_some())
    }

    /// Refuses a value that is larger than the node allows.
    pub fn check_size(&self, len: usize) -> Result<(), Error> {
        self.check_open()?;
        Error::check_limit("the value's size in bytes", len, self.config.max_message_bytes)
    }

    /// Puts a gap of one message into a topic that keeps no values.
    pub fn skip(&mut self, name: &str, now: Now) -> Result<(), Error> {
        self.check_open()?;
        let id = self.store.table.topics.find(name)?;
        self.out.advance(self.created, now.instant);
        self.make_room(0);
        self.push(id, Value::Large(&Bytes::new()), time_of(now.time, false), now.instant);
        self.flush(now.instant);
        Ok(())
    }

    /// Gives every subscriber an open and coarse gap, for messages that were lost on their way to this publisher.
    pub fn report_unknown_loss(&mut self, now: Instant) -> Result<(), Error> {
        self.check_open()?;
        self.flush(now);
        let table = &mut self.store.table;
        table.topics.unknown_loss = Some(self.out.clock);
        let connected = table.peers.iter().filter(|(_, peer)| peer.is_connected_node());
        let connected = Vec::from_iter(connected.map(|(index, _)| index));
        for &index in &connected {
            table.peers[index].notices.loss.is_open = true;
        }
        self.store.serve_by_topic(connected);
        self.flush(now);
        Ok(())
    }

    /// Sends what has been published, as far as the subscribers have room.
    pub fn flush(&mut self, now: Instant) {
        self.out.advance(self.created, now);
        self.store.seal(&mut self.out);
        self.store.serve(&mut self.out);
        self.unflushed = 0;
    }

    /// Returns the bytes that have been flushed since the node started.
    pub fn flushed(&self) -> u64 {
        self.store.history.sealed_bytes - self.unflushed as u64
    }

    /// Whether messages are waiting for room on a multicast group. Nothing signals when there is
    /// room, so the caller must flush again soon.
    pub fn waits_for_group(&self) -> bool {
        let table = &self.store.table;
        let end = self.store.history.log.end();
        let mut groups = table.groups.iter().map(|&group| &table.peers[group]);
        groups.any(|group| group.backlog.topics > 0 || needs::unsent(group) < end)
    }

    /// Counts the nodes and the workers that are being sent a topic. A broker's gateway counts as its plain
    /// subscribers.
    pub fn subscribers(&self, name: &str) -> Result<usize, Error> {
        self.check_open()?;
        let table = &self.store.table;
        let topic = &table.topics[table.topics.find(name)?];
        let size =
            |node: Option<NodeId>| node.and_then(|node| topic.plain_count(node)).unwrap_or(1);
        let peers = topic.cursors.iter().map(|cursor| &table.peers[cursor.peer]);
        let nodes =
            peers.filter(|peer| peer.is_connected_node()).map(|peer| size(peer.node) as usize);
        Ok(nodes.sum::<usize>() + self.store.claims.workers(topic))
    }

    /// Flushes, and writes the publisher's counters to `stats`.
    pub fn count(&mut self, stats: &mut NodeStats, now: Instant) {
        self.flush(now);
        tally::count(&mut self.store, self.undeliverable, self.subscribers.lost, stats);
        stats.published -= self.mail;
        stats.overrun += self.store.claims.overrun;
        stats.transmitted = self.out.transmitted;
        stats.subscribers = self.subscribers.connected();
    }

    /// Flushes, and adds the topics and the subscribers that do not keep up to `status`.
    pub fn describe(&mut self, status: &mut NodeStatus, now: Instant) {
        self.flush(now);
        tally::describe(&self.store.table, &mut self.store.history, &self.reachability, status);
        // The program may have stopped trying to publish, and would then seem blocked for ever.
        if let Some((_, len)) = self.blocked
            && self.make_room(len)
        {
            self.blocked = None;
        }
        status.figures.blocked = self
            .blocked
            .map_or(0, |(since, _)| now.saturating_duration_since(since).as_millis() as u64);
    }

    /// Acts on what the node has heard, and serves the subscribers that now have room.
    pub(crate) fn handle(&mut self, inputs: impl IntoIterator<Item = Input>, now: Instant) {
        self.out.advance(self.created, now);
        let mut dispatch = Dispatch {
            store: &mut self.store,
            subscribers: &mut self.subscribers,
            startup: &mut self.startup,
            out: &mut self.out,
            config: &self.config,
            missed_by_the_dead: 0,
        };
        for input in inputs {
            dispatch.handle(input);
        }
        if self.is_closing {
            self.undeliverable += dispatch.missed_by_the_dead;
        }
        self.store.serve(&mut self.out);
    }

    /// Does the periodic work, such as dropping old messages. Returns when it is due again.
    pub(crate) fn tick(&mut self, now: Instant) -> Instant {
        self.flush(now);
        self.expire(now);
        let store = &mut self.store;
        let out = &mut self.out;
        self.subscribers.drop_expired(store, now);
        if registration::withdraw_ended(store, now) {
            self.offers_version += 1;
        }
        let Store { table, history, .. } = store;
        if now >= self.next_clock {
            self.next_clock = now + CLOCK_INTERVAL;
            let nodes = table.peers.iter().filter(|(_, peer)| peer.is_connected_node());
            for (_, peer) in nodes {
                out.put_empty(&peer.route);
            }
        }
        notices::send_marks(table, out);
        last_values::upload(&table.topics, history, self.is_closing, out);
        out.finish();
        let is_busy =
            self.config.uses_brokers || !table.groups.is_empty() || now < self.startup.forming;
        now + Duration::from_millis(if is_busy { 100 } else { 1000 })
    }

    /// Returns an event for each loss that has grown since the last call.
    pub(crate) fn report_losses(&mut self) -> Vec<NodeEvent> {
        let mut events = tally::new_overruns(&mut self.store);
        let lost = self.store.unlisted.stranded(&self.store.history);
        if lost > self.reported_stranded {
            events.push(NodeEvent::Stranded { lost });
        }
        self.reported_stranded = lost;
        events
    }

    /// Returns an event for each subscriber that a multicast group has ceased to reach since the
    /// last call.
    pub(crate) fn report_groups(&mut self, now: Instant) -> Vec<NodeEvent> {
        self.reachability.review(&self.store.table, self.out.publisher, now)
    }

    pub(crate) fn has_published(&self) -> bool {
        self.store.history.published > self.mail
    }

    pub(crate) fn offers_version(&self) -> u64 {
        self.offers_version
    }

    /// Returns the part of the node's record that is about its topics.
    pub fn record(&self) -> Record {
        self.store.table.topics.record(|group| self.store.table.group_name(group))
    }

    /// Returns the subscribers whose connections may be dropping everything silently.
    pub(crate) fn stalled(&self, now: Instant) -> Vec<NodeId> {
        self.subscribers.stalled(&self.store, now)
    }

    /// Stops accepting values, and asks for prompt acknowledgements from now on.
    pub fn begin_close(&mut self, now: Instant) {
        self.is_closing = true;
        self.out.urgency = Urgency::Prompt;
        self.tick(now);
        for (_, peer) in self.store.table.peers.iter() {
            self.out.put_empty(&peer.route);
        }
        self.out.finish();
    }

    pub(crate) fn delivery_state(&self) -> DeliveryState {
        let Store { table, members, .. } = &self.store;
        let peers = || table.peers.iter().map(|(_, peer)| peer);
        let nodes = peers().filter_map(|peer| peer.node).chain(members.expected.keys().copied());
        // A connection's round trip includes its queues and stalls, which end with it.
        let connected = peers().filter(|peer| !matches!(peer.route, Route::Away { .. }));
        let measured = connected.map(|peer| peer.window.round_trip());
        DeliveryState {
            forming: self.startup.forming,
            renewed: self.startup.renewed,
            undeliverable: self.undeliverable,
            has_mail: self.mail > 0,
            is_busy: false,
            confirmed: peers().map(|peer| peer.window.received()).sum(),
            round_trip: nodes
                .map(|node| members.round_trip(node))
                .chain(measured)
                .max()
                .unwrap_or_default(),
        }
    }

    pub(crate) fn say_farewell(&mut self, has_failed: bool) -> Farewells {
        let is_last = true;
        last_values::upload(
            &self.store.table.topics,
            &mut self.store.history,
            is_last,
            &mut self.out,
        );
        farewell::say(&mut self.store, &mut self.out, has_failed)
    }

    fn check_open(&self) -> Result<(), Error> {
        if self.is_closing { Err(Error::Closed) } else { Ok(()) }
    }

    /// Makes room for a value, and returns its topic if there is room.
    fn admit(&mut self, name: &str, len: usize, now: Instant) -> Result<Option<TopicId>, Error> {
        self.check_open()?;
        let id = self.store.table.topics.find(name)?;
        self.check_size(len)?;
        self.out.advance(self.created, now);
        if !self.make_room(len) {
            self.blocked.get_or_insert((now, len));
            return Ok(None);
        }
        self.blocked = None;
        Ok(Some(id))
    }

    fn push(&mut self, id: TopicId, value: Value<'_>, time: u64, now: Instant) {
        self.store.push(id, value, time, &mut self.out);
        if let Value::Large(bytes) = value {
            self.unflushed += bytes.len();
            if self.unflushed >= BATCH {
                self.flush(now);
            }
        }
    }

    fn make_room(&mut self, len: usize) -> bool {
        let now = self.out.now;
        let blocks = self.config.policy == Policy::Block;
        if !self.store.history.log.fits(len) {
            self.flush(now);
            self.store.history.log.turn();
        }
        if self.store.is_clogged(now) {
            return false;
        }
        let size = self.store.history.size();
        let limit = if blocks && self.startup.allows_growth(now) { size + size / 2 } else { size };
        let is_too_early = || self.startup.awaits_subscribers(|| self.subscribers.connected(), now);
        while self.store.history.is_over(limit, len) && self.store.history.log.oldest().is_some() {
            if (blocks && is_too_early()) || !self.store.evict(0, now) {
                return false;
            }
        }
        self.store.forget_surplus(&mut self.out) && (!blocks || self.out.transport.plain_has_room())
    }

    fn expire(&mut self, now: Instant) {
        let ago = |time: Duration| self.out.clock.saturating_sub(time.as_nanos() as u64);
        let time = self.config.history_time;
        let store = &mut self.store;
        store.members.expire(now);
        if store.history.log.tail_stamp().is_some_and(|first| first < ago(time / 8)) {
            store.history.log.turn();
        }
        let is_old = |store: &Store| {
            store.history.log.oldest().is_some_and(|chunk| chunk.last_stamp() < ago(time))
        };
        while is_old(store) && store.evict(ago(time), now) {}
        if now >= self.next_expiry && store.history.spooled_bytes() > 0 {
            self.next_expiry = now + time / 8;
            store.review(ago(time), now);
        }
    }
}
