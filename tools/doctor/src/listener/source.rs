//! The counters of one source.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Instant;

use fanwire_pgm::overhear::{Content, Heads, Overheard};
use fanwire_pgm::{Health, Tsi};
use fanwire_sys::udp::Arrival;

use super::sequence::Sequence;

const MAX_TOPICS: usize = 256;
const MAX_TOPIC_BYTES: usize = 64;
/// How a node's batches begin, in every version of its protocol. A batch names its topics by numbers
/// that only the node's subscribers know.
const NODE_BATCH: &[u8] = &[2];

/// What has been heard of one source. The counters only grow, apart from `missed`, which falls again
/// when a packet turns out to have been overtaken.
#[derive(Debug)]
#[non_exhaustive]
pub struct Source {
    /// Its host.
    pub address: IpAddr,
    /// The identifier of its stream. Together with the address, it is unique.
    pub identity: Tsi,
    /// Whether it is Fanwire, and not libzmq.
    pub fanwire: bool,
    /// The data packets that came at their first sending.
    pub packets: u64,
    /// The bytes of all of its packets, without IP's and UDP's headers.
    pub bytes: u64,
    /// The messages that begin in the data packets that came.
    pub messages: u64,
    /// The data packets that did not come here at their first sending.
    pub missed: u64,
    /// The data packets that it has sent again, for whichever subscriber.
    pub repairs: u64,
    /// What was left of the TTL of its last packet.
    pub ttl: Option<u8>,
    /// When its first packet came.
    pub first_heard: Instant,
    /// When its last packet came.
    pub last_heard: Instant,
    /// Whether it has said that its stream has ended.
    pub finished: bool,
    /// Whether it sends only what some Fanwire subscriber wants.
    pub on_demand: bool,
    /// How many Fanwire subscribers report to it. A Fanwire source announces this at least once a second.
    pub members: Option<u32>,
    /// Its latest report of its own health. A Fanwire source sends one about once a second.
    pub health: Option<Health>,
    /// The messages whose topics are not listed, because the list was full.
    pub unlisted: u64,
    /// The messages that are a node's batches, each of any number of values and topics.
    pub batches: u64,
    pub(crate) first_health: Option<Health>,
    topics: HashMap<Box<[u8]>, u64>,
    sequence: Sequence,
    heads: Heads,
}

/// A topic that a source has sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Topic<'a> {
    /// A message's first part, or a single part up to its first space, cut to 64 bytes. These are
    /// raw bytes from the network.
    pub name: &'a [u8],
    /// The messages that had it.
    pub messages: u64,
}

impl Source {
    pub(super) fn new(arrival: Arrival, packet: &Overheard<'_>) -> Self {
        Self {
            address: arrival.from.ip(),
            identity: packet.tsi,
            fanwire: packet.fanwire,
            packets: 0,
            bytes: 0,
            messages: 0,
            missed: 0,
            repairs: 0,
            ttl: None,
            first_heard: arrival.time,
            last_heard: arrival.time,
            finished: false,
            on_demand: false,
            members: None,
            health: None,
            unlisted: 0,
            batches: 0,
            first_health: None,
            topics: HashMap::new(),
            sequence: Sequence::default(),
            heads: Heads::default(),
        }
    }

    /// The first 256 topics that were heard, the busiest first.
    pub fn topics(&self) -> Vec<Topic<'_>> {
        let mut topics =
            Vec::from_iter(self.topics.iter().map(|(name, &messages)| Topic { name, messages }));
        topics.sort_by_key(|topic| (std::cmp::Reverse(topic.messages), topic.name));
        topics
    }

    pub(super) fn count(
        &mut self,
        arrival: Arrival,
        packet: &Overheard<'_>,
        size: usize,
        wanted: &mut [(Vec<u8>, u64)],
    ) {
        self.last_heard = arrival.time;
        self.ttl = arrival.ttl;
        self.bytes += size as u64;
        match packet.content {
            Content::Repair => self.repairs += 1,
            Content::Heartbeat { next, finished, members, on_demand, health } => {
                self.reach(next);
                self.finished = finished;
                self.members = members;
                self.on_demand = on_demand;
                self.health = health.or(self.health);
                self.first_health = self.first_health.or(health);
            }
            Content::Data { number, payload } => {
                self.packets += 1;
                self.reach(number);
                if self.sequence.take(number) {
                    self.read(payload, wanted);
                }
            }
        }
        self.missed = self.sequence.missed;
    }

    fn reach(&mut self, next: u32) {
        if self.sequence.reach(next) {
            self.heads.lose();
        }
    }

    fn read(&mut self, payload: &[u8], wanted: &mut [(Vec<u8>, u64)]) {
        let len = wanted.iter().map(|(prefix, _)| prefix.len()).fold(MAX_TOPIC_BYTES, usize::max);
        self.heads.feed(payload, len, |head, more| {
            self.messages += 1;
            for (prefix, count) in wanted.iter_mut() {
                *count += u64::from(head.starts_with(prefix));
            }
            let name = topic_of(head, more);
            let has_room = self.topics.len() < MAX_TOPICS;
            match self.topics.get_mut(name) {
                Some(count) => *count += 1,
                None if self.fanwire && !more && head.starts_with(NODE_BATCH) => self.batches += 1,
                None if has_room => {
                    self.topics.insert(name.into(), 1);
                }
                None => self.unlisted += 1,
            }
        });
    }
}

fn topic_of(head: &[u8], more: bool) -> &[u8] {
    let head = &head[..head.len().min(MAX_TOPIC_BYTES)];
    let space = head.iter().position(|&byte| byte == b' ').filter(|_| !more);
    &head[..space.unwrap_or(head.len())]
}
