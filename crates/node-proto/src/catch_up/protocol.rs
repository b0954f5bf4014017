//! What a receiver and a recorder say to each other. Each message is a value on a [reserved](RESERVED) topic.

use std::time::Duration;

use bytes::{BufMut, Bytes};
use foldhash::HashMap;

use super::position::{MAX_STREAMS, Position, StreamId, StreamState};
use crate::delivery::{Delivery, Label, Loss, OwnedName, TopicGap, TopicMessage};
use crate::encoding::{Fields, Put};
use crate::protocol::record::LARGE;
use crate::topic::{FilterMap, MAX_TOPICS, RESERVED, is_reserved};
use crate::{NodeId, TopicFilter, is_name};

/// A page ends once it has this many bytes.
pub const PAGE: usize = 1 << 20;
/// A fetch has at most this many bytes.
pub(super) const MAX_FETCH: usize = 6 << 20;
/// A message takes at most this much of a page besides its value, if it is the only one.
pub const OVERHEAD: usize = 512;

/// A recorder's clock that seems ahead by less than these nanoseconds may only show how long the fetch has taken.
const TRANSIT: i64 = 2_000_000_000;

const STREAM: u8 = 1;
const MESSAGE: u8 = 2;
const GAP: u8 = 3;

/// Every recorder registers this topic, and publishes its [`Departures`](super::Departures) on it each second.
pub fn presence_topic() -> String {
    format!("{RESERVED}recorder")
}

/// A receiver publishes its fetches on this prefix, followed by a name of its own.
pub fn fetch_prefix() -> String {
    format!("{RESERVED}fetch/")
}

/// Returns the topic on which the recorders answer the fetches that come on a topic.
pub fn page_topic(fetch_topic: &str) -> String {
    fetch_topic.replacen("fetch/", "page/", 1)
}

/// A place in one recorder's recording, which only that recorder understands. The default is its start.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor(pub [u64; 3]);

/// Asks a recorder for a page of its entries. It holds all that the recorder needs, so that keeps no state.
#[derive(Debug)]
pub struct Fetch {
    /// The recorder that is to answer.
    pub recorder: NodeId,
    /// The answer repeats this number.
    pub serial: u64,
    /// Where the last page has ended.
    pub cursor: Cursor,
    /// Nothing that was recorded before this time is wanted.
    pub from: u64,
    /// The largest page that the receiver takes.
    pub largest: usize,
    filters: FilterMap<()>,
    /// The time of the receiver's position.
    pub time: u64,
    told: u64,
    /// What turns a time of the recorder's clock into one of the receiver's.
    offset: i64,
    /// The receiver's streams, if it has listed them.
    streams: Option<HashMap<StreamId, (u64, StreamState)>>,
}

/// What a receiver puts into a [`Fetch`].
#[derive(Debug)]
pub(super) struct FetchFields<'a> {
    pub(super) recorder: NodeId,
    pub(super) serial: u64,
    pub(super) cursor: Cursor,
    pub(super) from: u64,
    pub(super) largest: usize,
    pub(super) filters: &'a [TopicFilter],
    pub(super) position: &'a Position,
    pub(super) lists_streams: bool,
    pub(super) now: u64,
}

impl FetchFields<'_> {
    pub(super) fn encode(&self) -> Vec<u8> {
        let Position { time, told, streams, .. } = self.position;
        let mut out = Vec::new();
        out.put_node(self.recorder);
        let numbers = [self.serial, self.from, self.largest as u64, *time, *told, self.now];
        numbers.into_iter().chain(self.cursor.0).for_each(|number| out.put_u64(number));
        out.put_list(self.filters, |out, filter| filter.put(out));
        let without_streams = out.len();
        if self.lists_streams {
            out.put_u32(streams.len() as u32);
            for (id, stream) in streams {
                out.put_node(id.publisher);
                out.put_varint(id.registration);
                out.put_varint(stream.next);
                out.put_u8(stream.state as u8);
            }
        }
        // The list only saves traffic, since the receiver drops what it has had.
        if out.len() > self.largest.min(MAX_FETCH) {
            out.truncate(without_streams);
        }
        out
    }
}

impl Fetch {
    /// Reads a fetch at the recorder's time `now`. If the recorder's clock is behind the receiver's, the fetch's times
    /// move back by as much, so that no stream starts late.
    pub fn parse(bytes: &[u8], now: u64) -> Option<Self> {
        let fields = &mut Fields(Some(bytes).filter(|bytes| bytes.len() <= MAX_FETCH)?);
        let recorder = fields.node()?;
        let [serial, from, largest, time, told, their_now] = numbers(fields)?;
        let cursor = Cursor(numbers(fields)?);
        let filters = parse_filters(fields)?;
        let streams = if fields.0.is_empty() { None } else { Some(parse_streams(fields)?) };
        let [from, time, told] =
            [from, time, told].map(|it| it.saturating_sub(their_now.saturating_sub(now)));
        let offset = their_now
            .checked_signed_diff(now)
            .filter(|offset| !(-TRANSIT..0).contains(offset))
            .unwrap_or(0);
        let (largest, filters) = (largest.try_into().ok()?, FilterMap::of(&filters));
        Some(Self { recorder, serial, cursor, from, largest, filters, time, told, offset, streams })
    }

    /// Whether the receiver subscribes to a topic. The empty topic is that of a coarse gap.
    pub fn wants(&self, topic: &str) -> bool {
        topic.is_empty() || (is_name(topic) && self.filters.matches(topic))
    }

    /// Returns a test of whether the receiver lacks an entry of a stream. That takes the stream's next number and its
    /// state after the entry, and when the entry was recorded.
    #[inline]
    pub fn lacks(&self, id: StreamId) -> impl Fn(u64, StreamState, u64) -> bool + use<> {
        let has = self.streams.as_ref().map(|streams| streams.get(&id).copied());
        let time = self.time;
        move |next, state, logged| match has {
            Some(Some(has)) => (next, state) > has,
            Some(None) => logged >= time,
            None => true,
        }
    }

    /// Whether the receiver lacks anything of a recording that has got to this `position`.
    pub fn lacks_any(&self, position: &Position) -> bool {
        self.lacks_unplaced(position.told)
            || position.streams.iter().any(|(&id, it)| {
                self.wants(&it.topic) && self.lacks(id)(it.next, it.state, it.active)
            })
    }

    /// Whether the receiver lacks a gap or a note.
    pub fn lacks_gap(&self, gap: &TopicGap, logged: u64) -> bool {
        let (publisher, loss) = (gap.publisher(), gap.loss());
        self.wants(gap.topic())
            && match loss.until {
                Some((registration, next)) => self.lacks(StreamId { publisher, registration })(
                    next,
                    StreamState::after(loss),
                    logged,
                ),
                None => self.lacks_unplaced(logged),
            }
    }

    fn lacks_unplaced(&self, logged: u64) -> bool {
        logged > self.told && logged >= self.time
    }
}

/// What a recorder says at the end of each page.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PageEnd {
    /// Where the next page starts.
    pub cursor: Cursor,
    /// If the recording has nothing further, this is how long ago no message was waiting to be recorded.
    pub complete: Option<Duration>,
    /// The recording has all that was recorded since this time.
    pub holds_since: u64,
    /// A part of the recording that was asked for has been deleted, or is damaged.
    pub has_dropped: bool,
    /// What the recorder subscribes to.
    pub filters: Vec<TopicFilter>,
}

/// Writes the answer to a fetch.
#[derive(Debug)]
pub struct PageWriter {
    bytes: Vec<u8>,
    streams: u64,
    /// The room for entries, which is what the receiver takes less the page's end.
    room: usize,
}

/// Describes a stream once for all of its messages on a page.
#[derive(Debug, Clone, Copy)]
pub struct PageStream(u64);

/// A recorded message, apart from its stream.
#[derive(Debug, Clone, Copy)]
pub struct PageMessage<'a> {
    /// Its number in the stream.
    pub sequence: u64,
    /// When it was published, with the bit that says whether the value is followed by a trailer.
    pub time: u64,
    /// When it was first recorded.
    pub logged: u64,
    /// What was published.
    pub value: &'a [u8],
}

impl PageWriter {
    /// Starts a page in the memory of `buffer`. The recorder has these `filters`.
    pub fn new(fetch: &Fetch, filters: &[TopicFilter], mut buffer: Vec<u8>) -> Self {
        buffer.clear();
        buffer.put_u32(0);
        let end = 80 + filters.iter().map(|filter| 2 + filter.as_str().len()).sum::<usize>();
        Self { bytes: buffer, streams: 0, room: fetch.largest.saturating_sub(end) }
    }

    /// Whether an entry with a value of this size belongs on this page. The first always does.
    #[inline]
    pub fn admits(&self, len: usize) -> bool {
        self.bytes.len() == 4 || self.bytes.len() + len + OVERHEAD <= self.room.min(PAGE)
    }

    /// Whether the receiver can take a page with a value of this size at all.
    #[inline]
    pub fn can_carry(&self, len: usize) -> bool {
        self.bytes.len() + len + 40 <= self.room
    }

    /// Describes a stream, or those of its messages that are kept values.
    pub fn stream(&mut self, id: StreamId, topic: &str, is_kept: bool) -> PageStream {
        self.bytes.put_u8(STREAM);
        self.bytes.put_node(id.publisher);
        self.bytes.put_varint(id.registration);
        self.bytes.put_u8(is_kept.into());
        self.bytes.put_text(topic);
        self.streams += 1;
        PageStream(self.streams - 1)
    }

    /// Adds a message.
    #[inline]
    pub fn message(&mut self, stream: PageStream, message: PageMessage<'_>) {
        let mut head = [MESSAGE; 33];
        head[1..5].copy_from_slice(&(stream.0 as u32).to_be_bytes());
        head[5..13].copy_from_slice(&message.sequence.to_be_bytes());
        head[13..21].copy_from_slice(&message.time.to_be_bytes());
        head[21..29].copy_from_slice(&message.logged.to_be_bytes());
        head[29..].copy_from_slice(&(message.value.len() as u32).to_be_bytes());
        self.bytes.extend_from_slice(&head);
        self.bytes.extend_from_slice(message.value);
    }

    /// Adds a gap or a note.
    pub fn gap(&mut self, gap: &TopicGap, logged: u64) {
        let loss = gap.loss();
        let (registration, until) = loss.until.unwrap_or_default();
        self.bytes.put_u8(GAP);
        self.bytes.put_node(gap.publisher());
        [logged, loss.count, registration, until].into_iter().for_each(|it| self.bytes.put_u64(it));
        self.bytes.put_u8(loss.flags());
        self.bytes.put_text(gap.topic());
    }

    /// Returns the whole page.
    pub fn finish(mut self, fetch: &Fetch, end: &PageEnd) -> Vec<u8> {
        let entries = self.bytes.len() as u32 - 4;
        self.bytes[..4].copy_from_slice(&entries.to_be_bytes());
        let complete = end.complete.map_or(u64::MAX, |age| age.as_nanos() as u64);
        let numbers = [fetch.serial, fetch.offset as u64, fetch.time, end.holds_since, complete]
            .into_iter()
            .chain(end.cursor.0);
        numbers.for_each(|number| self.bytes.put_u64(number));
        self.bytes.put_u8(end.has_dropped.into());
        self.bytes.put_list(&end.filters, |out, filter| filter.put(out));
        self.bytes
    }
}

/// A page that is being read.
#[derive(Debug)]
pub(super) struct Page {
    message: TopicMessage,
    /// The part of the message's value that holds the unread entries.
    unread: std::ops::Range<usize>,
    streams: Vec<(StreamId, bool, OwnedName)>,
    /// What turns the recorder's times into the receiver's. That has been done to the fields below.
    offset: i64,
    pub(super) serial: u64,
    /// The recorder has taken this for the time of the receiver's position.
    pub(super) time: u64,
    pub(super) end: PageEnd,
}

impl Page {
    pub(super) fn parse(message: TopicMessage) -> Option<Self> {
        let fields = &mut Fields(message.value());
        let unread = 4..4 + fields.value()?.len();
        let [serial, offset, time, holds_since, complete] = numbers(fields)?;
        let offset = offset as i64;
        let [time, holds_since] =
            [time, holds_since].map(|time| time.saturating_add_signed(offset));
        let complete = (complete < u64::MAX).then(|| Duration::from_nanos(complete));
        let (cursor, has_dropped) = (Cursor(numbers(fields)?), fields.u8()? != 0);
        let end =
            PageEnd { cursor, complete, holds_since, has_dropped, filters: parse_filters(fields)? };
        Some(Self { message, unread, streams: Vec::new(), offset, serial, time, end })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.unread.is_empty()
    }

    /// Takes the next entry, with the time when it was recorded. A malformed one ends the page.
    #[inline]
    pub(super) fn next(&mut self) -> Option<(Delivery, u64)> {
        let fields = &mut Fields(&self.message.value()[self.unread.clone()]);
        let entry = parse_entry(fields, &mut self.streams);
        self.unread.start = self.unread.end - if entry.is_some() { fields.0.len() } else { 0 };
        entry.map(|(delivery, logged)| (delivery, logged.saturating_add_signed(self.offset)))
    }
}

#[inline]
fn parse_entry(
    fields: &mut Fields<'_>,
    streams: &mut Vec<(StreamId, bool, OwnedName)>,
) -> Option<(Delivery, u64)> {
    loop {
        match fields.u8()? {
            MESSAGE => {
                let (StreamId { publisher, registration }, is_kept, ref topic) =
                    *streams.get(fields.u32()? as usize)?;
                let sequence = fields.u64().filter(|&sequence| sequence < 1 << 63)?;
                let (time, logged, value) = (fields.u64()?, fields.u64()?, fields.value()?);
                let label = Label { publisher, registration, sequence, time, is_kept };
                let message = match value.len() {
                    ..LARGE => TopicMessage::small(label, topic.as_name(), value),
                    _ => TopicMessage::large(label, topic.as_name(), Bytes::copy_from_slice(value)),
                };
                return Some((Delivery::Message(message), logged));
            }
            STREAM => {
                let id = StreamId { publisher: fields.node()?, registration: fields.varint()? };
                let is_kept = fields.u8()? != 0;
                let topic = fields.text().filter(|topic| is_name(topic) && !is_reserved(topic))?;
                streams.push((id, is_kept, topic.into()));
            }
            GAP => {
                let publisher = fields.node()?;
                let [logged, count, registration, until] = numbers(fields)?;
                let loss = Loss::with_flags(fields.u8()?, count, (registration, until));
                let topic = fields.text().filter(|topic| loss.until.is_none() || is_name(topic))?;
                let gap = TopicGap::new(publisher, topic, loss);
                return (until < 1 << 63).then_some((Delivery::Gap(gap), logged));
            }
            _ => return None,
        }
    }
}

fn numbers<const N: usize>(fields: &mut Fields<'_>) -> Option<[u64; N]> {
    let mut numbers = [0; N];
    for number in &mut numbers {
        *number = fields.u64()?;
    }
    Some(numbers)
}

fn parse_filters(fields: &mut Fields<'_>) -> Option<Vec<TopicFilter>> {
    let count = fields.u32().filter(|&count| count as usize <= MAX_TOPICS)?;
    (0..count).map(|_| TopicFilter::parse(fields)).collect()
}

fn parse_streams(fields: &mut Fields<'_>) -> Option<HashMap<StreamId, (u64, StreamState)>> {
    let count = fields.u32().filter(|&count| count as usize <= MAX_STREAMS)?;
    let states = [StreamState::Going, StreamState::Cut, StreamState::Ended];
    let stream = |_| {
        let id = StreamId { publisher: fields.node()?, registration: fields.varint()? };
        Some((id, (fields.varint()?, *states.get(usize::from(fields.u8()?))?)))
    };
    (0..count).map(stream).collect()
}
