//! From the program to the peers: who wants what, fanning out, and when to write.

mod audience;
mod batch;
mod burst;
mod channels;
mod crew;
mod dealing;
mod failover;
mod fanout;
mod large;
mod room;
pub(in crate::engine) mod stretches;

pub(super) use audience::Audience;
pub(super) use batch::Batch;
pub use burst::Burst;
pub(super) use channels::Channels;
pub(super) use failover::Failover;
pub(super) use room::Blocked;
