//! The last values that have gone to plain subscribers, for plain subscribers that join later.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;

use fanwire_node::{NodeId, TopicMessage};

/// Each value counts this much besides its bytes.
const VALUE_COST: usize = 48;
/// Each topic of each publisher counts this much besides its values.
const TOPIC_COST: usize = 512;

#[derive(Debug)]
pub(super) struct LastValues {
    topics: BTreeMap<Box<str>, Vec<Series>>,
    cost: usize,
    limit: usize,
}

#[derive(Debug)]
struct Series {
    publisher: NodeId,
    values: VecDeque<Box<[u8]>>,
}

impl Series {
    fn cost(&self) -> usize {
        TOPIC_COST + self.values.iter().map(|value| VALUE_COST + value.len()).sum::<usize>()
    }
}

impl LastValues {
    pub(super) fn new(limit: usize) -> Self {
        Self { topics: BTreeMap::new(), cost: 0, limit }
    }

    /// Stores a value. If there is no room, a topic keeps fewer values or none, but it never keeps
    /// an outdated last value. The topic's values from publishers that are no longer there are
    /// dropped, as they are for nodes.
    pub(super) fn add(
        &mut self,
        message: &TopicMessage,
        keep_last: usize,
        is_there: impl Fn(NodeId) -> bool,
    ) {
        let topic = message.topic();
        let publisher = message.publisher();
        let all = match self.topics.get_mut(topic) {
            Some(all) => all,
            None => self.topics.entry(topic.into()).or_insert_with(|| Vec::with_capacity(1)),
        };
        let mut series = match all.iter().rposition(|series| series.publisher == publisher) {
            Some(place) => all.remove(place),
            None => {
                self.cost += TOPIC_COST;
                Series { publisher, values: VecDeque::new() }
            }
        };
        for gone in all.extract_if(.., |other| !is_there(other.publisher)) {
            self.cost -= gone.cost();
        }
        self.cost += VALUE_COST + message.value().len();
        series.values.push_back(message.value().into());
        while (series.values.len() > keep_last || self.cost > self.limit)
            && let Some(oldest) = series.values.pop_front()
        {
            self.cost -= VALUE_COST + oldest.len();
        }
        let is_empty = series.values.is_empty();
        all.push(series);
        if is_empty {
            self.remove(topic);
        }
    }

    pub(super) fn under(
        &self,
        prefix: &str,
    ) -> impl Iterator<Item = (&str, impl Iterator<Item = &[u8]>)> {
        let from = self.topics.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        from.take_while(move |(topic, _)| topic.starts_with(prefix)).map(|(topic, all)| {
            (&**topic, all.iter().flat_map(|series| &series.values).map(|value| &**value))
        })
    }

    pub(super) fn retain_under(&mut self, prefix: &str, stays: impl Fn(&str) -> bool) {
        let going = self.under(prefix).map(|(topic, _)| topic).filter(|topic| !stays(topic));
        for topic in Vec::from_iter(going.map(String::from)).iter() {
            self.remove(topic);
        }
    }

    fn remove(&mut self, topic: &str) {
        self.cost -= self.topics.remove(topic).iter().flatten().map(Series::cost).sum::<usize>();
    }
}
