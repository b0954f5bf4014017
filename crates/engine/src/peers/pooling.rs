//! Writing messages once to a publisher's pool of shared memory, for all the peers that can read it.

use std::collections::BTreeSet;
use std::io;

use fanwire_core::Overflow;
use fanwire_sys::shared::Reference;

use super::peer::Peer;
use crate::keys::{PeerKey, Table};
use crate::link::{Context, Pool};
use crate::queue::Queue;

/// The most bytes that one reference may stand for, unless they are a single message.
pub const LARGEST_POOLED_BATCH: usize = 4 << 20;
/// Fewer bytes than this are not pooled, because copying them to each reader is as quick as sending a reference.
const WORTH_POOLING: usize = 256;
/// A subscriber that filters gets a reference only for at least this many bytes. In the pool, topics that it does not
/// want can overwrite its messages, and that risk pays only where a copy is costly.
const WORTH_THE_RISK: usize = 16 * 1024;
/// Under `Block`, what a peer has yet to read in the pool counts as queued. But its queue keeps this much room,
/// for the batch that finds the pool full.
const LEAST_QUEUE: usize = 512 * 1024;

#[derive(Debug, Default)]
pub(super) struct Pooling {
    /// The peers that can read the pool.
    readers: BTreeSet<PeerKey>,
    pool: Option<Box<dyn Pool>>,
    /// The last bytes that were pooled, and where they lie in the pool.
    last: Option<(Identity, Reference)>,
    /// The round of routing and the length of the last run that several filtering readers wanted whole.
    wanted_by_several: Option<(u64, usize)>,
    /// Whether the pool has overwritten older messages since this was last taken.
    pub(super) has_overwritten: bool,
}

/// Within a round of routing, the same address and length mean the same bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Identity {
    pub(super) round: u64,
    pub(super) address: usize,
    pub(super) len: usize,
}

/// Whole messages that may go through the pool.
#[derive(Debug, Clone, Copy)]
pub(super) struct Candidate<'a> {
    pub(super) pieces: &'a [&'a [u8]],
    pub(super) messages: usize,
    pub(super) identity: Identity,
}

impl Pooling {
    pub(super) fn readers(&self) -> &BTreeSet<PeerKey> {
        &self.readers
    }

    /// Adds a reader, and returns its send queue.
    pub(super) fn add_reader(&mut self, key: PeerKey, socket: &Context) -> Queue {
        self.readers.insert(key);
        match policy(socket) {
            Some(policy) => {
                Queue::new(socket.queues.bytes, policy).counting(socket.queues.send_messages)
            }
            None => socket.send_queue(),
        }
    }

    /// Forgets a peer. The pool goes with its last reader.
    pub(super) fn remove_reader(&mut self, key: PeerKey) {
        if self.readers.remove(&key) && self.readers.is_empty() {
            *self = Self::default();
        }
    }

    /// Notes which peers are due the whole of a run of `len` bytes. Parts of a run are never pooled, or peers
    /// whose filters differ would have the same bytes written many times over.
    pub(super) fn note_takers(
        &mut self,
        round: u64,
        len: usize,
        keys: impl Iterator<Item = PeerKey>,
    ) {
        if self.readers.len() > 1 && keys.filter(|key| self.readers.contains(key)).nth(1).is_some()
        {
            self.wanted_by_several = Some((round, len));
        }
    }

    /// Gives an idle reader messages through the pool, if that is the better way. Returns whether it has.
    pub(super) fn send(
        &mut self,
        key: PeerKey,
        candidate: Candidate<'_>,
        peers: &mut Table<PeerKey, Peer>,
        socket: &Context,
    ) -> io::Result<bool> {
        let peer = &mut peers[key];
        if peer.send_queue.policy() == Overflow::Block
            && let Some(unread) = peer.pool_reader().map(|reader| reader.unread_bytes())
        {
            let size = socket.queues.bytes;
            peer.send_queue.set_limit(size.saturating_sub(unread).max(size.min(LEAST_QUEUE)));
        }
        if !self.is_worth_it(peer, candidate) {
            return Ok(false);
        }
        let known = self.last.filter(|&(identity, _)| identity == candidate.identity);
        let Some(reference) = known
            .map(|(_, reference)| reference)
            .or_else(|| self.add(key, candidate, peers, socket))
        else {
            return Ok(false);
        };
        self.last = Some((candidate.identity, reference));
        match (peers[key].pool_reader(), &self.pool) {
            (Some(reader), Some(pool)) => reader.send_reference(&**pool, reference),
            _ => Ok(false),
        }
    }

    fn is_worth_it(&self, peer: &mut Peer, candidate: Candidate<'_>) -> bool {
        let Identity { round, len, .. } = candidate.identity;
        let is_common = len >= WORTH_THE_RISK && self.wanted_by_several == Some((round, len));
        let is_for_several = self.readers.len() > 1 && len >= WORTH_POOLING;
        (peer.wants_everything || is_common)
            && (candidate.messages == 1 || len <= LARGEST_POOLED_BATCH)
            && peer.pool_reader().is_some_and(|reader| is_for_several || !reader.takes_whole(len))
            && peer.link.session().is_some_and(|session| session.is_verbatim())
    }

    /// Writes messages to the pool, on behalf of the reader at `key`. Without a pool, or with no room in it, each
    /// reader gets a copy through its own stream instead.
    fn add(
        &mut self,
        key: PeerKey,
        candidate: Candidate<'_>,
        peers: &mut Table<PeerKey, Peer>,
        socket: &Context,
    ) -> Option<Reference> {
        let may_overwrite = policy(socket)? != Overflow::Block;
        if self.pool.is_none() {
            self.pool = peers[key].pool_reader()?.new_pool(socket.queues.bytes).ok();
        }
        let len = candidate.identity.len;
        let pool = self.pool.as_mut().filter(|pool| len <= pool.largest())?;
        let floor = pool.floor_after(len);
        let mut oldest_unread =
            |key: PeerKey, floor| peers[key].pool_reader()?.oldest_unread(floor);
        let is_in_use = |&key: &PeerKey| oldest_unread(key, 0).is_some_and(|start| start < floor);
        if !may_overwrite && self.readers.iter().any(is_in_use) {
            return None;
        }
        let start = pool.add(candidate.pieces, len);
        if may_overwrite && floor > 0 {
            for &key in &self.readers {
                oldest_unread(key, floor);
            }
            self.has_overwritten = true;
        }
        Some(Reference {
            start,
            len,
            messages: candidate.messages as u64,
            may_be_overwritten: may_overwrite,
        })
    }
}

/// A pool either waits for its slowest reader or overwrites what that has not read. The other policies need a
/// queue for each reader, and so get no pool.
fn policy(socket: &Context) -> Option<Overflow> {
    let policy = socket.queues.overflow.unwrap_or(Overflow::DropOldest);
    let is_possible = socket.role.publishes() && !socket.queues.conflate;
    (is_possible && matches!(policy, Overflow::Block | Overflow::DropOldest)).then_some(policy)
}
