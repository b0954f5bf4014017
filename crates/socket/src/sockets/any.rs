//! A socket whose type is chosen at run time.
//!
//! The typed sockets other than publishers and subscribers are fronts for it, and so is the C library.

use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use fanwire_engine::payload::{Measured, Size};
use fanwire_engine::{Origin, Place, SubscriptionChange};
use fanwire_zmtp::{SocketType, frame};
use socket2::Socket;

use super::turns::Turns;
use crate::driver::Driver;
use crate::handle::{Buffers, Deadline, Handle, LARGE, Receiver, Sender, check_size};
use crate::message::Enveloped;
use crate::transport::{adopt, locate};
use crate::{
    Closed, Endpoint, Error, Message, Monitor, Options, Payload, PeerId, Received, RoutingId, Stats,
};

/// A message that is borrowed from its socket, and its connection if it has come over one.
pub type Delivery<'a> = (Message<'a>, Option<&'a Arc<Origin>>);

/// A socket of any type. Its calls do not check that the type has them.
#[derive(Debug)]
pub struct AnySocket {
    pub(crate) handle: Handle,
    pub(crate) receiver: Receiver,
    pub(crate) sender: Sender,
    kind: SocketType,
    turns: Turns,
}

impl AnySocket {
    /// A socket with no endpoint yet.
    pub fn new(kind: SocketType, options: Options) -> Result<Self, Error> {
        let (sender, receiver) = (Sender::new(&options), Receiver::default());
        let handle = Handle::new(kind, options)?;
        Ok(Self { handle, receiver, sender, kind, turns: Turns::new(kind) })
    }

    /// Whether it is the turn to send.
    pub fn may_send(&self) -> bool {
        self.turns.may_send()
    }

    /// Whether it is the turn to receive.
    pub fn may_receive(&self) -> bool {
        self.turns.may_receive()
    }

    /// Sends, waiting up to `timeout` for room. Not for sockets whose program names the peer.
    #[inline(always)]
    pub fn send(&mut self, message: impl Payload, timeout: Option<Duration>) -> Result<(), Error> {
        if !matches!(self.kind, SocketType::Req | SocketType::Rep) {
            return self.sender.send(&mut self.handle, message, timeout);
        }
        self.send_in_turn(message, timeout)
    }

    #[inline(never)]
    fn send_in_turn(
        &mut self,
        message: impl Payload,
        timeout: Option<Duration>,
    ) -> Result<(), Error> {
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
        let measured = measure(Enveloped(self.turns.begin_request(), message), buffers);
        let pipe = self.handle.submit(|driver| {
            // Nothing that has arrived so far can be the reply to this request, so it is discarded.
            while self.receiver.refill(driver) {
                self.receiver.take();
            }
            driver.routing().await_reply();
            Ok(driver.routing().send(measured))
        })?;
        self.turns.await_reply(pipe);
        Ok(())
    }

    /// A reply for a peer that has gone or has no room is dropped, as RFC 28 says, and counted.
    fn reply(&mut self, message: impl Payload, buffers: Buffers) -> Result<(), Error> {
        let (peer, envelope) = self.turns.begin_reply().ok_or(Error::OutOfTurn)?;
        self.handle.submit(|driver| {
            if send_named(driver, peer.as_ref(), Enveloped(envelope, message), buffers).is_err() {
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

    /// Whether the peer of that name has room. It does no I/O but writing.
    pub fn has_room_at(&self, peer: &[u8]) -> Result<bool, Error> {
        self.handle.lock()?.routing().has_room_at(peer, 0)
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
    #[inline]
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
        let envelope = self.turns.accept(&batch.frames[whole.clone()], batch.origin.as_ref()?)?;
        if self.kind == SocketType::Req
            && let Ok(mut driver) = self.handle.lock()
        {
            driver.routing().stop_awaiting_reply();
        }
        Some(whole.start + envelope..whole.end)
    }

    #[inline(always)]
    fn delivery(&self, frames: Range<usize>) -> Delivery<'_> {
        let batch = self.receiver.last();
        let framed =
            frame::take_message(&mut &batch.frames[frames]).expect("a batch holds whole messages");
        (Message { framed, buffer: &batch.frames, peer: batch.peer }, batch.origin.as_ref())
    }

    /// Replaces the options. Queues follow at once, and existing endpoints keep those for their connections.
    pub fn set_options(&mut self, options: Options) -> Result<(), Error> {
        self.sender.forget_credit();
        self.handle.lock().map(|mut driver| driver.set_options(options))
    }

    /// Lets a requester send again without a reply, and has it number its requests.
    pub fn set_request_rules(&mut self, relaxed: bool, correlate: bool) {
        self.turns.set_rules(relaxed, correlate);
    }

    /// Binds, or takes over a socket that is `listening` there already.
    pub fn bind(&self, endpoint: &str, listening: Option<Socket>) -> Result<Endpoint, Error> {
        let Some(socket) = listening else { return self.handle.bind(endpoint) };
        let endpoint: Endpoint = endpoint.parse()?;
        let mut driver = self.handle.lock()?;
        let listener = adopt(socket, &driver.setup())?;
        driver.listen(endpoint.clone(), listener).map(|()| endpoint)
    }

    /// Connects. Returns the routing id of the newest peer that has one.
    pub fn connect(&self, endpoint: &Endpoint) -> Result<Option<RoutingId>, Error> {
        let endpoint = locate(endpoint);
        let mut driver = self.handle.lock()?;
        driver.connect(&endpoint).map(|()| driver.routing().newest_route())
    }

    /// Undoes one bind or connect.
    pub fn detach(&mut self, endpoint: &Endpoint) -> Result<(), Error> {
        self.sender.forget_credit();
        let mut driver = self.handle.lock()?;
        driver.core.detach(endpoint).map(|()| self.receiver.shed(&mut driver))
    }

    /// Adds or withdraws one of a subscriber's own subscriptions.
    pub fn subscribe(&mut self, subscribe: bool, prefix: &[u8]) -> Result<(), Error> {
        if !subscribe {
            self.receiver.mark_stale();
        }
        self.handle.submit(|driver| driver.routing().subscribe(change(subscribe, prefix)))
    }

    /// Adds or withdraws a subscription of one of a publisher's peers.
    pub fn subscribe_peer(
        &mut self,
        peer: PeerId,
        subscribe: bool,
        prefix: &[u8],
    ) -> Result<(), Error> {
        self.handle
            .lock()
            .map(|mut driver| driver.routing().subscribe_peer(peer, change(subscribe, prefix)))
    }

    /// Sends a message to one of a publisher's peers alone, if that has subscribed to it.
    pub fn publish_to(&mut self, peer: PeerId, parts: &[&[u8]]) -> Result<(), Error> {
        self.sender.forget_credit();
        self.handle.lock().map(|mut driver| driver.routing().publish_to(peer, parts))
    }

    /// The number of different prefixes that the socket's subscribers have, or else that it has itself.
    pub fn count_prefixes(&self) -> Result<usize, Error> {
        Ok(self.handle.lock()?.routing().count_prefixes())
    }

    /// Where each connection is, with the number of messages that wait to go to it and that have come from it.
    pub fn queue_lengths(&self) -> Result<Vec<(Place, [u64; 2])>, Error> {
        let mut driver = self.handle.lock()?;
        driver.routing().flush();
        Ok(driver.core.peers().queue_lengths())
    }

    /// Sends a message to all of a subscriber's publishers.
    pub fn send_upstream(&mut self, parts: &[&[u8]]) -> Result<(), Error> {
        let mut frames = Vec::new();
        frame::put_message(&mut frames, parts);
        self.handle.submit(|driver| {
            driver.routing().send_upstream(&frames);
            Ok(())
        })
    }

    /// Counts a message that the program's call has dropped.
    pub fn count_dropped(&self) -> Result<(), Error> {
        self.handle.lock().map(|mut driver| driver.core.context().reporter.count_unsent(1))
    }

    /// Whether some connection is through its handshake.
    #[inline]
    pub fn is_connected(&self) -> bool {
        self.handle.shared.is_connected()
    }

    /// Whether a small message would find room.
    pub fn has_room(&self) -> Result<bool, Error> {
        Ok(self.handle.lock()?.core.make_room(None, 0))
    }

    /// The counters.
    pub fn stats(&self) -> Result<Stats, Error> {
        Ok(self.handle.lock()?.core.stats())
    }

    /// A descriptor that becomes readable when the socket may have changed, until the next [`Self::poll_io`].
    pub fn readiness(&self) -> Result<BorrowedFd<'_>, Error> {
        self.handle.shared.readiness()
    }

    /// Like [`Self::readiness`], but it is also raised for messages that another thread's call has read.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>, Error> {
        self.handle.lock()?.signals_own_reads = true;
        self.handle.shared.readiness()
    }

    /// Clears the [readiness](Self::readiness) descriptor, and does the I/O that is ready.
    pub fn poll_io(&mut self) -> Result<(), Error> {
        let mut driver = self.handle.shared.lock()?;
        driver.clear_readiness();
        driver.core.context().inboxes.note_poll();
        driver.poll_io(&mut self.handle.ready);
        Ok(())
    }

    /// Takes over the socket's I/O until [`Self::end_wait`]. There is some when the descriptor is readable.
    pub fn begin_wait(&self) -> Result<BorrowedFd<'_>, Error> {
        self.handle.lock()?.begin_wait();
        Ok(self.handle.shared.poller().as_fd())
    }

    /// Does the I/O if the descriptor was `active`, and lets go of it.
    pub fn end_wait(&mut self, active: bool) -> Result<(), Error> {
        self.handle.finish_wait(active).map(drop)
    }

    /// Ends a wait in which nothing has happened, and leaves the I/O to the background thread at once. Unlike a lease,
    /// that needs no timer.
    pub fn end_idle_wait(&self) -> Result<(), Error> {
        self.handle.shared.lock_at(None).map(|mut driver| driver.end_idle_wait())
    }

    /// Begins to close. The background thread does the rest.
    pub fn close(self) {
        drop(self.handle.lock().map(|mut driver| driver.close()));
    }

    /// The next message or gap that has been read already, and whether its peer is a publisher.
    #[inline]
    pub fn take_ready(&mut self) -> Result<Option<(Received<'_>, bool)>, Error> {
        if !self.receiver.fill_from_queues(&self.handle)? {
            return Ok(None);
        }
        let publishes = self.receiver.last().origin.as_ref().is_some_and(|origin| origin.publishes);
        Ok(Some((self.receiver.take(), publishes)))
    }

    /// Starts watching the socket's events.
    pub fn monitor(&self) -> Result<Monitor, Error> {
        Ok(Monitor::of(&mut self.handle.lock()?))
    }

    /// Closes, and waits for the outcome.
    pub fn finish(mut self) -> Result<Closed, Error> {
        self.handle.close()
    }
}

fn change(subscribe: bool, prefix: &[u8]) -> SubscriptionChange<'_> {
    if subscribe {
        SubscriptionChange::Subscribe(prefix)
    } else {
        SubscriptionChange::Cancel(prefix)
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

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn an_adopted_socket_still_listens_for_whoever_opened_it() {
        let theirs = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = theirs.local_addr().unwrap();
        let mut socket = AnySocket::new(SocketType::Pub, Options::new()).unwrap();
        let adopted = Some(theirs.try_clone().unwrap().into());
        let endpoint = socket.bind(&format!("tcp://{address}"), adopted).unwrap();
        socket.detach(&endpoint).unwrap();
        TcpStream::connect(address).unwrap();
    }
}
