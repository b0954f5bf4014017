//! Sources and receivers together, on a virtual clock. Every run is seeded.

#![allow(unreachable_pub)]

mod delivery;
mod encryption;
mod harness;
mod link;
mod log;
mod members;
mod paths;
mod rate;
mod recovery;
mod scale;
