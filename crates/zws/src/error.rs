//! Why a WebSocket connection cannot go on.

use crate::{MAX_FRAGMENTED, MAX_UPGRADE};

/// Why a WebSocket connection cannot go on. Each text is about the peer.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Its first bytes are not a WebSocket upgrade.
    #[error("it does not speak WebSocket ({0}); the other end of ws:// must be ws:// too")]
    NotWebSocket(String),
    /// Its upgrade is over the limit.
    #[error("its WebSocket upgrade is longer than {MAX_UPGRADE} bytes")]
    LongUpgrade,
    /// It is a web page whose origin is not listed.
    #[error(
        "it is a web page from the origin {0:?}, which is not listed; allow that with --ws-origin or FANWIRE_WS_ORIGIN"
    )]
    Origin(String),
    /// It has no subprotocol for our mechanism.
    #[error("it offers the WebSocket subprotocols {theirs:?}, and this socket needs ZWS2.0/{ours}")]
    Subprotocol {
        /// The name of our mechanism.
        ours: &'static str,
        /// What it has offered.
        theirs: String,
    },
    /// It has answered the upgrade with this HTTP status.
    #[error(
        "it has refused the WebSocket upgrade with the status {0}; check that both ends have the same security mechanism"
    )]
    Refused(u16),
    /// It has sent a message in fragments that is over the limit.
    #[error("it has sent a WebSocket message of more than {MAX_FRAGMENTED} bytes in fragments")]
    LongFragmented,
    /// It has broken a rule of RFC 6455 or RFC 45.
    #[error("it has sent {0}")]
    Malformed(&'static str),
}
