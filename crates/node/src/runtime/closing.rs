//! Closing a node: deliver while that makes progress, account for the rest, and say goodbye.

use std::sync::atomic::Ordering;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use super::Runtime;
use crate::outlet::CONNECTING;
use crate::{NodeStats, lock};

/// A node that has published and met nobody stays until it is this old, since it may be the seed of
/// others, which try it only now and then.
const LONELY: Duration = Duration::from_millis(600);
/// One that has published also stays this long for a subscription that is on its way.
const TRANSIT: Duration = Duration::from_millis(10);
const GLANCE: Duration = Duration::from_millis(10);
/// How long callbacks get for what is in their queues.
const CALLBACKS: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) enum Threads {
    /// Each channel ends with its thread.
    Running {
        exchange: Receiver<u64>,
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
                let mut stats = self.deliver();
                let farewells = lock(&self.publishing).outlet.say_farewell();
                lock(&self.directory).farewells = farewells;
                self.exchange.stop();
                stats.unconfirmed += exchange.recv().unwrap_or(0);
                self.lookout.stop();
                let _ = lookout.recv();
                stats
            }
        };
        *threads = Threads::Ended(stats.clone());
        drop(threads);
        let groups = std::mem::take(&mut lock(&self.publishing).outlet.wire().groups);
        drop(groups);
        lock(&self.intake).close();
        lock(&self.directory).members.clear();
        self.pool.finish(self.linger.map_or(CALLBACKS, |linger| linger.min(CALLBACKS)));
        self.events.finish();
        stats
    }

    fn deliver(&self) -> NodeStats {
        let began = Instant::now();
        self.closing.store(true, Ordering::Release);
        lock(&self.publishing).outlet.hurry(began);
        lock(&self.intake).drain_own();
        self.exchange.flag.raise();
        self.unlock_with_progress(lock(&self.publishing));
        let (mut progressed, mut outstanding) = (began, u64::MAX);
        loop {
            let (stats, now) = (self.stats(), Instant::now());
            if std::mem::replace(&mut outstanding, stats.unconfirmed) != outstanding {
                progressed = now;
            }
            let (forming, renewed) = lock(&self.publishing).outlet.expectations();
            let is_lonely = !self.is_relayed
                && stats.transmitted == 0
                && lock(&self.directory).members.is_empty();
            let is_early = now < began + TRANSIT
                || forming.is_some_and(|until| now < until)
                || (is_lonely && now < self.born + LONELY);
            let called = renewed.map_or(began, |renewed| renewed.max(began));
            let is_awaited =
                is_early || (stats.unreached_subscribers > 0 && now < called + CONNECTING);
            let is_settled = outstanding == lock(&self.publishing).outlet.forsaken();
            let is_done = stats.published == 0 || (is_settled && !is_awaited);
            if is_done || self.linger.is_some_and(|linger| now - progressed >= linger) {
                return stats;
            }
            drop(self.sleep(lock(&self.publishing), GLANCE));
        }
    }
}
