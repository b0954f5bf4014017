//! Passing a socket's I/O between its caller and the background thread.
//!
//! A subscriber that has just received will probably be back in microseconds. It keeps the I/O for
//! a short lease, because waking a second thread for each packet would cost more than the packet.

use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::task::Waker;
use std::time::{Duration, Instant};

use fanwire_sys::poll::{Flag, Interest};
use fanwire_zmtp::SocketType;

use super::Timer;
use super::background::Registration;
use crate::Overflow;
use crate::engine::Engine;

/// TCP's buffers can wait this long for a reader.
const LEASE: Duration = Duration::from_millis(10);
/// A datagram socket drops what it cannot hold.
const MULTICAST_LEASE: Duration = Duration::from_millis(2);
/// A caller that takes so many bytes in such a time is soon through its queue.
const BRISK_BYTES: usize = 32 * 1024;
const BRISK_TIME: Duration = Duration::from_millis(2);

#[derive(Debug)]
pub(in crate::engine) struct Attendance {
    registration: Registration,
    /// The background thread will come when a descriptor is ready.
    watched: bool,
    /// The caller is inside a wait for the descriptors.
    waiting: bool,
    lease: Option<Instant>,
    task: Option<Waker>,
    /// What a foreign event loop waits for in place of a waker, and whether it is raised.
    bell: Option<(Flag, bool)>,
    pub(in crate::engine) has_datagrams: bool,
}

impl Attendance {
    pub(super) fn new(registration: Registration) -> Self {
        Self {
            registration,
            watched: true,
            waiting: false,
            lease: None,
            task: None,
            bell: None,
            has_datagrams: false,
        }
    }
}

impl Engine {
    /// The caller is about to wait for the descriptors itself.
    pub(crate) fn begin_wait(&mut self) {
        self.stop_polling();
        (self.attendance.waiting, self.timers.is_watched) = (true, false);
    }

    /// Like [`Self::begin_wait`], for a caller that also watches the rings of shared memory and the clock.
    /// Returns when it is to come back at the latest.
    pub(crate) fn begin_spin(&mut self) -> Option<Instant> {
        (self.attendance.waiting, self.timers.is_watched) = (true, true);
        self.timers.deadline(Timer::Multicast)
    }

    /// The caller's wait is over, and it is going back to the program.
    pub(crate) fn end_wait(&mut self) {
        self.attendance.waiting = false;
        // Only a socket that receives is likely to be back at once.
        let sends_only = match self.socket_type {
            SocketType::XPub => !self.timers.is_watched,
            kind => matches!(kind, SocketType::Pub | SocketType::Push),
        };
        if sends_only || self.closing.is_some() || self.attendance.bell.is_some() {
            return self.hand_over();
        }
        self.lease(if self.attendance.has_datagrams || self.publishes() {
            MULTICAST_LEASE
        } else {
            LEASE
        });
    }

    /// The caller has taken `bytes` that were queued. If the background thread kept refilling the queue
    /// of a reader that is only just slower than its peer, every byte would be out of the cache when read.
    pub(crate) fn catch_up(&mut self, bytes: usize) {
        let Attendance { has_datagrams, ref bell, .. } = self.attendance;
        if bytes >= BRISK_BYTES
            && !has_datagrams
            && bell.is_none()
            && self.peers.len() == 1
            && self.options.overflow.is_none_or(|policy| policy == Overflow::Block)
        {
            self.lease(BRISK_TIME);
        }
    }

    fn lease(&mut self, time: Duration) {
        let lease = self.attendance.lease.max(Some(self.now + time));
        self.attendance.lease = lease;
        let is_unwatched = !self.attendance.watched || self.sharing.is_polled;
        self.timers.set(Timer::Lease, lease.filter(|_| is_unwatched));
    }

    /// A task waits, and the background thread does its I/O.
    pub(crate) fn park(&mut self, waker: &Waker) {
        self.attendance.task = Some(waker.clone());
        self.hand_over();
    }

    /// Gives the I/O to the background thread, unless the caller is at it.
    pub(in crate::engine) fn hand_over(&mut self) {
        if !self.attendance.waiting {
            self.stop_polling();
            self.timers.is_watched = false;
        }
        let attendance = &mut self.attendance;
        attendance.lease = None;
        self.timers.set(Timer::Lease, None);
        if !attendance.waiting && !std::mem::replace(&mut attendance.watched, true) {
            attendance.registration.watch();
        }
    }

    /// Does the I/O that is ready, without waiting.
    pub(crate) fn turn(&mut self, ready: &mut Vec<(u64, Interest)>) {
        self.stop_polling();
        // Waiting on a set that exists does not fail.
        let _ = self.io.epoll.wait(ready, Some(Duration::ZERO));
        self.dispatch(ready);
    }

    /// Ends the caller's wait, or returns the task to wake.
    pub(super) fn rouse(&mut self) -> Option<Waker> {
        if self.attendance.waiting {
            self.io.wake.raise();
        }
        if let Some((bell, raised @ false)) = &mut self.attendance.bell {
            bell.raise();
            *raised = true;
        }
        self.attendance.task.take()
    }

    /// A descriptor that becomes readable whenever the background thread has done something here.
    pub(crate) fn bell(&mut self) -> io::Result<RawFd> {
        let (bell, _) = match &mut self.attendance.bell {
            Some(bell) => bell,
            none => none.insert((Flag::new().inspect(Flag::raise)?, true)),
        };
        let descriptor = bell.as_fd().as_raw_fd();
        self.hand_over();
        Ok(descriptor)
    }

    /// The program is looking at the socket, and will see whatever rang the bell.
    pub(crate) fn silence_bell(&mut self) {
        if let Some((bell, raised @ true)) = &mut self.attendance.bell {
            bell.lower();
            *raised = false;
        }
    }

    pub(super) fn serve_timers(&mut self) -> bool {
        self.timers.fired();
        self.timers.is_watched &= self.attendance.waiting;
        self.run_timers()
    }

    pub(super) fn serve_io(&mut self, ready: &mut Vec<(u64, Interest)>) -> bool {
        self.attendance.watched = false;
        match self.attendance.lease.filter(|&lease| lease > self.now) {
            _ if self.attendance.waiting => false,
            Some(lease) => {
                self.timers.set(Timer::Lease, Some(lease));
                false
            }
            None => {
                self.turn(ready);
                self.hand_over();
                true
            }
        }
    }
}
