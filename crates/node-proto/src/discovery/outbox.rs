//! The packets that wait to be sent, and the limit on their rate.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::Destination;
use super::envelope::Envelope;
use super::packet::Packet;

/// Rate-limited packets go at most this often on average.
const PACKET_INTERVAL: Duration = Duration::from_micros(200);
/// A burst may have the packets of this much time.
const BURST: Duration = Duration::from_millis(250);

/// Decides how much of a burst a kind of packet may use, so that less important packets leave room
/// for the others.
#[derive(Debug, Clone, Copy)]
pub(super) enum Priority {
    /// A hello to an unknown node, during a flood.
    Greeting,
    /// The answer to an unknown node's hello, during a flood.
    Answer,
    /// A hello to a node that a member has named, during a flood.
    Introduced,
    /// The pages of a long record.
    Pages,
    /// Everything else.
    Normal,
}

#[derive(Debug)]
pub(super) struct Outbox {
    pub(super) envelope: Envelope,
    packets: VecDeque<(Destination, Vec<u8>)>,
    /// When the packets so far would have gone if they had been sent one interval apart.
    spent_until: Instant,
    /// When the last packet of a [paced](Self::next_paced_delay) series is due.
    paced_until: Instant,
}

impl Outbox {
    pub(super) fn new(envelope: Envelope, now: Instant) -> Self {
        Self { envelope, packets: VecDeque::new(), spent_until: now, paced_until: now }
    }

    pub(super) fn has_room(&self, priority: Priority, now: Instant) -> bool {
        let share = match priority {
            Priority::Greeting => BURST / 4,
            Priority::Answer => BURST / 3,
            Priority::Introduced | Priority::Pages => BURST / 2,
            Priority::Normal => BURST,
        };
        self.spent_until <= now + share
    }

    /// Returns the delay for the next packet of a series to many nodes. The series is spread out,
    /// which leaves room for the answers.
    pub(super) fn next_paced_delay(&mut self, now: Instant) -> Duration {
        self.paced_until = self.paced_until.max(now) + 3 * PACKET_INTERVAL;
        self.paced_until - now
    }

    /// Returns how long the paced packets that have been scheduled will take to go.
    pub(super) fn paced_backlog(&self, now: Instant) -> Duration {
        self.paced_until.saturating_duration_since(now)
    }

    /// Queues a packet, or drops it if the rate limit has been reached. Whatever matters is asked
    /// for again.
    pub(super) fn send(&mut self, to: SocketAddr, packet: &Packet<'_>, now: Instant) {
        if self.has_room(Priority::Normal, now) {
            self.spent_until = self.spent_until.max(now) + PACKET_INTERVAL;
            self.send_unlimited(Destination::Node(to), packet);
        }
    }

    /// Queues a packet that is exempt from the rate limit.
    pub(super) fn send_unlimited(&mut self, to: Destination, packet: &Packet<'_>) {
        if let Some(bytes) = self.envelope.close(packet) {
            self.packets.push_back((to, bytes));
        }
    }

    pub(super) fn pop(&mut self) -> Option<(Destination, Vec<u8>)> {
        self.packets.pop_front()
    }
}
