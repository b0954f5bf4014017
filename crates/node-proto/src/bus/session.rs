//! A reliable stream of letters in each direction between two nodes.
//!
//! Its chunks are messages on reserved topics, so they survive a broken connection or a lost broker like any others. A history
//! may still drop them, so a session keeps its bytes until they are acknowledged, and sends them again after a gap. A session
//! ends when either node gives up the other. Each end numbers its sessions, and bytes are sent only to a number that the other
//! end has named. So no letter is ever read twice.

use std::time::{Duration, Instant};

use crate::protocol::letter::{Chunk, Letter};

/// A chunk has at most this many bytes of letters, so that it is a small message.
pub(super) const CHUNK: usize = 16_000;
/// At most this many bytes are on their way.
const WINDOW: u64 = 1 << 20;
/// Clocks whose speeds differ by one part in this many are allowed for.
const DRIFT: u32 = 1000;

#[derive(Debug)]
pub(super) struct Session {
    pub(super) number: u64,
    /// The other end's number for the session, or 0 until it has answered.
    pub(super) their_number: u64,
    /// The largest value that the other end takes.
    pub(super) largest: usize,
    /// The other end has said that it begins no more requests.
    pub(super) has_retired: bool,
    /// The bytes that have been written, from the offset `start` on.
    outbox: Vec<u8>,
    start: u64,
    acknowledged: u64,
    sent: u64,
    /// How many bytes may be on their way. After a loss that is one chunk, since a small history drops the start of any
    /// longer burst again.
    window: u64,
    their_misses: u64,
    /// The beginning of a letter whose end has yet to come.
    pub(super) inbox: Vec<u8>,
    received: u64,
    /// What the last chunk has said of `received`.
    announced: u64,
    misses: u64,
    /// Chunks are missing, and the other end has been told.
    is_missing: bool,
    due: Due,
    /// The reading of the other end's clock that has been quickest to arrive, and when it did.
    their_clock: Option<(u64, Instant)>,
}

/// What is to be sent even if there are no new bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Due {
    Nothing,
    Answer,
    Question,
}

impl Session {
    pub(super) fn new(number: u64) -> Self {
        Self {
            number,
            their_number: 0,
            largest: 0,
            has_retired: false,
            outbox: Vec::new(),
            start: 0,
            acknowledged: 0,
            sent: 0,
            window: WINDOW,
            their_misses: 0,
            inbox: Vec::new(),
            received: 0,
            announced: 0,
            misses: 0,
            is_missing: false,
            due: Due::Question,
            their_clock: None,
        }
    }

    /// Whether letters can be written.
    pub(super) fn is_open(&self) -> bool {
        self.their_number > 0
    }

    /// Returns the letter's size.
    pub(super) fn write(&mut self, letter: &Letter<'_>) -> usize {
        let start = self.outbox.len();
        letter.put(&mut self.outbox);
        self.outbox.len() - start
    }

    /// Returns the bytes that have been written and not acknowledged.
    pub(super) fn backlog(&self) -> usize {
        (self.end() - self.acknowledged) as usize
    }

    /// Returns when the other end's clock shows a reading. That is late by the shortest transit, and never early.
    pub(super) fn moment(&self, reading: u64) -> Option<Instant> {
        let (earlier, arrival) = self.their_clock?;
        let since = Duration::from_micros(reading.saturating_sub(earlier));
        arrival.checked_add(since + since / DRIFT)
    }

    /// Takes a chunk of this session. Returns those of its bytes that are new and in order.
    pub(super) fn on_chunk<'a>(&mut self, chunk: Chunk<'a>, now: Instant) -> &'a [u8] {
        self.their_number = chunk.session;
        self.largest = chunk.largest.try_into().unwrap_or(usize::MAX);
        if self.moment(chunk.clock).is_none_or(|expected| now < expected) {
            self.their_clock = Some((chunk.clock, now));
        }
        if chunk.wants_answer {
            self.due = self.due.max(Due::Answer);
        }
        if chunk.your_session == 0 {
            return &[];
        }
        self.acknowledge(chunk.received);
        if chunk.misses > self.their_misses {
            self.their_misses = chunk.misses;
            self.sent = self.acknowledged;
            self.window = CHUNK as u64;
            self.due = self.due.max(Due::Answer);
        }
        let Some(known) = self.received.checked_sub(chunk.offset) else {
            // A probe shows that the other end has not sent the missing bytes again, or that they were lost too.
            if !self.is_missing || (chunk.wants_answer && chunk.bytes.is_empty()) {
                self.on_miss();
            }
            return &[];
        };
        let new = chunk.bytes.get(known as usize..).unwrap_or_default();
        self.is_missing = false;
        self.received += new.len() as u64;
        if self.received - self.announced >= WINDOW / 4 {
            self.due = self.due.max(Due::Answer);
        }
        new
    }

    /// Notes that chunks may be missing, and asks for them.
    pub(super) fn on_miss(&mut self) {
        self.misses += 1;
        self.is_missing = true;
        self.probe();
    }

    /// Has the other end answer, which shows whether it still has the session.
    pub(super) fn probe(&mut self) {
        self.due = Due::Question;
    }

    /// Does what is due about once a second.
    pub(super) fn tick(&mut self) {
        if !self.is_open() || self.backlog() > 0 {
            self.probe();
        } else if self.received > self.announced {
            self.due = self.due.max(Due::Answer);
        }
        self.outbox.shrink_to(2 * self.outbox.len());
        self.inbox.shrink_to(2 * self.inbox.len());
    }

    /// Returns the chunk that is to be sent next, apart from the fields that are the same for all sessions. If the node
    /// `is_closing`, its last bytes ask for an answer.
    pub(super) fn next_chunk(&self, is_closing: bool) -> Option<Chunk<'_>> {
        let limit = self.acknowledged + self.window;
        let end = self.end().min(limit).min(self.sent + CHUNK as u64);
        let bytes = &self.outbox[(self.sent - self.start) as usize..(end - self.start) as usize];
        (self.due > Due::Nothing || !bytes.is_empty()).then(|| Chunk {
            session: self.number,
            your_session: self.their_number,
            wants_answer: self.due == Due::Question
                || (!bytes.is_empty() && (end == limit || (is_closing && end == self.end()))),
            misses: self.misses,
            received: self.received,
            offset: self.sent,
            bytes,
            ..Chunk::default()
        })
    }

    /// Notes that the next chunk has been sent, with this many bytes of letters.
    pub(super) fn on_sent(&mut self, len: usize) {
        self.sent += len as u64;
        self.announced = self.received;
        self.due = Due::Nothing;
    }

    fn end(&self) -> u64 {
        self.start + self.outbox.len() as u64
    }

    fn acknowledge(&mut self, received: u64) {
        let received = received.clamp(self.acknowledged, self.end());
        self.window = WINDOW.min(self.window + received - self.acknowledged);
        self.acknowledged = received;
        self.sent = self.sent.max(self.acknowledged);
        let unused = (self.acknowledged - self.start) as usize;
        if unused >= self.outbox.len().div_ceil(2) {
            self.outbox.drain(..unused);
            self.start = self.acknowledged;
        }
    }
}
