//! What a node tells its program about the cluster and about itself.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;

use crate::discovery::Member;
use crate::id::NodeId;
use crate::topic::{FilterMap, TopicFilter, is_reserved};

/// A member of the cluster. Its texts have no control characters.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeInfo {
    /// The node's identifier, which its messages and gaps carry too.
    pub id: NodeId,
    /// The node's name, for people to read. It need not be unique.
    pub name: String,
    /// The addresses that the node listens on, starting with the one that has answered. Each can
    /// serve as a seed, and with `tcp://` before it as the endpoint for a plain subscriber. A node
    /// that uses brokers has none.
    pub addresses: Vec<SocketAddr>,
    /// The topics that it publishes.
    pub published: Vec<String>,
    /// The topics that it subscribes to by their whole names.
    pub subscribed: Vec<String>,
    /// The prefixes that it subscribes to.
    pub prefixes: Vec<String>,
    /// The patterns that it subscribes to.
    pub patterns: Vec<String>,
    /// The topics on which it serves requests.
    pub served: Vec<String>,
    /// The group and the filter of each of its workers.
    pub workers: Vec<(String, TopicFilter)>,
}

impl NodeInfo {
    pub(crate) fn of(member: &Member) -> Self {
        let filters = |is_of_kind: fn(&TopicFilter) -> bool| {
            let filters =
                member.record.subscribed.iter().filter(|filter| !is_reserved(filter.as_str()));
            let alike = filters.filter(|filter| is_of_kind(filter));
            alike.map(|filter| filter.as_str().into()).collect()
        };
        let workers = member.record.workers.iter();
        Self {
            id: member.id,
            name: member.record.name.clone(),
            addresses: member.addresses.clone(),
            published: member
                .record
                .published
                .iter()
                .filter(|offer| !is_reserved(&offer.topic))
                .map(|offer| offer.topic.to_string())
                .collect(),
            subscribed: filters(TopicFilter::is_exact),
            prefixes: filters(TopicFilter::is_prefix),
            patterns: filters(TopicFilter::is_pattern),
            served: member.record.served().map(Into::into).collect(),
            workers: workers
                .map(|worker| (worker.group.to_string(), worker.filter.clone()))
                .collect(),
        }
    }
}

impl fmt::Display for NodeInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {} ({}", self.id, self.name)?;
        if let Some(address) = self.addresses.first() {
            write!(f, " at {address}")?;
        }
        f.write_str(")")
    }
}

/// A topic that some node publishes, or asks for by its whole name.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicInfo {
    /// The topic's name.
    pub name: String,
    /// The nodes that publish it.
    pub publishers: Vec<NodeId>,
    /// The nodes that subscribe to it by any filter, or have a worker for it.
    pub subscribers: Vec<NodeId>,
    /// The most values that one of its publishers keeps for late joiners.
    pub keep_last: usize,
    /// The multicast groups that its publishers have put it on.
    pub groups: Vec<String>,
}

impl TopicInfo {
    /// Lists the members' topics, sorted by name.
    pub(crate) fn list(members: &[Member]) -> Vec<Self> {
        let mut topics = BTreeMap::<&str, Self>::new();
        for Member { id, record, .. } in members {
            for offer in &record.published {
                let topic = topics.entry(&offer.topic).or_default();
                topic.publishers.push(*id);
                topic.keep_last = topic.keep_last.max(offer.keep_last as usize);
                if !offer.group.is_empty() && topic.groups.iter().all(|group| *group != offer.group)
                {
                    topic.groups.push(offer.group.to_string());
                }
            }
            for filter in record.filters().filter(|filter| filter.is_exact()) {
                topics.entry(filter.as_str()).or_default();
            }
        }
        topics.retain(|name, _| !is_reserved(name));
        for Member { id, record, .. } in members {
            let filters = FilterMap::from_iter(record.filters().map(|filter| (filter.clone(), ())));
            let wanted = topics.iter_mut().filter(|(name, _)| filters.matches(name));
            for (_, topic) in wanted {
                topic.subscribers.push(*id);
            }
        }
        topics.into_iter().map(|(name, topic)| Self { name: name.into(), ..topic }).collect()
    }
}

/// A node's counters at one moment.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct NodeStats {
    /// Messages that the program has published, whether or not anyone wanted them.
    pub published: u64,
    /// Messages that have been sent. Each counts once for each subscribing node, once for each
    /// group and once for all plain subscribers together. It counts again if it is resent after a
    /// break.
    pub transmitted: u64,
    /// Messages that subscribers have yet to confirm, counted once for each subscriber. After a
    /// close, these may not have arrived. While no broker has named the subscribers, this is at
    /// least the number published since then.
    pub unconfirmed: u64,
    /// Messages that had left the history before a subscriber could be sent them, or were too large
    /// for it or its broker. They count once for each subscriber.
    pub overrun: u64,
    /// Messages that left the history while there was no broker, whether or not anyone wanted them.
    pub stranded: u64,
    /// The nodes that are connected as subscribers.
    pub subscribers: usize,
    /// The nodes that want one of this node's topics, and have not connected for it.
    pub unreached_subscribers: usize,
    /// The nodes that this one is connected to as a subscriber.
    pub publishers: usize,
    /// Messages that have arrived.
    pub received: u64,
    /// The received messages that came by multicast.
    pub received_by_multicast: u64,
    /// Messages that were reported in gaps, whether they never came or a full queue dropped them.
    pub lost: u64,
    /// Discovery packets dropped as malformed or over a limit.
    pub bad_datagrams: u64,
    /// Discovery packets refused because they have another key, or because only one of the two
    /// nodes has a key.
    pub wrong_key_datagrams: u64,
    /// Discovery packets refused because they came twice.
    pub replayed_datagrams: u64,
    /// Messages on data connections and groups that were dropped as malformed.
    pub bad_messages: u64,
}
