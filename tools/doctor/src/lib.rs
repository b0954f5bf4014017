//! Finds why messages do not arrive, and listens to a multicast group without joining in.
//!
//! This crate is internal to Fanwire and has no stable API; programs use the `fanwire` crate.
//!
//! `group`, `stream` and `cluster` each examine one kind of place, and write what they find on a
//! `chart`. They open their sockets with the code that real ones use, so they fail where those would.

#![forbid(unsafe_code)]

mod chart;
mod cluster;
mod group;
mod listener;
mod stream;

use std::time::Duration;

use fanwire_socket::inner::inspect::Site;
use fanwire_socket::{Endpoint, Error, Options, SharedKey};

pub use chart::{Chart, Entry, Finding, Severity, counted, quote};
pub use cluster::examine_cluster;
pub use fanwire_pgm::{Health, PacketError, Slowest, Tsi};
pub use fanwire_socket::inner::inspect::is_gated;
pub use listener::{Listener, Refusal, Source, Topic};

/// Long enough for two heartbeats of an idle publisher.
const PATIENCE: Duration = Duration::from_secs(3);
/// How often a wait looks whether the user has had enough.
const GLANCE: Duration = Duration::from_millis(20);

/// The socket that an examination stands in for.
#[derive(Debug, Clone)]
pub struct Patient {
    /// Its security on `tcp://` and `ipc://`, and its kernel buffer.
    pub options: Options,
    /// Its key, on a group.
    pub key: Option<SharedKey>,
    /// The kernel buffer that the options ask for, if they do.
    pub receive_buffer: Option<usize>,
    /// Whether it publishes.
    pub sends: bool,
    /// Its TTL, if it publishes to a group.
    pub hops: u8,
    /// The prefixes that it subscribes to.
    pub topics: Vec<Vec<u8>>,
    /// How long to listen, or to wait for an answer.
    pub timeout: Option<Duration>,
}

/// Examines a multicast group, or what listens at another endpoint.
pub fn examine(endpoint: &Endpoint, patient: &Patient, chart: &mut Chart<'_>) -> Result<(), Error> {
    match Site::of(endpoint) {
        Some(site) => Ok(group::examine(&site, patient, chart)?),
        None => stream::examine(endpoint, patient, chart),
    }
}
