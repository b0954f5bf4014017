//! Endpoints, parsed where they are given.

mod group;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::sync::Arc;

pub use group::{Encapsulation, Group, Interface};

/// `sockaddr_un` has room for this many bytes of path.
const MAX_PATH: usize = 107;
const MAX_SHM_NAME: usize = 80;
const MAX_LEN: usize = 1024;

/// A place to bind or connect, in ZeroMQ's notation.
///
/// | Form | Meaning |
/// |---|---|
/// | `tcp://HOST:PORT` | `HOST` is an IPv4 address, an IPv6 address with an optional `%ZONE`, or a name, and may be in brackets. To bind, it may also be an interface's name, an alias such as `eth0:1`, or `*`, and `PORT` may be `*`. |
/// | `tcp://SOURCE:PORT;HOST:PORT` | To connect from this address or interface of ours. Its port may be `*`. |
/// | `ws://HOST:PORT[/PATH]` | WebSocket, which browsers speak too. `HOST` and `PORT` are as in `tcp://`. A listener takes any path. |
/// | `udp://HOST:PORT`, `udp://[INTERFACE;]GROUP:PORT` | Datagrams that may be lost without a word. A radio connects, and a dish binds. |
/// | `ipc://PATH` | A Unix socket. `@NAME` is an abstract one, and binding `*` picks a path. |
/// | `shm://NAME` | Shared memory, between Fanwire processes of one user in one network namespace. Binding `*` picks a name. |
/// | `inproc://NAME` | Between sockets of one process. |
/// | `epgm://[INTERFACE;][SOURCE@]GROUP:PORT` | Reliable multicast in UDP. `INTERFACE` is its name, its address, a host name for that address, or a network; without one, the routing table decides. With `SOURCE`, only that host is heard. |
/// | `pgm://[INTERFACE;][SOURCE@]GROUP:PORT` | The same in raw IPv4, which needs `CAP_NET_RAW`. |
#[derive(Clone)]
pub struct Endpoint(Arc<(String, Target)>);

/// An endpoint's transport and its parsed address.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Target {
    /// `tcp://`.
    Tcp {
        /// The host to connect to, or the local one to bind.
        host: Host,
        /// The port. Zero stands for the wildcard.
        port: u16,
    },
    /// `tcp://` with a source, which is only for connecting.
    TcpFrom {
        /// Our own host and port. Zero stands for any port.
        source: (Host, u16),
        /// The host to connect to.
        host: Host,
        /// Its port.
        port: u16,
    },
    /// `ws://`.
    WebSocket {
        /// The host to connect to, or the local one to bind.
        host: Host,
        /// The port. Zero stands for the wildcard.
        port: u16,
        /// The path, which is empty or starts with a slash.
        path: String,
    },
    /// `udp://` to or at one host.
    Udp {
        /// The host to send to, or the local one to bind.
        host: Host,
        /// The port. Zero stands for the wildcard.
        port: u16,
    },
    /// `udp://` to or in a multicast group.
    UdpGroup(Group),
    /// `ipc://`, with its path.
    Ipc(String),
    /// `shm://`, with its name.
    Shm(String),
    /// `inproc://`, with its name.
    Inproc(String),
    /// `epgm://` or `pgm://`.
    Multicast(Group),
}

/// The host in an endpoint.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Host {
    /// The wildcard, which stands for all of this host's interfaces.
    Any,
    /// An IP address.
    Ip(IpAddr),
    /// The name of a host or an interface, or an IPv6 address with a zone.
    Name(String),
}

/// An endpoint that is malformed, or cannot be used in the way that was asked.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("invalid endpoint {text:?}: {problem}")]
pub struct EndpointError {
    text: String,
    problem: &'static str,
}

impl Endpoint {
    /// Whether this is a group of reliable multicast, on `epgm://` or `pgm://`.
    pub fn is_multicast(&self) -> bool {
        matches!(self.target(), Target::Multicast(_))
    }

    /// The transport's name in lower case, such as `tcp`.
    pub fn scheme(&self) -> &str {
        self.split().0
    }

    /// The text after `://`, such as `127.0.0.1:5555` or a path.
    pub fn address(&self) -> &str {
        self.split().1
    }

    /// The IP address and port of the endpoint. There is none if it has a name or a wildcard in their place,
    /// or its transport is not on IP.
    pub fn socket_addr(&self) -> Option<SocketAddr> {
        match self.target() {
            Target::Multicast(group) | Target::UdpGroup(group) => Some(group.address),
            target => target.host_and_port().and_then(|(host, port)| {
                format!("{host}:{port}").parse().ok().filter(|_| port != 0)
            }),
        }
    }

    fn split(&self) -> (&str, &str) {
        self.as_ref().split_once("://").expect("an endpoint's text starts with its scheme")
    }

    /// The transport and the parsed address.
    #[doc(hidden)]
    pub fn target(&self) -> &Target {
        &self.0.1
    }

    /// Whether binding picks its port, path or name.
    #[doc(hidden)]
    pub fn is_wildcard(&self) -> bool {
        match self.target() {
            Target::Ipc(name) | Target::Shm(name) => name == "*",
            target => matches!(target.host_and_port(), Some((_, 0))),
        }
    }

    /// The same endpoint, with a target in which a name has been looked up.
    #[doc(hidden)]
    pub fn resolved_to(&self, target: Target) -> Self {
        Self(Arc::new((self.to_string(), target)))
    }

    /// The error that says why this endpoint cannot be used.
    #[doc(hidden)]
    pub fn error(&self, problem: &'static str) -> EndpointError {
        EndpointError { text: self.to_string(), problem }
    }

    /// Refuses the wildcards, which only make sense for binding.
    #[doc(hidden)]
    pub fn check_connectable(&self) -> Result<(), EndpointError> {
        match self.target().host_and_port() {
            Some((Host::Any, _)) => {
                Err(self.error("* is for binding; connect to a host, such as 127.0.0.1"))
            }
            Some((_, 0)) => Err(self.error("a wildcard port is for binding; connect to a number")),
            None if self.is_wildcard() => {
                Err(self.error("* is for binding; connect to what that has returned"))
            }
            _ => Ok(()),
        }
    }
}

impl Target {
    /// The host and the port, if it has one host on IP.
    pub fn host_and_port(&self) -> Option<(&Host, u16)> {
        match self {
            Self::Tcp { host, port }
            | Self::TcpFrom { host, port, .. }
            | Self::WebSocket { host, port, .. }
            | Self::Udp { host, port } => Some((host, *port)),
            _ => None,
        }
    }

    /// Whether it is on `udp://`.
    pub fn is_udp(&self) -> bool {
        matches!(self, Self::Udp { .. } | Self::UdpGroup(_))
    }
}

#[doc(hidden)]
impl From<Target> for Endpoint {
    fn from(address: Target) -> Self {
        let at = |host: &Host, port: &u16| match port {
            0 => format!("{host}:*"),
            _ => format!("{host}:{port}"),
        };
        let text = match &address {
            Target::Tcp { host, port } => format!("tcp://{}", at(host, port)),
            Target::TcpFrom { source, host, port } => {
                format!("tcp://{};{}", at(&source.0, &source.1), at(host, port))
            }
            Target::WebSocket { host, port, path } => format!("ws://{}{path}", at(host, port)),
            Target::Udp { host, port } => format!("udp://{}", at(host, port)),
            Target::UdpGroup(group) => group.to_string().replacen("epgm", "udp", 1),
            Target::Ipc(path) => format!("ipc://{path}"),
            Target::Shm(name) => format!("shm://{name}"),
            Target::Inproc(name) => format!("inproc://{name}"),
            Target::Multicast(group) => group.to_string(),
        };
        Self(Arc::new((text, address)))
    }
}

impl From<SocketAddr> for Host {
    fn from(address: SocketAddr) -> Self {
        match address {
            SocketAddr::V6(v6) if v6.scope_id() != 0 => {
                Self::Name(format!("{}%{}", v6.ip(), v6.scope_id()))
            }
            _ => Self::Ip(address.ip()),
        }
    }
}

impl From<SocketAddr> for Target {
    fn from(address: SocketAddr) -> Self {
        Self::Tcp { host: address.into(), port: address.port() }
    }
}

impl FromStr for Endpoint {
    type Err = EndpointError;

    fn from_str(text: &str) -> Result<Self, EndpointError> {
        let error = |problem| EndpointError { text: text.chars().take(200).collect(), problem };
        parse(text.trim()).map(Self::from).map_err(error)
    }
}

fn parse(text: &str) -> Result<Target, &'static str> {
    if text.len() > MAX_LEN {
        return Err("it is longer than 1024 bytes");
    }
    if text.contains(char::is_control) {
        return Err("it contains a control character");
    }
    let (scheme, rest) =
        text.split_once("://").ok_or("it needs a transport, as in tcp://127.0.0.1:5555")?;
    match scheme.to_ascii_lowercase().as_str() {
        "tcp" if let Some((source, rest)) = rest.split_once(';') => {
            let source = parse_host_and_port(source).or(Err("before a semicolon, tcp:// takes a source with its port, as in tcp://10.0.0.1:*;10.0.0.2:5555"))?;
            parse_host_and_port(rest).map(|(host, port)| Target::TcpFrom { source, host, port })
        }
        "tcp" => parse_host_and_port(rest).map(|(host, port)| Target::Tcp { host, port }),
        "ws" => parse_web_socket(rest),
        "wss" => {
            Err("wss:// is not offered; put ws:// behind a web server that ends TLS, or use CURVE")
        }
        "udp" => match parse_host_and_port(rest) {
            Ok((host, port)) if !matches!(host, Host::Ip(ip) if ip.is_multicast()) => {
                Ok(Target::Udp { host, port })
            }
            Err(problem) if !rest.contains([';', '@']) => Err(problem),
            _ => Group::parse(Encapsulation::Udp, rest).map(Target::UdpGroup),
        },
        "epgm" => Group::parse(Encapsulation::Udp, rest).map(Target::Multicast),
        "pgm" => Group::parse(Encapsulation::Raw, rest).map(Target::Multicast),
        "ipc" | "shm" | "inproc" if rest.is_empty() => Err("the name after :// is missing"),
        "ipc" if rest == "@" => Err("the name after @ is missing"),
        "ipc" if rest.len() > MAX_PATH => Err("a Unix socket's path can have at most 107 bytes"),
        "ipc" => Ok(Target::Ipc(rest.into())),
        "shm" if rest.len() > MAX_SHM_NAME => {
            Err("a name for shared memory can have at most 80 bytes")
        }
        "shm" => Ok(Target::Shm(rest.into())),
        "inproc" => Ok(Target::Inproc(rest.into())),
        _ => Err("the transport must be tcp, ipc, shm, inproc, ws, udp, epgm or pgm"),
    }
}

fn parse_web_socket(text: &str) -> Result<Target, &'static str> {
    let (authority, path) = text.split_at(text.find('/').unwrap_or(text.len()));
    if !path.chars().all(|c| c.is_ascii_alphanumeric() || "/-._~%!$&'()*+,;=:@?".contains(c)) {
        return Err("the path has a character that a URL cannot hold; write it as %XX");
    }
    parse_host_and_port(authority).map(|(host, port)| Target::WebSocket {
        host,
        port,
        path: path.into(),
    })
}

/// Reads `HOST:PORT`, as it is written after `tcp://`. The port is zero for a wildcard.
pub fn parse_host_and_port(text: &str) -> Result<(Host, u16), &'static str> {
    let (host, port) = split_port(text)?;
    Ok((parse_host(host)?, port))
}

fn split_port(text: &str) -> Result<(&str, u16), &'static str> {
    let split = text.rsplit_once(':').filter(|(_, port)| !port.is_empty() && !port.ends_with(']'));
    let (host, port) = split.ok_or("the port is missing; write it after a colon, as in :5555")?;
    let number =
        if port == "*" { Some(0) } else { port.parse().ok().filter(|_| !port.starts_with('+')) };
    Ok((host, number.ok_or("the port must be a number up to 65535, or * to bind any")?))
}

/// As in libzmq, brackets may be put around any host, and an IPv6 address needs none.
fn parse_host(text: &str) -> Result<Host, &'static str> {
    let text = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text);
    match text {
        "" => Err("the host is missing; write * to bind all interfaces"),
        "*" => Ok(Host::Any),
        _ if let Ok(address) = text.parse() => Ok(Host::Ip(address)),
        _ if text.contains(';') => {
            Err("only multicast endpoints have an interface before a semicolon")
        }
        _ if let Some((address, zone)) = text.split_once('%') => parse_scoped(address, zone),
        _ if text.matches(':').count() > 1 => Err("that is not an IPv6 address"),
        _ => {
            // An interface's alias has a label after a colon, as in eth0:1.
            let (name, label) = text.split_once(':').unwrap_or((text, text));
            if name.chars().all(|c| c.is_ascii_digit() || c == '.') {
                return Err("that is not an IPv4 address");
            }
            (is_name(name) && is_name(label))
                .then(|| Host::Name(text.into()))
                .ok_or("a name may hold only letters, digits, dots, hyphens and underscores")
        }
    }
}

/// An address with its zone (RFC 4007), which is an interface's name or number.
fn parse_scoped(address: &str, zone: &str) -> Result<Host, &'static str> {
    match address.parse() {
        _ if !is_name(zone) => Err("the zone after % must be an interface's name or number"),
        Ok(IpAddr::V6(ip)) => Ok(Host::Name(format!("{ip}%{zone}"))),
        // IPv4 has no zones, and libzmq lets one pass.
        Ok(ip) => Ok(Host::Ip(ip)),
        Err(_) => Err("only an IP address can have a zone after %"),
    }
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}

impl Host {
    /// Whether it stands for all of this host's interfaces, as `*`, `0.0.0.0` and `[::]` do.
    pub fn is_unspecified(&self) -> bool {
        matches!(self, Self::Any) || matches!(self, Self::Ip(ip) if ip.is_unspecified())
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("*"),
            Self::Ip(IpAddr::V6(address)) => write!(f, "[{address}]"),
            Self::Ip(address) => address.fmt(f),
            Self::Name(name) if name.contains('%') => write!(f, "[{name}]"),
            Self::Name(name) => f.write_str(name),
        }
    }
}

/// The text is canonical, and stays the same when a name is looked up.
impl PartialEq for Endpoint {
    fn eq(&self, other: &Self) -> bool {
        self.as_ref() == other.as_ref()
    }
}

impl Eq for Endpoint {}

impl Hash for Endpoint {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_ref().hash(state);
    }
}

impl AsRef<str> for Endpoint {
    fn as_ref(&self) -> &str {
        &self.0.0
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_ref())
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_ref(), f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_prints_as_something_that_parses_to_itself() {
        for (text, canonical) in [
            (" TCP://*:0\r\n", "tcp://*:*"),
            ("tcp://eth0:5555", "tcp://eth0:5555"),
            ("tcp://[::1]:5555", "tcp://[::1]:5555"),
            ("tcp://::1:5555", "tcp://[::1]:5555"),
            ("tcp://[fe80::1%eth0]:1", "tcp://[fe80::1%eth0]:1"),
            ("tcp://fe80:0::1%2:1", "tcp://[fe80::1%2]:1"),
            ("tcp://10.0.0.1%eth0:1", "tcp://10.0.0.1:1"),
            ("tcp://[10.0.0.1]:1", "tcp://10.0.0.1:1"),
            ("tcp://[feed.example]:1", "tcp://feed.example:1"),
            ("tcp://[*]:*", "tcp://*:*"),
            ("tcp://eth0:1:5555", "tcp://eth0:1:5555"),
            ("epgm://eth0:1;239.192.1.1:5555", "epgm://eth0:1;239.192.1.1:5555"),
            ("ipc:///tmp/a b", "ipc:///tmp/a b"),
            ("inproc://x", "inproc://x"),
            ("epgm://eth0;239.192.1.1:5555", "epgm://eth0;239.192.1.1:5555"),
            ("epgm://192.168.1.101;239.192.1.1:5555", "epgm://192.168.1.101;239.192.1.1:5555"),
            ("epgm://;239.192.1.1:5555", "epgm://239.192.1.1:5555"),
            ("pgm://239.0.0.1:7000", "pgm://239.0.0.1:7000"),
            ("epgm://10.1.0.0/16;10.2.0.1@232.1.1.1:1", "epgm://10.1.0.0/16;10.2.0.1@232.1.1.1:1"),
            ("epgm://fd00::/64;fd00::1@[ff35::1]:1", "epgm://[fd00::]/64;[fd00::1]@[ff35::1]:1"),
        ] {
            let endpoint: Endpoint = text.parse().unwrap();
            assert_eq!(endpoint.as_ref(), canonical);
            assert_eq!(canonical.parse(), Ok(endpoint));
        }
    }

    #[test]
    fn an_endpoint_gives_its_parts() {
        for (text, scheme, address, socket_addr) in [
            ("TCP://::1:5555", "tcp", "[::1]:5555", Some("[::1]:5555")),
            ("tcp://[fe80::1%2]:1", "tcp", "[fe80::1%2]:1", Some("[fe80::1%2]:1")),
            ("tcp://feed:5555", "tcp", "feed:5555", None),
            ("tcp://10.0.0.1:*", "tcp", "10.0.0.1:*", None),
            ("ipc:///tmp/a://b", "ipc", "/tmp/a://b", None),
            ("inproc://10.0.0.1:1", "inproc", "10.0.0.1:1", None),
            ("epgm://eth0;239.0.0.1:7", "epgm", "eth0;239.0.0.1:7", Some("239.0.0.1:7")),
        ] {
            let endpoint: Endpoint = text.parse().unwrap();
            assert_eq!((endpoint.scheme(), endpoint.address()), (scheme, address));
            assert_eq!(endpoint.socket_addr(), socket_addr.map(|it| it.parse().unwrap()));
        }
    }

    #[test]
    fn each_mistake_is_named() {
        for (text, cause) in [
            ("localhost:5555", "needs a transport"),
            ("sctp://a:1", "must be tcp"),
            ("tcp://localhost", "port is missing"),
            ("tcp://[::1]", "port is missing"),
            ("tcp://a:65536", "up to 65535"),
            ("tcp://:1", "host is missing"),
            ("tcp://1.2.3:1", "not an IPv4"),
            ("tcp://[fe80:::1]:1", "not an IPv6"),
            ("tcp://10.0.0.1:1:2", "not an IPv4"),
            ("tcp://[fe80::1%]:1", "zone after %"),
            ("tcp://feed%eth0:1", "only an IP address"),
            ("tcp://eth0::1", "only letters"),
            ("tcp://a b:1", "only letters"),
            ("tcp://a\x1b:1", "control character"),
            ("ipc://", "missing"),
            (&format!("ipc://{}", "x".repeat(108)), "107"),
            ("epgm://eth0;10.0.0.1:1", "multicast address"),
            ("epgm://239.0.0.1:*", "same port"),
            ("epgm://10.0.0.0/33;239.0.0.1:1", "a network is written"),
            ("epgm://10.0.0.1;[ff15::1]:1", "both be IPv4"),
            ("epgm://239.0.0.2@239.0.0.1:1", "source before @"),
            ("pgm://[ff15::1]:1", "use epgm://"),
        ] {
            let message = text.parse::<Endpoint>().unwrap_err().to_string();
            assert!(message.contains(cause) && !message.contains('\x1b'), "{text}: {message}");
        }
    }
}
