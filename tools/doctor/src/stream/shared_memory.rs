//! Connects to an `shm://` endpoint. Only Fanwire can listen there, so the doctor uses a real socket.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use fanwire_socket::inner::{AnySocket, SocketType};
use fanwire_socket::{Endpoint, Error, Event, Reason};
use fanwire_zmtp::Stall;

use crate::{Finding, Report, SocketConfig};

/// Reports what is at `endpoint`, and returns whether the handshake has succeeded.
pub(super) fn identify(
    endpoint: &Endpoint,
    config: &SocketConfig,
    limit: Duration,
    report: &mut Report<'_>,
) -> Result<bool, Error> {
    let kind = if config.sends { SocketType::Pub } else { SocketType::Sub };
    let socket = AnySocket::new(kind, config.options.clone())?;
    let monitor = socket.monitor()?;
    let start = Instant::now();
    socket.connect(endpoint)?;
    let event = std::iter::from_fn(|| report.next_wait(start, limit))
        .find_map(|slice| monitor.recv_timeout(slice).ok());
    let (code, remedy) = match &event {
        Some(Event::Connected { .. }) => {
            report.fact("peer", format!("{endpoint} is Fanwire, and suits a {kind} socket"));
            // The socket raises `Connected` and `Stalled` under one lock. `stats` takes that lock, so any `Stalled` is queued after it.
            socket.stats()?;
            if let Some(Event::Stalled { time, subscriber, .. }) = monitor.try_recv() {
                report.add(super::stalled(Stall { time, subscriber }));
            }
            return Ok(true);
        }
        Some(Event::HandshakeFailed {
            reason: Reason::System(ErrorKind::PermissionDenied, _),
            ..
        }) => (
            "no-permission",
            "Run both as one user, or give each the other's number with --shm-user.",
        ),
        Some(Event::HandshakeFailed { .. }) => {
            ("handshake-failed", "Check the two ends' socket types and keys.")
        }
        Some(_) => (
            "refused",
            "Nothing has that name in this network namespace. Start the end that binds.",
        ),
        None => ("no-reply", "The process that has the name is frozen."),
    };
    let problem = event.map_or(format!("{endpoint} does not answer"), |event| event.to_string());
    report.add(Finding::fault(code, problem, remedy));
    Ok(false)
}
