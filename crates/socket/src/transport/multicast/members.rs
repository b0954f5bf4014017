//! The subscribers that report to a publisher in a group, as peers with events and counters.

use std::collections::HashMap;

use fanwire_core::{Endpoint, Event, PeerId, PeerStats, Reason, Stats};
use fanwire_engine::Reporter;
use fanwire_pgm::{Change, MemberStats, Source};

use super::reason;

#[derive(Debug)]
pub(super) struct Members {
    endpoint: Endpoint,
    /// The identifier that each member has among the socket's peers.
    ids: HashMap<u64, PeerId>,
}

impl Members {
    pub(super) fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, ids: HashMap::new() }
    }

    /// Reports what has happened to the source's members.
    pub(super) fn report(&mut self, source: &mut Source, reporter: &mut Reporter) {
        while let Some(change) = source.next_change() {
            match change {
                Change::Joined(member) => {
                    let peer = self.describe(member);
                    self.ids.insert(member.id, peer.id);
                    reporter.emit(Event::connected(peer));
                }
                Change::Left(member, why) => {
                    let unconfirmed = self.remove(member, reason(why), reporter);
                    reporter.count_unconfirmed(unconfirmed);
                }
                Change::Lagging(member) => reporter.emit(Event::lagging(self.describe(member))),
                Change::SmallerPackets(member, bytes) => {
                    reporter.emit(Event::smaller_packets(self.describe(member), bytes));
                }
                Change::Losing(member) => reporter.emit(Event::overflow(self.describe(member))),
            }
        }
    }

    /// Reports the end of all members, because the source is going.
    pub(super) fn remove_all(&mut self, source: &mut Source, reporter: &mut Reporter) {
        self.report(source, reporter);
        for member in source.members() {
            self.remove(member, Reason::Detached, reporter);
        }
    }

    /// Lists each member, and adds what it has lost beyond the drops of the group's own queue.
    pub(super) fn count(&self, source: &Source, stats: &mut Stats) {
        for member in source.members() {
            stats.lost = stats.lost.saturating_add(member.lost_alone);
            stats.peers.push(self.describe(member));
        }
    }

    fn describe(&self, member: MemberStats) -> PeerStats {
        let address = format!("{} {:016x}", member.address, member.id);
        let mut peer = PeerStats::new(self.endpoint.clone(), address);
        peer.id = self.ids.get(&member.id).copied().unwrap_or(peer.id);
        peer.fanwire = true;
        peer.sent = member.sent;
        peer.lost = member.lost;
        peer.queued_messages = member.lag;
        peer.subscriptions = member.subscribed.into();
        peer.naks = member.naks;
        peer.rate = Some(member.rate);
        peer.round_trip = member.round_trip;
        peer
    }

    /// Returns the bytes that the member is not known to have, unless it wanted no more.
    fn remove(&mut self, member: MemberStats, reason: Reason, reporter: &mut Reporter) -> u64 {
        let unconfirmed = if reason == Reason::Closed { 0 } else { member.unconfirmed_bytes };
        let mut peer = self.describe(member);
        peer.unconfirmed_bytes = unconfirmed;
        self.ids.remove(&member.id);
        reporter.count_lost(member.lost_alone);
        reporter.emit(Event::disconnected(peer, reason));
        unconfirmed
    }
}
