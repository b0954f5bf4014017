//! What a node tells the others about itself, and the deltas by which that changes.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use bytes::BufMut;
use compact_str::CompactString;
use itertools::{EitherOrBoth, Itertools};

use crate::TopicFilter;
use crate::encoding::{Fields, Put};
use crate::topic::{MAX_SUMMARY, MAX_TOPICS, SERVED};

/// The most addresses of one node.
pub const MAX_ADDRESSES: usize = 8;
/// The most groups that a node sends to, and the most that it joins.
pub const MAX_GROUPS: usize = 64;
/// The most workers of one node.
pub const MAX_WORKERS: usize = 256;
/// A bound on a record's size. The limits on topics keep every valid record below it.
pub(super) const MAX_RECORD: usize = 4 << 20;

/// A node's name, addresses and topics. The lists of topics and of filters are sorted.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Record {
    /// The name that other nodes show for this one.
    pub name: String,
    /// The node's addresses. Each serves both discovery over UDP and data over TCP.
    pub addresses: Vec<SocketAddr>,
    /// The topics that the node publishes.
    pub published: Vec<Offer>,
    /// The topics that the node has just stopped publishing, which a subscriber can still fetch.
    pub ended: Vec<CompactString>,
    /// How many topics the node has ever registered.
    pub registrations: u64,
    /// Every topic that has had messages and is in neither list has a registration number below
    /// this.
    pub withdrawn: u64,
    /// A few topics and prefixes, which together match the names of those topics and perhaps others.
    pub former: Vec<TopicFilter>,
    /// The filters that the node subscribes to.
    pub subscribed: Vec<TopicFilter>,
    /// The version of the filters, as the node's requests to publishers state it.
    pub filters_version: u64,
    /// The node's workers, by their numbers.
    pub workers: Vec<WorkerEntry>,
}

/// A member of a worker group.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WorkerEntry {
    /// No other worker of the same node has had this number.
    pub number: u64,
    /// The group's name.
    pub group: CompactString,
    /// The topics that the worker takes.
    pub filter: TopicFilter,
}

/// A topic that a node publishes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Offer {
    /// The topic's name.
    pub topic: CompactString,
    /// How many values the topic keeps for late joiners.
    pub keep_last: u32,
    /// The endpoint of the topic's multicast group as the publisher has it. It is empty if there is
    /// none.
    pub group: CompactString,
}

/// An entry of one of a record's lists.
trait Entry: Clone + PartialEq {
    type Key: Ord;

    fn key(&self) -> &Self::Key;
    fn put(&self, out: &mut Vec<u8>);
    fn parse(fields: &mut Fields<'_>) -> Option<Self>;
}

/// Changes to a list. Each entry comes with true if it is added or replaced, and with false if it
/// is removed.
type Edits<T> = Vec<(T, bool)>;

impl Record {
    /// Returns the names of all topics that a subscriber can fetch from the node.
    pub fn topics(&self) -> impl Iterator<Item = &str> {
        self.published
            .iter()
            .map(|offer| &*offer.topic)
            .chain(self.ended.iter().map(|topic| &**topic))
    }

    /// Returns the filters of the node's subscriptions and of its workers.
    pub fn filters(&self) -> impl Iterator<Item = &TopicFilter> {
        self.subscribed.iter().chain(self.workers.iter().map(|worker| &worker.filter))
    }

    /// Returns the topics on which the node serves requests.
    pub(crate) fn served(&self) -> impl Iterator<Item = &str> {
        self.published.iter().filter_map(|offer| offer.topic.strip_prefix(SERVED))
    }

    /// Whether the node publishes a topic.
    pub(crate) fn publishes(&self, topic: &str) -> bool {
        self.published.binary_search_by(|offer| offer.topic.as_str().cmp(topic)).is_ok()
    }

    /// Returns the topics that this record has, and a `newer` one no longer has.
    pub(crate) fn topics_gone_from<'a>(&'a self, newer: &'a Self) -> impl Iterator<Item = &'a str> {
        let in_order = |record: &'a Self| {
            record.published.iter().map(|offer| &offer.topic).merge(&record.ended).dedup()
        };
        let pairs = in_order(self).merge_join_by(in_order(newer), Ord::cmp);
        pairs.filter_map(|pair| pair.just_left().map(|topic| &**topic))
    }

    /// Returns whether the record has a topic that the caller `wants`, and the multicast groups of
    /// such topics.
    pub(crate) fn wanted(&self, wants: impl Fn(&str) -> bool) -> (bool, Vec<String>) {
        let grouped =
            self.published.iter().filter(|offer| !offer.group.is_empty() && wants(&offer.topic));
        let groups = BTreeSet::from_iter(grouped.map(|offer| &offer.group));
        let groups = groups.into_iter().take(MAX_GROUPS).map(ToString::to_string).collect();
        (self.topics().any(wants), groups)
    }

    /// Estimates the size of the encoded record.
    pub(crate) fn size(&self) -> usize {
        let offers = self.published.iter().map(|offer| 4 + offer.topic.len() + offer.group.len());
        let filters = self.subscribed.iter().chain(&self.former);
        let filters = filters.map(|filter| 3 + filter.as_str().len());
        let ended = self.ended.iter().map(|topic| 2 + topic.len());
        let workers = self.workers.iter().map(|it| 6 + it.group.len() + it.filter.as_str().len());
        self.name.len() + offers.chain(filters).chain(ended).chain(workers).sum::<usize>()
    }

    /// Encodes the whole record, as the delta from the empty one.
    pub fn encode(&self) -> Vec<u8> {
        self.delta_from(&Self::default())
    }

    /// Decodes a whole record. Returns `None` if it is malformed or over a limit.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        Self::default().after(bytes)
    }

    /// Returns the delta that turns `old` into this record. It can safely be applied to a later
    /// record too, as long as the deltas after it are applied as well.
    pub(crate) fn delta_from(&self, old: &Self) -> Vec<u8> {
        let mut body = Vec::new();
        body.put_text(&self.name);
        body.put_list(&self.addresses, |out, &address| out.put_address(address));
        body.put_varint(self.registrations);
        body.put_varint(self.withdrawn);
        body.put_varint(self.filters_version);
        put_edits(&old.published, &self.published, &mut body);
        put_edits(&old.ended, &self.ended, &mut body);
        put_edits(&old.subscribed, &self.subscribed, &mut body);
        if old.workers != self.workers || old.former != self.former {
            put_edits(&old.workers, &self.workers, &mut body);
        }
        if old.former != self.former {
            put_edits(&old.former, &self.former, &mut body);
        }
        let mut out = Vec::with_capacity(4 + body.len());
        out.put_value(&body);
        out
    }

    /// Returns this record with a series of deltas applied, or `None` if a delta is malformed or
    /// the result is over a limit.
    pub fn after(&self, deltas: &[u8]) -> Option<Self> {
        let mut deltas = Fields(deltas);
        let mut new = Self::default();
        let mut published = Edits::new();
        let mut ended = Edits::new();
        let mut subscribed = Edits::new();
        let mut workers = Edits::new();
        let mut former = Edits::new();
        loop {
            let fields = &mut Fields(deltas.value()?);
            new.name = fields.text()?.into();
            new.addresses = fields
                .list(Fields::address)
                .filter(|addresses| addresses.len() <= MAX_ADDRESSES)?;
            new.registrations = fields.varint()?;
            new.withdrawn = fields.varint()?;
            new.filters_version = fields.varint()?;
            parse_edits(fields, &mut published)?;
            parse_edits(fields, &mut ended)?;
            parse_edits(fields, &mut subscribed)?;
            if !fields.0.is_empty() {
                parse_edits(fields, &mut workers)?;
            }
            if !fields.0.is_empty() {
                parse_edits(fields, &mut former)?;
            }
            if deltas.0.is_empty() {
                break;
            }
        }
        new.published = edited(&self.published, published)?;
        new.ended = edited(&self.ended, ended)?;
        new.subscribed = edited(&self.subscribed, subscribed)?;
        new.workers = edited(&self.workers, workers).filter(|it| it.len() <= MAX_WORKERS)?;
        new.former = edited(&self.former, former).filter(|it| it.len() <= MAX_SUMMARY)?;
        (new.size() <= MAX_RECORD).then_some(new)
    }
}

fn put_edits<T: Entry>(old: &[T], new: &[T], out: &mut Vec<u8>) {
    let pairs = old.iter().merge_join_by(new, |old, new| old.key().cmp(new.key()));
    let edits = Vec::from_iter(pairs.filter_map(|pair| match pair {
        EitherOrBoth::Left(old) => Some((old, false)),
        EitherOrBoth::Right(new) => Some((new, true)),
        EitherOrBoth::Both(old, new) => (old != new).then_some((new, true)),
    }));
    out.put_list(&edits, |out, &(entry, stays)| {
        out.put_u8(stays.into());
        entry.put(out);
    });
}

fn parse_edits<T: Entry>(fields: &mut Fields<'_>, edits: &mut Edits<T>) -> Option<()> {
    for _ in 0..fields.u32()? {
        let stays = fields.u8()? != 0;
        edits.push((T::parse(fields)?, stays));
    }
    Some(())
}

/// Applies edits to a sorted list. If an entry has several edits, the last one counts.
fn edited<T: Entry>(old: &[T], mut edits: Edits<T>) -> Option<Vec<T>> {
    edits.reverse();
    edits.sort_by(|a, b| a.0.key().cmp(b.0.key()));
    edits.dedup_by(|a, b| a.0.key() == b.0.key());
    let mut new = Vec::with_capacity(old.len() + edits.len());
    let pairs = old.iter().merge_join_by(edits, |old, (edit, _)| old.key().cmp(edit.key()));
    new.extend(pairs.filter_map(|pair| match pair {
        EitherOrBoth::Left(old) => Some(old.clone()),
        EitherOrBoth::Right((edit, stays)) | EitherOrBoth::Both(_, (edit, stays)) => {
            stays.then_some(edit)
        }
    }));
    new.shrink_to_fit();
    (new.len() <= MAX_TOPICS).then_some(new)
}

impl Entry for Offer {
    type Key = CompactString;

    fn key(&self) -> &CompactString {
        &self.topic
    }

    fn put(&self, out: &mut Vec<u8>) {
        out.put_text(&self.topic);
        out.put_varint(self.keep_last.into());
        out.put_text(&self.group);
    }

    fn parse(fields: &mut Fields<'_>) -> Option<Self> {
        let topic = fields.text()?.into();
        let keep_last = fields.varint()?.try_into().ok()?;
        Some(Self { topic, keep_last, group: fields.text()?.into() })
    }
}

impl Entry for CompactString {
    type Key = Self;

    fn key(&self) -> &Self {
        self
    }

    fn put(&self, out: &mut Vec<u8>) {
        out.put_text(self);
    }

    fn parse(fields: &mut Fields<'_>) -> Option<Self> {
        fields.text().map(Self::from)
    }
}

impl Entry for TopicFilter {
    type Key = Self;

    fn key(&self) -> &Self {
        self
    }

    fn put(&self, out: &mut Vec<u8>) {
        TopicFilter::put(self, out);
    }

    fn parse(fields: &mut Fields<'_>) -> Option<Self> {
        TopicFilter::parse(fields)
    }
}

impl Entry for WorkerEntry {
    type Key = u64;

    fn key(&self) -> &u64 {
        &self.number
    }

    fn put(&self, out: &mut Vec<u8>) {
        out.put_varint(self.number);
        out.put_text(&self.group);
        self.filter.put(out);
    }

    fn parse(fields: &mut Fields<'_>) -> Option<Self> {
        let (number, group) = (fields.varint()?, fields.text()?.into());
        Some(Self { number, group, filter: TopicFilter::parse(fields)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deltas_lead_from_any_record_among_them_to_the_last() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut record = |registrations| {
            let mut names =
                || Vec::from_iter(('a'..='h').filter(|_| random.bool()).map(String::from));
            let keep_last = registrations as u32 % 2;
            let offer = |topic: String| Offer { topic: topic.into(), keep_last, group: "".into() };
            let worker = |name: String| WorkerEntry {
                number: name.as_bytes()[0].into(),
                group: "g".into(),
                filter: TopicFilter::pattern(name),
            };
            Record {
                published: names().into_iter().map(offer).collect(),
                ended: names().into_iter().map(Into::into).collect(),
                subscribed: names().into_iter().map(Into::into).collect(),
                workers: names().into_iter().map(worker).collect(),
                former: names().into_iter().map(TopicFilter::prefix).collect(),
                registrations,
                ..Record::default()
            }
        };
        for _ in 0..200 {
            let records = [0, 1, 2, 3].map(&mut record);
            let deltas = records.windows(2).flat_map(|pair| pair[1].delta_from(&pair[0]));
            let deltas = Vec::from_iter(deltas);
            assert!(records.iter().all(|start| start.after(&deltas).unwrap() == records[3]));
        }
    }
}
