//! A node as a publisher. It does no I/O: values, requests and the time go in, and batches come out.
//!
//! Each value is written once, to the `history`. A subscriber has no queue of its own: its `feed` is a
//! cursor, so that a slow one, one that reconnects and one that comes late are all the same case.

mod audience;
mod brokers;
mod counting;
mod feed;
mod history;
mod keeping;
mod packer;
mod requests;
mod sharing;
mod topics;
mod uplink;

use std::time::{Duration, Instant};

use fanwire_socket::compat::{check_limit, refusal};
use fanwire_socket::{Endpoint, Error};
use foldhash::HashMap;

use crate::discovery::{Member, Offer};
use crate::protocol::Item;
use crate::topic::check_name;
use crate::wire::Position;
use crate::{NodeId, NodeOptions, TopicOptions};
use audience::Audience;
pub(crate) use audience::CONNECTING;
use feed::Feed;
use history::{Chunk, History};
use packer::Packer;
pub(crate) use packer::{Destination, Wire};
use topics::Topics;

/// For each subscriber, the ends of the topics that it has not confirmed.
pub(crate) type Farewells = HashMap<NodeId, Vec<Position>>;

#[derive(Debug)]
pub(crate) struct Outlet<W> {
    history: History,
    topics: Topics,
    feeds: HashMap<NodeId, Feed>,
    audience: Audience,
    out: Packer<W>,
    blocks: bool,
    history_bytes: usize,
    history_time: Duration,
    largest: usize,
    /// Whether a topic has ever been put on a group.
    multicasts: bool,
    /// Whether one has ever kept values.
    keeps: bool,
    /// The node uses brokers, and has none.
    is_relayed: bool,
    is_isolated: bool,
    closing: bool,
    published: u64,
    /// What subscribers that have gone had lost.
    overrun: u64,
}

impl<W: Wire> Outlet<W> {
    pub(crate) fn new(id: NodeId, options: &NodeOptions, wire: W) -> Self {
        Self {
            history: History::new(options.history_bytes),
            topics: Topics::default(),
            feeds: HashMap::default(),
            audience: Audience::new(options.uses_brokers()),
            out: Packer::new(wire, id, options.blocks),
            blocks: options.blocks,
            history_bytes: options.history_bytes,
            history_time: options.history_time,
            largest: options.max_message_bytes,
            multicasts: false,
            keeps: false,
            is_relayed: options.uses_brokers(),
            is_isolated: options.uses_brokers(),
            closing: false,
            published: 0,
            overrun: 0,
        }
    }

    pub(crate) fn wire(&mut self) -> &mut W {
        &mut self.out.wire
    }

    /// Registering a topic again changes nothing, and with `options` must agree with the first time.
    pub(crate) fn register(
        &mut self,
        name: &str,
        options: Option<TopicOptions>,
        now: Instant,
    ) -> Result<(), Error> {
        check_name("a topic", name)?;
        if let Ok((_, topic)) = self.topics.find(name) {
            let allowed = "unregistered before it is registered with other options";
            let is_same = options.is_none_or(|options| options == topic.options);
            return if is_same {
                Ok(())
            } else {
                Err(refusal("the topic", format_args!("{name:?} again"), allowed).into())
            };
        }
        let options = options.unwrap_or_default();
        self.multicasts |= options.group.is_some();
        self.keeps |= self.is_relayed && options.keep_last > 0;
        let id = self.topics.add(name, options, self.is_relayed, now)?;
        for feed in self.feeds.values_mut().filter(|feed| feed.filters.matches(name)) {
            feed.open((id, 0), &self.topics.by_id[&id], &mut self.out);
        }
        self.out.finish();
        Ok(())
    }

    pub(crate) fn unregister(&mut self, name: &str, now: Instant) -> Result<(), Error> {
        self.flush(now);
        let id = self.topics.end(name, now)?;
        let forgotten = self.topics.forget();
        for feed in self.feeds.values_mut() {
            if let Some(position) = forgotten.filter(|(id, _)| feed.slots.contains_key(id)) {
                feed.end(position, &mut self.out);
            }
            feed.want((id, 0), u64::MAX, &self.topics);
            feed.end_if_done(id, &mut self.topics, &mut self.out);
        }
        self.withdraw_kept(id, name);
        self.pump(None);
        Ok(())
    }

    /// The fast path: takes a value that follows one of the same topic, if there is room beside that.
    #[inline]
    pub(crate) fn extend(&mut self, name: &str, value: &[u8]) -> bool {
        self.history.extend(name, value)
    }

    /// Takes a value, unless it has to wait for a subscriber. It goes out with the next flush.
    pub(crate) fn append(
        &mut self,
        name: &str,
        value: &[u8],
        now: impl Fn() -> Instant,
    ) -> Result<bool, Error> {
        self.close_run();
        let (id, topic) = self.topics.find(name)?;
        check_limit("the value's size in bytes", value.len(), self.largest)?;
        let (name, next) = (topic.name.clone(), topic.next);
        let has_room = self.make_room(value.len(), now);
        if has_room {
            self.history.begin(name, (id, next), value);
        }
        Ok(has_room)
    }

    /// Puts a gap of one message into a topic that keeps no values.
    pub(crate) fn skip(&mut self, name: &str, now: Instant) -> Result<(), Error> {
        self.close_run();
        let (id, topic) = self.topics.find(name)?;
        let next = topic.next + 1;
        self.make_room(0, || now);
        self.topics.by_id.entry(id).and_modify(|topic| topic.next = next);
        self.history.skip_to((id, next));
        self.flush(now);
        Ok(())
    }

    fn make_room(&mut self, len: usize, now: impl Fn() -> Instant) -> bool {
        if !self.history.fits(len) {
            self.flush(now());
            self.history.turn();
        }
        while let Some(chunk) = self.history.surplus(self.history_bytes, len) {
            if self.is_needed(chunk, now()) {
                return false;
            }
            self.history.evict(|run| self.topics.evict(run));
        }
        !self.blocks || self.out.wire.has_room()
    }

    /// Sends what has been published.
    pub(crate) fn flush(&mut self, now: Instant) {
        self.close_run();
        let Some(start) = self.history.seal(now) else { return };
        let Self { history, topics, feeds, out, .. } = self;
        if self.multicasts {
            for run in history.runs_from(start) {
                let is_wanted = || feeds.values().any(|feed| feed.slots.contains_key(&run.topic));
                if let Some(group) =
                    topics.by_id[&run.topic].options.group.as_ref().filter(|_| is_wanted())
                {
                    out.put(&Destination::Group(group.clone()), run);
                }
            }
        }
        self.pump(Some(start));
        let Self { history, topics, out, .. } = self;
        if out.wire.has_plain() {
            out.messages += out.wire.send_plain(
                history.runs_from(start).map(|run| (&*topics.by_id[&run.topic].name, run)),
            );
        }
    }

    /// Serves every subscriber. `fresh` is where the runs start that have just been published.
    fn pump(&mut self, fresh: Option<u64>) {
        let Self { history, topics, feeds, out, .. } = self;
        match self.is_relayed {
            true => sharing::pump(feeds, (history, topics), fresh, out),
            false => feeds.values_mut().for_each(|feed| feed.pump(history, topics, out)),
        }
        out.finish();
    }

    /// The size of all that has been flushed.
    pub(crate) fn sealed(&self) -> u64 {
        self.history.end()
    }

    /// How often [`Self::tick`] is due.
    pub(crate) fn period(&self) -> Duration {
        Duration::from_millis(if self.multicasts || self.keeps { 100 } else { 1000 })
    }

    /// Drops what is too old, and marks how far the groups have got. Returns whether the offers have changed.
    pub(crate) fn tick(&mut self, now: Instant) -> bool {
        self.flush(now);
        if now.checked_sub(self.history_time / 8).is_some_and(|time| self.history.is_stale(time)) {
            self.history.turn();
        }
        while let Some(chunk) =
            now.checked_sub(self.history_time).and_then(|time| self.history.expired(time))
            && !self.is_needed(chunk, now)
        {
            self.history.evict(|run| self.topics.evict(run));
        }
        if self.multicasts {
            self.feeds.values_mut().for_each(|feed| feed.mark(&self.topics, &mut self.out));
            self.out.finish();
        }
        if self.keeps {
            self.hand_over_kept();
        }
        self.topics.expire(now, |topic| self.audience.prolongs(topic))
    }

    /// A subscriber's connection has ended. It says where it was when it comes back.
    pub(crate) fn disconnect(&mut self, node: NodeId, now: Instant) {
        let Some(feed) = self.feeds.remove(&node) else { return };
        if let Some(seat) = self.out.seats.remove(&node) {
            self.out.uplinks.entry(seat.broker).and_modify(|uplink| uplink.vacate(seat.number));
        }
        self.flush(now);
        self.overrun += feed.overrun(&self.history, &self.topics);
        self.audience.on_disconnect(&feed, &self.topics, now);
    }

    /// A blocking history keeps all until then, for members that are still to be found.
    pub(crate) fn expect_members(&mut self, until: Instant) {
        self.audience.forming = self.audience.forming.max(Some(until));
    }

    /// Until when there may be members that are not known yet, and when a broker last ended its isolation.
    pub(crate) fn expectations(&self) -> (Option<Instant>, Option<Instant>) {
        (self.audience.forming, self.audience.renewed)
    }

    pub(crate) fn on_member(&mut self, member: &Member, now: Instant) {
        self.audience.on_record(member.id, &member.record, now);
    }

    /// What a member misses by leaving of its own accord is not owed to it.
    pub(crate) fn on_departure(&mut self, node: NodeId, has_died: bool) {
        self.audience.on_departure(node, has_died && self.closing);
    }

    /// Asks for acknowledgements without delay from now on.
    pub(crate) fn hurry(&mut self, now: Instant) {
        (self.closing, self.out.urgent) = (true, true);
        self.tick(now);
        self.feeds.keys().for_each(|&node| self.out.address(&Destination::Node(node)));
        self.out.finish();
    }

    /// Tells each subscriber how long its topics were, so that it can count what it has not got. Returns
    /// the same for discovery to say, since that may be stuck behind what is unconfirmed.
    pub(crate) fn say_farewell(&mut self) -> Farewells {
        if self.keeps {
            self.hand_over_kept();
        }
        let mut farewells = Farewells::default();
        for (node, mut feed) in self.feeds.drain() {
            for (id, slot) in std::mem::take(&mut feed.slots) {
                let end = (id, self.topics.by_id[&id].next);
                feed.end(end, &mut self.out);
                if slot.confirmed < end.1 {
                    farewells.entry(node).or_default().push(end);
                }
            }
        }
        self.out.finish();
        farewells
    }

    /// The registered topics, and the names of those that have just ended.
    pub(crate) fn offers(&self) -> (Vec<Offer>, Vec<String>) {
        (self.topics.offers(), self.topics.last_calls())
    }

    /// Whether a registered topic is on `group`.
    pub(crate) fn uses(&self, group: &Endpoint) -> bool {
        self.topics
            .ids
            .values()
            .any(|id| self.topics.by_id[id].options.group.as_ref() == Some(group))
    }

    fn close_run(&mut self) {
        if let Some((id, count)) = self.history.close_run() {
            self.published += u64::from(count);
            self.topics.by_id.entry(id).and_modify(|topic| topic.next += u64::from(count));
        }
    }

    /// Whether the policy keeps a chunk for a subscriber that has yet to confirm some of it, or to connect.
    fn is_needed(&self, chunk: &Chunk, now: Instant) -> bool {
        let lacks = |feed: &Feed| {
            chunk.items().any(|run| {
                feed.slots.get(&run.topic).is_some_and(|slot| slot.confirmed < run.end())
            })
        };
        let is_unheard = |run: Item<'_>| {
            let unheard = self.topics.by_id.get(&run.topic).and_then(|topic| topic.unheard);
            unheard.is_some_and(|first| first < run.end())
        };
        let ids = chunk.items().map(|run| run.topic);
        self.blocks
            && (self.feeds.values().any(lacks)
                || (self.is_relayed && chunk.items().any(is_unheard))
                || self.audience.awaits(ids, &self.topics, &self.feeds, now))
    }
}
