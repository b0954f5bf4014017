//! A publisher's source in a group.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::time::Instant;

use fanwire_pgm::Source;

use super::refusals::Refusals;
use crate::transport::multicast::SourceSockets;
use crate::{Endpoint, PeerId, Reason};

#[derive(Debug)]
pub(in crate::engine) struct Sender {
    pub(in crate::engine) source: Source,
    pub(in crate::engine) names: Names,
    pub(in crate::engine) sockets: SourceSockets,
    pub(in crate::engine) refusals: Refusals,
    /// The socket's buffer is full.
    pub(in crate::engine) blocked: bool,
    pub(in crate::engine) trouble: Option<Trouble>,
    /// When it last looked whether its interface has changed.
    pub(in crate::engine) reviewed: Instant,
    /// The hosts of the members that it had while it could not send. They may have an outdated hardware address for it.
    pub(in crate::engine) to_greet: HashSet<IpAddr>,
}

/// Nothing could be sent since some time.
#[derive(Debug)]
pub(in crate::engine) struct Trouble {
    pub(in crate::engine) reason: Reason,
    pub(in crate::engine) is_announced: bool,
    /// The data and repairs that have gone nowhere meanwhile.
    pub(in crate::engine) bytes: usize,
}

/// The identifier that each member has among the peers.
#[derive(Debug)]
pub(in crate::engine) struct Names {
    pub(in crate::engine) endpoint: Endpoint,
    pub(in crate::engine) ids: HashMap<u64, PeerId>,
}
