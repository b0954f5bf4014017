//! Works out which sources may still have what the stalled streams lack, and gives up what none has.

use std::collections::BTreeSet;
use std::time::Instant;

use super::merge::{Merge, Verdict};
use super::position::{MARGIN, StreamId};
use super::recorder::Recorder;
use super::stall::{Certainty, End, Source, Stall};
use crate::NodeId;
use crate::delivery::{Loss, TopicGap};

/// A source is not chosen while its parked messages take this much memory.
const MAX_PARKED: usize = 4 << 20;
/// A source that has been chosen may park this much more, so that each review is followed by enough reading to pay for it.
const OVERRUN: usize = 1 << 20;
/// No more than this many streams are stalled at once. Beyond that, holes are given up at once.
const MAX_STALLS: usize = 1 << 17;

/// A gap that belongs to no stream. A recorder may still have its messages.
#[derive(Debug)]
pub(super) struct Doubt {
    pub(super) gap: TopicGap,
    pub(super) patience: Instant,
    pub(super) ground: Ground,
}

/// Where a doubt comes from, which decides what dispels it.
#[derive(Debug, Clone, Copy)]
pub(super) enum Ground {
    /// The live source has reported the gap.
    Live,
    /// A recorder has named the publisher. Reading any recorder to its end dispels the doubt.
    Hearsay,
    /// A recorder may have named a publisher. The recorders are read, and no gap follows.
    Precaution,
}

/// What is known of a receiver's sources.
#[derive(Debug)]
pub(super) struct Sources<'a> {
    pub(super) recorders: &'a [Recorder],
    /// When the live source was last found empty, if it still is.
    pub(super) live_ended: Option<Instant>,
    /// No further recorder or publisher is about to be met.
    pub(super) is_settled: bool,
    /// A stream that only the live source has shown waits for the older ones.
    pub(super) defers_starts: bool,
    /// When the opening began, if it is not over.
    pub(super) opening: Option<Instant>,
}

#[derive(Debug, Default)]
pub(super) struct Review {
    pub(super) verdicts: Vec<(StreamId, Verdict)>,
    /// The doubts that the recorders could not dispel.
    pub(super) reports: Vec<TopicGap>,
    /// The publishers that are given up without having been heard. They may have begun further topics.
    pub(super) unheard: BTreeSet<NodeId>,
    pub(super) wants_live: bool,
    /// The indices of the recorders that are to be read, the best first.
    pub(super) wanted: Vec<usize>,
    /// They must be read from this time on.
    pub(super) from: u64,
}

/// A set of sources. Each recorder has the bit of its index.
type Set = u32;
const LIVE: Set = 1 << 31;

pub(super) fn is_full(merge: &Merge, source: Source) -> bool {
    merge.parked_bytes(source) >= MAX_PARKED
}

/// Whether the source that is being read must stop.
pub(super) fn is_overrun(merge: &Merge, source: Source) -> bool {
    merge.parked_bytes(source) >= MAX_PARKED + OVERRUN
}

/// Whether some source has brought a stream of a gap's publisher, on its topic if it has one.
fn has_stream(merge: &Merge, gap: &TopicGap) -> bool {
    let begun = merge.position.streams.iter().map(|(id, stream)| (id, &*stream.topic));
    let mut all = begun.chain(merge.stalls.iter().map(|(id, stall)| (id, &*stall.topic)));
    all.any(|(id, topic)| {
        id.publisher == gap.publisher() && (gap.is_coarse() || topic == gap.topic())
    })
}

impl Sources<'_> {
    pub(super) fn review(&self, merge: &Merge, doubts: &mut Vec<Doubt>) -> Review {
        let mut review = Review { from: merge.position.time, ..Review::default() };
        let mut wanted =
            self.opening.map_or(0, |began| self.recorders_where(|it| !it.has_ended_since(began)));
        let mut blocked = Vec::new();
        let full = self.recorders_where(|it| is_full(merge, Source::Recorder(it.id)))
            | if is_full(merge, Source::Live) { LIVE } else { 0 };
        for (&id, stall) in &merge.stalls {
            let stream = merge.position.streams.get(&id);
            let hopes = self.hopes(stall, stream.map(|stream| stream.next));
            let is_deferred = stream.is_none() && self.defers_starts && stall.is_only_live();
            let has_sure_start =
                stream.is_none() && matches!(stall.start, Some((_, Certainty::Sure)));
            if !is_deferred
                && (has_sure_start
                    || (hopes == 0 && self.is_settled)
                    || merge.stalls.len() > MAX_STALLS)
            {
                review.verdicts.push((id, self.verdict(stall)));
                let is_at_end = stream
                    .is_some_and(|stream| !stream.is_heard && stream.next >= stall.known_until);
                if is_at_end && stall.end.is_some_and(|end| end != End::Known) {
                    review.unheard.insert(id.publisher);
                }
                continue;
            }
            wanted |= hopes;
            if hopes & !LIVE != 0 {
                review.from =
                    review.from.min(stream.map_or(u64::MAX, |it| it.active.saturating_sub(MARGIN)));
            }
            if let Some((_, first)) = stall
                .parked
                .first_key_value()
                .filter(|_| full != 0 && hopes & !full == 0 && !is_deferred)
            {
                blocked.push((first.logged, first.source, id));
            }
        }
        doubts.retain(|Doubt { gap, patience, ground }| {
            let hopes = self
                .recorders_where(|it| it.may_record(gap.topic()) && !it.has_ended_since(*patience));
            wanted |= hopes;
            let is_over = hopes == 0 && self.is_settled;
            let is_final = gap.loss().is_open && !gap.loss().is_late;
            let stands = match ground {
                Ground::Precaution => false,
                Ground::Hearsay => !self.recorders.iter().any(|it| it.has_ended_since(*patience)),
                Ground::Live if gap.loss() == Loss::MISSED => {
                    is_over
                        && (!has_stream(merge, gap) || (gap.is_coarse() && !self.is_covered("")))
                }
                Ground::Live => is_final || !self.is_covered(gap.topic()),
            };
            if is_over && stands {
                review.reports.push(gap.clone());
            }
            !is_over
        });
        // Every source that may help has run far ahead. So the holes before the oldest parked messages are given up.
        if wanted != 0
            && wanted & !full == 0
            && self.is_settled
            && let Some(&(_, oldest, _)) =
                blocked.iter().min_by_key(|&&(logged, _, id)| (logged, id))
        {
            let ids = blocked.iter().filter(|&&(_, source, _)| source == oldest);
            review.verdicts.extend(ids.map(|&(.., id)| (id, self.verdict(&merge.stalls[&id]))));
        }
        // The order of a hash table would make a simulation's seed give different runs.
        review.verdicts.sort_unstable_by_key(|&(id, _)| id);
        review.wants_live = full & LIVE == 0 && (!self.defers_starts || wanted & LIVE != 0);
        review.wanted =
            (0..self.recorders.len()).filter(|index| (wanted & !full) >> index & 1 != 0).collect();
        review.wanted.sort_by_key(|&index| self.recorders[index].lateness);
        review
    }

    /// Returns the sources that may still bring what a stall lacks.
    fn hopes(&self, stall: &Stall, next: Option<u64>) -> Set {
        let recorders = self.recorders_where(|recorder| {
            stall.may_come_from(Source::Recorder(recorder.id), next)
                && !recorder.has_ended_since(stall.patience)
                && recorder.may_record(&stall.topic)
        });
        let live = stall.may_come_from(Source::Live, next)
            && self.live_ended.is_none_or(|ended| ended < stall.patience);
        recorders | if live { LIVE } else { 0 }
    }

    fn verdict(&self, stall: &Stall) -> Verdict {
        if self.is_covered(&stall.topic) { Verdict::GiveUpCovered } else { Verdict::GiveUp }
    }

    /// Whether some recorder has a topic from the position's time on.
    fn is_covered(&self, topic: &str) -> bool {
        self.recorders
            .iter()
            .any(|it| it.has_answered() && it.lateness == 0 && it.may_record(topic))
    }

    fn recorders_where(&self, is_chosen: impl Fn(&Recorder) -> bool) -> Set {
        let chosen = self.recorders.iter().enumerate().filter(|(_, recorder)| is_chosen(recorder));
        chosen.map(|(index, _)| 1 << index).sum()
    }
}
