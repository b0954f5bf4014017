//! Cutting a run of messages into the ranges that each filtering subscriber wants.

use std::mem;
use std::ops::Range;

use fanwire_zmtp::frame::{self, MORE};

use super::match_cache::MatchCache;
use super::table::SubscriptionTable;
use crate::keys::{PeerKey, SideTable};

/// So many messages are matched at a time, so that their cache misses overlap.
const GROUP: usize = 32;

/// Neighbouring messages of a run.
#[derive(Debug, Default, Clone)]
pub(super) struct MatchingRange {
    pub(super) bytes: Range<usize>,
    pub(super) messages: usize,
}

/// Scratch space, which is kept between runs so that no run allocates.
#[derive(Debug, Default)]
pub(super) struct Matcher {
    cache: MatchCache,
    pub(super) ranges: Ranges,
}

/// The ranges of a run that have been matched so far.
#[derive(Debug, Default)]
pub(super) struct Ranges {
    /// Each peer's range that the next message may still extend.
    open: SideTable<PeerKey, MatchingRange>,
    /// The peers that have such a range.
    touched: Vec<PeerKey>,
    /// The ranges that an unwanted message has ended, with their peers.
    pub(super) ended: Vec<(PeerKey, MatchingRange)>,
}

impl Matcher {
    /// Matches some messages of `run` from `start` on, and returns where they end.
    pub(super) fn advance(&mut self, table: &SubscriptionTable, run: &[u8], start: usize) -> usize {
        // Only a first part that is followed by others is a topic's name. A single part holds the value too.
        if run[start] & MORE != 0 && self.cache.admits(table, GROUP) {
            return self.advance_by_cache(table, run, start);
        }
        let (mut topics, mut bounds, mut count) = ([&[][..]; GROUP], [start; GROUP + 1], 0);
        for message in frame::messages(&run[start..]).take(GROUP) {
            topics[count] = message.first;
            bounds[count + 1] = bounds[count] + message.bytes.len();
            count += 1;
        }
        table.index.matching_each(&topics[..count], |at, keys| {
            for &key in keys {
                self.ranges.add(key, bounds[at]..bounds[at + 1]);
            }
        });
        bounds[count]
    }

    fn advance_by_cache(&mut self, table: &SubscriptionTable, run: &[u8], mut end: usize) -> usize {
        for message in frame::messages(&run[end..]).take(GROUP) {
            let bytes = end..end + message.bytes.len();
            end = bytes.end;
            self.cache.get(table, message.first, |key| self.ranges.add(key, bytes.clone()));
        }
        end
    }
}

impl Ranges {
    /// Once a run of `len` bytes is matched, the peers that want all of it.
    pub(super) fn wanting_all(&self, len: usize) -> impl Iterator<Item = PeerKey> {
        let wants_all = move |key| self.open.get(key).is_some_and(|open| open.bytes.len() == len);
        self.touched.iter().copied().filter(move |&key| wants_all(key))
    }

    /// Takes some peer's last range, once the whole run is matched.
    pub(super) fn pop_last(&mut self) -> Option<(PeerKey, MatchingRange)> {
        self.touched.pop().map(|key| (key, self.open.take(key)))
    }

    #[inline]
    fn add(&mut self, key: PeerKey, message: Range<usize>) {
        let open = self.open.entry(key);
        if open.messages > 0 && open.bytes.end == message.start {
            open.bytes.end = message.end;
            open.messages += 1;
        } else if open.bytes.end != message.end {
            // If the ends are equal, another of the peer's prefixes has matched this message already.
            match mem::replace(open, MatchingRange { bytes: message, messages: 1 }) {
                MatchingRange { messages: 0, .. } => self.touched.push(key),
                ended => self.ended.push((key, ended)),
            }
        }
    }
}
