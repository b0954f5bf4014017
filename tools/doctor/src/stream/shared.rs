//! Calling at an `shm://` endpoint. Only Fanwire can be there, so a real socket does it.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use fanwire_socket::inner::{AnySocket, SocketType};
use fanwire_socket::{Endpoint, Error, Event, Reason};
use fanwire_zmtp::Stall;

use crate::{Chart, Finding, Patient};

/// Returns whether the handshake has succeeded.
pub(super) fn meet(
    endpoint: &Endpoint,
    patient: &Patient,
    limit: Duration,
    chart: &mut Chart<'_>,
) -> Result<bool, Error> {
    let kind = if patient.sends { SocketType::Pub } else { SocketType::Sub };
    let socket = AnySocket::new(kind, patient.options.clone())?;
    let (monitor, start) = (socket.monitor()?, Instant::now());
    socket.connect(endpoint)?;
    let event = std::iter::from_fn(|| chart.slice(start, limit))
        .find_map(|slice| monitor.recv_timeout(slice).ok());
    let (code, remedy) = match &event {
        Some(Event::Connected { .. }) => {
            chart.fact("peer", format!("{endpoint} is Fanwire, and suits a {kind} socket"));
            // The socket raises both events under one lock, so the second is there once that is free.
            socket.stats()?;
            if let Some(Event::Stalled { time, subscriber, .. }) = monitor.try_recv() {
                chart.add(super::stalled(Stall { time, subscriber }));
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
    chart.add(Finding::fault(code, problem, remedy));
    Ok(false)
}
