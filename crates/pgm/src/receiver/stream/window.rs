//! The receive window of one source (RFC 3208, section 6.1), which puts its packets in order.

use std::collections::BTreeMap;
use std::ops::Range;

use fanwire_zmtp::Limits;

use super::assembler::Assembler;
use super::requests::Requests;
use crate::position::Position;
use crate::receiver::{HELD_OVERHEAD, InboxState, Sink, SourceId};

#[derive(Debug)]
pub(super) struct ReceiveWindow {
    pub(super) id: SourceId,
    /// The position at which we joined the stream.
    pub(super) start: Position,
    /// The next packet to deliver.
    pub(super) next: u64,
    /// The first packet that is missing and still wanted.
    pub(super) have: u64,
    /// One past the newest packet that is known to exist.
    pub(super) end: u64,
    /// What is missing before this packet will never come.
    pub(super) trail: u64,
    /// The source that this one has replaced. Until that is all delivered, the sink knows nothing of this one.
    pub(super) predecessor: Option<SourceId>,
    /// The sink had no room at the last poll.
    pub(super) held_up: bool,
    /// The sink's backlog at the moment when it was told that the source has finished.
    pub(super) final_backlog: Option<InboxState>,
    pub(super) assembler: Assembler,
    /// The packets that wait behind a gap or for room in the sink.
    held: BTreeMap<u64, (Option<Position>, Box<[u8]>)>,
    held_bytes: usize,
}

/// A data packet or a repair that has arrived.
#[derive(Debug, Clone, Copy)]
pub(super) struct Segment<'a> {
    pub(super) sqn: u64,
    pub(super) position: Option<Position>,
    pub(super) tsdu: &'a [u8],
}

impl ReceiveWindow {
    pub(super) fn new(id: SourceId, next: u64, start: Option<Position>, limits: Limits) -> Self {
        Self {
            id,
            start: start.unwrap_or_default(),
            next,
            have: next,
            end: next,
            trail: next,
            predecessor: None,
            held_up: false,
            final_backlog: None,
            assembler: Assembler::new(id, limits, start),
            held: BTreeMap::new(),
            held_bytes: 0,
        }
    }

    /// Whether the sink has been told that the source has finished.
    pub(super) fn is_finished(&self) -> bool {
        self.final_backlog.is_some()
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    pub(super) fn holds(&self, sqn: u64) -> bool {
        self.held.contains_key(&sqn)
    }

    /// Returns the range in which missing packets are worth asking for. Unless `may_hold`, a packet
    /// that is newer than all held ones would be dropped, and each try would slow down the next.
    pub(super) fn requestable(&self, may_hold: bool) -> Range<u64> {
        match self.held.keys().next_back() {
            Some(&newest) if !may_hold && newest > self.have => self.have..newest,
            _ => self.have..self.end,
        }
    }

    pub(super) fn has_room(&self, sink: &impl Sink) -> bool {
        self.predecessor.is_none() && sink.has_room(self.id)
    }

    /// Delivers or holds a packet, and returns whether it was of use. Unless `may_hold`, a packet is
    /// held only in place of newer ones, which `requests` then asks for again.
    pub(super) fn accept(
        &mut self,
        Segment { sqn, position, tsdu }: Segment<'_>,
        may_hold: bool,
        requests: &mut Requests,
        sink: &mut impl Sink,
    ) -> bool {
        if self.holds(sqn) {
            return false;
        } else if sqn == self.next && self.has_room(sink) {
            self.assembler.feed(position, tsdu, sink);
            self.next += 1;
        } else if sqn >= self.next && (may_hold || self.make_room(sqn, tsdu.len(), requests)) {
            self.held.insert(sqn, (position, tsdu.into()));
            self.held_bytes += tsdu.len() + HELD_OVERHEAD;
        } else {
            return false;
        }
        true
    }

    /// Delivers what is in order and has room, and gives up on whatever is missing before the trail.
    pub(super) fn advance(&mut self, sink: &mut impl Sink) {
        while self.next < self.end && self.has_room(sink) {
            if let Some(entry) = self.held.first_entry().filter(|entry| *entry.key() == self.next) {
                let (position, tsdu) = entry.remove();
                self.held_bytes -= tsdu.len() + HELD_OVERHEAD;
                self.assembler.feed(position, &tsdu, sink);
                self.next += 1;
            } else if self.next < self.trail {
                self.next =
                    self.held.keys().next().map_or(self.trail, |&held| held.min(self.trail));
                self.assembler.lose(sink);
            } else {
                break;
            }
        }
        self.have = self.have.max(self.next).max(self.trail);
        while self.have < self.end && self.holds(self.have) {
            self.have += 1;
        }
    }

    /// Drops the newest packets in favour of an earlier one. Otherwise a window full of them would
    /// take repairs only in their exact order, and never catch up.
    fn make_room(&mut self, sqn: u64, len: usize, requests: &mut Requests) -> bool {
        let mut freed = 0;
        while freed < len + HELD_OVERHEAD
            && let Some(newest) = self.held.last_entry()
            && *newest.key() > sqn.max(self.have)
        {
            let (dropped, (_, tsdu)) = newest.remove_entry();
            freed += tsdu.len() + HELD_OVERHEAD;
            requests.rewind(dropped);
        }
        self.held_bytes -= freed;
        freed >= len + HELD_OVERHEAD
    }
}
