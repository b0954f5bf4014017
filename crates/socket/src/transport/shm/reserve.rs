//! A descriptor that a process keeps in reserve while it has connections on `shm://`.
//!
//! The kernel discards a file that is passed to a process with no free descriptor. A slot's file is needed only
//! until it is mapped, so one descriptor serves for all of them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use fanwire_sys::poll::Flag;
use fanwire_sys::process::PerProcess;

static RESERVE: PerProcess<Mutex<Weak<Reserve>>> = PerProcess::new();

#[derive(Debug)]
pub(super) struct Reserve(Mutex<Option<Flag>>);

impl Reserve {
    pub(super) fn of_process() -> Arc<Self> {
        let mut known = lock(RESERVE.get());
        known.upgrade().unwrap_or_else(|| {
            let reserve = Arc::new(Self(Mutex::new(Flag::new().ok())));
            *known = Arc::downgrade(&reserve);
            reserve
        })
    }

    /// Frees the descriptor for as long as `work` runs.
    pub(super) fn spend_on<T>(&self, work: impl FnOnce() -> T) -> T {
        let mut descriptor = lock(&self.0);
        *descriptor = None;
        let outcome = work();
        *descriptor = Flag::new().ok();
        outcome
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
