//! A host, and its link to the network.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::{Arrival, Faults};

/// A host's link.
#[derive(Debug)]
pub struct Host {
    /// The time from the host to the middle of the network, or back.
    pub delay: Duration,
    /// The share of datagrams to or from the host that are lost, for each receiver independently.
    /// [`Bottleneck::faults`] has losses in one direction, and in bursts.
    pub loss: f64,
    /// The direction from the host to the network.
    pub up: Bottleneck,
    /// The direction from the network to the host.
    pub down: Bottleneck,
    pub(crate) frozen: Outage,
    /// The datagrams on their way to the host, in the order of their arrival.
    pub(crate) datagrams: VecDeque<(Instant, Arrival)>,
    /// The time under which the network has listed the host as having a datagram to take.
    pub(crate) listed_at: Option<Instant>,
}

/// One direction of a link, with a queue in front of it.
#[derive(Debug)]
pub struct Bottleneck {
    /// The speed, in bytes a second.
    pub rate: usize,
    /// A datagram that would have to wait for longer is dropped.
    pub queue: Duration,
    /// The bytes that have passed.
    pub passed: usize,
    /// The bytes of headers around each datagram, which count towards the rate and the MTU.
    pub header_bytes: usize,
    /// What else happens to datagrams here.
    pub faults: Faults,
    /// When the queue will be empty.
    free_at: Instant,
    lost_last_datagram: bool,
}

/// A time during which something does not work.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Outage {
    pub(crate) since: Instant,
    pub(crate) until: Instant,
}

impl Host {
    pub(crate) fn new(now: Instant) -> Self {
        let fast = || Bottleneck {
            rate: 1 << 30,
            queue: Duration::MAX,
            passed: 0,
            header_bytes: 0,
            faults: Faults::NONE,
            free_at: now,
            lost_last_datagram: false,
        };
        Self {
            delay: Duration::from_micros(100),
            loss: 0.0,
            up: fast(),
            down: fast(),
            frozen: Outage::none(now),
            datagrams: VecDeque::new(),
            listed_at: None,
        }
    }
}

impl Bottleneck {
    /// Adds other traffic to the queue, which takes this long to pass.
    pub fn occupy(&mut self, now: Instant, time: Duration) {
        self.free_at = self.free_at.max(now) + time;
    }

    /// Returns when `len` bytes have passed, if they are sent `now` and get here at `reached`. Bytes
    /// queue in the order of their sending, so a sender that is far away holds up nobody else.
    pub(crate) fn pass(&mut self, now: Instant, reached: Instant, len: usize) -> Instant {
        let time = Duration::from_nanos(len as u64 * 1_000_000_000 / self.rate as u64);
        self.free_at = self.free_at.max(now) + time;
        self.passed += len;
        reached + (self.free_at - now)
    }

    /// Like [`Self::pass`], for a datagram. Returns when each copy of it has passed, which is none if
    /// the queue is full or the datagram is lost.
    pub(crate) fn pass_datagram(
        &mut self,
        now: Instant,
        reached: Instant,
        len: usize,
        random: &mut fastrand::Rng,
    ) -> [Option<Instant>; 2] {
        let len = len + self.header_bytes;
        if len > self.faults.mtu || self.free_at.saturating_duration_since(now) > self.queue {
            return [None; 2];
        }
        let passed = self.pass(now, reached, len);
        self.lost_last_datagram = self.faults.loses(self.lost_last_datagram, random);
        if self.lost_last_datagram {
            return [None; 2];
        }
        self.faults.delays(random).map(|delay| Some(passed + delay?))
    }
}

impl Outage {
    pub(crate) fn none(now: Instant) -> Self {
        Self { since: now, until: now }
    }

    /// Makes the outage last for at least `time` from now on.
    pub(crate) fn extend(&mut self, now: Instant, time: Duration) {
        self.since = if self.until > now { self.since } else { now };
        self.until = self.until.max(now + time);
    }
}
