//! Reading a queue: by calls, as an iterator, or as a stream.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use fanwire_socket::Error;
use fanwire_sys::process::Incarnation;
use futures_core::Stream;

use super::{Delivery, Entry, Queue};

/// A task that never has to wait still yields this often, so that other tasks get to run.
pub(crate) const YIELD_EVERY: u32 = 4096;

/// Messages and gaps, in order for each publisher and topic.
///
/// It is also an [`Iterator`]. Once its node is closed or its subscription withdrawn, it gives what it
/// still has and then ends, or fails with [`Error::Closed`].
#[derive(Debug)]
pub struct Receiver {
    queue: Arc<Queue>,
    number: u64,
    /// The run that is being read, without the queue's lock.
    current: Option<Entry>,
    /// Others may read the queue after it.
    shared: bool,
    polls: u32,
    incarnation: Incarnation,
}

impl Receiver {
    pub(crate) fn new(queue: Arc<Queue>, shared: bool, incarnation: Incarnation) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        Self {
            queue,
            number: COUNT.fetch_add(1, Ordering::Relaxed),
            current: None,
            shared,
            polls: 0,
            incarnation,
        }
    }

    /// Waits for the next message or gap.
    #[inline(always)]
    pub fn recv(&mut self) -> Result<Delivery, Error> {
        self.recv_timeout(Duration::MAX)
    }

    /// Like [`Self::recv`], but fails with [`Error::Timeout`] once `timeout` has passed.
    #[inline(always)]
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Delivery, Error> {
        loop {
            match Entry::take(&mut self.current) {
                Some(delivery) => return Ok(delivery),
                None => self.refill(timeout)?,
            }
        }
    }

    /// The next message or gap, if one is waiting.
    #[inline]
    pub fn try_recv(&mut self) -> Result<Option<Delivery>, Error> {
        match self.recv_timeout(Duration::ZERO) {
            Err(Error::Timeout) => Ok(None),
            result => result.map(Some),
        }
    }

    /// Like [`Self::recv`], on any executor. Cancel-safe.
    pub async fn recv_async(&mut self) -> Result<Delivery, Error> {
        poll_fn(|context| self.poll(context)).await
    }

    /// The same deliveries, as an async stream for any executor.
    pub fn into_stream(self) -> impl Stream<Item = Delivery> + Send + Unpin {
        Deliveries(self)
    }

    #[cold]
    fn refill(&mut self, timeout: Duration) -> Result<(), Error> {
        self.check_process()?;
        self.current = Some(self.queue.pop(Instant::now().checked_add(timeout))?);
        Ok(())
    }

    pub(super) fn poll(&mut self, context: &Context<'_>) -> Poll<Result<Delivery, Error>> {
        self.polls = (self.polls + 1) % YIELD_EVERY;
        if self.polls == 0 {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        if self.current.is_none() {
            self.check_process()?;
            self.current = ready!(self.queue.poll(self.number, context.waker()));
        }
        Poll::Ready(Entry::take(&mut self.current).ok_or(Error::Closed))
    }

    fn check_process(&self) -> Result<(), Error> {
        if self.incarnation.is_current() { Ok(()) } else { Err(Error::Forked) }
    }
}

impl Iterator for Receiver {
    type Item = Delivery;

    #[inline]
    fn next(&mut self) -> Option<Delivery> {
        self.recv().ok()
    }
}

/// Were the receiver itself a stream, its `next` would be ambiguous.
struct Deliveries(Receiver);

impl Stream for Deliveries {
    type Item = Delivery;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Delivery>> {
        self.get_mut().0.poll(context).map(Result::ok)
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        match self.current.take() {
            _ if !self.incarnation.is_current() => {}
            _ if !self.shared => self.queue.abandon(),
            rest => {
                self.queue.withdraw(self.number);
                rest.into_iter().for_each(|rest| self.queue.put_back(rest));
            }
        }
    }
}
