//! The table of a source's receivers, and the limits that they set together.
//!
//! A source that keeps pace follows its slowest member. Otherwise it follows the median, so that
//! no minority can hold the group back.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::demand::Demand;
use super::member::Member;
use super::nak_only::{self, NakOnlyReceivers};
use super::rate::{self, Rate};
use super::{Change, Progress, SourceConfig};
use crate::feedback::{Advice, Report};
use crate::receiver::Departure;
use crate::sequence;

pub(super) const MAX_MEMBERS: usize = 65_536;
/// A member is dropped once it has missed this many reports.
const MISSED_REPORTS: u32 = 6;
const LONGEST_KEEP_ALIVE: Duration = Duration::from_secs(1);
/// If the source has not run for this long, it was stopped itself, and its members' silence means
/// nothing.
const OWN_STALL: Duration = Duration::from_secs(2);
/// In a large group, reports take effect in batches, so that the cost of each is the same at any size.
const BATCH_PER_MEMBER: Duration = Duration::from_micros(20);
/// The round trip that is assumed until one has been measured.
const DEFAULT_ROUND_TRIP: Duration = Duration::from_millis(1);
/// A member is reported once it has lagged for the first of these times, and again after the second.
/// Its losses are reported more often.
const LAG_THRESHOLD: Duration = Duration::from_millis(500);
const LAG_REMINDER: Duration = Duration::from_secs(10);
const LOSS_REMINDER: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct ReceiverTable {
    members: BTreeMap<u64, (Member, Warnings)>,
    pub(super) nak_only: NakOnlyReceivers,
    pub(super) demand: Demand,
    keep_pace: bool,
    liveness: Option<Duration>,
    /// The least and the most that the pace can be.
    bounds: (f64, f64),
    /// A new member must have heard a later SPM than this, which is the last that any departed member
    /// had heard. Otherwise a late or replayed report could bring that member back.
    stale_spm: Option<u32>,
    refreshed: Instant,
    /// When a report has to take effect, or a member may have died.
    pub(super) deadline: Option<Instant>,
    pub(super) limits: Limits,
    pub(super) advice: Advice,
    pub(super) changes: VecDeque<Change>,
}

/// The limits that the members set.
#[derive(Debug, Clone, Copy)]
pub(super) struct Limits {
    /// The rate, in bits a second.
    pub(super) pace: f64,
    /// The count of transmissions at which new data stops.
    pub(super) flight: u64,
    /// The first packet that may not be sent.
    pub(super) edge: u64,
    /// The first packet that may not be forgotten.
    pub(super) needed: u64,
    /// The first packet that the member who sets the pace lacks.
    pub(super) awaited: u64,
}

/// When the program is next told that a member lags or loses messages, and the loss that it was last
/// told.
#[derive(Debug, Default)]
struct Warnings {
    lag: Option<Instant>,
    loss: Option<Instant>,
    lost: u64,
}

impl ReceiverTable {
    pub(super) fn new(config: &SourceConfig, now: Instant) -> Self {
        let pace = config.rate.map_or(rate::INITIAL, |rate| rate as f64);
        let keep_alive = config.liveness.map_or(LONGEST_KEEP_ALIVE, |liveness| {
            (liveness / MISSED_REPORTS).min(LONGEST_KEEP_ALIVE)
        });
        Self {
            members: BTreeMap::new(),
            nak_only: NakOnlyReceivers::new(pace, now),
            demand: Demand::default(),
            keep_pace: config.keep_pace,
            liveness: config.liveness,
            bounds: (
                if config.fixed_rate { pace } else { 0.0 },
                config.rate.map_or(f64::MAX, |rate| rate as f64),
            ),
            stale_spm: None,
            refreshed: now,
            deadline: None,
            limits: Limits {
                pace,
                flight: u64::MAX,
                edge: u64::MAX,
                needed: u64::MAX,
                awaited: u64::MAX,
            },
            advice: Advice {
                poll: false,
                on_demand: config.on_demand,
                wants_copies: false,
                members: 0,
                round_trip: DEFAULT_ROUND_TRIP,
                keep_alive,
            },
            changes: VecDeque::new(),
        }
    }

    pub(super) fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.values().map(|(member, _)| member)
    }

    pub(super) fn member(&mut self, id: u64) -> Option<&mut Member> {
        self.members.get_mut(&id).map(|(member, _)| member)
    }

    /// Whether the receivers that send no reports are among those who set the pace.
    pub(super) fn follows_nak_only(&self) -> bool {
        (self.keep_pace || self.members.is_empty()) && self.nak_only.rate.bits >= self.limits.pace
    }

    /// Takes a report. Returns true if its sender must hear a new SPM before it can be admitted.
    pub(super) fn on_report(
        &mut self,
        from: IpAddr,
        report: Report,
        interest: Option<&[u8]>,
        stream: Progress<'_>,
        now: Instant,
    ) -> bool {
        let pace = self.limits.pace;
        let count = self.members.len();
        let stale = self.stale_spm.is_some_and(|stale| !sequence::is_after(report.spm, stale));
        match self.member(report.member) {
            Some(member) if !sequence::is_after(report.serial, member.report.serial) => {
                return false;
            }
            Some(member) => member.update(report, stream, pace, now),
            None if report.leaving || count >= MAX_MEMBERS => return false,
            None if stale => return true,
            None => {
                let mut member = Member::new(from, pace, stream.window.sent().end, now);
                member.update(report, stream, pace, now);
                self.changes.push_back(Change::Joined(member.stats(stream)));
                self.members.insert(report.member, (member, Warnings::default()));
            }
        }
        if let Some(list) = interest.filter(|_| self.advice.on_demand) {
            self.demand.update(report.member, list);
        }
        if report.leaving {
            self.remove(report.member, Departure::Finished, stream);
        }
        let batch = if self.advice.is_small_group() {
            Duration::ZERO
        } else {
            BATCH_PER_MEMBER * count as u32
        };
        self.deadline = self.deadline.into_iter().chain([self.refreshed + batch]).min();
        false
    }

    fn remove(&mut self, id: u64, why: Departure, stream: Progress<'_>) {
        let Some((member, _)) = self.members.remove(&id) else { return };
        self.demand.remove(id, why);
        // No member can have heard an SPM that has not been sent.
        let spm = member.report.spm;
        if self.stale_spm.is_none_or(|stale| sequence::is_after(spm, stale))
            && sequence::is_after(stream.next_spm, spm)
        {
            self.stale_spm = Some(spm);
        }
        self.changes.push_back(Change::Left(member.stats(stream), why));
    }

    /// Stops waiting for the members whose silence has stalled the source.
    pub(super) fn skip_silent_members(&mut self, stream: Progress<'_>, now: Instant) {
        let count = stream.log.count;
        let speed = self.packets_per_second(stream);
        for (member, _) in self.members.values_mut() {
            member.is_skipped |= member.flight_limit(speed) <= count;
        }
        self.deadline = Some(now);
    }

    pub(super) fn is_due(&self, now: Instant) -> bool {
        self.deadline.is_some_and(|deadline| now >= deadline)
            || now >= self.refreshed + nak_only::SAMPLE_TIME
    }

    /// Removes the members that have fallen silent, and works out the limits and the advice.
    pub(super) fn refresh(&mut self, stream: Progress<'_>, now: Instant) {
        if now > self.refreshed + OWN_STALL {
            for (member, _) in self.members.values_mut() {
                member.heard = now;
            }
        }
        self.refreshed = now;
        // SPM numbers wrap, so a mark that stayed behind would come to lie ahead of every new member.
        let horizon = stream.next_spm.wrapping_sub(1 << 30);
        if self.stale_spm.is_some_and(|stale| sequence::is_after(horizon, stale)) {
            self.stale_spm = Some(horizon);
        }
        self.remove_silent_members(stream, now);
        self.nak_only.refresh(stream, self.limits.pace, now);
        self.advice.members = self.members.len() as u32;
        let wants_copies = self.members().any(Member::needs_copies);
        self.advice.wants_copies = wants_copies;
        let round_trips = self.members().filter_map(|member| Some(member.round_trip?.smooth));
        self.advice.round_trip = median(round_trips).unwrap_or(self.advice.round_trip);

        let haves = self.counted().map(|member| member.have);
        let awaited = self.pacing_value(haves);
        let (needed, edge) = if self.keep_pace {
            (awaited, self.pacing_value(self.counted().map(Member::memory_edge)))
        } else {
            (u64::MAX, u64::MAX)
        };
        self.limits =
            Limits { pace: self.pace(), flight: self.flight(stream), edge, needed, awaited };
        self.warn(stream, now);
    }

    fn remove_silent_members(&mut self, stream: Progress<'_>, now: Instant) {
        self.deadline = None;
        let Some(liveness) = self.liveness else { return };
        let timeout = liveness.max(self.advice.report_interval() * MISSED_REPORTS);
        let dead = self.members().filter(|member| now >= member.heard + timeout);
        for id in dead.map(|member| member.report.member).collect::<Vec<_>>() {
            self.remove(id, Departure::Silent, stream);
        }
        self.deadline = self.members().map(|member| member.heard + timeout).min();
    }

    /// Returns the members that count towards the limits. A source that keeps pace leaves out an
    /// unreachable member only if some other member is reachable.
    fn counted(&self) -> impl Iterator<Item = &Member> {
        let all = self.keep_pace && self.members().all(|member| member.rate.is_unreachable());
        self.members()
            .filter(move |member| all || !(member.is_skipped || member.rate.is_unreachable()))
    }

    /// Returns the rates of the receivers that count towards the limits.
    fn rates(&self) -> impl Iterator<Item = u64> {
        self.counted()
            .map(|member| member.rate)
            .chain(self.nak_only.rates())
            .map(|rate| rate.bits as u64)
    }

    /// Returns the least value if the source keeps pace, and otherwise the median. With no values there
    /// is no limit.
    fn pacing_value(&self, figures: impl Iterator<Item = u64>) -> u64 {
        if self.keep_pace { figures.min() } else { median(figures) }.unwrap_or(u64::MAX)
    }

    fn pace(&mut self) -> f64 {
        let pace = match Some(self.pacing_value(self.rates())).filter(|&rate| rate < u64::MAX) {
            Some(pace) => pace as f64,
            None if self.nak_only.rate.is_unreachable() || !self.members.is_empty() => {
                self.limits.pace.max(rate::INITIAL)
            }
            None => self.nak_only.rate.bits,
        };
        let pace = pace.clamp(self.bounds.0, self.bounds.1);
        if !self.nak_only.is_present() && !self.members.is_empty() {
            // When a receiver without reports sends its first NAK, or the last member leaves, the rate
            // continues from here.
            self.nak_only.rate = Rate::new(pace);
        }
        pace
    }

    fn flight(&self, stream: Progress<'_>) -> u64 {
        // A large group reports too seldom to steer by its socket buffers.
        let present = self.counted().filter(|_| self.advice.is_small_group());
        self.pacing_value(
            present.map(|member| member.flight_limit(self.packets_per_second(stream))),
        )
    }

    fn packets_per_second(&self, stream: Progress<'_>) -> f64 {
        self.limits.pace / (8 * stream.packet_size) as f64
    }

    /// Reports the members that lose messages, and those that lag because of their program, their
    /// silence or their path.
    fn warn(&mut self, stream: Progress<'_>, now: Instant) {
        let typical_rate = median(self.rates()).unwrap_or(0) as f64;
        let count = stream.log.count;
        let speed = self.packets_per_second(stream);
        let small = self.advice.is_small_group();
        let busy = !stream.window.waiting().is_empty();
        for (member, warnings) in self.members.values_mut() {
            let lags = member.report.held_up
                || (small
                    && member.flight_limit(speed) <= count
                    && now >= member.heard + LAG_THRESHOLD / 2)
                || (busy && member.rate.bits < typical_rate / 2.0);
            warnings.lag = lags.then(|| warnings.lag.unwrap_or(now + LAG_THRESHOLD));
            if warnings.lag.is_some_and(|due| now >= due) {
                warnings.lag = Some(now + LAG_REMINDER);
                self.changes.push_back(Change::Lagging(member.stats(stream)));
            }
            if member.lost_alone() > warnings.lost && warnings.loss.is_none_or(|due| now >= due) {
                warnings.lost = member.lost_alone();
                warnings.loss = Some(now + LOSS_REMINDER);
                self.changes.push_back(Change::Losing(member.stats(stream)));
            }
        }
    }
}

/// Returns the upper median, so of two values the greater.
fn median<T: Ord + Copy>(values: impl Iterator<Item = T>) -> Option<T> {
    let mut values: smallvec::SmallVec<[T; 16]> = values.collect();
    let middle = values.len() / 2;
    (!values.is_empty()).then(|| *values.select_nth_unstable(middle).1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::progress;
    use crate::{Source, Tsi};

    #[test]
    fn a_stranger_is_admitted_however_long_ago_a_member_left() {
        let address = IpAddr::from([10, 0, 0, 1]);
        let now = Instant::now();
        let config = SourceConfig {
            tsi: Tsi::from_random(7),
            address,
            group: [239, 1, 1, 1].into(),
            port: 5555,
            nak_port: None,
            overhead: 28,
            packet_size: 1472,
            rate: None,
            fixed_rate: false,
            keep_pace: false,
            spins: false,
            on_demand: false,
            liveness: None,
            recovery: Duration::ZERO,
            window_bytes: 0,
            first_sequence: 0,
        };
        let mut source = Source::new(config, None, now);
        let members_after = |source: &mut Source, report| {
            source.receivers.on_report(address, report, None, progress!(source), now);
            source.members().count()
        };
        let first = Report { member: 1, serial: 1, ..Report::default() };
        source.control.spm_sqn = 1;
        assert_eq!(members_after(&mut source, first), 1);
        assert_eq!(members_after(&mut source, Report { serial: 2, leaving: true, ..first }), 0);
        for spm in (1..=5).map(|step| step << 29) {
            source.control.spm_sqn = spm + 1;
            source.receivers.refresh(progress!(source), now);
        }
        assert_eq!(members_after(&mut source, Report { member: 2, spm: 5 << 29, ..first }), 1);
    }
}
