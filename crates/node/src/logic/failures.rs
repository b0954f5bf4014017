//! Which failures of its sockets a node reports, and how often.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use fanwire_node_proto::{NodeEvent, make};
use fanwire_socket::{Error, Event, Reason};
use foldhash::HashMap;

/// A failure that goes on is reported again after this long.
const REPORT_PERIOD: Duration = Duration::from_secs(60);
/// The number of refused addresses that can be reported in one period.
const MAX_REFUSALS: usize = 256;

/// A system call of discovery. Discovery repeats a call that has failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Call {
    ListInterfaces,
    BindBeacons { port: u16 },
    HearBeacons { interface: IpAddr },
    SendBeacon { interface: IpAddr },
    Send,
    Receive,
    Wait,
}

/// Turns discovery's failures into events, without repeating them at each retry.
#[derive(Debug, Default)]
pub(crate) struct FailureFilter {
    reported_calls: HashMap<Call, Instant>,
    reported_refusals: HashMap<SocketAddr, Instant>,
}

impl FailureFilter {
    /// Returns the event for a failed call, unless that has been reported lately or has only lost a packet.
    pub(crate) fn on_error(
        &mut self,
        call: Call,
        error: io::Error,
        now: Instant,
    ) -> Option<NodeEvent> {
        if matches!(call, Call::Send | Call::SendBeacon { .. }) && has_no_route(&error) {
            return None;
        }
        self.reported_calls.retain(|_, then| now < *then + REPORT_PERIOD);
        if self.reported_calls.contains_key(&call) {
            return None;
        }
        self.reported_calls.insert(call, now);
        let path = match call {
            Call::ListInterfaces => {
                return Some(make::unavailable("the list of this host's interfaces", error));
            }
            Call::BindBeacons { port } => {
                return Some(make::unavailable(format!("the beacons' port, {port},"), error));
            }
            Call::HearBeacons { interface } => {
                format!("the interface of {interface}, for hearing beacons,")
            }
            Call::SendBeacon { interface } => {
                format!("the interface of {interface}, for sending beacons,")
            }
            Call::Send => "discovery's socket, for sending,".into(),
            Call::Receive | Call::Wait => "discovery's socket, for receiving,".into(),
        };
        Some(make::path_unavailable(path, error))
    }

    /// Returns the event for a refused packet, unless its sender has been reported lately.
    pub(crate) fn on_refusal(
        &mut self,
        sender: SocketAddr,
        reason: Reason,
        now: Instant,
    ) -> Option<NodeEvent> {
        let reported = &mut self.reported_refusals;
        reported.retain(|_, then| now < *then + REPORT_PERIOD);
        if reported.len() >= MAX_REFUSALS || reported.contains_key(&sender) {
            return None;
        }
        reported.insert(sender, now);
        Some(make::refused(sender, reason))
    }
}

/// The event for an error of the node's own sockets or timer.
pub(crate) fn sockets_failed(error: &Error) -> NodeEvent {
    make::unavailable("the node's sockets", Reason::Protocol(error.to_string()))
}

/// Whether the program is told of an event on the socket that dials publishers in the mesh.
pub(crate) fn is_client_event_reported(event: &Event) -> bool {
    match event {
        Event::Connected { .. } | Event::Disconnected { .. } => false,
        Event::HandshakeFailed { reason: Reason::Closed | Reason::Detached, .. } => false,
        // A node tries all addresses of a member, so an address that leads nowhere is expected. A lack of
        // descriptors or a firewall on this host is not.
        Event::Unavailable { endpoint, reason, .. } if !endpoint.is_multicast() => {
            matches!(reason, Reason::System(kind, _) if !is_path_error(*kind))
        }
        _ => true,
    }
}

/// Whether the program is told of an event on the socket that accepts subscribers in the mesh.
pub(crate) fn is_server_event_reported(event: &Event) -> bool {
    match event {
        Event::Connected { .. } => false,
        // The client socket has the same events.
        Event::KeysChanged { .. } | Event::KeysKept { .. } => false,
        Event::Disconnected { peer, reason, .. } => {
            peer.lost > 0 || matches!(reason, Reason::Protocol(_) | Reason::WrongKey)
        }
        Event::HandshakeFailed { reason: Reason::Closed | Reason::Detached, .. } => false,
        _ => true,
    }
}

/// Whether a datagram only had no way to its destination, and so counts as one more lost packet.
fn has_no_route(error: &io::Error) -> bool {
    fanwire_sys::udp::is_unusable_path(error) || is_path_error(error.kind())
}

/// Whether an error says only that an address cannot be reached for now.
fn is_path_error(kind: ErrorKind) -> bool {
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

#[cfg(test)]
mod tests {
    use rustix::io::Errno;

    use super::*;

    #[test]
    fn a_lasting_failure_is_reported_once_a_period_and_a_packet_with_no_route_never() {
        let start = Instant::now();
        let mut filter = FailureFilter::default();
        let mut is_reported = |errno: Errno, after| {
            filter.on_error(Call::Send, errno.into(), start + after).is_some()
        };
        assert!(!is_reported(Errno::NETUNREACH, Duration::ZERO));
        assert!(is_reported(Errno::PERM, Duration::ZERO));
        assert!(!is_reported(Errno::PERM, REPORT_PERIOD / 2));
        assert!(is_reported(Errno::PERM, REPORT_PERIOD));
    }
}
