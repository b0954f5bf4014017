//! A member's part in finding a packet size that its path carries.

use crate::packet::MAX_PACKET;

/// Once so many of the smallest probes have come, chance does not explain that all of a larger size were lost.
const SMALLEST_PROBES: u32 = 12;

#[derive(Debug, Default)]
pub(super) struct PathMtu {
    /// How many probes of the smallest size have come since the last verdict.
    smallest: u32,
    /// The size of the largest probe that has come since the last verdict.
    largest: u16,
    /// The largest packet that the path has been found to carry.
    pub(super) verdict: Option<u16>,
    /// The fragments that have come of one packet.
    partial: Vec<u8>,
}

impl PathMtu {
    pub(super) fn on_probe(&mut self, size: u16, is_smallest: bool) {
        self.largest = self.largest.max(size);
        self.smallest += u32::from(is_smallest);
        if self.smallest == SMALLEST_PROBES {
            self.verdict = Some(self.largest);
            self.smallest = 0;
            self.largest = 0;
        }
    }

    /// Returns the packet that a fragment completes. Fragments come one after another. If those of two
    /// packets are mixed up, the result fails its checksum.
    pub(super) fn on_fragment(&mut self, total: u16, offset: u16, bytes: &[u8]) -> Option<Vec<u8>> {
        let total = usize::from(total);
        let offset = usize::from(offset);
        if offset == 0 {
            self.partial.clear();
        }
        if offset != self.partial.len() || offset + bytes.len() > total.min(MAX_PACKET) {
            return None;
        }
        self.partial.extend_from_slice(bytes);
        (self.partial.len() == total).then(|| std::mem::take(&mut self.partial))
    }
}
