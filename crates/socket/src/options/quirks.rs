//! The settings that only the C library, nodes and brokers have.

use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use fanwire_zmtp::{Mechanism, PingPlan, ProtocolError};
use socket2::Socket;

use crate::{Applicant, Endpoint, Options};
use fanwire_core::auth::{Gate, Verdict};

/// A function that the engine calls, with its lock held.
pub struct Hook<F: ?Sized>(pub Arc<F>);

/// See [`Quirks::prepare`].
pub type Prepare = dyn Fn(&Socket) -> io::Result<()> + Send + Sync;
/// See [`Quirks::screen`].
pub type Screen = dyn Fn(&Socket) -> bool + Send + Sync;
/// See [`Quirks::spell`].
pub type Spell = dyn Fn(SocketAddr) -> String + Send + Sync;
/// See [`Quirks::tap`].
pub type Tap = dyn Fn(&Endpoint, Notice<'_>) + Send + Sync;

/// Their defaults are Fanwire's own behaviour.
#[derive(Debug, Clone, Default)]
pub struct Quirks {
    /// The most messages queued for each peer.
    pub send_messages: Option<usize>,
    /// The most messages queued from each peer.
    pub receive_messages: Option<usize>,
    /// The largest message to receive, if that is less than the largest to send.
    pub max_received_bytes: Option<usize>,
    /// Each queue keeps only its newest message.
    pub conflate: bool,
    /// A `connect` has no queue until it has a peer.
    pub immediate: bool,
    /// The linger time counts from the close, whatever the progress.
    pub total_linger: bool,
    /// Detaching delivers what is queued, within the linger time, and drops what a `connect` has
    /// received.
    pub lingering_detach: bool,
    /// An `inproc://` connection is libzmq's pipe. It is made once, joins sockets of any types, and
    /// outlives its name. What is sent on it reaches the other end whatever the linger time.
    pub direct_inproc: bool,
    /// Each `connect` makes a connection, even to the same endpoint.
    pub repeated_connects: bool,
    /// A connection that fails or ends is not made again.
    pub connect_once: bool,
    /// How long connecting may take.
    pub connect_timeout: Option<Duration>,
    /// The routing id that the next `connect` gives its peer.
    pub connect_routing_id: Option<Vec<u8>>,
    /// Each new peer is sent an empty message.
    pub probe_router: bool,
    /// A new peer takes its routing id from an older one.
    pub router_handover: bool,
    /// A STREAM socket does not tell when peers come and go.
    pub quiet_streams: bool,
    /// Each new subscriber is sent this message.
    pub welcome: Option<Vec<u8>>,
    /// Subscriptions are only shown to the program, which makes its own.
    pub manual_subscriptions: bool,
    /// A message goes to those who have no prefix of it.
    pub invert_matching: bool,
    /// Events are logged only at the debug level.
    pub quiet: bool,
    /// An XPUB also accepts publishers, and is an XSUB to them.
    pub two_way: bool,
    /// Whether all publishers' messages pass unmatched, or none. By default Fanwire's do.
    pub trust_publishers: Option<bool>,
    /// A subscriber tells its publishers of a prefix that it has already, and an XPUB shows that.
    pub repeated_subscriptions: bool,
    /// Each peer in another process is sent PINGs, and a stock peer must answer them.
    pub pings: Option<PingPlan>,
    /// An `ipc://` socket's file stays when it is closed, unless its name was made up.
    pub keep_ipc_files: bool,
    /// The multicast rate does not adapt.
    pub fixed_rate: bool,
    /// Multicast over IPv4 is marked for Expedited Forwarding.
    pub expedited_multicast: bool,
    /// A listener's queue of connections.
    pub backlog: Option<i32>,
    /// Sets up each stream socket before it binds or connects.
    pub prepare: Option<Hook<Prepare>>,
    /// Says whether an accepted socket may stay.
    pub screen: Option<Hook<Screen>>,
    /// Writes the address that the kernel gives for a TCP peer, for its judge and its messages.
    pub spell: Option<Hook<Spell>>,
    /// Hears each step in the life of each connection.
    pub tap: Option<Hook<Tap>>,
}

/// A step in the life of a connection, some with its descriptor.
#[derive(Debug, Clone, Copy)]
pub enum Notice<'a> {
    /// Connecting has begun, and is not complete.
    Delayed,
    /// It has failed.
    Closed(Option<RawFd>),
    /// It will be tried again after this long.
    Retrying(Duration),
    /// It has succeeded.
    Connected(Option<RawFd>),
    /// A listener has a new connection.
    Accepted(Option<RawFd>),
    /// It could not take one.
    AcceptFailed(&'a io::Error),
    /// The handshake is complete.
    HandshakeSucceeded,
    /// The peer has broken the protocol in it, or has refused us.
    HandshakeFailed(&'a ProtocolError),
    /// The connection has ended or timed out in it.
    HandshakeBroke,
    /// We have refused the peer, with this status.
    Denied(u16),
    /// The connection has ended.
    Disconnected(Option<RawFd>),
}

impl Quirks {
    /// Adds these to `options`.
    pub fn apply(self, options: Options, mechanism: Mechanism) -> Options {
        Options { quirks: self, mechanism, ..options }
    }

    /// Like [`Options::authenticate`], with a verdict that says more. The judge is also given the
    /// applicant's address as [`Self::spell`] writes it, which is empty except on TCP.
    pub fn judge(
        options: Options,
        judge: impl Fn(&Applicant, &str) -> Verdict + Send + Sync + 'static,
    ) -> Options {
        let judge = move |applicant: &Applicant| judge(applicant, &applicant.address_text);
        Options { gate: Some(Gate::Callback(Arc::new(judge))), ..options }
    }
}

impl<F: ?Sized> Clone for Hook<F> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<F: ?Sized> fmt::Debug for Hook<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Hook")
    }
}
