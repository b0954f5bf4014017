//! Looking names up again and again, on a thread that may block.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::thread;
use std::time::Duration;

use fanwire_sys::process::spawn_service;

const PERIOD: Duration = Duration::from_secs(5);
/// A name may be missing only because its host is still starting.
const RETRY: Duration = Duration::from_millis(500);
/// So many of one name's addresses are used.
const MAX_ADDRESSES: usize = 64;

/// A `HOST:PORT`, and what it stood for when it was last found.
pub(super) struct Name {
    pub(super) text: String,
    pub(super) addresses: Vec<SocketAddr>,
    failing: bool,
}

/// Calls `tell` after each look-up, until that returns false. It gets all names, the place of the one that was looked
/// up, and the error if that one has just begun to fail.
pub(super) fn watch(
    texts: impl IntoIterator<Item = String>,
    ipv6: bool,
    mut tell: impl FnMut(&[Name], usize, Option<io::Error>) -> bool + Send + 'static,
) -> io::Result<()> {
    let new = |text| Name { text, addresses: Vec::new(), failing: false };
    let mut names = Vec::from_iter(texts.into_iter().map(new));
    // Plain addresses do not wait for a slow name server.
    names.sort_by_key(|name| is_name(&name.text));
    let has_names = names.iter().any(|name| is_name(&name.text));
    let work = move || loop {
        for place in 0..names.len() {
            let error = names[place].look_up(ipv6);
            if !tell(&names, place, error) {
                return;
            }
        }
        if !has_names {
            return;
        }
        let is_failing = names.iter().any(|name| name.failing && is_name(&name.text));
        thread::sleep(if is_failing { RETRY } else { PERIOD });
    };
    spawn_service("fanwire-names", work)
}

/// Whether a `HOST:PORT` has a name for its host, and no plain address.
pub(super) fn is_name(text: &str) -> bool {
    text.parse::<SocketAddr>().is_err()
}

/// The addresses of a `HOST:PORT` that a node can use, which are at least one. It can block for seconds.
pub(super) fn resolve(text: &str, ipv6: bool) -> io::Result<Vec<SocketAddr>> {
    let usable = text.to_socket_addrs()?.filter(|address| ipv6 || address.is_ipv4());
    let addresses = Vec::from_iter(usable.take(MAX_ADDRESSES));
    if addresses.is_empty() {
        return Err(io::Error::other(
            "it has no IPv4 address, and the node does not listen at [::]",
        ));
    }
    Ok(addresses)
}

impl Name {
    /// A failure leaves the addresses as they were, and is returned the first time.
    fn look_up(&mut self, ipv6: bool) -> Option<io::Error> {
        let found = resolve(&self.text, ipv6).map(|addresses| self.addresses = addresses);
        let was_failing = std::mem::replace(&mut self.failing, found.is_err());
        found.err().filter(|_| !was_failing)
    }
}
