//! PGM (RFC 3208) with libzmq's payload framing and Fanwire's ignorable extensions.
//!
//! Nothing here touches a socket, a thread, a clock or system randomness: datagrams, seeds and `now`
//! go in; datagrams, messages and the next deadline come out. Messages enter and leave as ZMTP 3
//! frames, the form that the rest of Fanwire keeps them in. This crate is internal to Fanwire and
//! has no stable API; programs use the `fanwire` crate.

#![forbid(unsafe_code)]

mod age;
mod feedback;
mod health;
mod interest;
pub mod overhear;
mod packet;
mod payload;
mod position;
pub mod probe;
mod receiver;
mod seal;
mod sequence;
mod source;

pub use health::{Health, Slowest};
pub use interest::Interest;
pub use packet::{MAX_PACKET, MIN_PACKET, PacketError, Tsi};
pub use receiver::{Departure, InboxState, Receiver, ReceiverConfig, Sink, SourceId, SourceStats};
pub use seal::Secret;
pub use source::{Change, Handling, MemberStats, Source, SourceConfig, StreamStats, Transmit};

/// Makes a property test run the same cases each time, and write no file when it fails.
#[cfg(test)]
fn seeded_cases(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
