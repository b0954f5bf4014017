//! All that a node gets from one publisher, and what it says in return. A link outlasts its connections.

use std::mem;
use std::time::{Duration, Instant};

use foldhash::HashSet;

use super::assembly::{Assembly, Progress};
use super::clock::PublisherClock;
use super::connection::{Connection, Phase};
use super::ending::Ending;
use super::groups::Limits;
use super::newest::Moment;
use super::pacing::Pacing;
use super::shared::Shared;
use super::sinks::{GENERAL, Routes, SinkIndex};
use super::snapshot::Snapshot;
use super::stream::Stream;
use super::streams::{Packed, Streams};
use super::subscriptions::Since;
use super::writer::{Messages, with_messages};
use crate::delivery::Loss;
use crate::discovery::Record;
use crate::encoding::{Fields, Position, TopicKey};
use crate::protocol::Batch;
use crate::protocol::farewell::Farewell;
use crate::protocol::item::{Item, Open, Piece, Synced};
use crate::protocol::record::take_run;
use crate::protocol::relay::Keep;
use crate::protocol::request::{FilterChange, Hello, Request, Resume, Subscribe};
use crate::topic::MAX_ENDED;
use crate::{NodeId, TopicFilter};

/// So many wants go in one request.
const MAX_WANTS: usize = 16_384;

#[derive(Debug)]
pub(super) struct RemotePublisher {
    publisher: NodeId,
    streams: Streams,
    assembly: Assembly,
    pub(super) connection: Option<Connection>,
    clock: PublisherClock,
    /// How far the publisher has opened the topics. Those of them that have no stream have ended.
    synced: Synced,
    /// The publisher is to be asked for a new Synced. It sends one by itself only when it opens a topic.
    needs_synced: bool,
    /// The topics that have ended while the publisher had older filters, under which it cannot tell that.
    finished: Vec<Position>,
    /// The messages that the publisher has reported lost.
    lost: u64,
    /// An earlier link to the publisher may have brought messages from before this moment.
    forgotten: Option<Instant>,
    /// The publisher has been a member, and has not closed.
    pub(super) may_reconnect: bool,
    /// It has been given up and has not connected since, so its streams have had their last gaps.
    is_given_up: bool,
    pacing: Pacing,
    pub(super) ending: Ending,
    /// Full queues do not hold back the publisher.
    pub(super) is_draining: bool,
}

/// A queue that has just been added, and the topics of which it has been given what waited in the general one.
pub(super) type NewQueue<'a> = (SinkIndex, &'a HashSet<(NodeId, &'a str)>);

impl RemotePublisher {
    pub(super) fn new(publisher: NodeId, forgotten: Option<Instant>) -> Self {
        let (streams, clock, synced, finished, pacing, ending) = Default::default();
        Self {
            publisher,
            streams,
            assembly: Assembly::default(),
            connection: None,
            clock,
            synced,
            needs_synced: false,
            finished,
            lost: 0,
            forgotten,
            may_reconnect: false,
            is_given_up: false,
            pacing,
            ending,
            is_draining: false,
        }
    }

    /// Whether a topic has begun and not ended, or the publisher may have had one that was never heard of.
    pub(super) fn is_unfinished(&self) -> bool {
        self.streams.len() > 0
            || self.synced.registrations < self.ending.unseen
            || self.ending.has_missed()
    }

    /// A wanted topic has left the publisher's record. It has surely been opened once a Synced covers `needed`.
    pub(super) fn on_withdrawn(&mut self, topic: &str, needed: Synced) {
        if !self.synced.covers(needed) {
            self.ending.on_missed(topic, needed);
            self.needs_synced = true;
        }
    }

    /// Whether it knows anything that a later connection, or a broker's further values, would need.
    pub(super) fn is_worth_keeping(&self) -> bool {
        (self.may_reconnect && self.synced.version > 0) || self.streams.len() > 0
    }

    /// Whether the publisher has the present filters, and has brought the kept values of them all.
    pub(super) fn has_snapshot(&mut self, shared: &Shared) -> bool {
        !self.awaits_answer(shared) && self.pacing.is_complete(&mut self.streams)
    }

    /// Whether the publisher has yet to confirm the present filters.
    pub(super) fn awaits_answer(&self, shared: &Shared) -> bool {
        self.synced.version < shared.subscriptions.version
    }

    /// Takes its streams out, for a time without a connection.
    pub(super) fn pack(&mut self, shared: &mut Shared) -> Packed {
        self.set_connected(false, shared);
        (self.assembly, self.pacing) = Default::default();
        let out = &mut shared.writer(self.publisher);
        for stream in self.streams.iter_mut() {
            stream.with_snapshot(|snapshot, owner| snapshot.release_holding(owner, out));
        }
        shared.sinks.commit(&mut Vec::new());
        mem::take(&mut self.streams).pack(shared.subscriptions.version, shared.sinks.count)
    }

    /// Puts back the streams that have been wanted ever since, with their present queues.
    pub(super) fn unpack(&mut self, packed: Packed, shared: &mut Shared) {
        let (version, queues) = (packed.version, packed.queues);
        for mut stream in packed.into_streams() {
            let since = shared.subscriptions.since(&stream.name).map(|since| since.version);
            let Some(since) = since.filter(|&since| since <= version) else { continue };
            let routes = shared.subscriptions.routes(&stream.name);
            let is_old = |&route: &SinkIndex| shared.sinks.serial(route) < queues;
            stream.set_routes(
                routes.iter().copied().filter(is_old).collect(),
                &mut shared.held_bytes,
            );
            for &route in routes.iter().filter(|route| !is_old(route)) {
                stream.add_late_queue(route, since, &shared.sinks);
            }
            stream.routes = routes;
            self.pacing.on_stream(&stream);
            self.streams.insert(stream);
        }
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
        if let Some(connection) = &mut self.connection {
            (self.may_reconnect, self.is_given_up) = (true, false);
            let replays =
                self.streams.iter().flat_map(|it| &it.snapshot).flat_map(|it| it.replays());
            replays.for_each(|replay| connection.replays.add(replay.token, replay.from.0));
        }
    }

    /// The publisher has said this other than on the connection.
    pub(super) fn on_farewell(&mut self, farewell: Farewell, shared: &Shared, now: Instant) {
        if !self.clock.is_known() {
            self.clock.on_batch(farewell.clock, shared.subscriptions.version, now);
        }
        self.ending.on_farewell(farewell, false);
    }

    /// Reports what is missing of a publisher that has closed or is given up, by its last known `record`. The
    /// streams stay only if it `may_return`, or if a broker is still bringing their values.
    pub(super) fn conclude(
        &mut self,
        record: Option<&Record>,
        may_return: bool,
        shared: &mut Shared,
    ) {
        let (clock, may_return) =
            (mem::take(&mut self.clock), may_return && !self.ending.is_final());
        if let Some(&Record { registrations, .. }) = record {
            self.ending.on_growth(Synced { version: shared.subscriptions.version, registrations });
        }
        let (mut gaps, ends) = self.ending.begin(self.publisher, &clock, self.synced);
        let finished = HashSet::from_iter(self.finished.iter().map(|&(key, _)| key));
        for end in ends {
            if self.streams.with_key(end.key).is_some() {
                gaps.on_count(&end.name);
                self.end(end.key, Some(end.length), shared);
            } else if !finished.contains(&end.key) {
                gaps.on_unopened(&end, self.synced.version > 0, shared);
            }
        }
        let mut over = Vec::new();
        for stream in self.streams.iter_mut() {
            let (awaits_kept, out) = (stream.awaits_kept(), &mut shared.writer(self.publisher));
            let unserved = stream.snapshot.as_ref().map(|it| it.unserved()).unwrap_or_default();
            stream.with_snapshot(|snapshot, owner| snapshot.release(None, owner, out));
            if gaps.is_unsure_of(&stream.name, awaits_kept, shared) {
                stream.report(Loss::UNKNOWN, &mut shared.writer(self.publisher));
            }
            // The gap has not waited for their kept values, which can still come from the publisher or a broker.
            let since = shared.subscriptions.since(&stream.name);
            for (route, since) in unserved.into_iter().zip(since.into_iter().cycle()) {
                stream.add_late_queue(route, since.version, &shared.sinks);
            }
            over.extend(
                (!may_return && !stream.is_left_behind).then_some((stream.key, stream.next)),
            );
        }
        over.into_iter().for_each(|(key, length)| self.end(key, Some(length), shared));
        record.into_iter().for_each(|record| gaps.on_record(record, shared));
        self.ending.finish(gaps, shared);
        (self.clock, self.may_reconnect, self.is_given_up) = (clock, may_return, may_return);
        shared.sinks.commit(&mut Vec::new());
    }

    /// Follows a change in the queues of a filter, and drops the streams that are no longer wanted.
    pub(super) fn reroute(
        &mut self,
        filter: &TopicFilter,
        new: Option<NewQueue<'_>>,
        shared: &mut Shared,
    ) {
        if self.streams.len() == 0 {
            return;
        }
        for key in self.streams.matching(filter) {
            let Some(stream) = self.streams.with_key(key) else { continue };
            let Some(since) = shared.subscriptions.since(&stream.name) else {
                stream.set_routes(Default::default(), &mut shared.held_bytes);
                self.remove(key, shared);
                continue;
            };
            let was_general = stream.routes[..] == [GENERAL];
            stream.set_routes(shared.subscriptions.routes(&stream.name), &mut shared.held_bytes);
            if let Some((route, handed_over)) = new
                && !(was_general && handed_over.contains(&(self.publisher, &*stream.name)))
                && let Some(token) = stream.add_late_queue(route, since.version, &shared.sinks)
                && let Some(connection) = &mut self.connection
            {
                connection.replays.add(token, key);
            }
            self.pacing.on_stream(stream);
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
                let out = &mut shared.writer(self.publisher);
                connection.groups.on_batch(
                    (place, batch.items),
                    limits,
                    (&mut self.streams, out),
                    now,
                )
            }
            None => self.read(batch, has_room, shared, now),
        };
        shared.sinks.commit(&mut self.connection.as_mut()?.full);
        outcome
    }

    /// Takes some last values that a broker has kept, if a queue awaits them or they go on from what has come.
    pub(super) fn take_kept(
        &mut self,
        keep: Keep<'_>,
        shared: &mut Shared,
        now: Instant,
    ) -> Option<()> {
        let ((key, first), moment) = (keep.start, Moment::of(keep.age, now, shared.created));
        let since = shared.subscriptions.since(keep.topic)?;
        if self.streams.with_key(key).is_none() {
            (self.streams.has_room() && shared.awaits(&keep, now)).then_some(())?;
            let (lacking, mut earlier) =
                (shared.lacking(&keep, now), self.streams.matching(&keep.topic.into()));
            earlier.retain(|&other| other < key);
            // A publisher that may come back is to give the account of what came before these values. If it has
            // ended their topic, they are from a broker that is behind.
            let opened = Synced { version: since.version, registrations: key.registration() + 1 };
            let is_new = lacking.is_empty() && earlier.is_empty() && !self.synced.covers(opened);
            (!self.may_reconnect || is_new).then_some(())?;
            for other in earlier {
                self.end(other, self.streams.next_of(other), shared);
            }
            let routes = shared.subscriptions.routes(keep.topic);
            if self.clock.is_known() {
                shared.sinks.commit(&mut Vec::new());
                routes
                    .iter()
                    .for_each(|&it| shared.sinks.queue(it).put_first(&keep.topic.into(), |_| true));
            }
            // The publisher has never served these queues, so they lack something unless they now get all that it
            // has had. One that has had a newer value gets none of these.
            let is_all = first == 0 && key.registration() == 0;
            let served = if is_all { shared.awaiting(&keep, now) } else { Routes::new() };
            for route in lacking.into_iter().filter(|route| !served.contains(route)) {
                shared.sinks.kept(route).push_gap(self.publisher, keep.topic, Loss::UNKNOWN);
            }
            let mut stream = Stream::new(key, keep.topic, first, routes);
            (stream.keep_last, stream.is_left_behind) = (keep.keep_last, true);
            stream.snapshot = Some(Snapshot::new(u64::MAX, moment, since.version));
            self.streams.insert(stream);
        }
        let is_alone = self.streams.matching(&keep.topic.into()).len() == 1;
        let (stream, out) = (self.streams.with_key(key)?, &mut shared.writer(self.publisher));
        // The publisher may come back with what lies between, or with the rest of an earlier registration.
        let follows = stream.is_left_behind || (first <= stream.next && is_alone);
        let (reached, late_queues) = (stream.next, stream.late_queues());
        stream.with_snapshot(|snapshot, owner| snapshot.replay_kept(&keep, moment, owner, out));
        if follows {
            stream.skip_to(first, out);
            for (sequence, (time, value)) in (first..).zip(keep.values()) {
                with_messages(key, value, |messages| stream.deliver(sequence, time, messages, out));
            }
        }
        // The broker's values need not be the publisher's last, so the stream must again end with an open gap.
        if self.is_given_up && !stream.is_left_behind {
            let waiting = stream.late_queues();
            let served = late_queues.into_iter().filter(|route| !waiting.contains(route));
            if stream.next > reached {
                stream.report(Loss::UNKNOWN, out);
            } else {
                served.for_each(|it| {
                    out.sinks.block(it).push_gap(self.publisher, keep.topic, Loss::UNKNOWN)
                });
            }
        }
        Some(())
    }

    /// Says what is due. Returns when more will be.
    pub(super) fn send_requests(
        &mut self,
        shared: &mut Shared,
        now: Instant,
        mut send: impl FnMut(Request),
    ) -> Option<Instant> {
        let (subscriptions, phase) = (&shared.subscriptions, self.connection.as_ref()?.phase);
        let (version, age) = (subscriptions.version, (now - shared.created).as_nanos() as u64);
        let clock =
            shared.host_clock.map_or((0, 0), |created| (created.identity, created.between.0 + age));
        match phase {
            Phase::New => {
                let (subscriber, largest) = (shared.id, shared.largest as u32);
                send(Request::Hello(Hello { subscriber, publisher: self.publisher, largest }));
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
                let forgotten = self.forgotten.filter(|_| self.publisher != shared.id);
                let forgotten =
                    forgotten.map_or(0, |instant| self.clock.at(Since { instant, version: 0 }));
                let resume = Resume {
                    synced: self.synced,
                    lost: self.lost,
                    positions,
                    unfinished,
                    forgotten,
                };
                send(Request::Subscribe(Subscribe { version, changes, resume, clock }));
                // They have set where their topics start, and other filters keep those open.
                let changes = Vec::from_iter(subscriptions.stand_ins().map(FilterChange::Remove));
                if !changes.is_empty() {
                    send(Request::Subscribe(Subscribe {
                        version,
                        changes,
                        ..Subscribe::default()
                    }));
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
                    send(Request::Subscribe(Subscribe {
                        version,
                        changes,
                        resume: Resume::default(),
                        clock,
                    }));
                }
            }
            Phase::Subscribed if self.needs_synced => {
                send(Request::Subscribe(Subscribe { version, ..Subscribe::default() }));
            }
            Phase::Greeted | Phase::Subscribed => {}
        }
        self.needs_synced = false;
        let connection = self.connection.as_mut()?;
        connection.phase = if matches!(phase, Phase::New | Phase::Greeted) {
            Phase::Greeted
        } else {
            Phase::Subscribed
        };
        connection.groups.on_timeout(&mut self.streams, &mut shared.held_bytes, now);
        // An acknowledgement confirms a group's batches, so what they have not brought must be asked for first.
        for wants in mem::take(&mut connection.groups.wants).chunks(MAX_WANTS) {
            send(Request::Want(wants.into()));
        }
        let is_awaited = shared.is_awaited(now);
        if connection.phase == Phase::Subscribed
            && let replays = connection.replays.poll(&mut self.streams, &shared.sinks, is_awaited)
            && !replays.is_empty()
        {
            send(Request::Replay(replays));
        }
        let may_hold = !(is_awaited || self.synced.version < version);
        let has_kept_backlog =
            self.pacing.holds_back(connection.is_urgent, &mut self.streams, &shared.sinks)
                && may_hold;
        if let Some(ack) = connection.poll_ack(has_kept_backlog, self.is_draining, now) {
            send(Request::Ack(ack));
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
        let own = || since.instant.saturating_duration_since(shared.created).as_nanos() as u64;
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
        batch: Batch<'_>,
        has_room: bool,
        shared: &mut Shared,
        now: Instant,
    ) -> Option<()> {
        let (mut items, created) = (Fields(batch.items), shared.created);
        let moment = |stamp: u64| {
            Moment::of(Duration::from_nanos(batch.head.clock.saturating_sub(stamp)), now, created)
        };
        while !items.0.is_empty() {
            let (item, connection) = (Item::parse(&mut items)?, self.connection.as_mut()?);
            match item {
                Item::Records { .. } | Item::Piece(_) | Item::Again { .. } if !has_room => {
                    return None;
                }
                Item::Records { time, records } => self.read_records(time, records, shared)?,
                Item::Piece(piece) => {
                    let Some(stream) = self.streams.opened(piece.position.0) else { continue };
                    match self.assembly.add(piece, shared.largest) {
                        Progress::Partial => {}
                        Progress::Whole(value) => {
                            stream.counted = piece.position.1;
                            stream.skip_to(stream.counted, &mut shared.writer(self.publisher));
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
                        stream.skip_to(sequence, &mut shared.writer(self.publisher)),
                    );
                }
                Item::Open(open) => self.open(open, moment(open.newest), shared)?,
                Item::Again { token, newest, piece } => {
                    self.replay((token, moment(newest)), piece, shared)?
                }
                Item::Replayed { token, topic } => {
                    connection.replays.on_end();
                    let Some(stream) = self.streams.with_key(topic) else { continue };
                    let out = &mut shared.writer(self.publisher);
                    stream
                        .with_snapshot(|snapshot, owner| snapshot.release(Some(token), owner, out));
                }
                Item::Farewell(farewell) => self.ending.on_farewell(farewell, true),
                Item::End { topic, length } => self.end(topic, length, shared),
                Item::Synced(synced) => {
                    connection.on_synced(synced.version);
                    self.ending.on_synced(synced);
                    (self.synced, self.forgotten) = (synced, None);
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

    /// Takes a piece of a kept value for the replay with this token.
    fn replay(&mut self, of: (u64, Moment), piece: Piece<'_>, shared: &mut Shared) -> Option<()> {
        let ((key, sequence), replays) = (piece.position, &mut self.connection.as_mut()?.replays);
        let is_too_large = piece.bytes.is_empty() && piece.total > 0;
        let value = if is_too_large { None } else { replays.assemble(piece, shared.largest)? };
        if let Some(stream) = self.streams.with_key(key).filter(|_| is_too_large || value.is_some())
        {
            let (message, out) =
                ((sequence, piece.time, value.as_deref()), &mut shared.writer(self.publisher));
            stream.with_snapshot(|snapshot, owner| _ = snapshot.replay(of, message, owner, out));
        }
        Some(())
    }

    /// The newest of the topic's kept values is from this `moment`.
    fn open(&mut self, open: Open<'_>, moment: Moment, shared: &mut Shared) -> Option<()> {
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
            let mut stream =
                Stream::new(key, open.name, start, shared.subscriptions.routes(open.name));
            let since = shared.subscriptions.since(open.name)?.version;
            stream.keep_last = open.keep_last;
            stream.snapshot =
                (open.kept > 0).then(|| Snapshot::new(start + open.kept, moment, since));
            stream.report(
                Loss { count: 0, is_open: open.is_late },
                &mut shared.writer(self.publisher),
            );
            self.pacing.on_stream(&stream);
            self.streams.insert(stream);
        }
        self.streams.bind(key);
        if !open.goes_on {
            self.assembly.abandon(key);
        }
        let stream = self.streams.with_key(key)?;
        stream.counted = start;
        // What follows the values that a broker has kept comes from the publisher itself.
        if let Some(snapshot) = stream.snapshot.as_mut().filter(|it| it.until == u64::MAX) {
            snapshot.until = stream.next;
        }
        self.lost =
            self.lost.saturating_add(stream.skip_to(start, &mut shared.writer(self.publisher)));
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
        let out = &mut shared.writer(self.publisher);
        match length {
            Some(length) => self.lost = self.lost.saturating_add(stream.skip_to(length, out)),
            None => stream.report(Loss::UNKNOWN, out),
        }
        stream.with_snapshot(|snapshot, owner| snapshot.release(None, owner, out));
        for &route in &stream.routes {
            match stream.keep_last {
                0 => shared.sinks.on_end(route, &stream.name),
                // What a broker has kept of it must not come a second time, or after its gap.
                _ => shared.sinks.mark_accounted(
                    route,
                    (self.publisher, &stream.name),
                    key.registration(),
                ),
            }
        }
        if self.may_reconnect {
            self.ending.on_end(&stream.name, &shared.subscriptions);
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
    stream.has_begun = true;
    let (first, out) = (stream.counted, &mut shared.writer(publisher));
    stream.counted += messages.count();
    stream.deliver(first, time, messages, out);
    stream.release(out);
}
