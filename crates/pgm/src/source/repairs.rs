//! The repairs that a source owes, and the confirmations (NCFs) of their NAKs.
//!
//! Repairs go before new data: always the first of a packet that the pace-setter awaits, and others
//! within their receiver's credit. The rest wait until no data does, so that one receiver cannot
//! starve the others.

use std::collections::{BTreeSet, VecDeque};

use crate::packet::MAX_NAKS;
use crate::sequence;

const MAX_PENDING_NCFS: usize = 64;
/// Each new packet earns each receiver this much of a repair, which keeps up with 25% loss.
const CREDIT_PER_PACKET: f32 = 1.0 / 3.0;
const MAX_CREDIT: f32 = 256.0;

#[derive(Debug, Default)]
pub(super) struct Repairs {
    pub(super) urgent: BTreeSet<u64>,
    pub(super) spare: BTreeSet<u64>,
    pub(super) ncfs: VecDeque<Vec<[u8; 4]>>,
}

/// The repairs that one receiver may put before new data.
#[derive(Debug, Clone, Copy)]
pub(super) struct Credit {
    repairs: f32,
    /// The end of the stream when that was reckoned.
    end: u64,
}

impl Credit {
    pub(super) fn new(end: u64) -> Self {
        Self { repairs: MAX_CREDIT, end }
    }

    /// `end` is the first packet not yet sent.
    pub(super) fn spend(&mut self, end: u64) -> bool {
        let earned = (end - std::mem::replace(&mut self.end, end)) as f32 * CREDIT_PER_PACKET;
        self.repairs = (self.repairs + earned).min(MAX_CREDIT);
        let enough = self.repairs >= 1.0;
        self.repairs -= f32::from(enough);
        enough
    }
}

impl Repairs {
    pub(super) fn request(&mut self, sqn: u64, is_urgent: impl FnOnce() -> bool) {
        if self.urgent.contains(&sqn) {
            return;
        }
        if is_urgent() {
            self.spare.remove(&sqn);
            self.urgent.insert(sqn);
        } else {
            self.spare.insert(sqn);
        }
    }

    pub(super) fn is_owed(&self, sqn: u64) -> bool {
        self.urgent.contains(&sqn) || self.spare.contains(&sqn)
    }

    /// Tells the group that a packet has been asked for, so that others need not.
    pub(super) fn confirm(&mut self, sqn: u64) {
        let (wire, pending) = ((sqn as u32).to_be_bytes(), self.ncfs.len());
        match self.ncfs.back_mut().filter(|list| list.len() < MAX_NAKS) {
            // A list is in order, and has no number twice (RFC 3208, section 9.3).
            Some(list) if list.contains(&wire) => {}
            Some(list) => {
                let is_earlier =
                    |other: &_| sequence::is_after(sqn as u32, u32::from_be_bytes(*other));
                list.insert(list.partition_point(is_earlier), wire);
            }
            None if pending < MAX_PENDING_NCFS => self.ncfs.push_back(vec![wire]),
            None => {}
        }
    }

    pub(super) fn forget_before(&mut self, trail: u64) {
        for queue in [&mut self.urgent, &mut self.spare] {
            while queue.first().is_some_and(|&sqn| sqn < trail) {
                queue.pop_first();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_naks_of_several_receivers_are_confirmed_in_order() {
        let (mut repairs, wrap) = (Repairs::default(), sequence::start(0));
        [wrap + 2, wrap - 1, wrap + 2, wrap].into_iter().for_each(|sqn| repairs.confirm(sqn));
        assert_eq!(repairs.ncfs, [[u32::MAX, 0, 2].map(u32::to_be_bytes)]);
    }
}
