//! All that a node has published lately, in order. Each subscriber is a cursor into it.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use crate::protocol::{BATCH, ITEM_HEADER, Item, Kind, LONGEST_RUN};
use crate::wire::{Fields, Position, TopicId};

/// So many runs that have left are remembered, to count what a subscriber that comes too late has missed.
const TRAIL: usize = 16_384;

/// Places in it count the bytes since the node started.
#[derive(Debug)]
pub(super) struct History {
    full: VecDeque<Chunk>,
    /// The memory that those hold.
    cost: usize,
    tail: Chunk,
    chunk_bytes: usize,
    open: Option<OpenRun>,
    /// The end of what has been given a time, which is all that subscribers see.
    sealed: u64,
    spare: Vec<u8>,
    trail: VecDeque<(Instant, Position)>,
}

#[derive(Debug, Default)]
pub(super) struct Chunk {
    start: u64,
    bytes: Vec<u8>,
    /// When each stretch was sealed, and its start.
    times: Vec<(Instant, u64)>,
}

/// The run at the end, whose header is still to be written.
#[derive(Debug)]
struct OpenRun {
    name: Arc<str>,
    topic: TopicId,
    sequence: u64,
    count: u32,
    header: usize,
    /// How long the chunk may get by it.
    limit: usize,
}

impl Chunk {
    pub(super) fn items(&self) -> impl Iterator<Item = Item<'_>> {
        items(&self.bytes)
    }

    fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    fn cost(&self) -> usize {
        self.bytes.len() + size_of_val(&self.times[..])
    }

    fn is_older_than(&self, time: Instant) -> bool {
        self.times.last().is_some_and(|&(last, _)| last < time)
    }
}

impl History {
    pub(super) fn new(size: usize) -> Self {
        Self {
            full: VecDeque::new(),
            cost: 0,
            tail: Chunk::default(),
            chunk_bytes: (size / 8).min(BATCH),
            open: None,
            sealed: 0,
            spare: Vec::new(),
            trail: VecDeque::new(),
        }
    }

    /// Adds a value to the open run, if that is of its topic and has room.
    #[inline]
    pub(super) fn extend(&mut self, topic: &str, value: &[u8]) -> bool {
        let len = self.tail.bytes.len() + 4 + value.len();
        let Some(run) =
            self.open.as_mut().filter(|run| len <= run.limit && is_same(&run.name, topic))
        else {
            return false;
        };
        run.count += 1;
        self.put_value(value);
        true
    }

    /// Starts a run. The last one must have been closed.
    pub(super) fn begin(&mut self, name: Arc<str>, (topic, sequence): Position, value: &[u8]) {
        let header = self.tail.bytes.len();
        if header == 0 {
            self.tail.bytes.reserve_exact(self.chunk_bytes.max(ITEM_HEADER + 4 + value.len()));
        }
        let limit = self.chunk_bytes.min(header + LONGEST_RUN);
        self.open = Some(OpenRun { name, topic, sequence, count: 1, header, limit });
        self.tail.bytes.extend_from_slice(&[0; ITEM_HEADER]);
        self.put_value(value);
    }

    /// Notes that a topic's messages before this position are missing. The last run must have been closed.
    pub(super) fn skip_to(&mut self, (topic, sequence): Position) {
        self.tail.bytes.extend_from_slice(&Item::empty(Kind::Run, topic, sequence).header());
    }

    #[inline]
    fn put_value(&mut self, value: &[u8]) {
        self.tail.bytes.extend_from_slice(&(value.len() as u32).to_be_bytes());
        self.tail.bytes.extend_from_slice(value);
    }

    /// Returns the topic of the run, and its number of messages.
    pub(super) fn close_run(&mut self) -> Option<(TopicId, u32)> {
        let OpenRun { topic, sequence, count, header, .. } = self.open.take()?;
        let (header, body) = self.tail.bytes[header..].split_at_mut(ITEM_HEADER);
        header.copy_from_slice(&Item { kind: Kind::Run, topic, sequence, count, body }.header());
        Some((topic, count))
    }

    /// Shows the closed runs to subscribers. Returns where they start, if there are any.
    pub(super) fn seal(&mut self, now: Instant) -> Option<u64> {
        let start = mem::replace(&mut self.sealed, self.tail.end());
        (start < self.sealed).then(|| self.tail.times.push((now, start))).map(|()| start)
    }

    /// Whether a new run with a value of `len` bytes belongs in the last chunk.
    pub(super) fn fits(&self, len: usize) -> bool {
        self.tail.bytes.is_empty() || self.tail.cost() + ITEM_HEADER + 4 + len <= self.chunk_bytes
    }

    /// Starts a new chunk. All must be sealed.
    pub(super) fn turn(&mut self) {
        let next =
            Chunk { start: self.sealed, bytes: mem::take(&mut self.spare), times: Vec::new() };
        let mut chunk = mem::replace(&mut self.tail, next);
        if chunk.bytes.len() < chunk.bytes.capacity() * 3 / 4 {
            chunk.bytes.shrink_to_fit();
        }
        self.cost += chunk.cost();
        self.full.push_back(chunk);
    }

    /// Whether the last chunk was begun before `time`.
    pub(super) fn is_stale(&self, time: Instant) -> bool {
        self.tail.times.first().is_some_and(|&(first, _)| first < time)
    }

    /// The oldest chunk, if there are over `size` bytes with a last chunk that takes `len`.
    pub(super) fn surplus(&self, size: usize, len: usize) -> Option<&Chunk> {
        self.full.front().filter(|_| self.cost + self.chunk_bytes.max(len) > size)
    }

    /// The oldest chunk, if all of it is from before `time`.
    pub(super) fn expired(&self, time: Instant) -> Option<&Chunk> {
        self.full.front().filter(|chunk| chunk.is_older_than(time))
    }

    /// Drops the oldest chunk, after showing each of its runs to `visit`.
    pub(super) fn evict(&mut self, mut visit: impl FnMut(Item<'_>)) {
        let Some(mut chunk) = self.full.pop_front() else { return };
        let mut place = chunk.start;
        for run in chunk.items() {
            let (sealed, _) =
                chunk.times[chunk.times.partition_point(|&(_, start)| start <= place) - 1];
            if self.trail.len() == TRAIL {
                self.trail.pop_front();
            }
            self.trail.push_back((sealed, (run.topic, run.sequence)));
            place += run.len() as u64;
            visit(run);
        }
        self.cost -= chunk.cost();
        if chunk.bytes.capacity() == self.chunk_bytes {
            chunk.bytes.clear();
            self.spare = chunk.bytes;
        }
    }

    /// When the last runs to have left were sealed, and where each began.
    pub(super) fn trail(&self) -> &VecDeque<(Instant, Position)> {
        &self.trail
    }

    pub(super) fn start(&self) -> u64 {
        self.full.front().unwrap_or(&self.tail).start
    }

    pub(super) fn end(&self) -> u64 {
        self.sealed
    }

    /// The place of the first run that may have been published at or after `time`.
    pub(super) fn place_at(&self, time: Instant) -> u64 {
        let chunk = self.full.get(self.full.partition_point(|chunk| chunk.is_older_than(time)));
        let times = &chunk.unwrap_or(&self.tail).times;
        times
            .get(times.partition_point(|&(sealed, _)| sealed < time))
            .map_or(self.sealed, |&(_, place)| place)
    }

    /// The sealed runs from `place` on, which must be the start of one.
    pub(super) fn runs_from(&self, place: u64) -> impl Iterator<Item = Item<'_>> {
        let first = self.full.partition_point(|chunk| chunk.end() <= place);
        self.full.range(first..).chain([&self.tail]).flat_map(move |chunk| {
            let (from, to) = (place.max(chunk.start), self.sealed.min(chunk.end()));
            items(&chunk.bytes[(from - chunk.start) as usize..(to - chunk.start) as usize])
        })
    }
}

fn items(bytes: &[u8]) -> impl Iterator<Item = Item<'_>> {
    let mut fields = Fields(bytes);
    std::iter::from_fn(move || Item::parse(&mut fields))
}

/// For names of the usual lengths, a call to `memcmp` costs more than the comparison.
#[inline(always)]
fn is_same(a: &str, b: &str) -> bool {
    fn ends<const N: usize>(text: &str) -> Option<(&[u8; N], &[u8; N])> {
        text.as_bytes().first_chunk().zip(text.as_bytes().last_chunk())
    }
    match a.len() {
        len if len != b.len() => false,
        4..8 => ends::<4>(a) == ends(b),
        8..16 => ends::<8>(a) == ends(b),
        16..=32 => ends::<16>(a) == ends(b),
        _ => a == b,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_differ_wherever_a_byte_does() {
        for len in 1..40 {
            let name = "a".repeat(len);
            assert!(super::is_same(&name, &name.clone()) && !super::is_same(&name, &name[1..]));
            assert!(
                (0..len).all(|at| !super::is_same(
                    &name,
                    &format!("{}b{}", &name[..at], &name[at + 1..])
                ))
            );
        }
    }
}
