//! The settings of a socket's core. Each part of the engine defines its own share, and is given only that.

use crate::closing::ClosingConfig;
use crate::endpoints::DialConfig;
use crate::link::SessionConfig;
use crate::pattern::PatternConfig;
use crate::queue::QueueConfig;

/// The settings of a socket's core. The defaults are Fanwire's own behaviour, and the C library changes some
/// to get libzmq's.
#[derive(Debug, Clone, Default)]
pub struct Config {
    /// The bounds and the policy of the queues.
    pub queues: QueueConfig,
    /// The settings of each connection.
    pub session: SessionConfig,
    /// The settings of each `connect`.
    pub dial: DialConfig,
    /// The settings of the socket's pattern.
    pub pattern: PatternConfig,
    /// How the socket closes, and how it detaches an endpoint.
    pub closing: ClosingConfig,
}
