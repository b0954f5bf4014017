//! A node's program, which publishes numbered values and checks those that it gets.

use std::collections::BTreeMap;
use std::time::Instant;

use fanwire_node::rig::{Ends, Hop};
use fanwire_node::{Delivery, NodeOptions, TopicFilter, TopicOptions};
use fanwire_socket::Overflow;

use crate::{Tape, assert_printable};

const TOPICS: [&str; 3] = ["a", "ab", "b"];

pub(super) struct Program {
    pub(super) id: u64,
    pub(super) ends: Ends,
    /// Nothing is forged, so each message must be one that was sent, in its place.
    is_exact: bool,
    reads: bool,
    /// For each topic, its messages so far, and how often it has been registered or unregistered.
    published: [(u64, u64); 3],
    /// The same, as it is due from each publisher on each topic.
    due: BTreeMap<(u64, String), (u64, u64)>,
}

impl Program {
    pub(super) fn new(
        id: u64,
        options: NodeOptions,
        is_exact: bool,
        now: Instant,
        tape: &mut Tape<'_>,
    ) -> Self {
        let [queue, history] = [(); 2].map(|()| tape.pick(&[1 << 16, 1024]));
        let options = options.queue_bytes(queue).unwrap().history_bytes(history).unwrap();
        let policy = tape.pick(&[Overflow::DropOldest, Overflow::Block]);
        let mut ends = Ends::new(id, &options.overflow(policy).unwrap(), now);
        for topic in &TOPICS[..2] {
            ends.toggle_topic(topic, topic_options(tape), now);
        }
        ends.toggle_filter(&TopicFilter::prefix("a"), now);
        Self { id, ends, is_exact, reads: true, published: [(0, 0); 3], due: BTreeMap::new() }
    }

    pub(super) fn act(&mut self, now: Instant, tape: &mut Tape<'_>) {
        let index = tape.below(TOPICS.len());
        match tape.below(12) {
            0 => {
                self.published[index].1 += 1;
                self.ends.toggle_topic(TOPICS[index], topic_options(tape), now);
            }
            1 => {
                let (topic, is_prefix) = (TOPICS[index], tape.one_in(2));
                let filter = if is_prefix { TopicFilter::prefix(topic) } else { topic.into() };
                self.read();
                self.due.clear();
                self.ends.toggle_filter(&filter, now);
            }
            2 => self.reads ^= true,
            3 => drop(self.ends.report(now)),
            _ => {
                let (count, (number, toggles)) = (1 + tape.size(16), &mut self.published[index]);
                let padding = vec![0; tape.size(4096 / count)];
                for _ in 0..count {
                    let value =
                        [&number.to_be_bytes()[..], &toggles.to_be_bytes(), &padding].concat();
                    *number += u64::from(self.ends.publish(TOPICS[index], &value, now));
                }
            }
        }
    }

    pub(super) fn take(&mut self, from: Hop, message: &[u8], now: Instant) {
        let is_sound = self.ends.take(from, message, now);
        assert!(is_sound || !self.is_exact, "an honest message is refused: {message:?}");
    }

    /// Returns the messages to send.
    pub(super) fn turn(&mut self, now: Instant) -> Vec<(Hop, Vec<u8>)> {
        if self.reads {
            self.read();
        }
        let (messages, deadline) = self.ends.turn(now);
        assert!(deadline.is_none_or(|due| due > now), "the node would spin");
        messages
    }

    fn read(&mut self) {
        while let Some(delivery) = self.ends.receive() {
            assert_printable(delivery.topic());
            match delivery {
                Delivery::Gap(gap) => {
                    assert!(gap.lost() > 0);
                    let key = (gap.publisher().into(), gap.topic().into());
                    self.due.entry(key).and_modify(|(due, _)| *due += gap.lost());
                }
                Delivery::Message(message) if self.is_exact => {
                    let [number, toggles] =
                        [0, 1].map(|at| u64::from_be_bytes(message.value().as_chunks().0[at]));
                    let key = (message.publisher().into(), message.topic().into());
                    let Some((due, before)) = self.due.insert(key, (number + 1, toggles)) else {
                        continue;
                    };
                    // A registration that begins and ends during a break is never heard of.
                    let is_next = number == due || (number > due && toggles > before + 2);
                    assert!(is_next, "{message:?} has come in the place of {due}");
                }
                Delivery::Message(message) => _ = message.value(),
            }
        }
    }
}

fn topic_options(tape: &mut Tape<'_>) -> TopicOptions {
    let options = TopicOptions::new().keep_last(tape.pick(&[0, 1, 5])).unwrap();
    if tape.one_in(3) { options.group("epgm://239.192.1.1:5555").unwrap() } else { options }
}
