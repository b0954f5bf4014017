//! Keeps a missed publisher from being recorded twice.
//!
//! The recorder asks the witnesses about its own downtime, and its node asks them as any subscriber does. Each finds cases that
//! the other cannot, and often both find the same one.

use std::time::Duration;

use fanwire_node::NodeId;
use foldhash::HashMap;

use crate::mapping::Gap;

/// The second finding comes within this many nanoseconds of the first.
const WINDOW: u64 = Duration::from_secs(60).as_nanos() as u64;
const MAX_GAPS: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Finder {
    Recorder,
    Node,
}

/// The recent open gaps that name a publisher and belong to no stream, each with its finder and its log time.
#[derive(Debug, Default)]
pub(super) struct Echoes(HashMap<(NodeId, String), (Finder, u64)>);

impl Echoes {
    /// Whether the other finder has just had the same gap. Otherwise this one is remembered.
    pub(super) fn is_echo(&mut self, gap: &Gap, finder: Finder) -> bool {
        let is_vague = gap.loss.is_open && gap.loss.count == 0 && gap.place().is_none();
        let Some(publisher) = gap.publisher.filter(|_| is_vague) else { return false };
        if self.0.len() == MAX_GAPS {
            self.0.clear();
        }
        let key = (publisher, gap.topic.clone());
        let is_echo = self
            .0
            .remove(&key)
            .is_some_and(|(first, logged)| first != finder && gap.logged.abs_diff(logged) < WINDOW);
        if !is_echo {
            self.0.insert(key, (finder, gap.logged));
        }
        is_echo
    }
}
