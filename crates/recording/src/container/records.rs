//! A record is an opcode, the length of its body, and the body.

use std::io::Cursor;

use binrw::{BinRead, BinWrite};
use mcap::records::{Channel, ChunkHeader, ChunkIndex, Footer, Header, Metadata, Statistics, op};

/// The bytes of a record before its body.
pub(crate) const PREFIX: usize = 9;

/// One record of a buffer.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Record<'a> {
    pub(crate) opcode: u8,
    pub(crate) body: &'a [u8],
    /// The buffer ends before the body does.
    pub(crate) is_cut: bool,
    /// Where the record starts in the buffer.
    pub(crate) offset: usize,
}

/// The fields of a message before its data. Messages are the one record that is not left to the `mcap` crate, which takes
/// several times as long for a small one.
#[derive(Debug, Clone, Copy)]
pub(crate) struct MessageHead {
    pub(crate) channel: u16,
    pub(crate) sequence: u32,
    pub(crate) log_time: u64,
    pub(crate) publish_time: u64,
}

impl MessageHead {
    const LEN: usize = 22;

    /// Writes all of a message's record but its data, which has `len` bytes.
    #[inline]
    pub(crate) fn put(self, out: &mut Vec<u8>, len: usize) {
        let mut bytes = [op::MESSAGE; PREFIX + Self::LEN];
        bytes[1..9].copy_from_slice(&((Self::LEN + len) as u64).to_le_bytes());
        bytes[9..11].copy_from_slice(&self.channel.to_le_bytes());
        bytes[11..15].copy_from_slice(&self.sequence.to_le_bytes());
        bytes[15..23].copy_from_slice(&self.log_time.to_le_bytes());
        bytes[23..].copy_from_slice(&self.publish_time.to_le_bytes());
        out.extend_from_slice(&bytes);
    }

    /// Splits a message's body into its head and its data.
    #[inline]
    pub(crate) fn parse(body: &[u8]) -> Option<(Self, &[u8])> {
        let (channel, body) = body.split_first_chunk()?;
        let (sequence, body) = body.split_first_chunk()?;
        let (log_time, body) = body.split_first_chunk()?;
        let (publish_time, data) = body.split_first_chunk()?;
        let head = Self {
            channel: u16::from_le_bytes(*channel),
            sequence: u32::from_le_bytes(*sequence),
            log_time: u64::from_le_bytes(*log_time),
            publish_time: u64::from_le_bytes(*publish_time),
        };
        Some((head, data))
    }
}

impl<'a> Record<'a> {
    /// Returns the record's head and data, if it is a message.
    #[inline]
    pub(crate) fn message(&self) -> Option<(MessageHead, &'a [u8])> {
        MessageHead::parse(self.body).filter(|_| self.opcode == op::MESSAGE)
    }

    /// Where the next record starts in the buffer.
    #[inline]
    pub(crate) fn end(&self) -> usize {
        self.offset + PREFIX + self.body.len()
    }
}

/// Returns the records of a buffer, from the one at `offset` on.
#[inline]
pub(crate) fn records(buffer: &[u8], mut offset: usize) -> impl Iterator<Item = Record<'_>> {
    std::iter::from_fn(move || {
        let (prefix, rest) = buffer.get(offset..)?.split_first_chunk()?;
        let (opcode, len) = parse_prefix(prefix);
        let body = &rest[..len.min(rest.len() as u64) as usize];
        let record = Record { opcode, body, is_cut: len > body.len() as u64, offset };
        offset = record.end();
        Some(record)
    })
}

/// Returns a record's opcode and the length of its body.
#[inline]
pub(crate) fn parse_prefix(&[opcode, ref len @ ..]: &[u8; PREFIX]) -> (u8, u64) {
    (opcode, u64::from_le_bytes(*len))
}

/// A field of a record, as far as its length goes.
pub(crate) enum Field {
    Fixed(usize),
    /// A length of four bytes, and so many bytes.
    Counted,
    /// The same, and those bytes are pairs of such fields.
    Nested,
    /// The same, and those bytes are entries of this length.
    Table(usize),
}

/// The fields of a kind of record, up to its last text.
pub(crate) trait Shape {
    const FIELDS: &[Field] = &[];
}

impl Shape for Header {
    const FIELDS: &[Field] = &[Field::Counted, Field::Counted];
}

impl Shape for Channel {
    const FIELDS: &[Field] = &[Field::Fixed(4), Field::Counted, Field::Counted, Field::Nested];
}

impl Shape for Metadata {
    const FIELDS: &[Field] = &[Field::Counted, Field::Nested];
}

impl Shape for ChunkHeader {
    const FIELDS: &[Field] = &[Field::Fixed(28), Field::Counted];
}

impl Shape for ChunkIndex {
    const FIELDS: &[Field] = &[Field::Fixed(32), Field::Table(10), Field::Fixed(8), Field::Counted];
}

impl Shape for Footer {}

impl Shape for Statistics {}

/// Parses the fields at the start of a record's body.
pub(crate) fn parse<T: Shape + for<'a> BinRead<Args<'a> = ()>>(body: &[u8]) -> Option<T> {
    // The crate reserves the memory for a text before it reads that, so a damaged length could ask for 4 GiB.
    let mut rest = body;
    for field in T::FIELDS {
        match field {
            Field::Fixed(len) => rest = rest.get(*len..)?,
            Field::Counted => _ = counted(&mut rest)?,
            // The crate reads the last entry whole, and would then look for the next field in the wrong place.
            Field::Table(entry) => {
                counted(&mut rest).filter(|table| table.len().is_multiple_of(*entry))?;
            }
            Field::Nested => {
                let mut inner = counted(&mut rest)?;
                while !inner.is_empty() {
                    counted(&mut inner).and(counted(&mut inner))?;
                }
            }
        }
    }
    T::read_le(&mut Cursor::new(body)).ok()
}

fn counted<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (len, rest) = bytes.split_first_chunk()?;
    let field;
    (field, *bytes) = rest.split_at_checked(u32::from_le_bytes(*len) as usize)?;
    Some(field)
}

/// Appends a record. The caller adds `further` bytes of its body.
pub(crate) fn put_record<T: for<'a> BinWrite<Args<'a> = ()>>(
    out: &mut Vec<u8>,
    opcode: u8,
    fields: &T,
    further: usize,
) {
    let start = out.len();
    out.extend_from_slice(&[opcode; PREFIX]);
    let mut cursor = Cursor::new(&mut *out);
    cursor.set_position((start + PREFIX) as u64);
    fields.write_le(&mut cursor).expect("writing to memory does not fail");
    let len = (out.len() - start - PREFIX + further) as u64;
    out[start + 1..start + PREFIX].copy_from_slice(&len.to_le_bytes());
}
