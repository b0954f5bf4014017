//! Which of the system's errors a node reports.

use std::io::ErrorKind;

use fanwire_socket::Reason;

/// Whether a failure to connect only says that the address leads nowhere for now. A node tries all addresses of
/// a member, so that is no news, unlike a lack of descriptors or a firewall of this host.
pub(super) fn is_dead_end(reason: &Reason) -> bool {
    let Reason::System(kind, _) = reason else { return true };
    is_of_path(*kind)
}

fn is_of_path(kind: ErrorKind) -> bool {
    use ErrorKind::*;
    matches!(
        kind,
        ConnectionRefused
            | ConnectionReset
            | ConnectionAborted
            | TimedOut
            | HostUnreachable
            | NetworkUnreachable
            | NetworkDown
            | AddrNotAvailable
            | InvalidInput
            | WouldBlock
    )
}
