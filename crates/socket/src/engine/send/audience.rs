//! A publisher's subscribers, indexed by what they want.

use std::time::{Duration, Instant};

use fanwire_zmtp::{Command, Gap, SocketType};
use smallvec::SmallVec;

use super::stretches::Stretches;
use crate::engine::Engine;
use crate::engine::send::stretches::Index;
use crate::engine::state::cancelled::Cancelled;
use crate::engine::state::peer::{Link, Peer};
use crate::queue::Run;
use crate::{PeerId, Reason};
use fanwire_core::limits::MAX_PREFIX;

/// How long messages are taken to be on their way to a forwarder at most.
const IN_FLIGHT: Duration = Duration::from_secs(60);

/// Peers by their keys.
#[derive(Debug, Default)]
pub(in crate::engine) struct Audience {
    /// Those with the empty prefix, for whom no message needs looking at.
    pub(super) everything: Vec<usize>,
    pub(super) index: Index,
    /// What an XPUB has lost its last subscriber to.
    deserted: Cancelled<Instant>,
    pub(super) stretches: Stretches,
    /// Counts the runs that have been routed.
    pub(in crate::engine) round: u64,
}

impl Audience {
    /// The peers that want `topic`, each once.
    pub(super) fn matching(&self, topic: &[u8]) -> SmallVec<[usize; 16]> {
        let filtered =
            self.index.matching(topic).flat_map(|(_, keys)| keys).map(|&key| key as usize);
        let mut keys: SmallVec<_> = self.everything.iter().copied().chain(filtered).collect();
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    /// The length of the longest of a peer's prefixes that matches `topic`.
    pub(super) fn longest_match(&self, key: usize, topic: &[u8]) -> usize {
        self.index
            .matching(topic)
            .filter(|(_, keys)| keys.binary_search(&(key as u32)).is_ok())
            .last()
            .map_or(0, |(len, _)| len)
    }
}

impl Engine {
    pub(in crate::engine) fn add_subscription(&mut self, key: usize, prefix: &[u8]) {
        // What was sent before a change goes to those who wanted it then.
        self.route_staged(false);
        let Peer { wants, link, .. } = &mut self.peers[key];
        if wants.prefixes.contains(prefix) {
            if self.options.quirks.repeated_subscriptions {
                self.announce(key, true, prefix);
            }
            return;
        }
        let excess = match () {
            // Its source bounds them, and a group cannot be connected again.
            _ if matches!(link, Link::Group(_)) => None,
            _ if prefix.len() > MAX_PREFIX => Some("a subscription is longer than 64 KiB"),
            _ if wants.len() >= self.options.max_subscriptions => {
                Some("the peer has too many subscriptions")
            }
            _ if wants.bytes + prefix.len() > self.options.max_subscription_bytes() => {
                Some("the peer's subscriptions are too large")
            }
            _ => None,
        };
        if let Some(excess) = excess {
            return self.doom(key, Reason::Protocol(excess.into()));
        }
        wants.prefixes.insert(prefix.into());
        wants.bytes += prefix.len();
        wants.everything |= prefix.is_empty();
        match prefix {
            [] => self.audience.everything.push(key),
            _ => {
                let keys = self.audience.index.entry(prefix);
                keys.insert(keys.partition_point(|&other| other < key as u32), key as u32);
            }
        }
        if self.audience.deserted.precedes(prefix, self.now) {
            self.peers[key].inherits = Some(self.now + IN_FLIGHT);
        }
        self.announce(key, true, prefix);
        self.note_wants(key);
    }

    pub(in crate::engine) fn cancel_subscription(&mut self, key: usize, prefix: &[u8]) {
        self.route_staged(false);
        let wants = &mut self.peers[key].wants;
        if wants.prefixes.remove(prefix) {
            wants.bytes -= prefix.len();
            wants.everything &= !prefix.is_empty();
            self.withdraw(key, prefix);
            self.note_wants(key);
            let peer = &mut self.peers[key];
            if peer.info.fanwire {
                // It counts what its own queue has dropped as read.
                let given = peer.info.sent.saturating_sub(peer.lost() - peer.dropped_there);
                peer.cancelled.note(prefix, given);
            }
        }
    }

    /// Puts a gap between a forwarder's two subscriptions, if it will pass on messages of both.
    pub(in crate::engine) fn on_renewal(&mut self, key: usize, prefix: &[u8], read: u64) {
        if self.peers[key].cancelled.precedes(prefix, read) {
            self.route_staged(false);
            self.peers[key].outbox.push_gap(Gap::Resubscribed);
            self.write(key);
        }
    }

    pub(in crate::engine) fn withdraw_all(&mut self, key: usize) {
        std::mem::take(&mut self.peers[key].wants)
            .prefixes
            .into_iter()
            .for_each(|prefix| self.withdraw(key, &prefix));
    }

    pub(in crate::engine) fn withdraw_some(&mut self, key: usize, count: usize) {
        for _ in 0..count {
            let wants = &mut self.peers[key].wants;
            let Some(prefix) = wants.prefixes.pop_last() else { return };
            wants.bytes -= prefix.len();
            wants.everything &= !prefix.is_empty();
            self.withdraw(key, &prefix);
        }
    }

    fn withdraw(&mut self, key: usize, prefix: &[u8]) {
        let mut was_last = false;
        if prefix.is_empty() {
            self.audience.everything.retain(|&other| other != key);
            was_last = self.audience.everything.is_empty();
        } else if let Some(keys) = self.audience.index.get_mut(prefix) {
            if let Ok(place) = keys.binary_search(&(key as u32)) {
                keys.remove(place);
            }
            was_last = keys.is_empty();
            if was_last {
                self.audience.index.remove(prefix);
            }
        }
        if was_last && self.socket_type == SocketType::XPub {
            self.note_deserted(prefix);
        }
        self.announce(key, false, prefix);
    }

    /// Notes that a prefix is no longer wanted. Its next subscriber may get messages that are still on their way.
    pub(in crate::engine) fn note_deserted(&mut self, prefix: &[u8]) {
        self.audience.deserted.note(prefix, self.now + IN_FLIGHT);
    }

    /// Shows a change to an XPUB's program.
    fn announce(&mut self, key: usize, subscribe: bool, prefix: &[u8]) {
        if !self.options.quirks.manual_subscriptions || self.peers[key].doomed {
            self.show(key, subscribe, prefix);
        }
    }

    fn show(&mut self, key: usize, subscribe: bool, prefix: &[u8]) {
        if let Some(inbox) = self.peers[key].inbox {
            let mut message = Vec::new();
            Command::put_as_message(&mut message, subscribe, prefix);
            self.inboxes.push(inbox, Run::borrowed(&message, 1), &self.filter);
        }
    }

    /// Whether `count` connected peers want `topic`, or want anything if it is empty.
    pub(crate) fn has_subscribers(&mut self, topic: &[u8], count: usize) -> bool {
        // A program that waits for thousands asks again as each one comes.
        let has_groups = || self.attachments.iter().any(|(_, at)| at.endpoint.is_multicast());
        if self.peers.len() < count && !has_groups() {
            return false;
        }
        let counts = |key: usize| {
            matches!(self.peers[key].link, Link::Stream(_)) && self.peers[key].wants.len() > 0
        };
        let mut found = match topic {
            [] => self.peers.iter().map(|(key, _)| key).collect(),
            _ => self.audience.matching(topic),
        };
        found.retain(|key| counts(*key));
        if found.iter().all(|&key| self.stands_by(key)) {
            found.clear();
        }
        found.len() >= count || self.has_members(topic, count - found.len())
    }

    /// The peers that get a message on `topic`.
    pub(crate) fn recipients(&self, topic: &[u8]) -> SmallVec<[usize; 16]> {
        let mut matching = self.audience.matching(topic);
        if self.options.failover {
            matching.retain(|key| !self.stands_by(*key));
        }
        if !self.options.quirks.invert_matching {
            return matching;
        }
        let open =
            self.peers.iter().filter(|(_, peer)| self.takes_messages(peer)).map(|(key, _)| key);
        open.filter(|key| !matching.contains(key)).collect()
    }

    /// Acts on a peer's request, or leaves that to an XPUB's program.
    pub(in crate::engine) fn on_subscription(
        &mut self,
        key: usize,
        subscribe: bool,
        prefix: &[u8],
    ) {
        match subscribe {
            _ if !self.takes_messages(&self.peers[key]) => {}
            _ if self.options.quirks.manual_subscriptions => self.show(key, subscribe, prefix),
            true => self.add_subscription(key, prefix),
            false => self.cancel_subscription(key, prefix),
        }
    }

    /// Changes a peer's subscriptions at the program's word.
    pub(crate) fn subscribe_peer(&mut self, id: PeerId, subscribe: bool, prefix: &[u8]) {
        match self.keys.get(&id) {
            Some(&key) if subscribe => self.add_subscription(key, prefix),
            Some(&key) => self.cancel_subscription(key, prefix),
            None => {}
        }
    }
}
