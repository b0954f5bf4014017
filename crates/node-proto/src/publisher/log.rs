//! The log holds all that a node has published lately, of all topics, in the order of publishing.
//!
//! Small values lie in the log as records, ready to be sent. A large value is a shared buffer
//! beside the log, with an empty record in its place. The log is a list of **chunks**, and the
//! newest one is the tail. Subscribers see a record only once it has been **sealed**.

use std::collections::VecDeque;
use std::mem;

use bytes::Bytes;

use crate::encoding::TopicId;
use crate::headers::HAS_TRAILER;
use crate::protocol::{BATCH, record};
use crate::spool::Value;

/// A place in the log, made of a chunk's number and an offset in that chunk. Later records have
/// higher places.
pub(super) type Place = u64;
/// A reading of the publisher's monotonic clock, in nanoseconds since it started.
pub(super) type Stamp = u64;

const OFFSET_BITS: u32 = 20;

#[derive(Debug)]
pub(super) struct Log {
    full: VecDeque<Chunk>,
    /// The memory that the full chunks hold.
    cost: usize,
    tail: Chunk,
    chunk_size: usize,
    /// The length that the tail's records may reach within the open stretch. It is 0 while no
    /// stretch is open.
    limit: usize,
    /// The end of what has been sealed, which is all that subscribers see.
    end: Place,
    spare: Chunk,
}

#[derive(Debug, Default)]
pub(super) struct Chunk {
    start: Place,
    records: Vec<u8>,
    stretches: Vec<Stretch>,
    /// An index of the sealed records by topic. Going through the runs is much quicker than going
    /// through the records.
    runs: Vec<RecordRun>,
    /// The large values, each with the offset of its record.
    large: Vec<(u32, Bytes)>,
    large_bytes: usize,
}

/// Consecutive records that were published at about the same time, and share one timestamp.
#[derive(Debug, Clone, Copy)]
struct Stretch {
    /// The offset of the stretch's first record.
    offset: u32,
    /// The index of the stretch's first run.
    first_run: u32,
    /// When the stretch began, in nanoseconds since 1970.
    time: u64,
    /// When the stretch was sealed. None of its messages is younger than this.
    stamp: Stamp,
}

/// Consecutive small messages of one topic within a stretch, or one large message.
#[derive(Debug, Clone, Copy)]
struct RecordRun {
    /// The topic's index, with the number of messages in the lowest eight bits. That number is 0
    /// for a large message.
    head: u32,
    /// The offset after the run's last record.
    end: u32,
}

/// A run, or the rest of one, as a reader of the log sees it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Extent {
    pub(super) topic: TopicId,
    pub(super) messages: u32,
    pub(super) is_large: bool,
    /// The offset of the first record within the span.
    pub(super) start: usize,
    /// The offset after the last record.
    pub(super) end: usize,
}

/// A stretch, or the rest of one, as a reader of the log sees it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Span<'a> {
    pub(super) place: Place,
    pub(super) time: u64,
    pub(super) stamp: Stamp,
    pub(super) records: &'a [u8],
    stretch: usize,
    chunk: &'a Chunk,
}

impl Log {
    /// Makes a log for a history of this `size`.
    pub(super) fn new(size: usize) -> Self {
        Self {
            full: Default::default(),
            cost: 0,
            tail: Default::default(),
            chunk_size: (size / 16).min(BATCH),
            limit: 0,
            end: 0,
            spare: Default::default(),
        }
    }

    /// Adds a small value if a stretch is open and has room. Returns whether it did.
    #[inline]
    pub(super) fn try_push(&mut self, topic: TopicId, value: &[u8]) -> bool {
        let fits = value.len() < record::LARGE
            && self.tail.records.len() + record::HEADER + value.len() <= self.limit;
        if fits {
            record::put(&mut self.tail.records, topic, value);
        }
        fits
    }

    /// Adds a value, in a new stretch unless the open one has the same time.
    pub(super) fn push(&mut self, topic: TopicId, value: Value<'_>, time: u64) {
        let Value::Large(bytes) = value else {
            return self.push_small(topic, value.bytes(), &[], time);
        };
        self.tail.large.push((self.tail.records.len() as u32, bytes.clone()));
        self.tail.large_bytes += bytes.len();
        self.push_record(time, [&record::header(topic, record::LARGE), &[], &[]]);
    }

    /// Like [`Self::push`], for a small value and its trailer.
    pub(super) fn push_small(&mut self, topic: TopicId, value: &[u8], trailer: &[u8], time: u64) {
        self.push_record(
            time,
            [&record::header(topic, value.len() + trailer.len()), value, trailer],
        );
    }

    #[inline]
    fn push_record(&mut self, time: u64, parts: [&[u8]; 3]) {
        let tail = &mut self.tail;
        if tail.stretches.last().is_none_or(|last| (last.time, last.stamp) != (time, Stamp::MAX)) {
            let offset = tail.records.len() as u32;
            tail.stretches.push(Stretch { offset, first_run: u32::MAX, time, stamp: Stamp::MAX });
        }
        parts.into_iter().for_each(|part| tail.records.extend_from_slice(part));
        // Values that take the fast path have no trailer, and need a real time.
        let is_ordinary = (1..HAS_TRAILER).contains(&time);
        let room = self.chunk_size.saturating_sub(tail.cost());
        self.limit = if is_ordinary { tail.records.len() + room } else { 0 };
    }

    /// Whether the tail can take a value of this size. If not, call [`Self::turn`] first.
    pub(super) fn fits(&self, len: usize) -> bool {
        self.tail.records.is_empty() || self.tail.cost() + record::HEADER + len <= self.chunk_size
    }

    /// Returns the memory that the log's messages take.
    pub(super) fn cost(&self) -> usize {
        self.cost + self.tail.cost()
    }

    /// Returns the memory that the log will hold once a value of this size has been added and the
    /// tail has filled up.
    pub(super) fn cost_with(&self, len: usize) -> usize {
        self.cost + self.chunk_size.max(self.tail.cost() + len)
    }

    pub(super) fn has_unsealed(&self) -> bool {
        self.tail.stretches.last().is_some_and(|stretch| stretch.stamp == Stamp::MAX)
    }

    /// Makes all that has been added visible to subscribers. `count` is called with each run's
    /// topic, number of messages and bytes.
    pub(super) fn seal(&mut self, stamp: Stamp, mut count: impl FnMut(TopicId, u32, usize)) {
        let Chunk { records, stretches, runs, large, .. } = &mut self.tail;
        let first = stretches.partition_point(|stretch| stretch.stamp < Stamp::MAX);
        for index in first..stretches.len() {
            let end = stretches.get(index + 1).map_or(records.len(), |next| next.offset as usize);
            let stretch = &mut stretches[index];
            let records = &records[..end];
            stretch.stamp = stamp;
            stretch.first_run = runs.len() as u32;
            let mut start = stretch.offset as usize;
            while let Some((topic, len)) = record::peek(&records[start..]) {
                if len == record::LARGE {
                    let place = large.partition_point(|&(offset, _)| (offset as usize) < start);
                    start += record::HEADER;
                    runs.push(RecordRun::new(topic, 0, start));
                    count(topic, 1, record::HEADER + large[place].1.len());
                    continue;
                }
                let mut end = start + record::HEADER + len;
                let mut messages = 1;
                while let Some((next, len @ ..record::LARGE)) = record::peek(&records[end..])
                    && next == topic
                    && messages < RecordRun::MAX_MESSAGES
                {
                    end += record::HEADER + len;
                    messages += 1;
                }
                runs.push(RecordRun::new(topic, messages, end));
                count(topic, messages, end - start);
                start = end;
            }
        }
        self.end = self.tail.end();
        self.limit = 0;
    }

    /// Starts a new tail, unless the present one is empty. The present one must be sealed.
    pub(super) fn turn(&mut self) {
        if self.tail.records.is_empty() {
            return;
        }
        let mut next = mem::take(&mut self.spare);
        next.start = self.tail.start + (1 << OFFSET_BITS);
        let mut full = mem::replace(&mut self.tail, next);
        // Only a chunk's contents count towards the history's size, so its capacity must not be
        // much larger.
        if full.records.len() < full.records.capacity() / 4 * 3 {
            full.records.shrink_to_fit();
        } else {
            self.tail.records.reserve_exact(self.chunk_size);
        }
        full.stretches.shrink_to(2 * full.stretches.len());
        full.runs.shrink_to(full.runs.len() + full.runs.len() / 4);
        self.tail.runs.reserve_exact(full.runs.len());
        self.cost += full.cost();
        self.full.push_back(full);
    }

    pub(super) fn oldest(&self) -> Option<&Chunk> {
        self.full.front()
    }

    /// Returns the stamp of the tail's first message.
    pub(super) fn tail_stamp(&self) -> Option<Stamp> {
        self.tail.stretches.first().map(|stretch| stretch.stamp)
    }

    pub(super) fn pop(&mut self) -> Option<Chunk> {
        self.full.pop_front().inspect(|chunk| self.cost -= chunk.cost())
    }

    /// Keeps the memory of a chunk that has left the log, for the next tail.
    pub(super) fn recycle(&mut self, mut chunk: Chunk) {
        chunk.records.clear();
        chunk.stretches.clear();
        chunk.runs.clear();
        chunk.large.clear();
        self.spare = Chunk { large_bytes: 0, ..chunk };
    }

    pub(super) fn start(&self) -> Place {
        self.full.front().unwrap_or(&self.tail).start
    }

    pub(super) fn end(&self) -> Place {
        self.end
    }

    /// Returns the first span of sealed records from a place on.
    pub(super) fn span(&self, from: Place) -> Option<Span<'_>> {
        if from >= self.end {
            return None;
        }
        let from = from.max(self.start());
        let chunk = self.chunk(from);
        let span = chunk.span(from).or_else(|| {
            let next = self.chunk(chunk.start + (1 << OFFSET_BITS));
            next.span(next.start).filter(|span| span.place >= from)
        });
        span.filter(|span| span.place < self.end)
    }

    /// Returns all sealed records from a place on.
    pub(super) fn spans(&self, from: Place) -> impl Iterator<Item = Span<'_>> {
        std::iter::successors(self.span(from), |span| self.span(span.end()))
    }

    /// Returns the time and the value of the record at a place.
    #[inline]
    pub(super) fn at(&self, place: Place) -> (u64, Value<'_>) {
        let span = self.chunk(place).span(place).expect("the index holds only places in the log");
        let (_, _, value) = span.messages().next().expect("a span has a record");
        (span.time, value)
    }

    /// Returns the place of the first record that was sealed at `stamp` or later.
    pub(super) fn place_at(&self, stamp: Stamp) -> Place {
        let chunk = self.full.partition_point(|chunk| chunk.last_stamp() < stamp);
        let chunk = self.full.get(chunk).unwrap_or(&self.tail);
        let stretch = chunk.stretches.partition_point(|stretch| stretch.stamp < stamp);
        let place = |stretch: &Stretch| chunk.start + u64::from(stretch.offset);
        chunk.stretches.get(stretch).map_or(self.end, place).min(self.end)
    }

    #[inline]
    fn chunk(&self, place: Place) -> &Chunk {
        let index = (place - self.start()) >> OFFSET_BITS;
        self.full.get(index as usize).unwrap_or(&self.tail)
    }
}

impl Chunk {
    pub(super) fn start(&self) -> Place {
        self.start
    }

    pub(super) fn end(&self) -> Place {
        self.start + self.records.len() as u64
    }

    pub(super) fn cost(&self) -> usize {
        self.records.len()
            + size_of_val(&self.stretches[..])
            + size_of_val(&self.runs[..])
            + self.large_bytes
    }

    pub(super) fn last_stamp(&self) -> Stamp {
        self.stretches.last().map_or(0, |stretch| stretch.stamp)
    }

    pub(super) fn large_sizes(&self) -> impl Iterator<Item = usize> {
        self.large.iter().map(|(_, value)| value.len())
    }

    pub(super) fn spans(&self) -> impl Iterator<Item = Span<'_>> {
        std::iter::successors(self.span(self.start), |span| self.span(span.end()))
    }

    #[inline]
    fn span(&self, place: Place) -> Option<Span<'_>> {
        let offset = (place < self.end()).then(|| (place - self.start) as usize)?;
        let next = self.stretches.partition_point(|stretch| stretch.offset as usize <= offset);
        let Stretch { time, stamp, .. } = self.stretches[next - 1];
        let end = self.stretches.get(next).map_or(self.records.len(), |next| next.offset as usize);
        Some(Span {
            place,
            time,
            stamp,
            records: &self.records[offset..end],
            stretch: next - 1,
            chunk: self,
        })
    }

    #[cold]
    fn large_at(&self, place: Place) -> &Bytes {
        let offset = (place - self.start) as u32;
        &self.large[self.large.partition_point(|&(other, _)| other < offset)].1
    }
}

impl RecordRun {
    const MAX_MESSAGES: u32 = 255;

    #[inline]
    fn new(topic: TopicId, messages: u32, end: usize) -> Self {
        Self { head: topic << 8 | messages, end: end as u32 }
    }
}

impl<'a> Span<'a> {
    /// Returns the span's messages as runs of one topic. The span must have been sealed.
    #[inline]
    pub(super) fn extents(self) -> impl Iterator<Item = Extent> {
        let Chunk { stretches, runs, .. } = self.chunk;
        let end = stretches
            .get(self.stretch + 1)
            .map_or(runs.len(), |next| runs.len().min(next.first_run as usize));
        let runs = &runs[stretches[self.stretch].first_run as usize..end];
        let offset = (self.place - self.chunk.start) as u32;
        let passed = runs.partition_point(|run| run.end <= offset);
        let run_start =
            passed.checked_sub(1).map_or(stretches[self.stretch].offset, |last| runs[last].end);
        let mut start = 0;
        let mut is_cut = run_start < offset;
        runs[passed..].iter().map(move |run| {
            let end = (run.end - offset) as usize;
            let messages = run.head & 0xFF;
            let mut extent = Extent {
                topic: run.head >> 8,
                messages: messages.max(1),
                is_large: messages == 0,
                start,
                end,
            };
            if mem::take(&mut is_cut) {
                extent.messages = self.part(extent).messages().count() as u32;
            }
            start = end;
            extent
        })
    }

    /// Returns the records of one of the span's extents.
    #[inline]
    pub(super) fn part(self, extent: Extent) -> Self {
        Self {
            place: self.place + extent.start as u64,
            records: &self.records[extent.start..extent.end],
            ..self
        }
    }

    pub(super) fn end(&self) -> Place {
        self.place + self.records.len() as u64
    }

    /// Returns the place, the topic and the value of each of the span's messages.
    #[inline]
    pub(super) fn messages(self) -> impl Iterator<Item = (Place, TopicId, Value<'a>)> {
        let mut offset = 0;
        std::iter::from_fn(move || {
            let (topic, len) = record::peek(&self.records[offset..])?;
            let place = self.place + offset as u64;
            offset += record::HEADER;
            if len == record::LARGE {
                return Some((place, topic, Value::Large(self.chunk.large_at(place))));
            }
            offset += len;
            Some((place, topic, Value::Small(&self.records[offset - len..offset])))
        })
    }
}
