//! Who wants a node's topics by discovery's or the brokers' account, whether connected or not.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::feed::Feed;
use super::topics::{Topic, Topics};
use crate::NodeId;
use crate::discovery::Record;
use crate::topic::FilterMap;
use crate::wire::TopicId;

/// A member that wants a topic has at most this long to connect for it in the mesh.
pub(crate) const CONNECTING: Duration = Duration::from_secs(3);

type Feeds = HashMap<NodeId, Feed>;

#[derive(Debug, Default)]
pub(super) struct Audience {
    members: HashMap<NodeId, Listener>,
    /// Brokers name the members, so each can connect, however long a full queue or an outage delays it.
    is_relayed: bool,
    /// Until then, there may be members that are not known yet.
    pub(super) forming: Option<Instant>,
    /// When the node last came back to a broker after having none.
    pub(super) renewed: Option<Instant>,
    /// What was owed to the members that have died while the node was closing.
    forsaken: u64,
}

#[derive(Debug)]
struct Listener {
    record: Arc<Record>,
    filters: FilterMap<()>,
    /// When it last changed its filters or lost its connection.
    since: Instant,
    has_subscribed_since: bool,
    /// The messages that it had not confirmed when it lost that.
    owed: u64,
}

impl Listener {
    fn lacks(&self, node: NodeId, id: TopicId, topics: &Topics, feeds: &Feeds) -> bool {
        topics
            .by_id
            .get(&id)
            .is_some_and(|topic| self.filters.matches(&topic.name) && topic.is_offered_to(node))
            && !feeds.get(&node).is_some_and(|feed| feed.slots.contains_key(&id))
    }
}

impl Audience {
    pub(super) fn new(is_relayed: bool) -> Self {
        Self { is_relayed, ..Self::default() }
    }

    pub(super) fn on_record(&mut self, node: NodeId, record: &Arc<Record>, now: Instant) {
        if self.members.get(&node).is_none_or(|known| known.record.subscribed != record.subscribed)
        {
            let filters = FilterMap::of(&record.subscribed);
            self.members.insert(
                node,
                Listener {
                    record: Arc::clone(record),
                    filters,
                    since: now,
                    has_subscribed_since: false,
                    owed: 0,
                },
            );
        }
    }

    /// Each member has its time to connect anew.
    pub(super) fn renew(&mut self, now: Instant) {
        self.renewed = Some(now);
        self.members.values_mut().for_each(|member| member.since = now);
    }

    pub(super) fn on_subscribe(&mut self, node: NodeId) {
        self.members
            .entry(node)
            .and_modify(|member| (member.has_subscribed_since, member.owed) = (true, 0));
    }

    pub(super) fn on_disconnect(&mut self, feed: &Feed, topics: &Topics, now: Instant) {
        let Some(member) = self.members.get_mut(&feed.node) else { return };
        let wanted = feed
            .slots
            .iter()
            .map(|(id, slot)| (&topics.by_id[id], slot))
            .filter(|(topic, _)| member.filters.matches(&topic.name));
        member.has_subscribed_since = false;
        (member.since, member.owed) =
            (now, wanted.map(|(topic, slot)| topic.next - slot.confirmed).sum());
    }

    pub(super) fn on_departure(&mut self, node: NodeId, is_forsaken: bool) {
        self.forsaken +=
            self.members.remove(&node).filter(|_| is_forsaken).map_or(0, |member| member.owed);
    }

    /// Whether someone is about to connect for one of these topics.
    pub(super) fn awaits(
        &self,
        ids: impl Iterator<Item = TopicId>,
        topics: &Topics,
        feeds: &Feeds,
        now: Instant,
    ) -> bool {
        if self.forming.is_some_and(|until| now < until) {
            return true;
        }
        let is_recent = |time: Instant| now < time + CONNECTING;
        let is_due = |member: &Listener| {
            is_recent(member.since) || (self.is_relayed && !member.has_subscribed_since)
        };
        let any_is_due = self.members.values().any(is_due);
        let mut seen = foldhash::HashSet::default();
        ids.filter(|&id| seen.insert(id)).any(|id| {
            let is_new = topics.by_id.get(&id).is_some_and(|topic| is_recent(topic.born));
            let is_coming = |(&node, member): (_, &Listener)| {
                (is_new || is_due(member)) && member.lacks(node, id, topics, feeds)
            };
            (is_new || any_is_due) && self.members.iter().any(is_coming)
        })
    }

    /// Whether an ended topic is to be offered beyond its time, for a member that has not had all of it.
    pub(super) fn prolongs(&self, topic: &Topic) -> bool {
        let lacks = |(&node, member): (_, &Listener)| {
            member.filters.matches(&topic.name) && topic.is_offered_to(node)
        };
        self.is_relayed && self.members.iter().any(lacks)
    }

    /// The members that want a topic, and are not being sent it.
    pub(super) fn unreached(&self, topics: &Topics, feeds: &Feeds) -> usize {
        let lacks_any = |&(&node, member): &(_, &Listener)| {
            topics.by_id.keys().any(|&id| member.lacks(node, id, topics, feeds))
        };
        self.members.iter().filter(lacks_any).count()
    }

    /// The messages that are owed to those that are not connected.
    pub(super) fn owed(&self) -> u64 {
        self.forsaken + self.members.values().map(|member| member.owed).sum::<u64>()
    }

    pub(super) fn forsaken(&self) -> u64 {
        self.forsaken
    }
}
