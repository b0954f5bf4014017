//! What each worker group has yet to be dealt of the history. That is the group's **claim**.
//!
//! A group has a cursor in each topic that one of its filters matches. The history keeps the messages after a cursor as it does
//! those of a subscriber that is behind.

use std::collections::VecDeque;
use std::ops::Range;
use std::task::Waker;

use slab::Slab;
use smallvec::SmallVec;

use super::history::{History, Start};
use super::log::{Log, Place, Stamp};
use super::topics::{Topic, Topics};
use crate::TopicFilter;
use crate::delivery::Loss;
use crate::encoding::TopicId;
use crate::protocol::letter::{Body, Content, Job};
use crate::spool::Value;
use crate::topic::FilterMap;

pub(crate) type ClaimId = usize;

#[derive(Debug, Default)]
pub(super) struct Claims {
    claims: Slab<Claim>,
    by_filter: FilterMap<SmallVec<[ClaimId; 1]>>,
    /// The cursors of each topic, by its index. This is empty if no group has had a topic.
    cursors: Vec<SmallVec<[Cursor; 1]>>,
    /// This is woken when a group gets a topic, or has messages on one that had none.
    alarm: Option<Waker>,
    /// The messages that the history has dropped before their groups could be dealt them.
    pub(super) overrun: u64,
}

#[derive(Debug, Default)]
struct Claim {
    filters: FilterMap<Staff>,
    /// The number of the group's cursors.
    topics: usize,
    /// The topics that have something to be dealt, in the order of their turns.
    due: VecDeque<TopicId>,
    /// What was left of the topics that the publisher has forgotten.
    forgotten: Loss,
}

/// The workers that have one filter of a group.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Staff {
    /// How many of them can be dealt jobs.
    pub(crate) ready: usize,
    /// Whether any is ready or may soon be, so that a blocking history waits for them.
    pub(crate) is_awaited: bool,
}

#[derive(Debug)]
struct Cursor {
    claim: ClaimId,
    /// Where the group starts in the topic.
    first: u64,
    next: u64,
    /// The messages that are older than the cursor's first start. A worker that was found later has subscribed before them.
    earlier: Vec<Range<u64>>,
    /// An unknown number of messages before the start belong to the group too.
    is_late: bool,
    /// The start is only a guess that is not too late, because no worker has said yet when it subscribed.
    is_guessed: bool,
    is_due: bool,
}

/// The claims together with the history, as the dealer uses them.
#[derive(Debug)]
pub(crate) struct Work<'a> {
    pub(super) claims: &'a mut Claims,
    pub(super) history: &'a mut History,
    pub(super) topics: &'a Topics,
    /// The publisher's clock.
    pub(crate) clock: u64,
    /// Whether nodes may have been unknown to the publisher for any length of time.
    pub(crate) was_uninformed: bool,
}

impl Claims {
    pub(super) fn on_register(&mut self, id: TopicId, name: &str) {
        for claim in Vec::from_iter(self.by_filter.matching(name).flatten().copied()) {
            self.add_cursor(claim, id, 0);
        }
    }

    /// Gives a turn to the topics that have messages from a place on.
    #[inline]
    pub(super) fn on_sealed(&mut self, log: &Log, from: Place) {
        if self.cursors.is_empty() {
            return;
        }
        let mut has_news = false;
        for extent in log.spans(from).flat_map(|span| span.extents()) {
            for cursor in self.cursors.get_mut(extent.topic as usize).into_iter().flatten() {
                has_news |= cursor.make_due(extent.topic, &mut self.claims[cursor.claim]);
            }
        }
        if has_news {
            self.raise_alarm();
        }
    }

    /// Drops the cursors of a topic that has had this many messages.
    pub(super) fn forget(&mut self, id: TopicId, length: u64) {
        for cursor in self.cursors.get_mut(id as usize).map(std::mem::take).unwrap_or_default() {
            let (claim, loss) = (&mut self.claims[cursor.claim], cursor.remainder(length));
            self.overrun += loss.count;
            claim.forgotten.add(loss);
            claim.topics -= 1;
            if let Some(turn) =
                cursor.is_due.then(|| claim.due.iter().position(|&it| it == id)).flatten()
            {
                claim.due.remove(turn);
            }
        }
    }

    pub(super) fn has_backlog(&self) -> bool {
        self.claims.iter().any(|(_, claim)| !claim.due.is_empty())
    }

    pub(super) fn has_backlog_on(&self, id: TopicId) -> bool {
        self.of(id).iter().any(|cursor| cursor.is_due)
    }

    /// Returns the number of a topic's first message that a blocking history must keep for the groups.
    pub(super) fn held_from(&self, topic: &Topic) -> u64 {
        let held =
            self.of(topic.key.id()).iter().filter(|it| it.is_due && self.is_awaited(it, topic));
        held.map(|cursor| cursor.earlier.last().map_or(cursor.next, |range| range.start))
            .min()
            .unwrap_or(u64::MAX)
    }

    /// Counts the workers that can be dealt a topic's messages.
    pub(super) fn workers(&self, topic: &Topic) -> usize {
        let cursors = self.of(topic.key.id()).iter();
        cursors
            .flat_map(|it| self.claims[it.claim].filters.matching(&topic.name))
            .map(|it| it.ready)
            .sum()
    }

    fn is_awaited(&self, cursor: &Cursor, topic: &Topic) -> bool {
        self.claims[cursor.claim].filters.matching(&topic.name).any(|staff| staff.is_awaited)
    }

    fn of(&self, id: TopicId) -> &[Cursor] {
        self.cursors.get(id as usize).map_or(&[], |cursors| cursors)
    }

    fn cursor(&self, claim: ClaimId, id: TopicId) -> Option<&Cursor> {
        self.of(id).iter().find(|cursor| cursor.claim == claim)
    }

    fn cursor_mut(&mut self, claim: ClaimId, id: TopicId) -> Option<(&mut Cursor, &mut Claim)> {
        let cursor = self.cursors.get_mut(id as usize)?.iter_mut().find(|it| it.claim == claim)?;
        Some((cursor, &mut self.claims[claim]))
    }

    /// Adds a cursor, unless there is one. Returns whether it has.
    fn add_cursor(&mut self, claim: ClaimId, id: TopicId, first: u64) -> bool {
        if self.cursor(claim, id).is_some() {
            return false;
        }
        self.cursors.resize_with(self.cursors.len().max(id as usize + 1), SmallVec::new);
        let (earlier, is_late, is_guessed, is_due) = (Vec::new(), false, false, false);
        self.cursors[id as usize].push(Cursor {
            claim,
            first,
            next: first,
            earlier,
            is_late,
            is_guessed,
            is_due,
        });
        self.claims[claim].topics += 1;
        if self.claims[claim].topics == 1 {
            self.raise_alarm();
        }
        true
    }

    fn raise_alarm(&self) {
        if let Some(alarm) = &self.alarm {
            alarm.wake_by_ref();
        }
    }
}

impl Cursor {
    /// Gives the topic a turn, unless it has one. Returns whether it does.
    #[inline]
    fn make_due(&mut self, id: TopicId, claim: &mut Claim) -> bool {
        let is_new = !std::mem::replace(&mut self.is_due, true);
        if is_new {
            claim.due.push_back(id);
        }
        is_new
    }

    /// Returns what has not been dealt of a topic that has had this many messages.
    fn remainder(&self, length: u64) -> Loss {
        let earlier = self.earlier.iter().map(|range| range.end - range.start).sum::<u64>();
        Loss { is_open: self.is_late, ..Loss::exactly(earlier + length - self.next) }
    }
}

impl Work<'_> {
    pub(crate) fn add_claim(&mut self, alarm: &Waker) -> ClaimId {
        self.claims.alarm.get_or_insert_with(|| alarm.clone());
        self.claims.claims.insert(Claim::default())
    }

    /// Removes a claim that has no filters left.
    pub(crate) fn remove_claim(&mut self, claim: ClaimId) {
        self.claims.claims.remove(claim);
        if self.claims.claims.is_empty() {
            self.claims.cursors = Vec::new();
        }
    }

    /// Gives a group a new filter. Until that is [placed](Self::place), its topics are held from the `guess` on.
    pub(crate) fn add_filter(&mut self, claim: ClaimId, filter: &TopicFilter, guess: Stamp) {
        self.claims.claims[claim]
            .filters
            .insert(filter.clone(), Staff { ready: 0, is_awaited: true });
        self.claims.by_filter.entry(filter).push(claim);
        for (id, start) in self.starts(filter, guess) {
            if self.claims.add_cursor(claim, id, start.sequence)
                && let Some((cursor, claim)) = self.claims.cursor_mut(claim, id)
            {
                cursor.is_guessed = true;
                if cursor.next < self.history.track(id).next {
                    cursor.make_due(id, claim);
                }
            }
        }
    }

    /// Notes that a worker has had a filter `since` a moment. With `None`, the guess stands.
    pub(crate) fn place(&mut self, claim: ClaimId, filter: &TopicFilter, since: Option<Stamp>) {
        for (id, Start { sequence, is_late }) in self.starts(filter, since.unwrap_or(0)) {
            let Some((cursor, claim)) = self.claims.cursor_mut(claim, id) else { continue };
            let was_guessed = std::mem::take(&mut cursor.is_guessed);
            if since.is_none() || !(was_guessed || sequence < cursor.first) {
                continue;
            }
            if was_guessed {
                cursor.next = sequence;
            } else {
                cursor.earlier.push(sequence..cursor.first);
            }
            cursor.first = sequence;
            cursor.is_late |= is_late;
            cursor.make_due(id, claim);
        }
    }

    /// Takes a filter from a group. Returns what was left of the topics that the group no longer wants.
    pub(crate) fn remove_filter(&mut self, claim: ClaimId, filter: &TopicFilter) -> Loss {
        let Claims { claims, by_filter, cursors, .. } = self.claims;
        let (own, sharing) = (&mut claims[claim], by_filter.entry(filter));
        own.filters.remove(filter);
        sharing.retain(|other| *other != claim);
        if sharing.is_empty() {
            by_filter.remove(filter);
        }
        let mut loss =
            if own.filters.is_empty() { std::mem::take(&mut own.forgotten) } else { Loss::NONE };
        for id in
            self.topics.matching(filter).filter(|&id| !own.filters.matches(&self.topics[id].name))
        {
            let Some(all) = cursors.get_mut(id as usize) else { continue };
            if let Some(index) = all.iter().position(|cursor| cursor.claim == claim) {
                loss.add(all.remove(index).remainder(self.history.track(id).next));
                own.topics -= 1;
            }
        }
        own.due.retain(|&id| cursors[id as usize].iter().any(|cursor| cursor.claim == claim));
        loss
    }

    pub(crate) fn set_staff(&mut self, claim: ClaimId, filter: &TopicFilter, staff: Staff) {
        self.claims.claims[claim].filters.insert(filter.clone(), staff);
    }

    /// Whether the publisher has any topic that a group wants.
    pub(crate) fn has_topics(&self, claim: ClaimId) -> bool {
        self.claims.claims[claim].topics > 0
    }

    /// Whether a filter matches any topic that has had messages.
    pub(crate) fn has_any(&self, filter: &TopicFilter) -> bool {
        self.topics.matching(filter).any(|id| self.history.track(id).next > 0)
    }

    /// Whether anything has been published since a moment.
    pub(crate) fn has_published_since(&self, stamp: Stamp) -> bool {
        self.history.last >= stamp
    }

    /// Takes what a group has lost on topics that the publisher has forgotten.
    pub(crate) fn take_forgotten(&mut self, claim: ClaimId) -> Loss {
        std::mem::take(&mut self.claims.claims[claim].forgotten)
    }

    /// Counts the messages that a group has yet to be dealt: those that some worker is awaited for, and the others.
    pub(crate) fn backlog(&self, claim: ClaimId) -> (u64, u64) {
        let (mut awaited, mut unclaimed) = (0, self.claims.claims[claim].forgotten.count);
        for &id in &self.claims.claims[claim].due {
            let Some(cursor) = self.claims.cursor(claim, id) else { continue };
            let sum = if self.claims.is_awaited(cursor, &self.topics[id]) {
                &mut awaited
            } else {
                &mut unclaimed
            };
            *sum += cursor.remainder(self.history.track(id).next).count;
        }
        (awaited, unclaimed)
    }

    /// Returns the number of a group's topics that wait for a turn.
    pub(crate) fn turns(&self, claim: ClaimId) -> usize {
        self.claims.claims[claim].due.len()
    }

    /// Returns the topic whose turn it is, and the number of its messages that wait.
    pub(crate) fn next_turn(&self, claim: ClaimId) -> Option<(&str, u64)> {
        let id = *self.claims.claims[claim].due.front()?;
        let waiting = self.claims.cursor(claim, id)?.remainder(self.history.track(id).next);
        Some((&self.topics[id].name, waiting.count))
    }

    /// Ends that turn with nothing dealt.
    pub(crate) fn pass(&mut self, claim: ClaimId) {
        self.claims.claims[claim].due.rotate_left(1);
    }

    /// Ends that turn after giving `deal` the topic's next jobs, for as long as it returns true.
    pub(crate) fn take_turn(&mut self, claim: ClaimId, mut deal: impl FnMut(Job<'_>) -> bool) {
        let Some(id) = self.claims.claims[claim].due.pop_front() else { return };
        let Some((cursor, own)) = self.claims.cursor_mut(claim, id) else { return };
        self.history.index();
        let (topic, track) = (&self.topics[id], self.history.track(id));
        let mut range = cursor.earlier.last().cloned().unwrap_or(cursor.next..track.next);
        let dropped = track.first_held().clamp(range.start, range.end) - range.start;
        range.start += dropped;
        let loss = Loss { is_open: std::mem::take(&mut cursor.is_late), ..Loss::exactly(dropped) };
        let mut deal = |content| deal(Job { topic: &topic.name, is_redelivered: false, content });
        let mut has_room = !loss.is_gap() || deal(Content::Gap(loss));
        while has_room && let Some(sequence) = range.next() {
            let held = self.history.message(id, sequence);
            has_room = deal(match held.value {
                // This stands for a message that was skipped.
                Value::Large(value) if value.is_empty() => Content::Gap(Loss::exactly(1)),
                value => {
                    let body = Body { time: held.time, value: value.bytes() };
                    Content::Message { registration: topic.key.registration(), sequence, body }
                }
            });
        }
        match cursor.earlier.pop() {
            Some(_) if range.is_empty() => {}
            Some(_) => cursor.earlier.push(range),
            None => cursor.next = range.start,
        }
        cursor.is_due = false;
        if cursor.remainder(track.next).is_gap() {
            cursor.make_due(id, own);
        }
        self.claims.overrun += dropped;
    }

    /// Returns a filter's topics, each with its first message from a moment on.
    fn starts(&mut self, filter: &TopicFilter, since: Stamp) -> Vec<(TopicId, Start)> {
        let wish = |id: TopicId| (id, if since <= self.topics[id].created { 0 } else { since });
        let wishes = Vec::from_iter(self.topics.matching(filter).map(wish));
        wishes.iter().map(|&(id, _)| id).zip(self.history.starts(&wishes)).collect()
    }
}
