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
use crate::topic::{ENDED_OFFER_TIME, MAX_ENDED, MAX_NAMES, NameIndex, Quota, TopicSummary};
use crate::{NodeId, TopicFilter, TopicOptions};

/// A topic remembers the plain subscribers behind this many gateways.
const MAX_GATEWAYS: usize = 256;

#[derive(Debug, Default)]
pub(super) struct Topics {
    slab: Slab<Topic>,
    /// The names of the topics that are registered.
    pub(super) names: Names,
    by_name: NameIndex<TopicKey>,
    /// The unregistered topics, in the order of their ending.
    ended: VecDeque<TopicId>,
    /// How many topics at the front of `ended` are no longer offered.
    withdrawn: usize,
    pub(super) registrations: u64,
    /// Every topic that has had messages and is no longer offered has a registration number below
    /// this.
    pub(super) withdrawn_until: u64,
    /// A summary of those topics' names.
    former: TopicSummary,
    quota: Quota,
    /// The highest registration number and the latest end among the forgotten topics that had
    /// messages.
    pub(super) forgotten: Option<(u64, Stamp)>,
    /// When messages of unknown topics were last lost before they reached this publisher.
    pub(super) unknown_loss: Option<Stamp>,
}

#[derive(Debug)]
pub(super) struct Topic {
    pub(super) key: TopicKey,
    pub(super) name: CompactString,
    pub(super) keep_last: u32,
    /// The peer that stands for the topic's multicast group.
    pub(super) group: Option<PeerIndex>,
    pub(super) created: Stamp,
    /// The cursors, sorted by peer.
    pub(super) cursors: SmallVec<[Cursor; 1]>,
    pub(super) extras: Option<Box<Extras>>,
}

/// The fields that most topics do not need. They are boxed to keep a topic small.
#[derive(Debug, Default)]
pub(super) struct Extras {
    pub(super) end: Option<End>,
    /// Brokers' gateways, each with the number of plain subscribers behind it.
    plain_counts: Vec<(NodeId, u32)>,
    /// Until this time the history favours the topic, because a subscriber has been given up and
    /// may come back.
    pub(super) missed_until: Option<Instant>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct End {
    pub(super) stamp: Stamp,
    /// All of the topic's messages are before this place.
    pub(super) place: Place,
    offered_until: Option<Instant>,
}

/// One peer's progress in one topic.
#[derive(Debug, Clone, Copy)]
pub(super) struct Cursor {
    pub(super) peer: PeerIndex,
    pub(super) stage: Stage,
    /// The topic is in the list of its peer's turns.
    pub(super) has_turn: bool,
    /// The cursor has skipped ahead, and the peer must be told the new position.
    pub(super) has_jumped: bool,
    /// The number of the next message to send. It is not kept up to date while a node is
    /// [current](Stage::Current).
    pub(super) next: u64,
    /// The bytes of that message that have been sent.
    pub(super) offset: u32,
    /// A group brings the peer the messages from this number on. It is [`u64::MAX`] if no group
    /// does.
    pub(super) until: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// The topic has been sent as far as its peer's [pace](super::peer::Pace) says.
    Current,
    /// Messages, or the topic's end, are waiting for a turn.
    Behind,
    /// A group brings all further messages.
    OnGroup,
    /// The topic has ended while it was on a group, and the peer has been asked where it is.
    Recalled,
    /// The end has been sent, and has not been confirmed.
    Ended,
}

impl Stage {
    /// Whether a topic in this stage counts towards its peer's backlog.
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
        self.slab.get(id as usize)
    }

    /// Returns the topic of this registration, unless it has been forgotten.
    #[inline]
    pub(super) fn with_key(&self, key: TopicKey) -> Option<&Topic> {
        self.slab.get(key.id() as usize).filter(|topic| topic.key == key)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Topic> {
        self.slab.iter().map(|(_, topic)| topic)
    }

    /// Returns the topics that a filter matches, sorted by name and then by registration.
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
        let id = self.slab.vacant_key() as TopicId;
        let key = TopicKey::new(self.registrations, id);
        self.registrations += 1;
        self.names.insert(name, key);
        self.by_name.insert(name, key);
        let name = name.into();
        let keep_last = options.keep_last;
        let cursors = SmallVec::new();
        self.slab.insert(Topic {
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

    /// Unregisters a topic that was registered with these `options`. A topic that has had messages
    /// is still offered for a while, from the time `offered_from`.
    pub(super) fn end(
        &mut self,
        id: TopicId,
        options: &TopicOptions,
        (stamp, place): (Stamp, Place),
        offered_from: Option<Instant>,
    ) {
        let topic = &mut self.slab[id as usize];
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

    /// Returns the topic that ended first, if too many ended topics are remembered.
    pub(super) fn surplus(&self) -> Option<TopicId> {
        self.ended.front().copied().filter(|_| self.ended.len() > MAX_ENDED)
    }

    /// Forgets a topic, which must be the first or the last that ended, and must have no cursors.
    pub(super) fn forget(&mut self, id: TopicId, had_messages: bool) {
        if self.ended.pop_back_if(|last| *last == id).is_none() {
            self.ended.pop_front();
            self.withdrawn = self.withdrawn.saturating_sub(1);
        }
        let topic = self.slab.remove(id as usize);
        self.by_name.remove(&topic.name, topic.key);
        if let Some(end) =
            topic.end().filter(|_| had_messages && !crate::topic::is_reserved(&topic.name))
        {
            let registration =
                self.forgotten.map_or(0, |(last, _)| last).max(topic.key.registration());
            self.forgotten = Some((registration, end.stamp));
            self.withdrawn_until = self.withdrawn_until.max(registration + 1);
            self.former.add(&topic.name);
        }
    }

    /// Stops offering the ended topics whose time is over, unless a subscriber still waits for
    /// them. Returns whether there were any.
    pub(super) fn withdraw(&mut self, now: Instant, is_awaited: impl Fn(&Topic) -> bool) -> bool {
        let mut any = false;
        for &id in self.ended.range(self.withdrawn.min(self.ended.len())..) {
            let topic = &mut self.slab[id as usize];
            let is_over =
                topic.end().and_then(|end| end.offered_until).is_some_and(|until| until <= now);
            if is_over && !is_awaited(topic) {
                if let Some(end) = topic.extras.as_mut().and_then(|extras| extras.end.as_mut()) {
                    end.offered_until = None;
                }
                // Whoever needs a reserved topic's messages asks for them again.
                if !crate::topic::is_reserved(&topic.name) {
                    self.withdrawn_until = self.withdrawn_until.max(topic.key.registration() + 1);
                    self.former.add(&topic.name);
                }
                any = true;
            }
        }
        while self.ended.get(self.withdrawn).is_some_and(|&id| !self[id].is_offered()) {
            self.withdrawn += 1;
        }
        any
    }

    /// Returns the part of the node's record that is about its topics.
    pub(super) fn record(&self, group: impl Fn(PeerIndex) -> CompactString) -> Record {
        let mut published = Vec::with_capacity(self.names.len());
        let mut ended = Vec::new();
        let mut withdrawn = self.withdrawn_until;
        let mut former = self.former.clone();
        let mut room = MAX_NAMES;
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
                    None if crate::topic::is_reserved(name) => {}
                    None => {
                        withdrawn = withdrawn.max(topic.key.registration() + 1);
                        former.add(name);
                    }
                }
            }
        }
        let registrations = self.registrations;
        Record { published, ended, registrations, withdrawn, former: former.0, ..Record::default() }
    }
}

impl std::ops::Index<TopicId> for Topics {
    type Output = Topic;

    #[inline]
    fn index(&self, id: TopicId) -> &Topic {
        &self.slab[id as usize]
    }
}

impl std::ops::IndexMut<TopicId> for Topics {
    #[inline]
    fn index_mut(&mut self, id: TopicId) -> &mut Topic {
        &mut self.slab[id as usize]
    }
}

impl Topic {
    #[inline]
    pub(super) fn end(&self) -> Option<End> {
        self.extras.as_ref()?.end
    }

    /// Whether the node's record names this topic.
    pub(super) fn is_offered(&self) -> bool {
        self.end().is_none_or(|end| end.offered_until.is_some())
    }

    /// Restarts the time for which an ended topic is offered, because its subscribers can only now
    /// hear of it.
    pub(super) fn renew_offer(&mut self, now: Instant) {
        if let Some(End { offered_until: Some(until), .. }) =
            self.extras.as_mut().and_then(|extras| extras.end.as_mut())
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

/// Returns the bytes that a topic counts towards the limit on a node's topics.
fn weight(name: &str, options: &TopicOptions) -> usize {
    name.len() + options.group.as_deref().map_or(0, |group| group.as_ref().len())
}
