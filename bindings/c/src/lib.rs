//! Fanwire behind libzmq 4.3.5's C ABI, with its draft API. docs/compatibility.md lists where the two differ.
//!
//! `abi` has the exported functions, which only check pointers and set `errno`. The rest is
//! libzmq's behaviour on top of the engine: contexts, options, messages in parts, and monitors.

#[allow(unsafe_code, reason = "it is the boundary with C")]
mod abi;
mod address;
mod context;
mod errno;
#[allow(unsafe_code, reason = "a message can hold a C program's memory")]
mod message;
mod monitor;
mod patience;
mod poll;
mod poller;
mod proxy;
mod settings;
mod socket;
mod threads;
mod timers;
mod transfer;
mod unoffered;
mod zap;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic is caught at the boundary, and must not make every later call fail.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
