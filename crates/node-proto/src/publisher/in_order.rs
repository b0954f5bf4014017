//! Sends the log in the order of publishing, to the peers that keep up or nearly do.
//!
//! One pass over the log serves all peers that are at the same place. It sorts the records into one
//! batch for each subscriber set. So its cost follows what is delivered, and peers that want the
//! same topics get the same bytes.

use std::collections::BTreeSet;
use std::mem;

use smallvec::SmallVec;

use super::log::{Log, Place};
use super::packer::{Packer, Transport};
use super::peer::{Pace, Peer, PeerIndex};
use super::subscriber_sets::SetId;
use super::table::Table;
use super::topics::Topics;
use super::uplink::Priority;
use super::window::Load;
use crate::encoding::Fields;
use crate::protocol::item::{Item, RecordWriter};
use crate::protocol::{BATCH, ConnId, record};

/// Marks a subscriber set that this pass has not seen yet.
const UNSEEN: u32 = u32::MAX;
/// Marks a subscriber set that has no recipient in this pass.
const IGNORED: u32 = u32::MAX - 1;
/// A peer that has any room at all can be sent this much.
const LEAST: usize = 4096;
/// The batches keep this much memory between passes.
const KEPT_BYTES: usize = 8 * BATCH;

type Brokers = SmallVec<[ConnId; 4]>;

#[derive(Debug, Default)]
pub(super) struct InOrder {
    /// For each subscriber set, the index of its batch.
    batch_of: Vec<u32>,
    /// The subscriber sets that this pass has seen.
    seen: Vec<SetId>,
    batches: Vec<SetBatch>,
    used: usize,
    /// Pairs of a recipient and one of its batches.
    deliveries: Vec<(PeerIndex, u32)>,
    positions: Positions,
}

/// Writes where each topic of a batch starts. A multicast group needs that, since any of its
/// batches may be the first that a subscriber hears.
#[derive(Debug, Default)]
struct Positions {
    items: Vec<u8>,
    /// The number of batches so far.
    batches: u64,
    /// For each topic, the number of the last batch that stated its position.
    stated: Vec<u64>,
}

/// The records that one pass has gathered for one subscriber set.
#[derive(Debug, Default)]
struct SetBatch {
    frame: Vec<u8>,
    /// Where the frame's items start.
    start: usize,
    writer: RecordWriter,
    messages: u64,
    earliest: Place,
    to: Vec<PeerIndex>,
}

impl InOrder {
    /// Sends the live peers what has been sealed. A peer that has no room for it is paused.
    pub(super) fn serve_live(
        &mut self,
        log: &Log,
        table: &mut Table,
        out: &mut Packer<impl Transport>,
    ) {
        while table.peers.live_end < log.end() {
            let range = (table.peers.live_end, log.end());
            let end = self.gather(log, table, range, BATCH, |_, peer| peer.pace == Pace::Live, out);
            let mut full = Vec::new();
            let mut brokers = Brokers::new();
            for batches in self.deliveries.chunk_by(|a, b| a.0 == b.0) {
                let bytes: usize =
                    batches.iter().map(|&(_, batch)| self.batches[batch as usize].len()).sum();
                let (index, _) = batches[0];
                let peer = &table.peers[index];
                let room = out.room(peer, Priority::Live);
                if room == 0 || bytes > 2 * room + LEAST {
                    full.push((index, bytes <= peer.window.size()));
                } else {
                    brokers.extend(peer.broker().filter(|broker| !brokers.contains(broker)));
                }
            }
            for (index, fits_window) in full {
                if !(fits_window && table.peers[index].can_follow(&brokers)) {
                    table.peers.pause(index);
                }
            }
            self.send(table, |peer| peer.pace == Pace::Live, out);
            table.peers.live_end = end;
        }
    }

    /// Serves the paused peers as far as they have room. The peer that is furthest behind goes
    /// first, so that peers behind one broker meet and share their batches from then on.
    pub(super) fn catch_up(
        &mut self,
        log: &Log,
        table: &mut Table,
        out: &mut Packer<impl Transport>,
    ) {
        let place = |peer: &Peer, out: &Packer<_>| match peer.pace {
            Pace::InOrder(place) if place < log.end() && peer.notices.is_empty() => {
                (out.room(peer, Priority::Spare) > 0).then_some(place)
            }
            _ => None,
        };
        let due = |&index: &PeerIndex| Some((place(&table.peers[index], out)?, index));
        let mut due = BTreeSet::from_iter(table.peers.waiting.iter().filter_map(due));
        while let Some(&(from, first)) = due.first() {
            let later = due.split_off(&(from + 1, 0));
            let mut cohort =
                Vec::from_iter(mem::replace(&mut due, later).into_iter().map(|(_, index)| index));
            let meets = table.peers[first].broker().and(due.first()).map(|&(place, _)| place);
            cohort.retain(|&index| place(&table.peers[index], out).is_some());
            let rooms = cohort.iter().map(|&index| out.room(&table.peers[index], Priority::Spare));
            let Some(room) = rooms.min() else { continue };
            let mut brokers =
                Brokers::from_iter(cohort.iter().filter_map(|&index| table.peers[index].broker()));
            if !brokers.is_empty() {
                brokers.sort_unstable();
                brokers.dedup();
                let follows =
                    |peer: &Peer| peer.pace == Pace::InOrder(from) && peer.can_follow(&brokers);
                cohort.extend(
                    table.peers.waiting.iter().filter(|&&index| follows(&table.peers[index])),
                );
                cohort.sort_unstable();
                cohort.dedup();
            }
            let is_in = |index, _: &Peer| cohort.binary_search(&index).is_ok();
            let most = room.next_power_of_two().clamp(LEAST, BATCH);
            let end = self.gather(log, table, (from, meets.unwrap_or(log.end())), most, is_in, out);
            self.send(table, |_| true, out);
            for index in cohort {
                table.peers[index].pace = Pace::InOrder(end);
                due.extend(place(&table.peers[index], out).map(|place| (place, index)));
            }
        }
    }

    /// Sorts the records between two places into batches, until those have about `most` bytes.
    /// Returns the place that was reached.
    fn gather(
        &mut self,
        log: &Log,
        table: &Table,
        (from, until): (Place, Place),
        most: usize,
        is_recipient: impl Fn(PeerIndex, &Peer) -> bool,
        out: &Packer<impl Transport>,
    ) -> Place {
        self.batch_of.resize(table.subscriber_sets.bound(), UNSEEN);
        let mut reached = until;
        let mut bytes = 0;
        'spans: for span in log.spans(from).take_while(|span| span.place < until) {
            let limit = span.records.len().min((until - span.place) as usize);
            let mut extents = span.extents().peekable();
            while let Some(mut extent) = extents.next_if(|extent| extent.start < limit) {
                let set_id = table.subscriber_sets.of(extent.topic);
                if self.batch_of[set_id as usize] == UNSEEN {
                    self.start_batch(
                        set_id,
                        table,
                        &is_recipient,
                        span.place + extent.start as u64,
                        out,
                    );
                }
                // The subscribers of a large value are served by topic, so no batch gets its
                // record.
                let Some(batch) = self.batches.get_mut(self.batch_of[set_id as usize] as usize)
                else {
                    continue;
                };
                let end = limit.min(extent.start + (most - bytes));
                while let Some(next) = extents.next_if(|next| {
                    next.end <= end && table.subscriber_sets.of(next.topic) == set_id
                }) {
                    extent.end = next.end;
                    extent.messages += next.messages;
                }
                let is_cut = extent.end > end;
                if is_cut {
                    let places = span
                        .part(extent)
                        .messages()
                        .map(|(place, ..)| (place - span.place) as usize);
                    let first_out = (0..).zip(places).find(|&(_, start)| start >= end);
                    if let Some((messages, start)) = first_out {
                        extent.messages = messages;
                        extent.end = start;
                    }
                }
                let before = batch.frame.len();
                batch.writer.begin(&mut batch.frame, span.time);
                batch.frame.extend_from_slice(&span.records[extent.start..extent.end]);
                batch.messages += u64::from(extent.messages);
                bytes += batch.frame.len() - before;
                if is_cut || bytes >= most {
                    reached = span.place + extent.end as u64;
                    break 'spans;
                }
            }
        }
        for set_id in self.seen.drain(..) {
            self.batch_of[set_id as usize] = UNSEEN;
        }
        for batch in self.batches[..self.used].iter_mut() {
            batch.writer.end(&mut batch.frame);
        }
        self.deliveries.sort_unstable();
        reached
    }

    #[cold]
    fn start_batch(
        &mut self,
        set_id: SetId,
        table: &Table,
        is_recipient: impl Fn(PeerIndex, &Peer) -> bool,
        earliest: Place,
        out: &Packer<impl Transport>,
    ) {
        self.seen.push(set_id);
        let members = table.subscriber_sets.members(set_id).iter().copied();
        let mut to = members.filter(|&index| is_recipient(index, &table.peers[index])).peekable();
        if to.peek().is_none() {
            self.batch_of[set_id as usize] = IGNORED;
            return;
        }
        if self.batches.len() == self.used {
            self.batches.push(SetBatch::default());
        }
        let number = self.used as u32;
        let batch = &mut self.batches[self.used];
        batch.start = out.begin_batch(&mut batch.frame);
        batch.messages = 0;
        batch.earliest = earliest;
        batch.to.extend(to);
        self.deliveries.extend(batch.to.iter().map(|&index| (index, number)));
        self.batch_of[set_id as usize] = number;
        self.used += 1;
    }

    fn send(
        &mut self,
        table: &mut Table,
        is_due: impl Fn(&Peer) -> bool,
        out: &mut Packer<impl Transport>,
    ) {
        let peers = &mut table.peers;
        let topics = &mut table.topics;
        if !table.groups.is_empty() {
            for (index, batch) in
                self.deliveries.extract_if(.., |(index, _)| table.groups.contains(index))
            {
                let batch = &mut self.batches[batch as usize];
                batch.to.retain(|&other| other != index);
                let items = self.positions.before(&batch.frame[batch.start..], index, topics);
                out.put(peers, &[index], items, batch.load());
            }
        }
        if out.uplinks.is_empty() {
            // The peers are served one after another, so that each gets all of its batches in one
            // write.
            for &(index, batch) in &self.deliveries {
                let batch = &mut self.batches[batch as usize];
                if is_due(&peers[index]) {
                    let load = batch.load();
                    out.put_batch(peers, &[index], (&mut batch.frame, batch.start), load);
                }
            }
        } else {
            for batch in &mut self.batches[..self.used] {
                batch.to.retain(|&index| is_due(&peers[index]));
                out.put(peers, &batch.to, &batch.frame[batch.start..], batch.load());
            }
        }
        let mut kept = 0;
        for batch in &mut self.batches[..self.used] {
            batch.frame.clear();
            batch.to.clear();
            kept += batch.frame.capacity();
            if kept > KEPT_BYTES {
                batch.frame.shrink_to(256);
            }
        }
        self.used = 0;
        self.deliveries.clear();
    }
}

impl Positions {
    /// Returns the `items` with their topics' positions in front, and counts them as sent to the
    /// `group`.
    fn before(&mut self, items: &[u8], group: PeerIndex, topics: &mut Topics) -> &[u8] {
        self.items.clear();
        self.batches += 1;
        let mut rest = Fields(items);
        while let Some(Item::Records { mut records, .. }) = Item::parse(&mut rest) {
            while let Some((id, count, _)) = record::take_run(&mut records) {
                let topic = &mut topics[id];
                let key = topic.key;
                let Some(cursor) = topic.cursor_mut(group) else { continue };
                self.stated.resize(self.stated.len().max(id as usize + 1), 0);
                if mem::replace(&mut self.stated[id as usize], self.batches) < self.batches {
                    Item::Position((key, cursor.next)).put(&mut self.items);
                }
                cursor.next += u64::from(count);
            }
        }
        self.items.extend_from_slice(items);
        &self.items
    }
}

impl SetBatch {
    fn len(&self) -> usize {
        self.frame.len() - self.start
    }

    fn load(&self) -> Load {
        Load { messages: self.messages, earliest: self.earliest }
    }
}
