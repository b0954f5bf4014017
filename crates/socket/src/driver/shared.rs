//! A driver behind its lock, as the caller, the background thread and other threads share it.

use std::io;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, BorrowedFd};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use fanwire_core::auth;
use fanwire_core::key_follower::KeyFollower;
use fanwire_engine::Task;
use fanwire_sys::cancellation::Shield;
use fanwire_sys::lending::{Lender, Loan};
use fanwire_sys::poll::{Flag, Interest, PollSet};
use fanwire_sys::process::{ProcessMark, spawn_service};
use fanwire_zmtp::SocketType;

use super::Driver;
use super::background::{Registration, Served};
use super::io::Io;
use crate::{Error, Options, Stats, transport};

/// A key file is read this often.
const KEY_FILE_PERIOD: Duration = Duration::from_millis(200);

/// One socket, for all threads that have to do with it.
#[derive(Debug)]
pub(crate) struct Shared {
    driver: Mutex<Driver>,
    io: Arc<Io>,
    me: Weak<Self>,
    incarnation: ProcessMark,
    /// Whether its callers are a C program's threads, which must not be cancelled while they hold the lock.
    needs_shield: bool,
}

impl Shared {
    pub(crate) fn new(socket_type: SocketType, options: Options) -> io::Result<Arc<Self>> {
        let io = Arc::new(Io::new()?);
        let registration = Registration::new(Arc::clone(&io))?;
        let serve = registration.binder();
        let needs_shield = options.0.driver.is_for_c;
        let follower = options.0.followed_key().and_then(KeyFollower::new);
        let driver = Mutex::new(Driver::new(socket_type, options, Arc::clone(&io), registration)?);
        let incarnation = ProcessMark::current();
        let shared =
            Arc::new_cyclic(|me| Self { driver, io, me: me.clone(), incarnation, needs_shield });
        serve(shared.me.clone());
        if let Some(follower) = follower {
            let socket = shared.me.clone();
            spawn_service("fanwire-keys", move || Self::follow_keys(&socket, follower))?;
        }
        Ok(shared)
    }

    /// Takes up the changes of a key file, until the socket is gone. Reading can block, so this has a thread of its own.
    fn follow_keys(socket: &Weak<Self>, mut follower: KeyFollower) {
        while socket.strong_count() > 0 {
            if let Some((event, socket)) = follower.check().zip(socket.upgrade()) {
                socket.visit(|driver| {
                    driver.core.context().reporter.emit(event);
                    driver.core.on_keys_changed();
                    true
                });
            }
            std::thread::sleep(KEY_FILE_PERIOD);
        }
    }

    /// Whether this is not the process that made the socket.
    #[inline]
    pub(crate) fn is_forked(&self) -> bool {
        !self.incarnation.is_current()
    }

    /// Whether some inbox has a batch for the caller.
    #[inline]
    pub(crate) fn has_batches(&self) -> bool {
        self.io.has_batches.load(Ordering::Relaxed)
    }

    /// Whether some connection is through its handshake.
    #[inline]
    pub(crate) fn is_connected(&self) -> bool {
        self.io.is_connected.load(Ordering::Relaxed)
    }

    pub(crate) fn poller(&self) -> &Arc<PollSet> {
        &self.io.poller
    }

    /// Ends a wait on the poller.
    pub(crate) fn wake(&self) {
        self.io.wake.raise();
    }

    /// A descriptor that becomes readable whenever the background thread has done something for the socket, and
    /// stays so until the program next uses the socket.
    pub(crate) fn readiness(&self) -> Result<BorrowedFd<'_>, Error> {
        let mut driver = self.lock()?;
        let flag = match self.io.readiness.get() {
            Some(flag) => flag,
            None => {
                let flag = Flag::new()?;
                self.io.readiness.get_or_init(|| flag)
            }
        };
        driver.use_readiness();
        Ok(flag.as_fd())
    }

    /// Locks the socket for its owner.
    #[inline]
    pub(crate) fn lock(&self) -> Result<Locked<'_>, Error> {
        let mut driver = self.lock_at(None)?;
        driver.core.context().now = Instant::now();
        Ok(driver)
    }

    /// Locks the socket without reading the clock, which is a good part of a spinning caller's latency. The
    /// core's time moves on to `now` at most.
    #[inline]
    pub(crate) fn lock_at(&self, now: Option<Instant>) -> Result<Locked<'_>, Error> {
        if self.is_forked() {
            return Err(Error::Forked);
        }
        let broken = |_| io::Error::other("the socket was broken by a panic");
        let mut driver = self.driver.lock().map_err(broken)?;
        if let Some(now) = now {
            let time = &mut driver.core.context().now;
            *time = now.max(*time);
        }
        let _shield = self.needs_shield.then(Shield::raise);
        Ok(Locked { driver, after: AfterUnlock { shared: self, tasks: Vec::new(), _shield } })
    }

    /// Locks the socket for any other thread. If `work` returns true, it may have brought what the owner is
    /// waiting for, so the owner is woken.
    pub(crate) fn visit(&self, work: impl FnOnce(&mut Driver) -> bool) {
        let Ok(mut driver) = self.lock() else { return };
        let waker = if work(&mut driver) { driver.wake_owner() } else { None };
        drop(driver);
        // An executor may poll the task at once, on this thread.
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    /// The source of the socket's large buffers, for a caller that is about to take one.
    pub(crate) fn lender(&self) -> Result<Arc<Lender>, Error> {
        let mut driver = self.lock()?;
        driver.core.context().tidy_later();
        Ok(Arc::clone(&driver.core.context().lender))
    }

    /// Whether some peer reads large values in place.
    pub(crate) fn wants_slots(&self) -> bool {
        self.lock_at(None).is_ok_and(|driver| driver.core.peers().context.lender.wants_slots())
    }

    /// Lends the program a buffer for a message's part.
    pub(crate) fn loan(&self, len: usize) -> Result<Loan, Error> {
        let mut driver = self.lock_at(None)?;
        let limit = driver.options().0.engine.session.max_message_bytes;
        Error::check_limit("the loan's size in bytes", len, limit)?;
        driver.core.context().tidy_later();
        Ok(driver.core.context().lender.lend(len))
    }

    /// The socket's counters, for any other thread.
    pub(crate) fn stats(&self) -> Option<Stats> {
        let mut stats = None;
        // Counting first writes what has gathered, which can make room for a blocked send.
        self.visit(|driver| {
            stats = Some(driver.core.stats());
            true
        });
        stats
    }

    /// Runs one of the core's tasks on a thread of its own, and gives the core the result.
    #[cold]
    fn start(&self, task: Task) {
        let socket = self.me.clone();
        match task {
            Task::Resolve { endpoint, name, port } => {
                let finish = move |socket: &Self, found| {
                    socket.visit(|driver| {
                        driver.core.on_resolved(endpoint, found);
                        false
                    });
                };
                let work = move || {
                    let found = transport::resolve(&name, port);
                    if let Some(socket) = socket.upgrade() {
                        finish(&socket, found);
                    }
                };
                if let Err(error) = spawn_service("fanwire-resolve", work) {
                    finish(self, Err(error));
                }
            }
            Task::Authenticate { peer, applicant, authenticator } => {
                let finish = move |socket: &Self, verdict| {
                    socket.visit(|driver| {
                        driver.core.on_verdict(peer, verdict);
                        true
                    });
                };
                let work = move || {
                    let verdict =
                        panic::catch_unwind(AssertUnwindSafe(|| authenticator(&applicant)));
                    if let Some(socket) = socket.upgrade() {
                        finish(&socket, verdict.unwrap_or(Err(auth::BROKEN)));
                    }
                };
                if spawn_service("fanwire-admit", work).is_err() {
                    finish(self, Err(auth::TRY_LATER));
                }
            }
        }
    }
}

impl Served for Shared {
    fn serve_timers(&self) {
        self.visit(Driver::serve_timers);
    }

    fn serve_io(&self, ready: &mut Vec<(u64, Interest)>) {
        self.visit(|driver| driver.serve_io(ready));
    }
}

/// A socket's driver, locked. Unlocking finishes what the last step has left to do.
#[derive(Debug)]
pub(crate) struct Locked<'a> {
    driver: MutexGuard<'a, Driver>,
    /// Fields are dropped in order, so this acts once the lock is free.
    after: AfterUnlock<'a>,
}

/// The work that must not be done under the lock, which is starting threads.
#[derive(Debug)]
struct AfterUnlock<'a> {
    shared: &'a Shared,
    tasks: Vec<Task>,
    _shield: Option<Shield>,
}

impl Locked<'_> {
    /// A hold on the socket that does not keep it alive.
    pub(crate) fn downgrade(&self) -> Weak<Shared> {
        self.after.shared.me.clone()
    }
}

impl Deref for Locked<'_> {
    type Target = Driver;

    #[inline]
    fn deref(&self) -> &Driver {
        &self.driver
    }
}

impl DerefMut for Locked<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Driver {
        &mut self.driver
    }
}

impl Drop for Locked<'_> {
    #[inline]
    fn drop(&mut self) {
        self.driver.finish_step(&mut self.after.tasks);
        if self.driver.core.is_closing() {
            // A closing socket outlives its owner. Whoever holds the lock holds the socket too, so this is never
            // the last reference.
            let is_needed = !self.driver.core.has_ended();
            self.driver.keep_alive =
                self.after.shared.me.upgrade().filter(|_| is_needed).map(|it| it as _);
        }
    }
}

impl Drop for AfterUnlock<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.tasks.is_empty() {
            for task in self.tasks.drain(..) {
                self.shared.start(task);
            }
        }
    }
}
