//! The packets that a receiver lacks from one source, and when to ask whom for them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::receiver::peers;

/// The most packets asked for at once, so that their repairs do not overrun the socket's buffer.
const MAX_OUTSTANDING: usize = 126;
/// Bounds of the wait for a repair. Between them it follows the round trip.
const MIN_RETRY: Duration = Duration::from_micros(500);
const SPINNING_MIN_RETRY: Duration = Duration::from_micros(40);
const MAX_RETRY: Duration = Duration::from_millis(200);
/// Once neighbours have failed to help this often in a row, they are asked only once in as many.
const PEER_PATIENCE: u32 = 16;

#[derive(Debug, Default)]
pub(super) struct Requests {
    open: BTreeMap<u64, Request>,
    /// Every missing packet before this one is in `open`.
    cursor: u64,
    round_trip: Duration,
    /// Requests that no neighbour has answered since one last did.
    unhelped: u32,
}

#[derive(Debug)]
struct Request {
    first: Instant,
    /// When we last asked the source ourselves.
    asked: Option<Instant>,
    due: Instant,
    /// How often the source has been asked, by anyone.
    tries: u32,
    next: Whom,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Whom {
    Neighbours,
    Source,
}

/// How long to wait, as things stand.
#[derive(Debug, Clone, Copy)]
pub(super) struct Timing {
    /// Before each request, so that another member may make it first.
    pub(super) backoff: Duration,
    /// The round trip as the source knows it.
    pub(super) round_trip: Duration,
    pub(super) spins: bool,
}

impl Requests {
    /// Opens requests for the packets in `window` that `has` denies.
    pub(super) fn cover(
        &mut self,
        window: Range<u64>,
        has: impl Fn(u64) -> bool,
        first: Whom,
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
                let hopeful =
                    self.unhelped < PEER_PATIENCE || self.unhelped.is_multiple_of(PEER_PATIENCE);
                let next = if hopeful { first } else { Whom::Source };
                let request =
                    Request { first: now, asked: None, due: now + timing.backoff, tries: 0, next };
                self.open.insert(self.cursor, request);
                self.unhelped = self.unhelped.wrapping_add(1);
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
    pub(super) fn fulfil(&mut self, sqn: u64, by: Whom, now: Instant) -> bool {
        let Some(request) = self.open.remove(&sqn) else { return false };
        // After a retry it is unclear which NAK was answered, so the sample is only a lower bound.
        match (by, request.asked.map(|asked| now.saturating_duration_since(asked))) {
            (Whom::Neighbours, _) => self.unhelped = 0,
            (Whom::Source, Some(sample)) if request.tries == 1 || sample > self.round_trip => {
                self.round_trip = (self.round_trip * 7 + sample.min(MAX_RETRY)) / 8;
            }
            _ => {}
        }
        true
    }

    /// The packets to ask for now.
    pub(super) fn take_due(
        &mut self,
        timing: Timing,
        now: Instant,
    ) -> impl Iterator<Item = (u64, Whom)> {
        let wait = self.wait(timing);
        self.open.iter_mut().filter(move |(_, request)| request.due <= now).map(
            move |(&sqn, request)| {
                let whom = request.next;
                request.asked = (whom == Whom::Source).then_some(now);
                request.made(whom, wait, timing, now);
                (sqn, whom)
            },
        )
    }

    /// Another member has asked for a packet, which is as good as our asking.
    pub(super) fn overhear(&mut self, sqn: u64, whom: Whom, timing: Timing, now: Instant) {
        let wait = self.wait(timing);
        let about_to_ask = |request: &&mut Request| match whom {
            Whom::Neighbours => request.next == whom,
            Whom::Source => request.asked.is_none_or(|asked| now >= asked + wait),
        };
        if let Some(request) = self.open.get_mut(&sqn).filter(about_to_ask) {
            request.asked = None;
            request.made(whom, wait, timing, now);
        }
    }

    fn wait(&self, timing: Timing) -> Duration {
        let least = if timing.spins { SPINNING_MIN_RETRY } else { MIN_RETRY };
        (self.round_trip * 2).max(timing.round_trip).max(least)
    }

    /// Makes the oldest request due now.
    pub(super) fn hurry(&mut self, now: Instant) {
        self.open.values_mut().take(1).for_each(|request| request.due = request.due.min(now));
    }

    /// Withdraws every request. The next [`Self::cover`] starts afresh.
    pub(super) fn clear(&mut self) {
        (self.open, self.cursor) = (BTreeMap::new(), 0);
    }

    /// When the packet was first found missing.
    pub(super) fn since(&self, sqn: u64) -> Option<Instant> {
        self.open.get(&sqn).map(|request| request.first)
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.open.values().map(|request| request.due).min()
    }
}

impl Request {
    fn made(&mut self, whom: Whom, wait: Duration, timing: Timing, now: Instant) {
        let wait = match whom {
            Whom::Neighbours => peers::WINDOW * 2,
            // Doubling on every other try keeps the tail short where NAKs and repairs are often lost.
            Whom::Source => {
                (wait * (1 << (self.tries / 2).min(10))).min(MAX_RETRY.max(timing.round_trip))
            }
        };
        (self.due, self.next) = (now + wait + timing.backoff, Whom::Source);
        self.tries = self.tries.saturating_add(u32::from(whom == Whom::Source));
    }
}
