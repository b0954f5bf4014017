//! What a node or a broker remembers of the publishers that have offered new topics.
//!
//! A publisher can come and go while a recorder is down. Only somebody who ran meanwhile can tell, and that is a
//! **witness**. Every member of a mesh is one, since it sees all records, and so is every broker.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::BufMut;
use compact_str::CompactString;

use crate::discovery::Record;
use crate::encoding::{Fields, Put};
use crate::protocol::relay::Message;
use crate::topic::is_reserved;
use crate::{NodeId, TopicFilter};

/// A witness remembers this many publishers.
const MAX_ARRIVALS: usize = 1024;
/// A stem is cut to this many bytes, so that it needs no allocation.
const MAX_STEM: usize = 24;

/// The publishers that have most recently offered new topics. Each has a tag, by which a broker tells clusters apart.
#[derive(Debug)]
pub struct Witness<T> {
    /// No publisher that has offered a topic after this time has been forgotten.
    since: Instant,
    /// They are in the order of their `last` times.
    entries: VecDeque<Entry<T>>,
}

#[derive(Debug)]
struct Entry<T> {
    publisher: NodeId,
    first: Instant,
    last: Instant,
    stem: CompactString,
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

/// A publisher that has offered new topics.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Arrival {
    /// The publisher.
    pub publisher: NodeId,
    /// How long ago it offered its first topic.
    pub first: Duration,
    /// How long ago it last offered a new one.
    pub last: Duration,
    /// All of those topics start with this text.
    pub stem: CompactString,
}

impl<T> Witness<T> {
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
        let topics = new.topics_gone_from(old).filter(|topic| !is_reserved(topic));
        let Some(stem) = topics.reduce(common_start) else { return };
        let stem = &stem[..stem.floor_char_boundary(MAX_STEM)];
        let index = self.entries.iter().rposition(|entry| entry.publisher == publisher);
        let (first, stem) = match index.and_then(|index| self.entries.remove(index)) {
            Some(earlier) => (earlier.first, common_start(stem, &earlier.stem).into()),
            None => (now, stem.into()),
        };
        if self.entries.len() == MAX_ARRIVALS
            && let Some(oldest) = self.entries.pop_front()
        {
            self.since = oldest.last;
        }
        self.entries.push_back(Entry { publisher, first, last: now, stem, tag });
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
            stem: it.stem.clone(),
        });
        Testimony { span, watched: now - self.since, arrivals: arrivals.collect() }
    }
}

impl Testimony {
    /// Returns the message with which a member of the mesh is asked about the last `span`.
    pub fn question(span: Duration) -> Vec<u8> {
        Message::Question { span }.body()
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
            out.put_text(&arrival.stem);
        });
        out
    }

    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let age = |fields: &mut Fields<'_>| fields.varint().map(Duration::from_micros);
        let fields = &mut Fields(bytes);
        let (span, watched) = (Duration::from_micros(fields.u64()?), age(fields)?);
        let count = fields.u32().filter(|&count| count as usize <= MAX_ARRIVALS)?;
        let arrivals = (0..count).map(|_| {
            let (publisher, first, last) = (fields.node()?, age(fields)?, age(fields)?);
            Some(Arrival { publisher, first, last, stem: fields.text()?.into() })
        });
        Some(Self { span, watched, arrivals: arrivals.collect::<Option<_>>()? })
    }
}

impl Arrival {
    /// Whether one of the publisher's topics may match a filter.
    pub fn concerns(&self, filter: &TopicFilter) -> bool {
        TopicFilter::prefix(self.stem.as_str()).overlaps(filter)
    }
}

fn common_start<'a>(one: &'a str, other: &str) -> &'a str {
    let len = one.bytes().zip(other.bytes()).take_while(|(a, b)| a == b).count();
    &one[..one.floor_char_boundary(len)]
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
    fn a_publisher_is_listed_once_with_the_stem_of_its_ordinary_topics() {
        let start = Instant::now();
        let (mut witness, reserved) = (Witness::new(start), format!("{RESERVED}fetch/a"));
        let (one, both) = (record(&["px.é", &reserved]), record(&["px.è", "px.é", &reserved]));
        witness.on_record(NodeId(1), &record(&[]), &one, (), start + SECOND);
        witness.on_record(NodeId(2), &record(&[]), &record(&[&reserved]), (), start + SECOND);
        witness.on_record(NodeId(1), &one, &both, (), start + 2 * SECOND);

        let testify = |span| witness.testify(span, |_, ()| true, start + 5 * SECOND);
        let (first, last) = (4 * SECOND, 3 * SECOND);
        let arrival = Arrival { publisher: NodeId(1), first, last, stem: "px.".into() };
        assert!(arrival.concerns(&"px.a".into()) && !arrival.concerns(&TopicFilter::prefix("py")));
        let expected = Testimony { span: 9 * SECOND, watched: 5 * SECOND, arrivals: vec![arrival] };
        assert_eq!(Testimony::parse(&testify(9 * SECOND).encode()), Some(expected));
        assert_eq!(testify(2 * SECOND).arrivals, []);
    }

    #[test]
    fn a_witness_that_has_forgotten_a_publisher_has_watched_only_since_then() {
        let start = Instant::now();
        let mut witness = Witness::new(start);
        for number in 1..=2000 {
            let (publisher, now) = (NodeId(number.into()), start + number * SECOND);
            witness.on_record(publisher, &record(&[]), &record(&["a"]), (), now);
        }
        let testimony = witness.testify(Duration::MAX, |_, ()| true, start + 2000 * SECOND);
        assert_eq!(testimony.watched, MAX_ARRIVALS as u32 * SECOND);
        assert_eq!(Testimony::parse(&testimony.encode()).unwrap().arrivals.len(), MAX_ARRIVALS);
    }
}
