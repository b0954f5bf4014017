//! The messages between nodes and brokers. Each is one ZMTP frame.
//!
//! Unknown kinds, and bytes after the known fields, are ignored, so that later releases can add
//! them.

use std::ops::Range;
use std::time::Duration;

use bytes::BufMut;
use fanwire_zmtp::frame::{LONG, MAX_HEADER};

use super::farewell::{Farewell, TopicEnd};
use super::{Head, LEAD, ParseError, open, seal};
use crate::config::MAX_ROUND_TRIP;
use crate::encoding::{Fields, Position, Put};
use crate::{NodeId, TopicFilter};

/// The most nodes at one broker.
pub const MAX_CLIENTS: usize = 65_536;
/// One `Fetch` or `Forgotten` has at most this many filters, so that it stays within what its receiver accepts.
pub const MAX_FETCHED_FILTERS: usize = 4096;

/// A `Taken` message is sent once this many more bytes have been taken.
pub const TAKEN_STEP: u64 = 32 * 1024;
/// The parts of one share, not counting its last part, name at most this many aliases together.
pub const MAX_COPIES: usize = 65_536;

const HELLO: u8 = 16;
const WELCOME: u8 = 17;
const REGISTER: u8 = 18;
const MEMBER: u8 = 19;
const GONE: u8 = 20;
const LISTED: u8 = 21;
const PLAIN_COUNT: u8 = 22;
const ASK: u8 = 23;
const ALIAS: u8 = 24;
const SHARE: u8 = 25;
const BATCH: u8 = 26;
const HANG_UP: u8 = 27;
const TAKEN: u8 = 28;
const KEEP: u8 = 29;
const DRAINING: u8 = 30;
const LEAVE: u8 = 31;
const FOLLOW: u8 = 32;
const INQUIRE: u8 = 33;
const STATUS: u8 = 34;
const FETCH: u8 = 35;
const FETCHED: u8 = 36;
const FAREWELL: u8 = 37;
const FORGOTTEN: u8 = 38;
const QUESTION: u8 = 39;
const TESTIMONY: u8 = 40;
const WHO_LEFT: u8 = 41;
const LEAVERS: u8 = 42;

/// Identifies a circuit, as one of its ends sees it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Circuit {
    /// The node at the other end.
    pub node: NodeId,
    /// The subscriber numbers its circuits, so that a late message cannot be mistaken for one of a
    /// newer circuit.
    pub serial: u64,
}

/// What a node tells a broker about itself, at first and after each change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Register<'a> {
    pub node: NodeId,
    pub record: Revision<'a>,
    /// The node wants to know every member, and not only those that it shares topics with.
    pub watches: bool,
    /// The node stands for the broker's plain sockets, and does not get its own topics.
    pub is_gateway: bool,
    pub largest: u32,
    /// The cluster's name. A node with an empty name meets the nodes of every cluster.
    pub cluster: &'a str,
}

/// A new version of a node's record.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Revision<'a> {
    /// The version that the deltas lead from. Version 0 is the empty record.
    pub from: u64,
    /// The version that the deltas lead to.
    pub to: u64,
    pub deltas: &'a [u8],
    /// The round trip between the record's node and the broker.
    pub round_trip: Duration,
}

/// How a member has left a broker.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Departure {
    Goodbye = 0,
    /// The member's connection has ended, and it may be making another.
    Break = 1,
    Silence = 2,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Message<'a> {
    /// A node's first message.
    Hello,
    /// The answer to a hello. It has the broker's identifier, the largest value that it relays, and
    /// how long it has run.
    Welcome {
        broker: u64,
        largest: u32,
        age: Duration,
    },
    /// Names the nodes that the sender already knows, in 8 bytes each. It comes before `Register`.
    Follow {
        nodes: &'a [u8],
    },
    Register(Register<'a>),
    Member {
        node: NodeId,
        record: Revision<'a>,
    },
    /// A member has left this broker, which also ends its circuits here.
    Gone {
        node: NodeId,
        departure: Departure,
    },
    /// The node has been told of all members that this version of its record concerns.
    Listed {
        version: u64,
    },
    /// This many plain subscribers get a topic through a broker's gateway.
    PlainCount {
        gateway: NodeId,
        count: u32,
        topic: &'a str,
    },
    /// A subscriber's request, on its way to the publisher.
    Ask {
        circuit: Circuit,
        request: &'a [u8],
    },
    /// A publisher gives a circuit an alias, which its shares then name. New aliases count up from 0.
    Alias {
        alias: u32,
        circuit: Circuit,
    },
    /// Items from a publisher, in [parts](Part) that each name the aliases that are to get them.
    Share {
        head: Head,
        parts: &'a [u8],
    },
    /// The items of a share that are for one circuit.
    Batch {
        circuit: Circuit,
        head: Head,
        items: &'a [u8],
    },
    /// A circuit has ended. The message is on its way `to_publisher`, or else to the subscriber.
    HangUp {
        circuit: Circuit,
        to_publisher: bool,
    },
    /// Acknowledges bytes. A broker counts the size of all shares and keeps that it has taken from
    /// this connection. A node counts the [weight](Self::weight) of all keeps.
    Taken {
        bytes: u64,
    },
    Keep(Keep<'a>),
    /// Asks for the values that publishers have left behind on the topics of these filters.
    Fetch {
        serial: u64,
        filters: &'a [u8],
    },
    /// All values that this `Fetch` and the earlier ones asked for have been sent.
    Fetched {
        serial: u64,
    },
    /// Values that these filters may match have been forgotten entirely. Some of them were this
    /// publisher's.
    Forgotten {
        publisher: NodeId,
        filters: &'a [u8],
    },
    /// A publisher's farewell, with the ends of its topics. A broker forwards it to the
    /// subscribers, including those that come back later.
    Farewell {
        node: NodeId,
        farewell: Farewell,
        ends: &'a [u8],
    },
    /// Asks a node or the broker for its status. A broker forwards it in the name of the asker.
    Inquire {
        node: NodeId,
    },
    /// The answer to an inquiry. A broker forwards it in the name of the node that answers.
    Status {
        node: NodeId,
        status: &'a [u8],
    },
    /// Asks a [witness](crate::witness) which publishers have offered new topics within the last `span`.
    /// The asker has been `away` for a part of that.
    Question {
        span: Duration,
        away: Duration,
    },
    /// The answer to a question.
    Testimony {
        witness: NodeId,
        testimony: &'a [u8],
    },
    /// Asks a broker for the [leavers](crate::discovery::leavers) of the last `span`, in which the node has been out of touch with it.
    WhoLeft {
        span: Duration,
    },
    /// The answer to that.
    Leavers {
        leavers: &'a [u8],
    },
    /// The broker is about to stop. A node answers with the same message once it has moved its
    /// circuits.
    Draining,
    /// The node is closing. The broker answers with the same message, which confirms all that came
    /// before.
    Leave,
}

impl<'a> Message<'a> {
    /// Appends the message's frame.
    pub fn put(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&[LONG; MAX_HEADER]);
        out.extend_from_slice(&LEAD);
        self.put_fields(out);
        seal(&mut out[start..]);
    }

    /// Encodes the message as a frame.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.put(&mut out);
        out
    }

    /// Returns how much a broker's message counts towards the window for the values that publishers
    /// have left behind.
    pub fn weight(&self) -> u64 {
        if let Self::Keep(keep) = self { (keep.topic.len() + keep.values.len()) as u64 } else { 0 }
    }

    /// Encodes the message without the header of a frame.
    pub fn body(&self) -> Vec<u8> {
        let mut out = LEAD.to_vec();
        self.put_fields(&mut out);
        out
    }

    fn put_fields(&self, out: &mut Vec<u8>) {
        let start = |out: &mut Vec<u8>, kind: u8, node: NodeId, number: u64| {
            out.put_u8(kind);
            out.put_node(node);
            out.put_u64(number);
        };
        match *self {
            Self::Hello => out.put_u8(HELLO),
            Self::Welcome { broker, largest, age } => {
                start(out, WELCOME, NodeId(broker), age.as_nanos() as u64);
                out.put_u32(largest);
            }
            Self::Follow { nodes } => {
                out.put_u8(FOLLOW);
                out.put_value(nodes);
            }
            Self::Register(register) => {
                out.put_u8(REGISTER);
                out.put_node(register.node);
                out.put_u8(u8::from(register.watches) | u8::from(register.is_gateway) << 1);
                out.put_u32(register.largest);
                out.put_text(register.cluster);
                register.record.put(out);
            }
            Self::Member { node, record } => {
                out.put_u8(MEMBER);
                out.put_node(node);
                record.put(out);
            }
            Self::Gone { node, departure } => {
                out.put_u8(GONE);
                out.put_node(node);
                out.put_u8(departure as u8);
            }
            Self::Listed { version } => {
                out.put_u8(LISTED);
                out.put_u64(version);
            }
            Self::PlainCount { gateway, count, topic } => {
                out.put_u8(PLAIN_COUNT);
                out.put_node(gateway);
                out.put_u32(count);
                out.put_text(topic);
            }
            Self::Ask { circuit, request } => {
                start(out, ASK, circuit.node, circuit.serial);
                out.put_value(request);
            }
            Self::Alias { alias, circuit } => {
                start(out, ALIAS, circuit.node, circuit.serial);
                out.put_u32(alias);
            }
            Self::Share { head, parts } => {
                out.put_u8(SHARE);
                head.put(out);
                out.put_slice(parts);
            }
            Self::Batch { circuit, head, items } => {
                start(out, BATCH, circuit.node, circuit.serial);
                head.put(out);
                out.put_slice(items);
            }
            Self::HangUp { circuit, to_publisher } => {
                start(out, HANG_UP, circuit.node, circuit.serial);
                out.put_u8(to_publisher.into());
            }
            Self::Taken { bytes } => {
                out.put_u8(TAKEN);
                out.put_u64(bytes);
            }
            Self::Keep(Keep { publisher, age, keep_last, topic, start: first, values }) => {
                start(out, KEEP, publisher, age.as_nanos() as u64);
                out.put_u32(keep_last);
                out.put_text(topic);
                out.put_position(&first);
                out.put_value(values);
            }
            Self::Fetch { serial, filters } => {
                out.put_u8(FETCH);
                out.put_u64(serial);
                out.put_value(filters);
            }
            Self::Forgotten { publisher, filters } => {
                out.put_u8(FORGOTTEN);
                out.put_node(publisher);
                out.put_value(filters);
            }
            Self::Fetched { serial } => {
                out.put_u8(FETCHED);
                out.put_u64(serial);
            }
            Self::Farewell { node, farewell, ends } => {
                out.put_u8(FAREWELL);
                out.put_node(node);
                farewell.put(out);
                out.put_value(ends);
            }
            Self::Inquire { node } => {
                out.put_u8(INQUIRE);
                out.put_node(node);
            }
            Self::Status { node, status } => {
                out.put_u8(STATUS);
                out.put_node(node);
                out.put_value(status);
            }
            Self::Question { span, away } => {
                out.put_u8(QUESTION);
                [span, away].iter().for_each(|time| out.put_u64(time.as_micros() as u64));
            }
            Self::Testimony { witness, testimony } => {
                out.put_u8(TESTIMONY);
                out.put_node(witness);
                out.put_value(testimony);
            }
            Self::WhoLeft { span } => {
                out.put_u8(WHO_LEFT);
                out.put_u64(span.as_micros() as u64);
            }
            Self::Leavers { leavers } => {
                out.put_u8(LEAVERS);
                out.put_value(leavers);
            }
            Self::Draining => out.put_u8(DRAINING),
            Self::Leave => out.put_u8(LEAVE),
        }
    }

    pub fn parse(message: &'a [u8]) -> Result<Self, ParseError> {
        let (kind @ HELLO..=LEAVERS, mut fields) = open(message)? else {
            return Err(ParseError::OtherKind);
        };
        Self::parse_fields(kind, &mut fields).ok_or(ParseError::Malformed)
    }

    fn parse_fields(kind: u8, fields: &mut Fields<'a>) -> Option<Self> {
        let circuit =
            |fields: &mut Fields<'_>| Some(Circuit { node: fields.node()?, serial: fields.u64()? });
        let flag = |fields: &mut Fields<'_>| fields.u8().map(|flags| flags & 1 != 0);
        Some(match kind {
            HELLO => Self::Hello,
            WELCOME => Self::Welcome {
                broker: fields.u64()?,
                age: Duration::from_nanos(fields.u64()?),
                largest: fields.u32()?,
            },
            FOLLOW => Self::Follow { nodes: fields.value()? },
            REGISTER => {
                let node = fields.node()?;
                let flags = fields.u8()?;
                Self::Register(Register {
                    node,
                    watches: flags & 1 != 0,
                    is_gateway: flags & 2 != 0,
                    largest: fields.u32()?,
                    cluster: fields.text()?,
                    record: Revision::parse(fields)?,
                })
            }
            MEMBER => Self::Member { node: fields.node()?, record: Revision::parse(fields)? },
            GONE => Self::Gone {
                node: fields.node()?,
                departure: match fields.u8()? {
                    0 => Departure::Goodbye,
                    2 => Departure::Silence,
                    _ => Departure::Break,
                },
            },
            LISTED => Self::Listed { version: fields.u64()? },
            PLAIN_COUNT => Self::PlainCount {
                gateway: fields.node()?,
                count: fields.u32()?,
                topic: fields.text()?,
            },
            ASK => Self::Ask { circuit: circuit(fields)?, request: fields.value()? },
            ALIAS => Self::Alias { circuit: circuit(fields)?, alias: fields.u32()? },
            SHARE => Self::Share { head: Head::parse(fields)?, parts: fields.0 },
            BATCH => Self::Batch {
                circuit: circuit(fields)?,
                head: Head::parse(fields)?,
                items: fields.0,
            },
            HANG_UP => Self::HangUp { circuit: circuit(fields)?, to_publisher: flag(fields)? },
            TAKEN => Self::Taken { bytes: fields.u64()? },
            KEEP => Self::Keep(Keep::parse(fields)?),
            FETCH => Self::Fetch { serial: fields.u64()?, filters: fields.value()? },
            FORGOTTEN => Self::Forgotten { publisher: fields.node()?, filters: fields.value()? },
            FETCHED => Self::Fetched { serial: fields.u64()? },
            FAREWELL => {
                let node = fields.node()?;
                let farewell = Farewell::parse(fields)?;
                Self::Farewell { node, farewell, ends: fields.value()? }
            }
            INQUIRE => Self::Inquire { node: fields.node()? },
            STATUS => Self::Status { node: fields.node()?, status: fields.value()? },
            QUESTION => {
                let [span, away] = [fields.u64()?, fields.u64()?].map(Duration::from_micros);
                Self::Question { span, away }
            }
            TESTIMONY => Self::Testimony { witness: fields.node()?, testimony: fields.value()? },
            WHO_LEFT => Self::WhoLeft { span: Duration::from_micros(fields.u64()?) },
            LEAVERS => Self::Leavers { leavers: fields.value()? },
            DRAINING => Self::Draining,
            _ => Self::Leave,
        })
    }
}

impl<'a> Revision<'a> {
    fn put(&self, out: &mut Vec<u8>) {
        for number in [self.from, self.to, self.round_trip.as_micros() as u64] {
            out.put_varint(number);
        }
        out.put_value(self.deltas);
    }

    fn parse(fields: &mut Fields<'a>) -> Option<Self> {
        let from = fields.varint()?;
        let to = fields.varint()?;
        let round_trip = Duration::from_micros(fields.varint()?).min(MAX_ROUND_TRIP);
        Some(Self { from, to, round_trip, deltas: fields.value()? })
    }
}

/// Decodes the filters of a [`Message::Fetch`] or a [`Message::Forgotten`].
pub fn parse_filters(bytes: &[u8]) -> Option<Vec<TopicFilter>> {
    Fields(bytes).rest(TopicFilter::parse)
}

/// Encodes filters for a [`Message::Fetch`] or a [`Message::Forgotten`].
pub fn encode_filters<'a>(filters: impl IntoIterator<Item = &'a TopicFilter>) -> Vec<u8> {
    let mut encoded = Vec::new();
    for filter in filters {
        filter.put(&mut encoded);
    }
    encoded
}

/// Encodes topic ends for a [`Message::Farewell`].
pub fn encode_ends<'a>(ends: impl IntoIterator<Item = &'a TopicEnd>) -> Vec<u8> {
    let mut encoded = Vec::new();
    for end in ends {
        end.put(&mut encoded);
    }
    encoded
}

/// Decodes the ends of a [`Message::Farewell`].
pub fn parse_ends(bytes: &[u8]) -> Option<Vec<TopicEnd>> {
    Fields(bytes).rest(TopicEnd::parse)
}

/// Some of a topic's last values. A publisher sends them to its brokers, which pass them on once it
/// has gone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Keep<'a> {
    pub publisher: NodeId,
    /// How long ago the topic's newest message was published.
    pub age: Duration,
    /// How many values the topic keeps. If this is 0, the broker drops those that it has.
    pub keep_last: u32,
    pub topic: &'a str,
    pub start: Position,
    /// The encoded values. Each is its time since 1970, its length and its bytes.
    pub values: &'a [u8],
}

impl<'a> Keep<'a> {
    /// Values are gathered in one message up to this size.
    pub const ENOUGH: usize = 32 * 1024;

    pub fn put_value(values: &mut Vec<u8>, time: u64, value: &[u8]) {
        values.put_u64(time);
        values.put_value(value);
    }

    /// Returns each value with its time.
    pub fn values(&self) -> impl Iterator<Item = (u64, &'a [u8])> + use<'a> {
        let mut fields = Fields(self.values);
        std::iter::from_fn(move || Some((fields.u64()?, fields.value()?)))
    }

    /// Returns the number of the message after the last value.
    pub fn end(&self) -> u64 {
        self.start.1 + self.values().count() as u64
    }

    fn parse(fields: &mut Fields<'a>) -> Option<Self> {
        let keep = Self {
            publisher: fields.node()?,
            age: Duration::from_nanos(fields.u64()?),
            keep_last: fields.u32()?,
            topic: fields.text().filter(|topic| !topic.is_empty())?,
            start: fields.position()?,
            values: fields.value()?,
        };
        let len: usize = keep.values().map(|(_, value)| 12 + value.len()).sum();
        (len == keep.values.len()).then_some(keep)
    }
}

/// Returns a node's hello in each earlier version of the protocol, as frames. A broker of such a
/// version ignores the present hello, but answers one of these and so shows which version it
/// speaks.
pub fn earlier_hellos() -> Vec<u8> {
    (1..LEAD[1]).flat_map(|version| [0, 3, LEAD[0], version, HELLO]).collect()
}

/// Some of a share's items, and the aliases that are to get them.
#[derive(Debug, Clone, Copy)]
pub struct Part<'a> {
    ranges: &'a [u8],
    pub items: &'a [u8],
}

impl<'a> Part<'a> {
    /// Appends a part that has no items yet. Its last four bytes are the size of the items. The
    /// aliases must be sorted.
    pub fn begin(aliases: &[u32], out: &mut Vec<u8>) {
        let ranges = || aliases.chunk_by(|alias, next| alias + 1 == *next);
        out.put_u32(ranges().count() as u32);
        for range in ranges() {
            out.put_u32(range[0]);
            out.put_u32(range.len() as u32);
        }
        out.put_u32(0);
    }

    pub fn parse(fields: &mut Fields<'a>) -> Option<Self> {
        let count = fields.u32()? as usize;
        Some(Self { ranges: fields.bytes(count.checked_mul(8)?)?, items: fields.value()? })
    }

    pub fn aliases(&self) -> impl Iterator<Item = Range<usize>> + use<'a> {
        let mut fields = Fields(self.ranges);
        std::iter::from_fn(move || {
            let first = fields.u32()? as usize;
            Some(first..first.saturating_add(fields.u32()? as usize))
        })
    }
}
