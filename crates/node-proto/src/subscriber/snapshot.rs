//! The kept values of one stream. This decides which queues get them, and gives them again to a
//! queue that is added later.

use super::newest::{KeptValues, Moment};
use super::sinks::{Routes, SinkIndex};
use super::writer::{Entry, MAX_HELD, Writer, put, with_messages};
use crate::delivery::{Blocks, Label, Loss, OwnedName};
use crate::encoding::TopicKey;
use crate::protocol::relay::Keep;
use crate::protocol::request::Replay;

/// The state of a stream that has kept values to deliver.
#[derive(Debug)]
pub(super) struct StreamSnapshot {
    /// The messages before this number were published before the subscription. It is `u64::MAX`
    /// while the values come from a broker.
    pub(super) until: u64,
    moment: Moment,
    /// The version of the filters since which the topic has been wanted.
    since: u64,
    /// The queues that have had some of the kept values.
    begun: Routes,
    late_queues: Vec<LateQueue>,
}

/// A queue that was added after the stream had delivered values that its topic keeps.
#[derive(Debug)]
struct LateQueue {
    route: SinkIndex,
    /// The values that the queue lacks. The token is the queue's serial number.
    replay: Replay,
    /// The first value of the replay has come, whether or not the queue has taken it.
    is_answered: bool,
    has_begun: bool,
    /// The entries that the stream has delivered since, which must wait until the replay is over.
    held: Blocks,
    /// The number of held messages that were published after the subscription.
    live: u64,
}

impl LateQueue {
    fn is_holding(&self) -> bool {
        !(self.held.kept.is_empty() && self.held.live.is_empty())
    }
}

/// The stream that a snapshot belongs to.
#[derive(Debug, Clone, Copy)]
pub(super) struct Owner<'a> {
    pub(super) key: TopicKey,
    pub(super) name: &'a OwnedName,
    pub(super) keep_last: u32,
}

impl StreamSnapshot {
    pub(super) fn new(until: u64, moment: Moment, since: u64) -> Box<Self> {
        Box::new(Self { until, moment, since, begun: Routes::new(), late_queues: Vec::new() })
    }

    /// Whether a stream whose next message is `next` no longer needs this snapshot.
    pub(super) fn is_over(&self, next: u64) -> bool {
        next >= self.until && self.late_queues.is_empty()
    }

    /// Returns the replays that the late queues are waiting for.
    pub(super) fn replays(&self) -> impl Iterator<Item = Replay> {
        self.late_queues.iter().map(|late_queue| late_queue.replay)
    }

    pub(super) fn late_queues(&self) -> impl Iterator<Item = SinkIndex> {
        self.late_queues.iter().map(|late_queue| late_queue.route)
    }

    /// Returns the late queue that has this token.
    pub(super) fn route_of(&self, token: u64) -> Option<SinkIndex> {
        self.late_queues.iter().find(|late| late.replay.token == token).map(|late| late.route)
    }

    pub(super) fn add_late_queue(&mut self, route: SinkIndex, replay: Replay) {
        let held = Blocks::default();
        self.late_queues.push(LateQueue {
            route,
            replay,
            is_answered: false,
            has_begun: false,
            held,
            live: 0,
        });
    }

    /// Forgets the queues that no longer get the stream.
    pub(super) fn retain(&mut self, stays: impl Fn(SinkIndex) -> bool, held_bytes: &mut usize) {
        self.begun.retain(|&mut route| stays(route));
        for gone in self.late_queues.extract_if(.., |late_queue| !stays(late_queue.route)) {
            *held_bytes -= gone.held.cost();
        }
    }

    /// Gives one queue the stream's next entry, which `is_kept` if it is from before the
    /// subscription.
    pub(super) fn deliver(
        &mut self,
        route: SinkIndex,
        (entry, is_kept): (Entry<'_>, bool),
        owner: Owner<'_>,
        out: &mut Writer<'_>,
    ) {
        if let Some(place) = self.late_queues.iter().position(|late| late.route == route) {
            let LateQueue { held, live, .. } = &mut self.late_queues[place];
            let before = held.cost();
            put(
                if is_kept { &mut held.kept } else { &mut held.live },
                entry,
                owner.name,
                out.publisher,
            );
            *out.held_bytes += held.cost() - before;
            *live += u64::from(!is_kept && matches!(entry, Entry::Message(..)));
            // After this many newer messages, the topic no longer keeps the values that the queue
            // is waiting for.
            if *live >= owner.keep_last.into() || *out.held_bytes > MAX_HELD {
                self.release_at(place, owner, out);
            }
        } else if is_kept {
            let mut has_begun = self.begun.contains(&route);
            let was_new = !has_begun;
            self.offer((route, &mut has_begun), entry, owner, out);
            if was_new && has_begun {
                self.begun.push(route);
            }
        } else {
            if let Entry::Message(..) = entry {
                out.sinks.on_live(route, owner.name);
            }
            put(out.sinks.block(route), entry, owner.name, out.publisher);
        }
    }

    /// Gives a late queue a value that it lacks, or a gap for one that is too large. The topic's
    /// newest message is from this `moment`.
    pub(super) fn replay(
        &mut self,
        (token, moment): (u64, Moment),
        (sequence, time, value): (u64, u64, Option<&[u8]>),
        owner: Owner<'_>,
        out: &mut Writer<'_>,
    ) {
        let Some(place) = self.late_queues.iter().position(|late| late.replay.token == token)
        else {
            return;
        };
        let LateQueue {
            route, replay: Replay { from: (_, next), until, .. }, mut has_begun, ..
        } = self.late_queues[place];
        if !(next..until).contains(&sequence) {
            return;
        }
        // Only the first value sets the moment. Later ones would seem newer by their time in
        // transit, and a queue would then get only those.
        if !std::mem::replace(&mut self.late_queues[place].is_answered, true) {
            self.moment = self.moment.max(moment);
        }
        if has_begun && sequence > next {
            let gap = Entry::Gap(Loss::exactly(sequence - next));
            self.offer((route, &mut has_begun), gap, owner, out);
        }
        let publisher = out.publisher;
        let registration = owner.key.registration();
        let label = Label { publisher, registration, sequence, time, is_kept: true };
        with_messages(owner.key, value.unwrap_or_default(), |messages| {
            let entry =
                value.map_or(Entry::Gap(Loss::exactly(1)), |_| Entry::Message(label, messages));
            self.offer((route, &mut has_begun), entry, owner, out);
        });
        let late_queue = &mut self.late_queues[place];
        late_queue.has_begun = has_begun;
        late_queue.replay.from.1 = sequence + 1;
        if sequence + 1 == until {
            self.release_at(place, owner, out);
        }
    }

    /// Stops waiting for the replay with this token, or for all replays if there is no token.
    pub(super) fn release(&mut self, token: Option<u64>, owner: Owner<'_>, out: &mut Writer<'_>) {
        let is_meant = |late: &LateQueue| token.is_none_or(|token| token == late.replay.token);
        while let Some(place) = self.late_queues.iter().position(is_meant) {
            self.release_at(place, owner, out);
        }
    }

    /// Stops waiting for those replays that are holding back newer entries.
    pub(super) fn release_holding(&mut self, owner: Owner<'_>, out: &mut Writer<'_>) {
        while let Some(place) = self.late_queues.iter().position(LateQueue::is_holding) {
            self.release_at(place, owner, out);
        }
    }

    /// Returns the queues that are waiting for a replay, and have had nothing of the stream.
    pub(super) fn unserved(&self) -> Routes {
        self.late_queues
            .iter()
            .filter(|late| !late.has_begun && !late.is_holding())
            .map(|late| late.route)
            .collect()
    }

    /// Gives the late queues some values that a broker has kept. A `Keep` with no values stands for
    /// a value that the broker has dropped, or for the end of its values.
    pub(super) fn replay_kept(
        &mut self,
        keep: &Keep<'_>,
        moment: Moment,
        owner: Owner<'_>,
        out: &mut Writer<'_>,
    ) {
        let first = keep.start.1;
        for Replay { token, until, .. } in Vec::from_iter(self.replays()) {
            if first >= until {
                self.release(Some(token), owner, out);
            } else if keep.values.is_empty() {
                self.replay((token, moment), (first, 0, None), owner, out);
            }
            for (sequence, (time, value)) in (first..until).zip(keep.values()) {
                self.replay((token, moment), (sequence, time, Some(value)), owner, out);
            }
        }
    }

    fn release_at(&mut self, place: usize, owner: Owner<'_>, out: &mut Writer<'_>) {
        let LateQueue { route, replay, mut has_begun, mut held, live, .. } =
            self.late_queues.swap_remove(place);
        *out.held_bytes -= held.cost();
        if has_begun && replay.from.1 < replay.until {
            let gap = Entry::Gap(Loss::exactly(replay.until - replay.from.1));
            self.offer((route, &mut has_begun), gap, owner, out);
        }
        if !held.kept.is_empty() {
            if self.admits((route, &mut has_begun), owner, out) {
                out.sinks.kept(route).append(&mut held.kept);
            } else {
                let gap = Entry::Gap(held.kept.skip_all());
                self.offer((route, &mut has_begun), gap, owner, out);
            }
        }
        if has_begun {
            self.begun.push(route);
        }
        if live > 0 {
            out.sinks.on_live(route, owner.name);
        }
        if !held.live.is_empty() {
            out.sinks.block(route).append(&mut held.live);
        }
    }

    /// Gives a queue a kept entry, unless the queue has had a newer value. In that case a queue
    /// that has begun with these values gets a gap instead.
    fn offer(
        &self,
        (route, has_begun): (SinkIndex, &mut bool),
        entry: Entry<'_>,
        owner: Owner<'_>,
        out: &mut Writer<'_>,
    ) {
        let entry = match (self.admits((route, has_begun), owner, out), entry) {
            (true, _) | (_, Entry::Gap(Loss { is_open: true, .. })) => entry,
            (false, _) if !*has_begun => return,
            (false, Entry::Gap(_)) => entry,
            (false, Entry::Message(..)) => Entry::Gap(Loss::exactly(1)),
        };
        put(out.sinks.kept(route), entry, owner.name, out.publisher);
    }

    fn admits(
        &self,
        (route, has_begun): (SinkIndex, &mut bool),
        owner: Owner<'_>,
        out: &mut Writer<'_>,
    ) -> bool {
        let publisher = out.publisher;
        let registration = owner.key.registration();
        let kept = KeptValues {
            topic: owner.name,
            publisher,
            registration,
            moment: self.moment,
            since: self.since,
        };
        let admits = out.sinks.admit_kept(route, kept, *has_begun);
        *has_begun |= admits;
        admits
    }
}
