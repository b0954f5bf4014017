//! Turning seeds into addresses.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use fanwire_node_proto::make;

use crate::monitor::Events;
use crate::runtime::names::{self, Families};
use crate::runtime::signal::WakingSender;

/// Sends the addresses of all seeds after each look-up, for as long as the discovery thread runs.
pub(super) fn watch(
    seeds: &[String],
    families: Families,
    events: Arc<Events>,
    to_discovery: WakingSender<Vec<SocketAddr>>,
) -> io::Result<()> {
    names::watch(seeds.iter().cloned(), families, move |seed, all_seeds, error| {
        let addresses = all_seeds.iter().flat_map(|seed| &seed.addresses).copied().collect();
        let is_running = to_discovery.send(addresses);
        if is_running && let Some(error) = error {
            events.emit(make::unavailable(format!("the seed {}", seed.text), error));
        }
        is_running
    })
}
