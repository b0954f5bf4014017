//! The last values that publishers have handed to the broker.
//!
//! A connected publisher serves its last values itself, and the broker only stores them. When the
//! publisher leaves, each of its topics becomes an **orphan**, which the broker serves to later
//! subscribers.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use fanwire_node_proto::discovery::Offer;
use fanwire_node_proto::encoding::TopicKey;
use fanwire_node_proto::protocol::relay::{Keep, Message};
use fanwire_node_proto::topic::matching_entries;
use fanwire_node_proto::{NodeId, TopicFilter};

/// Each value counts this much besides its bytes.
const VALUE_COST: usize = 56;
/// Each topic that has values counts this much besides them.
const TOPIC_COST: usize = 512;
/// This many topics are remembered after all their values have been dropped, so that subscribers
/// get a gap.
const MAX_EMPTY: usize = 65_536;

#[derive(Debug)]
pub(super) struct LastValueStore {
    /// The orphans of each topic. For each cluster, only the one with the newest value is kept.
    orphans: BTreeMap<Arc<str>, Vec<Orphan>>,
    /// The orphans' topics by their numbers, so the oldest comes first.
    order: BTreeMap<u64, Arc<str>>,
    /// The orphans with lower numbers than this have had their values dropped.
    first_whole: u64,
    /// The publisher and the number of each orphan.
    owners: BTreeSet<(NodeId, u64)>,
    /// The number of orphans that there have ever been.
    count: u64,
    /// The memory of all values, of orphans and of connected publishers.
    cost: usize,
    /// The number of topics that have no values left.
    empty: usize,
    limit: usize,
    /// The range of names in which topics have been forgotten entirely, and the publisher of the
    /// last such topic.
    forgotten: Option<(RangeInclusive<Arc<str>>, NodeId)>,
}

/// The last values of a publisher that is still connected.
#[derive(Debug, Default)]
pub(super) struct PublisherValues {
    topics: HashMap<Arc<str>, Values>,
    has_overflowed: bool,
}

#[derive(Debug)]
pub(super) struct Orphan {
    pub(super) publisher: NodeId,
    pub(super) cluster: Arc<str>,
    number: u64,
    values: Values,
}

#[derive(Debug)]
struct Values {
    topic: TopicKey,
    keep_last: u32,
    /// The number of the message after the last value.
    next: u64,
    /// The age of the newest message, and when it had that age.
    age: (Duration, Instant),
    /// Each value, with the time at which it was published.
    last: VecDeque<(u64, Box<[u8]>)>,
    bytes: usize,
}

impl Values {
    fn cost(&self) -> usize {
        if self.last.is_empty() { 0 } else { TOPIC_COST + self.bytes }
    }

    fn age(&self, now: Instant) -> Duration {
        self.age.0.saturating_add(now - self.age.1)
    }

    fn add(&mut self, keep: Keep<'_>, now: Instant) {
        if (self.topic, self.next) != keep.start {
            self.clear();
        }
        self.topic = keep.start.0;
        self.keep_last = keep.keep_last;
        self.next = keep.end();
        self.age = (keep.age, now);
        for (time, value) in keep.values() {
            self.bytes += VALUE_COST + value.len();
            self.last.push_back((time, value.into()));
            while self.last.len() > keep.keep_last as usize {
                self.drop_oldest();
            }
        }
    }

    fn clear(&mut self) {
        self.last = VecDeque::new();
        self.bytes = 0;
    }

    fn drop_oldest(&mut self) {
        self.bytes -= self.last.pop_front().map_or(0, |(_, value)| VALUE_COST + value.len());
    }
}

impl LastValueStore {
    /// Makes a store in which the values of all topics together take at most `limit` bytes.
    pub(super) fn new(limit: usize) -> Self {
        Self {
            orphans: Default::default(),
            order: Default::default(),
            first_whole: 0,
            owners: Default::default(),
            count: 0,
            cost: 0,
            empty: 0,
            limit,
            forgotten: None,
        }
    }

    /// Adds a publisher's values, or drops a topic that has ended. Returns true the first time that
    /// this publisher's values lack room.
    pub(super) fn keep(
        &mut self,
        own: &mut PublisherValues,
        publisher: NodeId,
        keep: Keep<'_>,
        now: Instant,
    ) -> bool {
        self.drop_orphan(keep.topic, |orphan| orphan.publisher == publisher);
        let found = own.topics.remove_entry(keep.topic);
        if let Some((_, values)) = &found {
            self.uncharge(values);
        }
        if keep.keep_last == 0 {
            return false;
        }
        let (name, mut values) = found.unwrap_or_else(|| {
            let (topic, next) = keep.start;
            let last = VecDeque::new();
            (
                keep.topic.into(),
                Values { topic, keep_last: 0, next, age: (keep.age, now), last, bytes: 0 },
            )
        });
        values.add(keep, now);
        let mut is_short = false;
        while !values.last.is_empty()
            && (values.cost() > self.limit || !self.make_room(values.cost()))
        {
            values.drop_oldest();
            is_short = true;
        }
        // Only the values count towards the limit, so unused capacity must be freed.
        if values.last.capacity() > 4 * values.last.len() {
            values.last.shrink_to_fit();
        }
        if values.last.is_empty() && self.empty >= MAX_EMPTY {
            self.forget(name, publisher);
        } else {
            self.charge(&values);
            own.topics.insert(name, values);
        }
        is_short && !std::mem::replace(&mut own.has_overflowed, true)
    }

    /// Turns the topics of a publisher that has left into orphans, except where an orphan with a
    /// newer value exists. Returns the numbers and topics of the new orphans.
    pub(super) fn adopt(
        &mut self,
        own: PublisherValues,
        publisher: NodeId,
        cluster: &Arc<str>,
        now: Instant,
    ) -> Vec<(u64, Arc<str>)> {
        let is_same_cluster = |orphan: &Orphan| orphan.cluster == *cluster;
        let mut adopted = Vec::new();
        for (topic, values) in own.topics {
            let is_newer = |orphan: &Orphan| {
                is_same_cluster(orphan) && orphan.values.age(now) < values.age(now)
            };
            if self.orphans(&topic).iter().any(is_newer) {
                self.uncharge(&values);
                continue;
            }
            self.drop_orphan(&topic, is_same_cluster);
            self.count += 1;
            let number = self.count;
            let orphan = Orphan { publisher, cluster: Arc::clone(cluster), number, values };
            self.orphans
                .entry(Arc::clone(&topic))
                .or_insert_with(|| Vec::with_capacity(1))
                .push(orphan);
            self.order.insert(number, Arc::clone(&topic));
            self.owners.insert((publisher, number));
            adopted.push((number, topic));
        }
        adopted
    }

    /// Drops the orphans of a publisher that is back, for the topics that it has unregistered while
    /// it was away.
    pub(super) fn withdraw(&mut self, publisher: NodeId, offers: &[Offer]) {
        let owned =
            Vec::from_iter(self.owners.range((publisher, 0)..=(publisher, u64::MAX)).copied());
        if owned.is_empty() {
            return;
        }
        let offered = HashSet::from_iter(offers.iter().map(|offer| &*offer.topic));
        for (_, number) in owned {
            let topic = Arc::clone(&self.order[&number]);
            self.drop_orphan(&topic, |orphan| {
                orphan.number == number && !offered.contains(&*topic)
            });
        }
    }

    pub(super) fn numbers_for(&self, filter: &TopicFilter) -> Vec<u64> {
        let orphans = matching_entries(&self.orphans, filter).flat_map(|(_, orphans)| orphans);
        orphans.map(|orphan| orphan.number).collect()
    }

    /// Returns a publisher whose values have been forgotten entirely, if the filter may match any
    /// forgotten topic.
    pub(super) fn forgotten_for(&self, filter: &TopicFilter) -> Option<NodeId> {
        let (names, publisher) = self.forgotten.as_ref()?;
        let is_within = (&**names.start()..=&**names.end()).contains(&filter.stem());
        let may_match_first = match filter.is_pattern() {
            true => names.start().starts_with(filter.stem()),
            false => filter.matches(names.start()),
        };
        (is_within || may_match_first).then_some(*publisher)
    }

    /// Adds orphans to those that a node has yet to be sent. Orphans that no longer exist are
    /// removed now and then, so that they do not pile up.
    pub(super) fn add_pending(
        &self,
        pending: &mut BTreeMap<u64, Option<u64>>,
        numbers: impl IntoIterator<Item = u64>,
    ) {
        pending.extend(numbers.into_iter().map(|number| (number, None)));
        if pending.len() > 2 * self.order.len() {
            pending.retain(|number, _| self.order.contains_key(number));
        }
    }

    pub(super) fn orphan(&self, number: u64) -> Option<(&str, &Orphan)> {
        let topic = self.order.get(&number)?;
        Some((topic, self.orphans(topic).iter().find(|orphan| orphan.number == number)?))
    }

    fn orphans(&self, topic: &str) -> &[Orphan] {
        self.orphans.get(topic).map_or(&[], Vec::as_slice)
    }

    pub(super) fn cost(&self) -> usize {
        self.cost
    }

    pub(super) fn keep_last(&self, topic: &str) -> u32 {
        self.orphans(topic).iter().map(|orphan| orphan.values.keep_last).max().unwrap_or(0)
    }

    pub(super) fn has_only_orphans(&self) -> bool {
        let costs =
            Vec::from_iter(self.orphans.values().flatten().map(|orphan| orphan.values.cost()));
        (costs.iter().sum(), costs.len()) == (self.cost, self.order.len())
            && costs.iter().filter(|&&cost| cost == 0).count() == self.empty
            && self.owners.len() == costs.len()
            && self.cost <= self.limit
    }

    fn charge(&mut self, values: &Values) {
        self.cost += values.cost();
        self.empty += usize::from(values.last.is_empty());
    }

    fn uncharge(&mut self, values: &Values) {
        self.cost -= values.cost();
        self.empty -= usize::from(values.last.is_empty());
    }

    /// Drops the values of the oldest orphans until `cost` more bytes fit. Returns whether they
    /// fit.
    fn make_room(&mut self, cost: usize) -> bool {
        while self.cost + cost > self.limit
            && let Some((&number, topic)) = self.order.range(self.first_whole..).next()
        {
            self.first_whole = number + 1;
            let orphans = self.orphans.get_mut(topic).into_iter().flatten();
            for Orphan { values, .. } in
                orphans.filter(|orphan| orphan.number == number && orphan.values.cost() > 0)
            {
                self.cost -= values.cost();
                self.empty += 1;
                values.clear();
            }
            if self.empty > MAX_EMPTY
                && let Some((number, topic)) =
                    self.order.first_key_value().map(|(&a, b)| (a, Arc::clone(b)))
                && let Some((_, &Orphan { publisher, .. })) = self.orphan(number)
            {
                self.drop_orphan(&topic, |orphan| orphan.number == number);
                self.forget(topic, publisher);
            }
        }
        self.cost + cost <= self.limit
    }

    fn forget(&mut self, topic: Arc<str>, publisher: NodeId) {
        let known = self.forgotten.take().map(|(names, _)| names.into_inner());
        let (first, last) = known.unwrap_or_else(|| (Arc::clone(&topic), Arc::clone(&topic)));
        self.forgotten = Some((first.min(Arc::clone(&topic))..=last.max(topic), publisher));
    }

    fn drop_orphan(&mut self, topic: &str, is_meant: impl Fn(&Orphan) -> bool) {
        let Some(orphans) = self.orphans.get_mut(topic) else { return };
        let dropped = Vec::from_iter(orphans.extract_if(.., |orphan| is_meant(orphan)));
        if orphans.is_empty() {
            self.orphans.remove(topic);
        }
        for orphan in dropped {
            self.order.remove(&orphan.number);
            self.owners.remove(&(orphan.publisher, orphan.number));
            self.uncharge(&orphan.values);
        }
    }
}

impl Orphan {
    /// Sends one `Keep` with the next values, starting `from` where the last call stopped. A value
    /// that has been dropped, or is over `largest`, becomes a gap. Returns where the rest starts,
    /// if there is any.
    pub(super) fn send_next(
        &self,
        topic: &str,
        from: Option<u64>,
        largest: usize,
        now: Instant,
        send: impl FnOnce(Message<'_>),
    ) -> Option<u64> {
        let Values { topic: id, keep_last, next, ref last, .. } = self.values;
        let first = next - last.len() as u64;
        let sequence = from.map_or(next.saturating_sub(keep_last.into()), |from| from.max(first));
        let mut body = Vec::new();
        let mut count = 0;
        let held = sequence.checked_sub(first).map_or(last.len(), |skipped| skipped as usize);
        for (time, value) in last.range(held..) {
            let room = if count == 0 { largest.max(Keep::ENOUGH) } else { Keep::ENOUGH };
            if body.len() + value.len() > room {
                break;
            }
            Keep::put_value(&mut body, *time, value);
            count += 1;
        }
        let publisher = self.publisher;
        let age = self.values.age(now);
        let start = (id, sequence);
        send(Message::Keep(Keep { publisher, age, keep_last, topic, start, values: &body }));
        match count {
            0 => (sequence < next).then_some(sequence + 1),
            _ => Some(sequence + count).filter(|&end| end < next),
        }
    }
}

#[cfg(test)]
mod tests {
    use fanwire_node_proto::make::node_id;

    use super::*;

    fn keep<'a>(topic: &'a str, values: &'a [u8]) -> Keep<'a> {
        let publisher = node_id(1);
        let age = Duration::ZERO;
        let start = (TopicKey(1), 0);
        Keep { publisher, age, keep_last: u32::MAX, topic, start, values }
    }

    #[test]
    fn values_that_have_gone_leave_no_room_behind() {
        let mut store = LastValueStore::new(1 << 20);
        let mut own = PublisherValues::default();
        for count in [200_000, 1] {
            store.keep(&mut own, node_id(1), keep("a", &vec![0; 12 * count]), Instant::now());
            assert!(own.topics["a"].last.capacity() * size_of::<(u64, Box<[u8]>)>() <= store.cost);
        }
    }

    #[test]
    fn topics_that_leave_no_trace_are_known_by_the_range_of_their_names() {
        let mut store = LastValueStore::new(0);
        let mut own = PublisherValues::default();
        for number in 100_000..100_010 + MAX_EMPTY {
            store.keep(
                &mut own,
                node_id(1),
                keep(&format!("px/{number}"), &[0; 12]),
                Instant::now(),
            );
        }
        assert_eq!(own.topics.len(), MAX_EMPTY);
        let filters = [
            TopicFilter::prefix("px/"),
            "px/165540".into(),
            "px/100000".into(),
            TopicFilter::prefix("q"),
        ];
        assert_eq!(
            filters.map(|filter| store.forgotten_for(&filter).is_some()),
            [true, true, false, false]
        );
    }
}
