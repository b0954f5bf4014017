//! The subscription table has the topics, the peers, and how far each peer has got in each of its
//! topics.

use compact_str::CompactString;
use fanwire_core::Endpoint;
use indexmap::IndexSet;
use slab::Slab;
use smallvec::SmallVec;

use super::history::History;
use super::log::Place;
use super::peer::{FilterStart, Group, Listening, Opening, Pace, Peer, PeerIndex, Route};
use super::subscriber_sets::SubscriberSets;
use super::topics::{Cursor, Stage, Topics};
use crate::delivery::Loss;
use crate::encoding::TopicId;
use crate::protocol::request::Want;
use crate::topic::FilterMap;
use crate::{TopicFilter, TopicOptions};

#[derive(Debug)]
pub(super) struct Table {
    pub(super) topics: Topics,
    pub(super) peers: Peers,
    pub(super) subscriber_sets: SubscriberSets,
    /// The peers that have each filter.
    wanted: FilterMap<SmallVec<[PeerIndex; 4]>>,
    /// The peers that stand for groups.
    pub(super) groups: Vec<PeerIndex>,
    groups_ever: u32,
}

/// All peers. Only those that need work are listed separately, so a peer that keeps up costs
/// nothing while its topics are quiet.
#[derive(Debug, Default)]
pub(super) struct Peers {
    slab: Slab<Peer>,
    /// The peers that are not [live](Pace::Live).
    pub(super) waiting: IndexSet<PeerIndex, foldhash::fast::RandomState>,
    /// The peers that have asked for replays and not had them all.
    pub(super) replaying: IndexSet<PeerIndex, foldhash::fast::RandomState>,
    /// The live peers have been sent all before this place.
    pub(super) live_end: Place,
}

impl Peers {
    pub(super) fn add(&mut self, peer: Peer) -> PeerIndex {
        let index = self.slab.insert(peer) as PeerIndex;
        self.waiting.insert(index);
        index
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (PeerIndex, &Peer)> {
        self.slab.iter().map(|(index, peer)| (index as PeerIndex, peer))
    }

    /// Returns a number that is above every peer's index.
    pub(super) fn bound(&self) -> usize {
        self.slab.capacity()
    }

    /// Stops sending a live peer new messages as they come.
    pub(super) fn pause(&mut self, index: PeerIndex) {
        if self[index].pace == Pace::Live {
            self[index].pace = Pace::InOrder(self.live_end);
            self.waiting.insert(index);
        }
    }

    /// Makes each connected node live that has been sent all before `end`.
    pub(super) fn resume_those_that_keep_up(&mut self, end: Place) {
        self.waiting.retain(|&index| {
            let peer = &mut self.slab[index as usize];
            let (Pace::InOrder(place) | Pace::ByTopic(place)) = peer.pace else { return false };
            if !matches!(peer.route, Route::Away { .. }) && peer.backlog.topics == 0 {
                // A group is never live, because its room must be checked before each batch.
                let keeps_up = peer.node.is_some() && place >= end && peer.notices.is_empty();
                peer.pace = if keeps_up { Pace::Live } else { Pace::InOrder(place) };
            }
            peer.pace != Pace::Live
        });
    }

    /// Switches a peer to being served by topic. The caller must then note what the peer lacks.
    pub(super) fn serve_by_topic(&mut self, index: PeerIndex) {
        self.pause(index);
        if let Pace::InOrder(place) = self[index].pace {
            self[index].pace = Pace::ByTopic(place);
        }
    }
}

impl std::ops::Index<PeerIndex> for Peers {
    type Output = Peer;

    #[inline]
    fn index(&self, index: PeerIndex) -> &Peer {
        &self.slab[index as usize]
    }
}

impl std::ops::IndexMut<PeerIndex> for Peers {
    #[inline]
    fn index_mut(&mut self, index: PeerIndex) -> &mut Peer {
        &mut self.slab[index as usize]
    }
}

impl Table {
    pub(super) fn new() -> Self {
        Self {
            topics: Default::default(),
            peers: Default::default(),
            subscriber_sets: SubscriberSets::new(),
            wanted: Default::default(),
            groups: Default::default(),
            groups_ever: 0,
        }
    }

    pub(super) fn add_filter(&mut self, index: PeerIndex, filter: TopicFilter, start: FilterStart) {
        if self.peers[index].filters.get_mut(&filter).is_none() {
            self.wanted.entry(&filter).push(index);
        }
        self.peers[index].filters.insert(filter, start);
    }

    /// Removes a filter, and closes the topics that the peer then no longer wants.
    pub(super) fn remove_filter(&mut self, index: PeerIndex, filter: &TopicFilter) {
        let filters = &mut self.peers[index].filters;
        let Some(peers) = filters.remove(filter).and_then(|_| self.wanted.get_mut(filter)) else {
            return;
        };
        peers.retain(|other| *other != index);
        if peers.is_empty() {
            self.wanted.remove(filter);
        }
        let unwanted =
            self.topics.matching(filter).filter(|&id| !filters.matches(&self.topics[id].name));
        for id in Vec::from_iter(unwanted) {
            self.close(index, id);
        }
    }

    /// Opens a new topic for all peers that want it.
    pub(super) fn open_for_all(&mut self, id: TopicId, history: &History) {
        let mut peers =
            Vec::from_iter(self.wanted.matching(&self.topics[id].name).flatten().copied());
        peers.sort_unstable();
        peers.dedup();
        for index in peers {
            self.open(index, id, Opening::default(), history);
        }
    }

    pub(super) fn options(&self, id: TopicId) -> TopicOptions {
        let topic = &self.topics[id];
        let group = topic.group.and_then(|group| self.peers[group].group());
        TopicOptions {
            keep_last: topic.keep_last,
            group: group.map(|group| group.endpoint.clone().into()),
        }
    }

    pub(super) fn group_name(&self, group: PeerIndex) -> CompactString {
        self.peers[group].group().map(|group| group.endpoint.as_ref().into()).unwrap_or_default()
    }

    pub(super) fn find_group(&self, endpoint: &Endpoint) -> Option<PeerIndex> {
        let is_at = |&index: &PeerIndex| {
            self.peers[index].group().is_some_and(|group| group.endpoint == *endpoint)
        };
        self.groups.iter().copied().find(is_at)
    }

    /// Puts a new topic on a group.
    pub(super) fn join_group(&mut self, id: TopicId, endpoint: &Endpoint, largest: usize) {
        let index = self.find_group(endpoint).unwrap_or_else(|| {
            self.groups_ever += 1;
            let route = Route::Group(Box::new(Group::new(endpoint.clone(), self.groups_ever)));
            let index = self.peers.add(Peer::new(None, route, largest, self.peers.live_end));
            self.groups.push(index);
            index
        });
        if let Route::Group(group) = &mut self.peers[index].route {
            group.topics += 1;
        }
        self.topics[id].group = Some(index);
    }

    /// Takes a topic off its group. Returns the group's endpoint if that was its last.
    pub(super) fn leave_group(&mut self, id: TopicId) -> Option<Endpoint> {
        let index = self.topics[id].group.take()?;
        self.close(index, id);
        let Route::Group(group) = &mut self.peers[index].route else { return None };
        group.topics -= 1;
        if group.topics > 0 {
            return None;
        }
        let endpoint = group.endpoint.clone();
        let number = group.number;
        self.groups.retain(|&other| other != index);
        self.remove_peer(index);
        for (_, peer) in self.peers.slab.iter_mut() {
            peer.groups.retain(|listening| listening.group != number);
        }
        Some(endpoint)
    }

    /// Whether a peer can lack only messages of its open topics. That is not so while a notice
    /// about forgotten topics may still be on its way.
    pub(super) fn knows_all_owed(&self, index: PeerIndex) -> bool {
        let peer = &self.peers[index];
        self.topics.forgotten.is_none() || (peer.notices.is_empty() && peer.window.is_confirmed())
    }

    /// Returns the topics in which a peer has cursors, in the order of their registration.
    pub(super) fn topics_of(&self, index: PeerIndex) -> Vec<TopicId> {
        let mut ids = Vec::new();
        for (filter, _) in self.peers[index].filters.iter() {
            ids.extend(
                self.topics.matching(&filter).filter(|&id| self.topics[id].cursor(index).is_some()),
            );
        }
        ids.sort_unstable_by_key(|&id| self.topics[id].key);
        ids.dedup();
        ids
    }

    pub(super) fn remove_peer(&mut self, index: PeerIndex) -> Peer {
        let filters = Vec::from_iter(self.peers[index].filters.iter().map(|(filter, _)| filter));
        for filter in filters.iter() {
            self.remove_filter(index, filter);
        }
        self.peers.waiting.swap_remove(&index);
        self.peers.replaying.swap_remove(&index);
        self.peers.slab.remove(index as usize)
    }

    /// Starts sending a topic to a node. The node must be served by topic if the topic has ended,
    /// or starts before its next message. The topic's group must be served by topic if the topic
    /// has had messages.
    pub(super) fn open(
        &mut self,
        index: PeerIndex,
        id: TopicId,
        opening: Opening,
        history: &History,
    ) {
        let topic = &self.topics[id];
        let key = topic.key;
        let group = topic.group;
        let has_ended = topic.end().is_some();
        self.peers.pause(index);
        let peer = &mut self.peers[index];
        peer.notices.opens.insert(key, opening);
        peer.notices.sync = true;
        if has_ended {
            peer.backlog.ended_by_name.entry(topic.name.clone()).or_default().push_back(key);
        }
        self.add_cursor(index, id, history.track(id).next);
        if has_ended || opening.start < history.track(id).next {
            self.fall_behind(index, id, opening.start);
        }
        // A group is sent only the topics that somebody wants.
        if let Some(group) = group {
            self.add_cursor(group, id, history.track(id).next);
        }
    }

    /// Stops sending a topic to a peer, without telling the peer.
    pub(super) fn close(&mut self, index: PeerIndex, id: TopicId) {
        let topic = &mut self.topics[id];
        let Ok(place) = topic.search(index) else { return };
        let cursor = topic.cursors.remove(place);
        let peer = &mut self.peers[index];
        peer.backlog.topics -= usize::from(cursor.stage.is_backlog());
        peer.backlog.end_value(id);
        peer.notices.opens.remove(&topic.key);
        self.subscriber_sets.remove(id, index);
        if let Some(group) = topic.group.filter(|_| topic.cursors.len() == 1) {
            self.close(group, id);
        }
        self.release_next_registration(index, id);
        // A peer that has no room takes no turns, so the turns of its closed topics would otherwise
        // pile up.
        let topics = &self.topics;
        let backlog = &mut self.peers[index].backlog;
        if backlog.turns.len() > 2 * backlog.topics + 1024 {
            let mut seen = foldhash::HashSet::default();
            backlog.turns.retain(|&key| {
                topics.with_key(key).is_some_and(|topic| topic.cursor(index).is_some())
                    && seen.insert(key)
            });
        }
    }

    /// Notes that a peer lacks a topic's messages from `next` on, unless it is known to lack
    /// earlier ones. The peer must be served by topic.
    #[inline]
    pub(super) fn fall_behind(&mut self, index: PeerIndex, id: TopicId, next: u64) {
        if let Some(cursor) =
            self.topics[id].cursor_mut(index).filter(|cursor| cursor.stage == Stage::Current)
        {
            cursor.next = next;
            self.set_stage(index, id, Stage::Behind);
        }
    }

    #[inline]
    pub(super) fn set_stage(&mut self, index: PeerIndex, id: TopicId, stage: Stage) {
        let topic = &mut self.topics[id];
        let backlog = &mut self.peers[index].backlog;
        let key = topic.key;
        let Some(cursor) = topic.cursor_mut(index) else { return };
        backlog.topics += usize::from(stage.is_backlog());
        backlog.topics -= usize::from(cursor.stage.is_backlog());
        cursor.stage = stage;
        if stage == Stage::Behind && !std::mem::replace(&mut cursor.has_turn, true) {
            backlog.turns.add(key);
        }
    }

    /// Schedules the end of a topic for all its peers, which must be served by topic.
    pub(super) fn end(&mut self, id: TopicId, length: u64) {
        let key = self.topics[id].key;
        let name = self.topics[id].name.clone();
        for place in 0..self.topics[id].cursors.len() {
            let cursor = &mut self.topics[id].cursors[place];
            let index = cursor.peer;
            let peer = &mut self.peers[cursor.peer];
            peer.backlog.ended_by_name.entry(name.clone()).or_default().push_back(key);
            cursor.until = u64::MAX;
            if cursor.stage == Stage::OnGroup {
                peer.notices.recalls.push(key);
                self.set_stage(index, id, Stage::Recalled);
            }
            self.fall_behind(index, id, length);
        }
    }

    /// Notes that a topic's end has been sent to a peer.
    pub(super) fn finish(&mut self, index: PeerIndex, id: TopicId) {
        self.set_stage(index, id, Stage::Ended);
        let peer = &mut self.peers[index];
        peer.ending.push_back((peer.window.sent(), self.topics[id].key));
        self.release_next_registration(index, id);
    }

    /// Closes the topics whose ends a peer has confirmed.
    pub(super) fn confirm_ends(&mut self, index: PeerIndex) {
        let received = self.peers[index].window.received();
        while let Some((_, key)) =
            self.peers[index].ending.pop_front_if(|(sent, _)| *sent <= received)
        {
            let cursor = self.topics.with_key(key).and_then(|topic| topic.cursor(index));
            if cursor.is_some_and(|cursor| cursor.stage == Stage::Ended) {
                self.close(index, key.id());
            }
        }
    }

    /// Gives up sending an ended topic. Each peer that has not had all of it gets a gap.
    pub(super) fn abandon(&mut self, id: TopicId, length: u64) {
        let key = self.topics[id].key;
        while let Some(&Cursor { peer: index, stage, next, .. }) = self.topics[id].cursors.last() {
            let peer = &mut self.peers[index];
            if let Some(opening) = peer.notices.opens.get(&key) {
                peer.notices
                    .loss
                    .add(Loss { is_open: opening.is_late, ..Loss::exactly(length - next) });
            } else if stage != Stage::Ended {
                peer.notices.ends.push_back((key, Some(length)));
            }
            peer.skipped += if stage == Stage::Behind { length - next } else { 0 };
            self.close(index, id);
        }
    }

    /// Applies a subscriber's `Want`, which says what part of a topic the connection must carry.
    /// The subscriber must be served by topic.
    pub(super) fn want(&mut self, index: PeerIndex, want: Want, history: &History) {
        let (key, from) = want.from;
        let Some(topic) = self.topics.with_key(key) else { return };
        let id = key.id();
        let length = history.track(key.id()).next;
        let has_ended = topic.end().is_some();
        let group =
            topic.group.and_then(|group| self.peers[group].group()).map(|group| group.number);
        let peer = &mut self.peers[index];
        let is_open = |cursor: &&mut Cursor| {
            cursor.stage != Stage::Ended && !peer.notices.opens.contains_key(&key)
        };
        let Some(cursor) = self.topics[id].cursor_mut(index).filter(is_open) else { return };
        if cursor.stage == Stage::Current {
            cursor.next = length;
        }
        if cursor.next < from.min(length) {
            cursor.next = from.min(length);
            cursor.offset = 0;
            cursor.has_jumped = true;
            peer.backlog.end_value(id);
        }
        cursor.until =
            want.until.filter(|_| group.is_some()).map_or(u64::MAX, |until| until.min(length));
        let stage = if cursor.next >= cursor.until && cursor.offset == 0 {
            Stage::OnGroup
        } else if cursor.next < length || cursor.has_jumped || has_ended {
            Stage::Behind
        } else {
            Stage::Current
        };
        if cursor.until == u64::MAX {
            self.subscriber_sets.insert(id, index);
        } else {
            self.subscriber_sets.remove(id, index);
        }
        if let Some(group) =
            group.filter(|&group| peer.groups.iter().all(|listening| listening.group != group))
        {
            peer.groups.push(Listening { group, confirmed: 0, marked: 0 });
        }
        self.set_stage(index, id, stage);
    }

    fn add_cursor(&mut self, peer: PeerIndex, id: TopicId, next: u64) {
        let topic = &mut self.topics[id];
        let Err(place) = topic.search(peer) else { return };
        let stage = Stage::Current;
        let until = u64::MAX;
        let cursor =
            Cursor { peer, stage, has_turn: false, has_jumped: false, next, offset: 0, until };
        topic.cursors.insert(place, cursor);
        self.subscriber_sets.insert(id, peer);
    }

    /// Lets the next registration of a topic's name be sent to a peer that needs no more of this
    /// one.
    fn release_next_registration(&mut self, index: PeerIndex, id: TopicId) {
        let topic = &self.topics[id];
        let ended_by_name = &mut self.peers[index].backlog.ended_by_name;
        let Some(earlier) = ended_by_name.get_mut(&topic.name) else { return };
        let Ok(place) = earlier.binary_search(&topic.key) else { return };
        earlier.remove(place);
        let next = earlier.front().map(|key| key.id()).or_else(|| self.topics.id(&topic.name));
        if earlier.is_empty() {
            ended_by_name.remove(&topic.name);
        }
        let waits = |&next: &TopicId| {
            self.topics[next].cursor(index).is_some_and(|cursor| cursor.stage == Stage::Behind)
        };
        if let Some(next) = next.filter(waits) {
            self.set_stage(index, next, Stage::Behind);
        }
    }
}
