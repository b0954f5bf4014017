//! Finding the filters that match a topic, without looking at most of the others.

use compact_str::CompactString;
use foldhash::{HashMap, HashSet};
use itertools::Either;
use smallvec::SmallVec;

use super::filter::{Kind, TopicFilter};
use super::name::is_reserved;
use super::pattern;

const KINDS: [Kind; 3] = [Kind::Exact, Kind::Prefix, Kind::Pattern];
/// The patterns that have no literal word are listed under this one.
const EVERY_TOPIC: &str = "*";

/// A map from filters to values.
#[derive(Debug)]
pub struct FilterMap<T> {
    /// One table for each kind of filter.
    tables: [HashMap<CompactString, T>; 3],
    /// Each pattern is listed under one of its literal words, which had the fewest patterns when it was added.
    by_word: HashMap<CompactString, HashSet<CompactString>>,
}

impl FilterMap<()> {
    /// Makes a set of the given filters.
    pub fn of(filters: &[TopicFilter]) -> Self {
        filters.iter().map(|filter| (filter.clone(), ())).collect()
    }
}

impl<T> FilterMap<T> {
    /// Returns the value of this very filter.
    pub fn get(&self, filter: &TopicFilter) -> Option<&T> {
        self.tables[filter.kind as usize].get(&filter.text)
    }

    /// Returns the value of exactly this filter.
    pub fn get_mut(&mut self, filter: &TopicFilter) -> Option<&mut T> {
        self.tables[filter.kind as usize].get_mut(&filter.text)
    }

    pub(crate) fn contains(&self, filter: &TopicFilter) -> bool {
        self.get(filter).is_some()
    }

    pub(crate) fn insert(&mut self, filter: TopicFilter, value: T) {
        self.list(&filter);
        self.tables[filter.kind as usize].insert(filter.text, value);
    }

    /// Returns the value of a filter, after inserting a default one if the filter is new.
    pub fn entry(&mut self, filter: &TopicFilter) -> &mut T
    where
        T: Default,
    {
        self.list(filter);
        self.tables[filter.kind as usize].entry(filter.text.clone()).or_default()
    }

    /// Removes a filter and returns its value.
    pub fn remove(&mut self, filter: &TopicFilter) -> Option<T> {
        if filter.is_pattern() {
            unlist(&mut self.by_word, &filter.text);
        }
        self.tables[filter.kind as usize].remove(&filter.text)
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(&mut T) -> bool) {
        for (table, kind) in self.tables.iter_mut().zip(KINDS) {
            for (text, _) in table.extract_if(|_, value| !keep(value)) {
                if kind == Kind::Pattern {
                    unlist(&mut self.by_word, &text);
                }
            }
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (TopicFilter, &T)> {
        self.tables.iter().zip(KINDS).flat_map(|(table, kind)| {
            table.iter().map(move |(text, value)| (TopicFilter { text: text.clone(), kind }, value))
        })
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.tables.iter().flat_map(HashMap::values)
    }

    pub(crate) fn len(&self) -> usize {
        self.tables.iter().map(HashMap::len).sum()
    }

    /// Whether the map has no filters.
    pub fn is_empty(&self) -> bool {
        self.tables.iter().all(HashMap::is_empty)
    }

    /// Whether any filter matches `topic`.
    pub fn matches(&self, topic: &str) -> bool {
        self.matching(topic).next().is_some()
    }

    /// Returns the values of the filters that match `topic`.
    pub fn matching<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = &'a T> + Clone {
        self.matches_of(topic).map(|(.., value)| value)
    }

    /// Returns the filters that match `topic`.
    pub fn filters_of<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = TopicFilter> {
        self.matches_of(topic).map(|(kind, text, _)| TopicFilter { text: text.clone(), kind })
    }

    /// Returns the values of the filters that are known to match every topic of `filter`.
    pub fn covering<'a>(&'a self, filter: &'a TopicFilter) -> impl Iterator<Item = &'a T> {
        let wider = self.matches_of(filter.stem());
        let wider = wider.filter(|&(kind, ..)| filter.is_exact() || kind == Kind::Prefix);
        wider.map(|(.., value)| value).chain(self.get(filter).filter(|_| filter.is_pattern()))
    }

    /// Returns the values of the filters that may match a topic of `filter`. Unless that is one topic, this looks at all filters.
    pub fn overlapping<'a>(&'a self, filter: &'a TopicFilter) -> impl Iterator<Item = &'a T> {
        if filter.is_exact() {
            Either::Left(self.matching(filter.as_str()))
        } else {
            Either::Right(
                self.iter().filter(|(own, _)| own.overlaps(filter)).map(|(_, value)| value),
            )
        }
    }

    fn matches_of<'a>(
        &'a self,
        topic: &'a str,
    ) -> impl Iterator<Item = (Kind, &'a CompactString, &'a T)> + Clone {
        let find = |kind: Kind, text: &str| {
            self.tables[kind as usize].get_key_value(text).map(|(text, value)| (kind, text, value))
        };
        let has_prefixes = !self.tables[Kind::Prefix as usize].is_empty();
        let ends =
            if has_prefixes { usize::from(is_reserved(topic))..topic.len() + 1 } else { 0..0 };
        let prefixes = ends.filter_map(move |end| find(Kind::Prefix, topic.get(..end)?));
        let patterns = self.patterns_of(topic).into_iter();
        let patterns = patterns.filter_map(move |text| find(Kind::Pattern, text));
        find(Kind::Exact, topic).into_iter().chain(prefixes).chain(patterns)
    }

    fn patterns_of(&self, topic: &str) -> SmallVec<[&str; 2]> {
        let mut found = SmallVec::new();
        if self.by_word.is_empty() || is_reserved(topic) {
            return found;
        }
        let mut words = SmallVec::<[_; 8]>::from_iter(pattern::words(topic).chain([EVERY_TOPIC]));
        words.sort_unstable();
        words.dedup();
        let listed = words.into_iter().filter_map(|word| self.by_word.get(word)).flatten();
        found.extend(listed.map(|text| &**text).filter(|text| pattern::matches(text, topic)));
        found.sort_unstable();
        found
    }

    /// Lists a filter under a word, if it is a new pattern.
    fn list(&mut self, filter: &TopicFilter) {
        if filter.is_pattern() && !self.contains(filter) {
            let count = |word: &&str| self.by_word.get(*word).map_or(0, HashSet::len);
            let word =
                pattern::literal_words(&filter.text).min_by_key(count).unwrap_or(EVERY_TOPIC);
            self.by_word.entry(word.into()).or_default().insert(filter.text.clone());
        }
    }
}

fn unlist(by_word: &mut HashMap<CompactString, HashSet<CompactString>>, text: &str) {
    for word in pattern::literal_words(text).chain([EVERY_TOPIC]) {
        if by_word.get_mut(word).is_some_and(|listed| listed.remove(text) && listed.is_empty()) {
            by_word.remove(word);
        }
    }
}

impl<T> Default for FilterMap<T> {
    fn default() -> Self {
        Self { tables: Default::default(), by_word: HashMap::default() }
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
