//! `zmq_socket_monitor`: a socket's events, as messages from a socket of their own.

use std::ffi::c_int;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fanwire_socket::inner::{
    AnySocket, Buffers, Hook, Notice, Observer, Place, ProtocolError, SocketType, WeakSocket, tune,
};
use fanwire_socket::{Multipart, Options};

use crate::context::{Context, Side, next_id};
use crate::errno::{Errno, Outcome};
use crate::{lock, zap};

const CONNECTED: u64 = 0x0001;
const CONNECT_DELAYED: u64 = 0x0002;
const CONNECT_RETRIED: u64 = 0x0004;
pub(crate) const LISTENING: u64 = 0x0008;
pub(crate) const BIND_FAILED: u64 = 0x0010;
const ACCEPTED: u64 = 0x0020;
const ACCEPT_FAILED: u64 = 0x0040;
pub(crate) const CLOSED: u64 = 0x0080;
const DISCONNECTED: u64 = 0x0200;
const MONITOR_STOPPED: u64 = 0x0400;
const HANDSHAKE_FAILED_NO_DETAIL: u64 = 0x0800;
const HANDSHAKE_SUCCEEDED: u64 = 0x1000;
const HANDSHAKE_FAILED_PROTOCOL: u64 = 0x2000;
const HANDSHAKE_FAILED_AUTH: u64 = 0x4000;
pub(crate) const PIPES_STATS: u64 = 0x1_0000;

/// Up to this many events are queued for a reader that has not connected yet.
const EARLY_EVENTS: usize = 1000;

/// What a program asks of a monitor.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Request {
    pub(crate) events: u64,
    pub(crate) version: c_int,
    pub(crate) kind: Option<SocketType>,
}

/// The two ends of what an event is about, as endpoints. Either may be empty.
#[derive(Debug)]
pub(crate) struct Addresses {
    local: String,
    remote: String,
    /// The one address that the first version of events has.
    main: String,
}

#[derive(Debug)]
pub(crate) struct Monitor {
    id: u64,
    wanted: u64,
    is_first_version: bool,
    /// The socket and the number of events sent so far. It is `None` once the monitor has stopped.
    socket: Mutex<Option<(AnySocket, usize)>>,
}

impl Addresses {
    pub(crate) fn of_listener(address: &str) -> Self {
        Self { local: address.into(), remote: String::new(), main: address.into() }
    }

    pub(crate) fn of(Place { endpoint, is_bound, ends }: &Place) -> Self {
        let main = endpoint.to_string();
        // The unnamed end of a Unix socket has only its scheme.
        let at = |address: Option<SocketAddr>| match (endpoint.scheme(), address) {
            (scheme, Some(address)) => format!("{scheme}://{address}"),
            ("ipc", None) => "ipc://".into(),
            _ => String::new(),
        };
        match is_bound {
            true => Self {
                local: ends.local.map_or(main.clone(), |_| at(ends.local)),
                remote: at(ends.remote),
                main,
            },
            false => Self { local: at(ends.local), remote: main.clone(), main },
        }
    }
}

impl Monitor {
    pub(crate) fn start(context: &Context, address: &str, request: Request) -> Outcome<Self> {
        let endpoint = match address.split_once("://").ok_or(Errno::INVALID)? {
            ("inproc", name) => context.inproc(name)?,
            _ => return Err(Errno(libc::EPROTONOSUPPORT)),
        };
        let (kind, is_first_version) = match request {
            Request {
                kind: Some(kind @ (SocketType::Pair | SocketType::Pub | SocketType::Push)),
                version,
                events,
            } if version == 2 || (version == 1 && events < PIPES_STATS) => (kind, version == 1),
            _ => return Err(Errno::INVALID),
        };
        let options = tune(Options::new().batching(false), |it| {
            it.transports.direct_inproc = true;
            it.driver.is_for_c = true;
        });
        let (id, socket) = (next_id(), AnySocket::new(kind, options)?);
        socket.bind(endpoint.as_ref(), None)?;
        context.attach_inproc(id, WeakSocket::of(&socket), endpoint, Side::Bound);
        Ok(Self { id, wanted: request.events, is_first_version, socket: Some((socket, 0)).into() })
    }

    pub(crate) fn stop(&self, context: &Context) {
        self.emit(MONITOR_STOPPED, &[0], &Addresses::of_listener(""));
        if let Some((socket, _)) = lock(&self.socket).take() {
            socket.close();
        }
        context.unregister(self.id);
    }

    pub(crate) fn wants(&self, event: u64) -> bool {
        self.wanted & event != 0
    }

    /// Sends an event. If the reader is too slow, the event is dropped so that the monitored socket never waits.
    pub(crate) fn emit(&self, event: u64, values: &[i64], addresses: &Addresses) {
        let mut state = lock(&self.socket);
        let Some((socket, count)) = state.as_mut().filter(|_| self.wants(event)) else { return };
        let parts: Vec<Vec<u8>> = if self.is_first_version {
            let head =
                [&(event as u16).to_ne_bytes()[..], &(values[0] as c_int).to_ne_bytes()].concat();
            vec![head, addresses.main.clone().into()]
        } else {
            let numbers =
                [event as i64, values.len() as i64].into_iter().chain(values.iter().copied());
            let texts = [&addresses.local, &addresses.remote].map(|address| address.clone().into());
            numbers.map(|number| number.to_ne_bytes().into()).chain(texts).collect()
        };
        *count += 1;
        let _ = if *count <= EARLY_EVENTS {
            socket.put(Multipart(parts), Buffers::Copy)
        } else {
            socket.send(Multipart(parts), Some(Duration::ZERO))
        };
    }

    pub(crate) fn tap(self: Arc<Self>) -> Hook<Observer> {
        Hook(Arc::new(move |place: &Place, notice: &Notice| {
            if place.endpoint.scheme() != "inproc" {
                let (event, value) = translate(notice);
                self.emit(event, &[value.into()], &Addresses::of(place));
            }
        }))
    }
}

fn translate(notice: &Notice) -> (u64, c_int) {
    match *notice {
        Notice::Delayed => (CONNECT_DELAYED, libc::EINPROGRESS),
        Notice::Closed(fd) => (CLOSED, fd.unwrap_or(-1)),
        Notice::Retrying(pause) => (CONNECT_RETRIED, pause.as_millis() as c_int),
        Notice::Connected(fd) => (CONNECTED, fd.unwrap_or(-1)),
        Notice::Accepted(fd) => (ACCEPTED, fd.unwrap_or(-1)),
        Notice::AcceptFailed(errno) => (ACCEPT_FAILED, errno.unwrap_or(0)),
        Notice::HandshakeSucceeded => (HANDSHAKE_SUCCEEDED, 0),
        Notice::HandshakeBroke => (HANDSHAKE_FAILED_NO_DETAIL, libc::EPIPE),
        Notice::Denied(zap::NO_HANDLER) => (HANDSHAKE_FAILED_NO_DETAIL, libc::EFAULT),
        Notice::Denied(status @ zap::MALFORMED_REPLY..=zap::INVALID_METADATA) => {
            (HANDSHAKE_FAILED_PROTOCOL, 0x2000_0000 + c_int::from(status))
        }
        Notice::Denied(status) => (HANDSHAKE_FAILED_AUTH, status.into()),
        Notice::HandshakeFailed(ProtocolError::Refused(ref reason))
            if let Ok(status) = reason.parse() =>
        {
            (HANDSHAKE_FAILED_AUTH, status)
        }
        Notice::HandshakeFailed(ref error) => (HANDSHAKE_FAILED_PROTOCOL, protocol_error(error)),
        Notice::Disconnected(fd) => (DISCONNECTED, fd.unwrap_or(-1)),
    }
}

/// Returns the `ZMQ_PROTOCOL_ERROR_ZMTP` value of `zmq.h` for an error.
fn protocol_error(error: &ProtocolError) -> c_int {
    match error {
        ProtocolError::Unexpected(_) => 0x1000_0001,
        ProtocolError::OutOfSequence => 0x1000_0002,
        ProtocolError::Malformed("CURVE MESSAGE") => 0x1000_0012,
        ProtocolError::Malformed("CURVE HELLO" | "PLAIN HELLO") => 0x1000_0013,
        ProtocolError::Malformed("INITIATE") => 0x1000_0014,
        ProtocolError::Malformed("ERROR") => 0x1000_0015,
        ProtocolError::Malformed("WELCOME" | "PLAIN WELCOME") => 0x1000_0017,
        ProtocolError::Malformed(_) => 0x1000_0011,
        ProtocolError::SocketType { .. } => 0x1000_0018,
        ProtocolError::Cryptographic(_) | ProtocolError::WeakKey => 0x1100_0001,
        ProtocolError::Mechanism { .. } => 0x1100_0002,
        _ => 0x1000_0000,
    }
}
