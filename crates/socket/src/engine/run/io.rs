//! What a socket has outside its lock.

use std::sync::atomic::{AtomicBool, AtomicUsize};

use fanwire_sys::poll::{Epoll, Flag, Timer};

/// What can be used without the lock.
#[derive(Debug)]
pub(in crate::engine) struct Io {
    /// All of the socket's descriptors, level-triggered.
    pub(in crate::engine) epoll: Epoll,
    /// Ends the caller's wait.
    pub(in crate::engine) wake: Flag,
    /// Only the background thread waits for this.
    pub(super) timer: Timer,
    /// A peer that has no lane at the caller has something to deliver.
    pub(in crate::engine) news: AtomicBool,
    /// The connections that are through their handshake.
    pub(in crate::engine) open: AtomicUsize,
}
