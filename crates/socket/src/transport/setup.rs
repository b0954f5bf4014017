//! What every transport is given: the socket's poller and its settings.

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use fanwire_core::SharedKey;
use fanwire_core::endpoint::Host;
use fanwire_engine::{Config, Role, Token};
use fanwire_sys::lending::Lender;
use fanwire_sys::poll::{Interest, PollSet};
use socket2::Socket;

use crate::hook::Hook;

/// A function that sets a TCP, Unix or plain UDP socket up before it binds or connects.
pub type Prepare = dyn Fn(&Socket) -> io::Result<()> + Send + Sync;
/// A function that says whether an accepted socket may stay.
pub type AcceptFilter = dyn Fn(&Socket) -> bool + Send + Sync;
/// A function that writes a TCP peer's address as its messages and its authenticator are to see it.
pub type FormatAddress = dyn Fn(SocketAddr) -> String + Send + Sync;

/// A socket's poller, and its settings at the time when an endpoint was attached.
#[derive(Debug)]
pub(crate) struct Setup {
    pub(crate) poller: Arc<PollSet>,
    pub(crate) lender: Arc<Lender>,
    pub(crate) config: TransportConfig,
    pub(crate) engine: Config,
    pub(crate) role: Role,
}

/// The settings of the transports. Each uses its own share.
#[derive(Debug, Clone, Default)]
pub struct TransportConfig {
    /// The settings of the kernel's sockets, on any transport that has them.
    pub kernel: KernelConfig,
    /// Whether an `ipc://` file outlasts its listener, and that of `ipc://*` lies in a private folder, as in libzmq.
    pub has_libzmqs_ipc_files: bool,
    /// Whether an `inproc://` connection is as direct as libzmq's. It is then made once, joins sockets of any
    /// types, and outlives its name. What is sent on it reaches the other end whatever the linger time.
    pub direct_inproc: bool,
    /// The other users, by number, with whose processes `shm://` is shared.
    pub shm_users: Vec<u32>,
    /// Whether `shm://` copies large values, which peers of one user otherwise read in place.
    pub copies_large: bool,
    /// The proxy through which `tcp://` connects.
    pub socks: Option<SocksConfig>,
    /// The origins of the web pages that may connect to `ws://`.
    pub ws_origins: Vec<String>,
    /// The settings of `epgm://` and `pgm://`.
    pub multicast: MulticastConfig,
}

/// A SOCKS5 proxy.
#[derive(Clone)]
pub struct SocksConfig {
    /// Its host and port.
    pub address: (Host, u16),
    /// Our own end of the connections to it, if that is chosen.
    pub source: Option<(Host, u16)>,
    /// The user and the password that it asks for, if it does.
    pub login: Option<(String, String)>,
}

impl fmt::Debug for SocksConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SocksConfig").field("address", &self.address).finish_non_exhaustive()
    }
}

/// The settings of the kernel's sockets.
#[derive(Debug, Clone, Default)]
pub struct KernelConfig {
    /// The size of the send buffer.
    pub send_buffer: Option<usize>,
    /// The size of the receive buffer.
    pub receive_buffer: Option<usize>,
    /// The Differentiated Services code point of each IP packet.
    pub dscp: Option<u8>,
    /// The length of a listener's queue of connections.
    pub backlog: Option<i32>,
    /// Whether TCP's keep-alive is left as `prepare` has set it, and does not follow the liveness time.
    pub leaves_keep_alive: bool,
    /// Sets each socket up, apart from those of reliable multicast, before it binds or connects.
    pub prepare: Option<Hook<Prepare>>,
    /// Says whether an accepted socket may stay.
    pub accept_filter: Option<Hook<AcceptFilter>>,
    /// Writes a TCP peer's address.
    pub format_address: Option<Hook<FormatAddress>>,
}

/// The settings of multicast. The setters of [`Options`](crate::Options) with the same names explain them.
#[derive(Debug, Clone)]
#[allow(missing_docs)]
pub struct MulticastConfig {
    pub rate: Option<u64>,
    pub recovery: Duration,
    pub recovery_bytes: usize,
    pub hops: u32,
    pub packet_bytes: usize,
    pub loopback: bool,
    pub on_demand: bool,
    pub peer_repair: bool,
    pub key: Option<SharedKey>,
    pub max_sources: usize,
    /// Whether the rate stays at its ceiling, and does not adapt.
    pub fixed_rate: bool,
    /// Whether packets over IPv4 are marked for Expedited Forwarding, unless they have another mark.
    pub expedited: bool,
    /// Whether the socket's caller spins, so that the timers of repair can be short.
    pub spins: bool,
}

impl Default for MulticastConfig {
    fn default() -> Self {
        Self {
            rate: None,
            recovery: Duration::from_secs(10),
            recovery_bytes: 64 << 20,
            hops: 1,
            packet_bytes: 1480,
            loopback: true,
            on_demand: false,
            peer_repair: false,
            key: None,
            max_sources: 1024,
            fixed_rate: false,
            expedited: false,
            spins: false,
        }
    }
}

/// One descriptor's entry in a socket's poller.
#[derive(Debug)]
pub(super) struct Watch {
    pub(super) setup: Arc<Setup>,
    interest: Interest,
}

impl Watch {
    pub(super) fn new(setup: &Arc<Setup>) -> Self {
        Self { setup: Arc::clone(setup), interest: Interest::NONE }
    }

    /// Has the poller report `token` for as long as `descriptor` is ready for `interest`.
    #[inline]
    pub(super) fn set(
        &mut self,
        descriptor: impl AsFd,
        token: Token,
        interest: Interest,
    ) -> io::Result<()> {
        if interest != self.interest {
            self.setup.poller.change(descriptor, token.into(), self.interest, interest)?;
            self.interest = interest;
        }
        Ok(())
    }

    /// Has the poller report `token` for as long as `descriptor` is readable. With no token, it reports nothing.
    pub(super) fn set_readable(
        &mut self,
        descriptor: impl AsFd,
        token: Option<Token>,
    ) -> io::Result<()> {
        let interest = if token.is_some() { Interest::READ } else { Interest::NONE };
        self.setup.poller.change(
            descriptor,
            token.map_or(0, u64::from),
            self.interest,
            interest,
        )?;
        self.interest = interest;
        Ok(())
    }
}
