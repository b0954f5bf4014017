//! Checks what one queue delivers: each message in its place, and each missing one inside a gap.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fanwire_node_proto::NodeId;
use fanwire_node_proto::delivery::{Delivery, TopicGap, TopicMessage};

use super::ledger::Ledger;

#[derive(Default)]
pub(super) struct Audit {
    /// For each topic that goes to the queue: the ledger's total and the time when the topic began to
    /// go there.
    since: BTreeMap<&'static str, (usize, Instant)>,
    streams: BTreeMap<(NodeId, String), Stream>,
    coarse: BTreeMap<NodeId, Coarse>,
    /// The publisher of each topic's last message.
    last: BTreeMap<String, NodeId>,
}

/// What has become of a publisher's topic by the end of a run.
#[derive(Clone, Copy)]
pub(super) enum Fate {
    Registered,
    /// The publisher still runs.
    Unregistered,
    /// The publisher has closed or has been killed. The subscriber may have known it as a member.
    Departed(Option<KnownMember>),
}

/// What a node has been told of a member.
#[derive(Clone, Copy)]
pub(super) struct KnownMember {
    /// The number of topics that the member had registered by its last record.
    pub(super) registrations: u64,
    /// When the node was told that the member had gone.
    pub(super) left: Option<Instant>,
}

/// A publisher that keeps some values of a topic for late joiners.
pub(super) struct Keeper {
    pub(super) publisher: NodeId,
    pub(super) values: usize,
    /// When it published the last of them, and when it next flushed. Appending reads no clock, so the publisher
    /// may take any time between the two for that value's.
    pub(super) published: Instant,
    pub(super) flushed: Instant,
}

#[derive(Default, Debug, Clone, Copy)]
struct Stream {
    /// The number that follows that of the last message.
    next: Option<usize>,
    /// A message has come that was published after the subscription. Kept values do not count, since a broker
    /// hands them on also for a publisher that the node has never heard of.
    has_had_message: bool,
    /// The messages that gaps have counted since the last message.
    lost: usize,
    is_open: bool,
    /// All messages that have been delivered or counted as lost.
    covered: usize,
}

/// A publisher's gaps for several topics.
#[derive(Default)]
struct Coarse {
    /// The messages that they have counted, less those that a jump has used up.
    lost: usize,
    /// The ledger's total at the last open one, which explains any loss before that.
    open_at: Option<usize>,
}

impl Audit {
    /// From now on the queue is owed this topic's messages.
    pub(super) fn begin(&mut self, topic: &'static str, ledger: &Ledger, now: Instant) {
        self.since.insert(topic, (ledger.total, now));
        self.streams.retain(|(_, name), _| name != topic);
    }

    pub(super) fn take(&mut self, delivery: &Delivery, ledger: &Ledger) {
        match delivery {
            Delivery::Gap(gap) => self.on_gap(gap, ledger),
            Delivery::Message(message) => self.on_message(message, ledger),
        }
    }

    /// All messages of a topic must have come, or be inside gaps. If a publisher has departed and the queue
    /// has had no message of the topic, only the registrations count that the node has heard of.
    pub(super) fn end(&mut self, publisher: NodeId, topic: &str, fate: Fate, ledger: &Ledger) {
        let stream = self.stream(publisher, topic);
        let length = ledger.length(publisher, topic);
        match fate {
            Fate::Registered => self.resume(publisher, topic, length, ledger),
            Fate::Unregistered => self.jump(publisher, topic, length, ledger),
            Fate::Departed(member) => {
                let member =
                    member.filter(|it| it.left.is_none_or(|left| left > self.since[topic].1));
                let offered = member.map_or(0, |it| it.registrations);
                let known = if stream.has_had_message { u64::MAX } else { offered };
                let due = ledger.length_within(publisher, topic, known);
                let is_open = self.coarse.get(&publisher).is_some_and(|it| it.open_at.is_some());
                // An open coarse gap covers the registrations that have not begun, whenever they were made.
                let begun = stream
                    .next
                    .map_or(0, |next| ledger.registration_end(publisher, topic, next - 1));
                self.jump(publisher, topic, if is_open { due.min(begun) } else { due }, ledger);
            }
        }
    }

    /// A new queue must have had all kept values of the topic's newest keeper, and must end with them. Keepers
    /// whose last messages are within one `transit` of each other may go either way.
    pub(super) fn assert_snapshot(
        &self,
        topic: &str,
        keepers: &[Keeper],
        transit: Duration,
        ledger: &Ledger,
    ) {
        let newest = keepers.iter().map(|it| it.published).max();
        let last = self.last.get(topic);
        let has_won = |keeper: &Keeper| {
            let stream = self.stream(keeper.publisher, topic);
            let length = ledger.length(keeper.publisher, topic);
            // A value that is too large for the node comes as a gap.
            let is_last = last == Some(&keeper.publisher) || stream.lost > 0;
            Some(keeper.flushed + transit) >= newest
                && stream.covered >= keeper.values
                && stream.next.is_none_or(|next| next + stream.lost == length)
                && is_last
        };
        // The age of a value that a broker hands on depends on an earlier transit, whose length is unknown here.
        let is_left_behind = |(publisher, name): &(NodeId, String)| {
            name == topic && keepers.iter().all(|keeper| keeper.publisher != *publisher)
        };
        assert!(
            keepers.iter().any(has_won) || self.streams.keys().any(is_left_behind),
            "the snapshot of {topic} lacks the newest kept values, and ends with those of {last:?}"
        );
    }

    fn on_message(&mut self, message: &TopicMessage, ledger: &Ledger) {
        let publisher = message.publisher();
        let topic = message.topic();
        let number = ledger.number(message);
        self.resume(publisher, topic, number, ledger);
        let Stream { has_had_message, covered, .. } = self.stream(publisher, topic);
        let has_had_message = has_had_message || !message.is_kept();
        let next = Some(number + 1);
        let covered = covered + 1;
        let stream = Stream { next, has_had_message, covered, lost: 0, is_open: false };
        self.streams.insert((publisher, topic.into()), stream);
        self.last.insert(topic.into(), publisher);
    }

    fn on_gap(&mut self, gap: &TopicGap, ledger: &Ledger) {
        if gap.is_coarse() {
            let coarse = self.coarse.entry(gap.publisher()).or_default();
            coarse.lost += gap.lost() as usize;
            coarse.open_at = gap.is_open().then_some(ledger.total).or(coarse.open_at);
            return;
        }
        let stream = self.streams.entry((gap.publisher(), gap.topic().into())).or_default();
        stream.lost += gap.lost() as usize;
        stream.covered += gap.lost() as usize;
        stream.is_open |= gap.is_open();
        let length = ledger.length(gap.publisher(), gap.topic());
        assert!(stream.next.unwrap_or(0) + stream.lost <= length, "{gap}, which has only {length}");
    }

    /// Checks that the stream may continue at `number`. Within one registration a loss can be counted,
    /// so it must have been, even if an open gap has come meanwhile.
    fn resume(&mut self, publisher: NodeId, topic: &str, number: usize, ledger: &Ledger) {
        let stream = self.stream(publisher, topic);
        let start = ledger.registration_start(publisher, topic, number);
        let reached = stream.next.unwrap_or(0) + stream.lost;
        let has_begun = stream.next.is_some_and(|next| next > start);
        assert!(
            if has_begun { number == reached } else { number >= reached },
            "{topic} of {publisher} is at {number}, after {stream:?}"
        );
        self.jump(publisher, topic, number, ledger);
    }

    /// Gaps that have already come must cover all that is missing between the subscription and `number`.
    fn jump(&mut self, publisher: NodeId, topic: &str, number: usize, ledger: &Ledger) {
        let (since, _) = *self.since.get(topic).expect("only what was asked for is delivered");
        let stream = self.stream(publisher, topic);
        let first = ledger.length_at(publisher, topic, since).max(stream.next.unwrap_or(0));
        let missing = number.saturating_sub(first + stream.lost);
        let coarse = self.coarse.entry(publisher).or_default();
        let is_before = |total| number <= ledger.length_at(publisher, topic, total);
        // A registration that has begun must have a gap of its own.
        let has_begun = stream.has_had_message
            && stream
                .next
                .is_some_and(|next| number <= ledger.registration_end(publisher, topic, next - 1));
        if !stream.is_open && (has_begun || !coarse.open_at.is_some_and(is_before)) {
            assert!(
                missing <= coarse.lost,
                "no gap explains {missing} messages before {number} on {topic} of {publisher}, after {stream:?}"
            );
            coarse.lost -= missing;
        }
    }

    fn stream(&self, publisher: NodeId, topic: &str) -> Stream {
        self.streams.get(&(publisher, topic.into())).copied().unwrap_or_default()
    }
}
