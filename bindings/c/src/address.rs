//! IP addresses as libzmq treats them.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use fanwire_socket::inner::{FormatAddress, Hook};
use fanwire_sys::host::Link;
use socket2::{Domain, Socket, Type};

/// Whether the kernel has IPv6. Without it, libzmq acts as if `ZMQ_IPV6` were off.
pub(crate) fn has_ipv6() -> bool {
    let is_absent = |error: io::Error| error.raw_os_error() == Some(libc::EAFNOSUPPORT);
    !Socket::new(Domain::IPV6, Type::STREAM, None).is_err_and(is_absent)
}

/// Writes a peer's address as libzmq gives it to ZAP handlers and in `Peer-Address`. Programs compare
/// that text, so another spelling would slip past a deny list. Where libzmq's socket would be an
/// IPv6 one, which `is_ipv6` says, an IPv4 peer has its mapped address.
pub(crate) fn spelling(is_ipv6: bool) -> Hook<FormatAddress> {
    Hook(Arc::new(move |peer| match peer {
        SocketAddr::V4(peer) if is_ipv6 => peer.ip().to_ipv6_mapped().to_string(),
        SocketAddr::V6(peer) if peer.scope_id() != 0 => {
            let index = peer.scope_id();
            let zone = Link::at(index).map_or_else(|_| index.to_string(), |link| link.name);
            format!("{}%{zone}", peer.ip())
        }
        _ => peer.ip().to_string(),
    }))
}
