//! Reads a batch that has arrived on a publisher's connection, and delivers its items to the
//! streams.

use std::time::{Duration, Instant};

use bytes::Bytes;

use super::assembly::Progress;
use super::connection::Connection;
use super::newest::Moment;
use super::shared::Shared;
use super::snapshot::StreamSnapshot;
use super::stream::Stream;
use super::streams::Streams;
use super::topics::ReceivedTopics;
use super::writer::Messages;
use crate::NodeId;
use crate::delivery::Loss;
use crate::encoding::{Fields, Position, TopicKey};
use crate::protocol::item::{Item, Open, Piece, Synced};
use crate::protocol::record::take_run;

/// Reads one batch. A method returns `None` if the publisher has broken the protocol or a limit.
#[derive(Debug)]
pub(super) struct BatchReader<'a> {
    pub(super) topics: &'a mut ReceivedTopics,
    pub(super) connection: &'a mut Connection,
    pub(super) shared: &'a mut Shared,
    /// The buffer that the batch lies in, if a large value may keep that alive.
    pub(super) buffer: Option<&'a Bytes>,
    /// The publisher's clock when it wrote the batch.
    pub(super) clock: u64,
    /// Whether the publisher had credit for this batch. If not, its values are refused.
    pub(super) is_within_window: bool,
    pub(super) now: Instant,
}

impl BatchReader<'_> {
    pub(super) fn read(mut self, items: &[u8]) -> Option<()> {
        let mut items = Fields(items);
        while !items.0.is_empty() {
            match Item::parse(&mut items)? {
                Item::Records { .. } | Item::Piece(_) | Item::Again { .. }
                    if !self.is_within_window =>
                {
                    return None;
                }
                Item::Records { time, records } => read_records(
                    time,
                    records,
                    &mut self.topics.streams,
                    self.topics.publisher,
                    self.shared,
                )?,
                Item::Piece(piece) => self.on_piece(piece)?,
                Item::Position(position) => self.on_position(position),
                Item::Open(open) => self.on_open(open)?,
                Item::Again { token, newest, piece } => {
                    self.on_replayed_piece(token, newest, piece)?
                }
                Item::Replayed { token, topic } => self.on_replay_end(token, topic),
                Item::Farewell(farewell) => self.topics.ending.on_final_farewell(farewell),
                Item::End { topic, length } => {
                    self.topics.end(topic, length, Some(self.connection), self.shared)
                }
                Item::Synced(synced) => self.on_synced(synced),
                Item::Lost { count, is_open } => {
                    self.on_lost(Loss { is_open, ..Loss::exactly(count) })
                }
                Item::LostEarlier => self.on_lost(Loss::LATE),
                Item::Mark(place) => self.connection.groups.on_mark(place, self.now),
                Item::Recall(key) => {
                    if let Some(stream) = self.topics.streams.opened(key) {
                        self.connection.groups.recall(stream, &mut self.shared.held_bytes);
                    }
                }
                Item::Unknown => {}
            }
        }
        Some(())
    }

    /// Converts a reading of the publisher's clock to this node's clock.
    fn moment(&self, stamp: u64) -> Moment {
        let age = Duration::from_nanos(self.clock.saturating_sub(stamp));
        Moment::of(age, self.now, self.shared.created)
    }

    fn on_piece(&mut self, piece: Piece<'_>) -> Option<()> {
        let ReceivedTopics { publisher, streams, assembly, .. } = self.topics;
        let (key, sequence) = piece.position;
        let Some(stream) = streams.opened(key) else { return Some(()) };
        match assembly.add(piece, self.buffer, self.shared.largest, &mut self.shared.recycler) {
            Progress::Partial => {}
            Progress::Whole(value) => {
                stream.counted = sequence;
                stream.skip_to(sequence, &mut self.shared.writer(*publisher));
                deliver(stream, piece.time, Messages::Large(&value), *publisher, self.shared);
            }
            Progress::Refused => return None,
        }
        Some(())
    }

    #[inline]
    fn on_position(&mut self, (key, sequence): Position) {
        let topics = &mut *self.topics;
        let Some(stream) = topics.streams.opened(key) else { return };
        topics.assembly.abandon(key);
        stream.counted = sequence;
        let lost = stream.skip_to(sequence, &mut self.shared.writer(topics.publisher));
        topics.count_lost(lost);
    }

    fn on_open(&mut self, open: Open<'_>) -> Option<()> {
        let (key, start) = open.start;
        if self.is_superseded(key, open.name) || !self.is_still_wanted(&open) {
            self.topics.streams.unbind(key.id());
            return Some(());
        }
        if self.topics.streams.with_key(key).is_none() {
            self.add_stream(&open)?;
        }
        let topics = &mut *self.topics;
        topics.streams.bind(key);
        if !open.goes_on {
            topics.assembly.abandon(key);
        }
        let stream = topics.streams.with_key(key)?;
        stream.counted = start;
        // A broker has sent kept values so far. Whatever follows them comes from the publisher
        // itself.
        if let Some(snapshot) = &mut stream.snapshot
            && snapshot.until == u64::MAX
        {
            snapshot.until = stream.next;
            stream.note(Loss::LATE, &stream.routes, &mut self.shared.writer(topics.publisher));
        }
        let lost = stream.skip_to(start, &mut self.shared.writer(topics.publisher));
        topics.count_lost(lost);
        Some(())
    }

    fn add_stream(&mut self, open: &Open<'_>) -> Option<()> {
        if !self.topics.streams.has_room() {
            return None;
        }
        let (key, start) = open.start;
        let subscriptions = &self.shared.subscriptions;
        let since = subscriptions.since(open.name)?.version;
        let mut stream = Stream::new(key, open.name, start, subscriptions.routes(open.name));
        stream.keep_last = open.keep_last;
        if open.kept > 0 {
            stream.snapshot =
                Some(StreamSnapshot::new(start + open.kept, self.moment(open.newest), since));
        }
        let out = &mut self.shared.writer(self.topics.publisher);
        if open.is_late {
            stream.report(Loss::LATE, out);
        }
        stream.note(if open.kept == 0 { Loss::NONE } else { Loss::OPENED }, &stream.routes, out);
        self.topics.add(stream);
        Some(())
    }

    /// Whether the topic has been wanted without a break since the version of the filters that the
    /// publisher has.
    fn is_still_wanted(&self, open: &Open<'_>) -> bool {
        let since = self.shared.subscriptions.matched_since(open.name);
        since.is_some_and(|since| self.connection.has_matched(open.name, open.version, since))
    }

    /// Whether a registration has no stream yet, and a broker has already sent values of a later
    /// one.
    fn is_superseded(&mut self, key: TopicKey, name: &str) -> bool {
        let streams = &mut self.topics.streams;
        if !streams.has_left_behind || streams.with_key(key).is_some() {
            return false;
        }
        let mut later = streams.matching(&name.into()).into_iter().filter(|&other| other > key);
        later.any(|other| streams.with_key(other).is_some_and(|stream| stream.is_left_behind))
    }

    /// Takes a piece of a kept value for the replay with this `token`.
    fn on_replayed_piece(&mut self, token: u64, newest: u64, piece: Piece<'_>) -> Option<()> {
        let is_too_large = piece.bytes.is_empty() && piece.total > 0;
        let value = if is_too_large {
            None
        } else {
            match self.connection.replays.assemble(piece, self.shared.largest) {
                Progress::Partial => return Some(()),
                Progress::Whole(value) => Some(value),
                Progress::Refused => return None,
            }
        };
        let (key, sequence) = piece.position;
        let moment = self.moment(newest);
        if let Some(stream) = self.topics.streams.with_key(key) {
            let message = (sequence, piece.time, value.as_deref());
            let out = &mut self.shared.writer(self.topics.publisher);
            stream.with_snapshot(|snapshot, owner| {
                snapshot.replay((token, moment), message, owner, out)
            });
        }
        Some(())
    }

    fn on_replay_end(&mut self, token: u64, key: TopicKey) {
        self.connection.replays.on_end();
        if let Some(stream) = self.topics.streams.with_key(key) {
            let out = &mut self.shared.writer(self.topics.publisher);
            stream.with_snapshot(|snapshot, owner| snapshot.release(Some(token), owner, out));
        }
    }

    fn on_synced(&mut self, synced: Synced) {
        self.connection.on_synced(synced.version);
        self.topics.ending.on_synced(synced);
        self.topics.synced = synced;
        self.topics.forgotten = None;
        if synced.version == self.shared.subscriptions.version {
            self.topics.finished = Vec::new();
        }
    }

    /// Reports a loss on topics that were never opened. Their names are unknown, so every queue
    /// gets a coarse gap. A loss from before the subscription concerns only those that catch up.
    fn on_lost(&mut self, loss: Loss) {
        if loss.is_none() {
            return;
        }
        self.topics.count_lost(loss.count);
        let Shared { subscriptions, sinks, .. } = self.shared;
        sinks.lost = sinks.lost.saturating_add(loss.count);
        for route in subscriptions.all_routes() {
            if !loss.is_late || sinks.catches_up(route) {
                sinks.block(route).push_gap(self.topics.publisher, "", loss);
            }
        }
    }
}

/// Delivers the small messages of one `Records` item. This is the subscriber's hot loop.
fn read_records(
    time: u64,
    mut records: &[u8],
    streams: &mut Streams,
    publisher: NodeId,
    shared: &mut Shared,
) -> Option<()> {
    while let all @ [_, ..] = records {
        let (id, count, run) = take_run(&mut records)?;
        let Some(stream) = streams.with_id(id) else { continue };
        let Some(route) = stream.plain_route() else {
            deliver(stream, time, Messages::Small(count, run), publisher, shared);
            continue;
        };
        // The records that follow for the same queue are copied in one go, whatever their topics.
        let block = shared.sinks.block(route);
        let mut received = u64::from(count);
        let mut ahead = records;
        stream.announce(publisher, time, count, block);
        while let Some((id, count, _)) = take_run(&mut ahead)
            && let Some(stream) =
                streams.with_id(id).filter(|stream| stream.plain_route() == Some(route))
        {
            stream.announce(publisher, time, count, block);
            records = ahead;
            received += u64::from(count);
        }
        block.push_announced(&all[..all.len() - records.len()]);
        shared.sinks.received += received;
    }
    Some(())
}

/// Delivers a stream's next messages from the connection, and then any from its group that were
/// waiting for them.
#[inline]
fn deliver(
    stream: &mut Stream,
    time: u64,
    messages: Messages<'_>,
    publisher: NodeId,
    shared: &mut Shared,
) {
    let first = stream.counted;
    let out = &mut shared.writer(publisher);
    stream.has_begun = true;
    stream.counted += messages.count();
    stream.deliver(first, time, messages, out);
    stream.release(out);
}
