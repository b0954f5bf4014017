//! Turns one source's packets, in order, back into whole messages, and reports those that are missing.

use fanwire_zmtp::frame::{self, MORE};
use fanwire_zmtp::{Gap, Limits};
use smallvec::SmallVec;

use crate::payload::{self, Header, NO_START};
use crate::position::Position;
use crate::receiver::{Sink, SourceId};

/// The buffer shrinks to this size after a large message.
const IDLE_CAPACITY: usize = 8 * 1024;

#[derive(Debug)]
pub(super) struct Assembler {
    id: SourceId,
    limits: Limits,
    /// Whole messages as ZMTP frames, and after them what has come of the next one.
    buffer: Vec<u8>,
    whole_len: usize,
    whole_count: usize,
    /// The next byte's place in the stream of frames is known.
    is_synchronised: bool,
    partial: Option<PartialMessage>,
    /// How much of the stream has been delivered or reported. This is known only for Fanwire sources.
    pub(super) accounted: Option<Position>,
    /// The messages that were reported as missing because the source never sent them.
    pub(super) skipped: u64,
    /// Packets have been given up since the last position.
    lost: bool,
    /// A gap of unknown size was reported, and no message has come since.
    reported: bool,
}

/// The message being put together.
#[derive(Debug, Default)]
struct PartialMessage {
    /// The start of a header that a packet's end has cut.
    header: SmallVec<[u8; payload::MAX_HEADER]>,
    /// The bytes of the current part's body that have yet to come. It is `None` between parts.
    body: Option<usize>,
    more: bool,
    parts: usize,
    size: usize,
}

impl Assembler {
    pub(super) fn new(id: SourceId, limits: Limits, start: Option<Position>) -> Self {
        Self {
            id,
            limits,
            buffer: Vec::new(),
            whole_len: 0,
            whole_count: 0,
            is_synchronised: false,
            partial: None,
            accounted: start,
            skipped: 0,
            lost: false,
            reported: false,
        }
    }

    /// The memory that an unfinished message holds.
    pub(super) fn held(&self) -> usize {
        self.buffer.len()
    }

    /// Takes the next packet's payload.
    pub(super) fn feed(&mut self, position: Option<Position>, tsdu: &[u8], sink: &mut impl Sink) {
        if let Some(position) = position {
            self.reach(position, sink);
        }
        let bytes = match tsdu.split_first_chunk() {
            Some((_, bytes)) if self.is_synchronised => Some(bytes),
            Some((&NO_START, _)) => return,
            Some((offset, bytes)) => bytes.get(usize::from(u16::from_be_bytes(*offset))..),
            None => None,
        };
        self.is_synchronised = true;
        let decoded = bytes.and_then(|bytes| self.decode(bytes));
        self.deliver(sink);
        if decoded.is_none() {
            sink.malformed(self.id);
            self.lose(sink);
        }
    }

    /// Notes that packets are missing before the next one. The gap is reported at the next position,
    /// which gives its size.
    pub(super) fn lose(&mut self, sink: &mut impl Sink) {
        self.abandon();
        self.lost = true;
        if self.accounted.is_none() {
            self.report_unknown(sink);
        }
    }

    /// Ends a stream that may not be complete, with a gap of unknown size.
    pub(super) fn break_off(&mut self, sink: &mut impl Sink) {
        self.abandon();
        self.report_unknown(sink);
    }

    /// Takes the source's word that the stream has reached `position`, and reports any messages that
    /// are missing.
    pub(super) fn reach(&mut self, position: Position, sink: &mut impl Sink) {
        let accounted = *self.accounted.get_or_insert(position);
        let lost = std::mem::take(&mut self.lost);
        let mut begun = accounted;
        begun.advance(u64::from(self.partial.is_some()));
        if begun.gaps_until(position).is_empty() {
            return;
        }
        self.abandon();
        self.accounted = Some(position);
        let skipped = if lost { 0 } else { accounted.messages_until(position) };
        self.skipped = self.skipped.saturating_add(skipped);
        let mut gaps = accounted.gaps_until(position);
        if gaps.is_empty() {
            // The position is too far ahead for the difference to be a count.
            gaps.add(Gap::Unknown);
        }
        gaps.for_each(|gap| sink.gap(self.id, gap));
    }

    pub(super) fn is_mid_message(&self) -> bool {
        self.partial.is_some()
    }

    fn abandon(&mut self) {
        self.is_synchronised = false;
        self.partial = None;
        self.buffer = Vec::new();
    }

    fn report_unknown(&mut self, sink: &mut impl Sink) {
        if !self.reported {
            self.reported = true;
            sink.gap(self.id, Gap::Unknown);
        }
    }

    fn deliver(&mut self, sink: &mut impl Sink) {
        if self.whole_count == 0 {
            return;
        }
        sink.messages(self.id, &self.buffer[..self.whole_len], self.whole_count);
        if let Some(accounted) = &mut self.accounted {
            accounted.advance(self.whole_count as u64);
        }
        self.buffer.drain(..self.whole_len);
        self.buffer.shrink_to(IDLE_CAPACITY);
        self.whole_len = 0;
        self.whole_count = 0;
        self.reported = false;
    }

    /// Fails if a frame is malformed or over a limit.
    fn decode(&mut self, mut bytes: &[u8]) -> Option<()> {
        loop {
            if self.partial.is_none() {
                self.decode_short_messages(&mut bytes);
                if bytes.is_empty() {
                    return Some(());
                }
            }
            let partial = self.partial.get_or_insert_default();
            let remaining = match partial.body {
                Some(remaining) => remaining,
                None => match partial.take_header(&mut bytes) {
                    Some(header) => partial.begin_part(header, self.limits, &mut self.buffer)?,
                    None => return Some(()),
                },
            };
            let (piece, rest) = bytes.split_at(remaining.min(bytes.len()));
            self.buffer.extend_from_slice(piece);
            bytes = rest;
            partial.body = Some(remaining - piece.len()).filter(|&remaining| remaining > 0);
            if partial.body.is_some() {
                return Some(());
            }
            if !partial.more {
                self.partial = None;
                self.whole_len = self.buffer.len();
                self.whole_count += 1;
            }
        }
    }

    /// The fast path. A short frame is as long in both framings, so a run of them is copied at
    /// once and only their two header bytes are rewritten.
    fn decode_short_messages(&mut self, bytes: &mut &[u8]) {
        if !matches!(payload::peek(bytes), Some(Header { len: 2, more: false, .. })) {
            return;
        }
        let start = self.buffer.len();
        self.buffer.extend_from_slice(bytes);
        let copy = &mut self.buffer[start..];
        let mut at = 0;
        while let Some(Header { len: 2, size: Some(size), more: false }) =
            payload::peek(&bytes[at..])
        {
            let size = size as usize;
            if size > self.limits.message || at + 2 + size > bytes.len() {
                break;
            }
            copy[at..at + 2].copy_from_slice(&[0, size as u8]);
            at += 2 + size;
            self.whole_count += 1;
        }
        self.whole_len = start + at;
        self.buffer.truncate(self.whole_len);
        *bytes = &bytes[at..];
    }
}

impl PartialMessage {
    fn take_header(&mut self, bytes: &mut &[u8]) -> Option<Header> {
        let had = self.header.len();
        self.header.extend_from_slice(&bytes[..bytes.len().min(payload::MAX_HEADER - had)]);
        let header = payload::peek(&self.header)?;
        self.header.clear();
        *bytes = &bytes[header.len - had..];
        Some(header)
    }

    /// Writes the part's ZMTP header and returns its size, unless it breaks a limit.
    fn begin_part(&mut self, header: Header, limits: Limits, out: &mut Vec<u8>) -> Option<usize> {
        let size = usize::try_from(header.size?).ok()?;
        self.size = self.size.checked_add(size)?;
        self.parts += 1;
        self.more = header.more;
        out.extend_from_slice(
            frame::Header::new(if header.more { MORE } else { 0 }, size).as_bytes(),
        );
        (self.size <= limits.message && self.parts <= limits.parts).then_some(size)
    }
}
