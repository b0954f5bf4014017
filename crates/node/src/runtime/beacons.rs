//! A host's interfaces, and the beacons that go out and come in on them.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4, UdpSocket};

use fanwire_sys::fork::keep_from_children;
use socket2::{Domain, InterfaceIndexOrAddress, SockRef, Socket, Type};

/// In the range that never leaves a site. A socket's TTL of 1 keeps beacons on their subnet.
pub(super) const GROUP: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(239, 255, 70, 87), 7087);

/// The addresses at which a socket bound to `bound` can be reached, each with its interface's index.
/// Loopback comes last.
pub(super) fn interfaces(bound: IpAddr) -> io::Result<Vec<(IpAddr, u32)>> {
    let serves = |ip: IpAddr| match ip {
        _ if !bound.is_unspecified() => {
            ip == bound
                || (ip.is_loopback() && bound.is_loopback() && ip.is_ipv4() == bound.is_ipv4())
        }
        IpAddr::V4(_) => true,
        IpAddr::V6(ip) => bound.is_ipv6() && !ip.is_unicast_link_local(),
    };
    let usable = if_addrs::get_if_addrs()?
        .into_iter()
        .filter(|interface| interface.is_oper_up() && serves(interface.ip()));
    let mut found: Vec<_> =
        usable.map(|interface| (interface.ip(), interface.index.unwrap_or(0))).collect();
    found.sort_by_key(|(ip, _)| (ip.is_loopback(), ip.is_ipv6()));
    Ok(found)
}

/// A socket that hears the beacons of these interfaces, beside any other nodes of this host.
pub(super) fn listen(interfaces: &[(IpAddr, u32)]) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM.nonblocking(), None)?;
    keep_from_children(&socket)?;
    socket.set_reuse_address(true)?;
    socket.set_multicast_all_v4(false)?;
    socket.bind(&GROUP.into())?;
    for &(_, index) in interfaces.iter().filter(|(ip, _)| ip.is_ipv4()) {
        // An interface can come twice, and Linux allows 20 joins. The others still get our beacons.
        let _ = socket.join_multicast_v4_n(GROUP.ip(), &InterfaceIndexOrAddress::Index(index));
    }
    Ok(socket.into())
}

/// Calls `send` once for each interface, with the group, after turning `socket` to that interface.
pub(super) fn on_each(socket: &UdpSocket, interfaces: &[(IpAddr, u32)], send: impl Fn(SocketAddr)) {
    for (ip, _) in interfaces {
        if let IpAddr::V4(ip) = ip
            && SockRef::from(socket).set_multicast_if_v4(ip).is_ok()
        {
            send(GROUP.into());
        }
    }
}
