//! `epgm://` and `pgm://`: a publisher's link to a group, a subscriber's, and their sockets.
//!
//! Receivers bind the group's address, and so get neither unicast nor another group's traffic.
//! Sources bind their interface's address, and so get only NAKs.

mod member;
pub(crate) mod member_socket;
mod members;
mod refusals;
mod source;
pub(crate) mod source_sockets;
mod sources;
mod tracking;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use fanwire_core::endpoint::{Encapsulation, Group};
use fanwire_core::keys::Secrets;
use fanwire_core::keys::random;
use fanwire_core::{Endpoint, Reason};
use fanwire_engine::{Context, Link};
use fanwire_pgm::{Departure, Secret, Tsi};
use fanwire_sys::fork::keep_from_children;
use fanwire_sys::udp;
use socket2::{Domain, Protocol, Socket, Type};

use super::interface::Local;
use super::kernel::set_dscp;
use super::setup::{MulticastConfig, Setup, TransportConfig};
pub(crate) use member::MemberLink;
pub(crate) use source::SourceLink;

pub(super) const KERNEL_BUFFER: usize = 4 << 20;
const PGM: i32 = 113;
const EXPEDITED_FORWARDING: u8 = 46;

/// A publisher's source in a group, or a subscriber's membership of it.
pub(super) fn link(
    endpoint: &Endpoint,
    group: &Group,
    setup: &Arc<Setup>,
    socket: &Context,
) -> io::Result<Box<dyn Link>> {
    if socket.role.publishes() {
        Ok(Box::new(SourceLink::open(endpoint, group, setup, socket.now)?))
    } else {
        Ok(Box::new(MemberLink::join(endpoint, group, setup, socket.now)?))
    }
}

/// What tells one publisher's stream from others, and where it goes.
#[derive(Debug)]
pub(crate) struct SourceIdentity {
    tsi: Tsi,
    ip: IpAddr,
    place: Place,
}

fn reason(why: Departure) -> Reason {
    if why == Departure::Finished { Reason::Closed } else { Reason::TimedOut }
}

/// A group on one interface, however its endpoint is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Place {
    encapsulation: Encapsulation,
    interface: u32,
    address: SocketAddr,
}

impl Place {
    fn new(group: &Group, local: Local) -> Self {
        Self { encapsulation: group.encapsulation, interface: local.index, address: group.address }
    }
}

/// The bytes of IP and UDP headers around each packet that leaves from `ip`.
pub(crate) fn overhead(encapsulation: Encapsulation, ip: IpAddr) -> usize {
    match (encapsulation, ip) {
        (Encapsulation::Raw, _) => 20,
        (Encapsulation::Udp, IpAddr::V4(_)) => 28,
        (Encapsulation::Udp, IpAddr::V6(_)) => 48,
    }
}

/// The PGM packet in what a socket has read. A raw socket reads the IP header too.
pub(crate) fn packet_in(encapsulation: Encapsulation, datagram: &[u8]) -> &[u8] {
    match (encapsulation, datagram) {
        (Encapsulation::Raw, [first, ..]) => {
            datagram.get(usize::from(first & 0x0F) * 4..).unwrap_or_default()
        }
        _ => datagram,
    }
}

/// The group's key, if there is one, with a salt for one more source or member.
pub(crate) fn secret(config: &MulticastConfig) -> io::Result<Option<Secret>> {
    config
        .key
        .as_ref()
        .map(|key| Ok(Secret { key: *key.first().bytes(), salt: random()? }))
        .transpose()
}

/// Returns a group's keys, unless they still have the `known` version or there are none.
fn changed_keys(config: &MulticastConfig, known: &mut u64) -> Option<Secrets> {
    let key = config.key.as_ref()?;
    (std::mem::replace(known, key.version()) != *known).then(|| key.secrets())
}

/// A socket whose multicast leaves through `local`.
pub(crate) fn open(
    encapsulation: Encapsulation,
    local: Local,
    hops: u32,
    loopback: bool,
) -> io::Result<Socket> {
    let domain = Domain::for_address((local.ip, 0).into());
    let socket = match encapsulation {
        Encapsulation::Udp => Socket::new(domain, Type::DGRAM.nonblocking(), None),
        Encapsulation::Raw => {
            Socket::new(domain, Type::RAW.nonblocking(), Some(Protocol::from(PGM)))
                .map_err(explain_raw)
        }
    }?;
    keep_from_children(&socket)?;
    // A round trip should measure the network, and not how busy the hosts are.
    udp::enable_timestamps(&socket);
    udp::receive_only_own_groups(&socket, local.ip.is_ipv4())?;
    match local.ip {
        IpAddr::V4(ip) => {
            socket.set_multicast_if_v4(&ip)?;
            socket.set_multicast_ttl_v4(hops)?;
            socket.set_multicast_loop_v4(loopback)?;
        }
        IpAddr::V6(_) => {
            socket.set_multicast_if_v6(local.index)?;
            socket.set_multicast_hops_v6(hops)?;
            socket.set_multicast_loop_v6(loopback)?;
        }
    }
    Ok(socket)
}

/// Marks what a socket sends from `local`, if the settings ask for that.
fn mark(socket: &Socket, local: Local, config: &TransportConfig) -> io::Result<()> {
    let expedited = config.multicast.expedited && local.ip.is_ipv4();
    let dscp = config.kernel.dscp.or(expedited.then_some(EXPEDITED_FORWARDING));
    dscp.map_or(Ok(()), |dscp| set_dscp(socket, dscp))
}

fn explain_raw(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::PermissionDenied => io::Error::new(
            error.kind(),
            "pgm:// needs the CAP_NET_RAW capability; epgm:// needs none, if all members use it",
        ),
        _ => error,
    }
}

/// Fanwire sockets share a port by `SO_REUSEADDR`, and libzmq only by `SO_REUSEPORT`.
///
/// The second is set after binding where possible. Sockets that bind with it form a group, and when
/// a multicast packet is for just one of them, Linux can hand it to another of the group instead.
pub(crate) fn bind_shared(socket: &Socket, address: SocketAddr) -> io::Result<()> {
    socket.set_reuse_address(true)?;
    let bound = socket.bind(&address.into());
    socket.set_reuse_port(true)?;
    bound.or_else(|_| socket.bind(&address.into())).map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => {
            let port = address.port();
            io::Error::new(error.kind(), format!("UDP port {port} is held by another user, or by a program that does not share it"))
        }
        _ => error,
    })
}
