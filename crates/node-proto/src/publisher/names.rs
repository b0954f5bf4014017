//! Finds a registered topic by its name, which is done for every message.
//!
//! Most programs publish their topics in a recurring order, whether that is one topic many times or
//! thousands in turn. So each topic remembers which one came after it, and that guess is tried
//! before the hash table. The guess costs one comparison, and with many topics it saves two cache
//! misses.

use compact_str::CompactString;
use foldhash::HashMap;

use crate::encoding::{TopicId, TopicKey};

#[derive(Debug, Default)]
pub(super) struct Names {
    ids: HashMap<CompactString, TopicId>,
    /// The topics by their indexes. A topic that is not registered has an empty name.
    entries: Vec<Entry>,
    last: TopicId,
}

#[derive(Debug, Default)]
struct Entry {
    name: CompactString,
    key: TopicKey,
    successor: TopicId,
}

impl Names {
    pub(super) fn len(&self) -> usize {
        self.ids.len()
    }

    pub(super) fn insert(&mut self, name: &str, key: TopicKey) {
        let id = key.id();
        self.ids.insert(name.into(), id);
        self.entries.resize_with(self.entries.len().max(id as usize + 1), Entry::default);
        self.entries[id as usize] = Entry { name: name.into(), key, successor: id };
    }

    pub(super) fn remove(&mut self, id: TopicId) {
        self.ids.remove(&std::mem::take(&mut self.entries[id as usize].name));
    }

    pub(super) fn get(&self, name: &str) -> Option<TopicId> {
        self.ids.get(name).copied()
    }

    /// Like [`Self::get`], but tries the guess first and remembers the order. Use it for the topic
    /// of each message.
    #[inline]
    pub(super) fn next(&mut self, name: &str) -> Option<TopicId> {
        let guess = self.entries.get(self.last as usize)?.successor;
        if is_same(self.entries[guess as usize].name.as_bytes(), name.as_bytes()) {
            self.last = guess;
            return Some(guess);
        }
        let id = self.get(name)?;
        self.entries[self.last as usize].successor = id;
        self.last = id;
        Some(id)
    }

    #[inline]
    pub(super) fn has(&self, key: TopicKey) -> bool {
        self.entries
            .get(key.id() as usize)
            .is_some_and(|entry| entry.key == key && !entry.name.is_empty())
    }
}

/// Whether two names are equal and not empty. Calling `memcmp` costs more than comparing a short
/// name.
#[inline]
fn is_same(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len()
        && match a.len() {
            0 => false,
            1..4 => a.iter().zip(b).all(|(a, b)| a == b),
            4..8 => have_same_ends::<4>(a, b),
            8..16 => have_same_ends::<8>(a, b),
            16..=32 => have_same_ends::<16>(a, b),
            _ => a == b,
        }
}

#[inline]
fn have_same_ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
    (a.first_chunk::<N>() == b.first_chunk::<N>()) & (a.last_chunk::<N>() == b.last_chunk::<N>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guess_passes_only_for_the_very_same_name() {
        for len in 1..40 {
            let mut names = Names::default();
            let name = "a".repeat(len);
            names.insert(&name, TopicKey::new(0, 0));
            assert_eq!(names.next(&name), Some(0));
            for place in 0..len {
                let other = format!("{}b{}", &name[..place], &name[place + 1..]);
                assert_eq!((names.next(&other), names.next(&name[..place])), (None, None));
            }
            names.remove(0);
            assert_eq!((names.next(&name), names.next("")), (None, None));
        }
    }
}
