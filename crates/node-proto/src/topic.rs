//! Topic names, and the filters that match them.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::{Bound, Range};
use std::time::Duration;

use compact_str::CompactString;
use fanwire_core::limits::refusal;
use fanwire_core::{Error, OptionError};
use foldhash::HashMap;

use crate::encoding::{Fields, Put, is_printable};

/// The most topics that a node publishes, and the most filters that it subscribes to.
pub(crate) const MAX_TOPICS: usize = 65_536;
/// This many unregistered topics are remembered, for subscribers that have yet to get them.
pub const MAX_ENDED: usize = 32_768;
/// An unregistered topic is still offered for this long, to subscribers that have yet to connect
/// for it.
pub(crate) const ENDED_OFFER_TIME: Duration = Duration::from_secs(3);
/// The most bytes in the names of a node's topics, and in those of its filters.
pub(crate) const MAX_NAMES: usize = 1 << 20;

/// The topics by which nodes talk among themselves start with this noncharacter. Programs can neither publish them nor
/// subscribe to them, and the empty prefix does not match them. It sorts last, so a walk over sorted names can stop there.
pub const RESERVED: char = '\u{10ffff}';

/// What a subscription asks for: either one topic, or all topics with a prefix. Any string converts
/// to a filter for one topic.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicFilter {
    text: CompactString,
    prefix: bool,
}

impl TopicFilter {
    /// Makes a filter for every topic that starts with `prefix`. The empty prefix matches all
    /// topics.
    pub fn prefix(prefix: impl Into<String>) -> Self {
        Self { text: prefix.into().into(), prefix: true }
    }

    /// Returns the topic or the prefix.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Whether the filter is a prefix.
    pub fn is_prefix(&self) -> bool {
        self.prefix
    }

    /// Whether the filter matches `topic`.
    pub fn matches(&self, topic: &str) -> bool {
        match self.prefix {
            true if self.text.is_empty() => !is_reserved(topic),
            true => topic.starts_with(&*self.text),
            false => topic == self.text,
        }
    }

    /// Whether the filter matches every topic that `other` matches.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        self.matches(&other.text) && (self.prefix || !other.prefix)
    }

    /// Refuses a filter whose text is not a valid topic or prefix.
    #[doc(hidden)]
    pub fn check(&self) -> Result<(), OptionError> {
        if self.prefix && self.text.is_empty() { Ok(()) } else { check_name("a topic", &self.text) }
    }

    pub(crate) fn put(&self, out: &mut Vec<u8>) {
        out.push(self.prefix.into());
        out.put_text(&self.text);
    }

    pub(crate) fn parse(fields: &mut Fields<'_>) -> Option<Self> {
        Some(Self { prefix: fields.u8()? != 0, text: fields.text()?.into() })
    }
}

impl From<&str> for TopicFilter {
    fn from(topic: &str) -> Self {
        String::from(topic).into()
    }
}

impl From<&String> for TopicFilter {
    fn from(topic: &String) -> Self {
        topic.clone().into()
    }
}

impl From<String> for TopicFilter {
    fn from(topic: String) -> Self {
        Self { text: topic.into(), prefix: false }
    }
}

/// A prefix is shown with `*` after it.
impl fmt::Display for TopicFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.text, if self.prefix { "*" } else { "" })
    }
}

/// Returns the entries that `filter` matches, in a map whose keys are topics.
pub fn matching_entries<'a, K: Borrow<str> + Ord, V>(
    map: &'a BTreeMap<K, V>,
    filter: &'a TopicFilter,
) -> impl Iterator<Item = (&'a K, &'a V)> {
    let from = map.range::<str, _>((Bound::Included(filter.as_str()), Bound::Unbounded));
    from.take_while(|&(topic, _)| filter.matches(topic.borrow()))
}

/// Entries sorted by topic, so that a filter finds its matches without looking at the others.
#[derive(Debug)]
pub(crate) struct NameIndex<T>(BTreeSet<(CompactString, T)>);

impl<T: Copy + Ord + Default> NameIndex<T> {
    pub(crate) fn insert(&mut self, name: &str, entry: T) {
        self.0.insert((name.into(), entry));
    }

    pub(crate) fn remove(&mut self, name: &str, entry: T) {
        self.0.remove(&(name.into(), entry));
    }

    pub(crate) fn matching<'a>(&'a self, filter: &'a TopicFilter) -> impl Iterator<Item = T> {
        let from = self.0.range((filter.text.clone(), T::default())..);
        from.take_while(|(name, _)| filter.matches(name)).map(|&(_, entry)| entry)
    }

    /// Returns all entries, in the order of their names.
    pub(crate) fn iter(&self) -> impl Iterator<Item = T> {
        self.0.iter().map(|&(_, entry)| entry)
    }
}

impl<T> Default for NameIndex<T> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

/// Returns the filters of a set that `filter` covers.
pub(crate) fn covered_by(set: &BTreeSet<TopicFilter>, filter: &TopicFilter) -> Vec<TopicFilter> {
    let first = TopicFilter { prefix: false, ..filter.clone() };
    let near = set.range(first..).take_while(|other| filter.matches(&other.text));
    near.filter(|other| filter.covers(other)).cloned().collect()
}

/// Whether a text is a valid name for a topic, a node or a cluster.
pub fn is_name(name: &str) -> bool {
    (1..=255).contains(&name.len()) && is_printable(name)
}

/// Whether a topic is one of those by which [nodes talk among themselves](RESERVED).
#[inline]
pub fn is_reserved(topic: &str) -> bool {
    topic.starts_with(RESERVED)
}

/// Refuses a topic or a prefix that a program may not use, because it [is reserved](RESERVED).
pub fn check_unreserved(topic: &str) -> Result<(), OptionError> {
    if is_reserved(topic) {
        return Err(refusal("a topic", topic, "text that does not start with U+10FFFF"));
    }
    Ok(())
}

/// Refuses a text that is not a [valid name](is_name). The error refers to it as `what`.
pub fn check_name(what: &'static str, name: &str) -> Result<(), OptionError> {
    if is_name(name) {
        return Ok(());
    }
    let shown = &name[..name.floor_char_boundary(300)];
    Err(refusal(what, shown, "1 to 255 bytes of text with no control characters"))
}

/// Keeps a node's topics, or its filters, within the limits of what discovery can carry.
#[derive(Debug, Default)]
pub(crate) struct Quota {
    count: usize,
    bytes: usize,
}

impl Quota {
    pub(crate) fn take(&mut self, bytes: usize) -> Result<(), Error> {
        Error::check_limit("the number of topics", self.count + 1, MAX_TOPICS)?;
        Error::check_limit(
            "the size of the topics' names in bytes",
            self.bytes + bytes,
            MAX_NAMES,
        )?;
        self.count += 1;
        self.bytes += bytes;
        Ok(())
    }

    pub(crate) fn give_back(&mut self, bytes: usize) {
        self.count -= 1;
        self.bytes -= bytes;
    }
}

/// A map from filters to values. Its first table has the exact topics, and its second has the
/// prefixes.
#[derive(Debug)]
pub struct FilterMap<T>([HashMap<CompactString, T>; 2]);

impl FilterMap<()> {
    /// Makes a set of the given filters.
    pub fn of(filters: &[TopicFilter]) -> Self {
        filters.iter().map(|filter| (filter.clone(), ())).collect()
    }
}

impl<T> FilterMap<T> {
    pub(crate) fn get(&self, filter: &TopicFilter) -> Option<&T> {
        self.0[usize::from(filter.prefix)].get(&filter.text)
    }

    /// Returns the filters that match `topic`.
    pub(crate) fn filters_of(&self, topic: &str) -> impl Iterator<Item = TopicFilter> {
        let ends = self.prefix_lengths(topic);
        let found = ends.filter_map(|end| self.0[1].get_key_value(topic.get(..end)?));
        let exact = self.0[0].get_key_value(topic).map(|(text, _)| (text, false));
        let all = found.map(|(text, _)| (text, true)).chain(exact);
        all.map(|(text, prefix)| TopicFilter { text: text.clone(), prefix })
    }

    /// Returns the value of exactly this filter.
    pub fn get_mut(&mut self, filter: &TopicFilter) -> Option<&mut T> {
        self.0[usize::from(filter.prefix)].get_mut(&filter.text)
    }

    pub(crate) fn insert(&mut self, filter: TopicFilter, value: T) {
        self.0[usize::from(filter.prefix)].insert(filter.text, value);
    }

    /// Removes a filter and returns its value.
    pub fn remove(&mut self, filter: &TopicFilter) -> Option<T> {
        self.0[usize::from(filter.prefix)].remove(&filter.text)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (TopicFilter, &T)> {
        self.0.iter().zip([false, true]).flat_map(|(map, prefix)| {
            map.iter().map(move |(text, value)| (TopicFilter { text: text.clone(), prefix }, value))
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.0.iter().map(HashMap::len).sum()
    }

    /// Whether the map has no filters.
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(HashMap::is_empty)
    }

    /// Returns the value of a filter, after inserting a default one if the filter is new.
    pub fn entry(&mut self, filter: &TopicFilter) -> &mut T
    where
        T: Default,
    {
        self.0[usize::from(filter.prefix)].entry(filter.text.clone()).or_default()
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(&mut T) -> bool) {
        for map in self.0.iter_mut() {
            map.retain(|_, value| keep(value));
        }
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.0.iter().flat_map(HashMap::values)
    }

    /// Returns the values of the filters that match `topic`.
    pub fn matching<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = &'a T> + Clone {
        let [exact, prefixes] = &self.0;
        let ends = self.prefix_lengths(topic);
        exact.get(topic).into_iter().chain(ends.filter_map(|end| prefixes.get(topic.get(..end)?)))
    }

    /// Returns the lengths of the prefixes that can match `topic`.
    fn prefix_lengths(&self, topic: &str) -> Range<usize> {
        if self.0[1].is_empty() { 0..0 } else { usize::from(is_reserved(topic))..topic.len() + 1 }
    }

    /// Returns the values of the filters that cover `filter`.
    pub(crate) fn covering<'a>(&'a self, filter: &'a TopicFilter) -> impl Iterator<Item = &'a T> {
        let has_narrower = filter.prefix && self.0[0].contains_key(&filter.text);
        self.matching(&filter.text).skip(has_narrower.into())
    }

    pub(crate) fn contains(&self, filter: &TopicFilter) -> bool {
        self.0[usize::from(filter.prefix)].contains_key(&filter.text)
    }

    /// Whether any filter matches `topic`.
    pub fn matches(&self, topic: &str) -> bool {
        self.matching(topic).next().is_some()
    }
}

impl<T> Default for FilterMap<T> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<T> FromIterator<(TopicFilter, T)> for FilterMap<T> {
    fn from_iter<I: IntoIterator<Item = (TopicFilter, T)>>(pairs: I) -> Self {
        let mut map = Self::default();
        for (filter, value) in pairs {
            map.insert(filter, value);
        }
        map
    }
}
