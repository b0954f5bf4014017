//! Watching a socket from anywhere.

use std::sync::Weak;
use std::time::Duration;

use fanwire_core::monitor::EventReceiver;

use crate::driver::{Locked, Shared};
use crate::{Error, Event, Stats};

/// A socket's events from the moment that this was made, and its counters.
///
/// It can move to another thread. It holds up to 4,096 events; [`Event::Missed`] stands for any more.
#[derive(Debug)]
pub struct Monitor {
    events: EventReceiver<Event>,
    pub(crate) socket: Weak<Shared>,
}

impl Monitor {
    pub(crate) fn of(driver: &mut Locked<'_>) -> Self {
        Self { events: driver.add_monitor(), socket: driver.downgrade() }
    }

    /// Waits for the next event. Returns `None` once the monitor [is closed](Self::is_closed).
    pub fn recv(&self) -> Option<Event> {
        self.events.recv()
    }

    /// Like [`Self::recv`], but fails with [`Error::Timeout`] or [`Error::Closed`].
    pub fn recv_timeout(&self, timeout: Duration) -> Result<Event, Error> {
        self.events.recv_timeout(timeout)
    }

    /// Returns the next event, if one is waiting. If none is, [`Self::is_closed`] tells whether one can still come.
    pub fn try_recv(&self) -> Option<Event> {
        self.events.try_recv()
    }

    /// Like [`Self::recv`], on any executor. Cancel-safe.
    pub async fn recv_async(&self) -> Option<Event> {
        self.events.recv_async().await
    }

    /// Whether the socket has closed, and all of its events have been read.
    pub fn is_closed(&self) -> bool {
        self.events.is_closed()
    }

    /// The socket's counters, for as long as it exists.
    pub fn stats(&self) -> Option<Stats> {
        self.socket.upgrade()?.stats()
    }
}
