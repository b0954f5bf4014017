//! Counts a source's transmissions. The source works out our loss and round trip from these counts.

use std::time::Instant;

use crate::sequence;

#[derive(Debug)]
pub(super) struct TransmissionCounter {
    /// The number of transmissions that the source has made, as far as we know.
    pub(super) known: u32,
    /// When the newest of them arrived. It is `None` if we know of that one only from an SPM.
    pub(super) newest: Option<Instant>,
    pub(super) arrived: u32,
}

impl TransmissionCounter {
    pub(super) fn new(first_heard: u32) -> Self {
        Self { known: first_heard.wrapping_sub(1), newest: None, arrived: 0 }
    }

    pub(super) fn arrive(&mut self, transmissions: u32, now: Instant) {
        self.arrived = self.arrived.wrapping_add(1);
        if sequence::is_after(transmissions, self.known) {
            self.known = transmissions;
            self.newest = Some(now);
        }
    }

    pub(super) fn learn(&mut self, transmissions: u32) {
        if sequence::is_after(transmissions, self.known) {
            self.known = transmissions;
            self.newest = None;
        }
    }
}
