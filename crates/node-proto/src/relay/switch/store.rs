//! The last values of the topics that keep some. While its publisher is there, that serves them itself.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use foldhash::{HashMap, HashSet};

use super::Limits;
use crate::discovery::Offer;
use crate::protocol::relay::{Keep, Message};
use crate::topic::asked_of;
use crate::wire::TopicKey;
use crate::{NodeId, TopicFilter};

/// What a value and a topic cost besides their bytes.
const VALUE_COST: usize = 56;
const TOPIC_COST: usize = 512;

#[derive(Debug)]
pub(super) struct Store {
    /// What publishers have left behind: for each topic, at most one for each cluster.
    legacies: BTreeMap<Arc<str>, Vec<Legacy>>,
    /// Their topics, the oldest first.
    order: BTreeMap<u64, Arc<str>>,
    /// Their publishers, each with a number in that order.
    owners: BTreeSet<(NodeId, u64)>,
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
    left: Instant,
    values: Values,
}

#[derive(Debug, Default)]
struct Values {
    topic: TopicKey,
    keep_last: u32,
    /// The number of the message after the last.
    next: u64,
    /// Each after its time.
    last: VecDeque<(u64, Box<[u8]>)>,
    cost: usize,
}

impl Values {
    /// Returns whether it had to drop values to stay within `room`.
    fn add(&mut self, keep: Keep<'_>, room: usize) -> bool {
        let keep_last = keep.keep_last;
        if (self.topic, self.next) != keep.start {
            self.last.clear();
            self.cost = TOPIC_COST;
        }
        (self.topic, self.keep_last, self.next) = (keep.start.0, keep_last, keep.end());
        self.cost = self.cost.max(TOPIC_COST);
        let mut is_short = false;
        for (time, value) in keep.values() {
            self.cost += VALUE_COST + value.len();
            self.last.push_back((time, value.into()));
            while self.last.len() > keep_last as usize {
                self.drop_oldest();
            }
            while self.cost > room && !self.last.is_empty() {
                self.drop_oldest();
                is_short = true;
            }
        }
        is_short
    }

    fn drop_oldest(&mut self) {
        self.cost -= self.last.pop_front().map_or(0, |(_, value)| VALUE_COST + value.len());
    }
}

impl Store {
    pub(super) fn new(limits: &Limits) -> Self {
        Self {
            legacies: BTreeMap::new(),
            order: BTreeMap::new(),
            owners: BTreeSet::new(),
            count: 0,
            cost: 0,
            limits: *limits,
        }
    }

    /// Adds values, or drops an ended topic. Returns true the first time that a shelf lacks room.
    pub(super) fn keep(&mut self, shelf: &mut Shelf, cluster: &str, keep: Keep<'_>) -> bool {
        let topic = keep.topic;
        self.drop_legacy(topic, |legacy| *legacy.cluster == *cluster);
        let (name, mut values) =
            shelf.topics.remove_entry(topic).unwrap_or_else(|| (topic.into(), Values::default()));
        (shelf.cost, self.cost) = (shelf.cost - values.cost, self.cost - values.cost);
        if keep.keep_last == 0 {
            return false;
        }
        let room = self.limits.queue.min(self.limits.kept) - shelf.cost;
        let mut is_short = values.add(keep, room);
        while !values.last.is_empty() && !self.make_room(values.cost) {
            values.drop_oldest();
            is_short = true;
        }
        if !values.last.is_empty() {
            // Only the values count towards the limits, so the room for those that have gone must not stay.
            if values.last.capacity() > 4 * values.last.len() {
                values.last.shrink_to_fit();
            }
            (shelf.cost, self.cost) = (shelf.cost + values.cost, self.cost + values.cost);
            shelf.topics.insert(name, values);
        }
        is_short && !std::mem::replace(&mut shelf.has_overflowed, true)
    }

    /// Takes over from a publisher that has gone. Returns its legacies' numbers and topics.
    pub(super) fn inherit(
        &mut self,
        shelf: Shelf,
        publisher: NodeId,
        cluster: &Arc<str>,
        left: Instant,
    ) -> Vec<(u64, Arc<str>)> {
        let inherit = |(topic, values): (Arc<str>, _)| {
            self.drop_legacy(&topic, |legacy| legacy.cluster == *cluster);
            self.count += 1;
            let legacy = Legacy {
                publisher,
                cluster: Arc::clone(cluster),
                number: self.count,
                left,
                values,
            };
            self.legacies
                .entry(Arc::clone(&topic))
                .or_insert_with(|| Vec::with_capacity(1))
                .push(legacy);
            self.order.insert(self.count, Arc::clone(&topic));
            self.owners.insert((publisher, self.count));
            (self.count, topic)
        };
        shelf.topics.into_iter().map(inherit).collect()
    }

    /// A publisher is back, and may have unregistered some topics while it was away.
    pub(super) fn withdraw(&mut self, publisher: NodeId, offers: &[Offer]) {
        let owned =
            Vec::from_iter(self.owners.range((publisher, 0)..=(publisher, u64::MAX)).copied());
        if owned.is_empty() {
            return;
        }
        let offered = HashSet::from_iter(offers.iter().map(|offer| &*offer.topic));
        for (_, number) in owned {
            let topic = Arc::clone(&self.order[&number]);
            self.drop_legacy(&topic, |legacy| {
                legacy.number == number && !offered.contains(&*topic)
            });
        }
    }

    pub(super) fn numbers_for(&self, filter: &TopicFilter) -> Vec<u64> {
        let legacies = asked_of(&self.legacies, filter).flat_map(|(_, legacies)| legacies);
        legacies.map(|legacy| legacy.number).collect()
    }

    /// Adds legacies to those that a node is owed. Those that have gone do not pile up there.
    pub(super) fn owe(
        &self,
        owed: &mut BTreeMap<u64, u64>,
        numbers: impl IntoIterator<Item = u64>,
    ) {
        owed.extend(numbers.into_iter().map(|number| (number, 0)));
        if owed.len() > 2 * self.order.len() {
            owed.retain(|number, _| self.order.contains_key(number));
        }
    }

    pub(super) fn legacy(&self, number: u64) -> Option<(&str, &Legacy)> {
        let topic = self.order.get(&number)?;
        Some((topic, self.legacies(topic).iter().find(|legacy| legacy.number == number)?))
    }

    fn legacies(&self, topic: &str) -> &[Legacy] {
        self.legacies.get(topic).map_or(&[], Vec::as_slice)
    }

    pub(super) fn cost(&self) -> usize {
        self.cost
    }

    pub(super) fn keep_last(&self, topic: &str) -> u32 {
        self.legacies(topic).iter().map(|legacy| legacy.values.keep_last).max().unwrap_or(0)
    }

    pub(super) fn has_only_legacies(&self) -> bool {
        let costs =
            Vec::from_iter(self.legacies.values().flatten().map(|legacy| legacy.values.cost));
        (costs.iter().sum(), costs.len()) == (self.cost, self.order.len())
            && self.owners.len() == costs.len()
            && self.cost <= self.limits.kept
    }

    /// The oldest legacies give way to the living.
    fn make_room(&mut self, cost: usize) -> bool {
        while self.cost + cost > self.limits.kept
            && let Some((number, topic)) = self.order.pop_first()
        {
            self.drop_legacy(&topic, |legacy| legacy.number == number);
        }
        self.cost + cost <= self.limits.kept
    }

    fn drop_legacy(&mut self, topic: &str, is_meant: impl Fn(&Legacy) -> bool) {
        let Some(legacies) = self.legacies.get_mut(topic) else { return };
        for legacy in legacies.extract_if(.., |legacy| is_meant(legacy)) {
            self.order.remove(&legacy.number);
            self.owners.remove(&(legacy.publisher, legacy.number));
            self.cost -= legacy.values.cost;
        }
        if legacies.is_empty() {
            self.legacies.remove(topic);
        }
    }
}

impl Legacy {
    /// Says some of its values from `from` on. One that is over `largest` becomes a gap. Returns where
    /// the rest starts, if there is any.
    pub(super) fn tell(
        &self,
        topic: &str,
        from: u64,
        largest: usize,
        now: Instant,
        say: impl FnOnce(Message<'_>),
    ) -> Option<u64> {
        let Values { topic: id, keep_last, next, ref last, .. } = self.values;
        let first = next - last.len() as u64;
        let (sequence, mut body, mut count) = (from.max(first), Vec::new(), 0);
        for (time, value) in last.range((sequence - first) as usize..) {
            let room = if count == 0 { largest.max(Keep::ENOUGH) } else { Keep::ENOUGH };
            if body.len() + value.len() > room {
                break;
            }
            Keep::put_value(&mut body, *time, value);
            count += 1;
        }
        let (publisher, age, start) = (self.publisher, now - self.left, (id, sequence));
        say(Message::Keep(Keep { publisher, age, keep_last, topic, start, values: &body }));
        match count {
            0 => (sequence < next).then_some(sequence + 1),
            _ => Some(sequence + count).filter(|&end| end < next),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_that_have_gone_leave_no_room_behind() {
        let limits = Limits { queue: 1 << 20, largest: 1 << 20, kept: 1 << 20 };
        let (mut store, mut shelf) = (Store::new(&limits), Shelf::default());
        for count in [200_000, 1] {
            let (values, start) = (&vec![0; 12 * count], (TopicKey(1), 0));
            let (publisher, age) = (NodeId(1), Default::default());
            store.keep(
                &mut shelf,
                "",
                Keep { publisher, age, keep_last: u32::MAX, topic: "a", start, values },
            );
            assert!(
                shelf.topics["a"].last.capacity() * size_of::<(u64, Box<[u8]>)>() <= shelf.cost
            );
        }
    }
}
