//! Turning seeds into addresses.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use fanwire_node_proto::make;

use super::{Runtime, names};

/// Gives all of the seeds' addresses, whenever they have been looked up.
pub(super) fn watch(
    runtime: &Arc<Runtime>,
    seeds: &[String],
    ipv6: bool,
) -> io::Result<Receiver<Vec<SocketAddr>>> {
    let ((sender, receiver), weak) = (mpsc::channel(), Arc::downgrade(runtime));
    names::watch(seeds.iter().cloned(), ipv6, move |seeds, place, error| {
        let all = seeds.iter().flat_map(|seed| seed.addresses.iter().copied()).collect();
        let Some(runtime) = weak.upgrade().filter(|_| sender.send(all).is_ok()) else {
            return false;
        };
        if let Some(error) = error {
            runtime
                .events
                .emit(make::unavailable(format!("the seed {}", seeds[place].text), error));
        }
        runtime.lookout.flag.raise();
        true
    })?;
    Ok(receiver)
}
