//! Back-pressure for a publisher that may neither drop nor wait.
//!
//! In libzmq another thread empties the queue, so a quick burst of `ZMQ_SNDHWM` messages fills it, however much the
//! kernel could take. A program with `ZMQ_XPUB_NODROP` may rely on that `EAGAIN` to turn to its other sockets.
//! Our sends write for themselves, and would go on until the kernel's megabytes are full.

use std::time::{Duration, Instant};

/// A program that takes longer than this for a mark's worth of messages is not in a burst.
const QUICK: Duration = Duration::from_millis(20);

#[derive(Debug, Default)]
pub(super) struct Burst {
    messages: usize,
    began: Option<Instant>,
}

impl Burst {
    /// Counts a message. Returns false if it is to be refused, in which case the next one will not be.
    #[inline]
    pub(super) fn admits(&mut self, mark: usize) -> bool {
        let began = *self.began.get_or_insert_with(Instant::now);
        self.messages += 1;
        if self.messages <= mark {
            return true;
        }
        self.end();
        began.elapsed() >= QUICK
    }

    /// Notes that the program has asked whether it can send, and so must be able to if it is told so.
    pub(super) fn end(&mut self) {
        *self = Self::default();
    }
}
