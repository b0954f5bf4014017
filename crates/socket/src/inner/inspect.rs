//! What the doctor needs: an endpoint's parts, and sockets that are opened as the real ones are.

use std::io;

use fanwire_zmtp::Mechanism;
use socket2::SockAddr;

pub use crate::transport::multicast::inspect::{Ear, Mouth, Site};
pub use crate::transport::multicast::secret;
use crate::transport::{ipc, resolve};
use crate::{Endpoint, Options};
use fanwire_core::endpoint::{Host, Target};

/// The addresses that a socket would dial for a `tcp://` or `ipc://` endpoint. It can block for seconds.
pub fn addresses(endpoint: &Endpoint) -> io::Result<Vec<SockAddr>> {
    match endpoint.target() {
        Target::Tcp { host: Host::Ip(ip), port } => {
            Ok(vec![std::net::SocketAddr::new(*ip, *port).into()])
        }
        Target::Tcp { host: Host::Name(name), port } => {
            Ok(resolve(name, *port)?.into_iter().map(SockAddr::from).collect())
        }
        Target::Ipc(path) => Ok(vec![ipc::address(path)?]),
        _ => Err(io::Error::new(io::ErrorKind::InvalidInput, "it names nothing to connect to")),
    }
}

/// How a socket with these options secures its connections.
pub fn mechanism(options: &Options) -> &Mechanism {
    &options.mechanism
}

/// Whether a socket with these options lets in only some peers.
pub fn is_gated(options: &Options) -> bool {
    options.gate.is_some()
}
