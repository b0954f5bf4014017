//! A subscriber's link to a group: a PGM receiver on its socket.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem};

use fanwire_core::endpoint::Group;
use fanwire_core::keys::random;
use fanwire_core::{Endpoint, Event, Reason, Stats};
use fanwire_engine::{Capabilities, Inboxes, Link, LinkContext, SubscriptionChange, Timer};
use fanwire_pgm::{Receiver, ReceiverConfig, Sink};
use fanwire_sys::poll::Interest;
use fanwire_sys::udp::{Arrival, Batch};
use fanwire_zmtp::Gaps;

use super::member_socket::MemberSocket;
use super::sources::{Delivery, Sources};
use super::{SourceIdentity, secret};
use crate::transport::setup::{Setup, Watch};

/// So many batches are read at a time, so that the program gets its messages in between.
const MAX_BATCHES: usize = 4;
/// How often a member that hears nothing checks whether its interface has changed.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);
/// Changes of subscriptions that follow one another within this time go to the sources in one report.
const REPORT_DELAY: Duration = Duration::from_millis(1);

/// The link never opens as a peer itself. It reports each source that it hears as one.
#[derive(Debug)]
pub(crate) struct MemberLink {
    /// The version of the keys that are in use.
    keys_version: u64,
    receiver: Receiver,
    socket: MemberSocket,
    watch: Watch,
    batch: Batch,
    sources: Sources,
    /// When it next checks whether its interface has changed.
    next_review: Instant,
    /// Whether no packet has come since the last check.
    is_silent: bool,
    /// Whether the last check has failed, and an event has said so.
    has_failed: bool,
    /// Whether the poller has refused the socket, and an event has said so.
    is_unwatched: bool,
}

impl MemberLink {
    pub(super) fn join(
        endpoint: &Endpoint,
        group: &Group,
        setup: &Arc<Setup>,
        now: Instant,
    ) -> io::Result<Self> {
        let (socket, multicast) =
            (MemberSocket::join(group, &setup.config)?, &setup.config.multicast);
        let config = ReceiverConfig {
            group: group.address.ip(),
            port: group.address.port(),
            recovery: multicast.recovery,
            window_bytes: multicast.recovery_bytes,
            max_sources: multicast.max_sources,
            limits: setup.engine.session.limits(),
            socket_packets: socket.packets,
            peer_repair: multicast.peer_repair,
            spins: multicast.spins,
            seed: u64::from_be_bytes(random()?),
        };
        let mut link = Self {
            keys_version: 0,
            receiver: Receiver::new(config, secret(multicast)?, now),
            socket,
            watch: Watch::new(setup),
            batch: Batch::default(),
            sources: Sources::new(endpoint.clone()),
            next_review: now + REVIEW_INTERVAL,
            is_silent: true,
            has_failed: false,
            is_unwatched: false,
        };
        link.update_keys();
        Ok(link)
    }

    fn update_keys(&mut self) {
        if let Some(keys) =
            super::changed_keys(&self.watch.setup.config.multicast, &mut self.keys_version)
        {
            self.receiver.set_keys(keys.iter().map(|key| key.bytes()));
        }
    }

    /// Whether it is where a source sends. A source-specific member may be listening to another host there.
    pub(crate) fn hears(&self, source: &SourceIdentity) -> bool {
        source.place == self.socket.place && self.socket.source.is_none_or(|ip| ip == source.ip)
    }

    /// Passes over a source from now on.
    pub(crate) fn ignore(&mut self, source: &SourceIdentity, context: &mut LinkContext<'_>) {
        let now = context.socket.now;
        let mut delivery = Delivery { sources: &mut self.sources, socket: &self.socket, context };
        self.receiver.ignore(source.tsi, now, &mut delivery);
    }

    /// Reads what has come, and runs the receiver's timers. The socket is read even while the receive queue is
    /// full, or new sources would go unseen.
    fn run(&mut self, context: &mut LinkContext<'_>) {
        let Self { receiver, socket, batch, sources, is_silent, .. } = self;
        for round in 0..MAX_BATCHES {
            if round == 1
                && let Some((granted, wanted)) = socket.take_shortfall()
            {
                let endpoint = context.attachment.endpoint.clone();
                context.socket.reporter.emit(Event::buffer_too_small(endpoint, granted, wanted));
            }
            let mut delivery = Delivery { sources, socket, context };
            let has_more = socket.receive(batch, |Arrival { from, time, .. }, packet| {
                *is_silent = false;
                if let Err(why) = receiver.handle(from, packet, time, &mut delivery) {
                    delivery.refused(from.ip(), why, 1);
                }
            });
            if !has_more {
                break;
            }
        }
        let now = Instant::now();
        context.socket.now = now;
        receiver.poll(now, &mut Delivery { sources, socket, context });
        if receiver.is_held_up() {
            context.await_room();
        }
        if now >= self.next_review {
            self.follow_interface(context);
        }
    }

    /// Joins the group again if the interface has been made anew or has another address.
    fn follow_interface(&mut self, context: &mut LinkContext<'_>) {
        let outcome = self.socket.review(mem::replace(&mut self.is_silent, true)).and_then(|new| {
            let Some(new) = new else { return Ok(()) };
            self.watch.set_readable(mem::replace(&mut self.socket, new), None)
        });
        self.next_review = context.socket.now + REVIEW_INTERVAL;
        let had_failed = mem::replace(&mut self.has_failed, outcome.is_err());
        if let Some(error) = outcome.err().filter(|_| !had_failed) {
            context
                .socket
                .reporter
                .emit(Event::unavailable(context.attachment.endpoint.clone(), error.into()));
        }
    }
}

impl Link for MemberLink {
    fn capabilities(&self) -> Capabilities {
        Capabilities { is_group: true, drops_unread: true, ..Capabilities::default() }
    }

    fn handle_ready(&mut self, reported: Interest, context: &mut LinkContext<'_>) {
        if reported.read {
            self.run(context);
        }
    }

    /// What waits in the socket may be the very repair that the timer is about to miss, so that is read first.
    fn handle_timeout(&mut self, context: &mut LinkContext<'_>) {
        self.update_keys();
        self.run(context);
    }

    fn on_room(&mut self, context: &mut LinkContext<'_>) -> bool {
        self.run(context);
        true
    }

    fn watch(&mut self, context: &mut LinkContext<'_>) -> io::Result<()> {
        let next = self.receiver.deadline().map_or(self.next_review, |it| it.min(self.next_review));
        context.socket.timers.fire_by(Timer::Group, next);
        // If the poller has no room for the socket, the timer reads it and then comes here to try again.
        let outcome = self.watch.set(&self.socket, context.token(), Interest::READ);
        let was_unwatched = mem::replace(&mut self.is_unwatched, outcome.is_err());
        if let Err(error) = outcome
            && !was_unwatched
        {
            let endpoint = context.attachment.endpoint.clone();
            context.socket.reporter.emit(Event::unavailable(endpoint, error.into()));
        }
        Ok(())
    }

    fn send_subscription(&mut self, _: SubscriptionChange<'_>, context: &mut LinkContext<'_>) {
        self.sources.on_subscriptions_changed();
        context.socket.timers.fire_by(Timer::Group, context.socket.now + REPORT_DELAY);
    }

    fn close(&mut self, _: &Reason, _: Gaps, context: &mut LinkContext<'_>) -> u64 {
        let now = context.socket.now;
        self.receiver.leave(
            now,
            &mut Delivery { sources: &mut self.sources, socket: &self.socket, context },
        );
        // Taking a descriptor out of the poller does not fail.
        let _ = self.watch.set_readable(&self.socket, None);
        for (id, stats) in self.receiver.stats() {
            self.sources.remove(id, stats, Reason::Detached, context.socket);
        }
        0
    }

    fn count_members(&self, stats: &mut Stats, inboxes: &Inboxes) {
        for peer in
            self.receiver.stats().filter_map(|(id, own)| self.sources.stats(id, own, inboxes))
        {
            stats.add(&peer);
            stats.peers.push(peer);
        }
    }
}
