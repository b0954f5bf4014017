//! An engine behind its lock, as the caller and the background thread share it.

use std::io;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Instant;

use fanwire_sys::poll::{Epoll, Flag, Interest, Timer};
use fanwire_sys::process::Incarnation;
use fanwire_zmtp::SocketType;

use super::background::{Registration, Served};
use super::{Attendance, Token};
use crate::engine::Engine;
use crate::engine::run::io::Io;
use crate::{Error, Options};

#[derive(Debug)]
pub(crate) struct Shared {
    engine: Mutex<Engine>,
    io: Arc<Io>,
    incarnation: Incarnation,
}

impl Shared {
    pub(crate) fn new(socket_type: SocketType, options: Options) -> io::Result<Arc<Self>> {
        let io = Arc::new(Io {
            epoll: Epoll::new()?,
            wake: Flag::new()?,
            timer: Timer::new()?,
            news: false.into(),
            open: 0.into(),
        });
        io.epoll.change(&io.wake, Token::Wake.into(), Interest::NONE, Interest::READ)?;
        let registration = Registration::new(Arc::clone(&io))?;
        Ok(Arc::new_cyclic(|me: &Weak<Self>| {
            registration.serve(me.clone());
            let engine = Engine::new(
                socket_type,
                options,
                Arc::clone(&io),
                me.clone(),
                Attendance::new(registration),
            );
            Self { engine: Mutex::new(engine), io, incarnation: Incarnation::current() }
        }))
    }

    /// Whether this is not the process that made the socket.
    #[inline]
    pub(crate) fn is_forked(&self) -> bool {
        !self.incarnation.is_current()
    }

    #[inline]
    pub(crate) fn has_news(&self) -> bool {
        self.io.news.load(Ordering::Relaxed)
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.io.open.load(Ordering::Relaxed) > 0
    }

    pub(crate) fn epoll(&self) -> &Epoll {
        &self.io.epoll
    }

    /// For the socket's owner.
    pub(crate) fn lock(&self) -> Result<Locked<'_>, Error> {
        let mut engine = self.lock_at(None)?;
        engine.now = Instant::now();
        Ok(engine)
    }

    /// Without reading the clock, which is a good part of a spinning caller's latency. The engine's time
    /// moves on to `now` at most.
    #[inline]
    pub(crate) fn lock_at(&self, now: Option<Instant>) -> Result<Locked<'_>, Error> {
        if self.is_forked() {
            return Err(Error::Forked);
        }
        let mut engine =
            self.engine.lock().map_err(|_| io::Error::other("the socket was broken by a panic"))?;
        engine.now = now.map_or(engine.now, |now| now.max(engine.now));
        Ok(Locked(engine))
    }

    /// For anyone else. If `work` returns true, it may have brought what the owner is waiting for.
    pub(crate) fn visit(&self, work: impl FnOnce(&mut Engine) -> bool) {
        let Ok(mut engine) = self.lock() else { return };
        let waker = if work(&mut engine) { engine.rouse() } else { None };
        drop(engine);
        // An executor may poll the task at once, on this thread.
        waker.into_iter().for_each(|waker| waker.wake());
    }
}

impl Served for Shared {
    fn serve_timers(&self) {
        self.visit(Engine::serve_timers);
    }

    fn serve_io(&self, ready: &mut Vec<(u64, Interest)>) {
        self.visit(|engine| engine.serve_io(ready));
    }
}

/// The engine, locked. Unlocking finishes what the last step has left: removals and the timer.
#[derive(Debug)]
pub(crate) struct Locked<'a>(MutexGuard<'a, Engine>);

impl Deref for Locked<'_> {
    type Target = Engine;

    fn deref(&self) -> &Engine {
        &self.0
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut Engine {
        &mut self.0
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        let engine = &mut *self.0;
        engine.reap();
        engine.timers.arm(&engine.io.timer, engine.now);
    }
}
