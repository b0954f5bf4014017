//! Notices when no member has been heard for longer than probing allows. The node has then been frozen or cut off, perhaps
//! too briefly for anybody to be given up.

use std::time::{Duration, Instant};

/// A node hears the answer to one of its own probes within this time, not counting round trips.
const LONGEST: Duration = Duration::from_millis(450);

#[derive(Debug, Default)]
pub(super) struct Silence {
    /// When a member was last heard, unless none has been left since.
    heard: Option<Instant>,
}

impl Silence {
    /// Notes a packet of a member that is this `round_trip` away. If that ends a silence, returns when the silence began.
    pub(super) fn on_packet(&mut self, round_trip: Duration, now: Instant) -> Option<Instant> {
        self.heard.replace(now).filter(|&then| now > then + LONGEST + 2 * round_trip)
    }

    /// Notes that the last member has said goodbye, so there is nobody to hear.
    pub(super) fn on_alone(&mut self) {
        self.heard = None;
    }
}
