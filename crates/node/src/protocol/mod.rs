//! What nodes say on their data connections and groups, each in one ZMTP frame.
//!
//! Unknown kinds of messages and items, and bytes after the known fields, are for later releases.

pub(crate) mod relay;

use std::time::{Duration, Instant};

use bytes::BufMut;
use fanwire_zmtp::frame;
use smallvec::SmallVec;

use crate::wire::{Fields, Position, Put, TopicId};
use crate::{NodeId, TopicFilter};

/// A control character starts no topic, and this one no subscription either. The version follows.
pub(crate) const LEAD: [u8; 2] = [2, 1];
/// What a node's socket subscribes to.
pub const NODES_PREFIX: &[u8] = &[LEAD[0]];
/// A batch is sent once it is this long.
pub(crate) const BATCH: usize = 256 * 1024;
/// Of a run with several values, since a received message keeps its whole run in memory.
pub(crate) const LONGEST_RUN: usize = 32 * 1024;
/// The bytes that a publisher sends beyond those that a subscriber has acknowledged.
pub(crate) const WINDOW: u64 = 4 << 20;
pub(crate) const ITEM_HEADER: usize = 21;
/// Of a batch, with its frame's header.
pub(crate) const LONGEST_HEAD: usize = 21;

/// A request that seems to have been on its way for longer comes from a host whose clock is off.
pub(crate) const LONGEST_TRANSIT: Duration = Duration::from_millis(100);
/// At a broker, a request also waits behind whatever else its two connections carry.
pub(crate) const LONGEST_RELAY: Duration = Duration::from_secs(10);

const LINK_BATCH: u8 = 1;
const GROUP_BATCH: u8 = 2;
const SUBSCRIBE: u8 = 3;
const ACK: u8 = 4;
const WANT: u8 = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Values from `sequence` on. On a connection, what is missing before them is lost.
    Run = 1,
    /// The body is the topic's name, and the subscriber's part starts at `sequence`. The count is the
    /// version of the filters that it answers.
    Open,
    /// The group has been sent the messages before `sequence`.
    Mark,
    /// The topic is unregistered, and had `sequence` messages.
    End,
    Unknown,
}

/// The unit of batches and of the history.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Item<'a> {
    pub(crate) kind: Kind,
    pub(crate) topic: TopicId,
    pub(crate) sequence: u64,
    pub(crate) count: u32,
    /// In a run, each value after its length.
    pub(crate) body: &'a [u8],
}

impl<'a> Item<'a> {
    pub(crate) fn empty(kind: Kind, topic: TopicId, sequence: u64) -> Self {
        Self { kind, topic, sequence, count: 0, body: &[] }
    }

    pub(crate) fn end(&self) -> u64 {
        self.sequence + u64::from(self.count)
    }

    pub(crate) fn len(&self) -> usize {
        ITEM_HEADER + self.body.len()
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let mut fields = Fields(self.body);
        std::iter::from_fn(move || fields.value())
    }

    /// Whether the body holds as many values as it should, and no more.
    pub(crate) fn is_whole(&self) -> bool {
        let mut fields = Fields(self.body);
        (0..self.count).all(|_| fields.value().is_some()) && fields.0.is_empty()
    }

    /// The run without its messages before `sequence`.
    pub(crate) fn from(self, sequence: u64) -> Self {
        let skipped = sequence.saturating_sub(self.sequence).min(self.count.into()) as u32;
        let len: usize = self.values().take(skipped as usize).map(|value| 4 + value.len()).sum();
        Self {
            sequence: self.sequence + u64::from(skipped),
            count: self.count - skipped,
            body: &self.body[len..],
            ..self
        }
    }

    pub(crate) fn header(&self) -> [u8; ITEM_HEADER] {
        let mut header = [0; ITEM_HEADER];
        let mut out = &mut header[..];
        out.put_u8(self.kind as u8);
        out.put_u32(self.topic);
        out.put_u64(self.sequence);
        out.put_u32(self.count);
        out.put_u32(self.body.len() as u32);
        header
    }

    pub(crate) fn parse(fields: &mut Fields<'a>) -> Option<Self> {
        let kind = match fields.u8()? {
            1 => Kind::Run,
            2 => Kind::Open,
            3 => Kind::Mark,
            4 => Kind::End,
            _ => Kind::Unknown,
        };
        let (topic, sequence) = (fields.u32()?, fields.u64().filter(|&number| number < 1 << 63)?);
        Some(Self { kind, topic, sequence, count: fields.u32()?, body: fields.value()? })
    }
}

/// Items from one publisher.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Batch<'a> {
    pub(crate) publisher: NodeId,
    pub(crate) by_group: bool,
    /// The publisher is waiting for the acknowledgement.
    pub(crate) urgent: bool,
    pub(crate) items: &'a [u8],
}

impl<'a> Batch<'a> {
    pub(crate) fn parse(message: &'a [u8]) -> Result<Self, Unread> {
        let (kind @ (LINK_BATCH | GROUP_BATCH), mut fields) = open(message)? else {
            return Err(Unread::Newer);
        };
        let (flags, publisher) = fields.u8().zip(fields.node()).ok_or(Unread::Malformed)?;
        Ok(Self {
            publisher,
            by_group: kind == GROUP_BATCH,
            urgent: flags & 1 != 0,
            items: fields.0,
        })
    }

    /// What comes before the items in its frame.
    pub(crate) fn head(&self) -> SmallVec<[u8; LONGEST_HEAD]> {
        let kind = if self.by_group { GROUP_BATCH } else { LINK_BATCH };
        let (start, publisher) =
            ([LEAD[0], LEAD[1], kind, self.urgent.into()], self.publisher.0.to_be_bytes());
        let header = frame::Header::new(0, start.len() + publisher.len() + self.items.len());
        [header.as_bytes(), &start, &publisher].into_iter().flatten().copied().collect()
    }
}

/// Why a message is dropped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unread {
    Malformed,
    /// It is of a later release, which is no fault.
    Newer,
}

/// From a subscriber to a publisher.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Request {
    Subscribe(Subscribe),
    /// The bytes of items that have been taken from this connection, and the topics that have moved.
    Ack {
        consumed: u64,
        positions: Vec<Position>,
    },
    /// The connection is to carry only these messages of the topic, since a group brings the others.
    Want {
        topic: TopicId,
        from: u64,
        until: u64,
    },
}

/// All that a subscriber wants. It starts each connection, and is sent again after each change.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Subscribe {
    pub(crate) subscriber: NodeId,
    /// Another node may have taken over the address.
    pub(crate) publisher: NodeId,
    pub(crate) largest: u32,
    /// It grows with each change of the filters, and wraps.
    pub(crate) version: u32,
    /// When this was written, since 1970.
    pub(crate) clock: Duration,
    /// Each with the time since it was registered.
    pub(crate) filters: Vec<(TopicFilter, Duration)>,
    pub(crate) positions: Vec<Position>,
}

impl Subscribe {
    /// When it was written, by the reader's clocks: the time since 1970, and the present instant. More than
    /// the `longest` transit is put down to clocks that disagree.
    pub(crate) fn written(&self, clock: Duration, now: Instant, longest: Duration) -> Instant {
        let transit = clock.checked_sub(self.clock).filter(|&transit| transit <= longest);
        transit.and_then(|transit| now.checked_sub(transit)).unwrap_or(now)
    }
}

impl Request {
    /// As a frame.
    pub(crate) fn encode(&self) -> Vec<u8> {
        let body = self.body();
        [frame::Header::new(0, body.len()).as_bytes(), &body].concat()
    }

    pub(crate) fn body(&self) -> Vec<u8> {
        let mut out = LEAD.to_vec();
        match self {
            Self::Subscribe(subscribe) => {
                out.put_u8(SUBSCRIBE);
                out.put_node(subscribe.subscriber);
                out.put_node(subscribe.publisher);
                out.put_u32(subscribe.largest);
                out.put_u32(subscribe.version);
                out.put_u64(subscribe.clock.as_nanos() as u64);
                out.put_list(&subscribe.filters, |out, (filter, age)| {
                    filter.put(out);
                    out.put_u64(age.as_nanos() as u64);
                });
                out.put_list(&subscribe.positions, Put::put_position);
            }
            Self::Ack { consumed, positions } => {
                out.put_u8(ACK);
                out.put_u64(*consumed);
                out.put_list(positions, Put::put_position);
            }
            Self::Want { topic, from, until } => {
                out.put_u8(WANT);
                out.put_position(&(*topic, *from));
                out.put_u64(*until);
            }
        }
        out
    }

    pub(crate) fn parse(message: &[u8]) -> Result<Self, Unread> {
        let (kind @ SUBSCRIBE..=WANT, mut fields) = open(message)? else {
            return Err(Unread::Newer);
        };
        Self::parse_fields(kind, &mut fields).ok_or(Unread::Malformed)
    }

    fn parse_fields(kind: u8, fields: &mut Fields<'_>) -> Option<Self> {
        let time = |fields: &mut Fields<'_>| fields.u64().map(Duration::from_nanos);
        Some(match kind {
            SUBSCRIBE => Self::Subscribe(Subscribe {
                subscriber: fields.node()?,
                publisher: fields.node()?,
                largest: fields.u32()?,
                version: fields.u32()?,
                clock: time(fields)?,
                filters: fields.list(|fields| TopicFilter::parse(fields).zip(time(fields)))?,
                positions: fields.list(Fields::position)?,
            }),
            ACK => Self::Ack { consumed: fields.u64()?, positions: fields.list(Fields::position)? },
            _ => Self::Want { topic: fields.u32()?, from: fields.u64()?, until: fields.u64()? },
        })
    }
}

/// A message's kind, and its fields.
pub(crate) fn open(message: &[u8]) -> Result<(u8, Fields<'_>), Unread> {
    match *message {
        [lead, version, kind, ref fields @ ..] if [lead, version] == LEAD => {
            Ok((kind, Fields(fields)))
        }
        [lead, _, _, ..] if lead == LEAD[0] => Err(Unread::Newer),
        _ => Err(Unread::Malformed),
    }
}
