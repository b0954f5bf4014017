//! Judging Fanwire's median against a target.

use serde::Serialize;

use crate::contenders::Side;
use crate::metric::Metric;
use crate::summary::Summary;

/// What Fanwire should reach.
#[derive(Clone, Copy)]
pub enum Target {
    /// This multiple of a baseline, or better.
    Times(f64, Baseline),
    /// Less than this, in the metric's unit.
    Below(f64),
    /// This much or more.
    Reach(f64),
    /// A variant of Fanwire, by its name, reaches this multiple of another contender, or better.
    Variant(&'static str, f64, &'static str),
}

/// Whose median Fanwire's is divided by.
#[derive(Clone, Copy)]
pub enum Baseline {
    /// The best of the peers that ran.
    BetterPeer,
    /// One contender.
    Named(&'static str),
}

/// How a target turned out.
#[derive(Serialize)]
pub struct Verdict {
    /// The target in words.
    pub target: String,
    /// The contender that `value` is relative to, if it is a ratio.
    pub baseline: Option<&'static str>,
    /// Fanwire's ratio, or its median.
    pub value: f64,
    /// Whether `value` meets the target and no run has failed.
    pub met: bool,
}

impl Target {
    /// The verdict, unless Fanwire or the baseline has no figure.
    pub fn judge(self, metric: Metric, summaries: &[Summary]) -> Option<Verdict> {
        let ours = summaries.iter().find(|one| one.side == Side::Subject)?;
        self.judge_one(ours, metric, summaries)
    }

    fn judge_one(self, ours: &Summary, metric: Metric, summaries: &[Summary]) -> Option<Verdict> {
        let (target, baseline, value, reached) = match self {
            Self::Below(limit) => {
                let reached = ours.median < limit;
                (format!("under {limit}"), None, ours.median, reached)
            }
            Self::Reach(least) => {
                (format!("at least {least}"), None, ours.median, ours.median >= least)
            }
            Self::Variant(name, factor, baseline) => {
                let variant = Baseline::Named(name).pick(metric, summaries)?;
                let verdict = Self::Times(factor, Baseline::Named(baseline))
                    .judge_one(variant, metric, summaries)?;
                return Some(Verdict { target: format!("{name} {}", verdict.target), ..verdict });
            }
            Self::Times(factor, baseline) => {
                let theirs = baseline.pick(metric, summaries)?;
                let ratio = ours.median / theirs.median;
                let (bound, reached) = if metric.more_is_better() {
                    ("at least", ratio >= factor)
                } else {
                    ("at most", ratio <= factor)
                };
                let target = format!("{bound} {factor} × {}", baseline.name());
                (target, Some(theirs.contender), ratio, reached)
            }
        };
        Some(Verdict { target, baseline, value, met: reached && ours.failed_runs == 0 })
    }
}

impl Baseline {
    fn name(self) -> &'static str {
        match self {
            Self::BetterPeer => "the better peer",
            Self::Named(name) => name,
        }
    }

    fn pick(self, metric: Metric, summaries: &[Summary]) -> Option<&Summary> {
        let peers = summaries.iter().filter(|one| one.side == Side::Peer);
        let by_median = |a: &&Summary, b: &&Summary| a.median.total_cmp(&b.median);
        match self {
            Self::Named(name) => summaries.iter().find(|one| one.contender == name),
            Self::BetterPeer if metric.more_is_better() => peers.max_by(by_median),
            Self::BetterPeer => peers.min_by(by_median),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::Series;

    fn summaries(failed_runs: usize) -> Vec<Summary> {
        let field = [
            ("ours", Side::Subject, 8.0, failed_runs),
            ("low", Side::Peer, 2.0, 0),
            ("high", Side::Peer, 4.0, 0),
            ("limit", Side::Reference, 16.0, 0),
        ];
        let summary = |(contender, side, value, failed)| {
            let mut runs = vec![Err(String::new()); failed];
            runs.push(Ok([(Metric::Rate, value)].into()));
            let series = Series { contender, side, runs };
            series.summary(Metric::Rate).unwrap()
        };
        field.map(summary).into()
    }

    #[test]
    fn the_better_peer_depends_on_the_metric() {
        let target = Target::Times(2.0, Baseline::BetterPeer);
        let rate = target.judge(Metric::Rate, &summaries(0)).unwrap();
        assert_eq!((rate.baseline, rate.met), (Some("high"), true));
        let latency = target.judge(Metric::P50, &summaries(0)).unwrap();
        assert_eq!((latency.baseline, latency.met), (Some("low"), false));
    }

    #[test]
    fn a_failed_run_misses_the_target() {
        let met = |failed| Target::Below(9.0).judge(Metric::Cpu, &summaries(failed));
        assert!(met(0).unwrap().met);
        assert!(!met(1).unwrap().met);
    }
}
