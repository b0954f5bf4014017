//! The settings of a connection's session.

use std::time::Duration;

use fanwire_core::auth::Gate;
use fanwire_core::limits::MAX_PREFIX;
use fanwire_zmtp::{Limits, Mechanism, PingPlan, Properties};

use super::membership::ClusterKeys;

/// The settings of a connection. As in libzmq, an endpoint keeps those that it was attached with.
#[derive(Debug, Clone)]
pub struct SessionConfig {
    /// How long connecting may take. Without one, a default applies.
    pub connect_timeout: Option<Duration>,
    /// How long the handshake may take.
    pub handshake_timeout: Duration,
    /// The most accepted connections that may be in their handshake at once.
    pub max_pending_handshakes: usize,
    /// How connections are secured.
    pub mechanism: Mechanism,
    /// Which peers are let in. Without one, all are.
    pub gate: Option<Gate>,
    /// If the socket belongs to a cluster, these take the place of the mechanism's keys and of the gate.
    pub cluster: Option<ClusterKeys>,
    /// The name that the socket announces to routers. It may be empty.
    pub routing_id: Vec<u8>,
    /// The program's own properties, which the handshake announces.
    pub properties: Properties,
    /// The bytes that one read may bring, however little room the bound in messages leaves.
    pub least_read: usize,
    /// How long a peer may give no sign of life.
    pub liveness: Option<Duration>,
    /// How peers in other processes are sent PINGs, which a stock peer must answer.
    pub pings: Option<PingPlan>,
    /// The largest message, as the sum of its parts.
    pub max_message_bytes: usize,
    /// The largest message to receive, if that is less than the largest to send.
    pub max_received_bytes: Option<usize>,
    /// The most parts in a message.
    pub max_parts: usize,
}

impl Default for SessionConfig {
    fn default() -> Self {
        Self {
            connect_timeout: None,
            handshake_timeout: Duration::from_secs(10),
            max_pending_handshakes: 512,
            mechanism: Mechanism::Null,
            gate: None,
            cluster: None,
            routing_id: Vec::new(),
            properties: Properties::default(),
            least_read: 8192,
            liveness: Some(Duration::from_secs(6)),
            pings: None,
            max_message_bytes: 64 << 20,
            max_received_bytes: None,
            max_parts: 65_536,
        }
    }
}

impl SessionConfig {
    /// The limits on what a peer may send.
    pub fn limits(&self) -> Limits {
        Limits {
            message: self.max_received_bytes.unwrap_or(self.max_message_bytes),
            parts: self.max_parts,
            command: MAX_PREFIX + 256,
        }
    }
}
