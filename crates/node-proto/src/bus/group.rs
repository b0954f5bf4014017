//! One worker group, as a publisher deals its messages out.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use compact_str::CompactString;

use super::context::Context;
use super::hand::{Hand, Stage};
use crate::config::connecting_time;
use crate::delivery::Loss;
use crate::encoding::Fields;
use crate::protocol::letter::{Content, Job, Letter, Occasion, Report};
use crate::publisher::{ClaimId, Staff, Work};
use crate::{NodeId, TopicFilter};

/// One turn of a topic deals at most this many jobs, so that the other topics do not wait for long.
const MAX_TURN: u64 = 1024;

#[derive(Debug)]
pub(super) struct Group {
    pub(super) claim: ClaimId,
    pub(super) hands: Vec<Hand>,
    pub(super) filters: BTreeMap<TopicFilter, FilterState>,
    /// The jobs that are dealt before the history's, by their topics. Workers have given them back, or they are gaps.
    returned: Returned,
    /// The workers that have answered their invitations since the last turn: each one's filter, and since when it has had that.
    /// The latter is `None` for a worker that has gone without an answer.
    unplaced: Vec<(TopicFilter, Option<u64>)>,
    turns: u64,
    pub(super) deadline: Option<Instant>,
}

#[derive(Debug, Default)]
pub(super) struct FilterState {
    /// Since when no worker has had the filter.
    pub(super) vacant_since: Option<Instant>,
    /// What was published before this reading of the clock has been dealt, or is in a gap.
    pub(super) floor: u64,
    staff: Option<Staff>,
}

#[derive(Debug, Default)]
struct Returned(BTreeMap<CompactString, VecDeque<Box<[u8]>>>);

/// How far the publisher has got with closing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Open,
    /// The publisher waits until the jobs are finished.
    Closing,
    /// It cannot wait any longer, and deals out all that is left.
    HandingOver,
}

impl Group {
    pub(super) fn new(claim: ClaimId) -> Self {
        Self {
            claim,
            hands: Vec::new(),
            filters: BTreeMap::new(),
            returned: Returned::default(),
            unplaced: Vec::new(),
            turns: 0,
            deadline: None,
        }
    }

    pub(super) fn add_gap(&mut self, topic: &str, loss: Loss) {
        if loss.is_gap() {
            self.returned.push(Job { topic, is_redelivered: false, content: Content::Gap(loss) });
        }
    }

    /// Takes a filter from the group. Returns what was left for it alone.
    pub(super) fn remove_filter(&mut self, filter: &TopicFilter, work: &mut Work<'_>) -> Loss {
        self.filters.remove(filter);
        let mut loss = work.remove_filter(self.claim, filter);
        let is_wanted = |topic: &str| self.filters.keys().any(|filter| wants(filter, topic));
        for job in
            self.returned.0.extract_if(.., |topic, _| !is_wanted(topic)).flat_map(|(_, jobs)| jobs)
        {
            loss.add(Job::parse(&mut Fields(&job)).map_or(Loss::UNKNOWN, |job| job.loss()));
        }
        loss
    }

    pub(super) fn on_report(&mut self, from: NodeId, report: Report, context: &Context) {
        let Some(index) =
            self.hands.iter().position(|hand| (hand.node, hand.number) == (from, report.worker))
        else {
            return;
        };
        let hand = &mut self.hands[index];
        if let Stage::Invited(_, invited) = hand.stage {
            // The worker has measured its age after the invitation was written, so this is never late.
            self.unplaced.push((
                hand.filter.clone(),
                (report.age > 0 || report.occasion == Occasion::Invited)
                    .then(|| invited.saturating_sub(report.age)),
            ));
        }
        let largest = context.post.session(from).map_or(0, |session| session.largest);
        hand.on_report(report, largest, |job| self.returned.push(job), context.now);
        if report.occasion == Occasion::Left {
            self.hands.remove(index);
        }
    }

    /// Takes back the jobs of a node's workers, whose session has ended.
    pub(super) fn on_break(&mut self, node: NodeId) {
        for hand in self.hands.iter_mut().filter(|hand| hand.node == node) {
            hand.on_break(|job| self.returned.push(job));
        }
    }

    /// Removes the withdrawn workers that owe no report.
    pub(super) fn remove_withdrawn(&mut self) {
        let is_gone = |hand: &mut Hand| {
            hand.is_withdrawn && matches!(hand.stage, Stage::Unneeded | Stage::Connecting(_))
        };
        self.unplaced.extend(self.hands.extract_if(.., is_gone).map(|hand| (hand.filter, None)));
    }

    /// Invites the workers, deals what they have room for, and recalls what waits in the wrong place.
    pub(super) fn turn(
        &mut self,
        phase: Phase,
        liveness: Duration,
        work: &mut Work<'_>,
        context: &mut Context,
    ) {
        self.deadline = None;
        for (filter, since) in self.unplaced.drain(..) {
            if let Some(state) = self.filters.get(&filter) {
                work.place(self.claim, &filter, since.map(|since| since.max(state.floor)));
            }
        }
        let forgotten = work.take_forgotten(self.claim);
        self.add_gap("", forgotten);
        if work.has_topics(self.claim) || !self.returned.0.is_empty() {
            self.invite(work.clock, context);
        }
        self.count_staff(liveness, work, context.now);
        for hand in &mut self.hands {
            hand.rests_until.take_if(|until| *until <= context.now);
        }
        let hands_over = phase == Phase::HandingOver;
        self.deal_returned(hands_over, context.now);
        self.deal_history(hands_over, work, context.now);
        for hand in &mut self.hands {
            hand.write_jobs(&mut context.post);
        }
        if !hands_over {
            self.recall(context);
        }
        if phase != Phase::Open {
            let is_dealt = self.count(work).0 == 0;
            let handed_over = self.hands.iter().map(Hand::unfinished).sum::<usize>();
            for hand in self.hands.iter_mut().filter(|_| hands_over || is_dealt) {
                // Nobody will know whether another worker lives to finish its jobs.
                let is_complete = is_dealt && hand.unfinished() == handed_over;
                hand.write_end(is_complete, &mut context.post);
            }
        }
        let rests = self.hands.iter().filter_map(|hand| hand.rests_until);
        self.deadline = rests.chain(self.deadline).min();
    }

    /// Counts the jobs that are not finished: those that some worker has or is awaited for, and those that are not waited for.
    /// Nobody can get the latter, or a worker has been handed them.
    pub(super) fn count(&self, work: &Work<'_>) -> (u64, u64) {
        let (mut awaited, mut unclaimed) = work.backlog(self.claim);
        for (topic, jobs) in &self.returned.0 {
            let is_awaited = |(filter, state): (&TopicFilter, &FilterState)| {
                wants(filter, topic) && state.staff.is_some_and(|staff| staff.is_awaited)
            };
            *(if self.filters.iter().any(is_awaited) { &mut awaited } else { &mut unclaimed }) +=
                jobs.len() as u64;
        }
        for hand in &self.hands {
            *(if hand.stage == Stage::Ended { &mut unclaimed } else { &mut awaited }) +=
                hand.unfinished() as u64;
        }
        (awaited, unclaimed)
    }

    fn invite(&mut self, clock: u64, context: &mut Context) {
        for hand in &mut self.hands {
            if hand.stage == Stage::Unneeded {
                hand.stage = Stage::Connecting(context.now);
                context.post.connect(hand.node);
            }
            if let Stage::Connecting(since) = hand.stage
                && context.post.session(hand.node).is_some()
            {
                hand.stage = Stage::Invited(since, clock);
                context.post.write(hand.node, &Letter::Invite { worker: hand.number });
            }
        }
    }

    /// Tells the history which filters have workers.
    fn count_staff(&mut self, liveness: Duration, work: &mut Work<'_>, now: Instant) {
        for hand in &mut self.hands {
            hand.awaited_until = match hand.stage {
                Stage::Connecting(since) | Stage::Invited(since, _) => {
                    Some(since + connecting_time(liveness, hand.round_trip))
                }
                _ => None,
            };
        }
        for (filter, state) in &mut self.filters {
            let hands = || self.hands.iter().filter(|hand| hand.filter == *filter);
            let is_awaited = |hand: &Hand| hand.awaited_until.is_none_or(|until| now < until);
            let ready = hands().filter(|hand| hand.is_present()).count();
            let staff = Staff { ready, is_awaited: hands().any(is_awaited) };
            if state.staff.replace(staff) != Some(staff) {
                work.set_staff(self.claim, filter, staff);
            }
            state.vacant_since =
                hands().next().is_none().then(|| state.vacant_since.unwrap_or(now));
        }
    }

    fn deal_returned(&mut self, hands_over: bool, now: Instant) {
        self.returned.0.retain(|topic, jobs| {
            while let Some(job) = jobs.front().and_then(|job| Job::parse(&mut Fields(job))) {
                // A value becomes a gap only if it is too large for every worker. One that has yet to answer may take it.
                let wanting = || self.hands.iter().filter(|hand| wants(&hand.filter, topic));
                let fits_present = wanting().any(|hand| hand.is_present() && hand.fits(&job));
                let awaited_until = (wanting().filter_map(|hand| hand.awaited_until).max())
                    .filter(|&until| !fits_present && !hands_over && now < until);
                self.deadline = self.deadline.into_iter().chain(awaited_until).min();
                let fits_any = fits_present || awaited_until.is_some();
                let takes =
                    |hand: &Hand| hand.takes_job(hands_over) && (hand.fits(&job) || !fits_any);
                let Some((hand, _)) = choose(&mut self.hands, topic, takes, &mut self.turns) else {
                    break;
                };
                hand.deal(job, now);
                jobs.pop_front();
            }
            !jobs.is_empty()
        });
    }

    fn deal_history(&mut self, hands_over: bool, work: &mut Work<'_>, now: Instant) {
        let mut passed = 0;
        while passed < work.turns(self.claim)
            && self.hands.iter().any(|hand| hand.takes_job(hands_over))
            && let Some((topic, waiting)) = work.next_turn(self.claim)
        {
            let is_held_up = self.returned.0.contains_key(topic);
            let takes = |hand: &Hand| !is_held_up && hand.takes_job(hands_over);
            let Some((hand, rivals)) = choose(&mut self.hands, topic, takes, &mut self.turns)
            else {
                work.pass(self.claim);
                passed += 1;
                continue;
            };
            passed = 0;
            let mut share = waiting.div_ceil(rivals).clamp(1, MAX_TURN);
            let mut has_misfit = false;
            work.take_turn(self.claim, |job| {
                has_misfit = !hand.fits(&job);
                if has_misfit {
                    self.returned.push(job);
                    return false;
                }
                hand.deal(job, now);
                share -= 1;
                share > 0 && hand.takes_job(hands_over)
            });
            if has_misfit {
                self.deal_returned(hands_over, now);
            }
        }
    }

    /// Asks for the jobs that have waited at a worker for too long, while another that could do them is idle.
    fn recall(&mut self, context: &mut Context) {
        let is_idle = |hand: &Hand| hand.unfinished() == 0 && hand.takes_job(false);
        if !self.hands.iter().any(is_idle) {
            return;
        }
        for index in 0..self.hands.len() {
            let has_taker = |&(topic, _): &(&str, Instant)| {
                self.hands.iter().any(|other| is_idle(other) && wants(&other.filter, topic))
            };
            match self.hands[index].overdue().filter(has_taker) {
                Some((_, due)) if due <= context.now => {
                    let hand = &mut self.hands[index];
                    hand.stage = Stage::Recalled;
                    context.post.write(hand.node, &Letter::Recall { worker: hand.number });
                }
                Some((_, due)) => {
                    self.deadline = Some(self.deadline.map_or(due, |other| other.min(due)))
                }
                None => {}
            }
        }
    }
}

impl Returned {
    fn push(&mut self, job: Job<'_>) {
        let mut bytes = Vec::new();
        job.put(&mut bytes);
        self.0.entry(job.topic.into()).or_default().push_back(bytes.into());
    }
}

/// Chooses the worker that has the fewest jobs among those that take one of a topic, and of several the one that has gone
/// longest without. Also returns the number of those that take one.
fn choose<'a>(
    hands: &'a mut [Hand],
    topic: &str,
    takes_job: impl Fn(&Hand) -> bool,
    turns: &mut u64,
) -> Option<(&'a mut Hand, u64)> {
    let mut rivals = 0;
    let takers = hands.iter_mut().filter(|hand| takes_job(hand) && wants(&hand.filter, topic));
    let hand =
        takers.inspect(|_| rivals += 1).min_by_key(|hand| (hand.unfinished(), hand.last_turn))?;
    *turns += 1;
    hand.last_turn = *turns;
    Some((hand, rivals))
}

/// Any worker takes a coarse gap.
fn wants(filter: &TopicFilter, topic: &str) -> bool {
    topic.is_empty() || filter.matches(topic)
}
