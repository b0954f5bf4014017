//! What a scene's director and its members tell each other, as lines of JSON.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::message::{Life, Stamp};
use crate::scene::Scene;
use crate::topics::Topics;

/// Outside bursts and spells, a publisher of load 1 sends at most one message in this time on average.
pub(crate) const PACE: Duration = Duration::from_millis(1);

/// A node's history at load 1. It holds about eight seconds, so that only the longer faults cost any message.
pub(crate) const HISTORY_BYTES: usize = 6 << 20;

/// The time on a clock that all processes share.
pub(crate) fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().expect("the clock does not go below zero")
}

pub(crate) fn encode(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("it is plain data")
}

/// What a member starts with.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Orders {
    pub(crate) scene: Scene,
    /// Its index in the scene's cast.
    pub(crate) place: usize,
    pub(crate) life: Life,
    /// A publisher is to wait for all subscribers before its first message.
    pub(crate) waits: bool,
    pub(crate) load: u32,
    /// Of each place.
    pub(crate) addresses: Vec<Ipv4Addr>,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) enum Command {
    /// Send more at once than any queue holds.
    Burst,
    /// Send as fast as possible, or at the usual pace again.
    FullSpeed(bool),
    /// Stop reading, or go on.
    Stall(bool),
    /// Send no more.
    Finish,
}

/// A member's news. The first comes once it has attached and subscribed.
#[derive(Debug, Default, Deserialize, Serialize)]
pub(crate) struct Report {
    pub(crate) heap: u64,
    /// How many messages a publisher has sent, once it has finished.
    pub(crate) total: Option<u64>,
    pub(crate) entries: Vec<Entry>,
    /// The index of each stream's last entry.
    #[serde(skip)]
    pub(crate) latest: BTreeMap<Stream, usize>,
    pub(crate) events: Vec<String>,
    /// One of the events tells that a peer has gone.
    pub(crate) has_departure: bool,
}

/// A piece of what a subscriber has received.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Entry {
    pub(crate) stream: Stream,
    /// When it began to arrive.
    pub(crate) at: Duration,
    pub(crate) item: Item,
}

/// Whatever a subscriber is promised in one order.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub(crate) struct Stream {
    pub(crate) source: Source,
    pub(crate) topics: Topics,
}

#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub(crate) enum Source {
    /// The sockets at one place of the cast, one life after another.
    Place(usize),
    /// A node's identifier.
    Node(u64),
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) enum Item {
    /// These two messages and each of the stream's between them, in order, until that time.
    Run {
        first: Stamp,
        last: Stamp,
        until: Duration,
    },
    Exact(u64),
    AtMost(u64),
    Unknown,
}
