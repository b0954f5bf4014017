//! The state of a subscriber that is common to all its publishers.

use std::time::Instant;

use fanwire_core::recycler::Recycler;

use super::newest::{KeptValues, Moment};
use super::sinks::{Routes, SinkIndex, Sinks};
use super::subscriptions::{Since, Subscriptions};
use super::writer::Writer;
use crate::protocol::relay::Keep;
use crate::{HostClock, NodeId};

#[derive(Debug)]
pub(super) struct Shared {
    pub(super) id: NodeId,
    pub(super) created: Instant,
    pub(super) host_clock: Option<HostClock>,
    pub(super) largest: usize,
    pub(super) is_patient: bool,
    pub(super) subscriptions: Subscriptions,
    pub(super) sinks: Sinks,
    pub(super) held_bytes: usize,
    /// The buffers in which large values are put together.
    pub(super) recycler: Recycler,
    /// Until this time, the program is waiting for all kept values and reads none of them.
    pub(super) awaited_until: Option<Instant>,
}

impl Shared {
    /// Whether some queue has had neither these values from a broker nor a newer one.
    pub(super) fn awaits(&self, keep: &Keep<'_>, now: Instant) -> bool {
        !self.awaiting(keep, now).is_empty()
    }

    /// Returns the queues that existed before the values were published, and so may have missed
    /// earlier messages. This includes a queue that has had a newer value from another publisher.
    pub(super) fn lacking(&self, keep: &Keep<'_>, now: Instant) -> Routes {
        let since = self.subscriptions.since(keep.topic).map_or(now, |since| since.instant);
        let mut routes =
            self.routes_where(keep, now, |route, kept| !self.sinks.has_had(route, kept));
        routes.retain(|&mut route| {
            now.saturating_duration_since(since.max(self.sinks.added(route))) > keep.age
        });
        routes
    }

    /// Returns the queues that have had neither these values nor a newer one.
    pub(super) fn awaiting(&self, keep: &Keep<'_>, now: Instant) -> Routes {
        self.routes_where(keep, now, |route, kept| self.sinks.awaits(route, kept))
    }

    fn routes_where(
        &self,
        keep: &Keep<'_>,
        now: Instant,
        is_meant: impl Fn(SinkIndex, KeptValues<'_>) -> bool,
    ) -> Routes {
        let Keep { publisher, topic, .. } = *keep;
        let Some(Since { version: since, .. }) = self.subscriptions.since(topic) else {
            return Routes::new();
        };
        let registration = keep.start.0.registration();
        let moment = Moment::of(keep.age, now, self.created);
        let kept = KeptValues { topic, publisher, registration, moment, since };
        let mut routes = self.subscriptions.routes(topic);
        routes.retain(|&mut route| is_meant(route, kept));
        routes
    }

    pub(super) fn is_awaited(&self, now: Instant) -> bool {
        self.awaited_until.is_some_and(|until| now < until)
    }

    #[inline]
    pub(super) fn writer(&mut self, publisher: NodeId) -> Writer<'_> {
        Writer {
            publisher,
            sinks: &mut self.sinks,
            held_bytes: &mut self.held_bytes,
            recycler: &mut self.recycler,
        }
    }
}
