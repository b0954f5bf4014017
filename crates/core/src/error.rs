//! What a call on a socket or a node can fail with.

use std::io;

use crate::{Endpoint, EndpointError, KeyError, OptionError};

/// Why a call failed. A failed call leaves the socket or node unchanged.
///
/// Trouble with a peer is never an error of a call. It is an [`Event`](crate::Event).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An endpoint is malformed, or cannot be used in this way.
    #[error(transparent)]
    Endpoint(#[from] EndpointError),
    /// An option's value is out of range.
    #[error(transparent)]
    Option(#[from] OptionError),
    /// A key cannot be made, read or written.
    #[error(transparent)]
    Key(#[from] KeyError),
    /// The host cannot provide an endpoint: its address is taken, its interface is missing, and
    /// so on.
    #[error("cannot use {endpoint}: {cause}")]
    #[non_exhaustive]
    Unavailable {
        /// The endpoint.
        endpoint: Endpoint,
        /// What stands in the way.
        cause: io::Error,
    },
    /// The call's timeout passed.
    #[error("timed out")]
    Timeout,
    /// A send that does not wait found no room: a full queue, or no peer to take its turn.
    #[error("no peer has room for the message")]
    Full,
    /// Something given to the call is over one of the socket's limits.
    #[error("{what} is {size}, over the limit of {limit}")]
    #[non_exhaustive]
    OverLimit {
        /// What was measured.
        what: &'static str,
        /// Its size or number.
        size: usize,
        /// The most that the socket allows.
        limit: usize,
    },
    /// A message has no parts.
    #[error("a message needs at least one part")]
    NoParts,
    /// The prefix or topic to unsubscribe from is not subscribed to, or the topic to stop serving is not served.
    #[error("there is no subscription to that prefix or topic, or no server of it to stop")]
    NotSubscribed,
    /// The node has not registered this topic for publishing.
    #[error("the topic {0:?} is not registered; call register_pub first")]
    NotRegistered(String),
    /// The node has been closed, the subscription has been withdrawn, or a monitor has no more to tell.
    #[error("the node, the subscription or the monitor is closed")]
    Closed,
    /// A configuration file or variable is wrong. The text names the place and what was expected.
    #[error("{0}")]
    Config(String),
    /// No node serves this topic. The request has not been run, unless it was retried.
    #[error("no server was found for the topic {0:?}")]
    NoServer(String),
    /// The server has run the request, and its handler has failed with this text.
    #[error("the server's handler failed: {0}")]
    Handler(String),
    /// The server has died, closed or been cut off without answering. It may have run the request.
    #[error("the server is gone without an answer, and may have run the request")]
    ServerGone,
    /// No peer has the routing id.
    #[error("no peer has that routing id")]
    Unroutable,
    /// A requester or replier was asked to send twice, or to receive twice, in a row.
    #[error("requests and replies must take turns, and this is not the turn for that")]
    OutOfTurn,
    /// The socket was made before `fork`, and this is the child.
    #[error("this socket belongs to the parent process; make a new one after fork")]
    Forked,
    /// The operating system refused a resource, such as a descriptor or a thread.
    #[error(transparent)]
    System(#[from] io::Error),
}

impl Error {
    /// The error for an endpoint that the host cannot provide.
    #[doc(hidden)]
    pub fn unavailable(endpoint: Endpoint, cause: io::Error) -> Self {
        Self::Unavailable { endpoint, cause }
    }

    /// Fails with [`Self::OverLimit`] if `size` is over `limit`.
    #[doc(hidden)]
    #[inline]
    pub fn check_limit(what: &'static str, size: usize, limit: usize) -> Result<(), Self> {
        if size > limit { Err(Self::OverLimit { what, size, limit }) } else { Ok(()) }
    }
}
