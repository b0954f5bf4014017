//! What goes into a source, and what comes out.

use std::net::IpAddr;
use std::time::Duration;

use crate::packet::Tsi;
use crate::receiver::Departure;

/// The settings of a source.
#[derive(Debug, Clone, Copy)]
pub struct SourceConfig {
    /// The stream's name.
    pub tsi: Tsi,
    /// The sending interface's address.
    pub address: IpAddr,
    /// The multicast group.
    pub group: IpAddr,
    /// The endpoint's port.
    pub port: u16,
    /// A UDP port for NAKs that no other source shares.
    pub nak_port: Option<u16>,
    /// The bytes of IP and UDP headers around each packet, which count towards the rate.
    pub overhead: usize,
    /// The largest PGM packet, in bytes. The source lowers it if a member's path carries less.
    pub packet_size: usize,
    /// Where the rate of data and repairs starts, and its ceiling, in bits a second of IP packets.
    pub rate: Option<u64>,
    /// Whether the source keeps to that rate, whatever the receivers can take.
    pub fixed_rate: bool,
    /// Whether to wait for the slowest member, rather than leave it behind.
    pub keep_pace: bool,
    /// Whether the caller busy-polls, so that timers are exact and cost no wake-up. The source then
    /// sets shorter ones.
    pub spins: bool,
    /// Whether to ask the members what they want.
    pub on_demand: bool,
    /// How long a member may be silent.
    pub liveness: Option<Duration>,
    /// How long a sent packet stays repairable.
    pub recovery: Duration,
    /// The most memory for sent packets.
    pub window_bytes: usize,
    /// The number of the first data packet.
    pub first_sequence: u32,
}

/// Packets for the group: one, or a run of which all but the last have `segment` bytes.
#[derive(Debug)]
pub struct Transmit<'a> {
    /// The packets, end to end.
    pub bytes: &'a [u8],
    /// The size of each packet but the last.
    pub segment: usize,
}

/// Whom a datagram was meant for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Handling {
    /// This source, or nobody.
    Handled,
    /// Another source with the same address and port, whose request the kernel gave to us.
    Neighbour {
        /// That source.
        tsi: Tsi,
        /// Its group, if the request names it.
        group: Option<IpAddr>,
    },
    /// Another Fanwire source, for a request that only Fanwire understands.
    FanwireNeighbour(Tsi),
}

/// A source's counters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StreamStats {
    /// Packets asked for.
    pub naks: u64,
    /// Packets sent again.
    pub repairs: u64,
    /// The present pace, in bits a second.
    pub rate: u64,
}

/// One receiver, as of its last report.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MemberStats {
    /// The random id that the member has chosen.
    pub id: u64,
    /// Its host.
    pub address: IpAddr,
    /// Whether it has a subscription.
    pub subscribed: bool,
    /// The stream's messages since it joined, those that were dropped before sending included.
    pub sent: u64,
    /// The messages that it has reported lost to its program.
    pub lost: u64,
    /// The lost messages that the source had sent, as opposed to those that it dropped for all.
    pub lost_alone: u64,
    /// The messages that have been sent, and that its program has yet to get.
    pub lag: u64,
    /// About how much it lacks of what can still be repaired.
    pub unconfirmed_bytes: u64,
    /// Packets that it has asked for.
    pub naks: u64,
    /// The estimate of the rate that it can take, in bits a second.
    pub rate: u64,
    /// The time from sending a packet to hearing of it.
    pub round_trip: Option<Duration>,
}

/// A change in a member's state.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// It has been heard for the first time.
    Joined(MemberStats),
    /// It is gone.
    Left(MemberStats, Departure),
    /// It holds the source back, or is being left behind.
    Lagging(MemberStats),
    /// It has lost more messages.
    Losing(MemberStats),
    /// Its path carries IP packets of only this many bytes, and the source now sends none that are
    /// larger.
    SmallerPackets(MemberStats, usize),
}
