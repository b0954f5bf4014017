//! The items of a batch. Each is encoded as its kind, the length of its body, and the body.

use bytes::BufMut;

use super::GroupPlace;
use super::farewell::Farewell;
use crate::encoding::{Fields, Position, Put, TopicKey};

/// The size of an item without its body.
const HEADER: usize = 5;

const RECORDS: u8 = 1;
const PIECE: u8 = 2;
const POSITION: u8 = 3;
const OPEN: u8 = 4;
const END: u8 = 5;
const SYNCED: u8 = 6;
const LOST: u8 = 7;
const MARK: u8 = 8;
const RECALL: u8 = 9;
const AGAIN: u8 = 10;
const REPLAYED: u8 = 11;
const FAREWELL: u8 = 12;
const LOST_EARLIER: u8 = 13;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Item<'a> {
    /// Small messages of any topics, which were published at about this `time` in nanoseconds since
    /// 1970. Each is the next message of its topic on this connection or group.
    Records {
        time: u64,
        records: &'a [u8],
    },
    Piece(Piece<'a>),
    /// The topic's next message here has this number. On a connection, the messages that are
    /// missing before it are lost.
    Position(Position),
    Open(Open<'a>),
    /// The topic has been unregistered. Its length is unknown if the publisher has forgotten the
    /// topic.
    End {
        topic: TopicKey,
        length: Option<u64>,
    },
    Synced(Synced),
    /// Messages are lost on topics that the subscriber was never told of. If the count `is_open`,
    /// more may be lost.
    Lost {
        count: u64,
        is_open: bool,
    },
    /// The same may hold for the time before a filter was added, which that filter asks for.
    LostEarlier,
    /// The group has been sent all batches before this one.
    Mark(GroupPlace),
    /// The topic has ended, so its group brings no more. The subscriber must say where it is.
    Recall(TopicKey),
    /// All or part of a kept value, for the replay with this token. A piece with no bytes means
    /// that the value is too large for the subscriber. The topic's `newest` message was published
    /// at this reading of the publisher's clock.
    Again {
        token: u64,
        newest: u64,
        piece: Piece<'a>,
    },
    /// The replay with this token is over for this topic.
    Replayed {
        token: u64,
        topic: TopicKey,
    },
    /// The publisher is closing, and has ended every topic on this connection.
    Farewell(Farewell),
    Unknown,
}

/// A part of a large value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Piece<'a> {
    /// The topic, and the message's own number.
    pub position: Position,
    pub time: u64,
    pub total: u32,
    pub offset: u32,
    pub bytes: &'a [u8],
}

/// A topic starts on this connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Open<'a> {
    pub start: Position,
    /// This many messages from the start on are kept values, from before the subscription.
    pub kept: u64,
    /// The publisher's clock at the newest of the kept values.
    pub newest: u64,
    /// The number of values that the topic keeps.
    pub keep_last: u32,
    /// An unknown number of messages before the start belong to the subscription too.
    pub is_late: bool,
    /// The first message continues from the pieces that an earlier connection has brought.
    pub goes_on: bool,
    /// The version of the subscriber's filters that the publisher has.
    pub version: u64,
    pub name: &'a str,
}

/// Promises that every topic which this `version` of the filters matches has been opened, if its
/// registration number is below `registrations`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Synced {
    pub version: u64,
    pub registrations: u64,
}

impl Synced {
    /// Whether this promises all that `other` does.
    pub fn covers(self, other: Self) -> bool {
        self.version >= other.version && self.registrations >= other.registrations
    }
}

impl<'a> Item<'a> {
    #[inline(always)]
    pub fn put(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&[0; HEADER]);
        out[start] = match *self {
            Self::Records { time, records } => {
                out.extend_from_slice(&time.to_be_bytes());
                out.extend_from_slice(records);
                RECORDS
            }
            Self::Piece(piece) => {
                piece.put(out);
                PIECE
            }
            Self::Position(position) => {
                out.put_position(&position);
                POSITION
            }
            Self::Open(Open {
                start,
                kept,
                newest,
                keep_last,
                is_late,
                goes_on,
                version,
                name,
            }) => {
                out.put_position(&start);
                out.put_varint(kept);
                out.put_varint(newest);
                out.put_varint(keep_last.into());
                out.put_u8(u8::from(is_late) | u8::from(goes_on) << 1);
                out.put_varint(version);
                out.put_text(name);
                OPEN
            }
            Self::End { topic, length } => {
                out.put_position(&(topic, length.unwrap_or(0)));
                out.put_u8(length.is_none().into());
                END
            }
            Self::Synced(Synced { version, registrations }) => {
                out.put_varint(version);
                out.put_varint(registrations);
                SYNCED
            }
            Self::Lost { count, is_open } => {
                out.put_varint(count);
                out.put_u8(is_open.into());
                LOST
            }
            Self::LostEarlier => LOST_EARLIER,
            Self::Mark((group, number)) => {
                out.put_u32(group);
                out.put_varint(number);
                MARK
            }
            Self::Recall(topic) => {
                out.put_varint(topic.0);
                RECALL
            }
            Self::Again { token, newest, piece } => {
                out.put_varint(token);
                out.put_varint(newest);
                piece.put(out);
                AGAIN
            }
            Self::Replayed { token, topic } => {
                out.put_varint(token);
                out.put_varint(topic.0);
                REPLAYED
            }
            Self::Farewell(farewell) => {
                farewell.put(out);
                FAREWELL
            }
            Self::Unknown => 0,
        };
        Self::seal(&mut out[start..]);
    }

    /// Sets the length of an item to which records have been added.
    #[inline]
    pub fn seal(item: &mut [u8]) {
        let (header, body) = item.split_at_mut(HEADER);
        header[1..].copy_from_slice(&(body.len() as u32).to_be_bytes());
    }

    #[inline(always)]
    pub fn parse(items: &mut Fields<'a>) -> Option<Self> {
        let kind = items.u8()?;
        let fields = &mut Fields(items.value()?);
        let flag = |fields: &mut Fields<'_>| fields.u8().map(|flags| flags & 1 != 0);
        Some(match kind {
            RECORDS => Self::Records { time: fields.u64()?, records: fields.0 },
            PIECE => Self::Piece(Piece::parse(fields)?),
            POSITION => Self::Position(fields.position()?),
            OPEN => {
                let start = fields.position()?;
                let kept = fields.varint()?;
                let newest = fields.varint()?;
                let keep_last = fields.varint()?.try_into().ok()?;
                let flags = fields.u8()?;
                let version = fields.varint()?;
                let name = fields.text().filter(|name| !name.is_empty())?;
                Self::Open(Open {
                    start,
                    kept,
                    newest,
                    keep_last,
                    is_late: flags & 1 != 0,
                    goes_on: flags & 2 != 0,
                    version,
                    name,
                })
            }
            END => {
                let (topic, length) = fields.position()?;
                Self::End { topic, length: (!flag(fields)?).then_some(length) }
            }
            SYNCED => {
                Self::Synced(Synced { version: fields.varint()?, registrations: fields.varint()? })
            }
            LOST => Self::Lost { count: fields.varint()?, is_open: flag(fields)? },
            LOST_EARLIER => Self::LostEarlier,
            MARK => Self::Mark((fields.u32()?, fields.varint()?)),
            RECALL => Self::Recall(fields.key()?),
            AGAIN => {
                let token = fields.varint()?;
                let newest = fields.varint()?;
                Self::Again { token, newest, piece: Piece::parse(fields)? }
            }
            REPLAYED => Self::Replayed { token: fields.varint()?, topic: fields.key()? },
            FAREWELL => Self::Farewell(Farewell::parse(fields)?),
            _ => Self::Unknown,
        })
    }
}

impl<'a> Piece<'a> {
    /// Appends the piece's item, apart from its bytes. Those must follow it.
    pub fn put_head(&self, out: &mut Vec<u8>) {
        let start = out.len();
        Item::Piece(Piece { bytes: &[], ..*self }).put(out);
        let body = out.len() - start - HEADER + self.bytes.len();
        out[start + 1..start + HEADER].copy_from_slice(&(body as u32).to_be_bytes());
        out.truncate(out.len() - size_of::<u32>());
        out.put_u32(self.bytes.len() as u32);
    }

    fn put(&self, out: &mut Vec<u8>) {
        out.put_position(&self.position);
        out.put_u64(self.time);
        out.put_u32(self.total);
        out.put_u32(self.offset);
        out.put_value(self.bytes);
    }

    fn parse(fields: &mut Fields<'a>) -> Option<Self> {
        let position = fields.position()?;
        let time = fields.u64()?;
        let total = fields.u32()?;
        let offset = fields.u32()?;
        Some(Self { position, time, total, offset, bytes: fields.value()? })
    }
}

/// Writes records, with a new item wherever their time changes.
#[derive(Debug, Default)]
pub struct RecordWriter {
    /// The offset and the time of the item that is being written.
    open: Option<(usize, u64)>,
}

impl RecordWriter {
    /// Makes sure that records of this `time` can be appended to `out`.
    #[inline]
    pub fn begin(&mut self, out: &mut Vec<u8>, time: u64) {
        if self.open.is_none_or(|(_, open)| open != time) {
            self.end(out);
            self.open = Some((out.len(), time));
            Item::Records { time, records: &[] }.put(out);
        }
    }

    /// Finishes the present item. Call this before any other item is appended, and at the end.
    #[inline]
    pub fn end(&mut self, out: &mut [u8]) {
        if let Some((start, _)) = self.open.take() {
            Item::seal(&mut out[start..]);
        }
    }
}
