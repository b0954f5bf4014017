//! A publisher that sends through one of its proxies, while the others stand by.
//!
//! A switch can reorder messages, so the publisher stays with a proxy for as long as that has subscribers.

use std::mem;
use std::time::{Duration, Instant};

use fanwire_core::{Event, PeerId, Reason};
use fanwire_zmtp::Gap;

use crate::keys::PeerKey;
use crate::link::Lifecycle;
use crate::peers::Peers;
use crate::timers::Timer;

/// A proxy that has had subscribers for less than this may be waiting for more of them to reconnect.
const WARM_UP: Duration = Duration::from_secs(1);
/// A subscriber's leaving reaches all proxies within this time, and is no reason to switch.
const PATIENCE: Duration = Duration::from_millis(200);

#[derive(Debug, Default)]
pub(super) struct Failover {
    /// The proxy that gets the messages.
    pub(super) active: Option<PeerKey>,
    /// The last proxy that did.
    last: Option<PeerId>,
    /// The proxies that have a subscription, and since when.
    ready: Vec<(PeerKey, Instant)>,
    /// When to give up on the active proxy, which has no subscription.
    deadline: Option<Instant>,
    /// Whether messages may be missing, and no proxy with subscribers has been told.
    owes_gap: bool,
}

impl Failover {
    /// Counts messages as lost if there is no proxy to say whether anyone wants them.
    pub(super) fn on_sending(&mut self, messages: usize, peers: &mut Peers) {
        if peers.connections() == 0 {
            peers.context.reporter.count_lost(messages as u64);
            self.owes_gap = true;
        }
    }

    /// A proxy's subscriptions have changed.
    pub(super) fn on_subscriptions(&mut self, key: PeerKey, peers: &mut Peers) {
        let place = self.ready.iter().position(|&(other, _)| other == key);
        match (peers[key].stats.subscriptions, place) {
            (0, Some(place)) => drop(self.ready.remove(place)),
            (1.., None) => self.ready.push((key, peers.context.now)),
            _ => return,
        }
        self.review(peers);
    }

    /// Switches if the active proxy has no subscribers and another has.
    pub(super) fn review(&mut self, peers: &mut Peers) {
        if peers.context.lifecycle != Lifecycle::Open {
            return;
        }
        if let Some(active) = self.active.filter(|_| has_begun(peers)) {
            if peers[active].stats.subscriptions > 0 {
                self.deadline = None;
                return;
            }
            let deadline = *self.deadline.get_or_insert(peers.context.now + PATIENCE);
            if peers.context.now < deadline {
                return peers.context.timers.fire_by(Timer::Sweep, deadline);
            }
            // The subscribers that only the other proxies know have been missing messages.
            self.owes_gap |= !self.ready.is_empty();
        }
        self.switch(peers);
    }

    /// A proxy is about to be closed. If it is the active one, the next takes over its queue.
    pub(super) fn on_leaving(&mut self, key: PeerKey, reason: &Reason, peers: &mut Peers) {
        self.ready.retain(|&(other, _)| other != key);
        if self.active != Some(key) {
            return;
        }
        match peers.context.lifecycle {
            Lifecycle::Closed => self.active = None,
            Lifecycle::Lingering if *reason == Reason::Detached => self.active = None,
            _ => {
                self.owes_gap |= has_begun(peers);
                self.switch(peers);
            }
        }
    }

    fn switch(&mut self, peers: &mut Peers) {
        let rank = |&(key, since): &(PeerKey, Instant)| {
            let is_warming_up = has_begun(peers) && peers.context.now < since + WARM_UP;
            (is_warming_up, peers[key].attachment.id)
        };
        let candidates = self.ready.iter().copied().filter(|&(key, _)| peers.is_live(key));
        let next = candidates.min_by_key(rank).map(|(key, _)| key);
        let old = mem::replace(&mut self.active, next);
        self.deadline = None;
        let Some(key) = next else { return };

        if let Some((old, new)) =
            old.filter(|&old| old != key).and_then(|old| peers.get_both(old, key))
        {
            let moved = old.send_queue.hand_over(&mut new.send_queue) as u64;
            old.stats.sent -= moved;
            new.stats.sent += moved;
        }
        if mem::take(&mut self.owes_gap) {
            peers[key].send_queue.push_gap_in_front(Gap::Unknown);
        }
        let id = peers[key].stats.id;
        if self.last.replace(id).is_some_and(|last| last != id) && has_begun(peers) {
            let stats = peers[key].full_stats(&peers.context.inboxes);
            peers.context.reporter.emit(Event::switched(stats));
        }
        peers.write(key);
    }
}

/// Whether the program has sent anything yet.
fn has_begun(peers: &Peers) -> bool {
    peers.context.reporter.totals.sent > 0
}
