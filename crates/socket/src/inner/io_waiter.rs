//! Waiting for a socket's I/O on a thread that does not have the socket, as a node's leader does.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwire_sys::poll::Interest;

use super::AnySocket;
use crate::Error;
use crate::driver::{Shared, WAKE};
use crate::handle::Spinner;

/// Does the I/O of a socket whose owner has [taken that over](AnySocket::begin_wait).
#[derive(Debug)]
pub struct IoWaiter {
    shared: Arc<Shared>,
    ready: Vec<(u64, Interest)>,
    spinner: Spinner,
}

/// Lets any thread act on a socket's [`IoWaiter`].
#[derive(Debug)]
pub struct IoControl(Arc<Shared>);

impl IoWaiter {
    /// A waiter for `socket`, and its control.
    pub fn of(socket: &AnySocket) -> (Self, IoControl) {
        let shared = Arc::clone(&socket.handle.shared);
        let control = IoControl(Arc::clone(&shared));
        (Self { shared, ready: Vec::new(), spinner: Spinner::new() }, control)
    }

    /// Sleeps until some I/O is ready, and does it. Returns whether the owner may now have messages or events.
    pub fn wait(&mut self, timeout: Option<Duration>) -> Result<bool, Error> {
        self.shared.lock_at(None)?.begin_wait();
        self.shared.poller().wait(&mut self.ready, timeout)?;
        self.dispatch(None)
    }

    /// Like [`Self::wait`], but it spins until `end` at most. Peers on this host then send no wake-ups until
    /// the next wait, or [`IoControl::stop_spinning`].
    pub fn spin(&mut self, now: Instant, end: Instant) -> Result<bool, Error> {
        let due = self.spinner.begin(&mut *self.shared.lock_at(Some(now))?);
        let end = due.map_or(end, |due| due.min(end));
        let (outcome, now) =
            self.spinner.spin(self.shared.poller(), &mut self.ready, now, Some(end));
        outcome?;
        self.dispatch(Some(now))
    }

    fn dispatch(&self, now: Option<Instant>) -> Result<bool, Error> {
        let mut driver = self.shared.lock_at(Some(now.unwrap_or_else(Instant::now)))?;
        driver.core.context().inboxes.note_poll();
        driver.dispatch(&self.ready);
        let has_batches = driver.core.context().inboxes.has_ready();
        Ok(has_batches || self.ready.iter().any(|&(token, _)| token == WAKE))
    }
}

impl IoControl {
    /// Ends the present or the next wait, unless another thread does the socket's I/O first.
    pub fn wake(&self) {
        self.0.wake();
    }

    /// Makes the socket's descriptor readable again whenever there is I/O to do.
    pub fn stop_spinning(&self) {
        if let Ok(mut driver) = self.0.lock_at(None)
            && !driver.core.is_closing()
        {
            driver.begin_wait();
        }
    }
}
