//! The packets that a receiver lacks from one source, and when to ask whom for them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::receiver::peer_repair;

/// At most this many packets are asked for at once, so that their repairs do not overrun the socket's
/// buffer.
const MAX_OUTSTANDING: usize = 126;
/// The wait for a repair follows the round trip, within these bounds.
const MIN_RETRY: Duration = Duration::from_micros(500);
const SPINNING_MIN_RETRY: Duration = Duration::from_micros(40);
const MAX_RETRY: Duration = Duration::from_millis(200);
/// Once the neighbours have failed to answer this many requests in a row, they get only one in this
/// many.
const PEER_ATTEMPTS: u32 = 16;

#[derive(Debug, Default)]
pub(super) struct Requests {
    open: BTreeMap<u64, Request>,
    /// Every missing packet before this one is in `open`.
    cursor: u64,
    round_trip: Duration,
    /// Requests that no neighbour has answered since one last did.
    unanswered_by_peers: u32,
}

#[derive(Debug)]
struct Request {
    first: Instant,
    /// When we last asked the source ourselves.
    asked: Option<Instant>,
    due: Instant,
    /// How often the source has been asked, by anyone.
    tries: u32,
    next: Repairer,
}

/// Who is asked for a repair, or has sent one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Repairer {
    Neighbours,
    Source,
}

/// What decides how long a request waits at present.
#[derive(Debug, Clone, Copy)]
pub(super) struct Timing {
    /// The delay before each request, so that another member may make it first.
    pub(super) backoff: Duration,
    /// The round trip as the source knows it.
    pub(super) round_trip: Duration,
    pub(super) spins: bool,
}

impl Requests {
    /// Opens a request for each packet in `window` for which `has` is false.
    pub(super) fn cover(
        &mut self,
        window: Range<u64>,
        has: impl Fn(u64) -> bool,
        first: Repairer,
        timing: Timing,
        now: Instant,
    ) {
        while let Some(entry) = self.open.first_entry().filter(|entry| *entry.key() < window.start)
        {
            entry.remove();
        }
        self.cursor = self.cursor.max(window.start);
        while self.cursor < window.end && self.open.len() < MAX_OUTSTANDING {
            if !has(self.cursor) {
                let tries_peers = self.unanswered_by_peers < PEER_ATTEMPTS
                    || self.unanswered_by_peers.is_multiple_of(PEER_ATTEMPTS);
                let next = if tries_peers { first } else { Repairer::Source };
                let request =
                    Request { first: now, asked: None, due: now + timing.backoff, tries: 0, next };
                self.open.insert(self.cursor, request);
                self.unanswered_by_peers = self.unanswered_by_peers.wrapping_add(1);
            }
            self.cursor += 1;
        }
    }

    /// Withdraws the requests from `sqn` on, so that [`Self::cover`] looks at those packets afresh.
    pub(super) fn rewind(&mut self, sqn: u64) {
        self.cursor = self.cursor.min(sqn);
        self.open.split_off(&sqn);
    }

    /// Closes the request for a packet that has arrived. Returns whether there was one.
    pub(super) fn complete(&mut self, sqn: u64, by: Repairer, now: Instant) -> bool {
        let Some(request) = self.open.remove(&sqn) else { return false };
        // After a retry it is unclear which NAK was answered, so the sample is only a lower bound.
        match (by, request.asked.map(|asked| now.saturating_duration_since(asked))) {
            (Repairer::Neighbours, _) => self.unanswered_by_peers = 0,
            (Repairer::Source, Some(sample)) if request.tries == 1 || sample > self.round_trip => {
                self.round_trip = (self.round_trip * 7 + sample.min(MAX_RETRY)) / 8;
            }
            _ => {}
        }
        true
    }

    /// Returns the packets to ask for now, and schedules their retries.
    pub(super) fn take_due(
        &mut self,
        timing: Timing,
        now: Instant,
    ) -> impl Iterator<Item = (u64, Repairer)> {
        let wait = self.wait(timing);
        self.open.iter_mut().filter(move |(_, request)| request.due <= now).map(
            move |(&sqn, request)| {
                let repairer = request.next;
                request.asked = (repairer == Repairer::Source).then_some(now);
                request.on_sent(repairer, wait, timing, now);
                (sqn, repairer)
            },
        )
    }

    /// Notes that another member has asked for a packet, which counts as if we had.
    pub(super) fn suppress(&mut self, sqn: u64, repairer: Repairer, timing: Timing, now: Instant) {
        let wait = self.wait(timing);
        let about_to_ask = |request: &&mut Request| match repairer {
            Repairer::Neighbours => request.next == repairer,
            Repairer::Source => request.asked.is_none_or(|asked| now >= asked + wait),
        };
        if let Some(request) = self.open.get_mut(&sqn).filter(about_to_ask) {
            request.asked = None;
            request.on_sent(repairer, wait, timing, now);
        }
    }

    fn wait(&self, timing: Timing) -> Duration {
        let least = if timing.spins { SPINNING_MIN_RETRY } else { MIN_RETRY };
        (self.round_trip * 2).max(timing.round_trip).max(least)
    }

    /// Makes the oldest request due now.
    pub(super) fn expedite(&mut self, now: Instant) {
        if let Some(oldest) = self.open.values_mut().next() {
            oldest.due = oldest.due.min(now);
        }
    }

    /// Withdraws every request. The next [`Self::cover`] starts afresh.
    pub(super) fn clear(&mut self) {
        self.open = BTreeMap::new();
        self.cursor = 0;
    }

    /// Returns when the packet was first found missing.
    pub(super) fn since(&self, sqn: u64) -> Option<Instant> {
        self.open.get(&sqn).map(|request| request.first)
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.open.values().map(|request| request.due).min()
    }
}

impl Request {
    fn on_sent(&mut self, repairer: Repairer, wait: Duration, timing: Timing, now: Instant) {
        let wait = match repairer {
            Repairer::Neighbours => peer_repair::WINDOW * 2,
            // Doubling on every other try keeps the tail short where NAKs and repairs are often lost.
            Repairer::Source => {
                (wait * (1 << (self.tries / 2).min(10))).min(MAX_RETRY.max(timing.round_trip))
            }
        };
        self.due = now + wait + timing.backoff;
        self.next = Repairer::Source;
        self.tries = self.tries.saturating_add(u32::from(repairer == Repairer::Source));
    }
}
