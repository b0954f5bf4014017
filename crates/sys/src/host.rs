//! What Linux tells of this host's network: its links, memberships, sockets and filters.
//!
//! `/sys/class/net` is of the namespace that mounted it, so nothing here reads that.

use std::net::{IpAddr, Ipv6Addr};
use std::os::fd::AsRawFd;
use std::{fs, io, mem};

use rustix::net::netdevice;

use crate::option::check;

/// An interface, whatever addresses it has.
#[derive(Debug, Clone)]
pub struct Link {
    /// Its name.
    pub name: String,
    /// Its index.
    pub index: u32,
    /// It has been set up.
    pub up: bool,
    /// It has a carrier too.
    pub running: bool,
    /// It is the loopback interface.
    pub loopback: bool,
    /// Its driver says that it carries multicast.
    pub multicast: bool,
    /// The largest IP packet that it carries.
    pub mtu: usize,
}

/// A socket that is bound to some port.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BoundSocket {
    /// The address that it is bound to.
    pub address: IpAddr,
    /// Its inode, by which `ss -e` shows it.
    pub inode: u64,
    /// The datagrams that its buffer has had no room for.
    pub drops: u64,
}

impl Link {
    /// The interface of this name.
    pub fn named(name: &str) -> io::Result<Self> {
        Self::at(netdevice::name_to_index(handle()?, name)?)
    }

    /// The interface with this index.
    pub fn at(index: u32) -> io::Result<Self> {
        let socket = handle()?;
        let name = netdevice::index_to_name(&socket, index)?;
        // SAFETY: the structure is integers and pointers, for which zero is valid.
        let mut request: libc::ifreq = unsafe { mem::zeroed() };
        request.ifr_name.iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte as _);
        // SAFETY: both calls take an `ifreq`, and each fills in the field that is read after it.
        let (flags, mtu) = unsafe {
            check(libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFFLAGS as _, &raw mut request))?;
            let flags = libc::c_int::from(request.ifr_ifru.ifru_flags);
            check(libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFMTU as _, &raw mut request))?;
            (flags, request.ifr_ifru.ifru_mtu as usize)
        };
        let [up, running, loopback, multicast] =
            [libc::IFF_UP, libc::IFF_RUNNING, libc::IFF_LOOPBACK, libc::IFF_MULTICAST]
                .map(|flag| flags & flag != 0);
        Ok(Self { name, index, up, running, loopback, multicast, mtu })
    }

    /// Its IPv4 reverse-path filter: 0 for none, 1 for strict, 2 for loose. Linux takes the higher of
    /// its own setting and that for all.
    pub fn reverse_path_filter(&self) -> io::Result<u8> {
        let [own, all] = [&self.name, "all"]
            .map(|name| fs::read_to_string(format!("/proc/sys/net/ipv4/conf/{name}/rp_filter")));
        Ok([own?, all?].iter().filter_map(|text| text.trim().parse().ok()).max().unwrap_or(0))
    }
}

/// Opens a socket for asking about interfaces. Any kind of socket will do.
fn handle() -> io::Result<socket2::Socket> {
    socket2::Socket::new(socket2::Domain::UNIX, socket2::Type::DGRAM, None)
}

/// The packets that reverse-path filters have dropped, on all interfaces.
pub fn reverse_path_drops() -> io::Result<u64> {
    let table = fs::read_to_string("/proc/net/netstat")?;
    let mut rows =
        table.lines().filter(|line| line.starts_with("TcpExt:")).map(str::split_whitespace);
    let mut pairs =
        rows.next().zip(rows.next()).into_iter().flat_map(|(names, values)| names.zip(values));
    let count = pairs.find(|&(name, _)| name == "IPReversePathFilter");
    count.and_then(|(_, value)| value.parse().ok()).ok_or_else(|| io::ErrorKind::Unsupported.into())
}

/// The index of each interface on which `group` is joined, and by how many sockets.
pub fn memberships(group: IpAddr) -> io::Result<Vec<(u32, u32)>> {
    let path = if group.is_ipv4() { "/proc/net/igmp" } else { "/proc/net/igmp6" };
    Ok(parse_memberships(&fs::read_to_string(path)?, group))
}

/// For IPv4 an interface's row comes before those of its groups. For IPv6 each row has both.
fn parse_memberships(table: &str, group: IpAddr) -> Vec<(u32, u32)> {
    let mut index = None;
    let joined = |line: &str| {
        let mut fields = line.split_whitespace();
        if !line.starts_with('\t') {
            index = fields.next()?.parse().ok();
            fields.next().filter(|_| group.is_ipv6())?;
        }
        let address = match group {
            IpAddr::V4(_) => parse_words(fields.next()?)?,
            IpAddr::V6(_) => {
                Ipv6Addr::from_bits(u128::from_str_radix(fields.next()?, 16).ok()?).into()
            }
        };
        Some((index?, fields.next()?.parse().ok()?)).filter(|_| address == group)
    };
    table.lines().filter_map(joined).collect()
}

/// The UDP sockets of one family that are bound to `port`.
pub fn udp_holders(port: u16, ipv4: bool) -> io::Result<Vec<BoundSocket>> {
    holders(if ipv4 { "/proc/net/udp" } else { "/proc/net/udp6" }, port)
}

/// The raw IPv4 sockets of an IP protocol.
pub fn raw_holders(protocol: u8) -> io::Result<Vec<BoundSocket>> {
    holders("/proc/net/raw", protocol.into())
}

fn holders(path: &str, port: u16) -> io::Result<Vec<BoundSocket>> {
    let holder = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let (address, bound) = fields.get(1)?.split_once(':')?;
        u16::from_str_radix(bound, 16).ok().filter(|&bound| bound == port)?;
        let (inode, drops) = (fields.get(9)?.parse().ok()?, fields.get(12)?.parse().ok()?);
        Some(BoundSocket { address: parse_words(address)?, inode, drops })
    };
    Ok(fs::read_to_string(path)?.lines().filter_map(holder).collect())
}

/// An address that is printed as 32-bit words in the host's byte order.
fn parse_words(hex: &str) -> Option<IpAddr> {
    let word = |at: usize| u32::from_str_radix(hex.get(at..at + 8)?, 16).ok().map(u32::to_ne_bytes);
    if hex.len() == 8 {
        return word(0).map(IpAddr::from);
    }
    let words = [word(0)?, word(8)?, word(16)?, word(24)?];
    <[u8; 16]>::try_from(words.as_flattened()).ok().map(IpAddr::from)
}

/// Identifies the calling thread's network namespace. Threads in another one see other interfaces.
pub fn network_namespace() -> Option<std::path::PathBuf> {
    fs::read_link("/proc/thread-self/ns/net").ok()
}

/// This host's name, with any byte that is not printable ASCII escaped.
pub fn name() -> String {
    rustix::system::uname().nodename().to_bytes().escape_ascii().to_string()
}

#[cfg(test)]
mod tests {
    use std::net::UdpSocket;

    use super::*;

    #[test]
    fn a_bound_socket_is_listed_with_its_address() {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let local = socket.local_addr().unwrap();
        assert!(
            udp_holders(local.port(), true).unwrap().iter().any(|one| one.address == local.ip())
        );
    }

    #[test]
    fn memberships_of_ipv6_are_read() {
        let table = "1    lo     ff020000000000000000000000000001     1 0000000C 0\n\
                     7    eth0   ff150000000000000000000000000001     3 00000004 0\n";
        assert_eq!(parse_memberships(table, "ff15::1".parse().unwrap()), [(7, 3)]);
    }
}
