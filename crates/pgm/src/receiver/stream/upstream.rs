//! What a member says about one stream: NAKs, reports and requests for an SPM.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::Stream;
use super::requests::{Timing, Whom};
use crate::feedback::{Advice, Report};
use crate::packet::{Body, Extension, MAX_NAKS, Nak, Options, Packet};
use crate::receiver::{Common, Share, Sink, backoff};
use crate::sequence;

/// A large group's NAKs are spread over this many round trips. About five then go out for a packet
/// that a thousand members miss.
const BACKOFF_ROUND_TRIPS: u32 = 6;
/// Timers are no more exact than this.
const SHORTEST_ROUND_TRIP: Duration = Duration::from_micros(250);
const SOLICIT_INTERVAL: Duration = Duration::from_millis(10);
/// However many sources share the memory and the socket, each may send this many packets at a time.
const MIN_SHARE: u32 = 32;

impl Stream {
    /// What the source has said of the group or, failing that, what we have overheard.
    pub(in crate::receiver) fn advice(&self, common: &Common) -> Advice {
        let overheard = || Advice { members: common.crowd.size(), ..Advice::default() };
        self.spm.and_then(|spm| spm.advice).unwrap_or_else(overheard)
    }

    pub(super) fn timing(&self, common: &mut Common) -> Timing {
        let advice @ Advice { members, round_trip, .. } = self.advice(common);
        let window = round_trip.max(SHORTEST_ROUND_TRIP) * BACKOFF_ROUND_TRIPS;
        let backoff = match advice.is_small_group() {
            true => Duration::ZERO,
            false => backoff::draw(&mut common.rng, window, members),
        };
        Timing { backoff, round_trip, spins: common.config.spins }
    }

    /// In a large group, another member's request stands for ours.
    pub(super) fn overhear(
        &mut self,
        list: impl Iterator<Item = u32>,
        whom: Whom,
        common: &mut Common,
        now: Instant,
    ) {
        if self.next < self.end && !self.advice(common).is_small_group() {
            let timing = self.timing(common);
            list.for_each(|wire| {
                self.requests.overhear(sequence::expand(wire, self.next), whom, timing, now)
            });
        }
    }

    /// Sends what is due.
    pub(in crate::receiver) fn speak(
        &mut self,
        share: Share,
        common: &mut Common,
        now: Instant,
        sink: &impl Sink,
    ) {
        self.ask(share, common, now, sink);
        let Some(spm) = self.spm else {
            if self.fanwire
                && self.solicited.is_none_or(|last| self.heard >= last + SOLICIT_INTERVAL)
            {
                self.solicit(common, now);
            }
            return;
        };
        let Some(advice) = spm.advice else { return self.cadence.due = None };
        if advice.on_demand && self.told != *sink.interest() && !self.departed {
            (self.told, self.cadence.polled) = (sink.interest().clone(), true);
        }
        let report = self.report(share, common, now, sink);
        if self.cadence.is_due(&report, advice, &mut common.rng, now) {
            self.send_report(report, common, now);
            self.cadence.is_due(&report, advice, &mut common.rng, now);
        }
    }

    pub(in crate::receiver) fn leave(
        &mut self,
        share: Share,
        common: &mut Common,
        now: Instant,
        sink: &impl Sink,
    ) {
        if self.cadence.has_spoken() && !self.departed {
            let report = Report { leaving: true, ..self.report(share, common, now, sink) };
            self.send_report(report, common, now);
        }
    }

    fn ask(&mut self, share: Share, common: &mut Common, now: Instant, sink: &impl Sink) {
        if self.have == self.end || (self.held_up && !share.may_hold) {
            // With no room, a repair would be dropped like the original was.
            return self.requests.clear();
        }
        let first = if common.config.peer_repair { Whom::Neighbours } else { Whom::Source };
        let timing = self.timing(common);
        // A full window would drop what is newer than it holds, and each try would slow the next.
        let newest = self.held.keys().next_back().filter(|&&it| !share.may_hold && it > self.have);
        newest.into_iter().for_each(|&newest| self.requests.rewind(newest));
        self.requests.cover(
            self.have..newest.copied().unwrap_or(self.end),
            |sqn| self.held.contains_key(&sqn),
            first,
            timing,
            now,
        );
        let [mut of_neighbours, mut of_source] = [(); 2].map(|()| SmallVec::<[_; 8]>::new());
        for (sqn, whom) in self.requests.take_due(timing, now) {
            let list = if whom == Whom::Source { &mut of_source } else { &mut of_neighbours };
            list.push((sqn as u32).to_be_bytes());
        }
        self.stats.naks += (of_neighbours.len() + of_source.len()) as u64;
        let (group, port, source) = (common.config.group, common.config.port, self.address.ip());
        for list in of_neighbours.chunks(MAX_NAKS) {
            let body = Body::Extension(Extension::PeerNak { source: source.into(), list });
            common
                .outbox
                .push(((group, port).into(), Packet::plain(self.tsi, port, body).to_bytes()));
        }
        for list in of_source.chunks(MAX_NAKS) {
            let Some(spm) = self.spm else { return self.solicit(common, now) };
            let report = spm.advice.map(|_| {
                let report = self.report(share, common, now, sink);
                self.cadence.stamp(report, &mut common.serial, now)
            });
            let body = Body::Nak(Nak { sqn: u32::from_be_bytes(list[0]), source, group });
            let (nak_list, largest) = (&list[1..], self.sizing.verdict);
            self.send(
                body,
                Options { nak_list, report, largest, ..Options::default() },
                common,
                now,
            );
        }
    }

    /// Only an SPM says where NAKs go, and how to report.
    fn solicit(&mut self, common: &mut Common, now: Instant) {
        self.solicited = Some(now);
        self.send(Body::Spmr, Options::default(), common, now);
    }

    fn report(&self, share: Share, common: &Common, now: Instant, sink: &impl Sink) -> Report {
        let backlog = if self.departed { self.final_backlog } else { sink.backlog(self.id) };
        Report {
            member: common.name,
            serial: 0,
            spm: self.spm.map_or(0, |spm| spm.sqn),
            leaving: self.departed,
            held_up: self.held_up,
            subscribed: sink.wants(&[]),
            wants: self
                .question
                .as_ref()
                .filter(|(_, topic)| sink.wants(topic))
                .map(|(number, _)| *number),
            known: self.tally.known,
            delay: self.tally.newest.map(|read| now.saturating_duration_since(read)),
            arrived: self.tally.arrived,
            have: self.have as u32,
            room: share.room.max(if self.held_up { 0 } else { MIN_SHARE }),
            buffer: share.buffer.max(MIN_SHARE.min(common.config.socket_packets)).max(1),
            start: self.start,
            position: self.assembler.accounted.unwrap_or_default(),
            lost: backlog.lost,
            skipped: self.assembler.skipped,
            queued: backlog.queued.try_into().unwrap_or(u32::MAX),
        }
    }

    fn send_report(&mut self, report: Report, common: &mut Common, now: Instant) {
        let report = Some(self.cadence.stamp(report, &mut common.serial, now));
        self.send(Body::Polr, Options { report, ..Options::default() }, common, now);
    }

    fn send(&mut self, body: Body<'_>, options: Options<'_>, common: &mut Common, now: Instant) {
        let (group, port) = (common.config.group, common.config.port);
        let on_demand = self.spm.and_then(|spm| spm.advice).is_some_and(|advice| advice.on_demand);
        let interest = options.report.filter(|_| on_demand).map(|_| self.told.as_bytes());
        let options = Options { interest, ..options };
        let datagram = Packet { tsi: self.tsi, port, body, options }.to_bytes();
        // Where processes share libzmq's port, the kernel may give a unicast packet to the wrong
        // one. libzmq also listens to the group.
        let copy = (!self.fanwire).then(|| ((group, port).into(), datagram.clone()));
        // A Fanwire source listens where it sends from, and libzmq does not.
        let unannounced =
            if self.fanwire { self.address } else { SocketAddr::new(self.address.ip(), port) };
        let to = self.spm.map_or(unannounced, |spm| spm.upstream);
        let advice = self.spm.and_then(|spm| spm.advice);
        if self.fanwire && advice.is_none_or(|advice| self.copies.take(advice, now)) {
            common.copy(to, self.tsi, &datagram);
        }
        common.outbox.extend([(to, datagram)].into_iter().chain(copy));
    }
}
