//! What goes into a receiver, and what comes out.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use fanwire_zmtp::{Gap, Limits};

use crate::Interest;
use crate::packet::{PacketError, Tsi};

/// The settings of a receiver.
#[derive(Debug, Clone, Copy)]
pub struct ReceiverConfig {
    /// The multicast group.
    pub group: IpAddr,
    /// The endpoint's port.
    pub port: u16,
    /// How long to ask for a missing packet.
    pub recovery: Duration,
    /// The most memory for packets that wait behind gaps or for room, over all sources. Unfinished messages
    /// may take this much again, plus one message of the largest size.
    pub window_bytes: usize,
    /// The most sources that it follows at once.
    pub max_sources: usize,
    /// The limits on a message's size and parts.
    pub limits: Limits,
    /// How many full packets its socket's buffer holds.
    pub socket_packets: u32,
    /// Whether it repairs its neighbours' losses, and asks them first for its own.
    pub peer_repair: bool,
    /// Whether the caller busy-polls, so that timers are exact and cost no wake-up. NAKs are then
    /// retried sooner.
    pub spins: bool,
    /// Random bits for the receiver's id and its back-offs.
    pub seed: u64,
}

/// Names a source for as long as a receiver exists.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourceId(pub(super) u64);

/// The counts of NAKs and repairs for one source.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct SourceStats {
    /// Packets asked for.
    pub naks: u64,
    /// Packets that arrived as repairs.
    pub repairs: u64,
    /// The repairs that came from another member.
    pub peer_repairs: u64,
}

/// What has become of one source's messages after they have left the receiver.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct InboxState {
    /// The messages that have been reported to the program as lost.
    pub lost: u64,
    /// The messages that wait for the program.
    pub queued: u64,
}

/// Why a source or a member is no longer there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Departure {
    /// It announced that it was leaving.
    Finished,
    /// It has not been heard for too long.
    Silent,
}

/// Takes all that a receiver produces, in order.
pub trait Sink {
    /// A new source has been heard.
    fn joined(&mut self, id: SourceId, address: IpAddr, tsi: Tsi, fanwire: bool);
    /// Whether the sink takes more of a source's messages now. If not, packets wait in the receive
    /// window or, beyond that, at the source, until a later [`Receiver::poll`](super::Receiver::poll).
    fn has_room(&self, id: SourceId) -> bool;
    /// Takes `count` whole messages, as ZMTP frames.
    fn messages(&mut self, id: SourceId, frames: &[u8], count: usize);
    /// Messages are missing here.
    fn gap(&mut self, id: SourceId, gap: Gap);
    /// A valid packet held a frame that is malformed or over a limit. A gap follows.
    fn malformed(&mut self, id: SourceId);
    /// The source is gone, and its identifier will not be used again.
    fn left(&mut self, id: SourceId, stats: SourceStats, why: Departure);
    /// Returns what has become of a source's messages.
    fn backlog(&self, id: SourceId) -> InboxState;
    /// Whether the program wants `topic`, or wants anything if that is empty.
    fn wants(&self, topic: &[u8]) -> bool;
    /// Returns all that the program wants. This is called at each poll while some source sends on
    /// demand.
    fn interest(&self) -> &Interest;
    /// Reports `count` datagrams that were accepted at first and have been refused after all.
    fn refused(&mut self, from: IpAddr, why: PacketError, count: u64);
    /// Sends a datagram.
    fn send(&mut self, to: SocketAddr, datagram: &[u8]);
}
