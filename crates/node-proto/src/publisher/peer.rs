//! A peer is a subscribing node or a multicast group, as its publisher serves it.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use bytes::Bytes;
use compact_str::CompactString;
use fanwire_core::Endpoint;
use foldhash::HashMap;
use smallvec::SmallVec;

use super::log::{Place, Stamp};
use super::window::Window;
use crate::NodeId;
use crate::delivery::Loss;
use crate::encoding::{TopicId, TopicKey};
use crate::fair_share::RoundRobin;
use crate::protocol::ConnId;
use crate::protocol::request::{MAX_REPLAYS, Replay};
use crate::topic::FilterMap;

pub(super) type PeerIndex = u32;

/// This many unconfirmed batches of a group are tracked separately. Older ones are merged.
const MAX_GROUP_FLIGHTS: usize = 4096;

#[derive(Debug)]
pub(super) struct Peer {
    /// The subscribing node, or `None` for a group.
    pub(super) node: Option<NodeId>,
    pub(super) route: Route,
    pub(super) pace: Pace,
    pub(super) window: Window,
    pub(super) filters: FilterMap<FilterStart>,
    /// The version of the filters.
    pub(super) version: u64,
    /// The largest value that the peer accepts.
    pub(super) largest: usize,
    pub(super) notices: Notices,
    pub(super) backlog: PeerBacklog,
    pub(super) replays: Replays,
    /// The topics whose ends have been sent and not confirmed, each with the byte count that will
    /// confirm it.
    pub(super) ending: VecDeque<(u64, TopicKey)>,
    /// The groups that bring the subscriber some of its topics.
    pub(super) groups: SmallVec<[Listening; 1]>,
    /// The number of messages that the peer has been told are lost.
    pub(super) skipped: u64,
    /// The peer's total loss in the last event that reported it.
    pub(super) announced: u64,
}

/// How items reach a peer.
#[derive(Debug)]
pub(super) enum Route {
    Direct(ConnId),
    Relayed(Alias),
    Group(Box<Group>),
    /// The peer's connection has ended. A blocking history keeps what the peer lacks until
    /// `held_until`, or for good if that is `None`.
    Away {
        since: Instant,
        held_until: Option<Instant>,
    },
}

/// The broker that carries a subscriber's circuit, and the circuit's alias and serial number there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Alias {
    pub(super) broker: ConnId,
    pub(super) number: u32,
    pub(super) serial: u64,
}

/// How far a peer has been served, and in which order it gets the rest.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Pace {
    /// The peer has been sent everything, and gets new messages as they are sealed.
    Live,
    /// The peer has been sent all before this place, and gets the rest in the order of publishing.
    InOrder(Place),
    /// What the peer lacks before this place is noted in each topic's cursor, and the topics take
    /// turns.
    ByTopic(Place),
}

/// When a filter was added, by the version of the filters and by the publisher's clock.
#[derive(Debug, Clone, Copy)]
pub(super) struct FilterStart {
    pub(super) version: u64,
    pub(super) since: Stamp,
}

/// What a peer has to be told before it is sent any more messages.
#[derive(Debug, Default)]
pub(super) struct Notices {
    pub(super) opens: BTreeMap<TopicKey, Opening>,
    /// The peer must be told that all its topics are open.
    pub(super) sync: bool,
    /// The topics that the publisher has forgotten, with their lengths if those are known.
    pub(super) ends: VecDeque<(TopicKey, Option<u64>)>,
    /// The loss on topics that were forgotten before they could be opened.
    pub(super) loss: Loss,
    /// Such a topic may have had messages in the time before a filter was added, which that filter asks for.
    pub(super) lost_earlier: bool,
    pub(super) recalls: Vec<TopicKey>,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Opening {
    pub(super) start: u64,
    pub(super) kept: u64,
    /// The stamp of the newest kept value.
    pub(super) newest: Stamp,
    pub(super) is_late: bool,
    /// The first message goes on from the pieces that the subscriber has of it.
    pub(super) goes_on: bool,
}

/// The state of the topics in which a peer is behind.
#[derive(Debug, Default)]
pub(super) struct PeerBacklog {
    /// The number of such topics.
    pub(super) topics: usize,
    /// The order in which the topics take turns. It may still list topics that are no longer
    /// behind.
    pub(super) turns: RoundRobin<TopicKey>,
    /// The large values that the peer has been sent a part of. They are finished even if they leave
    /// the history.
    pub(super) unfinished: HashMap<TopicId, Unfinished>,
    pub(super) unfinished_bytes: usize,
    /// The ended registrations of each name, oldest first. Each must be sent completely before the
    /// next one.
    pub(super) ended_by_name: HashMap<CompactString, VecDeque<TopicKey>>,
}

/// The kept values that a subscriber has asked for again. They are sent in the order of asking.
#[derive(Debug, Default)]
pub(super) struct Replays {
    pub(super) asked: VecDeque<Replay>,
    /// The bytes that have been sent of the first replay's next value.
    pub(super) offset: usize,
}

#[derive(Debug, Clone)]
pub(super) struct Unfinished {
    pub(super) place: Place,
    pub(super) time: u64,
    pub(super) value: Bytes,
}

#[derive(Debug)]
pub(super) struct Group {
    pub(super) endpoint: Endpoint,
    /// A number that no other group of this publisher has had.
    pub(super) number: u32,
    /// The number of registered topics that are on the group.
    pub(super) topics: usize,
    pub(super) batches: u64,
    /// Batch numbers, each with the earliest place in that batch or in any later one.
    flights: VecDeque<(u64, Place)>,
}

/// A subscriber's progress on a group.
#[derive(Debug, Clone, Copy)]
pub(super) struct Listening {
    pub(super) group: u32,
    /// The subscriber has dealt with the batches before this one.
    pub(super) confirmed: u64,
    /// The subscriber has been told that the batches before this one were sent.
    pub(super) marked: u64,
}

impl Peer {
    pub(super) fn new(node: Option<NodeId>, route: Route, largest: usize, place: Place) -> Self {
        Self {
            node,
            route,
            pace: Pace::ByTopic(place),
            window: Window::new(),
            filters: FilterMap::default(),
            version: 0,
            largest,
            notices: Notices::default(),
            backlog: PeerBacklog::default(),
            replays: Replays::default(),
            ending: VecDeque::new(),
            groups: SmallVec::new(),
            skipped: 0,
            announced: 0,
        }
    }

    pub(super) fn is_connected_node(&self) -> bool {
        matches!(self.route, Route::Direct(_) | Route::Relayed(_))
    }

    pub(super) fn broker(&self) -> Option<ConnId> {
        if let Route::Relayed(alias) = self.route { Some(alias.broker) } else { None }
    }

    /// Whether the peer can be added to items that are being sent to one of these brokers anyway.
    pub(super) fn can_follow(&self, brokers: &[ConnId]) -> bool {
        self.broker().is_some_and(|broker| brokers.contains(&broker))
            && self.window.can_follow()
            && self.notices.is_empty()
    }

    /// Whether the peer can be sent the first piece of a large value. A subscriber assembles at
    /// most twice its largest size at once.
    pub(super) fn can_begin(&self, len: usize) -> bool {
        len <= self.largest && self.backlog.unfinished_bytes + len <= 2 * self.largest
    }

    pub(super) fn group(&self) -> Option<&Group> {
        if let Route::Group(group) = &self.route { Some(group) } else { None }
    }

    /// Returns the first batch of a group that the peer has not confirmed.
    pub(super) fn confirmed_on(&self, group: u32) -> u64 {
        self.groups
            .iter()
            .find(|listening| listening.group == group)
            .map_or(0, |listening| listening.confirmed)
    }
}

impl Notices {
    pub(super) fn is_empty(&self) -> bool {
        !self.sync
            && self.ends.is_empty()
            && self.loss.is_none()
            && !self.lost_earlier
            && self.recalls.is_empty()
    }
}

impl Replays {
    pub(super) fn is_empty(&self) -> bool {
        self.asked.is_empty()
    }

    pub(super) fn add(&mut self, replays: Vec<Replay>) {
        self.asked.extend(replays.into_iter().take(MAX_REPLAYS - self.asked.len()));
    }
}

impl PeerBacklog {
    pub(super) fn begin_value(&mut self, topic: TopicId, unfinished: Unfinished) {
        self.unfinished_bytes += unfinished.value.len();
        self.unfinished.insert(topic, unfinished);
    }

    pub(super) fn end_value(&mut self, topic: TopicId) {
        self.unfinished_bytes -=
            self.unfinished.remove(&topic).map_or(0, |unfinished| unfinished.value.len());
    }
}

impl Group {
    pub(super) fn new(endpoint: Endpoint, number: u32) -> Self {
        Self { endpoint, number, topics: 0, batches: 0, flights: VecDeque::new() }
    }

    /// Notes that the batch which is being written gets a message from this place.
    pub(super) fn on_send(&mut self, place: Place) {
        while self.flights.pop_back_if(|(_, earliest)| *earliest >= place).is_some() {}
        let batch = self.batches - 1;
        if self.flights.back().is_none_or(|&(last, _)| last < batch) {
            self.flights.push_back((batch, place));
        }
        if self.flights.len() > MAX_GROUP_FLIGHTS {
            self.flights[1].1 = self.flights[0].1;
            self.flights.pop_front();
        }
    }

    /// Returns the earliest place in this batch or any later one.
    pub(super) fn earliest_from(&self, batch: u64) -> Place {
        let first = self.flights.partition_point(|&(other, _)| other < batch);
        self.flights.get(first).map_or(Place::MAX, |&(_, place)| place)
    }
}
