//! The program's buffers while they are in a send queue, and the thread that frees them.

use std::sync::atomic::{self, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fanwire_sys::process::{self, PerProcess, ProcessMark};

use super::UserBuffer;
use crate::lock;

/// The longest wait for one `free`. A slower one may be waiting for the very thread that waits for it.
const FREE_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_micros(200);

/// Counts the buffers that one context has queued. Each buffer holds a clone until it is freed.
#[derive(Debug, Clone)]
pub(crate) struct QueuedBuffers(Arc<ProcessMark>);

/// A buffer in a queue. The engine drops it with a lock held, and a program's `free` may use a
/// socket. So the last reference is passed to a thread that holds no lock.
struct Queued(Option<(Arc<UserBuffer>, QueuedBuffers)>);

impl QueuedBuffers {
    pub(crate) fn new() -> Self {
        Self(Arc::new(ProcessMark::current()))
    }

    pub(crate) fn share(&self, buffer: Arc<UserBuffer>) -> Bytes {
        Bytes::from_owner(Queued(Some((buffer, self.clone()))))
    }

    /// Waits until all buffers are freed. After `zmq_ctx_term`, a program may destroy what its `free` uses.
    pub(crate) fn wait_until_freed(&self) {
        let mut before = usize::MAX;
        let mut progressed = Instant::now();
        while let left @ 2.. = Arc::strong_count(&self.0)
            && self.0.is_current()
            && progressed.elapsed() < FREE_TIMEOUT
        {
            if left < before {
                before = left;
                progressed = Instant::now();
            }
            thread::sleep(POLL_INTERVAL);
        }
        // The count is read with no ordering, but the program must see what `free` has done.
        atomic::fence(Ordering::Acquire);
    }
}

impl AsRef<[u8]> for Queued {
    fn as_ref(&self) -> &[u8] {
        self.0.as_ref().map_or(&[], |(buffer, _)| buffer.bytes())
    }
}

impl Drop for Queued {
    fn drop(&mut self) {
        /// The fields drop in order, so the count falls only after the buffer is freed.
        type Release = (UserBuffer, QueuedBuffers);
        static RELEASER: PerProcess<Mutex<Option<mpsc::Sender<Release>>>> = PerProcess::new();
        let Some((buffer, count)) = self.0.take() else { return };
        let Some(buffer) = Arc::into_inner(buffer).filter(UserBuffer::needs_freeing) else {
            return;
        };
        let mut releaser = lock(RELEASER.get());
        if releaser.is_none() {
            let (sender, released) = mpsc::channel();
            *releaser =
                process::spawn_service("fanwire-free", move || released.into_iter().for_each(drop))
                    .ok()
                    .map(|()| sender);
        }
        match &*releaser {
            Some(sender) => drop(sender.send((buffer, count))),
            // A leak is better than a deadlock.
            None => std::mem::forget(buffer),
        }
    }
}
