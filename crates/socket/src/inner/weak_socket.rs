//! What another thread can do to a socket that it does not own.

use std::sync::{Arc, Weak};

use super::AnySocket;
use crate::driver::Shared;
use crate::{Monitor, Stats};

/// A hold on a socket for other threads. It does not keep the socket alive.
#[derive(Debug, Clone)]
pub struct WeakSocket(Weak<Shared>);

impl From<Monitor> for WeakSocket {
    fn from(monitor: Monitor) -> Self {
        Self(monitor.socket)
    }
}

impl WeakSocket {
    /// A hold on `socket`.
    pub fn of(socket: &AnySocket) -> Self {
        Self(Arc::downgrade(&socket.handle.shared))
    }

    /// Makes the socket's present wait time out, or else its next one.
    pub fn interrupt(&self) {
        self.visit(|driver| driver.is_interrupted = true);
    }

    /// Makes the socket's waits fail with `ConnectionAborted`, now and from now on.
    pub fn cancel(&self) {
        self.visit(|driver| driver.cancel());
    }

    /// Does the socket's I/O that is ready, and dials its `inproc://` endpoints without delay.
    pub fn nudge(&self) {
        self.visit(|driver| {
            driver.stop_gathering();
            driver.core.hurry_direct();
            driver.poll_io(&mut Vec::new());
        });
    }

    /// Passes on to the socket's `inproc://` peers all that it has accepted for them, as far as they have room.
    pub fn push_to_direct(&self) {
        if let Some(socket) = self.0.upgrade() {
            socket
                .visit(|driver| driver.stop_gathering() | driver.routing().peers.write_to_direct());
        }
    }

    /// The socket's counters, for as long as it exists.
    pub fn stats(&self) -> Option<Stats> {
        self.0.upgrade()?.stats()
    }

    /// Whether anything is left of the socket.
    pub fn exists(&self) -> bool {
        self.0.strong_count() > 0
    }

    /// Whether the socket exists, and is not one from before a fork.
    pub fn is_ours(&self) -> bool {
        self.0.upgrade().is_some_and(|socket| !socket.is_forked())
    }

    /// Whether the socket has been closed, and is still delivering.
    pub fn is_lingering(&self) -> bool {
        self.0
            .upgrade()
            .is_some_and(|socket| socket.lock().is_ok_and(|driver| driver.core.is_lingering()))
    }

    fn visit(&self, work: impl FnOnce(&mut crate::driver::Driver)) {
        if let Some(socket) = self.0.upgrade() {
            socket.visit(|driver| {
                work(driver);
                true
            });
        }
    }
}
