//! A block carries messages and gaps of any topics through a receive queue. They are packed into a few buffers that are
//! reused, so that a small message needs no allocation of its own.

use std::collections::VecDeque;

use bytes::Bytes;

use super::name::ShortName;
use super::{Delivery, Label, Loss, Name, TopicGap, TopicMessage};
use crate::NodeId;
use crate::protocol::record;

/// A sequence of entries, which are read in the order in which they were written. An entry is a message or a gap.
#[derive(Debug, Default)]
pub(crate) struct Block {
    runs: Vec<EntryRun>,
    /// The long topic names of the runs, one after another.
    names: String,
    /// The small values, as records.
    records: Vec<u8>,
    large: VecDeque<Bytes>,
    large_bytes: usize,
    messages: usize,
    read: ReadPosition,
}

/// How many runs, and how many bytes of names and of records, have been read.
#[derive(Debug, Default)]
struct ReadPosition {
    runs: usize,
    names: usize,
    records: usize,
}

/// The entries that are on their way to one queue. `kept` has the kept values, which publishers store for subscribers
/// that come late. They are read before the `live` messages of their topics.
#[derive(Debug, Default)]
pub(crate) struct Blocks {
    pub(crate) kept: Block,
    pub(crate) live: Block,
}

impl Blocks {
    pub(crate) fn cost(&self) -> usize {
        self.kept.cost() + self.live.cost()
    }
}

/// Describes consecutive small messages of one topic and time, or one large message, or one gap. The values themselves
/// are in the block's `records` or `large`.
#[derive(Debug, Clone, Copy)]
struct EntryRun {
    /// The topic's name, if `long_name_len` is zero. Otherwise the name is in the block's `names`.
    short_name: ShortName,
    publisher: NodeId,
    registration: u64,
    /// The sequence number of the run's first unread message. For a gap, this is how many messages are missing.
    sequence: u64,
    /// For a gap, this is the sequence number of the message after it.
    time: u64,
    unread: u32,
    long_name_len: u8,
    is_kept: bool,
    kind: Kind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Small,
    Large,
    /// A gap, with the [flags](Loss::flags) of its loss.
    Gap(u8),
}

/// One message or gap of a block.
#[derive(Debug)]
enum Entry<'a> {
    /// A small message, with its whole record.
    Small(Label, &'a [u8]),
    Large(Label, Bytes),
    Gap(NodeId, Loss),
}

impl Block {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.read.runs == self.runs.len()
    }

    /// Returns the number of unread messages.
    pub(super) fn messages(&self) -> usize {
        self.messages
    }

    /// Returns the memory that the unread entries take.
    pub(super) fn cost(&self) -> usize {
        self.written() + self.large_bytes - self.spent()
    }

    /// Returns the bytes that have been written to the block's buffers.
    pub(super) fn written(&self) -> usize {
        self.runs.len() * size_of::<EntryRun>() + self.names.len() + self.records.len()
    }

    /// Returns the part of [`Self::written`] that has been read.
    pub(super) fn spent(&self) -> usize {
        self.read.runs * size_of::<EntryRun>() + self.read.names + self.read.records
    }

    pub(crate) fn capacity(&self) -> usize {
        self.runs.capacity() * size_of::<EntryRun>()
            + self.names.capacity()
            + self.records.capacity()
    }

    pub(super) fn large_sizes(&self) -> impl Iterator<Item = usize> {
        self.large.iter().map(Bytes::len)
    }

    /// Adds `count` whole records of one topic. The label describes the first of them.
    #[inline]
    pub(crate) fn push_records(
        &mut self,
        label: Label,
        topic: Name<'_>,
        count: u32,
        records: &[u8],
    ) {
        self.announce(label, topic, count);
        self.push_announced(records);
    }

    /// Adds the description of `count` messages of one topic. Their records must follow through
    /// [`Self::push_announced`], which can then copy those of several topics at once.
    #[inline(always)]
    pub(crate) fn announce(&mut self, label: Label, topic: Name<'_>, count: u32) {
        match self.runs.last_mut() {
            Some(run) if run.is_continued_by(label) => run.unread += count,
            _ => self.push_run(label, topic, count, Kind::Small),
        }
        self.messages += count as usize;
    }

    /// Adds the records of all messages that have been announced.
    #[inline]
    pub(crate) fn push_announced(&mut self, records: &[u8]) {
        self.records.extend_from_slice(records);
    }

    pub(crate) fn push_large(&mut self, label: Label, topic: Name<'_>, value: Bytes) {
        self.push_run(label, topic, 1, Kind::Large);
        self.large_bytes += value.len();
        self.large.push_back(value);
        self.messages += 1;
    }

    pub(crate) fn push_gap(&mut self, publisher: NodeId, topic: &str, loss: Loss) {
        let (registration, time) = loss.until.unwrap_or_default();
        let label = Label { publisher, registration, sequence: loss.count, time, is_kept: false };
        self.push_run(label, Name::Long(topic), 1, Kind::Gap(loss.flags()));
    }

    #[inline(always)]
    fn push_run(&mut self, label: Label, topic: Name<'_>, unread: u32, kind: Kind) {
        let Label { publisher, registration, sequence, time, is_kept } = label;
        let (short_name, long_name_len) = match topic {
            Name::Short(name) => (*name, 0),
            Name::Long(name) => {
                self.names.push_str(name);
                (ShortName::default(), name.len() as u8)
            }
        };
        self.runs.push(EntryRun {
            short_name,
            publisher,
            registration,
            sequence,
            time,
            unread,
            long_name_len,
            is_kept,
            kind,
        });
    }

    /// Moves all unread entries of `other` to the end of this block.
    pub(crate) fn append(&mut self, other: &mut Self) {
        self.runs.extend_from_slice(&other.runs[other.read.runs..]);
        self.names.push_str(&other.names[other.read.names..]);
        self.records.extend_from_slice(&other.records[other.read.records..]);
        self.large.append(&mut other.large);
        self.large_bytes += other.large_bytes;
        self.messages += other.messages;
        other.clear();
    }

    /// Empties the block, and keeps its buffers.
    pub(crate) fn clear(&mut self) {
        self.runs.clear();
        self.names.clear();
        self.records.clear();
        self.large.clear();
        self.large_bytes = 0;
        self.messages = 0;
        self.read = ReadPosition::default();
    }

    /// Returns the publisher and the topic of the next entry.
    pub(super) fn peek(&self) -> Option<(NodeId, &str)> {
        let run = self.runs.get(self.read.runs)?;
        Some((run.publisher, run.name(&self.names, self.read.names).as_str()))
    }

    /// Returns the publisher and the topic of each unread run.
    pub(crate) fn topics(&self) -> impl Iterator<Item = (NodeId, &str)> {
        self.runs[self.read.runs..].iter().scan(self.read.names, |start, run| {
            let name = run.name(&self.names, *start).as_str();
            *start += usize::from(run.long_name_len);
            Some((run.publisher, name))
        })
    }

    /// Returns the number of entries in the next run, which are all of one topic, and whether that
    /// run is a gap.
    pub(super) fn next_run(&self) -> (usize, bool) {
        let describe = |run: &EntryRun| (run.unread as usize, matches!(run.kind, Kind::Gap(_)));
        self.runs.get(self.read.runs).map_or((0, false), describe)
    }

    /// Takes the next entry. This is always inlined, because returning a delivery through memory
    /// would cost more than making it.
    #[inline(always)]
    pub(super) fn next_delivery(&mut self) -> Option<Delivery> {
        Some(match self.pop()? {
            (topic, Entry::Small(label, record)) => {
                Delivery::Message(TopicMessage::small(label, topic, &record[record::HEADER..]))
            }
            (topic, Entry::Large(label, value)) => {
                Delivery::Message(TopicMessage::large(label, topic, value))
            }
            (topic, Entry::Gap(publisher, loss)) => {
                Delivery::Gap(TopicGap::new(publisher, topic.as_str(), loss))
            }
        })
    }

    /// Moves up to `most` entries to the end of `other`, and returns how many.
    pub(super) fn move_to(&mut self, other: &mut Self, most: usize) -> usize {
        for moved in 0..most {
            match self.pop() {
                Some((topic, Entry::Small(label, record))) => {
                    other.push_records(label, topic, 1, record)
                }
                Some((topic, Entry::Large(label, value))) => other.push_large(label, topic, value),
                Some((topic, Entry::Gap(publisher, loss))) => {
                    other.push_gap(publisher, topic.as_str(), loss)
                }
                None => return moved,
            }
        }
        most
    }

    /// Drops the next entry. Returns the loss that this causes, and the entry's size if it was a
    /// large value.
    pub(super) fn skip(&mut self) -> (Loss, Option<usize>) {
        match self.pop() {
            Some((_, Entry::Small(label, _))) => (label.as_loss(), None),
            Some((_, Entry::Large(label, value))) => (label.as_loss(), Some(value.len())),
            Some((_, Entry::Gap(_, loss))) => (loss, None),
            None => (Loss::default(), None),
        }
    }

    /// Drops all entries, and returns the loss that this causes.
    pub(crate) fn skip_all(&mut self) -> Loss {
        let mut loss = Loss::default();
        while !self.is_empty() {
            loss.add(self.skip().0);
        }
        loss
    }

    #[inline(always)]
    fn pop(&mut self) -> Option<(Name<'_>, Entry<'_>)> {
        let run = self.runs.get_mut(self.read.runs)?;
        let EntryRun { publisher, registration, sequence, time, is_kept, kind, .. } = *run;
        let label = Label { publisher, registration, sequence, time, is_kept };
        run.sequence = sequence.wrapping_add(1);
        run.unread -= 1;
        let topic = run.name(&self.names, self.read.names);
        if run.unread == 0 {
            self.read.runs += 1;
            self.read.names += usize::from(run.long_name_len);
        }
        let entry = match kind {
            Kind::Small => {
                let rest = &self.records[self.read.records..];
                let record = &rest[..record::HEADER + record::peek(rest)?.1];
                self.read.records += record.len();
                self.messages -= 1;
                Entry::Small(label, record)
            }
            Kind::Large => {
                let value = self.large.pop_front()?;
                self.large_bytes -= value.len();
                self.messages -= 1;
                Entry::Large(label, value)
            }
            Kind::Gap(flags) => {
                Entry::Gap(publisher, Loss::with_flags(flags, sequence, (registration, time)))
            }
        };
        Some((topic, entry))
    }
}

impl EntryRun {
    /// Returns the run's topic. A long name is in `names`, from `start` on.
    #[inline(always)]
    fn name<'a>(&'a self, names: &'a str, start: usize) -> Name<'a> {
        match self.long_name_len {
            0 => Name::Short(&self.short_name),
            len => Name::Long(&names[start..start + usize::from(len)]),
        }
    }

    #[inline]
    fn is_continued_by(&self, label: Label) -> bool {
        self.registration == label.registration
            && self.sequence.wrapping_add(self.unread.into()) == label.sequence
            && (self.publisher, self.time, self.is_kept)
                == (label.publisher, label.time, label.is_kept)
            && self.kind == Kind::Small
            && self.unread > 0
    }
}
