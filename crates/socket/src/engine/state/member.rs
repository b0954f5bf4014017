//! A subscriber's membership of a group.

use std::collections::BTreeMap;

use fanwire_pgm::{Receiver, SourceId};
use fanwire_sys::udp::Batch;

use super::refusals::Refusals;
use crate::PeerStats;
use crate::transport::multicast::MemberSocket;

#[derive(Debug)]
pub(in crate::engine) struct Member {
    pub(in crate::engine) receiver: Receiver,
    pub(in crate::engine) batch: Batch,
    pub(in crate::engine) socket: MemberSocket,
    pub(in crate::engine) ledger: Ledger,
}

#[derive(Debug)]
pub(in crate::engine) struct Ledger {
    pub(in crate::engine) refusals: Refusals,
    /// Who each source is, and its inbox.
    pub(in crate::engine) sources: BTreeMap<SourceId, (PeerStats, usize)>,
    /// Scratch space for the messages of a packet that match.
    pub(in crate::engine) kept: Vec<u8>,
}
