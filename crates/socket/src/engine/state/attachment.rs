//! An endpoint that the socket has bound or connected to.

use std::sync::Arc;
use std::time::Instant;

use super::dialer::Dialer;
use super::member::Member;
use crate::queue::Queue;
use crate::transport::Listener;
use crate::{Endpoint, Options, Reason};
use fanwire_core::endpoint::Target;

#[derive(Debug)]
pub(in crate::engine) struct Attachment {
    /// Unlike its key, this is never used again.
    pub(in crate::engine) id: u64,
    pub(in crate::engine) endpoint: Endpoint,
    pub(in crate::engine) role: Role,
    /// The socket's, when this was attached.
    pub(in crate::engine) options: Arc<Options>,
    /// The channel that it keeps from one connection to the next.
    pub(in crate::engine) channel: Option<usize>,
    /// What waits for its next peer outside any channel: an XSUB's messages, or its last ones.
    pub(in crate::engine) held: Option<Queue>,
    /// A publisher left in good order. If one comes back, it may have sent something meanwhile.
    pub(in crate::engine) interrupted: bool,
    pub(in crate::engine) tenure: Tenure,
    pub(in crate::engine) retry_at: Option<Instant>,
    /// The last failure announced, so that each retry does not repeat it.
    pub(in crate::engine) trouble: Option<Reason>,
}

#[derive(Debug)]
pub(in crate::engine) enum Role {
    Listener(Listener),
    Dialer(Dialer),
    /// A multicast receiver.
    Member(Box<Member>),
    /// It makes no more peers: a multicast source has its one, or the endpoint is on its way out.
    Spent,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::engine) enum Tenure {
    Attached,
    /// It has given up its name, and keeps its peers.
    Unbound,
    /// Its peers get what was queued for them, and nothing new.
    Parting {
        began: Instant,
        deadline: Option<Instant>,
    },
}

impl Attachment {
    pub(in crate::engine) fn is_at(&self, endpoint: &Endpoint) -> bool {
        self.tenure == Tenure::Attached && self.endpoint == *endpoint
    }

    /// Whether its connections are like libzmq's `inproc://` pipes.
    pub(in crate::engine) fn is_direct(&self) -> bool {
        self.options.quirks.direct_inproc && matches!(self.endpoint.target(), Target::Inproc(_))
    }

    pub(in crate::engine) fn is_parting(&self) -> bool {
        matches!(self.tenure, Tenure::Parting { .. })
    }
}
