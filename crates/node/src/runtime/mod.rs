//! A running node: its sockets, its threads, and the state that they share with the program's threads.
//!
//! - The program's threads publish, through `publish`.
//! - The `data` thread drives the core, which holds the subscriptions and the connections. So does a receiver
//!   while it waits.
//! - In the mesh, the `discovery` thread runs discovery and nothing else, so that no amount of data can make the
//!   node look dead.
//!
//! The data path's lock comes before the core's, and a thread that holds either may take one of the other locks.
//! The bus's lock may be taken under the publisher's. Apart from that, no lock is taken while another is held.

pub(crate) mod asking;
mod data;
mod directory;
mod discovery;
mod fetching;
pub mod inspect;
mod mailing;
mod names;
mod publish;
mod signal;
pub(crate) mod sockets;
mod start;
mod status;

use std::collections::BTreeSet;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use fanwire_node_proto::bus::Bus;
use fanwire_node_proto::discovery::Member;
use fanwire_node_proto::status::NodeStatus;
use fanwire_node_proto::{Absence, Core, Farewells, NodeId, NodeStats};
use fanwire_socket::Error;
use fanwire_socket::inner::WeakSocket;
use fanwire_sys::process::ProcessMark;

use crate::delivery::{CallbackPool, Waiter};
use crate::lock;
use crate::monitor::Events;
use data::SharedPath;
use directory::Directory;
use discovery::DiscoveryHandle;
pub(crate) use fetching::start_catching_up;
pub(crate) use mailing::{add_server, bus_handle};
use publish::Publishing;
pub(crate) use publish::timeout_as_full;
use signal::Signal;
pub(crate) use start::start;
use status::AnswerStore;
pub use status::Answers;

/// How often a program that waits for a snapshot or for servers checks whether they have come.
const POLL_PERIOD: Duration = Duration::from_millis(2);
/// How long the first request for the members waits until the brokers have named them all.
const MEMBER_LIST_TIMEOUT: Duration = Duration::from_secs(1);
/// How long closing waits for the callbacks to empty their queues.
const CALLBACK_TIMEOUT: Duration = Duration::from_secs(1);

/// The state that a node's threads share. Its own methods are those that need the core.
pub(crate) struct Runtime {
    pub(crate) id: NodeId,
    pub(crate) incarnation: ProcessMark,
    pub(crate) publishing: Publishing,
    pub(crate) directory: Directory,
    pub(crate) callbacks: Arc<CallbackPool>,
    pub(crate) answers: AnswerStore,
    bus: Arc<Bus>,
    core: Mutex<Core>,
    pub(crate) events: Arc<Events>,
    /// The socket that dials publishers or brokers, for its counters.
    client: WeakSocket,
    data_signal: Arc<Signal>,
    /// The data thread owns this, so it is gone once the node has closed.
    data_path: OnceLock<Weak<SharedPath>>,
    spin: Duration,
    linger: Option<Duration>,
    threads: Mutex<Threads>,
}

#[derive(Debug)]
enum Threads {
    Running {
        /// The data thread sends its result here as it ends.
        data: Receiver<(NodeStats, Farewells)>,
        /// A node that uses brokers has no discovery thread.
        discovery: Option<DiscoveryHandle>,
    },
    /// The threads have ended, and these are the final counters.
    Ended(NodeStats),
}

impl Runtime {
    pub(crate) fn check_process(&self) -> Result<(), Error> {
        crate::check_process(self.incarnation)
    }

    /// What a new receiver waits with.
    pub(crate) fn waiter(&self) -> Waiter {
        let path: Weak<SharedPath> = self.data_path.get().cloned().unwrap_or_default();
        Waiter::new(path, self.spin)
    }

    /// Changes what the node subscribes to, and has the data thread tell the cluster.
    pub(crate) fn change_subscriptions<T>(
        &self,
        change: impl FnOnce(&mut Core, Instant) -> Result<T, Error>,
    ) -> Result<T, Error> {
        // What the node itself has published so far must count as older than the subscription.
        self.publishing.flush()?;
        let now = Instant::now();
        let outcome = change(&mut lock(&self.core), now);
        self.data_signal.raise();
        outcome
    }

    pub(crate) fn with_core<T>(&self, read: impl FnOnce(&Core) -> T) -> Result<T, Error> {
        self.check_process()?;
        Ok(read(&lock(&self.core)))
    }

    /// Waits until the kept values of all subscriptions are in their queues.
    pub(crate) fn wait_for_snapshot(&self, timeout: Duration) -> Result<(), Error> {
        self.check_process()?;
        poll_until(timeout, || Ok(self.has_snapshot()?.then_some(())))
    }

    /// Whether the node has met the publishers of all its subscriptions, and has their kept values.
    pub(crate) fn has_snapshot(&self) -> Result<bool, Error> {
        let has_snapshot = lock(&self.core).has_snapshot(Instant::now())?;
        if !has_snapshot {
            // The data thread may have to let a publisher continue that it has held back.
            self.data_signal.raise();
        }
        Ok(has_snapshot)
    }

    /// This node, as the others know it.
    pub(crate) fn own_member(&self) -> Member {
        lock(&self.core).own(&self.publishing.lock().publisher)
    }

    /// The other members. With brokers, the first call waits for their list.
    pub(crate) fn peers(&self) -> Vec<Member> {
        if self.follow_all_members() {
            let start = Instant::now();
            while !lock(&self.core).knows_all() && start.elapsed() < MEMBER_LIST_TIMEOUT {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        self.directory.members()
    }

    /// Has the brokers name all members from now on, and not only those that share a topic with this node.
    /// Returns whether they had not been asked before.
    pub(crate) fn follow_all_members(&self) -> bool {
        let is_new = lock(&self.core).watch();
        if is_new {
            self.data_signal.raise();
        }
        is_new
    }

    /// Asks the brokers, and through them all members, for their status.
    pub(crate) fn ask_brokers(&self) {
        self.answers.expect_answers();
        lock(&self.core).inquire();
        self.data_signal.raise();
    }

    /// Like [`Core::question_brokers`], and has the data thread send the questions.
    pub(crate) fn question_brokers(&self, span: Duration, away: Duration) -> BTreeSet<NodeId> {
        self.answers.expect_answers();
        let asked = lock(&self.core).question_brokers(span, away);
        self.data_signal.raise();
        asked
    }

    pub(crate) fn take_absence(&self) -> Option<Absence> {
        lock(&self.core).take_absence()
    }

    pub(crate) fn stats(&self) -> NodeStats {
        let stats = lock(&self.core).stats(&mut self.publishing.lock().publisher, Instant::now());
        self.directory.add_counters(stats)
    }

    pub(crate) fn status(&self) -> (NodeStats, NodeStatus) {
        let (stats, status) = self.status_of(&lock(&self.core));
        (self.directory.add_counters(stats), status)
    }

    /// Makes the node tell the others, when it closes, that its program has failed.
    pub(crate) fn mark_failed(&self) {
        if self.check_process().is_ok() {
            lock(&self.core).mark_failed();
        }
    }

    /// Closes the node and waits for its threads. Each call returns the same final counters.
    pub(crate) fn close(&self) -> NodeStats {
        self.bus.give_back_jobs_of_this_thread(Instant::now());
        let mut threads = lock(&self.threads);
        let stats = match &*threads {
            Threads::Ended(stats) => return stats.clone(),
            Threads::Running { data, discovery } => {
                self.start_closing();
                let (stats, farewells) = data.recv().unwrap_or_else(|_| self.abort());
                if let Some(discovery) = discovery {
                    discovery.leave(farewells);
                }
                self.directory.add_counters(stats)
            }
        };
        *threads = Threads::Ended(stats.clone());
        drop(threads);
        self.publishing.close_groups();
        self.directory.clear();
        self.callbacks.finish(self.linger.unwrap_or(Duration::MAX).min(CALLBACK_TIMEOUT));
        self.events.close();
        stats
    }

    fn start_closing(&self) {
        let mut core = lock(&self.core);
        let mut state = self.publishing.lock();
        core.close(&mut state.publisher, Instant::now());
        state.publisher.transport().write_held();
        drop(core);
        self.publishing.unlock_and_notify(state);
        self.data_signal.raise();
    }

    /// Closes a node whose data thread has failed, so that nobody waits for it.
    fn abort(&self) -> (NodeStats, Farewells) {
        let mut core = lock(&self.core);
        let mut state = self.publishing.lock();
        core.close_at_once(&mut state.publisher, Instant::now());
        let stats = core.stats(&mut state.publisher, Instant::now());
        self.publishing.unlock(state);
        core.abort();
        drop(core);
        self.publishing.notify();
        (stats, Farewells::of_failure())
    }

    fn status_of(&self, core: &Core) -> (NodeStats, NodeStatus) {
        let mut state = self.publishing.lock();
        let (stats, mut status) = core.status(&mut state.publisher, Instant::now());
        let groups = state.publisher.transport().group_sockets();
        drop(state);
        for socket in groups.iter().chain([&self.client]).filter_map(WeakSocket::stats) {
            status.figures.naks += socket.naks;
            status.figures.repairs += socket.repairs;
        }
        (stats, status)
    }
}

/// Repeats `check` until it has a result, or fails with [`Error::Timeout`].
pub(crate) fn poll_until<T>(
    timeout: Duration,
    mut check: impl FnMut() -> Result<Option<T>, Error>,
) -> Result<T, Error> {
    let start = Instant::now();
    loop {
        if let Some(result) = check()? {
            return Ok(result);
        }
        let left = timeout.checked_sub(start.elapsed()).ok_or(Error::Timeout)?;
        std::thread::sleep(left.min(POLL_PERIOD));
    }
}
