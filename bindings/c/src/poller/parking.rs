//! Waiting for many sockets at a cost that follows those that are busy.
//!
//! A wait normally takes over each socket's I/O, which saves a wake-up and costs a microsecond a socket. A poller with
//! many sockets parks them instead. The background thread does their I/O, and a socket is checked again only if
//! that has raised its readiness descriptor, or the program has used it. Any thread may use a thread-safe socket, so
//! that gets a [`Watch`].

use std::ffi::{c_int, c_short};
use std::os::fd::{AsFd, AsRawFd};
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use fanwire_sys::poll::{Flag, Interest, PollSet};

use crate::errno::Outcome;
use crate::socket::{SocketCell, Wanted, Watch};

/// The token of the watches' flag, which is no socket's address.
const WATCHES: u64 = 0;

#[derive(Debug)]
pub(super) struct Parking {
    /// The readiness descriptors of the parked sockets, each under its socket's address.
    set: PollSet,
    /// Those that were raised at the last look, in order.
    raised: Vec<(u64, Interest)>,
    /// The flag that the watches raise.
    flag: Arc<Flag>,
}

/// What is known of a parked socket.
#[derive(Debug, Default)]
pub(super) struct Parked {
    /// Its [number of uses](SocketCell::uses) when it was found not ready.
    idle_at: Option<u64>,
    watch: Option<Arc<Watch>>,
    has_inproc: bool,
}

impl Parking {
    pub(super) fn new() -> Outcome<Self> {
        let (set, flag) = (PollSet::new()?, Arc::new(Flag::new()?));
        set.change(flag.as_fd(), WATCHES, Interest::NONE, Interest::READ)?;
        Ok(Self { set, raised: Vec::new(), flag })
    }

    /// It is readable while some parked socket may have changed.
    pub(super) fn descriptor(&self) -> c_int {
        self.set.as_fd().as_raw_fd()
    }

    pub(super) fn set_parked(&self, cell: &SocketCell, is_parked: bool) -> Outcome {
        let [old, new] = [!is_parked, is_parked].map(|read| Interest { read, write: false });
        cell.with(|socket| {
            Ok(self.set.change(socket.base.any.readiness()?, token(cell), old, new)?)
        })
    }

    /// Finds out which descriptors are raised.
    pub(super) fn look(&mut self) -> Outcome {
        self.set.wait(&mut self.raised, Some(Duration::ZERO))?;
        self.raised.sort_unstable_by_key(|&(token, _)| token);
        if let Some((WATCHES, _)) = self.raised.first() {
            self.flag.lower();
        }
        Ok(())
    }

    /// Returns the events for which a parked socket is ready. A caller that `will_not_wait` also sees what has just
    /// been sent on `inproc://`, as in libzmq.
    pub(super) fn check(
        &self,
        cell: &SocketCell,
        parked: &mut Parked,
        events: c_short,
        will_not_wait: bool,
    ) -> Outcome<c_short> {
        let is_raised = self.raised.binary_search_by_key(&token(cell), |&(token, _)| token).is_ok();
        let is_idle = match &parked.watch {
            Some(watch) => !watch.is_ready(),
            None => parked.idle_at.is_some() && parked.idle_at == cell.uses(),
        };
        if is_idle && !is_raised && !(will_not_wait && parked.has_inproc) {
            return Ok(0);
        }
        parked.idle_at = None;
        parked.watch = parked.watch.take().or_else(|| cell.watch(events, &self.flag));
        let ready = cell.with(|socket| {
            parked.has_inproc = socket.base.has_inproc;
            socket.base.flush_inproc();
            socket.base.any.poll_io()?;
            let ready = Wanted::Events(events).check(socket);
            if let Some(watch) = &parked.watch {
                watch.set_ready(ready != Ok(0));
            }
            ready
        })?;
        parked.idle_at = cell.uses().filter(|_| ready == 0);
        Ok(ready)
    }
}

fn token(cell: &SocketCell) -> u64 {
    ptr::from_ref(cell).addr() as u64
}
