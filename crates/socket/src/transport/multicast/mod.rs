//! The sockets of `epgm://` and `pgm://`.
//!
//! Receivers bind the group's address, and so get neither unicast nor another group's traffic.
//! Sources bind their interface's address, and so get only NAKs.

mod home;
pub(crate) mod inspect;
mod member;
mod source;

use std::io;
use std::net::{IpAddr, SocketAddr};

use fanwire_pgm::Secret;
use fanwire_sys::fork::keep_from_children;
use fanwire_sys::udp;
use socket2::{Domain, Protocol, Socket, Type};

use super::interface::Local;
use crate::Options;
use fanwire_core::endpoint::{Encapsulation, Group};
use fanwire_core::keys::random;
pub(crate) use member::MemberSocket;
pub(crate) use source::SourceSockets;

const KERNEL_BUFFER: usize = 4 << 20;
const PGM: i32 = 113;
const EXPEDITED_FORWARDING: u8 = 46;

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
fn overhead(encapsulation: Encapsulation, ip: IpAddr) -> usize {
    match (encapsulation, ip) {
        (Encapsulation::Raw, _) => 20,
        (Encapsulation::Udp, IpAddr::V4(_)) => 28,
        (Encapsulation::Udp, IpAddr::V6(_)) => 48,
    }
}

/// The PGM packet in what a socket has read. A raw socket reads the IP header too.
fn packet_in(encapsulation: Encapsulation, datagram: &[u8]) -> &[u8] {
    match (encapsulation, datagram) {
        (Encapsulation::Raw, [first, ..]) => {
            datagram.get(usize::from(first & 0x0F) * 4..).unwrap_or_default()
        }
        _ => datagram,
    }
}

/// The group's key, if there is one, with a salt for one more source or member.
pub fn secret(options: &Options) -> io::Result<Option<Secret<'_>>> {
    options.key.as_ref().map(|key| Ok(Secret { key: key.secret(), salt: random()? })).transpose()
}

/// A socket whose multicast leaves through `local`.
fn open(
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
    // By default Linux delivers whatever any socket of the host has joined, on any interface.
    match local.ip {
        IpAddr::V4(ip) => {
            socket.set_multicast_if_v4(&ip)?;
            socket.set_multicast_ttl_v4(hops)?;
            socket.set_multicast_loop_v4(loopback)?;
            socket.set_multicast_all_v4(false)?;
        }
        IpAddr::V6(_) => {
            socket.set_multicast_if_v6(local.index)?;
            socket.set_multicast_hops_v6(hops)?;
            socket.set_multicast_loop_v6(loopback)?;
            socket.set_multicast_all_v6(false)?;
        }
    }
    Ok(socket)
}

/// Marks what a socket sends from `local`, if the options ask for that.
fn mark(socket: &Socket, local: Local, options: &Options) -> io::Result<()> {
    let expedited = options.quirks.expedited_multicast && local.ip.is_ipv4();
    let dscp = options.dscp.or(expedited.then_some(EXPEDITED_FORWARDING));
    dscp.map_or(Ok(()), |dscp| super::set_dscp(socket, dscp))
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
fn bind_shared(socket: &Socket, address: SocketAddr) -> io::Result<()> {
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
