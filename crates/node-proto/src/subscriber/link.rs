//! All that a node gets from one publisher, and what it says in return. A link outlasts its connections.

use std::mem;
use std::time::Instant;

use bytes::Bytes;

use super::assembly::{Assembly, Progress};
use super::clock::PublisherClock;
use super::connection::{Connection, Phase};
use super::groups::Limits;
use super::kept::{Heard, HeardTopics};
use super::sinks::Sinks;
use super::stream::{Messages, Outlet, Stream};
use super::streams::Streams;
use super::subscriptions::{Since, Subscriptions};
use crate::delivery::Loss;
use crate::protocol::item::{Item, Open, Synced};
use crate::protocol::record::take_run;
use crate::protocol::relay::Keep;
use crate::protocol::request::{FilterChange, Hello, Request, Resume, Subscribe};
use crate::protocol::{Batch, record};
use crate::topic::MAX_ENDED;
use crate::wire::{Fields, Position, TopicKey};
use crate::{HostClock, NodeId, TopicFilter};

/// So many wants go in one request.
const MAX_WANTS: usize = 16_384;

#[derive(Debug)]
pub(super) struct Link {
    publisher: NodeId,
    streams: Streams,
    pub(super) assembly: Assembly,
    pub(super) connection: Option<Connection>,
    clock: PublisherClock,
    /// How far the publisher has opened the topics. Those of them that have no stream have ended.
    synced: Synced,
    /// The topics that have ended while the publisher had older filters, under which it cannot tell that.
    finished: Vec<Position>,
    /// The messages that the publisher has reported lost.
    lost: u64,
    /// Where the publisher has said, in leaving, that its topics end.
    pub(super) ends: Vec<Position>,
    /// Full queues do not hold back the publisher.
    pub(super) is_draining: bool,
}

/// What all links of a node work on.
#[derive(Debug)]
pub(super) struct Shared {
    pub(super) id: NodeId,
    pub(super) born: Instant,
    pub(super) host_clock: Option<HostClock>,
    pub(super) largest: usize,
    pub(super) subscriptions: Subscriptions,
    pub(super) sinks: Sinks,
    /// Only brokers keep values of publishers that have gone, so in the mesh there is none.
    pub(super) heard: Option<HeardTopics>,
    pub(super) held_bytes: usize,
}

impl Shared {
    /// Whether a topic is wanted, and has brought nothing as late as the values of a publisher that has `left`.
    pub(super) fn awaits(&self, topic: &str, left: Instant) -> bool {
        self.heard.as_ref().is_some_and(|heard| heard.awaits(topic, left))
            && self.subscriptions.matches(topic)
    }

    fn hear(&mut self, topic: &str, what: Heard) {
        if let Some(heard) = &mut self.heard {
            heard.hear(topic, what);
        }
    }

    #[inline]
    fn outlet(&mut self, publisher: NodeId) -> Outlet<'_> {
        Outlet { publisher, sinks: &mut self.sinks, held_bytes: &mut self.held_bytes }
    }
}

impl Link {
    pub(super) fn new(publisher: NodeId) -> Self {
        let (streams, clock, synced, finished, ends) = Default::default();
        Self {
            publisher,
            streams,
            assembly: Assembly::default(),
            connection: None,
            clock,
            synced,
            finished,
            lost: 0,
            ends,
            is_draining: false,
        }
    }

    /// The number of topics that have begun and not ended.
    pub(super) fn streams(&self) -> usize {
        self.streams.len()
    }

    /// Whether it has a stream that a broker has opened or, if not `by_broker`, one that the publisher has.
    pub(super) fn has_stream(&self, by_broker: bool) -> bool {
        self.streams.iter().any(|stream| stream.is_left_behind == by_broker)
    }

    /// A new connection carries every topic, until its group is heard again.
    pub(super) fn set_connected(&mut self, is_connected: bool, shared: &mut Shared) {
        if mem::replace(&mut self.connection, is_connected.then(Connection::default)).is_some() {
            self.streams.unbind_all();
            for stream in self.streams.iter_mut() {
                stream.leave_group(&mut shared.held_bytes);
                (stream.group, stream.has_begun) = (None, false);
            }
        }
    }

    /// What has not come of the topics whose ends are known is lost.
    pub(super) fn finish(&mut self, shared: &mut Shared) {
        self.ends.sort_unstable();
        for (key, length) in mem::take(&mut self.ends) {
            self.end(key, Some(length), shared);
        }
    }

    /// Follows a change in the queues of a filter, and drops the streams that are no longer wanted.
    pub(super) fn reroute(&mut self, filter: &TopicFilter, shared: &mut Shared) {
        for key in self.streams.matching(filter) {
            let Some(stream) = self.streams.with_key(key) else { continue };
            if shared.subscriptions.matches(&stream.name) {
                stream.routes = shared.subscriptions.routes(&stream.name);
            } else {
                self.remove(key, shared);
            }
        }
    }

    /// Returns nothing at the first item that is malformed, or has values beyond the window.
    pub(super) fn take(
        &mut self,
        batch: Batch<'_>,
        shared: &mut Shared,
        now: Instant,
    ) -> Option<()> {
        let Some(connection) = self.connection.as_mut().filter(|it| it.phase != Phase::New) else {
            return Some(());
        };
        self.clock.on_batch(batch.head.clock, shared.subscriptions.version, now);
        if connection.phase != Phase::Subscribed {
            connection.phase =
                if batch.group.is_none() { Phase::Welcomed } else { connection.phase };
            return Some(());
        }
        let bytes = if batch.group.is_none() { batch.items.len() } else { 0 };
        let has_room = connection.on_batch(bytes, batch.head.urgency, now);
        let outcome = match batch.group {
            Some(place) => {
                let limits =
                    Limits { largest: shared.largest, is_stalled: !connection.full.is_empty() };
                let out = &mut shared.outlet(self.publisher);
                connection.groups.on_batch(
                    (place, batch.items),
                    limits,
                    (&mut self.streams, out),
                    now,
                )
            }
            None => self.read(batch.items, has_room, shared, now),
        };
        shared.sinks.commit(&mut self.connection.as_mut()?.full);
        outcome
    }

    /// Takes some last values that a broker has kept, if they are the latest of their topic's name or go on
    /// from what has come.
    pub(super) fn take_kept(&mut self, keep: Keep<'_>, left: Instant, shared: &mut Shared) {
        let ((key, first), is_awaited) = (keep.start, shared.awaits(keep.topic, left));
        if is_awaited && self.streams.has_room() && self.streams.with_key(key).is_none() {
            // What the publisher still has of earlier registrations would come out of order.
            for earlier in self.streams.matching(&keep.topic.into()) {
                if earlier < key {
                    self.end(earlier, None, shared);
                }
            }
            let routes = shared.subscriptions.routes(keep.topic);
            let stream = Stream::new(key, keep.topic, first, routes);
            // The publisher has never served this subscription, so nobody knows where that starts.
            let may_follow_others = first > 0 || key.registration() > 0;
            if may_follow_others && shared.subscriptions.predates(keep.topic, left) {
                stream.report(Loss::UNKNOWN, &mut shared.outlet(self.publisher));
            }
            self.streams.insert(Stream { kept_until: u64::MAX, ..stream });
        }
        self.streams.has_left_behind |= is_awaited;
        let is_alone = self.streams.matching(&keep.topic.into()).len() == 1;
        let Some(stream) = self.streams.with_key(key) else { return };
        stream.is_left_behind |= is_awaited;
        // The publisher may come back with what lies between, or with the rest of an earlier registration.
        if stream.is_left_behind || (first <= stream.next && is_alone) {
            shared.hear(&stream.name, Heard::Kept(left));
            let out = &mut shared.outlet(self.publisher);
            stream.skip_to(first, out);
            for (sequence, (time, value)) in (first..).zip(keep.values()) {
                let mut small = Vec::new();
                let messages = if value.len() < record::LARGE {
                    record::put(&mut small, key.id(), value);
                    Messages::Small(1, &small)
                } else {
                    Messages::Large(&Bytes::copy_from_slice(value))
                };
                stream.deliver(sequence, time, messages, out);
            }
        }
    }

    /// Says what is due. Returns when more will be.
    pub(super) fn speak(
        &mut self,
        shared: &mut Shared,
        now: Instant,
        mut say: impl FnMut(Request),
    ) -> Option<Instant> {
        let (subscriptions, phase) = (&shared.subscriptions, self.connection.as_ref()?.phase);
        let (version, age) = (subscriptions.version, (now - shared.born).as_nanos() as u64);
        let clock = shared.host_clock.map_or((0, 0), |born| (born.identity, born.between.0 + age));
        match phase {
            Phase::New => {
                let (subscriber, largest) = (shared.id, shared.largest as u32);
                say(Request::Hello(Hello { subscriber, publisher: self.publisher, largest }));
            }
            Phase::Welcomed => {
                let changes = subscriptions
                    .iter()
                    .chain(subscriptions.inherited())
                    .map(|(it, since)| self.change(it, Some(since), shared, now))
                    .collect();
                let positions =
                    self.streams.positions().chain(self.finished.iter().copied()).collect();
                let is_next = |key, sequence| self.streams.next_of(key) == Some(sequence);
                let unfinished =
                    self.assembly.progress().filter(|&(key, sequence, _)| is_next(key, sequence));
                let unfinished = unfinished.map(|(key, _, offset)| (key, offset as u64)).collect();
                let resume = Resume { synced: self.synced, lost: self.lost, positions, unfinished };
                say(Request::Subscribe(Subscribe { version, changes, resume, clock }));
                // They have set where their topics start, and other filters keep those open.
                let changes = Vec::from_iter(subscriptions.stand_ins().map(FilterChange::Remove));
                if !changes.is_empty() {
                    say(Request::Subscribe(Subscribe { version, changes, ..Subscribe::default() }));
                }
            }
            Phase::Subscribed if !subscriptions.journal.is_empty() => {
                // A request has to be small enough for a broker to pass on.
                let first = version - subscriptions.journal.len() as u64;
                for (told, changes) in (0..).step_by(4096).zip(subscriptions.journal.chunks(4096)) {
                    let version = first + told + changes.len() as u64;
                    let changes = changes
                        .iter()
                        .map(|(it, since)| self.change(it.clone(), *since, shared, now))
                        .collect();
                    say(Request::Subscribe(Subscribe {
                        version,
                        changes,
                        resume: Resume::default(),
                        clock,
                    }));
                }
            }
            Phase::Greeted | Phase::Subscribed => {}
        }
        let connection = self.connection.as_mut()?;
        connection.phase = if matches!(phase, Phase::New | Phase::Greeted) {
            Phase::Greeted
        } else {
            Phase::Subscribed
        };
        connection.groups.on_timeout(&mut self.streams, &mut shared.held_bytes, now);
        // An acknowledgement confirms a group's batches, so what they have not brought must be asked for first.
        for wants in mem::take(&mut connection.groups.wants).chunks(MAX_WANTS) {
            say(Request::Want(wants.into()));
        }
        if let Some(ack) = connection.poll_ack(self.is_draining, now) {
            say(Request::Ack(ack));
        }
        connection.deadline()
    }

    fn change(
        &self,
        filter: TopicFilter,
        since: Option<Since>,
        shared: &Shared,
        now: Instant,
    ) -> FilterChange {
        let Some(since) = since else { return FilterChange::Remove(filter) };
        let own = || since.instant.saturating_duration_since(shared.born).as_nanos() as u64;
        let clock = if self.publisher == shared.id { own() } else { self.clock.at(since) };
        FilterChange::Add {
            filter,
            version: since.version,
            since: clock,
            age: now.saturating_duration_since(since.instant).as_nanos() as u64,
        }
    }

    fn read(
        &mut self,
        items: &[u8],
        has_room: bool,
        shared: &mut Shared,
        now: Instant,
    ) -> Option<()> {
        let mut items = Fields(items);
        while !items.0.is_empty() {
            let (item, connection) = (Item::parse(&mut items)?, self.connection.as_mut()?);
            match item {
                Item::Records { .. } | Item::Piece(_) if !has_room => return None,
                Item::Records { time, records } => self.read_records(time, records, shared)?,
                Item::Piece(piece) => {
                    let Some(stream) = self.streams.opened(piece.position.0) else { continue };
                    match self.assembly.add(piece, shared.largest) {
                        Progress::Partial => {}
                        Progress::Whole(value) => {
                            stream.counted = piece.position.1;
                            stream.skip_to(stream.counted, &mut shared.outlet(self.publisher));
                            on_messages(
                                stream,
                                piece.time,
                                Messages::Large(&value),
                                self.publisher,
                                shared,
                            );
                        }
                        Progress::Refused => return None,
                    }
                }
                Item::Position((key, sequence)) => {
                    let Some(stream) = self.streams.opened(key) else { continue };
                    self.assembly.abandon(key);
                    stream.counted = sequence;
                    self.lost = self.lost.saturating_add(
                        stream.skip_to(sequence, &mut shared.outlet(self.publisher)),
                    );
                }
                Item::Open(open) => self.open(open, shared)?,
                Item::End { topic, length } => self.end(topic, length, shared),
                Item::Synced(synced) => {
                    connection.on_synced(synced.version);
                    self.synced = synced;
                    if synced.version == shared.subscriptions.version {
                        self.finished = Vec::new();
                    }
                }
                Item::Lost { count: 0, is_open: false } => {}
                Item::Lost { count, is_open } => {
                    (self.lost, shared.sinks.lost) =
                        (self.lost.saturating_add(count), shared.sinks.lost.saturating_add(count));
                    for index in shared.subscriptions.all_routes() {
                        shared.sinks.block(index).push_gap(
                            self.publisher,
                            "",
                            Loss { count, is_open },
                        );
                    }
                }
                Item::Mark(place) => connection.groups.on_mark(place, now),
                Item::Recall(key) => {
                    if let Some(stream) = self.streams.opened(key) {
                        connection.groups.recall(stream, &mut shared.held_bytes);
                    }
                }
                Item::Unknown => {}
            }
        }
        Some(())
    }

    fn read_records(&mut self, time: u64, mut records: &[u8], shared: &mut Shared) -> Option<()> {
        while let all @ [_, ..] = records {
            let (id, count, run) = take_run(&mut records)?;
            let Some(stream) = self.streams.with_id(id) else { continue };
            let Some(route) = stream.plain_route() else {
                on_messages(stream, time, Messages::Small(count, run), self.publisher, shared);
                continue;
            };
            // The records that follow for the same queue are copied in one go, whatever their topics.
            let (block, mut received, mut ahead) =
                (shared.sinks.block(route), u64::from(count), records);
            stream.announce(self.publisher, time, count, block);
            while let Some((id, count, _)) = take_run(&mut ahead)
                && let Some(stream) =
                    self.streams.with_id(id).filter(|it| it.plain_route() == Some(route))
            {
                stream.announce(self.publisher, time, count, block);
                (records, received) = (ahead, received + u64::from(count));
            }
            block.push_announced(&all[..all.len() - records.len()]);
            shared.sinks.received += received;
        }
        Some(())
    }

    fn open(&mut self, open: Open<'_>, shared: &mut Shared) -> Option<()> {
        let (key, start) = open.start;
        let since = shared.subscriptions.matched_since(open.name);
        if self.is_superseded(key, open.name)
            || !since.is_some_and(|since| {
                self.connection
                    .as_ref()
                    .is_some_and(|it| it.has_matched(open.name, open.version, since))
            })
        {
            self.streams.unbind(key.id());
            return Some(());
        }
        if self.streams.with_key(key).is_none() {
            self.streams.has_room().then_some(())?;
            let stream = Stream::new(key, open.name, start, shared.subscriptions.routes(open.name));
            stream.report(
                Loss { count: 0, is_open: open.is_late },
                &mut shared.outlet(self.publisher),
            );
            self.streams.insert(Stream { kept_until: start + open.kept, ..stream });
        }
        self.streams.bind(key);
        if !open.goes_on {
            self.assembly.abandon(key);
        }
        let stream = self.streams.with_key(key)?;
        stream.counted = start;
        // What follows the values that a broker has kept comes from the publisher itself.
        stream.kept_until =
            if stream.kept_until == u64::MAX { stream.next } else { stream.kept_until };
        self.lost =
            self.lost.saturating_add(stream.skip_to(start, &mut shared.outlet(self.publisher)));
        Some(())
    }

    /// Whether a broker has already brought a later registration of a topic that has not begun.
    fn is_superseded(&mut self, key: TopicKey, name: &str) -> bool {
        self.streams.has_left_behind
            && self.streams.with_key(key).is_none()
            && self.streams.matching(&name.into()).into_iter().any(|other| {
                other > key && self.streams.with_key(other).is_some_and(|it| it.is_left_behind)
            })
    }

    fn end(&mut self, key: TopicKey, length: Option<u64>, shared: &mut Shared) {
        let Some(stream) = self.streams.with_key(key) else { return };
        let out = &mut shared.outlet(self.publisher);
        match length {
            Some(length) => self.lost = self.lost.saturating_add(stream.skip_to(length, out)),
            None => stream.report(Loss::UNKNOWN, out),
        }
        // What a broker has kept of it must not come a second time.
        if stream.is_left_behind {
            shared.hear(&stream.name, Heard::Live);
        }
        if self.synced.version < shared.subscriptions.version && self.finished.len() < MAX_ENDED {
            self.finished.push((key, stream.next));
        }
        self.remove(key, shared);
    }

    fn remove(&mut self, key: TopicKey, shared: &mut Shared) {
        self.assembly.abandon(key);
        if let Some((mut stream, connection)) =
            self.streams.remove(key).zip(self.connection.as_mut())
        {
            connection.groups.forget(&mut stream, &mut shared.held_bytes);
        }
    }
}

/// Takes a topic's next messages on the connection.
#[inline]
fn on_messages(
    stream: &mut Stream,
    time: u64,
    messages: Messages<'_>,
    publisher: NodeId,
    shared: &mut Shared,
) {
    if !mem::replace(&mut stream.has_begun, true) {
        shared.hear(&stream.name, Heard::Live);
    }
    let (first, out) = (stream.counted, &mut shared.outlet(publisher));
    stream.counted += messages.count();
    stream.deliver(first, time, messages, out);
    stream.release(out);
}
