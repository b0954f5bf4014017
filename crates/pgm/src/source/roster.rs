//! A source's receivers, and what they allow it together.
//!
//! A source that keeps pace follows its slowest member. Otherwise it follows the median, so that
//! no minority can hold the group back.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::demand::Demand;
use super::member::Member;
use super::rate::{self, Rate};
use super::stock::{self, Stock};
use super::{Change, Progress, SourceConfig};
use crate::feedback::{Advice, Report};
use crate::receiver::Departure;
use crate::sequence;

pub(super) const MAX_MEMBERS: usize = 65_536;
/// A member is dropped once it has missed this many reports.
const MISSED_REPORTS: u32 = 6;
const LONGEST_KEEP_ALIVE: Duration = Duration::from_secs(1);
/// A source that has not run for this long was stopped itself, and its members are not to blame.
const OWN_ABSENCE: Duration = Duration::from_secs(2);
/// In a large group, reports take effect in batches, so that each costs the same at any size.
const BATCH_PER_MEMBER: Duration = Duration::from_micros(20);
/// The round trip that is assumed until one has been measured.
const DEFAULT_ROUND_TRIP: Duration = Duration::from_millis(1);
/// How long a member lags before it is named, and then how often. Losses are told more often.
const LAG_PATIENCE: Duration = Duration::from_millis(500);
const LAG_REMINDER: Duration = Duration::from_secs(10);
const LOSS_REMINDER: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Roster {
    members: BTreeMap<u64, (Member, Warnings)>,
    pub(super) stock: Stock,
    pub(super) demand: Demand,
    keep_pace: bool,
    liveness: Option<Duration>,
    /// The least and the most that the pace can be.
    bounds: (f64, f64),
    /// A stranger must have heard a later SPM than this, the last of any member that has gone.
    /// Otherwise a late or replayed report could bring that member back.
    stale_spm: Option<u32>,
    refreshed: Instant,
    /// When a report has to take effect, or a member may have died.
    pub(super) deadline: Option<Instant>,
    pub(super) limits: Limits,
    pub(super) advice: Advice,
    pub(super) changes: VecDeque<Change>,
}

/// What the members allow.
#[derive(Debug, Clone, Copy)]
pub(super) struct Limits {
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

/// When the program is next told about a member.
#[derive(Debug, Default)]
struct Warnings {
    lag: Option<Instant>,
    loss: Option<Instant>,
    lost: u64,
}

impl Roster {
    pub(super) fn new(config: &SourceConfig, now: Instant) -> Self {
        let pace = config.rate.map_or(rate::INITIAL, |rate| rate as f64);
        let keep_alive = config.liveness.map_or(LONGEST_KEEP_ALIVE, |liveness| {
            (liveness / MISSED_REPORTS).min(LONGEST_KEEP_ALIVE)
        });
        Self {
            members: BTreeMap::new(),
            stock: Stock::new(pace, now),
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
    pub(super) fn follows_stock(&self) -> bool {
        (self.keep_pace || self.members.is_empty()) && self.stock.rate.bits >= self.limits.pace
    }

    /// Takes a report. Returns whether its sender needs an SPM before it can be believed.
    pub(super) fn hear(
        &mut self,
        from: IpAddr,
        report: Report,
        interest: Option<&[u8]>,
        stream: Progress<'_>,
        now: Instant,
    ) -> bool {
        let (pace, count) = (self.limits.pace, self.members.len());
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
            self.demand.hear(report.member, list);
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
    pub(super) fn pass_over(&mut self, stream: Progress<'_>, now: Instant) {
        let (count, speed) = (stream.history.count, self.packets_per_second(stream));
        for (member, _) in self.members.values_mut() {
            member.absent |= member.flight_limit(speed) <= count;
        }
        self.deadline = Some(now);
    }

    pub(super) fn is_due(&self, now: Instant) -> bool {
        self.deadline.is_some_and(|deadline| now >= deadline)
            || now >= self.refreshed + stock::SAMPLE_TIME
    }

    /// Drops the dead, and works out the limits and the advice.
    pub(super) fn refresh(&mut self, stream: Progress<'_>, now: Instant) {
        if now > std::mem::replace(&mut self.refreshed, now) + OWN_ABSENCE {
            self.members.values_mut().for_each(|(member, _)| member.heard = now);
        }
        // SPM numbers wrap, so a mark that stayed behind would come to lie ahead of every stranger.
        let horizon = stream.next_spm.wrapping_sub(1 << 30);
        if self.stale_spm.is_some_and(|stale| sequence::is_after(horizon, stale)) {
            self.stale_spm = Some(horizon);
        }
        self.drop_dead(stream, now);
        self.stock.refresh(stream, self.limits.pace, now);
        self.advice.members = self.members.len() as u32;
        let wants_copies = self.members().any(Member::needs_copies);
        self.advice.wants_copies = wants_copies;
        let round_trips = self.members().filter_map(|member| Some(member.round_trip?.smooth));
        self.advice.round_trip = median(round_trips).unwrap_or(self.advice.round_trip);

        let haves = self.counted().map(|member| member.have);
        let awaited = self.leading(haves);
        let (needed, edge) = match self.keep_pace {
            true => (awaited, self.leading(self.counted().map(Member::memory_edge))),
            false => (u64::MAX, u64::MAX),
        };
        self.limits =
            Limits { pace: self.pace(), flight: self.flight(stream), edge, needed, awaited };
        self.warn(stream, now);
    }

    fn drop_dead(&mut self, stream: Progress<'_>, now: Instant) {
        self.deadline = None;
        let Some(liveness) = self.liveness else { return };
        let patience = liveness.max(self.advice.report_interval() * MISSED_REPORTS);
        let dead = self.members().filter(|member| now >= member.heard + patience);
        for id in dead.map(|member| member.report.member).collect::<Vec<_>>() {
            self.remove(id, Departure::Silent, stream);
        }
        self.deadline = self.members().map(|member| member.heard + patience).min();
    }

    /// The members that have a say. A source that keeps pace gives up on one that cannot be helped only
    /// for the sake of others.
    fn counted(&self) -> impl Iterator<Item = &Member> {
        let all = self.keep_pace && self.members().all(|member| member.rate.is_hopeless());
        self.members().filter(move |member| all || !(member.absent || member.rate.is_hopeless()))
    }

    /// The rates that count.
    fn rates(&self) -> impl Iterator<Item = u64> {
        self.counted()
            .map(|member| member.rate)
            .chain(self.stock.votes())
            .map(|rate| rate.bits as u64)
    }

    /// The figure of the member who sets the pace. With no member there is no limit.
    fn leading(&self, figures: impl Iterator<Item = u64>) -> u64 {
        if self.keep_pace { figures.min() } else { median(figures) }.unwrap_or(u64::MAX)
    }

    fn pace(&mut self) -> f64 {
        let pace = match Some(self.leading(self.rates())).filter(|&rate| rate < u64::MAX) {
            Some(pace) => pace as f64,
            None if self.stock.rate.is_hopeless() || !self.members.is_empty() => {
                self.limits.pace.max(rate::INITIAL)
            }
            None => self.stock.rate.bits,
        };
        let pace = pace.clamp(self.bounds.0, self.bounds.1);
        if !self.stock.is_present() && !self.members.is_empty() {
            // The first NAK of a stock receiver, or the last member's leaving, carries on from here.
            self.stock.rate = Rate::new(pace);
        }
        pace
    }

    fn flight(&self, stream: Progress<'_>) -> u64 {
        // A large group reports too seldom to steer by its socket buffers.
        let present = self.counted().filter(|_| self.advice.is_small_group());
        self.leading(present.map(|member| member.flight_limit(self.packets_per_second(stream))))
    }

    fn packets_per_second(&self, stream: Progress<'_>) -> f64 {
        self.limits.pace / (8 * stream.packet_size) as f64
    }

    /// Names the members that lose messages, and those that lag: by their program, their silence
    /// or their path.
    fn warn(&mut self, stream: Progress<'_>, now: Instant) {
        let typical_rate = median(self.rates()).unwrap_or(0) as f64;
        let (count, speed) = (stream.history.count, self.packets_per_second(stream));
        let (small, busy) = (self.advice.is_small_group(), !stream.window.waiting().is_empty());
        for (member, warnings) in self.members.values_mut() {
            let lags = member.report.held_up
                || (small
                    && member.flight_limit(speed) <= count
                    && now >= member.heard + LAG_PATIENCE / 2)
                || (busy && member.rate.bits < typical_rate / 2.0);
            warnings.lag = lags.then(|| warnings.lag.unwrap_or(now + LAG_PATIENCE));
            if warnings.lag.is_some_and(|due| now >= due) {
                warnings.lag = Some(now + LAG_REMINDER);
                self.changes.push_back(Change::Lagging(member.stats(stream)));
            }
            if member.lost_alone() > warnings.lost && warnings.loss.is_none_or(|due| now >= due) {
                (warnings.lost, warnings.loss) = (member.lost_alone(), Some(now + LOSS_REMINDER));
                self.changes.push_back(Change::Losing(member.stats(stream)));
            }
        }
    }
}

/// The upper median: of two, the greater.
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
        let (address, now) = (IpAddr::from([10, 0, 0, 1]), Instant::now());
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
            source.roster.hear(address, report, None, progress!(source), now);
            source.members().count()
        };
        let first = Report { member: 1, serial: 1, ..Report::default() };
        source.spm_sqn = 1;
        assert_eq!(members_after(&mut source, first), 1);
        assert_eq!(members_after(&mut source, Report { serial: 2, leaving: true, ..first }), 0);
        for spm in (1..=5).map(|step| step << 29) {
            source.spm_sqn = spm + 1;
            source.roster.refresh(progress!(source), now);
        }
        assert_eq!(members_after(&mut source, Report { member: 2, spm: 5 << 29, ..first }), 1);
    }
}
