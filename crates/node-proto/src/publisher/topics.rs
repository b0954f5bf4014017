//! The topics that a node publishes, and those that it has unregistered and still remembers.

use std::collections::VecDeque;
use std::time::Instant;

use compact_str::CompactString;
use fanwire_core::Error;
use slab::Slab;
use smallvec::SmallVec;

use super::log::{Place, Stamp};
use super::names::Names;
use super::peer::PeerIndex;
use crate::discovery::{Offer, Record};
use crate::encoding::{TopicId, TopicKey};
use crate::topic::{ENDED_OFFER_TIME, MAX_ENDED, MAX_NAMES, NameIndex, Quota};
use crate::{NodeId, TopicFilter, TopicOptions};

/// A topic remembers the plain subscribers behind this many gateways.
const MAX_GATEWAYS: usize = 256;

#[derive(Debug, Default)]
pub(super) struct Topics {
    slots: Slab<Topic>,
    /// Those that are registered.
    pub(super) names: Names,
    by_name: NameIndex<TopicKey>,
    /// The others, in the order of their ending, and how many of those are no longer offered.
    ended: VecDeque<TopicId>,
    withdrawn: usize,
    pub(super) registrations: u64,
    /// The topics that have had messages and are no longer offered are among so many registrations.
    pub(super) withdrawn_until: u64,
    quota: Quota,
    /// Of the topics with messages that have been forgotten, the last registration and the last
    /// end.
    pub(super) forgotten: Option<(u64, Stamp)>,
}

#[derive(Debug)]
pub(super) struct Topic {
    pub(super) key: TopicKey,
    pub(super) name: CompactString,
    pub(super) keep_last: u32,
    /// The peer that stands for its multicast group.
    pub(super) group: Option<PeerIndex>,
    pub(super) created: Stamp,
    /// In the order of their peers.
    pub(super) cursors: SmallVec<[Cursor; 1]>,
    pub(super) extras: Option<Box<Extras>>,
}

/// What most topics do without.
#[derive(Debug, Default)]
pub(super) struct Extras {
    pub(super) end: Option<End>,
    /// The number of plain subscribers behind some brokers' gateways.
    plain_counts: Vec<(NodeId, u32)>,
    /// A subscriber that may come back has been given up. Until then, the history favours this
    /// topic.
    pub(super) missed_until: Option<Instant>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct End {
    pub(super) stamp: Stamp,
    /// Its messages are all before this.
    pub(super) place: Place,
    offered_until: Option<Instant>,
}

/// One peer's progress in one topic.
#[derive(Debug, Clone, Copy)]
pub(super) struct Cursor {
    pub(super) peer: PeerIndex,
    pub(super) stage: Stage,
    /// The topic is among its peer's turns.
    pub(super) has_turn: bool,
    /// The peer does not know that the next message has this number.
    pub(super) has_jumped: bool,
    /// The next message to send, and the bytes of it that have been sent. While a node is
    /// [current](Stage::Current), this is not kept up to date.
    pub(super) next: u64,
    pub(super) offset: u32,
    /// A group brings the peer the messages from here on. With [`u64::MAX`], none does.
    pub(super) until: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// The topic is as far as its peer's [pace](super::peer::Pace) says.
    Current,
    /// Messages or the topic's end wait for a turn.
    Behind,
    /// A group brings all that follows.
    OnGroup,
    /// The topic has ended while it was on a group, and the peer has been asked where it is.
    Recalled,
    /// The end has been sent, and has not been confirmed.
    Ended,
}

impl Stage {
    /// Whether it counts as one of its peer's backlog.
    pub(super) fn is_backlog(self) -> bool {
        matches!(self, Self::Behind | Self::Recalled)
    }
}

impl Topics {
    #[inline]
    pub(super) fn id(&self, name: &str) -> Option<TopicId> {
        self.names.get(name)
    }

    pub(super) fn find(&self, name: &str) -> Result<TopicId, Error> {
        self.id(name)
            .ok_or_else(|| Error::NotRegistered(name[..name.floor_char_boundary(300)].into()))
    }

    pub(super) fn get(&self, id: TopicId) -> Option<&Topic> {
        self.slots.get(id as usize)
    }

    /// The topic of this registration, unless it has been forgotten.
    #[inline]
    pub(super) fn with_key(&self, key: TopicKey) -> Option<&Topic> {
        self.slots.get(key.id() as usize).filter(|topic| topic.key == key)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Topic> {
        self.slots.iter().map(|(_, topic)| topic)
    }

    /// In the order of their names, and for one name in that of their registration.
    pub(super) fn matching<'a>(&'a self, filter: &'a TopicFilter) -> impl Iterator<Item = TopicId> {
        self.by_name.matching(filter).map(TopicKey::id)
    }

    pub(super) fn add(
        &mut self,
        name: &str,
        options: &TopicOptions,
        created: Stamp,
    ) -> Result<TopicId, Error> {
        self.quota.take(weight(name, options))?;
        let id = self.slots.vacant_key() as TopicId;
        let key = TopicKey::new(self.registrations, id);
        self.registrations += 1;
        self.names.insert(name, key);
        self.by_name.insert(name, key);
        let (name, keep_last, cursors) = (name.into(), options.keep_last, SmallVec::new());
        self.slots.insert(Topic {
            key,
            name,
            keep_last,
            group: None,
            created,
            cursors,
            extras: None,
        });
        Ok(id)
    }

    /// Unregisters a topic that was registered with these `options`. One that has had messages is
    /// still offered.
    pub(super) fn end(
        &mut self,
        id: TopicId,
        options: &TopicOptions,
        (stamp, place): (Stamp, Place),
        offered_from: Option<Instant>,
    ) {
        let topic = &mut self.slots[id as usize];
        self.names.remove(id);
        self.quota.give_back(weight(&topic.name, options));
        topic.keep_last = 0;
        topic.extras.get_or_insert_default().end = Some(End {
            stamp,
            place,
            offered_until: offered_from.map(|now| now + ENDED_OFFER_TIME),
        });
        self.ended.push_back(id);
    }

    /// The topic that ended first, if too many have.
    pub(super) fn surplus(&self) -> Option<TopicId> {
        self.ended.front().copied().filter(|_| self.ended.len() > MAX_ENDED)
    }

    /// Forgets the topic that ended first or last. It must have no cursors.
    pub(super) fn forget(&mut self, id: TopicId, had_messages: bool) {
        if self.ended.pop_back_if(|last| *last == id).is_none() {
            self.ended.pop_front();
            self.withdrawn = self.withdrawn.saturating_sub(1);
        }
        let topic = self.slots.remove(id as usize);
        self.by_name.remove(&topic.name, topic.key);
        if let Some(end) = topic.end().filter(|_| had_messages) {
            let registration =
                self.forgotten.map_or(0, |(last, _)| last).max(topic.key.registration());
            self.forgotten = Some((registration, end.stamp));
            self.withdrawn_until = self.withdrawn_until.max(registration + 1);
        }
    }

    /// Stops offering the ended topics whose time is over, unless they are `awaited`. Returns
    /// whether there were any.
    pub(super) fn withdraw(&mut self, now: Instant, is_awaited: impl Fn(&Topic) -> bool) -> bool {
        let mut any = false;
        for &id in self.ended.range(self.withdrawn.min(self.ended.len())..) {
            let topic = &mut self.slots[id as usize];
            let is_over = topic.end().and_then(|end| end.offered_until).is_some_and(|it| it <= now);
            if is_over && !is_awaited(topic) {
                if let Some(end) = topic.extras.as_mut().and_then(|extras| extras.end.as_mut()) {
                    end.offered_until = None;
                }
                self.withdrawn_until = self.withdrawn_until.max(topic.key.registration() + 1);
                any = true;
            }
        }
        while self.ended.get(self.withdrawn).is_some_and(|&id| !self[id].is_offered()) {
            self.withdrawn += 1;
        }
        any
    }

    /// The part of the node's record that is about its topics.
    pub(super) fn record(&self, group: impl Fn(PeerIndex) -> CompactString) -> Record {
        let (mut published, mut ended) = (Vec::with_capacity(self.names.len()), Vec::new());
        let (mut withdrawn, mut room) = (self.withdrawn_until, MAX_NAMES);
        for topic in self.by_name.iter().map(|key| &self[key.id()]) {
            let Topic { name, keep_last, .. } = topic;
            if topic.end().is_none() {
                let group = topic.group.map(&group).unwrap_or_default();
                published.push(Offer { topic: name.clone(), keep_last: *keep_last, group });
            } else if topic.is_offered() && ended.last() != Some(name) {
                match room.checked_sub(name.len()) {
                    Some(left) => {
                        room = left;
                        ended.push(name.clone());
                    }
                    None => withdrawn = withdrawn.max(topic.key.registration() + 1),
                }
            }
        }
        let registrations = self.registrations;
        Record { published, ended, registrations, withdrawn, ..Record::default() }
    }
}

impl std::ops::Index<TopicId> for Topics {
    type Output = Topic;

    #[inline]
    fn index(&self, id: TopicId) -> &Topic {
        &self.slots[id as usize]
    }
}

impl std::ops::IndexMut<TopicId> for Topics {
    #[inline]
    fn index_mut(&mut self, id: TopicId) -> &mut Topic {
        &mut self.slots[id as usize]
    }
}

impl Topic {
    #[inline]
    pub(super) fn end(&self) -> Option<End> {
        self.extras.as_ref()?.end
    }

    /// Whether the node's record names it.
    pub(super) fn is_offered(&self) -> bool {
        self.end().is_none_or(|end| end.offered_until.is_some())
    }

    /// Offers an ended topic for its whole time again, since only now can its subscribers hear of
    /// it.
    pub(super) fn renew_offer(&mut self, now: Instant) {
        if let Some(End { offered_until: Some(until), .. }) =
            self.extras.as_mut().and_then(|it| it.end.as_mut())
        {
            *until = now + ENDED_OFFER_TIME;
        }
    }

    /// Returns how many plain subscribers a node stands for, or `None` if it is not a broker's
    /// gateway.
    pub(super) fn plain_count(&self, node: NodeId) -> Option<u32> {
        let counts = &self.extras.as_ref()?.plain_counts;
        counts.iter().find(|&&(gateway, _)| gateway == node).map(|&(_, count)| count)
    }

    pub(super) fn set_plain_count(&mut self, gateway: NodeId, count: u32) {
        let counts = &mut self.extras.get_or_insert_default().plain_counts;
        counts.retain(|&(other, _)| other != gateway);
        counts.insert(0, (gateway, count));
        counts.truncate(MAX_GATEWAYS);
    }

    #[inline]
    pub(super) fn cursor(&self, peer: PeerIndex) -> Option<&Cursor> {
        self.search(peer).ok().map(|place| &self.cursors[place])
    }

    #[inline]
    pub(super) fn cursor_mut(&mut self, peer: PeerIndex) -> Option<&mut Cursor> {
        self.search(peer).ok().map(|place| &mut self.cursors[place])
    }

    #[inline]
    pub(super) fn search(&self, peer: PeerIndex) -> Result<usize, usize> {
        self.cursors.binary_search_by_key(&peer, |cursor| cursor.peer)
    }
}

/// The bytes that count towards the limit on a node's topics.
fn weight(name: &str, options: &TopicOptions) -> usize {
    name.len() + options.group.as_deref().map_or(0, |group| group.as_ref().len())
}
