//! A node's program, which publishes and subscribes as the input says.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use fanwire_node_proto::discovery::Change;
use fanwire_node_proto::protocol::BATCH;
use fanwire_node_proto::{
    Config, ConnKey, NodeId, Now, Role, TopicFilter, TopicKey, TopicOptions, make,
};

use super::driver::{Action, Driver};
use super::inbox::{Inbox, TOPICS, policy, queue_config};
use super::ledger::{LARGEST_VALUE, Ledger};
use crate::{Choices, Unstructured};

/// From this size on, a value travels in pieces.
const LARGE: usize = 16_383;

pub(super) struct Program {
    pub(super) id: NodeId,
    pub(super) driver: Driver,
    pub(super) config: Config,
    /// Nothing is forged, so no message may be refused.
    is_unforged: bool,
    pub(super) is_closing: bool,
    pub(super) inbox: Inbox,
    /// How many deliveries the program takes from each queue in a turn.
    reads_per_turn: usize,
    /// The registered topics, each with its key and the number of values that it keeps.
    pub(super) topics: BTreeMap<&'static str, (TopicKey, usize)>,
}

/// Settings for the mesh, down to the smallest limits that a program can choose.
pub(super) fn config(input: &mut Unstructured<'_>) -> Config {
    Config {
        cluster: "a".into(),
        role: if input.one_in(8) { Role::Impatient } else { Role::Ordinary },
        policy: policy(input),
        queue: queue_config(input),
        history_bytes: input.pick(&[1 << 16, 1024, 1 << 20]),
        history_time: Duration::from_secs(input.pick(&[60, 1])),
        max_message_bytes: input.pick(&[BATCH, LARGEST_VALUE]),
        linger: input.pick(&[Some(1000), Some(0), None]).map(Duration::from_millis),
        ..Config::default()
    }
}

impl Program {
    pub(super) fn new(
        id: u64,
        config: Config,
        is_unforged: bool,
        ledger: &mut Ledger,
        now: Instant,
        input: &mut Unstructured<'_>,
    ) -> Self {
        let id = make::node_id(id);
        let mut driver = Driver::new(id, &config, now);
        let inbox = Inbox::new(&mut driver.core, is_unforged, ledger, now);
        let is_closing = false;
        let reads_per_turn = usize::MAX;
        let topics = BTreeMap::new();
        let mut program =
            Self { id, driver, config, is_unforged, is_closing, inbox, reads_per_turn, topics };
        for topic in &TOPICS[..2] {
            program.register(topic, topic_options(input), ledger, now);
        }
        program
    }

    pub(super) fn act(&mut self, ledger: &mut Ledger, now: Instant, input: &mut Unstructured<'_>) {
        let topic = &*TOPICS[input.below(3)];
        match input.below(24) {
            0 => self.reads_per_turn = input.pick(&[usize::MAX, 0, 1]),
            1 => self.driver.is_deaf ^= true,
            2 => self.driver.publisher.transport().groups_are_full ^= true,
            _ if self.is_closing => {}
            3 => drop(self.driver.core.status(&mut self.driver.publisher, now)),
            4..=6 => {
                self.driver.flush(now);
                self.inbox.change(&mut self.driver.core, ledger, now, input);
            }
            7..=9 => {
                let was_registered = self.unregister(topic, now);
                if !was_registered || input.one_in(2) {
                    self.register(topic, topic_options(input), ledger, now);
                }
            }
            10 | 11 => self.publish_many(ledger, now, input),
            12 | 13 => {
                self.publish(topic, LARGE - 1 + input.size(LARGEST_VALUE - LARGE), ledger, now)
            }
            14 if self.topics.get(topic).is_some_and(|&(_, keep_last)| keep_last == 0) => {
                self.driver.publisher.skip(topic, moment(now)).unwrap();
                ledger.on_publish(self.id, topic, None, now);
            }
            15 => _ = self.driver.core.has_snapshot(now).unwrap(),
            16 => {
                // A further receiver of topics that the node has already is sent their kept values again.
                self.driver.flush(now);
                self.inbox.renew_queue(&mut self.driver.core, ledger, now, input);
            }
            _ => {
                let count = 1 + input.size(64);
                let len = input.size(4096);
                (0..count).for_each(|_| self.publish(topic, len, ledger, now));
            }
        }
        if !input.one_in(4) {
            self.driver.flush(now);
        }
    }

    pub(super) fn close(&mut self, now: Instant) {
        self.is_closing = true;
        self.driver.core.close(&mut self.driver.publisher, now);
    }

    /// Makes the program read all of its messages, and its groups work again.
    pub(super) fn recover(&mut self) {
        self.reads_per_turn = usize::MAX;
        self.driver.is_deaf = false;
        self.driver.publisher.transport().groups_are_full = false;
    }

    /// Adds a receiver of all topics, and stops reading.
    pub(super) fn ask_for_snapshot(&mut self, ledger: &Ledger, now: Instant) {
        let all = TopicFilter::prefix("");
        let core = &mut self.driver.core;
        self.inbox.add_queue(all, self.config.queue, core, ledger, now);
        self.reads_per_turn = 0;
    }

    /// Passes on a change that discovery has reported.
    pub(super) fn on_change(&mut self, change: Change, is_local: bool, now: Instant) {
        if !self.driver.has_closed {
            self.inbox.on_change(&change, now);
            self.driver.core.on_change(change, is_local, now);
        }
    }

    pub(super) fn take(&mut self, from: ConnKey, message: &[u8], now: Instant) {
        if !self.driver.has_closed {
            self.driver.core.on_message(from, message, now);
        }
    }

    pub(super) fn turn(&mut self, ledger: &Ledger, now: Instant) -> Vec<Action> {
        self.inbox.read(self.reads_per_turn, ledger, now);
        self.driver.turn(now)
    }

    /// Reads and checks all remaining deliveries. It must be called before the program is dropped.
    pub(super) fn finish(&mut self, ledger: &Ledger, now: Instant) {
        self.inbox.read(usize::MAX, ledger, now);
        let stats = self.driver.core.stats(&mut self.driver.publisher, now);
        assert!(stats.bad_messages == 0 || !self.is_unforged, "an honest message was refused");
    }

    /// Publishes on many topics in turn, and may end them.
    fn publish_many(&mut self, ledger: &mut Ledger, now: Instant, input: &mut Unstructured<'_>) {
        let topics = &TOPICS[3..][..input.size(TOPICS.len() - 3)];
        let options = topic_options(input);
        let len = input.size(256);
        topics.iter().for_each(|topic| self.register(topic, options.clone(), ledger, now));
        for _ in 0..input.below(4) {
            topics.iter().for_each(|topic| self.publish(topic, len, ledger, now));
        }
        if input.one_in(3) {
            topics.iter().for_each(|topic| _ = self.unregister(topic, now));
        }
    }

    fn register(
        &mut self,
        topic: &'static str,
        (options, keep_last): (TopicOptions, usize),
        ledger: &mut Ledger,
        now: Instant,
    ) {
        if !self.topics.contains_key(topic) {
            let key = self.driver.publisher.register(topic, Some(options), now).unwrap();
            self.driver.core.on_offers_changed();
            self.topics.insert(topic, (key, keep_last));
            ledger.on_register(self.id, topic, key.registration());
        }
    }

    /// Returns whether the topic was registered.
    fn unregister(&mut self, topic: &str, now: Instant) -> bool {
        let was_registered = self.topics.remove(topic).is_some();
        assert_eq!(self.driver.publisher.unregister(topic, now).is_ok(), was_registered);
        self.driver.core.on_offers_changed();
        was_registered
    }

    fn publish(&mut self, topic: &str, len: usize, ledger: &mut Ledger, now: Instant) {
        let Some((value, &(key, _))) = ledger.value(len).zip(self.topics.get(topic)) else {
            return;
        };
        let publisher = &mut self.driver.publisher;
        let is_added = match len % 2 {
            0 => publisher.try_append(topic, value),
            _ => publisher.try_append_to(key, value),
        };
        let outcome = if is_added { Ok(true) } else { publisher.append(topic, value, moment(now)) };
        assert_eq!(outcome.is_err(), len > self.config.max_message_bytes, "{outcome:?}");
        if matches!(outcome, Ok(true)) {
            ledger.on_publish(self.id, topic, Some(value), now);
        }
    }
}

/// The wall clock must decide nothing, so it stands still.
fn moment(instant: Instant) -> Now {
    Now { instant, time: SystemTime::UNIX_EPOCH }
}

/// Returns a topic's options, and the number of values that it keeps.
fn topic_options(input: &mut Unstructured<'_>) -> (TopicOptions, usize) {
    let keep_last = input.pick(&[0, 1, 5]);
    let options = TopicOptions::new().keep_last(keep_last).unwrap();
    let group = input.one_in(3).then(|| format!("epgm://239.192.1.{}:5555", 1 + input.below(2)));
    match group {
        Some(group) => (options.group(group).unwrap(), keep_last),
        None => (options, keep_last),
    }
}
