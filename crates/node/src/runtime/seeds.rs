//! Turning seeds into addresses. Names are looked up again and again, on a thread that may block.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use fanwire_node_proto::make;
use fanwire_sys::process::spawn_service;

use super::Runtime;
use crate::NodeEvent;

const PERIOD: Duration = Duration::from_secs(5);
/// A name may be missing only because its host is still starting.
const RETRY: Duration = Duration::from_millis(500);
/// So many of one name's addresses are used.
const MAX_ADDRESSES: usize = 64;

struct Seed {
    text: String,
    addresses: Vec<SocketAddr>,
    failing: bool,
}

/// Gives all of the seeds' addresses, whenever they have been looked up.
pub(super) fn watch(
    runtime: &Arc<Runtime>,
    seeds: &[String],
    ipv6: bool,
) -> io::Result<Receiver<Vec<SocketAddr>>> {
    let (sender, receiver) = mpsc::channel();
    let mut seeds: Vec<_> = seeds
        .iter()
        .map(|text| Seed { text: text.clone(), addresses: Vec::new(), failing: false })
        .collect();
    // Plain addresses do not wait for a slow name server.
    seeds.sort_by_key(Seed::is_name);
    let (weak, has_names) = (Arc::downgrade(runtime), seeds.iter().any(Seed::is_name));
    let work = move || loop {
        for place in 0..seeds.len() {
            let trouble = seeds[place].look_up(ipv6);
            let all = seeds.iter().flat_map(|seed| seed.addresses.iter().copied()).collect();
            let Some(runtime) = weak.upgrade().filter(|_| sender.send(all).is_ok()) else { return };
            trouble.into_iter().for_each(|event| runtime.events.emit(event));
            runtime.lookout.flag.raise();
        }
        if !has_names {
            return;
        }
        thread::sleep(if seeds.iter().any(|seed| seed.failing && seed.is_name()) {
            RETRY
        } else {
            PERIOD
        });
    };
    spawn_service("fanwire-seeds", work).map(|()| receiver)
}

impl Seed {
    fn is_name(&self) -> bool {
        self.text.parse::<SocketAddr>().is_err()
    }

    /// A failure leaves the addresses as they were, and is told the first time.
    fn look_up(&mut self, ipv6: bool) -> Option<NodeEvent> {
        let usable = |found: std::vec::IntoIter<SocketAddr>| {
            let addresses: Vec<_> =
                found.filter(|address| ipv6 || address.is_ipv4()).take(MAX_ADDRESSES).collect();
            let only_ipv6 =
                || io::Error::other("it has no IPv4 address, and the node does not listen at [::]");
            Some(addresses).filter(|addresses| !addresses.is_empty()).ok_or_else(only_ipv6)
        };
        let found = self
            .text
            .to_socket_addrs()
            .and_then(usable)
            .map(|addresses| self.addresses = addresses);
        let was_failing = std::mem::replace(&mut self.failing, found.is_err());
        let error = found.err().filter(|_| !was_failing)?;
        Some(make::unavailable(format!("the seed {}", self.text), error))
    }
}
