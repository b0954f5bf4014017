//! One topic of one publisher: in order, without duplicates, and with each gap counted.
//!
//! A topic starts on the connection. Once its group is heard, the connection is asked only for the holes,
//! and for all again if the group falls silent while the publisher marks progress.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::subscriptions::Subscriptions;
use crate::TopicGap;
use crate::delivery::{Entry, Queue, Source, Spares};
use crate::protocol::{Item, Kind};
use crate::topic::MAX_TOPICS;

/// How long a group may bring nothing while messages are known to be missing.
const PATIENCE: Duration = Duration::from_millis(300);
/// The memory for a node's runs that wait behind holes. What does not fit is asked for later.
const MAX_HELD: usize = 32 << 20;
const HELD_OVERHEAD: usize = 64;
/// Beyond so many topics, a node takes no more values that publishers have left behind.
const MAX_HEARD: usize = 4 * MAX_TOPICS;

#[derive(Debug)]
pub(super) struct Stream {
    pub(super) source: Arc<Source>,
    pub(super) next: u64,
    /// It is in its link's list for the next acknowledgement.
    pub(super) moved: bool,
    /// A broker has opened it, with the last values of a publisher that had gone.
    pub(super) is_left_behind: bool,
    has_delivered: bool,
    /// Its queues, and the epoch that they are from.
    routes: (Vec<Arc<Queue>>, u64),
    group: Option<Box<Group>>,
}

#[derive(Debug)]
struct Group {
    /// Runs from beyond a hole, by their first message: the count and the body.
    held: BTreeMap<u64, (u32, Box<[u8]>)>,
    /// The connection carries the messages before this.
    asked: u64,
    /// Those before this are known to exist.
    known: u64,
    /// When the group last brought a run, or the first that is missing became known.
    heard: Instant,
}

/// What the streams of a node work on.
#[derive(Debug)]
pub(super) struct Sink {
    pub(super) subscriptions: Subscriptions,
    /// The queues that the last steps have found full.
    pub(super) full: Vec<Arc<Queue>>,
    /// Those whose readers are to be woken.
    pub(super) awaited: Vec<Arc<Queue>>,
    pub(super) spares: Arc<Spares>,
    pub(super) largest: usize,
    /// With brokers, the topics of which something has been delivered.
    pub(super) heard: Option<HashMap<Box<str>, Heard>>,
    pub(super) held_bytes: usize,
    pub(super) received: u64,
    pub(super) by_group: u64,
    pub(super) lost: u64,
}

/// The latest that a topic has brought.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Heard {
    /// What a broker has kept of a publisher that left at this time.
    Kept(Instant),
    Live,
}

impl Sink {
    /// Whether a topic is wanted, and is known to have brought nothing as late as the values of a publisher
    /// that has `left`. A broker that has missed a publisher still has those of the one before.
    pub(super) fn awaits(&self, topic: &str, left: Instant) -> bool {
        let is_latest = |heard: &HashMap<_, _>| {
            heard.get(topic).map_or(heard.len() < MAX_HEARD, |&last| last < Heard::Kept(left))
        };
        self.heard.as_ref().is_some_and(is_latest) && self.subscriptions.matches(topic)
    }

    fn hear(&mut self, topic: &str, what: Heard) {
        let Some(heard) = &mut self.heard else { return };
        if let Some(last) = heard.get_mut(topic) {
            *last = what.max(*last);
        } else if heard.len() < MAX_HEARD {
            heard.insert(topic.into(), what);
        }
    }
}

impl Stream {
    pub(super) fn new(source: Source, next: u64) -> Self {
        Self {
            source: Arc::new(source),
            next,
            moved: false,
            is_left_behind: false,
            has_delivered: false,
            routes: (Vec::new(), 0),
            group: None,
        }
    }

    /// A run from the connection. What is missing before it will not come.
    pub(super) fn on_run(&mut self, run: Item<'_>, sink: &mut Sink) {
        self.release(run.sequence, sink);
        self.deliver(run, sink);
        self.release(0, sink);
    }

    /// The publisher itself has ended the topic. What a broker has kept of it must not come a second time.
    pub(super) fn on_end(&mut self, end: Item<'_>, sink: &mut Sink) {
        self.on_run(Item::empty(Kind::Run, end.topic, end.sequence), sink);
        self.leave_group(sink);
        if self.is_left_behind {
            sink.hear(&self.source.topic, Heard::Live);
        }
    }

    pub(super) fn on_group_run(&mut self, run: Item<'_>, now: Instant, sink: &mut Sink) {
        let is_stalled = self.routes(sink).iter().any(|queue| queue.is_full());
        let new =
            || Box::new(Group { held: BTreeMap::new(), asked: u64::MAX, known: 0, heard: now });
        let group = self.group.get_or_insert_with(new);
        (group.known, group.heard) = (group.known.max(run.end()), now);
        // A group has no window, so a full queue leaves its runs to be asked for later. So is a value that is
        // too large, for which the connection brings a gap.
        if is_stalled || run.count == 0 || run.body.len() > sink.largest + 4 {
            return;
        }
        let cost = HELD_OVERHEAD + run.body.len();
        if run.sequence <= self.next {
            sink.by_group += self.deliver(run, sink);
            self.release(0, sink);
        } else if !group.held.contains_key(&run.sequence)
            && (group.held.is_empty() || sink.held_bytes + cost <= MAX_HELD)
        {
            sink.held_bytes += cost;
            group.held.insert(run.sequence, (run.count, run.body.into()));
        }
    }

    /// The publisher has forgotten what the group brings, unless that has crossed this on the way.
    pub(super) fn on_open(&mut self) {
        self.group.iter_mut().for_each(|group| group.asked = u64::MAX);
    }

    pub(super) fn on_mark(&mut self, sequence: u64, now: Instant) {
        let Some(group) = &mut self.group else { return };
        if group.known <= self.next {
            group.heard = now;
        }
        group.known = group.known.max(sequence);
    }

    /// The end of what the connection is to carry from here on, if that has changed.
    pub(super) fn want(&mut self, now: Instant, sink: &mut Sink) -> Option<u64> {
        if self.deadline().is_some_and(|deadline| now >= deadline) {
            self.leave_group(sink);
            return Some(u64::MAX);
        }
        let group = self.group.as_mut()?;
        let hole_end = group.held.keys().next().copied();
        let is_new = group.asked == u64::MAX || hole_end.is_some_and(|end| end > group.asked);
        is_new.then(|| hole_end.unwrap_or(self.next)).inspect(|&until| group.asked = until)
    }

    /// When the group is given up, if it goes on bringing nothing.
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.group
            .as_ref()
            .filter(|group| group.known > self.next)
            .map(|group| group.heard + PATIENCE)
    }

    pub(super) fn leave_group(&mut self, sink: &mut Sink) {
        for (_, body) in self.group.take().into_iter().flat_map(|group| group.held.into_values()) {
            sink.held_bytes -= HELD_OVERHEAD + body.len();
        }
    }

    /// Delivers the held runs that follow on, and those before `sequence`.
    fn release(&mut self, sequence: u64, sink: &mut Sink) {
        while let Some(first) = self.group.as_mut().and_then(|group| group.held.first_entry())
            && *first.key() <= self.next.max(sequence)
        {
            let (sequence, (count, body)) = first.remove_entry();
            sink.held_bytes -= HELD_OVERHEAD + body.len();
            sink.by_group += self
                .deliver(Item { count, body: &body, ..Item::empty(Kind::Run, 0, sequence) }, sink);
        }
    }

    /// Takes a run that a broker has kept, which does not count as live.
    pub(super) fn on_kept(&mut self, run: Item<'_>, left: Instant, sink: &mut Sink) {
        sink.hear(&self.source.topic, Heard::Kept(left));
        let has_delivered = std::mem::replace(&mut self.has_delivered, true);
        self.on_run(run, sink);
        self.has_delivered = has_delivered;
    }

    /// Returns the number of messages that were new.
    fn deliver(&mut self, run: Item<'_>, sink: &mut Sink) -> u64 {
        if let Some(lost @ 1..) = run.sequence.checked_sub(self.next) {
            (self.next, sink.lost) = (run.sequence, sink.lost.saturating_add(lost));
            self.push(Entry::Gap(TopicGap { source: Arc::clone(&self.source), lost }), sink);
        }
        if run.end() <= self.next {
            return 0;
        }
        if !std::mem::replace(&mut self.has_delivered, true) {
            sink.hear(&self.source.topic, Heard::Live);
        }
        let Item { sequence, count, body, .. } = run.from(self.next);
        (self.next, sink.received) = (run.end(), sink.received + u64::from(count));
        let run = Arc::new(sink.spares.fill(&self.source, body));
        self.push(Entry::Run { run, offset: 0, sequence, count }, sink);
        count.into()
    }

    fn push(&mut self, entry: Entry, sink: &mut Sink) {
        for queue in self.routes(sink) {
            let pushed = queue.push(entry.clone());
            if pushed.full && !sink.full.iter().any(|known| Arc::ptr_eq(known, queue)) {
                sink.full.push(Arc::clone(queue));
            }
            if pushed.awaited {
                sink.awaited.push(Arc::clone(queue));
            }
        }
    }

    fn routes(&mut self, sink: &Sink) -> &[Arc<Queue>] {
        let Subscriptions { epoch, .. } = sink.subscriptions;
        if self.routes.1 != epoch {
            self.routes = (sink.subscriptions.routes(&self.source.topic), epoch);
        }
        &self.routes.0
    }
}
