//! What a publisher does when subscriptions come and go: it keeps to the limits, updates its table, and shows the
//! change to an XPUB's program.

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use fanwire_core::Reason;
use fanwire_core::limits::MAX_PREFIX;
use fanwire_zmtp::Command;

use super::fanout::{Eligible, Fanout};
use super::renewals::Renewals;
use super::table::{Removed, SubscriptionTable};
use crate::keys::PeerKey;
use crate::link::SubscriptionChange;
use crate::pattern::behaviour::SubscriptionConfig;
use crate::peers::Peers;
use crate::queue::Run;
use crate::timers::Timer;

/// Withdrawing very many subscriptions at once would hold up the other peers for seconds. So with more than
/// `MANY`, a leaving peer's are withdrawn in steps, with a pause after each.
const MANY: usize = 32 * 1024;
const STEP: usize = 8 * 1024;
const PAUSE: Duration = Duration::from_micros(500);

#[derive(Debug, Default)]
pub(super) struct Subscribers {
    pub(super) config: SubscriptionConfig,
    /// Whether peers' subscriptions are only shown to the program, which then makes its own.
    pub(super) is_manual: bool,
    pub(super) table: SubscriptionTable,
    /// What the peers have asked for, if that is only shown to the program. It is shown again as they leave.
    requested: SubscriptionTable,
    pub(super) renewals: Renewals,
    /// The leaving peers whose subscriptions are being withdrawn in steps.
    retiring: VecDeque<PeerKey>,
    /// Whether the last step has yet to be followed by its pause.
    owes_pause: bool,
}

impl Subscribers {
    /// Subscribers whose prefixes match only the topics that are equal to them.
    pub(super) fn exact() -> Self {
        Self { table: SubscriptionTable::exact(), ..Self::default() }
    }

    /// Gives every message to a peer that cannot say what it wants.
    pub(super) fn add_to_everything(&mut self, key: PeerKey, peers: &mut Peers) {
        if self.table.is_for_everything(&[]) {
            self.change(key, SubscriptionChange::Subscribe(&[]), peers);
        } else {
            self.table.everything.push(key);
            peers[key].wants_everything = true;
        }
    }

    /// Shows a peer's request to the program, which decides what the peer gets.
    pub(super) fn pass_on(
        &mut self,
        key: PeerKey,
        change: SubscriptionChange<'_>,
        peers: &mut Peers,
    ) {
        match change {
            SubscriptionChange::Subscribe(prefix) if !self.requested.contains(key, prefix) => {
                if let Some(excess) = self.excess(&self.requested, key, prefix) {
                    return peers.drop_peer(key, Reason::Protocol(excess.into()));
                }
                self.requested.insert(key, prefix);
            }
            SubscriptionChange::Subscribe(_) => {}
            SubscriptionChange::Cancel(prefix) => drop(self.requested.remove(key, prefix)),
        }
        show(key, change, peers);
    }

    /// The view that decides which of the `eligible` peers get a message.
    pub(super) fn fanout(&self, eligible: Eligible) -> Fanout<'_> {
        Fanout { table: &self.table, eligible, is_inverted: self.config.is_inverted }
    }

    /// Changes a peer's subscriptions. Returns whether its set of prefixes is now a different one.
    pub(super) fn change(
        &mut self,
        key: PeerKey,
        change: SubscriptionChange<'_>,
        peers: &mut Peers,
    ) -> bool {
        let has_changed = match change {
            SubscriptionChange::Subscribe(prefix) => self.add(key, prefix, peers),
            SubscriptionChange::Cancel(prefix) => self.cancel(key, prefix, peers),
        };
        peers[key].stats.subscriptions = self.table.count(key) as u64;
        has_changed
    }

    /// Withdraws all of a peer's subscriptions.
    pub(super) fn forget(&mut self, key: PeerKey, peers: &mut Peers) {
        self.withdraw_some(key, usize::MAX, peers);
        while let Some(Removed { prefix, .. }) = self.requested.remove_first(key) {
            show(key, SubscriptionChange::Cancel(&prefix), peers);
        }
        if mem::take(&mut peers[key].wants_everything) {
            self.table.everything.retain(|&other| other != key);
        }
        self.renewals.forget(key);
        self.retiring.retain(|&other| other != key);
    }

    /// Puts off the removal of a peer that has very many subscriptions. Returns whether it has.
    pub(super) fn begin_retiring(&mut self, key: PeerKey, peers: &mut Peers) -> bool {
        let is_deferred = self.table.count(key) > MANY && peers.defer_removal(key);
        if is_deferred {
            self.retiring.push_back(key);
            let socket = &mut peers.context;
            socket.timers.fire_by(Timer::Retire, socket.now);
        }
        is_deferred
    }

    pub(super) fn continue_retiring(&mut self, peers: &mut Peers) {
        let Some(&key) = self.retiring.front() else { return };
        let now = peers.context.now;
        // A step takes longer than its pause. So the pause starts only at the next call, which has a new time.
        if mem::take(&mut self.owes_pause) {
            return peers.context.timers.fire_by(Timer::Retire, now + PAUSE);
        }
        self.withdraw_some(key, STEP, peers);
        if self.table.count(key) <= STEP {
            peers.hurry_removal(key);
        }
        self.owes_pause = true;
        peers.context.timers.fire_by(Timer::Retire, now);
    }

    fn add(&mut self, key: PeerKey, prefix: &[u8], peers: &mut Peers) -> bool {
        let is_new = !self.table.contains(key, prefix);
        if is_new {
            // A group's link bounds its subscriptions itself, and a group could not be connected again.
            if let Some(excess) =
                self.excess(&self.table, key, prefix).filter(|_| !peers[key].can.is_group)
            {
                peers.drop_peer(key, Reason::Protocol(excess.into()));
                return false;
            }
            self.table.insert(key, prefix);
            self.renewals.on_subscribed(key, prefix, peers.context.now);
            peers[key].wants_everything |= self.table.is_for_everything(prefix);
        }
        if is_new || self.config.repeats {
            self.announce(key, SubscriptionChange::Subscribe(prefix), peers);
        }
        is_new
    }

    /// The limit that one more prefix would take a peer over, if any.
    fn excess(
        &self,
        table: &SubscriptionTable,
        key: PeerKey,
        prefix: &[u8],
    ) -> Option<&'static str> {
        if prefix.len() > MAX_PREFIX {
            Some("a subscription is longer than 64 KiB")
        } else if table.count(key) >= self.config.max_count {
            Some("the peer has too many subscriptions")
        } else if table.bytes(key) + prefix.len() > self.config.max_bytes() {
            Some("the peer's subscriptions are too large")
        } else {
            None
        }
    }

    fn cancel(&mut self, key: PeerKey, prefix: &[u8], peers: &mut Peers) -> bool {
        let Some(removed) = self.table.remove(key, prefix) else {
            if self.config.repeats_cancels {
                self.announce(key, SubscriptionChange::Cancel(prefix), peers);
            }
            return false;
        };
        self.on_removed(key, removed, peers);
        let peer = &peers[key];
        if peer.stats.fanwire {
            // The peer counts what its own queue has dropped as read.
            let given = peer.stats.sent.saturating_sub(peer.lost() - peer.dropped_there);
            self.renewals.on_cancelled(key, prefix, given, peers.context.now);
        }
        true
    }

    fn withdraw_some(&mut self, key: PeerKey, count: usize, peers: &mut Peers) {
        for _ in 0..count {
            let Some(removed) = self.table.remove_first(key) else { break };
            self.on_removed(key, removed, peers);
        }
        peers[key].stats.subscriptions = self.table.count(key) as u64;
    }

    fn on_removed(
        &mut self,
        key: PeerKey,
        Removed { prefix, was_last }: Removed,
        peers: &mut Peers,
    ) {
        peers[key].wants_everything &= !self.table.is_for_everything(&prefix);
        // Only a socket whose program sees subscriptions can pass a cancellation on.
        if was_last && peers.context.role.receives {
            self.renewals.on_deserted(&prefix, peers.context.now);
        }
        self.announce(key, SubscriptionChange::Cancel(&prefix), peers);
    }

    /// Shows a change to the program, unless the program has made it itself.
    fn announce(&self, key: PeerKey, change: SubscriptionChange<'_>, peers: &mut Peers) {
        if !self.is_manual {
            show(key, change, peers);
        }
    }
}

/// Puts a change into a peer's inbox, as the message that an XPUB's program receives for it.
fn show(key: PeerKey, change: SubscriptionChange<'_>, peers: &mut Peers) {
    if let Some(inbox) = peers[key].inbox {
        let mut message = Vec::new();
        Command::put_as_message(&mut message, change.is_subscribe(), change.prefix());
        peers.context.inboxes.push(inbox, Run::borrowed(&message, 1));
    }
}
