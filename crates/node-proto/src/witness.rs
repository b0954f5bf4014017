//! What a node or a broker remembers of the publishers that have offered new topics.
//!
//! A publisher can come and go while a subscriber is frozen or cut off, or a recorder is down. Only somebody who ran meanwhile can tell, and that is a
//! **witness**. Every member of a mesh is one, since it sees all records, and so is every broker.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::BufMut;

use crate::discovery::Record;
use crate::encoding::{Fields, Put};
use crate::protocol::relay::Message;
use crate::topic::{is_reserved, spanning};
use crate::{NodeId, TopicFilter};

/// A witness remembers this many arrivals.
const MAX_ARRIVALS: usize = 2048;
/// A publisher with more topics than this has one arrival for all of them.
const MAX_NAMED: usize = 8;

/// The topics that have most recently been offered. Each has a tag, by which a broker tells clusters apart.
#[derive(Debug)]
pub struct Witness<T> {
    /// No topic that has been offered after this time has been missed or forgotten.
    since: Instant,
    /// They are in the order of their `last` times.
    entries: VecDeque<Entry<T>>,
}

#[derive(Debug)]
struct Entry<T> {
    publisher: NodeId,
    first: Instant,
    last: Instant,
    topics: TopicFilter,
    tag: T,
}

/// A witness's answer.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Testimony {
    /// The time that was asked about.
    pub span: Duration,
    /// The witness knows of every arrival in this much of the past.
    pub watched: Duration,
    /// The arrivals in the `span`.
    pub arrivals: Vec<Arrival>,
}

/// A topic that a publisher has begun to offer, or several such topics.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Arrival {
    /// The publisher.
    pub publisher: NodeId,
    /// How long ago it offered the first of the topics.
    pub first: Duration,
    /// How long ago it offered the last of them.
    pub last: Duration,
    /// The topic, or a prefix that all of them have.
    pub topics: TopicFilter,
}

impl<T: Clone> Witness<T> {
    /// Makes a witness that starts to watch now.
    pub fn new(now: Instant) -> Self {
        Self { since: now, entries: VecDeque::new() }
    }

    /// Notes the topics that a publisher's `new` record has, and its `old` one has not.
    pub fn on_record(
        &mut self,
        publisher: NodeId,
        old: &Record,
        new: &Record,
        tag: T,
        now: Instant,
    ) {
        if new.registrations == old.registrations {
            return;
        }
        let added = new.topics_gone_from(old).filter(|topic| !is_reserved(topic));
        let mut added = Vec::from_iter(added.map(TopicFilter::from));
        let is_own = |entry: &&Entry<T>| entry.publisher == publisher;
        let earlier = Vec::from_iter(self.entries.iter().filter(is_own));
        let is_crowded = earlier.len() + added.len() > MAX_NAMED
            || earlier.iter().any(|entry| entry.topics.is_prefix());
        let mut first = now;
        if is_crowded && !added.is_empty() {
            first = earlier.iter().map(|entry| entry.first).fold(now, Instant::min);
            added.extend(earlier.iter().map(|entry| entry.topics.clone()));
            added = Vec::from_iter(added.into_iter().reduce(|all, it| spanning(&all, &it)));
            self.entries.retain(|entry| entry.publisher != publisher);
        }
        for topics in added {
            if self.entries.len() == MAX_ARRIVALS
                && let Some(oldest) = self.entries.pop_front()
            {
                self.since = self.since.max(oldest.last);
            }
            self.entries.push_back(Entry { publisher, first, last: now, topics, tag: tag.clone() });
        }
    }

    /// Notes that the witness has not been running until now.
    pub(crate) fn on_stall(&mut self, now: Instant) {
        self.since = now;
    }

    /// Tells of the chosen publishers that have offered a new topic within the last `span`.
    pub fn testify(
        &self,
        span: Duration,
        is_chosen: impl Fn(NodeId, &T) -> bool,
        now: Instant,
    ) -> Testimony {
        let recent = self.entries.iter().rev().take_while(|entry| now - entry.last <= span);
        let arrivals = recent.filter(|it| is_chosen(it.publisher, &it.tag)).map(|it| Arrival {
            publisher: it.publisher,
            first: now - it.first,
            last: now - it.last,
            topics: it.topics.clone(),
        });
        Testimony { span, watched: now - self.since, arrivals: arrivals.collect() }
    }
}

impl Testimony {
    /// Returns the message with which a member of the mesh is asked about the last `span`.
    pub fn question(span: Duration) -> Vec<u8> {
        Message::Question { span, away: span }.body()
    }

    /// Returns the witness and its testimony, if a message is an answer to that question.
    pub fn from_answer(message: &[u8]) -> Option<(NodeId, Self)> {
        let Ok(Message::Testimony { witness, testimony }) = Message::parse(message) else {
            return None;
        };
        Some((witness, Self::parse(testimony)?))
    }

    /// Encodes the testimony for a [`Message::Testimony`].
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_u64(self.span.as_micros() as u64);
        out.put_varint(self.watched.as_micros() as u64);
        out.put_list(&self.arrivals, |out, arrival| {
            out.put_node(arrival.publisher);
            out.put_varint(arrival.first.as_micros() as u64);
            out.put_varint(arrival.last.as_micros() as u64);
            arrival.topics.put(out);
        });
        out
    }

    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let age = |fields: &mut Fields<'_>| fields.varint().map(Duration::from_micros);
        let fields = &mut Fields(bytes);
        let (span, watched) = (Duration::from_micros(fields.u64()?), age(fields)?);
        let count = fields.u32().filter(|&count| count as usize <= MAX_ARRIVALS + 1)?;
        let arrivals = (0..count).map(|_| {
            let (publisher, first, last) = (fields.node()?, age(fields)?, age(fields)?);
            let topics = TopicFilter::parse(fields).filter(|topics| topics.check().is_ok())?;
            Some(Arrival { publisher, first, last, topics })
        });
        Some(Self { span, watched, arrivals: arrivals.collect::<Option<_>>()? })
    }
}

impl Arrival {
    /// Stands for the plain publishers at a broker, of which the last was connected so long ago. Their topics are not known.
    pub fn of_plain_publishers(last: Duration) -> Self {
        let first = last.max(Duration::from_secs(3600));
        Self { publisher: NodeId::UNKNOWN, first, last, topics: TopicFilter::prefix("") }
    }

    /// Whether it stands for plain publishers.
    pub fn is_plain(&self) -> bool {
        self.publisher == NodeId::UNKNOWN
    }

    /// Whether one of its topics may match a filter.
    pub fn concerns(&self, filter: &TopicFilter) -> bool {
        self.topics.overlaps(filter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topic::RESERVED;

    const SECOND: Duration = Duration::from_secs(1);

    fn record(topics: &[&str]) -> Record {
        let ended = topics.iter().map(|&topic| topic.into()).collect();
        Record { ended, registrations: topics.len() as u64, ..Record::default() }
    }

    #[test]
    fn a_few_topics_are_named_and_many_are_one_prefix() {
        let start = Instant::now();
        let (mut witness, reserved) = (Witness::new(start), format!("{RESERVED}fetch/a"));
        let few = record(&["px.é", &reserved]);
        let many = record(&[
            "px.à", "px.á", "px.â", "px.ã", "px.ä", "px.å", "px.æ", "px.è", "px.é", &reserved,
        ]);
        witness.on_record(NodeId(1), &record(&[]), &few, (), start + SECOND);
        witness.on_record(NodeId(2), &record(&[]), &few, (), start + SECOND);
        witness.on_record(NodeId(1), &few, &many, (), start + 2 * SECOND);

        let testify = |span| witness.testify(span, |_, ()| true, start + 5 * SECOND);
        let arrival =
            |publisher, last, topics| Arrival { publisher, first: 4 * SECOND, last, topics };
        let arrivals = vec![
            arrival(NodeId(1), 3 * SECOND, TopicFilter::prefix("px.")),
            arrival(NodeId(2), 4 * SECOND, "px.é".into()),
        ];
        assert!(arrivals[0].concerns(&"px.a".into()) && !arrivals[1].concerns(&"px.a".into()));
        let expected = Testimony { span: 9 * SECOND, watched: 5 * SECOND, arrivals };
        assert_eq!(Testimony::parse(&testify(9 * SECOND).encode()), Some(expected));
        assert_eq!(testify(2 * SECOND).arrivals, []);
    }

    #[test]
    fn a_witness_that_has_forgotten_a_publisher_has_watched_only_since_then() {
        let start = Instant::now();
        let mut witness = Witness::new(start);
        for number in 1..=3000 {
            let (publisher, now) = (NodeId(number.into()), start + number * SECOND);
            witness.on_record(publisher, &record(&[]), &record(&["a"]), (), now);
        }
        let testimony = witness.testify(Duration::MAX, |_, ()| true, start + 3000 * SECOND);
        assert_eq!(testimony.watched, MAX_ARRIVALS as u32 * SECOND);
        assert_eq!(Testimony::parse(&testimony.encode()).unwrap().arrivals.len(), MAX_ARRIVALS);
    }
}
