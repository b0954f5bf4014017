//! A peer: its link, its queues and its counters, from its arrival to its removal.

use std::io;
use std::time::Instant;

use fanwire_sys::poll::{Epoll, Interest};

use super::multicast::Sender;
use super::send::Wants;
use super::stream::Connection;
use super::{Engine, Timer, Token};
use crate::queue::{Queue, Run};
use crate::{Event, PeerId, PeerStats, Reason};

#[derive(Debug)]
pub(super) struct Peer {
    /// Who it is. Of the counters, those that its queues keep are not kept here.
    pub(super) info: PeerStats,
    /// The key of the attachment that it came through.
    pub(super) origin: usize,
    pub(super) link: Link,
    pub(super) outbox: Queue,
    pub(super) inbox: Option<usize>,
    pub(super) channel: Option<usize>,
    pub(super) wants: Wants,
    /// Our messages that its receive queue has dropped.
    pub(super) dropped_there: u64,
    /// When its losses were last announced, and their number then.
    pub(super) warned: Option<(Instant, u64)>,
    /// The last round of routing in which its link was found full, and so not tried again.
    pub(super) stuck_in: u64,
    /// It is on the list of peers to write to at the next flush.
    pub(super) dirty: bool,
    /// It is to go, for this reason, once nothing waits for it.
    pub(super) leaving: Option<Reason>,
    pub(super) doomed: bool,
}

#[derive(Debug)]
pub(super) enum Link {
    Stream(Box<Connection>),
    /// A whole multicast group, as its source sees it.
    Group(Box<Sender>),
}

impl Link {
    /// Whether it could take a message straight away.
    pub(super) fn is_idle(&self) -> bool {
        match self {
            Self::Stream(connection) => connection.is_idle(),
            Self::Group(sender) => sender.is_idle(),
        }
    }

    /// Sends as much of `outbox` as it can.
    pub(super) fn drain(&mut self, outbox: &mut Queue) -> io::Result<()> {
        match self {
            Self::Stream(connection) => connection.drain(outbox),
            Self::Group(sender) => {
                sender.drain(outbox);
                Ok(())
            }
        }
    }

    /// Sends from `run` itself while idle, and returns the messages that it has not taken.
    pub(super) fn write_run<'a>(&mut self, run: Run<'a>) -> io::Result<Run<'a>> {
        match self {
            Self::Stream(connection) => connection.write_run(run),
            Self::Group(sender) => Ok(sender.write_run(run)),
        }
    }

    fn watch(&mut self, epoll: &Epoll, token: u64, has_more: bool) -> io::Result<()> {
        match self {
            Self::Stream(connection) => connection.watch(epoll, token, has_more),
            Self::Group(sender) => sender.watch(epoll, token),
        }
    }
}

impl Peer {
    pub(super) fn connection(&mut self) -> Option<&mut Connection> {
        match &mut self.link {
            Link::Stream(connection) if !self.doomed => Some(connection),
            _ => None,
        }
    }

    /// Whether it is through its handshake.
    pub(super) fn is_open(&self) -> bool {
        match &self.link {
            Link::Stream(connection) => connection.session().is_some(),
            Link::Group(_) => true,
        }
    }

    /// Whether nothing waits to go to it.
    pub(super) fn is_idle(&self) -> bool {
        self.outbox.is_empty() && self.link.is_idle()
    }

    pub(super) fn lost(&self) -> u64 {
        let lapped = self.shared().map_or(0, |end| end.lapped().min(self.info.sent));
        self.outbox.dropped().saturating_add(self.dropped_there).saturating_add(lapped)
    }
}

impl Engine {
    pub(super) fn add_peer(&mut self, origin: usize, address: String, link: Link) -> usize {
        let info = PeerStats::new(self.attachments[origin].endpoint.clone(), address);
        self.keys.insert(info.id, self.peers.vacant_key());
        self.peers.insert(Peer {
            info,
            origin,
            link,
            outbox: self.send_queue(),
            inbox: None,
            channel: None,
            leaving: None,
            wants: Wants::default(),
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
            sender
                .deadline()
                .into_iter()
                .for_each(|deadline| self.timers.by(Timer::Multicast, deadline));
            let unconfirmed = sender.announce(&mut self.reporter);
            self.closing.iter_mut().for_each(|closing| closing.count(0, unconfirmed));
            if let Some(reason) = sender.take_trouble() {
                self.reporter
                    .emit(Event::Unavailable { endpoint: peer.info.endpoint.clone(), reason });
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
                sender.close(&self.io.epoll, peer.outbox.pop(0).and_then(|entry| entry.gap))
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
