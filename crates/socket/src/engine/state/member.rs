//! A subscriber's membership of a group.

use std::collections::BTreeMap;
use std::time::Instant;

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
    pub(in crate::engine) review: Review,
}

/// The next look at whether a member's interface has changed.
#[derive(Debug)]
pub(in crate::engine) struct Review {
    pub(in crate::engine) due: Instant,
    /// No packet has come since the last look.
    pub(in crate::engine) is_silent: bool,
    /// The last look has failed, and an event has said so.
    pub(in crate::engine) has_failed: bool,
}

#[derive(Debug)]
pub(in crate::engine) struct Ledger {
    pub(in crate::engine) refusals: Refusals,
    /// Who each source is, and its inbox.
    pub(in crate::engine) sources: BTreeMap<SourceId, (PeerStats, usize)>,
    /// Scratch space for the messages of a packet that match.
    pub(in crate::engine) kept: Vec<u8>,
}
