//! The invariants that a run must keep. Nothing here does I/O.

mod delivery;
mod stream;
mod usage;

pub(crate) use delivery::DeliveryChecker;
pub(crate) use stream::Totals;
pub(crate) use usage::{MIN_MEMORY_RUN, Trend, Usage};

/// The error is a sentence that says which invariant is broken, and how.
pub(crate) type CheckResult = Result<(), String>;

/// Returns an error with a formatted message unless a condition holds.
macro_rules! ensure {
    ($holds:expr, $($broken:tt)+) => {
        if !$holds {
            return Err(format!($($broken)+));
        }
    };
}
pub(crate) use ensure;
