//! The subscription table: the topics, the peers, and how far each peer is in each of its topics.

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

/// Those that keep up cost nothing while none of their topics is published, since only the others
/// are listed.
#[derive(Debug, Default)]
pub(super) struct Peers {
    slots: Slab<Peer>,
    /// All that are not [live](Pace::Live).
    pub(super) waiting: IndexSet<PeerIndex, foldhash::fast::RandomState>,
    /// All that have asked for replays and not had them all.
    pub(super) replaying: IndexSet<PeerIndex, foldhash::fast::RandomState>,
    /// The live ones have been sent all before this.
    pub(super) live_end: Place,
}

impl Peers {
    pub(super) fn add(&mut self, peer: Peer) -> PeerIndex {
        let index = self.slots.insert(peer) as PeerIndex;
        self.waiting.insert(index);
        index
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (PeerIndex, &Peer)> {
        self.slots.iter().map(|(index, peer)| (index as PeerIndex, peer))
    }

    /// Every peer's index is below this.
    pub(super) fn bound(&self) -> usize {
        self.slots.capacity()
    }

    /// Stops sending a live peer new messages as they come.
    pub(super) fn pause(&mut self, index: PeerIndex) {
        if self[index].pace == Pace::Live {
            self[index].pace = Pace::InOrder(self.live_end);
            self.waiting.insert(index);
        }
    }

    /// Makes the connected nodes live that lack nothing before `end`.
    pub(super) fn resume_those_that_keep_up(&mut self, end: Place) {
        self.waiting.retain(|&index| {
            let peer = &mut self.slots[index as usize];
            let (Pace::InOrder(place) | Pace::ByTopic(place)) = peer.pace else { return false };
            if !matches!(peer.route, Route::Away { .. }) && peer.backlog.topics == 0 {
                // A group's room has to be asked for each time.
                let keeps_up = peer.node.is_some() && place >= end && peer.notices.is_empty();
                peer.pace = if keeps_up { Pace::Live } else { Pace::InOrder(place) };
            }
            peer.pace != Pace::Live
        });
    }

    /// Has a peer served by topic. What it lacks has to be noted next.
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
        &self.slots[index as usize]
    }
}

impl std::ops::IndexMut<PeerIndex> for Peers {
    #[inline]
    fn index_mut(&mut self, index: PeerIndex) -> &mut Peer {
        &mut self.slots[index as usize]
    }
}

impl Table {
    pub(super) fn new() -> Self {
        let (topics, peers, wanted, groups) = Default::default();
        Self {
            topics,
            peers,
            subscriber_sets: SubscriberSets::new(),
            wanted,
            groups,
            groups_ever: 0,
        }
    }

    pub(super) fn add_filter(&mut self, index: PeerIndex, filter: TopicFilter, start: FilterStart) {
        if self.peers[index].filters.get_mut(&filter).is_none() {
            self.wanted.entry(&filter).push(index);
        }
        self.peers[index].filters.insert(filter, start);
    }

    /// It also closes the topics that the peer no longer wants.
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
        Vec::from_iter(unwanted).into_iter().for_each(|id| self.close(index, id));
    }

    /// Opens a new topic for all who want it.
    pub(super) fn open_for_all(&mut self, id: TopicId, history: &History) {
        let mut peers =
            Vec::from_iter(self.wanted.matching(&self.topics[id].name).flatten().copied());
        peers.sort_unstable();
        peers.dedup();
        peers.into_iter().for_each(|index| self.open(index, id, Opening::default(), history));
    }

    pub(super) fn options(&self, id: TopicId) -> TopicOptions {
        let topic = &self.topics[id];
        let group = topic.group.and_then(|group| self.peers[group].group());
        TopicOptions {
            keep_last: topic.keep_last,
            group: group.map(|it| it.endpoint.clone().into()),
        }
    }

    pub(super) fn group_name(&self, group: PeerIndex) -> CompactString {
        self.peers[group].group().map(|group| group.endpoint.as_ref().into()).unwrap_or_default()
    }

    pub(super) fn find_group(&self, endpoint: &Endpoint) -> Option<PeerIndex> {
        let is_at = |&index: &PeerIndex| {
            self.peers[index].group().is_some_and(|it| it.endpoint == *endpoint)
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
        let (endpoint, number) =
            (group.topics == 0).then(|| (group.endpoint.clone(), group.number))?;
        self.groups.retain(|&other| other != index);
        self.remove_peer(index);
        self.peers
            .slots
            .iter_mut()
            .for_each(|(_, peer)| peer.groups.retain(|it| it.group != number));
        Some(endpoint)
    }

    /// Whether a peer's open topics are all that it may lack. A notice about forgotten ones may not
    /// have reached it.
    pub(super) fn knows_all_owed(&self, index: PeerIndex) -> bool {
        let peer = &self.peers[index];
        self.topics.forgotten.is_none() || (peer.notices.is_empty() && peer.window.is_confirmed())
    }

    /// The topics that a peer has cursors in, in the order of their registration.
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
        filters.iter().for_each(|filter| self.remove_filter(index, filter));
        self.peers.waiting.swap_remove(&index);
        self.peers.replaying.swap_remove(&index);
        self.peers.slots.remove(index as usize)
    }

    /// Starts sending a topic to a node. If it starts before its next message or has ended, the
    /// node must be served by topic. So must the topic's group, if the topic has had messages.
    pub(super) fn open(
        &mut self,
        index: PeerIndex,
        id: TopicId,
        opening: Opening,
        history: &History,
    ) {
        let topic = &self.topics[id];
        let (key, group, has_ended) = (topic.key, topic.group, topic.end().is_some());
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

    /// Stops sending a topic to a peer, and tells it nothing.
    pub(super) fn close(&mut self, index: PeerIndex, id: TopicId) {
        let topic = &mut self.topics[id];
        let Ok(place) = topic.search(index) else { return };
        let (cursor, peer) = (topic.cursors.remove(place), &mut self.peers[index]);
        peer.backlog.topics -= usize::from(cursor.stage.is_backlog());
        peer.backlog.end_value(id);
        peer.notices.opens.remove(&topic.key);
        self.subscriber_sets.set(id, index, false);
        if let Some(group) = topic.group.filter(|_| topic.cursors.len() == 1) {
            self.close(group, id);
        }
        self.release_next_registration(index, id);
        // A peer that has no room takes no turns, and would otherwise collect those of closed
        // topics.
        let (topics, backlog) = (&self.topics, &mut self.peers[index].backlog);
        if backlog.turns.len() > 2 * backlog.topics + 1024 {
            let mut seen = foldhash::HashSet::default();
            backlog.turns.retain(|&key| {
                topics.with_key(key).is_some_and(|it| it.cursor(index).is_some())
                    && seen.insert(key)
            });
        }
    }

    /// Notes that a peer which is served by topic lacks a topic's messages from `next` on, unless
    /// it is known to lack earlier ones.
    #[inline]
    pub(super) fn fall_behind(&mut self, index: PeerIndex, id: TopicId, next: u64) {
        if let Some(cursor) =
            self.topics[id].cursor_mut(index).filter(|it| it.stage == Stage::Current)
        {
            cursor.next = next;
            self.set_stage(index, id, Stage::Behind);
        }
    }

    #[inline]
    pub(super) fn set_stage(&mut self, index: PeerIndex, id: TopicId, stage: Stage) {
        let (topic, backlog) = (&mut self.topics[id], &mut self.peers[index].backlog);
        let key = topic.key;
        let Some(cursor) = topic.cursor_mut(index) else { return };
        backlog.topics += usize::from(stage.is_backlog());
        backlog.topics -= usize::from(cursor.stage.is_backlog());
        cursor.stage = stage;
        if stage == Stage::Behind && !std::mem::replace(&mut cursor.has_turn, true) {
            backlog.turns.add(key);
        }
    }

    /// A topic has ended. Its peers must be served by topic.
    pub(super) fn end(&mut self, id: TopicId, length: u64) {
        let (key, name) = (self.topics[id].key, self.topics[id].name.clone());
        for place in 0..self.topics[id].cursors.len() {
            let cursor = &mut self.topics[id].cursors[place];
            let (index, peer) = (cursor.peer, &mut self.peers[cursor.peer]);
            peer.backlog.ended_by_name.entry(name.clone()).or_default().push_back(key);
            cursor.until = u64::MAX;
            if cursor.stage == Stage::OnGroup {
                peer.notices.recalls.push(key);
                self.set_stage(index, id, Stage::Recalled);
            }
            self.fall_behind(index, id, length);
        }
    }

    /// A topic's end has been sent to a peer.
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
                peer.notices.loss.add(Loss { count: length - next, is_open: opening.is_late });
            } else if stage != Stage::Ended {
                peer.notices.ends.push_back((key, Some(length)));
            }
            peer.skipped += if stage == Stage::Behind { length - next } else { 0 };
            self.close(index, id);
        }
    }

    /// A subscriber says which part of a topic its group brings. It must be served by topic.
    pub(super) fn want(&mut self, index: PeerIndex, want: Want, history: &History) {
        let (key, from) = want.from;
        let Some(topic) = self.topics.with_key(key) else { return };
        let (id, length, has_ended) =
            (key.id(), history.track(key.id()).next, topic.end().is_some());
        let group = topic.group.and_then(|group| self.peers[group].group()).map(|it| it.number);
        let peer = &mut self.peers[index];
        let is_open = |cursor: &&mut Cursor| {
            cursor.stage != Stage::Ended && !peer.notices.opens.contains_key(&key)
        };
        let Some(cursor) = self.topics[id].cursor_mut(index).filter(is_open) else { return };
        if cursor.stage == Stage::Current {
            cursor.next = length;
        }
        if cursor.next < from.min(length) {
            (cursor.next, cursor.offset, cursor.has_jumped) = (from.min(length), 0, true);
            peer.backlog.end_value(id);
        }
        cursor.until = want.until.filter(|_| group.is_some()).map_or(u64::MAX, |it| it.min(length));
        let stage = if cursor.next >= cursor.until && cursor.offset == 0 {
            Stage::OnGroup
        } else if cursor.next < length || cursor.has_jumped || has_ended {
            Stage::Behind
        } else {
            Stage::Current
        };
        self.subscriber_sets.set(id, index, cursor.until == u64::MAX);
        if let Some(group) = group.filter(|&group| peer.groups.iter().all(|it| it.group != group)) {
            peer.groups.push(Listening { group, confirmed: 0, marked: 0 });
        }
        self.set_stage(index, id, stage);
    }

    fn add_cursor(&mut self, peer: PeerIndex, id: TopicId, next: u64) {
        let topic = &mut self.topics[id];
        let Err(place) = topic.search(peer) else { return };
        let (stage, until) = (Stage::Current, u64::MAX);
        let cursor =
            Cursor { peer, stage, has_turn: false, has_jumped: false, next, offset: 0, until };
        topic.cursors.insert(place, cursor);
        self.subscriber_sets.set(id, peer, true);
    }

    /// A peer needs no more of a topic, so the next registration of that name may go.
    fn release_next_registration(&mut self, index: PeerIndex, id: TopicId) {
        let (topic, ended_by_name) =
            (&self.topics[id], &mut self.peers[index].backlog.ended_by_name);
        let Some(earlier) = ended_by_name.get_mut(&topic.name) else { return };
        let Ok(place) = earlier.binary_search(&topic.key) else { return };
        earlier.remove(place);
        let next = earlier.front().map(|key| key.id()).or_else(|| self.topics.id(&topic.name));
        if earlier.is_empty() {
            ended_by_name.remove(&topic.name);
        }
        let waits = |&next: &TopicId| {
            self.topics[next].cursor(index).is_some_and(|it| it.stage == Stage::Behind)
        };
        if let Some(next) = next.filter(waits) {
            self.set_stage(index, next, Stage::Behind);
        }
    }
}
