//! Which of the system's errors a node reports, and how often.

use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwire_node_proto::make;
use fanwire_socket::Reason;
use foldhash::HashMap;
use rustix::io::Errno;

use super::beacons;
use crate::monitor::Events;

/// A failure that goes on is reported again after this long.
const REPORT_PERIOD: Duration = Duration::from_secs(60);

const INTERFACE: &str = "the interface of";
const SOCKET: &str = "discovery's socket";

/// Whether `what` of an `Unavailable` event names a way that discovery's packets take, and not one of the node's
/// settings. The node may well meet the others by another way.
pub fn is_packet_path(what: &str) -> bool {
    what.starts_with(INTERFACE) || what.starts_with(SOCKET)
}

/// Something that discovery asks of the system. After a failure it is asked for again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Call {
    ListInterfaces,
    BindBeacons,
    /// On the interface with this address.
    HearBeacons(IpAddr),
    SendBeacon(IpAddr),
    Send,
    Receive,
    Wait,
}

/// Reports discovery's failures, without repeating itself at each retry.
#[derive(Debug)]
pub(super) struct Troubles {
    events: Arc<Events>,
    reported: HashMap<Call, Instant>,
}

impl Troubles {
    pub(super) fn new(events: Arc<Events>) -> Self {
        Self { events, reported: HashMap::default() }
    }

    pub(super) fn report(&mut self, call: Call, error: io::Error) {
        self.reported.retain(|_, then| then.elapsed() < REPORT_PERIOD);
        if self.reported.contains_key(&call) {
            return;
        }
        self.reported.insert(call, Instant::now());
        let what = match call {
            Call::ListInterfaces => "the list of this host's interfaces".into(),
            Call::BindBeacons => format!("the beacons' port, {},", beacons::GROUP.port()),
            Call::HearBeacons(ip) => format!("{INTERFACE} {ip}, for hearing beacons,"),
            Call::SendBeacon(ip) => format!("{INTERFACE} {ip}, for sending beacons,"),
            Call::Send => format!("{SOCKET}, for sending,"),
            Call::Receive | Call::Wait => format!("{SOCKET}, for receiving,"),
        };
        self.events.emit(make::unavailable(what, error));
    }

    /// Like [`Self::report`], unless the packet only had no way to go, and is one more that is lost.
    pub(super) fn report_unsent(&mut self, call: Call, error: io::Error) {
        // These come from an address of the other family, and from a tunnel that carries no multicast.
        let no_route = [Errno::AFNOSUPPORT, Errno::NODEV, Errno::NOKEY, Errno::DESTADDRREQ];
        let has_no_route = Errno::from_io_error(&error).is_some_and(|it| no_route.contains(&it));
        if !has_no_route && !is_of_path(error.kind()) {
            self.report(call, error);
        }
    }
}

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
