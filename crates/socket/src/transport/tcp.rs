//! `tcp://`: finding addresses, listening, dialling, and the stream.

use std::io::{self, IoSlice};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, SocketAddrV6, ToSocketAddrs};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use fanwire_core::endpoint::Host;
use fanwire_engine::{
    Accepted, ByteStream, Connector, Destination, Ends, FRESH_BATCH, LOW_MARK, Listener,
    StreamCapabilities, Token,
};
use fanwire_sys::poll::{Flag, Interest};
use fanwire_sys::stream;
use fanwire_zmtp::{Evidence, Liveness};
use socket2::{Domain, Socket};

use super::interface;
use super::kernel::{self, Cleanup, SocketListener, Wrap};
use super::setup::{Setup, Watch};

/// Listens for the connections that `wrap` makes streams of. Also returns the address that it has got.
pub(super) fn bind(
    host: &Host,
    port: u16,
    wrap: Wrap,
    setup: &Arc<Setup>,
) -> io::Result<(Box<dyn Listener>, SocketAddr)> {
    let address = own_address(host, port)?;
    let socket = kernel::open(Domain::for_address(address), &setup.config.kernel)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    kernel::listen(&socket, &address.into(), &setup.config.kernel)?;
    let bound = socket.local_addr()?.as_socket().unwrap_or(address);
    // Shutting the socket down frees the port even while a forked child has the descriptor.
    let cleanup: Cleanup = Box::new(|socket| drop(socket.shutdown(Shutdown::Both)));
    Ok((SocketListener::boxed(socket, Some(cleanup), wrap, setup), bound))
}

/// The address at which a socket binds to a host of ours. Looking up a name can block for seconds.
pub(crate) fn own_address(host: &Host, port: u16) -> io::Result<SocketAddr> {
    Ok(match host {
        Host::Any => (Ipv4Addr::UNSPECIFIED, port).into(),
        Host::Ip(ip) => (*ip, port).into(),
        Host::Name(name) => resolve(name, port).map_err(|error| {
            io::Error::new(error.kind(), format!("{error}; {}", interface::listing(true)))
        })?[0],
    })
}

pub(super) fn accepted(
    socket: Socket,
    address: Option<SocketAddr>,
    setup: &Arc<Setup>,
) -> Accepted {
    kernel::filter(socket, address, &setup.config.kernel, |socket| TcpStream::new(socket, setup))
}

/// Makes the connections to one host.
#[derive(Debug)]
pub(super) struct TcpConnector {
    destination: Destination,
    /// Our own end of each connection, if the endpoint names that.
    source: Option<(Host, u16)>,
    pub(super) setup: Arc<Setup>,
}

impl Connector for TcpConnector {
    fn destination(&self) -> Destination {
        self.destination.clone()
    }

    fn connect(&mut self, address: Option<SocketAddr>) -> io::Result<Box<dyn ByteStream>> {
        Ok(Box::new(self.open(address)?))
    }
}

impl TcpConnector {
    pub(super) fn new(
        source: Option<&(Host, u16)>,
        host: &Host,
        port: u16,
        setup: &Arc<Setup>,
    ) -> io::Result<Self> {
        let destination = match host {
            Host::Ip(ip) => Destination::Address((*ip, port).into()),
            Host::Name(name) => Destination::Name(name.clone(), port),
            Host::Any => return Err(io::ErrorKind::AddrNotAvailable.into()),
        };
        Ok(Self { destination, source: source.cloned(), setup: Arc::clone(setup) })
    }

    /// Starts a connection to one of the destination's addresses.
    pub(super) fn open(&self, address: Option<SocketAddr>) -> io::Result<TcpStream> {
        let address = address.ok_or(io::ErrorKind::AddrNotAvailable)?;
        let socket = kernel::open(Domain::for_address(address), &self.setup.config.kernel)?;
        // The port that the kernel picks may be one that a listener is about to bind, and this lets it.
        socket.set_reuse_address(true)?;
        if let Some((host, port)) = &self.source {
            socket.bind(&source_address(host, *port, address)?.into())?;
        }
        match socket.connect(&address.into()) {
            Err(error) if !stream::is_in_progress(&error) => return Err(error),
            _ => {}
        }
        if socket.local_addr()?.as_socket().is_some_and(|own| leads_back(address, own)) {
            // A reset frees the port at once, where a close would hold it for a minute.
            socket.set_linger(Some(Duration::ZERO))?;
            return Err(stream::refusal());
        }
        Ok(TcpStream::new(socket, &self.setup))
    }
}

/// The address of an endpoint's source, in the family of the `destination`. A name must be an interface's.
fn source_address(host: &Host, port: u16, destination: SocketAddr) -> io::Result<SocketAddr> {
    let found = match host {
        Host::Any if destination.is_ipv4() => Some((Ipv4Addr::UNSPECIFIED, port).into()),
        Host::Any => Some((Ipv6Addr::UNSPECIFIED, port).into()),
        Host::Ip(ip) => Some((*ip, port).into()),
        Host::Name(name) if let Some((ip, index)) = interface::split_zone(name)? => {
            Some(SocketAddrV6::new(ip, port, 0, index).into())
        }
        Host::Name(name) => {
            interface::addresses_of(name, port).find(|own| own.is_ipv4() == destination.is_ipv4())
        }
    };
    found.filter(|own| own.is_ipv4() == destination.is_ipv4()).ok_or_else(|| {
        let problem =
            format!("the source {host} is no address or interface that can reach {destination}");
        io::Error::new(io::ErrorKind::AddrNotAvailable, problem)
    })
}

#[derive(Debug)]
pub(super) struct TcpStream {
    pub(super) socket: Socket,
    watch: Watch,
}

impl TcpStream {
    pub(super) fn new(socket: Socket, setup: &Arc<Setup>) -> Self {
        Self { socket, watch: Watch::new(setup) }
    }
}

impl ByteStream for TcpStream {
    fn capabilities(&self) -> StreamCapabilities {
        StreamCapabilities {
            crosses_processes: true,
            crosses_hosts: true,
            writes_in_kernel: true,
            ..Default::default()
        }
    }

    fn is_connected(&mut self) -> io::Result<bool> {
        self.socket.take_error()?.map_or(Ok(()), Err)?;
        Ok(self.socket.peer_addr().is_ok())
    }

    fn prepare(&mut self, keeps_fresh: bool) -> io::Result<()> {
        self.socket.set_tcp_nodelay(true)?;
        let setup = &self.watch.setup;
        if let Some(timeout) =
            setup.engine.session.liveness.filter(|_| !setup.config.kernel.leaves_keep_alive)
        {
            stream::probe_every(&self.socket, Liveness::heartbeat_for(timeout))?;
        }
        // The kernel would take megabytes beyond a low mark. A publisher would only drop what that keeps out.
        let has_low_mark = setup.engine.queues.send_messages.is_some_and(|mark| mark < LOW_MARK);
        if keeps_fresh || (has_low_mark && !setup.role.publishes()) {
            stream::limit_unsent(&self.socket, FRESH_BATCH as i32)?;
        }
        Ok(())
    }

    fn read(&mut self, buffer: &mut BytesMut, most: usize) -> io::Result<usize> {
        stream::read(&self.socket, buffer, most)
    }

    fn write(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        kernel::write(&self.socket, pieces)
    }

    fn watch(&mut self, token: Token, interest: Interest) -> io::Result<()> {
        self.watch.set(&self.socket, token, interest)
    }

    fn unconfirmed(&self) -> usize {
        stream::unacknowledged(&self.socket).unwrap_or(0)
    }

    fn evidence(&self) -> Evidence {
        Evidence {
            unread: kernel::has_unread(&self.socket),
            unanswered: stream::unanswered(&self.socket).unwrap_or_default(),
            round_trip: stream::longest_round_trip(&self.socket).unwrap_or_default(),
        }
    }

    fn leave_to_kernel(&mut self) {
        stream::probe_patiently(&self.socket);
    }

    fn finish(&mut self) {
        kernel::finish(&self.socket);
    }

    fn descriptor(&self) -> Option<RawFd> {
        Some(self.socket.as_raw_fd())
    }

    fn ends(&self) -> Ends {
        let [local, remote] = [self.socket.local_addr(), self.socket.peer_addr()]
            .map(|address| address.ok()?.as_socket());
        Ends { local, remote }
    }

    fn peer_ip(&self) -> io::Result<Option<(IpAddr, String)>> {
        let peer = self.socket.peer_addr()?.as_socket().ok_or(io::ErrorKind::InvalidData)?;
        let (ip, format) =
            (peer.ip().to_canonical(), &self.watch.setup.config.kernel.format_address);
        Ok(Some((ip, format.as_ref().map_or_else(|| ip.to_string(), |format| format.0(peer)))))
    }
}

/// Whether the kernel has given a socket the very address that it dials. That happens at an unused
/// local port in the ephemeral range, and TCP then connects the socket to itself.
fn leads_back(dialled: SocketAddr, own: SocketAddr) -> bool {
    let ip = dialled.ip().to_canonical();
    own.port() == dialled.port() && (ip == own.ip().to_canonical() || ip.is_unspecified())
}

/// The addresses of an interface, a host or a zoned address: at least one, and IPv4 first, since libzmq speaks
/// nothing else by default. It can block for seconds.
pub(crate) fn resolve(name: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    if let Some((ip, index)) = interface::split_zone(name)? {
        return Ok(vec![SocketAddrV6::new(ip, port, 0, index).into()]);
    }
    let mut addresses: Vec<SocketAddr> = interface::addresses_of(name, port).collect();
    if addresses.is_empty() {
        let unknown = |error| {
            // The resolver says that a name is unknown even if it only lacked a descriptor.
            if let Err(shortage) = Flag::new() {
                return shortage;
            }
            io::Error::new(
                io::ErrorKind::NotFound,
                format!("no interface or host is called {name} ({error})"),
            )
        };
        addresses.extend((name, port).to_socket_addrs().map_err(unknown)?);
    }
    addresses.sort_by_key(SocketAddr::is_ipv6);
    if addresses.is_empty() {
        Err(io::Error::other(format!("{name} has no address")))
    } else {
        Ok(addresses)
    }
}
