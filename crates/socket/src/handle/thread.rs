//! The state that all sockets of one thread share. A thread that is about to wait first writes what its sockets have
//! left to their flush timers, since the answer that it waits for may depend on that.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, Weak};

use crate::driver::Shared;

thread_local! {
    static PAUSES: Cell<u64> = const { Cell::new(0) };
    static WRITES: Cell<u64> = const { Cell::new(0) };
    static GATHERING: RefCell<Vec<Weak<Shared>>> = const { RefCell::new(Vec::new()) };
}

/// How often this thread has waited.
pub(super) fn pauses() -> u64 {
    PAUSES.get()
}

/// A number that changes whenever this thread gives a socket something to write.
pub(super) fn writes() -> u64 {
    WRITES.get()
}

pub(super) fn wrote() {
    WRITES.set(WRITES.get() + 1);
}

/// Notes a socket in which this thread has left something for the timer.
pub(super) fn remember(socket: &Arc<Shared>) {
    // While the thread is ending there is no list, and the timer alone does the work.
    let _ = GATHERING.try_with(|sockets| {
        let mut sockets = sockets.borrow_mut();
        if !sockets.iter().any(|known| known.as_ptr() == Arc::as_ptr(socket)) {
            sockets.retain(|known| known.strong_count() > 0);
            sockets.push(Arc::downgrade(socket));
        }
    });
}

/// Flushes the thread's sockets, because the thread is about to wait. The caller must hold no socket's lock.
pub(crate) fn pause() {
    PAUSES.set(PAUSES.get() + 1);
    while let Ok(Some(socket)) = GATHERING.try_with(|sockets| sockets.borrow_mut().pop()) {
        if let Some(socket) = socket.upgrade() {
            socket.visit(|driver| driver.stop_gathering());
        }
    }
}
