//! `tcp://`: finding addresses, listening and dialling.

use std::io;
use std::net::{Ipv4Addr, Shutdown, SocketAddr, SocketAddrV6, ToSocketAddrs};

use fanwire_sys::stream;
use socket2::{Domain, Socket};

use super::{backlog, explain_bind, interface, stream_socket};
use crate::Options;
use crate::endpoint::Host;

#[derive(Debug)]
pub(crate) struct Listener(pub(super) Socket);

impl Listener {
    pub(super) fn bind(
        host: &Host,
        port: u16,
        options: &Options,
    ) -> io::Result<(Self, SocketAddr)> {
        let address = match host {
            Host::Any => (Ipv4Addr::UNSPECIFIED, port).into(),
            Host::Ip(ip) => (*ip, port).into(),
            Host::Name(name) => resolve(name, port).map_err(|error| {
                io::Error::new(error.kind(), format!("{error}; {}", interface::listing(true)))
            })?[0],
        };
        let socket = stream_socket(Domain::for_address(address), options)?;
        socket.set_reuse_address(true)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket
            .bind(&address.into())
            .and_then(|()| socket.listen(backlog(options)))
            .map_err(explain_bind)?;
        let bound = socket.local_addr()?.as_socket().unwrap_or(address);
        Ok((Self(socket), bound))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // Frees the port even while a forked child has the descriptor.
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

pub(super) fn connect(address: SocketAddr, options: &Options) -> io::Result<Socket> {
    let socket = stream_socket(Domain::for_address(address), options)?;
    match socket.connect(&address.into()) {
        Err(error) if !stream::is_in_progress(&error) => Err(error),
        _ => Ok(socket),
    }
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
