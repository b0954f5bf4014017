//! Looking up host names again and again, on a thread that may block.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::thread;
use std::time::Duration;

use fanwire_sys::process::spawn_service;

const REFRESH_PERIOD: Duration = Duration::from_secs(5);
/// A failed name is tried again this soon, because its host may only be starting.
const RETRY_PERIOD: Duration = Duration::from_millis(500);
/// The number of one name's addresses that are used.
const MAX_ADDRESSES: usize = 64;

/// The addresses that a node can use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Families {
    Ipv4Only,
    Ipv4AndIpv6,
}

/// A `HOST:PORT`, and its addresses from the last look-up that succeeded.
pub(super) struct Name {
    pub(super) text: String,
    pub(super) addresses: Vec<SocketAddr>,
    is_failing: bool,
}

/// Starts a thread that calls `on_lookup` after each look-up, until that returns false.
///
/// `on_lookup` gets the name that was looked up, all names, and the error if that name has just begun to fail.
pub(super) fn watch(
    texts: impl IntoIterator<Item = String>,
    families: Families,
    mut on_lookup: impl FnMut(&Name, &[Name], Option<io::Error>) -> bool + Send + 'static,
) -> io::Result<()> {
    let new_name = |text| Name { text, addresses: Vec::new(), is_failing: false };
    let mut names = Vec::from_iter(texts.into_iter().map(new_name));
    // Plain addresses go first, so that they do not wait for a slow name server.
    names.sort_by_key(Name::needs_name_server);
    spawn_service("fanwire-names", move || {
        loop {
            for index in 0..names.len() {
                let error = names[index].look_up(families);
                if !on_lookup(&names[index], &names, error) {
                    return;
                }
            }
            if !names.iter().any(Name::needs_name_server) {
                return;
            }
            let is_failing = names.iter().any(|name| name.is_failing && name.needs_name_server());
            thread::sleep(if is_failing { RETRY_PERIOD } else { REFRESH_PERIOD });
        }
    })
}

/// Returns one or more addresses of a `HOST:PORT`. This can block for seconds.
pub(super) fn resolve(text: &str, families: Families) -> io::Result<Vec<SocketAddr>> {
    let is_usable = |address: &SocketAddr| address.is_ipv4() || families == Families::Ipv4AndIpv6;
    let addresses = Vec::from_iter(text.to_socket_addrs()?.filter(is_usable).take(MAX_ADDRESSES));
    if addresses.is_empty() {
        return Err(io::Error::other(
            "it has no IPv4 address, and the node does not listen at [::]",
        ));
    }
    Ok(addresses)
}

impl Name {
    fn needs_name_server(&self) -> bool {
        self.text.parse::<SocketAddr>().is_err()
    }

    /// Returns the error if the name has just begun to fail. A failure leaves the addresses as they were.
    fn look_up(&mut self, families: Families) -> Option<io::Error> {
        let outcome = resolve(&self.text, families);
        let was_failing = std::mem::replace(&mut self.is_failing, outcome.is_err());
        match outcome {
            Ok(addresses) => {
                self.addresses = addresses;
                None
            }
            Err(error) => (!was_failing).then_some(error),
        }
    }
}
