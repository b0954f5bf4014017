//! A source's view of one receiver that sends reports.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::credit::Credit;
use super::path_mtu::FailedRepairs;
use super::rate::{Delay, Rate, Sample};
use super::transmit_log::TransmitLog;
use super::{MemberStats, Progress};
use crate::feedback::Report;
use crate::sequence;

/// A sample covers `SAMPLE_PACKETS` packets, or `SLOW_SAMPLE_PACKETS` once it has lasted for
/// `SLOW_SAMPLE`.
const SAMPLE_PACKETS: u64 = 64;
const SLOW_SAMPLE_PACKETS: u64 = 16;
const SLOW_SAMPLE: Duration = Duration::from_millis(50);
const SHORTEST_SAMPLE: Duration = Duration::from_millis(2);
/// A queue may add this much to a round trip, or more where the round trip varies anyway. Half of this
/// delay shows that there is a queue.
const QUEUE_DELAY: Duration = Duration::from_micros(750);
/// Once so many reports in a row have come only as copies, the source's own port is taken to be blocked.
const ONLY_COPIES: u32 = 2;

/// How a datagram has reached the source.
#[derive(Debug, Clone, Copy)]
pub(super) struct Arrival {
    pub(super) from: IpAddr,
    /// Whether it came inside a copy at the endpoint's port, and not at the source's own port.
    pub(super) is_copy: bool,
}

#[derive(Debug)]
pub(super) struct Member {
    address: IpAddr,
    pub(super) heard: Instant,
    pub(super) report: Report,
    /// The last report's `known` and `have`, expanded to 64 bits.
    known: u64,
    pub(super) have: u64,
    pub(super) round_trip: Option<RoundTrip>,
    pub(super) rate: Rate,
    sampling: Sampling,
    pub(super) credit: Credit,
    pub(super) naks: u64,
    /// The member has not answered the polls of a stalled source, which no longer waits for it.
    pub(super) is_skipped: bool,
    pub(super) failed_repairs: FailedRepairs,
    /// The number of its latest reports that have come only at the endpoint's port.
    only_copies: u32,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct RoundTrip {
    pub(super) latest: Duration,
    pub(super) smooth: Duration,
    shortest: Duration,
    /// The mean change from one round trip to the next.
    jitter: Duration,
}

/// The state of the sample of packets on which the member's rate is judged.
#[derive(Debug, Clone, Copy)]
enum Sampling {
    /// The sample begins once the member has seen this many transmissions.
    After(u64),
    /// The sample has begun at this report. The second field is its shortest round trip so far.
    Since(ReportMark, Option<Duration>),
}

/// The counts and times at one report.
#[derive(Debug, Clone, Copy)]
struct ReportMark {
    time: Instant,
    known: u64,
    arrived: u32,
    pace: f64,
    round_trip: Option<Duration>,
}

impl Member {
    pub(super) fn new(address: IpAddr, pace: f64, end: u64, now: Instant) -> Self {
        Self {
            address,
            heard: now,
            report: Report::default(),
            known: 0,
            have: end,
            round_trip: None,
            rate: Rate::new(pace),
            sampling: Sampling::After(0),
            credit: Credit::new(end),
            naks: 0,
            is_skipped: false,
            failed_repairs: FailedRepairs::default(),
            // If a member's first report is a copy, that alone shows that the port is blocked.
            only_copies: ONLY_COPIES - 1,
        }
    }

    /// Notes at which port a report has come. `is_new` says that the same report had not come before.
    pub(super) fn note_port(&mut self, arrival: Arrival, is_new: bool) {
        if !arrival.is_copy {
            self.only_copies = 0;
        } else if is_new {
            self.only_copies = self.only_copies.saturating_add(1);
        }
    }

    pub(super) fn needs_copies(&self) -> bool {
        self.only_copies >= ONLY_COPIES
    }

    pub(super) fn update(&mut self, report: Report, stream: Progress<'_>, pace: f64, now: Instant) {
        let expand = |wire, most| sequence::expand(wire, most).min(most);
        self.known = expand(report.known, stream.log.count);
        self.have = expand(report.have, stream.window.sent().end);
        self.report = report;
        self.heard = now;
        self.is_skipped = false;
        let newest = stream.log.find(self.known);
        let round_trip = newest
            .zip(report.delay)
            .map(|((sent, _), delay)| now.saturating_duration_since(sent).saturating_sub(delay));
        if let Some(latest) = round_trip {
            let first =
                RoundTrip { latest, smooth: latest, shortest: latest, jitter: Duration::ZERO };
            self.round_trip = Some(self.round_trip.map_or(first, |old| RoundTrip {
                latest,
                smooth: (old.smooth * 7 + latest) / 8,
                shortest: old.shortest.min(latest),
                jitter: (old.jitter * 15 + old.latest.abs_diff(latest)) / 16,
            }));
        }
        let pace = newest.map_or(pace, |(_, pace)| pace);
        self.sample_rate(
            ReportMark { time: now, known: self.known, arrived: report.arrived, pace, round_trip },
            stream.log,
        );
    }

    fn sample_rate(&mut self, last: ReportMark, log: &TransmitLog) {
        let (first, shortest) = match self.sampling {
            Sampling::After(start) if last.known < start => return,
            Sampling::After(_) => {
                self.sampling = Sampling::Since(last, None);
                return;
            }
            Sampling::Since(first, shortest) => {
                (first, last.round_trip.into_iter().chain(shortest).min())
            }
        };
        let packets = last.known.saturating_sub(first.known);
        let elapsed = last.time.saturating_duration_since(first.time);
        let enough = if elapsed < SLOW_SAMPLE { SAMPLE_PACKETS } else { SLOW_SAMPLE_PACKETS };
        if packets < enough || elapsed < shortest.unwrap_or_default().max(SHORTEST_SAMPLE) {
            self.sampling = Sampling::Since(first, shortest);
            return;
        }
        let (base, jitter) =
            self.round_trip.map(|trips| (trips.shortest, trips.jitter)).unwrap_or_default();
        let noise = QUEUE_DELAY.max(jitter * 3);
        let growth =
            last.round_trip.zip(first.round_trip).map(|(last, first)| last.saturating_sub(first));
        let cut = self.rate.update(Sample {
            packets: packets as f64,
            lost: packets.saturating_sub(last.arrived.wrapping_sub(first.arrived).into()) as f64,
            elapsed,
            // If another member has cut the pace meanwhile, the loss is not a reason to cut again.
            pace: last.pace.max(first.pace),
            limited: log.was_limited_since(first.known),
            delay: shortest.map(|round_trip| Delay {
                round_trip,
                queued: round_trip > base + noise / 2,
                noise,
                growth: growth.unwrap_or_default(),
            }),
        });
        self.sampling = if cut { Sampling::After(log.count) } else { Sampling::Since(last, None) };
    }

    /// Returns the count of transmissions that would fill the member's socket buffer. Packets that are
    /// still on the wire take no room in it.
    pub(super) fn flight_limit(&self, packets_per_second: f64) -> u64 {
        let wire = self.round_trip.map_or(0.0, |round_trip| round_trip.shortest.as_secs_f64());
        self.known + u64::from(self.report.buffer) + (wire * packets_per_second) as u64
    }

    /// Returns the first packet that the member has no memory for.
    pub(super) fn memory_edge(&self) -> u64 {
        self.have + u64::from(self.report.room)
    }

    /// Returns how many of the messages that were sent the member has lost.
    pub(super) fn lost_alone(&self) -> u64 {
        self.report.lost.saturating_sub(self.report.skipped)
    }

    /// Returns the number of packets that the member lacks and could still get.
    pub(super) fn unconfirmed(&self, stream: Progress<'_>) -> u64 {
        let sent = stream.window.sent();
        sent.end - self.have.max(sent.start)
    }

    pub(super) fn stats(&self, stream: Progress<'_>) -> MemberStats {
        let Report { member, start, position, lost, queued, subscribed, .. } = self.report;
        MemberStats {
            id: member,
            address: self.address,
            subscribed,
            sent: start.messages_until(stream.position),
            lost,
            lost_alone: self.lost_alone(),
            lag: position.messages_until(stream.position) + u64::from(queued),
            unconfirmed_bytes: self.unconfirmed(stream) * stream.packet_size as u64,
            naks: self.naks,
            rate: self.rate.bits as u64,
            round_trip: self.round_trip.map(|round_trip| round_trip.smooth),
        }
    }
}
