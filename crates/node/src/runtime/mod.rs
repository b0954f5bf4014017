//! A running node: its sockets, its threads, and what they share with the program's.
//!
//! In the mesh, the `lookout` thread runs discovery and nothing else, so that no amount of data can make
//! the node look dead, and the `exchange` thread serves subscribers and reads publishers. With brokers,
//! the `relaying` thread does all. The program's own threads do the `publishing`. Of the locks here,
//! none is taken while another is held.

mod answering;
mod beacons;
mod chores;
mod closing;
mod dialling;
mod directory;
mod exchange;
mod finder;
mod groups;
mod inquiry;
pub mod inspect;
mod lookout;
mod outbound;
mod publishing;
mod pulse;
mod relaying;
mod seeds;
mod serving;
pub(crate) mod sockets;
#[cfg(feature = "zookeeper")]
mod zookeeper;

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use fanwire_socket::compat::Remote;
use fanwire_socket::{Error, Reason};
use fanwire_sys::poll::{Flag, Timer};
use fanwire_sys::process::{Incarnation, spawn_service};

use crate::delivery::Pool;
use crate::discovery::Counters;
use crate::intake::Intake;
use crate::monitor::Events;
use crate::options::Role;
use crate::outlet::Outlet;
use crate::{NodeEvent, NodeId, NodeOptions, NodeStats, lock};
use closing::Threads;
use directory::Directory;
use exchange::Exchange;
pub use inquiry::Answers;
use inquiry::Inquiry;
use lookout::Lookout;
use outbound::Outbound;
use publishing::Publishing;
use relaying::Relaying;
use sockets::{Mesh, Sockets};

/// By this age, a node has met the others of its subnet and of its seeds, or those that started with it.
const DISCOVERY: Duration = Duration::from_millis(300);

pub(crate) struct Runtime {
    pub(crate) id: NodeId,
    pub(crate) incarnation: Incarnation,
    pub(crate) pool: Arc<Pool>,
    name: String,
    born: Instant,
    linger: Option<Duration>,
    role: Role,
    is_relayed: bool,

    publishing: Mutex<Publishing>,
    /// Subscribers have come, gone or confirmed something.
    progress: Condvar,
    flush_timer: Timer,
    intake: Mutex<Intake>,
    directory: Mutex<Directory>,
    events: Arc<Events>,
    bad_messages: AtomicU64,
    client: Remote,
    /// Once the node has asked others for their status through brokers.
    inquiry: Mutex<Option<Inquiry>>,

    exchange: Arc<Signal>,
    /// For the thread that tells the others of this node.
    lookout: Arc<Signal>,
    record_changed: AtomicBool,
    /// The brokers are to name all members, and have.
    watches: AtomicBool,
    knows_all: AtomicBool,
    closing: AtomicBool,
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
        let id = NodeId(getrandom::u64().map_err(io::Error::from)?);
        let Sockets { client, groups, mesh } = Sockets::open(id, options)?;
        let (events, exchange) = (Arc::new(Events::new()), Arc::new(Signal::new()?));
        let courier = mesh.as_ref().map_or(&client, |mesh| &mesh.server).courier();
        let (born, mut outlet) =
            (Instant::now(), Outlet::new(id, options, Outbound::new(courier, groups)));
        outlet.expect_members(born + DISCOVERY);
        let ((exchange_alive, exchange_ended), (lookout_alive, lookout_ended)) =
            (mpsc::channel(), mpsc::channel::<()>());
        let runtime = Arc::new(Self {
            id,
            incarnation: Incarnation::current(),
            pool: Pool::new(Arc::clone(&events)),
            name: options.name.clone().unwrap_or_else(default_name),
            born,
            linger: options.linger,
            role: options.role,
            is_relayed: mesh.is_none(),
            publishing: Mutex::new(Publishing::new(outlet)),
            progress: Condvar::new(),
            flush_timer: Timer::new()?,
            intake: Mutex::new(Intake::new(id, options, Waker::from(Arc::clone(&exchange)))),
            directory: Mutex::default(),
            events,
            bad_messages: 0.into(),
            client: client.remote(),
            inquiry: Mutex::default(),
            lookout: if mesh.is_some() { Arc::new(Signal::new()?) } else { Arc::clone(&exchange) },
            exchange,
            record_changed: true.into(),
            watches: false.into(),
            knows_all: false.into(),
            closing: false.into(),
            threads: Mutex::new(Threads::Running {
                exchange: exchange_ended,
                lookout: lookout_ended,
            }),
        });
        let Some(Mesh { server, datagrams, secret }) = mesh else {
            let relaying = Relaying::new(Arc::clone(&runtime), options, client)?;
            let run = move || {
                relaying.run();
                drop(exchange_alive);
            };
            spawn_service("fanwire-data", run)?;
            return Ok(runtime);
        };
        let (changes, changed) = mpsc::channel();
        let exchange = Exchange::new(Arc::clone(&runtime), server, client, changed)?;
        let lookout =
            Lookout::new(Arc::clone(&runtime), options, datagrams, secret.as_deref(), changes)?;
        spawn_service("fanwire-data", move || _ = exchange_alive.send(exchange.run()))?;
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
    pub(crate) fn change_intake<T>(
        &self,
        change: impl FnOnce(&mut Intake, Instant) -> Result<T, Error>,
    ) -> Result<T, Error> {
        // What the node itself has published so far is from before the subscription.
        self.open_outlet()?.outlet.flush(Instant::now());
        let mut intake = lock(&self.intake);
        if self.closing.load(Ordering::Acquire) {
            return Err(Error::Closed);
        }
        // A receiver that has been dropped is gone before whatever follows.
        intake.sweep();
        let outcome = change(&mut intake, Instant::now());
        drop(intake);
        self.exchange.flag.raise();
        self.announce();
        outcome
    }

    pub(crate) fn with_intake<T>(&self, look: impl FnOnce(&Intake) -> T) -> Result<T, Error> {
        self.check_process().map(|()| look(&lock(&self.intake)))
    }

    fn announce(&self) {
        if !self.record_changed.swap(true, Ordering::AcqRel) {
            self.lookout.flag.raise();
        }
    }

    pub(crate) fn stats(&self) -> NodeStats {
        let Counters { malformed, wrong_key, replayed } = lock(&self.directory).counters;
        let mut stats = NodeStats {
            bad_datagrams: malformed,
            wrong_key_datagrams: wrong_key,
            replayed_datagrams: replayed,
            bad_messages: self.bad_messages.load(Ordering::Relaxed),
            ..NodeStats::default()
        };
        lock(&self.intake).count(&mut stats);
        let outlet = &mut lock(&self.publishing).outlet;
        outlet.flush(Instant::now());
        outlet.count(&mut stats);
        stats
    }

    fn report_failure(&self, outcome: Result<(), Error>) {
        if let Err(error) = outcome {
            let (what, reason) = ("the node's sockets".into(), Reason::Protocol(error.to_string()));
            self.events.emit(NodeEvent::Unavailable { what, reason });
        }
    }

    fn count_bad_message(&self) {
        self.bad_messages.fetch_add(1, Ordering::Relaxed);
    }
}

fn default_name() -> String {
    let host = rustix::system::uname().nodename().to_bytes().escape_ascii().to_string();
    format!("{:.200}/{}", host, std::process::id())
}

/// When a record may follow one that was `begun` then. A program that registers many topics in a row
/// makes one for every few milliseconds of that, and spends a tenth of its time on them at most.
fn next_record(begun: Instant) -> Instant {
    begun + (begun.elapsed() * 10).clamp(Duration::from_millis(2), Duration::from_secs(1))
}

fn clocks() -> (Duration, Instant) {
    (clock(), Instant::now())
}

/// The time since 1970.
fn clock() -> Duration {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default()
}
