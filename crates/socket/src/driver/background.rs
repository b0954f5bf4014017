//! The one thread of a process that drives every socket whose caller is away.

use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use fanwire_sys::poll::{Interest, PollSet};
use fanwire_sys::process::{self, PerProcess};
use fanwire_sys::scheduling::ThreadId;
use slab::Slab;

use super::io::Io;

/// The low bit of a token. The rest is the socket's key.
const TIMER: u64 = 1;

static RUNNING: PerProcess<Mutex<Option<Arc<Background>>>> = PerProcess::new();

/// A socket, as the thread sees it.
pub(super) trait Served: std::fmt::Debug + Send + Sync {
    fn serve_timers(&self);
    /// `ready` is scratch space.
    fn serve_io(&self, ready: &mut Vec<(u64, Interest)>);
}

#[derive(Debug)]
struct Background {
    /// Each socket's timer, and its poller for as long as that is handed over.
    poller: PollSet,
    sockets: Mutex<Slab<Option<Weak<dyn Served>>>>,
    thread: OnceLock<ThreadId>,
}

/// Returns the background thread, which is started if it does not run yet.
pub fn background_thread() -> io::Result<ThreadId> {
    Ok(*Background::get()?.thread.wait())
}

impl Background {
    /// Starts the thread on first use.
    fn get() -> io::Result<Arc<Self>> {
        let mut running = RUNNING.get().lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(background) = &*running {
            return Ok(Arc::clone(background));
        }
        let background = Arc::new(Self {
            poller: PollSet::new()?,
            sockets: Mutex::default(),
            thread: OnceLock::new(),
        });
        let runner = Arc::clone(&background);
        process::spawn_service("fanwire", move || runner.run())?;
        Ok(Arc::clone(running.insert(background)))
    }

    fn sockets(&self) -> MutexGuard<'_, Slab<Option<Weak<dyn Served>>>> {
        self.sockets.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run(&self) {
        self.thread.get_or_init(ThreadId::current);
        let (mut tokens, mut ready) = (Vec::new(), Vec::new());
        while self.poller.wait(&mut tokens, None).is_ok() {
            for &(token, _) in &tokens {
                let Some(socket) =
                    self.sockets().get((token >> 1) as usize).and_then(|it| it.as_ref()?.upgrade())
                else {
                    continue;
                };
                let serve = || match token & TIMER {
                    TIMER => socket.serve_timers(),
                    _ => socket.serve_io(&mut ready),
                };
                // A bug in one socket, or in a program's waker, must not stop all the others.
                let _ = panic::catch_unwind(AssertUnwindSafe(serve));
            }
        }
        tracing::error!("the background thread has stopped: its descriptor was closed");
    }
}

/// A socket's place with the background thread.
#[derive(Debug)]
pub(super) struct Registration {
    background: Arc<Background>,
    io: Arc<Io>,
    key: usize,
}

impl Registration {
    pub(super) fn new(io: Arc<Io>) -> io::Result<Self> {
        let background = Background::get()?;
        let key = background.sockets().insert(None);
        let this = Self { background, io, key };
        this.background.poller.add_edge(&this.io.timer, this.token() | TIMER)?;
        this.background.poller.add_edge(&this.io.poller, this.token())?;
        this.watch();
        Ok(this)
    }

    /// A function that tells the thread which socket this is, once that exists.
    pub(super) fn binder(&self) -> impl FnOnce(Weak<dyn Served>) + use<> {
        let (background, key) = (Arc::clone(&self.background), self.key);
        move |socket| background.sockets()[key] = Some(socket)
    }

    /// Has the thread visit once, as soon as one of the socket's descriptors is ready.
    pub(super) fn watch(&self) {
        // Changing an entry that exists needs no memory, and so does not fail.
        let _ = self.background.poller.arm_once(&self.io.poller, self.token());
    }

    fn token(&self) -> u64 {
        (self.key as u64) << 1
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // Closing alone would not remove them while a forked child has copies.
        let _ = self.background.poller.change(&self.io.timer, 0, Interest::READ, Interest::NONE);
        let _ = self.background.poller.change(&self.io.poller, 0, Interest::READ, Interest::NONE);
        self.background.sockets().remove(self.key);
    }
}
