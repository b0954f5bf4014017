//! What the doctor needs: an endpoint's parts, and sockets that are opened as the real ones are.

use std::io;

use fanwire_pgm::Secret;
use fanwire_zmtp::Mechanism;
use socket2::SockAddr;

pub use super::groups::{GroupEndpoint, GroupReceiver, GroupSender};
use crate::transport::{ipc, multicast, own_address, resolve};
use crate::{Endpoint, Options};
use fanwire_core::endpoint::{Host, Target};

/// The addresses that a socket would dial for a `tcp://`, `ws://` or `ipc://` endpoint. It can block for seconds.
pub fn addresses(endpoint: &Endpoint) -> io::Result<Vec<SockAddr>> {
    match (endpoint.target(), endpoint.target().host_and_port()) {
        (_, Some((Host::Ip(ip), port))) => Ok(vec![std::net::SocketAddr::new(*ip, port).into()]),
        (_, Some((Host::Name(name), port))) => {
            Ok(resolve(name, port)?.into_iter().map(SockAddr::from).collect())
        }
        (Target::Ipc(path), _) => Ok(vec![ipc::address(path)?]),
        _ => Err(io::Error::new(io::ErrorKind::InvalidInput, "it names nothing to connect to")),
    }
}

/// The address from which a socket would dial, if the endpoint names one.
pub fn source(endpoint: &Endpoint) -> io::Result<Option<SockAddr>> {
    let Target::TcpFrom { source: (host, port), .. } = endpoint.target() else { return Ok(None) };
    Ok(Some(own_address(host, *port)?.into()))
}

/// How a socket with these options secures its connections.
pub fn mechanism(options: &Options) -> &Mechanism {
    &options.0.engine.session.mechanism
}

/// Whether a socket with these options lets in only some peers.
pub fn is_gated(options: &Options) -> bool {
    options.0.engine.session.gate.is_some()
}

/// The key of the groups of a socket with these options, if it has one, with a salt for one more member.
pub fn secret(options: &Options) -> io::Result<Option<Secret>> {
    multicast::secret(&options.0.transports.multicast)
}
