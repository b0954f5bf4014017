//! The prefixes that any member wants, for a source that sends only on demand.

use std::collections::{BTreeMap, VecDeque};

use crate::interest;
use crate::receiver::Departure;

/// Beyond this many prefixes, a member that asks for more is taken to want everything.
const MAX_PREFIXES: usize = 65_536;
const EVERYTHING: &[u8] = &[0];
/// This many members that fell silent are recognised when they return.
const MAX_MISSING: usize = 65_536;

#[derive(Debug, Default)]
pub(super) struct Demand {
    members: BTreeMap<u64, MemberInterest>,
    /// How many members want each prefix.
    counts: BTreeMap<Box<[u8]>, u32>,
    pub(super) changes: VecDeque<(bool, Box<[u8]>)>,
    missing: VecDeque<u64>,
    returned: bool,
}

#[derive(Debug)]
struct MemberInterest {
    list: Box<[u8]>,
    widened: bool,
}

impl MemberInterest {
    fn prefixes(&self) -> impl Iterator<Item = &[u8]> {
        interest::prefixes(if self.widened { EVERYTHING } else { &self.list })
    }
}

impl Demand {
    pub(super) fn update(&mut self, member: u64, list: &[u8]) {
        match self.members.get(&member) {
            Some(wanted) if *wanted.list == *list => return,
            Some(_) => {}
            None => {
                if let Some(index) = self.missing.iter().position(|&other| other == member) {
                    self.missing.remove(index);
                    self.returned = true;
                }
            }
        }
        let widened = self.counts.len() >= MAX_PREFIXES && !list.is_empty();
        let wanted = MemberInterest { list: list.into(), widened };
        // The new prefixes are added before the old ones go, so that a topic which both match stays
        // wanted.
        for prefix in wanted.prefixes() {
            let count = self.counts.entry(prefix.into()).or_default();
            *count += 1;
            if *count == 1 {
                self.changes.push_back((true, prefix.into()));
            }
        }
        if let Some(old) = self.members.insert(member, wanted) {
            self.withdraw(&old);
        }
    }

    pub(super) fn remove(&mut self, member: u64, why: Departure) {
        let Some(wanted) = self.members.remove(&member) else { return };
        self.withdraw(&wanted);
        if why == Departure::Silent && !wanted.list.is_empty() {
            self.missing.truncate(MAX_MISSING - 1);
            self.missing.push_front(member);
        }
    }

    /// Returns whether a member that was given up has come back. Messages that it wanted meanwhile may
    /// never have been sent, and it cannot tell that from the stream.
    pub(super) fn take_returned(&mut self) -> bool {
        std::mem::take(&mut self.returned)
    }

    fn withdraw(&mut self, wanted: &MemberInterest) {
        for prefix in wanted.prefixes() {
            match self.counts.get_mut(prefix) {
                Some(count @ 2..) => *count -= 1,
                Some(_) => {
                    self.counts.remove(prefix);
                    self.changes.push_back((false, prefix.into()));
                }
                None => {}
            }
        }
    }
}
