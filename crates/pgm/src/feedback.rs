//! What Fanwire sources and receivers tell each other, and the timing that both derive from it.

use std::time::Duration;

use crate::position::Position;

/// In a group of up to this size, members send NAKs and answer polls at once, and the source respects
/// their socket buffers.
const SMALL_GROUP: u32 = 16;
/// The time between a member's reports while data flows. It grows with the group, so that a source
/// gets at most 2,000 a second.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(4);
const INTERVAL_PER_MEMBER: Duration = Duration::from_micros(500);

/// The most bytes of a topic that a query carries.
pub(crate) const MAX_QUERY_TOPIC: usize = 240;

/// What a source tells its members in each SPM.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Advice {
    /// The source is waiting for reports.
    pub(crate) poll: bool,
    /// The source sends only what is wanted, so each report should say what that is.
    pub(crate) on_demand: bool,
    /// Some member reaches the source only at the endpoint's port, so each request should go there too.
    pub(crate) wants_copies: bool,
    pub(crate) members: u32,
    /// The median of the members' round trips.
    pub(crate) round_trip: Duration,
    /// How often a member must report when nothing has changed, so as not to be taken for dead.
    pub(crate) keep_alive: Duration,
}

impl Advice {
    pub(crate) fn is_small_group(&self) -> bool {
        self.members <= SMALL_GROUP
    }

    pub(crate) fn report_interval(&self) -> Duration {
        (INTERVAL_PER_MEMBER * self.members).max(SHORTEST_INTERVAL)
    }
}

/// Asks the members whether they want a topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Query<'a> {
    pub(crate) number: u16,
    pub(crate) topic: &'a [u8],
}

/// One member's state in one source's stream. Each report is complete in itself, so any can be lost.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Report {
    pub(crate) member: u64,
    /// The number of this report. It rises with each one.
    pub(crate) serial: u32,
    /// The newest SPM that the member has heard.
    pub(crate) spm: u32,
    pub(crate) leaving: bool,
    /// The member's program is not keeping up.
    pub(crate) held_up: bool,
    /// The member has a subscription.
    pub(crate) subscribed: bool,
    /// The number of the last query that the member has heard, if it wants that topic.
    pub(crate) wants: Option<u16>,
    /// The number of the source's transmissions that the member knows of.
    pub(crate) known: u32,
    /// How long ago the newest of those transmissions arrived, if it did.
    pub(crate) delay: Option<Duration>,
    /// The number of transmissions that have arrived.
    pub(crate) arrived: u32,
    /// The member needs no packet before this one.
    pub(crate) have: u32,
    /// The number of packets from `have` on that the member has memory for.
    pub(crate) room: u32,
    /// The number of packets that the member's socket buffer holds.
    pub(crate) buffer: u32,
    /// Where it joined the stream, and how far it has delivered or reported it.
    pub(crate) start: Position,
    pub(crate) position: Position,
    /// The messages that it has reported lost, and those of them that the source never sent.
    pub(crate) lost: u64,
    pub(crate) skipped: u64,
    /// The messages in its receive queue.
    pub(crate) queued: u32,
}
