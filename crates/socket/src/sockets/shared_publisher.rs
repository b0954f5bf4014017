//! One publisher for many threads and tasks.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use event_listener::{Event, EventListener, Listener};

use super::Publisher;
use crate::driver::Shared;
use crate::handle::Deadline;
use crate::{Error, Loan, Monitor, Payload, Stats};

/// A [`Publisher`] that any number of threads and tasks can send on. Each clone is the same socket.
///
/// Bind and connect first, and then call [`Publisher::into_shared`]. The socket closes when its last clone is
/// dropped. Each sender's messages keep their order. While one send waits for room, the others wait too.
///
/// ```
/// let publisher = fanwire_socket::Publisher::new()?;
/// publisher.bind("tcp://127.0.0.1:*")?;
/// let publisher = publisher.into_shared();
/// std::thread::scope(|threads| {
///     for topic in ["left", "right"] {
///         let publisher = publisher.clone();
///         threads.spawn(move || publisher.send((topic, "ready")));
///     }
/// });
/// assert_eq!(publisher.stats()?.sent, 2);
/// # Ok::<(), fanwire_socket::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct SharedPublisher(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    /// A sender that has to wait for room takes the publisher out, so that nobody waits with this lock held.
    publisher: Mutex<Option<Box<Publisher>>>,
    /// Tells that the publisher has been put back.
    returned: Event,
    socket: Arc<Shared>,
}

/// What has come of trying to send without waiting.
enum Attempt<'a, M> {
    Sent,
    /// There is no room, so this sender has taken the publisher out to wait for some.
    Full(M, TakenOut<'a>),
    /// Another sender is waiting for room.
    Busy(M, EventListener),
}

/// The publisher in the hands of a waiting sender. Dropping this puts it back.
struct TakenOut<'a> {
    inner: &'a Inner,
    publisher: Option<Box<Publisher>>,
}

impl SharedPublisher {
    pub(super) fn new(publisher: Publisher) -> Self {
        let socket = Arc::clone(&publisher.handle.shared);
        Self(Arc::new(Inner {
            publisher: Mutex::new(Some(Box::new(publisher))),
            returned: Event::new(),
            socket,
        }))
    }

    /// Sends a message, as [`Publisher::send`] does.
    pub fn send(&self, message: impl Payload) -> Result<(), Error> {
        self.send_timeout(message, Duration::MAX)
    }

    /// Like [`Self::send`], but fails with [`Error::Timeout`], having sent to nobody.
    pub fn send_timeout<M: Payload>(&self, mut message: M, timeout: Duration) -> Result<(), Error> {
        let mut deadline = None;
        loop {
            let attempt = self.attempt(message)?;
            let mut left =
                || deadline.get_or_insert_with(|| Deadline::after(Some(timeout))).remaining();
            message = match attempt {
                Attempt::Sent => return Ok(()),
                Attempt::Full(message, mut taken) => {
                    return taken
                        .publisher()
                        .send_timeout(message, left().unwrap_or(Duration::MAX));
                }
                Attempt::Busy(message, returned) => {
                    match left() {
                        Some(left) => returned.wait_timeout(left).ok_or(Error::Timeout)?,
                        None => returned.wait(),
                    }
                    message
                }
            };
        }
    }

    /// Like [`Self::send`], but fails with [`Error::Full`] instead of waiting.
    pub fn try_send(&self, message: impl Payload) -> Result<(), Error> {
        match self.attempt(message)? {
            Attempt::Sent => Ok(()),
            Attempt::Full(..) | Attempt::Busy(..) => Err(Error::Full),
        }
    }

    /// Like [`Self::send`], on any executor. Cancel-safe: a cancelled send has sent to nobody.
    pub async fn send_async<M: Payload>(&self, mut message: M) -> Result<(), Error> {
        let has_had_its_time = self.0.lock().as_mut().is_some_and(|it| it.handle.is_slice_over());
        if has_had_its_time {
            crate::handle::yield_now().await;
        }
        loop {
            message = match self.attempt(message)? {
                Attempt::Sent => return Ok(()),
                Attempt::Full(message, mut taken) => {
                    return taken.publisher().send_async(message).await;
                }
                Attempt::Busy(message, returned) => {
                    returned.await;
                    message
                }
            };
        }
    }

    /// Lends a buffer, as [`Publisher::loan`] does.
    pub fn loan(&self, len: usize) -> Result<Loan, Error> {
        self.0.socket.loan(len)
    }

    /// Starts watching the socket's events.
    pub fn monitor(&self) -> Result<Monitor, Error> {
        Ok(Monitor::of(&mut self.0.socket.lock()?))
    }

    /// The counters of the socket and of each peer.
    pub fn stats(&self) -> Result<Stats, Error> {
        self.0.socket.stats().ok_or(Error::Forked)
    }

    /// Gives the publisher back if this is its last clone, for instance to [close](Publisher::close) it and see
    /// what was left unsent.
    pub fn into_publisher(self) -> Option<Publisher> {
        let publisher = Arc::into_inner(self.0)?.publisher.into_inner();
        publisher.unwrap_or_else(PoisonError::into_inner).map(|publisher| *publisher)
    }

    fn attempt<M: Payload>(&self, message: M) -> Result<Attempt<'_, M>, Error> {
        let mut guard = self.0.lock();
        let Some(publisher) = guard.as_mut() else {
            return Ok(Attempt::Busy(message, self.0.returned.listen()));
        };
        Ok(match publisher.sender.send_if_room(&mut publisher.handle, message)? {
            None => Attempt::Sent,
            Some(message) => {
                Attempt::Full(message, TakenOut { inner: &self.0, publisher: guard.take() })
            }
        })
    }
}

impl Inner {
    fn lock(&self) -> MutexGuard<'_, Option<Box<Publisher>>> {
        self.publisher.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl TakenOut<'_> {
    fn publisher(&mut self) -> &mut Publisher {
        self.publisher.as_mut().expect("the publisher is here until this is dropped")
    }
}

impl Drop for TakenOut<'_> {
    fn drop(&mut self) {
        *self.inner.lock() = self.publisher.take();
        self.inner.returned.notify(usize::MAX);
    }
}
