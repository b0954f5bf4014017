//! A receiver's view of one source. `window` puts the source's packets in order, `upstream` sends
//! NAKs and reports about them, and [`Stream`] follows the source from joining to its end.

mod assembler;
mod copies;
mod counter;
mod path_mtu;
mod report_timer;
mod requests;
mod upstream;
mod window;

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::{Departure, Quota, ReceiverConfig, Shared, Sink, SourceId, SourceStats};
use crate::feedback::Advice;
use crate::packet::extension::SIZE_PROBE_HEADER;
use crate::packet::{Body, Data, Extension, Options, Packet, Spm};
use crate::position::Position;
use crate::sequence;
use requests::Repairer;
use upstream::Upstream;
use window::{ReceiveWindow, Segment};

/// A Fanwire source sends an SPM every second, and is given up after this much silence.
const FANWIRE_EXPIRY: Duration = Duration::from_secs(8);
/// libzmq sends an SPM only every 30 s.
const LIBZMQ_EXPIRY: Duration = Duration::from_secs(300);
/// A closing source sends an SPM every 16 ms for as long as it repairs.
const FINISHED_EXPIRY: Duration = Duration::from_secs(1);
/// A source has a part of the memory and of the socket's buffer for this long after its last data.
const BUSY: Duration = Duration::from_secs(1);
/// A member that leaves cannot wait to see whether it was heard, so it says so this many times.
const LEAVE_REPORTS: usize = 3;

/// A stream that has finished is kept for a while, so that its last SPMs do not look like a new source.
#[derive(Debug)]
pub(super) struct Stream {
    window: ReceiveWindow,
    upstream: Upstream,
    spm: Option<LastSpm>,
    joined: Instant,
    last_data: Option<Instant>,
    /// A later source on the same host has its instance number, so nothing more will come.
    pub(super) is_replaced: bool,
    repairs: u64,
    peer_repairs: u64,
}

#[derive(Debug, Clone, Copy)]
struct LastSpm {
    sqn: u32,
    /// One past the leading edge.
    end: u64,
    /// The position at `end`, until the assembler has been told of it.
    position: Option<Position>,
    fin: bool,
}

/// Where to join a stream.
#[derive(Debug, Clone, Copy)]
pub(super) enum Start {
    /// At the packet that is heard or announced.
    Here,
    Beginning,
    Resume(ResumePoint),
}

/// How far a Fanwire source's stream was delivered or reported when the source fell silent.
#[derive(Debug, Clone, Copy)]
pub(super) struct ResumePoint {
    next: u32,
    position: Position,
    pub(super) joined: Instant,
}

impl Stream {
    /// Joins a stream at a packet. Returns `None` if one cannot start there, as at a repair.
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
            // A resume point that is too far back is useless, because the numbers may have wrapped past it.
            Start::Resume(ResumePoint { next, position, .. })
                if (first.wrapping_sub(next) as i32).unsigned_abs() < 1 << 30 =>
            {
                (next, Some(position))
            }
            _ => (first, packet.options.position),
        };
        Some(Self {
            window: ReceiveWindow::new(id, sequence::start(next), position, config.limits),
            upstream: Upstream::new(address, packet, now),
            spm: None,
            joined: now,
            last_data: None,
            is_replaced: false,
            repairs: 0,
            peer_repairs: 0,
        })
    }

    pub(super) fn id(&self) -> SourceId {
        self.window.id
    }

    pub(super) fn stats(&self) -> SourceStats {
        SourceStats {
            naks: self.upstream.naks,
            repairs: self.repairs,
            peer_repairs: self.peer_repairs,
        }
    }

    /// Returns the source whose last messages must be delivered before this one's first.
    pub(super) fn predecessor(&self) -> Option<SourceId> {
        self.window.predecessor
    }

    pub(super) fn set_predecessor(&mut self, predecessor: Option<SourceId>) {
        self.window.predecessor = predecessor;
    }

    /// Tells the sink that the source has joined.
    pub(super) fn announce(&self, sink: &mut impl Sink) {
        let Upstream { address, tsi, is_fanwire, .. } = self.upstream;
        sink.joined(self.id(), address.ip(), tsi, is_fanwire);
    }

    pub(super) fn resume_point(&self) -> Option<ResumePoint> {
        let position = self.window.assembler.accounted.filter(|_| !self.window.is_finished())?;
        Some(ResumePoint { next: self.window.next as u32, position, joined: self.joined })
    }

    pub(super) fn joined_if_fanwire(&self) -> Option<Instant> {
        self.is_fanwire().then_some(self.joined)
    }

    pub(super) fn is_fanwire(&self) -> bool {
        self.upstream.is_fanwire
    }

    /// Whether the source is Fanwire, and has not finished.
    pub(super) fn is_live_fanwire(&self) -> bool {
        self.is_fanwire() && !self.window.is_finished()
    }

    pub(super) fn heard(&self) -> Instant {
        self.upstream.heard
    }

    pub(super) fn advice(&self, shared: &Shared) -> Advice {
        self.upstream.advice(shared)
    }

    /// Returns the memory of the packets that wait behind a gap, or for room.
    pub(super) fn held_bytes(&self) -> usize {
        self.window.held_bytes()
    }

    /// Returns the memory of the unfinished message.
    pub(super) fn partial_bytes(&self) -> usize {
        self.window.assembler.held()
    }

    pub(super) fn is_busy(&self, now: Instant) -> bool {
        self.last_data.is_some_and(|last| now < last + BUSY)
    }

    pub(super) fn is_held_up(&self) -> bool {
        self.window.held_up
    }

    /// Takes a packet. If it has to wait, it is kept only if `may_hold`, and is otherwise asked for again.
    pub(super) fn handle(
        &mut self,
        packet: &Packet<'_>,
        may_hold: bool,
        shared: &mut Shared,
        now: Instant,
        sink: &mut impl Sink,
    ) {
        let trail = match packet.body {
            Body::Spm(spm) if self.spm.is_none_or(|last| sequence::is_after(spm.sqn, last.sqn)) => {
                self.handle_spm(spm, packet);
                spm.trail
            }
            _ if self.window.is_finished() => return,
            Body::Data(Data { repair, sqn, trail, tsdu }) => {
                let sqn = sequence::expand(sqn, self.window.next);
                self.window.end = self.window.end.max(sqn + 1);
                self.last_data = Some(now);
                self.upstream.counter.arrive(packet.options.transmissions, now);
                let segment = Segment { sqn, position: packet.options.position, tsdu };
                if self.window.accept(segment, may_hold, &mut self.upstream.requests, sink) {
                    self.repairs += u64::from(repair);
                    self.complete_request(sqn, shared, now);
                }
                trail
            }
            Body::Extension(Extension::PeerRepair { sqn, position, tsdu, .. }) => {
                let sqn = sequence::expand(sqn, self.window.next);
                return self.handle_peer_repair(
                    Segment { sqn, position, tsdu },
                    may_hold,
                    now,
                    sink,
                );
            }
            Body::Ncf(nak) => {
                let list = packet.options.nak_list.iter().copied().map(u32::from_be_bytes);
                return self.suppress(
                    [nak.sqn].into_iter().chain(list),
                    Repairer::Source,
                    shared,
                    now,
                );
            }
            Body::Extension(Extension::PeerNak { list, .. }) => {
                let list = list.iter().copied().map(u32::from_be_bytes);
                return self.suppress(list, Repairer::Neighbours, shared, now);
            }
            Body::Extension(Extension::SizeProbe { is_smallest, padding }) => {
                let size = (SIZE_PROBE_HEADER + padding.len()) as u16;
                return self.upstream.path_mtu.on_probe(size, is_smallest);
            }
            _ => return,
        };
        if !self.window.is_finished() {
            self.upstream.heard = now;
            let trail = sequence::expand(trail, self.window.next).min(self.window.end);
            self.window.trail = self.window.trail.max(trail);
            self.advance(sink);
        }
    }

    /// Returns the packet that a fragment completes.
    pub(super) fn on_fragment(&mut self, total: u16, offset: u16, bytes: &[u8]) -> Option<Vec<u8>> {
        self.upstream.path_mtu.on_fragment(total, offset, bytes)
    }

    /// Delivers what has waited for room, and gives up on what has been missing for too long.
    pub(super) fn deliver(&mut self, config: &ReceiverConfig, now: Instant, sink: &mut impl Sink) {
        self.advance(sink);
        while self.window.has_room(sink)
            && let Some(missing_since) = self.upstream.requests.since(self.window.next)
            && now >= missing_since + config.recovery
        {
            self.window.trail = self.window.next + 1;
            self.advance(sink);
        }
        let window = &mut self.window;
        window.held_up =
            window.predecessor.is_some() || (window.next < window.end && !window.has_room(sink));
    }

    /// Sends the NAKs and reports that are due.
    pub(super) fn send_due(
        &mut self,
        quota: Quota,
        shared: &mut Shared,
        now: Instant,
        sink: &impl Sink,
    ) {
        self.upstream.send_due(&self.window, quota, shared, now, sink);
    }

    /// Tells the source that this member is leaving.
    pub(super) fn leave(
        &mut self,
        quota: Quota,
        shared: &mut Shared,
        now: Instant,
        sink: &impl Sink,
    ) {
        for _ in 0..LEAVE_REPORTS {
            self.upstream.leave(&self.window, quota, shared, now, sink);
        }
    }

    /// Drops the unfinished message, to free its memory.
    pub(super) fn drop_partial_message(&mut self, sink: &mut impl Sink) {
        self.window.assembler.lose(sink);
    }

    /// Ends a stream that has gone silent. It delivers what is held, and reports the rest as lost.
    /// Returns whether the sink had room for all of that.
    pub(super) fn expire(&mut self, sink: &mut impl Sink) -> bool {
        self.window.trail = self.window.end;
        self.advance(sink);
        let is_over = self.window.next == self.window.end && self.window.predecessor.is_none();
        if is_over && !self.window.is_finished() {
            self.window.assembler.break_off(sink);
            sink.left(self.id(), self.stats(), Departure::Silent);
        }
        is_over
    }

    /// Returns when the source's silence means that it is gone. Until then a cut link can heal with nothing lost.
    pub(super) fn expiry(&self, config: &ReceiverConfig) -> Instant {
        let is_finished = self.window.is_finished();
        let timeout = match self.spm {
            _ if self.is_replaced => Duration::ZERO,
            Some(LastSpm { fin: true, .. }) if !is_finished => FINISHED_EXPIRY,
            _ if self.is_fanwire() || is_finished => FANWIRE_EXPIRY.max(config.recovery),
            _ => LIBZMQ_EXPIRY.max(config.recovery),
        };
        self.heard() + timeout
    }

    pub(super) fn deadline(&self, config: &ReceiverConfig) -> Option<Instant> {
        let waits_only_for_room = self.window.held_up && self.window.trail == self.window.end;
        let expiry = (!waits_only_for_room).then(|| self.expiry(config));
        let Upstream { requests, report_timer, .. } = &self.upstream;
        [requests.deadline(), report_timer.due, expiry].into_iter().flatten().min()
    }

    fn handle_spm(&mut self, spm: Spm, packet: &Packet<'_>) {
        let Options { position, fin, transmissions, .. } = packet.options;
        let end = sequence::expand(spm.lead.wrapping_add(1), self.window.next);
        self.spm = Some(LastSpm { sqn: spm.sqn, end, position, fin });
        self.upstream.on_spm(spm, packet);
        if !self.window.is_finished() {
            self.window.end = self.window.end.max(end);
            self.upstream.counter.learn(transmissions);
        }
    }

    fn handle_peer_repair(
        &mut self,
        segment: Segment<'_>,
        may_hold: bool,
        now: Instant,
        sink: &mut impl Sink,
    ) {
        // No challenge has proved a neighbour live, and a recorded repair fits again once the sequence
        // numbers have wrapped. Only its position shows that it is old.
        let is_old = (segment.position.zip(self.window.assembler.accounted))
            .is_some_and(|(position, accounted)| position.messages_until(accounted) > 0);
        let requests = &mut self.upstream.requests;
        if segment.sqn < self.window.end
            && !is_old
            && self.window.accept(segment, may_hold, requests, sink)
        {
            self.repairs += 1;
            self.peer_repairs += 1;
            requests.complete(segment.sqn, Repairer::Neighbours, now);
        }
        self.advance(sink);
    }

    /// Closes any request for a packet that has come from the source.
    fn complete_request(&mut self, sqn: u64, shared: &mut Shared, now: Instant) {
        let was_requested = self.upstream.requests.complete(sqn, Repairer::Source, now);
        // libzmq sends one repair each time a packet wakes it, so each one is answered with a NAK.
        if was_requested && !self.is_fanwire() {
            let backoff = self.upstream.timing(shared).backoff;
            self.upstream.requests.expedite(now + backoff);
        }
    }

    fn suppress(
        &mut self,
        list: impl Iterator<Item = u32>,
        repairer: Repairer,
        shared: &mut Shared,
        now: Instant,
    ) {
        let next = self.window.next;
        if next < self.window.end {
            let list = list.map(|wire| sequence::expand(wire, next));
            self.upstream.suppress(list, repairer, shared, now);
        }
    }

    /// Delivers what it can. Once delivery has caught up with the last SPM, it acts on that SPM's
    /// position and on its announcement of the end.
    fn advance(&mut self, sink: &mut impl Sink) {
        let window = &mut self.window;
        window.advance(sink);
        if window.is_finished() || window.predecessor.is_some() {
            return;
        }
        let Some(spm) = self.spm.as_mut().filter(|spm| spm.end == window.next) else { return };
        if let Some(position) = spm.position.take() {
            window.assembler.reach(position, sink);
        }
        // An end is not believed if later packets are known to exist.
        if spm.fin && window.next == window.end {
            if window.assembler.is_mid_message() {
                window.assembler.break_off(sink);
            }
            window.final_backlog = Some(sink.backlog(window.id));
            self.upstream.report_timer.polled = true;
            sink.left(self.id(), self.stats(), Departure::Finished);
        }
    }
}
