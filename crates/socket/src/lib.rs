//! Fanwire's engine, its transports, the socket types and the proxy.
//!
//! This crate is internal to Fanwire and has no stable API; programs use the `fanwire` crate.
//!
//! From the top down: `sockets` are the typed fronts. `handle` is the caller's side of a socket:
//! the lock-free fast paths and the ways to wait. `engine` is the state behind the lock, which
//! either the caller or the background thread drives. `queue` and `transport` serve the engine.
//! `inner` is what the C library and the node need beyond the stable API.

#![forbid(unsafe_code)]

mod engine;
mod handle;
pub mod inner;
mod message;
mod monitor;
mod options;
mod poll;
mod proxy;
mod queue;
mod sockets;
mod transport;

pub use fanwire_core::{
    Applicant, Closed, Credentials, Endpoint, EndpointError, Error, Event, KeyError, KeyPair,
    OptionError, Overflow, PeerId, PeerStats, PublicKey, Reason, SharedKey, Stats,
};
pub use message::{
    Gap, Message, Multipart, OwnedMessage, Part, Payload, Received, RoutingId, Upstream,
};
pub use monitor::Monitor;
pub use options::Options;
pub use poll::{PollItem, Ready, poll};
pub use proxy::Proxy;
pub use sockets::{
    Dealer, Pair, Publisher, Puller, Pusher, Replier, Requester, Router, StreamSocket, Subscriber,
    XPublisher, XSubscriber,
};
