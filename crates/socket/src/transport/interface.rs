//! This host's network interfaces.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6, ToSocketAddrs, UdpSocket};

use fanwire_sys::host::Link;
use if_addrs::IfAddr;

use fanwire_core::endpoint::{Endpoint, Group, Host, Interface, Target};

/// One address of one interface.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Local {
    pub(crate) ip: IpAddr,
    pub(crate) index: u32,
}

impl Local {
    /// `address` as reached through this interface, which IPv6 needs to know for link-local ones.
    pub(crate) fn scope(self, address: SocketAddr) -> SocketAddr {
        match address {
            SocketAddr::V6(v6) => SocketAddrV6::new(*v6.ip(), v6.port(), 0, self.index).into(),
            SocketAddr::V4(_) => address,
        }
    }
}

/// Link-local addresses come last, since no router forwards from them.
fn all() -> impl Iterator<Item = if_addrs::Interface> {
    let mut all = if_addrs::get_if_addrs().unwrap_or_default();
    all.sort_by_key(if_addrs::Interface::is_link_local);
    all.into_iter()
}

fn local(interface: if_addrs::Interface) -> Local {
    Local { ip: interface.ip(), index: interface.index.unwrap_or(0) }
}

pub(crate) fn addresses_of(name: &str, port: u16) -> impl Iterator<Item = SocketAddr> {
    all().filter(move |interface| interface.name == name).map(
        move |interface| match SocketAddr::new(interface.ip(), port) {
            address if interface.is_link_local() => local(interface).scope(address),
            address => address,
        },
    )
}

/// An IPv6 address and the index of its zone, if `name` is one such as `fe80::1%eth0`.
pub(crate) fn split_zone(name: &str) -> io::Result<Option<(Ipv6Addr, u32)>> {
    let Some((Ok(ip), zone)) = name.split_once('%').map(|(ip, zone)| (ip.parse(), zone)) else {
        return Ok(None);
    };
    let index = zone.parse().or_else(|_| Link::named(zone).map(|link| link.index));
    index.map(|index| Some((ip, index))).map_err(|error| {
        let problem = format!("no interface is called {zone} ({error})");
        io::Error::new(io::ErrorKind::NotFound, problem)
    })
}

/// Looks up the names of an endpoint that has no connections: a group's interface, or the host of `udp://`. It can
/// block for seconds, so it comes before the socket is locked. A name that leads nowhere stays, and is reported later.
pub(crate) fn locate(endpoint: &Endpoint) -> Endpoint {
    let in_group = |group: &Group| {
        let Interface::Name(name) = &group.interface else { return None };
        Some(Group { interface: look_up(name, group.address.is_ipv4())?, ..group.clone() })
    };
    let target = match endpoint.target() {
        Target::Multicast(group) => in_group(group).map(Target::Multicast),
        Target::UdpGroup(group) => in_group(group).map(Target::UdpGroup),
        &Target::Udp { host: Host::Name(ref name), port } => {
            let zoned = split_zone(name)
                .ok()
                .flatten()
                .map(|(ip, index)| SocketAddrV6::new(ip, port, 0, index).into());
            let found = zoned.or_else(|| {
                (name.as_str(), port).to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6)
            });
            found.map(|address| Target::Udp { host: address.into(), port })
        }
        _ => None,
    };
    target.map_or_else(|| endpoint.clone(), |target| endpoint.resolved_to(target))
}

fn look_up(name: &str, ipv4: bool) -> Option<Interface> {
    if let Some((ip, index)) = split_zone(name).ok()? {
        let owner = all().find(|one| one.ip() == ip && one.index == Some(index));
        return owner.map(|one| Interface::Name(one.name));
    }
    // An interface's own name wins, even while it has no address.
    if Link::named(name).is_ok() {
        return None;
    }
    let mut addresses = (name, 0).to_socket_addrs().ok()?.map(|address| address.ip());
    let is_here = |ip: &IpAddr| ip.is_ipv4() == ipv4 && all().any(|one| one.ip() == *ip);
    addresses.find(is_here).map(Interface::Address)
}

/// Names the interfaces that have an address of one family, for an error message.
pub(crate) fn listing(ipv4: bool) -> String {
    let usable = all().filter(|interface| interface.ip().is_ipv4() == ipv4);
    let usable: Vec<_> =
        usable.map(|interface| format!("{} ({})", interface.name, interface.ip())).collect();
    match usable.is_empty() {
        true => format!(
            "this host has no interface with an {} address",
            if ipv4 { "IPv4" } else { "IPv6" }
        ),
        false => format!("this host's interfaces are {}", usable.join(", ")),
    }
}

/// The interface to use for `group`, with its address of the group's family.
pub(crate) fn choose(wanted: &Interface, group: &Group) -> io::Result<Local> {
    let ipv4 = group.address.is_ipv4();
    // The searches below take a failure to list the interfaces for an empty list.
    if_addrs::get_if_addrs().map_err(|error| {
        io::Error::new(error.kind(), format!("this host's interfaces cannot be listed: {error}"))
    })?;
    let find = |test: &dyn Fn(&if_addrs::Interface) -> bool| {
        all().find(|one| one.ip().is_ipv4() == ipv4 && test(one))
    };
    let (found, problem) = match wanted {
        Interface::Routed => (
            routed(group.address).and_then(|ip| find(&|one| one.ip() == ip)),
            format!(
                "no route leads to {}; name an interface, as in epgm://eth0;{}",
                group.address.ip(),
                group.address
            ),
        ),
        Interface::Name(name) => (
            find(&|one| one.name == *name),
            format!("no interface with an address of the group's family is called {name}"),
        ),
        Interface::Address(ip) => (
            find(&|one| one.ip() == *ip)
                .or_else(|| find(&|one| network(one.ip(), prefix_len(one)) == *ip)),
            format!("no interface has the address {ip}"),
        ),
        Interface::Network(ip, bits) => (
            find(&|one| network(one.ip(), *bits) == network(*ip, *bits)),
            format!("no interface is in {ip}/{bits}"),
        ),
    };
    found.map(local).ok_or_else(|| {
        io::Error::new(io::ErrorKind::AddrNotAvailable, format!("{problem}; {}", listing(ipv4)))
    })
}

fn prefix_len(interface: &if_addrs::Interface) -> u8 {
    match &interface.addr {
        IfAddr::V4(address) => address.prefixlen,
        IfAddr::V6(address) => address.prefixlen,
    }
}

/// `ip` with all but its first `bits` cleared.
fn network(ip: IpAddr, bits: u8) -> IpAddr {
    match ip {
        IpAddr::V4(ip) => {
            Ipv4Addr::from_bits(ip.to_bits() & !u32::MAX.unbounded_shr(bits.into())).into()
        }
        IpAddr::V6(ip) => {
            Ipv6Addr::from_bits(ip.to_bits() & !u128::MAX.unbounded_shr(bits.into())).into()
        }
    }
}

/// Asks the routing table. Connecting a UDP socket sends nothing.
fn routed(mut group: SocketAddr) -> Option<IpAddr> {
    // The kernel looks up no route to a link-local group without being told the link, but does to a global one.
    if let IpAddr::V6(ip) = group.ip()
        && let mut bytes @ [0xff, flags_and_scope, ..] = ip.octets()
        && flags_and_scope & 0x0f <= 2
    {
        bytes[1] = flags_and_scope & 0xf0 | 0x0e;
        group.set_ip(bytes.into());
    }
    let probe = UdpSocket::bind((network(group.ip(), 0), 0)).ok()?;
    probe.connect(group).ok()?;
    // An IPv4 route through the loopback interface comes with no source address.
    let source = probe.local_addr().ok()?.ip();
    Some(if source.is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { source })
}
