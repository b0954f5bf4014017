//! The kinds of fault, the order in which they come, and whether they have had any effect.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use crate::check::{Verdict, ensure};
use crate::scene::{Part, Scene};

/// Brief faults are far shorter than any liveness, and long ones longer than all.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Kind {
    Kill,
    BriefFreeze,
    LongFreeze,
    /// The switch silently drops all of a host's packets.
    BriefCut,
    LongCut,
    /// The host's own interface goes down.
    LinkDown,
    /// Of all packets that come in, TCP's too.
    LightLoss,
    HeavyLoss,
    /// A subscriber's program stops reading, and each publisher sends a burst.
    Stall,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Fault {
    pub(crate) kind: Kind,
    pub(crate) place: usize,
    /// From the start of its episode.
    pub(crate) delay: Duration,
    pub(crate) length: Duration,
}

/// What a scene's members have noticed during an episode.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Signs {
    pub(crate) silence: Duration,
    pub(crate) departure: bool,
    pub(crate) counted_gap: bool,
    pub(crate) dropped_packets: bool,
}

/// Deals a scene each kind of fault at each place that can have it, in random order, again and again.
#[derive(Debug)]
pub(crate) struct Deck {
    rng: Rng,
    cast: Vec<Part>,
    all: Vec<(Kind, usize)>,
    left: Vec<(Kind, usize)>,
}

/// For each kind, how often it has struck, and how often that has shown.
#[derive(Debug, Default)]
pub(crate) struct Tally(pub(crate) BTreeMap<Kind, (u32, u32)>);

impl Kind {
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
    pub(crate) fn may_break(self, scene: Scene) -> bool {
        match self {
            Self::Kill | Self::LongFreeze | Self::LongCut | Self::LinkDown => true,
            Self::HeavyLoss => !scene.is_multicast(),
            Self::BriefFreeze | Self::BriefCut | Self::LightLoss | Self::Stall => false,
        }
    }

    pub(crate) fn is_brief(self) -> bool {
        matches!(self, Self::BriefFreeze | Self::BriefCut)
    }

    pub(crate) fn is_network(self) -> bool {
        !matches!(self, Self::Kill | Self::BriefFreeze | Self::LongFreeze | Self::Stall)
    }

    fn has_bitten(self, signs: Signs) -> bool {
        match self {
            Self::Kill | Self::LongFreeze | Self::LongCut => signs.departure,
            Self::BriefFreeze | Self::BriefCut | Self::LinkDown => signs.silence.as_millis() >= 500,
            Self::LightLoss | Self::HeavyLoss => signs.dropped_packets,
            Self::Stall => signs.counted_gap,
        }
    }

    fn length(self, rng: &mut Rng) -> Duration {
        Duration::from_millis(rng.u64(match self {
            Self::BriefFreeze | Self::BriefCut => 700..1200,
            Self::LongFreeze | Self::LongCut => 9000..12_000,
            Self::Kill => 0..4000,
            Self::LinkDown | Self::LightLoss | Self::HeavyLoss | Self::Stall => 1000..10_000,
        }))
    }

    /// Each scene starts with its own, so that even the shortest run has them all.
    fn opening(scene: Scene) -> Self {
        match scene {
            Scene::Tcp | Scene::Brokers => Self::Kill,
            Scene::Ipc | Scene::Inproc => Self::BriefFreeze,
            Scene::Shm => Self::Stall,
            Scene::Curve => Self::LongFreeze,
            Scene::Epgm => Self::HeavyLoss,
            Scene::EpgmKey => Self::BriefCut,
            Scene::Pgm => Self::LightLoss,
            Scene::Proxy | Scene::Mesh => Self::LongCut,
            Scene::MeshKey => Self::LinkDown,
        }
    }
}

impl Deck {
    pub(crate) fn new(scene: Scene, seed: u64) -> Self {
        let (cast, mut rng) = (scene.cast(), Rng::with_seed(seed ^ (scene as u64) << 56));
        let fits = |&(kind, place): &(Kind, usize)| match kind {
            Kind::Kill => cast[place].is_mortal,
            Kind::Stall => cast[place].role.subscribes(),
            _ => scene.has_network() || !kind.is_network(),
        };
        let pairs =
            Kind::ALL.iter().flat_map(|&kind| (0..cast.len()).map(move |place| (kind, place)));
        let all = Vec::from_iter(pairs.filter(fits));
        let openings = Vec::from_iter(all.iter().filter(|(kind, _)| *kind == Kind::opening(scene)));
        let left = Vec::from_iter(rng.choice(openings).copied());
        Self { rng, cast, all, left }
    }

    /// The pause before the next episode, and its faults: one, or two that overlap.
    pub(crate) fn deal(&mut self) -> (Duration, Vec<Fault>) {
        if self.left.is_empty() {
            // Few places can be killed, and a restart has more ways to go wrong than any other fault.
            let kills = self.all.iter().filter(|(kind, _)| *kind == Kind::Kill);
            self.left = self.all.iter().chain(kills.clone()).chain(kills).copied().collect();
            self.rng.shuffle(&mut self.left);
        }
        let (kind, place) = self.left.pop().expect("every scene can have some fault");
        let first =
            Fault { kind, place, delay: Duration::ZERO, length: kind.length(&mut self.rng) };
        let (kind, place) = self.all[self.rng.usize(..self.all.len())];
        let delay = first.length.mul_f64(self.rng.f64());
        let second = Fault { kind, place, delay, length: kind.length(&mut self.rng) };
        let clashes = first.place == place
            || self.cast[first.place].host == self.cast[place].host
                && (first.kind.is_network() || kind.is_network());
        let faults = if !clashes && self.rng.bool() { vec![first, second] } else { vec![first] };
        (Duration::from_millis(self.rng.u64(500..3000)), faults)
    }
}

impl Tally {
    pub(crate) fn count(&mut self, kind: Kind, signs: Signs) {
        self.add(kind, (1, kind.has_bitten(signs).into()));
    }

    pub(crate) fn add(&mut self, kind: Kind, (struck, bitten): (u32, u32)) {
        let sum = self.0.entry(kind).or_default();
        *sum = (sum.0 + struck, sum.1 + bitten);
    }

    /// Not each one shows: a broker may be idle, and a publisher that blocks loses nothing.
    pub(crate) fn is_convincing(&self) -> Verdict {
        for kind in Kind::ALL {
            let (struck, bitten) = self.0.get(&kind).copied().unwrap_or_default();
            ensure!(
                bitten > struck / 4,
                "{kind:?} has had an effect only {bitten} times of {struck}"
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
    fn a_seed_decides_the_faults_and_only_mortals_are_killed() {
        for &scene in Scene::value_variants() {
            let deal = |seed| {
                let mut deck = Deck::new(scene, seed);
                Vec::from_iter((0..200).flat_map(|_| deck.deal().1))
            };
            assert!(deal(1) == deal(1) && deal(1) != deal(2));
            let is_fair =
                |fault: &Fault| fault.kind != Kind::Kill || scene.cast()[fault.place].is_mortal;
            assert!(deal(1).iter().all(is_fair));
        }
    }

    #[test]
    fn the_openings_cover_every_kind_and_each_must_show() {
        let tally = |signs| {
            let mut tally = Tally::default();
            for &scene in Scene::value_variants() {
                tally.count(Deck::new(scene, 0).deal().1[0].kind, signs);
            }
            tally.is_convincing()
        };
        let silence = Duration::from_secs(1);
        let all = Signs { silence, departure: true, counted_gap: true, dropped_packets: true };
        assert_eq!(tally(all), Ok(()));
        assert!(tally(Signs { silence: Duration::ZERO, ..all }).is_err());
        assert!(tally(Signs { departure: false, ..all }).is_err());
        assert!(tally(Signs { counted_gap: false, ..all }).is_err());
        assert!(tally(Signs { dropped_packets: false, ..all }).is_err());
    }
}
