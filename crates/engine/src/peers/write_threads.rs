//! Writing to many peers on several threads, for the `io_threads` option.
//!
//! The thread that drives the core shares out one round of writes and waits for it, so the rest of the engine
//! sees no concurrency.

use std::fmt::Debug;
use std::sync::{Mutex, PoisonError};

use super::peer::Peer;
use crate::keys::{PeerKey, Table};

/// One thread is used for each so many peers in a round.
pub(super) const PEERS_A_THREAD: usize = 16;

/// Threads that the driver keeps for a socket.
pub trait ThreadPool: Debug + Send {
    /// The most threads that can work at once, the caller's included.
    fn size(&self) -> usize;

    /// Runs `work` on the calling thread and on `helpers` others, and waits until all have finished.
    fn run(&self, helpers: usize, work: &(dyn Fn() + Sync));
}

/// Calls `write` for each chosen peer whose link allows that, and returns the results.
pub(super) fn share_out<T: Send>(
    pool: &dyn ThreadPool,
    peers: &mut Table<PeerKey, Peer>,
    is_chosen: impl Fn(&Peer) -> bool,
    write: impl Fn(&mut Peer) -> T + Sync,
) -> Vec<(PeerKey, T)> {
    let chosen = peers.iter_mut().filter(|(_, peer)| can_share(peer) && is_chosen(peer));
    let chosen = Vec::from_iter(chosen);
    let threads = pool.size().min(chosen.len() / PEERS_A_THREAD);
    let results = Mutex::new(Vec::with_capacity(chosen.len()));
    let waiting = Mutex::new(chosen.into_iter());
    pool.run(threads.saturating_sub(1), &|| {
        let next = || waiting.lock().unwrap_or_else(PoisonError::into_inner).next();
        let own = Vec::from_iter(std::iter::from_fn(next).map(|(key, peer)| (key, write(peer))));
        results.lock().unwrap_or_else(PoisonError::into_inner).extend(own);
    });
    results.into_inner().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn can_share(peer: &Peer) -> bool {
    peer.can.writes_in_kernel && !peer.is_leaving()
}
