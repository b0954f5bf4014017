//! Joins the parts of the bus, and passes each letter to the part that it is for.

use std::collections::BTreeMap;
use std::mem;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::caller::Caller;
use super::context::Context;
use super::dealer::Dealer;
use super::post::{Post, Sent};
use super::servers::Servers;
use super::worker::Worker;
use crate::delivery::Delivery;
use crate::discovery::Member;
use crate::encoding::Fields;
use crate::protocol::letter::{Chunk, Letter, Occasion, Report};
use crate::topic::served_name;
use crate::{Config, NodeEvent, NodeId, Publisher, Transport};

const TICK: Duration = Duration::from_secs(1);
/// A mailbox that could not be registered is tried again after this long.
const RETRY: Duration = Duration::from_millis(100);
/// A letter has at most this many bytes besides its largest value.
const LETTER_OVERHEAD: usize = 32 * 1024;

#[derive(Debug)]
pub(super) struct State {
    pub(super) context: Context,
    pub(super) caller: Caller,
    pub(super) servers: Servers,
    pub(super) workers: BTreeMap<u64, Worker>,
    pub(super) workers_ever: u64,
    pub(super) dealer: Dealer,
    /// The node is closing, and takes no new servers or workers.
    pub(super) is_finishing: bool,
    pub(super) is_closed: bool,
    /// Whether there is work for [`Self::serve`] that no timer stands for.
    pub(super) is_due: bool,
    /// The deadline that the core has been told.
    pub(super) armed: Option<Instant>,
    next_tick: Instant,
    next_retry: Option<Instant>,
    pub(super) counters: Counters,
}

/// What has to be taken out of the node's counters, or added to them.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Counters {
    pub(super) chunks: u64,
    pub(super) lost_chunks: u64,
    pub(super) jobs: u64,
    pub(super) lost_jobs: u64,
    pub(super) malformed: u64,
}

/// What a closing node has yet to do while it is still open. Less of it is progress.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WorkLeft {
    /// The node's own messages that wait for a group in which it has a worker.
    pub(crate) own_jobs: u64,
    /// The requests and jobs that the program has begun.
    pub(crate) begun: u64,
}

impl State {
    pub(super) fn new(config: &Config, alarm: Waker, now: Instant) -> Self {
        let post = Post::new(config.max_message_bytes, now);
        Self {
            context: Context {
                post,
                members: BTreeMap::new(),
                is_informed: false,
                wakers: Vec::new(),
                now,
            },
            caller: Caller::default(),
            servers: Servers::new(config.queue.bytes),
            workers: BTreeMap::new(),
            workers_ever: 0,
            dealer: Dealer::new(config, alarm),
            is_finishing: false,
            is_closed: false,
            is_due: false,
            armed: None,
            next_tick: now,
            next_retry: None,
            counters: Counters::default(),
        }
    }

    /// Takes what has come on the mailbox's topic.
    pub(super) fn on_delivery(&mut self, delivery: Delivery) {
        match delivery {
            Delivery::Message(message) => {
                self.counters.chunks += 1;
                let from = message.publisher();
                match Chunk::parse(message.value()) {
                    Some(chunk) if self.context.members.contains_key(&from) => {
                        self.on_chunk(from, chunk)
                    }
                    Some(_) => {}
                    None => self.counters.malformed += 1,
                }
            }
            Delivery::Gap(gap) => {
                self.counters.lost_chunks += if gap.is_coarse() { 0 } else { gap.lost() };
                if let Some(session) = self.context.post.session_mut(gap.publisher()) {
                    session.on_miss();
                }
            }
        }
        self.is_due |= self.caller.is_stalled();
    }

    pub(super) fn on_member(
        &mut self,
        member: &Member,
        publisher: &mut Publisher<impl Transport>,
    ) -> Option<NodeEvent> {
        let old = self.context.members.insert(member.id, member.clone());
        self.caller.on_member(member, &mut self.context);
        if member.record.workers.is_empty() && old.is_none_or(|old| old.record.workers.is_empty()) {
            return None;
        }
        self.dealer.on_member(member, &mut publisher.work(self.context.now))
    }

    pub(super) fn on_departure(&mut self, node: NodeId) {
        let Some(member) = self.context.members.remove(&node) else { return };
        self.context.post.on_departure(node);
        self.on_break(node);
        self.caller.on_departure(node, &mut self.context);
        self.dealer.on_departure(node);
        for worker in self.workers.values_mut() {
            worker.on_departure(node, &member.record, &mut self.context);
        }
    }

    /// Does all that is due, and publishes the chunks that result.
    pub(super) fn serve(&mut self, publisher: &mut Publisher<impl Transport>) {
        let (now, context) = (self.context.now, &mut self.context);
        let is_tick = now >= self.next_tick;
        if is_tick {
            self.next_tick = now + TICK;
            context.post.tick();
            self.caller.tick(context);
            self.servers.tick();
        }
        self.caller.turn(context);
        if !self.dealer.is_empty() {
            let work = &mut publisher.work(now);
            self.dealer.turn(work, context);
            if is_tick {
                self.dealer.tick(work, context);
            }
        }
        for topic in self.servers.take_withdrawn() {
            // This fails only if the node is closing.
            let _ = publisher.unregister(&served_name(&topic), now);
        }
        context.post.register_mailboxes(publisher, now);
        if context.post.send(publisher, now) != Sent::Nothing {
            publisher.flush(now);
        }
        self.next_retry = context.post.lacks_mailbox().then_some(now + RETRY);
        self.is_due = false;
    }

    /// Whether another node may write to this one.
    pub(super) fn needs_mailbox(&self) -> bool {
        self.workers_ever > 0 || !self.servers.is_empty() || !self.context.post.is_empty()
    }

    /// Notes that chunks which are ready are left to [`Self::serve`].
    pub(super) fn leave_chunks_to_core(&mut self) {
        self.is_due |= self.context.post.has_chunks()
            || (self.next_retry.is_none() && self.context.post.lacks_mailbox());
    }

    /// Returns when [`Self::serve`] is next due.
    pub(super) fn deadline(&self) -> Instant {
        let timers = [
            self.is_due.then_some(self.context.now),
            self.caller.deadline(),
            self.dealer.deadline(),
            self.next_retry,
        ];
        timers.into_iter().flatten().fold(self.next_tick, Instant::min)
    }

    /// Ends the program's servers. The requests that they have begun can still be answered.
    pub(super) fn begin_finishing(&mut self) {
        self.is_finishing = true;
        self.servers.close(&mut self.context);
    }

    /// Has the workers leave once they have done the jobs of their `own` node. Returns the work that is left.
    pub(super) fn finish(
        &mut self,
        own: NodeId,
        publisher: &mut Publisher<impl Transport>,
    ) -> WorkLeft {
        let (has_published, work) = (publisher.has_published(), publisher.work(self.context.now));
        let present = self.workers.values().filter(|worker| has_published && !worker.is_leaving);
        // Until the node's record has come back to it, nobody can tell whether a new worker has jobs.
        let backlogs =
            present.map(|worker| self.dealer.awaited_by_group_of(own, worker.entry.number, &work));
        let own_jobs = backlogs.map(|backlog| backlog.unwrap_or(u32::MAX.into())).sum();
        if own_jobs == 0 {
            for worker in self.workers.values_mut().filter(|worker| !worker.is_leaving) {
                worker.leave(&mut self.context);
                self.is_due = true;
            }
        }
        let jobs = self.workers.values().filter(|worker| worker.is_awaited()).count();
        WorkLeft { own_jobs, begun: (self.servers.running + jobs) as u64 }
    }

    /// Ends the program's calls, servers and workers. The jobs that it has not finished go to other workers.
    pub(super) fn close(&mut self) {
        self.begin_finishing();
        self.is_closed = true;
        self.is_due = true;
        self.caller.close(&mut self.context);
        for worker in self.workers.values_mut() {
            worker.leave_unfinished(&mut self.context);
        }
        if self.has_retired() {
            self.context.post.write_to_all(&Letter::Retire);
        }
        self.dealer.close();
        self.context.post.close();
    }

    /// Whether the node has served requests, has answered all that it has begun, and will begin no more.
    fn has_retired(&self) -> bool {
        self.is_closed && self.servers.has_served && self.servers.running == 0
    }

    fn on_chunk(&mut self, from: NodeId, chunk: Chunk<'_>) {
        let arrival = self.context.post.on_chunk(from, chunk, self.context.now);
        self.is_due |= arrival.has_opened;
        if arrival.has_broken {
            self.on_break(from);
        }
        if arrival.has_opened && self.has_retired() {
            self.context.post.write(from, &Letter::Retire);
        }
        let Some(session) =
            self.context.post.session_mut(from).filter(|_| !arrival.bytes.is_empty())
        else {
            return;
        };
        let mut inbox = mem::take(&mut session.inbox);
        let rest = if inbox.is_empty() {
            self.read_letters(from, arrival.bytes)
                .map(|read| inbox.extend_from_slice(&arrival.bytes[read..]))
        } else {
            inbox.extend_from_slice(arrival.bytes);
            self.read_letters(from, &inbox).map(|read| drop(inbox.drain(..read)))
        };
        match rest.and(self.context.post.session_mut(from)) {
            Some(session) => session.inbox = inbox,
            None => {
                self.counters.malformed += 1;
                self.context.post.restart(from);
                self.on_break(from);
            }
        }
    }

    /// Acts on the whole letters at the front. Returns their size, or `None` if one is malformed or over a limit.
    fn read_letters(&mut self, from: NodeId, bytes: &[u8]) -> Option<usize> {
        let mut unread = Fields(bytes);
        loop {
            let mut fields = unread;
            let len = fields.u32().map(|len| len as usize);
            if len.is_some_and(|len| len > self.context.post.largest + LETTER_OVERHEAD) {
                return None;
            }
            let Some(letter) = len.and_then(|len| fields.bytes(len)) else {
                return Some(bytes.len() - unread.0.len());
            };
            self.on_letter(from, Letter::parse(letter)?)?;
            unread = fields;
        }
    }

    fn on_letter(&mut self, from: NodeId, letter: Letter<'_>) -> Option<()> {
        let context = &mut self.context;
        match letter {
            Letter::Request { call, deadline, topic, body } => {
                self.servers.on_request(from, (call, deadline), topic, body, context)
            }
            Letter::Answer { call, answer } => self.caller.on_answer(from, call, answer, context),
            Letter::Report(report) => {
                self.is_due = true;
                self.dealer.on_report(from, report, context);
            }
            Letter::Invite { worker } => match self.workers.get_mut(&worker) {
                Some(worker) => worker.on_invite(from, context),
                None => {
                    let report = Report {
                        worker,
                        occasion: Occasion::Left,
                        finished: 0,
                        kept: 0,
                        pace: 0,
                        age: 0,
                    };
                    context.post.write(from, &Letter::Report(report));
                }
            },
            // A worker that is gone has said so, and its publisher takes back what was on the way.
            Letter::Jobs { worker, jobs } => {
                if let Some(worker) = self.workers.get_mut(&worker) {
                    self.counters.jobs += worker.on_jobs(from, jobs, context)?;
                }
            }
            Letter::Recall { worker } => {
                if let Some(worker) = self.workers.get_mut(&worker) {
                    worker.on_recall(from, context);
                }
            }
            Letter::End { worker, is_complete } => {
                if let Some(worker) = self.workers.get_mut(&worker) {
                    worker.on_end(from, is_complete, context);
                }
            }
            Letter::Retire => self.caller.on_retirement(from, context),
            Letter::Unknown => {}
        }
        Some(())
    }

    fn on_break(&mut self, node: NodeId) {
        self.is_due = true;
        self.caller.on_break(node, &mut self.context);
        self.dealer.on_break(node);
        for worker in self.workers.values_mut() {
            worker.on_break(node);
        }
    }
}
