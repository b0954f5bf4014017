//! The links of the publishers that are not needed for now, or have been given up. They are kept in a small
//! form, in case they are needed again.

use std::time::{Duration, Instant};

use indexmap::IndexMap;

use super::link::Link;
use super::shared::Shared;
use super::streams::Packed;
use crate::NodeId;

/// Links that have rested for this long have the first size together, and all links the second.
const RECENT: Duration = Duration::from_secs(60);
const SIZES: [usize; 2] = [4 << 20, 64 << 20];

#[derive(Debug, Default)]
pub(super) struct Resting {
    /// The oldest comes first.
    links: IndexMap<NodeId, Rest, foldhash::fast::RandomState>,
    /// Links that have had messages from before this moment may have been forgotten.
    forgotten: Option<Instant>,
}

#[derive(Debug)]
struct Rest {
    link: Link,
    since: Instant,
    /// Its streams, unless they have been needed since the last tidying.
    packed: Option<Packed>,
}

impl Resting {
    pub(super) fn contains(&self, node: NodeId) -> bool {
        self.links.contains_key(&node)
    }

    /// Whether a publisher has been a member, and is not known to have closed.
    pub(super) fn may_speak(&self, node: NodeId) -> bool {
        self.links.get(&node).is_some_and(|rest| rest.link.may_speak)
    }

    /// All of those, the latest first.
    pub(super) fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.links.iter().rev().filter(|(_, rest)| rest.link.may_speak).map(|(&node, _)| node)
    }

    /// Whether a publisher has more to say.
    pub(super) fn follows(&self, node: NodeId) -> bool {
        let has_streams = |rest: &Rest| rest.packed.as_ref().is_some_and(|it| !it.is_empty());
        self.links.get(&node).is_some_and(|rest| has_streams(rest) || rest.link.is_unfinished())
    }

    pub(super) fn add(&mut self, node: NodeId, mut link: Link, shared: &mut Shared, now: Instant) {
        let packed = Some(link.pack(shared));
        self.links.insert(node, Rest { link, since: now, packed });
    }

    /// A publisher's link, or a new one.
    pub(super) fn take(&mut self, node: NodeId, shared: &mut Shared) -> Link {
        self.get_mut(node, shared);
        self.links.shift_remove(&node).map_or_else(|| Link::new(node, self.forgotten), |it| it.link)
    }

    /// Like [`Self::take`], but the link goes on resting.
    pub(super) fn entry(&mut self, node: NodeId, shared: &mut Shared, now: Instant) -> &mut Link {
        let new = || Rest { link: Link::new(node, self.forgotten), since: now, packed: None };
        self.links.entry(node).or_insert_with(new).wake(shared)
    }

    pub(super) fn get_mut(&mut self, node: NodeId, shared: &mut Shared) -> Option<&mut Link> {
        Some(self.links.get_mut(&node)?.wake(shared))
    }

    /// The links that are not packed.
    pub(super) fn awake(&mut self) -> impl Iterator<Item = &mut Link> {
        self.links.values_mut().filter(|rest| rest.packed.is_none()).map(|rest| &mut rest.link)
    }

    /// Packs all links, and forgets the oldest of those that there is no room for. A link that still owes the
    /// program a gap belongs to a member, and stays until that leaves.
    pub(super) fn tidy(&mut self, shared: &mut Shared, now: Instant) {
        let (mut sizes, mut surplus) = ([0; 2], 0);
        for Rest { link, since, packed } in self.links.values_mut().rev() {
            let size = size_of::<Rest>() + packed.get_or_insert_with(|| link.pack(shared)).size();
            sizes[0] += if now >= *since + RECENT { size } else { 0 };
            sizes[1] += size;
            surplus += usize::from(sizes[0] > SIZES[0] || sizes[1] > SIZES[1]);
        }
        for (_, rest) in self.links.extract_if(..surplus, |_, it| !it.link.ending.has_filters()) {
            // The publisher's idea of this moment is early by a transit, so it leaves a margin.
            self.forgotten = self.forgotten.max(Some(now.min(rest.since + RECENT / 2)));
        }
    }
}

impl Rest {
    fn wake(&mut self, shared: &mut Shared) -> &mut Link {
        if let Some(packed) = self.packed.take() {
            self.link.unpack(packed, shared);
        }
        &mut self.link
    }
}
