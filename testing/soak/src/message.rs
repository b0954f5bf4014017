//! What publishers send. A message's topic, shape and bytes all follow from the stamp in it.

use std::ops::Range;
use std::sync::LazyLock;
use std::time::Duration;

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use crate::topics::Topics;

/// Numbers the processes of a scene. A restart is a new life.
pub(crate) type Life = u32;

/// One in so many is too large for the engine's stage.
const LARGE_EVERY: u64 = 1999;
const LARGEST: usize = 400_000;
/// One in so many of a node's has megabytes.
const HUGE_EVERY: u64 = 9973;
const HUGEST: usize = 3 << 20;
/// From this size, a node's values travel in pieces.
const PIECE: usize = 16 * 1024;
const STAMP_BYTES: usize = 20;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; HUGEST + 65_536];
    Rng::with_seed(0).fill(&mut noise);
    noise
});

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct Stamp {
    pub(crate) publisher: Life,
    /// From 0, over all topics.
    pub(crate) sequence: u64,
    pub(crate) sent: Duration,
}

impl Stamp {
    /// The message for a socket, of one to four parts.
    pub(crate) fn parts(self) -> Vec<Vec<u8>> {
        let (topic, value) = (Topics::of(self.sequence).name().as_bytes(), self.value());
        let (head, tail) =
            value.split_at(value.len().min(STAMP_BYTES + self.sequence as usize % 300));
        match self.sequence % 5 {
            0 => vec![topic.into(), value],
            1 => vec![topic.into(), head.into(), Vec::new(), tail.into()],
            _ => vec![[topic, &value].concat()],
        }
    }

    /// The message for a node.
    pub(crate) fn node_value(self) -> Vec<u8> {
        self.value_within(self.node_sizes())
    }

    /// The length of that message.
    pub(crate) fn node_len(self) -> usize {
        STAMP_BYTES + self.rng().usize(self.node_sizes())
    }

    /// Besides a socket's sizes, a node's messages have those at which it handles values differently.
    fn node_sizes(self) -> Range<usize> {
        match self.sequence {
            sequence if sequence % HUGE_EVERY == HUGE_EVERY - 1 => 1 << 20..HUGEST,
            sequence if sequence % 199 == 198 => PIECE - STAMP_BYTES - 8..PIECE - STAMP_BYTES + 8,
            _ => self.sizes(),
        }
    }

    fn rng(self) -> Rng {
        Rng::with_seed(u64::from(self.publisher) << 32 ^ self.sequence)
    }

    fn value(self) -> Vec<u8> {
        self.value_within(self.sizes())
    }

    fn sizes(self) -> Range<usize> {
        match self.sequence % 100 {
            _ if self.sequence % LARGE_EVERY == LARGE_EVERY - 1 => 66_000..LARGEST,
            0 => 2000..20_000,
            1..20 => 100..2000,
            _ => 8..100,
        }
    }

    /// The stamp, and noise that depends on all of it and has one of these sizes.
    fn value_within(self, sizes: Range<usize>) -> Vec<u8> {
        let nanoseconds = self.sent.as_nanos() as u64;
        let mut rng = self.rng();
        let size = rng.usize(sizes);
        let start = Rng::with_seed(rng.u64(..) ^ nanoseconds).usize(..NOISE.len() - size);
        let (publisher, sequence) = (self.publisher.to_be_bytes(), self.sequence.to_be_bytes());
        [&publisher[..], &sequence, &nanoseconds.to_be_bytes(), &NOISE[start..][..size]].concat()
    }

    /// The stamp of a socket's message, if each of its bytes is right.
    pub(crate) fn of_parts<'a>(parts: impl Iterator<Item = &'a [u8]> + Clone) -> Option<Self> {
        let value = parts.clone().nth(1).or_else(|| parts.clone().next()?.get(1..))?;
        Self::read(value).filter(|stamp| parts.eq(stamp.parts()))
    }

    /// The same for a node's message, which also has a number within its topic.
    pub(crate) fn of_value(topic: &str, number: u64, value: &[u8]) -> Option<Self> {
        let stamp = Self::read(value)?;
        let due = Topics::of_node(stamp.sequence);
        (topic == due.name()
            && number == due.count(0..stamp.sequence)
            && value == stamp.node_value())
        .then_some(stamp)
    }

    fn read(value: &[u8]) -> Option<Self> {
        let (publisher, rest) = value.split_first_chunk()?;
        let (sequence, rest) = rest.split_first_chunk()?;
        Some(Self {
            publisher: Life::from_be_bytes(*publisher),
            sequence: u64::from_be_bytes(*sequence),
            sent: Duration::from_nanos(u64::from_be_bytes(*rest.first_chunk()?)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stamp(sequence: u64) -> Stamp {
        Stamp { publisher: 7, sequence, sent: Duration::from_millis(sequence) }
    }

    fn read(parts: &[Vec<u8>]) -> Option<Stamp> {
        Stamp::of_parts(parts.iter().map(Vec::as_slice))
    }

    #[test]
    fn any_altered_byte_or_part_is_refused() {
        for sequence in 20..26 {
            let parts = stamp(sequence).parts();
            assert_eq!(read(&parts), Some(stamp(sequence)));
            for (index, part) in parts.iter().enumerate() {
                let altered = |alter: &dyn Fn(&mut Vec<Vec<u8>>)| {
                    let mut parts = parts.clone();
                    alter(&mut parts);
                    read(&parts)
                };
                for byte in 0..part.len() {
                    assert_eq!(altered(&|parts| parts[index][byte] ^= 1), None);
                }
                assert_eq!(altered(&|parts| parts[index].push(0)), None);
                assert_eq!(altered(&|parts| drop(parts.remove(index))), None);
            }
        }
    }

    #[test]
    fn a_value_needs_its_topic_its_number_and_its_length() {
        let value = stamp(3018).node_value();
        assert_eq!(Stamp::of_value("b/15", 1, &value), Some(stamp(3018)));
        assert_eq!(Stamp::of_value("b/16", 1, &value), None);
        assert_eq!(Stamp::of_value("b/15", 2, &value), None);
        assert_eq!(Stamp::of_value("b/15", 1, &value[..value.len() - 1]), None);
    }

    #[test]
    fn a_node_has_values_on_both_sides_of_a_piece_and_of_megabytes() {
        let sizes = Vec::from_iter((0..30_000).map(|sequence| stamp(sequence).node_value().len()));
        assert!([PIECE - 1, PIECE, PIECE + 1].iter().all(|size| sizes.contains(size)));
        assert_eq!(sizes.iter().filter(|&&size| size >= 1 << 20).count(), 3);
        assert!((0..30_000).map(|sequence| stamp(sequence).node_len()).eq(sizes));
    }
}
