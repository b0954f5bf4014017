//! A receiver that starts in the past, and asks recorders for whatever its publishers no longer have.
//!
//! It has an ordinary subscription, which is its **live** source, and each recorder is another source. A message is named by
//! its stream and its number, so the sources need not know of each other: `merge` drops what comes twice, and finds the
//! holes. This module decides which source to read, and when a hole is a gap.
//!
//! The receiver first reads every recorder to its end, which is its **opening**. Then it reads the live source, and goes
//! back to the recorders only while a stream is stalled. A recorder that restarts holds the live source back only while it
//! reads another recorder, since what it has taken from a publisher and not written is lost if it is killed.

mod departures;
mod merge;
mod position;
mod protocol;
mod recorder;
mod review;
mod stall;

use std::task::{Poll, Waker};
use std::time::{Duration, Instant, SystemTime};

use fanwire_core::Error;
use fanwire_core::limits::refusal;

use crate::delivery::{Delivery, Loss, Reader, TopicGap, TopicMessage};
use crate::topic::FilterMap;
use crate::{Core, NodeId, Now, Policy, QueueConfig, TopicFilter};
pub use departures::Departures;
use departures::Hearsay;
use merge::{Held, Merge, Origin};
pub use position::{MARGIN, MAX_STREAMS, Position, StreamId, StreamPosition, StreamState};
pub use protocol::{
    Cursor, Fetch, OVERHEAD, PAGE, PageEnd, PageMessage, PageStream, PageWriter, fetch_prefix,
    page_topic, presence_topic,
};
use protocol::{FetchFields, Page};
use recorder::Recorder;
use review::{Doubt, Ground, Review, Sources};
use stall::{Certainty, Source};

/// A source is given this long to get a message that another one has shown to exist.
const GRACE: Duration = Duration::from_millis(250);
/// While it waits for something, the receiver has a turn this often.
const TICK: Duration = Duration::from_millis(10);
/// The receiver stops waiting to meet its publishers and recorders after this time.
const SETTLING: Duration = Duration::from_secs(10);
/// If its last recorder goes during the opening, the receiver waits this long for one to come back.
const RETURN: Duration = Duration::from_secs(10);
/// The receiver uses at most this many recorders.
const MAX_RECORDERS: usize = 8;
/// Of the gaps that belong to no stream, at most this many wait for the recorders.
const MAX_DOUBTS: usize = 4096;
/// A live source that has brought this many blocks since the opening has named all of its streams.
const BLOCKS_TO_HEAR_ALL: u32 = 4096;
/// A review visits every stall, and a live block may hold only one message. So one review serves for a further block
/// for each of so many stalls.
const STALLS_PER_BLOCK: usize = 16;

/// A message, a gap or a note, with the time when it was first recorded or else received.
#[derive(Debug)]
pub struct Entry {
    /// The message or the gap. A gap that [is none](Loss::is_gap) is a note.
    pub delivery: Delivery,
    /// The time, in nanoseconds since 1970.
    pub logged: u64,
}

/// Where a receiver starts.
#[derive(Debug)]
pub enum Start {
    /// With what is published from now on, as an ordinary receiver does.
    Now,
    /// At a position. If no recorder holds all since then, that is a gap.
    At(Position),
    /// At the position of a recorder that has been down, which asks others only if there are any.
    Restart(Position),
}

/// The state of a receiver that catches up.
///
/// Its driver registers the [`Self::fetch_topic`]. It calls [`Self::next_entry`] until that has nothing, and then
/// [`Self::turn`]. After a turn it publishes [the fetches](Self::take_fetches).
#[derive(Debug)]
pub struct CatchUp {
    own: NodeId,
    /// None of them covers another, and each has a reader in `live`.
    filters: Vec<TopicFilter>,
    live: Vec<Reader>,
    /// The index of the reader whose turn it is.
    live_turn: usize,
    /// How sure the live source is of where a stream starts.
    live_certainty: Certainty,
    /// When the live source was last found empty.
    live_ended: Option<Instant>,
    live_blocks: u32,
    /// So many further live blocks may be read before the next review.
    live_allowance: usize,
    presence: Reader,
    pages: Reader,
    recorders: Vec<Recorder>,
    merge: Merge,
    doubts: Vec<Doubt>,
    hearsay: Hearsay,
    /// The gaps that belong to no stream, and are ready to be delivered.
    reports: Vec<Entry>,
    /// The source that is being read, with its index if it is a recorder.
    reading: Option<(Origin, usize)>,
    opening: Option<Opening>,
    created: Instant,
    /// The same time by the wall clock.
    started: u64,
    is_settled: bool,
    fetch_topic: String,
    fetches: Vec<Vec<u8>>,
    largest: usize,
    /// The time of the last turn by the wall clock.
    now: u64,
    deadline: Option<Instant>,
    next_pruning: Instant,
}

#[derive(Debug)]
struct Opening {
    /// The position's `told` at the start.
    told: u64,
    needs_recorder: bool,
    /// When there last was a recorder.
    had_recorder: Option<Instant>,
}

impl CatchUp {
    /// Subscribes to the `filters`, each with a queue of these settings.
    pub fn new(
        core: &mut Core,
        filters: &[TopicFilter],
        queue: QueueConfig,
        start: Start,
        now: Now,
    ) -> Result<Self, Error> {
        if queue.policy == Policy::LatestPerTopic {
            let what = "the overflow policy of a receiver that catches up";
            return Err(
                refusal(what, format_args!("latest-per-topic"), "block or drop-oldest").into()
            );
        }
        let (own, largest) = (core.identity().0, core.identity().1.max_message_bytes);
        let (subscriber, wall) = (core.subscriber()?, nanos(now.time));
        let needs_recorder = matches!(start, Start::At(_));
        let (position, opening) = match start {
            Start::Now => (Position::live(wall), None),
            Start::At(mut position) | Start::Restart(mut position) => {
                position.on_resume();
                let opening = Opening { told: position.told, needs_recorder, had_recorder: None };
                (position, Some(opening))
            }
        };
        let earlier =
            opening.as_ref().map(|_| Duration::from_nanos(wall.saturating_sub(position.time)));
        let fetch_topic = format!("{}{own}-{}", fetch_prefix(), subscriber.queue_count());
        let mut add = |filter: &TopicFilter, queue, earlier| {
            subscriber.add_catching_up_queue(filter, queue, earlier, now.instant)
        };
        let filters = without_overlap(filters)?;
        let live = filters.iter().map(|filter| add(filter, queue, earlier));
        let (live, are_backdated): (Vec<_>, Vec<_>) = live.collect::<Result<_, _>>()?;
        let own_queue = QueueConfig { bytes: 2 * MAX_RECORDERS * PAGE, policy: Policy::DropOldest };
        Ok(Self {
            own,
            filters,
            live,
            live_turn: 0,
            live_certainty: if are_backdated.contains(&false) {
                Certainty::Unsure
            } else {
                Certainty::Sure
            },
            live_ended: None,
            live_blocks: 0,
            live_allowance: 0,
            presence: add(
                &presence_topic().into(),
                QueueConfig { bytes: 1 << 16, ..own_queue },
                None,
            )?
            .0,
            pages: add(&page_topic(&fetch_topic).into(), own_queue, None)?.0,
            recorders: Vec::new(),
            merge: Merge::new(position),
            doubts: Vec::new(),
            hearsay: Hearsay::default(),
            reports: Vec::new(),
            reading: None,
            opening,
            created: now.instant,
            started: wall,
            is_settled: false,
            fetch_topic,
            fetches: Vec::new(),
            largest,
            now: wall,
            deadline: None,
            next_pruning: now.instant,
        })
    }

    /// The topic that the fetches are published on.
    pub fn fetch_topic(&self) -> &str {
        &self.fetch_topic
    }

    /// Returns the position after the last entry that has been returned.
    pub fn position(&self) -> &Position {
        &self.merge.position
    }

    /// Whether the receiver has yet to be told that its node has [met everybody](Core::has_snapshot).
    pub fn is_settling(&self) -> bool {
        !self.is_settled
    }

    /// Notes that the node has met the publishers of all its subscriptions, and so the recorders too.
    pub fn on_settled(&mut self) {
        self.is_settled = true;
    }

    /// Whether the opening is over, no stream is stalled, and no gap waits for the recorders.
    pub fn is_live(&self) -> bool {
        self.opening.is_none() && self.merge.stalls.is_empty() && self.doubts.is_empty()
    }

    /// Whether each of the filters has a recorder that records all of its topics.
    pub fn is_recorded(&self) -> bool {
        self.is_recorded_since(u64::MAX)
    }

    /// Whether messages may have arrived that wait until the node has met everybody.
    pub fn is_withholding(&self, now: Instant) -> bool {
        self.is_meeting_recorders(now) || (!self.is_settled && self.merge.has_parked())
    }

    /// Returns the next of the entries that are at hand.
    #[inline(always)]
    pub fn next_entry(&mut self) -> Option<Entry> {
        loop {
            if self.merge.has_due()
                && let Some(entry) = self.next_report().or_else(|| self.merge.next_due(self.now))
            {
                return Some(entry);
            }
            let Some((origin, index)) = &self.reading else { return self.next_report() };
            let (delivery, logged) = match origin.source {
                Source::Live => (self.live[self.live_turn].next_taken()?, self.now),
                Source::Recorder(_) => self.recorders[*index].next_entry()?,
            };
            let outcome = match delivery {
                Delivery::Message(message) => self.merge.on_message(message, logged, origin),
                Delivery::Gap(gap) => {
                    self.on_gap(gap, logged, *origin);
                    continue;
                }
            };
            if let Some(recorder) = self.recorders.get_mut(*index) {
                recorder.usefulness += if matches!(outcome, Err(Held::Dropped)) { -1 } else { 1 };
            }
            match outcome {
                Ok(entry) => return Some(entry),
                Err(Held::Parked) if review::is_overrun(&self.merge, origin.source) => {
                    self.reading = None
                }
                Err(_) => {}
            }
        }
    }

    /// Decides how to go on. It is ready with true if there may be further entries, and with false once the node has closed
    /// or a subscription has been withdrawn. Otherwise the `waker` is woken by news, and a turn is due at [the
    /// deadline](Self::deadline).
    pub fn turn(&mut self, waker: Option<&Waker>, Now { instant: now, time }: Now) -> Poll<bool> {
        (self.now, self.reading, self.deadline) = (nanos(time), None, None);
        self.is_settled |= now >= self.created + SETTLING;
        let is_open = self.read_recorders(waker, now);
        let live = self.poll_live(waker, now);
        if live == Poll::Ready(false) {
            return live;
        }
        if let Some(opening) = self.opening.as_mut().filter(|_| !self.recorders.is_empty()) {
            opening.had_recorder = Some(now);
        }
        if self.knows_all_sources(now)
            && self.opening.is_some()
            && self.recorders.iter().all(|it| it.has_ended_since(self.created))
        {
            self.end_opening();
        }
        if self.is_settled
            && self.opening.is_none()
            && self.merge.has_unheard
            && (live.is_pending() || self.live_blocks >= BLOCKS_TO_HEAR_ALL)
        {
            let is_wanted = |topic: &str| self.filters.iter().any(|filter| filter.matches(topic));
            self.merge.doubt_unheard(is_wanted, now + GRACE);
        }
        for doubt in self.hearsay.take_doubts(&self.merge.position, live.is_pending(), now) {
            self.doubt(doubt, self.now);
        }
        if self.is_live() && self.reports.is_empty() {
            self.merge.position.reached = self.started;
            self.recorders.iter_mut().for_each(Recorder::on_unwanted);
            self.deadline = (!self.is_settled).then_some(now + TICK).or(self.hearsay.deadline);
            if live.is_ready() {
                self.read_live(now);
            } else if self.is_settled && now >= self.next_pruning {
                self.next_pruning = now + Duration::from_secs(1);
                self.merge.position.on_complete(self.hearsay.complete_until(self.now));
            }
            return live;
        }
        // What is stalled stays out of the position, so that a program which resumes gets it from a recorder.
        if !is_open {
            return Poll::Ready(false);
        }
        self.deadline = Some(now + TICK);
        if self.repair(live.is_ready(), now) { Poll::Ready(true) } else { Poll::Pending }
    }

    /// Returns when a turn is due even if nothing arrives.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Takes the values that are to be published on the [`Self::fetch_topic`]. One that is lost is sent again.
    pub fn take_fetches(&mut self) -> impl Iterator<Item = Vec<u8>> {
        self.fetches.drain(..)
    }

    /// Notes that a recorder has been heard, or has gone. A turn does that for what has come on the recorders' topic.
    pub fn on_presence(&mut self, id: NodeId, is_present: bool) {
        self.reading = None;
        let is_new = id != self.own && self.recorders.iter().all(|recorder| recorder.id != id);
        if !is_present {
            self.recorders.retain(|recorder| recorder.id != id);
        } else if is_new && self.recorders.len() < MAX_RECORDERS {
            self.recorders.push(Recorder::new(id));
        }
    }

    /// Takes a recorder's value on the recorders' topic. A turn does that for what has come there.
    pub fn on_presence_value(&mut self, id: NodeId, value: &[u8], now: Instant) {
        if id != self.own {
            self.on_presence(id, true);
            self.hearsay.on_value(value, &self.filters, now, self.now);
        }
    }

    /// Takes a recorder's page. A turn does that for what has come on the receiver's topic.
    pub fn on_page(&mut self, message: TopicMessage, now: Instant) {
        if let Some(recorder) = self.recorders.iter_mut().find(|it| it.id == message.publisher())
            && let Some(page) = Page::parse(message)
        {
            recorder.on_page(page, now);
        }
    }

    #[inline]
    fn next_report(&mut self) -> Option<Entry> {
        let entry = self.reports.pop()?;
        self.merge.position.told = self.merge.position.told.max(entry.logged);
        Some(entry)
    }

    #[cold]
    fn on_gap(&mut self, gap: TopicGap, logged: u64, origin: Origin) {
        let loss = gap.loss();
        if let Some(until) = loss.until {
            self.merge.on_gap(&gap, until, logged, &origin);
        } else if origin.source == Source::Live && loss.is_gap() {
            self.doubt(Doubt { gap, patience: origin.patience, ground: Ground::Live }, logged);
        } else if loss.is_gap()
            && self.opening.as_ref().is_some_and(|it| logged > it.told && logged >= origin.time)
        {
            // Later on the publishers themselves tell of such losses.
            self.report(&gap, logged);
        }
    }

    fn doubt(&mut self, doubt: Doubt, logged: u64) {
        if self.doubts.len() < MAX_DOUBTS {
            self.doubts.push(doubt)
        } else {
            self.report(&doubt.gap, logged)
        }
    }

    /// Passes on a gap that belongs to no stream. It gets no count, since the streams count their own holes.
    fn report(&mut self, gap: &TopicGap, logged: u64) {
        let gap = TopicGap::new(gap.publisher(), gap.topic(), Loss::UNKNOWN);
        self.reports.push(Entry { delivery: Delivery::Gap(gap), logged });
        self.reading = None;
    }

    /// Learns which recorders there are, and takes their pages. Returns false once the node has closed.
    fn read_recorders(&mut self, waker: Option<&Waker>, now: Instant) -> bool {
        while self.presence.poll_take(waker, now) == Poll::Ready(true) {
            match self.presence.next_taken() {
                Some(Delivery::Message(message)) => {
                    self.on_presence_value(message.publisher(), message.value(), now)
                }
                Some(Delivery::Gap(gap)) if !gap.is_coarse() && gap.publisher() != self.own => {
                    let (loss, state) = (gap.loss(), StreamState::after(gap.loss()));
                    self.on_presence(
                        gap.publisher(),
                        state == StreamState::Going && loss.until.is_some(),
                    );
                    if loss.is_gap() {
                        self.hearsay.on_gap(loss, now);
                    } else if state == StreamState::Ended && self.recorders.is_empty() {
                        self.hearsay.on_last_goodbye();
                    }
                }
                _ => {}
            }
        }
        let is_open = loop {
            match self.pages.poll_take(waker, now) {
                Poll::Ready(true) => {}
                outcome => break outcome.is_pending(),
            }
            if let Some(Delivery::Message(message)) = self.pages.next_taken() {
                self.on_page(message, now);
            }
        };
        self.recorders.retain(|recorder| !recorder.has_timed_out(now));
        is_open
    }

    /// Finds a live reader that has entries, in turn.
    fn poll_live(&mut self, waker: Option<&Waker>, now: Instant) -> Poll<bool> {
        let mut is_closed = false;
        for _ in 0..self.live.len() {
            self.live_turn = (self.live_turn + 1) % self.live.len();
            match self.live[self.live_turn].poll_take(waker, now) {
                Poll::Ready(true) => return Poll::Ready(true),
                outcome => is_closed |= outcome.is_ready(),
            }
        }
        self.live_ended = Some(now);
        if is_closed { Poll::Ready(false) } else { Poll::Pending }
    }

    /// Whether no further recorder or publisher is expected.
    fn knows_all_sources(&self, now: Instant) -> bool {
        let opening =
            self.opening.as_ref().filter(|it| it.needs_recorder && self.recorders.is_empty());
        self.is_settled
            && opening.and_then(|it| it.had_recorder).is_none_or(|last| now >= last + RETURN)
    }

    fn is_meeting_recorders(&self, now: Instant) -> bool {
        self.opening.is_some() && !self.is_settled && now < self.created + GRACE
    }

    /// Whether the streams that only the live source has shown must wait for the recorded ones.
    fn defers_starts(&self, now: Instant) -> bool {
        let has_more = |it: &Recorder| !it.has_ended_since(self.created) && !it.is_silent(now);
        self.is_meeting_recorders(now)
            || self
                .opening
                .as_ref()
                .is_some_and(|it| it.needs_recorder || self.recorders.iter().any(has_more))
    }

    fn is_recorded_since(&self, time: u64) -> bool {
        let recorders = self.recorders.iter().filter(|it| it.holds_since <= time);
        self.filters.iter().all(|filter| recorders.clone().any(|it| it.records_all(filter)))
    }

    fn end_opening(&mut self) {
        let since = self.merge.position.needs_since();
        if self.opening.take().is_some_and(|it| it.needs_recorder) && !self.is_recorded_since(since)
        {
            self.report(&TopicGap::new(NodeId::UNKNOWN, "", Loss::UNKNOWN), self.now);
        }
    }

    /// Gives up what no source has, and reads a source that may have the rest. Returns whether there is anything to read.
    fn repair(&mut self, has_live: bool, now: Instant) -> bool {
        if has_live && self.live_allowance > 0 && !review::is_full(&self.merge, Source::Live) {
            self.live_allowance -= 1;
            self.read_live(now);
            return true;
        }
        self.live_allowance = 0;
        let sources = Sources {
            recorders: &self.recorders,
            live_ended: self.live_ended.filter(|_| !has_live),
            is_settled: self.knows_all_sources(now),
            defers_starts: self.defers_starts(now),
            opening: self.opening.as_ref().map(|_| self.created),
        };
        let Review { verdicts, reports, unheard, wants_live, wanted, from } =
            sources.review(&self.merge, &mut self.doubts);
        reports.iter().for_each(|gap| self.report(gap, self.now));
        if self.filters.len() > 1 || !self.filters.iter().all(TopicFilter::is_exact) {
            unheard.into_iter().for_each(|publisher| {
                self.report(&TopicGap::new(publisher, "", Loss::UNKNOWN), self.now)
            });
        }
        self.merge.decide(verdicts);
        if self.merge.has_due() || !self.reports.is_empty() {
            return true;
        }
        let mut is_served = false;
        for (index, recorder) in self.recorders.iter_mut().enumerate() {
            if !wanted.contains(&index) {
                recorder.on_unwanted();
            }
        }
        for index in wanted {
            let recorder = &mut self.recorders[index];
            if is_served {
                recorder.on_unwanted();
                continue;
            }
            recorder.reach_back(from);
            let time = recorder.poll_page();
            if let Some(step) = recorder.poll_fetch(now) {
                let fields = FetchFields {
                    recorder: recorder.id,
                    serial: step.serial,
                    cursor: step.cursor,
                    from: step.from,
                    largest: self.largest,
                    filters: &self.filters,
                    position: &self.merge.position,
                    lists_streams: step.lists_streams,
                    now: self.now,
                };
                self.fetches.push(fields.encode());
            }
            // One that has had nothing new of late is only being polled, and must not keep the others from their turns.
            is_served = !recorder.is_silent(now) && !recorder.has_ended_since(self.created);
            if let Some(time) = time {
                let certainty =
                    if recorder.lateness == 0 { Certainty::Sure } else { Certainty::Unsure };
                // The other sources have had their time for what is older than the receiver.
                let patience = if self.opening.is_some() { self.created } else { now } + GRACE;
                let source = Source::Recorder(recorder.id);
                self.reading = Some((
                    Origin { source, certainty, defers_starts: false, time, patience },
                    index,
                ));
                is_served = true;
            }
        }
        if self.reading.is_none() && has_live && wants_live {
            self.live_allowance = self.merge.stalls.len() / STALLS_PER_BLOCK;
            self.read_live(now);
        }
        self.reading.is_some()
    }

    fn read_live(&mut self, now: Instant) {
        let origin = Origin {
            source: Source::Live,
            certainty: self.live_certainty,
            defers_starts: self.defers_starts(now),
            time: 0,
            patience: now + GRACE,
        };
        self.live_blocks = self.live_blocks.saturating_add(self.opening.is_none().into());
        self.reading = Some((origin, usize::MAX));
    }
}

/// Returns a time in nanoseconds since 1970. An earlier one becomes 0.
pub fn nanos(time: SystemTime) -> u64 {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    since.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// Leaves out the filters that others cover, so that no stream goes to two queues. It fails if a pattern shares only some
/// of its topics with another filter.
fn without_overlap(filters: &[TopicFilter]) -> Result<Vec<TopicFilter>, Error> {
    let all = FilterMap::of(filters);
    let widest = all.iter().map(|(filter, _)| filter).filter(|it| all.covering(it).count() == 1);
    let filters = Vec::from_iter(itertools::sorted(widest));
    for pattern in filters.iter().filter(|filter| filter.is_pattern()) {
        if let Some(other) = filters.iter().find(|&it| it != pattern && it.overlaps(pattern)) {
            return Err(Error::Config(format!(
                "{pattern} and {other} can match the same topic, so they cannot catch up together; use one wider pattern"
            )));
        }
    }
    Ok(filters)
}
