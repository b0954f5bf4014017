//! Reading a queue: by calls, as an iterator, or as a stream.

use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use fanwire_node_proto::delivery::{Delivery, Reader};
use fanwire_socket::Error;
use fanwire_socket::inner::TimeSlice;
use fanwire_sys::process::ProcessMark;
use futures_core::Stream;

use super::Waiter;

/// Messages and gaps, in order for each publisher and topic.
///
/// It is also an [`Iterator`]. Once its node is closed or its subscription withdrawn, it gives what it
/// still has and then ends, or fails with [`Error::Closed`].
#[derive(Debug)]
pub struct Receiver {
    /// This is empty only while the receiver is being dropped.
    reader: Option<Reader>,
    waiter: Waiter,
    slice: TimeSlice,
    incarnation: ProcessMark,
}

impl Receiver {
    pub(crate) fn new(reader: Reader, waiter: Waiter, incarnation: ProcessMark) -> Self {
        Self { reader: Some(reader), waiter, slice: TimeSlice::default(), incarnation }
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
            match self.next_taken() {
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

    #[inline(always)]
    fn next_taken(&mut self) -> Option<Delivery> {
        self.reader.as_mut()?.next_taken()
    }

    #[cold]
    fn refill(&mut self, timeout: Duration) -> Result<(), Error> {
        self.check_process()?;
        let reader = self.reader.as_mut().ok_or(Error::Closed)?;
        let start = Instant::now();
        let deadline = start.checked_add(timeout);
        let mut now = start;
        loop {
            let may_wait = deadline.is_none_or(|deadline| now < deadline);
            match reader.poll_take(may_wait.then(|| self.waiter.waker()), now) {
                Poll::Ready(true) => return Ok(()),
                Poll::Ready(false) => return Err(Error::Closed),
                Poll::Pending if may_wait => self.waiter.wait(start, deadline),
                Poll::Pending => return Err(Error::Timeout),
            }
            now = Instant::now();
        }
    }

    #[inline]
    pub(super) fn poll(&mut self, context: &Context<'_>) -> Poll<Result<Delivery, Error>> {
        if self.slice.is_over() {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        if let Some(delivery) = self.next_taken() {
            return Poll::Ready(Ok(delivery));
        }
        self.check_process()?;
        let reader = self.reader.as_mut().ok_or(Error::Closed)?;
        if reader.poll_take(Some(context.waker()), Instant::now()).is_pending() {
            self.slice.end();
            return Poll::Pending;
        }
        Poll::Ready(reader.next_taken().ok_or(Error::Closed))
    }

    fn check_process(&self) -> Result<(), Error> {
        crate::check_process(self.incarnation)
    }
}

impl Iterator for Receiver {
    type Item = Delivery;

    #[inline]
    fn next(&mut self) -> Option<Delivery> {
        self.recv().ok()
    }
}

/// A receiver as a stream. If the receiver itself were one, `next` could mean the iterator's or the stream's.
struct Deliveries(Receiver);

impl Stream for Deliveries {
    type Item = Delivery;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Delivery>> {
        self.get_mut().0.poll(context).map(Result::ok)
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        // In a forked child, the queue's lock may be held by a thread that the child does not have.
        if !self.incarnation.is_current() {
            mem::forget(self.reader.take());
        }
    }
}
