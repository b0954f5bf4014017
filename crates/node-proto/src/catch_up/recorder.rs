//! A receiver's conversation with one recorder.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::protocol::{Cursor, Page};
use crate::delivery::Delivery;
use crate::topic::FilterMap;
use crate::{NodeId, TopicFilter};

/// A recorder that has not answered within this time is asked again, and another one is asked too.
const SILENCE: Duration = Duration::from_millis(400);
/// A recorder that has not answered within this time is given up, until it is heard again.
const TIMEOUT: Duration = Duration::from_secs(5);
/// A recorder that had nothing further is asked again after this time.
const POLL_PERIOD: Duration = Duration::from_millis(10);
/// The next page is fetched while one is being read.
const PAGES: usize = 2;

#[derive(Debug)]
pub(super) struct Recorder {
    pub(super) id: NodeId,
    pages: VecDeque<Page>,
    cursor: Cursor,
    /// The cursor has passed over what was recorded before this time.
    from: u64,
    serial: u64,
    /// When the fetch that is under way was first sent, and when last.
    asked: Option<(Instant, Instant)>,
    /// When the last page came, and whether that had no entries although it had reached the newest.
    answered: Option<(Instant, bool)>,
    /// If the last page has reached the end of the recording, that had all that had come to the recorder by this time.
    ended: Option<Instant>,
    /// Of the entries that have been read since the last fetch, this many more were new than not.
    pub(super) usefulness: i64,
    /// What it records, once it has said that.
    filters: Option<FilterMap<()>>,
    /// How much later than the position's time its recording starts.
    pub(super) lateness: u64,
    /// It has deleted or lost entries that were asked for.
    pub(super) has_dropped: bool,
}

/// The part of a fetch that follows from the conversation.
#[derive(Debug)]
pub(super) struct Step {
    pub(super) serial: u64,
    pub(super) cursor: Cursor,
    pub(super) from: u64,
    /// The recorder is to skip what the receiver has, and so needs the list of its streams.
    pub(super) lists_streams: bool,
}

impl Recorder {
    pub(super) fn new(id: NodeId) -> Self {
        Self {
            id,
            pages: VecDeque::new(),
            cursor: Cursor::default(),
            from: u64::MAX,
            serial: 0,
            asked: None,
            answered: None,
            ended: None,
            usefulness: 0,
            filters: None,
            lateness: 0,
            has_dropped: false,
        }
    }

    /// Makes sure that the entries from this time on will be read, by starting over if some have been passed.
    pub(super) fn reach_back(&mut self, time: u64) {
        if time < self.from {
            let filters = self.filters.take();
            *self = Self { from: time, serial: self.serial + 1, filters, ..Self::new(self.id) };
        }
    }

    /// Returns the fetch that is due, if any.
    pub(super) fn poll_fetch(&mut self, now: Instant) -> Option<Step> {
        if self.next_fetch(now).is_none_or(|due| now < due) {
            return None;
        }
        self.asked = Some((self.asked.map_or(now, |(first, _)| first), now));
        let is_following = self.answered.is_some_and(|(when, was_empty)| {
            now < when + SILENCE && (was_empty || self.usefulness > 0)
        });
        self.usefulness = self.usefulness.min(1) - 1;
        let Self { serial, cursor, from, .. } = *self;
        Some(Step { serial, cursor, from, lists_streams: !is_following })
    }

    /// Returns when the next fetch is due, unless enough pages wait to be read.
    pub(super) fn next_fetch(&self, now: Instant) -> Option<Instant> {
        match (self.asked, self.answered) {
            (Some((first, last)), _) => Some(last + SILENCE.max(last - first)),
            _ if self.pages.len() >= PAGES => None,
            (None, Some((when, true))) => Some(when + POLL_PERIOD),
            _ => Some(now),
        }
    }

    pub(super) fn on_page(&mut self, page: Page, now: Instant) {
        let Some((asked, _)) = self.asked.take_if(|_| page.serial == self.serial) else { return };
        self.serial += 1;
        self.answered = Some((now, page.is_empty() && page.end.complete.is_some()));
        self.ended = page.end.complete.and_then(|age| asked.checked_sub(age));
        if self.cursor == Cursor::default() {
            self.lateness = page.end.holds_since.saturating_sub(page.time);
        }
        self.cursor = page.end.cursor;
        self.has_dropped |= page.end.has_dropped;
        self.filters = Some(FilterMap::of(&page.end.filters));
        if !page.is_empty() {
            self.pages.push_back(page);
        }
    }

    /// Returns the recorder's idea of the position's time, if there are entries to read.
    pub(super) fn poll_page(&mut self) -> Option<u64> {
        self.pages.pop_front_if(|page| page.is_empty());
        self.pages.front().map(|page| page.time)
    }

    #[inline]
    pub(super) fn next_entry(&mut self) -> Option<(Delivery, u64)> {
        self.pages.front_mut()?.next()
    }

    /// Whether all has been read that it had at some moment from `time` on.
    pub(super) fn has_ended_since(&self, time: Instant) -> bool {
        self.pages.iter().all(Page::is_empty) && self.ended.is_some_and(|ended| ended >= time)
    }

    /// Whether it may have entries of a topic. The empty topic stands for any.
    pub(super) fn may_record(&self, topic: &str) -> bool {
        topic.is_empty() || self.filters.as_ref().is_none_or(|filters| filters.matches(topic))
    }

    /// Whether it is known to record all topics of a filter, and to have lost none of the time that was asked for.
    pub(super) fn records_all(&self, filter: &TopicFilter) -> bool {
        !self.has_dropped
            && self
                .filters
                .as_ref()
                .is_some_and(|filters| filters.covering(filter).next().is_some())
    }

    pub(super) fn has_answered(&self) -> bool {
        self.filters.is_some()
    }

    pub(super) fn is_silent(&self, now: Instant) -> bool {
        self.pages.is_empty() && self.asked.is_some_and(|(first, _)| now >= first + SILENCE)
    }

    pub(super) fn has_timed_out(&self, now: Instant) -> bool {
        self.pages.is_empty()
            && self
                .asked
                .is_some_and(|(first, last)| now >= first + TIMEOUT && last >= first + TIMEOUT / 2)
    }

    /// Forgets a fetch whose answer nobody has waited for, so that its age is not held against the recorder.
    pub(super) fn on_unwanted(&mut self) {
        if self.asked.take().is_some() {
            self.serial += 1;
        }
    }
}
