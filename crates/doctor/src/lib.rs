//! Finds why messages do not arrive, and listens to a multicast group without joining in.
//!
//! This crate is internal to Fanwire and has no stable API; programs use the `fanwire` crate.

#![forbid(unsafe_code)]

mod listener;

pub use fanwire_pgm::{Health, PacketError, Slowest, Tsi};
pub use listener::{Listener, Refusal, Source, Topic};
