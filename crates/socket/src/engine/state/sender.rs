//! A publisher's source in a group.

use std::collections::HashMap;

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
    /// The last failure to send, and whether it has been announced.
    pub(in crate::engine) trouble: Option<(Reason, bool)>,
}

/// The identifier that each member has among the peers.
#[derive(Debug)]
pub(in crate::engine) struct Names {
    pub(in crate::engine) endpoint: Endpoint,
    pub(in crate::engine) ids: HashMap<u64, PeerId>,
}
