//! The list of live brokers, in Apache ZooKeeper.
//!
//! This crate is internal to Fanwire and has no stable API; programs use the `fanwire` crate.
//!
//! A broker holds a [`Registration`], which keeps an ephemeral node under a [`Place`]. A client
//! holds a [`Watch`] on the same place. Each has a thread and a session of its own, retries for as
//! long as it lives, and reports through [`Notice`].
//!
//! From the top down: `watch` and `registration` are the two jobs. `service` runs a job on its thread,
//! `dialer` finds a server for it, `connection` is one connection of `zookeeper-client`, and `notifier`
//! calls the owner.

#![forbid(unsafe_code)]

mod acl;
mod backoff;
mod connection;
mod dialer;
mod entry;
mod login;
mod notifier;
mod place;
mod registration;
mod service;
mod watch;

pub use entry::Entry;
pub use login::{Login, LoginError};
pub use notifier::Notice;
pub use place::{Place, PlaceError};
pub use registration::Registration;
pub use watch::Watch;
