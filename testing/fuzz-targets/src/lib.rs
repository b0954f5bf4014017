//! Fuzz targets for each of Fanwire's parsers, and for the state behind it.
//!
//! A [`Target`] runs real peers that talk to each other. Its input decides what they do, when the clock
//! jumps, and which packets are changed on the way. Checksums and encryption are redone after a change.
//! So any bytes make a deep test, and no corpus is needed: `testing/fuzz/run` gets them from libFuzzer,
//! and the tests here from a seed.

#![forbid(unsafe_code)]

mod catching_up;
mod choices;
mod datagram;
mod flight;
mod memory;
mod node;
mod pgm;
mod recording;
mod ring;
mod socket;
#[cfg(test)]
mod tests;
mod text;
mod websocket;
mod zmtp;

use arbitrary::Unstructured;

use choices::Choices;

/// Only this many bytes of an input are read, which bounds the legitimate work.
const LONGEST_INPUT: usize = 2048;
/// This is more memory than that work needs, and far less than a length field can declare.
const MOST_MEMORY: u64 = 48 << 20;

/// A fuzz target, which covers one family of parsers.
#[derive(Debug, Clone, Copy)]
pub struct Target(fn(&mut Unstructured<'_>));

impl Target {
    /// The greeting, the three mechanisms in both roles, metadata, frames and commands.
    pub const ZMTP: Self = Self(zmtp::run);
    /// A real socket of each type, whose peers come by `ipc://` and `shm://`.
    pub const SOCKET: Self = Self(socket::run);
    /// Both ends of a WebSocket connection, from the upgrade on.
    pub const WEBSOCKET: Self = Self(websocket::run);
    /// A real DISH or DGRAM socket on `udp://`.
    pub const DATAGRAM: Self = Self(datagram::run);
    /// The rings and the pool of shared memory.
    pub const RING: Self = Self(ring::run);
    /// A source, its receivers and a listener, with and without a key, and the doctor's probes.
    pub const PGM: Self = Self(pgm::run);
    /// Beacons, greetings, records and SWIM, with and without a key.
    pub const DISCOVERY: Self = Self(node::discovery::run);
    /// Nodes' batches and requests, by connection and by group.
    pub const MESH: Self = Self(node::mesh::run);
    /// Chunks and letters, with the requests, jobs and headers in them.
    pub const BUS: Self = Self(node::mesh::run_bus);
    /// Both ends of the brokers' protocol, and statuses.
    pub const BROKER: Self = Self(node::broker::run);
    /// The fetches and the pages of receivers that catch up, and their positions.
    pub const CATCHING_UP: Self = Self(catching_up::run);
    /// MCAP files, as they are read and as a recorder mends them.
    pub const RECORDING: Self = Self(recording::run);
    /// Endpoints, patterns, keys, settings, and ZooKeeper's place, entry and login.
    pub const TEXT: Self = Self(text::run);

    /// Runs the target, and panics if the input shows a fault.
    pub fn run(self, bytes: &[u8]) {
        let mut input = Unstructured::new(&bytes[..bytes.len().min(LONGEST_INPUT)]);
        let peak = allocation_counter::measure(|| self.0(&mut input)).bytes_max;
        assert!(peak <= MOST_MEMORY, "{} bytes of input have taken {peak} of memory", bytes.len());
    }
}

/// What a peer has sent must not be able to steer a terminal, or to forge a line in a log.
#[track_caller]
fn assert_printable(text: impl ToString) {
    let text = text.to_string();
    assert!(!text.contains(char::is_control), "{text:?} has a control character");
}
