//! What has been published, and readers that check each delivery against it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use fanwire_node_proto::delivery::{Delivery, Reader, TopicGap, TopicMessage};
use fanwire_node_proto::discovery::Record;
use fanwire_node_proto::topic::MAX_ENDED;
use fanwire_node_proto::{NodeId, TopicFilter};

/// A publisher and a topic's name.
pub(super) type Key = (NodeId, String);
/// The values of each topic, over all of its registrations.
pub(super) type Published = BTreeMap<Key, Vec<Fact>>;

/// What is true of one message.
#[derive(Debug, Clone, Copy)]
pub(super) struct Fact {
    pub(super) len: usize,
    pub(super) registration: u64,
    pub(super) sequence: u64,
    pub(super) at: Instant,
    pub(super) time: std::time::SystemTime,
}

/// Makes a value that encodes its index among those of its topic. It has at least 8 bytes.
pub(super) fn value((publisher, topic): &Key, index: usize, len: usize) -> Vec<u8> {
    let mut value =
        vec![
            topic.bytes().fold((u64::from(*publisher) ^ index as u64) as u8, u8::wrapping_add);
            len
        ];
    // Pieces that change places must not go unnoticed.
    for place in (0..len).step_by(1000) {
        value[place] = (place / 1000) as u8;
    }
    value[..8].copy_from_slice(&(index as u64).to_be_bytes());
    value
}

pub(super) struct Checker {
    pub(super) filter: TopicFilter,
    /// Without one, the test hands it each delivery.
    reader: Option<Reader>,
    /// How many messages each topic had when the subscription was made.
    before: BTreeMap<Key, usize>,
    pub(super) tallies: BTreeMap<Key, Tally>,
    /// For each publisher, the messages in coarse gaps, and whether one of those was open.
    pub(super) coarse: BTreeMap<NodeId, (usize, bool)>,
    /// The nodes that have been seen with a topic of this subscription.
    known: BTreeSet<NodeId>,
    /// When the last message of each topic was published.
    pub(super) last: BTreeMap<String, Instant>,
}

#[derive(Debug, Default, Clone)]
pub(super) struct Tally {
    /// The index of its first message, delivered or lost, once that is known.
    pub(super) start: Option<usize>,
    pub(super) delivered: usize,
    pub(super) lost: usize,
    /// The messages that only an open or a coarse gap has covered.
    pub(super) uncounted: usize,
    pub(super) open_gaps: usize,
    /// An open gap has come since the last message.
    is_open: bool,
    /// The index after that of the last message, and its registration if it was a kept one.
    after: Option<(usize, Option<u64>)>,
    pub(super) kept: usize,
    /// The longest time from publishing to delivery.
    pub(super) slowest: Duration,
}

/// Whether a publisher has had more topics than it remembers.
fn may_forget(publisher: NodeId, published: &Published) -> bool {
    let topics = published.range((publisher, String::new())..).take_while(|it| it.0.0 == publisher);
    topics.flat_map(|(_, facts)| facts.last()).any(|fact| fact.registration > MAX_ENDED as u64)
}

impl Checker {
    pub(super) fn new(filter: TopicFilter, reader: Reader, published: &Published) -> Self {
        Self { reader: Some(reader), ..Self::without_reader(filter, published) }
    }

    pub(super) fn without_reader(filter: TopicFilter, published: &Published) -> Self {
        let wanted = published.iter().filter(|((_, topic), _)| filter.matches(topic));
        let before = wanted.map(|(key, facts)| (key.clone(), facts.len())).collect();
        Self {
            filter,
            reader: None,
            before,
            tallies: Default::default(),
            coarse: Default::default(),
            known: Default::default(),
            last: Default::default(),
        }
    }

    /// Notes that the node has heard what a member publishes.
    pub(super) fn learn(&mut self, member: NodeId, record: &Record) {
        self.known.extend(record.topics().any(|it| self.filter.matches(it)).then_some(member));
    }

    /// The tallies of some topics, together.
    pub(super) fn sum(&self, counts: impl Fn(&Key) -> bool) -> Tally {
        let tallies = self.tallies.iter().filter(|(key, _)| counts(key));
        tallies.map(|(_, tally)| tally).fold(Tally::default(), Tally::plus)
    }

    pub(super) fn read(&mut self, most: usize, published: &Published, now: Instant) {
        for _ in 0..most {
            let Some(delivery) = self.reader.as_mut().and_then(|reader| reader.try_next(now))
            else {
                return;
            };
            self.check(&delivery, published, now);
        }
    }

    pub(super) fn check(&mut self, delivery: &Delivery, published: &Published, now: Instant) {
        match delivery {
            Delivery::Message(message) => self.on_message(message, published, now),
            Delivery::Gap(gap) => self.on_gap(gap),
        }
    }

    /// Describes a topic of which some message since the subscription is neither delivered nor
    /// inside a gap. Only a publisher that has stopped, and was never heard of, owes nothing.
    pub(super) fn unaccounted(
        &self,
        published: &Published,
        is_running: impl Fn(NodeId) -> bool,
    ) -> Option<String> {
        let wanted = published.iter().filter(|((_, topic), _)| self.filter.matches(topic));
        let mut missing = BTreeMap::<NodeId, usize>::new();
        let forgetful =
            BTreeSet::from_iter(self.coarse.keys().filter(|&&it| may_forget(it, published)));
        for (key, facts) in wanted {
            let tally = self.tallies.get(key).cloned().unwrap_or_default();
            let before = self.before(key);
            let end = tally.start.unwrap_or(before) + tally.covered();
            assert!(tally.start.is_none() || end <= facts.len(), "{key:?} has too much: {tally:?}");
            assert!(tally.covered() <= facts.len(), "{key:?} has too much: {tally:?}");
            let is_running = is_running(key.0);
            // A broker may have kept an older value of a dead publisher than its last.
            let lacking = facts.get(end.max(if is_running { 0 } else { before })..).unwrap_or(&[]);
            let Some(first) = lacking.first() else { continue };
            let (count, is_open) = self.coarse.get(&key.0).copied().unwrap_or_default();
            // Whatever a running publisher still has must be delivered, even after an open gap.
            let has_not_begun = first.sequence == 0 || tally.delivered == 0;
            let is_gone =
                tally.is_open || (is_open && has_not_begun) || !self.known.contains(&key.0);
            let is_excused = (!is_running && is_gone) || (is_open && forgetful.contains(&key.0));
            let missing = missing.entry(key.0).or_default();
            *missing += if is_excused { 0 } else { lacking.len() };
            if *missing > count {
                return Some(format!("{key:?} had {before} and has {}: {tally:?}", facts.len()));
            }
        }
        None
    }

    fn before(&self, key: &Key) -> usize {
        self.before.get(key).copied().unwrap_or(0)
    }

    fn on_gap(&mut self, gap: &TopicGap) {
        assert!(gap.lost() > 0 || gap.is_open());
        if gap.is_coarse() {
            let (count, is_open) = self.coarse.entry(gap.publisher()).or_default();
            *count += gap.lost() as usize;
            *is_open = *is_open || gap.is_open();
            return;
        }
        assert!(self.filter.matches(gap.topic()));
        let tally = self.tallies.entry((gap.publisher(), gap.topic().into())).or_default();
        tally.lost += gap.lost() as usize;
        tally.open_gaps += usize::from(gap.is_open());
        tally.is_open |= gap.is_open();
    }

    fn on_message(&mut self, message: &TopicMessage, published: &Published, now: Instant) {
        let key = (message.publisher(), message.topic().into());
        let index = u64::from_be_bytes(*message.value().first_chunk().unwrap()) as usize;
        let fact = published[&key][index];
        let before = self.before(&key);
        assert!(self.filter.matches(&key.1) && message.value() == value(&key, index, fact.len));
        let name = (message.registration(), message.sequence(), message.time());
        assert_eq!(name, (fact.registration, fact.sequence, fact.time));
        self.known.insert(key.0);
        self.last.insert(key.1.clone(), fact.at);
        let may_jump = self.coarse.get(&key.0).is_some_and(|&(count, _)| count > 0);
        let tally = self.tallies.entry(key.clone()).or_default();
        let implied = index.checked_sub(tally.covered());
        let mut start = tally.start.or(implied.map(|start| start.min(before)));
        // A subscription may get messages that were on their way for another one, and is not owed
        // the rest of those. So its start moves on if what is missing fits between the last message
        // and the subscription.
        if let Some(((known, implied), (after, kept))) = start.zip(implied).zip(tally.after)
            && kept != Some(fact.registration)
            && implied > known
            && after + (implied - known) <= before
        {
            start = Some(implied);
        }
        tally.after = Some((index + 1, message.is_kept().then_some(fact.registration)));
        let jump = start.and_then(|start| index.checked_sub(start + tally.covered()));
        let is_next = jump.is_some_and(|jump| jump == 0 || tally.is_open || may_jump);
        assert!(is_next, "message {index} of {key:?}, which had {before}, came after {tally:?}");
        tally.start = start;
        tally.is_open = false;
        tally.delivered += 1;
        tally.uncounted += jump.unwrap_or(0);
        tally.kept += usize::from(message.is_kept());
        tally.slowest = tally.slowest.max(now - fact.at);
    }
}

impl Tally {
    pub(super) fn plus(self, other: &Self) -> Self {
        Self {
            delivered: self.delivered + other.delivered,
            lost: self.lost + other.lost,
            uncounted: self.uncounted + other.uncounted,
            open_gaps: self.open_gaps + other.open_gaps,
            kept: self.kept + other.kept,
            slowest: self.slowest.max(other.slowest),
            ..self
        }
    }

    fn covered(&self) -> usize {
        self.delivered + self.lost + self.uncounted
    }
}
