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
    /// Answers clients, and names each by a number.
    Server,
    /// Sends to its servers in turn, and receives from all.
    Client,
    /// Sends to the dishes that have joined a message's group.
    Radio,
    /// Receives the groups that it has joined from radios.
    Dish,
    /// Receives messages of one part from scatterers.
    Gather,
    /// Hands each message of one part to one of its peers, in turn.
    Scatter,
    /// Exchanges plain UDP datagrams.
    Dgram,
    /// Talks to others of its type, and names each by a number.
    Peer,
    /// Talks to one peer, both ways, in messages of one part.
    Channel,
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
            Self::Server => "SERVER",
            Self::Client => "CLIENT",
            Self::Radio => "RADIO",
            Self::Dish => "DISH",
            Self::Gather => "GATHER",
            Self::Scatter => "SCATTER",
            Self::Dgram => "DGRAM",
            Self::Peer => "PEER",
            Self::Channel => "CHANNEL",
        }
    }

    /// All types that speak ZMTP, which are all but STREAM and DGRAM.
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
        Self::Server,
        Self::Client,
        Self::Radio,
        Self::Dish,
        Self::Gather,
        Self::Scatter,
        Self::Peer,
        Self::Channel,
    ];

    /// The types that this one can talk to.
    pub fn partners(self) -> &'static [Self] {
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
            Self::Server => &[Self::Client],
            Self::Client => &[Self::Server],
            Self::Radio => &[Self::Dish],
            Self::Dish => &[Self::Radio],
            Self::Gather => &[Self::Scatter],
            Self::Scatter => &[Self::Gather],
            Self::Peer => &[Self::Peer],
            Self::Channel => &[Self::Channel],
            Self::Stream | Self::Dgram => &[],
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
