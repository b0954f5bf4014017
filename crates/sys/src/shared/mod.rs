//! Memory that two processes share, without either having to trust the other.
//!
//! Each `region` is written by one process, and is read-only to all others. They only ever copy out of it,
//! and check what they have copied. `ring` is the protocol on top, and `passing` gets a region to a peer.

mod passing;
mod region;
mod ring;

pub use passing::{Passed, peer_user, receive, send_descriptor};
pub use region::{Probe, Region, View};
pub use ring::{Corrupt, HEADER, Pool, Reference, Ring, WakeReason};
