//! IP addresses as libzmq treats them.

use std::io;

use socket2::{Domain, Socket, Type};

/// Whether the kernel has IPv6. Without it, libzmq acts as if `ZMQ_IPV6` were off.
pub(crate) fn has_ipv6() -> bool {
    let is_absent = |error: io::Error| error.raw_os_error() == Some(libc::EAFNOSUPPORT);
    !Socket::new(Domain::IPV6, Type::STREAM, None).is_err_and(is_absent)
}
