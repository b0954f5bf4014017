//! Events and counters.

use std::sync::Arc;
use std::time::Duration;

use fanwire_pgm::StreamStats;

use super::Engine;
use super::state::peer::{Link, Peer};
use super::state::sender::Sender;
use crate::options::quirks::Notice;
use crate::{Event, PeerStats, Reason, Stats};

const MONITOR_EVENTS: usize = 4096;
const OVERFLOW_EVENT_INTERVAL: Duration = Duration::from_secs(1);

impl Engine {
    pub(crate) fn events(&mut self) -> flume::Receiver<Event> {
        let (sender, events) = flume::bounded(MONITOR_EVENTS);
        self.reporter.monitors.push((sender, 0));
        events
    }

    /// Starts a queue that drops no event, for the socket's owner.
    pub(crate) fn keep_events(&mut self) -> flume::Receiver<Event> {
        let (sender, events) = flume::unbounded();
        self.reporter.owner = Some((sender, Arc::clone(&self.io)));
        events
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
        stats.peers = peers;
        stats
    }

    pub(super) fn peer_stats(&self, peer: &Peer) -> PeerStats {
        let mut stats = peer.info.clone();
        stats.lost = peer.lost().saturating_add(peer.info.lost);
        stats.queued_messages = peer.outbox.messages() as u64;
        stats.queued_bytes = peer.outbox.cost() as u64;
        stats.subscriptions = peer.wants.len() as u64;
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
        // The event has the losses so far, so one that is put off loses nothing.
        let is_due = warned.is_none_or(|(at, _)| self.now >= at + OVERFLOW_EVENT_INTERVAL);
        if is_due && !self.reporter.is_backed_up() {
            peer.warned = Some((self.now, lost));
            self.reporter.emit(Event::overflow(self.peer_stats(&self.peers[key])));
        }
    }
}
