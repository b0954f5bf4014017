//! The kinds of fault, the order in which they come, and whether they have had any effect.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use crate::check::{CheckResult, ensure};
use crate::scenario::{Scenario, Seat};

/// A brief fault is far shorter than any liveness timeout, and a long one is longer than all of them.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum FaultKind {
    Kill,
    BriefFreeze,
    LongFreeze,
    /// The switch silently drops all of a host's packets.
    BriefCut,
    LongCut,
    /// The host's own interface goes down.
    LinkDown,
    /// The host drops a share of all incoming packets, including TCP's.
    LightLoss,
    HeavyLoss,
    /// A subscriber's program stops reading, and each publisher sends a burst.
    Stall,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Fault {
    pub(crate) kind: FaultKind,
    /// The member that it affects.
    pub(crate) seat: usize,
    /// How long after the start of its episode it is injected.
    pub(crate) delay: Duration,
    pub(crate) length: Duration,
}

/// One fault, or two that overlap. All streams must recover before the next episode starts.
#[derive(Debug)]
pub(crate) struct Episode {
    pub(crate) faults: Vec<Fault>,
    pub(crate) pause_after: Duration,
}

/// The evidence that an episode's faults have had an effect.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Symptoms {
    pub(crate) longest_pause: Duration,
    pub(crate) departure: bool,
    pub(crate) counted_gap: bool,
    pub(crate) dropped_packets: bool,
}

/// An endless, seeded series of episodes. Each round has every kind of fault at every seat that can have it.
#[derive(Debug)]
pub(crate) struct FaultSchedule {
    rng: Rng,
    seats: Vec<Seat>,
    /// Every kind of fault with every seat that can have it.
    possible: Vec<(FaultKind, usize)>,
    /// What remains of the current round, in random order.
    remaining: Vec<(FaultKind, usize)>,
}

/// How often each kind of fault was injected, and how often it had an effect.
#[derive(Debug, Default)]
pub(crate) struct FaultCounts(pub(crate) BTreeMap<FaultKind, FaultCount>);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct FaultCount {
    pub(crate) injected: u32,
    pub(crate) effective: u32,
}

impl FaultKind {
    const ALL: [Self; 9] = [
        Self::Kill,
        Self::BriefFreeze,
        Self::LongFreeze,
        Self::BriefCut,
        Self::LongCut,
        Self::LinkDown,
        Self::LightLoss,
        Self::HeavyLoss,
        Self::Stall,
    ];

    /// Whether a stream through the victim may have a gap of unknown size.
    pub(crate) fn may_break(self, scenario: Scenario) -> bool {
        match self {
            Self::Kill | Self::LongFreeze | Self::LongCut | Self::LinkDown => true,
            Self::HeavyLoss => !scenario.is_multicast(),
            Self::BriefFreeze | Self::BriefCut | Self::LightLoss | Self::Stall => false,
        }
    }

    pub(crate) fn is_brief(self) -> bool {
        matches!(self, Self::BriefFreeze | Self::BriefCut)
    }

    pub(crate) fn is_network(self) -> bool {
        !matches!(self, Self::Kill | Self::BriefFreeze | Self::LongFreeze | Self::Stall)
    }

    fn has_had_effect(self, symptoms: Symptoms) -> bool {
        match self {
            Self::Kill | Self::LongFreeze | Self::LongCut => symptoms.departure,
            Self::BriefFreeze | Self::BriefCut | Self::LinkDown => {
                symptoms.longest_pause.as_millis() >= 500
            }
            Self::LightLoss | Self::HeavyLoss => symptoms.dropped_packets,
            Self::Stall => symptoms.counted_gap,
        }
    }

    fn random_length(self, rng: &mut Rng) -> Duration {
        Duration::from_millis(rng.u64(match self {
            Self::BriefFreeze | Self::BriefCut => 700..1200,
            Self::LongFreeze | Self::LongCut => 9000..12_000,
            Self::Kill => 0..4000,
            Self::LinkDown | Self::LightLoss | Self::HeavyLoss | Self::Stall => 1000..10_000,
        }))
    }

    /// The kind of a scenario's first fault. Together these cover every kind, even in the shortest run.
    fn first_in(scenario: Scenario) -> Self {
        match scenario {
            Scenario::Tcp | Scenario::Brokers | Scenario::Recorded => Self::Kill,
            Scenario::Ipc | Scenario::Inproc => Self::BriefFreeze,
            Scenario::Shm => Self::Stall,
            Scenario::Curve => Self::LongFreeze,
            Scenario::Epgm => Self::HeavyLoss,
            Scenario::EpgmKey => Self::BriefCut,
            Scenario::Pgm => Self::LightLoss,
            Scenario::Proxy | Scenario::Mesh => Self::LongCut,
            Scenario::MeshKey => Self::LinkDown,
        }
    }
}

impl Episode {
    /// The time from its start until its last fault is repaired.
    pub(crate) fn length(&self) -> Duration {
        self.faults.iter().map(|fault| fault.delay + fault.length).max().unwrap_or_default()
    }
}

impl FaultSchedule {
    pub(crate) fn new(scenario: Scenario, seed: u64) -> Self {
        let seats = scenario.seats();
        let mut rng = Rng::with_seed(seed ^ (scenario as u64) << 56);
        let mut possible = Vec::new();
        for kind in FaultKind::ALL {
            for (index, seat) in seats.iter().enumerate() {
                let is_possible = match kind {
                    FaultKind::Kill => seat.is_killable,
                    FaultKind::Stall => seat.role.subscribes(),
                    _ => scenario.has_network() || !kind.is_network(),
                };
                if is_possible {
                    possible.push((kind, index));
                }
            }
        }
        let first_kind = FaultKind::first_in(scenario);
        let candidates = Vec::from_iter(possible.iter().filter(|(kind, _)| *kind == first_kind));
        let remaining = Vec::from_iter(rng.choice(candidates).copied());
        Self { rng, seats, possible, remaining }
    }

    pub(crate) fn next_episode(&mut self) -> Episode {
        if self.remaining.is_empty() {
            // Each kill comes three times in a round. Few seats can be killed, and a restart has more ways to
            // go wrong than any other fault.
            let kills = self.possible.iter().filter(|(kind, _)| *kind == FaultKind::Kill);
            self.remaining =
                self.possible.iter().chain(kills.clone()).chain(kills).copied().collect();
            self.rng.shuffle(&mut self.remaining);
        }
        let (kind, seat) = self.remaining.pop().expect("every scenario can have some fault");
        let first =
            Fault { kind, seat, delay: Duration::ZERO, length: kind.random_length(&mut self.rng) };
        let (kind, seat) = self.possible[self.rng.usize(..self.possible.len())];
        let delay = first.length.mul_f64(self.rng.f64());
        let second = Fault { kind, seat, delay, length: kind.random_length(&mut self.rng) };
        let faults = if self.can_overlap(first, second) && self.rng.bool() {
            vec![first, second]
        } else {
            vec![first]
        };
        Episode { faults, pause_after: Duration::from_millis(self.rng.u64(500..3000)) }
    }

    /// Two faults may overlap unless they affect the same member. A network fault affects a whole host.
    fn can_overlap(&self, first: Fault, second: Fault) -> bool {
        if first.kind.is_network() || second.kind.is_network() {
            self.seats[first.seat].host != self.seats[second.seat].host
        } else {
            first.seat != second.seat
        }
    }
}

impl FaultCounts {
    /// Counts a fault, given the symptoms of its episode.
    pub(crate) fn record(&mut self, kind: FaultKind, symptoms: Symptoms) {
        let count = self.0.entry(kind).or_default();
        count.injected += 1;
        count.effective += u32::from(kind.has_had_effect(symptoms));
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        for (&kind, other) in &other.0 {
            let count = self.0.entry(kind).or_default();
            count.injected += other.injected;
            count.effective += other.effective;
        }
    }

    /// Checks that over a quarter of each kind's faults have had an effect.
    ///
    /// Not every fault can have one: a broker may be idle, and a publisher that blocks loses nothing.
    pub(crate) fn check_effective(&self) -> CheckResult {
        for kind in FaultKind::ALL {
            let FaultCount { injected, effective } = self.0.get(&kind).copied().unwrap_or_default();
            ensure!(
                effective > injected / 4,
                "{kind:?} has had an effect only {effective} times of {injected}"
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    #[test]
    fn a_seed_decides_the_faults_and_only_killable_seats_are_killed() {
        for &scenario in Scenario::value_variants() {
            let faults = |seed| {
                let mut schedule = FaultSchedule::new(scenario, seed);
                Vec::from_iter((0..200).flat_map(|_| schedule.next_episode().faults))
            };
            assert!(faults(1) == faults(1) && faults(1) != faults(2));
            let mut kills = faults(1).into_iter().filter(|fault| fault.kind == FaultKind::Kill);
            assert!(kills.all(|fault| scenario.seats()[fault.seat].is_killable));
        }
    }

    #[test]
    fn the_first_faults_cover_every_kind_and_each_must_have_an_effect() {
        let check = |symptoms| {
            let mut counts = FaultCounts::default();
            for &scenario in Scenario::value_variants() {
                counts.record(
                    FaultSchedule::new(scenario, 0).next_episode().faults[0].kind,
                    symptoms,
                );
            }
            counts.check_effective()
        };
        let longest_pause = Duration::from_secs(1);
        let all =
            Symptoms { longest_pause, departure: true, counted_gap: true, dropped_packets: true };
        assert_eq!(check(all), Ok(()));
        assert!(check(Symptoms { longest_pause: Duration::ZERO, ..all }).is_err());
        assert!(check(Symptoms { departure: false, ..all }).is_err());
        assert!(check(Symptoms { counted_gap: false, ..all }).is_err());
        assert!(check(Symptoms { dropped_packets: false, ..all }).is_err());
    }
}
