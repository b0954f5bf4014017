//! A private network and child processes for Fanwire's tests and benchmark.
//!
//! [`isolated`] runs a test in namespaces of its own, where it may multicast, lose packets and
//! take any port without touching the machine's network or another test. It needs no privileges,
//! only util-linux, iproute2 and nftables.
//!
//! ```no_run
//! use fanwire_testkit::{Process, isolated};
//!
//! // The body of a `#[test]` function.
//! isolated(|lab| {
//!     let host = lab.host();
//!     host.lose(50);
//!     let mut peer = Process::spawn(host.command("echo").arg("ready"));
//!     assert_eq!(peer.line(), "ready");
//! });
//! ```
//!
//! Everything here panics on failure, with what the failing program printed.

#![forbid(unsafe_code)]

mod capture;
mod host;
mod isolation;
mod lab;
pub mod mappings;
mod namespaces;
mod process;
mod shell;
mod waiting;
mod zmq;
mod zookeeper;

pub use host::Host;
pub use isolation::isolated;
pub use lab::Lab;
pub use process::{Finished, Process};
pub use rustix::process::Signal;
pub use waiting::wait_until;
pub use zmq::Zmq;
pub use zookeeper::ZooKeeper;
