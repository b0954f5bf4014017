//! I/O ownership: whether the socket's caller or the background thread waits for its descriptors.
//!
//! A subscriber that has just received will probably be back in microseconds. It keeps the I/O for a short lease,
//! because waking a second thread for each packet would cost more than the packet.

use std::mem;
use std::time::{Duration, Instant};

use fanwire_core::Overflow;
use fanwire_engine::Peers;

use super::background::Registration;

/// TCP's buffers can wait this long for a reader.
const LEASE: Duration = Duration::from_millis(10);
/// A datagram socket drops what it cannot hold, so it cannot wait as long.
const SHORT_LEASE: Duration = Duration::from_millis(2);
/// A caller that takes a batch of at least this many bytes gets a lease of `BRISK_TIME`. A fast reader is back for the
/// next batch by then.
const BRISK_BYTES: usize = 32 * 1024;
const BRISK_TIME: Duration = Duration::from_millis(2);

#[derive(Debug)]
pub(super) struct IoOwnership {
    registration: Registration,
    /// Whether the background thread will come when a descriptor is ready.
    is_watched: bool,
    /// Whether the caller is inside a wait for the descriptors.
    pub(super) is_waiting: bool,
    /// Whether the caller spins, and so watches the clock for the groups' timer itself.
    pub(super) is_spinning: bool,
    /// Whether the caller may take a lease. One with an event loop of its own may not.
    pub(super) may_lease: bool,
    /// Until when the caller keeps the I/O.
    lease: Option<Instant>,
    /// When the background thread has to take the I/O back, if nothing else will bring it.
    pub(super) deadline: Option<Instant>,
}

impl IoOwnership {
    pub(super) fn new(registration: Registration) -> Self {
        Self {
            registration,
            is_watched: true,
            is_waiting: false,
            is_spinning: false,
            may_lease: true,
            lease: None,
            deadline: None,
        }
    }

    /// The caller is about to sleep until a descriptor is ready.
    pub(super) fn begin_wait(&mut self, peers: &mut Peers) {
        peers.stop_spinning();
        self.is_waiting = true;
        self.is_spinning = false;
    }

    /// The caller is about to watch the descriptors, shared memory and the clock without sleeping.
    pub(super) fn begin_spin(&mut self) {
        self.is_waiting = true;
        self.is_spinning = true;
    }

    /// The caller's wait is over, and it is going back to the program.
    #[inline]
    pub(super) fn end_wait(&mut self, peers: &mut Peers) {
        self.is_waiting = false;
        // Only a socket that mainly receives is likely to be back at once.
        let role = peers.context.role;
        if !self.may_lease || !role.receives || (role.publishes() && !self.is_spinning) {
            return self.hand_over(peers);
        }
        self.lease(peers);
    }

    /// The caller keeps the I/O for as long as its peers can wait for it.
    #[inline]
    pub(super) fn lease(&mut self, peers: &Peers) {
        let is_short = peers.drops_unread() || peers.context.role.publishes();
        self.take_lease(if is_short { SHORT_LEASE } else { LEASE }, peers);
    }

    /// The caller has taken a batch of `bytes` that was queued. If the background thread kept refilling the queue
    /// of a reader that is only just slower than its peer, every byte would be out of the cache when it is read.
    #[inline]
    pub(super) fn on_batch_taken(&mut self, bytes: usize, peers: &Peers) {
        if bytes >= BRISK_BYTES
            && self.may_lease
            && peers.has_one_peer()
            && !peers.drops_unread()
            && peers.context.queues.overflow.is_none_or(|policy| policy == Overflow::Block)
        {
            self.take_lease(BRISK_TIME, peers);
        }
    }

    /// Gives the I/O to the background thread, unless the caller is waiting for the descriptors itself.
    pub(super) fn hand_over(&mut self, peers: &mut Peers) {
        self.lease = None;
        self.deadline = None;
        if !self.is_waiting {
            peers.stop_spinning();
            self.is_spinning = false;
            if !mem::replace(&mut self.is_watched, true) {
                self.registration.watch();
            }
        }
    }

    /// The background thread has woken for a ready descriptor. Returns whether it is to do the I/O, which it is not
    /// while the caller waits or has a lease.
    pub(super) fn on_background_visit(&mut self, now: Instant) -> bool {
        self.is_watched = false;
        if self.is_waiting {
            return false;
        }
        self.deadline = self.lease.filter(|&lease| lease > now);
        self.deadline.is_none()
    }

    fn take_lease(&mut self, time: Duration, peers: &Peers) {
        self.lease = self.lease.max(Some(peers.context.now + time));
        self.deadline = self.lease.filter(|_| !self.is_watched || peers.is_spinning());
    }
}
