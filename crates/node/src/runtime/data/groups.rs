//! The multicast groups that a node has joined for its publishers' topics.

use std::net::{IpAddr, SocketAddr, UdpSocket};

use fanwire_core::endpoint::{Group, Interface, Target};
use fanwire_node_proto::discovery::MAX_GROUPS;
use fanwire_node_proto::make;
use fanwire_socket::inner::AnySocket;
use fanwire_socket::{Endpoint, Reason};
use foldhash::HashSet;

use crate::monitor::Events;

/// This also holds the groups that could not be joined, so that each is tried only once.
#[derive(Debug, Default)]
pub(super) struct JoinedGroups(HashSet<Endpoint>);

impl JoinedGroups {
    /// Joins the `wanted` groups, and leaves all others.
    pub(super) fn set(
        &mut self,
        wanted: HashSet<Endpoint>,
        socket: &mut AnySocket,
        events: &Events,
    ) {
        for group in self.0.extract_if(|group| !wanted.contains(group)) {
            drop(socket.detach(&group));
        }
        for group in wanted {
            if self.0.len() >= MAX_GROUPS || self.0.contains(&group) {
                continue;
            }
            if let Err(error) = socket.connect(&group) {
                let what = format!("the group {group}, whose topics come by TCP instead,");
                events.emit(make::unavailable(what, Reason::Protocol(error.to_string())));
            }
            self.0.insert(group);
        }
    }
}

/// Returns the endpoint by which this host joins a publisher's group.
///
/// An interface in the publisher's endpoint means nothing on another host. So it is replaced with the interface
/// that leads to the publisher, unless the publisher is on this host.
pub(super) fn localise(group: &str, publisher: Option<SocketAddr>) -> Option<Endpoint> {
    let endpoint: Endpoint = group.parse().ok()?;
    let Target::Multicast(group) = endpoint.target() else { return None };
    let Some(local) = publisher.and_then(local_address_towards) else { return Some(endpoint) };
    let is_same_family = local.is_ipv4() == group.address.is_ipv4();
    let interface = if is_same_family { Interface::Address(local) } else { Interface::Routed };
    Some(Target::Multicast(Group { interface, ..group.clone() }).into())
}

/// Returns this host's address on the route to `other`, unless that is on this host too.
fn local_address_towards(other: SocketAddr) -> Option<IpAddr> {
    let socket = UdpSocket::bind(if other.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
    // Connecting a UDP socket only picks a route, and sends nothing.
    socket.connect(other).ok()?;
    let local = socket.local_addr().ok()?.ip();
    (local != other.ip() && !local.is_loopback()).then_some(local)
}
