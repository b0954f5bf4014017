//! For each topic, the set of peers that are sent its new messages.
//!
//! Topics with the same subscribers share one set, so their messages are packed once for all of
//! those peers.

use std::sync::Arc;

use foldhash::HashMap;
use slab::Slab;

use super::peer::PeerIndex;
use crate::encoding::TopicId;

/// The number of a set of peers.
pub(super) type SetId = u32;
const NOBODY: SetId = 0;

#[derive(Debug)]
pub(super) struct SubscriberSets {
    of_topic: Vec<SetId>,
    /// Each set's peers, sorted, and the number of topics that have this set.
    sets: Slab<(Arc<[PeerIndex]>, usize)>,
    numbers: HashMap<Arc<[PeerIndex]>, SetId>,
    /// The last change: the old set, the peer that was added or removed, and the new set. It is
    /// cached because a subscription to a prefix makes the same change to many topics.
    last: Option<(SetId, PeerIndex, SetId)>,
}

impl SubscriberSets {
    pub(super) fn new() -> Self {
        let nobody = Arc::<[PeerIndex]>::from([]);
        let mut sets = Slab::new();
        sets.insert((Arc::clone(&nobody), 0));
        Self {
            of_topic: Vec::new(),
            sets,
            numbers: [(nobody, NOBODY)].into_iter().collect(),
            last: None,
        }
    }

    #[inline]
    pub(super) fn of(&self, topic: TopicId) -> SetId {
        self.of_topic.get(topic as usize).copied().unwrap_or(NOBODY)
    }

    pub(super) fn members(&self, set_id: SetId) -> &[PeerIndex] {
        &self.sets[set_id as usize].0
    }

    /// Returns a number that is above that of every set.
    pub(super) fn bound(&self) -> usize {
        self.sets.capacity()
    }

    /// Adds a peer to a topic's subscribers.
    pub(super) fn insert(&mut self, topic: TopicId, peer: PeerIndex) {
        if !self.contains(topic, peer) {
            self.switch_set(topic, peer);
        }
    }

    /// Removes a peer from a topic's subscribers.
    pub(super) fn remove(&mut self, topic: TopicId, peer: PeerIndex) {
        if self.contains(topic, peer) {
            self.switch_set(topic, peer);
        }
    }

    fn contains(&self, topic: TopicId, peer: PeerIndex) -> bool {
        self.members(self.of(topic)).binary_search(&peer).is_ok()
    }

    /// Gives a topic the set that differs from its present one in this peer.
    fn switch_set(&mut self, topic: TopicId, peer: PeerIndex) {
        let old = self.of(topic);
        let new = match self.last {
            Some((from, toggled, to)) if (from, toggled) == (old, peer) => to,
            _ => self.toggle(old, peer),
        };
        if self.of_topic.len() <= topic as usize {
            self.of_topic.resize(topic as usize + 1, NOBODY);
        }
        self.of_topic[topic as usize] = new;
        self.sets[new as usize].1 += 1;
        self.last = Some((old, peer, new));
        if old != NOBODY {
            self.sets[old as usize].1 -= 1;
            if self.sets[old as usize].1 == 0 {
                self.numbers.remove(&self.sets.remove(old as usize).0);
                self.last = None;
            }
        }
    }

    fn toggle(&mut self, old: SetId, peer: PeerIndex) -> SetId {
        let mut members = self.members(old).to_vec();
        match members.binary_search(&peer) {
            Ok(place) => {
                members.remove(place);
            }
            Err(place) => members.insert(place, peer),
        }
        let add = |set: &Arc<[PeerIndex]>| self.sets.insert((Arc::clone(set), 0)) as SetId;
        *self.numbers.entry(members.into()).or_insert_with_key(add)
    }
}
