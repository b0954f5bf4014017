//! Waiting for several sockets, and other descriptors, on one thread.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use fanwire_sys::poll::wait_readable;
use smallvec::SmallVec;

use crate::Error;
use crate::driver::Driver;
use crate::handle::{Deadline, Handle, Receiver, thread};

/// One thing for [`poll`] to wait for: a socket's `readable()` or `writable()`, or a descriptor.
#[derive(Debug)]
pub struct PollItem<'a>(Item<'a>);

#[derive(Debug)]
enum Item<'a> {
    /// A socket. With a receiver, the item is ready when the socket can receive, and without one when it can send.
    Socket(&'a mut Handle, Option<&'a mut Receiver>),
    Descriptor(BorrowedFd<'a>),
}

/// Which of the items given to [`poll`] are ready, by their index.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Ready(SmallVec<[usize; 8]>);

impl Ready {
    /// Whether the item at `index` is ready.
    pub fn contains(&self, index: usize) -> bool {
        self.0.contains(&index)
    }

    /// Whether the timeout passed with nothing ready.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The ready items' indices, in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.0.iter().copied()
    }
}

/// Waits until at least one item is ready, or `timeout` has passed, and does the sockets' I/O on
/// this thread meanwhile.
///
/// Each call is a system call, so drain a ready socket with `try_recv` before polling again.
pub fn poll(items: &mut [PollItem<'_>], timeout: Option<Duration>) -> Result<Ready, Error> {
    let deadline = Deadline::after(timeout);
    let spinning =
        Deadline::after(Some(items.iter().map(PollItem::spin).max().unwrap_or_default()));
    // A socket from before a fork fails here, before any other is left waiting.
    items.iter().try_for_each(PollItem::check)?;
    loop {
        let mut any = false;
        for item in items.iter_mut() {
            any |= item.begin()?;
        }
        if !any && timeout != Some(Duration::ZERO) {
            thread::pause();
        }
        let wait =
            if any || !spinning.has_passed() { Some(Duration::ZERO) } else { deadline.remaining() };
        let active = wait_readable(items.iter().map(PollItem::descriptor), wait)
            .map(SmallVec::<[bool; 16]>::from_iter);
        let mut ready = Ready::default();
        for (index, item) in items.iter_mut().enumerate() {
            if item.end(active.as_ref().is_ok_and(|active| active[index]))? {
                ready.0.push(index);
            }
        }
        active?;
        if !ready.is_empty() || deadline.has_passed() {
            return Ok(ready);
        }
    }
}

impl<'a> PollItem<'a> {
    /// Ready when the descriptor can be read, or has failed.
    pub fn fd(fd: &'a impl AsFd) -> Self {
        Self(Item::Descriptor(fd.as_fd()))
    }

    pub(crate) fn readable(handle: &'a mut Handle, receiver: &'a mut Receiver) -> Self {
        Self(Item::Socket(handle, Some(receiver)))
    }

    pub(crate) fn writable(handle: &'a mut Handle) -> Self {
        Self(Item::Socket(handle, None))
    }

    fn spin(&self) -> Duration {
        if let Item::Socket(handle, _) = &self.0 { handle.spin } else { Duration::ZERO }
    }

    fn check(&self) -> Result<(), Error> {
        if matches!(&self.0, Item::Socket(handle, _) if handle.shared.is_forked()) {
            Err(Error::Forked)
        } else {
            Ok(())
        }
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        match &self.0 {
            Item::Socket(handle, _) => handle.shared.poller().as_fd(),
            Item::Descriptor(fd) => *fd,
        }
    }

    /// Takes over a socket's I/O. Returns whether the item is ready already.
    fn begin(&mut self) -> Result<bool, Error> {
        let Item::Socket(handle, receiver) = &mut self.0 else { return Ok(false) };
        let mut driver = handle.lock()?;
        driver.begin_wait();
        Ok(is_ready(&mut driver, receiver))
    }

    /// Does a socket's I/O if it is `active`, and lets go of it. Returns whether the item is ready.
    fn end(&mut self, active: bool) -> Result<bool, Error> {
        let Item::Socket(handle, receiver) = &mut self.0 else { return Ok(active) };
        Ok(is_ready(&mut *handle.finish_wait(active)?, receiver))
    }
}

fn is_ready(driver: &mut Driver, receiver: &mut Option<&mut Receiver>) -> bool {
    match receiver {
        Some(receiver) => receiver.refill(driver),
        None => driver.core.make_room(None, WRITABLE_BYTES),
    }
}

/// The room that makes a socket writable, so that a send of a small message then succeeds.
const WRITABLE_BYTES: usize = 64 * 1024;
