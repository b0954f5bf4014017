//! The publisher's end of a feed.

use super::{Feed, Header, Names, Sizes};
use crate::message::Message;

/// The ring stays within the first-level cache, unless two values are larger than this.
const RING_BYTES: usize = 4096;

/// An endless supply of a feed's messages.
///
/// Copying bytes that were only just written stalls the processor for longer than a fast library takes
/// to send. So the values form a ring, and each is stamped a whole turn before it is sent.
#[derive(Debug)]
pub struct Source {
    names: Names,
    sizes: Sizes,
    schedule: Vec<u32>,
    /// The index in the schedule of the next value to stamp.
    position: usize,
    /// Each topic's next number.
    numbers: Vec<u32>,
    ring: Vec<Prepared>,
    current: usize,
}

#[derive(Clone, Debug)]
struct Prepared {
    topic: usize,
    size: usize,
    buffer: Box<[u8]>,
}

impl Source {
    /// Starts at the feed's first message.
    pub fn new(feed: &Feed) -> Self {
        let largest = feed.sizes().largest();
        let prepared = Prepared { topic: 0, size: 0, buffer: vec![0; largest].into() };
        let mut source = Self {
            names: feed.names(),
            sizes: feed.sizes(),
            schedule: feed.schedule(),
            position: 0,
            numbers: vec![0; feed.topics() as usize],
            ring: vec![prepared; (RING_BYTES / largest).clamp(2, 64)],
            current: 0,
        };
        for _ in 0..source.ring.len() {
            source.advance();
        }
        source
    }

    /// The topics' names.
    pub fn names(&self) -> &Names {
        &self.names
    }

    /// The message to send now. It stays the same until [`Self::advance`].
    #[inline(always)]
    pub fn message(&self) -> Message<'_> {
        let Prepared { topic, size, ref buffer } = self.ring[self.current];
        Message { index: topic, topic: self.names.name(topic), value: &buffer[..size] }
    }

    /// Moves on to the next message.
    #[inline(always)]
    pub fn advance(&mut self) {
        let topic = self.schedule[self.position];
        let number = &mut self.numbers[topic as usize];
        let header = Header { topic, number: *number };
        *number = number.wrapping_add(1);
        let prepared = &mut self.ring[self.current];
        header.write(&mut prepared.buffer);
        prepared.topic = topic as usize;
        prepared.size = self.sizes.of(header);
        self.position = following(self.position, self.schedule.len());
        self.current = following(self.current, self.ring.len());
    }
}

/// The next index in a circle, found without a division.
#[inline(always)]
fn following(index: usize, len: usize) -> usize {
    if index + 1 == len { 0 } else { index + 1 }
}
