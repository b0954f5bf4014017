//! A host's interfaces, and the beacons that go out and come in on them.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddrV4, UdpSocket};

use fanwire_sys::fork::keep_from_children;
use foldhash::HashSet;
use rustix::io::Errno;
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

/// Hears the beacons of some interfaces, beside any other nodes of this host.
#[derive(Debug, Default)]
pub(super) struct Listener {
    /// Linux lets one socket join a group on 20 interfaces by default, so a host with more needs several.
    pub(super) sockets: Vec<UdpSocket>,
}

impl Listener {
    /// Also returns the addresses of the interfaces that it cannot hear, each with the reason.
    pub(super) fn open(
        interfaces: &[(IpAddr, u32)],
    ) -> io::Result<(Self, Vec<(IpAddr, io::Error)>)> {
        let (mut this, mut failures) = (Self { sockets: vec![bind()?] }, Vec::new());
        // An interface is listed once for each of its addresses.
        let mut joined = HashSet::default();
        for &(ip, index) in interfaces.iter().filter(|(ip, _)| ip.is_ipv4()) {
            if joined.insert(index) {
                failures.extend(this.join(index).err().map(|error| (ip, error)));
            }
        }
        Ok((this, failures))
    }

    fn join(&mut self, index: u32) -> io::Result<()> {
        let join = |socket: &UdpSocket| {
            SockRef::from(socket)
                .join_multicast_v4_n(GROUP.ip(), &InterfaceIndexOrAddress::Index(index))
        };
        let is_full = |error: &io::Error| Errno::from_io_error(error) == Some(Errno::NOBUFS);
        match self.sockets.last().map(join) {
            Some(Err(error)) if !is_full(&error) => Err(error),
            Some(Ok(())) => Ok(()),
            _ => {
                let socket = bind()?;
                join(&socket).map(|()| self.sockets.push(socket)).map_err(|error| {
                    match is_full(&error) {
                        true => io::Error::other(format!(
                            "{error}; raise sysctl net.ipv4.igmp_max_memberships"
                        )),
                        false => error,
                    }
                })
            }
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
