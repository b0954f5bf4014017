//! Closing a node: waiting for its threads, and ending what they leave.

use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use fanwire_node_proto::{Farewells, NodeStats};

use super::Runtime;
use crate::lock;

/// How long callbacks get for what is in their queues.
const CALLBACKS: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) enum Threads {
    /// Each channel ends with its thread.
    Running {
        exchange: Receiver<(NodeStats, Farewells)>,
        lookout: Receiver<()>,
    },
    Ended(NodeStats),
}

impl Runtime {
    /// Any later call returns the same.
    pub(crate) fn close(&self) -> NodeStats {
        let mut threads = lock(&self.threads);
        let stats = match &*threads {
            Threads::Ended(stats) => return stats.clone(),
            Threads::Running { exchange, lookout } => {
                let (mut core, mut state) = (lock(&self.core), lock(&self.publishing));
                core.close(&mut state.publisher, Instant::now());
                state.publisher.wire().release();
                drop(core);
                self.unlock_with_progress(state);
                self.exchange.flag.raise();
                let (stats, farewells) =
                    exchange.recv().unwrap_or_else(|_| (self.abort(), Farewells::of_failure()));
                lock(&self.directory).farewells = farewells;
                self.lookout.stop();
                let _ = lookout.recv();
                self.with_discovery(stats)
            }
        };
        *threads = Threads::Ended(stats.clone());
        drop(threads);
        let groups = std::mem::take(&mut lock(&self.publishing).publisher.wire().groups);
        drop(groups);
        lock(&self.directory).members.clear();
        self.pool.finish(self.linger.map_or(CALLBACKS, |linger| linger.min(CALLBACKS)));
        self.events.finish();
        stats
    }

    /// Has the others told, once the node closes, that its program has failed.
    pub(crate) fn mark_failed(&self) {
        if self.check_process().is_ok() {
            lock(&self.core).mark_failed();
        }
    }

    /// Closes a node whose sockets have failed, so that nobody waits for it.
    pub(super) fn abort(&self) -> NodeStats {
        let (mut core, mut state) = (lock(&self.core), lock(&self.publishing));
        core.close(&mut state.publisher, Instant::now());
        let stats = core.stats(&mut state.publisher, Instant::now());
        self.unlock_with_progress(state);
        core.abort();
        stats
    }
}
