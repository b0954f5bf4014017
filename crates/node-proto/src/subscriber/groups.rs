//! Receives one publisher's topics from its multicast groups.
//!
//! A topic starts on the connection. Once its group is heard, the connection is asked only for the
//! messages before that point. Whenever the group misses a message, the topic goes back to the
//! connection and starts over. A group that is silent or far behind is not used until it has caught
//! up.

use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::assembly::{Assembly, Progress};
use super::stream::Stream;
use super::streams::Streams;
use super::writer::{MAX_HELD, Messages, Writer};
use crate::discovery::MAX_GROUPS;
use crate::encoding::Fields;
use crate::protocol::GroupPlace;
use crate::protocol::item::Item;
use crate::protocol::record::take_run;
use crate::protocol::request::Want;

/// A group is given up if it brings nothing for this long while batches are known to be missing.
const PATIENCE: Duration = Duration::from_millis(300);
/// A group is given up if a batch takes this long, even while earlier batches keep coming. It is
/// used again once a batch takes half of this.
const MAX_DELAY: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(super) struct Groups {
    joined: SmallVec<[GroupState; 1]>,
    assembly: Assembly,
    /// The requests for the connection that have yet to be sent.
    pub(super) wants: Vec<Want>,
}

#[derive(Debug)]
struct GroupState {
    number: u32,
    /// The number of the first batch that has not come.
    next: u64,
    /// The number of the first batch that is not known to exist.
    known: u64,
    /// When the group last brought a batch, or else when the first missing batch became known.
    since: Instant,
    /// A value of `known` that `next` has yet to reach, and when it became known.
    awaited: Option<(u64, Instant)>,
    /// The value of `next` when the group was given up, unless it has caught up since.
    given_up_at: Option<u64>,
}

impl GroupState {
    fn new(number: u32, batch: u64, now: Instant) -> Self {
        Self { number, next: batch, known: batch, since: now, awaited: None, given_up_at: None }
    }

    fn on_batch(&mut self, batch: u64, now: Instant) {
        self.next = batch + 1;
        self.known = self.known.max(batch + 1);
        self.since = now;
        let reached = self.awaited.take_if(|&mut (awaited, _)| self.next >= awaited);
        if self.next == self.known || reached.is_some_and(|(_, then)| now < then + MAX_DELAY / 2) {
            self.given_up_at = None;
        }
        self.await_known(now);
    }

    fn await_known(&mut self, now: Instant) {
        self.awaited = self.awaited.or((self.known > self.next).then_some((self.known, now)));
    }

    /// Returns when the group will be given up, unless the missing batches come.
    fn deadline(&self) -> Option<Instant> {
        let (_, then) = self.awaited.filter(|_| self.given_up_at.is_none())?;
        Some((self.since + PATIENCE).min(then + MAX_DELAY))
    }
}

/// The limits on what a group's batch may deliver.
#[derive(Debug, Clone, Copy)]
pub(super) struct Limits {
    pub(super) largest: usize,
    /// A queue is full. A group has no window, so its messages are left for the connection.
    pub(super) is_stalled: bool,
}

impl Groups {
    /// Returns each group with its first batch that has not been dealt with.
    pub(super) fn places(&self) -> Vec<GroupPlace> {
        self.joined
            .iter()
            .map(|joined| (joined.number, joined.given_up_at.unwrap_or(joined.next)))
            .collect()
    }

    /// Delivers a batch from a group. Returns `None` at the first item that is malformed.
    pub(super) fn on_batch(
        &mut self,
        ((number, batch), items): (GroupPlace, &[u8]),
        limits: Limits,
        (streams, out): (&mut Streams, &mut Writer<'_>),
        now: Instant,
    ) -> Option<()> {
        if self.joined.iter().all(|joined| joined.number != number) {
            if self.joined.len() == MAX_GROUPS {
                let oldest = self.joined.remove(0);
                self.fall_back(oldest.number, streams, out.held_bytes);
            }
            self.joined.push(GroupState::new(number, batch, now));
        }
        let joined = self.joined.iter_mut().find(|joined| joined.number == number)?;
        if batch < joined.next {
            return Some(());
        }
        let has_missed = batch > joined.next;
        let was_given_up = joined.given_up_at.is_some();
        joined.on_batch(batch, now);
        if joined.given_up_at.is_some() {
            return Some(());
        }
        if has_missed || was_given_up {
            self.fall_back(number, streams, out.held_bytes);
        }
        let outcome = self.read(number, items, limits, streams, out);
        if outcome.is_none() {
            self.fall_back(number, streams, out.held_bytes);
        }
        outcome
    }

    pub(super) fn on_mark(&mut self, (number, batches): GroupPlace, now: Instant) {
        if let Some(joined) = self.joined.iter_mut().find(|joined| joined.number == number) {
            if joined.known <= joined.next {
                joined.since = now;
            }
            joined.known = joined.known.max(batches);
            joined.await_known(now);
        }
    }

    /// Returns when the next group will be given up, unless its missing batches come.
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.joined.iter().filter_map(GroupState::deadline).min()
    }

    pub(super) fn on_timeout(
        &mut self,
        streams: &mut Streams,
        held_bytes: &mut usize,
        now: Instant,
    ) {
        let is_due = |joined: &&mut GroupState| joined.deadline().is_some_and(|due| now >= due);
        while let Some(joined) = self.joined.iter_mut().find(is_due) {
            joined.given_up_at = Some(joined.next);
            let number = joined.number;
            self.fall_back(number, streams, held_bytes);
        }
    }

    /// Asks the connection to carry all of a topic again.
    pub(super) fn recall(&mut self, stream: &mut Stream, held_bytes: &mut usize) {
        self.forget(stream, held_bytes);
        self.wants.push(Want { from: (stream.key, stream.next), until: None });
    }

    /// Drops all that the groups hold of a topic. Returns whether a group was bringing that topic.
    pub(super) fn forget(&mut self, stream: &mut Stream, held_bytes: &mut usize) -> bool {
        self.assembly.abandon(stream.key);
        stream.leave_group(held_bytes)
    }

    fn leave(&mut self, stream: &mut Stream, held_bytes: &mut usize) {
        if self.forget(stream, held_bytes) {
            self.recall(stream, held_bytes);
        }
    }

    fn fall_back(&mut self, number: u32, streams: &mut Streams, held_bytes: &mut usize) {
        for stream in streams
            .iter_mut()
            .filter(|stream| stream.group.as_ref().is_some_and(|on| on.number == number))
        {
            self.leave(stream, held_bytes);
        }
    }

    fn read(
        &mut self,
        number: u32,
        items: &[u8],
        limits: Limits,
        streams: &mut Streams,
        out: &mut Writer<'_>,
    ) -> Option<()> {
        let mut items = Fields(items);
        while !items.0.is_empty() {
            match Item::parse(&mut items)? {
                Item::Position((key, sequence)) => {
                    let Some(stream) = streams.with_id(key.id()) else { continue };
                    // Only the connection keeps two registrations of one name in order.
                    let is_usable = stream.key == key && stream.has_begun;
                    if is_usable || stream.group.is_some() {
                        let group = stream.group.get_or_insert_default();
                        group.counted = is_usable.then_some(sequence);
                        group.number = if is_usable { number } else { group.number };
                    }
                    if is_usable && sequence > stream.frontier() {
                        self.leave(stream, out.held_bytes);
                    }
                }
                Item::Records { time, mut records } => {
                    while !records.is_empty() {
                        let (id, count, run) = take_run(&mut records)?;
                        let Some(stream) = streams.with_id(id) else { continue };
                        let Some(counted) =
                            stream.group.as_mut().and_then(|group| group.counted.as_mut())
                        else {
                            continue;
                        };
                        let first = std::mem::replace(counted, *counted + u64::from(count));
                        self.take(stream, (first, time), Messages::Small(count, run), limits, out);
                    }
                }
                Item::Piece(piece) => {
                    let (key, sequence) = piece.position;
                    let Some(stream) = streams.opened(key).filter(|stream| stream.has_begun) else {
                        continue;
                    };
                    stream.group.get_or_insert_default().number = number;
                    match self.assembly.add(piece, None, limits.largest, out.recycler) {
                        Progress::Partial => {}
                        Progress::Whole(value) => self.take(
                            stream,
                            (sequence, piece.time),
                            Messages::Large(&value),
                            limits,
                            out,
                        ),
                        Progress::Refused if sequence < stream.frontier() => {}
                        Progress::Refused => self.leave(stream, out.held_bytes),
                    }
                }
                _ => {}
            }
        }
        Some(())
    }

    #[inline]
    fn take(
        &mut self,
        stream: &mut Stream,
        (first, time): (u64, u64),
        messages: Messages<'_>,
        limits: Limits,
        out: &mut Writer<'_>,
    ) {
        let frontier = stream.frontier();
        let is_ahead = first > stream.next;
        let is_on_group = stream.group.as_ref().is_some_and(|group| group.until.is_some());
        let has_room = !is_ahead || *out.held_bytes + messages.cost() <= MAX_HELD;
        if limits.is_stalled || !has_room || (is_on_group && is_ahead && first != frontier) {
            return self.leave(stream, out.held_bytes);
        }
        if is_ahead {
            stream.hold(first, time, messages, out);
        } else {
            out.sinks.by_group += stream.deliver(first, time, messages, out);
            stream.release(out);
        }
        if !is_on_group {
            let until = Some(first.max(stream.next));
            stream.group.get_or_insert_default().until = until;
            self.wants.push(Want { from: (stream.key, stream.next), until });
        }
    }
}
