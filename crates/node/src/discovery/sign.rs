//! What a beacon shows of its sender to someone who only listens.

use fanwire_socket::Reason;

use super::envelope::{Envelope, Refusal};
use crate::NodeId;

/// How another node stands to our cluster.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Kinship {
    /// It has our name and our key.
    Same,
    /// It has another name, or another version of the protocol.
    Foreign,
    /// It has our name, and not our key.
    Refused(Reason),
}

#[derive(Debug)]
pub(crate) struct SignReader(Envelope);

impl SignReader {
    pub(crate) fn new(cluster: &str, secret: Option<&[u8; 32]>) -> Self {
        // It closes no envelope, so it needs no name.
        Self(Envelope::new(cluster, secret, NodeId(0)))
    }

    /// Nothing, if this is no packet of discovery's.
    pub(crate) fn read(&self, bytes: &mut [u8]) -> Option<(NodeId, Kinship)> {
        let sender = Envelope::claimed_sender(bytes)?;
        match self.0.open(bytes) {
            Ok(_) => Some((sender, Kinship::Same)),
            Err(Refusal::Foreign) => Some((sender, Kinship::Foreign)),
            Err(Refusal::Key(reason)) => Some((sender, Kinship::Refused(reason))),
            Err(Refusal::Malformed) => None,
        }
    }
}
