//! The last values that have gone to plain subscribers, for those who join them later.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;

/// What a value and a topic cost besides their bytes.
const VALUE_COST: usize = 48;
const TOPIC_COST: usize = 512;

#[derive(Debug)]
pub(super) struct LastValues {
    topics: BTreeMap<Box<str>, VecDeque<Box<[u8]>>>,
    cost: usize,
    limit: usize,
}

impl LastValues {
    pub(super) fn new(limit: usize) -> Self {
        Self { topics: BTreeMap::new(), cost: 0, limit }
    }

    /// Where there is no room, a topic keeps fewer values or none, but never an outdated last one.
    pub(super) fn add(&mut self, topic: &str, value: &[u8], keep_last: usize) {
        let values = match self.topics.get_mut(topic) {
            Some(values) => values,
            None => {
                self.cost += TOPIC_COST;
                self.topics.entry(topic.into()).or_default()
            }
        };
        self.cost += VALUE_COST + value.len();
        values.push_back(value.into());
        while (values.len() > keep_last || self.cost > self.limit)
            && let Some(oldest) = values.pop_front()
        {
            self.cost -= VALUE_COST + oldest.len();
        }
        if values.is_empty() {
            self.remove(topic);
        }
    }

    pub(super) fn under(
        &self,
        prefix: &str,
    ) -> impl Iterator<Item = (&str, impl Iterator<Item = &[u8]>)> {
        let from = self.topics.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        from.take_while(move |(topic, _)| topic.starts_with(prefix))
            .map(|(topic, values)| (&**topic, values.iter().map(|value| &**value)))
    }

    pub(super) fn retain_under(&mut self, prefix: &str, stays: impl Fn(&str) -> bool) {
        let going = self.under(prefix).map(|(topic, _)| topic).filter(|topic| !stays(topic));
        Vec::from_iter(going.map(String::from)).iter().for_each(|topic| self.remove(topic));
    }

    fn remove(&mut self, topic: &str) {
        let Some(values) = self.topics.remove(topic) else { return };
        self.cost -=
            TOPIC_COST + values.iter().map(|value| VALUE_COST + value.len()).sum::<usize>();
    }
}
