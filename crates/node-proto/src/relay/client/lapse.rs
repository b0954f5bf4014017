//! Follows since when a node has been out of touch with each broker.
//!
//! That is earlier than the end of their connection. The connection may have been dead for a liveness time, and the node
//! may have been frozen before that.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// The node remembers this many brokers that it has lost.
const MAX_LOST: usize = 64;

#[derive(Debug)]
pub(super) struct Lapses {
    created: Instant,
    /// Two moments at which the node was running, at least two liveness times apart. A connection that is still there has
    /// worked at the first.
    marks: (Instant, Instant),
    /// The identifiers of the lost brokers, each with the start of its lapse. The latest comes first.
    lost: VecDeque<(u64, Instant)>,
}

impl Lapses {
    pub(super) fn new(now: Instant) -> Self {
        Self { created: now, marks: (now, now), lost: VecDeque::new() }
    }

    pub(super) fn on_turn(&mut self, liveness: Duration, now: Instant) {
        if now >= self.marks.1 + 2 * liveness {
            self.marks = (self.marks.1, now);
        }
    }

    /// Notes the loss of a broker, which has told the node all about the previous lapse.
    pub(super) fn on_lost(&mut self, broker: u64) {
        self.lost.retain(|&(other, _)| other != broker);
        self.lost.truncate(MAX_LOST - 1);
        self.lost.push_front((broker, self.marks.0));
    }

    /// Returns since when the node has been out of touch with a broker. For one that it has never had, that is its own start.
    pub(super) fn since(&self, broker: u64) -> Instant {
        self.lost.iter().find(|&&(other, _)| other == broker).map_or(self.created, |it| it.1)
    }
}
