//! Serves the peers that are behind, topic by topic.
//!
//! A peer's topics take turns, and one that had nothing waiting goes first. Large values travel in
//! pieces, one in each turn, unless nothing is gained by that. So a quiet topic never waits behind another topic's backlog. Peers
//! behind one broker that are at the same point of a topic share its turn, and are called a
//! **cohort**.

use bytes::Bytes;
use foldhash::HashMap;
use smallvec::SmallVec;

use super::history::History;
use super::log::{Extent, Place, Span};
use super::packer::{Packer, Transport, WORTH_A_BATCH};
use super::peer::{Pace, Peer, PeerIndex, Route, Unfinished};
use super::subscriber_sets::SetId;
use super::table::Table;
use super::topics::{Cursor, Stage, Topic};
use super::uplink::Priority;
use super::window::Load;
use crate::encoding::TopicId;
use crate::protocol::item::{Item, Piece, RecordWriter};
use crate::protocol::{BATCH, record};
use crate::spool::Value;

/// A window is divided into at most this many turns. Long turns cost less, but on a slow link only
/// short ones keep each round short.
const TURNS_PER_WINDOW: usize = 2048;
/// A backlog of up to this many messages, such as those from just before two nodes met, delays no
/// topic noticeably. It is sent in the order of publishing.
const SMALL_BACKLOG: u64 = 1024;

#[derive(Debug)]
pub(super) struct ByTopic {
    /// Whether a topic's turn skips ahead to its newest message, or to the messages that it keeps.
    conflates: bool,
    items: Vec<u8>,
    cohort: Vec<PeerIndex>,
}

/// The result of writing one turn.
#[derive(Debug)]
struct Outcome {
    next: u64,
    offset: u32,
    /// The large value that the turn has begun and not finished.
    begun: Option<Unfinished>,
    /// The bytes of the piece that ends the items, unless they have been copied there.
    tail: Option<Bytes>,
    skipped: u64,
    load: Load,
}

/// Scans the new part of the log for the peers that are served by topic, and marks each of their
/// topics that has messages there as behind.
pub(super) fn note_backlogs(history: &mut History, table: &mut Table) {
    let end = history.log.end();
    let unnoted = |peer: &Peer| if let Pace::ByTopic(place) = peer.pace { place } else { end };
    while let Some(from) = table
        .peers
        .waiting
        .iter()
        .map(|&index| unnoted(&table.peers[index]))
        .min()
        .filter(|&place| place < end)
    {
        history.index();
        let mut noted = HashMap::<SetId, SmallVec<[PeerIndex; 4]>>::default();
        let starts =
            |span: Span<'_>, extent: Extent| (span.place + extent.start as u64, extent.topic);
        let spans = history.log.spans(from);
        for (place, topic) in
            spans.flat_map(|span| span.extents().map(move |extent| starts(span, extent)))
        {
            let peers =
                noted.entry(table.subscriber_sets.of(topic)).or_insert_with_key(|&set_id| {
                    let members = table.subscriber_sets.members(set_id).iter().copied();
                    members.filter(|&index| unnoted(&table.peers[index]) == from).collect()
                });
            for &index in &*peers {
                if table.topics[topic]
                    .cursor(index)
                    .is_some_and(|cursor| cursor.stage == Stage::Current)
                {
                    table.fall_behind(index, topic, history.sequence_at(topic, place));
                }
            }
        }
        for place in 0..table.peers.waiting.len() {
            let index = table.peers.waiting[place];
            if unnoted(&table.peers[index]) == from {
                table.peers[index].pace = Pace::ByTopic(end);
            }
        }
    }
}

impl ByTopic {
    pub(super) fn new(conflates: bool) -> Self {
        Self { conflates, items: Vec::new(), cohort: Vec::new() }
    }

    /// Gives turns to the peers' topics for as long as there is room.
    pub(super) fn serve(
        &mut self,
        history: &mut History,
        table: &mut Table,
        out: &mut Packer<impl Transport>,
    ) {
        let has_turns = |&index: &PeerIndex| !table.peers[index].backlog.turns.is_empty();
        let mut due: SmallVec<[_; 16]> =
            table.peers.waiting.iter().copied().filter(has_turns).collect();
        if !due.is_empty() {
            history.index();
        }
        while !due.is_empty() {
            due.retain(|&mut index| self.serve_batch(index, history, table, out));
        }
    }

    /// Sends the backlog of a new subscription in the order of publishing, if that backlog is
    /// small.
    pub(super) fn serve_small_backlog(
        &mut self,
        index: PeerIndex,
        history: &mut History,
        table: &mut Table,
        out: &mut Packer<impl Transport>,
    ) {
        let backlog = &table.peers[index].backlog;
        let mut messages = Vec::<(Place, TopicId)>::new();
        if self.conflates || !(2..=SMALL_BACKLOG as usize).contains(&backlog.turns.len()) {
            return;
        }
        history.index();
        for topic in backlog.turns.iter().filter_map(|&key| table.topics.with_key(key)) {
            let Some(cursor) = topic.cursor(index).filter(|cursor| cursor.stage == Stage::Behind)
            else {
                continue;
            };
            let id = topic.key.id();
            let track = history.track(topic.key.id());
            let waiting = cursor.next.max(track.first_held())..track.next;
            if messages.len() as u64 + (waiting.end - waiting.start) > SMALL_BACKLOG {
                return;
            }
            messages.extend(waiting.map(|sequence| (history.message(id, sequence).place, id)));
        }
        messages.sort_unstable();
        for (_, id) in messages {
            let topic = &table.topics[id];
            let peer = &table.peers[index];
            if topic
                .cursor(index)
                .is_some_and(|cursor| cursor.offset == 0 && may_go(topic, cursor, peer, out))
            {
                self.turn(index, id, 0, history, table, out);
            }
        }
    }

    /// Sends one peer about one batch. Returns whether the peer could take more.
    fn serve_batch(
        &mut self,
        index: PeerIndex,
        history: &History,
        table: &mut Table,
        out: &mut Packer<impl Transport>,
    ) -> bool {
        let mut sent = 0;
        while sent < BATCH {
            let peer = &mut table.peers[index];
            if !peer.notices.is_empty() || out.room(peer, Priority::Spare) == 0 {
                return false;
            }
            let Some(key) = peer.backlog.turns.pop() else { return false };
            let quantum = quantum(peer);
            let Some(topic) = table.topics.with_key(key) else { continue };
            let id = key.id();
            if topic.cursor(index).is_some_and(|cursor| {
                cursor.stage == Stage::Behind && !waits_for_earlier_registration(topic, peer)
            }) {
                let len = self.turn(index, id, quantum, history, table, out);
                table.peers[index].backlog.turns.charge(len);
                sent += len;
            }
            let topic = &mut table.topics[id];
            let peer = &mut table.peers[index];
            let waits = waits_for_earlier_registration(topic, peer);
            if let Some(cursor) = topic.cursor_mut(index) {
                cursor.has_turn = cursor.stage == Stage::Behind && !waits;
                if cursor.has_turn {
                    peer.backlog.turns.requeue(key);
                }
            }
        }
        true
    }

    /// Sends about `quantum` bytes of a topic, and at least one message or piece. Returns the bytes
    /// that were sent.
    fn turn(
        &mut self,
        index: PeerIndex,
        id: TopicId,
        quantum: usize,
        history: &History,
        table: &mut Table,
        out: &mut Packer<impl Transport>,
    ) -> usize {
        let topic = &table.topics[id];
        let length = history.track(id).next;
        let Some(cursor) = self.choose_cohort(index, topic, table, out) else { return 0 };
        let leader = &table.peers[cursor.peer];
        self.items.clear();
        let longest = self
            .cohort
            .iter()
            .map(|&other| longest_whole(&table.peers[other], other == index, out))
            .min();
        let goes_whole = |value: &Bytes| {
            Some(value.len()) <= longest
                || matches!(leader.route, Route::Direct(conn) if out.transport.reads_in_place(conn, value))
        };
        let outcome = self.write(topic, cursor, leader, quantum, history, goes_whole);
        let is_over = outcome.next == length && topic.end().is_some();
        if let Some(begun) = &outcome.begun {
            self.cohort.retain(|&other| table.peers[other].can_begin(begun.value.len()));
        }
        let mut load = outcome.load;
        let mut sent = 0;
        if let Some(tail) = &outcome.tail {
            out.put_with_tail(&mut table.peers, &self.cohort, (&self.items, tail), load);
            sent = self.items.len() + tail.len();
            self.items.clear();
            load = Load::NONE;
        }
        if is_over {
            Item::End { topic: topic.key, length: Some(length) }.put(&mut self.items);
        }
        if outcome.tail.is_none() || is_over {
            out.put(&mut table.peers, &self.cohort, &self.items, load);
        }
        for &other in &self.cohort {
            let Some(moved) = table.topics[id].cursor_mut(other) else { continue };
            let peer = &mut table.peers[other];
            if moved.offset > 0 && outcome.offset == 0 {
                peer.backlog.end_value(id);
            }
            if let Some(begun) = &outcome.begun {
                peer.backlog.begin_value(id, begun.clone());
            }
            peer.skipped += outcome.skipped;
            moved.next = outcome.next;
            moved.offset = outcome.offset;
            moved.has_jumped = false;
            if is_over {
                table.finish(other, id);
            } else if moved.next >= moved.until && moved.offset == 0 {
                table.set_stage(other, id, Stage::OnGroup);
            } else if moved.next == length {
                table.set_stage(other, id, Stage::Current);
            }
        }
        sent + self.items.len()
    }

    /// Finds the peers that share this turn, which are those at the same broker that are furthest
    /// behind in the topic. Returns their cursor, which ends where the next peer's begins.
    fn choose_cohort(
        &mut self,
        index: PeerIndex,
        topic: &Topic,
        table: &Table,
        out: &Packer<impl Transport>,
    ) -> Option<Cursor> {
        self.cohort.clear();
        let peer = &table.peers[index];
        if peer.broker().is_none() || topic.cursors.len() == 1 {
            self.cohort.push(index);
            return topic.cursor(index).copied();
        }
        let neighbours = topic.cursors.iter().filter(|cursor| {
            let other = &table.peers[cursor.peer];
            cursor.stage == Stage::Behind
                && other.largest == peer.largest
                && other.can_follow(peer.broker().as_slice())
                && !waits_for_earlier_registration(topic, other)
        });
        let point = |cursor: &Cursor| (cursor.next, cursor.offset);
        let leaders = neighbours
            .clone()
            .filter(|cursor| out.room(&table.peers[cursor.peer], Priority::Spare) > 0);
        let mut shared = *leaders.min_by_key(|cursor| (point(cursor), cursor.peer != index))?;
        for cursor in neighbours {
            if point(cursor) == point(&shared) {
                self.cohort.push(cursor.peer);
                shared.has_jumped |= cursor.has_jumped;
                shared.until = shared.until.min(cursor.until);
            } else if cursor.next > shared.next {
                shared.until = shared.until.min(cursor.next);
            }
        }
        Some(shared)
    }

    fn write(
        &mut self,
        topic: &Topic,
        cursor: Cursor,
        peer: &Peer,
        quantum: usize,
        history: &History,
        goes_whole: impl Fn(&Bytes) -> bool,
    ) -> Outcome {
        let id = topic.key.id();
        let track = history.track(topic.key.id());
        let Cursor { next, offset, .. } = cursor;
        let mut outcome =
            Outcome { next, offset, begun: None, tail: None, skipped: 0, load: Load::NONE };
        if let Some(unfinished) = peer.backlog.unfinished.get(&id).filter(|_| offset > 0) {
            self.write_piece(topic, peer, unfinished, quantum, &mut outcome);
            return outcome;
        }
        let end = track.next.min(cursor.until);
        let newest =
            if self.conflates { track.next.saturating_sub(track.keep.max(1).into()) } else { 0 };
        outcome.next = next.max(track.first_held().max(newest).min(end));
        outcome.skipped = outcome.next - next;
        // A group always gets the position, because any of its batches may be the first that a
        // subscriber hears.
        if cursor.has_jumped || outcome.skipped > 0 || peer.group().is_some() {
            Item::Position((topic.key, outcome.next)).put(&mut self.items);
        }
        let mut records = RecordWriter::default();
        while outcome.next < end && (outcome.load.messages == 0 || self.items.len() < quantum) {
            let message = history.message(id, outcome.next);
            let value = match message.value {
                Value::Small(value) => {
                    records.begin(&mut self.items, message.time);
                    record::put(&mut self.items, id, value);
                    outcome.load.add(Load { messages: 1, earliest: message.place });
                    outcome.next += 1;
                    continue;
                }
                Value::Large(value) => value,
            };
            records.end(&mut self.items);
            // An empty large value marks a message that was skipped on purpose.
            if value.is_empty() || value.len() > peer.largest {
                outcome.next += 1;
                outcome.skipped += u64::from(!value.is_empty());
                Item::Position((topic.key, outcome.next)).put(&mut self.items);
            } else if peer.can_begin(value.len()) {
                let unfinished =
                    Unfinished { place: message.place, time: message.time, value: value.clone() };
                let quantum = if goes_whole(value) { value.len() } else { quantum };
                self.write_piece(topic, peer, &unfinished, quantum, &mut outcome);
                outcome.begun = Some(unfinished).filter(|_| outcome.offset > 0);
            }
            break;
        }
        records.end(&mut self.items);
        outcome
    }

    fn write_piece(
        &mut self,
        topic: &Topic,
        peer: &Peer,
        value: &Unfinished,
        quantum: usize,
        outcome: &mut Outcome,
    ) {
        let rest = &value.value[outcome.offset as usize..];
        let bytes = &rest[..rest.len().min(quantum.max(record::LARGE / 2))];
        let position = (topic.key, outcome.next);
        let total = value.value.len() as u32;
        let piece = Piece { position, time: value.time, total, offset: outcome.offset, bytes };
        if bytes.len() >= WORTH_A_BATCH && peer.group().is_none() {
            piece.put_head(&mut self.items);
            outcome.tail = Some(value.value.slice_ref(bytes));
        } else {
            Item::Piece(piece).put(&mut self.items);
        }
        let is_last = bytes.len() == rest.len();
        outcome.load.add(Load { messages: is_last.into(), earliest: value.place });
        outcome.offset = if is_last { 0 } else { outcome.offset + bytes.len() as u32 };
        outcome.next += u64::from(is_last);
    }
}

/// Returns the bytes for the turn that a peer is taking. When a flood begins, all of its topics
/// count as sparse, and must get through their first turns quickly.
fn quantum(peer: &Peer) -> usize {
    let turns = &peer.backlog.turns;
    let share = match turns.sparse_rivals() {
        Some(rivals) => peer.window.size() / 16 / (rivals + 1),
        None => (BATCH / (turns.len() + 2)).max(peer.window.size() / TURNS_PER_WINDOW),
    };
    share.min(peer.window.size() / 4)
}

/// The longest value that a peer is sent in one piece, which its subscriber need not copy. That is as much as its
/// path carries in a window's time, unless other topics wait. The present topic waits too, unless it `has_turn`.
fn longest_whole(peer: &Peer, has_turn: bool, out: &Packer<impl Transport>) -> usize {
    if peer.backlog.turns.len() > usize::from(!has_turn) {
        return 0;
    }
    match peer.route {
        Route::Direct(_) => peer.window.size(),
        Route::Relayed(alias) => peer.window.size().min(out.uplink_window(alias.broker)),
        Route::Group(_) | Route::Away { .. } => 0,
    }
}

/// Whether a peer can be sent more of a topic now.
fn may_go(topic: &Topic, cursor: &Cursor, peer: &Peer, out: &Packer<impl Transport>) -> bool {
    cursor.stage == Stage::Behind
        && peer.notices.is_empty()
        && out.room(peer, Priority::Spare) > 0
        && !waits_for_earlier_registration(topic, peer)
}

fn waits_for_earlier_registration(topic: &Topic, peer: &Peer) -> bool {
    let ended_by_name = &peer.backlog.ended_by_name;
    !ended_by_name.is_empty()
        && ended_by_name.get(&topic.name).is_some_and(|keys| keys.front() != Some(&topic.key))
}
