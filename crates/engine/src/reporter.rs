//! What the core has to tell its driver, and the socket's counters.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::time::Duration;

use fanwire_core::auth::Authenticator;
use fanwire_core::{Applicant, Endpoint, Event, PeerId, PeerStats, Reason, Stats};
use fanwire_zmtp::ProtocolError;

use crate::attachment::{Attachment, Side};

/// While this many events wait in the socket's event queue, the socket takes on no new peers.
const MAX_UNREAD_EVENTS: usize = 4096;

/// Something for the driver to pass on or to do. The core never drops one.
#[derive(Debug)]
pub enum Output {
    /// An event for the logs, the monitors and the socket's owner.
    Event(Box<Event>),
    /// A step in the life of one of an endpoint's connections.
    Notice(Box<(Place, Notice)>),
    /// Work that may block, and so needs a thread of its own.
    Task(Task),
    /// Closing has its outcome, so the monitors get no more events.
    Closed,
}

/// Work that may block.
pub enum Task {
    /// Look up a host's addresses, and pass them to [`Core::on_resolved`](crate::Core::on_resolved).
    Resolve {
        /// The identifier of the endpoint that is to dial them.
        endpoint: u64,
        /// The host's name.
        name: String,
        /// The port to dial.
        port: u16,
    },
    /// Ask the program about a peer, and pass its verdict to [`Core::on_verdict`](crate::Core::on_verdict).
    Authenticate {
        /// The peer, which waits in its handshake.
        peer: PeerId,
        /// What the peer has shown.
        applicant: Box<Applicant>,
        /// The program's function.
        authenticator: Authenticator,
    },
}

/// The IP addresses of a connection's two ends, as far as they are known.
#[derive(Debug, Clone, Copy, Default)]
pub struct Ends {
    /// This socket's end.
    pub local: Option<SocketAddr>,
    /// The peer's end.
    pub remote: Option<SocketAddr>,
}

/// Where a connection is.
#[derive(Debug, Clone)]
pub struct Place {
    /// The endpoint that it has come through.
    pub endpoint: Endpoint,
    /// Whether the socket has bound that endpoint.
    pub is_bound: bool,
    /// Its addresses.
    pub ends: Ends,
}

impl Place {
    pub(crate) fn new(attachment: &Attachment, ends: Ends) -> Self {
        Self {
            endpoint: attachment.endpoint.clone(),
            is_bound: attachment.side == Side::Listening,
            ends,
        }
    }
}

/// A step in the life of a connection, as libzmq's monitors report them. Some have the connection's descriptor.
#[derive(Debug, Clone)]
pub enum Notice {
    /// Connecting has begun, and is not complete.
    Delayed,
    /// Connecting has failed.
    Closed(Option<RawFd>),
    /// Connecting will be tried again after this long.
    Retrying(Duration),
    /// Connecting has succeeded.
    Connected(Option<RawFd>),
    /// A listener has a new connection.
    Accepted(Option<RawFd>),
    /// A listener could not take a connection, with the system's error number.
    AcceptFailed(Option<i32>),
    /// The handshake is complete.
    HandshakeSucceeded,
    /// The peer has broken the protocol during the handshake, or has refused us.
    HandshakeFailed(ProtocolError),
    /// The connection has ended or timed out during the handshake.
    HandshakeBroke,
    /// We have refused the peer, with this status.
    Denied(u16),
    /// The connection has ended.
    Disconnected(Option<RawFd>),
}

/// Collects a socket's outputs and its totals.
#[derive(Debug, Default)]
pub struct Reporter {
    /// The socket's own counters, and those of the peers that have left.
    pub totals: Stats,
    /// Whether the driver has a use for [`Notice`]s.
    pub wants_notices: bool,
    /// The number of events that wait for an owner that needs them all. The driver keeps this up to date.
    pub unread_events: Option<usize>,
    /// The messages that were given up, and the bytes that were never confirmed, since closing began.
    pub(crate) unsent: u64,
    pub(crate) unconfirmed_bytes: u64,
    outputs: VecDeque<Output>,
}

impl Reporter {
    /// Reports an event.
    pub fn emit(&mut self, event: Event) {
        self.outputs.push_back(Output::Event(Box::new(event)));
    }

    /// Reports that a peer has gone, and adds its final counters to the totals.
    pub fn emit_departure(&mut self, peer: PeerStats, reason: Reason) {
        self.totals.add(&peer);
        self.totals.bad_connections += u64::from(matches!(reason, Reason::Protocol(_)));
        self.emit(Event::disconnected(peer, reason));
    }

    /// Adds to the lost messages. The total includes what peers have claimed, which can be any number.
    pub fn count_lost(&mut self, messages: u64) {
        self.totals.lost = self.totals.lost.saturating_add(messages);
    }

    /// Counts messages that were accepted for sending, and that no peer will get.
    pub fn count_unsent(&mut self, messages: u64) {
        self.totals.offered += messages;
        self.unsent += messages;
        self.count_lost(messages);
    }

    /// Counts bytes that were on their way to a peer when it died.
    pub fn count_unconfirmed(&mut self, bytes: u64) {
        self.unconfirmed_bytes = self.unconfirmed_bytes.saturating_add(bytes);
    }

    pub(crate) fn notify(&mut self, attachment: &Attachment, ends: Ends, notice: Notice) {
        if self.wants_notices {
            self.outputs
                .push_back(Output::Notice(Box::new((Place::new(attachment, ends), notice))));
        }
    }

    pub(crate) fn push(&mut self, output: Output) {
        self.outputs.push_back(output);
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    /// Whether the owner has to take its events before the socket may take on new peers.
    pub(crate) fn is_backed_up(&self) -> bool {
        self.unread_events.is_some_and(|unread| unread + self.outputs.len() >= MAX_UNREAD_EVENTS)
    }
}

impl std::fmt::Debug for Task {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Resolve { name, .. } => write!(f, "Resolve({name})"),
            Self::Authenticate { peer, .. } => write!(f, "Authenticate({peer})"),
        }
    }
}
