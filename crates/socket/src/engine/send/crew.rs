//! Writing to many peers on several threads, with the `io_threads` option.
//!
//! The thread that holds the lock shares out one round of writes and waits for it, so the rest of the engine
//! sees no concurrency. Its helpers last for that round: starting one costs as much as a few writes.

use std::sync::{Mutex, PoisonError};
use std::thread;

use crate::engine::Engine;
use crate::engine::state::peer::{Link, Peer};
use crate::queue::Run;

/// A further thread is started for each so many peers in a round.
pub(super) const PEERS_A_THREAD: usize = 16;

impl Peer {
    /// Whether a write to it is a system call, and concerns no other peer.
    fn is_for_crew(&self) -> bool {
        matches!(&self.link, Link::Stream(connection) if !self.doomed && connection.is_in_kernel())
    }
}

impl Engine {
    /// Whether writes are better gathered into a round than made one by one.
    #[inline]
    pub(in crate::engine) fn has_crew(&self) -> bool {
        self.options.io_threads > 1 && self.peers.len() >= 2 * PEERS_A_THREAD
    }

    /// Gives a run to the peers that want everything, and writes to the idle ones straight from it.
    pub(super) fn offer_together(&mut self, run: Run<'_>) {
        let is_ready = |peer: &Peer| peer.wants.everything && peer.is_for_crew() && peer.is_idle();
        let mut others = self.audience.everything.clone();
        others.retain(|&key| !is_ready(&self.peers[key]));
        for (key, rest) in self.share_out(is_ready, |peer| peer.link.write_run(run)) {
            let left = *rest.as_ref().unwrap_or(&run);
            let peer = &mut self.peers[key];
            peer.info.sent += (run.messages - left.messages) as u64;
            if left.messages > 0 {
                peer.stuck_in = self.audience.round;
                self.offer(key, left, false);
            }
            self.after_write(key, rest.map(drop));
        }
        let mut copy = None;
        others.into_iter().for_each(|key| self.offer_in_common(key, run, false, &mut copy));
    }

    /// Writes to the marked peers that it can, and clears their marks.
    pub(super) fn write_together(&mut self) {
        let drain = |peer: &mut Peer| {
            peer.dirty = false;
            peer.link.drain(&mut peer.outbox)
        };
        for (key, result) in self.share_out(|peer| peer.dirty && peer.is_for_crew(), drain) {
            self.after_write(key, result);
        }
    }

    fn share_out<T: Send>(
        &mut self,
        is_chosen: impl Fn(&Peer) -> bool,
        work: impl Fn(&mut Peer) -> T + Sync,
    ) -> Vec<(usize, T)> {
        let chosen = Vec::from_iter(self.peers.iter_mut().filter(|(_, peer)| is_chosen(peer)));
        let threads = self.options.io_threads.min(chosen.len() / PEERS_A_THREAD);
        let waiting = Mutex::new(chosen.into_iter());
        let next = || waiting.lock().unwrap_or_else(PoisonError::into_inner).next();
        let serve =
            || Vec::from_iter(std::iter::from_fn(next).map(|(key, peer)| (key, work(peer))));
        thread::scope(|scope| {
            // If no thread can be had, there are only fewer to share the work.
            let start = |_| {
                thread::Builder::new().name("fanwire-io".into()).spawn_scoped(scope, serve).ok()
            };
            let helpers = Vec::from_iter((1..threads).map_while(start));
            let mut results = serve();
            for helper in helpers {
                results.extend(helper.join().unwrap_or_else(|why| std::panic::resume_unwind(why)));
            }
            results
        })
    }
}
