//! Follows since when a node has been without a broker.
//!
//! That is earlier than the end of its last connection. The connection may have been dead for a liveness time, and the node
//! may have been frozen before that.

use std::time::{Duration, Instant};

#[derive(Debug)]
pub(super) struct Lapse {
    /// The node has had no broker, and none has told it yet who has left meanwhile.
    pub(super) is_open: bool,
    /// When the latest lapse began.
    pub(super) since: Instant,
    /// Two moments at which the node was running, at least two liveness times apart. It was in touch at the first.
    marks: (Instant, Instant),
}

impl Lapse {
    pub(super) fn new(now: Instant) -> Self {
        Self { is_open: true, since: now, marks: (now, now) }
    }

    pub(super) fn on_turn(&mut self, liveness: Duration, now: Instant) {
        if now >= self.marks.1 + 2 * liveness {
            self.marks = (self.marks.1, now);
        }
    }

    pub(super) fn on_isolated(&mut self) {
        if !std::mem::replace(&mut self.is_open, true) {
            self.since = self.marks.0;
        }
    }
}
