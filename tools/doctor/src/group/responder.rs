//! The listening doctor's part. It answers a sender's probes along the paths that NAKs take.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use fanwire_pgm::probe::{Echo, MAX_CONFIRMED, Probe, SHARED_PORT};
use fanwire_socket::inner::inspect::{GroupEndpoint, GroupReceiver};
use fanwire_sys::host::Link;

use super::paths::{Paths, cut_short};
use crate::Report;

/// How many rounds a listener answers before it judges the paths. It counts rounds instead of time, so
/// that a stalled host or a lossy link does not look like a blocked path.
const ROUNDS: u32 = 8;
/// A sender that has been silent for this long is gone.
const ABSENCE: Duration = Duration::from_secs(2);
const MAX_SENDERS: usize = 16;

#[derive(Debug)]
pub(super) struct Responder {
    name: u32,
    port: u16,
    senders: BTreeMap<(SocketAddr, u32), Sender>,
}

#[derive(Debug)]
struct Sender {
    paths: Paths,
    /// The newest round that has been heard.
    heard: u32,
    /// The last round that has been answered.
    answered: u32,
    /// How many rounds have been answered.
    answers: u32,
    last_heard: Instant,
}

impl Responder {
    pub(super) fn new(group_endpoint: &GroupEndpoint) -> Self {
        Self {
            name: fastrand::u32(..),
            port: group_endpoint.address().port(),
            senders: BTreeMap::new(),
        }
    }

    pub(super) fn has_begun(&self) -> bool {
        !self.senders.is_empty()
    }

    pub(super) fn is_done(&self) -> bool {
        let is_over = |sender: &Sender| sender.is_done() || sender.last_heard.elapsed() >= ABSENCE;
        self.has_begun() && self.senders.values().all(is_over)
    }

    pub(super) fn hear(&mut self, from: SocketAddr, datagram: &[u8]) {
        let Some(probe) = Probe::parse(datagram, self.port) else { return };
        let Probe { ttl: needed, hops, size: largest, full_size, ways: tried, .. } = probe;
        let own = probe.confirmed.iter().find(|(name, _)| *name == self.name);
        // If the sender has no room to confirm this listener, it will have room once other listeners are done.
        let is_crowded = own.is_none() && probe.confirmed.len() >= MAX_CONFIRMED;
        let key = (from, probe.session);
        if is_crowded || (self.senders.len() >= MAX_SENDERS && !self.senders.contains_key(&key)) {
            return;
        }
        let paths = Paths { other: from.ip(), needed, hops, largest, full_size, tried, open: 0 };
        let sender = self.senders.entry(key).or_insert(Sender {
            paths,
            heard: 0,
            answered: 0,
            answers: 0,
            last_heard: Instant::now(),
        });
        sender.heard = sender.heard.max(probe.round);
        sender.last_heard = Instant::now();
        sender.paths.needed = sender.paths.needed.min(needed);
        sender.paths.largest = sender.paths.largest.max(largest);
        sender.paths.open |= own.map_or(0, |(_, ways)| *ways);
    }

    /// Answers each sender from which a new round has come, with one echo along each return path.
    pub(super) fn answer(&mut self, receiver: &GroupReceiver) {
        let due = self
            .senders
            .iter_mut()
            .filter(|(_, sender)| sender.heard > sender.answered && !sender.is_done());
        for (&(from, session), sender) in due {
            sender.answered = sender.heard;
            sender.answers += 1;
            let Paths { needed: ttl, largest: size, tried, .. } = sender.paths;
            let done = sender.is_done();
            let echo = Echo { session, listener: self.name, ttl, size, done }.to_bytes(self.port);
            if tried & SHARED_PORT != 0 {
                receiver.send((from.ip(), self.port).into(), &echo);
            }
            receiver.send(from, &echo);
        }
    }

    pub(super) fn judge(
        &self,
        group_endpoint: &GroupEndpoint,
        link: &Link,
        report: &mut Report<'_>,
    ) {
        for sender in self.senders.values() {
            if sender.is_done() {
                sender.paths.judge(group_endpoint, Some(link), report);
            } else {
                report.add(cut_short(sender.paths.other));
            }
        }
    }
}

impl Sender {
    fn is_done(&self) -> bool {
        self.answers >= ROUNDS
    }
}
