//! Socket types and which of them may talk (RFC 37, "The Socket-Type Property").

use std::fmt;

/// The type that a socket announces in its handshake.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SocketType {
    /// Sends to subscribers.
    Pub,
    /// Receives from publishers.
    Sub,
    /// A publisher that shows its subscriptions to the program.
    XPub,
    /// A subscriber that can also send upstream.
    XSub,
    /// Talks to one peer, both ways.
    Pair,
    /// Hands each message to one of its peers, in turn.
    Push,
    /// Receives from pushers.
    Pull,
    /// Sends a request, and then receives its reply.
    Req,
    /// Receives a request, and then replies.
    Rep,
    /// Sends to its peers in turn, and receives from all.
    Dealer,
    /// Names the peer of each message, both ways.
    Router,
    /// Exchanges plain bytes with peers that do not speak ZMTP.
    Stream,
}

impl SocketType {
    /// The name on the wire.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pub => "PUB",
            Self::Sub => "SUB",
            Self::XPub => "XPUB",
            Self::XSub => "XSUB",
            Self::Pair => "PAIR",
            Self::Push => "PUSH",
            Self::Pull => "PULL",
            Self::Req => "REQ",
            Self::Rep => "REP",
            Self::Dealer => "DEALER",
            Self::Router => "ROUTER",
            Self::Stream => "STREAM",
        }
    }

    /// All types that speak ZMTP, which are all but STREAM.
    pub(crate) const ZMTP_TYPES: &[Self] = &[
        Self::Pub,
        Self::Sub,
        Self::XPub,
        Self::XSub,
        Self::Pair,
        Self::Push,
        Self::Pull,
        Self::Req,
        Self::Rep,
        Self::Dealer,
        Self::Router,
    ];

    /// The types that this one can talk to.
    pub(crate) fn partners(self) -> &'static [Self] {
        match self {
            Self::Pub | Self::XPub => &[Self::Sub, Self::XSub],
            Self::Sub | Self::XSub => &[Self::Pub, Self::XPub],
            Self::Pair => &[Self::Pair],
            Self::Push => &[Self::Pull],
            Self::Pull => &[Self::Push],
            Self::Req => &[Self::Rep, Self::Router],
            Self::Rep => &[Self::Req, Self::Dealer],
            Self::Dealer => &[Self::Rep, Self::Dealer, Self::Router],
            Self::Router => &[Self::Req, Self::Dealer, Self::Router],
            Self::Stream => &[],
        }
    }

    /// Whether a socket of this type announces a routing id to its peers.
    pub fn has_identity(self) -> bool {
        matches!(self, Self::Req | Self::Dealer | Self::Router)
    }
}

impl fmt::Display for SocketType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
