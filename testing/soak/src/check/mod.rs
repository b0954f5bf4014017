//! The invariants. Nothing here does I/O, and a broken one is a sentence that says which and how.

mod account;
mod books;
mod usage;

pub(crate) use account::Totals;
pub(crate) use books::Books;
pub(crate) use usage::{Trend, Usage};

pub(crate) type Verdict = Result<(), String>;

macro_rules! ensure {
    ($holds:expr, $($broken:tt)+) => {
        if !$holds {
            return Err(format!($($broken)+));
        }
    };
}
pub(crate) use ensure;
