//! The transports. Each implements the engine's traits on the system's sockets or on memory.
//!
//! This file is the only one that chooses a transport by its endpoint. The tests in
//! `crates/fanwire/tests/sockets/conformance.rs` check what every transport must do.

mod inproc;
pub(crate) mod interface;
pub(crate) mod ipc;
mod kernel;
mod layer;
pub(crate) mod multicast;
mod setup;
pub(crate) mod shm;
mod socks;
mod tcp;
pub(crate) mod udp;
mod websocket;

use std::io;
use std::sync::Arc;

use fanwire_core::Endpoint;
use fanwire_core::endpoint::Target;
use fanwire_engine::{Context, Listener, Outgoing};
use socket2::Socket;

pub(crate) use interface::locate;
use kernel::SocketListener;
pub(crate) use kernel::set_dscp;
pub(crate) use setup::Setup;
pub use setup::{
    AcceptFilter, FormatAddress, KernelConfig, MulticastConfig, Prepare, SocksConfig,
    TransportConfig,
};
pub(crate) use tcp::{own_address, resolve};

/// Binds an endpoint, and returns it with its wildcards filled in. Looking up a name can block for seconds.
pub(crate) fn bind(
    endpoint: &Endpoint,
    setup: &Arc<Setup>,
) -> io::Result<(Box<dyn Listener>, Endpoint)> {
    let (listener, bound) = match endpoint.target() {
        Target::Tcp { host, port } => {
            tcp::bind(host, *port, tcp::accepted, setup).map(|(listener, at)| (listener, at.into()))
        }
        Target::WebSocket { host, port, path } => websocket::bind(host, *port, path, setup),
        Target::Ipc(path) => ipc::bind(path, setup),
        Target::Shm(name) => shm::bind(name, setup),
        Target::Inproc(name) => inproc::bind(name, setup),
        Target::TcpFrom { .. }
        | Target::Udp { .. }
        | Target::UdpGroup(_)
        | Target::Multicast(_) => Err(io::ErrorKind::Unsupported.into()),
    }?;
    Ok((listener, bound.into()))
}

/// The means for a socket to reach an endpoint that it connects to.
pub(crate) fn outgoing(
    endpoint: &Endpoint,
    setup: &Arc<Setup>,
    socket: &Context,
) -> io::Result<Outgoing> {
    Ok(match endpoint.target() {
        Target::Tcp { host, port } => {
            Outgoing::Connector(socks::connector(None, host, *port, setup)?)
        }
        Target::TcpFrom { source, host, port } => {
            Outgoing::Connector(socks::connector(Some(source), host, *port, setup)?)
        }
        Target::WebSocket { host, port, path } => {
            Outgoing::Connector(websocket::connector(host, *port, path, setup)?)
        }
        Target::Udp { .. } | Target::UdpGroup(_) => {
            Outgoing::Group(udp::connect(endpoint, setup)?, endpoint.to_string())
        }
        Target::Ipc(path) => Outgoing::Connector(ipc::connector(path, setup)),
        Target::Shm(name) => Outgoing::Connector(shm::connector(name, setup)),
        Target::Inproc(name) => Outgoing::Connector(inproc::connector(name, setup)?),
        Target::Multicast(group) => {
            let link = multicast::link(endpoint, group, setup, socket)?;
            Outgoing::Group(link, format!("group {}", group.address))
        }
    })
}

/// Takes over a TCP or Unix socket that is listening already. Whoever opened it, such as systemd, may go on
/// listening, so it is never shut down.
pub(crate) fn adopt(socket: Socket, setup: &Arc<Setup>) -> io::Result<Box<dyn Listener>> {
    socket.set_nonblocking(true)?;
    let wrap = if socket.local_addr()?.is_unix() { ipc::accepted } else { tcp::accepted };
    Ok(SocketListener::boxed(socket, None, wrap, setup))
}
