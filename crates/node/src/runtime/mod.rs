//! A running node: its sockets, its threads, and what they share with the program's.
//!
//! The `exchange` thread drives the core. In the mesh, the `lookout` thread runs discovery and nothing else,
//! so that no amount of data can make the node look dead. The program's own threads do the `publishing`.
//! Whoever holds the core's lock may take one of the others, and apart from that none is taken while another
//! is held.

mod accepting;
mod answering;
mod beacons;
mod broker_names;
mod closing;
mod directory;
mod exchange;
mod finder;
mod gathering;
mod groups;
mod inquiry;
pub mod inspect;
mod lookout;
mod names;
mod outbound;
mod publishing;
mod pulse;
mod seeds;
pub(crate) mod sockets;
mod troubles;
#[cfg(feature = "zookeeper")]
mod zookeeper;

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use fanwire_node_proto::discovery::Counters;
use fanwire_node_proto::{Config, Core, HostClock, NodeId, NodeStats, Publisher, make};
use fanwire_socket::inner::WeakSocket;
use fanwire_socket::{Error, Reason};
use fanwire_sys::monotonic;
use fanwire_sys::poll::{Flag, Timer};
use fanwire_sys::process::{Incarnation, spawn_service};

use crate::delivery::Pool;
use crate::monitor::Events;
use crate::{NodeOptions, lock};
use accepting::Accepting;
use closing::Threads;
use directory::Directory;
use exchange::{Exchange, Topology};
pub use inquiry::Answers;
use lookout::Lookout;
use outbound::Outbound;
use publishing::Publishing;
pub(crate) use publishing::full_if_late;
use sockets::{Mesh, Sockets};

/// How often a program that waits for a snapshot looks whether it is complete.
const SNAPSHOT_GLANCE: Duration = Duration::from_millis(2);

pub(crate) struct Runtime {
    pub(crate) id: NodeId,
    pub(crate) incarnation: Incarnation,
    pub(crate) pool: Arc<Pool>,
    linger: Option<Duration>,

    core: Mutex<Core>,
    publishing: Mutex<Publishing>,
    /// Subscribers have come, gone or confirmed something.
    progress: Condvar,
    flush_timer: Timer,
    directory: Mutex<Directory>,
    events: Arc<Events>,
    client: WeakSocket,
    /// The answers that have come through brokers, once the node has asked others for their status.
    answers: Mutex<Option<Answers>>,

    exchange: Arc<Signal>,
    lookout: Arc<Signal>,
    offers_have_changed: AtomicBool,
    threads: Mutex<Threads>,
}

/// Wakes one of the node's threads, or ends it.
#[derive(Debug)]
struct Signal {
    flag: Flag,
    stop: AtomicBool,
}

impl Signal {
    fn new() -> io::Result<Self> {
        Ok(Self { flag: Flag::new()?, stop: false.into() })
    }

    fn stop(&self) {
        self.stop.store(true, Ordering::Release);
        self.flag.raise();
    }

    fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::Acquire)
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.flag.raise();
    }
}

impl Runtime {
    pub(crate) fn start(options: &NodeOptions) -> Result<Arc<Self>, Error> {
        options.check()?;
        let id = make::node_id(getrandom::u64().map_err(io::Error::from)?);
        let Sockets { client, groups, mesh } = Sockets::open(id, options)?;
        let (events, exchange) = (Arc::new(Events::new()), Arc::new(Signal::new()?));
        let (before, born, after) = (monotonic::now(), Instant::now(), monotonic::now());
        let host_clock =
            monotonic::identity().map(|identity| HostClock { identity, between: (before, after) });
        let (config, waker) =
            (Config { host_clock, ..options.config() }, Waker::from(Arc::clone(&exchange)));
        let sender = mesh.as_ref().map_or(&client, |mesh| &mesh.server).peer_sender();
        let publisher =
            Publisher::new(id, &config, Outbound::new(sender, waker.clone(), groups), born);
        let ((outcome, exchange_ended), (lookout_alive, lookout_ended)) =
            (mpsc::channel(), mpsc::channel::<()>());
        let runtime = Arc::new(Self {
            id,
            incarnation: Incarnation::current(),
            pool: Pool::new(Arc::clone(&events)),
            linger: config.linger,
            core: Mutex::new(Core::new(id, &config, waker, born)),
            publishing: Mutex::new(Publishing::new(publisher, mesh.is_some())),
            progress: Condvar::new(),
            flush_timer: Timer::new()?,
            directory: Mutex::default(),
            events,
            client: client.downgrade(),
            answers: Mutex::default(),
            lookout: if mesh.is_some() { Arc::new(Signal::new()?) } else { Arc::clone(&exchange) },
            exchange,
            offers_have_changed: false.into(),
            threads: Mutex::new(Threads::Running {
                exchange: exchange_ended,
                lookout: lookout_ended,
            }),
        });
        let (news, told) = mpsc::channel();
        let Some(Mesh { server, datagrams, secret }) = mesh else {
            let exchange = Exchange::new(
                Arc::clone(&runtime),
                client,
                Topology::brokers(&runtime, options),
                told,
            )?;
            broker_names::watch(&options.brokers, news.clone(), &runtime.exchange)?;
            #[cfg(feature = "zookeeper")]
            let watch = zookeeper::watch(&runtime, options, news)?;
            let run = move || {
                let closed = exchange.run();
                #[cfg(feature = "zookeeper")]
                drop(watch);
                drop(outcome.send(closed));
            };
            return Ok(spawn_service("fanwire-data", run).map(|()| runtime)?);
        };
        let (hints, hinted) = mpsc::channel();
        let topology = Topology::Mesh(Box::new(Accepting::new(server)?), hints);
        let exchange = Exchange::new(Arc::clone(&runtime), client, topology, told)?;
        let lookout = Lookout::new(
            Arc::clone(&runtime),
            options,
            (datagrams, secret.as_deref()),
            (news, hinted),
        )?;
        spawn_service("fanwire-data", move || drop(outcome.send(exchange.run())))?;
        let run = move || {
            lookout.run();
            drop(lookout_alive);
        };
        spawn_service("fanwire-mesh", run).inspect_err(|_| runtime.exchange.stop())?;
        Ok(runtime)
    }

    #[inline]
    pub(crate) fn check_process(&self) -> Result<(), Error> {
        if self.incarnation.is_current() { Ok(()) } else { Err(Error::Forked) }
    }

    /// Changes what the node subscribes to, and has the cluster told.
    pub(crate) fn change_subscriptions<T>(
        &self,
        change: impl FnOnce(&mut Core, Instant) -> Result<T, Error>,
    ) -> Result<T, Error> {
        // What the node itself has published so far is from before the subscription.
        self.publishing()?.publisher.flush(Instant::now());
        let now = Instant::now();
        let outcome = change(&mut lock(&self.core), now);
        self.exchange.flag.raise();
        outcome
    }

    pub(crate) fn with_core<T>(&self, look: impl FnOnce(&Core) -> T) -> Result<T, Error> {
        self.check_process().map(|()| look(&lock(&self.core)))
    }

    /// Waits until the kept values of all subscriptions are in their queues.
    pub(crate) fn wait_for_snapshot(&self, timeout: Duration) -> Result<(), Error> {
        self.check_process()?;
        let start = Instant::now();
        while !lock(&self.core).has_snapshot(Instant::now())? {
            // A publisher that has been held back is to go on.
            self.exchange.flag.raise();
            let left = timeout.checked_sub(start.elapsed()).ok_or(Error::Timeout)?;
            std::thread::sleep(left.min(SNAPSHOT_GLANCE));
        }
        Ok(())
    }

    pub(crate) fn stats(&self) -> NodeStats {
        let stats = lock(&self.core).stats(&mut lock(&self.publishing).publisher, Instant::now());
        self.with_discovery(stats)
    }

    /// Adds discovery's counters.
    fn with_discovery(&self, mut stats: NodeStats) -> NodeStats {
        let Counters { malformed, wrong_key, replayed } = lock(&self.directory).counters;
        (stats.bad_datagrams, stats.wrong_key_datagrams, stats.replayed_datagrams) =
            (malformed, wrong_key, replayed);
        stats
    }

    fn report_failure(&self, outcome: Result<(), Error>) {
        if let Err(error) = outcome {
            self.events
                .emit(make::unavailable("the node's sockets", Reason::Protocol(error.to_string())));
        }
    }
}
