//! A subscriber's end of a feed.

use super::{Feed, Header, Names, Sizes};
use crate::error::CheckError;

/// Checks each message's topic, its size and its order within its topic. Topics may overtake each other.
///
/// A loss shows when the topic's next message comes. To be sure that nothing is missing so far, call
/// [`Self::forget_activity`] and go on until there is no [silent topic](Self::silent_topic).
#[derive(Debug)]
pub struct Checker {
    names: Names,
    sizes: Sizes,
    topics: Vec<Progress>,
    /// How many messages were reported lost and have not yet been found missing.
    reported_lost: u64,
}

#[derive(Clone, Copy, Debug)]
struct Progress {
    next: u32,
    is_wanted: bool,
    is_heard: bool,
}

impl Checker {
    /// Expects the share that belongs to this subscriber, from the start of the feed.
    pub fn new(feed: &Feed, subscriber: u32) -> Self {
        let progress =
            |topic| Progress { next: 0, is_wanted: feed.wants(subscriber, topic), is_heard: false };
        let topics = (0..feed.topics()).map(progress).collect();
        Self { names: feed.names(), sizes: feed.sizes(), topics, reported_lost: 0 }
    }

    /// Checks the next message. The value names its topic by index, so nothing is hashed.
    #[inline(always)]
    pub fn check(&mut self, topic: &[u8], value: &[u8]) -> Result<(), CheckError> {
        let Some(header) = Header::read(value) else { return Err(CheckError::topic(topic)) };
        let index = header.topic as usize;
        let progress = match self.topics.get(index) {
            Some(&known) if known.is_wanted && self.names.name(index).as_bytes() == topic => known,
            _ => return Err(CheckError::topic(topic)),
        };
        if value.len() != self.sizes.of(header) || header.number != progress.next {
            self.check_unexpected(header, value.len())?;
        }
        self.topics[index] =
            Progress { next: header.number.wrapping_add(1), is_heard: true, ..progress };
        Ok(())
    }

    /// Allows this many more messages to be missing, since the library has reported their loss.
    pub fn allow_loss(&mut self, lost: u64) {
        self.reported_lost = self.reported_lost.saturating_add(lost);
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

    /// Fails on an unexpected message, unless it only skips messages that were reported lost.
    #[cold]
    fn check_unexpected(&mut self, header: Header, size: usize) -> Result<(), CheckError> {
        let index = header.topic as usize;
        let (topic, expected) = (self.names.name(index), self.sizes.of(header));
        if size != expected {
            return Err(CheckError::Size { topic: topic.into(), size, expected });
        }
        let next = self.topics[index].next;
        // A number from the past gives a negative distance.
        let skipped = u64::try_from(header.number.wrapping_sub(next).cast_signed()).ok();
        let left = skipped.and_then(|skipped| self.reported_lost.checked_sub(skipped));
        self.reported_lost = left.ok_or_else(|| CheckError::Sequence {
            topic: topic.into(),
            number: header.number.into(),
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

    /// The index and the error of the first message that fails its check.
    fn first_error(checker: &mut Checker, messages: &Messages) -> Option<(usize, CheckError)> {
        messages.iter().enumerate().find_map(|(index, (topic, value))| {
            Some((index, checker.check(topic.as_bytes(), value).err()?))
        })
    }

    fn after(damage: impl FnOnce(&mut Messages)) -> Option<(usize, CheckError)> {
        let mut messages = messages(&feed(), 200);
        damage(&mut messages);
        first_error(&mut Checker::new(&feed(), 0), &messages)
    }

    fn out_of_sequence(number: u64, expected: u64) -> CheckError {
        CheckError::Sequence { topic: "px/00/00001".into(), number, expected }
    }

    #[test]
    fn each_subscriber_accepts_its_share_and_no_other() {
        for popularity in [Popularity::InTurn, Popularity::Zipf] {
            let feed = Feed::new("px/", 50, 8..=5000).unwrap().shares(10).unwrap();
            let feed = feed.popularity(popularity);
            let mut share = messages(&feed, 10_000);
            share.retain(|(topic, _)| topic.starts_with(&feed.prefix(3)));
            let mut checker = Checker::new(&feed, 3);
            assert_eq!(first_error(&mut checker, &share), None);
            assert_eq!(checker.silent_topic(), None);
            let error = first_error(&mut Checker::new(&feed, 4), &share);
            assert!(matches!(error, Some((0, CheckError::Topic { .. }))), "{error:?}");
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
        let wrong = Some((9, CheckError::Topic { topic: "px/00/00002".into() }));
        assert_eq!(after(|all| all[9].0 = "px/00/00002".into()), wrong);
        assert!(matches!(after(|all| all[9].1[7] = 1), Some((9, CheckError::Topic { .. }))));
    }

    #[test]
    fn a_value_of_another_size_fails() {
        assert!(matches!(after(|all| all[9].1.push(0)), Some((9, CheckError::Size { .. }))));
        assert!(matches!(after(|all| all[9].1.truncate(8)), Some((9, CheckError::Size { .. }))));
        assert!(matches!(after(|all| all[9].1.clear()), Some((9, _))));
    }

    #[test]
    fn only_as_many_may_be_missing_as_were_reported() {
        let mut all = messages(&feed(), 200);
        all.drain(10..16);
        let error = |lost, all: &Messages| {
            let mut checker = Checker::new(&feed(), 0);
            checker.allow_loss(lost);
            first_error(&mut checker, all)
        };
        assert_eq!(error(6, &all), None);
        assert!(error(5, &all).is_some());
        all.push(all[0].clone());
        assert!(error(u64::MAX, &all).is_some());
    }

    #[test]
    fn a_topic_that_stops_is_silent() {
        let (mut checker, mut all) = (Checker::new(&feed(), 0), messages(&feed(), 200));
        let mut later = all.split_off(100);
        later.retain(|(topic, _)| topic != "px/00/00002");
        assert_eq!(first_error(&mut checker, &all), None);
        checker.forget_activity();
        assert_eq!(first_error(&mut checker, &later), None);
        assert_eq!(checker.silent_topic(), Some("px/00/00002"));
    }
}
