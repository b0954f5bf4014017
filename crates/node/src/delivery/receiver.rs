//! Reading a queue: by calls, as an iterator, or as a stream.

use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use fanwire_node_proto::catch_up::Entry;
use fanwire_node_proto::delivery::{Delivery, Reader};
use fanwire_socket::Error;
use fanwire_socket::inner::TimeSlice;
use fanwire_sys::process::ProcessMark;
use futures_core::Stream;

use super::{CatchingUp, Waiter, Worker};
use crate::Position;

/// A receiver that catches up may have many duplicates to drop. It goes on with that for this long after a timeout.
const OVERRUN: Duration = Duration::from_millis(50);

/// Messages and gaps, in order for each publisher and topic.
///
/// It is also an [`Iterator`]. Once its node is closed or its subscription withdrawn, it gives what it
/// still has and then ends, or fails with [`Error::Closed`].
#[derive(Debug)]
pub struct Receiver {
    input: Input,
    waiter: Waiter,
    slice: TimeSlice,
    incarnation: ProcessMark,
}

/// Where a receiver's deliveries come from.
#[derive(Debug)]
#[expect(
    clippy::large_enum_variant,
    reason = "a queue is read for each message, so it is not behind a pointer"
)]
pub(crate) enum Input {
    Queue(Reader),
    CatchingUp(Box<CatchingUp>),
    Worker(Worker),
    /// The receiver is being dropped.
    Gone,
}

impl Input {
    /// Is ready with true if there may be a further delivery, and with false once there will be none.
    #[inline]
    fn poll_take(&mut self, waker: Option<&Waker>, now: Instant) -> Poll<bool> {
        match self {
            Self::Queue(reader) => reader.poll_take(waker, now),
            Self::CatchingUp(catching_up) => catching_up.poll_take(waker, now),
            Self::Worker(worker) => worker.poll_take(waker, now),
            Self::Gone => Poll::Ready(false),
        }
    }
}

impl Receiver {
    pub(crate) fn new(input: Input, waiter: Waiter, incarnation: ProcessMark) -> Self {
        Self { input, waiter, slice: TimeSlice::default(), incarnation }
    }

    /// The place just after the last message or gap that this receiver has returned. Only one that
    /// [catches up](crate::Node::catch_up) has a position.
    ///
    /// It takes time in proportion to the number of topics, so do not ask for it after every message of a fast stream.
    pub fn position(&self) -> Option<Position> {
        let Input::CatchingUp(catching_up) = &self.input else { return None };
        Some(Position(Some(catching_up.position().stored())))
    }

    /// Tells a [worker group](crate::ReceiverOptions::worker_group) that the last message is finished, so that it goes to no
    /// other worker. The next receiving call does that too. A receiver that is in no group fails with [`Error::Config`].
    pub fn done(&mut self) -> Result<(), Error> {
        match &self.input {
            Input::Worker(worker) => worker.finish(),
            _ => Err(Error::Config(
                "only a receiver in a worker group has messages to finish".into(),
            )),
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
        let mut start = None;
        loop {
            match self.next_taken() {
                Some(delivery) => return Ok(delivery),
                None => self.refill(&mut start, timeout)?,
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

    /// Like [`Self::recv_timeout`] for a receiver that catches up, with its notes too.
    #[inline(always)]
    pub(crate) fn recv_entry(&mut self, timeout: Duration) -> Result<Entry, Error> {
        let mut start = None;
        loop {
            let Input::CatchingUp(catching_up) = &mut self.input else { return Err(Error::Closed) };
            match catching_up.next_entry() {
                Some(entry) => return Ok(entry),
                None => self.refill(&mut start, timeout)?,
            }
        }
    }

    /// Whether the receiver waits for nothing that a recorder may have.
    pub(crate) fn is_live(&self) -> bool {
        !matches!(&self.input, Input::CatchingUp(catching_up) if !catching_up.is_live())
    }

    pub(crate) fn is_recorded(&self) -> bool {
        matches!(&self.input, Input::CatchingUp(catching_up) if catching_up.is_recorded())
    }

    pub(crate) fn is_withholding(&self) -> bool {
        matches!(&self.input, Input::CatchingUp(catching_up) if catching_up.is_withholding())
    }

    #[inline(always)]
    fn next_taken(&mut self) -> Option<Delivery> {
        match &mut self.input {
            Input::Queue(reader) => reader.next_taken(),
            Input::CatchingUp(catching_up) => catching_up.next_delivery(),
            Input::Worker(worker) => worker.taken.take(),
            Input::Gone => None,
        }
    }

    /// Waits until there may be a further delivery. `start` is when the program's call first did so.
    #[cold]
    fn refill(&mut self, start: &mut Option<Instant>, timeout: Duration) -> Result<(), Error> {
        self.check_process()?;
        let mut now = Instant::now();
        let start = *start.get_or_insert(now);
        let deadline = start.checked_add(timeout);
        if deadline.is_some_and(|deadline| now.saturating_duration_since(deadline) > OVERRUN) {
            return Err(Error::Timeout);
        }
        // A worker comes here for each message, and mostly need not wait, so it first tries with no waker.
        if let Input::Worker(worker) = &mut self.input
            && let Poll::Ready(has_job) = worker.poll_take(None, now)
        {
            return if has_job { Ok(()) } else { Err(Error::Closed) };
        }
        loop {
            let may_wait = deadline.is_none_or(|deadline| now < deadline);
            match self.input.poll_take(may_wait.then(|| self.waiter.waker()), now) {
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
        loop {
            if let Some(delivery) = self.next_taken() {
                return Poll::Ready(Ok(delivery));
            }
            self.check_process()?;
            match self.input.poll_take(Some(context.waker()), Instant::now()) {
                Poll::Ready(true) => {}
                Poll::Ready(false) => return Poll::Ready(Err(Error::Closed)),
                Poll::Pending => {
                    self.slice.end();
                    return Poll::Pending;
                }
            }
        }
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
            mem::forget(mem::replace(&mut self.input, Input::Gone));
        }
    }
}
