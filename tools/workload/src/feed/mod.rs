//! The description of a feed: its topics, how often each is sent, and the sizes of its values.

mod checker;
mod source;

use std::ops::RangeInclusive;

use fastrand::Rng;

pub use checker::Checker;
pub use source::Source;

const DEFAULT_SEED: u64 = 0x0fa2_317e;
/// A Zipf schedule has about this many entries for each topic, so that the rarest still come in proportion.
const ZIPF_ENTRIES: u32 = 64;

/// An endless stream of values on many topics, the same for the same seed.
///
/// The topics are divided into shares, and one prefix selects each share. Topic 123 of a feed with the
/// root `px/` and ten shares is `px/03/00123`.
#[derive(Clone, Debug)]
pub struct Feed {
    root: String,
    topics: u32,
    shares: u32,
    popularity: Popularity,
    sizes: Sizes,
}

/// How often each topic is sent.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Popularity {
    /// The topics take turns.
    InTurn,
    /// The n-th topic is sent 1/n as often as the first, in a seeded order.
    Zipf,
}

/// Why a feed cannot be made.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
pub enum FeedError {
    /// There are no topics, or too many.
    #[error("a feed has from 1 to {most} topics, not {0}", most = Feed::MAX_TOPICS)]
    Topics(u32),
    /// There are no shares, or more than there are topics or prefixes for.
    #[error("this feed can have from 1 to {most} shares, not {shares}")]
    Shares {
        /// The number that was asked for.
        shares: u32,
        /// The greatest number possible.
        most: u32,
    },
    /// The smallest value has no room for its header.
    #[error("a value needs at least {least} bytes for its topic and number, not {0}", least = Feed::HEADER_BYTES)]
    TooSmall(u32),
    /// The range of sizes ends before it starts.
    #[error("the range of sizes is empty")]
    NoSizes,
}

/// The names of a feed's topics. All have one length, so a name is found by its index alone.
#[derive(Clone, Debug)]
pub struct Names {
    text: String,
    width: usize,
}

/// The size of each value, which both ends compute from its header.
#[derive(Clone, Copy, Debug)]
struct Sizes {
    least: u32,
    choices: u32,
    seed: u64,
}

/// The start of each value.
#[derive(Clone, Copy, Debug)]
struct Header {
    /// The topic's index.
    topic: u32,
    /// The value's number within its topic, which wraps around.
    number: u32,
}

impl Feed {
    /// The most topics that five digits can number.
    pub const MAX_TOPICS: u32 = 100_000;
    /// The bytes at the start of a value that hold its topic and number.
    pub const HEADER_BYTES: usize = 8;
    /// The most shares that two digits can number.
    const MAX_SHARES: u32 = 100;

    /// A feed whose topics start with `root` and take turns, all in one share.
    pub fn new(root: &str, topics: u32, sizes: RangeInclusive<u32>) -> Result<Self, FeedError> {
        if !(1..=Self::MAX_TOPICS).contains(&topics) {
            return Err(FeedError::Topics(topics));
        }
        let (least, most) = sizes.into_inner();
        if (least as usize) < Self::HEADER_BYTES {
            return Err(FeedError::TooSmall(least));
        }
        let choices = most.checked_sub(least).ok_or(FeedError::NoSizes)? + 1;
        let sizes = Sizes { least, choices, seed: DEFAULT_SEED };
        Ok(Self { root: root.into(), topics, shares: 1, popularity: Popularity::InTurn, sizes })
    }

    /// Divides the topics into this many shares.
    pub fn shares(self, shares: u32) -> Result<Self, FeedError> {
        let most = self.topics.min(Self::MAX_SHARES);
        if !(1..=most).contains(&shares) {
            return Err(FeedError::Shares { shares, most });
        }
        Ok(Self { shares, ..self })
    }

    /// Sets how often each topic is sent.
    pub fn popularity(self, popularity: Popularity) -> Self {
        Self { popularity, ..self }
    }

    /// Sets the seed of the sizes and of the Zipf order. Both ends need the same one.
    pub fn seed(self, seed: u64) -> Self {
        Self { sizes: Sizes { seed, ..self.sizes }, ..self }
    }

    /// The number of topics.
    pub fn topics(&self) -> u32 {
        self.topics
    }

    /// The topics' names.
    pub fn names(&self) -> Names {
        // A topic is in the share of the subscriber with the same number.
        let name = |topic| format!("{}{topic:05}", self.prefix(topic));
        Names { text: (0..self.topics).map(name).collect(), width: name(0).len() }
    }

    /// The prefix that selects a subscriber's topics. Subscribers take the shares in turn.
    pub fn prefix(&self, subscriber: u32) -> String {
        format!("{}{:02}/", self.root, subscriber % self.shares)
    }

    /// The fraction of all messages that a subscriber gets.
    pub fn portion(&self, subscriber: u32) -> f64 {
        let wanted = (0..self.topics).filter(|&topic| self.wants(subscriber, topic));
        let entries = self.entries();
        let own: u32 = wanted.map(|topic| entries[topic as usize]).sum();
        f64::from(own) / f64::from(entries.iter().sum::<u32>())
    }

    fn wants(&self, subscriber: u32, topic: u32) -> bool {
        topic % self.shares == subscriber % self.shares
    }

    fn sizes(&self) -> Sizes {
        self.sizes
    }

    /// The order of topics that a source repeats. Each topic is in it at least once.
    fn schedule(&self) -> Vec<u32> {
        let repeated = |(topic, entries)| std::iter::repeat_n(topic, entries as usize);
        let mut schedule = Vec::from_iter((0..).zip(self.entries()).flat_map(repeated));
        if self.popularity == Popularity::Zipf {
            Rng::with_seed(self.sizes.seed).shuffle(&mut schedule);
        }
        schedule
    }

    /// How often each topic is in the schedule.
    fn entries(&self) -> Vec<u32> {
        if self.popularity == Popularity::InTurn {
            return vec![1; self.topics as usize];
        }
        let ranks = (1..=self.topics).map(f64::from);
        let harmonic: f64 = ranks.clone().map(f64::recip).sum();
        let of_first = f64::from(self.topics * ZIPF_ENTRIES) / harmonic;
        ranks.map(|rank| (of_first / rank).round() as u32).collect()
    }
}

impl Names {
    /// All the names, in the order of their indexes.
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        (0..self.text.len() / self.width).map(|index| self.name(index))
    }

    #[inline(always)]
    fn name(&self, index: usize) -> &str {
        &self.text[index * self.width..][..self.width]
    }
}

impl Sizes {
    #[inline(always)]
    fn of(self, header: Header) -> usize {
        let mixed = (header.word() ^ self.seed).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        // One multiplication alone would make a topic's sizes rise in even steps.
        let mixed = (mixed ^ (mixed >> 32)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        self.least as usize + (((mixed >> 32) * u64::from(self.choices)) >> 32) as usize
    }

    fn largest(self) -> usize {
        (self.least + (self.choices - 1)) as usize
    }
}

impl Header {
    #[inline(always)]
    fn read(value: &[u8]) -> Option<Self> {
        let word = u64::from_le_bytes(*value.first_chunk()?);
        Some(Self { topic: (word >> 32) as u32, number: word as u32 })
    }

    #[inline(always)]
    fn write(self, value: &mut [u8]) {
        value[..Feed::HEADER_BYTES].copy_from_slice(&self.word().to_le_bytes());
    }

    #[inline(always)]
    fn word(self) -> u64 {
        u64::from(self.topic) << 32 | u64::from(self.number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn market() -> Feed {
        Feed::new("px/", 2000, 40..=300).unwrap().shares(10).unwrap()
    }

    #[test]
    fn one_prefix_selects_each_share() {
        let (feed, names) = (market(), market().names());
        assert_eq!(names.name(123), "px/03/00123");
        for subscriber in 0..12 {
            let prefix = feed.prefix(subscriber);
            assert_eq!(names.iter().filter(|name| name.starts_with(&prefix)).count(), 200);
            assert_eq!(feed.portion(subscriber), 0.1);
        }
    }

    #[test]
    fn a_zipf_schedule_follows_the_law_and_its_seed() {
        let feed = market().popularity(Popularity::Zipf);
        let schedule = feed.schedule();
        let count = |topic| schedule.iter().filter(|&&entry| entry == topic).count() as f64;
        for rank in [2, 10, 100, 2000] {
            let ratio = count(0) / count(rank - 1) / f64::from(rank);
            assert!((0.9..1.1).contains(&ratio), "rank {rank}: {ratio}");
        }
        let first_share = schedule.iter().filter(|&topic| topic % 10 == 0).count();
        assert_eq!(feed.portion(0), first_share as f64 / schedule.len() as f64);
        assert_eq!(schedule, feed.schedule());
        assert_ne!(schedule, feed.seed(1).schedule());
    }

    #[test]
    fn sizes_cover_their_range_and_no_more() {
        let size = |number| market().sizes.of(Header { topic: 5, number });
        let sizes = std::collections::BTreeSet::from_iter((0..10_000).map(size));
        assert!(sizes.into_iter().eq(40..=300));
    }

    #[test]
    fn an_impossible_feed_is_refused() {
        let refusal = |topics, sizes| Feed::new("", topics, sizes).unwrap_err();
        assert_eq!(refusal(0, 8..=8), FeedError::Topics(0));
        assert_eq!(refusal(100_001, 8..=8), FeedError::Topics(100_001));
        assert_eq!(refusal(1, 7..=8), FeedError::TooSmall(7));
        assert_eq!(refusal(1, RangeInclusive::new(9, 8)), FeedError::NoSizes);
        assert_eq!(market().shares(101).unwrap_err(), FeedError::Shares { shares: 101, most: 100 });
    }
}
