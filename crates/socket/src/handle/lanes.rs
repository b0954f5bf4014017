//! Receiving: from borrowed lanes without the lock, one message from each peer in turn.

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use fanwire_zmtp::frame;

use super::Handle;
use crate::engine::{Engine, Lane};
use crate::{Error, Gap, Message, Received};

#[derive(Debug, Default)]
pub(crate) struct Lanes {
    current: Lane,
    /// The other peers' lanes, in the order of their turns. None is spent.
    others: VecDeque<Lane>,
    /// The current lane has had its turn.
    served: bool,
    /// A prefix has been withdrawn since the lanes were lent.
    stale: bool,
    last_size: u8,
}

impl Lanes {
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
        handle.block(timeout, |engine| self.refill(engine).then_some(()))
    }

    /// Like [`Self::fill`] with no wait, but returns whether there is anything.
    #[inline(always)]
    pub(crate) fn try_fill(&mut self, handle: &mut Handle) -> Result<bool, Error> {
        match self.fill(handle, Some(Duration::ZERO)) {
            Err(Error::Timeout) => Ok(false),
            result => result.map(|()| true),
        }
    }

    /// Like [`Self::try_fill`], but it reads nothing more.
    pub(crate) fn fill_from_queues(&mut self, handle: &Handle) -> Result<bool, Error> {
        Ok(self.is_ready(handle) || self.refill(&mut *handle.lock()?))
    }

    pub(crate) async fn fill_async(&mut self, handle: &mut Handle) -> Result<(), Error> {
        handle.cooperate().await;
        if self.is_ready(handle) {
            Ok(())
        } else {
            handle.until(|engine| self.refill(engine).then_some(())).await
        }
    }

    #[inline(always)]
    fn is_ready(&mut self, handle: &Handle) -> bool {
        if self.current.is_spent()
            || self.stale
            || handle.shared.has_news()
            || handle.shared.is_forked()
        {
            return false;
        }
        if !self.others.is_empty() {
            self.next_turn();
        }
        true
    }

    /// Trades spent lanes for new ones. Returns whether there is anything to take.
    pub(crate) fn refill(&mut self, engine: &mut Engine) -> bool {
        if mem::take(&mut self.stale) {
            engine.refilter(&mut self.current);
            for mut lane in mem::take(&mut self.others) {
                engine.refilter(&mut lane);
                if lane.is_spent() { engine.give_back(lane) } else { self.others.push_back(lane) }
            }
        }
        // Peers that were waiting already come before the one that has just had its turn.
        engine.lend(&mut self.others);
        if self.current.is_spent() {
            engine.give_back(mem::take(&mut self.current));
            engine.lend(&mut self.others);
            (self.current, self.served) = (self.others.pop_front().unwrap_or_default(), false);
            engine.catch_up(self.current.frames.len());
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
        let Lane { peer, gaps, frames, read, .. } = &mut self.current;
        if !gaps.is_empty()
            && let Some(size) = gaps.next()
        {
            return Received::Gap(Gap { size, peer: *peer });
        }
        let framed = frame::take_like(&frames[*read..], &mut self.last_size)
            .expect("a lane holds whole messages");
        *read += framed.bytes.len();
        Received::Message(Message { framed, buffer: frames, peer: *peer })
    }

    /// The lane of the last message taken.
    #[inline]
    pub(crate) fn last(&self) -> &Lane {
        &self.current
    }

    /// The lane whose turn it is, after a successful fill, for taking more than one message.
    pub(crate) fn current(&mut self) -> &mut Lane {
        self.served = true;
        &mut self.current
    }

    /// Gives back, unread, the lanes of connections whose messages are no longer wanted.
    pub(crate) fn shed(&mut self, engine: &mut Engine) {
        let unwanted =
            |lane: &Lane| lane.origin.as_ref().is_some_and(|origin| origin.is_discarded());
        if unwanted(&self.current) {
            engine.give_back(mem::take(&mut self.current));
        }
        for lane in mem::take(&mut self.others) {
            if unwanted(&lane) { engine.give_back(lane) } else { self.others.push_back(lane) }
        }
    }

    pub(crate) fn mark_stale(&mut self) {
        self.stale = true;
    }
}
