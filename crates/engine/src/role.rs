//! What each socket type does. Most of the engine asks this table. Only a pattern that serves several types tests for a
//! type itself.

use fanwire_zmtp::SocketType;

/// How a socket of some type takes part in its pattern.
#[derive(Debug, Clone, Copy)]
pub struct Role {
    /// The type that the socket announces.
    pub socket_type: SocketType,
    /// Whether its program receives messages.
    pub receives: bool,
    /// Whether it exchanges plain bytes with its peers, and no ZMTP.
    pub is_raw: bool,
    pub(crate) pattern: PatternKind,
}

/// The ways to choose the peers of a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PatternKind {
    Publish,
    Subscribe,
    RoundRobin,
    Addressed,
    ReceiveOnly,
}

impl Role {
    /// The role of a socket type.
    pub fn of(socket_type: SocketType) -> Self {
        use SocketType::*;
        let pattern = match socket_type {
            Pub | XPub => PatternKind::Publish,
            Sub | XSub => PatternKind::Subscribe,
            Pair | Push | Req | Dealer => PatternKind::RoundRobin,
            Rep | Router | Stream => PatternKind::Addressed,
            Pull => PatternKind::ReceiveOnly,
        };
        let receives = !matches!(socket_type, Pub | Push);
        Self { socket_type, receives, is_raw: socket_type == Stream, pattern }
    }

    /// Whether it sends each message to all peers that have subscribed to it.
    pub fn publishes(self) -> bool {
        self.pattern == PatternKind::Publish
    }

    /// Whether it subscribes at its peers.
    pub fn subscribes(self) -> bool {
        self.pattern == PatternKind::Subscribe
    }
}
