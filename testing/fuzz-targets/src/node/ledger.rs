//! All that the programs have published. A topic's messages are numbered through all its registrations.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Instant;

use fanwire_node_proto::NodeId;
use fanwire_node_proto::delivery::TopicMessage;
use fanwire_node_proto::protocol::BATCH;

pub(super) const LARGEST_VALUE: usize = 2 * BATCH;
/// The programs publish about this many bytes in all, which bounds their honest use of memory.
const BUDGET: usize = 3 << 20;
const MESSAGE_COST: usize = 256;
/// So many values in a row start with different bytes.
const VARIANTS: usize = 4099;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let byte = |at: u64| ((at * at).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56) as u8;
    (0..(LARGEST_VALUE + VARIANTS) as u64).map(byte).collect()
});

#[derive(Default)]
pub(super) struct Ledger {
    topics: BTreeMap<NodeId, BTreeMap<String, Topic>>,
    /// The number of messages on all topics.
    pub(super) total: usize,
    spent: usize,
}

#[derive(Default)]
struct Topic {
    /// The number of each registration's first message.
    starts: BTreeMap<u64, usize>,
    /// Each message's place among those of all topics, and its value unless it was skipped.
    messages: Vec<(usize, Option<&'static [u8]>)>,
    /// When the last message was published.
    published: Option<Instant>,
}

impl Ledger {
    /// The value to publish next, unless the budget is spent.
    pub(super) fn value(&self, len: usize) -> Option<&'static [u8]> {
        (self.spent < BUDGET).then(|| &NOISE[self.total % VARIANTS..][..len])
    }

    pub(super) fn on_register(&mut self, publisher: NodeId, topic: &str, registration: u64) {
        let topic = self.topics.entry(publisher).or_default().entry(topic.into()).or_default();
        assert!(topic.starts.keys().all(|&earlier| earlier < registration));
        topic.starts.insert(registration, topic.messages.len());
    }

    pub(super) fn on_publish(
        &mut self,
        publisher: NodeId,
        topic: &str,
        value: Option<&'static [u8]>,
        now: Instant,
    ) {
        let topic = self.topics.get_mut(&publisher).and_then(|topics| topics.get_mut(topic));
        let topic = topic.expect("it is registered");
        topic.messages.push((self.total, value));
        topic.published = Some(now);
        self.total += 1;
        self.spent += MESSAGE_COST + value.map_or(0, <[u8]>::len);
    }

    /// The number of a message, which must be one that was published.
    pub(super) fn number(&self, message: &TopicMessage) -> usize {
        let publisher = message.publisher();
        let name = message.topic();
        let registration = message.registration();
        let sequence = message.sequence();
        let find = || {
            let topic = self.topics.get(&publisher)?.get(name)?;
            let number = topic.starts.get(&registration)? + sequence as usize;
            let next = topic.starts.range(registration + 1..).next();
            let is_within = next.is_none_or(|(_, &start)| number < start);
            (is_within && topic.messages.get(number)?.1? == message.value()).then_some(number)
        };
        find().unwrap_or_else(|| {
            panic!("{publisher} never sent this {name} {registration}:{sequence}")
        })
    }

    /// The number of the first message of the registration that this message belongs to.
    pub(super) fn registration_start(
        &self,
        publisher: NodeId,
        topic: &str,
        number: usize,
    ) -> usize {
        let mut starts = self.topics[&publisher][topic].starts.values().copied();
        starts.rfind(|&start| start <= number).unwrap_or(0)
    }

    /// The number after that of the last message of the registration that has the message with this `number`.
    pub(super) fn registration_end(&self, publisher: NodeId, topic: &str, number: usize) -> usize {
        let mut starts = self.topics[&publisher][topic].starts.values().copied();
        starts.find(|&start| start > number).unwrap_or_else(|| self.length(publisher, topic))
    }

    /// Each topic that has ever been registered, with its publisher.
    pub(super) fn topics(&self) -> impl Iterator<Item = (NodeId, &str)> {
        let all = self.topics.iter();
        all.flat_map(|(&publisher, topics)| topics.keys().map(move |topic| (publisher, &**topic)))
    }

    /// When a topic's last message was published.
    pub(super) fn published(&self, publisher: NodeId, topic: &str) -> Option<Instant> {
        self.topics[&publisher][topic].published
    }

    /// How many messages a topic has within its publisher's first so many `registrations`.
    pub(super) fn length_within(
        &self,
        publisher: NodeId,
        topic: &str,
        registrations: u64,
    ) -> usize {
        let Topic { starts, messages, .. } = &self.topics[&publisher][topic];
        starts.range(registrations..).next().map_or(messages.len(), |(_, &start)| start)
    }

    /// How many messages a topic has.
    pub(super) fn length(&self, publisher: NodeId, topic: &str) -> usize {
        self.messages(publisher, topic).len()
    }

    /// How many of a topic's messages are among the first `total` of all topics.
    pub(super) fn length_at(&self, publisher: NodeId, topic: &str, total: usize) -> usize {
        self.messages(publisher, topic).partition_point(|&(place, _)| place < total)
    }

    fn messages(&self, publisher: NodeId, topic: &str) -> &[(usize, Option<&'static [u8]>)] {
        let topic = self.topics.get(&publisher).and_then(|topics| topics.get(topic));
        topic.map_or(&[], |topic| &topic.messages)
    }
}
