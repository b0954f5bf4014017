//! The requests that a subscriber sends to a publisher.

use std::time::Duration;

use bytes::BufMut;
use fanwire_zmtp::frame::MAX_HEADER;

use super::item::Synced;
use super::{GroupPlace, ParseError, begin, open, seal};
use crate::encoding::{Fields, Position, Put, TopicKey};
use crate::{HostClock, NodeId, TopicFilter};

const HELLO: u8 = 3;
const SUBSCRIBE: u8 = 4;
const ACK: u8 = 5;
const WANT: u8 = 6;
const REPLAY: u8 = 7;
const PING: u8 = 8;

/// A subscriber has at most this many replays under way on one connection.
pub const MAX_REPLAYS: usize = 1024;

#[derive(Debug, Clone, PartialEq)]
pub enum Request {
    /// Starts each connection. The answer is an empty batch, which brings the publisher's clock.
    Hello(Hello),
    Subscribe(Subscribe),
    Ack(Ack),
    Want(Vec<Want>),
    Replay(Vec<Replay>),
    /// Asks for a sign of life. The answer is an empty batch.
    Ping,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Hello {
    pub subscriber: NodeId,
    /// The node that the subscriber means to reach. Another node may have taken over its address.
    pub publisher: NodeId,
    /// The largest value that the subscriber takes.
    pub largest: u32,
    /// The subscriber does not mind a few milliseconds of delay, so others are served first.
    pub is_patient: bool,
}

/// Changes to the subscriber's filters. The first `Subscribe` on a connection adds all filters, and
/// says where to resume.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Subscribe {
    /// The version of the filters after these changes.
    pub version: u64,
    pub changes: Vec<FilterChange>,
    pub resume: Resume,
    /// The identity of the subscriber's monotonic clock, and its reading when this was written.
    /// Both are 0 if the clock is unknown.
    pub clock: (u64, u64),
}

#[derive(Debug, Clone, PartialEq)]
pub enum FilterChange {
    /// The filter was added in this `version`. That was no earlier than `since` by the publisher's
    /// clock, and at most `age` nanoseconds before the request was written. It also asks for the
    /// messages of the `earlier` nanoseconds before that.
    Add {
        filter: TopicFilter,
        version: u64,
        since: u64,
        age: u64,
        earlier: u64,
    },
    Remove(TopicFilter),
}

/// What earlier connections have brought.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Resume {
    pub synced: Synced,
    /// The messages that the publisher has reported lost.
    pub lost: u64,
    pub positions: Vec<Position>,
    /// For some of the topics in `positions`, the bytes of the next message that have already come
    /// in pieces.
    pub unfinished: Vec<(TopicKey, u64)>,
    /// The subscriber may have had messages from before this reading of the publisher's clock, and
    /// no longer knows which.
    pub forgotten: u64,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Ack {
    /// The bytes of items that have come on this connection.
    pub received: u64,
    /// The part of `received` for which the subscriber has had room. The window counts from here.
    pub credited: u64,
    /// How long ago the last items came.
    pub delay: Duration,
    /// For each group, the first batch that has not been dealt with.
    pub groups: Vec<GroupPlace>,
}

/// Asks the connection to carry a topic `from` this position on. If a group brings the rest, the
/// connection stops before the message `until`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Want {
    pub from: Position,
    pub until: Option<u64>,
}

/// Asks for a topic's kept values again, `from` this position on and before the message `until`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Replay {
    /// The answers repeat this token.
    pub token: u64,
    pub from: Position,
    pub until: u64,
}

impl Request {
    /// Encodes the request as a frame.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        match self {
            Self::Hello(hello) => {
                begin(&mut out, HELLO);
                out.put_node(hello.subscriber);
                out.put_node(hello.publisher);
                out.put_u32(hello.largest);
                out.put_u8(hello.is_patient.into());
            }
            Self::Subscribe(Subscribe { version, changes, resume, clock }) => {
                begin(&mut out, SUBSCRIBE);
                out.put_varint(*version);
                out.put_list(changes, |out, change| change.put(out));
                out.put_varint(resume.synced.version);
                out.put_varint(resume.synced.registrations);
                out.put_varint(resume.lost);
                out.put_list(&resume.positions, Put::put_position);
                out.put_list(&resume.unfinished, Put::put_position);
                out.put_varint(resume.forgotten);
                out.put_u64(clock.0);
                out.put_u64(clock.1);
            }
            Self::Ack(ack) => {
                begin(&mut out, ACK);
                out.put_varint(ack.received);
                out.put_varint(ack.credited);
                out.put_varint(ack.delay.as_micros() as u64);
                out.put_list(&ack.groups, |out, &(group, number)| {
                    out.put_u32(group);
                    out.put_varint(number);
                });
            }
            Self::Want(wants) => {
                begin(&mut out, WANT);
                out.put_list(wants, |out, want| {
                    out.put_position(&want.from);
                    out.put_varint(want.until.map_or(0, |until| until.saturating_add(1)));
                });
            }
            Self::Replay(replays) => {
                begin(&mut out, REPLAY);
                out.put_list(replays, |out, replay| {
                    out.put_varint(replay.token);
                    out.put_position(&replay.from);
                    out.put_varint(replay.until);
                });
            }
            Self::Ping => {
                begin(&mut out, PING);
            }
        }
        seal(&mut out);
        out
    }

    /// Encodes the request without the header of a frame.
    pub fn body(&self) -> Vec<u8> {
        self.encode().split_off(MAX_HEADER)
    }

    pub fn parse(message: &[u8]) -> Result<Self, ParseError> {
        let (kind @ HELLO..=PING, mut fields) = open(message)? else {
            return Err(ParseError::OtherKind);
        };
        Self::parse_fields(kind, &mut fields).ok_or(ParseError::Malformed)
    }

    fn parse_fields(kind: u8, fields: &mut Fields<'_>) -> Option<Self> {
        Some(match kind {
            HELLO => Self::Hello(Hello {
                subscriber: fields.node()?,
                publisher: fields.node()?,
                largest: fields.u32()?,
                is_patient: fields.u8()? != 0,
            }),
            SUBSCRIBE => Self::Subscribe(Subscribe {
                version: fields.varint()?,
                changes: fields.list(FilterChange::parse)?,
                resume: Resume {
                    synced: Synced { version: fields.varint()?, registrations: fields.varint()? },
                    lost: fields.varint()?,
                    positions: fields.list(Fields::position)?,
                    unfinished: fields.list(Fields::position)?,
                    forgotten: fields.varint()?,
                },
                clock: (fields.u64()?, fields.u64()?),
            }),
            ACK => Self::Ack(Ack {
                received: fields.varint()?,
                credited: fields.varint()?,
                delay: Duration::from_micros(fields.varint()?),
                groups: fields.list(|fields| fields.u32().zip(fields.varint()))?,
            }),
            REPLAY => Self::Replay(fields.list(|fields| {
                let token = fields.varint()?;
                let from = fields.position()?;
                Some(Replay { token, from, until: fields.varint()? })
            })?),
            PING => Self::Ping,
            _ => Self::Want(fields.list(|fields| {
                Some(Want { from: fields.position()?, until: fields.varint()?.checked_sub(1) })
            })?),
        })
    }
}

impl Subscribe {
    /// Makes the filters' starts exact, if the subscriber reads the same host clock as the
    /// publisher. The publisher was `created` at that reading of the host clock, and its own clock
    /// shows `now`.
    pub fn use_shared_clock(&mut self, created: HostClock, now: u64) {
        let (identity, written) = self.clock;
        // Copies of one virtual machine have the same identity but different clocks, so a reading
        // from the future is not trusted.
        let written = written
            .checked_sub(created.between.1)
            .filter(|&written| identity == created.identity && written <= now);
        for change in &mut self.changes {
            if let (FilterChange::Add { since, age, .. }, Some(written)) = (change, written) {
                *since = written.saturating_sub(*age).max(*since);
            }
        }
    }
}

impl FilterChange {
    fn put(&self, out: &mut Vec<u8>) {
        match self {
            Self::Add { filter, version, since, age, earlier } => {
                filter.put(out);
                out.put_varint(*version);
                out.put_varint(*since);
                out.put_varint(*age);
                out.put_varint(*earlier);
            }
            // Version 0 marks a removal, since no filter is added in that version.
            Self::Remove(filter) => {
                filter.put(out);
                out.put_varint(0);
            }
        }
    }

    fn parse(fields: &mut Fields<'_>) -> Option<Self> {
        let filter = TopicFilter::parse(fields)?;
        Some(match fields.varint()? {
            0 => Self::Remove(filter),
            version => {
                let (since, age) = (fields.varint()?, fields.varint()?);
                Self::Add { filter, version, since, age, earlier: fields.varint()? }
            }
        })
    }
}
