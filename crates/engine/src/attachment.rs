//! How a socket is attached to one of its endpoints.

use fanwire_core::Endpoint;

use crate::keys::EndpointKey;

/// The facts about one bind or connect that never change.
#[derive(Debug)]
pub struct Attachment {
    /// The endpoint, with its wildcards filled in.
    pub endpoint: Endpoint,
    /// How the socket is attached to it.
    pub side: Side,
    pub(crate) key: EndpointKey,
    /// Unlike the key, this identifier is never used again.
    pub(crate) id: u64,
    /// Whether its connections are like those of libzmq's `inproc://`. Each is made once, joins sockets of any
    /// types and outlives its name. What is sent on it reaches the other end whatever the linger time.
    pub(crate) is_direct: bool,
}

/// The ways in which a socket is attached to an endpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// The socket accepts connections there.
    Listening,
    /// The socket makes a connection there.
    Dialling,
    /// The socket sends to a group, or has joined it.
    Group,
}
