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
            Pub | XPub | Radio => PatternKind::Publish,
            Sub | XSub | Dish => PatternKind::Subscribe,
            Pair | Push | Req | Dealer | Client | Scatter | Channel | Dgram => {
                PatternKind::RoundRobin
            }
            Rep | Router | Stream | Server | Peer => PatternKind::Addressed,
            Pull | Gather => PatternKind::ReceiveOnly,
        };
        let receives = !matches!(socket_type, Pub | Push | Radio | Scatter);
        Self { socket_type, receives, is_raw: socket_type == Stream, pattern }
    }

    /// Whether it sends each message to all peers that have subscribed to it.
    pub fn publishes(self) -> bool {
        self.pattern == PatternKind::Publish
    }

    /// Whether a subscription matches only the topic that is equal to it, and not all that start with it.
    pub fn matches_exactly(self) -> bool {
        matches!(self.socket_type, SocketType::Radio | SocketType::Dish)
    }

    /// Whether it has one peer at most.
    pub(crate) fn is_exclusive(self) -> bool {
        matches!(self.socket_type, SocketType::Pair | SocketType::Channel | SocketType::Dgram)
    }

    /// Whether its routing ids are numbers of four bytes, which it chooses itself.
    pub(crate) fn numbers_peers(self) -> bool {
        matches!(self.socket_type, SocketType::Server | SocketType::Peer)
    }

    /// Whether it subscribes at its peers.
    pub fn subscribes(self) -> bool {
        self.pattern == PatternKind::Subscribe
    }
}
