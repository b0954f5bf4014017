//! How nodes reach each other through brokers.
//!
//! A broker holds no history. A subscriber has a **circuit** to each of its publishers, through one
//! broker, and the two speak on it as they would on a connection in the mesh. So positions, windows
//! and confirmations are end to end, and a lost broker is only a broken connection. A publisher
//! sends a message once for all circuits that need it, and the broker makes the copies.
//!
//! `client` is a node's end of this protocol. The broker's end is the switch in `fanwire-broker`.

mod client;
#[cfg(test)]
mod golden;

pub(crate) use client::Client;

use crate::NodeId;

/// Scores a broker for rendezvous hashing. A publisher's circuits go through the broker that has
/// the highest score for that publisher.
fn score(publisher: NodeId, broker: u64) -> u64 {
    // This is SplitMix64's output function.
    let mixed = publisher.0 ^ broker;
    let mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    mixed ^ (mixed >> 31)
}
