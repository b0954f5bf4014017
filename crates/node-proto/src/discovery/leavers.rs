//! What a node or a broker remembers of the publishers that have gone.
//!
//! A publisher that starts and ends while a subscriber is away cannot tell the subscriber what it has missed. So the subscriber
//! asks a [witness](crate::witness) for the **leavers** of that time.

use std::cell::LazyCell;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Record;
use super::digest::node_digest;
use crate::encoding::{Fields, Put};
use crate::protocol::farewell::Farewell;
use crate::topic::{FilterMap, MAX_SUMMARY, TopicSummary, is_reserved};
use crate::{NodeId, TopicFilter};

/// A witness remembers this many leavers.
pub(crate) const MAX_LEAVERS: usize = 1024;

/// A publisher that has closed, or has been given up.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Leaver {
    /// The publisher. It is 0 for those that the witness has had no room to remember.
    pub publisher: NodeId,
    /// How many topics it has ever registered.
    pub registrations: u64,
    /// It has published nothing for this long.
    pub quiet: Duration,
    /// A few topics and prefixes, which together match all of its topics.
    pub topics: Vec<TopicFilter>,
}

/// The latest leavers. Each has a tag, by which a broker tells clusters apart.
#[derive(Debug)]
pub struct Leavers<T> {
    /// Each has the time of its leaving, from which its `quiet` is counted back.
    entries: VecDeque<(Instant, Leaver, T)>,
    /// The number of leavers that have been forgotten, and when the last of them left.
    forgotten: Option<(u64, Instant)>,
    digest: u32,
}

/// Stands for all leavers that a witness has ever had.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Total {
    /// How many they are, which is the number of the latest.
    pub(crate) count: u64,
    /// The sum of a hash of each. The same leavers add the same amount at every witness.
    pub(crate) digest: u32,
}

impl<T> Default for Leavers<T> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), forgotten: None, digest: 0 }
    }
}

impl<T> Leavers<T> {
    /// Notes that a node has gone, unless it has never published. It may have said a `farewell`, and has been `silent` for a time.
    pub fn add(
        &mut self,
        (publisher, record): (NodeId, &Record),
        farewell: Option<Farewell>,
        silent: Duration,
        tag: T,
        now: Instant,
    ) {
        let quiet = match farewell.filter(|farewell| !farewell.has_failed) {
            Some(Farewell { last: 0, .. }) => return,
            Some(Farewell { clock, last, .. }) => {
                Duration::from_nanos(clock.saturating_sub(last)).max(silent)
            }
            None => silent,
        };
        let mut topics = TopicSummary::of(&record.former);
        record.topics().filter(|topic| !is_reserved(topic)).for_each(|topic| topics.add(topic));
        if topics.0.is_empty() {
            return;
        }
        if self.entries.len() == MAX_LEAVERS
            && let Some((left, ..)) = self.entries.pop_front()
        {
            self.forgotten = Some((self.forgotten_count() + 1, left));
        }
        let registrations = record.registrations;
        self.digest = self.digest.wrapping_add(node_digest(publisher, registrations as u32));
        let leaver = Leaver { publisher, registrations, quiet, topics: topics.0 };
        self.entries.push_back((now, leaver, tag));
    }

    pub(crate) fn total(&self) -> Total {
        Total { count: self.forgotten_count() + self.entries.len() as u64, digest: self.digest }
    }

    /// Returns when the first of the latest `count` leavers left, if so many are remembered.
    pub(crate) fn time_of_latest(&self, count: usize) -> Option<Instant> {
        Some(self.entries.get(self.entries.len().checked_sub(count)?)?.0)
    }

    /// Returns the chosen leavers of the last `span` that may have had a topic for the `asker`. Each comes with its
    /// number. Those rise, and begin `after` the given one.
    pub fn of_last<'a>(
        &'a self,
        span: Duration,
        after: u64,
        asker: &'a Record,
        is_chosen: impl Fn(NodeId, &T) -> bool + 'a,
        now: Instant,
    ) -> impl Iterator<Item = (u64, Leaver)> + 'a {
        let forgotten =
            self.forgotten.filter(|&(number, left)| number > after && now - left <= span);
        let forgotten = forgotten.map(move |(number, left)| {
            let (publisher, topics) = (NodeId::UNKNOWN, vec![TopicFilter::prefix("")]);
            (number, Leaver { publisher, registrations: number, quiet: now - left, topics })
        });
        let wanted = LazyCell::new(|| {
            FilterMap::from_iter(asker.filters().map(|filter| (filter.clone(), ())))
        });
        let numbered = self.entries.iter().zip(self.forgotten_count() + 1..);
        let told = numbered.filter(move |((left, leaver, tag), number)| {
            *number > after
                && now - *left <= span
                && is_chosen(leaver.publisher, tag)
                && leaver.topics.iter().any(|topics| wanted.overlapping(topics).next().is_some())
        });
        forgotten.into_iter().chain(told.map(move |((left, leaver, _), number)| {
            (number, Leaver { quiet: leaver.quiet + (now - *left), ..leaver.clone() })
        }))
    }

    fn forgotten_count(&self) -> u64 {
        self.forgotten.map_or(0, |(count, _)| count)
    }
}

impl Leaver {
    /// Encodes a list of leavers.
    pub fn encode_all(leavers: &[Self]) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_list(leavers, |out, leaver| {
            out.put_node(leaver.publisher);
            out.put_varint(leaver.registrations);
            out.put_varint(leaver.quiet.as_micros() as u64);
            out.put_list(&leaver.topics, |out, topics| topics.put(out));
        });
        out
    }

    pub(crate) fn parse_all(bytes: &[u8]) -> Option<Vec<Self>> {
        let parse = |fields: &mut Fields<'_>| {
            let (publisher, registrations) = (fields.node()?, fields.varint()?);
            let quiet = Duration::from_micros(fields.varint()?);
            let topics =
                fields.list(|it| TopicFilter::parse(it).filter(|it| it.check().is_ok()))?;
            (topics.len() <= MAX_SUMMARY).then_some(Self {
                publisher,
                registrations,
                quiet,
                topics,
            })
        };
        Fields(bytes).list(parse).filter(|leavers| leavers.len() <= MAX_LEAVERS + 1)
    }

    /// Returns a bound on the size of the encoded leaver.
    pub(crate) fn size(&self) -> usize {
        32 + self.topics.iter().map(|topics| 2 + topics.as_str().len()).sum::<usize>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn add(leavers: &mut Leavers<()>, node: u64, topic: &str, last: Option<u64>, now: Instant) {
        let record = Record { ended: vec![topic.into()], registrations: 1, ..Record::default() };
        let farewell = last.map(|last| Farewell { clock: 3000, last, ..Farewell::default() });
        let silent = if farewell.is_some() { Duration::ZERO } else { SECOND };
        leavers.add((NodeId(node), &record), farewell, silent, (), now);
    }

    fn told(leavers: &Leavers<()>, span: Duration, now: Instant) -> Vec<(u64, u64, u128)> {
        let asker = Record { subscribed: vec!["a".into()], ..Record::default() };
        let told = leavers.of_last(span, 0, &asker, |_, ()| true, now);
        told.map(|(number, it)| (number, it.publisher.0, it.quiet.as_micros())).collect()
    }

    #[test]
    fn only_recent_leavers_that_may_have_published_a_wanted_topic_are_told() {
        let (mut leavers, start) = (Leavers::default(), Instant::now());
        add(&mut leavers, 1, "a", None, start);
        let later = start + 5 * SECOND;
        add(&mut leavers, 2, "b", None, later);
        add(&mut leavers, 3, "a", Some(0), later);
        add(&mut leavers, 4, "a", Some(1000), later);
        add(&mut leavers, 5, "a", None, later);
        assert_eq!(told(&leavers, SECOND, later + SECOND), [(3, 4, 1_000_002), (4, 5, 2_000_000)]);
    }

    #[test]
    fn forgotten_leavers_are_told_as_one_with_any_topic() {
        let (mut leavers, start) = (Leavers::default(), Instant::now());
        (0..MAX_LEAVERS + 2).for_each(|_| add(&mut leavers, 1, "b", None, start));
        assert_eq!(told(&leavers, SECOND, start + SECOND), [(2, 0, 1_000_000)]);
        assert_eq!(told(&leavers, SECOND, start + 2 * SECOND), []);
    }
}
