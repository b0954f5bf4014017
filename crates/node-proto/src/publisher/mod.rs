//! A node as a publisher. Values, requests and the time go in, and batches come out.
//!
//! Each value is written once, to the `history`, and a subscriber has no queue of its own. While it
//! keeps up, it is sent the log `in_order`. Once it is behind, its topics take turns in `by_topic`.
//! A slow subscriber, one that reconnects and one that comes late are all that second case.

mod by_topic;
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
use fanwire_core::limits::refusal;

use crate::discovery::{Member, Record};
use crate::encoding::{TopicId, TopicKey};
use crate::protocol::farewell::Farewells;
use crate::protocol::request::Request;
use crate::protocol::{BATCH, Urgency, record};
use crate::spool::Value;
use crate::status::NodeStatus;
use crate::topic::check_name;
use crate::{Config, NodeEvent, NodeId, NodeStats, Policy, TopicOptions};
pub(crate) use input::Input;
use packer::Packer;
pub use packer::Wire;
use peer::Route;
use reachability::Reachability;
use startup::Startup;
use store::Store;
use subscribers::Subscribers;
use tally::tallies;
use uplink::Uplink;

/// A member's record is taken to be at most this much, and a few round trips, younger than its
/// subscriptions.
const RECORD_DELAY: Duration = Duration::from_millis(500);
/// Subscribers are told the publisher's clock this often. The start of a new subscription is early
/// by a thousandth of the time since they last were.
const CLOCK_INTERVAL: Duration = Duration::from_secs(20);

/// The present moment, by the monotonic clock and by the calendar.
#[derive(Debug, Clone, Copy)]
pub struct Now {
    /// It decides everything.
    pub instant: Instant,
    /// It is only written into messages.
    pub time: SystemTime,
}

/// The publishing half of a node.
///
/// The moment given to any call must not be earlier than the last value was added.
#[derive(Debug)]
pub struct Publisher<W> {
    store: Store,
    subscribers: Subscribers,
    out: Packer<W>,
    config: Config,
    created: Instant,
    startup: Startup,
    /// It changes with the offers.
    offers_version: u64,
    /// The bytes of large values since the last flush.
    unflushed: usize,
    is_closing: bool,
    /// What was owed to the members that have died while the node was closing.
    undeliverable: u64,
    /// When spools are next searched for messages that are too old.
    next_expiry: Instant,
    /// When subscribers are next told the clock.
    next_clock: Instant,
    reported_stranded: u64,
    /// Since when values have found no room, and the size of the first.
    blocked: Option<(Instant, usize)>,
    reachability: Reachability,
}

/// What a publisher may still hope for.
#[derive(Debug, Clone, Copy)]
pub(crate) struct DeliveryState {
    /// Until then, there may be members that are not known yet.
    pub(crate) forming: Instant,
    /// When a broker last ended the node's isolation.
    pub(crate) renewed: Option<Instant>,
    /// The part of what is unconfirmed that will stay so.
    pub(crate) undeliverable: u64,
    /// The bytes that the present subscribers have confirmed.
    pub(crate) confirmed: u64,
    /// The longest round trip to a subscriber, or to a member that is expected.
    pub(crate) round_trip: Duration,
}

impl<W: Wire> Publisher<W> {
    /// A publisher with no topics. The node's [`Core`](crate::Core) must be born at the same
    /// moment.
    pub fn new(id: NodeId, config: &Config, wire: W, now: Instant) -> Self {
        let urgency =
            if config.policy == Policy::Block { Urgency::Prompt } else { Urgency::Leisurely };
        Self {
            store: Store::new(config),
            subscribers: Subscribers::new(config),
            out: Packer::new(wire, id, urgency, now),
            config: config.clone(),
            created: now,
            startup: Startup::new(config.uses_brokers, now),
            offers_version: 0,
            unflushed: 0,
            is_closing: false,
            undeliverable: 0,
            next_expiry: now,
            next_clock: now + CLOCK_INTERVAL,
            reported_stranded: 0,
            blocked: None,
            reachability: Reachability::default(),
        }
    }

    /// Where its messages go.
    pub fn wire(&mut self) -> &mut W {
        &mut self.out.wire
    }

    /// Registering a topic again changes nothing, and with `options` must agree with the first
    /// time. Subscribers are told at the next flush.
    pub fn register(
        &mut self,
        name: &str,
        options: Option<TopicOptions>,
        now: Instant,
    ) -> Result<TopicKey, Error> {
        self.check_open()?;
        check_name("a topic", name)?;
        let Store { table, history, members, unlisted, .. } = &mut self.store;
        if let Some(id) = table.topics.id(name) {
            if options.is_some_and(|options| options != table.options(id)) {
                let allowed = "unregistered before it is registered with other options";
                return Err(refusal("the topic", format_args!("{name:?} again"), allowed).into());
            }
            return Ok(table.topics[id].key);
        }
        let options = options.unwrap_or_default();
        let new_group = options.group.as_deref().filter(|group| table.find_group(group).is_none());
        if let Some(group) = new_group {
            self.out.wire.open_group(group)?;
        }
        self.out.advance(self.created, now);
        let added = table.topics.add(name, &options, self.out.clock);
        if added.is_err()
            && let Some(group) = new_group
        {
            self.out.wire.close_group(group);
        }
        let id = added?;
        history.reset(
            id,
            options.keep_last.max((self.config.policy == Policy::LatestPerTopic).into()),
        );
        if let Some(group) = &options.group {
            table.join_group(id, group, self.config.max_message_bytes);
        }
        if self.config.uses_brokers {
            unlisted.add(table.topics[id].key, history);
        }
        table.open_for_all(id, history);
        for node in Vec::from_iter(members.wanting(name)) {
            self.expect(node, self.store.history.log.end());
        }
        self.offers_version += 1;
        Ok(self.store.table.topics[id].key)
    }

    /// Ends a topic. Its subscribers still get what has been published.
    pub fn unregister(&mut self, name: &str, now: Instant) -> Result<(), Error> {
        self.check_open()?;
        let id = self.store.table.topics.find(name)?;
        self.flush(now);
        let (store, out) = (&mut self.store, &mut self.out);
        let (options, length) = (store.table.options(id), store.history.track(id).next);
        if let Some(group) = store.table.leave_group(id) {
            out.wire.close_group(&group);
        }
        store.serve_by_topic(Vec::from_iter(
            store.table.topics[id].cursors.iter().map(|it| it.peer),
        ));
        last_values::withdraw(&store.table.topics[id], out);
        store.table.topics.end(
            id,
            &options,
            (out.clock, store.history.log.end()),
            (length > 0).then_some(now),
        );
        store.history.stop_keeping(id);
        store.table.end(id, length);
        // Publishing waits while too many ended topics are needed, so only empty ones could pile
        // up.
        if !store.forget_surplus(out) && length == 0 {
            store.forget(id, out);
        }
        store.serve(out);
        self.offers_version += 1;
        Ok(())
    }

    /// The key of a registered topic.
    pub fn key(&self, name: &str) -> Result<TopicKey, Error> {
        self.check_open()?;
        self.store.table.topics.find(name).map(|id| self.store.table.topics[id].key)
    }

    /// The fast path: adds a small value beside the last one, and gives it that one's time.
    /// Otherwise it returns false, and [`Self::append`] is due.
    #[inline]
    pub fn try_append(&mut self, name: &str, value: &[u8]) -> bool {
        self.store
            .table
            .topics
            .names
            .next(name)
            .is_some_and(|id| self.store.history.log.try_push(id, value))
    }

    /// Like [`Self::try_append`], with no look-up by name.
    #[inline]
    pub fn try_append_to(&mut self, key: TopicKey, value: &[u8]) -> bool {
        self.store.table.topics.names.has(key) && self.store.history.log.try_push(key.id(), value)
    }

    /// Adds a value, unless that has to wait for a subscriber. It goes out with the next flush, or
    /// before.
    pub fn append(&mut self, name: &str, value: &[u8], now: Now) -> Result<bool, Error> {
        self.check_open()?;
        let id = self.store.table.topics.find(name)?;
        Error::check_limit(
            "the value's size in bytes",
            value.len(),
            self.config.max_message_bytes,
        )?;
        self.out.advance(self.created, now.instant);
        if !self.make_room(value.len()) {
            self.blocked.get_or_insert((now.instant, value.len()));
            return Ok(false);
        }
        self.blocked = None;
        if value.len() < record::LARGE {
            self.push(id, Value::Small(value), now);
        } else {
            self.push(id, Value::Large(&Bytes::copy_from_slice(value)), now);
        }
        Ok(true)
    }

    /// Puts a gap of one message into a topic that keeps no values.
    pub fn skip(&mut self, name: &str, now: Now) -> Result<(), Error> {
        self.check_open()?;
        let id = self.store.table.topics.find(name)?;
        self.out.advance(self.created, now.instant);
        self.make_room(0);
        self.push(id, Value::Large(&Bytes::new()), now);
        self.flush(now.instant);
        Ok(())
    }

    /// Sends what has been published, as far as the subscribers have room.
    pub fn flush(&mut self, now: Instant) {
        self.out.advance(self.created, now);
        self.store.seal(&mut self.out);
        self.store.serve(&mut self.out);
        self.unflushed = 0;
    }

    /// The bytes that have been flushed since the node started.
    pub fn flushed(&self) -> u64 {
        self.store.history.sealed_bytes - self.unflushed as u64
    }

    /// Whether messages wait for room on a group. Nothing tells when there is, so flush again soon.
    pub fn waits_for_group(&self) -> bool {
        let (table, end) = (&self.store.table, self.store.history.log.end());
        let mut groups = table.groups.iter().map(|&group| &table.peers[group]);
        groups.any(|group| group.backlog.topics > 0 || needs::unsent(group) < end)
    }

    /// The nodes that are being sent a topic. A broker's gateway stands for its plain subscribers.
    pub fn subscribers(&self, name: &str) -> Result<usize, Error> {
        self.check_open()?;
        let table = &self.store.table;
        let topic = &table.topics[table.topics.find(name)?];
        let size =
            |node: Option<NodeId>| node.and_then(|node| topic.plain_count(node)).unwrap_or(1);
        let peers = topic.cursors.iter().map(|cursor| &table.peers[cursor.peer]);
        Ok(peers.filter(|peer| peer.is_connected_node()).map(|peer| size(peer.node) as usize).sum())
    }

    /// Flushes, and adds its counters to `stats`.
    pub fn count(&mut self, stats: &mut NodeStats, now: Instant) {
        self.flush(now);
        let Store { history, table, members, unlisted, .. } = &mut self.store;
        let tallies = tallies(table, history);
        stats.published = history.published;
        stats.transmitted = self.out.transmitted;
        let unconfirmed =
            self.undeliverable + tallies.iter().map(|tally| tally.unconfirmed).sum::<u64>();
        stats.unconfirmed = unconfirmed.max(unlisted.messages(history));
        stats.stranded = unlisted.stranded(history);
        stats.overrun =
            tallies.iter().map(|tally| tally.lost).fold(self.subscribers.lost, u64::saturating_add);
        stats.subscribers = self.subscribers.connected();
        let away = table.peers.iter().filter(|(_, peer)| matches!(peer.route, Route::Away { .. }));
        let away = away
            .filter_map(|(_, peer)| peer.node)
            .filter(|node| !members.expected.contains_key(node));
        stats.unreached_subscribers = members.expected.len() + away.count();
    }

    /// Flushes, and adds its topics and the subscribers that do not keep up.
    pub fn describe(&mut self, status: &mut NodeStatus, now: Instant) {
        self.flush(now);
        tally::describe(&self.store.table, &mut self.store.history, &self.reachability, status);
        // The program may have stopped trying.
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
        inputs.into_iter().for_each(|input| self.dispatch(input));
        self.store.serve(&mut self.out);
    }

    /// Drops what is too old, and does what else is due now and then. Returns when it is due again.
    pub(crate) fn tick(&mut self, now: Instant) -> Instant {
        self.flush(now);
        self.expire(now);
        let (store, out) = (&mut self.store, &mut self.out);
        self.subscribers.drop_expired(store, now);
        let Store { table, members, unlisted, history, .. } = store;
        // A subscriber that has yet to confirm a topic's end comes back for it only while it is
        // offered.
        let is_awaited = |topic: &topics::Topic| {
            !topic.cursors.is_empty()
                || unlisted.first(topic.key).is_some()
                || members.held_from(&topic.name, now).is_some()
        };
        if table.topics.withdraw(now, is_awaited) {
            members.review(&table.topics);
            self.offers_version += 1;
        }
        if now >= self.next_clock {
            self.next_clock = now + CLOCK_INTERVAL;
            let nodes = table.peers.iter().filter(|(_, peer)| peer.is_connected_node());
            nodes.for_each(|(_, peer)| out.put_empty(&peer.route));
        }
        notices::send_marks(table, out);
        last_values::upload(&table.topics, history, self.is_closing, out);
        out.finish();
        let is_busy =
            self.config.uses_brokers || !table.groups.is_empty() || now < self.startup.forming;
        now + Duration::from_millis(if is_busy { 100 } else { 1000 })
    }

    /// The losses that have grown since the last call.
    pub(crate) fn report_losses(&mut self) -> Vec<NodeEvent> {
        let Store { history, table, unlisted, .. } = &mut self.store;
        let mut events = Vec::new();
        for (index, lost) in (0..).zip(tally::losses(table, history)).filter(|it| it.1 > 0) {
            let peer = &mut table.peers[index];
            if let Some(node) = peer.node.filter(|_| peer.announced < lost) {
                peer.announced = lost;
                events.push(NodeEvent::Overrun { node, lost });
            }
        }
        let lost = unlisted.stranded(history);
        if lost > self.reported_stranded {
            events.push(NodeEvent::Stranded { lost });
        }
        self.reported_stranded = lost;
        events
    }

    /// The subscribers that a group has ceased to reach since the last call.
    pub(crate) fn report_groups(&mut self, now: Instant) -> Vec<NodeEvent> {
        self.reachability.review(&self.store.table, self.out.publisher, now)
    }

    pub(crate) fn offers_version(&self) -> u64 {
        self.offers_version
    }

    /// The part of the node's record that is about its topics.
    pub fn record(&self) -> Record {
        self.store.table.topics.record(|group| self.store.table.group_name(group))
    }

    /// The subscribers whose connections may have fallen into a black hole.
    pub(crate) fn stalled(&self, now: Instant) -> Vec<NodeId> {
        self.subscribers.stalled(&self.store, now)
    }

    /// Takes no more values, and asks for acknowledgements without delay from now on.
    pub fn begin_close(&mut self, now: Instant) {
        (self.is_closing, self.out.urgency) = (true, Urgency::Prompt);
        self.tick(now);
        self.store.table.peers.iter().for_each(|(_, peer)| self.out.put_empty(&peer.route));
        self.out.finish();
    }

    pub(crate) fn delivery_state(&self) -> DeliveryState {
        let Store { table, members, .. } = &self.store;
        let peers = || table.peers.iter().map(|(_, peer)| peer);
        let nodes = peers().filter_map(|peer| peer.node).chain(members.expected.keys().copied());
        let measured = peers().map(|peer| peer.window.round_trip());
        DeliveryState {
            forming: self.startup.forming,
            renewed: self.startup.renewed,
            undeliverable: self.undeliverable,
            confirmed: peers().map(|peer| peer.window.received()).sum(),
            round_trip: nodes
                .map(|it| members.round_trip(it))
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

    fn push(&mut self, id: TopicId, value: Value<'_>, now: Now) {
        let time = now.time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        self.store.push(id, value, time.as_nanos() as u64, &mut self.out);
        if let Value::Large(bytes) = value {
            self.unflushed += bytes.len();
            if self.unflushed >= BATCH {
                self.flush(now.instant);
            }
        }
    }

    fn make_room(&mut self, len: usize) -> bool {
        let (now, blocks) = (self.out.now, self.config.policy == Policy::Block);
        if !self.store.history.log.fits(len) {
            self.flush(now);
            self.store.history.log.turn();
        }
        let size = self.store.history.size();
        let limit = if blocks && self.startup.allows_growth(now) { size + size / 2 } else { size };
        let is_too_early = || self.startup.awaits_subscribers(|| self.subscribers.connected(), now);
        while self.store.history.is_over(limit, len) && self.store.history.log.oldest().is_some() {
            if (blocks && is_too_early()) || !self.store.evict(0, now) {
                return false;
            }
        }
        self.store.forget_surplus(&mut self.out) && (!blocks || self.out.wire.plain_has_room())
    }

    fn expire(&mut self, now: Instant) {
        let ago = |time: Duration| self.out.clock.saturating_sub(time.as_nanos() as u64);
        let (time, store) = (self.config.history_time, &mut self.store);
        if store.history.log.tail_stamp().is_some_and(|first| first < ago(time / 8)) {
            store.history.log.turn();
        }
        let is_old = |store: &Store| {
            store.history.log.oldest().is_some_and(|it| it.last_stamp() < ago(time))
        };
        while is_old(store) && store.evict(ago(time), now) {}
        if now >= self.next_expiry && store.history.has_spools() {
            self.next_expiry = now + time / 8;
            store.review(ago(time), now);
        }
    }

    /// Holds the messages from `place` on for a member, unless it has sent the filters of its
    /// record.
    fn expect(&mut self, node: NodeId, place: log::Place) {
        let peer = self.subscribers.peer(node).map(|index| &self.store.table.peers[index]);
        let sent = peer.filter(|peer| peer.is_connected_node()).map(|peer| peer.version);
        let patience = self.subscribers.patience(self.store.members.round_trip(node), self.out.now);
        self.store.members.expect(node, sent, place, patience);
    }

    fn dispatch(&mut self, mut input: Input) {
        if let Input::Request(_, Request::Subscribe(subscribe))
        | Input::Ask(.., Request::Subscribe(subscribe)) = &mut input
            && let Some(created) = self.config.host_clock
        {
            subscribe.use_shared_clock(created, self.out.clock);
        }
        let (store, out, subscribers) = (&mut self.store, &mut self.out, &mut self.subscribers);
        match input {
            Input::Hello(node, conn, largest) => subscribers.greet(node, conn, largest, store, out),
            Input::Request(node, request) => subscribers.on_request(node, request, store, out),
            Input::Disconnect(node) => subscribers.disconnect(node, store, out),
            Input::Ask(broker, circuit, request) => {
                subscribers.on_ask((broker, circuit), request, store, out)
            }
            Input::HangUp(broker, node, serial) => {
                subscribers.on_hang_up((broker, node, serial), store, out)
            }
            Input::Doubted(node) => subscribers.on_doubt(node, store, out),
            Input::Member(member) => self.on_member(&member),
            Input::Departure { node, may_return } => {
                let missed_for = may_return.then_some(self.config.history_time);
                let unconfirmed = subscribers.on_departure(node, missed_for, store, out);
                // What a member misses by leaving of its own accord is not owed to it.
                if may_return && self.is_closing {
                    self.undeliverable += unconfirmed;
                }
            }
            Input::BrokerUp(broker, largest, settles) => {
                out.uplinks.insert(broker, Uplink::new(largest.max(BATCH)));
                self.startup.on_broker_up(settles);
            }
            Input::BrokerDown(broker) => {
                subscribers.on_broker_lost(broker, store, out);
                out.uplinks.remove(&broker);
            }
            Input::Isolated => {
                store.seal(out);
                store
                    .table
                    .topics
                    .iter()
                    .for_each(|topic| store.unlisted.add(topic.key, &store.history));
                store.unlisted.on_isolated(&store.history);
                self.startup.on_isolated();
            }
            Input::Listed(registrations) => {
                for key in store.unlisted.on_listed(registrations, &store.history) {
                    store.table.topics[key.id()].renew_offer(out.now);
                }
                self.startup.on_listed(out.now);
            }
            Input::Taken(broker, bytes) => {
                if let Some(uplink) = out.uplinks.get_mut(&broker) {
                    uplink.on_taken(bytes, out.now);
                }
            }
            Input::PlainCount(gateway, name, count) => {
                if let Some(id) = store.table.topics.id(&name) {
                    store.table.topics[id].set_plain_count(gateway, count);
                }
            }
        }
    }

    /// Takes a member's new record, and holds the messages that its new filters may ask for.
    fn on_member(&mut self, member: &Member) {
        let store = &mut self.store;
        store.seal(&mut self.out);
        let wants_more = store.members.update(member, &store.table.topics);
        self.subscribers.drop_if_uninterested(member.id, store);
        if !wants_more {
            return;
        }
        // While nothing was known of the other nodes, any of them may have subscribed long ago.
        let may_be_old = self.out.now < self.startup.forming || !store.unlisted.is_empty();
        let delay = RECORD_DELAY + 4 * member.round_trip;
        let since = self.out.clock.saturating_sub(delay.as_nanos() as u64);
        let place = if may_be_old || since == 0 { 0 } else { store.history.log.place_at(since) };
        self.expect(member.id, place);
    }
}
