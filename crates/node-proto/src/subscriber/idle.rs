//! The publishers that are not needed for now, or have been given up. Their state is kept in a
//! compact form, in case they are needed again.

use std::time::{Duration, Instant};

use indexmap::IndexMap;

use super::remote::RemotePublisher;
use super::shared::Shared;
use super::streams::Packed;
use crate::NodeId;

/// A publisher counts as recent until it has been idle for this long.
const RECENT: Duration = Duration::from_secs(60);
/// The most memory for the publishers that are no longer recent.
const MAX_OLD_BYTES: usize = 4 << 20;
/// The most memory for all idle publishers.
const MAX_BYTES: usize = 64 << 20;

#[derive(Debug, Default)]
pub(super) struct IdlePublishers {
    /// The publisher that has been idle for longest comes first.
    publishers: IndexMap<NodeId, Idle, foldhash::fast::RandomState>,
    /// Publishers that sent messages before this time may have been forgotten.
    forgotten: Option<Instant>,
}

#[derive(Debug)]
struct Idle {
    remote: RemotePublisher,
    since: Instant,
    /// The publisher's streams in their compact form. This is `None` if they have been needed since
    /// the last tidying.
    packed: Option<Packed>,
}

impl IdlePublishers {
    pub(super) fn contains(&self, node: NodeId) -> bool {
        self.publishers.contains_key(&node)
    }

    /// Whether a publisher has been a member, and is not known to have closed.
    pub(super) fn may_reconnect(&self, node: NodeId) -> bool {
        self.publishers.get(&node).is_some_and(|idle| idle.remote.topics.may_reconnect)
    }

    /// Returns the publishers that may reconnect, the latest first.
    pub(super) fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.publishers
            .iter()
            .rev()
            .filter(|(_, idle)| idle.remote.topics.may_reconnect)
            .map(|(&node, _)| node)
    }

    /// Whether a publisher has topics that have not ended here.
    pub(super) fn follows(&self, node: NodeId) -> bool {
        let has_streams =
            |idle: &Idle| idle.packed.as_ref().is_some_and(|packed| !packed.is_empty());
        self.publishers
            .get(&node)
            .is_some_and(|idle| has_streams(idle) || idle.remote.topics.is_unfinished())
    }

    pub(super) fn add(
        &mut self,
        node: NodeId,
        mut remote: RemotePublisher,
        shared: &mut Shared,
        now: Instant,
    ) {
        let packed = Some(remote.pack(shared));
        self.publishers.insert(node, Idle { remote, since: now, packed });
    }

    /// Removes and returns the state for a publisher, or returns a new one.
    pub(super) fn take(&mut self, node: NodeId, shared: &mut Shared) -> RemotePublisher {
        match self.publishers.shift_remove(&node) {
            Some(mut idle) => {
                idle.unpack(shared);
                idle.remote
            }
            None => RemotePublisher::new(node, self.forgotten),
        }
    }

    /// Like [`Self::take`], but the publisher stays among the idle ones.
    pub(super) fn entry(
        &mut self,
        node: NodeId,
        shared: &mut Shared,
        now: Instant,
    ) -> &mut RemotePublisher {
        let new = || Idle {
            remote: RemotePublisher::new(node, self.forgotten),
            since: now,
            packed: None,
        };
        self.publishers.entry(node).or_insert_with(new).unpack(shared)
    }

    /// Returns the publishers whose streams are not packed.
    pub(super) fn unpacked(&mut self) -> impl Iterator<Item = &mut RemotePublisher> {
        self.publishers
            .values_mut()
            .filter(|idle| idle.packed.is_none())
            .map(|idle| &mut idle.remote)
    }

    /// Packs all publishers, and forgets the oldest ones if there is no room for them. A publisher
    /// that may still cause a gap is a member, and is kept until it leaves.
    pub(super) fn tidy(&mut self, shared: &mut Shared, now: Instant) {
        let mut old_bytes = 0;
        let mut bytes = 0;
        let mut surplus = 0;
        for Idle { remote, since, packed } in self.publishers.values_mut().rev() {
            let size = size_of::<Idle>() + packed.get_or_insert_with(|| remote.pack(shared)).size();
            if now >= *since + RECENT {
                old_bytes += size;
            }
            bytes += size;
            if old_bytes > MAX_OLD_BYTES || bytes > MAX_BYTES {
                surplus += 1;
            }
        }
        for (_, idle) in self
            .publishers
            .extract_if(..surplus, |_, idle| !idle.remote.topics.ending.has_filters())
        {
            // The publisher's idea of this time will be early by one transit, so a margin is added.
            self.forgotten = self.forgotten.max(Some(now.min(idle.since + RECENT / 2)));
        }
    }
}

impl Idle {
    fn unpack(&mut self, shared: &mut Shared) -> &mut RemotePublisher {
        if let Some(packed) = self.packed.take() {
            self.remote.topics.unpack(packed, shared);
        }
        &mut self.remote
    }
}
