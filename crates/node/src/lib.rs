//! Nodes that exchange named topics, in the mesh or through brokers.
//!
//! This crate is internal to Fanwire and has no stable API; programs use the `fanwire` crate.
//!
//! A node's logic is in `fanwire_node_proto`, which does no I/O. Here `runtime` gives it sockets, threads
//! and a clock, `delivery` hands messages to the program, and `node` is the front.

#![forbid(unsafe_code)]

pub mod backstage;
pub mod config;
mod delivery;
mod handle;
mod metrics;
mod monitor;
mod node;
mod options;
mod runtime;
mod watcher;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use fanwire_node_proto::delivery::{Delivery, TopicGap, TopicMessage};
pub use fanwire_node_proto::{
    NodeEvent, NodeId, NodeInfo, NodeStats, TopicFilter, TopicInfo, TopicOptions,
};

pub use crate::monitor::NodeMonitor;
pub use delivery::Receiver;
pub use handle::TopicHandle;
pub use metrics::Metrics;
pub use node::Node;
pub use options::{NodeOptions, ReceiverOptions};
pub use runtime::inspect;

/// No code of the program's runs under the node's locks, so its panics cannot poison them.
#[inline]
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
