//! The broker, which serves nodes, plain publishers and plain subscribers on one socket.
//!
//! This crate is internal to Fanwire and has no stable API; it is run by `fanwire broker`.
//!
//! The [`switch`] is the logic that serves the nodes, and does no I/O. `server` gives it a socket
//! and a clock. `plain` forwards between plain sockets, and its gateway is a node that stands for
//! them.

#![forbid(unsafe_code)]

mod options;
mod plain;
mod ports;
mod server;
pub mod switch;

pub use options::BrokerOptions;
pub use server::{Broker, Notice};
