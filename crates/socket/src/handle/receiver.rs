//! Receiving: from batches that need no lock, one message from each peer in turn.

use std::collections::VecDeque;
use std::mem;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use fanwire_zmtp::frame;

use super::Handle;
use super::inline_future::{UNFINISHED, inline_future};
use fanwire_engine::ReceiveBatch;

use crate::driver::Driver;
use crate::{Error, Gap, Message, Received};

#[derive(Debug, Default)]
pub(crate) struct Receiver {
    current: ReceiveBatch,
    /// The other peers' batches, in the order of their turns. None is spent.
    others: VecDeque<ReceiveBatch>,
    /// Whether the current batch has had its turn.
    served: bool,
    /// Whether the program has unsubscribed since the batches were taken, so that they have to be filtered again.
    stale: bool,
    /// The size of the last message, which is the guess for the next one's.
    last_size: u8,
}

impl Receiver {
    /// Makes [`Self::take`] possible, waiting for up to `timeout`.
    #[inline(always)]
    pub(crate) fn fill(
        &mut self,
        handle: &mut Handle,
        timeout: Option<Duration>,
    ) -> Result<(), Error> {
        if self.is_ready(handle) { Ok(()) } else { self.fill_slowly(handle, timeout) }
    }

    #[cold]
    fn fill_slowly(&mut self, handle: &mut Handle, timeout: Option<Duration>) -> Result<(), Error> {
        handle.block(timeout, |driver| self.refill(driver).then_some(()))
    }

    /// Like [`Self::fill`] with no wait, but returns whether there is anything.
    #[inline(always)]
    pub(crate) fn try_fill(&mut self, handle: &mut Handle) -> Result<bool, Error> {
        match self.fill(handle, Some(Duration::ZERO)) {
            Err(Error::Timeout) => Ok(false),
            result => result.map(|()| true),
        }
    }

    /// Like [`Self::try_fill`], but it does no I/O, and takes only what the inboxes hold already.
    pub(crate) fn fill_from_queues(&mut self, handle: &Handle) -> Result<bool, Error> {
        Ok(self.is_ready(handle) || self.refill(&mut *handle.lock()?))
    }

    pub(crate) async fn fill_async(&mut self, handle: &mut Handle) -> Result<(), Error> {
        inline_future(|context| self.poll_fill(handle, context)).await
    }

    /// Waits as a task for the next message or gap, and takes it.
    #[inline(always)]
    pub(crate) fn recv_async<'a, T: From<Received<'a>>>(
        &'a mut self,
        handle: &mut Handle,
    ) -> impl Future<Output = Result<T, Error>> {
        let mut this = Some(self);
        inline_future(
            #[inline(always)]
            move |context| {
                ready!(this.as_mut().expect(UNFINISHED).poll_fill(handle, context))?;
                Poll::Ready(Ok(this.take().expect(UNFINISHED).take().into()))
            },
        )
    }

    #[inline(always)]
    fn poll_fill(
        &mut self,
        handle: &mut Handle,
        context: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        ready!(handle.poll_slice(context));
        if self.is_ready(handle) {
            Poll::Ready(Ok(()))
        } else {
            self.poll_fill_slowly(handle, context)
        }
    }

    #[cold]
    fn poll_fill_slowly(
        &mut self,
        handle: &mut Handle,
        context: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        handle.poll_until(context, |driver| self.refill(driver).then_some(()))
    }

    #[inline(always)]
    fn is_ready(&mut self, handle: &Handle) -> bool {
        if self.current.is_spent()
            || self.stale
            || handle.shared.has_batches()
            || handle.shared.is_forked()
        {
            return false;
        }
        if !self.others.is_empty() {
            self.next_turn();
        }
        true
    }

    /// Trades spent batches for new ones. Returns whether there is anything to take.
    pub(crate) fn refill(&mut self, driver: &mut Driver) -> bool {
        if mem::take(&mut self.stale) {
            driver.core.context().inboxes.filter_batch(&mut self.current);
            for mut batch in mem::take(&mut self.others) {
                driver.core.context().inboxes.filter_batch(&mut batch);
                if batch.is_spent() {
                    driver.core.context().inboxes.return_batch(batch)
                } else {
                    self.others.push_back(batch)
                }
            }
        }
        // Peers that were waiting already come before the one that has just had its turn.
        driver.routing().take_batches(&mut self.others);
        if self.current.is_spent() {
            driver.core.context().inboxes.return_batch(mem::take(&mut self.current));
            driver.routing().take_batches(&mut self.others);
            (self.current, self.served) = (self.others.pop_front().unwrap_or_default(), false);
            driver.on_batch_taken(self.current.frames.len());
        }
        self.next_turn();
        !self.current.is_spent()
    }

    #[inline(never)]
    fn next_turn(&mut self) {
        if mem::take(&mut self.served)
            && let Some(next) = self.others.pop_front()
        {
            self.others.push_back(mem::replace(&mut self.current, next));
        }
    }

    /// The next message or gap, after a successful fill.
    #[inline(always)]
    pub(crate) fn take(&mut self) -> Received<'_> {
        self.served = true;
        let ReceiveBatch { peer, gaps, frames, read, .. } = &mut self.current;
        if !gaps.is_empty()
            && let Some(size) = gaps.next()
        {
            return Received::Gap(Gap { size, peer: *peer });
        }
        let framed = frame::take_guessing(&frames[*read..], &mut self.last_size)
            .expect("a batch holds whole messages");
        *read += framed.bytes.len();
        Received::Message(Message { framed, buffer: frames, peer: *peer })
    }

    /// The batch of the last message taken.
    #[inline]
    pub(crate) fn last(&self) -> &ReceiveBatch {
        &self.current
    }

    /// The batch whose turn it is, after a successful fill, for taking more than one message.
    pub(crate) fn current(&mut self) -> &mut ReceiveBatch {
        self.served = true;
        &mut self.current
    }

    /// Gives back, unread, the batches of connections whose messages are no longer wanted.
    pub(crate) fn shed(&mut self, driver: &mut Driver) {
        let unwanted = |batch: &ReceiveBatch| {
            batch.origin.as_ref().is_some_and(|origin| origin.is_discarded())
        };
        if unwanted(&self.current) {
            driver.core.context().inboxes.return_batch(mem::take(&mut self.current));
        }
        for batch in mem::take(&mut self.others) {
            if unwanted(&batch) {
                driver.core.context().inboxes.return_batch(batch)
            } else {
                self.others.push_back(batch)
            }
        }
    }

    pub(crate) fn mark_stale(&mut self) {
        self.stale = true;
    }
}
