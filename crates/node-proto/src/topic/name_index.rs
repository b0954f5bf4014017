//! Finding the topics that a filter matches, without looking at most of the others.

use std::borrow::Borrow;
use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use compact_str::CompactString;
use foldhash::HashMap;

use super::filter::{Kind, TopicFilter};
use super::pattern;

type Entries<T> = BTreeSet<(CompactString, T)>;

/// Entries by their topics.
#[derive(Debug)]
pub(crate) struct NameIndex<T> {
    sorted: Entries<T>,
    /// The entries under each word of their topics. This is built for the first pattern.
    by_word: OnceCell<HashMap<CompactString, Entries<T>>>,
}

impl<T: Copy + Ord + Default> NameIndex<T> {
    pub(crate) fn insert(&mut self, name: &str, entry: T) {
        self.sorted.insert((name.into(), entry));
        if let Some(by_word) = self.by_word.get_mut() {
            add_words(by_word, name, entry);
        }
    }

    pub(crate) fn remove(&mut self, name: &str, entry: T) {
        let key = (name.into(), entry);
        self.sorted.remove(&key);
        let Some(by_word) = self.by_word.get_mut() else { return };
        for word in pattern::words(name) {
            if by_word.get_mut(word).is_some_and(|it| it.remove(&key) && it.is_empty()) {
                by_word.remove(word);
            }
        }
    }

    /// Returns the entries that a filter matches, in the order of their names.
    pub(crate) fn matching<'a>(&'a self, filter: &'a TopicFilter) -> impl Iterator<Item = T> {
        let from = (filter.stem().into(), T::default());
        let near = self.candidates(filter).into_iter().flat_map(move |it| it.range(&from..));
        near.take_while(|(name, _)| is_near(filter, name))
            .filter(|(name, _)| filter.matches(name))
            .map(|&(_, entry)| entry)
    }

    /// Returns all entries, in the order of their names.
    pub(crate) fn iter(&self) -> impl Iterator<Item = T> {
        self.sorted.iter().map(|&(_, entry)| entry)
    }

    /// Returns the smallest set that has all of a filter's matches, or `None` if there are none.
    fn candidates(&self, filter: &TopicFilter) -> Option<&Entries<T>> {
        if !filter.is_pattern() {
            return Some(&self.sorted);
        }
        let by_word = self.by_word.get_or_init(|| {
            let mut by_word = HashMap::default();
            for (name, entry) in &self.sorted {
                add_words(&mut by_word, name, *entry);
            }
            by_word
        });
        pattern::literal_words(filter.as_str()).try_fold(&self.sorted, |smallest, word| {
            Some(std::cmp::min_by_key(smallest, by_word.get(word)?, |it| it.len()))
        })
    }
}

impl<T> Default for NameIndex<T> {
    fn default() -> Self {
        Self { sorted: BTreeSet::new(), by_word: OnceCell::new() }
    }
}

/// Returns the entries that `filter` matches, in a map whose keys are topics.
pub fn matching_entries<'a, K: Borrow<str> + Ord, V>(
    map: &'a BTreeMap<K, V>,
    filter: &'a TopicFilter,
) -> impl Iterator<Item = (&'a K, &'a V)> {
    let from = map.range::<str, _>((Bound::Included(filter.stem()), Bound::Unbounded));
    from.take_while(|&(topic, _)| is_near(filter, topic.borrow()))
        .filter(|&(topic, _)| filter.matches(topic.borrow()))
}

/// Returns the filters of a set that `filter` covers.
pub(crate) fn covered_by(set: &BTreeSet<TopicFilter>, filter: &TopicFilter) -> Vec<TopicFilter> {
    let first = TopicFilter { text: filter.stem().into(), kind: Kind::Exact };
    let near = set.range(first..).take_while(|other| is_near(filter, other.as_str()));
    near.filter(|other| filter.covers(other)).cloned().collect()
}

/// Whether a walk over sorted names, which has begun at a filter's stem, has to look at this name and the next.
fn is_near(filter: &TopicFilter, name: &str) -> bool {
    if filter.is_pattern() { name.starts_with(filter.stem()) } else { filter.matches(name) }
}

fn add_words<T: Copy + Ord>(
    by_word: &mut HashMap<CompactString, Entries<T>>,
    name: &str,
    entry: T,
) {
    for word in pattern::words(name) {
        by_word.entry(word.into()).or_default().insert((name.into(), entry));
    }
}
