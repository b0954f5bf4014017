//! A receiver's view of one source: its receive window.

mod assembler;
mod cadence;
mod copies;
mod requests;
mod sizing;
mod tally;
mod upstream;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::{
    Backlog, Common, Departure, HELD_OVERHEAD, ReceiverConfig, Sink, SourceId, SourceStats,
};
use crate::feedback::Advice;
use crate::packet::extension::SIZE_PROBE_HEADER;
use crate::packet::{Body, Data, Extension, Options, Packet, Spm, Tsi};
use crate::position::Position;
use crate::{Interest, sequence};
use assembler::Assembler;
use cadence::Cadence;
use copies::Copies;
use requests::{Requests, Whom};
use sizing::Sizing;
use tally::Tally;

/// A Fanwire source sends an SPM every second.
const FANWIRE_EXPIRY: Duration = Duration::from_secs(8);
/// libzmq sends one only every 30 s.
const STOCK_EXPIRY: Duration = Duration::from_secs(300);
/// A closing source sends one every 16 ms for as long as it repairs.
const FINISHED_EXPIRY: Duration = Duration::from_secs(1);
/// A source shares the memory and the socket for this long after its last data.
const BUSY: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Stream {
    id: SourceId,
    tsi: Tsi,
    address: SocketAddr,
    fanwire: bool,
    /// Where we joined its stream.
    start: Position,
    /// The next packet to deliver.
    next: u64,
    /// The first packet that is still wanted.
    have: u64,
    /// One past the newest packet known to exist.
    end: u64,
    last_data: Option<Instant>,
    tally: Tally,
    /// What is missing before this packet will never come.
    trail: u64,
    /// A later source has taken its seat, so nothing more will come.
    pub(super) is_unseated: bool,
    /// The source whose seat it has taken. Until that is all delivered, the sink knows nothing of this one.
    pub(super) behind: Option<SourceId>,
    /// The sink had no room at the last poll.
    held_up: bool,
    held: BTreeMap<u64, (Option<Position>, Box<[u8]>)>,
    held_bytes: usize,
    requests: Requests,
    assembler: Assembler,
    spm: Option<LastSpm>,
    solicited: Option<Instant>,
    /// The number and the topic of its last roll call.
    question: Option<(u16, Box<[u8]>)>,
    /// What it was last told that we want.
    told: Interest,
    cadence: Cadence,
    copies: Copies,
    sizing: Sizing,
    joined: Instant,
    heard: Instant,
    /// Its departure has been announced. It is remembered for a while, so that its last SPMs do
    /// not look like a new source.
    departed: bool,
    final_backlog: Backlog,
    pub(super) stats: SourceStats,
}

#[derive(Debug, Clone, Copy)]
struct LastSpm {
    sqn: u32,
    end: u64,
    position: Option<Position>,
    fin: bool,
    upstream: SocketAddr,
    advice: Option<Advice>,
}

/// Where to join a stream.
#[derive(Debug, Clone, Copy)]
pub(super) enum Start {
    /// At the packet that is heard or announced.
    Here,
    Beginning,
    Resume(Bookmark),
}

/// How far a Fanwire source's stream was delivered or reported.
#[derive(Debug, Clone, Copy)]
pub(super) struct Bookmark {
    next: u32,
    position: Position,
    pub(super) joined: Instant,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Arrival {
    Original,
    Repair(Whom),
}

impl Stream {
    /// A repair is no place to start.
    pub(super) fn join(
        id: SourceId,
        address: SocketAddr,
        packet: &Packet<'_>,
        start: Start,
        config: &ReceiverConfig,
        now: Instant,
    ) -> Option<Self> {
        let (trail, first) = match packet.body {
            Body::Data(Data { repair: false, sqn, trail, .. }) => (trail, sqn),
            Body::Spm(Spm { trail, lead, .. })
                if !matches!(start, Start::Here) || !packet.options.fin =>
            {
                (trail, lead.wrapping_add(1))
            }
            _ => return None,
        };
        let (next, position) = match start {
            Start::Beginning => (trail, Some(Position::default())),
            // After long enough, the numbers have wrapped past it.
            Start::Resume(Bookmark { next, position, .. })
                if (first.wrapping_sub(next) as i32).unsigned_abs() < 1 << 30 =>
            {
                (next, Some(position))
            }
            _ => (first, packet.options.position),
        };
        let next = sequence::start(next);
        Some(Self {
            id,
            tsi: packet.tsi,
            address,
            fanwire: packet.options.position.is_some(),
            start: position.unwrap_or_default(),
            next,
            have: next,
            end: next,
            last_data: None,
            tally: Tally::new(packet.options.transmissions),
            trail: next,
            is_unseated: false,
            behind: None,
            held_up: false,
            held: BTreeMap::new(),
            held_bytes: 0,
            requests: Requests::default(),
            assembler: Assembler::new(id, config.limits, position),
            spm: None,
            solicited: None,
            question: None,
            told: Interest::default(),
            cadence: Cadence::default(),
            copies: Copies::default(),
            sizing: Sizing::default(),
            joined: now,
            heard: now,
            departed: false,
            final_backlog: Backlog::default(),
            stats: SourceStats::default(),
        })
    }

    pub(super) fn id(&self) -> SourceId {
        self.id
    }

    pub(super) fn announce(&self, sink: &mut impl Sink) {
        sink.joined(self.id, self.address.ip(), self.tsi, self.fanwire);
    }

    fn has_room(&self, sink: &impl Sink) -> bool {
        self.behind.is_none() && sink.has_room(self.id)
    }

    pub(super) fn bookmark(&self) -> Option<Bookmark> {
        let position = self.assembler.accounted.filter(|_| !self.departed)?;
        Some(Bookmark { next: self.next as u32, position, joined: self.joined })
    }

    pub(super) fn joined_if_fanwire(&self) -> Option<Instant> {
        self.fanwire.then_some(self.joined)
    }

    pub(super) fn is_fanwire(&self) -> bool {
        self.fanwire
    }

    /// Whether it is Fanwire's, and has not ended.
    pub(super) fn is_live_fanwire(&self) -> bool {
        self.fanwire && !self.departed
    }

    pub(super) fn heard(&self) -> Instant {
        self.heard
    }

    /// The memory of packets that wait behind a gap, or for room.
    pub(super) fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    /// The memory of the unfinished message.
    pub(super) fn partial_bytes(&self) -> usize {
        self.assembler.held()
    }

    pub(super) fn is_busy(&self, now: Instant) -> bool {
        self.last_data.is_some_and(|last| now < last + BUSY)
    }

    /// Takes a packet. One that has to wait is kept only if `may_hold`, and else asked for again.
    pub(super) fn handle(
        &mut self,
        packet: &Packet<'_>,
        may_hold: bool,
        common: &mut Common,
        now: Instant,
        sink: &mut impl Sink,
    ) {
        let trail = match packet.body {
            Body::Spm(spm) if self.spm.is_none_or(|last| sequence::is_after(spm.sqn, last.sqn)) => {
                self.handle_spm(spm, packet);
                spm.trail
            }
            _ if self.departed => return,
            Body::Data(Data { repair, sqn, trail, tsdu }) => {
                let arrival =
                    if repair { Arrival::Repair(Whom::Source) } else { Arrival::Original };
                let sqn = sequence::expand(sqn, self.next);
                (self.end, self.last_data) = (self.end.max(sqn + 1), Some(now));
                self.tally.arrive(packet.options.transmissions, now);
                if self.accept(sqn, packet.options.position, tsdu, may_hold, sink) {
                    self.fulfil(sqn, arrival, common, now);
                }
                trail
            }
            Body::Extension(Extension::PeerRepair { sqn, position, tsdu, .. }) => {
                let sqn = sequence::expand(sqn, self.next);
                // No challenge has proved a neighbour live, and a recording fits again once the
                // numbers have wrapped. Its position gives it away.
                let is_old = (position.zip(self.assembler.accounted))
                    .is_some_and(|(position, accounted)| position.messages_until(accounted) > 0);
                if sqn < self.end && !is_old && self.accept(sqn, position, tsdu, may_hold, sink) {
                    self.fulfil(sqn, Arrival::Repair(Whom::Neighbours), common, now);
                }
                return self.advance(sink);
            }
            Body::Ncf(nak) => {
                let list = packet.options.nak_list.iter().copied().map(u32::from_be_bytes);
                return self.overhear([nak.sqn].into_iter().chain(list), Whom::Source, common, now);
            }
            Body::Extension(Extension::PeerNak { list, .. }) => {
                let list = list.iter().copied().map(u32::from_be_bytes);
                return self.overhear(list, Whom::Neighbours, common, now);
            }
            Body::Extension(Extension::SizeProbe { is_smallest, padding }) => {
                return self
                    .sizing
                    .on_probe((SIZE_PROBE_HEADER + padding.len()) as u16, is_smallest);
            }
            _ => return,
        };
        if !self.departed {
            self.heard = now;
            self.trail = self.trail.max(sequence::expand(trail, self.next).min(self.end));
            self.advance(sink);
        }
    }

    /// Returns the packet that a fragment completes.
    pub(super) fn on_fragment(&mut self, total: u16, offset: u16, bytes: &[u8]) -> Option<Vec<u8>> {
        self.sizing.on_fragment(total, offset, bytes)
    }

    /// Delivers or holds a packet. Returns whether it was of use.
    fn accept(
        &mut self,
        sqn: u64,
        position: Option<Position>,
        tsdu: &[u8],
        may_hold: bool,
        sink: &mut impl Sink,
    ) -> bool {
        if self.held.contains_key(&sqn) {
            return false;
        } else if sqn == self.next && self.has_room(sink) {
            self.assembler.feed(position, tsdu, sink);
            self.next += 1;
        } else if sqn >= self.next && (may_hold || self.make_room(sqn, tsdu.len())) {
            self.held.insert(sqn, (position, tsdu.into()));
            self.held_bytes += tsdu.len() + HELD_OVERHEAD;
        } else {
            return false;
        }
        true
    }

    /// Drops the newest packets in favour of an earlier one. Otherwise a window full of them would
    /// take repairs only in their exact order, and never catch up.
    fn make_room(&mut self, sqn: u64, len: usize) -> bool {
        let mut freed = 0;
        while freed < len + HELD_OVERHEAD {
            let newest = self.held.last_entry().filter(|it| *it.key() > sqn.max(self.have));
            let Some((dropped, (_, tsdu))) = newest.map(|entry| entry.remove_entry()) else {
                break;
            };
            freed += tsdu.len() + HELD_OVERHEAD;
            self.requests.rewind(dropped);
        }
        self.held_bytes -= freed;
        freed >= len + HELD_OVERHEAD
    }

    fn fulfil(&mut self, sqn: u64, arrival: Arrival, common: &mut Common, now: Instant) {
        let by = if let Arrival::Repair(whom) = arrival { whom } else { Whom::Source };
        self.stats.repairs += u64::from(arrival != Arrival::Original);
        self.stats.peer_repairs += u64::from(by == Whom::Neighbours);
        // libzmq sends one repair each time a packet wakes it, so each one is answered with a NAK.
        if self.requests.fulfil(sqn, by, now) && !self.fanwire && by == Whom::Source {
            self.requests.hurry(now + self.timing(common).backoff);
        }
    }

    fn handle_spm(&mut self, spm: Spm, packet: &Packet<'_>) {
        let Options { position, fin, nak_port, advice, question, .. } = packet.options;
        let end = sequence::expand(spm.lead.wrapping_add(1), self.next);
        let upstream = SocketAddr::new(spm.path, nak_port.unwrap_or(packet.port));
        self.spm = Some(LastSpm { sqn: spm.sqn, end, position, fin, upstream, advice });
        self.cadence.polled |= advice.is_some_and(|advice| advice.poll);
        if let Some(question) = question {
            self.question = Some((question.number, question.topic.into()));
        }
        if !self.departed {
            self.end = self.end.max(end);
            self.tally.learn(packet.options.transmissions);
        }
    }

    /// Delivers what is in order and has room, giving up on whatever is missing before the trail.
    fn advance(&mut self, sink: &mut impl Sink) {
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
        while self.have < self.end && self.held.contains_key(&self.have) {
            self.have += 1;
        }
        let is_due = !self.departed && self.behind.is_none();
        let Some(spm) = self.spm.as_mut().filter(|spm| spm.end == self.next && is_due) else {
            return;
        };
        if let Some(position) = spm.position.take() {
            self.assembler.reach(position, sink);
        }
        // An end before packets that are known to exist is none.
        if spm.fin && self.next == self.end {
            if self.assembler.is_mid_message() {
                self.assembler.break_off(sink);
            }
            (self.departed, self.cadence.polled, self.final_backlog) =
                (true, true, sink.backlog(self.id));
            sink.left(self.id, self.stats, Departure::Finished);
        }
    }

    /// Delivers what has waited for room, and gives up on what has been missing for too long.
    pub(super) fn deliver(&mut self, config: &ReceiverConfig, now: Instant, sink: &mut impl Sink) {
        self.advance(sink);
        while self.has_room(sink)
            && self.requests.since(self.next).is_some_and(|since| now >= since + config.recovery)
        {
            self.trail = self.next + 1;
            self.advance(sink);
        }
        self.held_up = self.behind.is_some() || (self.next < self.end && !self.has_room(sink));
    }

    /// Drops the unfinished message, to free its memory.
    pub(super) fn shed(&mut self, sink: &mut impl Sink) {
        self.assembler.lose(sink);
    }

    /// Ends a stream that has gone silent: delivers what is held, and reports the rest. Returns
    /// whether there was room to finish that.
    pub(super) fn expire(&mut self, sink: &mut impl Sink) -> bool {
        self.trail = self.end;
        self.advance(sink);
        let is_over = self.next == self.end && self.behind.is_none();
        if is_over && !self.departed {
            self.assembler.break_off(sink);
            sink.left(self.id, self.stats, Departure::Silent);
        }
        is_over
    }

    pub(super) fn is_held_up(&self) -> bool {
        self.held_up
    }

    /// When its silence means that it is gone. Until then a cut link can heal with nothing lost.
    pub(super) fn expiry(&self, config: &ReceiverConfig) -> Instant {
        self.heard
            + match self.spm {
                _ if self.is_unseated => Duration::ZERO,
                Some(LastSpm { fin: true, .. }) if !self.departed => FINISHED_EXPIRY,
                _ if self.fanwire || self.departed => FANWIRE_EXPIRY.max(config.recovery),
                _ => STOCK_EXPIRY.max(config.recovery),
            }
    }

    pub(super) fn deadline(&self, config: &ReceiverConfig) -> Option<Instant> {
        let given_up = self.held_up && self.trail == self.end;
        let expiry = (!given_up).then(|| self.expiry(config));
        [self.requests.deadline(), self.cadence.due, expiry].into_iter().flatten().min()
    }
}
