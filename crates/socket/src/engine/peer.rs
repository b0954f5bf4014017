//! A peer, from its arrival to its removal.

use std::io;

use fanwire_sys::poll::Interest;

use super::state::cancelled::Cancelled;
use super::state::peer::{Link, Peer};
use super::state::wants::Wants;
use super::{Engine, Timer, Token};
use crate::{Event, PeerId, PeerStats, Reason};

impl Engine {
    pub(super) fn add_peer(&mut self, origin: usize, address: String, link: Link) -> usize {
        let info = PeerStats::new(self.attachments[origin].endpoint.clone(), address);
        self.keys.insert(info.id, self.peers.vacant_key());
        self.peers.insert(Peer {
            info,
            origin,
            known_as: None,
            link,
            outbox: self.send_queue(),
            inbox: None,
            channel: None,
            leaving: None,
            wants: Wants::default(),
            cancelled: Cancelled::default(),
            inherits: None,
            dropped_there: 0,
            warned: None,
            stuck_in: 0,
            dirty: false,
            doomed: false,
        })
    }

    /// Whether a peer may be given new messages.
    pub(super) fn takes_messages(&self, peer: &Peer) -> bool {
        peer.is_open() && !self.attachments[peer.origin].is_parting()
    }

    pub(super) fn on_peer_ready(&mut self, key: usize, ready: Interest) {
        match self.peers.get(key).filter(|peer| !peer.doomed).map(|peer| &peer.link) {
            Some(Link::Stream(_)) => self.on_stream_ready(key, ready),
            Some(Link::Group(_)) => self.on_sender_ready(key),
            None => {}
        }
    }

    /// Writes what waits for a peer.
    pub(super) fn write(&mut self, key: usize) {
        let Some(peer) = self.peers.get_mut(key).filter(|peer| !peer.doomed) else { return };
        let result = peer.link.drain(&mut peer.outbox);
        self.after_write(key, result);
    }

    /// Arranges for whatever a write has left to do.
    pub(super) fn after_write(&mut self, key: usize, result: io::Result<()>) {
        if let Err(error) = result {
            // What the peer sent before it left may still wait in the kernel, so a socket that takes
            // messages reads on until the end.
            let takes_messages = !self.publishes() || self.options.quirks.two_way;
            match (takes_messages, self.peers[key].connection()) {
                (true, Some(connection)) => connection.stop_writing(),
                _ => return self.doom(key, error.into()),
            }
        }
        let peer = &mut self.peers[key];
        if let Some(reason) = peer.leaving.clone().filter(|_| peer.is_idle()) {
            return self.doom(key, reason);
        }
        if let Link::Group(sender) = &mut peer.link {
            sender.follow_interface(&self.io.epoll, self.now);
            sender
                .deadline()
                .into_iter()
                .for_each(|deadline| self.timers.by(Timer::Multicast, deadline));
            let unconfirmed = sender.announce(&mut self.reporter);
            self.closing.iter_mut().for_each(|closing| closing.count(0, unconfirmed));
            if let Some(reason) = sender.take_trouble() {
                self.reporter.emit(Event::unavailable(peer.info.endpoint.clone(), reason));
            }
        }
        if let Err(error) =
            peer.link.watch(&self.io.epoll, Token::Peer(key).into(), !peer.outbox.is_empty())
        {
            self.doom(key, error.into());
        }
    }

    /// Drops a peer for asking too much of what lies behind this socket.
    pub(crate) fn expel(&mut self, id: PeerId, why: String) {
        if let Some(&key) = self.keys.get(&id) {
            self.doom(key, Reason::Protocol(why));
        }
    }

    pub(super) fn doom(&mut self, key: usize, reason: Reason) {
        if !std::mem::replace(&mut self.peers[key].doomed, true) {
            self.retire(key, reason);
        } else if reason == Reason::Detached {
            self.hurry_retiring(key);
        }
    }

    /// A publisher may give a connection up, and make the next, before this end has noticed. The old
    /// one then goes at once, so that its messages and its gap come before the new one's. Returns
    /// false if it is the old one whose handshake has ended last.
    pub(super) fn take_over(&mut self, key: usize, caller: u64) -> bool {
        let name = (self.peers[key].origin, caller);
        if let Some(&old) = self.callers.get(&name) {
            if self.peers[old].info.id > self.peers[key].info.id {
                return false;
            }
            self.peers[old].known_as = None;
            self.doom(old, Reason::TimedOut);
            if let Some(place) = self.doomed.iter().position(|&(doomed, _)| doomed == old) {
                let (_, reason) = self.doomed.remove(place);
                self.remove_peer(old, reason);
            }
        }
        self.callers.insert(name, key);
        self.peers[key].known_as = Some(name);
        true
    }

    #[inline]
    pub(super) fn reap(&mut self) {
        while let Some((key, reason)) = self.doomed.pop() {
            self.remove_peer(key, reason);
        }
    }

    #[cold]
    fn remove_peer(&mut self, key: usize, reason: Reason) {
        self.leave_channel(key);
        self.fail_over(key, &reason);
        self.report_break(key, &reason);
        let peer = &mut self.peers[key];
        let abandoned = peer.outbox.abandon();
        let cut_off = match &mut peer.link {
            Link::Stream(connection) => {
                // A peer that has closed its end is owed nothing more.
                if !matches!(reason, Reason::Closed | Reason::Detached) && peer.info.sent > 0 {
                    peer.info.unconfirmed_bytes = connection.unconfirmed() as u64;
                }
                connection.close(&self.io.epoll)
            }
            Link::Group(sender) => {
                sender.dismiss(&mut self.reporter);
                peer.info.unconfirmed_bytes = sender.undeliverable() as u64;
                let gaps = peer.outbox.pop(0).map(|entry| entry.gaps).unwrap_or_default();
                sender.close(&self.io.epoll, gaps)
            }
        };
        self.closing
            .iter_mut()
            .for_each(|closing| closing.count(abandoned + cut_off, peer.info.unconfirmed_bytes));
        let mut stats = self.peer_stats(&self.peers[key]);
        stats.lost = stats.lost.saturating_add(cut_off);

        self.withdraw_all(key);
        let peer = self.peers.remove(key);
        self.end_sharing(key);
        self.note_unfinished(key, None);
        self.keys.remove(&peer.info.id);
        self.pending.remove(&peer.info.id);
        peer.known_as.and_then(|name| self.callers.remove(&name));
        self.paused.retain(|&token| token != Token::Peer(key));
        peer.inbox.into_iter().for_each(|inbox| self.inboxes.orphan(inbox));
        let connected =
            !matches!(&peer.link, Link::Stream(connection) if connection.is_connecting());
        match peer.is_open() {
            true => self.reporter.departed(stats, reason.clone()),
            false if connected && reason != Reason::Detached => {
                self.reporter.handshake_failed(stats, reason.clone())
            }
            false => {}
        }
        self.redial(peer.origin, (!connected).then_some(reason));
    }
}
