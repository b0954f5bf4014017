//! Turns one source's packets, in order, back into whole messages, and accounts for the missing.

use fanwire_zmtp::frame::{self, MORE};
use fanwire_zmtp::{Gap, Limits};
use smallvec::SmallVec;

use crate::payload::{self, Header, NO_START};
use crate::position::Position;
use crate::receiver::{Sink, SourceId};

/// The buffer's size at rest.
const RESTING: usize = 8 * 1024;

#[derive(Debug)]
pub(super) struct Assembler {
    id: SourceId,
    limits: Limits,
    /// Whole messages as ZMTP frames, and after them what has come of the next one.
    buffer: Vec<u8>,
    whole_len: usize,
    whole_count: usize,
    /// The next byte's place in the stream of frames is known.
    in_step: bool,
    open: Option<Open>,
    /// How much of the stream has been delivered or reported. Only Fanwire sources tell.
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
struct Open {
    /// The start of a header that a packet's end has cut.
    header: SmallVec<[u8; payload::MAX_HEADER]>,
    /// What the current part's body still lacks; none between parts.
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
            in_step: false,
            open: None,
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
            Some((_, bytes)) if self.in_step => Some(bytes),
            Some((&NO_START, _)) => return,
            Some((offset, bytes)) => bytes.get(usize::from(u16::from_be_bytes(*offset))..),
            None => None,
        };
        self.in_step = true;
        let sound = bytes.and_then(|bytes| self.decode(bytes));
        self.deliver(sink);
        if sound.is_none() {
            sink.malformed(self.id);
            self.lose(sink);
        }
    }

    /// Something is missing before the next packet. Its size follows with the next position.
    pub(super) fn lose(&mut self, sink: &mut impl Sink) {
        self.abandon();
        self.lost = true;
        if self.accounted.is_none() {
            self.report_unknown(sink);
        }
    }

    /// Nothing more will come, and the stream may not be complete.
    pub(super) fn break_off(&mut self, sink: &mut impl Sink) {
        self.abandon();
        self.report_unknown(sink);
    }

    /// The source says that the stream stands at `position` here.
    pub(super) fn reach(&mut self, position: Position, sink: &mut impl Sink) {
        let (accounted, lost) =
            (*self.accounted.get_or_insert(position), std::mem::take(&mut self.lost));
        let mut begun = accounted;
        begun.advance(u64::from(self.open.is_some()));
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
        self.open.is_some()
    }

    fn abandon(&mut self) {
        (self.in_step, self.open, self.buffer) = (false, None, Vec::new());
    }

    fn report_unknown(&mut self, sink: &mut impl Sink) {
        if !std::mem::replace(&mut self.reported, true) {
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
        self.buffer.shrink_to(RESTING);
        (self.whole_len, self.whole_count, self.reported) = (0, 0, false);
    }

    /// Fails if a frame is malformed or over a limit.
    fn decode(&mut self, mut bytes: &[u8]) -> Option<()> {
        loop {
            if self.open.is_none() {
                self.decode_short_messages(&mut bytes);
                if bytes.is_empty() {
                    return Some(());
                }
            }
            let open = self.open.get_or_insert_default();
            let lacking = match open.body {
                Some(lacking) => lacking,
                None => match open.take_header(&mut bytes) {
                    Some(header) => open.begin_part(header, self.limits, &mut self.buffer)?,
                    None => return Some(()),
                },
            };
            let (piece, rest) = bytes.split_at(lacking.min(bytes.len()));
            self.buffer.extend_from_slice(piece);
            bytes = rest;
            open.body = Some(lacking - piece.len()).filter(|&lacking| lacking > 0);
            if open.body.is_some() {
                return Some(());
            }
            if !open.more {
                (self.open, self.whole_len, self.whole_count) =
                    (None, self.buffer.len(), self.whole_count + 1);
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
        let (copy, mut at) = (&mut self.buffer[start..], 0);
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

impl Open {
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
        (self.size, self.parts, self.more) =
            (self.size.checked_add(size)?, self.parts + 1, header.more);
        out.extend_from_slice(
            frame::Header::new(if header.more { MORE } else { 0 }, size).as_bytes(),
        );
        (self.size <= limits.message && self.parts <= limits.parts).then_some(size)
    }
}
