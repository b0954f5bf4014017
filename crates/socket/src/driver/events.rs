//! Where a socket's events go: to the logs, to each monitor, and to an owner that needs them all.

use std::mem::{self, Discriminant};
use std::time::Instant;

use fanwire_core::monitor::{EventReceiver, Monitors};
use fanwire_core::throttle::Throttle;
use fanwire_core::{Event, Reason};
use fanwire_sys::poll::Flag;

#[derive(Debug, Default)]
pub(super) struct Events {
    /// Whether events are logged only at the debug level, because the socket's owner logs what matters of them.
    pub(super) is_quiet: bool,
    monitors: Monitors<Event>,
    /// The queue of an owner that needs every event.
    owner: Option<flume::Sender<Event>>,
    /// Why the last handshake failed, which retries are likely to repeat.
    last_refusal: Option<Reason>,
    throttle: Throttle<Discriminant<Event>>,
}

impl Events {
    pub(super) fn add_monitor(&mut self) -> EventReceiver<Event> {
        self.monitors.add(Vec::new())
    }

    /// Starts a queue that drops no event, in the place of any earlier one.
    pub(super) fn keep_all(&mut self) -> flume::Receiver<Event> {
        let (sender, events) = flume::unbounded();
        self.owner = Some(sender);
        events
    }

    /// The number of events that wait for the owner, if there is one.
    #[inline]
    pub(super) fn unread(&self) -> Option<usize> {
        self.owner.as_ref().filter(|queue| !queue.is_disconnected()).map(flume::Sender::len)
    }

    /// Passes an event on. The owner is woken by `wake`.
    pub(super) fn send(&mut self, event: Event, wake: &Flag) {
        self.log(&event);
        self.monitors.send(&event);
        // The owner takes all events at once, so only the first has to wake it.
        if let Some(queue) = &self.owner
            && queue.send(event).is_ok()
            && queue.len() == 1
        {
            wake.raise();
        }
    }

    /// Tells the monitors that no more events will come.
    pub(super) fn close_monitors(&mut self) {
        self.monitors = Monitors::default();
    }

    fn log(&mut self, event: &Event) {
        let is_trouble = match event {
            Event::Connected { .. } | Event::Unavailable { .. } | Event::KeysChanged { .. } => {
                false
            }
            Event::Disconnected { reason, .. } => {
                !matches!(reason, Reason::Closed | Reason::Detached)
            }
            Event::HandshakeFailed { reason, .. } => {
                self.last_refusal.replace(reason.clone()).as_ref() != Some(reason)
            }
            _ => true,
        };
        if self.is_quiet {
            tracing::debug!("{event}");
        } else if !is_trouble {
            tracing::info!("{event}");
        } else if let Some(remark) = self.throttle.pass(mem::discriminant(event), Instant::now()) {
            tracing::warn!("{event}{remark}");
        } else {
            tracing::debug!("{event}");
        }
    }
}
