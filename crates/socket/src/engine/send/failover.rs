//! A publisher that sends through one of its proxies, while the others stand by.
//!
//! A switch can reorder messages, so it stays with a proxy for as long as that has subscribers.

use std::time::{Duration, Instant};

use fanwire_zmtp::{Gap, SocketType};

use crate::engine::state::attachment::Role;
use crate::engine::state::peer::Link;
use crate::engine::{Engine, Timer};
use crate::{Event, PeerId, Reason};

/// A proxy that has had subscribers for less than this may be waiting for more of them to reconnect.
const WARM_UP: Duration = Duration::from_secs(1);
/// A subscriber's leaving reaches all proxies within this time, and is no reason to switch.
const PATIENCE: Duration = Duration::from_millis(200);

#[derive(Debug, Default)]
pub(in crate::engine) struct Failover {
    /// The key of the peer that gets the messages.
    active: Option<usize>,
    /// The last one that did.
    last: Option<PeerId>,
    /// The peers that have a subscription, and since when.
    ready: Vec<(usize, Instant)>,
    /// When to give up on the active one, which has none.
    deadline: Option<Instant>,
    /// Messages may be missing, and no proxy with subscribers has been told.
    owes_gap: bool,
}

impl Engine {
    /// Whether a peer gets no messages, whatever it wants.
    #[inline]
    pub(in crate::engine) fn stands_by(&self, key: usize) -> bool {
        self.options.failover && self.failover.active != Some(key)
    }

    /// Whether a closing socket may yet need a peer, to take over from the active one.
    pub(in crate::engine) fn is_in_reserve(&self, key: usize) -> bool {
        self.stands_by(key) && self.failover.active.is_some() && self.is_lingering()
    }

    /// Counts messages as lost if there is no proxy to say whether anyone wants them.
    pub(super) fn note_outage(&mut self, messages: usize) {
        if self.options.failover && !self.peers.iter().any(|(_, peer)| peer.is_open()) {
            self.reporter.count_lost(messages as u64);
            self.failover.owes_gap = true;
        }
    }

    /// A peer's subscriptions have changed.
    pub(super) fn note_wants(&mut self, key: usize) {
        if !self.options.failover {
            return;
        }
        let ready = &mut self.failover.ready;
        match (self.peers[key].wants.len(), ready.iter().position(|&(other, _)| other == key)) {
            (0, Some(place)) => drop(ready.remove(place)),
            (1.., None) => ready.push((key, self.now)),
            _ => return,
        }
        self.review_proxies();
    }

    /// Switches if the active proxy has no subscribers and another has.
    pub(in crate::engine) fn review_proxies(&mut self) {
        if !self.options.failover || self.is_closing() {
            return;
        }
        let begun = self.reporter.totals.sent > 0;
        if let Some(active) = self.failover.active.filter(|_| begun) {
            if self.peers[active].wants.len() > 0 {
                self.failover.deadline = None;
                return;
            }
            let deadline = *self.failover.deadline.get_or_insert(self.now + PATIENCE);
            if self.now < deadline {
                return self.timers.by(Timer::Sweep, deadline);
            }
            // Those whom only the others know have been missing messages.
            self.failover.owes_gap |= !self.failover.ready.is_empty();
        }
        self.switch();
    }

    /// A peer is about to be removed. If it is the active one, the next takes over its queue.
    pub(in crate::engine) fn fail_over(&mut self, key: usize, reason: &Reason) {
        self.failover.ready.retain(|&(other, _)| other != key);
        if self.failover.active != Some(key) {
            return;
        }
        if self.is_closing() && (*reason == Reason::Detached || !self.is_lingering()) {
            self.failover.active = None;
            return;
        }
        self.failover.owes_gap |= self.reporter.totals.sent > 0;
        self.switch();
    }

    fn switch(&mut self) {
        let begun = self.reporter.totals.sent > 0;
        let rank = |&(key, since): &(usize, Instant)| {
            (begun && self.now < since + WARM_UP, self.attachments[self.peers[key].origin].id)
        };
        let alive = self.failover.ready.iter().copied().filter(|&(key, _)| !self.peers[key].doomed);
        let next = alive.min_by_key(rank).map(|(key, _)| key);
        let old = std::mem::replace(&mut self.failover.active, next);
        self.failover.deadline = None;
        let Some(key) = next else { return };

        let old = old.filter(|&old| old != key);
        if let Some((old, new)) = old.and_then(|old| self.peers.get2_mut(old, key)) {
            let moved = old.outbox.hand_over(&mut new.outbox) as u64;
            (old.info.sent, new.info.sent) = (old.info.sent - moved, new.info.sent + moved);
        }
        if std::mem::take(&mut self.failover.owes_gap) {
            self.peers[key].outbox.push_gap_in_front(Gap::Unknown);
        }
        let id = self.peers[key].info.id;
        if self.failover.last.replace(id).is_some_and(|last| last != id) && begun {
            self.reporter.emit(Event::switched(self.peer_stats(&self.peers[key])));
        }
        self.write(key);
    }

    /// A frozen libzmq's host goes on acknowledging, so it is asked for a sign of life. Unlike a
    /// subscriber, a proxy has no cause to stop reading.
    pub(in crate::engine) fn probe_proxy(&mut self, key: usize) {
        let Some(timeout) = self.options.liveness.filter(|_| self.options.failover) else { return };
        if self.peers[key].connection().is_some_and(|connection| connection.probe(timeout)) {
            self.write(key);
        }
    }

    /// Whether a subscriber's peer is one of several proxies. Messages may then go on through
    /// another, so what its end has cost cannot wait to be told until it is back.
    pub(in crate::engine) fn has_stand_in(&self, key: usize) -> bool {
        let is_proxy = |key: usize| {
            let peer = &self.peers[key];
            let Link::Stream(connection) = &peer.link else { return false };
            let kind = connection.session().map(|session| session.negotiated.peer.socket_type);
            kind == Some(SocketType::XPub)
                && matches!(self.attachments[peer.origin].role, Role::Dialer(_))
        };
        is_proxy(key) && self.peers.iter().any(|(other, _)| other != key && is_proxy(other))
    }
}
