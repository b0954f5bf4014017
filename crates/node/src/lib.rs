//! Nodes that exchange named topics, in the mesh or through brokers.
//!
//! This crate is internal to Fanwire and has no stable API; programs use the `fanwire` crate.
//!
//! Four parts do no I/O: `discovery` knows the members of the mesh, `relay` is both ends of the brokers'
//! protocol, `outlet` serves a node's subscribers from its history, and `intake` puts each publisher's
//! topics in order. `runtime` gives them sockets, threads and a clock, `delivery` hands messages to the
//! program, and `node` is the front.

#![forbid(unsafe_code)]

mod about;
pub mod backstage;
pub mod config;
mod delivery;
mod discovery;
mod event;
#[cfg(test)]
mod golden;
mod id;
mod info;
mod intake;
mod metrics;
mod monitor;
mod node;
mod options;
mod outlet;
mod protocol;
pub mod relay;
#[cfg(feature = "rig")]
pub mod rig;
mod runtime;
#[cfg(test)]
mod simulation;
mod status;
mod topic;
mod watcher;
mod wire;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use crate::id::NodeId;
pub use crate::monitor::NodeMonitor;
pub use delivery::{Delivery, Receiver, TopicGap, TopicMessage};
pub use event::NodeEvent;
pub use info::{NodeInfo, NodeStats, TopicInfo};
pub use metrics::Metrics;
pub use node::Node;
pub use options::{NodeOptions, TopicOptions};
pub use runtime::inspect;
pub use topic::TopicFilter;

/// No code of the program's runs under the node's locks, so its panics cannot poison them.
#[inline]
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
