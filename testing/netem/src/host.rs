//! A host, and its link to the network.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::Arrival;

/// A host's link.
#[derive(Debug)]
pub struct Host {
    /// The time from the host to the middle of the network, or back.
    pub delay: Duration,
    /// The share of its datagrams that are lost.
    pub loss: f64,
    /// The way out.
    pub up: Bottleneck,
    /// The way in.
    pub down: Bottleneck,
    pub(crate) frozen: Outage,
    /// In the order of their arrival.
    pub(crate) datagrams: VecDeque<(Instant, Arrival)>,
}

/// One direction of a link, with a queue in front of it.
#[derive(Debug)]
pub struct Bottleneck {
    /// In bytes a second.
    pub rate: usize,
    /// A datagram that would have to wait for longer is dropped.
    pub queue: Duration,
    /// The bytes that have passed.
    pub passed: usize,
    /// When it has passed all that it has been given.
    free_at: Instant,
}

/// A time during which something does not work.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Outage {
    pub(crate) since: Instant,
    pub(crate) until: Instant,
}

impl Host {
    pub(crate) fn new(now: Instant) -> Self {
        let fast = || Bottleneck { rate: 1 << 30, queue: Duration::MAX, passed: 0, free_at: now };
        let (delay, datagrams) = (Duration::from_micros(100), VecDeque::new());
        Self { delay, loss: 0.0, up: fast(), down: fast(), frozen: Outage::none(now), datagrams }
    }
}

impl Bottleneck {
    /// Other traffic joins the queue, and takes this long to pass.
    pub fn occupy(&mut self, now: Instant, time: Duration) {
        self.free_at = self.free_at.max(now) + time;
    }

    /// When so many bytes have passed that are sent `now` and get to it when they have `reached` it. They
    /// queue in the order of their sending, so a long way to it holds up nobody else.
    pub(crate) fn pass(&mut self, now: Instant, reached: Instant, len: usize) -> Instant {
        let time = Duration::from_nanos(len as u64 * 1_000_000_000 / self.rate as u64);
        self.free_at = self.free_at.max(now) + time;
        self.passed += len;
        reached + (self.free_at - now)
    }

    /// Like [`Self::pass`], unless the queue is full.
    pub(crate) fn admit(&mut self, now: Instant, reached: Instant, len: usize) -> Option<Instant> {
        (self.free_at.saturating_duration_since(now) <= self.queue)
            .then(|| self.pass(now, reached, len))
    }
}

impl Outage {
    pub(crate) fn none(now: Instant) -> Self {
        Self { since: now, until: now }
    }

    /// Makes it last for at least `time` from now on.
    pub(crate) fn extend(&mut self, now: Instant, time: Duration) {
        self.since = if self.until > now { self.since } else { now };
        self.until = self.until.max(now + time);
    }
}
