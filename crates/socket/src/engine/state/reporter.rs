//! A socket's totals, and where its events go.

use std::mem::{self, Discriminant};
use std::sync::Arc;
use std::time::Instant;

use crate::engine::Io;
use crate::{Event, PeerStats, Reason, Stats};
use fanwire_core::monitor::Monitored;
use fanwire_core::throttle::Throttle;

/// While so many events wait for the socket's owner, the socket takes on no new peers.
const MAX_UNREAD_EVENTS: usize = 4096;

#[derive(Debug, Default)]
pub(in crate::engine) struct Reporter {
    /// The queue of an owner that needs every event, and the means to wake that owner.
    pub(in crate::engine) owner: Option<(flume::Sender<Event>, Arc<Io>)>,
    /// Each monitor's queue, and the number of events that it has just missed.
    pub(in crate::engine) monitors: Vec<(flume::Sender<Event>, u64)>,
    /// The socket's own counters, and those of peers that have left.
    pub(in crate::engine) totals: Stats,
    /// Its owner logs what matters of its events.
    is_quiet: bool,
    /// Why the last handshake failed, which retries are likely to repeat.
    refusal: Option<Reason>,
    throttle: Throttle<Discriminant<Event>>,
}

impl Reporter {
    pub(in crate::engine) fn new(is_quiet: bool) -> Self {
        Self { is_quiet, ..Self::default() }
    }

    /// The total includes what peers have claimed, which can be anything.
    pub(in crate::engine) fn count_lost(&mut self, messages: u64) {
        self.totals.lost = self.totals.lost.saturating_add(messages);
    }

    /// Whether the owner has to take its events before the socket may take on new peers.
    pub(in crate::engine) fn is_backed_up(&self) -> bool {
        self.owner
            .as_ref()
            .is_some_and(|(queue, _)| queue.len() >= MAX_UNREAD_EVENTS && !queue.is_disconnected())
    }

    fn log(&mut self, event: &Event) {
        let is_trouble = match event {
            Event::Connected { .. } | Event::Unavailable { .. } => false,
            Event::Disconnected { reason, .. } => {
                !matches!(reason, Reason::Closed | Reason::Detached)
            }
            Event::HandshakeFailed { reason, .. } => {
                self.refusal.replace(reason.clone()).as_ref() != Some(reason)
            }
            _ => true,
        };
        match is_trouble {
            _ if self.is_quiet => tracing::debug!("{event}"),
            true => match self.throttle.pass(mem::discriminant(event), Instant::now()) {
                Some(remark) => tracing::warn!("{event}{remark}"),
                None => tracing::debug!("{event}"),
            },
            false => tracing::info!("{event}"),
        }
    }

    pub(in crate::engine) fn emit(&mut self, event: Event) {
        self.log(&event);
        self.monitors.retain_mut(|(monitor, missed)| {
            if *missed > 0 && monitor.try_send(Event::missed(*missed)).is_ok() {
                *missed = 0;
            }
            if *missed > 0 || monitor.try_send(event.clone()).is_err() {
                *missed += 1;
            }
            !monitor.is_disconnected()
        });
        // The owner takes all events at once, so only the first has to wake it.
        if let Some((queue, io)) = &self.owner
            && queue.send(event).is_ok()
            && queue.len() == 1
        {
            io.wake.raise();
        }
    }

    pub(in crate::engine) fn departed(&mut self, peer: PeerStats, reason: Reason) {
        self.totals.add(&peer);
        self.totals.bad_connections += u64::from(matches!(reason, Reason::Protocol(_)));
        self.emit(Event::disconnected(peer, reason));
    }

    pub(in crate::engine) fn handshake_failed(&mut self, peer: PeerStats, reason: Reason) {
        self.totals.bad_connections += 1;
        self.emit(Event::handshake_failed(peer, reason));
    }

    /// Tells the monitors that no more events will come.
    pub(in crate::engine) fn finish(&mut self) {
        self.monitors.clear();
    }
}
