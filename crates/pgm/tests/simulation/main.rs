//! Sources and receivers together, on a virtual clock. Every run is seeded.

#![allow(unreachable_pub)]

mod delivery;
mod encryption;
mod link;
mod log;
mod members;
mod network;
mod paths;
mod rate;
mod recovery;
mod scale;
