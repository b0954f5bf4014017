//! The last values of the topics that keep some. While its publisher is there, that serves them itself.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;

use super::Limits;
use crate::protocol::{Item, Kind, LONGEST_RUN, TopicId};
use crate::relay::message::Message;
use crate::topic::asked_of;
use crate::wire::Put;
use crate::{NodeId, TopicFilter};

/// What a value and a topic cost besides their bytes.
const VALUE_COST: usize = 48;
const TOPIC_COST: usize = 512;

#[derive(Debug)]
pub(super) struct Store {
    /// What publishers have left behind: for each topic, at most one for each cluster.
    legacies: BTreeMap<Arc<str>, Vec<Legacy>>,
    /// Their topics, the oldest first.
    order: BTreeMap<u64, Arc<str>>,
    count: u64,
    /// Of the legacies and of the shelves.
    cost: usize,
    limits: Limits,
}

/// The values of a publisher that is still there.
#[derive(Debug, Default)]
pub(super) struct Shelf {
    topics: HashMap<Arc<str>, Values>,
    cost: usize,
    has_overflowed: bool,
}

#[derive(Debug)]
pub(super) struct Legacy {
    pub(super) publisher: NodeId,
    pub(super) cluster: Arc<str>,
    number: u64,
    values: Values,
}

#[derive(Debug, Default)]
struct Values {
    topic: TopicId,
    keep_last: u32,
    /// The number of the message after the last.
    next: u64,
    last: VecDeque<Box<[u8]>>,
    cost: usize,
}

impl Values {
    fn add(&mut self, keep_last: u32, run: Item<'_>) {
        if (self.topic, self.next) != (run.topic, run.sequence) {
            self.last.clear();
            self.cost = TOPIC_COST;
        }
        (self.topic, self.keep_last, self.next) = (run.topic, keep_last, run.end());
        self.cost = self.cost.max(TOPIC_COST);
        for value in run.values() {
            self.cost += VALUE_COST + value.len();
            self.last.push_back(value.into());
            if self.last.len() > keep_last as usize {
                self.drop_oldest();
            }
        }
    }

    fn drop_oldest(&mut self) {
        self.cost -= self.last.pop_front().map_or(0, |value| VALUE_COST + value.len());
    }
}

impl Store {
    pub(super) fn new(limits: &Limits) -> Self {
        Self {
            legacies: BTreeMap::new(),
            order: BTreeMap::new(),
            count: 0,
            cost: 0,
            limits: *limits,
        }
    }

    /// Adds a run, or drops an ended topic. Returns true the first time that a shelf lacks room.
    pub(super) fn keep(
        &mut self,
        shelf: &mut Shelf,
        cluster: &str,
        topic: &str,
        keep_last: u32,
        item: Item<'_>,
    ) -> bool {
        self.drop_legacy(topic, |legacy| *legacy.cluster == *cluster);
        let (name, mut values) =
            shelf.topics.remove_entry(topic).unwrap_or_else(|| (topic.into(), Values::default()));
        (shelf.cost, self.cost) = (shelf.cost - values.cost, self.cost - values.cost);
        if item.kind != Kind::Run {
            return false;
        }
        values.add(keep_last, item);
        let wanted = values.last.len();
        while !values.last.is_empty() && !self.make_room(shelf, values.cost) {
            values.drop_oldest();
        }
        let is_short = values.last.len() < wanted;
        if !values.last.is_empty() {
            (shelf.cost, self.cost) = (shelf.cost + values.cost, self.cost + values.cost);
            shelf.topics.insert(name, values);
        }
        is_short && !std::mem::replace(&mut shelf.has_overflowed, true)
    }

    /// Takes over from a publisher that has gone. Returns its topics.
    pub(super) fn inherit(
        &mut self,
        shelf: Shelf,
        publisher: NodeId,
        cluster: &Arc<str>,
    ) -> Vec<Arc<str>> {
        let inherit = |(topic, values): (Arc<str>, _)| {
            self.drop_legacy(&topic, |legacy| legacy.cluster == *cluster);
            self.count += 1;
            let legacy =
                Legacy { publisher, cluster: Arc::clone(cluster), number: self.count, values };
            self.legacies
                .entry(Arc::clone(&topic))
                .or_insert_with(|| Vec::with_capacity(1))
                .push(legacy);
            self.order.insert(self.count, Arc::clone(&topic));
            topic
        };
        shelf.topics.into_iter().map(inherit).collect()
    }

    pub(super) fn topics_for<'a>(
        &'a self,
        filter: &'a TopicFilter,
    ) -> impl Iterator<Item = &'a Arc<str>> {
        asked_of(&self.legacies, filter).map(|(topic, _)| topic)
    }

    pub(super) fn legacies(&self, topic: &str) -> &[Legacy] {
        self.legacies.get(topic).map_or(&[], Vec::as_slice)
    }

    pub(super) fn keep_last(&self, topic: &str) -> u32 {
        self.legacies(topic).iter().map(|legacy| legacy.values.keep_last).max().unwrap_or(0)
    }

    /// The oldest legacies give way to the living.
    fn make_room(&mut self, shelf: &Shelf, cost: usize) -> bool {
        let fits = shelf.cost + cost <= self.limits.queue.min(self.limits.kept);
        while fits
            && self.cost + cost > self.limits.kept
            && let Some((number, topic)) = self.order.pop_first()
        {
            self.drop_legacy(&topic, |legacy| legacy.number == number);
        }
        fits && self.cost + cost <= self.limits.kept
    }

    fn drop_legacy(&mut self, topic: &str, is_meant: impl Fn(&Legacy) -> bool) {
        let Some(legacies) = self.legacies.get_mut(topic) else { return };
        for legacy in legacies.extract_if(.., |legacy| is_meant(legacy)) {
            self.order.remove(&legacy.number);
            self.cost -= legacy.values.cost;
        }
        if legacies.is_empty() {
            self.legacies.remove(topic);
        }
    }
}

impl Legacy {
    /// Says its values in runs. One that is over `largest` becomes a gap.
    pub(super) fn tell(&self, topic: &str, largest: usize, mut say: impl FnMut(Message<'_>)) {
        let Values { topic: id, keep_last, next, ref last, .. } = self.values;
        let mut say = |end: u64, count: u32, body: &[u8]| {
            let item = Item { count, body, ..Item::empty(Kind::Run, id, end - u64::from(count)) };
            say(Message::Keep { publisher: self.publisher, keep_last, topic, item });
        };
        let (mut body, mut count) = (Vec::new(), 0);
        for (sequence, value) in (next - last.len() as u64..).zip(last) {
            if body.len() + value.len() > LONGEST_RUN {
                say(sequence, std::mem::take(&mut count), &std::mem::take(&mut body));
            }
            if value.len() <= largest.max(LONGEST_RUN) {
                body.put_value(value);
                count += 1;
            }
        }
        say(next, count, &body);
    }
}
