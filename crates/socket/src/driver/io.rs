//! What a socket has outside its lock.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use fanwire_sys::poll::{Flag, Interest, PollSet, Timer};

/// The token of [`Io::wake`]. It is none of the core's.
pub(crate) const WAKE: u64 = u64::MAX;

/// The parts of a socket that any thread can use without the lock.
#[derive(Debug)]
pub(super) struct Io {
    /// Reports each of the socket's descriptors for as long as it is ready.
    pub(super) poller: Arc<PollSet>,
    /// Ends the caller's wait on the poller.
    pub(super) wake: Flag,
    /// Wakes the background thread at the socket's next deadline.
    pub(super) timer: Timer,
    /// What the program's own event loop waits for, once it has asked for that.
    pub(super) readiness: OnceLock<Flag>,
    /// Whether some inbox has a batch for the caller.
    pub(super) has_batches: AtomicBool,
    /// Whether some connection is through its handshake.
    pub(super) is_connected: AtomicBool,
}

impl Io {
    pub(super) fn new() -> io::Result<Self> {
        let (poller, wake) = (Arc::new(PollSet::new()?), Flag::new()?);
        poller.change(&wake, WAKE, Interest::NONE, Interest::READ)?;
        Ok(Self {
            poller,
            wake,
            timer: Timer::new()?,
            readiness: OnceLock::new(),
            has_batches: AtomicBool::new(false),
            is_connected: AtomicBool::new(false),
        })
    }
}
