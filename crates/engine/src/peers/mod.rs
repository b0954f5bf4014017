//! Giving messages to peers: straight to an idle link where that is possible, and otherwise to the peer's queue.

mod peer;
mod pooling;
mod set;
mod write_threads;

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::{io, mem};

use bytes::Bytes;
use fanwire_core::{PeerId, PeerStats, Reason};
use fanwire_sys::lending::LENT_FROM;
use fanwire_sys::poll::Interest;
use fanwire_sys::shared::Probe;
use fanwire_zmtp::frame::{self, Header};
use smallvec::SmallVec;

use crate::keys::{PeerKey, Token};
use crate::link::{Attachment, Context, Link};
use crate::payload::sealed::Parts;
use crate::queue::Run;
pub use peer::Peer;
pub use pooling::LARGEST_POOLED_BATCH;
use pooling::{Candidate, Identity, Pooling};
pub use set::PeerSet;
pub use write_threads::ThreadPool;
use write_threads::{PEERS_A_THREAD, can_share, share_out};

/// No honest peer leaves more than this unread, besides one message, of what is sent past its queue.
const MAX_BACKLOG: usize = 16 << 20;

/// When messages that are given to a peer get written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Writing {
    /// An idle peer gets them at once, from where they lie.
    AtOnce,
    /// They wait in the peer's queue for the next flush, unless they do not fit there.
    AtFlush,
}

/// A socket's [`PeerSet`], and the ways to give its peers messages.
#[derive(Debug)]
pub struct Peers {
    set: PeerSet,
    /// The peers with something that has not been offered to their link yet.
    marked: Vec<PeerKey>,
    /// Counts the runs and the single messages that have been routed.
    round: u64,
    pooling: Pooling,
    /// Whether a spinning caller watches the pool's readers, so that the poller does not.
    is_spinning: bool,
    threads: Option<Box<dyn ThreadPool>>,
}

impl Peers {
    pub(crate) fn new(context: Context) -> Self {
        Self {
            set: PeerSet::new(context),
            marked: Vec::new(),
            round: 0,
            pooling: Pooling::default(),
            is_spinning: false,
            threads: None,
        }
    }

    /// Has these threads share the writes, whenever there are enough peers.
    pub fn use_threads(&mut self, threads: Box<dyn ThreadPool>) {
        self.threads = Some(threads);
    }

    /// Writes to the peers that have been given something since the last flush.
    pub fn flush(&mut self) {
        if let Some(threads) =
            self.threads.as_deref().filter(|_| self.marked.len() > PEERS_A_THREAD)
        {
            let drain = |peer: &mut Peer| {
                peer.is_marked = false;
                peer.link.drain(&mut peer.send_queue)
            };
            for (key, written) in
                share_out(threads, &mut self.set.table, |peer| peer.is_marked, drain)
            {
                self.set.after_write(key, written);
            }
        }
        while let Some(key) = self.marked.pop() {
            if self.set.table.get_mut(key).is_some_and(|peer| mem::take(&mut peer.is_marked)) {
                self.set.write(key);
            }
        }
    }

    /// Sends whole messages to one connection past its queue, for a protocol that itself bounds what is on its way.
    /// With several threads they wait for [`Self::flush`]. Returns whether the peer is still there.
    pub fn send_past_queue(&mut self, id: PeerId, frames: &[u8]) -> bool {
        let Some(key) = self.admit_past_queue(id) else { return false };
        let (has_threads, peer) = (self.has_threads(), &mut self.set[key]);
        let Some(session) = peer.link.session_mut() else { return false };
        let run = Run::borrowed(frames, frame::messages(frames).count());
        let rest = if !has_threads && session.is_idle() { session.write_run(run) } else { Ok(run) };
        let written = rest.map(|rest| session.put_run(rest));
        peer.stats.sent += run.messages as u64;
        if has_threads {
            self.mark(key)
        } else {
            self.after_write(key, written)
        }
        self.is_live(key)
    }

    /// Like [`Self::send_past_queue`], for frames whose last one ends with `tail`. That is not copied.
    pub fn send_with_tail(&mut self, id: PeerId, head: &[u8], tail: &Bytes) -> bool {
        let Some(key) = self.admit_past_queue(id) else { return false };
        let peer = &mut self.set[key];
        let Some(session) = peer.link.session_mut() else { return false };
        let messages = frame::messages(head).count() + 1;
        session.put_with_tail(head, tail, messages);
        peer.stats.sent += messages as u64;
        self.write(key);
        self.is_live(key)
    }

    /// Whether a peer would read `value` where it lies.
    pub fn reads_in_place(&self, id: PeerId, value: &[u8]) -> bool {
        self.key_of(id).is_some_and(|key| self.set[key].takes_slots()) && self.is_in_slot(value)
    }

    /// The bytes that were sent past a peer's queue, and that its stream has not taken yet.
    pub fn backlog(&self, id: PeerId) -> usize {
        let session = self.key_of(id).and_then(|key| self.set[key].link.session());
        session.map_or(0, |session| session.backlog())
    }

    /// Whether every peer's queue has room for `len` bytes, whatever its policy.
    pub fn all_have_room(&self, len: usize) -> bool {
        self.iter().all(|(_, peer)| peer.send_queue.admits(len))
    }

    /// The token of the only peer, if there is nothing to do but to read that from the kernel.
    pub fn only_readable(&self) -> Option<Token> {
        let (key, peer) = self.iter().next().filter(|_| self.has_one_peer())?;
        let is_only_read = match peer.link.session() {
            Some(session) => {
                peer.can.writes_in_kernel && peer.is_open && peer.is_idle() && !session.is_paused()
            }
            None => peer.can.drops_unread,
        };
        is_only_read.then_some(Token::Peer(key))
    }

    /// Has a spinning caller watch the streams through shared memory, each with its probe, until
    /// [`Self::stop_spinning`]. Returns whether they are all that there is to read.
    pub fn start_spinning(&mut self, probes: &mut Vec<(Token, Probe)>) -> bool {
        probes.clear();
        for &key in self.pooling.readers() {
            let peer = &mut self.set[key];
            if peer.link.session().is_some_and(|session| !session.is_paused())
                && let Some(probe) = peer.pool_reader().and_then(|reader| reader.start_spinning())
            {
                probes.push((Token::Peer(key), probe));
                self.is_spinning = true;
            }
        }
        !probes.is_empty() && probes.len() == self.len()
    }

    /// Whether some streams are watched only by a spinning caller.
    pub fn is_spinning(&self) -> bool {
        self.is_spinning
    }

    /// Has the poller watch all streams again.
    #[inline]
    pub fn stop_spinning(&mut self) {
        if mem::take(&mut self.is_spinning) {
            for &key in self.pooling.readers() {
                if self.set[key].pool_reader().is_some_and(|reader| reader.stop_spinning()) {
                    self.set.after_write(key, Ok(()));
                }
            }
        }
    }

    /// Adds a peer, and lets its link begin.
    pub(crate) fn add(
        &mut self,
        attachment: Arc<Attachment>,
        address: String,
        link: Box<dyn Link>,
    ) -> PeerKey {
        let send_queue = match link.capabilities().has_pool {
            true => self.pooling.add_reader(self.set.table.next_key(), &self.set.context),
            false => self.context.send_queue(),
        };
        let key = self.set.insert(Peer::new(attachment, address, link, send_queue));
        let (link, mut context) = self.link(key);
        link.handle_ready(Interest::NONE, &mut context);
        key
    }

    /// Removes a peer that has been [closed](PeerSet::close), and reports its end.
    pub(crate) fn remove(&mut self, key: PeerKey, stats: PeerStats, reason: Reason) -> Peer {
        self.pooling.remove_reader(key);
        self.set.remove(key, stats, reason)
    }

    /// Frees the buffers of large messages that have been idle for a whole period.
    pub(crate) fn tidy(&mut self) {
        let socket = &mut self.set.context;
        if socket.lender.tidy() | socket.read_buffers.tidy() {
            socket.tidy_later();
        }
        for &key in self.pooling.readers() {
            if let Some(reader) = self.set[key].pool_reader() {
                reader.forget_freed_slots();
            }
        }
    }

    /// Turns a large message into buffers that queues can share. If it is `for_slots`, each large part is put into a
    /// slot, even if the message owns it.
    pub(crate) fn share(&mut self, message: impl Parts, for_slots: bool) -> Vec<Bytes> {
        let socket = &mut self.set.context;
        socket.tidy_later();
        match for_slots {
            true => message.slices().map(|part| socket.lender.share(part)).collect(),
            false => message.into_buffers(&socket.lender),
        }
    }

    /// Whether a message has a part that is worth a slot, and one of the peers could read that.
    pub(crate) fn is_for_slots(&self, message: &impl Parts, keys: &[PeerKey]) -> bool {
        keys.iter().any(|&key| self.set[key].takes_slots())
            && message.slices().any(|part| part.len() >= LENT_FROM)
    }

    /// Whether each part that is worth a slot lies in one, as a loan does.
    pub(crate) fn lies_in_slots(&self, message: &impl Parts) -> bool {
        message.slices().all(|part| part.len() < LENT_FROM || self.is_in_slot(part))
    }

    /// Begins to route so many messages that the program has sent.
    #[inline]
    pub(crate) fn begin_round(&mut self, messages: usize) {
        self.set.context.reporter.totals.sent += messages as u64;
        self.round += 1;
    }

    /// Whether writes are better gathered into a round for several threads than made one by one.
    #[inline]
    pub(crate) fn has_threads(&self) -> bool {
        self.threads.is_some() && self.len() >= 2 * PEERS_A_THREAD
    }

    /// Has a peer written to at the next flush.
    #[inline]
    pub(crate) fn mark(&mut self, key: PeerKey) {
        if !mem::replace(&mut self.set[key].is_marked, true) {
            self.marked.push(key);
        }
    }

    /// Notes which peers are due the whole of this round's `len` bytes, so that they can share a copy in the pool.
    pub(crate) fn note_takers(&mut self, len: usize, keys: impl Iterator<Item = PeerKey>) {
        self.pooling.note_takers(self.round, len, keys);
    }

    /// Gives one peer its messages. It tries to write before it lets the queue overflow.
    ///
    /// `topic_len` says how much of a one-part message is its topic.
    #[inline]
    pub(crate) fn offer(
        &mut self,
        key: PeerKey,
        mut run: Run<'_>,
        writing: Writing,
        topic_len: impl Fn(&[u8]) -> usize,
    ) {
        let peer = &mut self.set[key];
        peer.stats.sent += run.messages as u64;
        let fits = run.bytes.len() <= peer.send_queue.room()
            && run.messages <= peer.send_queue.room_in_messages();
        // Shared memory takes no system call, and a queue would make a copy for each peer.
        let is_eager = writing == Writing::AtOnce || peer.can.has_pool;
        let tries = !peer.is_leaving()
            && ((is_eager && peer.is_idle()) || (!fits && peer.full_in_round != self.round));
        let written = tries.then(|| self.write_from(key, &mut run));
        if run.messages > 0 {
            self.set[key].send_queue.push(run, topic_len);
            self.check_overflow(key);
        }
        match written {
            Some(written) => self.after_write(key, written),
            None => self.mark(key),
        }
    }

    /// Gives a run to all idle peers that want everything, on several threads. Returns the peers that have not
    /// been given it, from among `wanting`.
    pub(crate) fn offer_on_threads(
        &mut self,
        run: Run<'_>,
        wanting: &[PeerKey],
        topic_len: impl Fn(PeerKey, &[u8]) -> usize,
    ) -> Vec<PeerKey> {
        let Some(threads) = self.threads.as_deref() else { return wanting.to_vec() };
        let is_ready = |peer: &Peer| peer.wants_everything && can_share(peer) && peer.is_idle();
        let others = wanting.iter().copied().filter(|&key| !is_ready(&self.set[key])).collect();
        for (key, rest) in
            share_out(threads, &mut self.set.table, is_ready, |peer| peer.link.write_run(run))
        {
            let left = *rest.as_ref().unwrap_or(&run);
            let peer = &mut self.set[key];
            peer.stats.sent += (run.messages - left.messages) as u64;
            if left.messages > 0 {
                peer.full_in_round = self.round;
                self.offer(key, left, Writing::AtFlush, |message| topic_len(key, message));
            }
            self.after_write(key, rest.map(drop));
        }
        others
    }

    /// Writes a large message of `len` bytes to a peer from where it lies. Returns how many bytes the peer has
    /// taken if it needs the rest [queued](Self::queue_large).
    pub(crate) fn write_large(
        &mut self,
        key: PeerKey,
        parts: &[&[u8]],
        len: usize,
    ) -> Option<usize> {
        self.set[key].stats.sent += 1;
        let written = self.write_parts(key, parts, len);
        let taken = *written.as_ref().unwrap_or(&0);
        let needs_queue = taken < len && (taken > 0 || !self.set[key].send_queue.turns_away(len));
        self.after_write(key, written.map(drop));
        self.check_overflow(key);
        needs_queue.then_some(taken)
    }

    /// Queues a large message, of which a peer has `taken` some bytes.
    pub(crate) fn queue_large(
        &mut self,
        key: PeerKey,
        parts: &[Bytes],
        taken: usize,
        topic_len: impl Fn(&[u8]) -> usize,
    ) {
        let peer = &mut self.set[key];
        if taken > 0 {
            peer.link.finish_parts(parts, taken);
        } else {
            peer.send_queue.push_parts(parts, topic_len);
        }
        self.write(key);
        self.check_overflow(key);
    }

    /// The key of a connection that may be sent more past its queue. One that has left too much unread is dropped.
    fn admit_past_queue(&mut self, id: PeerId) -> Option<PeerKey> {
        let key = self.key_of(id).filter(|&key| self.is_live(key))?;
        let session = self.set[key].link.session()?;
        if session.backlog() > session.max_message_bytes() + MAX_BACKLOG {
            self.drop_peer(key, Reason::Overflow);
            return None;
        }
        Some(key)
    }

    fn is_in_slot(&self, part: &[u8]) -> bool {
        part.len() >= LENT_FROM
            && self.context.lender.find(part).is_some_and(|frozen| frozen.slot().is_some())
    }

    /// Writes a peer's queue, and then as much of `run` as its link takes. Leaves the rest in `run`.
    fn write_from(&mut self, key: PeerKey, run: &mut Run<'_>) -> io::Result<()> {
        if self.catch_up(key)? {
            let is_pooled = self.set[key].can.has_pool
                && self.send_pooled(key, &[run.bytes], run.bytes.as_ptr().addr(), run.messages)?;
            *run = if is_pooled {
                Run::borrowed(&[], 0)
            } else {
                self.set[key].link.write_run(*run)?
            };
        }
        if run.messages > 0 {
            self.set[key].full_in_round = self.round;
        }
        Ok(())
    }

    fn write_parts(&mut self, key: PeerKey, parts: &[&[u8]], len: usize) -> io::Result<usize> {
        if !self.catch_up(key)? {
            return Ok(0);
        }
        // The pool may overwrite what it holds, so it is only for the messages that slots cannot carry.
        if self.set[key].can.has_pool
            && !(self.set[key].takes_slots() && parts.iter().any(|part| part.len() >= LENT_FROM))
        {
            let header =
                |(index, part): (usize, &&[u8])| Header::for_part(index, parts.len(), part.len());
            let headers: SmallVec<[_; 4]> = parts.iter().enumerate().map(header).collect();
            let pieces =
                headers.iter().zip(parts).flat_map(|(header, part)| [header.as_bytes(), part]);
            if self.send_pooled(key, &SmallVec::<[_; 8]>::from_iter(pieces), 0, 1)? {
                return Ok(len);
            }
        }
        self.set[key].link.write_parts(parts)
    }

    /// Writes what waits for a peer, and returns whether it is then idle.
    #[inline]
    fn catch_up(&mut self, key: PeerKey) -> io::Result<bool> {
        let peer = &mut self.set[key];
        if peer.is_idle() {
            return Ok(true);
        }
        peer.link.drain(&mut peer.send_queue).map(|()| peer.is_idle())
    }

    fn send_pooled(
        &mut self,
        key: PeerKey,
        pieces: &[&[u8]],
        address: usize,
        messages: usize,
    ) -> io::Result<bool> {
        let len = pieces.iter().map(|piece| piece.len()).sum();
        let candidate =
            Candidate { pieces, messages, identity: Identity { round: self.round, address, len } };
        let is_sent = self.pooling.send(key, candidate, &mut self.set.table, &self.set.context);
        if mem::take(&mut self.pooling.has_overwritten) {
            for &reader in self.pooling.readers() {
                self.set.check_overflow(reader);
            }
        }
        is_sent
    }
}

impl Deref for Peers {
    type Target = PeerSet;

    #[inline]
    fn deref(&self) -> &PeerSet {
        &self.set
    }
}

impl DerefMut for Peers {
    #[inline]
    fn deref_mut(&mut self) -> &mut PeerSet {
        &mut self.set
    }
}
