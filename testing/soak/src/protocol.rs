//! The messages between a scenario's runner and its members, and the figures that both rely on.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;

use fanwire_workload::Stamp;
use serde::{Deserialize, Serialize};

use crate::scenario::{Role, Scenario};
use crate::topics::Topics;

/// At its usual pace and at load 1, a publisher sends on average at most one message in this time.
pub(crate) const PACE: Duration = Duration::from_millis(1);

/// The size of a node's history at load 1. It holds about eight seconds, so only the longer faults lose messages.
pub(crate) const HISTORY_BYTES: usize = 6 << 20;

/// Numbers a scenario's processes in the order of their starts. A publisher puts it into its stamps.
pub(crate) type InstanceId = u32;

/// The first message that a member gets.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Config {
    pub(crate) scenario: Scenario,
    pub(crate) seat: usize,
    pub(crate) instance: InstanceId,
    /// Whether a publisher waits for all subscribers before its first message.
    pub(crate) waits_for_subscribers: bool,
    pub(crate) load: u32,
    /// The address of each seat's host.
    pub(crate) addresses: Vec<Ipv4Addr>,
    /// The last position that an earlier subscriber in this seat has reported.
    pub(crate) position: Option<String>,
    /// Where a recorder in this seat writes.
    pub(crate) folder: PathBuf,
    pub(crate) key_file: PathBuf,
}

/// Each later message that a member gets.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) enum Command {
    /// Send more messages at once than any queue holds.
    Burst,
    /// Send as fast as possible, until [`Self::UsualPace`].
    FullSpeed,
    UsualPace,
    /// Receive nothing, until [`Self::ResumeReading`].
    StopReading,
    ResumeReading,
    /// Stop publishing, and report the number of messages.
    Finish,
}

/// What a member has seen since its last report. It sends the first report once it has set up its sockets or its node.
#[derive(Debug, Default, Deserialize, Serialize)]
pub(crate) struct Report {
    /// The bytes that are allocated and not freed.
    pub(crate) heap: u64,
    /// How many messages a publisher has sent, once it has finished.
    pub(crate) total: Option<u64>,
    /// For each [`Command::Burst`] and [`Command::UsualPace`], the time at which the publisher had carried it out.
    pub(crate) bursts_ended: Vec<Duration>,
    pub(crate) entries: Vec<Entry>,
    /// The position of a subscriber that catches up, just after those entries.
    pub(crate) position: Option<String>,
    /// The index of each stream's last entry. Only the member uses it, while it builds the report.
    #[serde(skip)]
    pub(crate) latest: BTreeMap<Stream, usize>,
    pub(crate) events: Vec<String>,
    /// Whether one of the events says that a peer has gone.
    pub(crate) has_departure: bool,
}

/// Consecutive messages, or a gap, that a subscriber has received in one stream.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Entry {
    pub(crate) stream: Stream,
    /// When the first message, or the gap, arrived.
    pub(crate) at: Duration,
    pub(crate) item: Item,
}

/// The messages that Fanwire promises to deliver in order: those from one source on one topic or set of topics.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub(crate) struct Stream {
    pub(crate) source: Source,
    pub(crate) topics: Topics,
}

#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub(crate) enum Source {
    /// The publisher socket in a seat. The stream continues from one instance to the next.
    Seat(usize),
    /// The node with this identifier. Each instance has its own.
    Node(u64),
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) enum Item {
    /// All of the stream's messages from `first` to `last` have arrived in order, the last at the time `until`.
    Messages { first: Stamp, last: Stamp, until: Duration },
    /// A gap of exactly this many messages.
    ExactGap(u64),
    /// A gap of at most this many messages.
    BoundedGap(u64),
    /// A gap of unknown size.
    UnknownGap,
}

impl Config {
    pub(crate) fn role(&self) -> Role {
        self.scenario.seats()[self.seat].role
    }
}
