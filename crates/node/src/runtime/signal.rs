//! Waking a thread of the node that waits on descriptors.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Weak};
use std::task::Wake;

use fanwire_sys::poll::Flag;

/// A descriptor that is readable from [`Self::raise`] until [`Self::lower`].
#[derive(Debug)]
pub(super) struct Signal(Flag);

impl Signal {
    pub(super) fn new() -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self(Flag::new()?)))
    }

    pub(super) fn raise(&self) {
        self.0.raise();
    }

    pub(super) fn lower(&self) {
        self.0.lower();
    }

    /// Makes a channel whose sender raises this signal.
    pub(super) fn channel<T>(self: &Arc<Self>) -> (WakingSender<T>, Receiver<T>) {
        let (sender, receiver) = mpsc::channel();
        (WakingSender { sender, signal: Arc::downgrade(self) }, receiver)
    }
}

impl AsFd for Signal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.raise();
    }
}

/// Sends values to a thread, and wakes it. It does not keep the thread's descriptor open.
#[derive(Debug)]
pub(super) struct WakingSender<T> {
    sender: Sender<T>,
    signal: Weak<Signal>,
}

impl<T> WakingSender<T> {
    /// Returns false if the thread has ended.
    pub(super) fn send(&self, value: T) -> bool {
        let is_sent = self.sender.send(value).is_ok();
        if is_sent && let Some(signal) = self.signal.upgrade() {
            signal.raise();
        }
        is_sent
    }
}

impl<T> Clone for WakingSender<T> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), signal: self.signal.clone() }
    }
}
