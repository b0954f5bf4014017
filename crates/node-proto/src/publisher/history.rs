//! The messages that a publisher can still send. When there is no room, the topics that hold the most give
//! way.
//!
//! All messages enter one `log`. As its oldest chunk leaves, each topic that holds less than its fair share
//! keeps its messages in its `track`. A flood of equal topics therefore costs no copy, and a quiet topic
//! outlasts any flood. Whatever their shares, topics keep the `recent` messages that a subscriber lacks.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::log::{Log, Place, Span, Stamp};
use super::recent::Recent;
use super::track::{Need, Origin, Track};
use super::trail::Trail;
use crate::encoding::TopicId;
use crate::fair_share::fair_share;
use crate::protocol::record;
use crate::spool::{LargeSizes, Value};

/// A blocking history moves at most so many needed messages of a chunk to the spools, and otherwise waits.
const FEW: usize = 256;

#[derive(Debug)]
pub(super) struct History {
    pub(super) log: Log,
    tracks: Vec<Track>,
    /// For each topic, the places of its messages in the log before `indexed`. Subscribers that keep up
    /// read the log in order, so this is only written when one does not.
    places: Vec<VecDeque<Place>>,
    indexed: Place,
    trail: Trail,
    recent: Recent,
    size: usize,
    /// The memory of the spools that counts towards the size.
    charged: usize,
    large: LargeSizes,
    /// The large values that it may still hold, in the log or a spool: each one's size, number and topic.
    large_values: Vec<(usize, u64, TopicId)>,
    /// The size of the two largest that a subscriber was behind on at the last review.
    exempt: usize,
    /// The share of a new topic, and the bytes that may still leave the log before shares are set anew.
    share: usize,
    until_review: usize,
    blocks: bool,
    /// The messages that have been sealed, and their size.
    pub(super) published: u64,
    pub(super) sealed_bytes: u64,
    /// The stamp of the last of them.
    pub(super) last: Stamp,
}

/// A message in the history.
#[derive(Debug, Clone, Copy)]
pub(super) struct Held<'a> {
    pub(super) place: Place,
    pub(super) time: u64,
    pub(super) value: Value<'a>,
}

/// How much of the oldest chunk subscribers still need.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Needed {
    Nothing,
    /// So little that the spools can take it.
    Little,
    Much,
}

/// Where a subscription starts in a topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Start {
    pub(super) sequence: u64,
    /// Earlier messages may belong to it too.
    pub(super) is_late: bool,
}

impl History {
    pub(super) fn new(size: usize, blocks: bool) -> Self {
        Self {
            log: Log::new(size),
            tracks: Vec::new(),
            places: Vec::new(),
            indexed: 0,
            trail: Trail::default(),
            // A blocking history keeps all that is needed anyway.
            recent: Recent::new(if blocks { 0 } else { size }),
            size,
            charged: 0,
            large: LargeSizes::default(),
            large_values: Vec::new(),
            exempt: 0,
            share: 0,
            until_review: 0,
            blocks,
            published: 0,
            sealed_bytes: 0,
            last: 0,
        }
    }

    pub(super) fn size(&self) -> usize {
        self.size
    }

    #[inline]
    pub(super) fn track(&self, topic: TopicId) -> &Track {
        &self.tracks[topic as usize]
    }

    /// Starts a topic anew, or forgets one. The log must have none of its messages.
    pub(super) fn reset(&mut self, topic: TopicId, keep: u32) {
        if self.tracks.len() <= topic as usize {
            self.tracks.resize_with(topic as usize + 1, Track::default);
        }
        self.charged -= self.track(topic).charged();
        if self.track(topic).next > 0 {
            self.large_values.retain(|&(.., other)| other != topic);
        }
        self.tracks[topic as usize] = Track::new(keep, self.share);
    }

    /// The topic's last values now count like any others.
    pub(super) fn stop_keeping(&mut self, topic: TopicId) {
        self.tracks[topic as usize].keep = 0;
        self.trim(topic, Need { sequence: 0, place: 0 }, 0);
    }

    /// Adds a value as the first of a new stretch.
    pub(super) fn push(&mut self, topic: TopicId, value: Value<'_>, time: u64) {
        if let Value::Large(bytes) = value {
            self.large.add(bytes.len());
            self.large_values.push((bytes.len(), self.track(topic).next, topic));
            // The shares must allow for such a value before it leaves the log.
            self.until_review *= usize::from(bytes.len() < self.size / 8);
        }
        self.log.push(topic, value, time);
    }

    /// Numbers what has been added, and shows it to subscribers.
    pub(super) fn seal(&mut self, stamp: Stamp) {
        let (tracks, mut messages, mut bytes) = (&mut self.tracks[..], 0, 0);
        self.log.seal(stamp, |topic, count, cost| {
            let track = &mut tracks[topic as usize];
            (track.next, track.logged) = (track.next + u64::from(count), track.logged + cost);
            track.last = stamp;
            (messages, bytes) = (messages + u64::from(count), bytes + cost);
        });
        self.published += messages;
        self.last = stamp;
        self.sealed_bytes += bytes as u64;
    }

    /// Whether it would hold more than `limit` with a value of this size.
    pub(super) fn is_over(&self, limit: usize, len: usize) -> bool {
        let (cost, coming) =
            (self.log.cost_with(len) + self.charged, len * usize::from(len >= record::LARGE));
        cost > limit && cost > limit + self.large.allowance(coming).max(self.exempt)
    }

    /// `need` tells what subscribers need of a topic.
    pub(super) fn needed_of_oldest(&self, need: impl Fn(TopicId) -> Need) -> Needed {
        let Some(chunk) = self.log.oldest() else { return Needed::Nothing };
        let mut topics = HashMap::<TopicId, (Need, u64)>::default();
        let (mut count, mut bytes) = (0, 0);
        let room = (chunk.cost() / 4).min((self.size / 2).saturating_sub(self.charged));
        for (place, topic, value) in chunk.spans().flat_map(|span| span.messages()) {
            let (need, sequence) = topics
                .entry(topic)
                .or_insert_with(|| (need(topic), self.track(topic).first_logged));
            if need.covers(*sequence, place) {
                (count, bytes) = (count + 1, bytes + record::HEADER + value.len());
                if count > FEW || bytes > room {
                    return Needed::Much;
                }
            }
            *sequence += 1;
        }
        if count == 0 { Needed::Nothing } else { Needed::Little }
    }

    /// Removes the log's oldest chunk. Messages from before `oldest` are spooled only if they are kept or
    /// needed. `lacked_from` tells where the messages of a topic start that a subscriber may lack.
    pub(super) fn evict(
        &mut self,
        oldest: Stamp,
        need: impl Fn(TopicId) -> Need,
        lacked_from: impl Fn(TopicId) -> Place,
    ) {
        let Some(chunk) = self.log.pop() else { return };
        self.recent.add(&chunk, self.log.cost(), oldest);
        let (recent, charged) = (self.recent.start(), self.charged);
        let need = |topic| match recent {
            Some(place) => need(topic).and_from(place.max(lacked_from(topic))),
            None => need(topic),
        };
        for span in chunk.spans() {
            for extent in span.extents() {
                let (topic, cost, count) =
                    (extent.topic, extent.end - extent.start, u64::from(extent.messages));
                let (track, need) = (&mut self.tracks[topic as usize], need(topic));
                let all_go = track.logged > track.share + if count > 1 { cost } else { 0 }
                    && track.next - track.first_logged >= count + u64::from(track.keep)
                    && !(extent.is_large || track.has_spool() || need != Need::NONE);
                if all_go {
                    (track.first_logged, track.dropped) = (track.first_logged + count, span.stamp);
                    track.logged -= cost;
                } else {
                    self.evict_singly(span.part(extent), oldest, need);
                }
                if span.place < self.indexed {
                    let (places, end) =
                        (&mut self.places[topic as usize], span.place + extent.end as u64);
                    while places.pop_front_if(|place| *place < end).is_some() {}
                }
                self.trail.add(topic, extent.messages);
            }
            self.trail.end_stretch(span.stamp);
        }
        self.recent.note_spooled(self.charged.saturating_sub(charged));
        chunk.large_sizes().for_each(|size| self.large.remove(size));
        self.until_review = self.until_review.saturating_sub(chunk.cost());
        self.log.recycle(chunk);
    }

    /// The middle of the log, together with the recent messages that have left it.
    pub(super) fn middle(&self) -> Place {
        self.recent.start().unwrap_or(self.log.start()).midpoint(self.log.end())
    }

    /// Whether the shares are to be set anew before the next chunk leaves.
    pub(super) fn is_review_due(&self) -> bool {
        self.until_review == 0
            || self.charged > self.size - self.size / 64 + self.exempt
            || self.recent.released() > self.size / 16
    }

    /// Sets the fair shares, and trims the spools to them. Topics that a subscriber is behind on come
    /// first, so that those which everyone has, or nobody wants, take no room from them.
    pub(super) fn review(
        &mut self,
        is_owed: impl Fn(TopicId) -> bool,
        need: impl Fn(TopicId) -> Need,
        lacked_from: impl Fn(TopicId) -> Place,
        oldest: Stamp,
    ) {
        let owed = Vec::from_iter((0..self.tracks.len() as TopicId).map(is_owed));
        let is_owed = |topic: TopicId| owed[topic as usize];
        let blocks = self.blocks;
        let largest = self.two_largest(|topic| is_owed(topic) && !blocks);
        self.recent.release(self.log.cost(), oldest);
        let recent = self.recent.start();
        let protected_from =
            |topic| recent.map_or(Place::MAX, |place| place.max(lacked_from(topic)));
        // For each topic, the bytes that it may hold on top of its share.
        let mut extras = vec![0; self.tracks.len()];
        for (topic, track) in (0..).zip(&self.tracks).filter(|(_, track)| track.has_spool()) {
            extras[topic as usize] = track.charged_from(protected_from(topic));
        }
        let reserved = extras.iter().sum::<usize>();
        largest.iter().for_each(|&(size, topic)| extras[topic as usize] += size);
        let demands = |of_owed: bool| {
            let tracks = (0..).zip(&self.tracks).filter(|&(id, _)| is_owed(id) == of_owed);
            let demands = tracks.map(|(id, track)| {
                (track.logged + track.charged()).saturating_sub(extras[id as usize])
            });
            Vec::from_iter(demands.filter(|&demand| demand > 0))
        };
        let (mut urgent, mut others) = (demands(true), demands(false));
        let demand = urgent.iter().sum::<usize>();
        let most = self.size - self.size / 16 - reserved.min(self.size / 4 * 3);
        // A blocking history drops nothing that is needed, and needs its room for the log. So does one in
        // which only the urgent topics flood each other, since large shares would have it copy them all.
        let usual = if self.blocks { self.size / 8 } else { self.size / 2 };
        let is_flooded = others.is_empty() && demand > most;
        let pool = if self.blocks || is_flooded { usual.min(most) } else { most };
        let (first, left) = fair_share(&mut urgent, pool);
        // A subscriber can fall behind on one of the others before the next review.
        let room = usual.saturating_sub(pool - left).max(usual / 4);
        // The log keeps half of what is left, or a flood on the others would be copied to their spools.
        let room = room.min((most + self.size / 16 - (pool - left)) / 2);
        let (second, _) = fair_share(&mut others, room);
        self.exempt = largest.iter().map(|it| it.0).sum();
        for (topic, extra) in (0..).zip(extras) {
            let track = &mut self.tracks[topic as usize];
            track.share = extra + if is_owed(topic) { first } else { second };
            if track.has_spool() {
                self.trim(topic, need(topic).and_from(protected_from(topic)), oldest);
            }
        }
        self.recent.on_trimmed();
        for places in self.places.iter_mut().filter(|places| places.capacity() > 4 * places.len()) {
            places.shrink_to(2 * places.len());
        }
        // No subscriber that a blocking history waits for depends on the shares.
        let per_topic = if self.blocks { 2048 } else { 64 };
        (self.share, self.until_review) =
            (second, (self.size / 4).max(per_topic * self.tracks.len()));
    }

    /// Returns the memory of the spools that counts towards the size.
    pub(super) fn spooled_bytes(&self) -> usize {
        self.charged
    }

    /// Makes every message reachable by its topic and number.
    pub(super) fn index(&mut self) {
        self.places.resize_with(self.tracks.len(), VecDeque::new);
        for span in self.log.spans(self.indexed) {
            span.messages()
                .for_each(|(place, topic, _)| self.places[topic as usize].push_back(place));
        }
        self.indexed = self.log.end();
    }

    /// A message that is held. The history must be indexed.
    #[inline]
    pub(super) fn message(&self, topic: TopicId, sequence: u64) -> Held<'_> {
        let track = self.track(topic);
        let Some(index) = sequence.checked_sub(track.first_logged) else {
            let (origin, value) = track.spooled(sequence).expect("the message is held");
            return Held { place: origin.place, time: origin.time, value };
        };
        let place = self.places[topic as usize][index as usize];
        let (time, value) = self.log.at(place);
        Held { place, time, value }
    }

    /// The number of a topic's first held message from `place` on. The history must be indexed.
    #[inline]
    pub(super) fn sequence_at(&self, topic: TopicId, place: Place) -> u64 {
        let (track, places) = (self.track(topic), &self.places[topic as usize]);
        if place < self.log.start() {
            track.search_spool(|origin| origin.place < place)
        } else if places.back() == Some(&place) {
            track.next - 1
        } else {
            track.first_logged + places.partition_point(|&other| other < place) as u64
        }
    }

    /// For each topic, its first message that was sealed at the stamp or later.
    pub(super) fn starts(&mut self, wishes: &[(TopicId, Stamp)]) -> Vec<Start> {
        let is_past =
            |&&(topic, since): &&(TopicId, Stamp)| 0 < since && since <= self.track(topic).dropped;
        let mut left =
            wishes.iter().filter(is_past).map(|&(topic, since)| (topic, (since, 0))).collect();
        self.trail.count(&mut left);
        let start = |&(topic, since): &(TopicId, Stamp)| {
            let track = self.track(topic);
            if let Some(&(_, count)) = left.get(&topic) {
                let sequence = track.first_logged.saturating_sub(count).min(track.first_held() - 1);
                return Start { sequence, is_late: sequence > 0 && !self.trail.covers(since) };
            }
            let (place, spooled) =
                (self.log.place_at(since), track.search_spool(|it| it.stamp < since));
            let sequence = if since == 0 {
                0
            } else if spooled < track.first_logged || track.logged == 0 {
                spooled
            } else if place == self.log.end() {
                track.next
            } else {
                self.index();
                self.sequence_at(topic, place)
            };
            Start { sequence, is_late: false }
        };
        wishes.iter().map(start).collect()
    }

    /// The sizes and topics of the two largest values that count towards the size, among some topics.
    fn two_largest(&mut self, is_among: impl Fn(TopicId) -> bool) -> Vec<(usize, TopicId)> {
        let tracks = &self.tracks;
        self.large_values.retain(|&(_, number, id)| number >= tracks[id as usize].first_held());
        let counts = |&&(_, number, id): &&(usize, u64, TopicId)| {
            let track = &tracks[id as usize];
            is_among(id)
                && (number >= track.first_logged || track.next - number > track.keep.into())
        };
        let mut values = Vec::from_iter(self.large_values.iter().filter(counts));
        values.sort_by_key(|&&(size, ..)| size);
        values.into_iter().rev().take(2).map(|&(size, _, topic)| (size, topic)).collect()
    }

    /// Takes some of one topic's messages out of the log, and spools those that may stay.
    fn evict_singly(&mut self, span: Span<'_>, oldest: Stamp, need: Need) {
        let Span { time, stamp, .. } = span;
        for (place, topic, value) in span.messages() {
            let track = &mut self.tracks[topic as usize];
            let sequence = track.first_logged;
            let may_stay = track.logged <= track.share
                || track.next - sequence <= track.keep.into()
                || need.covers(sequence, place);
            track.first_logged += 1;
            track.logged -= record::HEADER + value.len();
            if may_stay || track.has_spool() {
                track.spool(Origin { place, time, stamp }, value);
                self.trim(topic, need, oldest);
            } else {
                track.dropped = stamp;
            }
        }
    }

    fn trim(&mut self, topic: TopicId, need: Need, oldest: Stamp) {
        let track = &mut self.tracks[topic as usize];
        let before = track.charged();
        track.trim(need, oldest);
        self.charged = self.charged + track.charged() - before;
    }
}
