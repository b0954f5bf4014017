//! The last message of each topic, in the order in which those were sent.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;

use super::run::{ENTRY_COST, Entry};

#[derive(Debug, Default)]
pub(super) struct Latest {
    entries: BTreeMap<u64, (Bytes, Entry)>,
    places: HashMap<Bytes, u64>,
    next: u64,
    cost: usize,
}

impl Latest {
    pub(super) fn cost(&self) -> usize {
        self.cost
    }

    /// Adds an entry of one message. Returns whether it replaced one, whose place becomes a gap.
    pub(super) fn push(&mut self, topic: Bytes, mut entry: Entry) -> bool {
        entry.cost += ENTRY_COST;
        self.cost += entry.cost;
        // Inserting over an old key would keep that key, and with it the old message's memory.
        let earlier = self.places.remove(&topic);
        self.places.insert(topic.clone(), self.next);
        self.entries.insert(self.next, (topic, entry));
        self.next += 1;
        let Some((place, (_, stale))) = earlier.and_then(|place| self.entries.remove_entry(&place))
        else {
            return false;
        };
        self.cost -= stale.cost;
        if let Some((_, (_, successor))) = self.entries.range_mut(place..).next() {
            stale.discard_into(&mut successor.gaps);
        }
        true
    }

    pub(super) fn pop(&mut self) -> Option<Entry> {
        let (_, (topic, entry)) = self.entries.pop_first()?;
        self.places.remove(&topic);
        self.cost -= entry.cost;
        if self.entries.is_empty() {
            self.places.shrink_to(16);
        }
        Some(entry)
    }

    pub(super) fn front(&mut self) -> Option<&mut Entry> {
        self.entries.values_mut().next().map(|(_, entry)| entry)
    }
}
