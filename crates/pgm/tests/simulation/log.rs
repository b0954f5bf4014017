//! What one receiver has produced.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use fanwire_pgm::*;
use fanwire_zmtp::{Gap, frame};

use crate::harness::source_config;

pub type Message = Vec<Vec<u8>>;

#[derive(Debug, Clone, PartialEq)]
pub enum Seen {
    Message(Message),
    Gap(Gap),
    Left(Departure),
}

#[derive(Default)]
pub struct Log {
    addresses: BTreeMap<SourceId, IpAddr>,
    seen: BTreeMap<IpAddr, Vec<Seen>>,
    pub outgoing: Vec<(SocketAddr, Vec<u8>)>,
    /// Keeps only the two counts, for long streams.
    pub counts_only: bool,
    pub received: u64,
    pub lost: u64,
    pub refused: Vec<PacketError>,
    /// The program's only subscription. With none, it wants nothing.
    pub prefix: Option<&'static str>,
    interest: Interest,
    pub malformed: usize,
    pub full: bool,
}

impl Log {
    pub fn from(&self, source: u8) -> &[Seen] {
        self.seen.get(&source_config(source).address).map_or(&[], Vec::as_slice)
    }

    /// The number of sources that have joined and not left.
    pub fn sources(&self) -> usize {
        self.addresses.len()
    }

    fn push(&mut self, id: SourceId, seen: Seen) {
        self.seen.entry(self.addresses[&id]).or_default().push(seen);
    }
}

impl Sink for Log {
    fn joined(&mut self, id: SourceId, address: IpAddr, _: Tsi, _: bool) {
        self.addresses.insert(id, address);
    }

    fn has_room(&self, _: SourceId) -> bool {
        !self.full
    }

    fn messages(&mut self, id: SourceId, frames: &[u8], count: usize) {
        self.received += count as u64;
        if self.counts_only {
            return;
        }
        assert_eq!(
            frame::messages(frames).map(|message| message.bytes.len()).sum::<usize>(),
            frames.len()
        );
        assert_eq!(frame::messages(frames).count(), count);
        for mut message in frame::messages(frames) {
            let parts = std::iter::from_fn(|| frame::take_frame(&mut message.bytes));
            self.push(id, Seen::Message(parts.map(|part| part.body.to_vec()).collect()));
        }
    }

    fn gap(&mut self, id: SourceId, gap: Gap) {
        self.lost += gap.count().unwrap_or(0);
        self.push(id, Seen::Gap(gap));
    }

    fn malformed(&mut self, _: SourceId) {
        self.malformed += 1;
    }

    fn left(&mut self, id: SourceId, _: SourceStats, why: Departure) {
        self.push(id, Seen::Left(why));
        self.addresses.remove(&id);
    }

    fn backlog(&self, _: SourceId) -> InboxState {
        InboxState { lost: self.lost, queued: 0 }
    }

    fn wants(&self, topic: &[u8]) -> bool {
        self.prefix.is_some_and(|prefix| topic.is_empty() || topic.starts_with(prefix.as_bytes()))
    }

    fn interest(&self) -> &Interest {
        &self.interest
    }

    fn refused(&mut self, _: IpAddr, why: PacketError, count: u64) {
        self.refused.extend((0..count).map(|_| why));
    }

    fn send(&mut self, to: SocketAddr, datagram: &[u8]) {
        self.outgoing.push((to, datagram.to_vec()));
    }
}

/// Checks that each gap stands exactly where its messages would, and returns the number lost.
#[track_caller]
pub fn check_account(seen: &[Seen], sent: &[Message], seed: u64) -> usize {
    let mut at = 0;
    let mut lost = 0;
    for seen in seen {
        match seen {
            Seen::Message(message) => {
                assert!(message == &sent[at], "seed {seed}: message {at} differs");
                at += 1;
            }
            Seen::Gap(Gap::AtMost(count)) => {
                at += *count as usize;
                lost += *count as usize;
            }
            other => assert_eq!(other, &Seen::Left(Departure::Finished), "seed {seed}"),
        }
    }
    assert_eq!(at, sent.len(), "seed {seed}");
    lost
}
