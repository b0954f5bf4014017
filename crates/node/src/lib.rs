//! Nodes that exchange named topics, in the mesh or through brokers.
//!
//! This crate is internal to Fanwire and has no stable API; programs use the `fanwire` crate.
//!
//! The protocols are in `fanwire_node_proto`, which does no I/O. Here, `node` is the API, `runtime` has the sockets
//! and threads that drive the protocols, and `logic` has the decisions about those sockets. `delivery` hands
//! messages to the program, and `request` and `server` make and answer requests. `options` has the typed setters, and `config` the table that gives them their names.

#![forbid(unsafe_code)]

pub mod config;
mod delivery;
mod handle;
pub mod inner;
mod logic;
mod metrics;
mod monitor;
mod node;
mod options;
mod position;
mod request;
mod runtime;
mod server;
mod wall_clock;
mod watcher;
mod witnesses;

use std::sync::{Mutex, MutexGuard, PoisonError};

use fanwire_socket::Error;
use fanwire_sys::process::ProcessMark;

pub use fanwire_node_proto::delivery::{Delivery, TopicGap, TopicMessage};
pub use fanwire_node_proto::{
    HeaderValue, Headers, NodeEvent, NodeId, NodeInfo, NodeStats, TopicFilter, TopicInfo,
    TopicOptions,
};

pub use crate::monitor::NodeMonitor;
pub use delivery::Receiver;
pub use handle::TopicHandle;
pub use metrics::Metrics;
pub use node::{Node, freeze_with_headers};
pub use options::{NodeOptions, ReceiverOptions};
pub use position::Position;
pub use request::{PendingReply, Replies, RequestOptions};
pub use runtime::inspect;
pub use server::{HandlerError, Request, Server};

/// Fails in a forked child of the process that has made the node.
#[inline]
fn check_process(owner: ProcessMark) -> Result<(), Error> {
    if owner.is_current() { Ok(()) } else { Err(Error::Forked) }
}

/// Takes a lock. The program's code never runs under the node's locks, so its panics cannot poison them.
#[inline]
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
