//! The program's end of a queue.

use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use fanwire_core::notify::Listener;

use super::queue::{ReadSize, Taken};
use super::{Block, Delivery, Queue};

/// A reader takes as many messages at once as it gets through in this time. The time is short
/// because a quiet topic's message cannot pass those that have been taken.
const READ_TIME: Duration = Duration::from_millis(1);
/// A reader is behind once it would take this long to get through all waiting messages.
const BEHIND: Duration = Duration::from_millis(20);
/// The number of messages that a reader takes at once grows by at most this factor each time.
const GROWTH: usize = 8;

/// Takes deliveries from a queue, many at a time. It never waits; its owner does.
#[derive(Debug)]
pub struct Reader {
    queue: Arc<Queue>,
    /// The wait for more, while the queue is empty.
    listener: Option<Listener>,
    /// Other readers may read the queue beside this one or after it.
    is_shared: bool,
    block: Block,
    /// When the block was taken, and how many messages it had.
    taken: Option<(Instant, usize)>,
    /// How long the program took for each message of the last block.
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
        Self {
            queue,
            listener: None,
            is_shared: false,
            block: Block::default(),
            taken: None,
            pace: Duration::ZERO,
            read_size: ReadSize { messages: 1, behind_at: usize::MAX },
        }
    }

    /// Returns the next of the deliveries that the reader has already taken from the queue.
    #[inline(always)]
    pub fn next_taken(&mut self) -> Option<Delivery> {
        self.block.next_delivery()
    }

    /// Takes more deliveries from the queue, unless the reader has some left. Returns false once
    /// the queue is closed and empty. If this is pending, the `waker` is woken when there is more.
    pub fn poll_take(&mut self, waker: Option<&Waker>, now: Instant) -> Poll<bool> {
        if !self.block.is_empty() {
            return Poll::Ready(true);
        }
        self.block.clear();
        if let Some((taken, messages @ 1..)) = self.taken.take() {
            self.adapt(now.saturating_duration_since(taken), messages);
        }
        self.listener = None;
        let taken = self.queue.take(&mut self.block, self.read_size, waker.is_some());
        self.taken = Some((now, self.block.messages()));
        match taken {
            Taken::Entries => Poll::Ready(true),
            Taken::End => Poll::Ready(false),
            Taken::Nothing(listener) => {
                if let Some((listener, waker)) = listener.zip(waker) {
                    let listener = Pin::new(self.listener.insert(listener));
                    if listener.poll(&mut Context::from_waker(waker)).is_ready() {
                        waker.wake_by_ref();
                    }
                }
                Poll::Pending
            }
        }
    }

    /// Returns the next delivery, if one is waiting.
    pub fn try_next(&mut self, now: Instant) -> Option<Delivery> {
        let _ = self.poll_take(None, now);
        self.next_taken()
    }

    fn adapt(&mut self, elapsed: Duration, messages: usize) {
        let pace = elapsed / messages as u32;
        let within =
            |time: Duration, pace: Duration| (time.as_nanos() / pace.as_nanos().max(1)) as usize;
        let most = self.read_size.messages.max(messages * GROWTH);
        // The faster of the last two blocks counts, because one slow block may only mean that the
        // thread was not scheduled.
        let behind_at = within(BEHIND, mem::replace(&mut self.pace, pace).min(pace));
        self.read_size = ReadSize { messages: within(READ_TIME, pace).clamp(1, most), behind_at };
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        if self.is_shared {
            self.listener = None;
            self.queue.put_back(mem::take(&mut self.block));
        } else {
            self.queue.abandon();
        }
    }
}
