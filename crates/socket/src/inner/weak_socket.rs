//! All that the C library does to a socket besides sending and receiving.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::{Arc, Weak};

use fanwire_engine::SubscriptionChange;
use fanwire_zmtp::frame;
use socket2::Socket;

use super::AnySocket;
use crate::driver::Shared;
use crate::transport::{adopt, locate};
use crate::{Endpoint, Error, Monitor, Options, PeerId, RoutingId, Stats};

/// A hold on a socket for other threads. It does not keep the socket alive.
#[derive(Debug, Clone)]
pub struct WeakSocket(Weak<Shared>);

impl From<Monitor> for WeakSocket {
    fn from(monitor: Monitor) -> Self {
        Self(monitor.socket)
    }
}

impl WeakSocket {
    /// Makes the socket's present wait time out, or else its next one.
    pub fn interrupt(&self) {
        self.visit(|driver| driver.is_interrupted = true);
    }

    /// Makes the socket's waits fail with `ConnectionAborted`, now and from now on.
    pub fn cancel(&self) {
        self.visit(|driver| driver.cancel());
    }

    /// Does the socket's I/O that is ready, and dials its `inproc://` endpoints without delay.
    pub fn nudge(&self) {
        self.visit(|driver| {
            driver.stop_gathering();
            driver.core.hurry_direct();
            driver.poll_io(&mut Vec::new());
        });
    }

    /// The socket's counters, for as long as it exists.
    pub fn stats(&self) -> Option<Stats> {
        self.0.upgrade()?.stats()
    }

    /// Whether anything is left of the socket.
    pub fn exists(&self) -> bool {
        self.0.strong_count() > 0
    }

    /// Whether the socket exists, and is not one from before a fork.
    pub fn is_ours(&self) -> bool {
        self.0.upgrade().is_some_and(|socket| !socket.is_forked())
    }

    /// Whether the socket has been closed, and is still delivering.
    pub fn is_lingering(&self) -> bool {
        self.0
            .upgrade()
            .is_some_and(|socket| socket.lock().is_ok_and(|driver| driver.core.is_lingering()))
    }

    fn visit(&self, work: impl FnOnce(&mut crate::driver::Driver)) {
        if let Some(socket) = self.0.upgrade() {
            socket.visit(|driver| {
                work(driver);
                true
            });
        }
    }
}

impl AnySocket {
    /// A hold for other threads.
    pub fn downgrade(&self) -> WeakSocket {
        WeakSocket(Arc::downgrade(&self.handle.shared))
    }

    /// Makes a signal's handler end each wait, with `Interrupted`.
    pub fn make_interruptible(&mut self) {
        self.handle.interruptible = true;
    }

    /// Replaces the options. Queues follow at once, and existing endpoints keep those for their connections.
    pub fn set_options(&mut self, options: Options) -> Result<(), Error> {
        self.sender.forget_credit();
        self.handle.lock().map(|mut driver| driver.set_options(options))
    }

    /// Lets a requester send again without a reply, and has it number its requests.
    pub fn set_request_rules(&mut self, relaxed: bool, correlate: bool) {
        (self.relaxed, self.request) =
            (relaxed, correlate.then(|| self.request.unwrap_or_else(|| fastrand::u32(..))));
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
    pub fn readiness(&self) -> Result<RawFd, Error> {
        Ok(self.handle.shared.readiness()?.as_raw_fd())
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

    /// Begins to close. The background thread does the rest.
    pub fn close(self) {
        drop(self.handle.lock().map(|mut driver| driver.close()));
    }
}

fn change(subscribe: bool, prefix: &[u8]) -> SubscriptionChange<'_> {
    if subscribe {
        SubscriptionChange::Subscribe(prefix)
    } else {
        SubscriptionChange::Cancel(prefix)
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;
    use crate::inner::SocketType;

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
