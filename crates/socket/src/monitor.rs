//! Watching a socket from anywhere.

use std::sync::Weak;
use std::time::{Duration, Instant};

use flume::RecvTimeoutError;

use crate::engine::{Engine, Shared};
use crate::{Error, Event, Stats};

/// A socket's events from the moment that this was made, and its counters.
///
/// It can move to another thread. It holds up to 4,096 events; [`Event::Missed`] stands for any more.
#[derive(Debug)]
pub struct Monitor {
    events: flume::Receiver<Event>,
    pub(crate) socket: Weak<Shared>,
}

impl Monitor {
    pub(crate) fn of(engine: &mut Engine) -> Self {
        Self { events: engine.events(), socket: engine.me.clone() }
    }

    /// Waits for the next event. `None` once the socket is closed and all events are read.
    pub fn recv(&self) -> Option<Event> {
        self.events.recv().ok()
    }

    /// Like [`Self::recv`], but fails with [`Error::Timeout`] or [`Error::Closed`].
    pub fn recv_timeout(&self, timeout: Duration) -> Result<Event, Error> {
        next_within(&self.events, timeout)
    }

    /// The next event, if one is waiting.
    pub fn try_recv(&self) -> Option<Event> {
        self.events.try_recv().ok()
    }

    /// Like [`Self::recv`], on any executor. Cancel-safe.
    pub async fn recv_async(&self) -> Option<Event> {
        self.events.recv_async().await.ok()
    }

    /// The socket's counters, for as long as it exists.
    pub fn stats(&self) -> Option<Stats> {
        let mut stats = None;
        // Counting first writes what has gathered, which can make room for a blocked send.
        self.socket.upgrade()?.visit(|engine| {
            stats = Some(engine.stats());
            true
        });
        stats
    }
}

/// The next of a monitor's events, with the end told from a timeout.
pub fn next_within<T>(events: &flume::Receiver<T>, timeout: Duration) -> Result<T, Error> {
    match Instant::now().checked_add(timeout).map(|deadline| events.recv_deadline(deadline)) {
        Some(Ok(event)) => Ok(event),
        Some(Err(RecvTimeoutError::Timeout)) => Err(Error::Timeout),
        Some(Err(RecvTimeoutError::Disconnected)) => Err(Error::Closed),
        None => events.recv().or(Err(Error::Closed)),
    }
}
