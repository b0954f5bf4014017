//! Fanwire's socket types, their transports and the proxy.
//!
//! This crate is internal to Fanwire and has no stable API; programs use the `fanwire` crate.
//!
//! From the top down: `sockets` are the typed fronts. `handle` is the caller's side of a socket, with the fast
//! paths that take no lock and the ways to wait. `driver` is the state behind the lock: it runs the engine's core
//! on real time and real descriptors. `transport` implements the core's links. `inner` is what Fanwire's other
//! crates need beyond the stable API.

#![forbid(unsafe_code)]

mod driver;
mod handle;
mod hook;
pub mod inner;
mod message;
mod monitor;
mod options;
mod poll;
mod proxy;
mod sockets;
mod transport;

pub use fanwire_core::{
    Applicant, Closed, Credentials, Endpoint, EndpointError, Error, Event, KeyError, KeyPair,
    OptionError, Overflow, PeerId, PeerStats, PublicKey, Reason, SharedKey, Stats,
};
pub use fanwire_engine::RoutingId;
pub use fanwire_engine::payload::{Multipart, Part, Payload};
pub use fanwire_sys::lending::Loan;
pub use message::{Gap, Message, OwnedMessage, Received, Upstream};
pub use monitor::Monitor;
pub use options::Options;
pub use poll::{PollItem, Ready, poll};
pub use proxy::Proxy;
pub use types::*;

/// All socket types, for the `fanwire` crate to export.
pub mod types {
    pub use crate::sockets::patterns::*;
    pub use crate::sockets::{
        Dish, Publisher, Radio, SharedPublisher, Subscriber, XPublisher, XSubscriber,
    };
}
