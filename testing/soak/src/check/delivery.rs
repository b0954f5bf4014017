//! Checks all streams of a scenario, and whether the injected faults explain their gaps.

use std::collections::BTreeMap;
use std::time::Duration;

use fanwire_workload::Stamp;

use super::stream::{Start, StreamChecker, Totals};
use super::{CheckResult, ensure};
use crate::message::node_value_len;
use crate::protocol::{Entry, HISTORY_BYTES, InstanceId, Item, PACE, Source, Stream};
use crate::scenario::{Role, Scenario};
use crate::topics::Topics;

/// A subscriber counts as there first if it was ready this long before the publisher started.
const HEAD_START: Duration = Duration::from_secs(3);
/// The bytes that a message takes in a node's history, besides its value.
const MESSAGE_OVERHEAD: usize = 84;

#[derive(Debug)]
pub(crate) struct DeliveryChecker {
    scenario: Scenario,
    load: u32,
    /// Every process that has been started, by its [`InstanceId`].
    instances: Vec<Instance>,
    /// Each stream at each subscriber.
    streams: BTreeMap<(InstanceId, Stream), StreamState>,
    /// For each seat, a time until which a fault may break the streams that pass through it. A stream may
    /// have a gap of unknown size until it has delivered a message that was sent after this time.
    pub(crate) may_break_until: Vec<Duration>,
    /// Until this time a subscriber's program may not have read, so that its receive queue was full.
    pub(crate) stalls_until: Duration,
    /// The longest pause in a busy stream since this was last reset.
    pub(crate) longest_pause: Duration,
    /// How many gaps have given a count.
    pub(crate) counted_gaps: u64,
}

#[derive(Debug, Default)]
struct Instance {
    seat: usize,
    started: Duration,
    /// When its first report came.
    ready: Option<Duration>,
    /// How many messages it has sent, once it has finished.
    total: Option<u64>,
    /// How many bursts it has been asked for, and has not reported as ended.
    open_bursts: usize,
    /// When its latest burst ended.
    burst_ended: Duration,
}

impl Instance {
    /// Whether it has sent everything after `time` at no more than its usual pace.
    fn has_kept_pace_since(&self, time: Duration) -> bool {
        self.open_bursts == 0 && time > self.burst_ended
    }
}

#[derive(Debug)]
struct StreamState {
    checker: StreamChecker,
    last_arrival: Duration,
}

impl DeliveryChecker {
    pub(crate) fn new(scenario: Scenario, load: u32) -> Self {
        Self {
            scenario,
            load,
            instances: Vec::new(),
            streams: BTreeMap::new(),
            may_break_until: vec![Duration::ZERO; scenario.seats().len()],
            stalls_until: Duration::ZERO,
            longest_pause: Duration::ZERO,
            counted_gaps: 0,
        }
    }

    /// Records that a process starts in `seat`, where it replaces any earlier one.
    pub(crate) fn add_instance(&mut self, seat: usize, now: Duration) -> InstanceId {
        let id = self.instances.len() as InstanceId;
        let earlier = self.instances.iter().rposition(|instance| instance.seat == seat);
        let mut instance = Instance { seat, started: now, ..Instance::default() };
        // A subscriber that resumes must go on with the streams of the one before it, as if that had never stopped.
        if let Some(earlier) = earlier.filter(|_| self.scenario == Scenario::Recorded) {
            let streams =
                Vec::from_iter(self.streams.extract_if(.., |(at, _), _| *at as usize == earlier));
            self.streams
                .extend(streams.into_iter().map(|((_, stream), state)| ((id, stream), state)));
            instance.ready = self.instances[earlier].ready;
        }
        self.instances.push(instance);
        id
    }

    /// Whether an instance is the first in its seat. Only such publishers wait for their subscribers.
    pub(crate) fn is_original(&self, id: InstanceId) -> bool {
        (id as usize) < self.may_break_until.len()
    }

    /// Records that an instance has reported. `total` is its count of messages, if it has finished publishing.
    pub(crate) fn add_report(&mut self, id: InstanceId, total: Option<u64>, now: Duration) {
        let instance = &mut self.instances[id as usize];
        instance.ready.get_or_insert(now);
        instance.total = instance.total.or(total);
    }

    /// Records that a publisher has been asked to send faster than its usual pace.
    pub(crate) fn begin_burst(&mut self, id: InstanceId) {
        self.instances[id as usize].open_bursts += 1;
    }

    /// Records that a publisher has reported the end of a burst.
    pub(crate) fn end_burst(&mut self, id: InstanceId, time: Duration) {
        let instance = &mut self.instances[id as usize];
        instance.open_bursts -= 1;
        instance.burst_ended = time;
    }

    /// Checks the next entry of a subscriber's report.
    pub(crate) fn add(&mut self, subscriber: InstanceId, entry: &Entry) -> CheckResult {
        self.check_entry(subscriber, entry).map_err(|why| {
            let Stream { source, topics } = &entry.stream;
            format!("{why}; at {}, from {source:?} on {topics:?}", self.name(subscriber))
        })
    }

    /// Checks that each running subscriber has a message from each running publisher that was sent after `since`.
    pub(crate) fn check_flowing(&self, since: Duration) -> CheckResult {
        self.check_running_streams(|_, checker| {
            let last = checker.and_then(|checker| checker.last);
            ensure!(last.is_some_and(|last| last.sent >= since), "a stream does not flow");
            Ok(())
        })
    }

    /// Checks that the publishers have finished, and that all their messages are delivered or reported lost.
    pub(crate) fn check_complete(&self) -> CheckResult {
        let subscribers = self.running(Role::subscribes);
        let publishers = self.running(Role::publishes);
        for ((subscriber, stream), StreamState { checker, .. }) in &self.streams {
            let is_killed = checker.last.is_some_and(|last| !publishers.contains(&last.publisher));
            if is_killed && self.scenario.has_nodes() && subscribers.contains(subscriber) {
                ensure!(checker.has_unknown_gap(), "a node was killed, and {stream:?} has no gap");
            }
        }
        self.check_running_streams(|publisher, checker| {
            let total = publisher.total.ok_or("a publisher does not finish")?;
            checker.ok_or("a stream does not flow")?.check_complete(total)
        })
    }

    /// Adds up all streams.
    pub(crate) fn into_totals(mut self) -> Totals {
        let subscribers = self.running(Role::subscribes);
        let mut totals = Totals::default();
        for ((subscriber, _), StreamState { checker, .. }) in &mut self.streams {
            if subscribers.contains(subscriber)
                && let Some(last) = checker.last
                && let Some(total) = self.instances[last.publisher as usize].total
            {
                checker.finish(total);
            }
            totals += checker.totals;
        }
        totals
    }

    fn check_entry(
        &mut self,
        subscriber: InstanceId,
        Entry { stream, at, item }: &Entry,
    ) -> CheckResult {
        let start = match item {
            Item::Messages { first, .. } => self.start(subscriber, first.publisher),
            _ => Start::Anywhere,
        };
        let path = self.path(subscriber, stream).into_iter();
        let may_break_until = path.map(|seat| self.may_break_until[seat]).max().unwrap_or_default();
        let state =
            self.streams.entry((subscriber, stream.clone())).or_insert_with(|| StreamState {
                checker: StreamChecker::new(self.scenario, stream.topics),
                last_arrival: *at,
            });
        let last = state.checker.last;
        let last_sent = last.map_or(Duration::ZERO, |last| last.sent);
        match *item {
            Item::Messages { until, .. } => {
                if !matches!(stream.topics, Topics::Quiet(_)) {
                    self.longest_pause =
                        self.longest_pause.max(at.saturating_sub(state.last_arrival));
                }
                state.last_arrival = until;
            }
            Item::UnknownGap => {
                ensure!(last_sent < may_break_until, "a gap of unknown size has no cause")
            }
            Item::ExactGap(lost) | Item::BoundedGap(lost) => {
                if let Some(last) = last
                    && self.scenario.has_nodes()
                    && last.sent > self.stalls_until
                    && self.instances[last.publisher as usize].has_kept_pace_since(last.sent)
                {
                    ensure!(
                        !is_next_in_history(last, stream, *at, self.load),
                        "{lost} messages are lost that the history should still hold; the one \
                         before them is number {}, and was sent {:.1?} before the gap came",
                        last.sequence,
                        at.saturating_sub(last.sent)
                    );
                }
                self.counted_gaps += 1;
            }
        }
        state.checker.add(*item, start)
    }

    /// The seats through which a stream may pass.
    fn path(&self, subscriber: InstanceId, stream: &Stream) -> Vec<usize> {
        let mut path = self
            .scenario
            .seats_where(|role| matches!(role, Role::Proxy | Role::Broker | Role::Recorder));
        path.push(self.instance(subscriber).seat);
        let last =
            self.streams.get(&(subscriber, stream.clone())).and_then(|state| state.checker.last);
        match (&stream.source, last) {
            (&Source::Seat(publisher), _) => path.push(publisher),
            (Source::Node(_), Some(last)) => path.push(self.instance(last.publisher).seat),
            (Source::Node(_), None) => path.extend(self.scenario.seats_where(Role::publishes)),
        }
        path
    }

    fn start(&self, subscriber: InstanceId, publisher: InstanceId) -> Start {
        let is_owed_all = if self.is_original(subscriber) && self.is_original(publisher) {
            // A publisher can wait for a proxy, but not for the subscribers behind it.
            self.scenario != Scenario::Proxy
        } else {
            let started = self.instance(publisher).started;
            let was_first =
                self.instance(subscriber).ready.is_some_and(|ready| ready + HEAD_START < started);
            was_first && (self.scenario.is_multicast() || self.scenario.has_nodes())
        };
        if is_owed_all { Start::AtBeginning } else { Start::Anywhere }
    }

    /// Calls `check` for each stream that should exist between a running publisher and a running subscriber.
    /// It gets the publisher and, if the stream has delivered any message, the stream's checker.
    fn check_running_streams(
        &self,
        check: impl Fn(&Instance, Option<&StreamChecker>) -> CheckResult,
    ) -> CheckResult {
        for subscriber in self.running(Role::subscribes) {
            let role = self.scenario.seats()[self.instance(subscriber).seat].role;
            // A node orders each topic by itself, and a socket orders all of its topics together.
            let ordered_topics = match role.wants() {
                Some(wanted) if self.scenario.has_nodes() => Vec::from_iter(wanted.node_topics()),
                wanted => Vec::from_iter(wanted),
            };
            let own = self.streams.iter().filter(|((id, _), _)| *id == subscriber);
            let checkers = BTreeMap::from_iter(own.filter_map(|((_, stream), state)| {
                Some(((state.checker.last?.publisher, stream.topics), &state.checker))
            }));
            for publisher in self.running(Role::publishes) {
                for &topics in &ordered_topics {
                    let checker = checkers.get(&(publisher, topics)).copied();
                    check(self.instance(publisher), checker).map_err(|why| {
                        format!(
                            "{why}; at {}, from {} on {topics:?}",
                            self.name(subscriber),
                            self.name(publisher)
                        )
                    })?;
                }
            }
        }
        Ok(())
    }

    /// The latest instance in each seat whose role `matches`.
    fn running(&self, matches: fn(Role) -> bool) -> Vec<InstanceId> {
        let latest = |seat| self.instances.iter().rposition(|instance| instance.seat == seat);
        let seats = self.scenario.seats_where(matches).into_iter();
        seats.filter_map(latest).map(|index| index as InstanceId).collect()
    }

    fn instance(&self, id: InstanceId) -> &Instance {
        &self.instances[id as usize]
    }

    fn name(&self, id: InstanceId) -> String {
        self.scenario.name_of(self.instance(id).seat)
    }
}

/// Whether the message after `last` in a node's stream is still in the newest third of its publisher's
/// history, which the manual promises to keep whole. The publisher must have kept its usual pace.
fn is_next_in_history(last: Stamp, stream: &Stream, now: Duration, load: u32) -> bool {
    let sent_since = now.saturating_sub(last.sent).div_duration_f64(PACE / load) as u64;
    let next = last.sequence + u64::from(stream.topics.spacing()) + 1;
    let room = HISTORY_BYTES * load as usize / 3;
    let mut used = 0;
    for sequence in next..=last.sequence + sent_since {
        used += MESSAGE_OVERHEAD + node_value_len(Stamp { sequence, ..last });
        if used > room {
            return false;
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn at(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    /// A checker in which every seat is running. The publishers are the instances 0 and 1, and the subscribers 2 and 3.
    fn started(scenario: Scenario) -> DeliveryChecker {
        let mut checker = DeliveryChecker::new(scenario, 1);
        for seat in 0..scenario.seats().len() {
            let instance = checker.add_instance(seat, at(0));
            checker.add_report(instance, None, at(0));
        }
        checker
    }

    fn add(
        checker: &mut DeliveryChecker,
        (subscriber, seat): (InstanceId, usize),
        time: u64,
        item: Item,
    ) -> CheckResult {
        let topics = if subscriber == 2 { Topics::All } else { Topics::Major };
        let stream = Stream { source: Source::Seat(seat), topics };
        checker.add(subscriber, &Entry { stream, at: at(time), item })
    }

    fn message(publisher: InstanceId, sequence: u64, sent: u64) -> Item {
        let stamp = Stamp { publisher, sequence, sent: at(sent) };
        Item::Messages { first: stamp, last: stamp, until: at(sent) }
    }

    #[test]
    fn only_a_fault_on_its_path_excuses_a_break_and_only_for_a_time() {
        let mut checker = started(Scenario::Tcp);
        add(&mut checker, (2, 0), 5, message(0, 0, 5)).unwrap();
        checker.may_break_until[1] = at(9);
        checker.may_break_until[3] = at(9);
        assert!(add(&mut checker, (2, 0), 6, Item::UnknownGap).unwrap_err().contains("no cause"));
        checker.may_break_until[0] = at(9);
        add(&mut checker, (2, 0), 20, Item::UnknownGap).unwrap();
        add(&mut checker, (2, 0), 20, message(0, 7, 20)).unwrap();
        assert!(add(&mut checker, (2, 0), 21, Item::UnknownGap).unwrap_err().contains("no cause"));
    }

    #[test]
    fn a_node_loses_only_what_is_old_or_was_sent_during_a_stall() {
        let mut checker = started(Scenario::Mesh);
        add(&mut checker, (3, 0), 5, message(0, 0, 5)).unwrap();
        assert!(add(&mut checker, (3, 0), 6, Item::ExactGap(1)).unwrap_err().contains("history"));
        add(&mut checker, (3, 0), 15, Item::ExactGap(1)).unwrap();
        checker.stalls_until = at(5);
        add(&mut checker, (3, 0), 6, Item::ExactGap(1)).unwrap();
    }

    #[test]
    fn a_burst_excuses_losses_until_its_own_publisher_has_reported_its_end() {
        let mut checker = started(Scenario::Mesh);
        add(&mut checker, (3, 0), 5, message(0, 0, 5)).unwrap();
        checker.begin_burst(1);
        assert!(add(&mut checker, (3, 0), 6, Item::ExactGap(1)).unwrap_err().contains("history"));
        checker.begin_burst(0);
        add(&mut checker, (3, 0), 6, Item::ExactGap(1)).unwrap();
        checker.end_burst(0, at(5));
        add(&mut checker, (3, 0), 6, Item::ExactGap(1)).unwrap();
        checker.begin_burst(0);
        checker.end_burst(0, at(4));
        assert!(add(&mut checker, (3, 0), 6, Item::ExactGap(1)).unwrap_err().contains("history"));
    }

    #[test]
    fn a_quiet_topic_is_not_excused_by_its_own_pauses() {
        let mut checker = started(Scenario::Mesh);
        let stream = Stream { source: Source::Node(1), topics: Topics::Quiet(7) };
        let mut add =
            |time, item| checker.add(3, &Entry { stream: stream.clone(), at: at(time), item });
        add(5, message(0, 7, 5)).unwrap();
        add(8, message(0, 3010, 8)).unwrap();
        assert!(add(13, Item::ExactGap(1)).unwrap_err().contains("history"));
        add(15, Item::ExactGap(1)).unwrap();
        assert_eq!(checker.longest_pause, Duration::ZERO);
    }

    #[test]
    fn a_node_that_was_there_first_gets_a_later_publisher_from_its_start() {
        let mut checker = started(Scenario::MeshKey);
        let (publisher, latecomer) =
            (checker.add_instance(1, at(10)), checker.add_instance(3, at(11)));
        checker.add_report(latecomer, None, at(11));
        add(&mut checker, (latecomer, 1), 12, message(publisher, 5, 12)).unwrap();
        let result = add(&mut checker, (3, 1), 12, message(publisher, 5, 12));
        assert!(result.unwrap_err().contains("silent loss"));
    }

    #[test]
    fn every_stream_must_flow_and_end_where_its_publisher_did() {
        let mut checker = started(Scenario::Tcp);
        for (subscriber, publisher) in [(2, 0), (2, 1), (3, 0), (3, 1)] {
            assert!(checker.check_flowing(at(5)).is_err());
            add(&mut checker, (subscriber, publisher as usize), 5, message(publisher, 0, 5))
                .unwrap();
        }
        assert!(checker.check_flowing(at(5)).is_ok());
        assert!(checker.check_flowing(at(6)).is_err());

        checker.add_report(0, Some(1), at(6));
        assert!(checker.check_complete().unwrap_err().contains("does not finish"));
        checker.add_report(1, Some(2), at(6));
        for subscriber in [2, 3] {
            assert!(checker.check_complete().unwrap_err().contains("silent loss"));
            add(&mut checker, (subscriber, 1), 6, Item::ExactGap(1)).unwrap();
        }
        assert_eq!(checker.check_complete(), Ok(()));
        assert_eq!(
            checker.into_totals(),
            Totals { sent: 6, delivered: 4, lost: 2, ..Totals::default() }
        );
    }
}
