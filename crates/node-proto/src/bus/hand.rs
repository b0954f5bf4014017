//! A **hand** is one worker as a publisher sees it, with the jobs that it has been dealt and has not finished.

use std::time::{Duration, Instant};

use super::post::Post;
use crate::encoding::Fields;
use crate::protocol::letter::{Content, Job, Letter, Occasion, Report};
use crate::spool::Spool;
use crate::{NodeId, TopicFilter};

/// A worker holds the jobs that it does in this time and two round trips.
const HORIZON: Duration = Duration::from_millis(10);
/// It is dealt no more while it holds this many bytes.
const MAX_BYTES: usize = 1 << 20;
/// A job that has not been begun after this time and four round trips goes to a worker that is idle.
const PATIENCE: Duration = Duration::from_millis(50);
/// A letter takes no further jobs once it has this many bytes.
const LETTER: usize = 15_000;

#[derive(Debug)]
pub(super) struct Hand {
    pub(super) node: NodeId,
    pub(super) number: u64,
    pub(super) filter: TopicFilter,
    pub(super) stage: Stage,
    /// The worker is no longer in its node's record, and its last report is on the way.
    pub(super) is_withdrawn: bool,
    /// What the last letter of the end has said: whether no job of the group was in doubt.
    was_complete: bool,
    pub(super) round_trip: Duration,
    /// While the worker has yet to answer, the time until which it is waited for.
    pub(super) awaited_until: Option<Instant>,
    /// The largest value that the worker takes.
    largest: usize,
    /// The unfinished jobs, each with when it was dealt.
    jobs: Spool<Instant>,
    bytes: usize,
    /// How many of them have been written to the worker.
    written: usize,
    finished: u64,
    /// The jobs before this number are known to have been begun.
    begun: u64,
    /// How many unfinished jobs the worker may have.
    window: usize,
    /// A worker that has given jobs back is dealt none until it finishes one, or until this time.
    pub(super) rests_until: Option<Instant>,
    /// The group's count of turns when the worker was last dealt a job.
    pub(super) last_turn: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// The publisher has had no topic for the worker.
    Unneeded,
    /// The worker has been needed since this time, and there is no session yet.
    Connecting(Instant),
    /// The same, and it has been invited at this reading of the publisher's clock.
    Invited(Instant, u64),
    Ready,
    /// The worker has been asked for its jobs, and has not answered.
    Recalled,
    /// The worker has been told that the publisher has nothing more, and has not answered.
    Ending,
    /// The worker keeps its jobs, and the publisher need not stay for them.
    Ended,
}

impl Hand {
    pub(super) fn new(
        node: NodeId,
        number: u64,
        filter: TopicFilter,
        round_trip: Duration,
    ) -> Self {
        Self {
            node,
            number,
            filter,
            stage: Stage::Unneeded,
            is_withdrawn: false,
            was_complete: false,
            round_trip,
            awaited_until: None,
            largest: 0,
            jobs: Spool::default(),
            bytes: 0,
            written: 0,
            finished: 0,
            begun: 0,
            window: 1,
            rests_until: None,
            last_turn: 0,
        }
    }

    /// Whether the worker has answered its invitation, and is not leaving.
    pub(super) fn is_present(&self) -> bool {
        !self.is_withdrawn
            && !matches!(self.stage, Stage::Unneeded | Stage::Connecting(_) | Stage::Invited(..))
    }

    /// Whether the worker takes a value of this job's size.
    #[inline]
    pub(super) fn fits(&self, job: &Job<'_>) -> bool {
        !matches!(job.content, Content::Message { body, .. } if body.value.len() > self.largest)
    }

    pub(super) fn unfinished(&self) -> usize {
        self.jobs.len()
    }

    /// Gives back the memory that a burst of jobs has taken.
    pub(super) fn shrink(&mut self) {
        self.jobs.shrink();
    }

    /// Whether the worker can be dealt a job. A publisher that `hands_over` all that it has disregards the worker's room.
    pub(super) fn takes_job(&self, hands_over: bool) -> bool {
        let has_room =
            self.jobs.len() < self.window && self.bytes < MAX_BYTES && self.rests_until.is_none();
        matches!(self.stage, Stage::Ready | Stage::Ended)
            && !self.is_withdrawn
            && (has_room || hands_over)
    }

    /// Deals a job, or a gap in its place if the worker takes no value of that size.
    #[inline]
    pub(super) fn deal(&mut self, mut job: Job<'_>, now: Instant) {
        if !self.fits(&job) {
            job.content = Content::Gap(job.loss());
        }
        self.bytes += self.jobs.push_with(now, |bytes| job.put(bytes));
        self.stage = Stage::Ready;
    }

    /// Writes the jobs that have been dealt since the last call.
    pub(super) fn write_jobs(&mut self, post: &mut Post) {
        while let (jobs, count @ 1..) = self.jobs.run(self.written, LETTER) {
            post.write(self.node, &Letter::Jobs { worker: self.number, jobs });
            self.written += count;
        }
    }

    /// Tells the worker that nothing more will come, and again whenever `is_complete` changes after that.
    pub(super) fn write_end(&mut self, is_complete: bool, post: &mut Post) {
        let is_due = match self.stage {
            Stage::Ready => true,
            Stage::Ending | Stage::Ended => is_complete != self.was_complete,
            _ => false,
        };
        if is_due && !self.is_withdrawn {
            if self.stage == Stage::Ready {
                self.stage = Stage::Ending;
            }
            self.was_complete = is_complete;
            post.write(self.node, &Letter::End { worker: self.number, is_complete });
        }
    }

    /// Returns the topic of the first job that may not have been begun, and when it has waited for too long.
    pub(super) fn overdue(&self) -> Option<(&str, Instant)> {
        let (&dealt, job) = self.jobs.get(self.begun.saturating_sub(self.finished) as usize)?;
        let topic = Job::parse(&mut Fields(job.bytes()))?.topic;
        (self.stage == Stage::Ready).then_some((topic, dealt + self.patience()))
    }

    /// Takes a report. `take_back` is called with each job that the worker gives back.
    pub(super) fn on_report(
        &mut self,
        report: Report,
        largest: usize,
        take_back: impl FnMut(Job<'_>),
        now: Instant,
    ) {
        let newly_finished = report.finished.saturating_sub(self.finished).min(self.written as u64);
        for _ in 0..newly_finished {
            self.bytes -= self.jobs.get(0).map_or(0, |(_, job)| job.len());
            self.jobs.pop_keeping_room();
        }
        self.finished += newly_finished;
        self.written -= newly_finished as usize;
        self.rests_until.take_if(|_| newly_finished > 0);
        // The window at most doubles with each round, because one quick job says little about the next.
        let fitting =
            (HORIZON + 2 * self.round_trip).as_nanos().checked_div(report.pace.into()).unwrap_or(1);
        self.window = fitting.clamp(1, (self.window as u64 + newly_finished).into()) as usize;
        self.largest = largest;

        let kept = report.kept.saturating_sub(self.finished).min(self.jobs.len() as u64) as usize;
        match (report.occasion, self.stage) {
            (Occasion::Invited, Stage::Invited(..)) => self.stage = Stage::Ready,
            (Occasion::Ended, Stage::Ending) if kept == self.jobs.len() => {
                self.stage = Stage::Ended
            }
            (Occasion::Left, _) => self.take_back(0, kept, take_back),
            (Occasion::Recalled, stage) => {
                if kept < self.jobs.len() {
                    self.rests_until = Some(now + self.patience());
                }
                self.take_back(kept, kept, take_back);
                self.begun = self.finished + kept as u64;
                match stage {
                    Stage::Recalled => self.stage = Stage::Ready,
                    // A worker that gives jobs back unasked is leaving.
                    _ => self.is_withdrawn = true,
                }
            }
            _ => {}
        }
    }

    /// Starts over after the session has ended. The worker may have begun any of its jobs, which it keeps only if they were
    /// handed over.
    pub(super) fn on_break(&mut self, take_back: impl FnMut(Job<'_>)) {
        if self.stage != Stage::Ended {
            self.take_back(0, usize::MAX, take_back);
        }
        *self = Self {
            is_withdrawn: self.is_withdrawn,
            ..Self::new(self.node, self.number, self.filter.clone(), self.round_trip)
        };
    }

    /// Removes the jobs from an index on. Those before the index `begun` are marked as delivered again.
    fn take_back(&mut self, from: usize, begun: usize, mut take_back: impl FnMut(Job<'_>)) {
        let all = std::mem::take(&mut self.jobs);
        for (index, (&dealt, bytes)) in (0..).map_while(|index| all.get(index)).enumerate() {
            if index < from {
                self.jobs.push(dealt, bytes);
            } else if let Some(job) = Job::parse(&mut Fields(bytes.bytes())) {
                self.bytes -= bytes.len();
                take_back(Job { is_redelivered: job.is_redelivered || index < begun, ..job });
            }
        }
        self.written = self.written.min(from);
    }

    fn patience(&self) -> Duration {
        PATIENCE + 4 * self.round_trip
    }
}
