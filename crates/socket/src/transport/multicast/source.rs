//! A publisher's link to a group: a PGM source on its sockets.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem};

use bytes::Bytes;
use fanwire_core::endpoint::Group;
use fanwire_core::{Endpoint, Event, Overflow, PeerStats, Reason, Stats};
use fanwire_engine::{
    Capabilities, Data, Inboxes, Input, Link, LinkContext, Outstanding, Queue, Run, Timer,
};
use fanwire_pgm::{Handling, PacketError, Source, SourceConfig, StreamStats, Transmit};
use fanwire_sys::poll::Interest;
use fanwire_sys::udp::Arrival;
use fanwire_zmtp::Gaps;

use super::members::Members;
use super::refusals::Refusals;
use super::source_sockets::SourceSockets;
use super::{SourceIdentity, secret};
use crate::transport::setup::Setup;

/// So many bytes are sent at a time, so that NAKs are read in between.
const MAX_BYTES: usize = 512 * 1024;
/// How long a closing source waits for NAKs, which is time for libzmq to ask four times.
const LAST_CALL: Duration = Duration::from_secs(1);
/// A closing source stays at least this long, which is time for three SPMs with FIN.
const SHORTEST_STAY: Duration = Duration::from_millis(4);
/// How often a source that cannot send checks whether its interface has changed. Sending from an IPv6 address
/// that has gone does not fail, so such a source checks now and then anyway.
const FAILING_REVIEW: Duration = Duration::from_millis(100);
const IPV6_REVIEW: Duration = Duration::from_secs(2);
/// Each greeting takes an entry in the kernel's table of neighbours, which has 1,024 by default.
const MAX_GREETINGS: usize = 256;

#[derive(Debug)]
pub(crate) struct SourceLink {
    /// The version of the keys that are in use.
    keys_version: u64,
    source: Source,
    sockets: SourceSockets,
    setup: Arc<Setup>,
    members: Members,
    refusals: Refusals,
    has_opened: bool,
    /// Whether the core is to be asked to write.
    is_due: bool,
    /// Whether the socket's buffer is full.
    is_blocked: bool,
    outage: Option<Outage>,
    /// When it last checked whether its interface has changed.
    reviewed: Instant,
    /// The hosts of the members that it had while it could not send. They may have an outdated hardware address for it.
    to_greet: HashSet<IpAddr>,
}

/// A time in which nothing could be sent.
#[derive(Debug)]
struct Outage {
    reason: Reason,
    is_announced: bool,
    /// The data and repairs that have gone nowhere meanwhile. No member can even ask for them.
    bytes: usize,
}

impl SourceLink {
    pub(super) fn open(
        endpoint: &Endpoint,
        group: &Group,
        setup: &Arc<Setup>,
        now: Instant,
    ) -> io::Result<Self> {
        let (sockets, multicast) =
            (SourceSockets::open(group, &setup.config)?, &setup.config.multicast);
        let config = SourceConfig {
            tsi: sockets.tsi,
            address: sockets.bound.address,
            group: group.address.ip(),
            port: group.address.port(),
            nak_port: sockets.bound.nak_port,
            overhead: sockets.bound.overhead,
            packet_size: sockets.bound.packet_size,
            rate: multicast.rate,
            fixed_rate: multicast.fixed_rate,
            keep_pace: setup.engine.queues.overflow == Some(Overflow::Block),
            spins: multicast.spins,
            on_demand: multicast.on_demand,
            liveness: setup.engine.session.liveness,
            recovery: multicast.recovery,
            window_bytes: multicast.recovery_bytes,
            first_sequence: 0,
        };
        let mut link = Self {
            keys_version: 0,
            source: Source::new(config, secret(multicast)?, now),
            sockets,
            setup: Arc::clone(setup),
            members: Members::new(endpoint.clone()),
            refusals: Refusals::new(endpoint.clone()),
            has_opened: false,
            is_due: false,
            is_blocked: false,
            outage: None,
            reviewed: now,
            to_greet: HashSet::new(),
        };
        link.update_keys();
        Ok(link)
    }

    fn update_keys(&mut self) {
        if let Some(keys) =
            super::changed_keys(&self.setup.config.multicast, &mut self.keys_version)
        {
            self.source.set_keys(keys.iter().map(|key| key.bytes()));
        }
    }

    pub(crate) fn identity(&self) -> SourceIdentity {
        let SourceSockets { tsi, bound, .. } = &self.sockets;
        SourceIdentity { tsi: *tsi, ip: bound.address, place: bound.place }
    }

    /// About how many bytes have not been sent, or not been confirmed by each member.
    fn in_flight(&self) -> usize {
        let unconfirmed = self.source.members().map(|member| member.unconfirmed_bytes as usize);
        self.source.backlog() + unconfirmed.sum::<usize>()
    }

    fn undeliverable(&self) -> usize {
        self.outage.as_ref().map_or(0, |outage| outage.bytes)
    }

    /// Moves the stream to new sockets if its interface has been made anew or has another address.
    fn follow_interface(&mut self, now: Instant) {
        if self.outage.is_none() && !self.to_greet.is_empty() {
            self.sockets.greet(self.to_greet.drain());
        }
        let interval = match self.outage {
            Some(_) => FAILING_REVIEW,
            None if self.sockets.bound.address.is_ipv6() => IPV6_REVIEW,
            None => return,
        };
        if now < self.reviewed + interval {
            return;
        }
        self.reviewed = now;
        let review = self.sockets.review(&self.setup.poller);
        if self.outage.is_some() || matches!(review, Ok(true)) {
            let room = MAX_GREETINGS.saturating_sub(self.to_greet.len());
            self.to_greet.extend(self.source.members().map(|member| member.address).take(room));
        }
        match (review, &mut self.outage) {
            (Ok(true), _) => {
                let bound = &self.sockets.bound;
                self.source.relocate(bound.address, bound.nak_port, bound.packet_size);
                self.is_blocked = false;
            }
            (Err(error), Some(outage)) => {
                let reason = Reason::from(error);
                outage.is_announced &= outage.reason == reason;
                outage.reason = reason;
            }
            // The next review tries again, and a send that fails meanwhile raises the event.
            _ => {}
        }
    }

    /// Sends the most urgent packets, if any are due and the socket takes them. Returns their size.
    fn transmit(&mut self) -> Option<usize> {
        let last_activity = self.source.last_activity();
        let send =
            |Transmit { bytes, segment }: Transmit<'_>| match self.sockets.send(bytes, segment) {
                Ok(sent) => {
                    self.outage = None;
                    sent
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
                // That is as good as a loss on the way: the packets stay in the window, and can be repaired.
                Err(error) => {
                    self.outage.get_or_insert_with(|| Outage {
                        reason: error.into(),
                        is_announced: false,
                        bytes: 0,
                    });
                    bytes.len()
                }
            };
        let sent = self.source.transmit(Instant::now(), send);
        if let Some(outage) =
            self.outage.as_mut().filter(|_| self.source.last_activity() != last_activity)
        {
            outage.bytes += sent.unwrap_or(0);
        }
        if sent > Some(self.sockets.bound.packet_size) {
            self.source.transmitted(Instant::now());
        }
        self.is_blocked = sent == Some(0);
        sent.filter(|&sent| sent > 0)
    }
}

impl Link for SourceLink {
    fn capabilities(&self) -> Capabilities {
        // Any number of libzmq's subscribers may be listening unseen.
        let wants_everything = !self.setup.config.multicast.on_demand;
        Capabilities { is_group: true, wants_everything, ..Capabilities::default() }
    }

    fn handle_ready(&mut self, _: Interest, context: &mut LinkContext<'_>) {
        let is_raw = self.sockets.bound.nak_port.is_none();
        self.sockets.receive(|Arrival { from, time, .. }, request| {
            match self.source.handle(from.ip(), request, time) {
                Ok(heard) => return heard,
                // A raw socket also gets what is sealed for the host's other groups.
                Err(PacketError::WrongKey) if is_raw => {}
                Err(why) => {
                    self.refusals.note(from.ip(), why, 1, &mut context.socket.reporter, time)
                }
            }
            Handling::Handled
        });
        self.is_due = true;
    }

    fn handle_timeout(&mut self, _: &mut LinkContext<'_>) {
        self.update_keys();
        self.is_due = true;
    }

    fn poll_input(&mut self, _: &mut LinkContext<'_>) -> Option<Input> {
        if !mem::replace(&mut self.has_opened, true) {
            return Some(Input::Opened(Box::default()));
        }
        if mem::take(&mut self.is_due) {
            return Some(Input::Writable);
        }
        let (is_wanted, prefix) = self.source.next_demand()?;
        let prefix = Bytes::copy_from_slice(&prefix);
        Some(if is_wanted { Input::Subscribe(prefix) } else { Input::Cancel(prefix) })
    }

    fn watch(&mut self, context: &mut LinkContext<'_>) -> io::Result<()> {
        self.follow_interface(context.socket.now);
        if !self.is_blocked {
            context.socket.timers.fire_by(Timer::Group, self.source.deadline());
        }
        let reporter = &mut context.socket.reporter;
        self.members.report(&mut self.source, reporter);
        if let Some(outage) = &mut self.outage
            && !mem::replace(&mut outage.is_announced, true)
        {
            reporter.emit(Event::unavailable(
                context.attachment.endpoint.clone(),
                outage.reason.clone(),
            ));
        }
        let interest = Interest { read: true, write: self.is_blocked };
        self.sockets.watch(&self.setup.poller, context.token().into(), interest)
    }

    fn is_idle(&self) -> bool {
        self.source.room() > 0
    }

    fn drain(&mut self, queue: &mut Queue) -> io::Result<()> {
        let mut sent = 0;
        loop {
            // The loop ends after this refill, so that the source has a deadline for whatever remains.
            while self.is_idle()
                && let Some(entry) = queue.pop(self.source.room())
            {
                let now = Instant::now();
                for gap in entry.gaps {
                    self.source.skip(gap, now);
                }
                match entry.data {
                    Data::Frames(frames) => self.source.write(&frames, now),
                    Data::Parts(parts) => self.source.write_parts(&parts, now),
                }
            }
            self.source.set_queue(queue.messages() as u64, queue.dropped());
            if sent >= MAX_BYTES {
                return Ok(());
            }
            let Some(bytes) = self.transmit() else { return Ok(()) };
            sent += bytes;
        }
    }

    fn write_run<'a>(&mut self, mut run: Run<'a>) -> io::Result<Run<'a>> {
        loop {
            if run.messages > 0 && self.is_idle() {
                let (front, rest) = run.split(self.source.room(), 1);
                self.source.write(front.bytes, Instant::now());
                run = rest;
            }
            if self.transmit().is_none() {
                return Ok(run);
            }
        }
    }

    fn write_parts(&mut self, parts: &[&[u8]]) -> io::Result<usize> {
        self.source.write_parts(parts, Instant::now());
        let mut sent = 0;
        while let Some(bytes) = self.transmit().filter(|_| sent < MAX_BYTES) {
            sent += bytes;
        }
        Ok(parts.iter().map(|part| fanwire_zmtp::frame::encoded_len(part.len())).sum())
    }

    fn count_subscribers(&self, topic: &[u8]) -> usize {
        self.source.count_interested(topic)
    }

    fn ask_subscribers(&mut self, topic: &[u8], now: Instant) {
        self.source.query(topic, now);
    }

    fn finish(&mut self) {
        self.source.finish();
    }

    fn wind_down(&mut self, began: Instant, linger: Option<Duration>, now: Instant) -> Outstanding {
        let stay = linger.map_or(LAST_CALL, |linger| linger.min(LAST_CALL));
        let may_be_asked = self.source.has_repairable()
            && self.source.last_activity().is_some_and(|last| now < last + stay);
        let stays = may_be_asked || now < began + SHORTEST_STAY.min(stay);
        let awaits_pace =
            !self.is_blocked && self.source.backlog() > 0 && !self.source.is_stalled();
        Outstanding { bytes: self.in_flight(), stays, is_pacing: stays || awaits_pace }
    }

    fn unconfirmed(&self) -> usize {
        self.in_flight().max(self.undeliverable())
    }

    fn close(&mut self, _: &Reason, gaps: Gaps, context: &mut LinkContext<'_>) -> u64 {
        self.members.remove_all(&mut self.source, &mut context.socket.reporter);
        context.stats.unconfirmed_bytes = self.undeliverable() as u64;
        for gap in gaps {
            self.source.skip(gap, Instant::now());
        }
        let unsent = self.source.abort();
        while self.transmit().is_some() {}
        // Taking descriptors out of the poller does not fail.
        let _ = self.sockets.watch(&self.setup.poller, 0, Interest::NONE);
        unsent
    }

    fn count_into(&self, stats: &mut PeerStats) {
        let StreamStats { naks, repairs, rate } = self.source.stats();
        stats.naks = naks;
        stats.repairs = repairs;
        stats.rate = Some(rate);
    }

    fn count_members(&self, stats: &mut Stats, _: &Inboxes) {
        self.members.count(&self.source, stats);
    }
}
