//! A host's interfaces, and the beacons that go out and come in on them.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddrV4, UdpSocket};

use fanwire_sys::fork::keep_from_children;
use foldhash::HashSet;
use socket2::{Domain, InterfaceIndexOrAddress, SockRef, Socket, Type};

/// The beacons' group, from the range that never leaves a site. The default TTL of 1 keeps them on their subnet.
pub(in crate::runtime) const GROUP: SocketAddrV4 =
    SocketAddrV4::new(Ipv4Addr::new(239, 255, 70, 87), 7087);

/// One address of a network interface. An interface with several addresses is listed once for each.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::runtime) struct Interface {
    pub(super) ip: IpAddr,
    index: u32,
}

/// Lists the interfaces on which a socket bound to `bound` can be reached. Loopback comes last.
pub(in crate::runtime) fn interfaces(bound: IpAddr) -> io::Result<Vec<Interface>> {
    let is_reachable = |ip: IpAddr| match ip {
        _ if !bound.is_unspecified() => {
            ip == bound
                || (ip.is_loopback() && bound.is_loopback() && ip.is_ipv4() == bound.is_ipv4())
        }
        IpAddr::V4(_) => true,
        IpAddr::V6(ip) => bound.is_ipv6() && !ip.is_unicast_link_local(),
    };
    let mut found: Vec<_> = if_addrs::get_if_addrs()?
        .into_iter()
        .filter(|interface| interface.is_oper_up() && is_reachable(interface.ip()))
        .map(|interface| Interface { ip: interface.ip(), index: interface.index.unwrap_or(0) })
        .collect();
    found.sort_by_key(|interface| (interface.ip.is_loopback(), interface.ip.is_ipv6()));
    Ok(found)
}

/// Receives the beacons on some interfaces. It shares their port with the other nodes of this host.
#[derive(Debug, Default)]
pub(in crate::runtime) struct Listener {
    /// Linux lets one socket join a group on 20 interfaces by default, so a host with more needs several.
    pub(in crate::runtime) sockets: Vec<UdpSocket>,
}

impl Listener {
    /// Returns the listener, and the address and the error of each interface that it cannot hear.
    pub(in crate::runtime) fn open(
        interfaces: &[Interface],
    ) -> io::Result<(Self, Vec<(IpAddr, io::Error)>)> {
        let mut listener = Self { sockets: vec![bind()?] };
        let mut failures = Vec::new();
        let mut tried = HashSet::default();
        for interface in interfaces.iter().filter(|interface| interface.ip.is_ipv4()) {
            if tried.insert(interface.index)
                && let Err(error) = listener.join(interface.index)
            {
                failures.push((interface.ip, error));
            }
        }
        Ok((listener, failures))
    }

    /// Joins the group on an interface, with a new socket if the last one can join no more.
    fn join(&mut self, index: u32) -> io::Result<()> {
        let join = |socket: &UdpSocket| {
            SockRef::from(socket)
                .join_multicast_v4_n(GROUP.ip(), &InterfaceIndexOrAddress::Index(index))
        };
        if let Some(socket) = self.sockets.last() {
            match join(socket) {
                Err(error) if fanwire_sys::udp::has_too_many_groups(&error) => {}
                outcome => return outcome,
            }
        }
        let socket = bind()?;
        match join(&socket) {
            Ok(()) => {
                self.sockets.push(socket);
                Ok(())
            }
            Err(error) if fanwire_sys::udp::has_too_many_groups(&error) => Err(io::Error::other(
                format!("{error}; raise sysctl net.ipv4.igmp_max_memberships"),
            )),
            Err(error) => Err(error),
        }
    }
}

fn bind() -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM.nonblocking(), None)?;
    keep_from_children(&socket)?;
    socket.set_reuse_address(true)?;
    socket.set_multicast_all_v4(false)?;
    socket.bind(&GROUP.into())?;
    Ok(socket.into())
}

/// Sends a beacon on the interface that has this address.
pub(super) fn send(socket: &UdpSocket, interface: Ipv4Addr, beacon: &[u8]) -> io::Result<()> {
    SockRef::from(socket).set_multicast_if_v4(&interface)?;
    socket.send_to(beacon, GROUP).map(drop)
}
