//! What a node tells the others about itself, and the deltas by which that changes.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use bytes::BufMut;
use compact_str::CompactString;
use itertools::{EitherOrBoth, Itertools};

use crate::TopicFilter;
use crate::encoding::{Fields, Put};
use crate::topic::MAX_TOPICS;

/// The most addresses of one node.
pub const MAX_ADDRESSES: usize = 8;
/// The most groups that a node sends to, and the most that it joins.
pub const MAX_GROUPS: usize = 64;
/// More than the limits on topics allow.
pub(super) const MAX_RECORD: usize = 4 << 20;

/// A node's name, addresses and topics. Its three lists are in order.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Record {
    /// What the others show for it.
    pub name: String,
    /// Each takes both discovery's UDP and the data's TCP.
    pub addresses: Vec<SocketAddr>,
    /// The topics that it publishes.
    pub published: Vec<Offer>,
    /// The topics that it has just stopped publishing, which a subscriber can still fetch.
    pub ended: Vec<CompactString>,
    /// How many topics it has ever registered.
    pub registrations: u64,
    /// The topics that have had messages and are in neither list are among the first so many of
    /// those.
    pub withdrawn: u64,
    /// Its filters.
    pub subscribed: Vec<TopicFilter>,
    /// The version of those, as its requests to publishers count them.
    pub filters_version: u64,
}

/// A topic that a node publishes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Offer {
    /// Its name.
    pub topic: CompactString,
    /// How many values it keeps for late joiners.
    pub keep_last: u32,
    /// The endpoint of its multicast group as the publisher has it, or nothing.
    pub group: CompactString,
}

/// An entry of one of a record's lists.
trait Entry: Clone + PartialEq {
    type Key: Ord;

    fn key(&self) -> &Self::Key;
    fn put(&self, out: &mut Vec<u8>);
    fn parse(fields: &mut Fields<'_>) -> Option<Self>;
}

/// Entries, each with whether it is in the list from then on.
type Edits<T> = Vec<(T, bool)>;

impl Record {
    /// The names of all topics that a subscriber can fetch from it.
    pub fn topics(&self) -> impl Iterator<Item = &str> {
        self.published.iter().map(|offer| &*offer.topic).chain(self.ended.iter().map(|it| &**it))
    }

    /// The topics that a subscriber can fetch by this record, and no longer by a `newer` one.
    pub(crate) fn topics_gone_from<'a>(&'a self, newer: &'a Self) -> impl Iterator<Item = &'a str> {
        let in_order =
            |it: &'a Self| it.published.iter().map(|offer| &offer.topic).merge(&it.ended).dedup();
        let pairs = in_order(self).merge_join_by(in_order(newer), Ord::cmp);
        pairs.filter_map(|pair| pair.just_left().map(|topic| &**topic))
    }

    /// Whether it has a topic that someone `wants`, and the groups of those.
    pub(crate) fn wanted(&self, wants: impl Fn(&str) -> bool) -> (bool, Vec<String>) {
        let grouped = self.published.iter().filter(|it| !it.group.is_empty() && wants(&it.topic));
        let groups = BTreeSet::from_iter(grouped.map(|offer| &offer.group));
        let groups = groups.into_iter().take(MAX_GROUPS).map(ToString::to_string).collect();
        (self.topics().any(wants), groups)
    }

    /// About the size of its encoding.
    pub(crate) fn size(&self) -> usize {
        let offers = self.published.iter().map(|offer| 4 + offer.topic.len() + offer.group.len());
        let filters = self.subscribed.iter().map(|filter| 3 + filter.as_str().len());
        let ended = self.ended.iter().map(|topic| 2 + topic.len());
        self.name.len() + offers.chain(filters).chain(ended).sum::<usize>()
    }

    /// The delta that makes an empty record into this one.
    pub fn encode(&self) -> Vec<u8> {
        self.delta_from(&Self::default())
    }

    /// Decodes a whole record. Returns `None` if it is malformed or over a limit.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        Self::default().after(bytes)
    }

    /// The delta that makes `old` into this record. Applying it to a later record changes nothing
    /// that the deltas after it do not change back.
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
        let mut out = Vec::with_capacity(4 + body.len());
        out.put_value(&body);
        out
    }

    /// This record after a series of deltas. Returns nothing if one is malformed, or the result is
    /// over a limit.
    pub fn after(&self, deltas: &[u8]) -> Option<Self> {
        let (mut deltas, mut new) = (Fields(deltas), Self::default());
        let (mut published, mut ended, mut subscribed) = Default::default();
        loop {
            let fields = &mut Fields(deltas.value()?);
            new.name = fields.text()?.into();
            new.addresses = fields.list(Fields::address).filter(|it| it.len() <= MAX_ADDRESSES)?;
            (new.registrations, new.withdrawn) = (fields.varint()?, fields.varint()?);
            new.filters_version = fields.varint()?;
            parse_edits(fields, &mut published)?;
            parse_edits(fields, &mut ended)?;
            parse_edits(fields, &mut subscribed)?;
            if deltas.0.is_empty() {
                break;
            }
        }
        new.published = edited(&self.published, published)?;
        new.ended = edited(&self.ended, ended)?;
        new.subscribed = edited(&self.subscribed, subscribed)?;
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

/// The last edit of each entry counts.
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
        let (topic, keep_last) = (fields.text()?.into(), fields.varint()?.try_into().ok()?);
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
            Record {
                published: names().into_iter().map(offer).collect(),
                ended: names().into_iter().map(Into::into).collect(),
                subscribed: names().into_iter().map(Into::into).collect(),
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
