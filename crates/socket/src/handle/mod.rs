//! The caller's side of a socket: the fast paths that take no lock, and the ways to wait.

mod lanes;
mod moderation;
mod sender;
mod spinning;
pub(crate) mod thread;
mod time_slice;

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use fanwire_sys::fork::keep_from_children;
use fanwire_sys::poll::{Interest, wait_interruptibly};
use fanwire_zmtp::SocketType;

use crate::engine::{Engine, Locked, Shared};
use crate::transport::Listener;
use crate::{Closed, Endpoint, Error, Options};
pub(crate) use lanes::Lanes;
pub use moderation::Moderation;
pub(crate) use sender::{LARGE, Sender};
use spinning::Spinner;
pub use time_slice::TimeSlice;

/// The owner's hold on an engine. Waiting takes `&mut self`, so there is one waiter at most.
#[derive(Debug)]
pub(crate) struct Handle {
    pub(crate) shared: Arc<Shared>,
    pub(crate) ready: Vec<(u64, Interest)>,
    pub(crate) spin: Duration,
    /// A signal's handler ends a wait, with an error.
    pub(crate) interruptible: bool,
    /// The thread's count of pauses when this socket last wrote.
    pauses: u64,
    slice: TimeSlice,
    moderation: Option<Moderation>,
    spinner: Spinner,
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
        options.check_for(socket_type)?;
        let spin = options.spin;
        let moderation = (options.batching && spin.is_zero()).then(Moderation::default);
        Ok(Self {
            shared: Shared::new(socket_type, options)?,
            ready: Vec::new(),
            spin,
            interruptible: false,
            pauses: 0,
            slice: TimeSlice::default(),
            moderation,
            spinner: Spinner::new(),
        })
    }

    pub(crate) fn lock(&self) -> Result<Locked<'_>, Error> {
        self.shared.lock()
    }

    pub(crate) fn connect(&self, endpoint: &Endpoint) -> Result<(), Error> {
        let endpoint = crate::transport::locate(endpoint);
        self.lock()?.connect(&endpoint)
    }

    pub(crate) fn bind(&self, endpoint: &str) -> Result<Endpoint, Error> {
        let endpoint: Endpoint = endpoint.parse()?;
        if endpoint.is_multicast() {
            return self.connect(&endpoint).map(|()| endpoint);
        }
        // Looking up a name can take seconds, so the lock is not held for it.
        let options = self.lock()?.options().clone();
        options.check_covers(&endpoint)?;
        if options.failover {
            // Any subscriber that came there would be taken for a proxy.
            return Err(endpoint.error("with failover, connect to each proxy instead").into());
        }
        let (listener, bound) = Listener::bind(&endpoint, &options)
            .map_err(|cause| Error::unavailable(endpoint, cause))?;
        keep_from_children(&listener)?;
        self.lock()?.listen(listener, bound.clone()).map(|()| bound)
    }

    /// Changes the engine, and has what that leaves to be written go out now or with its burst.
    pub(crate) fn submit(
        &mut self,
        change: impl FnOnce(&mut Engine) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut engine = self.shared.lock()?;
        change(&mut engine)?;
        thread::wrote();
        let pauses = thread::pauses();
        if engine.write_soon(std::mem::replace(&mut self.pauses, pauses) != pauses) {
            thread::remember(&self.shared);
        }
        Ok(())
    }

    /// Has what is in the stage go out now or with its burst. The first message after a pause goes at once,
    /// whatever the time.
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

    /// Drives the engine on this thread until `attempt` yields something, or `timeout` passes.
    /// With a timeout of zero it still does the I/O that is ready.
    pub(crate) fn block<T>(
        &mut self,
        timeout: Option<Duration>,
        mut attempt: impl FnMut(&mut Engine) -> Option<T>,
    ) -> Result<T, Error> {
        let mut engine = self.shared.lock()?;
        engine.silence_bell();
        if let Some(value) = attempt(&mut engine) {
            return Ok(value);
        }
        let mut deadline = Deadline::after(timeout);
        let spin_end = Deadline(engine.intake().0.checked_add(self.spin));
        while !engine.cancelled {
            if std::mem::take(&mut engine.interrupted) {
                deadline = Deadline::after(Some(Duration::ZERO));
            }
            let (now, received, datagrams) = engine.intake();
            let doze = self
                .moderation
                .as_mut()
                .is_some_and(|moderation| moderation.should_doze(now, received, datagrams));
            let spins = spin_end.0.is_none_or(|end| now < end) && !self.spin.is_zero();
            let due = match spins {
                true => self.spinner.begin(&mut engine),
                false => {
                    engine.begin_wait();
                    None
                }
            };
            drop(engine);
            if timeout != Some(Duration::ZERO) {
                thread::pause();
            }
            let waited;
            (waited, engine) = if spins {
                let end = [due, spin_end.0, deadline.0].into_iter().flatten().min();
                let (waited, now) =
                    self.spinner.spin(self.shared.epoll(), &mut self.ready, now, end);
                (waited.map_err(Error::from), self.shared.lock_at(Some(now))?)
            } else {
                (self.wait(doze, deadline), self.shared.lock()?)
            };
            engine.dispatch(&self.ready);
            let outcome = match attempt(&mut engine) {
                Some(value) => Ok(value),
                None if waited.is_err() || deadline.has_passed() => waited.and(Err(Error::Timeout)),
                None => continue,
            };
            engine.end_wait();
            return outcome;
        }
        engine.end_wait();
        Err(io::Error::from(io::ErrorKind::ConnectionAborted).into())
    }

    fn wait(&mut self, doze: bool, deadline: Deadline) -> Result<(), Error> {
        let (epoll, ready) = (self.shared.epoll(), &mut self.ready);
        if doze && !deadline.has_passed() && Moderation::doze(epoll, ready, moderation::DOZE)? {
            return Ok(());
        }
        if self.interruptible && !deadline.has_passed() {
            ready.clear();
            wait_interruptibly(epoll, deadline.remaining())?;
            return Ok(epoll.wait(ready, Some(Duration::ZERO))?);
        }
        Ok(epoll.wait(ready, deadline.remaining())?)
    }

    /// Ends a wait on the descriptor that the caller has made itself, and does the I/O if it was `active`.
    pub(crate) fn finish_wait(&mut self, active: bool) -> Result<Locked<'_>, Error> {
        let mut engine = self.shared.lock()?;
        if active {
            engine.turn(&mut self.ready);
        }
        engine.end_wait();
        Ok(engine)
    }

    /// Waits as a task until `attempt` yields something. Dropping the future undoes nothing,
    /// because nothing has been taken yet.
    pub(crate) async fn until<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Engine) -> Option<T>,
    ) -> Result<T, Error> {
        poll_fn(|context| {
            let mut engine = self.shared.lock()?;
            if let Some(value) = attempt(&mut engine) {
                return Poll::Ready(Ok(value));
            }
            engine.turn(&mut self.ready);
            if let Some(value) = attempt(&mut engine) {
                engine.end_wait();
                return Poll::Ready(Ok(value));
            }
            engine.park(context.waker());
            drop(engine);
            self.slice.end();
            thread::pause();
            Poll::Pending
        })
        .await
    }

    /// Lets the executor's other tasks run, if this one has had its share of time.
    #[inline]
    pub(crate) async fn cooperate(&mut self) {
        poll_fn(|context| {
            if !self.slice.is_over() {
                return Poll::Ready(());
            }
            context.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
    }

    pub(crate) fn close(&mut self) -> Result<Closed, Error> {
        // A waker can bring this call onto the background thread, whose timers then stand still.
        // Each timeout runs them here instead.
        loop {
            match self.block(Some(Duration::from_millis(10)), Engine::close) {
                Err(Error::Timeout) => {}
                outcome => return outcome,
            }
        }
    }

    /// If this is cancelled, closing goes on in the background.
    pub(crate) async fn close_async(&mut self) -> Result<Closed, Error> {
        self.until(Engine::close).await
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.shared.is_forked() {
            // Its descriptors are the parent's too: closing them properly would close the parent's.
            return std::mem::forget(Arc::clone(&self.shared));
        }
        if self.lock().is_ok_and(|engine| !engine.is_closing())
            && let Ok(closed) = self.close()
            && closed.unsent > 0
        {
            tracing::warn!("a socket was dropped with {} messages unsent", closed.unsent);
        }
    }
}
