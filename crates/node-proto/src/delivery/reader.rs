//! The program's end of a queue.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::queue::ReadSize;
use super::{Block, Delivery, Queue};

/// A reader takes as many messages at once as it gets through in this time. Those are out of the
/// queue's reach, so a quiet topic's message cannot pass them.
const READ_TIME: Duration = Duration::from_millis(1);
/// It is behind once it would take this long to get through all that waits.
const BEHIND: Duration = Duration::from_millis(20);
/// What it takes at once grows by at most this factor each time.
const GROWTH: usize = 8;

/// Takes deliveries from a queue, many at a time. It never waits; its owner does.
#[derive(Debug)]
pub struct Reader {
    queue: Arc<Queue>,
    number: u64,
    /// Others may read the queue beside it or after it.
    is_shared: bool,
    block: Block,
    /// When the block was taken, and how many messages it had.
    taken: Option<(Instant, usize)>,
    /// How long each message of the last block took.
    pace: Duration,
    read_size: ReadSize,
}

impl Reader {
    /// Makes a reader of a queue that other readers may use beside it or after it.
    pub(crate) fn shared(queue: Arc<Queue>) -> Self {
        let mut reader = Self::exclusive(queue);
        reader.is_shared = true;
        reader
    }

    /// Makes the only reader of a queue. Dropping it closes the queue.
    pub(crate) fn exclusive(queue: Arc<Queue>) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        Self {
            queue,
            number: COUNT.fetch_add(1, Ordering::Relaxed),
            is_shared: false,
            block: Block::default(),
            taken: None,
            pace: Duration::ZERO,
            read_size: ReadSize { messages: 1, behind_at: usize::MAX },
        }
    }

    /// The next of the deliveries that it has taken from the queue.
    #[inline(always)]
    pub fn next_taken(&mut self) -> Option<Delivery> {
        self.block.next_delivery()
    }

    /// Takes more from the queue, unless it has some left. Returns false once the queue is closed
    /// and empty. While this is pending, the `waker` is woken when there is more.
    pub fn poll_take(&mut self, waker: Option<&Waker>, now: Instant) -> Poll<bool> {
        if !self.block.is_empty() {
            return Poll::Ready(true);
        }
        self.block.clear();
        if let Some((taken, messages @ 1..)) = self.taken.take() {
            self.adapt(now.saturating_duration_since(taken), messages);
        }
        let outcome = self.queue.poll(&mut self.block, self.read_size, (self.number, waker));
        self.taken = Some((now, self.block.messages()));
        outcome
    }

    /// The next delivery, if one is waiting.
    pub fn try_next(&mut self, now: Instant) -> Option<Delivery> {
        let _ = self.poll_take(None, now);
        self.next_taken()
    }

    fn adapt(&mut self, elapsed: Duration, messages: usize) {
        let pace = elapsed / messages as u32;
        let within =
            |time: Duration, pace: Duration| (time.as_nanos() / pace.as_nanos().max(1)) as usize;
        let most = self.read_size.messages.max(messages * GROWTH);
        // One slow block may only mean that the thread was not run for a while.
        let behind_at = within(BEHIND, mem::replace(&mut self.pace, pace).min(pace));
        self.read_size = ReadSize { messages: within(READ_TIME, pace).clamp(1, most), behind_at };
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        if self.is_shared {
            self.queue.leave(self.number, mem::take(&mut self.block));
        } else {
            self.queue.abandon();
        }
    }
}
