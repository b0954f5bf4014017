//! `zmq_socket_monitor`: a socket's events, as messages from a PAIR socket.

use std::ffi::c_int;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fanwire_socket::inner::{
    AnySocket, Buffers, Hook, Notice, Observer, ProtocolError, SocketType, WeakSocket, tune,
};
use fanwire_socket::{Endpoint, Options};

use crate::context::{Context, Side, next_id};
use crate::errno::{Errno, Outcome};
use crate::lock;

const CONNECTED: u16 = 0x0001;
const CONNECT_DELAYED: u16 = 0x0002;
const CONNECT_RETRIED: u16 = 0x0004;
pub(crate) const LISTENING: u16 = 0x0008;
pub(crate) const BIND_FAILED: u16 = 0x0010;
const ACCEPTED: u16 = 0x0020;
const ACCEPT_FAILED: u16 = 0x0040;
pub(crate) const CLOSED: u16 = 0x0080;
const DISCONNECTED: u16 = 0x0200;
const MONITOR_STOPPED: u16 = 0x0400;
const HANDSHAKE_FAILED_NO_DETAIL: u16 = 0x0800;
const HANDSHAKE_SUCCEEDED: u16 = 0x1000;
const HANDSHAKE_FAILED_PROTOCOL: u16 = 0x2000;
const HANDSHAKE_FAILED_AUTH: u16 = 0x4000;

/// Up to this many events are queued for a reader that has not connected yet.
const EARLY_EVENTS: usize = 1000;

#[derive(Debug)]
pub(crate) struct Monitor {
    id: u64,
    wanted: c_int,
    /// The PAIR socket and the number of events sent so far. It is `None` once the monitor has stopped.
    socket: Mutex<Option<(AnySocket, usize)>>,
}

impl Monitor {
    pub(crate) fn start(context: &Context, address: &str, wanted: c_int) -> Outcome<Self> {
        let endpoint = match address.split_once("://").ok_or(Errno::INVALID)? {
            ("inproc", name) => context.inproc(name)?,
            _ => return Err(Errno(libc::EPROTONOSUPPORT)),
        };
        let options = tune(Options::new().batching(false), |it| it.transports.direct_inproc = true);
        let (id, socket) = (next_id(), AnySocket::new(SocketType::Pair, options)?);
        socket.bind(endpoint.as_ref(), None)?;
        context.attach_inproc(id, WeakSocket::of(&socket), endpoint, Side::Bound);
        Ok(Self { id, wanted, socket: Some((socket, 0)).into() })
    }

    pub(crate) fn stop(&self, context: &Context) {
        self.emit(MONITOR_STOPPED, 0, "");
        if let Some((socket, _)) = lock(&self.socket).take() {
            socket.close();
        }
        context.unregister(self.id);
    }

    /// Sends an event. If the reader is too slow, the event is dropped so that the monitored socket never waits.
    pub(crate) fn emit(&self, event: u16, value: c_int, address: &str) {
        let mut state = lock(&self.socket);
        let Some((socket, count)) =
            state.as_mut().filter(|_| self.wanted & c_int::from(event) != 0)
        else {
            return;
        };
        let message = ([&event.to_ne_bytes()[..], &value.to_ne_bytes()].concat(), address);
        *count += 1;
        let _ = if *count <= EARLY_EVENTS {
            socket.put(message, Buffers::Copy)
        } else {
            socket.send(message, Some(Duration::ZERO))
        };
    }

    pub(crate) fn tap(self: Arc<Self>) -> Hook<Observer> {
        Hook(Arc::new(move |endpoint: &Endpoint, notice: &Notice| {
            if endpoint.scheme() != "inproc" {
                let (event, value) = translate(notice);
                self.emit(event, value, endpoint.as_ref());
            }
        }))
    }
}

fn translate(notice: &Notice) -> (u16, c_int) {
    match *notice {
        Notice::Delayed => (CONNECT_DELAYED, libc::EINPROGRESS),
        Notice::Closed(fd) => (CLOSED, fd.unwrap_or(-1)),
        Notice::Retrying(pause) => (CONNECT_RETRIED, pause.as_millis() as c_int),
        Notice::Connected(fd) => (CONNECTED, fd.unwrap_or(-1)),
        Notice::Accepted(fd) => (ACCEPTED, fd.unwrap_or(-1)),
        Notice::AcceptFailed(errno) => (ACCEPT_FAILED, errno.unwrap_or(0)),
        Notice::HandshakeSucceeded => (HANDSHAKE_SUCCEEDED, 0),
        Notice::HandshakeBroke => (HANDSHAKE_FAILED_NO_DETAIL, libc::EPIPE),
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
        ProtocolError::Malformed(_) => 0x1000_0011,
        ProtocolError::SocketType { .. } => 0x1000_0018,
        ProtocolError::Cryptographic(_) | ProtocolError::WeakKey => 0x1100_0001,
        ProtocolError::Mechanism { .. } => 0x1100_0002,
        _ => 0x1000_0000,
    }
}
