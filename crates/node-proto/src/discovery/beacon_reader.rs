//! Reads beacons without answering them, for tools that only listen to a network.

use fanwire_core::Reason;

use super::envelope::{Envelope, Refusal};
use crate::NodeId;

/// How another node relates to our cluster.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Relation {
    /// The node has our cluster's name and key.
    Same,
    /// The node belongs to a cluster of another name.
    Foreign,
    /// The node has our cluster's name, but speaks this other version of the protocol.
    OtherVersion(u8),
    /// The node has our cluster's name, but not its key.
    Refused(Reason),
}

/// Reads beacons, and answers none.
#[derive(Debug)]
pub struct BeaconReader(Envelope);

impl BeaconReader {
    /// Makes a reader for the cluster with this name and secret.
    pub fn new(cluster: &str, secret: Option<&[u8; 32]>) -> Self {
        // The reader sends nothing, so its own identifier does not matter.
        Self(Envelope::new(cluster, secret, NodeId(0)))
    }

    /// Replaces the secrets of a cluster that has a key. All are accepted.
    pub fn set_secrets<'a>(&mut self, secrets: impl Iterator<Item = &'a [u8; 32]>) {
        self.0.set_secrets(secrets);
    }

    /// Returns a packet's sender and how that relates to our cluster, or `None` if this is not a
    /// discovery packet.
    pub fn read(&self, bytes: &mut [u8]) -> Option<(NodeId, Relation)> {
        let sender = Envelope::claimed_sender(bytes)?;
        match self.0.open(bytes) {
            Ok(_) => Some((sender, Relation::Same)),
            Err(Refusal::Foreign) => Some((sender, Relation::Foreign)),
            Err(Refusal::Version(version)) => Some((sender, Relation::OtherVersion(version))),
            Err(Refusal::Key(reason)) => Some((sender, Relation::Refused(reason))),
            Err(Refusal::Malformed) => None,
        }
    }
}
