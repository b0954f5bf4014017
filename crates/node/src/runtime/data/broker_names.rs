//! Looking up the host names in the brokers' endpoints, to find all brokers behind a name.

use std::io;

use fanwire_socket::Endpoint;
use foldhash::HashMap;

use super::Input;
use crate::logic::brokers::Lookup;
use crate::runtime::names::{self, Families};
use crate::runtime::signal::WakingSender;

/// Sends the data thread the outcome of each look-up, for as long as that thread runs.
pub(in crate::runtime) fn watch(
    brokers: &[Endpoint],
    to_data: WakingSender<Input>,
) -> io::Result<()> {
    let by_address: HashMap<String, Endpoint> = brokers
        .iter()
        .filter(|broker| broker.scheme() == "tcp" && broker.socket_addr().is_none())
        .map(|broker| (broker.address().to_owned(), broker.clone()))
        .collect();
    if by_address.is_empty() {
        return Ok(());
    }
    let texts = Vec::from_iter(by_address.keys().cloned());
    names::watch(texts, Families::Ipv4AndIpv6, move |name, _, error| {
        let endpoint = by_address[&name.text].clone();
        let lookup = Lookup { name: endpoint, addresses: name.addresses.clone(), error };
        to_data.send(Input::Lookup(lookup))
    })
}
