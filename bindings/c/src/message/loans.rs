//! The program's memory while it is in a queue, and its way back.

use std::sync::atomic::{self, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fanwire_sys::process::{self, Incarnation, PerProcess};

use super::Foreign;
use crate::lock;

/// A `free` that takes longer may be waiting for the very thread that waits for it.
const PATIENCE: Duration = Duration::from_secs(5);
const LOOK: Duration = Duration::from_micros(200);

/// The buffers that one context has borrowed. Each holds a clone until it is freed.
#[derive(Debug, Clone)]
pub(crate) struct Loans(Arc<Incarnation>);

/// The engine drops these with its lock held, and a program's `free` may well use a socket. So
/// the last reference goes to a thread that holds no lock.
struct Queued(Option<(Arc<Foreign>, Loans)>);

impl Loans {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Incarnation::current()))
    }

    pub(crate) fn lend(&self, memory: Arc<Foreign>) -> Bytes {
        Bytes::from_owner(Queued(Some((memory, self.clone()))))
    }

    /// Waits until all are freed. After `zmq_ctx_term`, a program may destroy what its `free` uses.
    pub(crate) fn await_return(&self) {
        let (mut before, mut progressed) = (usize::MAX, Instant::now());
        while let left @ 2.. = Arc::strong_count(&self.0)
            && self.0.is_current()
            && progressed.elapsed() < PATIENCE
        {
            if left < before {
                (before, progressed) = (left, Instant::now());
            }
            thread::sleep(LOOK);
        }
        // The count is read with no ordering, and the program is to see what `free` has done.
        atomic::fence(Ordering::Acquire);
    }
}

impl AsRef<[u8]> for Queued {
    fn as_ref(&self) -> &[u8] {
        self.0.as_ref().map_or(&[], |(memory, _)| memory.bytes())
    }
}

impl Drop for Queued {
    fn drop(&mut self) {
        /// Its fields drop in order, so the loan ends after the memory is freed.
        type Return = (Foreign, Loans);
        static RELEASER: PerProcess<Mutex<Option<mpsc::Sender<Return>>>> = PerProcess::new();
        let Some((memory, loan)) = self.0.take() else { return };
        let Some(memory) = Arc::into_inner(memory).filter(Foreign::needs_freeing) else { return };
        let mut releaser = lock(RELEASER.get());
        if releaser.is_none() {
            let (sender, released) = mpsc::channel();
            *releaser =
                process::spawn_service("fanwire-free", move || released.into_iter().for_each(drop))
                    .ok()
                    .map(|()| sender);
        }
        match &*releaser {
            Some(sender) => drop(sender.send((memory, loan))),
            // A leak is better than a deadlock.
            None => std::mem::forget(memory),
        }
    }
}
