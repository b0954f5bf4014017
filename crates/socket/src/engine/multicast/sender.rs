//! A PGM source on its sockets.

use std::collections::HashSet;
use std::io;
use std::time::{Duration, Instant};

use fanwire_pgm::{Heard, PacketError, Source, SourceConfig, StreamStats, Transmit};
use fanwire_sys::poll::{Epoll, Interest};
use fanwire_sys::udp::Arrival;
use fanwire_zmtp::{Gaps, SocketType};

use super::{echo, secret};
use crate::engine::Engine;
use crate::engine::state::attachment::Role;
use crate::engine::state::peer::Link;
use crate::engine::state::refusals::Refusals;
use crate::engine::state::reporter::Reporter;
use crate::engine::state::sender::{Names, Sender, Trouble};
use crate::queue::{Data, Queue, Run};
use crate::transport::multicast::SourceSockets;
use crate::{Endpoint, Event, Options, Overflow, Reason};
use fanwire_core::endpoint::Group;

/// So many bytes at a time, so that NAKs are read in between.
const MAX_BYTES: usize = 512 * 1024;
/// How long a closing source waits for NAKs: time for libzmq to ask four times.
const LAST_CALL: Duration = Duration::from_secs(1);
/// Time for three SPMs with FIN.
const SHORTEST_STAY: Duration = Duration::from_millis(4);
/// How often a source that cannot send looks whether its interface has changed. Sending from an IPv6 address
/// that has gone does not fail, so such a source looks now and then anyway.
const TROUBLED_REVIEW: Duration = Duration::from_millis(100);
const IPV6_REVIEW: Duration = Duration::from_secs(2);
/// Each greeting takes an entry in the kernel's table of neighbours, which has 1,024 by default.
const MAX_GREETINGS: usize = 256;

impl Sender {
    fn open(
        endpoint: &Endpoint,
        group: &Group,
        options: &Options,
        now: Instant,
    ) -> io::Result<Self> {
        let sockets = SourceSockets::open(group, options)?;
        let config = SourceConfig {
            tsi: sockets.tsi,
            address: sockets.bound.address,
            group: group.address.ip(),
            port: group.address.port(),
            nak_port: sockets.bound.nak_port,
            overhead: sockets.bound.overhead,
            packet_size: sockets.bound.packet_size,
            rate: options.rate,
            fixed_rate: options.quirks.fixed_rate,
            keep_pace: options.overflow == Some(Overflow::Block),
            spins: !options.spin.is_zero(),
            on_demand: options.on_demand,
            liveness: options.liveness,
            recovery: options.recovery,
            window_bytes: options.recovery_bytes,
            first_sequence: 0,
        };
        Ok(Self {
            source: Source::new(config, secret(options)?, now),
            names: Names::new(endpoint.clone()),
            sockets,
            refusals: Refusals::new(endpoint.clone()),
            blocked: false,
            trouble: None,
            reviewed: now,
            to_greet: HashSet::new(),
        })
    }

    pub(super) fn describe(&self) -> echo::Source {
        let SourceSockets { tsi, bound, .. } = &self.sockets;
        echo::Source { tsi: *tsi, ip: bound.address, place: bound.place }
    }

    pub(in crate::engine) fn is_idle(&self) -> bool {
        self.source.room() > 0
    }

    /// Whether it has data that only its pace holds back.
    pub(in crate::engine) fn is_pacing(&self) -> bool {
        !self.blocked && self.source.backlog() > 0 && !self.source.is_stalled()
    }

    /// About how many bytes have not been sent, or not confirmed by each member.
    pub(in crate::engine) fn unconfirmed(&self) -> usize {
        self.source.backlog()
            + self.source.members().map(|member| member.unconfirmed_bytes as usize).sum::<usize>()
    }

    pub(in crate::engine) fn stats(&self) -> StreamStats {
        self.source.stats()
    }

    pub(in crate::engine) fn deadline(&self) -> Option<Instant> {
        (!self.blocked).then(|| self.source.deadline())
    }

    pub(in crate::engine) fn take_trouble(&mut self) -> Option<Reason> {
        let trouble = self.trouble.as_mut()?;
        (!std::mem::replace(&mut trouble.is_announced, true)).then(|| trouble.reason.clone())
    }

    /// The bytes that have gone nowhere since sending last worked. No member can even ask for them.
    pub(in crate::engine) fn undeliverable(&self) -> usize {
        self.trouble.as_ref().map_or(0, |trouble| trouble.bytes)
    }

    /// Moves the stream to new sockets if its interface has been made anew or has another address.
    pub(in crate::engine) fn follow_interface(&mut self, epoll: &Epoll, now: Instant) {
        if self.trouble.is_none() && !self.to_greet.is_empty() {
            self.sockets.greet(self.to_greet.drain());
        }
        let interval = match self.trouble {
            Some(_) => TROUBLED_REVIEW,
            None if self.sockets.bound.address.is_ipv6() => IPV6_REVIEW,
            None => return,
        };
        if now < self.reviewed + interval {
            return;
        }
        self.reviewed = now;
        let review = self.sockets.review(epoll);
        if self.trouble.is_some() || matches!(review, Ok(true)) {
            let room = MAX_GREETINGS.saturating_sub(self.to_greet.len());
            self.to_greet.extend(self.source.members().map(|member| member.address).take(room));
        }
        match (review, &mut self.trouble) {
            (Ok(true), _) => {
                let bound = &self.sockets.bound;
                self.source.relocate(bound.address, bound.nak_port, bound.packet_size);
                self.blocked = false;
            }
            (Err(error), Some(trouble)) => {
                let reason = Reason::from(error);
                trouble.is_announced &= trouble.reason == reason;
                trouble.reason = reason;
            }
            // The next review tries again, and a send that fails meanwhile raises the event.
            _ => {}
        }
    }

    pub(in crate::engine) fn drain(&mut self, outbox: &mut Queue) {
        let mut sent = 0;
        loop {
            // Ending on a refill leaves the source with a deadline for whatever remains.
            while self.is_idle()
                && let Some(entry) = outbox.pop(self.source.room())
            {
                let now = Instant::now();
                entry.gaps.for_each(|gap| self.source.skip(gap, now));
                match entry.data {
                    Data::Frames(frames) => self.source.write(&frames, now),
                    Data::Parts(parts) => self.source.write_parts(&parts, now),
                }
            }
            self.source.set_queue(outbox.messages() as u64, outbox.dropped());
            let Some(bytes) = (sent < MAX_BYTES).then(|| self.transmit()).flatten() else { return };
            sent += bytes;
        }
    }

    pub(in crate::engine) fn write_run<'a>(&mut self, mut run: Run<'a>) -> Run<'a> {
        loop {
            if run.messages > 0 && self.is_idle() {
                let (front, rest) = run.split(self.source.room(), 1);
                self.source.write(front.bytes, Instant::now());
                run = rest;
            }
            if self.transmit().is_none() {
                return run;
            }
        }
    }

    pub(in crate::engine) fn write_parts(&mut self, parts: &[&[u8]]) {
        self.source.write_parts(parts, Instant::now());
        let mut sent = 0;
        while let Some(bytes) = self.transmit().filter(|_| sent < MAX_BYTES) {
            sent += bytes;
        }
    }

    /// Sends the most urgent packets, if any are due and the socket takes them.
    fn transmit(&mut self) -> Option<usize> {
        let active = self.source.last_activity();
        let send =
            |Transmit { bytes, segment }: Transmit<'_>| match self.sockets.send(bytes, segment) {
                Ok(sent) => {
                    self.trouble = None;
                    sent
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
                // As good as lost on the way: the packets stay in the window, and can be repaired.
                Err(error) => {
                    let new = || Trouble { reason: error.into(), is_announced: false, bytes: 0 };
                    self.trouble.get_or_insert_with(new);
                    bytes.len()
                }
            };
        let sent = self.source.transmit(Instant::now(), send);
        if let Some(trouble) =
            self.trouble.as_mut().filter(|_| self.source.last_activity() != active)
        {
            trouble.bytes += sent.unwrap_or(0);
        }
        if sent > Some(self.sockets.bound.packet_size) {
            self.source.transmitted(Instant::now());
        }
        self.blocked = sent == Some(0);
        sent.filter(|&sent| sent > 0)
    }

    fn read_requests(&mut self, reporter: &mut Reporter) {
        let raw = self.sockets.bound.nak_port.is_none();
        self.sockets.receive(|Arrival { from, time, .. }, request| {
            let heard = match self.source.handle(from.ip(), request, time) {
                // A raw socket also gets what is sealed for the host's other groups.
                Err(PacketError::WrongKey) if raw => Ok(Heard::Handled),
                heard => heard,
            };
            heard
                .inspect_err(|&why| self.refusals.note(from.ip(), why, 1, reporter, time))
                .unwrap_or(Heard::Handled)
        });
    }

    pub(in crate::engine) fn watch(&mut self, epoll: &Epoll, token: u64) -> io::Result<()> {
        self.sockets.watch(epoll, token, Interest { read: true, write: self.blocked })
    }

    pub(in crate::engine) fn finish(&mut self) {
        self.source.finish();
    }

    /// Whether a source that began closing at `began` should stay for repairs.
    pub(in crate::engine) fn is_needed(
        &self,
        began: Instant,
        now: Instant,
        options: &Options,
    ) -> bool {
        let stay = options.linger.map_or(LAST_CALL, |linger| linger.min(LAST_CALL));
        let asked = self.source.has_repairable()
            && self.source.last_activity().is_some_and(|last| now < last + stay);
        asked || now < began + SHORTEST_STAY.min(stay)
    }

    /// Tells the group that the stream ends with `gaps`. Returns the messages that were cut off besides.
    pub(in crate::engine) fn close(&mut self, epoll: &Epoll, gaps: Gaps) -> u64 {
        gaps.for_each(|gap| self.source.skip(gap, Instant::now()));
        let unsent = self.source.abort();
        while self.transmit().is_some() {}
        // Removing descriptors that are in the set does not fail.
        let _ = self.sockets.watch(epoll, 0, Interest::NONE);
        unsent
    }
}

impl Engine {
    pub(in crate::engine) fn add_sender(
        &mut self,
        endpoint: &Endpoint,
        group: &Group,
    ) -> io::Result<()> {
        let sender = Sender::open(endpoint, group, &self.options, self.now)?;
        let origin = self.attach(endpoint.clone(), Role::Spent);
        let key = self.add_peer(
            origin,
            format!("group {}", group.address),
            Link::Group(Box::new(sender)),
        );
        let id = self.peers[key].info.id;
        if self.socket_type == SocketType::XPub {
            self.peers[key].inbox = Some(self.inboxes.open(
                id,
                self.attachments[origin].id,
                self.receive_queue(None),
                true,
            ));
        }
        self.reporter.emit(Event::connected(self.peers[key].info.clone()));
        if !self.options.on_demand {
            // Any number of libzmq subscribers may be listening unseen.
            self.add_subscription(key, b"");
        }
        self.write(key);
        Ok(())
    }

    pub(in crate::engine) fn on_sender_ready(&mut self, key: usize) {
        if let Link::Group(sender) = &mut self.peers[key].link {
            sender.read_requests(&mut self.reporter);
        }
        self.write(key);
        self.follow_demand(key);
    }
}
