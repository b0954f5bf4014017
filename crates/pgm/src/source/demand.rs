//! The prefixes that the members want between them, for a source that sends nothing else.

use std::collections::{BTreeMap, VecDeque};

use crate::interest;
use crate::receiver::Departure;

/// Beyond this many prefixes, a member that asks for more is taken to want everything.
const MAX_PREFIXES: usize = 65_536;
const EVERYTHING: &[u8] = &[0];
/// So many members that fell silent are known again when they return.
const MAX_MISSING: usize = 65_536;

#[derive(Debug, Default)]
pub(super) struct Demand {
    members: BTreeMap<u64, Wish>,
    /// How many members want each prefix.
    counts: BTreeMap<Box<[u8]>, u32>,
    pub(super) changes: VecDeque<(bool, Box<[u8]>)>,
    missing: VecDeque<u64>,
    returned: bool,
}

#[derive(Debug)]
struct Wish {
    list: Box<[u8]>,
    widened: bool,
}

impl Wish {
    fn prefixes(&self) -> impl Iterator<Item = &[u8]> {
        interest::prefixes(if self.widened { EVERYTHING } else { &self.list })
    }
}

impl Demand {
    pub(super) fn hear(&mut self, member: u64, list: &[u8]) {
        match self.members.get(&member) {
            Some(wish) if *wish.list == *list => return,
            Some(_) => {}
            None => {
                let place = self.missing.iter().position(|&other| other == member);
                self.returned |= place.and_then(|place| self.missing.remove(place)).is_some();
            }
        }
        let widened = self.counts.len() >= MAX_PREFIXES && !list.is_empty();
        let wish = Wish { list: list.into(), widened };
        // The new come before the old go, so that what both cover is never unwanted.
        for prefix in wish.prefixes() {
            let count = self.counts.entry(prefix.into()).or_default();
            *count += 1;
            self.changes.extend((*count == 1).then(|| (true, prefix.into())));
        }
        self.members.insert(member, wish).into_iter().for_each(|old| self.withdraw(&old));
    }

    pub(super) fn remove(&mut self, member: u64, why: Departure) {
        let Some(wish) = self.members.remove(&member) else { return };
        self.withdraw(&wish);
        if why == Departure::Silent && !wish.list.is_empty() {
            self.missing.truncate(MAX_MISSING - 1);
            self.missing.push_front(member);
        }
    }

    /// Whether a member that was given up is back. What it wanted meanwhile may never have been
    /// sent, which it cannot tell from the stream.
    pub(super) fn take_return(&mut self) -> bool {
        std::mem::take(&mut self.returned)
    }

    fn withdraw(&mut self, wish: &Wish) {
        for prefix in wish.prefixes() {
            match self.counts.get_mut(prefix) {
                Some(count @ 2..) => *count -= 1,
                _ => self.changes.extend(self.counts.remove_entry(prefix).map(|(p, _)| (false, p))),
            }
        }
    }
}
