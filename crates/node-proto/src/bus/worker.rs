//! One member of a worker group: the jobs that it has been dealt, and its reports to their publishers.

use std::collections::{BTreeMap, VecDeque};
use std::task::{Poll, Waker};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use super::context::{Context, remember};
use crate::NodeId;
use crate::delivery::{Delivery, Label, Loss, TopicGap, TopicMessage};
use crate::discovery::{Record, WorkerEntry};
use crate::encoding::Fields;
use crate::protocol::letter::{Content, Job, Letter, Occasion, Report};
use crate::unseen::Unseen;

/// A worker that has further jobs reports at least this often, after a job.
const REPORT_PERIOD: Duration = Duration::from_millis(1);
/// The pace is an average over between one and two times this much work, or over the last two jobs.
const PACE_MEMORY: Duration = Duration::from_millis(15);
/// Jobs become a gap while this many bytes of them wait. Only publishers that close can deal so many.
const MAX_BYTES: usize = 256 << 20;

thread_local! {
    /// Reading this costs less than asking for the current thread.
    static THREAD: ThreadId = thread::current().id();
}

#[derive(Debug)]
pub(super) struct Worker {
    pub(super) entry: WorkerEntry,
    created: Instant,
    sources: BTreeMap<NodeId, Source>,
    invitations: u64,
    queue: VecDeque<Batch>,
    bytes: usize,
    /// The job that the program has and has not finished: who has dealt it, and when the program got it.
    current: Option<(Origin, Instant)>,
    /// The thread that took that job.
    holder: Option<ThreadId>,
    /// The time that recent jobs have taken, and their number.
    recent: (Duration, u64),
    /// The worker is dealt no more jobs. Those that no publisher takes back can still be read.
    pub(super) is_leaving: bool,
    waker: Option<Waker>,
}

/// A publisher that has invited the worker.
#[derive(Debug)]
struct Source {
    invitation: u64,
    received: u64,
    finished: u64,
    /// What the last report has said of `finished`, and when the next is due.
    reported: (u64, Instant),
    /// The publisher has dealt out all that it had, and takes nothing back.
    has_ended: bool,
    /// It has also said that no job of the group is in doubt, so its departure is no gap.
    is_complete: bool,
    /// The session of the invitation has ended, so the publisher wants no reports.
    is_broken: bool,
}

/// A publisher and one of its invitations. The invitation 0 stands for a gap that the worker has made itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Origin(NodeId, u64);

/// The jobs of one letter.
#[derive(Debug)]
struct Batch {
    origin: Origin,
    jobs: Vec<u8>,
    read: usize,
    unread: u64,
}

impl Worker {
    pub(super) fn new(entry: WorkerEntry, now: Instant) -> Self {
        Self {
            entry,
            created: now,
            sources: BTreeMap::new(),
            invitations: 0,
            queue: VecDeque::new(),
            bytes: 0,
            current: None,
            holder: None,
            recent: (Duration::ZERO, 0),
            is_leaving: false,
            waker: None,
        }
    }

    /// Finishes the program's job, and gives it the next. There is none once the worker has left and has read all.
    pub(super) fn poll(
        &mut self,
        waker: Option<&Waker>,
        context: &mut Context,
    ) -> Poll<Option<Delivery>> {
        self.finish(context);
        let Some(batch) = self.queue.front_mut() else {
            // A callback's waker owns this worker, so one that is never woken would keep both for ever.
            if self.is_leaving {
                return Poll::Ready(None);
            }
            remember(&mut self.waker, waker);
            return Poll::Pending;
        };
        let (Origin(publisher, _), mut jobs) = (batch.origin, Fields(&batch.jobs[batch.read..]));
        let rest = jobs.0.len();
        let delivery = match Job::parse(&mut jobs) {
            Some(Job {
                topic,
                is_redelivered,
                content: Content::Message { registration, sequence, body },
            }) => {
                let label =
                    Label { publisher, registration, sequence, time: body.time, is_kept: false };
                Delivery::Message(
                    TopicMessage::copied(label, topic, body.value).redelivered(is_redelivered),
                )
            }
            Some(gap) => Delivery::Gap(TopicGap::new(publisher, gap.topic, gap.loss())),
            None => Delivery::Gap(TopicGap::new(publisher, "", Loss::UNKNOWN)),
        };
        batch.read += rest - jobs.0.len();
        batch.unread -= 1;
        self.current = Some((batch.origin, context.now));
        self.holder = THREAD.try_with(|thread| *thread).ok();
        if let Some(done) = self.queue.pop_front_if(|batch| batch.unread == 0) {
            self.bytes -= done.jobs.len();
        }
        Poll::Ready(Some(delivery))
    }

    /// Finishes the program's job, if it has one.
    pub(super) fn finish(&mut self, context: &mut Context) {
        let Some((Origin(node, invitation), began)) = self.current.take() else { return };
        let (time, count) = &mut self.recent;
        *time += context.now - began;
        *count += 1;
        if *time > 2 * PACE_MEMORY {
            let kept = (*count * PACE_MEMORY.as_nanos() as u64 / time.as_nanos() as u64).max(1);
            self.recent = (time.mul_f64(kept as f64 / *count as f64), kept);
        }
        let Some(source) = self.sources.get_mut(&node).filter(|it| it.invitation == invitation)
        else {
            return;
        };
        source.finished += 1;
        let (reported, due) = source.reported;
        if self.is_leaving && !source.has_ended {
            self.report(node, Occasion::Left, context);
        } else if source.finished - reported >= source.received - source.finished
            || context.now >= due
        {
            self.report(node, Occasion::Progress, context);
        }
    }

    /// Takes no more jobs. Each publisher is told at once, apart from that of the program's job, which is told when that ends.
    pub(super) fn leave(&mut self, context: &mut Context) {
        if std::mem::replace(&mut self.is_leaving, true) {
            return;
        }
        context.wakers.extend(self.waker.take());
        for node in Vec::from_iter(
            self.sources
                .iter()
                .filter(|(_, it)| !it.has_ended && !it.is_broken)
                .map(|(&node, _)| node),
        ) {
            self.give_back(node);
            let is_current = self.current.is_some_and(|(origin, _)| origin.0 == node);
            self.report(
                node,
                if is_current { Occasion::Recalled } else { Occasion::Left },
                context,
            );
        }
    }

    /// Like [`Self::leave`], but the program's job goes to another worker too, even if the program goes on to finish it.
    pub(super) fn leave_unfinished(&mut self, context: &mut Context) {
        self.leave(context);
        if let Some((Origin(node, _), _)) = self.current.filter(|_| self.is_awaited()) {
            self.report(node, Occasion::Left, context);
        }
    }

    /// Leaves without finishing the program's job, and drops the others. Returns the number of messages that nobody else has.
    pub(super) fn abandon(mut self, context: &mut Context) -> u64 {
        let is_only_copy = |batch: &&Batch| {
            self.sources.get(&batch.origin.0).is_none_or(|source| source.has_ended)
        };
        let jobs = self
            .queue
            .iter()
            .filter(is_only_copy)
            .filter_map(|batch| Fields(&batch.jobs[batch.read..]).rest(Job::parse));
        let lost = jobs.flatten().map(|job| job.loss().count).fold(0, u64::saturating_add);
        for node in Vec::from_iter(self.sources.keys().copied()) {
            self.give_back(node);
            self.report(node, Occasion::Left, context);
        }
        lost
    }

    pub(super) fn is_held_by_this_thread(&self) -> bool {
        self.current.is_some() && self.holder == THREAD.try_with(|thread| *thread).ok()
    }

    /// Whether a publisher waits for the end of the program's job.
    pub(super) fn is_awaited(&self) -> bool {
        let source = self.current.and_then(|(Origin(node, invitation), _)| {
            self.sources.get(&node).filter(|it| it.invitation == invitation)
        });
        source.is_some_and(|source| !source.has_ended && !source.is_broken)
    }

    pub(super) fn on_invite(&mut self, from: NodeId, context: &mut Context) {
        // The publisher has taken back the jobs of its earlier invitation.
        if self.sources.get(&from).is_some_and(|source| !source.has_ended) {
            self.give_back(from);
        }
        self.invitations += 1;
        let source = Source {
            invitation: self.invitations,
            received: 0,
            finished: 0,
            reported: (0, context.now),
            has_ended: false,
            is_complete: false,
            is_broken: false,
        };
        self.sources.insert(from, source);
        self.report(
            from,
            if self.is_leaving { Occasion::Left } else { Occasion::Invited },
            context,
        );
    }

    /// Queues some jobs. Returns their number, or `None` if they are malformed.
    pub(super) fn on_jobs(
        &mut self,
        from: NodeId,
        jobs: &[u8],
        context: &mut Context,
    ) -> Option<u64> {
        let count = Fields(jobs).rest(|jobs| jobs.value().map(drop))?.len() as u64;
        let Some(source) = self.sources.get_mut(&from).filter(|it| !it.is_broken && count > 0)
        else {
            return Some(0);
        };
        if self.is_leaving {
            // The publisher takes these back, together with any that it had handed over.
            (source.has_ended, source.is_complete) = (false, false);
            self.give_back(from);
            if !self.is_awaited() {
                self.report(from, Occasion::Left, context);
            }
            return Some(0);
        }
        (source.has_ended, source.is_complete) = (false, false);
        source.received += count;
        let origin = Origin(from, source.invitation);
        if self.bytes < MAX_BYTES {
            self.push(Batch { origin, jobs: jobs.into(), read: 0, unread: count }, context);
        } else {
            source.finished += count;
            let mut loss = Loss::NONE;
            Fields(jobs).rest(Job::parse)?.iter().for_each(|job| loss.add(job.loss()));
            self.push_gap(from, loss, context);
        }
        Some(count)
    }

    pub(super) fn on_recall(&mut self, from: NodeId, context: &mut Context) {
        self.give_back(from);
        self.report(from, Occasion::Recalled, context);
    }

    pub(super) fn on_end(&mut self, from: NodeId, is_complete: bool, context: &mut Context) {
        if let Some(source) = self.sources.get_mut(&from) {
            (source.has_ended, source.is_complete) = (true, is_complete);
            self.report(from, Occasion::Ended, context);
        }
    }

    /// Notes that the session with a node has ended. Its jobs stay, because these may be their only copies.
    pub(super) fn on_break(&mut self, node: NodeId) {
        if let Some(source) = self.sources.get_mut(&node) {
            source.is_broken = true;
        }
    }

    /// Reports an open gap for a member that has gone, unless it is known to have had nothing more for the group.
    pub(super) fn on_departure(&mut self, node: NodeId, record: &Record, context: &mut Context) {
        let may_have_more = match self.sources.get(&node) {
            Some(source) => !source.is_complete,
            None => record.topics().any(|topic| self.entry.filter.matches(topic)),
        };
        self.sources.remove(&node);
        if may_have_more && !self.is_leaving {
            self.push_gap(node, Loss::UNKNOWN, context);
        }
    }

    /// Reports an open gap if the messages may have been for this worker. It cannot know whether another one has had them.
    pub(super) fn on_unseen(&mut self, unseen: &Unseen, context: &mut Context) {
        let is_wanted = unseen.topics.iter().any(|topics| topics.overlaps(&self.entry.filter));
        if is_wanted && unseen.is_news_to(self.created) && !self.is_leaving {
            self.push_gap(unseen.publisher, Loss::UNKNOWN, context);
        }
    }

    /// Drops a publisher's jobs that have not been begun.
    fn give_back(&mut self, node: NodeId) {
        let Some(source) = self.sources.get_mut(&node) else { return };
        self.queue.retain(|batch| {
            let is_given_back = batch.origin == Origin(node, source.invitation);
            if is_given_back {
                source.received -= batch.unread;
                self.bytes -= batch.jobs.len();
            }
            !is_given_back
        });
    }

    fn report(&mut self, node: NodeId, occasion: Occasion, context: &mut Context) {
        let Some(source) = self.sources.get_mut(&node).filter(|source| !source.is_broken) else {
            return;
        };
        source.reported = (source.finished, context.now + REPORT_PERIOD);
        let (time, count) = self.recent;
        let average = (time.as_nanos() as u64).checked_div(count).map_or(0, |pace| pace.max(1));
        let so_far = self.current.map_or(0, |(_, began)| (context.now - began).as_nanos() as u64);
        let report = Report {
            worker: self.entry.number,
            occasion,
            finished: source.finished,
            kept: source.received,
            pace: average.max(so_far),
            age: (context.now - self.created).as_nanos() as u64,
        };
        context.post.write(node, &Letter::Report(report));
        if occasion == Occasion::Left {
            self.sources.remove(&node);
        }
    }

    /// Queues a gap that no publisher has dealt. One that waits at the end for the same publisher is merged with it.
    fn push_gap(&mut self, publisher: NodeId, mut loss: Loss, context: &mut Context) {
        let origin = Origin(publisher, 0);
        if let Some(last) = self.queue.pop_back_if(|last| last.origin == origin) {
            self.bytes -= last.jobs.len();
            loss.add(Job::parse(&mut Fields(&last.jobs)).map_or(Loss::UNKNOWN, |gap| gap.loss()));
        }
        let topic = if self.entry.filter.is_exact() { self.entry.filter.as_str() } else { "" };
        let mut jobs = Vec::new();
        Job { topic, is_redelivered: false, content: Content::Gap(loss) }.put(&mut jobs);
        self.push(Batch { origin, jobs, read: 0, unread: 1 }, context);
    }

    fn push(&mut self, batch: Batch, context: &mut Context) {
        self.bytes += batch.jobs.len();
        self.queue.push_back(batch);
        context.wakers.extend(self.waker.take());
    }
}
