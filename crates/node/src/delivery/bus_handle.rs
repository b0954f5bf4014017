//! How the program's requests, servers and workers reach their node's bus.

use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use fanwire_node_proto::bus::{Bus, WorkerId};
use fanwire_socket::Error;
use fanwire_sys::process::ProcessMark;

use super::Waiter;
use crate::Delivery;

/// What publishes the bus's letters.
pub(crate) trait Mailer: Send + Sync {
    /// Publishes what has been written. In a burst, that is left to the flush timer.
    fn send_mail(&self);

    /// Writes at once what has been left to the flush timer.
    fn hurry_mail(&self);
}

/// A node's bus. It does not keep the node open.
#[derive(Debug, Clone)]
pub(crate) struct BusHandle(Arc<Shared>);

/// Each request holds all of this, at the cost of one reference.
#[derive(Debug)]
struct Shared {
    bus: Arc<Bus>,
    mailer: Weak<dyn Mailer>,
    waiter: Waiter,
    incarnation: ProcessMark,
}

impl BusHandle {
    pub(crate) fn new(
        bus: Arc<Bus>,
        mailer: Weak<dyn Mailer>,
        waiter: Waiter,
        incarnation: ProcessMark,
    ) -> Self {
        Self(Arc::new(Shared { bus, mailer, waiter, incarnation }))
    }

    pub(crate) fn waiter(&self) -> Waiter {
        self.0.waiter.sibling()
    }

    /// Makes a call on the bus, and sends the letters that it has written. In a forked child, the bus's lock may be held by
    /// a thread that the child does not have, so this fails there.
    #[inline]
    pub(crate) fn call<T>(&self, call: impl FnOnce(&Bus) -> T) -> Result<T, Error> {
        let Shared { bus, mailer, incarnation, .. } = &*self.0;
        crate::check_process(*incarnation)?;
        let outcome = call(bus);
        if let Some(mailer) = bus.has_chunks().then(|| mailer.upgrade()).flatten() {
            mailer.send_mail();
        }
        Ok(outcome)
    }

    /// Tells the node that the calling thread is about to wait for an answer to its letters.
    pub(crate) fn hurry(&self) {
        if let Some(mailer) = self.0.mailer.upgrade() {
            mailer.hurry_mail();
        }
    }

    /// Repeats `poll` until it is ready, or fails with [`Error::Timeout`]. The thread reads the node's connections meanwhile.
    #[inline]
    pub(crate) fn wait<T>(
        &self,
        waiter: &mut Waiter,
        timeout: Duration,
        mut poll: impl FnMut(&Bus, Option<&Waker>, Instant) -> Poll<T>,
    ) -> Result<T, Error> {
        let start = Instant::now();
        if let Poll::Ready(outcome) = self.call(|bus| poll(bus, None, start))? {
            return Ok(outcome);
        }
        self.hurry();
        let (deadline, mut now) = (start.checked_add(timeout), start);
        loop {
            let may_wait = deadline.is_none_or(|deadline| now < deadline);
            match self.call(|bus| poll(bus, may_wait.then(|| waiter.waker()), now))? {
                Poll::Ready(outcome) => return Ok(outcome),
                Poll::Pending if may_wait => waiter.wait(start, deadline),
                Poll::Pending => return Err(Error::Timeout),
            }
            now = Instant::now();
        }
    }
}

/// A member of a worker group, as the source of a receiver.
#[derive(Debug)]
pub(crate) struct Worker {
    bus: BusHandle,
    id: WorkerId,
    /// The job that has just been taken from the bus.
    pub(super) taken: Option<Delivery>,
}

impl Worker {
    pub(crate) fn new(bus: BusHandle, id: WorkerId) -> Self {
        Self { bus, id, taken: None }
    }

    /// Finishes the last job. Is ready with true once the next has been taken, and with false if there will be none.
    #[inline]
    pub(super) fn poll_take(&mut self, waker: Option<&Waker>, now: Instant) -> Poll<bool> {
        let Ok(Poll::Ready(job)) = self.bus.call(|bus| bus.poll_job(self.id, waker, now)) else {
            self.bus.hurry();
            return Poll::Pending;
        };
        self.taken = job;
        Poll::Ready(self.taken.is_some())
    }

    pub(super) fn finish(&self) -> Result<(), Error> {
        self.bus.call(|bus| bus.finish_job(self.id, Instant::now()))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // This fails only in a forked child.
        if let Ok(lost @ 1..) = self.bus.call(|bus| bus.remove_worker(self.id, Instant::now())) {
            tracing::warn!(
                "a worker was dropped with {lost} unread messages, which are lost because their publishers have gone"
            );
        }
    }
}
