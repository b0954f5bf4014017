//! Opening the kernel's sockets for `udp://`.

use std::io;
use std::net::SocketAddr;

use fanwire_core::Endpoint;
use fanwire_core::endpoint::{Group, Host, Target};
use fanwire_sys::fork::keep_from_children;
use fanwire_sys::udp;
use socket2::{Domain, Socket, Type};

use crate::transport::interface::{self, Local};
use crate::transport::kernel::set_dscp;
use crate::transport::multicast::{self, KERNEL_BUFFER};
use crate::transport::setup::TransportConfig;
use crate::transport::tcp::own_address;

/// Returns a socket that receives at an endpoint, and that endpoint with its wildcards filled in.
pub(super) fn bind(
    endpoint: &Endpoint,
    config: &TransportConfig,
) -> io::Result<(Socket, Endpoint)> {
    let (socket, bound) = match endpoint.target() {
        Target::UdpGroup(group) => {
            let (socket, local) = open_in(group, config)?;
            multicast::bind_shared(&socket, local.scope(group.address))?;
            udp::join(&socket, local.index, group.address.ip(), group.source)?;
            (socket, endpoint.clone())
        }
        target => {
            let (host, port) = target.host_and_port().ok_or(io::ErrorKind::Unsupported)?;
            let address = own_address(host, port)?;
            let socket = open_unicast(address, config)?;
            socket.bind(&address.into())?;
            let bound = socket.local_addr()?.as_socket().unwrap_or(address);
            (socket, Target::Udp { host: bound.into(), port: bound.port() }.into())
        }
    };
    udp::enable_gro(&socket);
    Ok((socket, bound))
}

/// Returns a socket that can send to an endpoint, and that endpoint's address. A name must have been looked up.
pub(super) fn open_for(
    endpoint: &Endpoint,
    config: &TransportConfig,
) -> io::Result<(Socket, SocketAddr)> {
    let address = match endpoint.target() {
        Target::UdpGroup(group) => {
            return open_in(group, config)
                .map(|(socket, local)| (socket, local.scope(group.address)));
        }
        Target::Udp { host: Host::Ip(ip), port } => Some((*ip, *port).into()),
        Target::Udp { host, port } => format!("{host}:{port}").parse().ok(),
        _ => None,
    };
    let address =
        address.ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, "no host has that name"))?;
    Ok((open_unicast(address, config)?, address))
}

fn open_in(group: &Group, config: &TransportConfig) -> io::Result<(Socket, Local)> {
    let local = interface::choose(&group.interface, group)?;
    let socket = multicast::open(
        group.encapsulation,
        local,
        config.multicast.hops,
        config.multicast.loopback,
    )?;
    set_up(&socket, config).map(|()| (socket, local))
}

fn open_unicast(address: SocketAddr, config: &TransportConfig) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM.nonblocking(), None)?;
    keep_from_children(&socket)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    set_up(&socket, config).map(|()| socket)
}

fn set_up(socket: &Socket, config: &TransportConfig) -> io::Result<()> {
    let kernel = &config.kernel;
    socket.set_send_buffer_size(kernel.send_buffer.unwrap_or(KERNEL_BUFFER))?;
    socket.set_recv_buffer_size(kernel.receive_buffer.unwrap_or(KERNEL_BUFFER))?;
    kernel.dscp.map_or(Ok(()), |dscp| set_dscp(socket, dscp))?;
    kernel.prepare.as_ref().map_or(Ok(()), |prepare| prepare.0(socket))
}
