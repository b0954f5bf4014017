//! Makes one sequence for each stream out of the entries of several sources.
//!
//! Each source has every stream in order, but may have holes. An entry that comes next is delivered, and one that has been
//! delivered is dropped. One that is ahead [stalls](super::stall) its stream, until another source has brought what is
//! missing or the owner gives that up.

use std::time::Instant;

use foldhash::HashMap;

use super::Entry;
use super::position::{Position, StreamId, StreamPosition, StreamState};
use super::stall::{Certainty, End, Parked, Source, Stall};
use crate::delivery::{Delivery, Loss, TopicGap, TopicMessage};

#[derive(Debug)]
pub(super) struct Merge {
    /// It covers exactly the entries that have been returned.
    pub(super) position: Position,
    pub(super) stalls: HashMap<StreamId, Stall>,
    /// The stalls that may have something to deliver, each with what the owner has decided about it.
    due: Vec<(StreamId, Verdict)>,
    /// The memory of each source's parked messages.
    parked_bytes: HashMap<Source, usize>,
    /// A recorder has brought an entry of a stream whose publisher has not been heard.
    pub(super) has_unheard: bool,
}

/// What is known of the source that is being read.
#[derive(Debug, Clone, Copy)]
pub(super) struct Origin {
    pub(super) source: Source,
    /// How sure it is of the start of a stream that has not begun.
    pub(super) certainty: Certainty,
    /// Such a stream must wait in any case, so that older ones come first.
    pub(super) defers_starts: bool,
    /// Such a stream has no entry that was recorded before this time.
    pub(super) time: u64,
    /// The [patience](Stall::patience) of a stall that it causes.
    pub(super) patience: Instant,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    /// Deliver what no longer waits for anything.
    GoOn,
    /// No source has what is missing next.
    GiveUp,
    /// The same, and a recorder that reaches back to the position's time has had nothing earlier.
    GiveUpCovered,
}

impl Merge {
    pub(super) fn new(position: Position) -> Self {
        let (stalls, parked_bytes) = Default::default();
        Self { position, stalls, due: Vec::new(), parked_bytes, has_unheard: true }
    }

    pub(super) fn parked_bytes(&self, source: Source) -> usize {
        self.parked_bytes.get(&source).copied().unwrap_or(0)
    }

    pub(super) fn has_parked(&self) -> bool {
        self.parked_bytes.values().any(|&bytes| bytes > 0)
    }

    #[inline]
    pub(super) fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub(super) fn decide(&mut self, verdicts: impl IntoIterator<Item = (StreamId, Verdict)>) {
        self.due.extend(verdicts);
    }

    /// Takes a source's next message. Returns it if it is the next one of its stream.
    #[inline(always)]
    pub(super) fn on_message(
        &mut self,
        message: TopicMessage,
        logged: u64,
        origin: &Origin,
    ) -> Result<Entry, Held> {
        let label = message.label();
        let id = StreamId { publisher: label.publisher, registration: label.registration };
        let Some(stream) = self.position.streams.get_mut(&id) else {
            return Err(self.park(id, message, logged, origin));
        };
        stream.is_heard |= origin.source == Source::Live;
        self.has_unheard |= !stream.is_heard;
        if label.sequence != stream.next {
            let is_ahead = label.sequence > stream.next;
            return Err(if is_ahead {
                self.park(id, message, logged, origin)
            } else {
                Held::Dropped
            });
        }
        (stream.next, stream.state, stream.active) = (stream.next + 1, StreamState::Going, logged);
        if !self.stalls.is_empty()
            && let Some(stall) = self.stalls.get_mut(&id)
        {
            if stall.end.is_some() && stream.next > stall.known_until {
                stall.known_until = stream.next;
                outlive_end(stall, origin.source);
            }
            if stream.next >= stall.known_until || !stall.parked.is_empty() {
                self.due.push((id, Verdict::GoOn));
            }
        }
        Ok(Entry { delivery: Delivery::Message(message), logged })
    }

    /// Takes a source's next gap or note, which says that it brings nothing of a stream before the message `until`.
    pub(super) fn on_gap(
        &mut self,
        gap: &TopicGap,
        (registration, until): (u64, u64),
        logged: u64,
        origin: &Origin,
    ) {
        let (id, loss) = (StreamId { publisher: gap.publisher(), registration }, gap.loss());
        let (state, is_live) = (StreamState::after(loss), origin.source == Source::Live);
        let mut stream = self.position.streams.get_mut(&id);
        if let Some(stream) = &mut stream {
            // The note that ends a lost publisher's stream is no sign of that publisher.
            stream.is_heard |=
                is_live && (state == StreamState::Going || stream.state != StreamState::Cut);
            self.has_unheard |= !stream.is_heard;
            if is_live && state == StreamState::Going && stream.state == StreamState::Cut {
                stream.state = state;
            }
        }
        // A publisher that is heard tells its own end, whatever a recorder has lost of it.
        let is_heard = stream.as_ref().is_some_and(|stream| stream.is_heard);
        let state = if state == StreamState::Cut && is_heard && !is_live {
            StreamState::Going
        } else {
            state
        };
        let is_news = match &stream {
            Some(stream) if state == StreamState::Cut && is_live => {
                until > stream.next || stream.state == StreamState::Going
            }
            // A publisher's streams also end after their open gaps.
            Some(stream) if is_live && stream.state == StreamState::Cut => until > stream.next,
            Some(stream) => (until, state) > (stream.next, stream.state),
            None => logged >= origin.time,
        };
        if !is_news || loss == Loss::OPENED.before(registration, until) {
            return;
        }
        let next = stream.map(|stream| stream.next);
        let certainty = match (loss.is_late, is_live) {
            (true, true) => Certainty::Unsure,
            (true, false) => Certainty::Missed,
            (false, _) => origin.certainty,
        };
        let origin = &Origin { certainty, ..*origin };
        let stall = self.stall(id, gap.topic(), until.saturating_sub(loss.count), logged, origin);
        if loss.is_gap() {
            stall.patience = stall.patience.max(origin.patience);
        }
        if until > stall.known_until {
            outlive_end(stall, origin.source);
        }
        stall.reach(origin.source, until);
        stall.known_until = stall.known_until.max(next.unwrap_or(0));
        let is_last = until == stall.known_until;
        stall.end = match (state, stall.end) {
            (_, Some(End::Known)) => stall.end,
            (StreamState::Ended, Some(End::Open(source))) if source == origin.source => stall.end,
            (StreamState::Ended, _) if is_last => Some(End::Known),
            (StreamState::Cut, _) if is_live => Some(End::Open(Source::Live)),
            (StreamState::Cut, None | Some(End::Unheard)) if is_last => {
                Some(End::Open(origin.source))
            }
            _ => stall.end,
        };
    }

    /// Stalls the streams that may have gone on without this receiver, because their publishers have not been heard.
    pub(super) fn doubt_unheard(&mut self, is_wanted: impl Fn(&str) -> bool, patience: Instant) {
        self.has_unheard = false;
        for (&id, stream) in &self.position.streams {
            if stream.state == StreamState::Going && !stream.is_heard && is_wanted(&stream.topic) {
                let new = || Stall::new(&stream.topic, stream.active, patience);
                let stall = self.stalls.entry(id).or_insert_with(new);
                stall.known_until = stall.known_until.max(stream.next);
                stall.end.get_or_insert(End::Unheard);
            }
        }
    }

    /// Returns the next entry that a stall no longer holds back. `now` is the time by the wall clock.
    pub(super) fn next_due(&mut self, now: u64) -> Option<Entry> {
        while let Some((id, verdict)) = self.due.last_mut() {
            let (id, verdict) = (*id, std::mem::replace(verdict, Verdict::GoOn));
            if let Some(entry) = self.release(id, verdict, now) {
                return Some(entry);
            }
            self.due.pop();
        }
        None
    }

    fn release(&mut self, id: StreamId, verdict: Verdict, now: u64) -> Option<Entry> {
        if !self.position.streams.contains_key(&id) {
            return self.begin(id, verdict);
        }
        let (stall, stream) = (self.stalls.get_mut(&id)?, self.position.streams.get_mut(&id)?);
        // What is released may make a stream go on that had been cut.
        self.has_unheard |= !stream.is_heard;
        while let Some(first) =
            stall.parked.first_entry().filter(|first| *first.key() <= stream.next)
        {
            let (sequence, parked) = first.remove_entry();
            *self.parked_bytes.entry(parked.source).or_default() -= parked.cost();
            if sequence == stream.next {
                (stream.next, stream.state, stream.active) =
                    (sequence + 1, StreamState::Going, parked.logged);
                return Some(Entry {
                    delivery: Delivery::Message(parked.message),
                    logged: parked.logged,
                });
            }
        }
        if stream.is_heard && stall.end != Some(End::Open(Source::Live)) {
            stall.end.take_if(|end| *end != End::Known);
        }
        let gives_up = verdict != Verdict::GoOn;
        let loss = if stream.next < stall.known_until {
            Loss::exactly(gives_up.then(|| stall.end_of_hole(stream.next))? - stream.next)
        } else {
            let loss = match stall.end {
                Some(End::Known) => Some(Loss::END),
                Some(_) => Some(gives_up.then_some(Loss::UNKNOWN)?),
                None => None,
            };
            // If a recorder brings more of a lost publisher, then only a recorder can tell how that ends.
            stream.is_heard &= loss.is_none_or(|loss| !loss.is_open);
            self.stalls.remove(&id);
            loss?
        };
        stream.next += loss.count;
        stream.state = StreamState::after(loss);
        // The gap is recorded at the time of the message after it, if there is one.
        let after = self.stalls.get(&id).and_then(|stall| stall.parked.get(&stream.next));
        stream.active = after.map_or(now, |parked| parked.logged);
        Some(gap(id, stream, loss))
    }

    /// Starts a stream if its start is settled. Returns a note of that start, or a gap if it may be too late.
    fn begin(&mut self, id: StreamId, verdict: Verdict) -> Option<Entry> {
        let Some((start, certainty)) = self.stalls.get(&id)?.start else {
            // The position has forgotten the stream, and all that is left of it must come from the sources again.
            let stall = self.stalls.get_mut(&id)?;
            stall.start = Some((stall.end_of_hole(0), Certainty::Missed));
            return None;
        };
        let loss = match (certainty, verdict) {
            (Certainty::Sure, _) | (Certainty::Unsure, Verdict::GiveUpCovered) => Loss::NONE,
            (_, Verdict::GoOn) => return None,
            _ => Loss::LATE,
        };
        self.position.make_room();
        let stall = &self.stalls[&id];
        let mut stream = StreamPosition::new(&stall.topic, start, StreamState::Going, stall.logged);
        stream.is_heard = stall.reached(Source::Live).is_some();
        self.has_unheard |= !stream.is_heard;
        Some(gap(id, self.position.streams.entry(id).or_insert(stream), loss))
    }

    #[cold]
    fn park(&mut self, id: StreamId, message: TopicMessage, logged: u64, origin: &Origin) -> Held {
        if logged < origin.time && !self.position.streams.contains_key(&id) {
            return Held::Dropped;
        }
        let (sequence, source) = (message.sequence(), origin.source);
        let stall = self.stall(id, message.topic(), sequence, logged, origin);
        if stall.reached(source) != Some(sequence) {
            stall.patience = stall.patience.max(origin.patience);
        }
        if sequence >= stall.known_until {
            outlive_end(stall, source);
        }
        stall.reach(source, sequence + 1);
        let parked = Parked { message, logged, source };
        let cost = parked.cost();
        if stall.parked.contains_key(&sequence) {
            return Held::Dropped;
        }
        stall.parked.insert(sequence, parked);
        *self.parked_bytes.entry(source).or_default() += cost;
        Held::Parked
    }

    /// Returns a stream's stall, for an entry that starts at the message `start`.
    fn stall(
        &mut self,
        id: StreamId,
        topic: &str,
        start: u64,
        logged: u64,
        origin: &Origin,
    ) -> &mut Stall {
        let has_begun = self.position.streams.contains_key(&id);
        let stall =
            self.stalls.entry(id).or_insert_with(|| Stall::new(topic, logged, origin.patience));
        if !has_begun && stall.reached(origin.source).is_none() {
            stall.propose_start(start, origin.certainty);
            stall.logged = stall.logged.min(logged);
        }
        if has_begun || !origin.defers_starts {
            self.due.push((id, Verdict::GoOn));
        }
        stall
    }
}

/// What has become of a message that is not the next one of its stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Held {
    Dropped,
    Parked,
}

/// Notes that a source has shown a stream to go on past the end that was said. A publisher that this receiver has lost
/// stays lost, whatever a recorder still gets from it.
fn outlive_end(stall: &mut Stall, source: Source) {
    stall.end.take_if(|end| source == Source::Live || *end != End::Open(Source::Live));
}

/// Makes the gap or the note that has brought a stream to where it is.
fn gap(id: StreamId, stream: &StreamPosition, loss: Loss) -> Entry {
    let gap = TopicGap::new(id.publisher, &stream.topic, loss.before(id.registration, stream.next));
    Entry { delivery: Delivery::Gap(gap), logged: stream.active }
}
