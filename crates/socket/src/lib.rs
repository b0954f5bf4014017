//! Fanwire's engine, its transports, the socket types and the proxy.
//!
//! This crate is internal to Fanwire and has no stable API; programs use the `fanwire` crate.
//!
//! From the top down: `sockets` are the typed fronts. `handle` is the caller's side of a socket:
//! the lock-free fast paths and the ways to wait. `engine` is the state behind the lock, which
//! either the caller or the background thread drives. `queue` and `transport` serve the engine.
//! `compat` is what the C library and the node need beyond the stable API.

#![forbid(unsafe_code)]

pub mod compat;
mod endpoint;
mod engine;
mod error;
mod event;
mod handle;
mod message;
mod monitor;
mod options;
mod poll;
mod proxy;
mod queue;
mod security;
mod sockets;
mod stats;
mod throttle;
mod transport;

pub use endpoint::{Endpoint, EndpointError};
pub use error::Error;
pub use event::{Event, Reason};
pub use message::{
    Gap, Message, Multipart, OwnedMessage, Part, Payload, Received, RoutingId, Upstream,
};
pub use monitor::Monitor;
pub use options::{OptionError, Options, Overflow};
pub use poll::{PollItem, Ready, poll};
pub use proxy::Proxy;
pub use security::{Applicant, Credentials, KeyError, KeyPair, PublicKey, SharedKey};
pub use sockets::{
    Dealer, Pair, Publisher, Puller, Pusher, Replier, Requester, Router, StreamSocket, Subscriber,
    XPublisher, XSubscriber,
};
pub use stats::{Closed, PeerId, PeerStats, Stats};
