//! The driver: it gives a socket's core the time, the poller's reports and threads, and decides who does the I/O.
//!
//! The driver owns no thread. Whoever holds its lock drives the core: the caller while it is inside a call, and
//! the process's one background thread otherwise.

mod alarm;
mod background;
mod batching;
mod events;
mod io;
mod ownership;
mod shared;
mod write_pool;

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;
use std::time::{Duration, Instant};

use fanwire_core::monitor::EventReceiver;
use fanwire_engine::{Core, Link, Listener, Outgoing, Output, Routing, Task, Timer, Token};
use fanwire_sys::poll::Interest;
use fanwire_sys::stage::Writer;
use fanwire_zmtp::SocketType;

use crate::options::checks::check_connect;
use crate::transport::{self, Setup};
use crate::{Closed, Endpoint, Error, Event, Options};
use alarm::Alarm;
pub use background::background_thread;
use background::{Registration, Served};
use batching::Batching;
use events::Events;
use io::Io;
pub(crate) use io::WAKE;
use ownership::IoOwnership;
pub(crate) use shared::{Locked, Shared};
use write_pool::WritePool;

/// While the caller spins, it runs the groups' timer itself. The system's timer only stands by, this much later.
const STANDING_BY: Duration = Duration::from_millis(2);

#[derive(Debug)]
pub(crate) struct Driver {
    pub(crate) core: Core,
    /// Whether every wait of the caller is to fail from now on.
    pub(crate) is_cancelled: bool,
    /// Whether the caller's present or next wait is to time out at once.
    pub(crate) is_interrupted: bool,
    /// Whether the readiness descriptor is also raised for messages that the caller's own calls have read.
    pub(crate) signals_own_reads: bool,
    options: Options,
    io: Arc<Io>,
    ownership: IoOwnership,
    batching: Batching,
    alarm: Alarm,
    events: Events,
    /// The task that waits for the socket.
    task: Option<Waker>,
    /// Whether the readiness descriptor is raised.
    is_signalled: bool,
    keep_alive: Option<Arc<dyn Served>>,
}

impl Driver {
    fn new(
        socket_type: SocketType,
        options: Options,
        io: Arc<Io>,
        registration: Registration,
    ) -> std::io::Result<Self> {
        let entropy = |bytes: &mut [u8]| Ok(getrandom::fill(bytes)?);
        let mut core =
            Core::new(socket_type, &options.0.engine, entropy, fastrand::u64(..), Instant::now());
        if options.0.driver.io_threads > 1 {
            core.routing()
                .peers
                .use_threads(Box::new(WritePool::start(options.0.driver.io_threads)?));
        }
        let mut driver = Self {
            core,
            is_cancelled: false,
            is_interrupted: false,
            signals_own_reads: false,
            options,
            io,
            ownership: IoOwnership::new(registration),
            batching: Batching::default(),
            alarm: Alarm::default(),
            events: Events::default(),
            task: None,
            is_signalled: false,
            keep_alive: None,
        };
        driver.apply_own_options();
        Ok(driver)
    }

    #[inline]
    pub(crate) fn routing(&mut self) -> &mut Routing {
        self.core.routing()
    }

    pub(crate) fn options(&self) -> &Options {
        &self.options
    }

    /// Replaces the options. Queues follow at once, and existing endpoints keep those of their connections.
    pub(crate) fn set_options(&mut self, options: Options) {
        self.core.configure(&options.0.engine);
        self.options = options;
        self.apply_own_options();
    }

    /// What a transport needs to open an endpoint for this socket.
    pub(crate) fn setup(&self) -> Arc<Setup> {
        let (poller, settings) = (Arc::clone(&self.io.poller), &self.options.0);
        Arc::new(Setup {
            poller,
            lender: Arc::clone(&self.core.peers().context.lender),
            config: settings.transports.clone(),
            engine: settings.engine.clone(),
            role: self.core.peers().context.role,
        })
    }

    /// Accepts peers at a bound listener, whose `endpoint` has no wildcards left.
    pub(crate) fn listen(
        &mut self,
        endpoint: Endpoint,
        listener: Box<dyn Listener>,
    ) -> Result<(), Error> {
        self.hand_over();
        Ok(self.core.listen(endpoint, listener)?)
    }

    /// Receives the datagrams of a bound `link`, whose `endpoint` has no wildcards left.
    pub(crate) fn receive_at(
        &mut self,
        endpoint: Endpoint,
        link: Box<dyn Link>,
    ) -> Result<(), Error> {
        self.hand_over();
        let address = endpoint.to_string();
        Ok(self.core.connect(endpoint, Outgoing::Group(link, address))?)
    }

    /// Dials an endpoint or joins a group, unless the socket does so already.
    pub(crate) fn connect(&mut self, endpoint: &Endpoint) -> Result<(), Error> {
        check_connect(&self.options.0, endpoint, self.core.peers().context.role)?;
        if self.core.is_connected_to(endpoint) {
            return Ok(());
        }
        self.hand_over();
        let outgoing = transport::outgoing(endpoint, &self.setup(), &self.core.peers().context);
        let connected = outgoing.and_then(|outgoing| self.core.connect(endpoint.clone(), outgoing));
        connected.map_err(|cause| Error::unavailable(endpoint.clone(), cause))
    }

    /// Begins to close if that has not begun, and returns the outcome once there is one.
    pub(crate) fn close(&mut self) -> Option<Closed> {
        if !self.core.is_closing() {
            self.stop_gathering();
            self.ownership.may_lease = false;
            self.hand_over();
        }
        self.core.close()
    }

    /// Ends the caller's waits, and those of a closed socket's direct connections.
    pub(crate) fn cancel(&mut self) {
        self.is_cancelled = true;
        self.core.cancel();
    }

    pub(crate) fn add_monitor(&mut self) -> EventReceiver<Event> {
        self.events.add_monitor()
    }

    /// Starts a queue that drops no event, for the socket's owner.
    pub(crate) fn keep_events(&mut self) -> flume::Receiver<Event> {
        self.events.keep_all()
    }

    /// Has what is new written at once or with its burst. Returns whether that is left to the timer. The first
    /// message after the thread `has_paused` belongs to no burst.
    #[inline]
    pub(crate) fn write_soon(&mut self, has_paused: bool) -> bool {
        self.batching.write_soon(!has_paused && self.options.0.driver.batching, self.core.routing())
    }

    /// Writes what has gathered, and stops the flush timer. Returns whether that was running.
    pub(crate) fn stop_gathering(&mut self) -> bool {
        self.batching.stop(self.core.routing())
    }

    /// Makes sure that `writer` admits a message of `len` bytes, and as many more as there is room for. Returns
    /// how many messages that may be.
    pub(crate) fn refill_stage(&mut self, writer: &mut Writer, len: usize) -> usize {
        if writer.remaining() < len {
            self.batching.renew_stage(writer, self.core.routing());
        }
        let credit = self.routing().credit();
        writer.allow(credit.bytes.max(len));
        credit.messages.max(1)
    }

    /// The caller is about to wait for the descriptors itself.
    pub(crate) fn begin_wait(&mut self) {
        self.ownership.begin_wait(&mut self.core.routing().peers);
    }

    /// Like [`Self::begin_wait`], for a caller that spins. Returns when it is to come back at the latest.
    pub(crate) fn begin_spin(&mut self) -> Option<Instant> {
        self.ownership.begin_spin();
        self.core.context().timers.deadline(Timer::Group)
    }

    /// The caller's wait is over, and it is going back to the program.
    #[inline]
    pub(crate) fn end_wait(&mut self) {
        self.ownership.end_wait(&mut self.core.routing().peers);
    }

    /// Like [`Self::end_wait`], for a caller that is unlikely to use this socket soon.
    pub(crate) fn end_idle_wait(&mut self) {
        self.ownership.is_waiting = false;
        self.hand_over();
    }

    /// The caller has taken a batch of so many bytes from the inboxes.
    #[inline]
    pub(crate) fn on_batch_taken(&mut self, bytes: usize) {
        self.ownership.on_batch_taken(bytes, self.core.peers());
    }

    /// A task is about to wait, while the background thread does its I/O.
    pub(crate) fn park(&mut self, waker: &Waker) {
        self.task = Some(waker.clone());
        self.hand_over();
    }

    /// Whether the caller may keep the I/O for a while after a call.
    #[cfg(feature = "tokio")]
    pub(crate) fn may_lease(&self) -> bool {
        self.ownership.may_lease
    }

    /// A task is about to wait for its runtime's reactor. It keeps the I/O for a lease. After that the background
    /// thread takes over, since the task may have been cancelled or its runtime may be blocked.
    #[cfg(feature = "tokio")]
    pub(crate) fn park_on_reactor(&mut self, waker: &Waker) {
        self.task = Some(waker.clone());
        self.ownership.lease(self.core.peers());
    }

    /// Lowers the readiness descriptor, because the program is using the socket and will see what has changed.
    #[inline]
    pub(crate) fn clear_readiness(&mut self) {
        if mem::take(&mut self.is_signalled)
            && let Some(flag) = self.io.readiness.get()
        {
            flag.lower();
        }
    }

    /// Does the I/O that is ready, without waiting. `ready` is scratch space.
    pub(crate) fn poll_io(&mut self, ready: &mut Vec<(u64, Interest)>) {
        self.routing().peers.stop_spinning();
        // Waiting on a poller that exists does not fail.
        let _ = self.io.poller.wait(ready, Some(Duration::ZERO));
        self.dispatch(ready);
    }

    /// Acts on what the poller has reported, and on the timers that are due.
    #[inline]
    pub(crate) fn dispatch(&mut self, ready: &[(u64, Interest)]) {
        if ready.iter().any(|&(token, _)| token == WAKE) {
            self.io.wake.lower();
        }
        self.core.context().reporter.unread_events = self.events.unread();
        let for_core =
            ready.iter().filter_map(|&(token, ready)| Some((Token::from_number(token)?, ready)));
        self.core.handle_ready(for_core);
        self.run_timers();
    }

    fn apply_own_options(&mut self) {
        self.events.is_quiet = self.options.0.driver.is_quiet;
        self.core.context().reporter.wants_notices = self.options.0.driver.observer.is_some();
    }

    fn hand_over(&mut self) {
        self.ownership.hand_over(&mut self.core.routing().peers);
    }

    /// The program waits for the readiness descriptor from now on, so all waiting is the background thread's.
    fn use_readiness(&mut self) {
        if mem::take(&mut self.ownership.may_lease) {
            self.signal_readiness();
        }
        self.hand_over();
    }

    fn signal_readiness(&mut self) {
        if let Some(flag) = self.io.readiness.get()
            && !mem::replace(&mut self.is_signalled, true)
        {
            flag.raise();
        }
    }

    /// Ends the owner's wait, in whichever way it waits. A task's waker is returned, to be called without the lock.
    fn wake_owner(&mut self) -> Option<Waker> {
        if self.ownership.is_waiting {
            self.io.wake.raise();
        }
        self.signal_readiness();
        self.task.take()
    }

    /// The system's timer has fired. Returns whether that may concern the owner.
    fn serve_timers(&mut self) -> bool {
        self.alarm.on_fired();
        self.ownership.is_spinning &= self.ownership.is_waiting;
        self.core.context().reporter.unread_events = self.events.unread();
        self.run_timers()
    }

    /// The background thread has found a descriptor ready. Returns whether it has done the I/O.
    fn serve_io(&mut self, ready: &mut Vec<(u64, Interest)>) -> bool {
        let is_ours = self.ownership.on_background_visit(self.core.context().now);
        if is_ours {
            self.poll_io(ready);
            self.hand_over();
        }
        is_ours
    }

    /// Returns whether any timer had work for the socket itself.
    #[inline]
    fn run_timers(&mut self) -> bool {
        let now = self.core.context().now;
        let is_flush_due = self.batching.deadline.is_some_and(|deadline| deadline <= now);
        if is_flush_due {
            self.batching.on_deadline(self.core.routing());
        }
        let now = self.core.context().now;
        let was_core_due = self.core.handle_timeout(now);
        if self.ownership.deadline.is_some_and(|deadline| deadline <= now) {
            self.hand_over();
        }
        is_flush_due || was_core_due
    }

    /// Passes on the core's outputs, and sets the timer. It runs before each unlock, and leaves `tasks` for after it.
    #[inline]
    fn finish_step(&mut self, tasks: &mut Vec<Task>) {
        while let Some(output) = self.core.poll_output() {
            self.pass_on(output, tasks);
        }
        let peers = self.core.peers();
        let (now, has_batches) = (peers.context.now, peers.context.inboxes.has_ready());
        publish(&self.io.has_batches, has_batches);
        publish(&self.io.is_connected, peers.connections() > 0);
        if has_batches && self.signals_own_reads {
            self.signal_readiness();
        }
        if let Some(next) = self.next_deadline() {
            self.alarm.update(&self.io.timer, next, now);
        }
    }

    #[cold]
    fn pass_on(&mut self, output: Output, tasks: &mut Vec<Task>) {
        match output {
            Output::Event(event) => self.events.send(*event, &self.io.wake),
            Output::Notice(notice) => {
                if let Some(observer) = &self.options.0.driver.observer {
                    observer.0(&notice.0, &notice.1);
                }
            }
            Output::Task(task) => tasks.push(task),
            Output::Closed => self.events.close_monitors(),
        }
    }

    #[inline]
    fn next_deadline(&self) -> Option<Instant> {
        let timers = &self.core.peers().context.timers;
        let of_core = match timers.deadline(Timer::Group).filter(|_| self.ownership.is_spinning) {
            Some(group) => {
                earlier(timers.earliest_besides(Timer::Group), Some(group + STANDING_BY))
            }
            None => self.core.poll_timeout(),
        };
        earlier(of_core, earlier(self.batching.deadline, self.ownership.deadline))
    }
}

#[inline]
fn earlier(first: Option<Instant>, second: Option<Instant>) -> Option<Instant> {
    first.zip(second).map(|(first, second)| first.min(second)).or(first).or(second)
}

/// Stores a value that the caller reads for each message. A needless store would take it out of the caller's cache.
#[inline]
fn publish(flag: &AtomicBool, value: bool) {
    if flag.load(Ordering::Relaxed) != value {
        flag.store(value, Ordering::Relaxed);
    }
}
