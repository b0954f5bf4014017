//! The streams of one publisher, by key, by name, and by the index that its records have.

use foldhash::HashMap;
use slab::Slab;

use super::stream::Stream;
use crate::TopicFilter;
use crate::topic::{MAX_ENDED, MAX_TOPICS, NameIndex};
use crate::wire::{Position, TopicId, TopicKey};

/// All that a publisher can remember, and as many again whose ends are on their way.
const MAX_STREAMS: usize = 2 * (2 * MAX_TOPICS + MAX_ENDED);
const UNBOUND: u32 = u32::MAX;

#[derive(Debug, Default)]
pub(super) struct Streams {
    slots: Slab<Stream>,
    by_key: HashMap<TopicKey, u32>,
    /// It is made when it is first needed. Many programs never change their subscriptions.
    by_name: Option<NameIndex<TopicKey>>,
    /// Whether a broker has ever opened one.
    pub(super) has_left_behind: bool,
    /// Those that the present connection has opened.
    by_id: Vec<u32>,
}

impl Streams {
    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn has_room(&self) -> bool {
        self.slots.len() < MAX_STREAMS
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Stream> {
        self.slots.iter().map(|(_, stream)| stream)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Stream> {
        self.slots.iter_mut().map(|(_, stream)| stream)
    }

    pub(super) fn positions(&self) -> impl Iterator<Item = Position> {
        self.iter().map(|stream| (stream.key, stream.next))
    }

    /// For one name, in the order of their registration.
    pub(super) fn matching(&mut self, filter: &TopicFilter) -> Vec<TopicKey> {
        let index = self.by_name.get_or_insert_with(|| {
            let mut index = NameIndex::default();
            self.slots.iter().for_each(|(_, stream)| index.insert(&stream.name, stream.key));
            index
        });
        index.matching(filter).collect()
    }

    pub(super) fn next_of(&self, key: TopicKey) -> Option<u64> {
        self.by_key.get(&key).map(|&index| self.slots[index as usize].next)
    }

    pub(super) fn with_key(&mut self, key: TopicKey) -> Option<&mut Stream> {
        self.slots.get_mut(*self.by_key.get(&key)? as usize)
    }

    #[inline]
    pub(super) fn with_id(&mut self, id: TopicId) -> Option<&mut Stream> {
        self.slots.get_mut(*self.by_id.get(id as usize)? as usize)
    }

    /// The stream of a registration that the present connection has opened.
    #[inline]
    pub(super) fn opened(&mut self, key: TopicKey) -> Option<&mut Stream> {
        self.with_id(key.id()).filter(|stream| stream.key == key)
    }

    pub(super) fn insert(&mut self, stream: Stream) {
        if let Some(index) = &mut self.by_name {
            index.insert(&stream.name, stream.key);
        }
        self.by_key.insert(stream.key, self.slots.insert(stream) as u32);
    }

    /// From now on, the records with a key's index are of that key's stream.
    pub(super) fn bind(&mut self, key: TopicKey) {
        let id = key.id() as usize;
        self.by_id.resize(self.by_id.len().max(id + 1), UNBOUND);
        self.by_id[id] = self.by_key.get(&key).copied().unwrap_or(UNBOUND);
    }

    pub(super) fn unbind(&mut self, id: TopicId) {
        if let Some(bound) = self.by_id.get_mut(id as usize) {
            *bound = UNBOUND;
        }
    }

    pub(super) fn unbind_all(&mut self) {
        self.by_id = Vec::new();
    }

    pub(super) fn remove(&mut self, key: TopicKey) -> Option<Stream> {
        let index = self.by_key.remove(&key)?;
        if let Some(bound) = self.by_id.get_mut(key.id() as usize).filter(|bound| **bound == index)
        {
            *bound = UNBOUND;
        }
        let stream = self.slots.remove(index as usize);
        if let Some(index) = &mut self.by_name {
            index.remove(&stream.name, key);
        }
        Some(stream)
    }
}
