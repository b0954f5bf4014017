//! All of a socket's settings, sorted by the part that owns them.

use std::time::Duration;

use fanwire_engine::{Config, Notice, Place};

use crate::hook::Hook;
use crate::transport::TransportConfig;

/// A function that hears each step in the life of each connection.
pub type Observer = dyn Fn(&Place, &Notice) + Send + Sync;

/// What [`Options`](crate::Options) holds. Some of it has no public setter, and is only for the C library, nodes
/// and brokers.
#[derive(Debug, Clone, Default)]
pub struct Settings {
    /// The settings of the socket's core.
    pub engine: Config,
    /// The settings of its transports.
    pub transports: TransportConfig,
    /// The settings of its driver.
    pub driver: DriverConfig,
}

impl Settings {
    /// The key whose file the socket follows, if it has a key.
    pub(crate) fn followed_key(&self) -> Option<&fanwire_core::SharedKey> {
        let of_cluster = self.engine.session.cluster.as_ref().map(|cluster| &cluster.key);
        of_cluster.or(self.transports.multicast.key.as_ref())
    }
}

/// The settings for waiting, threads and reporting.
#[derive(Debug, Clone)]
pub struct DriverConfig {
    /// Whether a heavy stream is handled in batches.
    pub batching: bool,
    /// How long a blocking call polls before it sleeps.
    pub spin: Duration,
    /// The most threads that share a publisher's writes.
    pub io_threads: usize,
    /// Whether events are logged only at the debug level.
    pub is_quiet: bool,
    /// Whether the callers are a C program's threads. A signal's handler then ends their waits, and they can be cancelled.
    pub is_for_c: bool,
    /// Hears each step in the life of each connection.
    pub observer: Option<Hook<Observer>>,
}

impl Default for DriverConfig {
    fn default() -> Self {
        Self {
            batching: true,
            spin: Duration::ZERO,
            io_threads: 1,
            is_quiet: false,
            is_for_c: false,
            observer: None,
        }
    }
}
