//! Remembering who wants a topic, because a feed's topics come again and again.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::table::SubscriptionTable;
use crate::keys::PeerKey;

/// A smaller index is as quick to search as the cache.
const LEAST_PREFIXES: usize = 16;
const MAX_TOPICS: usize = 16_384;
const LONGEST_TOPIC: usize = 128;
/// After it has been emptied, the cache rests for this many look-ups for each topic that it had. So filling it costs
/// little even if topics never come again, or if subscriptions keep changing.
const REST_WHEN_FULL: usize = 256;
const REST_WHEN_OUTDATED: usize = 8;

#[derive(Debug, Default)]
pub(super) struct MatchCache {
    /// For each topic, the peers that have a prefix of it other than the empty one.
    topics: HashMap<Box<[u8]>, SmallVec<[PeerKey; 2]>>,
    /// The version of the subscription table that this holds for.
    version: u64,
    /// The look-ups that are left to the index before the cache is used again.
    rest: usize,
}

impl MatchCache {
    /// Whether [`Self::get`] is to be used for the next `count` topics.
    #[inline]
    pub(super) fn admits(&mut self, table: &SubscriptionTable, count: usize) -> bool {
        if self.version != table.version() {
            self.version = table.version();
            self.empty(REST_WHEN_OUTDATED);
        } else if self.topics.len() >= MAX_TOPICS {
            self.empty(REST_WHEN_FULL);
        }
        self.rest = self.rest.saturating_sub(count);
        self.rest == 0 && table.index.len() >= LEAST_PREFIXES
    }

    /// Calls `visit` for each peer with a prefix of the topic, perhaps more than once.
    #[inline]
    pub(super) fn get(
        &mut self,
        table: &SubscriptionTable,
        topic: &[u8],
        visit: impl FnMut(PeerKey),
    ) {
        match self.topics.get(topic) {
            Some(keys) => keys.iter().copied().for_each(visit),
            None => self.add(table, topic).into_iter().for_each(visit),
        }
    }

    #[cold]
    fn add(&mut self, table: &SubscriptionTable, topic: &[u8]) -> SmallVec<[PeerKey; 2]> {
        let keys =
            SmallVec::from_iter(table.index.matching(topic).flat_map(|(_, keys)| keys).copied());
        // A long list of peers would take much memory, and costs more to serve than to find.
        if topic.len() <= LONGEST_TOPIC && keys.len() <= 64 {
            self.topics.insert(topic.into(), keys.clone());
        }
        keys
    }

    fn empty(&mut self, rest_for_each: usize) {
        self.rest += rest_for_each * std::mem::take(&mut self.topics).len();
    }
}
