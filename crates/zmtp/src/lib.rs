//! ZMTP 3.1 (ZeroMQ RFC 37) and 3.0 (RFC 23), their security mechanisms, and Fanwire's negotiated
//! extensions.
//!
//! Nothing here touches a socket, a thread or a clock: bytes, entropy and `now` go in, bytes and
//! decisions come out. This crate is internal to Fanwire and has no stable API; programs use
//! the `fanwire` crate.

#![forbid(unsafe_code)]

mod command;
pub mod curve;
mod error;
pub mod frame;
mod gap;
mod handshake;
mod liveness;
mod metadata;
mod ping;
mod prefix;
mod scan;
mod socket_type;
pub mod z85;

pub use command::Command;
pub use curve::Entropy;
pub use error::ProtocolError;
pub use gap::{Gap, Gaps};
pub use handshake::{Credentials, Established, Handshake, Mechanism, Negotiated, Step, greeting};
pub use liveness::{Evidence, Liveness};
pub use metadata::{Extension, Freshness, Metadata, Properties, Stall};
pub use ping::{PingPlan, Pings};
pub use prefix::PrefixMap;
pub use scan::{Item, Limits, Scanner};
pub use socket_type::SocketType;

/// Makes a property test run the same cases each time, and write no file when it fails.
#[cfg(test)]
fn seeded_cases(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
