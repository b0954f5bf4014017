//! Finds why messages do not arrive, and listens to a multicast group without joining in.
//!
//! This crate is internal to Fanwire and has no stable API; programs use the `fanwire` crate.
//!
//! `group`, `stream` and `cluster` each examine one kind of place, and write what they find to a
//! `report`. They open their sockets with the same code as real sockets, so they fail where those would.

#![forbid(unsafe_code)]

mod cluster;
mod group;
mod listener;
mod report;
mod stream;

use std::time::Duration;

use fanwire_socket::inner::inspect::GroupEndpoint;
use fanwire_socket::{Endpoint, Error, Options, SharedKey};

pub use cluster::examine_cluster;
pub use fanwire_pgm::{Health, PacketError, Slowest, Tsi};
pub use fanwire_socket::inner::inspect::is_gated;
pub use listener::{Listener, Refusal, Source, Topic};
pub use report::{Entry, Finding, Report, Severity, counted, quote};

/// How long to wait, unless the user says otherwise. It is long enough for two heartbeats of an idle publisher.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3);
/// How often a wait checks whether the user has stopped the examination.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The settings of the socket that the doctor imitates.
#[derive(Debug, Clone)]
pub struct SocketConfig {
    /// Its security on `tcp://` and `ipc://`, and its kernel buffer.
    pub options: Options,
    /// Its shared key, if it uses a multicast group.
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
pub fn examine(
    endpoint: &Endpoint,
    config: &SocketConfig,
    report: &mut Report<'_>,
) -> Result<(), Error> {
    match GroupEndpoint::of(endpoint) {
        Some(group_endpoint) => Ok(group::examine(&group_endpoint, config, report)?),
        None => stream::examine(endpoint, config, report),
    }
}
