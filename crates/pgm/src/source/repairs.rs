//! The repairs that a source owes, and the confirmations (NCFs) of their NAKs.
//!
//! Urgent repairs go before new data. The first repair of a packet that the pace-setting member waits
//! for is always urgent, and others are while their receiver has credit. The rest are deferred until no
//! data waits, so that one receiver cannot starve the others.

use std::collections::{BTreeSet, VecDeque};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::SourceConfig;
use super::receivers::ReceiverTable;
use super::window::Window;
use crate::packet::MAX_NAKS;
use crate::sequence;

/// A NAK that comes within a round trip of a repair has crossed it on the way, and is ignored. The
/// round trip is taken to be at least this long.
const REPAIR_HOLD_OFF: Duration = Duration::from_micros(300);
const SPINNING_HOLD_OFF: Duration = Duration::from_micros(20);
const MAX_PENDING_NCFS: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Repairs {
    pub(super) urgent: BTreeSet<u64>,
    pub(super) deferred: BTreeSet<u64>,
    /// The sequence numbers of each NCF that waits to be sent.
    pub(super) ncfs: VecDeque<Vec<[u8; 4]>>,
    /// The number of packets that have been asked for, and that have been sent again.
    pub(super) requested: u64,
    pub(super) sent: u64,
}

/// What one NAK asks for.
#[derive(Debug, Clone, Copy)]
pub(super) struct NakRequest<'a> {
    pub(super) from: IpAddr,
    /// The member whose report came with the NAK. libzmq's NAKs have none.
    pub(super) member: Option<u64>,
    pub(super) first: u32,
    pub(super) others: &'a [[u8; 4]],
}

impl<'a> NakRequest<'a> {
    pub(super) fn sequence_numbers(
        self,
        window: &Window,
    ) -> impl Iterator<Item = u64> + Clone + use<'a> {
        let end = window.sent().end;
        let others = self.others.iter().copied().map(u32::from_be_bytes);
        let list = [self.first].into_iter().chain(others).take(MAX_NAKS);
        list.map(move |wire| sequence::expand(wire, end))
    }
}

impl Repairs {
    /// Queues the repairs that a NAK asks for, and the NCF that confirms it.
    pub(super) fn on_nak(
        &mut self,
        nak: NakRequest<'_>,
        window: &mut Window,
        receivers: &mut ReceiverTable,
        config: &SourceConfig,
        now: Instant,
    ) {
        let sent = window.sent();
        let asked = nak.sequence_numbers(window);
        let count = asked.clone().count() as u64;
        self.requested += count;
        let asked = asked.filter(|sqn| sent.contains(sqn));

        // In a small group of Fanwire members nobody holds back, so an NCF would only be a delay.
        let needs_ncf = nak.member.is_none() || !receivers.advice.is_small_group();
        let awaited = match nak.member {
            None if receivers.follows_nak_only() => 0,
            _ => receivers.limits.awaited,
        };
        let (mut credit, round_trip) = match nak.member {
            Some(id) => match receivers.member(id) {
                Some(member) => {
                    member.naks += count;
                    (Some(&mut member.credit), member.round_trip.map(|it| it.latest))
                }
                None => (None, None),
            },
            None => {
                receivers.nak_only.count_losses(asked.clone(), window);
                (receivers.nak_only.on_nak(nak.from, sent.end, now), None)
            }
        };
        let hold_off = match round_trip {
            Some(round_trip) if config.spins => round_trip.max(SPINNING_HOLD_OFF),
            _ => round_trip.unwrap_or_default().max(REPAIR_HOLD_OFF),
        };
        for sqn in asked {
            let repaired = window.entry(sqn).and_then(|entry| entry.repaired);
            if repaired.is_some_and(|repaired| now < repaired + hold_off)
                || self.urgent.contains(&sqn)
            {
                continue;
            }
            if needs_ncf && !self.deferred.contains(&sqn) {
                self.confirm(sqn);
            }
            let is_awaited = repaired.is_none() && sqn >= awaited;
            if is_awaited || credit.as_mut().is_some_and(|credit| credit.spend(sent.end)) {
                self.deferred.remove(&sqn);
                self.urgent.insert(sqn);
            } else {
                self.deferred.insert(sqn);
            }
        }
    }

    /// Notes that the first `count` urgent repairs have been sent.
    pub(super) fn on_urgent_sent(&mut self, count: usize, window: &mut Window, now: Instant) {
        self.sent += count as u64;
        mark_repaired(&mut self.urgent, count, window, now);
    }

    /// Notes that the first `count` deferred repairs have been sent.
    pub(super) fn on_deferred_sent(&mut self, count: usize, window: &mut Window, now: Instant) {
        self.sent += count as u64;
        mark_repaired(&mut self.deferred, count, window, now);
    }

    /// Queues an NCF, which tells the group that a packet has been asked for, so that others need not
    /// ask.
    fn confirm(&mut self, sqn: u64) {
        let wire = (sqn as u32).to_be_bytes();
        let pending = self.ncfs.len();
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
        for queue in [&mut self.urgent, &mut self.deferred] {
            while queue.first().is_some_and(|&sqn| sqn < trail) {
                queue.pop_first();
            }
        }
    }
}

fn mark_repaired(queue: &mut BTreeSet<u64>, count: usize, window: &mut Window, now: Instant) {
    for _ in 0..count {
        if let Some(entry) = queue.pop_first().and_then(|sqn| window.entry_mut(sqn)) {
            entry.repaired = Some(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_naks_of_several_receivers_are_confirmed_in_order() {
        let mut repairs = Repairs::default();
        let wrap = sequence::start(0);
        [wrap + 2, wrap - 1, wrap + 2, wrap].into_iter().for_each(|sqn| repairs.confirm(sqn));
        assert_eq!(repairs.ncfs, [[u32::MAX, 0, 2].map(u32::to_be_bytes)]);
    }
}
