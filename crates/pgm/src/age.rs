//! How long a source has been running. It tells a late joiner from a receiver that was there at the
//! start and has missed the opening.

use std::time::Duration;

/// Each step is 9% longer than the one before.
const STEPS_PER_DOUBLING: f64 = 8.0;

/// A time that is stored in one byte n, rounded up to 2^(n/8) ms.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Age(pub(crate) u8);

impl Age {
    pub(crate) fn new(age: Duration) -> Self {
        Self(((age.as_secs_f64() * 1e3).log2() * STEPS_PER_DOUBLING).ceil() as u8)
    }

    /// Whether the source may have started within the last `time`.
    pub(crate) fn may_be_within(self, time: Duration) -> bool {
        self.0 <= Self::new(time).0
    }

    /// Whether the source has certainly started within the last `time`.
    pub(crate) fn is_within(self, time: Duration) -> bool {
        self.0 < Self::new(time).0
    }
}
