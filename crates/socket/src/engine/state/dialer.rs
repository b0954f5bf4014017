//! What a `connect` keeps from one connection to the next.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use crate::transport::Ends;
use crate::{Endpoint, Options};
use fanwire_core::endpoint::Target;
use fanwire_core::keys::random;

#[derive(Debug, Default)]
pub(in crate::engine) struct Dialer {
    /// By this a subscriber knows which of its connections a new one replaces.
    pub(in crate::engine) caller: u64,
    /// The addresses of a name that this round has not tried yet.
    pub(in crate::engine) untried: VecDeque<SocketAddr>,
    pub(in crate::engine) pause: Duration,
    pub(in crate::engine) dialled: Option<Instant>,
    /// Its last connection ended before the handshake was done.
    pub(in crate::engine) was_rebuffed: bool,
    /// The pipe that it will use once its name is bound.
    pub(in crate::engine) ends: Option<Ends>,
    /// Its one connection has ended, and it only keeps its channel for a short grace.
    pub(in crate::engine) finished: bool,
}

impl Dialer {
    /// A direct pipe gets its descriptors now, while the program can be told that there are none.
    pub(in crate::engine) fn new(endpoint: &Endpoint, options: &Options) -> io::Result<Self> {
        let direct = options.quirks.direct_inproc && matches!(endpoint.target(), Target::Inproc(_));
        let caller = u64::from_be_bytes(random()?);
        Ok(Self { caller, ends: direct.then(Ends::new).transpose()?, ..Self::default() })
    }
}
