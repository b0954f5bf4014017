//! The worker groups that a publisher has heard of.

use std::collections::BTreeMap;
use std::task::Waker;
use std::time::{Duration, Instant};

use compact_str::CompactString;
use indexmap::IndexMap;

use super::context::Context;
use super::group::{FilterState, Group, Phase};
use super::hand::{Hand, Stage};
use crate::delivery::Loss;
use crate::discovery::{Member, WorkerEntry};
use crate::protocol::letter::Report;
use crate::publisher::{RECORD_DELAY, Work};
use crate::{Config, NodeEvent, NodeId, TopicFilter};

/// The most workers that a publisher deals to.
const MAX_HANDS: usize = 16_384;
/// The most filters of all groups that have had no worker for a while. Those that have been vacant longest are given up.
const MAX_VACANT: usize = 1024;
/// The most filters that are remembered after they have been given up.
const MAX_LAPSED: usize = 4096;

#[derive(Debug)]
pub(super) struct Dealer {
    groups: BTreeMap<CompactString, Group>,
    /// The group of each worker.
    workers: BTreeMap<(NodeId, u64), CompactString>,
    /// The filters that have been given up, oldest first. Each has the publisher's clock at that time, and what was left.
    lapsed: IndexMap<(CompactString, TopicFilter), (u64, Loss)>,
    /// The history wakes this when it has something new for a group.
    alarm: Waker,
    liveness: Duration,
    history_time: Duration,
    linger: Option<Duration>,
    phase: Phase,
    /// While the publisher closes, the number of unfinished jobs and when that last changed.
    progress: Option<(u64, Instant)>,
}

impl Dealer {
    pub(super) fn new(config: &Config, alarm: Waker) -> Self {
        Self {
            groups: BTreeMap::new(),
            workers: BTreeMap::new(),
            lapsed: IndexMap::new(),
            alarm,
            liveness: config.liveness,
            history_time: config.history_time,
            linger: config.linger,
            phase: Phase::Open,
            progress: None,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// Takes a member's new record. Returns an event if there is no room for one of its workers.
    pub(super) fn on_member(&mut self, member: &Member, work: &mut Work<'_>) -> Option<NodeEvent> {
        let is_listed =
            |number: u64| member.record.workers.iter().any(|entry| entry.number == number);
        self.withdraw(member.id, |number| !is_listed(number));
        for entry in &member.record.workers {
            if self.workers.contains_key(&(member.id, entry.number)) {
                continue;
            }
            if self.workers.len() == MAX_HANDS {
                let cause = std::io::Error::other(format!(
                    "a publisher deals to at most {MAX_HANDS} workers"
                ));
                let what = format!("a worker of the group {}", entry.group);
                return Some(NodeEvent::Unavailable {
                    what,
                    reason: cause.into(),
                    is_one_path: false,
                });
            }
            self.add(member, entry, work);
        }
        None
    }

    pub(super) fn on_report(&mut self, from: NodeId, report: Report, context: &Context) {
        // A worker that has left its node's record still has a hand, until its last report has come.
        match self.workers.get(&(from, report.worker)).and_then(|name| self.groups.get_mut(name)) {
            Some(group) => group.on_report(from, report, context),
            None => {
                self.groups.values_mut().for_each(|group| group.on_report(from, report, context))
            }
        }
    }

    /// Takes back the jobs of a node's workers, whose session has ended.
    pub(super) fn on_break(&mut self, node: NodeId) {
        for group in self.groups.values_mut() {
            group.on_break(node);
            group.remove_withdrawn();
        }
    }

    /// Forgets a member's workers, after [`Self::on_break`].
    pub(super) fn on_departure(&mut self, node: NodeId) {
        self.withdraw(node, |_| true);
    }

    pub(super) fn turn(&mut self, work: &mut Work<'_>, context: &mut Context) {
        if self.phase == Phase::Closing {
            let (unfinished, now) = (self.count(work).0, context.now);
            self.progress.take_if(|(before, _)| *before != unfinished);
            let (_, since) = *self.progress.get_or_insert((unfinished, now));
            // The other half of the linger time is for the workers to confirm what they are handed.
            if self.linger.is_some_and(|linger| now - since >= linger / 2) {
                self.phase = Phase::HandingOver;
            }
        }
        for group in self.groups.values_mut() {
            group.turn(self.phase, self.liveness, work, context);
        }
    }

    /// Does what is due about once a second.
    pub(super) fn tick(&mut self, work: &mut Work<'_>, context: &mut Context) {
        let mut vacant = Vec::new();
        for (name, group) in &mut self.groups {
            group.hands.iter_mut().for_each(Hand::shrink);
            let owes_report = |hand: &&Hand| {
                hand.unfinished() > 0
                    || hand.is_withdrawn
                    || matches!(hand.stage, Stage::Invited(..))
            };
            for hand in
                group.hands.iter().filter(owes_report).filter(|_| self.phase != Phase::HandingOver)
            {
                context.post.probe(hand.node);
            }
            let filters = group.filters.iter();
            vacant.extend(filters.filter_map(|(filter, state)| {
                Some((state.vacant_since?, name.clone(), filter.clone()))
            }));
        }
        vacant.sort_unstable();
        let surplus = vacant.len().saturating_sub(MAX_VACANT);
        for (index, (since, name, filter)) in vacant.into_iter().enumerate() {
            if index < surplus || context.now - since >= self.history_time {
                self.give_up(name, filter, work);
            }
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.groups.values().filter_map(|group| group.deadline).min()
    }

    pub(super) fn close(&mut self) {
        if self.phase == Phase::Open {
            self.phase = Phase::Closing;
        }
    }

    /// Counts the jobs that are not finished: those that some worker has or is awaited for, and those that are not waited for.
    pub(super) fn count(&self, work: &Work<'_>) -> (u64, u64) {
        self.groups
            .values()
            .map(|group| group.count(work))
            .fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1))
    }

    /// Returns how many jobs are unfinished in a worker's group, or `None` if the worker is not known.
    pub(super) fn awaited_by_group_of(
        &self,
        node: NodeId,
        number: u64,
        work: &Work<'_>,
    ) -> Option<u64> {
        Some(self.groups.get(self.workers.get(&(node, number))?)?.count(work).0)
    }

    /// Whether a worker has yet to confirm that a closing publisher has nothing more for it.
    pub(super) fn is_ending(&self) -> bool {
        self.groups
            .values()
            .flat_map(|group| &group.hands)
            .any(|hand| !matches!(hand.stage, Stage::Unneeded | Stage::Ended))
    }

    fn add(
        &mut self,
        member: &Member,
        WorkerEntry { number, group: name, filter }: &WorkerEntry,
        work: &mut Work<'_>,
    ) {
        self.workers.insert((member.id, *number), name.clone());
        let group = self
            .groups
            .entry(name.clone())
            .or_insert_with(|| Group::new(work.add_claim(&self.alarm)));
        group.hands.push(Hand::new(member.id, *number, filter.clone(), member.round_trip));
        if let Some(state) = group.filters.get_mut(filter) {
            state.vacant_since = None;
            return;
        }
        let mut state = FilterState::default();
        if let Some((stamp, mut loss)) = self.lapsed.shift_remove(&(name.clone(), filter.clone())) {
            loss.is_open |=
                work.has_published_since(stamp) && (loss.is_gap() || work.has_any(filter));
            group.add_gap(if filter.is_exact() { filter.as_str() } else { "" }, loss);
            state.floor = stamp;
        }
        let delay = (RECORD_DELAY + 4 * member.round_trip).as_nanos() as u64;
        let guess = if work.was_uninformed { 0 } else { work.clock.saturating_sub(delay) };
        work.add_filter(group.claim, filter, guess.max(state.floor));
        group.filters.insert(filter.clone(), state);
    }

    /// Deals no more to some of a node's workers.
    fn withdraw(&mut self, node: NodeId, is_chosen: impl Fn(u64) -> bool) {
        for ((_, number), name) in self
            .workers
            .extract_if((node, 0)..=(node, u64::MAX), |&(_, number), _| is_chosen(number))
        {
            let Some(group) = self.groups.get_mut(&name) else { continue };
            if let Some(hand) =
                group.hands.iter_mut().find(|hand| (hand.node, hand.number) == (node, number))
            {
                hand.is_withdrawn = true;
            }
            group.remove_withdrawn();
        }
    }

    /// Drops what waits for a filter that has had no worker for too long. Its next worker gets a gap.
    fn give_up(&mut self, name: CompactString, filter: TopicFilter, work: &mut Work<'_>) {
        let Some(group) = self.groups.get_mut(&name) else { return };
        let loss = group.remove_filter(&filter, work);
        if group.filters.is_empty() {
            work.remove_claim(group.claim);
            self.groups.remove(&name);
        }
        self.lapsed.insert((name, filter), (work.clock, loss));
        if self.lapsed.len() > MAX_LAPSED {
            self.lapsed.shift_remove_index(0);
        }
    }
}
