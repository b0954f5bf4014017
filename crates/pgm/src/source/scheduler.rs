//! Chooses which paced packets go next, and when.
//!
//! Size probes and fragments go first, then urgent repairs, then new data, and last deferred repairs.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::time::Instant;

use super::SourceConfig;
use super::pacer::Pacer;
use super::repairs::Repairs;
use super::transmit_log::TransmitLog;
use super::window::Window;

#[derive(Debug)]
pub(super) struct Scheduler {
    pub(super) pacer: Pacer,
    pub(super) log: TransmitLog,
    /// The size probes and fragments that wait to be sent.
    pub(super) mtu_packets: VecDeque<Vec<u8>>,
}

/// The data packets and repairs that wait to be sent.
pub(super) struct Pending<'a> {
    pub(super) config: &'a SourceConfig,
    pub(super) window: &'a Window,
    pub(super) repairs: &'a Repairs,
    /// The new packets that the members can take.
    pub(super) sendable: Range<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Priority {
    UrgentRepair,
    Data,
    DeferredRepair,
}

/// Consecutive data packets that may go now.
#[derive(Debug, Clone, Copy)]
pub(super) struct PacketRun {
    pub(super) priority: Priority,
    pub(super) first: u64,
    pub(super) max_packets: usize,
}

/// The packets that are next in line, once the pacer allows them.
#[derive(Debug, Clone, Copy)]
struct Candidate {
    priority: Priority,
    first: u64,
    /// The allowance to wait for, in bytes.
    cost: usize,
    /// The part of the allowance that must stay unspent.
    reserve: usize,
}

impl Scheduler {
    pub(super) fn new(bits_per_second: f64, packet_size: usize, now: Instant) -> Self {
        Self {
            pacer: Pacer::new(bits_per_second, packet_size, now),
            log: TransmitLog::new(),
            mtu_packets: VecDeque::new(),
        }
    }

    /// Returns when the pacer allows the next packets, if any are waiting.
    pub(super) fn deadline(&self, pending: &Pending<'_>) -> Option<Instant> {
        let cost = match self.mtu_packets.front() {
            Some(packet) => packet.len() + pending.config.overhead,
            None => self.candidate(pending)?.cost,
        };
        Some(self.pacer.ready_at(cost))
    }

    /// Offers the first of `mtu_packets` to `send`, if the pacer allows it. Returns how many bytes have gone.
    pub(super) fn transmit_mtu_packet(
        &mut self,
        config: &SourceConfig,
        now: Instant,
        send: impl FnOnce(&[u8]) -> usize,
    ) -> Option<usize> {
        let packet = self.mtu_packets.front()?;
        let cost = packet.len() + config.overhead;
        if cost > self.pacer.allowance(now) {
            return None;
        }
        let sent = send(packet);
        if sent > 0 {
            self.pacer.spend(cost);
            self.mtu_packets.pop_front();
        }
        Some(sent)
    }

    /// Returns the data packets or repairs that may go now.
    pub(super) fn next_run(&mut self, pending: &Pending<'_>, now: Instant) -> Option<PacketRun> {
        let Candidate { priority, first, cost, reserve } = self.candidate(pending)?;
        let allowance = self.pacer.allowance(now);
        if allowance < cost {
            if priority != Priority::DeferredRepair {
                self.log.limited = Some(self.log.count);
            }
            return None;
        }
        let SourceConfig { packet_size, overhead, .. } = *pending.config;
        let allowed = ((allowance - reserve) / (packet_size + overhead)).max(1);
        let consecutive = |queue: &BTreeSet<u64>| {
            queue.iter().zip(first..).take(allowed).take_while(|(sqn, next)| *sqn == next).count()
        };
        let max_packets = match priority {
            Priority::UrgentRepair => consecutive(&pending.repairs.urgent),
            Priority::Data => allowed.min((pending.sendable.end - first) as usize),
            Priority::DeferredRepair => consecutive(&pending.repairs.deferred),
        };
        Some(PacketRun { priority, first, max_packets })
    }

    fn candidate(&self, pending: &Pending<'_>) -> Option<Candidate> {
        let Pending { config, window, repairs, sendable } = pending;
        let cost_of = |sqn| window.len_of(sqn) + config.overhead;
        let half_burst = self.pacer.burst() / 2;
        if let Some(&first) = repairs.urgent.first() {
            let cost = cost_of(first);
            return Some(Candidate { priority: Priority::UrgentRepair, first, cost, reserve: 0 });
        }
        let cost = match (sendable.end - sendable.start) as usize {
            0 => {
                // Half a burst is reserved for data, which may come at any moment.
                let &first = repairs.deferred.first()?;
                let cost = half_burst + cost_of(first);
                let priority = Priority::DeferredRepair;
                return Some(Candidate { priority, first, cost, reserve: half_burst });
            }
            1 => cost_of(sendable.start),
            // A timer and a system call for each packet would cost more than the packets.
            packets => (packets * config.packet_size).min(half_burst),
        };
        Some(Candidate { priority: Priority::Data, first: sendable.start, cost, reserve: 0 })
    }
}
