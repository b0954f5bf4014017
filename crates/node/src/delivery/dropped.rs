//! What a full queue has dropped from its front. Each source's last message is spared, so that busy topics
//! cannot leave a slow reader without a quiet one's present value.

use std::sync::Arc;

use indexmap::IndexMap;

use super::entry::Entry;
use super::{Source, TopicGap};

/// The most sources whose losses wait at once in a queue. More are only counted.
pub(super) const MAX_GAPS: usize = 65_536;

#[derive(Debug, Default)]
pub(super) struct Dropped {
    /// How many messages each has lost, and the spared one that follows them.
    sources: IndexMap<Arc<Source>, (u64, Option<Entry>), foldhash::fast::RandomState>,
    cost: usize,
}

impl Dropped {
    /// That of the spared messages.
    pub(super) fn cost(&self) -> usize {
        self.cost
    }

    /// Spares the entry's last message if all then fit in `room`. Returns the number newly lost.
    pub(super) fn add(&mut self, entry: &Entry, room: usize) -> u64 {
        if self.sources.len() == MAX_GAPS && !self.sources.contains_key(entry.source()) {
            return entry.messages();
        }
        let (total, spared) = self.sources.entry(Arc::clone(entry.source())).or_default();
        let outdated = spared.take().inspect(|earlier| self.cost -= earlier.cost()).is_some();
        let last = (self.cost < room).then(|| entry.last()).flatten();
        *spared = last.filter(|last| self.cost + last.cost() <= room);
        self.cost += spared.as_ref().map_or(0, Entry::cost);
        let lost = entry.messages() + u64::from(outdated) - u64::from(spared.is_some());
        let reported = if let Entry::Gap(gap) = entry { gap.lost } else { 0 };
        *total = total.saturating_add(reported).saturating_add(lost);
        lost
    }

    /// Some source's gap, and the next time its spared message.
    #[inline]
    pub(super) fn pop(&mut self) -> Option<Entry> {
        let (source, (lost, spared)) = self.sources.pop()?;
        if lost == 0 {
            return spared.inspect(|spared| self.cost -= spared.cost());
        }
        self.sources.extend(spared.map(|spared| (Arc::clone(&source), (0, Some(spared)))));
        Some(Entry::Gap(TopicGap { source, lost }))
    }

    /// Takes out all that is of the topics that are `wanted`.
    pub(super) fn extract(&mut self, wanted: impl Fn(&str) -> bool) -> Vec<Entry> {
        let mut entries = Vec::new();
        for (source, (lost, spared)) in
            self.sources.extract_if(.., |source, _| wanted(&source.topic))
        {
            entries.extend((lost > 0).then_some(Entry::Gap(TopicGap { source, lost })));
            entries.extend(spared.inspect(|spared| self.cost -= spared.cost()));
        }
        entries
    }
}
