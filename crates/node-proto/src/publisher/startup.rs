//! The first moments of a publisher, or of its broker, when subscribers may exist that it has not
//! heard of yet.

use std::time::{Duration, Instant};

use crate::discovery::DISCOVERY;

/// By this age, a node has met the nodes that answer its first beacon.
const FIRST_ANSWERS: Duration = Duration::from_millis(20);
/// By this age, a node has met the nodes that answer its second beacon.
const SECOND_ANSWERS: Duration = Duration::from_millis(60);

#[derive(Debug)]
pub(super) struct Startup {
    created: Instant,
    /// Until this time, there may be members that are not known yet.
    pub(super) forming: Instant,
    /// Until this time, a full blocking history waits for a first subscriber.
    alone_until: Instant,
    /// When the node last reached a broker after having none.
    pub(super) renewed: Option<Instant>,
    is_isolated: bool,
}

impl Startup {
    pub(super) fn new(uses_brokers: bool, now: Instant) -> Self {
        Self {
            created: now,
            forming: now + DISCOVERY,
            alone_until: now + SECOND_ANSWERS,
            renewed: None,
            is_isolated: uses_brokers,
        }
    }

    /// Notes a new broker, whose other nodes will have registered by the time that it `settles`.
    pub(super) fn on_broker_up(&mut self, settles: Instant) {
        self.forming = self.forming.max(settles);
        self.alone_until = self.alone_until.max(settles);
    }

    pub(super) fn on_isolated(&mut self) {
        self.is_isolated = true;
    }

    /// Notes that a broker has named the subscribers of this node's topics.
    pub(super) fn on_listed(&mut self, now: Instant) {
        if self.is_isolated {
            self.is_isolated = false;
            self.renewed = Some(now);
        }
    }

    /// Whether a blocking history may grow by half, rather than drop what late subscribers would
    /// miss.
    pub(super) fn allows_growth(&self, now: Instant) -> bool {
        now < self.alone_until + SECOND_ANSWERS
    }

    /// Whether a full blocking history must wait for subscribers that may still come. `connected`
    /// counts the present ones.
    pub(super) fn awaits_subscribers(
        &self,
        connected: impl FnOnce() -> usize,
        now: Instant,
    ) -> bool {
        now < self.created + FIRST_ANSWERS || (now < self.alone_until && connected() == 0)
    }
}
