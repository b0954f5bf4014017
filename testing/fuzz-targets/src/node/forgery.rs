//! Well-formed messages with made-up fields.
//!
//! Some kinds of messages are so rare in honest traffic that tampering would hardly ever meet them. These are
//! written from scratch, by the layouts in `docs/node-protocol.md`.

use std::sync::LazyLock;
use std::time::Instant;

use fanwire_node_proto::discovery::{Change, Discovery, Record};
use fanwire_node_proto::protocol::VERSION;
use fanwire_node_proto::{NodeId, make};

use super::inbox::TOPICS;
use crate::flight::World;
use crate::{Choices, Unstructured};

pub(super) const CLUSTER: &str = "a";

/// The length of a discovery packet's header, which ends with the sender's counter. A beacon has five bytes more.
pub(super) static HEADER: LazyLock<usize> = LazyLock::new(|| {
    let now = Instant::now();
    let mut discovery = Discovery::new(CLUSTER, None, make::node_id(0), Record::default(), now);
    discovery.start_beacons(now);
    discovery.handle_timeout(now);
    discovery.poll_transmit().unwrap().1.len() - 5
});

/// The kinds of the messages that a forgery can start from.
const BATCH: u8 = 1;
const REGISTER: u8 = 18;
const MEMBER: u8 = 19;
const ASK: u8 = 23;
const RELAYED_BATCH: u8 = 26;

/// Writes fields whose values come from the input.
struct Writer<'a, 'b> {
    out: Vec<u8>,
    input: &'a mut Unstructured<'b>,
}

/// Keeps the start of an honest message, which names its sender or its circuit, and makes up the rest.
fn forge_tail(message: &[u8], input: &mut Unstructured<'_>) -> Option<Vec<u8>> {
    let (kept, rest): (_, fn(&mut Writer<'_, '_>)) = match *message.get(2)? {
        BATCH => (20, |it| it.repeat(Writer::item)),
        RELAYED_BATCH => (28, |it| it.repeat(Writer::item)),
        ASK => (19, |it| it.sized(Writer::replay_request)),
        MEMBER => (11, |it| it.revision()),
        REGISTER => (17 + usize::from(*message.get(16)?), |it| it.revision()),
        _ => return None,
    };
    let mut writer = Writer { out: message.get(..kept)?.to_vec(), input };
    rest(&mut writer);
    Some(writer.out)
}

/// Delivers a [`forge_tail`] of one of the last messages.
pub(super) fn deliver_forged_tail(world: &mut impl World, input: &mut Unstructured<'_>) {
    let mut seen = world.flight().seen().skip(input.size(32));
    let forged = seen.find_map(|(route, message)| Some((route, forge_tail(message, input)?)));
    drop(seen);
    if let Some((route, message)) = forged {
        world.deliver(route, message);
    }
}

/// A subscriber's request for kept values.
pub(super) fn replay_request(input: &mut Unstructured<'_>) -> Vec<u8> {
    let mut writer = Writer { out: Vec::new(), input };
    writer.replay_request();
    writer.out
}

/// What a node or a broker might say about the kept values or the departure of a `publisher`.
pub(super) fn broker_message(publisher: NodeId, input: &mut Unstructured<'_>) -> Vec<u8> {
    let mut writer = Writer { out: vec![2, VERSION], input };
    writer.broker_message(&u64::from(publisher).to_be_bytes());
    writer.out
}

/// The kind and the fields of a discovery packet.
pub(super) fn discovery_packet(input: &mut Unstructured<'_>) -> Vec<u8> {
    let mut writer = Writer { out: Vec::new(), input };
    writer.discovery_packet();
    writer.out
}

/// What discovery reports of a few forged packets from `sender`. Only its parser can make ends and farewells.
pub(super) fn changes(sender: NodeId, now: Instant, input: &mut Unstructured<'_>) -> Vec<Change> {
    let start = |id| Discovery::new(CLUSTER, None, id, Record::default(), now);
    let mut speaker = start(sender);
    let mut listener = start(make::node_id(u64::MAX));
    speaker.start_beacons(now);
    speaker.handle_timeout(now);
    let (_, mut header) = speaker.poll_transmit().expect("it starts with a beacon");
    header.truncate(*HEADER);
    for _ in 0..=input.below(3) {
        header[*HEADER - 1] += 1;
        let mut packet = [&header[..], &discovery_packet(input)].concat();
        listener.handle(&mut packet, ([10, 0, 0, 9], 7400).into(), now);
    }
    std::iter::from_fn(|| listener.poll_change()).collect()
}

impl Writer<'_, '_> {
    fn item(&mut self) {
        let kind = self.input.pick(&[10, 10, 11, 12, 4, 5, 6, 7]);
        self.put(&[kind]);
        self.sized(|it| match kind {
            // Open.
            4 => {
                it.position();
                it.varints(3);
                it.flags();
                it.varints(1);
                it.topic();
            }
            // End.
            5 => {
                it.position();
                it.flags();
            }
            // Synced, or Lost with a flag that reads as a varint.
            6 | 7 => it.varints(2),
            // Again.
            10 => {
                it.varints(2);
                it.position();
                it.fixed(8);
                let value = it.input.bytes_up_to(8);
                let is_whole = !it.input.one_in(3);
                if is_whole {
                    it.put(&((value.len() as u64) << 32).to_be_bytes());
                } else {
                    it.fixed(4);
                    it.fixed(4);
                }
                it.sized(|it| it.put(value));
            }
            // Replayed.
            11 => {
                it.varints(1);
                it.key();
            }
            _ => it.farewell(),
        });
    }

    fn replay_request(&mut self) {
        self.put(&[2, VERSION, 7]);
        self.list(|it| {
            it.varints(1);
            it.position();
            it.varints(1);
        });
    }

    fn broker_message(&mut self, publisher: &[u8]) {
        let kind = self.input.pick(&[29, 29, 32, 35, 36, 37, 37, 38]);
        self.put(&[kind]);
        match kind {
            // Keep.
            29 => {
                self.put(publisher);
                self.fixed(8);
                self.fixed(4);
                self.topic();
                self.position();
                self.sized(|it| it.repeat(Self::kept_value));
            }
            // Follow.
            32 => self.sized(|it| it.put(publisher)),
            // Fetch, and Fetched with bytes to ignore.
            35 | 36 => {
                self.fixed(8);
                self.sized(|it| it.repeat(Self::filter));
            }
            // Farewell.
            37 => {
                self.put(publisher);
                self.farewell();
                self.sized(|it| it.repeat(Self::end));
            }
            // Forgotten.
            _ => {
                self.put(publisher);
                self.sized(|it| it.repeat(Self::filter));
            }
        }
    }

    fn discovery_packet(&mut self) {
        let kind = self.input.pick(&[10, 9, 10, 9, 3, 4, 11]);
        self.put(&[kind]);
        match kind {
            // Fetch.
            3 => (0..4).for_each(|_| self.fixed(4)),
            // A page that has all the deltas of its step.
            4 => {
                (0..2).for_each(|_| self.fixed(4));
                let start = self.out.len();
                self.sized(|it| it.repeat(Self::delta));
                let total = self.out[start..start + 4].to_vec();
                self.out.splice(start..start, total.into_iter().chain([0; 4]));
            }
            // Bye.
            9 => self.farewell(),
            // Ends, and Nudge with bytes to ignore.
            _ => self.list(Self::end),
        }
    }

    fn revision(&mut self) {
        self.varints(3);
        self.sized(|it| it.repeat(Self::delta));
    }

    fn delta(&mut self) {
        self.sized(|it| {
            // It has an empty name and no addresses.
            it.put(&[0; 5]);
            it.varints(3);
            it.list(|it| {
                it.flags();
                it.topic();
                it.varints(1);
                it.put(&[0]);
            });
            for entry in [Self::topic, Self::filter] {
                it.list(|it| {
                    it.flags();
                    entry(it);
                });
            }
        });
    }

    fn farewell(&mut self) {
        self.varints(3);
        self.fixed(4);
        self.flags();
    }

    fn end(&mut self) {
        self.position();
        self.varints(2);
        self.topic();
    }

    fn kept_value(&mut self) {
        self.fixed(8);
        let value = self.input.bytes_up_to(8);
        self.sized(|it| it.put(value));
    }

    fn filter(&mut self) {
        self.flags();
        self.topic();
    }

    fn topic(&mut self) {
        let topic = &TOPICS[self.input.below(4)];
        self.put(&[topic.len() as u8]);
        self.put(topic.as_bytes());
    }

    fn position(&mut self) {
        self.key();
        self.varints(1);
    }

    /// Mostly the key of one of a publisher's first topics, whose index is the number of its registration.
    fn key(&mut self) {
        let index = self.input.below(3) as u64;
        let registration = if self.input.one_in(4) { self.number() } else { index };
        self.varint(registration << 18 | index);
    }

    fn flags(&mut self) {
        let flags = self.input.pick(&[0, 1, 1, 2]);
        self.put(&[flags]);
    }

    fn varints(&mut self, count: usize) {
        for _ in 0..count {
            let number = self.number();
            self.varint(number);
        }
    }

    fn varint(&mut self, number: u64) {
        let mut rest = number & (u64::MAX >> 1);
        while rest >= 0x80 {
            self.put(&[rest as u8 | 0x80]);
            rest >>= 7;
        }
        self.put(&[rest as u8]);
    }

    /// A number of so many bytes.
    fn fixed(&mut self, len: usize) {
        let number = self.number();
        self.put(&number.to_be_bytes()[8 - len..]);
    }

    /// Small numbers are likely to name something that exists, and the others to upset arithmetic.
    fn number(&mut self) -> u64 {
        if self.input.one_in(3) { self.input.boundary_value() } else { self.input.size(32) as u64 }
    }

    fn repeat(&mut self, entry: impl Fn(&mut Self)) {
        (0..=self.input.below(3)).for_each(|_| entry(self));
    }

    fn list(&mut self, entry: impl Fn(&mut Self)) {
        let count = self.input.below(3) as u32;
        self.put(&count.to_be_bytes());
        (0..count).for_each(|_| entry(self));
    }

    /// Writes some fields after their length.
    fn sized(&mut self, fields: impl FnOnce(&mut Self)) {
        let start = self.out.len();
        fields(self);
        let len = (self.out.len() - start) as u32;
        self.out.splice(start..start, len.to_be_bytes());
    }

    fn put(&mut self, bytes: &[u8]) {
        self.out.extend_from_slice(bytes);
    }
}
