//! Fanwire's system calls and lock-free buffers, each behind a safe interface.
//!
//! All of the library's unsafe code lives here, and so do the calls that only Linux has. This crate is internal to
//! Fanwire and has no stable API; programs use the `fanwire` crate.

#![allow(unsafe_code)]

pub mod cancellation;
pub mod fork;
pub mod heap;
pub mod host;
pub mod lending;
pub mod monotonic;
mod option;
pub mod poll;
pub mod process;
#[cfg(feature = "tokio")]
pub mod reactor;
pub mod scheduling;
pub mod shared;
pub mod stage;
pub mod stream;
pub mod suspension;
pub mod ticks;
pub mod udp;
mod uncached;
