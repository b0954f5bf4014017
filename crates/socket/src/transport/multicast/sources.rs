//! The publishers that a subscriber hears in a group. Each is a peer with an inbox of its own.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use fanwire_core::{Endpoint, Event, PeerStats, Reason};
use fanwire_engine::{Context, InboxKey, Inboxes, LinkContext, Run};
use fanwire_pgm::{Departure, InboxState, Interest, PacketError, Sink, SourceId, SourceStats, Tsi};
use fanwire_zmtp::Gap;

use super::member_socket::MemberSocket;
use super::reason;
use super::refusals::Refusals;

/// A subscriber with more prefixes than this asks its sources for everything, which costs no time to work out.
const MAX_SUMMARISED: usize = 4096;

#[derive(Debug)]
pub(super) struct Sources {
    peers: BTreeMap<SourceId, (PeerStats, InboxKey)>,
    refusals: Refusals,
    /// The socket's prefixes in the form that sources get. That is worked out when the first of them asks.
    interest: OnceCell<Interest>,
    /// Scratch space for those messages of a packet that match.
    kept: Vec<u8>,
}

impl Sources {
    pub(super) fn new(endpoint: Endpoint) -> Self {
        Self {
            peers: BTreeMap::new(),
            refusals: Refusals::new(endpoint),
            interest: OnceCell::new(),
            kept: Vec::new(),
        }
    }

    pub(super) fn on_subscriptions_changed(&mut self) {
        self.interest.take();
    }

    /// All counters of a source, given those that its receiver keeps.
    pub(super) fn stats(
        &self,
        id: SourceId,
        own: SourceStats,
        inboxes: &Inboxes,
    ) -> Option<PeerStats> {
        let (peer, inbox) = self.peers.get(&id)?;
        let mut stats = peer.clone();
        stats.naks = own.naks;
        stats.repairs = own.repairs;
        stats.peer_repairs = own.peer_repairs;
        inboxes.count_into(*inbox, &mut stats);
        Some(stats)
    }

    pub(super) fn remove(
        &mut self,
        id: SourceId,
        own: SourceStats,
        reason: Reason,
        socket: &mut Context,
    ) {
        if let Some(stats) = self.stats(id, own, &socket.inboxes) {
            socket.reporter.emit_departure(stats, reason);
        }
        if let Some((_, inbox)) = self.peers.remove(&id) {
            socket.inboxes.orphan(inbox);
        }
    }

    fn inbox(&self, id: SourceId) -> Option<InboxKey> {
        self.peers.get(&id).map(|&(_, inbox)| inbox)
    }
}

/// Carries a PGM receiver's output into the socket.
pub(super) struct Delivery<'a, 'b> {
    pub(super) sources: &'a mut Sources,
    pub(super) socket: &'a MemberSocket,
    pub(super) context: &'a mut LinkContext<'b>,
}

impl Sink for Delivery<'_, '_> {
    fn joined(&mut self, id: SourceId, address: IpAddr, tsi: Tsi, fanwire: bool) {
        let mut peer =
            PeerStats::new(self.context.attachment.endpoint.clone(), format!("{address} {tsi}"));
        peer.fanwire = fanwire;
        let inbox = self.context.open_inbox(peer.id);
        self.context.socket.reporter.emit(Event::connected(peer.clone()));
        self.sources.peers.insert(id, (peer, inbox));
    }

    fn has_room(&self, id: SourceId) -> bool {
        self.sources.inbox(id).is_none_or(|inbox| !self.context.socket.inboxes.is_full(inbox))
    }

    fn messages(&mut self, id: SourceId, frames: &[u8], count: usize) {
        let Some(inbox) = self.sources.inbox(id) else { return };
        let (inboxes, kept) = (&mut self.context.socket.inboxes, &mut self.sources.kept);
        let run = match inboxes.filter.sift(frames, kept) {
            Some(count) => Run::borrowed(kept, count),
            None => Run::borrowed(frames, count),
        };
        inboxes.push(inbox, run);
        kept.clear();
        kept.shrink_to(4096);
    }

    fn gap(&mut self, id: SourceId, gap: Gap) {
        let inboxes = &mut self.context.socket.inboxes;
        if let Some(inbox) = self.sources.inbox(id).filter(|_| !inboxes.filter.is_empty()) {
            inboxes.push_gap(inbox, gap);
        }
    }

    fn malformed(&mut self, _: SourceId) {
        self.context.socket.reporter.totals.bad_datagrams += 1;
    }

    fn left(&mut self, id: SourceId, stats: SourceStats, why: Departure) {
        self.sources.remove(id, stats, reason(why), self.context.socket);
    }

    fn backlog(&self, id: SourceId) -> InboxState {
        let inboxes = &self.context.socket.inboxes;
        self.sources.inbox(id).map_or(InboxState::default(), |inbox| InboxState {
            lost: inboxes.lost(inbox),
            queued: inboxes.queue(inbox).messages() as u64,
        })
    }

    fn wants(&self, topic: &[u8]) -> bool {
        let filter = &self.context.socket.inboxes.filter;
        if topic.is_empty() { !filter.is_empty() } else { filter.matches(topic) }
    }

    fn interest(&self) -> &Interest {
        self.sources.interest.get_or_init(|| {
            let (filter, mut prefixes) = (&self.context.socket.inboxes.filter, Vec::new());
            if filter.len() <= MAX_SUMMARISED {
                filter.for_each(|prefix| prefixes.push(prefix.to_vec()));
            } else {
                prefixes.push(Vec::new());
            }
            Interest::covering(prefixes)
        })
    }

    fn refused(&mut self, from: IpAddr, why: PacketError, count: u64) {
        let Context { reporter, now, .. } = self.context.socket;
        self.sources.refusals.note(from, why, count, reporter, *now);
    }

    fn send(&mut self, to: SocketAddr, datagram: &[u8]) {
        self.socket.send(to, datagram);
    }
}
