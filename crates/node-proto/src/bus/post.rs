//! A node's sessions. Each node has one **mailbox**, which is a reserved topic on which all others publish their chunks for it.

use std::collections::BTreeMap;
use std::time::Instant;

use compact_str::{CompactString, format_compact};

use super::session::{CHUNK, Session};
use crate::protocol::letter::{Chunk, Letter};
use crate::topic::RESERVED;
use crate::{NodeId, Publisher, TopicKey, Transport};

#[derive(Debug)]
pub(super) struct Post {
    created: Instant,
    /// The largest value that this node takes.
    pub(super) largest: usize,
    peers: BTreeMap<NodeId, Peer>,
    sessions_ever: u64,
    /// The peers that may have a chunk to be sent.
    pending: Vec<NodeId>,
    /// The mailboxes of the peers that have gone, until they are unregistered.
    abandoned: Vec<NodeId>,
    pub(super) is_closing: bool,
    /// While letters are held back for a timer, this counts their bytes.
    held: Option<usize>,
    scratch: Vec<u8>,
}

#[derive(Debug)]
struct Peer {
    session: Session,
    /// The peer's mailbox, once this node has registered that.
    mailbox: Option<TopicKey>,
    is_pending: bool,
}

/// What a chunk has brought.
#[derive(Debug, Default)]
pub(super) struct Arrival<'a> {
    /// The other end has given up the session that this node had with it.
    pub(super) has_broken: bool,
    pub(super) has_opened: bool,
    pub(super) bytes: &'a [u8],
}

/// How much of the bus's letters has been published, and so waits for the publisher to be flushed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sent {
    /// No chunk was ready.
    Nothing,
    /// It may be worth waiting for more.
    Little,
    /// That is worth a write of its own, even in a burst.
    FullChunk,
}

/// Returns the topic of a node's mailbox.
pub fn mailbox(node: NodeId) -> CompactString {
    format_compact!("{RESERVED}@{node}")
}

impl Post {
    pub(super) fn new(largest: usize, now: Instant) -> Self {
        Self {
            created: now,
            largest,
            peers: BTreeMap::new(),
            sessions_ever: 0,
            pending: Vec::new(),
            abandoned: Vec::new(),
            is_closing: false,
            held: None,
            scratch: Vec::new(),
        }
    }

    /// Returns this node's clock at a moment, which is never 0.
    pub(super) fn clock(&self, moment: Instant) -> u64 {
        1 + moment.saturating_duration_since(self.created).as_micros().min(1 << 60) as u64
    }

    pub(super) fn is_empty(&self) -> bool {
        self.peers.is_empty()
    }

    /// Begins a session with a member, unless there is one.
    pub(super) fn connect(&mut self, node: NodeId) {
        if !self.peers.contains_key(&node) {
            self.restart(node);
        }
    }

    /// Returns the session with a node, if letters can be written to it.
    pub(super) fn session(&self, node: NodeId) -> Option<&Session> {
        self.peers.get(&node).map(|peer| &peer.session).filter(|session| session.is_open())
    }

    /// Returns the session with a node, for a change after which it may have a chunk to be sent.
    pub(super) fn session_mut(&mut self, node: NodeId) -> Option<&mut Session> {
        let peer = self.peers.get_mut(&node)?;
        if !std::mem::replace(&mut peer.is_pending, true) {
            self.pending.push(node);
        }
        Some(&mut peer.session)
    }

    /// Writes a letter, if the session is open.
    pub(super) fn write(&mut self, node: NodeId, letter: &Letter<'_>) {
        if let Some(session) = self.session_mut(node).filter(|session| session.is_open()) {
            let len = session.write(letter);
            self.held = self.held.map(|held| held + len);
        }
    }

    pub(super) fn write_to_all(&mut self, letter: &Letter<'_>) {
        for node in Vec::from_iter(self.peers.keys().copied()) {
            self.write(node, letter);
        }
    }

    pub(super) fn probe(&mut self, node: NodeId) {
        if let Some(session) = self.session_mut(node) {
            session.probe();
        }
    }

    /// Takes a member's chunk.
    pub(super) fn on_chunk<'a>(
        &mut self,
        from: NodeId,
        chunk: Chunk<'a>,
        now: Instant,
    ) -> Arrival<'a> {
        self.connect(from);
        let has_broken = self.session(from).is_some_and(|it| chunk.session > it.their_number);
        if has_broken {
            self.restart(from);
        }
        let arrival = Arrival { has_broken, ..Arrival::default() };
        let Some(session) = self.session_mut(from) else { return arrival };
        if chunk.session < session.their_number {
            return arrival;
        }
        if ![0, session.number].contains(&chunk.your_session) {
            // The chunk is meant for an earlier session, and its sender has to hear of this one.
            session.probe();
            return arrival;
        }
        Arrival { has_broken, has_opened: !session.is_open(), bytes: session.on_chunk(chunk, now) }
    }

    /// Replaces the session with a node by a new one.
    pub(super) fn restart(&mut self, node: NodeId) {
        self.sessions_ever += 1;
        let new = || Session::new(self.sessions_ever);
        let peer = self.peers.entry(node).or_insert_with(|| Peer {
            session: new(),
            mailbox: None,
            is_pending: false,
        });
        peer.session = new();
        self.probe(node);
    }

    pub(super) fn on_departure(&mut self, node: NodeId) {
        if self.peers.remove(&node).is_some() {
            self.abandoned.push(node);
        }
    }

    /// Does what is due about once a second.
    pub(super) fn tick(&mut self) {
        for node in Vec::from_iter(self.peers.keys().copied()) {
            if let Some(session) = self.session_mut(node) {
                session.tick();
            }
        }
    }

    /// Asks for the acknowledgements that are missing, and for every further one at once.
    pub(super) fn close(&mut self) {
        self.is_closing = true;
        let waiting = self.peers.iter().filter(|(_, peer)| peer.session.backlog() > 0);
        for node in Vec::from_iter(waiting.map(|(&node, _)| node)) {
            self.probe(node);
        }
    }

    /// Whether any letter has yet to be acknowledged.
    pub(super) fn has_backlog(&self) -> bool {
        self.peers.values().any(|peer| peer.session.backlog() > 0)
    }

    /// Lets letters gather until they fill a chunk, or until the next [`Self::send`].
    pub(super) fn hold(&mut self) {
        self.held = Some(0);
    }

    /// Whether any chunk is ready to be sent.
    #[inline]
    pub(super) fn has_chunks(&mut self) -> bool {
        if self.pending.is_empty() || self.held.is_some_and(|held| held < CHUNK) {
            return false;
        }
        self.pending.retain(|node| {
            self.peers.get_mut(node).is_some_and(|peer| {
                peer.is_pending = peer.session.next_chunk(false).is_some();
                peer.is_pending
            })
        });
        self.pending.iter().any(|node| self.peers[node].mailbox.is_some())
    }

    /// Whether a chunk waits for its mailbox to be registered.
    pub(super) fn lacks_mailbox(&self) -> bool {
        self.pending
            .iter()
            .any(|node| self.peers.get(node).is_some_and(|peer| peer.mailbox.is_none()))
    }

    /// Registers the mailboxes of new peers, and unregisters those of peers that have gone.
    pub(super) fn register_mailboxes(
        &mut self,
        publisher: &mut Publisher<impl Transport>,
        now: Instant,
    ) {
        for node in self.abandoned.drain(..).filter(|node| !self.peers.contains_key(node)) {
            // This fails only if the mailbox was never registered, or the node is closing.
            let _ = publisher.unregister(&mailbox(node), now);
        }
        for &node in &self.pending {
            if let Some(peer) = self.peers.get_mut(&node).filter(|peer| peer.mailbox.is_none()) {
                // A node that has no room for another topic tries again as long as the chunk waits.
                peer.mailbox = publisher.register_reserved(&mailbox(node), now).ok();
            }
        }
    }

    /// Publishes the chunks that are ready, to the mailboxes that are registered.
    pub(super) fn send(&mut self, publisher: &mut Publisher<impl Transport>, now: Instant) -> Sent {
        let (largest, clock, mut sent) = (self.largest as u64, self.clock(now), Sent::Nothing);
        self.held = None;
        self.pending.retain(|node| {
            let Some(peer) = self.peers.get_mut(node) else { return false };
            let Some(mailbox) = peer.mailbox else { return true };
            while let Some(chunk) = peer.session.next_chunk(self.is_closing) {
                self.scratch.clear();
                Chunk { largest, clock, ..chunk }.put(&mut self.scratch);
                publisher.append_mail(mailbox, &self.scratch, now);
                let len = chunk.bytes.len();
                peer.session.on_sent(len);
                sent = sent.max(if len == CHUNK { Sent::FullChunk } else { Sent::Little });
            }
            peer.is_pending = false;
            false
        });
        sent
    }
}
