//! The multicast groups that a node has joined for its publishers' topics.

use std::net::{IpAddr, SocketAddr, UdpSocket};

use fanwire_node_proto::discovery::MAX_GROUPS;
use fanwire_node_proto::make;
use fanwire_socket::inner::AnySocket;
use fanwire_socket::{Endpoint, Reason};
use foldhash::HashSet;

use crate::monitor::Events;

/// Those that could not be joined are here too, so that each is tried once.
#[derive(Debug, Default)]
pub(super) struct Groups(HashSet<Endpoint>);

impl Groups {
    pub(super) fn set(
        &mut self,
        wanted: &HashSet<&Endpoint>,
        socket: &mut AnySocket,
        events: &Events,
    ) {
        self.0
            .extract_if(|group| !wanted.contains(group))
            .for_each(|group| drop(socket.detach(&group)));
        for &group in wanted {
            if self.0.len() < MAX_GROUPS
                && self.0.insert(group.clone())
                && let Err(error) = socket.connect(group)
            {
                let what = format!("the group {group}, whose topics come by TCP instead,");
                events.emit(make::unavailable(what, Reason::Protocol(error.to_string())));
            }
        }
    }
}

/// A publisher's group as this host joins it: on the interface that leads to the publisher, unless
/// that is on this host too.
pub(super) fn localise(group: &str, publisher: Option<SocketAddr>) -> Option<Endpoint> {
    let (scheme, rest) = group.split_once("://")?;
    let place = rest.split_once(';').map_or(rest, |(_, place)| place);
    let text = match publisher.and_then(towards) {
        None => group.into(),
        Some(IpAddr::V4(local)) if !place.contains('[') => format!("{scheme}://{local};{place}"),
        Some(IpAddr::V6(local)) if place.contains('[') => format!("{scheme}://[{local}];{place}"),
        Some(_) => format!("{scheme}://{place}"),
    };
    text.parse().ok().filter(Endpoint::is_multicast)
}

/// This host's address on the way to another host. Connecting a UDP socket sends nothing.
fn towards(other: SocketAddr) -> Option<IpAddr> {
    let socket = UdpSocket::bind(if other.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
    socket.connect(other).ok()?;
    Some(socket.local_addr().ok()?.ip())
        .filter(|local| *local != other.ip() && !local.is_loopback())
}
