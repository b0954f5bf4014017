//! What the engine does only for connections through shared memory: it writes messages once for all of
//! them, and lets a caller that spins watch their rings.

use std::collections::BTreeSet;
use std::io;

use fanwire_sys::shared::Loan;
use fanwire_zmtp::frame::Header;
use smallvec::SmallVec;

use crate::Overflow;
use crate::engine::state::peer::{Link, Peer};
use crate::engine::{Engine, Token};
use crate::queue::{Queue, Run};
use crate::transport::shm::{End, LARGEST_BATCH, Lender, Probe};

/// Less than this is as quickly written as pointed to.
const WORTH_LENDING: usize = 256;
/// Other topics overwrite the pool too, so a subscriber that filters is lent only what is costly to copy.
const WORTH_THE_RISK: usize = 16 * 1024;
/// Under `Block` what is lent counts as queued, but this much room is left for the batch that finds the pool full.
const OUTBOX: usize = 512 * 1024;

#[derive(Debug, Default)]
pub(in crate::engine) struct Sharing {
    /// The keys of the peers.
    pub(in crate::engine) peers: BTreeSet<usize>,
    lender: Option<Lender>,
    /// The last thing to be pooled: the round of routing, its address, and the loan.
    last: Option<(u64, usize, Loan)>,
    /// The round of routing and the length of the last run that several filtering peers wanted whole.
    common: Option<(u64, usize)>,
    /// Their peers have not been asked to wake this socket.
    pub(in crate::engine) is_polled: bool,
}

impl Sharing {
    /// Tells which peers are due the whole of a run, given by its round and its length. Parts of one are never
    /// pooled, or peers whose filters differ would have the same bytes written many times over.
    pub(in crate::engine) fn note_takers(
        &mut self,
        run: (u64, usize),
        keys: impl Iterator<Item = usize>,
    ) {
        if self.peers.len() > 1 && keys.filter(|key| self.peers.contains(key)).nth(1).is_some() {
            self.common = Some(run);
        }
    }
}

impl Peer {
    pub(in crate::engine) fn shared(&self) -> Option<&End> {
        if let Link::Stream(connection) = &self.link { connection.stream.shared() } else { None }
    }

    fn shared_mut(&mut self) -> Option<&mut End> {
        self.connection()?.stream.shared_mut()
    }
}

impl Engine {
    pub(super) fn begin_sharing(&mut self, key: usize) {
        self.sharing.peers.insert(key);
        if let Some(policy) = self.pool_policy() {
            let queue = Queue::new(self.options.queue_bytes, policy);
            self.peers[key].outbox = queue.counting(self.options.quirks.send_messages);
        }
    }

    pub(in crate::engine) fn end_sharing(&mut self, key: usize) {
        if self.sharing.peers.remove(&key) && self.sharing.peers.is_empty() {
            self.sharing = Sharing::default();
        }
    }

    /// Gives an idle peer a run through the pool, if that is the better way. Returns whether it has.
    #[inline]
    pub(in crate::engine) fn lend_run(&mut self, key: usize, run: Run<'_>) -> io::Result<bool> {
        if self.sharing.peers.is_empty() {
            return Ok(false);
        }
        self.lend_bytes(key, &[run.bytes], run.bytes.as_ptr().addr(), run.messages)
    }

    /// Like [`Self::lend_run`], for a large message.
    pub(in crate::engine) fn lend_parts(
        &mut self,
        key: usize,
        parts: &[&[u8]],
    ) -> io::Result<bool> {
        if self.peers[key].shared().is_none() {
            return Ok(false);
        }
        let header =
            |(index, part): (usize, &&[u8])| Header::for_part(index, parts.len(), part.len());
        let headers: SmallVec<[_; 4]> = parts.iter().enumerate().map(header).collect();
        let pieces = headers.iter().zip(parts).flat_map(|(header, part)| [header.as_bytes(), part]);
        self.lend_bytes(key, &SmallVec::<[_; 8]>::from_iter(pieces), 0, 1)
    }

    /// Within a round of routing, the same `address` and length are the same bytes.
    fn lend_bytes(
        &mut self,
        key: usize,
        pieces: &[&[u8]],
        address: usize,
        messages: usize,
    ) -> io::Result<bool> {
        let (len, round) = (pieces.iter().map(|piece| piece.len()).sum(), self.audience.round);
        let peer = &mut self.peers[key];
        if peer.outbox.policy() == Overflow::Block
            && let Some(lent) = peer.shared_mut().map(End::lent_bytes)
        {
            let queue = self.options.queue_bytes;
            peer.outbox.set_limit(queue.saturating_sub(lent).max(queue.min(OUTBOX)));
        }
        let is_common = len >= WORTH_THE_RISK && self.sharing.common == Some((round, len));
        let may_borrow =
            (peer.wants.everything || is_common) && (messages == 1 || len <= LARGEST_BATCH);
        let is_for_several = self.sharing.peers.len() > 1 && len >= WORTH_LENDING;
        let connection =
            peer.connection().filter(|connection| may_borrow && connection.wire.is_verbatim());
        let Some(end) = connection.and_then(|connection| connection.stream.shared_mut()) else {
            return Ok(false);
        };
        if !is_for_several && end.takes_whole(len) {
            return Ok(false);
        }
        let known = self
            .sharing
            .last
            .filter(|&(then, there, loan)| (then, there, loan.len) == (round, address, len));
        let Some(loan) = known.map(|(.., loan)| loan).or_else(|| self.pool(pieces, len, messages))
        else {
            return Ok(false);
        };
        self.sharing.last = Some((round, address, loan));
        let both = self.peers[key].shared_mut().zip(self.sharing.lender.as_ref());
        both.map_or(Ok(false), |(end, lender)| end.lend(lender, loan))
    }

    /// Without a pool, or with no room in it, each peer gets a copy through its own ring.
    fn pool(&mut self, pieces: &[&[u8]], len: usize, messages: usize) -> Option<Loan> {
        let is_lappable = self.pool_policy()? != Overflow::Block;
        let Sharing { peers, lender, .. } = &mut self.sharing;
        if lender.is_none() {
            *lender = Lender::new(self.options.queue_bytes).ok();
        }
        let pool = &mut lender.as_mut().filter(|lender| len <= lender.pool.largest())?.pool;
        let floor = pool.floor_after(len);
        let mut oldest = |key: usize, floor| self.peers[key].shared_mut()?.oldest_loan(floor);
        if !is_lappable
            && peers.iter().any(|&key| oldest(key, 0).is_some_and(|start| start < floor))
        {
            return None;
        }
        let start = pool.add(pieces.iter().copied(), len);
        if is_lappable && floor > 0 {
            for key in SmallVec::<[_; 16]>::from_iter(peers.iter().copied()) {
                self.peers[key].shared_mut().map(|end| end.oldest_loan(floor));
                self.check_overflow(key);
            }
        }
        Some(Loan { start, len, messages: messages as u64, is_lappable })
    }

    /// A pool either waits for its slowest reader or laps it. The other policies need a queue for each.
    fn pool_policy(&self) -> Option<Overflow> {
        let policy = self.options.overflow.unwrap_or(Overflow::DropOldest);
        let applies = self.publishes() && !self.options.quirks.conflate;
        Some(policy)
            .filter(|policy| applies && matches!(policy, Overflow::Block | Overflow::DropOldest))
    }

    /// Has the caller watch the rings, each with its token, until [`Self::stop_polling`]. Returns whether
    /// they are all that there is to read.
    pub(crate) fn start_polling(&mut self, probes: &mut Vec<(u64, Probe)>) -> bool {
        probes.clear();
        for &key in &self.sharing.peers {
            let connection = self.peers[key].connection().filter(|connection| !connection.paused);
            let Some(end) = connection.and_then(|connection| connection.stream.shared_mut()) else {
                continue;
            };
            probes.extend(
                end.probe()
                    .map(|probe| (Token::Peer(key).into(), probe))
                    .inspect(|_| end.is_polled = true),
            );
            self.sharing.is_polled = true;
        }
        !probes.is_empty() && self.peers.len() == probes.len() && !self.attendance.has_datagrams
    }

    /// From now on, epoll tells when a ring has something.
    #[inline]
    pub(crate) fn stop_polling(&mut self) {
        if std::mem::take(&mut self.sharing.is_polled) {
            for key in SmallVec::<[_; 16]>::from_iter(self.sharing.peers.iter().copied()) {
                if self.peers[key]
                    .shared_mut()
                    .is_some_and(|end| std::mem::take(&mut end.is_polled))
                {
                    self.after_write(key, Ok(()));
                }
            }
        }
    }
}
