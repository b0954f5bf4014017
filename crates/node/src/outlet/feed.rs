//! Serving one subscriber from the history, as far as its window allows.

use std::time::Instant;

use foldhash::HashMap;

use super::history::History;
use super::topics::{Topic, Topics};
use super::{Destination, Packer, Wire};
use crate::NodeId;
use crate::protocol::relay::ConnId;
use crate::protocol::{Item, Kind, WINDOW};
use crate::topic::FilterMap;
use crate::wire::{Position, TopicId};

#[derive(Debug)]
pub(super) struct Feed {
    pub(super) node: NodeId,
    /// When each was registered, by our clock. None is before this host started.
    pub(super) filters: FilterMap<Option<Instant>>,
    pub(super) version: u32,
    pub(super) largest: usize,
    pub(super) slots: HashMap<TopicId, Slot>,
    /// The next run to look at. With none, it starts over with what has left the history.
    pub(super) cursor: Option<u64>,
    /// Its broker and its seat there, if the node uses brokers.
    pub(super) seat: (ConnId, u32),
    /// The bytes of items on this connection.
    sent: u64,
    consumed: u64,
    /// The messages that it was told it has lost, and that number at the last event.
    skipped: u64,
    pub(super) announced: u64,
}

/// One topic of one subscriber.
#[derive(Debug)]
pub(super) struct Slot {
    /// It has, or is about to get, all before this.
    pub(super) next: u64,
    /// A group brings it the messages from here on.
    until: u64,
    pub(super) confirmed: u64,
    marked: u64,
}

impl Slot {
    fn is_due(&self, end: u64) -> bool {
        self.next < end.min(self.until)
    }
}

impl Feed {
    pub(super) fn new(node: NodeId, cursor: u64) -> Self {
        Self {
            node,
            filters: FilterMap::default(),
            version: 0,
            largest: 0,
            slots: HashMap::default(),
            cursor: Some(cursor),
            seat: (0, 0),
            sent: 0,
            consumed: 0,
            skipped: 0,
            announced: 0,
        }
    }

    /// Serves a topic from `next` on.
    pub(super) fn resume(&mut self, (id, next): Position, topic: &Topic) {
        let next = next.min(topic.next);
        self.slots.insert(id, Slot { next, until: u64::MAX, confirmed: next, marked: next });
        self.cursor = self.cursor.filter(|_| next == topic.next);
    }

    /// Like [`Self::resume`], for a topic that the subscriber may not know yet.
    pub(super) fn open(
        &mut self,
        (id, start): Position,
        topic: &Topic,
        out: &mut Packer<impl Wire>,
    ) {
        // If it does know it, it must not be left with a hole.
        let start = self.slots.get(&id).map_or(start, |slot| slot.next.min(start));
        self.resume((id, start), topic);
        let (count, body) = (self.version, topic.name.as_bytes());
        self.put(Item { count, body, ..Item::empty(Kind::Open, id, start) }, out);
    }

    pub(super) fn want(&mut self, (id, from): Position, until: u64, topics: &Topics) {
        let Some((slot, topic)) = self.slots.get_mut(&id).zip(topics.by_id.get(&id)) else {
            return;
        };
        // The rest of an ended topic has to come before anything of its name's next registration.
        let until = if topic.ended { u64::MAX } else { until };
        (slot.next, slot.until) = (slot.next.max(from.min(topic.next)), until);
        self.cursor = self.cursor.filter(|_| !slot.is_due(topic.next));
    }

    pub(super) fn acknowledge(&mut self, consumed: u64, positions: &[Position], topics: &Topics) {
        self.consumed = consumed.min(self.sent);
        for (id, next) in positions {
            if let Some((slot, topic)) = self.slots.get_mut(id).zip(topics.by_id.get(id)) {
                slot.confirmed = slot.confirmed.max(topic.next.min(*next));
                slot.next = slot.next.max(slot.confirmed);
            }
        }
    }

    /// Ends an unregistered topic once the subscriber has all of it.
    pub(super) fn end_if_done(
        &mut self,
        id: TopicId,
        topics: &mut Topics,
        out: &mut Packer<impl Wire>,
    ) {
        if let Some((slot, topic)) = self.slots.get(&id).zip(topics.by_id.get_mut(&id))
            && topic.ended
            && slot.confirmed == topic.next
        {
            topic.last_call.iter_mut().for_each(|(_, done)| _ = done.insert(self.node));
            self.end((id, topic.next), out);
        }
    }

    /// Ends a topic now. What the subscriber does not have by then is a gap.
    pub(super) fn end(&mut self, (id, length): Position, out: &mut Packer<impl Wire>) {
        self.slots.remove(&id);
        self.put(Item::empty(Kind::End, id, length), out);
    }

    /// Tells how far the groups have got, so that a subscriber that they do not reach finds out.
    pub(super) fn mark(&mut self, topics: &Topics, out: &mut Packer<impl Wire>) {
        let mut marks = Vec::new();
        let has_room = self.has_room();
        for (id, slot) in
            self.slots.iter_mut().filter(|(_, slot)| has_room && slot.until < u64::MAX)
        {
            let next = topics.by_id[id].next;
            if std::mem::replace(&mut slot.marked, next).max(slot.next) < next {
                marks.push(Item::empty(Kind::Mark, *id, next));
            }
        }
        marks.into_iter().for_each(|mark| self.put(mark, out));
    }

    pub(super) fn pump(&mut self, history: &History, topics: &Topics, out: &mut Packer<impl Wire>) {
        self.rejoin(history, topics, out);
        let Some(mut cursor) = self.place(history) else { return };
        for run in history.runs_from(cursor) {
            if !self.has_room() {
                break;
            }
            cursor += run.len() as u64;
            if self.claim(run, out) {
                out.put(&Destination::Node(self.node), run);
            }
        }
        self.cursor = Some(cursor);
    }

    /// Its cursor, if that is in the history.
    pub(super) fn place(&self, history: &History) -> Option<u64> {
        self.cursor.filter(|&cursor| cursor >= history.start())
    }

    /// Brings it to the history's start if it is before that, as far as the window allows.
    pub(super) fn rejoin(
        &mut self,
        history: &History,
        topics: &Topics,
        out: &mut Packer<impl Wire>,
    ) {
        if self.place(history).is_none() && self.has_room() && self.catch_up(topics, out) {
            self.cursor = Some(history.start());
        }
    }

    /// Whether the caller is to send it this run, which then counts as sent.
    pub(super) fn claim(&mut self, run: Item<'_>, out: &mut Packer<impl Wire>) -> bool {
        let Some(slot) = self.slots.get_mut(&run.topic).filter(|slot| slot.is_due(run.end()))
        else {
            return false;
        };
        slot.next = run.end();
        self.admit(run, out)
    }

    /// Sends what is kept of the messages that have left the history, and skips the others. Returns
    /// whether the window had room for all.
    fn catch_up(&mut self, topics: &Topics, out: &mut Packer<impl Wire>) -> bool {
        let behind = self.slots.iter().filter(|(id, slot)| slot.is_due(topics.by_id[id].oldest));
        let mut behind: Vec<_> = behind.map(|(&id, slot)| (id, slot.next)).collect();
        // Of two registrations of one name, the earlier comes first.
        behind.sort_unstable();
        for (id, next) in behind {
            if !self.has_room() {
                break;
            }
            let topic = &topics.by_id[&id];
            let mut sequence = next.max(topic.first_held());
            if next < sequence {
                self.skipped += sequence - next;
                self.put(Item::empty(Kind::Run, id, sequence), out);
            }
            for body in topic.kept.range((sequence - topic.first_held()) as usize..) {
                if !self.has_room() {
                    break;
                }
                let run = Item { count: 1, body, ..Item::empty(Kind::Run, id, sequence) };
                if self.admit(run, out) {
                    out.put(&Destination::Node(self.node), run);
                }
                sequence += 1;
            }
            self.slots.entry(id).and_modify(|slot| slot.next = sequence);
        }
        self.has_room()
    }

    /// The messages that it has lost to the history's limits or to their size, whether it knows that yet or not.
    pub(super) fn overrun(&self, history: &History, topics: &Topics) -> u64 {
        if self.place(history).is_some() {
            return self.skipped;
        }
        let lost = |(id, slot): (_, &Slot)| {
            topics.by_id[id].first_held().min(slot.until).saturating_sub(slot.next)
        };
        self.skipped + self.slots.iter().map(lost).sum::<u64>()
    }

    pub(super) fn unconfirmed(&self, topics: &Topics) -> u64 {
        self.slots.iter().map(|(id, slot)| topics.by_id[id].next - slot.confirmed).sum()
    }

    pub(super) fn has_room(&self) -> bool {
        self.sent - self.consumed < WINDOW
    }

    /// A value that is too large for the subscriber is alone in its run, and becomes a gap.
    fn admit(&mut self, run: Item<'_>, out: &mut Packer<impl Wire>) -> bool {
        let fits = run.body.len() <= self.largest + 4;
        match fits {
            true => self.sent += run.len() as u64,
            false => self.put(Item::empty(Kind::Run, run.topic, run.end()), out),
        }
        self.skipped += u64::from(!fits);
        fits
    }

    fn put(&mut self, item: Item<'_>, out: &mut Packer<impl Wire>) {
        self.sent += item.len() as u64;
        out.put(&Destination::Node(self.node), item);
    }
}
