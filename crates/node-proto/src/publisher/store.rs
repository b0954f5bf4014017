//! A publisher's history together with its subscription table: adding values, making room for them, and
//! sending them on.

use std::time::{Duration, Instant};

use super::by_topic::{ByTopic, note_backlogs};
use super::claims::Claims;
use super::history::{History, Needed};
use super::in_order::InOrder;
use super::log::{Place, Stamp};
use super::members::Members;
use super::needs::{Needs, unsent};
use super::packer::{Packer, Transport};
use super::peer::{Pace, PeerIndex};
use super::table::Table;
use super::track::Need;
use super::unlisted::Unlisted;
use super::{notices, replays};
use crate::encoding::TopicId;
use crate::headers::{self, HAS_TRAILER};
use crate::spool::Value;
use crate::{Config, Policy};

/// A peer that has had to wait this long for a message is served by topic, unless the publisher blocks.
const IN_ORDER_FOR: Duration = Duration::from_millis(10);
/// Spools that keep the program waiting are trimmed this often.
const UNCLOGGING_PERIOD: Duration = Duration::from_millis(2);

#[derive(Debug)]
pub(super) struct Store {
    pub(super) history: History,
    pub(super) table: Table,
    pub(super) members: Members,
    pub(super) unlisted: Unlisted,
    pub(super) claims: Claims,
    in_order: InOrder,
    by_topic: ByTopic,
    blocks: bool,
    /// Whether the spools may hold messages that have [made way](Self::make_way).
    has_made_way: bool,
    next_unclogging: Option<Instant>,
}

impl Store {
    pub(super) fn new(config: &Config) -> Self {
        let blocks = config.policy == Policy::Block;
        Self {
            history: History::new(config.history_bytes, blocks),
            table: Table::new(),
            members: Members::default(),
            unlisted: Unlisted::default(),
            claims: Claims::default(),
            in_order: InOrder::default(),
            by_topic: ByTopic::new(config.policy == Policy::LatestPerTopic),
            blocks,
            has_made_way: false,
            next_unclogging: None,
        }
    }

    /// Adds a value. A small one opens a stretch, and a large one is sealed at once.
    pub(super) fn push(
        &mut self,
        id: TopicId,
        value: Value<'_>,
        time: u64,
        out: &mut Packer<impl Transport>,
    ) {
        if let Value::Small(_) = value {
            return self.history.push(id, value, time);
        }
        self.seal(out);
        let Table { subscriber_sets, peers, .. } = &mut self.table;
        subscriber_sets
            .members(subscriber_sets.of(id))
            .iter()
            .for_each(|&index| peers.serve_by_topic(index));
        self.history.push(id, value, time);
        self.seal(out);
    }

    /// Shows the peers what has been published, and gives it to those that keep up. This is due before
    /// anything changes in the table.
    pub(super) fn seal(&mut self, out: &mut Packer<impl Transport>) {
        if !self.history.log.has_unsealed() {
            return;
        }
        let from = self.history.log.end();
        self.history.seal(out.clock);
        self.in_order.serve_live(&self.history.log, &mut self.table, out);
        note_backlogs(&mut self.history, &mut self.table);
        self.claims.on_sealed(&self.history.log, from);
        if out.transport.has_plain() {
            self.send_plain(from, out);
        }
    }

    /// Gives the plain subscribers the messages from a place on, without their headers.
    fn send_plain(&self, from: Place, out: &mut Packer<impl Transport>) {
        let topic = |id: TopicId| &*self.table.topics[id].name;
        let value_len = |time: u64, value: Value<'_>| match time & HAS_TRAILER {
            0 => value.len(),
            _ => headers::value_of(value.bytes()).len(),
        };
        let spans = self.history.log.spans(from);
        let mut messages = spans
            .flat_map(|span| {
                span.messages().map(move |(_, id, value)| (id, value, value_len(span.time, value)))
            })
            .peekable();
        // A large value is sealed by itself. An empty one stands for a message that was skipped.
        out.transmitted += match messages.peek() {
            Some(&(_, Value::Large(value), _)) if value.is_empty() => 0,
            Some(&(id, Value::Large(value), len)) => {
                out.transport.send_plain_large(topic(id), &value.slice(..len))
            }
            _ => out
                .transport
                .send_plain(messages.map(|(id, value, len)| (topic(id), &value.bytes()[..len]))),
        };
    }

    /// Has some peers served by topic from now on.
    pub(super) fn serve_by_topic(&mut self, peers: impl IntoIterator<Item = PeerIndex>) {
        let (caught_up, mut any_lacks) = (Pace::ByTopic(self.history.log.end()), false);
        for index in peers {
            self.table.peers.serve_by_topic(index);
            any_lacks |= self.table.peers[index].pace != caught_up;
        }
        if any_lacks {
            note_backlogs(&mut self.history, &mut self.table);
        }
    }

    /// Sends the peers that are not live as much as they have room for.
    pub(super) fn serve(&mut self, out: &mut Packer<impl Transport>) {
        if !self.blocks {
            let long_ago = out.clock.saturating_sub(IN_ORDER_FOR.as_nanos() as u64);
            self.serve_by_topic(self.paused_before(self.history.log.place_at(long_ago)));
        }
        for place in 0..self.table.peers.waiting.len() {
            let index = self.table.peers.waiting[place];
            if notices::send(index, &mut self.table, false, out) {
                self.by_topic.serve_small_backlog(index, &mut self.history, &mut self.table, out);
            }
        }
        self.replay(2, out);
        self.in_order.catch_up(&self.history.log, &mut self.table, out);
        self.by_topic.serve(&mut self.history, &mut self.table, out);
        self.replay(1, out);
        self.table.peers.resume_those_that_keep_up(self.history.log.end());
        out.finish();
    }

    /// Removes the log's oldest chunk, unless the policy keeps it. Of its messages from before `oldest`, the
    /// history keeps only those that it must.
    pub(super) fn evict(&mut self, oldest: Stamp, now: Instant) -> bool {
        let Some(end) = self.history.log.oldest().map(|chunk| chunk.end()) else { return false };
        let (paused, needs) = (self.paused_before(end), self.needs(now));
        let needed = match self.blocks && needs.any_before(end) {
            true => self.history.needed_of_oldest(|id| needs.of(id)),
            false => Needed::Nothing,
        };
        let (nodes, groups): (Vec<_>, Vec<_>) =
            paused.iter().partition(|&&index| self.table.peers[index].node.is_some());
        if needed == Needed::Much || (needed == Needed::Little && !nodes.is_empty()) {
            return false;
        }
        if self.blocks {
            // These nodes want nothing of the chunk.
            nodes.into_iter().for_each(|index| self.table.peers[index].pace = Pace::InOrder(end));
            self.serve_by_topic(groups);
        } else {
            self.serve_by_topic(paused);
        }
        if self.history.is_review_due() {
            self.review(oldest, now);
        }
        let needs = Needs {
            table: &self.table,
            members: &self.members,
            unlisted: &self.unlisted,
            claims: &self.claims,
            now,
        };
        let lacked_from = |id| needs.lacked_from(id);
        match needed {
            Needed::Nothing => self.history.evict(oldest, |_| Need::NONE, lacked_from),
            _ => self.history.evict(oldest, |id| needs.of(id), lacked_from),
        }
        true
    }

    /// Keeps the log of a full blocking history within one and a half times its size, while the bus adds to it. The messages
    /// that are still needed move to the spools.
    pub(super) fn make_way(&mut self, now: Instant) {
        let most = self.history.size() + self.history.size() / 2;
        while let Some(end) = self
            .history
            .log
            .oldest()
            .map(|chunk| chunk.end())
            .filter(|_| self.history.log.cost() > most)
        {
            self.has_made_way = true;
            self.serve_by_topic(self.paused_before(end));
            let Self { history, table, members, unlisted, claims, .. } = self;
            let needs = Needs { table, members, unlisted, claims, now };
            history.evict(0, |id| needs.of(id), |id| needs.lacked_from(id));
        }
    }

    /// Whether the messages that have made way still take so much room that the program must wait.
    pub(super) fn is_clogged(&mut self, now: Instant) -> bool {
        if self.has_made_way && self.next_unclogging.is_none_or(|next| now >= next) {
            self.next_unclogging = Some(now + UNCLOGGING_PERIOD);
            self.review(0, now);
            self.has_made_way = self.history.spooled_bytes() > self.history.size() / 2;
        }
        self.has_made_way
    }

    /// Sets the fair shares anew, and drops the spooled messages from before `oldest`.
    pub(super) fn review(&mut self, oldest: Stamp, now: Instant) {
        let needs = Needs {
            table: &self.table,
            members: &self.members,
            unlisted: &self.unlisted,
            claims: &self.claims,
            now,
        };
        let need = |id| if self.blocks { needs.of(id) } else { Need::NONE };
        let is_owed = needs.owed(self.history.middle());
        self.history.review(is_owed, need, |id| needs.lacked_from(id), oldest);
    }

    /// Forgets the topics that ended first while there are too many. Returns whether the policy allows that.
    pub(super) fn forget_surplus(&mut self, out: &mut Packer<impl Transport>) -> bool {
        while let Some(id) = self.table.topics.surplus() {
            if !self.forget(id, out) {
                return false;
            }
        }
        true
    }

    /// Forgets an ended topic, unless the policy keeps it. Its messages leave the log first.
    pub(super) fn forget(&mut self, id: TopicId, out: &mut Packer<impl Transport>) -> bool {
        let (topic, length) = (&self.table.topics[id], self.history.track(id).next);
        let (key, last_place) =
            (topic.key, topic.end().map_or(0, |end| end.place.saturating_sub(1)));
        if self.blocks && length > 0 && self.needs(out.now).of(id).covers(length - 1, last_place) {
            return false;
        }
        while self.history.track(id).logged > 0 {
            if self.history.log.oldest().is_none() {
                self.seal(out);
                self.history.log.turn();
            }
            if !self.evict(0, out.now) {
                return false;
            }
        }
        self.unlisted.forget(key, length);
        self.claims.forget(id, length);
        self.table.abandon(id, length);
        self.table.topics.forget(id, length > 0);
        self.history.reset(id, 0);
        true
    }

    /// Serves the replays in a part of each peer's room.
    fn replay(&mut self, divisor: usize, out: &mut Packer<impl Transport>) {
        for place in (0..self.table.peers.replaying.len()).rev() {
            let index = self.table.peers.replaying[place];
            replays::serve(index, divisor, &mut self.table, &mut self.history, out);
            if self.table.peers[index].replays.is_empty() {
                self.table.peers.replaying.swap_remove_index(place);
            }
        }
    }

    fn needs(&self, now: Instant) -> Needs<'_> {
        Needs {
            table: &self.table,
            members: &self.members,
            unlisted: &self.unlisted,
            claims: &self.claims,
            now,
        }
    }

    /// The peers that are still to get something from before a place in order.
    fn paused_before(&self, place: u64) -> Vec<PeerIndex> {
        let peers = &self.table.peers;
        peers.waiting.iter().copied().filter(|&index| unsent(&peers[index]) < place).collect()
    }
}
