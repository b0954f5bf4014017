//! Decides which kept values a queue may still get. The queue must end with each topic's newest
//! value, and must get no value twice, in whatever order publishers and brokers send them.

use std::hash::{BuildHasher, Hash};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use foldhash::quality::RandomState;

use crate::NodeId;
use crate::topic::MAX_TOPICS;

/// A queue remembers at most this many topics. It takes the kept values of further topics
/// unchecked.
const MAX_ENTRIES: usize = 16 * MAX_TOPICS;

/// A time in nanoseconds since the node started. It is signed, because a kept value can be older
/// than the node and even than its host.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Moment(i64);

impl Moment {
    /// A message that was published after the subscription counts as newer than any kept value.
    const LIVE: Self = Self(i64::MAX);
    pub(super) const EARLIEST: Self = Self(i64::MIN);

    /// Returns the moment of something that has this `age` at `now`.
    pub(super) fn of(age: Duration, now: Instant, created: Instant) -> Self {
        let nanos = |time: Duration| time.as_nanos().min(1 << 62) as i64;
        Self(nanos(now.saturating_duration_since(created)) - nanos(age))
    }
}

/// Identifies the kept values of one registration of a topic.
#[derive(Debug, Clone, Copy)]
pub(super) struct KeptValues<'a> {
    pub(super) topic: &'a str,
    pub(super) publisher: NodeId,
    pub(super) registration: u64,
    /// When the newest of the values was published, or up to one transit later.
    pub(super) moment: Moment,
    /// The version of the filters since which the topic has been wanted. What the queue got under
    /// earlier versions does not count.
    pub(super) since: u64,
}

#[derive(Debug, Default)]
pub(super) struct Newest {
    /// Names are stored as their hashes, which keeps each entry small.
    hasher: RandomState,
    /// For each topic, the newest moment that the queue has had, and the version of the filters at
    /// that time.
    moments: HashMap<u64, (Moment, u64)>,
    /// For each publisher's topic that keeps values, the latest registration that the queue has
    /// had, and the version of the filters at that time.
    registrations: HashMap<u64, (u64, u64)>,
}

impl Newest {
    /// Whether the queue has had neither these values nor a newer one.
    pub(super) fn awaits(&self, kept: KeptValues<'_>) -> bool {
        !self.has_had(kept) && self.is_newest(kept)
    }

    /// Whether the queue has had the last values of this registration or a later one, or a gap for
    /// them.
    pub(super) fn has_had(&self, kept: KeptValues<'_>) -> bool {
        let had = self.registrations.get(&self.hash((kept.publisher, kept.topic)));
        had.is_some_and(|&(registration, version)| {
            version >= kept.since && registration >= kept.registration
        })
    }

    /// Whether the queue has had nothing newer.
    pub(super) fn is_newest(&self, kept: KeptValues<'_>) -> bool {
        let had = self.moments.get(&self.hash(kept.topic));
        had.is_none_or(|&(moment, version)| version < kept.since || moment <= kept.moment)
    }

    /// Notes that the queue gets these values, under this `version` of the filters.
    pub(super) fn on_kept(&mut self, kept: KeptValues<'_>, version: u64) {
        self.note(kept.topic, kept.moment, version);
        self.mark_accounted((kept.publisher, kept.topic), kept.registration, version);
    }

    /// Notes that the queue gets a message that was published after the subscription.
    pub(super) fn on_live(&mut self, topic: &str, version: u64) {
        self.note(topic, Moment::LIVE, version);
    }

    /// Notes that the queue has had a registration's last values, or a gap for them.
    pub(super) fn mark_accounted(&mut self, of: (NodeId, &str), registration: u64, version: u64) {
        if self.registrations.len() < MAX_ENTRIES {
            let known = self.registrations.entry(self.hash(of)).or_default();
            *known = (registration, version).max(*known);
        }
    }

    /// Forgets an ended topic that kept no values, if many topics are remembered. A stream of
    /// short-lived topics must not fill the memory.
    pub(super) fn on_end(&mut self, topic: &str) {
        if self.moments.len() > MAX_TOPICS {
            self.moments.remove(&self.hash(topic));
        }
    }

    /// Copies what another queue knows about a publisher's topic.
    pub(super) fn inherit(&mut self, other: &Self, of @ (_, topic): (NodeId, &str)) {
        let moment = other.moments.get(&other.hash(topic));
        let own = self.hash(topic);
        self.moments.extend(moment.map(|&entry| (own, entry)));
        let registration = other.registrations.get(&other.hash(of));
        let own = self.hash(of);
        self.registrations.extend(registration.map(|&entry| (own, entry)));
    }

    fn note(&mut self, topic: &str, moment: Moment, version: u64) {
        let hash = self.hash(topic);
        if self.moments.len() < MAX_ENTRIES || self.moments.contains_key(&hash) {
            self.moments.insert(hash, (moment, version));
        }
    }

    fn hash(&self, name: impl Hash) -> u64 {
        self.hasher.hash_one(name)
    }
}
