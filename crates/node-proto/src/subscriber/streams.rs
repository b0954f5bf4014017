//! The streams of one publisher. They can be found by key, by name, and by the index that their
//! records have.

use foldhash::HashMap;
use slab::Slab;

use super::sinks::Routes;
use super::snapshot::StreamSnapshot;
use super::stream::Stream;
use crate::TopicFilter;
use crate::encoding::{Position, TopicId, TopicKey};
use crate::topic::{MAX_ENDED, MAX_TOPICS, NameIndex};

/// The limit allows for all topics that a publisher can remember, and as many again whose ends are
/// on their way.
const MAX_STREAMS: usize = 2 * (2 * MAX_TOPICS + MAX_ENDED);
const UNBOUND: u32 = u32::MAX;

#[derive(Debug, Default)]
pub(super) struct Streams {
    slab: Slab<Stream>,
    by_key: HashMap<TopicKey, u32>,
    /// This index is built when it is first needed, because many programs never change their
    /// subscriptions.
    by_name: Option<NameIndex<TopicKey>>,
    /// Whether a broker has ever opened one of the streams.
    pub(super) has_left_behind: bool,
    /// The indices of the streams that the present connection has opened, by topic index.
    by_id: Vec<u32>,
}

/// Streams that have no connection and no queues, in a sixth of their usual size.
#[derive(Debug)]
pub(super) struct Packed {
    names: Box<str>,
    streams: Box<[PackedStream]>,
    snapshots: HashMap<TopicKey, Box<StreamSnapshot>>,
    /// The version of the filters when the streams were packed.
    pub(super) version: u64,
    /// The number of queues that there had ever been by then.
    pub(super) queues: u64,
}

#[derive(Debug)]
struct PackedStream {
    key: TopicKey,
    next: u64,
    keep_last: u32,
    name_len: u8,
    is_left_behind: bool,
}

impl Packed {
    pub(super) fn is_empty(&self) -> bool {
        self.streams.is_empty()
    }

    pub(super) fn size(&self) -> usize {
        self.names.len()
            + size_of_val(&*self.streams)
            + self.snapshots.len() * 2 * size_of::<StreamSnapshot>()
    }

    pub(super) fn into_streams(mut self) -> impl Iterator<Item = Stream> {
        let mut start = 0;
        self.streams.into_iter().map(move |packed| {
            let name = &self.names[start..][..packed.name_len.into()];
            start += name.len();
            let mut stream = Stream::new(packed.key, name, packed.next, Routes::new());
            stream.keep_last = packed.keep_last;
            stream.is_left_behind = packed.is_left_behind;
            stream.snapshot = self.snapshots.remove(&packed.key);
            stream
        })
    }
}

impl Streams {
    pub(super) fn pack(self, version: u64, queues: u64) -> Packed {
        let mut names = String::new();
        let mut snapshots = HashMap::default();
        let pack = |(_, stream): (_, Stream)| {
            let Stream { key, next, keep_last, is_left_behind, .. } = stream;
            names.push_str(&stream.name);
            snapshots.extend(stream.snapshot.map(|snapshot| (key, snapshot)));
            PackedStream { key, next, keep_last, name_len: stream.name.len() as u8, is_left_behind }
        };
        let streams = Vec::from_iter(self.slab.into_iter().map(pack)).into();
        Packed { names: names.into(), streams, snapshots, version, queues }
    }

    pub(super) fn len(&self) -> usize {
        self.slab.len()
    }

    pub(super) fn has_room(&self) -> bool {
        self.slab.len() < MAX_STREAMS
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Stream> {
        self.slab.iter().map(|(_, stream)| stream)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Stream> {
        self.slab.iter_mut().map(|(_, stream)| stream)
    }

    pub(super) fn positions(&self) -> impl Iterator<Item = Position> {
        self.iter().map(|stream| (stream.key, stream.next))
    }

    /// Returns the streams that a filter matches. Those of one name are in the order of their
    /// registration.
    pub(super) fn matching(&mut self, filter: &TopicFilter) -> Vec<TopicKey> {
        let index = self.by_name.get_or_insert_with(|| {
            let mut index = NameIndex::default();
            for (_, stream) in self.slab.iter() {
                index.insert(&stream.name, stream.key);
            }
            index
        });
        index.matching(filter).collect()
    }

    pub(super) fn next_of(&self, key: TopicKey) -> Option<u64> {
        self.by_key.get(&key).map(|&index| self.slab[index as usize].next)
    }

    pub(super) fn with_key(&mut self, key: TopicKey) -> Option<&mut Stream> {
        self.slab.get_mut(*self.by_key.get(&key)? as usize)
    }

    #[inline]
    pub(super) fn with_id(&mut self, id: TopicId) -> Option<&mut Stream> {
        self.slab.get_mut(*self.by_id.get(id as usize)? as usize)
    }

    /// Returns the stream of a registration, if the present connection has opened it.
    #[inline]
    pub(super) fn opened(&mut self, key: TopicKey) -> Option<&mut Stream> {
        self.with_id(key.id()).filter(|stream| stream.key == key)
    }

    pub(super) fn insert(&mut self, stream: Stream) {
        self.has_left_behind |= stream.is_left_behind;
        if let Some(index) = &mut self.by_name {
            index.insert(&stream.name, stream.key);
        }
        self.by_key.insert(stream.key, self.slab.insert(stream) as u32);
    }

    /// Sends the records with this key's index to this key's stream from now on.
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
        let stream = self.slab.remove(index as usize);
        if let Some(index) = &mut self.by_name {
            index.remove(&stream.name, key);
        }
        Some(stream)
    }
}
