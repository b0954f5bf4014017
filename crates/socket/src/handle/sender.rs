//! Sending. A small message goes into the stage, and needs no lock while the stage has room and the flush timer runs.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use fanwire_engine::payload::sealed::Parts;
use fanwire_engine::payload::{Measured, Size};
use fanwire_sys::lending::LENT_FROM;
use fanwire_sys::stage::{Pushed, Writer};

use super::Handle;
use super::inline_future::{UNFINISHED, inline_future};
use crate::driver::Driver;
use crate::{Error, Options};

/// A message longer than this bypasses the stage, and is written from the caller's memory.
pub(crate) const LARGE: usize = 64 * 1024;

/// What becomes of a small message's own buffers. Those of a large one are always shared.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Buffers {
    /// They are copied into the stage.
    Copy,
    /// They are queued as they are, and dropped once they have been written.
    Share,
}

#[derive(Debug)]
pub(crate) struct Sender {
    writer: Writer,
    /// A message whose frames take at most this many bytes is within every limit and too small for a slot, and so needs no check.
    harmless: usize,
    /// How many more messages the stage may take.
    quota: usize,
}

impl Sender {
    pub(crate) fn new(options: &Options) -> Self {
        let session = &options.0.engine.session;
        Self {
            writer: Writer::new(0),
            quota: 0,
            harmless: LENT_FROM.min(session.max_message_bytes).min(2 * session.max_parts),
        }
    }

    #[inline]
    pub(crate) fn send(
        &mut self,
        handle: &mut Handle,
        message: impl Parts,
        timeout: Option<Duration>,
    ) -> Result<(), Error> {
        let size = Size::of(&message);
        match self.stage(handle, &message, size) {
            Pushed::Attended => Ok(()),
            Pushed::Unattended if timeout == Some(Duration::ZERO) => self.report_or_refuse(handle),
            Pushed::Unattended => handle.submit_staged(),
            Pushed::NoRoom => self.send_slowly(handle, message, size, timeout),
        }
    }

    #[inline(always)]
    pub(crate) fn send_async(
        &mut self,
        handle: &mut Handle,
        message: impl Parts,
    ) -> impl Future<Output = Result<(), Error>> {
        let mut message = Some(message);
        inline_future(
            #[inline(always)]
            move |context| {
                ready!(handle.poll_slice(context));
                let parts = message.as_ref().expect(UNFINISHED);
                let size = Size::of(parts);
                match self.stage(handle, parts, size) {
                    Pushed::Attended => Poll::Ready(Ok(())),
                    Pushed::Unattended => Poll::Ready(handle.submit_staged()),
                    Pushed::NoRoom => self.poll_send_slowly(handle, &mut message, size, context),
                }
            },
        )
    }

    /// Sends a message unless that would have to wait for room. In that case it gives the message back.
    pub(crate) fn send_if_room<M: Parts>(
        &mut self,
        handle: &mut Handle,
        message: M,
    ) -> Result<Option<M>, Error> {
        let size = Size::of(&message);
        match self.stage(handle, &message, size) {
            Pushed::Attended => Ok(None),
            Pushed::Unattended => handle.submit_staged().map(|()| None),
            Pushed::NoRoom => {
                let mut driver = handle.lock()?;
                check_size(size, driver.options())?;
                if room(&mut driver, message.slices().next(), size).is_none() {
                    return Ok(Some(message));
                }
                drop(driver);
                self.commit(handle, message, size, Buffers::Copy).map(|()| None)
            }
        }
    }

    /// Tries to put a message into the stage without the lock. The stage is attended while the flush timer runs.
    #[inline]
    fn stage(&mut self, handle: &Handle, message: &impl Parts, size: Size) -> Pushed {
        if size.framed > self.harmless || handle.shared.is_forked() || self.quota == 0 {
            return Pushed::NoRoom;
        }
        self.quota -= 1;
        self.writer.push(size.framed, |record| size.frame(message, record))
    }

    /// Tells the driver of a staged message, for a send that must not wait. The last peer may have left since the stage
    /// was given its room. The message is then taken back, and the send fails.
    #[cold]
    fn report_or_refuse(&mut self, handle: &mut Handle) -> Result<(), Error> {
        handle
            .submit(
                |driver| {
                    if driver.routing().unstage_stray() { Err(Error::Timeout) } else { Ok(()) }
                },
            )
            .inspect_err(|_| self.forget_credit())
    }

    #[cold]
    fn send_slowly(
        &mut self,
        handle: &mut Handle,
        message: impl Parts,
        size: Size,
        timeout: Option<Duration>,
    ) -> Result<(), Error> {
        let mut driver = handle.lock()?;
        check_size(size, driver.options())?;
        let topic = message.slices().next();
        if size.framed > LARGE && room(&mut driver, topic, size).is_some() {
            driver.clear_readiness();
            self.send_shared(&mut driver, message, size);
            return Ok(());
        }
        drop(driver);
        handle.block(timeout, |driver| room(driver, topic, size))?;
        self.commit(handle, message, size, Buffers::Copy)
    }

    #[cold]
    fn poll_send_slowly(
        &mut self,
        handle: &mut Handle,
        message: &mut Option<impl Parts>,
        size: Size,
        context: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        check_size(size, handle.lock()?.options())?;
        let topic = message.as_ref().expect(UNFINISHED).slices().next();
        ready!(handle.poll_until(context, |driver| room(driver, topic, size)))?;
        Poll::Ready(self.commit(handle, message.take().expect(UNFINISHED), size, Buffers::Copy))
    }

    /// Sends a message for which room was made earlier.
    #[inline]
    pub(crate) fn put(
        &mut self,
        handle: &mut Handle,
        message: impl Parts,
        buffers: Buffers,
    ) -> Result<(), Error> {
        let size = Size::of(&message);
        let pushed = match buffers {
            Buffers::Copy => self.stage(handle, &message, size),
            Buffers::Share => Pushed::NoRoom,
        };
        match pushed {
            Pushed::Attended => Ok(()),
            Pushed::Unattended => handle.submit_staged(),
            Pushed::NoRoom => self.commit(handle, message, size, buffers),
        }
    }

    /// Whether a small message can go without asking the driver.
    #[inline]
    pub(crate) fn has_credit(&self) -> bool {
        self.quota > 0
    }

    fn commit(
        &mut self,
        handle: &mut Handle,
        message: impl Parts,
        size: Size,
        buffers: Buffers,
    ) -> Result<(), Error> {
        let is_for_slots = || size.bytes >= LENT_FROM && handle.shared.wants_slots();
        if buffers == Buffers::Share || size.framed > LARGE || is_for_slots() {
            self.send_shared(&mut *handle.lock()?, message, size);
            return Ok(());
        }
        handle.submit(|driver| {
            self.quota = driver.refill_stage(&mut self.writer, size.framed) - 1;
            self.writer.push(size.framed, |record| size.frame(&message, record));
            Ok(())
        })
    }

    fn send_shared(&mut self, driver: &mut Driver, message: impl Parts, size: Size) {
        driver.routing().send(Measured { parts: message, size, is_shared: true });
        super::thread::wrote();
        // The message has used up room that the stage was counting on.
        self.forget_credit();
    }

    /// Makes the next send ask the engine how much room there is.
    pub(crate) fn forget_credit(&mut self) {
        self.quota = 0;
    }
}

/// Refuses a message that is over one of the socket's limits.
pub(crate) fn check_size(size: Size, options: &Options) -> Result<(), Error> {
    if size.parts == 0 {
        return Err(Error::NoParts);
    }
    let session = &options.0.engine.session;
    Error::check_limit("the number of parts", size.parts, session.max_parts)?;
    Error::check_limit("the message's size in bytes", size.bytes, session.max_message_bytes)
}

fn room(driver: &mut Driver, topic: Option<&[u8]>, size: Size) -> Option<()> {
    driver.core.make_room(topic, size.framed).then_some(())
}
