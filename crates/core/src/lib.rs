//! The types that sockets and nodes share: endpoints, errors, events, counters, keys and limits.
//!
//! This crate is internal to Fanwire and has no stable API; programs use the `fanwire` crate. That crate
//! re-exports the types at this root, so their methods for Fanwire's own crates are hidden from the docs.

#![forbid(unsafe_code)]

pub mod auth;
pub mod endpoint;
mod error;
mod event;
pub mod flush_timer;
pub mod key_follower;
pub mod keys;
pub mod limits;
pub mod monitor;
pub mod notify;
pub mod recycler;
mod stats;
pub mod text_file;
pub mod throttle;

pub use auth::{Applicant, Credentials};
pub use endpoint::{Endpoint, EndpointError};
pub use error::Error;
pub use event::{Event, Reason};
pub use keys::{KeyError, KeyPair, PublicKey, SharedKey};
pub use limits::{OptionError, Overflow};
pub use stats::{Closed, PeerId, PeerStats, Stats};
