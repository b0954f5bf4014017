//! What a receiver sends about one stream: NAKs, reports and requests for an SPM.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::copies::Copies;
use super::counter::TransmissionCounter;
use super::path_mtu::PathMtu;
use super::report_timer::ReportTimer;
use super::requests::{Repairer, Requests, Timing};
use super::window::ReceiveWindow;
use crate::Interest;
use crate::feedback::{Advice, Report};
use crate::packet::{Body, Extension, MAX_NAKS, Nak, Options, Packet, Spm, Tsi};
use crate::receiver::{Quota, Shared, Sink, backoff};

/// A large group's NAKs are spread over this many round trips. About five then go out for a packet
/// that a thousand members miss.
const BACKOFF_ROUND_TRIPS: u32 = 6;
/// Timers are no more exact than this.
const SHORTEST_ROUND_TRIP: Duration = Duration::from_micros(250);
const SPM_REQUEST_INTERVAL: Duration = Duration::from_millis(10);
/// However many sources share the memory and the socket, each may send this many packets at a time.
const MIN_QUOTA: u32 = 32;

#[derive(Debug)]
pub(super) struct Upstream {
    pub(super) tsi: Tsi,
    /// The address that the source's first packet came from.
    pub(super) address: SocketAddr,
    pub(super) is_fanwire: bool,
    /// When the source was last heard.
    pub(super) heard: Instant,
    pub(super) requests: Requests,
    pub(super) counter: TransmissionCounter,
    pub(super) path_mtu: PathMtu,
    pub(super) report_timer: ReportTimer,
    /// The number of packets that have been asked for.
    pub(super) naks: u64,
    route: Option<Route>,
    spm_requested: Option<Instant>,
    /// The number and the topic of the source's last query.
    query: Option<(u16, Box<[u8]>)>,
    /// What the source was last told that we want.
    reported_interest: Interest,
    copies: Copies,
}

/// Where and how to send, according to the source's newest SPM.
#[derive(Debug, Clone, Copy)]
struct Route {
    spm_sqn: u32,
    address: SocketAddr,
    advice: Option<Advice>,
}

impl Upstream {
    pub(super) fn new(address: SocketAddr, first: &Packet<'_>, now: Instant) -> Self {
        Self {
            tsi: first.tsi,
            address,
            is_fanwire: first.options.position.is_some(),
            heard: now,
            requests: Requests::default(),
            counter: TransmissionCounter::new(first.options.transmissions),
            path_mtu: PathMtu::default(),
            report_timer: ReportTimer::default(),
            naks: 0,
            route: None,
            spm_requested: None,
            query: None,
            reported_interest: Interest::default(),
            copies: Copies::default(),
        }
    }

    pub(super) fn on_spm(&mut self, spm: Spm, packet: &Packet<'_>) {
        let Options { nak_port, advice, query, .. } = packet.options;
        let address = SocketAddr::new(spm.path, nak_port.unwrap_or(packet.port));
        self.route = Some(Route { spm_sqn: spm.sqn, address, advice });
        self.report_timer.polled |= advice.is_some_and(|advice| advice.poll);
        if let Some(query) = query {
            self.query = Some((query.number, query.topic.into()));
        }
    }

    /// Returns the source's advice. If it gives none, this has our own estimate of the group's size.
    pub(super) fn advice(&self, shared: &Shared) -> Advice {
        let estimate = || Advice { members: shared.group_size.size(), ..Advice::default() };
        self.source_advice().unwrap_or_else(estimate)
    }

    pub(super) fn timing(&self, shared: &mut Shared) -> Timing {
        let advice @ Advice { members, round_trip, .. } = self.advice(shared);
        let window = round_trip.max(SHORTEST_ROUND_TRIP) * BACKOFF_ROUND_TRIPS;
        let backoff = if advice.is_small_group() {
            Duration::ZERO
        } else {
            backoff::draw(&mut shared.rng, window, members)
        };
        Timing { backoff, round_trip, spins: shared.config.spins }
    }

    /// In a large group, holds back our NAKs for packets that another member has asked for (RFC 3208,
    /// section 6.3).
    pub(super) fn suppress(
        &mut self,
        sequence_numbers: impl Iterator<Item = u64>,
        repairer: Repairer,
        shared: &mut Shared,
        now: Instant,
    ) {
        if !self.advice(shared).is_small_group() {
            let timing = self.timing(shared);
            for sqn in sequence_numbers {
                self.requests.suppress(sqn, repairer, timing, now);
            }
        }
    }

    /// Sends the NAKs, the report and the request for an SPM that are due.
    pub(super) fn send_due(
        &mut self,
        window: &ReceiveWindow,
        quota: Quota,
        shared: &mut Shared,
        now: Instant,
        sink: &impl Sink,
    ) {
        self.send_naks(window, quota, shared, now, sink);
        let Some(route) = self.route else {
            let is_due =
                self.spm_requested.is_none_or(|last| self.heard >= last + SPM_REQUEST_INTERVAL);
            if self.is_fanwire && is_due {
                self.request_spm(shared, now);
            }
            return;
        };
        let Some(advice) = route.advice else {
            self.report_timer.due = None;
            return;
        };
        if advice.on_demand && self.reported_interest != *sink.interest() && !window.is_finished() {
            self.reported_interest = sink.interest().clone();
            self.report_timer.polled = true;
        }
        let report = self.report(window, quota, shared, now, sink);
        self.report_timer.schedule(&report, advice, &mut shared.rng, now);
        if self.report_timer.due.is_some_and(|due| due <= now) {
            self.send_report(report, shared, now);
            self.report_timer.schedule(&report, advice, &mut shared.rng, now);
        }
    }

    /// Tells the source that this member is leaving, if it knows of us.
    pub(super) fn leave(
        &mut self,
        window: &ReceiveWindow,
        quota: Quota,
        shared: &mut Shared,
        now: Instant,
        sink: &impl Sink,
    ) {
        if self.report_timer.has_reported() && !window.is_finished() {
            let report = Report { leaving: true, ..self.report(window, quota, shared, now, sink) };
            self.send_report(report, shared, now);
        }
    }

    fn source_advice(&self) -> Option<Advice> {
        self.route.and_then(|route| route.advice)
    }

    fn send_naks(
        &mut self,
        window: &ReceiveWindow,
        quota: Quota,
        shared: &mut Shared,
        now: Instant,
        sink: &impl Sink,
    ) {
        if window.have == window.end || (window.held_up && !quota.may_hold) {
            // With no room, a repair would be dropped as the original was.
            return self.requests.clear();
        }
        let first = if shared.config.peer_repair { Repairer::Neighbours } else { Repairer::Source };
        let timing = self.timing(shared);
        let range = window.requestable(quota.may_hold);
        if range.end < window.end {
            self.requests.rewind(range.end);
        }
        self.requests.cover(range, |sqn| window.holds(sqn), first, timing, now);
        let mut for_neighbours = SmallVec::<[_; 8]>::new();
        let mut for_source = SmallVec::<[_; 8]>::new();
        for (sqn, repairer) in self.requests.take_due(timing, now) {
            let wire = (sqn as u32).to_be_bytes();
            match repairer {
                Repairer::Neighbours => for_neighbours.push(wire),
                Repairer::Source => for_source.push(wire),
            }
        }
        self.naks += (for_neighbours.len() + for_source.len()) as u64;
        let group = shared.config.group;
        let port = shared.config.port;
        let source = self.address.ip();
        for list in for_neighbours.chunks(MAX_NAKS) {
            let body = Body::Extension(Extension::PeerNak { source: source.into(), list });
            let datagram = Packet::plain(self.tsi, port, body).to_bytes();
            shared.outbox.push(((group, port).into(), datagram));
        }
        for list in for_source.chunks(MAX_NAKS) {
            let Some(route) = self.route else { return self.request_spm(shared, now) };
            let mut options = Options {
                nak_list: &list[1..],
                largest: self.path_mtu.verdict,
                ..Options::default()
            };
            if route.advice.is_some() {
                let report = self.report(window, quota, shared, now, sink);
                options.report = Some(self.report_timer.stamp(report, &mut shared.serial, now));
            }
            let body = Body::Nak(Nak { sqn: u32::from_be_bytes(list[0]), source, group });
            self.send(body, options, shared, now);
        }
    }

    /// Sends an SPMR (RFC 3208, appendix C). Only an SPM says where NAKs go, and how to report.
    fn request_spm(&mut self, shared: &mut Shared, now: Instant) {
        self.spm_requested = Some(now);
        self.send(Body::Spmr, Options::default(), shared, now);
    }

    fn report(
        &self,
        window: &ReceiveWindow,
        quota: Quota,
        shared: &Shared,
        now: Instant,
        sink: &impl Sink,
    ) -> Report {
        let backlog = window.final_backlog.unwrap_or_else(|| sink.backlog(window.id));
        let wanted_query = self.query.as_ref().filter(|(_, topic)| sink.wants(topic));
        Report {
            member: shared.name,
            serial: 0,
            spm: self.route.map_or(0, |route| route.spm_sqn),
            leaving: window.is_finished(),
            held_up: window.held_up,
            subscribed: sink.wants(&[]),
            wants: wanted_query.map(|(number, _)| *number),
            known: self.counter.known,
            delay: self.counter.newest.map(|read| now.saturating_duration_since(read)),
            arrived: self.counter.arrived,
            have: window.have as u32,
            room: quota.room.max(if window.held_up { 0 } else { MIN_QUOTA }),
            buffer: quota.buffer.max(MIN_QUOTA.min(shared.config.socket_packets)).max(1),
            start: window.start,
            position: window.assembler.accounted.unwrap_or_default(),
            lost: backlog.lost,
            skipped: window.assembler.skipped,
            queued: backlog.queued.try_into().unwrap_or(u32::MAX),
        }
    }

    fn send_report(&mut self, report: Report, shared: &mut Shared, now: Instant) {
        let report = Some(self.report_timer.stamp(report, &mut shared.serial, now));
        self.send(Body::Polr, Options { report, ..Options::default() }, shared, now);
    }

    fn send(&mut self, body: Body<'_>, options: Options<'_>, shared: &mut Shared, now: Instant) {
        let port = shared.config.port;
        let advice = self.source_advice();
        let has_interest = options.report.is_some() && advice.is_some_and(|it| it.on_demand);
        let interest = has_interest.then(|| self.reported_interest.as_bytes());
        let options = Options { interest, ..options };
        let datagram = Packet { tsi: self.tsi, port, body, options }.to_bytes();
        let to = match self.route {
            Some(route) => route.address,
            // A Fanwire source listens at the port that it sends from, and libzmq at the endpoint's.
            None if self.is_fanwire => self.address,
            None => SocketAddr::new(self.address.ip(), port),
        };
        if self.is_fanwire {
            if advice.is_none_or(|advice| self.copies.take(advice, now)) {
                shared.copy(to, self.tsi, &datagram);
            }
            shared.outbox.push((to, datagram));
        } else {
            // Where processes share libzmq's port, the kernel may give a unicast packet to the wrong
            // one. libzmq also listens to the group, so the packet goes there too.
            shared.outbox.push((to, datagram.clone()));
            shared.outbox.push(((shared.config.group, port).into(), datagram));
        }
    }
}
