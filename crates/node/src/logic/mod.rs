//! The decisions that a node makes about its sockets. Nothing here does I/O or reads a clock.

pub(crate) mod brokers;
pub(crate) mod failures;
