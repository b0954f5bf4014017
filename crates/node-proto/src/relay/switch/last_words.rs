//! The farewells of the publishers that have closed, for subscribers that were away then.

use std::sync::Arc;
use std::time::Instant;

use indexmap::IndexMap;

use crate::NodeId;
use crate::protocol::farewell::{Farewell, TopicEnd};
use crate::protocol::relay::Message;

/// The oldest are dropped beyond this size.
const SIZE: usize = 16 << 20;
/// What one costs besides its ends. It also bounds their number.
const OVERHEAD: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct LastWords {
    by_node: IndexMap<NodeId, Words, foldhash::fast::RandomState>,
    size: usize,
}

#[derive(Debug)]
pub(super) struct Words {
    pub(super) cluster: Arc<str>,
    pub(super) farewell: Farewell,
    pub(super) ends: Vec<TopicEnd>,
    pub(super) said: Instant,
}

impl LastWords {
    pub(super) fn get(&self, node: NodeId) -> Option<&Words> {
        self.by_node.get(&node)
    }

    pub(super) fn add(&mut self, node: NodeId, words: Words) {
        self.size += words.size();
        self.size -= self.by_node.insert(node, words).map_or(0, |earlier| earlier.size());
        while self.size > SIZE
            && let Some((_, oldest)) = self.by_node.shift_remove_index(0)
        {
            self.size -= oldest.size();
        }
    }
}

impl Words {
    /// Tells a subscriber the `ends` that this `version` of its filters asks for. With 0, they are not all.
    pub(super) fn tell(
        &self,
        node: NodeId,
        (ends, version): (&[&TopicEnd], u64),
        now: Instant,
        say: impl FnOnce(Message<'_>),
    ) {
        let mut encoded = Vec::new();
        ends.iter().for_each(|end| end.put(&mut encoded));
        let farewell = Farewell {
            clock: self.farewell.clock.saturating_add((now - self.said).as_nanos() as u64),
            version: version.min(self.farewell.version),
            ends: ends.len() as u32,
            ..self.farewell
        };
        say(Message::Farewell { node, farewell, ends: &encoded });
    }

    fn size(&self) -> usize {
        OVERHEAD + self.ends.iter().map(|end| size_of::<TopicEnd>() + end.name.len()).sum::<usize>()
    }
}
