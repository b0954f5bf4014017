//! What a beacon shows of its sender to someone who only listens.

use fanwire_core::Reason;

use super::envelope::{Envelope, Refusal};
use crate::NodeId;

/// How another node stands to our cluster.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Kinship {
    /// It has our name and our key.
    Same,
    /// It has another name.
    Foreign,
    /// It has our name, and speaks this other version of the protocol.
    OtherVersion(u8),
    /// It has our name, and not our key.
    Refused(Reason),
}

/// Reads beacons, and answers none.
#[derive(Debug)]
pub struct SignReader(Envelope);

impl SignReader {
    /// For the cluster of this name and secret.
    pub fn new(cluster: &str, secret: Option<&[u8; 32]>) -> Self {
        // It closes no envelope, so it needs no name.
        Self(Envelope::new(cluster, secret, NodeId(0)))
    }

    /// Nothing, if this is no packet of discovery's.
    pub fn read(&self, bytes: &mut [u8]) -> Option<(NodeId, Kinship)> {
        let sender = Envelope::claimed_sender(bytes)?;
        match self.0.open(bytes) {
            Ok(_) => Some((sender, Kinship::Same)),
            Err(Refusal::Foreign) => Some((sender, Kinship::Foreign)),
            Err(Refusal::Version(version)) => Some((sender, Kinship::OtherVersion(version))),
            Err(Refusal::Key(reason)) => Some((sender, Kinship::Refused(reason))),
            Err(Refusal::Malformed) => None,
        }
    }
}
