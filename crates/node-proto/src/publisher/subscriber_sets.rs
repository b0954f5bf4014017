//! For each topic, the set of peers that are sent its new messages. Topics with the same set share
//! one entry, so their messages are packed once for all of those peers.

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
    /// Each set in order, and how many topics have it.
    sets: Slab<(Arc<[PeerIndex]>, usize)>,
    numbers: HashMap<Arc<[PeerIndex]>, SetId>,
    /// The last change. A subscription to a prefix makes the same one to many topics.
    last: Option<(SetId, PeerIndex, SetId)>,
}

impl SubscriberSets {
    pub(super) fn new() -> Self {
        let (nobody, mut sets) = (Arc::<[PeerIndex]>::from([]), Slab::new());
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

    /// Every audience's number is below this.
    pub(super) fn bound(&self) -> usize {
        self.sets.capacity()
    }

    /// Puts a peer into a topic's audience, or takes it out.
    pub(super) fn set(&mut self, topic: TopicId, peer: PeerIndex, is_member: bool) {
        let old = self.of(topic);
        if self.members(old).binary_search(&peer).is_ok() == is_member {
            return;
        }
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
