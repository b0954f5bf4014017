//! A record is a small message as it is stored in the history, sent, and held in a receive queue.
//! Four bytes hold its topic's index and its length, and its value follows.

use crate::encoding::{ID_BITS, TopicId};

pub(crate) const HEADER: usize = 4;
const LEN_BITS: u32 = 32 - ID_BITS;
/// In the history, a record of this length has no value and stands for a large one.
pub(crate) const LARGE: usize = (1 << LEN_BITS) - 1;

#[inline]
pub(crate) fn header(topic: TopicId, len: usize) -> [u8; HEADER] {
    (topic << LEN_BITS | len as u32).to_be_bytes()
}

/// Returns the topic and the length of the record that `bytes` start with.
#[inline]
pub(crate) fn peek(bytes: &[u8]) -> Option<(TopicId, usize)> {
    let header = u32::from_be_bytes(*bytes.first_chunk()?);
    Some((header >> LEN_BITS, header as usize & LARGE))
}

/// Appends a record to `out`.
#[inline]
pub fn put(out: &mut Vec<u8>, topic: TopicId, value: &[u8]) {
    out.extend_from_slice(&header(topic, value.len()));
    out.extend_from_slice(value);
}

/// Takes consecutive records of one topic from the front. Returns the topic, the number of records
/// and their bytes, or `None` if a record is cut short.
#[inline(always)]
pub(crate) fn take_run<'a>(records: &mut &'a [u8]) -> Option<(TopicId, u32, &'a [u8])> {
    let (topic, len) = peek(records)?;
    let mut end = HEADER + len;
    let mut count = 1;
    while let Some((next, len)) = peek(records.get(end..)?)
        && next == topic
    {
        end = end + HEADER + len;
        count += 1;
    }
    Some((topic, count, records.split_off(..end)?))
}
