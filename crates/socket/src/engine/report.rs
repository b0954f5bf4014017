//! Events and counters.

use std::mem::{self, Discriminant};
use std::time::{Duration, Instant};

use fanwire_pgm::StreamStats;

use super::Engine;
use super::multicast::Sender;
use super::peer::{Link, Peer};
use crate::compat::{Notice, Throttle};
use crate::{Event, Monitor, PeerStats, Reason, Stats};

const MONITOR_EVENTS: usize = 4096;
const OVERFLOW_EVENT_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Reporter {
    /// Each monitor's queue, and the number of events that it has just missed.
    monitors: Vec<(flume::Sender<Event>, u64)>,
    /// The socket's own counters, and those of peers that have left.
    pub(super) totals: Stats,
    /// Its owner logs what matters of its events.
    is_quiet: bool,
    /// Why the last handshake failed, which retries are likely to repeat.
    refusal: Option<Reason>,
    throttle: Throttle<Discriminant<Event>>,
}

impl Reporter {
    pub(super) fn new(is_quiet: bool) -> Self {
        Self { is_quiet, ..Self::default() }
    }

    fn log(&mut self, event: &Event) {
        let is_trouble = match event {
            Event::Connected { .. } | Event::Unavailable { .. } => false,
            Event::Disconnected { reason, .. } => {
                !matches!(reason, Reason::Closed | Reason::Detached)
            }
            Event::HandshakeFailed { reason, .. } => {
                self.refusal.replace(reason.clone()).as_ref() != Some(reason)
            }
            _ => true,
        };
        match is_trouble {
            _ if self.is_quiet => tracing::debug!("{event}"),
            true => match self.throttle.pass(mem::discriminant(event), Instant::now()) {
                Some(remark) => tracing::warn!("{event}{remark}"),
                None => tracing::debug!("{event}"),
            },
            false => tracing::info!("{event}"),
        }
    }

    pub(super) fn emit(&mut self, event: Event) {
        self.log(&event);
        self.monitors.retain_mut(|(monitor, missed)| {
            if *missed > 0 && monitor.try_send(Event::Missed { events: *missed }).is_ok() {
                *missed = 0;
            }
            if *missed > 0 || monitor.try_send(event.clone()).is_err() {
                *missed += 1;
            }
            !monitor.is_disconnected()
        });
    }

    pub(super) fn departed(&mut self, peer: PeerStats, reason: Reason) {
        self.totals.add(&peer);
        self.totals.bad_connections += u64::from(matches!(reason, Reason::Protocol(_)));
        self.emit(Event::Disconnected { peer, reason });
    }

    pub(super) fn handshake_failed(&mut self, peer: PeerStats, reason: Reason) {
        self.totals.bad_connections += 1;
        self.emit(Event::HandshakeFailed { peer, reason });
    }

    /// Tells the monitors that no more events will come.
    pub(super) fn finish(&mut self) {
        self.monitors.clear();
    }
}

impl Engine {
    pub(crate) fn monitor(&mut self) -> Monitor {
        let (sender, events) = flume::bounded(MONITOR_EVENTS);
        self.reporter.monitors.push((sender, 0));
        Monitor { events, socket: self.me.clone() }
    }

    /// Tells the C library's monitor of a step in a connection's life.
    pub(super) fn notify(&self, origin: usize, notice: Notice<'_>) {
        if let Some(tap) = &self.options.quirks.tap {
            tap.0(&self.attachments[origin].endpoint, notice);
        }
    }

    pub(crate) fn stats(&mut self) -> Stats {
        self.flush();
        self.reap();
        let mut stats = self.reporter.totals.clone();
        let connected = self
            .peers
            .iter()
            .filter(|(_, peer)| peer.is_open())
            .map(|(_, peer)| self.peer_stats(peer));
        let mut peers: Vec<_> = connected.chain(self.source_stats()).collect();
        peers.iter().for_each(|peer| stats.add(peer));
        for (member, lost_alone) in self.senders().flat_map(Sender::members) {
            stats.lost = stats.lost.saturating_add(lost_alone);
            peers.push(member);
        }
        peers.sort_by_key(|peer| peer.id);
        Stats { peers, ..stats }
    }

    pub(super) fn peer_stats(&self, peer: &Peer) -> PeerStats {
        let mut stats = PeerStats {
            lost: peer.lost().saturating_add(peer.info.lost),
            queued_messages: peer.outbox.messages() as u64,
            queued_bytes: peer.outbox.cost() as u64,
            subscriptions: peer.wants.len() as u64,
            ..peer.info.clone()
        };
        match &peer.link {
            Link::Stream(connection) => {
                let (messages, bytes) = peer.shared().map(|end| end.lag()).unwrap_or_default();
                stats.queued_messages += connection.wire.messages() + messages;
                stats.queued_bytes += connection.wire.len() as u64 + bytes;
            }
            Link::Group(sender) => {
                let StreamStats { naks, repairs, rate } = sender.stats();
                (stats.naks, stats.repairs, stats.rate) = (naks, repairs, Some(rate));
            }
        }
        peer.inbox.into_iter().for_each(|inbox| self.inboxes.count_into(inbox, &mut stats));
        stats
    }

    /// Names a peer whose losses have grown, or drops it if that is the policy.
    pub(super) fn check_overflow(&mut self, key: usize) {
        let peer = &mut self.peers[key];
        let (lost, warned) = (peer.lost(), peer.warned);
        if lost == warned.map_or(0, |(_, lost)| lost) {
            return;
        }
        if peer.outbox.has_failed() {
            return self.doom(key, Reason::Overflow);
        }
        if warned.is_none_or(|(at, _)| self.now >= at + OVERFLOW_EVENT_INTERVAL) {
            peer.warned = Some((self.now, lost));
            self.reporter.emit(Event::Overflow { peer: self.peer_stats(&self.peers[key]) });
        }
    }
}
