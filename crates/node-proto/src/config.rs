//! The settings that the logic of a node needs.

use std::time::Duration;

use fanwire_core::limits::refusal;
use fanwire_core::limits::within;
use fanwire_core::{Endpoint, Error, OptionError, Overflow};

use crate::topic::check_name;

const MIB: usize = 1 << 20;
/// No timer allows for a longer round trip than this. A longer one has met a pause or a partition.
pub(crate) const MAX_ROUND_TRIP: Duration = Duration::from_secs(10);
/// The default of [`Config::liveness`].
pub(crate) const LIVENESS: Duration = Duration::from_secs(3);
/// The default of [`Config::linger`].
pub(crate) const LINGER: Duration = Duration::from_secs(1);

/// Returns how long a living node is given to make a connection and to subscribe on it.
pub(crate) fn connecting_time(liveness: Duration, round_trip: Duration) -> Duration {
    liveness.max(LIVENESS) + 12 * round_trip
}

/// The settings of a node, apart from those of its sockets. The caller has checked them.
#[derive(Debug, Clone)]
pub struct Config {
    /// The cluster's name, which may be empty with brokers.
    pub cluster: String,
    /// What the other members show for this node.
    pub name: String,
    /// Whether the node meets the others at brokers, and not in the mesh.
    pub uses_brokers: bool,
    /// What Fanwire's own programs use the node for.
    pub role: Role,
    /// Whether publishers may delay its messages by a few milliseconds, for the sake of their other subscribers.
    pub is_patient: bool,
    /// What happens when the history is full.
    pub policy: Policy,
    /// The settings of receive queues, unless a subscription brings its own.
    pub queue: QueueConfig,
    /// The size of the history in bytes.
    pub history_bytes: usize,
    /// How long a message stays in the history while there is room.
    pub history_time: Duration,
    /// The largest value to publish or receive.
    pub max_message_bytes: usize,
    /// How long closing waits without progress. With `None`, it waits for as long as the
    /// subscribers live.
    pub linger: Option<Duration>,
    /// How long a member or a broker may be silent, not counting its round trips, before it is
    /// given up.
    pub liveness: Duration,
    /// The host's monotonic clock when the node was created, if that is known.
    pub host_clock: Option<HostClock>,
}

/// A moment on a host's monotonic clock. Nodes that share that clock can tell exactly which of a
/// message and a subscription came first, whereas others allow for the time in transit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HostClock {
    /// Identifies the clock. Only nodes that read the same clock have the same number, which is
    /// never 0.
    pub identity: u64,
    /// Readings from just before and just after the moment, in nanoseconds.
    pub between: (u64, u64),
}

impl Default for Config {
    fn default() -> Self {
        Self {
            cluster: String::new(),
            name: String::new(),
            uses_brokers: false,
            role: Role::Ordinary,
            is_patient: false,
            policy: Policy::DropOldest,
            queue: QueueConfig { bytes: 16 * MIB, policy: Policy::DropOldest },
            history_bytes: 16 * MIB,
            history_time: Duration::from_secs(60),
            max_message_bytes: 64 * MIB,
            host_clock: None,
            liveness: LIVENESS,
            linger: Some(LINGER),
        }
    }
}

/// The settings of one receive queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct QueueConfig {
    /// The queue's size in bytes.
    pub bytes: usize,
    /// What happens when the queue is full.
    pub policy: Policy,
}

/// The overflow policies that nodes have.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Policy {
    /// The topic that holds the most loses its oldest messages.
    DropOldest,
    /// Nothing is dropped, and the publisher waits.
    Block,
    /// Only the newest waiting message of each topic is kept.
    LatestPerTopic,
}

impl TryFrom<Overflow> for Policy {
    type Error = OptionError;

    fn try_from(policy: Overflow) -> Result<Self, OptionError> {
        let refused = match policy {
            Overflow::DropOldest => return Ok(Self::DropOldest),
            Overflow::Block => return Ok(Self::Block),
            Overflow::LatestPerTopic => return Ok(Self::LatestPerTopic),
            Overflow::DropNewest => "drop-newest",
            _ => "disconnect",
        };
        let allowed = "block, drop-oldest or latest-per-topic";
        Err(refusal("a node's overflow policy", format_args!("{refused}"), allowed))
    }
}

/// What Fanwire's own programs use a node for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The node belongs to an ordinary program.
    Ordinary,
    /// The node stands for a broker's plain sockets.
    Gateway,
    /// The node's queues hold back publishers only for a reader that nearly keeps up.
    Impatient,
}

/// How a node publishes one topic.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct TopicOptions {
    pub(crate) keep_last: u32,
    pub(crate) group: Option<Box<Endpoint>>,
}

impl TopicOptions {
    /// Returns the defaults: nothing is kept for late joiners, and each subscriber is served by
    /// TCP.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives each new subscriber the last `count` values first, however old they are. They are kept
    /// beyond the history's size. The count may be at most 1,000,000.
    pub fn keep_last(self, count: usize) -> Result<Self, OptionError> {
        Ok(Self {
            keep_last: within("the number of values to keep", count, 0..=1_000_000)? as u32,
            ..self
        })
    }

    /// Sends the topic once to a multicast group, such as `epgm://239.192.1.1:5555`. Subscribers
    /// join it by themselves, and those that it does not reach get the topic by TCP.
    pub fn group(self, endpoint: impl AsRef<str>) -> Result<Self, Error> {
        let endpoint: Endpoint = endpoint.as_ref().parse()?;
        check_name("a topic's group", endpoint.as_ref())?;
        if !endpoint.is_multicast() {
            let allowed = "a multicast endpoint, such as epgm://239.192.1.1:5555";
            return Err(refusal("a topic's group", endpoint.as_ref(), allowed).into());
        }
        Ok(Self { group: Some(Box::new(endpoint)), ..self })
    }
}
