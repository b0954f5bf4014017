//! A node's program, which publishes and subscribes as the input says.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use fanwire_node_proto::discovery::Change;
use fanwire_node_proto::protocol::BATCH;
use fanwire_node_proto::{
    Config, Link, NodeId, Now, Role, TopicFilter, TopicKey, TopicOptions, make,
};

use super::driver::{Action, Driver};
use super::inbox::{Inbox, TOPICS, policy, queue_config};
use super::ledger::{LARGEST_VALUE, Ledger};
use crate::Tape;

/// From this size on, a value travels in pieces.
const LARGE: usize = 16_383;

pub(super) struct Program {
    pub(super) id: NodeId,
    pub(super) driver: Driver,
    pub(super) config: Config,
    /// Nothing is forged, so no message may be refused.
    is_exact: bool,
    pub(super) is_closing: bool,
    pub(super) inbox: Inbox,
    /// How many deliveries it takes from each queue in a turn.
    appetite: usize,
    /// The registered topics, each with its key and the number of values that it keeps.
    pub(super) topics: BTreeMap<&'static str, (TopicKey, usize)>,
}

/// Settings for the mesh, down to the smallest limits that a program can choose.
pub(super) fn config(tape: &mut Tape<'_>) -> Config {
    Config {
        cluster: "a".into(),
        role: if tape.one_in(8) { Role::Impatient } else { Role::Ordinary },
        policy: policy(tape),
        queue: queue_config(tape),
        history_bytes: tape.pick(&[1 << 16, 1024, 1 << 20]),
        history_time: Duration::from_secs(tape.pick(&[60, 1])),
        max_message_bytes: tape.pick(&[BATCH, LARGEST_VALUE]),
        linger: tape.pick(&[Some(1000), Some(0), None]).map(Duration::from_millis),
        ..Config::default()
    }
}

impl Program {
    pub(super) fn new(
        id: u64,
        config: Config,
        is_exact: bool,
        ledger: &mut Ledger,
        now: Instant,
        tape: &mut Tape<'_>,
    ) -> Self {
        let id = make::node_id(id);
        let mut driver = Driver::new(id, &config, now);
        let inbox = Inbox::new(&mut driver.core, is_exact, ledger, now);
        let (is_closing, appetite, topics) = (false, usize::MAX, BTreeMap::new());
        let mut program =
            Self { id, driver, config, is_exact, is_closing, inbox, appetite, topics };
        for topic in &TOPICS[..2] {
            program.register(topic, topic_options(tape), ledger, now);
        }
        program
    }

    pub(super) fn act(&mut self, ledger: &mut Ledger, now: Instant, tape: &mut Tape<'_>) {
        let topic = &*TOPICS[tape.below(3)];
        match tape.below(24) {
            0 => self.appetite = tape.pick(&[usize::MAX, 0, 1]),
            1 => self.driver.is_deaf ^= true,
            2 => self.driver.publisher.wire().groups_are_full ^= true,
            _ if self.is_closing => {}
            3 => drop(self.driver.core.status(&mut self.driver.publisher, now)),
            4..=6 => {
                self.driver.flush(now);
                self.inbox.change(&mut self.driver.core, ledger, now, tape);
            }
            7..=9 => {
                let was_registered = self.unregister(topic, now);
                if !was_registered || tape.one_in(2) {
                    self.register(topic, topic_options(tape), ledger, now);
                }
            }
            10 | 11 => self.publish_many(ledger, now, tape),
            12 | 13 => {
                self.publish(topic, LARGE - 1 + tape.size(LARGEST_VALUE - LARGE), ledger, now)
            }
            14 if self.topics.get(topic).is_some_and(|&(_, keep_last)| keep_last == 0) => {
                self.driver.publisher.skip(topic, moment(now)).unwrap();
                ledger.on_publish(self.id, topic, None, now);
            }
            15 => _ = self.driver.core.has_snapshot(now).unwrap(),
            16 => {
                // A further receiver of topics that the node has already is sent their kept values again.
                self.driver.flush(now);
                self.inbox.renew_queue(&mut self.driver.core, ledger, now, tape);
            }
            _ => {
                let (count, len) = (1 + tape.size(64), tape.size(4096));
                (0..count).for_each(|_| self.publish(topic, len, ledger, now));
            }
        }
        if !tape.one_in(4) {
            self.driver.flush(now);
        }
    }

    pub(super) fn close(&mut self, now: Instant) {
        self.is_closing = true;
        self.driver.core.close(&mut self.driver.publisher, now);
    }

    /// From now on it reads all, and its groups work.
    pub(super) fn recover(&mut self) {
        (self.appetite, self.driver.is_deaf) = (usize::MAX, false);
        self.driver.publisher.wire().groups_are_full = false;
    }

    /// Adds a receiver of all topics, and stops reading.
    pub(super) fn ask_for_snapshot(&mut self, ledger: &Ledger, now: Instant) {
        let (all, core) = (TopicFilter::prefix(""), &mut self.driver.core);
        self.inbox.add_queue(all, self.config.queue, core, ledger, now);
        self.appetite = 0;
    }

    /// Takes discovery's news.
    pub(super) fn on_change(&mut self, change: Change, is_local: bool, now: Instant) {
        if !self.driver.has_closed {
            self.inbox.on_change(&change, now);
            self.driver.core.on_change(change, is_local, now);
        }
    }

    pub(super) fn take(&mut self, from: Link, message: &[u8], now: Instant) {
        if !self.driver.has_closed {
            self.driver.core.on_message(from, message, now);
        }
    }

    pub(super) fn turn(&mut self, ledger: &Ledger, now: Instant) -> Vec<Action> {
        self.inbox.read(self.appetite, ledger, now);
        self.driver.turn(now)
    }

    /// This is due before it is dropped.
    pub(super) fn finish(&mut self, ledger: &Ledger, now: Instant) {
        self.inbox.read(usize::MAX, ledger, now);
        let stats = self.driver.core.stats(&mut self.driver.publisher, now);
        assert!(stats.bad_messages == 0 || !self.is_exact, "an honest message was refused");
    }

    /// Publishes on many topics in turn, and may end them.
    fn publish_many(&mut self, ledger: &mut Ledger, now: Instant, tape: &mut Tape<'_>) {
        let topics = &TOPICS[3..][..tape.size(TOPICS.len() - 3)];
        let (options, len) = (topic_options(tape), tape.size(256));
        topics.iter().for_each(|topic| self.register(topic, options.clone(), ledger, now));
        for _ in 0..tape.below(4) {
            topics.iter().for_each(|topic| self.publish(topic, len, ledger, now));
        }
        if tape.one_in(3) {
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

/// The calendar must decide nothing, so it stands still.
fn moment(instant: Instant) -> Now {
    Now { instant, time: SystemTime::UNIX_EPOCH }
}

/// Also returns the number of values to keep.
fn topic_options(tape: &mut Tape<'_>) -> (TopicOptions, usize) {
    let keep_last = tape.pick(&[0, 1, 5]);
    let options = TopicOptions::new().keep_last(keep_last).unwrap();
    let group = tape.one_in(3).then(|| format!("epgm://239.192.1.{}:5555", 1 + tape.below(2)));
    (group.into_iter().fold(options, |options, group| options.group(group).unwrap()), keep_last)
}
