//! The logic of Fanwire's nodes, with no I/O, no threads and no clock.
//!
//! This crate is internal to Fanwire and has no stable API; programs use the `fanwire` crate.
//!
//! A node is three state machines, to which a driver gives bytes and the time:
//!
//! - The [`Publisher`] keeps the history and serves subscribers from it. It is separate so that
//!   publishing never waits for what the node receives.
//! - The [`Core`] has the subscriptions and the connections, in the mesh or to brokers. It passes
//!   requests on to the publisher, and closes the node.
//! - [`discovery`] finds the members of the mesh. It is separate so that no amount of data can
//!   delay it.
//!
//! The core also runs the [`bus`] of requests and workers, which the program's threads share with it.
//!
//! The node's threads, the simulation and the fuzzer all drive these same three. The messages that
//! nodes exchange are in [`protocol`], which the broker uses too.

#![forbid(unsafe_code)]

pub mod about;
mod absence;
mod announcer;
pub mod bus;
pub mod catch_up;
mod closing;
mod config;
mod core;
pub mod delivery;
pub mod discovery;
mod ebb;
pub mod encoding;
mod event;
mod fair_share;
mod first_contact;
#[cfg(test)]
mod golden;
pub mod headers;
mod id;
mod info;
mod loss;
pub mod make;
mod mesh;
mod output;
pub mod protocol;
mod publisher;
mod relay;
mod spool;
pub mod status;
mod subscriber;
pub mod topic;
mod topology;
mod unseen;
pub mod witness;

pub use crate::absence::Absence;
pub use crate::config::{Config, HostClock, Policy, QueueConfig, Role, TopicOptions};
pub use crate::core::Core;
pub use crate::encoding::{Position, TopicKey};
pub use crate::event::NodeEvent;
pub use crate::headers::{HeaderValue, Headers};
pub use crate::id::NodeId;
pub use crate::info::{NodeInfo, NodeStats, TopicInfo};
pub use crate::output::{ConnKey, Output, own_endpoint, shared_endpoint};
pub use crate::protocol::farewell::Farewells;
pub use crate::publisher::{Now, Publisher, Transport};
pub use crate::topic::{TopicFilter, check_name, is_name};
