//! A publisher's multicast subscribers, as peers with events and counters.

use std::collections::HashMap;

use fanwire_pgm::{Change, MemberStats};

use super::reason;
use crate::engine::Engine;
use crate::engine::state::peer::Link;
use crate::engine::state::reporter::Reporter;
use crate::engine::state::sender::{Names, Sender};
use crate::{Endpoint, Event, PeerStats, Reason};

impl Names {
    pub(super) fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, ids: HashMap::new() }
    }

    fn describe(&self, member: MemberStats) -> PeerStats {
        let MemberStats { id, address, sent, lost, naks, round_trip, .. } = member;
        let mut peer = PeerStats::new(self.endpoint.clone(), format!("{address} {id:016x}"));
        peer.id = self.ids.get(&id).copied().unwrap_or(peer.id);
        (peer.fanwire, peer.sent, peer.lost, peer.naks) = (true, sent, lost, naks);
        (peer.queued_messages, peer.subscriptions) = (member.lag, member.subscribed.into());
        (peer.rate, peer.round_trip) = (Some(member.rate), round_trip);
        peer
    }

    /// Returns the bytes that it is not known to have, unless it wanted no more.
    fn retire(&mut self, member: MemberStats, reason: Reason, reporter: &mut Reporter) -> u64 {
        let unconfirmed_bytes = if reason == Reason::Closed { 0 } else { member.unconfirmed_bytes };
        let mut peer = self.describe(member);
        peer.unconfirmed_bytes = unconfirmed_bytes;
        self.ids.remove(&member.id);
        reporter.totals.lost = reporter.totals.lost.saturating_add(member.lost_alone);
        reporter.emit(Event::disconnected(peer, reason));
        unconfirmed_bytes
    }
}

impl Sender {
    /// Each member's counters, and what it has lost beyond the group's own drops.
    pub(in crate::engine) fn members(&self) -> impl Iterator<Item = (PeerStats, u64)> {
        self.source.members().map(|member| (self.names.describe(member), member.lost_alone))
    }

    /// Tells the news of its members. Returns the bytes unconfirmed by those that have died.
    pub(in crate::engine) fn announce(&mut self, reporter: &mut Reporter) -> u64 {
        let (names, mut unconfirmed) = (&mut self.names, 0);
        while let Some(change) = self.source.next_change() {
            match change {
                Change::Joined(member) => {
                    let peer = names.describe(member);
                    names.ids.insert(member.id, peer.id);
                    reporter.emit(Event::connected(peer));
                }
                Change::Left(member, why) => {
                    unconfirmed += names.retire(member, reason(why), reporter)
                }
                Change::Lagging(member) => reporter.emit(Event::lagging(names.describe(member))),
                Change::SmallerPackets(member, bytes) => {
                    reporter.emit(Event::smaller_packets(names.describe(member), bytes))
                }
                Change::Losing(member) => reporter.emit(Event::overflow(names.describe(member))),
            }
        }
        unconfirmed
    }

    /// The source is going, and its members with it.
    pub(in crate::engine) fn dismiss(&mut self, reporter: &mut Reporter) {
        self.announce(reporter);
        for member in self.source.members() {
            self.names.retire(member, Reason::Detached, reporter);
        }
    }
}

impl Engine {
    /// Whether `count` multicast subscribers are known to want `topic`. If not, the groups are asked.
    pub(in crate::engine) fn has_members(&mut self, topic: &[u8], count: usize) -> bool {
        let enough =
            self.senders().map(|sender| sender.source.audience(topic)).sum::<usize>() >= count;
        for key in (0..self.peers.capacity()).filter(|_| !enough) {
            if let Some(Link::Group(sender)) = self.peers.get_mut(key).map(|peer| &mut peer.link) {
                sender.source.call_roll(topic, self.now);
                self.write(key);
            }
        }
        enough
    }

    pub(in crate::engine) fn senders(&self) -> impl Iterator<Item = &Sender> {
        self.peers.iter().filter_map(|(_, peer)| match &peer.link {
            Link::Group(sender) => Some(&**sender),
            Link::Stream(_) => None,
        })
    }
}
