//! A stream is one registration of one publisher's topic. It delivers the messages in order and
//! without duplicates, and counts each gap.

use std::collections::VecDeque;
use std::mem;

use bytes::Bytes;

use super::newest::Moment;
use super::sinks::{Routes, SinkIndex, Sinks};
use super::snapshot::{Owner, StreamSnapshot};
use super::writer::{Entry, Messages, Writer, put};
use crate::NodeId;
use crate::delivery::{Block, Label, Loss, OwnedName};
use crate::encoding::TopicKey;
use crate::protocol::record;
use crate::protocol::request::Replay;

#[derive(Debug)]
pub(super) struct Stream {
    pub(super) key: TopicKey,
    pub(super) name: OwnedName,
    /// The number of the next message to deliver.
    pub(super) next: u64,
    /// The number of the next record on the connection.
    pub(super) counted: u64,
    /// The number of values that the topic keeps.
    pub(super) keep_last: u32,
    pub(super) snapshot: Option<Box<StreamSnapshot>>,
    pub(super) routes: Routes,
    /// The stream's queues have been noted as having had a message from after the subscription.
    is_live: bool,
    /// The present connection has brought a message of this stream.
    pub(super) has_begun: bool,
    /// The stream was opened by a broker, with the last values of a publisher that had gone.
    pub(super) is_left_behind: bool,
    pub(super) group: Option<Box<OnGroup>>,
}

/// The state of a stream that has been heard on a multicast group.
#[derive(Debug, Default)]
pub(super) struct OnGroup {
    pub(super) number: u32,
    /// The number of the group's next record, if the present batch has stated it.
    pub(super) counted: Option<u64>,
    /// The connection has been asked only for the messages before this number.
    pub(super) until: Option<u64>,
    /// Runs of messages that wait for the connection to bring earlier ones, each with its first
    /// number and its time. There is no hole between the runs.
    held: VecDeque<(u64, u64, Held)>,
}

#[derive(Debug)]
enum Held {
    Small(u32, Box<[u8]>),
    Large(Bytes),
}

impl Stream {
    pub(super) fn new(key: TopicKey, name: &str, next: u64, routes: Routes) -> Self {
        Self {
            key,
            name: name.into(),
            next,
            counted: next,
            keep_last: 0,
            snapshot: None,
            routes,
            is_live: false,
            has_begun: false,
            is_left_behind: false,
            group: None,
        }
    }

    /// Delivers the messages that are new, and returns how many those were. No message before the
    /// `first` may be missing.
    #[inline]
    pub(super) fn deliver(
        &mut self,
        first: u64,
        time: u64,
        messages: Messages<'_>,
        out: &mut Writer<'_>,
    ) -> u64 {
        if first != self.next || self.snapshot.is_some() {
            return self.deliver_singly(first, time, messages, out);
        }
        self.push(time, messages, out);
        messages.count()
    }

    /// Returns the stream's only queue if the fast path applies, which means that its next records
    /// can simply be copied there.
    #[inline(always)]
    pub(super) fn plain_route(&self) -> Option<SinkIndex> {
        let is_plain = self.has_begun
            & self.group.is_none()
            & (self.counted == self.next)
            & self.is_live
            & self.snapshot.is_none();
        if let (&[route], true) = (&self.routes[..], is_plain) { Some(route) } else { None }
    }

    /// Announces `count` messages in the block of the stream's [plain route](Self::plain_route).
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

    /// Reports the messages before `sequence` that have not come as lost. Returns their number.
    pub(super) fn skip_to(&mut self, sequence: u64, out: &mut Writer<'_>) -> u64 {
        let held =
            self.group.as_ref().and_then(|group| group.held.front()).map(|&(first, ..)| first);
        let mut lost = 0;
        let mut ends = [held, self.snapshot.as_ref().map(|snapshot| snapshot.until), None]
            .map(|end| end.map_or(sequence, |end| end.min(sequence)));
        ends.sort_unstable();
        for end in ends {
            let missing = end.saturating_sub(self.next);
            self.report(Loss::exactly(missing), out);
            self.next += missing;
            lost += missing;
            self.release(out);
        }
        self.drop_snapshot_if_over();
        lost
    }

    pub(super) fn report(&mut self, loss: Loss, out: &mut Writer<'_>) {
        if !loss.is_none() {
            out.sinks.lost = out.sinks.lost.saturating_add(loss.count);
            let until = self.next.saturating_add(loss.count);
            self.give(Entry::Gap(loss.before(self.key.registration(), until)), out);
        }
    }

    /// Gives a note to those of the `routes` that catch up. It says where the stream is, or that it has ended.
    pub(super) fn note(&self, note: Loss, routes: &[SinkIndex], out: &mut Writer<'_>) {
        let is_from_broker =
            self.snapshot.as_ref().is_some_and(|snapshot| snapshot.until == u64::MAX);
        for &route in routes {
            if !is_from_broker && out.sinks.catches_up(route) {
                let note = note.before(self.key.registration(), self.next);
                out.sinks.block(route).push_gap(out.publisher, &self.name, note);
            }
        }
    }

    /// Whether the publisher has yet to send kept values of this stream.
    pub(super) fn awaits_kept(&self) -> bool {
        let is_due = |snapshot: &StreamSnapshot| {
            (self.next + 1..u64::MAX).contains(&snapshot.until) || snapshot.replays().count() > 0
        };
        self.snapshot.as_deref().is_some_and(is_due)
    }

    /// Returns the queues that are waiting for a replay of the kept values.
    pub(super) fn late_queues(&self) -> Routes {
        self.snapshot.iter().flat_map(|snapshot| snapshot.late_queues()).collect()
    }

    /// Replaces the stream's queues.
    pub(super) fn set_routes(&mut self, routes: Routes, held_bytes: &mut usize) {
        if let Some(snapshot) = &mut self.snapshot {
            snapshot.retain(|route| routes.contains(&route), held_bytes);
        }
        self.routes = routes;
        self.is_live = false;
        self.drop_snapshot_if_over();
    }

    /// Makes a new queue wait for the kept values that were delivered before it was added. The
    /// topic has been wanted `since` that version of the filters. Returns the replay's token, or
    /// `None` if there are no such values.
    pub(super) fn add_late_queue(
        &mut self,
        route: SinkIndex,
        since: u64,
        sinks: &Sinks,
    ) -> Option<u64> {
        let until =
            self.snapshot.as_ref().map(|snapshot| snapshot.until).filter(|&until| until < u64::MAX);
        let first = until.unwrap_or(0).max(self.next).saturating_sub(self.keep_last.into());
        let replay =
            Replay { token: sinks.serial(route), from: (self.key, first), until: self.next };
        if first >= self.next || sinks.catches_up(route) {
            return None;
        }
        let snapshot =
            self.snapshot.get_or_insert_with(|| StreamSnapshot::new(0, Moment::EARLIEST, since));
        snapshot.add_late_queue(route, replay);
        Some(replay.token)
    }

    /// Calls `act` with the stream's snapshot, if it has one, and drops the snapshot if it is then
    /// no longer needed.
    pub(super) fn with_snapshot(&mut self, act: impl FnOnce(&mut StreamSnapshot, Owner<'_>)) {
        let owner = Owner { key: self.key, name: &self.name, keep_last: self.keep_last };
        if let Some(snapshot) = &mut self.snapshot {
            act(snapshot, owner);
        }
        self.drop_snapshot_if_over();
    }

    /// Returns the number of the first message that the stream has neither delivered nor is
    /// holding.
    pub(super) fn frontier(&self) -> u64 {
        let last = self.group.as_ref().and_then(|group| group.held.back());
        last.map_or(self.next, |(first, _, held)| first + held.messages().count())
    }

    /// Holds messages from the group until the earlier ones have come.
    pub(super) fn hold(
        &mut self,
        first: u64,
        time: u64,
        messages: Messages<'_>,
        out: &mut Writer<'_>,
    ) {
        let held = match messages {
            Messages::Small(count, records) => Held::Small(count, records.into()),
            Messages::Large(value) => Held::Large(value.clone()),
        };
        *out.held_bytes += messages.cost();
        self.group.get_or_insert_default().held.push_back((first, time, held));
    }

    /// Delivers the held messages that no longer wait for earlier ones.
    #[inline]
    pub(super) fn release(&mut self, out: &mut Writer<'_>) {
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

    /// Drops the held messages. Returns whether the connection must be asked for the whole topic
    /// again.
    pub(super) fn leave_group(&mut self, held_bytes: &mut usize) -> bool {
        let Some(group) = &mut self.group else { return false };
        *held_bytes -= group.held.drain(..).map(|(.., held)| held.messages().cost()).sum::<usize>();
        group.until.take().is_some()
    }

    #[inline]
    fn push(&mut self, time: u64, messages: Messages<'_>, out: &mut Writer<'_>) {
        let publisher = out.publisher;
        let registration = self.key.registration();
        let sequence = self.next;
        let is_kept = self.snapshot.as_ref().is_some_and(|snapshot| sequence < snapshot.until);
        self.give(
            Entry::Message(Label { publisher, registration, sequence, time, is_kept }, messages),
            out,
        );
        self.next += messages.count();
        out.sinks.received += messages.count();
    }

    /// Gives the next entry to each of the stream's queues.
    #[inline]
    fn give(&mut self, entry: Entry<'_>, out: &mut Writer<'_>) {
        if let Some(snapshot) = &mut self.snapshot {
            let owner = Owner { key: self.key, name: &self.name, keep_last: self.keep_last };
            let entry = (entry, self.next < snapshot.until);
            let is_from_broker = snapshot.until == u64::MAX;
            for &route in &self.routes {
                // A receiver that catches up would take a broker's few values for the whole stream.
                if !(is_from_broker && out.sinks.catches_up(route)) {
                    snapshot.deliver(route, entry, owner, out);
                }
            }
            return;
        }
        if matches!(entry, Entry::Message(..)) && !mem::replace(&mut self.is_live, true) {
            for &route in self.routes.iter() {
                out.sinks.on_live(route, &self.name);
            }
        }
        for &route in &self.routes {
            put(out.sinks.block(route), entry, &self.name, out.publisher);
        }
    }

    fn drop_snapshot_if_over(&mut self) {
        self.snapshot.take_if(|snapshot| snapshot.is_over(self.next));
    }

    #[cold]
    fn deliver_singly(
        &mut self,
        first: u64,
        time: u64,
        messages: Messages<'_>,
        out: &mut Writer<'_>,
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
        self.drop_snapshot_if_over();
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
