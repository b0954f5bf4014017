//! A subscriber's own subscriptions, which decide what its inboxes let through.

use fanwire_zmtp::{PrefixMap, frame};

/// The prefixes that a socket has subscribed to.
#[derive(Debug, Default)]
pub struct Filter {
    /// How often each prefix has been subscribed to.
    prefixes: PrefixMap<u64>,
    /// The sum of the prefixes' lengths.
    bytes: usize,
    has_shrunk: bool,
    /// Whether it lets through what does not match, instead of what does.
    pub(crate) is_inverted: bool,
}

impl Filter {
    /// An empty filter. With `is_exact`, a prefix matches only the topic that is equal to it.
    pub(super) fn new(is_exact: bool) -> Self {
        let prefixes = if is_exact { PrefixMap::exact() } else { PrefixMap::default() };
        Self { prefixes, ..Self::default() }
    }

    /// The number of different prefixes.
    pub fn len(&self) -> usize {
        self.prefixes.len()
    }

    /// Whether there is no subscription.
    pub fn is_empty(&self) -> bool {
        self.prefixes.is_empty()
    }

    /// Whether a message on this topic is wanted.
    pub fn matches(&self, topic: &[u8]) -> bool {
        self.prefixes.matches(topic) != self.is_inverted
    }

    /// Calls `visit` with each prefix.
    pub fn for_each(&self, visit: impl FnMut(&[u8])) {
        self.prefixes.for_each(visit);
    }

    /// Returns `None` if all of the messages match. Otherwise it copies those that do to `kept`, and returns
    /// their number.
    pub fn sift(&self, frames: &[u8], kept: &mut Vec<u8>) -> Option<usize> {
        if self.prefixes.matches_everything() && !self.is_inverted {
            return None;
        }
        let (mut messages, mut len, mut count) = (frame::messages(frames), 0, 0);
        while let message = messages.next()?
            && self.matches(message.first)
        {
            len += message.bytes.len();
            count += 1;
        }
        kept.clear();
        kept.extend_from_slice(&frames[..len]);
        for message in messages.filter(|message| self.matches(message.first)) {
            kept.extend_from_slice(message.bytes);
            count += 1;
        }
        Some(count)
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether a prefix was ever withdrawn. If so, what a publisher has filtered may no longer match.
    pub(crate) fn has_shrunk(&self) -> bool {
        self.has_shrunk
    }

    /// Counts one more subscription to a known prefix. Returns false, and changes nothing, if the prefix is new.
    pub(crate) fn repeat(&mut self, prefix: &[u8]) -> bool {
        let Some(count) = self.prefixes.get_mut(prefix) else { return false };
        *count += 1;
        true
    }

    /// Adds a new prefix.
    pub(crate) fn insert(&mut self, prefix: &[u8]) {
        *self.prefixes.entry(prefix) = 1;
        self.bytes += prefix.len();
    }

    /// Undoes one subscription to a prefix, and returns how many are left. Returns `None` if there was none.
    pub(crate) fn remove_once(&mut self, prefix: &[u8]) -> Option<u64> {
        let count = self.prefixes.get_mut(prefix)?;
        *count -= 1;
        let left = *count;
        if left == 0 {
            self.prefixes.remove(prefix);
            self.bytes -= prefix.len();
            self.has_shrunk = true;
        }
        Some(left)
    }

    /// The length of the longest prefix that matches a topic.
    pub(super) fn longest_match(&self, topic: &[u8]) -> usize {
        self.prefixes.matching(topic).last().map_or(0, |(len, _)| len)
    }
}
