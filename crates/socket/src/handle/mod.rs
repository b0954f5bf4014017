//! The caller's side of a socket: the fast paths that take no lock, and the ways to wait.

mod coalescing;
mod inline_future;
mod receiver;
mod sender;
mod spinning;
pub(crate) mod thread;
mod time_slice;

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use fanwire_engine::Role;
use fanwire_sys::poll::{Interest, wait_interruptibly};
#[cfg(feature = "tokio")]
use fanwire_sys::reactor::{Reactor, Step};
use fanwire_zmtp::SocketType;

use crate::driver::{Driver, Locked, Shared};
use crate::options::checks::{check_bind, check_role};
use crate::transport;
use crate::{Closed, Endpoint, Error, Options};
pub use coalescing::WakeCoalescing;
pub(crate) use receiver::Receiver;
pub use sender::Buffers;
pub(crate) use sender::{LARGE, Sender, check_size};
pub(crate) use spinning::Spinner;
pub use time_slice::TimeSlice;

/// The program's side of one socket. Waiting takes `&mut self`, so there is one waiter at most.
#[derive(Debug)]
pub(crate) struct Handle {
    pub(crate) shared: Arc<Shared>,
    pub(crate) ready: Vec<(u64, Interest)>,
    pub(crate) spin: Duration,
    /// Whether a wait fails when a signal's handler runs.
    pub(crate) interruptible: bool,
    /// How often the thread had waited when this socket last wrote. If it has waited since, no burst is going on.
    pauses: u64,
    slice: TimeSlice,
    coalescing: Option<WakeCoalescing>,
    spinner: Spinner,
    #[cfg(feature = "tokio")]
    reactor: Reactor,
}

/// The end of a wait, if it has one.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Deadline(Option<Instant>);

impl Deadline {
    pub(crate) fn after(timeout: Option<Duration>) -> Self {
        Self(timeout.and_then(|timeout| Instant::now().checked_add(timeout)))
    }

    pub(crate) fn remaining(self) -> Option<Duration> {
        self.0.map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    pub(crate) fn has_passed(self) -> bool {
        self.remaining() == Some(Duration::ZERO)
    }
}

impl Handle {
    pub(crate) fn new(socket_type: SocketType, options: Options) -> Result<Self, Error> {
        check_role(&options.0, Role::of(socket_type))?;
        let (spin, interruptible) = (options.0.driver.spin, options.0.driver.is_for_c);
        let coalescing =
            (options.0.driver.batching && spin.is_zero()).then(WakeCoalescing::default);
        Ok(Self {
            shared: Shared::new(socket_type, options)?,
            ready: Vec::new(),
            spin,
            interruptible,
            pauses: 0,
            slice: TimeSlice::default(),
            coalescing,
            spinner: Spinner::new(),
            #[cfg(feature = "tokio")]
            reactor: Reactor::default(),
        })
    }

    pub(crate) fn lock(&self) -> Result<Locked<'_>, Error> {
        self.shared.lock()
    }

    pub(crate) fn connect(&self, endpoint: &Endpoint) -> Result<(), Error> {
        let endpoint = transport::locate(endpoint);
        self.lock()?.connect(&endpoint)
    }

    pub(crate) fn bind(&self, endpoint: &str) -> Result<Endpoint, Error> {
        let endpoint: Endpoint = endpoint.parse()?;
        if endpoint.is_multicast() {
            return self.connect(&endpoint).map(|()| endpoint);
        }
        // Looking up a name can take seconds, so the lock is not held for it.
        let driver = self.lock()?;
        let setup = driver.setup();
        check_bind(&driver.options().0, &endpoint, setup.role)?;
        drop(driver);
        if endpoint.target().is_udp() {
            let (link, bound) = transport::udp::bind(&transport::locate(&endpoint), &setup)
                .map_err(|cause| Error::unavailable(endpoint, cause))?;
            return self.lock()?.receive_at(bound.clone(), link).map(|()| bound);
        }
        let (listener, bound) = transport::bind(&endpoint, &setup)
            .map_err(|cause| Error::unavailable(endpoint, cause))?;
        self.lock()?.listen(bound.clone(), listener).map(|()| bound)
    }

    /// Runs `change` under the lock. What that has queued is written at once, or left to the flush timer in a burst.
    pub(crate) fn submit<T>(
        &mut self,
        change: impl FnOnce(&mut Driver) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut driver = self.shared.lock()?;
        let outcome = change(&mut driver)?;
        thread::wrote();
        let pauses = thread::pauses();
        if driver.write_soon(std::mem::replace(&mut self.pauses, pauses) != pauses) {
            thread::remember(&self.shared);
        }
        Ok(outcome)
    }

    /// Writes the staged messages at once, or leaves them to the flush timer in a burst. If the thread has waited since
    /// its last write, they go at once, and the clock is not read first.
    #[cold]
    pub(crate) fn submit_staged(&mut self) -> Result<(), Error> {
        let pauses = thread::pauses();
        if std::mem::replace(&mut self.pauses, pauses) == pauses {
            return self.submit(|_| Ok(()));
        }
        if self.shared.lock_at(None)?.write_soon(true) {
            thread::remember(&self.shared);
        }
        thread::wrote();
        Ok(())
    }

    /// Does the socket's I/O on this thread until `attempt` yields something, or `timeout` passes.
    /// With a timeout of zero it still does the I/O that is ready.
    pub(crate) fn block<T>(
        &mut self,
        timeout: Option<Duration>,
        mut attempt: impl FnMut(&mut Driver) -> Option<T>,
    ) -> Result<T, Error> {
        let mut driver = self.shared.lock()?;
        driver.clear_readiness();
        if let Some(value) = attempt(&mut driver) {
            return Ok(value);
        }
        let mut deadline = Deadline::after(timeout);
        let spin_end = Deadline(driver.core.context().now.checked_add(self.spin));
        while !driver.is_cancelled {
            if std::mem::take(&mut driver.is_interrupted) {
                deadline = Deadline::after(Some(Duration::ZERO));
            }
            let peers = driver.core.peers();
            let (now, received, datagrams) =
                (peers.context.now, peers.context.inboxes.received_bytes(), peers.drops_unread());
            let pauses = self
                .coalescing
                .as_mut()
                .is_some_and(|coalescing| coalescing.should_pause(now, received, datagrams));
            let spins = spin_end.0.is_none_or(|end| now < end) && !self.spin.is_zero();
            let due = match spins {
                true => self.spinner.begin(&mut driver),
                false => {
                    driver.begin_wait();
                    None
                }
            };
            drop(driver);
            if timeout != Some(Duration::ZERO) {
                thread::pause();
            }
            let waited;
            (waited, driver) = if spins {
                let end = [due, spin_end.0, deadline.0].into_iter().flatten().min();
                let (waited, now) =
                    self.spinner.spin(self.shared.poller(), &mut self.ready, now, end);
                (waited.map_err(Error::from), self.shared.lock_at(Some(now))?)
            } else {
                (self.wait(pauses, deadline), self.shared.lock()?)
            };
            driver.dispatch(&self.ready);
            let outcome = match attempt(&mut driver) {
                Some(value) => Ok(value),
                None if waited.is_err() || deadline.has_passed() => waited.and(Err(Error::Timeout)),
                None => continue,
            };
            driver.end_wait();
            return outcome;
        }
        driver.end_wait();
        Err(io::Error::from(io::ErrorKind::ConnectionAborted).into())
    }

    fn wait(&mut self, pauses: bool, deadline: Deadline) -> Result<(), Error> {
        let (poller, ready) = (self.shared.poller(), &mut self.ready);
        if pauses
            && !deadline.has_passed()
            && WakeCoalescing::pause(poller, ready, coalescing::PAUSE)?
        {
            return Ok(());
        }
        if self.interruptible && !deadline.has_passed() {
            ready.clear();
            wait_interruptibly(&**poller, deadline.remaining())?;
            return Ok(poller.wait(ready, Some(Duration::ZERO))?);
        }
        Ok(poller.wait(ready, deadline.remaining())?)
    }

    /// Ends a wait in which the caller has polled the socket's descriptor itself. If the descriptor was `active`, this
    /// does the I/O that is ready.
    pub(crate) fn finish_wait(&mut self, active: bool) -> Result<Locked<'_>, Error> {
        let mut driver = self.shared.lock()?;
        if active {
            driver.poll_io(&mut self.ready);
        }
        driver.end_wait();
        Ok(driver)
    }

    /// Waits as a task until `attempt` yields something. Dropping the future undoes nothing,
    /// because nothing has been taken yet.
    pub(crate) async fn until<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Driver) -> Option<T>,
    ) -> Result<T, Error> {
        poll_fn(|context| self.poll_until(context, &mut attempt)).await
    }

    /// Polls [`Self::until`] once.
    fn poll_until<T>(
        &mut self,
        context: &mut Context<'_>,
        mut attempt: impl FnMut(&mut Driver) -> Option<T>,
    ) -> Poll<Result<T, Error>> {
        let mut driver = self.shared.lock()?;
        if let Some(value) = attempt(&mut driver) {
            #[cfg(feature = "tokio")]
            self.reactor.on_served();
            return Poll::Ready(Ok(value));
        }
        #[cfg(feature = "tokio")]
        if driver.may_lease() {
            let step = || {
                driver.poll_io(&mut self.ready);
                let waiting = if self.ready.is_empty() { Step::Idle } else { Step::Busy };
                attempt(&mut driver).map_or(waiting, Step::Done)
            };
            match self.reactor.poll(self.shared.poller(), context, step) {
                Some(Poll::Ready(value)) => {
                    driver.end_wait();
                    return Poll::Ready(Ok(value));
                }
                Some(Poll::Pending) => {
                    match self.reactor.is_driven() {
                        true => driver.park_on_reactor(context.waker()),
                        false => driver.park(context.waker()),
                    }
                    return pause_task(driver, &mut self.slice);
                }
                None => {}
            }
        }
        driver.poll_io(&mut self.ready);
        if let Some(value) = attempt(&mut driver) {
            driver.end_wait();
            return Poll::Ready(Ok(value));
        }
        driver.park(context.waker());
        pause_task(driver, &mut self.slice)
    }

    /// Lets the executor's other tasks run, if this one has had its share of time.
    #[inline]
    pub(crate) async fn cooperate(&mut self) {
        poll_fn(|context| self.poll_slice(context)).await
    }

    /// Polls [`Self::cooperate`] once. It is never pending twice in a row.
    #[inline(always)]
    fn poll_slice(&mut self, context: &Context<'_>) -> Poll<()> {
        if self.is_slice_over() {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    /// Counts a task's call, and returns whether the task is to yield first.
    #[inline]
    pub(crate) fn is_slice_over(&mut self) -> bool {
        self.slice.is_over()
    }

    pub(crate) fn close(&mut self) -> Result<Closed, Error> {
        // A waker can bring this call onto the background thread, whose timers then stand still.
        // Each timeout runs them here instead.
        loop {
            match self.block(Some(Duration::from_millis(10)), Driver::close) {
                Err(Error::Timeout) => {}
                outcome => return outcome,
            }
        }
    }

    /// Closes the socket as a task. If the future is dropped, closing goes on in the background.
    pub(crate) async fn close_async(&mut self) -> Result<Closed, Error> {
        self.until(Driver::close).await
    }
}

/// Unlocks the socket of a task that is about to wait, and flushes the thread's sockets.
fn pause_task<T>(driver: Locked<'_>, slice: &mut TimeSlice) -> Poll<T> {
    drop(driver);
    slice.end();
    thread::pause();
    Poll::Pending
}

/// Lets the executor's other tasks run once.
pub(crate) async fn yield_now() {
    let mut has_yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.shared.is_forked() {
            // Its descriptors are the parent's too: closing them properly would close the parent's.
            #[cfg(feature = "tokio")]
            std::mem::forget(std::mem::take(&mut self.reactor));
            return std::mem::forget(Arc::clone(&self.shared));
        }
        if self.lock().is_ok_and(|driver| !driver.core.is_closing())
            && let Ok(closed) = self.close()
            && !closed.is_complete()
        {
            tracing::warn!(
                "a socket was dropped with {} messages unsent and {} bytes unconfirmed",
                closed.unsent,
                closed.unconfirmed_bytes
            );
        }
    }
}
