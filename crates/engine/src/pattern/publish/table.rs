//! A publisher's subscription table: who wants which prefix.

use std::collections::BTreeSet;

use fanwire_zmtp::PrefixMap;
use smallvec::SmallVec;

use crate::keys::{PeerKey, SideTable};

/// A list of peers that is usually short.
pub(super) type Recipients = SmallVec<[PeerKey; 16]>;

#[derive(Debug, Default)]
pub(super) struct SubscriptionTable {
    /// The peers with the empty prefix, for which no message has to be looked at.
    pub(super) everything: Vec<PeerKey>,
    /// The peers with each other prefix, in the order of their keys.
    pub(super) index: PrefixMap<SmallVec<[PeerKey; 2]>>,
    of_peer: SideTable<PeerKey, Prefixes>,
    version: u64,
}

/// One peer's prefixes. They are a set, and not counted: libzmq repeats a subscription for each of its program's
/// calls, but cancels it only once.
#[derive(Debug, Default)]
struct Prefixes {
    /// A hash table would stop the socket while it grows, and be withdrawn in no order that suits the index.
    set: BTreeSet<Box<[u8]>>,
    bytes: usize,
}

impl SubscriptionTable {
    /// An empty table in which a prefix matches only the topic that is equal to it.
    pub(super) fn exact() -> Self {
        Self { index: PrefixMap::exact(), ..Self::default() }
    }

    /// Whether a peer with this prefix gets every message.
    pub(super) fn is_for_everything(&self, prefix: &[u8]) -> bool {
        prefix.is_empty() && !self.index.is_exact()
    }

    /// The number of different prefixes.
    pub(super) fn len(&self) -> usize {
        self.index.len() + usize::from(!self.everything.is_empty())
    }

    /// A number that changes whenever the index does.
    pub(super) fn version(&self) -> u64 {
        self.version
    }

    pub(super) fn contains(&self, key: PeerKey, prefix: &[u8]) -> bool {
        self.of_peer.get(key).is_some_and(|prefixes| prefixes.set.contains(prefix))
    }

    /// The number of a peer's prefixes.
    pub(super) fn count(&self, key: PeerKey) -> usize {
        self.of_peer.get(key).map_or(0, |prefixes| prefixes.set.len())
    }

    /// The sum of the lengths of a peer's prefixes.
    pub(super) fn bytes(&self, key: PeerKey) -> usize {
        self.of_peer.get(key).map_or(0, |prefixes| prefixes.bytes)
    }

    /// Adds a prefix that the peer does not have.
    pub(super) fn insert(&mut self, key: PeerKey, prefix: &[u8]) {
        let prefixes = self.of_peer.entry(key);
        prefixes.set.insert(prefix.into());
        prefixes.bytes += prefix.len();
        if self.is_for_everything(prefix) {
            self.everything.push(key);
        } else {
            self.version += 1;
            let keys = self.index.entry(prefix);
            keys.insert(keys.partition_point(|&other| other < key), key);
        }
    }

    /// Removes one of a peer's prefixes, if it has that.
    pub(super) fn remove(&mut self, key: PeerKey, prefix: &[u8]) -> Option<Removed> {
        let prefix = self.of_peer.entry(key).set.take(prefix)?;
        Some(self.unindex(key, prefix))
    }

    /// Removes the first of a peer's prefixes, if it has any.
    pub(super) fn remove_first(&mut self, key: PeerKey) -> Option<Removed> {
        let prefix = self.of_peer.entry(key).set.pop_first()?;
        Some(self.unindex(key, prefix))
    }

    /// The peers that want `topic`, each once.
    pub(super) fn matching(&self, topic: &[u8]) -> Recipients {
        let filtered = self.index.matching(topic).flat_map(|(_, keys)| keys);
        let mut keys: Recipients = self.everything.iter().chain(filtered).copied().collect();
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    /// The length of the longest of a peer's prefixes that matches `topic`.
    pub(super) fn longest_match(&self, key: PeerKey, topic: &[u8]) -> usize {
        let own = self.index.matching(topic).filter(|(_, keys)| keys.binary_search(&key).is_ok());
        own.last().map_or(0, |(len, _)| len)
    }

    fn unindex(&mut self, key: PeerKey, prefix: Box<[u8]>) -> Removed {
        self.of_peer.entry(key).bytes -= prefix.len();
        if self.is_for_everything(&prefix) {
            self.everything.retain(|&other| other != key);
            return Removed { prefix, was_last: self.everything.is_empty() };
        }
        self.version += 1;
        let keys = self.index.get_mut(&prefix).expect("each peer's prefix is in the index");
        if let Ok(place) = keys.binary_search(&key) {
            keys.remove(place);
        }
        let was_last = keys.is_empty();
        if was_last {
            self.index.remove(&prefix);
        }
        Removed { prefix, was_last }
    }
}

/// A subscription that has been removed.
pub(super) struct Removed {
    pub(super) prefix: Box<[u8]>,
    /// Whether no other peer has the same prefix.
    pub(super) was_last: bool,
}
