//! Recordings, which are folders of MCAP files.
//!
//! This crate is internal to Fanwire and has no stable API; programs use the `fanwire` crate.
//!
//! `container` has what any MCAP file needs, and `mapping` says how messages and gaps are stored in one. `read` yields them
//! again. `record` writes a folder, and serves it to receivers that catch up.

#![forbid(unsafe_code)]

mod container;
mod mapping;
mod name;
mod read;
pub mod record;

use std::io;
use std::path::Path;

pub use read::{Damage, Entries, Recorded, RecordedGap, RecordedMessage, Recording};

/// Returns a function that says in an error what could not be done to which file.
fn cannot<'a>(what: &'a str, path: &'a Path) -> impl Fn(io::Error) -> io::Error + 'a {
    move |error| io::Error::new(error.kind(), format!("cannot {what} {path:?}: {error}"))
}
