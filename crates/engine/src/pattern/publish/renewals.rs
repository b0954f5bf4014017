//! Finding the holes that open when a forwarder cancels a prefix and subscribes to it again.
//!
//! Messages from before the cancellation may still be on their way to the forwarder. If it subscribes again
//! before it has read them, it passes them on to its new subscriber. What was published between its two
//! subscriptions is then a hole in the middle of that subscriber's stream. So the publisher marks the place with
//! [`Gap::Resubscribed`], and the forwarder passes the gap on to the subscribers that may be affected.

use std::time::Instant;

use fanwire_zmtp::Gap;

use crate::keys::{PeerKey, SideTable};
use crate::pattern::cancelled::{Cancelled, Progress};

#[derive(Debug, Default)]
pub(super) struct Renewals {
    /// The prefixes that this socket has lately lost its last subscriber to, and so has cancelled upstream.
    deserted: Cancelled<Progress>,
    of_peer: SideTable<PeerKey, History>,
    /// The bytes of all messages that the socket has been given to send.
    forwarded: u64,
}

#[derive(Debug, Default)]
struct History {
    /// The prefixes that the peer has cancelled, until it has read all that it was sent before.
    unread: Cancelled<u64>,
    /// The same prefixes, for as long as messages from before may be on their way to this socket.
    recent: Cancelled<Progress>,
    /// Until then, the peer may get messages that were on their way for its own earlier subscription, or
    /// for another peer's.
    inherits_own: Option<Progress>,
    inherits_others: Option<Progress>,
}

impl Renewals {
    #[inline]
    pub(super) fn on_forwarded(&mut self, bytes: usize) {
        self.forwarded += bytes as u64;
    }

    pub(super) fn on_subscribed(&mut self, key: PeerKey, prefix: &[u8], now: Instant) {
        let now = self.progress(now);
        if self.deserted.precedes(prefix, now) {
            let history = self.of_peer.entry(key);
            match history.recent.precedes(prefix, now) {
                true => history.inherits_own = Some(now.after_flight()),
                false => history.inherits_others = Some(now.after_flight()),
            }
        }
    }

    /// A Fanwire peer has cancelled a prefix, after it was `given` so many messages.
    pub(super) fn on_cancelled(&mut self, key: PeerKey, prefix: &[u8], given: u64, now: Instant) {
        let now = self.progress(now);
        let history = self.of_peer.entry(key);
        history.unread.note(prefix, given);
        history.recent.note(prefix, now.after_flight());
    }

    /// Nobody wants a prefix any more. Its next subscriber may get messages that are still on their way.
    pub(super) fn on_deserted(&mut self, prefix: &[u8], now: Instant) {
        let now = self.progress(now);
        self.deserted.note(prefix, now.after_flight());
    }

    /// Whether a forwarder that has `read` so many messages will pass on some from before it cancelled `prefix`.
    pub(super) fn leaves_hole(&mut self, key: PeerKey, prefix: &[u8], read: u64) -> bool {
        self.of_peer.entry(key).unread.precedes(prefix, read)
    }

    /// What a [`Gap::Resubscribed`] from upstream means for a peer, if anything.
    ///
    /// A peer that caused the new subscription by its own renewal may be a forwarder too, and knows which of its
    /// subscribers are affected. Any other peer does not, so for it the gap concerns all of them.
    pub(super) fn gap_for(&self, key: PeerKey, now: Instant) -> Option<Gap> {
        let history = self.of_peer.get(key)?;
        let lasts = |until| !self.progress(now).has_reached(until);
        if history.inherits_others.is_some_and(lasts) {
            return Some(Gap::Unknown);
        }
        history.inherits_own.is_some_and(lasts).then_some(Gap::Resubscribed)
    }

    pub(super) fn forget(&mut self, key: PeerKey) {
        self.of_peer.take(key);
    }

    fn progress(&self, time: Instant) -> Progress {
        Progress { time, bytes: self.forwarded }
    }
}
