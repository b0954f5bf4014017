//! Repair by peers: the packets that a member keeps for its neighbours, and its offers of them.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use super::{HELD_OVERHEAD, SourceId};
use crate::packet::{Body, Extension, Origin, Packet, Tsi};
use crate::position::Position;

/// A member that has a packet answers within this time, and the one that has asked waits twice as long.
pub(super) const WINDOW: Duration = Duration::from_millis(1);
/// Peers' repairs are not paced, so they are held to this share of the data.
const CREDIT_PER_PACKET: f32 = 0.25;
const MAX_CREDIT: f32 = 64.0;

type Key = (SourceId, u32);

#[derive(Debug)]
pub(super) struct PeerRepair {
    /// A packet is dropped once anyone has repaired it, so no member can make its peers repeat
    /// themselves.
    packets: BTreeMap<Key, (Option<Position>, Box<[u8]>)>,
    /// The packets in the order in which they were kept, each with its memory.
    order: VecDeque<(Key, usize)>,
    bytes: usize,
    limit: usize,
    offers: BTreeMap<Key, (Instant, Tsi, Origin)>,
    credit: f32,
}

impl PeerRepair {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            packets: BTreeMap::new(),
            order: VecDeque::new(),
            bytes: 0,
            limit,
            offers: BTreeMap::new(),
            credit: MAX_CREDIT,
        }
    }

    pub(super) fn memory(&self) -> usize {
        self.bytes
    }

    pub(super) fn keep(&mut self, key: Key, position: Option<Position>, tsdu: &[u8]) {
        self.packets.insert(key, (position, tsdu.into()));
        self.order.push_back((key, tsdu.len() + HELD_OVERHEAD));
        self.bytes += tsdu.len() + HELD_OVERHEAD;
        self.credit = (self.credit + CREDIT_PER_PACKET).min(MAX_CREDIT);
        while self.bytes > self.limit
            && let Some((oldest, cost)) = self.order.pop_front()
        {
            self.bytes -= cost;
            self.withdraw(oldest);
        }
    }

    /// Schedules a repair that a neighbour has asked for. It goes at `due`, unless another member sends
    /// it first.
    pub(super) fn offer(&mut self, key: Key, tsi: Tsi, source: Origin, due: Instant) {
        if self.packets.contains_key(&key) && (self.offers.len() as f32) + 1.0 <= self.credit {
            self.offers.entry(key).or_insert((due, tsi, source));
        }
    }

    pub(super) fn withdraw(&mut self, key: Key) {
        self.packets.remove(&key);
        self.offers.remove(&key);
    }

    /// Takes the repairs that are due.
    pub(super) fn take_due(&mut self, port: u16, now: Instant) -> impl Iterator<Item = Vec<u8>> {
        let due = self.offers.extract_if(.., move |_, (due, ..)| *due <= now);
        let packets = &mut self.packets;
        let credit = &mut self.credit;
        due.filter_map(move |(key, (_, tsi, source))| {
            let (position, tsdu) = packets.remove(&key)?;
            *credit -= 1.0;
            let repair = Extension::PeerRepair { source, sqn: key.1, position, tsdu: &tsdu };
            Some(Packet::plain(tsi, port, Body::Extension(repair)).to_bytes())
        })
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.offers.values().map(|(due, ..)| *due).min()
    }
}
