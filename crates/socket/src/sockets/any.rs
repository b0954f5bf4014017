//! A socket whose type is chosen at run time: the turns and envelopes of each pattern.
//!
//! The typed sockets other than publishers and subscribers are fronts for it, and so is the C library.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fanwire_engine::Origin;
use fanwire_engine::payload::{Measured, Size};
use fanwire_zmtp::{SocketType, frame};

use crate::driver::Driver;
use crate::handle::{Buffers, Deadline, Handle, LARGE, Receiver, Sender, check_size};
use crate::message::{Enveloped, parts};
use crate::{Error, Message, Options, Payload, Received, RoutingId};

/// A message that is borrowed from its socket, and its connection if it has come over one.
pub type Delivery<'a> = (Message<'a>, Option<&'a Arc<Origin>>);

/// A socket of any type. Its calls do not check that the type has them.
#[derive(Debug)]
pub struct AnySocket {
    pub(crate) handle: Handle,
    pub(crate) receiver: Receiver,
    pub(crate) sender: Sender,
    kind: SocketType,
    turn: Turn,
    /// A requester's or replier's envelope as frames, its delimiter included.
    envelope: Vec<u8>,
    /// Whether a requester may send again before it has had a reply.
    pub(crate) relaxed: bool,
    /// The number of its last request, if it numbers them.
    pub(crate) request: Option<u32>,
}

#[derive(Debug)]
enum Turn {
    /// A requester is to send, or a replier to receive.
    Idle,
    /// A requester awaits the reply from this pipe, or from any.
    Asked(Option<u64>),
    /// A replier owes this peer a reply.
    Owing(RoutingId),
}

impl AnySocket {
    /// A socket with no endpoint yet.
    pub fn new(kind: SocketType, options: Options) -> Result<Self, Error> {
        let (sender, receiver) = (Sender::new(&options), Receiver::default());
        let handle = Handle::new(kind, options)?;
        Ok(Self {
            handle,
            receiver,
            sender,
            kind,
            turn: Turn::Idle,
            envelope: Vec::new(),
            relaxed: false,
            request: None,
        })
    }

    /// Whether it is the turn to send.
    pub fn may_send(&self) -> bool {
        match self.turn {
            Turn::Idle => self.kind != SocketType::Rep,
            Turn::Asked(_) => self.relaxed,
            Turn::Owing(_) => true,
        }
    }

    /// Whether it is the turn to receive.
    pub fn may_receive(&self) -> bool {
        match self.turn {
            Turn::Idle => self.kind != SocketType::Req,
            Turn::Asked(_) => true,
            Turn::Owing(_) => false,
        }
    }

    /// Sends, waiting up to `timeout` for room. Not for sockets whose program names the peer.
    #[inline]
    pub fn send(&mut self, message: impl Payload, timeout: Option<Duration>) -> Result<(), Error> {
        if !matches!(self.kind, SocketType::Req | SocketType::Rep) {
            return self.sender.send(&mut self.handle, message, timeout);
        }
        check_size(Size::of(&message), self.handle.lock()?.options())?;
        self.admit(&[], timeout)?;
        self.put(message, Buffers::Copy)
    }

    pub(crate) async fn send_async(&mut self, message: impl Payload) -> Result<(), Error> {
        match self.kind {
            SocketType::Req if self.may_send() => {
                self.handle.until(|driver| driver.core.make_room(None, 0).then_some(())).await?;
                check_size(Size::of(&message), self.handle.lock()?.options())?;
                self.put(message, Buffers::Copy)
            }
            SocketType::Req => Err(Error::OutOfTurn),
            _ => self.sender.send_async(&mut self.handle, message).await,
        }
    }

    /// Waits up to `timeout` until a message that starts with `first` can go.
    #[inline]
    pub fn admit(&mut self, first: &[u8], timeout: Option<Duration>) -> Result<(), Error> {
        match self.kind {
            _ if !self.may_send() => Err(Error::OutOfTurn),
            SocketType::Rep => Ok(()),
            _ if self.sender.has_credit() => Ok(()),
            _ => self
                .handle
                .block(timeout, |driver| driver.core.make_room(Some(first), 0).then_some(())),
        }
    }

    /// Sends a message that has been admitted.
    #[inline]
    pub fn put(&mut self, message: impl Payload, buffers: Buffers) -> Result<(), Error> {
        match self.kind {
            SocketType::Req => self.ask(message, buffers),
            SocketType::Rep => self.reply(message, buffers),
            _ => self.sender.put(&mut self.handle, message, buffers),
        }
    }

    fn ask(&mut self, message: impl Payload, buffers: Buffers) -> Result<(), Error> {
        self.envelope.clear();
        if let Some(number) = &mut self.request {
            *number = number.wrapping_add(1);
            frame::put(&mut self.envelope, frame::MORE, &number.to_ne_bytes());
        }
        frame::put(&mut self.envelope, frame::MORE, &[]);
        let measured = measure(Enveloped(&self.envelope, message), buffers);
        self.handle.submit(|driver| {
            // Nothing that has arrived so far can be the reply to this request, so it is discarded.
            while self.receiver.refill(driver) {
                self.receiver.take();
            }
            driver.routing().await_reply();
            self.turn = Turn::Asked(driver.routing().send(measured));
            Ok(())
        })
    }

    /// A reply for a peer that has gone or has no room is dropped, as RFC 28 says, and counted.
    fn reply(&mut self, message: impl Payload, buffers: Buffers) -> Result<(), Error> {
        let Turn::Owing(peer) = std::mem::replace(&mut self.turn, Turn::Idle) else {
            return Err(Error::OutOfTurn);
        };
        self.handle.submit(|driver| {
            if send_named(driver, peer.as_ref(), Enveloped(&self.envelope, message), buffers)
                .is_err()
            {
                driver.core.context().reporter.count_unsent(1);
            }
            Ok(())
        })
    }

    /// Sends to the peer of that name, or fails at once. An empty message to a STREAM peer closes its connection.
    pub fn send_to(
        &mut self,
        peer: &[u8],
        message: impl Payload,
        buffers: Buffers,
    ) -> Result<(), Error> {
        let (size, bare) = (Size::of(&message), self.kind == SocketType::Stream);
        self.handle.submit(|driver| {
            check_size(size, driver.options())?;
            if bare && size.bytes == 0 {
                driver.core.hang_up(peer)
            } else {
                send_named(driver, peer, message, buffers)
            }
        })
    }

    /// Waits up to `timeout` until the peer of that name has room.
    pub fn admit_to(&mut self, peer: &[u8], timeout: Option<Duration>) -> Result<(), Error> {
        self.handle.block(timeout, |driver| room_at(driver, peer, 0))?
    }

    /// Like [`Self::send_to`], but waits up to `timeout` for room.
    pub(crate) fn send_to_within(
        &mut self,
        peer: &[u8],
        message: impl Payload,
        timeout: Duration,
    ) -> Result<(), Error> {
        let size = Size::of(&message);
        check_size(size, self.handle.lock()?.options())?;
        self.handle.block(Some(timeout), |driver| room_at(driver, peer, size.framed))??;
        self.send_to(peer, message, Buffers::Copy)
    }

    /// Like [`Self::send_to`], but waits for room as a task.
    pub(crate) async fn send_to_async(
        &mut self,
        peer: &[u8],
        message: impl Payload,
    ) -> Result<(), Error> {
        self.handle.cooperate().await;
        let size = Size::of(&message);
        check_size(size, self.handle.lock()?.options())?;
        self.handle.until(|driver| room_at(driver, peer, size.framed)).await??;
        self.send_to(peer, message, Buffers::Copy)
    }

    /// Waits up to `timeout` for the next message, without its envelope. Gaps are passed over.
    #[inline(always)]
    pub fn recv(&mut self, timeout: Option<Duration>) -> Result<Delivery<'_>, Error> {
        if !self.may_receive() {
            return Err(Error::OutOfTurn);
        }
        self.receiver.fill(&mut self.handle, timeout)?;
        let frames = match self.accept() {
            Some(frames) => frames,
            None => self.recv_next(Deadline::after(timeout))?,
        };
        Ok(self.delivery(frames))
    }

    #[cold]
    fn recv_next(&mut self, deadline: Deadline) -> Result<Range<usize>, Error> {
        loop {
            self.receiver.fill(&mut self.handle, deadline.remaining())?;
            if let Some(frames) = self.accept() {
                return Ok(frames);
            }
        }
    }

    /// Like [`Self::recv`], but only of what has been read already.
    pub fn recv_ready(&mut self) -> Result<Option<Delivery<'_>>, Error> {
        while self.may_receive() && self.receiver.fill_from_queues(&self.handle)? {
            if let Some(frames) = self.accept() {
                return Ok(Some(self.delivery(frames)));
            }
        }
        Ok(None)
    }

    pub(crate) async fn recv_async(&mut self) -> Result<Delivery<'_>, Error> {
        while self.may_receive() {
            self.receiver.fill_async(&mut self.handle).await?;
            if let Some(frames) = self.accept() {
                return Ok(self.delivery(frames));
            }
        }
        Err(Error::OutOfTurn)
    }

    /// Takes the next thing off the batches. If it is for the program, returns its place in its batch.
    #[inline(always)]
    fn accept(&mut self) -> Option<Range<usize>> {
        let Received::Message(message) = self.receiver.take() else { return None };
        let len = message.framed.bytes.len();
        let whole = self.receiver.last().read - len..self.receiver.last().read;
        match self.kind {
            SocketType::Req | SocketType::Rep => self.open_envelope(whole),
            _ => Some(whole),
        }
    }

    fn open_envelope(&mut self, whole: Range<usize>) -> Option<Range<usize>> {
        let batch = self.receiver.last();
        let (frames, origin) = (&batch.frames[whole.clone()], batch.origin.as_ref()?);
        let mut rest = frames;
        while !frame::take_frame(&mut rest).filter(|part| part.more)?.body.is_empty() {}
        let envelope = &frames[..frames.len() - rest.len()];
        self.turn = match self.turn {
            Turn::Asked(pipe) => {
                let same = parts(envelope).eq(parts(&self.envelope));
                (same && pipe.is_none_or(|pipe| pipe == origin.pipe)).then_some(Turn::Idle)?
            }
            _ => {
                envelope.clone_into(&mut self.envelope);
                Turn::Owing(origin.routing_id.clone())
            }
        };
        if self.kind == SocketType::Req
            && let Ok(mut driver) = self.handle.lock()
        {
            driver.routing().stop_awaiting_reply();
        }
        Some(whole.start + envelope.len()..whole.end)
    }

    #[inline(always)]
    fn delivery(&self, frames: Range<usize>) -> Delivery<'_> {
        let batch = self.receiver.last();
        let framed =
            frame::take_message(&mut &batch.frames[frames]).expect("a batch holds whole messages");
        (Message { framed, buffer: &batch.frames, peer: batch.peer }, batch.origin.as_ref())
    }
}

fn send_named(
    driver: &mut Driver,
    peer: &[u8],
    message: impl Payload,
    buffers: Buffers,
) -> Result<(), Error> {
    let message = measure(message, buffers);
    if !driver.routing().has_room_at(peer, message.size.framed)? {
        return Err(Error::Full);
    }
    driver.routing().send_to(peer, message)
}

/// A message is queued in its own buffers if it is large, or if the caller asks to `share` them.
fn measure<M: Payload>(parts: M, buffers: Buffers) -> Measured<M> {
    let size = Size::of(&parts);
    Measured { parts, size, is_shared: buffers == Buffers::Share || size.framed > LARGE }
}

/// `Some` once the peer of that name has room for `len` bytes, or has gone.
fn room_at(driver: &mut Driver, peer: &[u8], len: usize) -> Option<Result<(), Error>> {
    driver.routing().has_room_at(peer, len).map(|has_room| has_room.then_some(())).transpose()
}
