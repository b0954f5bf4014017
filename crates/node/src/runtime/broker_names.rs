//! Finding all the brokers behind a name.
//!
//! A socket that dials a name takes the first address that answers. Two nodes could then end up at different brokers
//! and never meet. So once a name is seen to stand for several hosts, the node dials each of its addresses.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use fanwire_socket::Endpoint;
use foldhash::HashMap;

use super::{Signal, names};

const TCP: &str = "tcp://";

/// The outcome of one look-up.
#[derive(Debug)]
pub(super) struct Lookup {
    pub(super) name: Endpoint,
    /// These are from the last look-up that succeeded.
    pub(super) addresses: Vec<SocketAddr>,
    /// It is there only when the name has just begun to fail.
    pub(super) error: Option<io::Error>,
}

impl Lookup {
    /// Whether the name stands for more than one host, counting the address that it has led to `before`.
    pub(super) fn has_several_hosts(&self, before: Option<SocketAddr>) -> bool {
        let has_moved = before.is_some_and(|address| !self.addresses.contains(&address));
        let [ipv4, ipv6] = self.endpoints().map(|family| family.len());
        ipv4 > 1 || ipv6 > 1 || (has_moved && !self.addresses.is_empty())
    }

    /// Its IPv4 and its IPv6 endpoints.
    pub(super) fn endpoints(&self) -> [Vec<Endpoint>; 2] {
        let mut addresses = self.addresses.clone();
        addresses.sort();
        addresses.dedup();
        [true, false].map(|ipv4| {
            let family = addresses.iter().filter(|address| address.is_ipv4() == ipv4);
            family.filter_map(|address| format!("{TCP}{address}").parse().ok()).collect()
        })
    }
}

/// Looks up the names among `brokers` for as long as the node runs. Each outcome goes to `news`, and raises `signal`.
pub(super) fn watch<News: From<Lookup> + Send + 'static>(
    brokers: &[Endpoint],
    news: Sender<News>,
    signal: &Arc<Signal>,
) -> io::Result<()> {
    let named = HashMap::from_iter(brokers.iter().filter_map(|broker| {
        let text = broker.as_ref().strip_prefix(TCP).filter(|text| names::is_name(text))?;
        Some((text.to_owned(), broker.clone()))
    }));
    if named.is_empty() {
        return Ok(());
    }
    let signal = Arc::downgrade(signal);
    names::watch(Vec::from_iter(named.keys().cloned()), true, move |names, place, error| {
        let (name, addresses) = (named[&names[place].text].clone(), names[place].addresses.clone());
        let is_heard = news.send(Lookup { name, addresses, error }.into()).is_ok();
        signal.upgrade().inspect(|signal| signal.flag.raise()).is_some() && is_heard
    })
}
