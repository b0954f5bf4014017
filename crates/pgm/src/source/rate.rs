//! The rate that one receiver can take.
//!
//! Loss counts as congestion only as far as it exceeds the receiver's background loss, so a noisy link
//! costs repairs and not speed. Likewise, delay counts only as far as it exceeds what remained after
//! the last cut. So a source that is alone keeps the queue short, and one that shares it with a TCP
//! flow is not starved. Behind a queue the rate moves as TCP's does. With no queue it returns quickly
//! to where it was last cut, stays near there for a while, and then grows ever faster.

use std::time::Duration;

/// The first rate. All rates here are in bits a second.
pub(super) const INITIAL: f64 = 100e6;
const FLOOR: f64 = 1e6;

/// CUBIC's decrease, and its increase in packets each round trip where it emulates Reno (RFC 9438).
const TCP_DECREASE: f64 = 0.7;
const TCP_INCREASE: f64 = 0.53;
const PACKET_BITS: f64 = 12_000.0;
/// A cut sets the rate to this share of what got through.
const HEADROOM: f64 = 0.85;
/// A cut keeps at least this share of the rate, because with no queue the loss may be an outage that is
/// over.
const DEEPEST_CUT: f64 = 0.25;
/// A receiver's rate may exceed the rate at which it was measured by at most this factor.
const UNTRIED: f64 = 4.0;
/// Other flows that keep a queue this deep do not react to delay, so we may double it. We add less to a
/// shallower queue, because the flows that keep it would give way to us.
const DEEP_QUEUE: Duration = Duration::from_millis(12);
/// A round trip that falls below this share of the last shows a queue draining.
const DRAINING: f64 = 0.9;
/// Below this share of what got through, our own rate causes no loss.
const UNCONGESTED_SHARE: f64 = 0.93;
/// More loss than this is never background.
const HEAVY_LOSS: f64 = 0.5;
/// This many samples in a row with heavy loss are more than an outage.
const UNREACHABLE_SAMPLES: u32 = 4;
/// The background is an average over about this many samples.
const MEMORY: f64 = 16.0;

/// What happened to one stretch of packets.
#[derive(Debug, Clone, Copy)]
pub(super) struct Sample {
    pub(super) packets: f64,
    pub(super) lost: f64,
    pub(super) elapsed: Duration,
    /// The rate in force when they were sent, and whether it held any back.
    pub(super) pace: f64,
    pub(super) limited: bool,
    pub(super) delay: Option<Delay>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Delay {
    /// The sample's shortest round trip, and whether even that one met a queue.
    pub(super) round_trip: Duration,
    pub(super) queued: bool,
    /// By how much the round trip rose from its first packet to its last.
    pub(super) growth: Duration,
    /// Delays up to this are noise.
    pub(super) noise: Duration,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Rate {
    pub(super) bits: f64,
    /// The rate that got through at the last cut.
    plateau: f64,
    background: Background,
    /// The last sample lost too much. One such sample may only have been a short outage.
    suspect: bool,
    /// The last sample's round trip, if it met a queue.
    queue: Option<Duration>,
    /// The shortest round trip since the last cut: the path, and the queue that others keep.
    least_round_trip: Duration,
    /// The number of samples in a row with heavy loss, counted from the first one at the lowest rate.
    heavy_samples: u32,
}

/// Sums over recent samples that were not congested. The variance is measured, for loss in bursts.
#[derive(Debug, Clone, Copy, Default)]
struct Background {
    packets: f64,
    lost: f64,
    squares: f64,
}

impl Sample {
    fn queue(&self) -> Option<Duration> {
        self.delay.filter(|delay| delay.queued).map(|delay| delay.round_trip)
    }
}

impl Rate {
    pub(super) fn new(bits: f64) -> Self {
        Self {
            bits,
            plateau: 0.0,
            background: Background::default(),
            suspect: false,
            queue: None,
            least_round_trip: Duration::MAX,
            heavy_samples: 0,
        }
    }

    /// Whether the receiver keeps losing heavily even at the lowest rate, so that slowing down does not
    /// help it.
    pub(super) fn is_unreachable(&self) -> bool {
        self.heavy_samples >= UNREACHABLE_SAMPLES
    }

    /// Takes a sample, and returns whether the rate was cut. Packets that were sent before a cut say
    /// nothing about the new rate.
    pub(super) fn update(&mut self, sample: Sample) -> bool {
        let Sample { packets, lost, pace, .. } = sample;
        // A queue that is draining has not overflowed.
        let before = std::mem::replace(&mut self.queue, sample.queue()).unwrap_or_default();
        let is_queue_full = sample.queue().is_some_and(|queue| queue >= before.mul_f64(DRAINING));
        let heavy = lost > packets * HEAVY_LOSS;
        let tolerable_loss = self.background.tolerable_loss(packets, is_queue_full);
        let excess = heavy || lost > tolerable_loss;
        // Only loss that slowing down has not cured is background. Otherwise a rising rate would learn
        // the loss that it causes.
        let is_uncongested =
            pace <= self.plateau * UNCONGESTED_SHARE || (!sample.limited && !excess);
        let congested = (self.is_bloated(&sample) && is_queue_full)
            || (excess && (heavy || is_queue_full || self.suspect));
        self.suspect = excess && !congested;
        self.heavy_samples = if heavy && (self.heavy_samples > 0 || pace <= FLOOR) {
            self.heavy_samples.saturating_add(1)
        } else {
            0
        };
        if !heavy && is_uncongested {
            // One sample that caught the start of congestion must not pass it off as normal.
            self.background.learn(packets, lost.min(2.0 * tolerable_loss + packets / 10.0));
        }
        if congested {
            self.cut(&sample)
        } else if !excess {
            self.grow(&sample)
        }
        congested
    }

    /// Whether we have built a queue of our own, beyond a little and beyond what others keep.
    fn is_bloated(&mut self, sample: &Sample) -> bool {
        let Some(Delay { round_trip, noise, .. }) = sample.delay else { return false };
        self.least_round_trip = self.least_round_trip.min(round_trip);
        let tolerance = self.least_round_trip.div_duration_f64(DEEP_QUEUE).clamp(1.0 / 3.0, 1.0);
        sample.limited
            && round_trip
                > self.least_round_trip + self.least_round_trip.mul_f64(tolerance).max(noise)
    }

    fn cut(&mut self, &Sample { packets, lost, pace, elapsed, delay, .. }: &Sample) {
        self.least_round_trip = Duration::MAX;
        let through = ((1.0 - lost / packets) / (1.0 - self.background.share())).min(1.0);
        let (through, deepest, mildest) = match delay.filter(|delay| delay.queued) {
            // What went into the queue did not get through either.
            Some(delay) => (
                through * (1.0 - delay.growth.div_duration_f64(elapsed)).max(DEEPEST_CUT),
                DEEPEST_CUT.powi(2),
                TCP_DECREASE,
            ),
            None => (through, DEEPEST_CUT, 1.0),
        };
        let factor = (through * HEADROOM).clamp(deepest, mildest);
        self.plateau = pace * through;
        self.bits = (pace * factor).max(FLOOR);
    }

    fn grow(&mut self, sample: &Sample) {
        let Sample { pace, limited, elapsed, .. } = *sample;
        let seconds = elapsed.as_secs_f64();
        let least_step = self.bits * seconds.clamp(0.01, 0.1);
        let step = ((self.bits - self.plateau).abs().min(self.bits)
            * (seconds * 10.0).clamp(0.25, 0.5))
        .max(least_step);
        let (step, most) = match sample.queue().map(|round_trip| round_trip.as_secs_f64()) {
            Some(round_trip) if limited => (
                least_step.min(TCP_INCREASE * PACKET_BITS * seconds / round_trip.powi(2)),
                pace * UNTRIED,
            ),
            None if limited => (step, pace * UNTRIED),
            Some(_) => return,
            // A light stream proves nothing, but should not stay slowed for ever by an old cut.
            None => (least_step, INITIAL),
        };
        self.bits = (self.bits + step).min(most).max(self.bits);
    }
}

impl Background {
    fn share(&self) -> f64 {
        self.lost / self.packets.max(1.0)
    }

    /// Returns the most loss that chance explains. Behind a full queue, even one lost packet can mean
    /// congestion.
    fn tolerable_loss(&self, packets: f64, is_queue_full: bool) -> f64 {
        let variance =
            (self.squares / self.packets.max(1.0)).max(self.share() * (1.0 - self.share()));
        let expected = packets * self.share();
        let deviation = (packets * variance).sqrt();
        if is_queue_full {
            expected + deviation
        } else {
            expected + 3.0 * deviation + 2.0 + packets / 50.0
        }
    }

    fn learn(&mut self, packets: f64, lost: f64) {
        let fade = 1.0 - 1.0 / MEMORY;
        self.packets = self.packets * fade + packets;
        self.lost = self.lost * fade + lost;
        self.squares = self.squares * fade + (lost - packets * self.share()).powi(2);
    }
}
