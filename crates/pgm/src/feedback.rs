//! What Fanwire sources and receivers tell each other, and the timing that both derive from it.

use std::time::Duration;

use crate::position::Position;

/// Up to this many members NAK at once, answer polls, and have their socket buffers respected.
const SMALL_GROUP: u32 = 16;
/// The time between a member's reports while data flows. It grows with the group, so that a source
/// gets at most 2,000 a second.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(4);
const INTERVAL_PER_MEMBER: Duration = Duration::from_micros(500);

/// The most bytes of a topic that a roll call carries.
pub(crate) const MAX_QUESTION: usize = 240;

/// What a source tells its members in each SPM.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Advice {
    /// The source is waiting for reports.
    pub(crate) poll: bool,
    /// It sends only what is wanted, so each report should say what that is.
    pub(crate) on_demand: bool,
    /// Some member reaches it only at the endpoint's port, so each request should go there too.
    pub(crate) wants_copies: bool,
    pub(crate) members: u32,
    /// The median member's.
    pub(crate) round_trip: Duration,
    /// How often to report with no news, so as not to be taken for dead.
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

/// A roll call: who wants this topic?
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Question<'a> {
    pub(crate) number: u16,
    pub(crate) topic: &'a [u8],
}

/// Where one member stands with one source. It is complete in itself, so any can be lost.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Report {
    pub(crate) member: u64,
    /// Counts its reports.
    pub(crate) serial: u32,
    /// The newest SPM that it has heard.
    pub(crate) spm: u32,
    pub(crate) leaving: bool,
    /// Its program is not keeping up.
    pub(crate) held_up: bool,
    /// It has a subscription.
    pub(crate) subscribed: bool,
    /// The last question that it has heard, if the answer is yes.
    pub(crate) wants: Option<u16>,
    /// The number of the source's transmissions that it knows of.
    pub(crate) known: u32,
    /// How long ago the last of them came, if it did.
    pub(crate) delay: Option<Duration>,
    /// Counts those that came.
    pub(crate) arrived: u32,
    /// It needs no packet before this one.
    pub(crate) have: u32,
    /// The packets from `have` on that it has memory for.
    pub(crate) room: u32,
    /// The packets that its socket's buffer holds.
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
