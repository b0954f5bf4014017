//! A record is an opcode, the length of its body, and the body.

use std::io::Cursor;

use binrw::{BinRead, BinWrite};
use mcap::records::op;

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

/// Parses the fields at the start of a record's body.
pub(crate) fn parse<T: for<'a> BinRead<Args<'a> = ()>>(body: &[u8]) -> Option<T> {
    T::read_le(&mut Cursor::new(body)).ok()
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
