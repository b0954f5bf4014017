//! A subscriber's end of a feed.

use crate::fault::Fault;
use crate::feed::{Feed, Names, Sizes, Stamp};

/// Checks each message's topic, size and place in its topic. Topics may overtake each other.
///
/// A loss shows when the topic's next message comes. To be sure that nothing is missing so far, call
/// [`Self::forget_activity`] and go on until there is no [silent topic](Self::silent_topic).
#[derive(Debug)]
pub struct Checker {
    names: Names,
    sizes: Sizes,
    topics: Vec<Progress>,
    /// Messages that were reported lost, and whose absence has not shown yet.
    excused: u64,
}

#[derive(Clone, Copy, Debug)]
struct Progress {
    next: u32,
    is_wanted: bool,
    is_heard: bool,
}

impl Checker {
    /// Expects the share of the subscriber with this number, from the feed's start.
    pub fn new(feed: &Feed, subscriber: u32) -> Self {
        let progress =
            |topic| Progress { next: 0, is_wanted: feed.wants(subscriber, topic), is_heard: false };
        let topics = (0..feed.topics()).map(progress).collect();
        Self { names: feed.names(), sizes: feed.sizes(), topics, excused: 0 }
    }

    /// Checks the next message. The value names its topic by index, so nothing is hashed.
    #[inline(always)]
    pub fn check(&mut self, topic: &[u8], value: &[u8]) -> Result<(), Fault> {
        let Some(stamp) = Stamp::read(value) else { return Err(Fault::topic(topic)) };
        let index = stamp.topic as usize;
        let progress = match self.topics.get(index) {
            Some(&known) if known.is_wanted && self.names.name(index).as_bytes() == topic => known,
            _ => return Err(Fault::topic(topic)),
        };
        if value.len() != self.sizes.of(stamp) || stamp.number != progress.next {
            self.allow_reported_loss(stamp, value.len())?;
        }
        self.topics[index] =
            Progress { next: stamp.number.wrapping_add(1), is_heard: true, ..progress };
        Ok(())
    }

    /// Allows this many more messages to be missing, since the library has reported their loss.
    pub fn excuse(&mut self, lost: u64) {
        self.excused = self.excused.saturating_add(lost);
    }

    /// Makes every topic count as silent until its next message.
    pub fn forget_activity(&mut self) {
        for progress in &mut self.topics {
            progress.is_heard = false;
        }
    }

    /// A wanted topic that has had no message since the start, or since [`Self::forget_activity`].
    pub fn silent_topic(&self) -> Option<&str> {
        let index = self.topics.iter().position(|topic| topic.is_wanted && !topic.is_heard)?;
        Some(self.names.name(index))
    }

    /// Fails on an unexpected message, unless it only skips messages that are excused.
    #[cold]
    fn allow_reported_loss(&mut self, stamp: Stamp, size: usize) -> Result<(), Fault> {
        let index = stamp.topic as usize;
        let (topic, expected) = (self.names.name(index), self.sizes.of(stamp));
        if size != expected {
            return Err(Fault::Size { topic: topic.into(), size, expected });
        }
        let next = self.topics[index].next;
        // A number from the past gives a negative distance.
        let skipped = u64::try_from(stamp.number.wrapping_sub(next).cast_signed()).ok();
        let left = skipped.and_then(|skipped| self.excused.checked_sub(skipped));
        self.excused = left.ok_or_else(|| Fault::Sequence {
            topic: topic.into(),
            number: stamp.number.into(),
            expected: next.into(),
        })?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Popularity, Source};

    type Messages = Vec<(String, Vec<u8>)>;

    fn feed() -> Feed {
        Feed::new("px/", 4, 40..=300).unwrap()
    }

    fn messages(feed: &Feed, count: usize) -> Messages {
        let mut source = Source::new(feed);
        let next = |_| {
            let message = (source.message().topic.into(), source.message().value.into());
            source.advance();
            message
        };
        (0..count).map(next).collect()
    }

    /// The place and the fault of the first message that fails.
    fn first_fault(checker: &mut Checker, messages: &Messages) -> Option<(usize, Fault)> {
        messages.iter().enumerate().find_map(|(place, (topic, value))| {
            Some((place, checker.check(topic.as_bytes(), value).err()?))
        })
    }

    fn after(damage: impl FnOnce(&mut Messages)) -> Option<(usize, Fault)> {
        let mut messages = messages(&feed(), 200);
        damage(&mut messages);
        first_fault(&mut Checker::new(&feed(), 0), &messages)
    }

    fn out_of_sequence(number: u64, expected: u64) -> Fault {
        Fault::Sequence { topic: "px/00/00001".into(), number, expected }
    }

    #[test]
    fn each_subscriber_accepts_its_share_and_no_other() {
        for popularity in [Popularity::InTurn, Popularity::Zipf] {
            let feed = Feed::new("px/", 50, 8..=5000).unwrap().shares(10).unwrap();
            let feed = feed.popularity(popularity);
            let mut share = messages(&feed, 10_000);
            share.retain(|(topic, _)| topic.starts_with(&feed.prefix(3)));
            let mut checker = Checker::new(&feed, 3);
            assert_eq!(first_fault(&mut checker, &share), None);
            assert_eq!(checker.silent_topic(), None);
            let fault = first_fault(&mut Checker::new(&feed, 4), &share);
            assert!(matches!(fault, Some((0, Fault::Topic { .. }))), "{fault:?}");
        }
    }

    #[test]
    fn a_loss_fails_at_the_topics_next_message() {
        assert_eq!(after(|all| drop(all.remove(1))), Some((4, out_of_sequence(1, 0))));
        assert_eq!(after(|all| drop(all.remove(41))), Some((44, out_of_sequence(11, 10))));
    }

    #[test]
    fn order_counts_within_a_topic_and_not_between_topics() {
        assert_eq!(after(|all| all.swap(41, 45)), Some((41, out_of_sequence(11, 10))));
        assert_eq!(after(|all| all[42] = all[41].clone()), Some((42, out_of_sequence(10, 11))));
        assert_eq!(after(|all| all.swap(41, 42)), None);
    }

    #[test]
    fn a_value_on_another_topic_fails() {
        let wrong = Some((9, Fault::Topic { topic: "px/00/00002".into() }));
        assert_eq!(after(|all| all[9].0 = "px/00/00002".into()), wrong);
        assert!(matches!(after(|all| all[9].1[7] = 1), Some((9, Fault::Topic { .. }))));
    }

    #[test]
    fn a_value_of_another_size_fails() {
        assert!(matches!(after(|all| all[9].1.push(0)), Some((9, Fault::Size { .. }))));
        assert!(matches!(after(|all| all[9].1.truncate(8)), Some((9, Fault::Size { .. }))));
        assert!(matches!(after(|all| all[9].1.clear()), Some((9, _))));
    }

    #[test]
    fn only_as_many_may_be_missing_as_were_reported() {
        let mut all = messages(&feed(), 200);
        all.drain(10..16);
        let fault = |excused, all: &Messages| {
            let mut checker = Checker::new(&feed(), 0);
            checker.excuse(excused);
            first_fault(&mut checker, all)
        };
        assert_eq!(fault(6, &all), None);
        assert!(fault(5, &all).is_some());
        all.push(all[0].clone());
        assert!(fault(u64::MAX, &all).is_some());
    }

    #[test]
    fn a_topic_that_stops_is_silent() {
        let (mut checker, mut all) = (Checker::new(&feed(), 0), messages(&feed(), 200));
        let mut later = all.split_off(100);
        later.retain(|(topic, _)| topic != "px/00/00002");
        assert_eq!(first_fault(&mut checker, &all), None);
        checker.forget_activity();
        assert_eq!(first_fault(&mut checker, &later), None);
        assert_eq!(checker.silent_topic(), Some("px/00/00002"));
    }
}
