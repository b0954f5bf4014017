//! The peers of a socket, from their arrival to their removal, and the calls on their links.

use std::any::Any;
use std::collections::{HashMap, VecDeque};
use std::ops::{Index, IndexMut};
use std::{io, mem};

use fanwire_core::{Event, PeerId, PeerStats, Reason, Stats};

use super::peer::{Peer, Removal};
use crate::keys::{InboxKey, PeerKey, Table};
use crate::link::{Context, Link, LinkContext, SessionLink};
use crate::reporter::Place;

/// A socket's peers, with the state that their links share.
#[derive(Debug)]
pub struct PeerSet {
    /// The state that all layers of the core share.
    pub context: Context,
    pub(super) table: Table<PeerKey, Peer>,
    keys: HashMap<PeerId, PeerKey>,
    /// The peers that are to be removed once the present step is over.
    leaving: Vec<PeerKey>,
    /// The peers whose links were added in the present step, and may have input.
    added: VecDeque<PeerKey>,
    /// The peers that are links to groups.
    groups: Vec<PeerKey>,
    /// The number of open peers that are connections.
    connections: usize,
}

impl PeerSet {
    pub(super) fn new(context: Context) -> Self {
        Self {
            context,
            table: Table::default(),
            keys: HashMap::new(),
            leaving: Vec::new(),
            added: VecDeque::new(),
            groups: Vec::new(),
            connections: 0,
        }
    }

    /// The number of connections that are through their handshake.
    #[inline]
    pub fn connections(&self) -> usize {
        self.connections
    }

    /// Whether there is exactly one peer, open or not.
    pub fn has_one_peer(&self) -> bool {
        self.table.len() == 1
    }

    /// Whether some link loses what it does not read in time.
    #[inline]
    pub fn drops_unread(&self) -> bool {
        self.groups.iter().any(|&key| self.table[key].can.drops_unread)
    }

    /// Calls `visit` with each link to a group that has the type `L`.
    pub fn visit_groups<L: Link>(&mut self, mut visit: impl FnMut(&mut L, &mut LinkContext<'_>)) {
        for key in self.groups.clone() {
            let (link, mut context) = self.link(key);
            if let Some(link) = (link as &mut dyn Any).downcast_mut() {
                visit(link, &mut context);
            }
        }
    }

    /// Where each open connection is, with the number of messages that wait to go to it and that have come from it.
    pub fn queue_lengths(&self) -> Vec<(Place, [u64; 2])> {
        let lengths = |peer: &Peer| {
            let received =
                peer.inbox.map_or(0, |inbox| self.context.inboxes.queue(inbox).messages());
            [peer.send_queue.messages() + peer.send_queue.in_write_buffer(), received]
                .map(|count| count as u64)
        };
        let open = self.iter().filter(|(_, peer)| peer.is_open);
        open.map(|(_, peer)| (Place::new(&peer.attachment, peer.ends), lengths(peer))).collect()
    }

    /// Writes to the direct peers that messages wait for. Returns whether there were any.
    pub fn write_to_direct(&mut self) -> bool {
        let waiting =
            self.keys_where(|peer| peer.attachment.is_direct && peer.is_open && !peer.is_idle());
        for &key in &waiting {
            self.write(key);
        }
        !waiting.is_empty()
    }

    /// Drops a peer for asking too much of what lies behind this socket.
    pub fn expel(&mut self, id: PeerId, why: String) {
        if let Some(key) = self.key_of(id) {
            self.drop_peer(key, Reason::Protocol(why));
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.table.len()
    }

    pub(crate) fn key_of(&self, id: PeerId) -> Option<PeerKey> {
        self.keys.get(&id).copied()
    }

    pub(crate) fn get(&self, key: PeerKey) -> Option<&Peer> {
        self.table.get(key)
    }

    pub(crate) fn get_both(&mut self, a: PeerKey, b: PeerKey) -> Option<(&mut Peer, &mut Peer)> {
        self.table.get_both(a, b)
    }

    pub(crate) fn peer_and_context(&mut self, key: PeerKey) -> (&mut Peer, &mut Context) {
        (&mut self.table[key], &mut self.context)
    }

    /// Whether a key belongs to a peer that is not about to be removed.
    #[inline]
    pub(crate) fn is_live(&self, key: PeerKey) -> bool {
        self.table.get(key).is_some_and(|peer| !peer.is_leaving())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (PeerKey, &Peer)> {
        self.table.iter()
    }

    pub(crate) fn keys_where(&self, is_chosen: impl Fn(&Peer) -> bool) -> Vec<PeerKey> {
        self.table.keys_where(is_chosen)
    }

    pub(crate) fn groups(&self) -> &[PeerKey] {
        &self.groups
    }

    /// A peer's link, and the context for a call on that.
    #[inline]
    pub(crate) fn link(&mut self, key: PeerKey) -> (&mut dyn Link, LinkContext<'_>) {
        self.table[key].link_in(key, &mut self.context)
    }

    /// Like [`Self::link`], for the link's session if it has one.
    pub(crate) fn session(
        &mut self,
        key: PeerKey,
    ) -> Option<(&mut dyn SessionLink, LinkContext<'_>)> {
        let (link, context) = self.link(key);
        Some((link.session_mut()?, context))
    }

    pub(super) fn insert(&mut self, peer: Peer) -> PeerKey {
        let (id, is_group) = (peer.stats.id, peer.can.is_group);
        let key = self.table.insert(peer);
        self.keys.insert(id, key);
        self.added.push_back(key);
        if is_group {
            self.groups.push(key);
        }
        key
    }

    /// The next new peer whose link has not been asked for its input.
    #[inline]
    pub(crate) fn next_added(&mut self) -> Option<PeerKey> {
        self.added.pop_front()
    }

    /// Accepts a peer whose link has opened.
    pub(crate) fn open(&mut self, key: PeerKey) {
        let peer = &mut self.table[key];
        peer.is_open = true;
        self.connections += usize::from(!peer.can.is_group);
        self.context.reporter.emit(Event::connected(peer.stats.clone()));
    }

    /// Takes a peer's inbox from it, so that whatever it sends from now on is discarded.
    pub(crate) fn take_inbox(&mut self, key: PeerKey) -> Option<InboxKey> {
        let peer = &mut self.table[key];
        let inbox = peer.inbox.take()?;
        self.context.inboxes.count_into(inbox, &mut peer.stats);
        Some(inbox)
    }

    /// Applies the socket's present settings to the queues of all peers.
    pub(crate) fn update_queues(&mut self) {
        let socket = &mut self.context;
        let (sending, receiving) =
            (socket.send_queue(), socket.queues.receive_queue(socket.role, None));
        socket.inboxes.follow(&receiving);
        for key in self.keys_where(|peer| !peer.is_leaving()) {
            self.table[key].send_queue.follow(&sending);
            if let Some((session, context)) = self.session(key) {
                session.update_marks(&context);
            }
        }
        self.resume_reading();
    }

    /// Writes what waits for a peer.
    pub(crate) fn write(&mut self, key: PeerKey) {
        if let Some(peer) = self.table.get_mut(key).filter(|peer| !peer.is_leaving()) {
            let written = peer.link.drain(&mut peer.send_queue);
            self.after_write(key, written);
        }
    }

    /// Drops a peer if a write to it has failed, and otherwise has its link wait for what is left to do.
    #[inline]
    pub(crate) fn after_write(&mut self, key: PeerKey, written: io::Result<()>) {
        let peer = &mut self.table[key];
        if peer.is_leaving() {
            return;
        }
        if written.is_ok() && peer.is_hanging_up && peer.is_idle() {
            return self.drop_peer(key, Reason::Detached);
        }
        if peer.send_queue.counts_messages() && !peer.attachment.is_direct {
            let unwritten = peer.link.session().map_or(0, SessionLink::unwritten_messages);
            peer.send_queue.set_in_write_buffer(unwritten);
        }
        let (link, mut context) = peer.link_in(key, &mut self.context);
        if let Err(error) = written.and_then(|()| link.watch(&mut context)) {
            self.drop_peer(key, error.into());
        }
    }

    /// Announces a peer's losses if they have grown, or drops it if that is the policy.
    #[inline]
    pub(crate) fn check_overflow(&mut self, key: PeerKey) {
        if let Err(reason) = self.table[key].check_overflow(&mut self.context) {
            self.drop_peer(key, reason);
        }
    }

    /// Tells the links that have asked that the program has taken messages.
    #[inline]
    pub(crate) fn resume_reading(&mut self) {
        if !self.context.awaiting_room.is_empty() {
            for key in mem::take(&mut self.context.awaiting_room) {
                self.resume(key);
            }
        }
    }

    /// Lets the connections read on whose turn it now is to finish a large message.
    #[inline]
    pub(crate) fn give_turns(&mut self) {
        while let Some(key) = self.context.large_messages.next_turn(self.context.now) {
            self.resume(key);
        }
    }

    /// Has a peer removed once the present step is over. The first reason stands.
    pub(crate) fn drop_peer(&mut self, key: PeerKey, reason: Reason) {
        // The program has asked for it, and expects the peer to be gone when its call returns.
        let is_urgent = reason == Reason::Detached;
        if !self.table[key].is_leaving() {
            self.table[key].removal = Some(Removal { reason, is_urgent, is_deferred: false });
            self.leaving.push(key);
        } else if is_urgent {
            self.hurry_removal(key);
        }
    }

    /// The next peer to remove, and why.
    #[inline]
    pub(crate) fn next_leaving(&mut self) -> Option<(PeerKey, Reason)> {
        let key = self.leaving.pop()?;
        self.table[key].removal.as_ref().map(|removal| (key, removal.reason.clone()))
    }

    /// Like [`Self::next_leaving`], for a certain peer.
    pub(crate) fn take_leaving(&mut self, key: PeerKey) -> Option<Reason> {
        self.leaving.remove(self.leaving.iter().position(|&other| other == key)?);
        self.table[key].removal.as_ref().map(|removal| removal.reason.clone())
    }

    /// Puts a connection's removal off until [`Self::hurry_removal`], unless it is urgent. Returns whether it has.
    pub(crate) fn defer_removal(&mut self, key: PeerKey) -> bool {
        let peer = &mut self.table[key];
        let Some(removal) = peer.removal.as_mut().filter(|it| !it.is_urgent && !peer.can.is_group)
        else {
            return false;
        };
        removal.is_deferred = true;
        if let Some((session, context)) = self.session(key) {
            session.unwatch(&context);
        }
        true
    }

    pub(crate) fn hurry_removal(&mut self, key: PeerKey) {
        if let Some(removal) = &mut self.table[key].removal {
            removal.is_urgent = true;
            if mem::take(&mut removal.is_deferred) {
                self.leaving.push(key);
            }
        }
    }

    /// Closes a peer's link, gives up what was queued for it, and returns its final counters.
    pub(crate) fn close(&mut self, key: PeerKey, reason: &Reason) -> PeerStats {
        let peer = &mut self.table[key];
        // However a detached endpoint's connection ends, the program has asked for that.
        let (was_open, is_detached) =
            (peer.is_open, *reason == Reason::Detached || peer.is_parting);
        let abandoned = peer.send_queue.abandon();
        let gaps = peer.send_queue.pop(0).map(|entry| entry.gaps).unwrap_or_default();
        if let Some((session, mut context)) = self.session(key) {
            session.notify_end(was_open, is_detached, &mut context);
        }
        let (link, mut context) = self.link(key);
        let cut_off = link.close(reason, gaps, &mut context);
        let mut stats = self.table[key].full_stats(&self.context.inboxes);
        stats.lost = stats.lost.saturating_add(cut_off);
        self.context.reporter.unsent += abandoned + cut_off;
        self.context.reporter.count_unconfirmed(stats.unconfirmed_bytes);
        stats
    }

    /// Removes a peer that has been [closed](Self::close), and reports its end.
    pub(super) fn remove(&mut self, key: PeerKey, stats: PeerStats, reason: Reason) -> Peer {
        let peer = self.table.remove(key);
        self.keys.remove(&stats.id);
        self.groups.retain(|&other| other != key);
        self.context.awaiting_room.remove(&key);
        if let Some(inbox) = peer.inbox {
            self.context.inboxes.orphan(inbox);
        }
        let reporter = &mut self.context.reporter;
        if peer.is_open {
            self.connections -= usize::from(!peer.can.is_group);
            reporter.emit_departure(stats, reason);
        } else if reason != Reason::Detached
            && !peer.link.session().is_some_and(SessionLink::is_connecting)
        {
            reporter.totals.bad_connections += 1;
            reporter.emit(Event::handshake_failed(stats, reason));
        }
        self.give_turns();
        peer
    }

    /// The counters of the socket and of each peer.
    pub(crate) fn stats(&self) -> Stats {
        let mut stats = self.context.reporter.totals.clone();
        for (_, peer) in self.table.iter() {
            if peer.is_open {
                let counters = peer.full_stats(&self.context.inboxes);
                stats.add(&counters);
                stats.peers.push(counters);
            }
            peer.link.count_members(&mut stats, &self.context.inboxes);
        }
        stats.peers.sort_by_key(|peer| peer.id);
        stats
    }

    fn resume(&mut self, key: PeerKey) {
        if self.is_live(key) {
            let (link, mut context) = self.link(key);
            if link.on_room(&mut context) {
                self.after_write(key, Ok(()));
            }
        }
    }
}

impl Index<PeerKey> for PeerSet {
    type Output = Peer;

    #[inline]
    fn index(&self, key: PeerKey) -> &Peer {
        &self.table[key]
    }
}

impl IndexMut<PeerKey> for PeerSet {
    #[inline]
    fn index_mut(&mut self, key: PeerKey) -> &mut Peer {
        &mut self.table[key]
    }
}
