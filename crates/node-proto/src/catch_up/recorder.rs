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
    asked: Option<Asked>,
    /// When the last page came, and whether that had no entries although it had reached the newest.
    answered: Option<(Instant, bool)>,
    /// If the last page has reached the end of the recording, that had all that had come to the recorder by this time.
    ended: Option<Instant>,
    /// Of the entries that have been read since the last fetch, this many more were new than not.
    pub(super) usefulness: i64,
    /// What it records, once it has said that.
    filters: Option<FilterMap<()>>,
    /// When its recording starts, and how much later than the position's time that is.
    pub(super) holds_since: u64,
    pub(super) lateness: u64,
    /// It has deleted or lost entries that were asked for.
    pub(super) has_dropped: bool,
}

/// The fetch that is under way.
#[derive(Debug, Clone, Copy)]
struct Asked {
    /// When it was first sent.
    first: Instant,
    /// When it was last sent.
    last: Instant,
    /// Since when the receiver has been waiting for the answer, if it is.
    awaited: Option<Instant>,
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
            holds_since: 0,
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
        if let Some(asked) = &mut self.asked {
            asked.awaited.get_or_insert(now);
        }
        if self.next_fetch(now).is_none_or(|due| now < due) {
            return None;
        }
        self.asked.get_or_insert(Asked { first: now, last: now, awaited: Some(now) }).last = now;
        let is_following = self.answered.is_some_and(|(when, was_empty)| {
            now < when + SILENCE && (was_empty || self.usefulness > 0)
        });
        self.usefulness = self.usefulness.min(1) - 1;
        let Self { serial, cursor, from, .. } = *self;
        Some(Step { serial, cursor, from, lists_streams: !is_following })
    }

    /// Returns when the next fetch is due, unless enough pages wait to be read.
    fn next_fetch(&self, now: Instant) -> Option<Instant> {
        match (self.asked, self.answered) {
            (Some(Asked { last, awaited, .. }), _) => {
                Some(last + SILENCE.max(last.saturating_duration_since(awaited?)))
            }
            _ if self.pages.len() >= PAGES => None,
            (None, Some((when, true))) => Some(when + POLL_PERIOD),
            _ => Some(now),
        }
    }

    pub(super) fn on_page(&mut self, page: Page, now: Instant) {
        let Some(asked) = self.asked.take_if(|_| page.serial == self.serial) else { return };
        self.serial += 1;
        self.answered = Some((now, page.is_empty() && page.end.complete.is_some()));
        self.ended = page.end.complete.and_then(|age| asked.first.checked_sub(age));
        if self.cursor == Cursor::default() {
            self.holds_since = page.end.holds_since;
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
        self.waits_since().is_some_and(|since| now >= since + SILENCE)
    }

    pub(super) fn has_timed_out(&self, now: Instant) -> bool {
        self.waits_since().zip(self.asked).is_some_and(|(since, asked)| {
            now >= since + TIMEOUT && asked.last >= since + TIMEOUT / 2
        })
    }

    /// Returns since when the receiver has been waiting for a page, with none to read meanwhile.
    fn waits_since(&self) -> Option<Instant> {
        self.asked.filter(|_| self.pages.is_empty())?.awaited
    }

    /// Stops waiting for an answer, so that the time from now on is not held against the recorder. The page is still taken
    /// if it comes. Otherwise a recorder that is wanted only in short spells would never get one through.
    pub(super) fn on_unwanted(&mut self) {
        if let Some(asked) = &mut self.asked {
            asked.awaited = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::protocol::{Fetch, FetchFields, PageEnd, PageMessage, PageWriter};
    use super::super::{Position, StreamId};
    use super::*;
    use crate::make;

    const ID: NodeId = make::node_id(2);

    fn page_for(Step { serial, cursor, from, lists_streams }: Step) -> Page {
        let (filters, position) = (&[TopicFilter::prefix("")], &Position::since(0));
        let (recorder, largest, now) = (ID, 1 << 20, 0);
        let fields = FetchFields {
            recorder,
            serial,
            cursor,
            from,
            largest,
            filters,
            position,
            lists_streams,
            now,
        };
        let fetch = Fetch::parse(&fields.encode(), now).unwrap();
        let id = StreamId { publisher: ID, registration: 0 };
        let mut page = PageWriter::new(&fetch, filters, Vec::new());
        let stream = page.stream(id, "a", false);
        page.message(stream, PageMessage { sequence: 0, time: 0, logged: 0, value: b"" });
        Page::parse(make::message(id, "page", 0, &page.finish(&fetch, &PageEnd::default())))
            .unwrap()
    }

    #[test]
    fn a_recorder_that_is_wanted_in_short_spells_is_asked_once_and_gets_its_page_through() {
        let (mut recorder, start) = (Recorder::new(ID), Instant::now());
        let step = recorder.poll_fetch(start).unwrap();
        for spell in 1..10 {
            recorder.on_unwanted();
            assert!(recorder.poll_fetch(start + spell * POLL_PERIOD).is_none());
        }
        recorder.on_page(page_for(step), start + 10 * POLL_PERIOD);
        assert!(recorder.next_entry().is_some());
    }

    #[test]
    fn a_fetch_that_nobody_has_waited_for_is_sent_again_and_its_age_does_not_count() {
        let (mut recorder, start) = (Recorder::new(ID), Instant::now());
        recorder.poll_fetch(start).unwrap();
        recorder.on_unwanted();
        let later = start + 10 * TIMEOUT;
        assert!(recorder.poll_fetch(later).is_some());
        assert!(!recorder.is_silent(later) && !recorder.has_timed_out(later));
        assert!(recorder.is_silent(later + SILENCE));
    }
}
