//! A pair of fences of which one is free and the other a system call, `membarrier(2)`.

use std::sync::atomic::{self, AtomicBool, Ordering};
use std::thread;

use rustix::thread::{MembarrierCommand, membarrier};

use crate::process::{PerProcess, spawn_service};

#[derive(Debug, Default)]
struct Registration {
    has_begun: AtomicBool,
    is_done: AtomicBool,
}

static REGISTRATION: PerProcess<Registration> = PerProcess::new();

/// Whether [`heavy`] may be called. Registering takes milliseconds, so the first call only starts that.
pub(super) fn is_available() -> bool {
    let Registration { has_begun, is_done } = REGISTRATION.get();
    if !has_begun.swap(true, Ordering::Relaxed) {
        // Without the thread, or where the call is forbidden, ordinary fences remain.
        let _ = spawn_service("fanwire-setup", || {
            let outcome = membarrier(MembarrierCommand::RegisterPrivateExpedited)
                .and_then(|()| membarrier(MembarrierCommand::PrivateExpedited));
            is_done.store(outcome.is_ok(), Ordering::Release);
        });
    }
    is_done.load(Ordering::Acquire)
}

/// Acts as a full fence towards a thread that calls [`heavy`].
#[inline]
pub(super) fn light() {
    atomic::compiler_fence(Ordering::SeqCst);
}

/// Has every running thread of this process pass a full fence.
pub(super) fn heavy() {
    if membarrier(MembarrierCommand::PrivateExpedited).is_err() {
        // The kernel is short of memory, or the program has forbidden the call since it was registered. Later stages
        // use ordinary fences. This time a sleep stands in, since any store becomes visible within 1 ms.
        REGISTRATION.get().is_done.store(false, Ordering::Release);
        atomic::fence(Ordering::SeqCst);
        thread::sleep(std::time::Duration::from_millis(1));
    }
}
