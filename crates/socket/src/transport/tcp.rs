//! `tcp://`: finding addresses, listening and dialling.

use std::io;
use std::net::{Ipv4Addr, Shutdown, SocketAddr, SocketAddrV6, ToSocketAddrs};
use std::time::Duration;

use fanwire_sys::poll::Flag;
use fanwire_sys::stream;
use socket2::{Domain, Socket};

use super::{backlog, explain_bind, interface, stream_socket};
use crate::Options;
use fanwire_core::endpoint::Host;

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
    // The port that the kernel picks may be one that a listener is about to bind, and this lets it.
    socket.set_reuse_address(true)?;
    match socket.connect(&address.into()) {
        Err(error) if !stream::is_in_progress(&error) => return Err(error),
        _ => {}
    }
    if socket.local_addr()?.as_socket().is_some_and(|own| leads_back(address, own)) {
        // A reset frees the port at once, where a close would hold it for a minute.
        socket.set_linger(Some(Duration::ZERO))?;
        return Err(stream::refusal());
    }
    Ok(socket)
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
