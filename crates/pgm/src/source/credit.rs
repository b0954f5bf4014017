//! Limits how many repairs one receiver may put ahead of new data.

/// Each new packet earns each receiver this much of a repair, which keeps up with 25% loss.
const CREDIT_PER_PACKET: f32 = 1.0 / 3.0;
const MAX_CREDIT: f32 = 256.0;

#[derive(Debug, Clone, Copy)]
pub(super) struct Credit {
    repairs: f32,
    /// The end of the stream when the credit was last updated.
    end: u64,
}

impl Credit {
    pub(super) fn new(end: u64) -> Self {
        Self { repairs: MAX_CREDIT, end }
    }

    /// Spends the credit for one repair, and returns whether there was enough. `end` is the first
    /// packet that has not been sent yet.
    pub(super) fn spend(&mut self, end: u64) -> bool {
        let earned = (end - self.end) as f32 * CREDIT_PER_PACKET;
        self.end = end;
        self.repairs = (self.repairs + earned).min(MAX_CREDIT);
        let is_enough = self.repairs >= 1.0;
        if is_enough {
            self.repairs -= 1.0;
        }
        is_enough
    }
}
