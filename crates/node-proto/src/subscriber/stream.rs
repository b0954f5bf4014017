//! One registration of one publisher's topic: in order, without duplicates, and with each gap counted.

use std::collections::VecDeque;

use bytes::Bytes;

use super::sinks::{Routes, SinkIndex, Sinks};
use crate::NodeId;
use crate::delivery::{Block, Label, Loss, OwnedName};
use crate::protocol::record;
use crate::wire::TopicKey;

/// What holding some messages costs besides their bytes.
const HELD_OVERHEAD: usize = 96;

#[derive(Debug)]
pub(super) struct Stream {
    pub(super) key: TopicKey,
    pub(super) name: OwnedName,
    /// The number of the next message to deliver.
    pub(super) next: u64,
    /// The number of the next record on the connection.
    pub(super) counted: u64,
    /// The messages before this were published before the subscription.
    pub(super) kept_until: u64,
    pub(super) routes: Routes,
    /// It has brought a message from its publisher's connection.
    pub(super) has_begun: bool,
    /// A broker has opened it, with the last values of a publisher that had gone.
    pub(super) is_left_behind: bool,
    pub(super) group: Option<Box<OnGroup>>,
}

/// A topic that has been heard on a multicast group.
#[derive(Debug, Default)]
pub(super) struct OnGroup {
    pub(super) number: u32,
    /// The number of the group's next record, if the batch has said it.
    pub(super) counted: Option<u64>,
    /// The connection has been asked for the messages before this only.
    pub(super) until: Option<u64>,
    /// Messages that wait for the connection to bring those before them. There is no hole among them.
    held: VecDeque<(u64, u64, Held)>,
}

/// Neighbouring messages of one topic and time.
#[derive(Debug, Clone, Copy)]
pub(super) enum Messages<'a> {
    /// Their number, and their records.
    Small(u32, &'a [u8]),
    Large(&'a Bytes),
}

#[derive(Debug)]
enum Held {
    Small(u32, Box<[u8]>),
    Large(Bytes),
}

/// Where the streams of one publisher deliver to.
#[derive(Debug)]
pub(super) struct Outlet<'a> {
    pub(super) publisher: NodeId,
    pub(super) sinks: &'a mut Sinks,
    /// The memory of all messages that the node holds back.
    pub(super) held_bytes: &'a mut usize,
}

impl Messages<'_> {
    #[inline]
    pub(super) fn count(self) -> u64 {
        if let Self::Small(count, _) = self { count.into() } else { 1 }
    }

    pub(super) fn cost(self) -> usize {
        HELD_OVERHEAD
            + match self {
                Self::Small(_, records) => records.len(),
                Self::Large(value) => value.len(),
            }
    }
}

impl Stream {
    pub(super) fn new(key: TopicKey, name: &str, next: u64, routes: Routes) -> Self {
        Self {
            key,
            name: name.into(),
            next,
            counted: next,
            kept_until: 0,
            routes,
            has_begun: false,
            is_left_behind: false,
            group: None,
        }
    }

    /// Delivers those of some messages that are new, and returns their number. None may be missing before
    /// the first.
    #[inline]
    pub(super) fn deliver(
        &mut self,
        first: u64,
        time: u64,
        messages: Messages<'_>,
        out: &mut Outlet<'_>,
    ) -> u64 {
        if first != self.next || first < self.kept_until {
            return self.deliver_singly(first, time, messages, out);
        }
        self.push(time, messages, out);
        messages.count()
    }

    /// The one queue that its next messages on the connection go to, if they need nothing else.
    #[inline(always)]
    pub(super) fn plain_route(&self) -> Option<SinkIndex> {
        let is_plain = self.has_begun
            & self.group.is_none()
            & (self.counted == self.next)
            & (self.next >= self.kept_until);
        if let (&[route], true) = (&self.routes[..], is_plain) { Some(route) } else { None }
    }

    /// Announces so many messages in the block of its [plain route](Self::plain_route).
    #[inline(always)]
    pub(super) fn announce(&mut self, publisher: NodeId, time: u64, count: u32, block: &mut Block) {
        let label = Label {
            publisher,
            registration: self.key.registration(),
            sequence: self.next,
            time,
            is_kept: false,
        };
        block.announce(label, self.name.as_name(), count);
        self.next += u64::from(count);
        self.counted = self.next;
    }

    /// The messages before `sequence` that have not come never will. Returns their number.
    pub(super) fn skip_to(&mut self, sequence: u64, out: &mut Outlet<'_>) -> u64 {
        let held =
            self.group.as_ref().and_then(|group| group.held.front()).map(|&(first, ..)| first);
        let mut lost = 0;
        for end in [held.map_or(sequence, |held| held.min(sequence)), sequence] {
            let missing = end.saturating_sub(self.next);
            self.report(Loss::exactly(missing), out);
            (self.next, lost) = (self.next + missing, lost + missing);
            self.release(out);
        }
        lost
    }

    pub(super) fn report(&self, loss: Loss, out: &mut Outlet<'_>) {
        if !loss.is_none() {
            out.sinks.lost = out.sinks.lost.saturating_add(loss.count);
            for &route in &self.routes {
                out.sinks.block(route).push_gap(out.publisher, &self.name, loss);
            }
        }
    }

    /// The number of the first message that it has neither delivered nor holds.
    pub(super) fn frontier(&self) -> u64 {
        let last = self.group.as_ref().and_then(|group| group.held.back());
        last.map_or(self.next, |(first, _, held)| first + held.messages().count())
    }

    /// Keeps messages from its group until those before them have come.
    pub(super) fn hold(
        &mut self,
        first: u64,
        time: u64,
        messages: Messages<'_>,
        out: &mut Outlet<'_>,
    ) {
        let held = match messages {
            Messages::Small(count, records) => Held::Small(count, records.into()),
            Messages::Large(value) => Held::Large(value.clone()),
        };
        *out.held_bytes += messages.cost();
        self.group.get_or_insert_default().held.push_back((first, time, held));
    }

    /// Delivers the held messages that follow on.
    #[inline]
    pub(super) fn release(&mut self, out: &mut Outlet<'_>) {
        let mut next = self.next;
        while let Some((first, time, held)) = self
            .group
            .as_mut()
            .and_then(|group| group.held.pop_front_if(|(first, ..)| *first <= next))
        {
            *out.held_bytes -= held.messages().cost();
            out.sinks.by_group += self.deliver(first, time, held.messages(), out);
            next = self.next;
        }
    }

    /// Drops what it holds. Returns whether the connection has to be asked for everything again.
    pub(super) fn leave_group(&mut self, held_bytes: &mut usize) -> bool {
        let Some(group) = &mut self.group else { return false };
        *held_bytes -= group.held.drain(..).map(|(.., held)| held.messages().cost()).sum::<usize>();
        group.until.take().is_some()
    }

    #[inline]
    fn push(&mut self, time: u64, messages: Messages<'_>, out: &mut Outlet<'_>) {
        let (publisher, registration, sequence) =
            (out.publisher, self.key.registration(), self.next);
        let label =
            Label { publisher, registration, sequence, time, is_kept: sequence < self.kept_until };
        for &route in &self.routes {
            let block = out.sinks.block(route);
            match messages {
                Messages::Small(count, records) => {
                    block.push_records(label, self.name.as_name(), count, records)
                }
                Messages::Large(value) => {
                    block.push_large(label, self.name.as_name(), value.clone())
                }
            }
        }
        self.next += messages.count();
        out.sinks.received += messages.count();
    }

    #[cold]
    fn deliver_singly(
        &mut self,
        first: u64,
        time: u64,
        messages: Messages<'_>,
        out: &mut Outlet<'_>,
    ) -> u64 {
        let before = self.next;
        match messages {
            Messages::Large(_) if first == self.next => self.push(time, messages, out),
            Messages::Large(_) => {}
            Messages::Small(_, mut records) => {
                let mut sequence = first;
                while let Some((_, len)) = record::peek(records) {
                    let record;
                    (record, records) = records.split_at(record::HEADER + len);
                    if sequence == self.next {
                        self.push(time, Messages::Small(1, record), out);
                    }
                    sequence += 1;
                }
            }
        }
        self.next - before
    }
}

impl Held {
    fn messages(&self) -> Messages<'_> {
        match self {
            Self::Small(count, records) => Messages::Small(*count, records),
            Self::Large(value) => Messages::Large(value),
        }
    }
}
