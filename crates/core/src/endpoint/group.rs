//! Multicast endpoints: `[INTERFACE;][SOURCE@]GROUP:PORT`.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use super::{Host, parse_host, split_port};

/// A multicast group, and how this host reaches it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Group {
    /// What its packets travel in.
    pub encapsulation: Encapsulation,
    /// The interface of this host that it is used on.
    pub interface: Interface,
    /// The only publisher's address, for a source-specific join.
    pub source: Option<IpAddr>,
    /// The group's own address and port.
    pub address: SocketAddr,
}

/// What PGM packets travel in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Encapsulation {
    /// `epgm://`.
    Udp,
    /// `pgm://`: IP protocol 113.
    Raw,
}

/// The ways to name an interface of this host.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Interface {
    /// The interface that the routing table chooses.
    Routed,
    /// The interface's name, or a host name for its address.
    Name(String),
    /// The interface's own address, or that of its network.
    Address(IpAddr),
    /// The interface with an address in this network, given with the length of its prefix.
    Network(IpAddr, u8),
}

impl Group {
    pub(super) fn parse(encapsulation: Encapsulation, text: &str) -> Result<Self, &'static str> {
        let (interface, rest) = text.split_once(';').unwrap_or(("", text));
        let (source, rest) =
            rest.split_once('@').map_or((None, rest), |(source, rest)| (Some(source), rest));
        let (group, port) = split_port(rest)?;
        let group = parse_ip(group).filter(IpAddr::is_multicast);
        let group = group
            .ok_or("the group must be a multicast address, such as 239.192.1.1 or [ff15::1]")?;
        let like_group = |ip: &IpAddr| ip.is_ipv4() == group.is_ipv4();
        let is_host = |ip: &IpAddr| like_group(ip) && !ip.is_multicast() && !ip.is_unspecified();
        let source = source.map(|source| {
            parse_ip(source)
                .filter(is_host)
                .ok_or("the source before @ must be a host's address, of the group's family")
        });
        let this = Self {
            encapsulation,
            interface: Interface::parse(interface)?,
            source: source.transpose()?,
            address: (group, port).into(),
        };
        match &this.interface {
            _ if port == 0 => {
                Err("all members of a group need the same port, so it cannot be a wildcard")
            }
            _ if encapsulation == Encapsulation::Raw && group.is_ipv6() => {
                Err("pgm:// is for IPv4; use epgm:// for an IPv6 group")
            }
            Interface::Address(ip) | Interface::Network(ip, _) if !like_group(ip) => {
                Err("the interface and the group must both be IPv4, or both IPv6")
            }
            _ => Ok(this),
        }
    }
}

impl Interface {
    fn parse(text: &str) -> Result<Self, &'static str> {
        if let Some((network, bits)) = text.split_once('/') {
            let network = parse_ip(network)
                .zip(bits.parse().ok())
                .filter(|(ip, bits)| *bits <= if ip.is_ipv4() { 32 } else { 128 });
            return network
                .map(|(ip, bits)| Self::Network(ip, bits))
                .ok_or("a network is written as in 10.1.0.0/16");
        }
        Ok(match if text.is_empty() { Host::Any } else { parse_host(text)? } {
            Host::Ip(ip) if !ip.is_unspecified() => Self::Address(ip),
            Host::Name(name) => Self::Name(name),
            Host::Any | Host::Ip(_) => Self::Routed,
        })
    }
}

fn parse_ip(text: &str) -> Option<IpAddr> {
    if let Ok(Host::Ip(ip)) = parse_host(text) { Some(ip) } else { None }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.encapsulation == Encapsulation::Raw { "pgm://" } else { "epgm://" })?;
        match &self.interface {
            Interface::Routed => Ok(()),
            Interface::Name(name) => write!(f, "{};", Host::Name(name.clone())),
            Interface::Address(ip) => write!(f, "{};", Host::Ip(*ip)),
            Interface::Network(ip, bits) => write!(f, "{}/{bits};", Host::Ip(*ip)),
        }?;
        self.source.iter().try_for_each(|source| write!(f, "{}@", Host::Ip(*source)))?;
        self.address.fmt(f)
    }
}
