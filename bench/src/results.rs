//! From single runs to medians and verdicts. These types are also the JSON output.

use serde::Serialize;

use crate::contenders::{Entry, Side};
use crate::metric::{Measurements, Metric};
use crate::rows::Row;
use crate::summary::Summary;
use crate::target::{Target, Verdict};

/// One contender's runs of one row.
pub struct Series {
    /// The contender's name.
    pub contender: &'static str,
    /// The contender's place in comparisons.
    pub side: Side,
    /// What each run measured, or why it failed.
    pub runs: Vec<Result<Measurements, String>>,
}

/// The results of all contenders in one row.
#[derive(Serialize)]
pub struct RowResults {
    /// The row's name.
    pub name: &'static str,
    /// Its heading.
    pub title: &'static str,
    /// The names of the contenders that ran.
    pub contenders: Vec<&'static str>,
    /// The metrics it shows.
    pub figures: Vec<Figure>,
    /// A line for each run that failed.
    pub failures: Vec<String>,
}

/// One metric of a row.
#[derive(Serialize)]
pub struct Figure {
    /// The metric.
    pub metric: Metric,
    /// Its name and unit.
    pub label: &'static str,
    /// The contenders that have a value for it.
    pub summaries: Vec<Summary>,
    /// The targets that could be judged.
    pub verdicts: Vec<Verdict>,
}

impl Series {
    /// A series of `row` with no runs yet.
    pub fn new(row: &Row, entry: &Entry) -> Self {
        let side = if entry.name == row.subject { Side::Subject } else { entry.side };
        Self { contender: entry.name, side, runs: Vec::new() }
    }

    /// The summary of `metric`, if any run measured it.
    pub fn summary(&self, metric: Metric) -> Option<Summary> {
        let runs = self.runs.iter().flatten();
        let values: Vec<f64> = runs.filter_map(|run| run.get(&metric).copied()).collect();
        let mut sorted = values.clone();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len().checked_sub(1)?;
        Some(Summary {
            contender: self.contender,
            side: self.side,
            median: sorted[last / 2].midpoint(sorted[last.div_ceil(2)]),
            min: sorted[0],
            max: sorted[last],
            values,
            failed_runs: self.failures().count(),
        })
    }

    fn failures(&self) -> impl Iterator<Item = String> {
        self.runs.iter().zip(1..).filter_map(|(run, round)| {
            let reason = run.as_ref().err()?;
            Some(format!("{}, round {round}: {reason}", self.contender))
        })
    }
}

impl RowResults {
    /// Summarises the runs of `row` and judges its targets.
    pub fn new(row: &Row, all: &[Series]) -> Self {
        let figure = |(metric, targets)| Figure::new(metric, targets, all);
        Self {
            name: row.name,
            title: row.title,
            contenders: all.iter().map(|series| series.contender).collect(),
            figures: row.shown().map(figure).collect(),
            failures: all.iter().flat_map(Series::failures).collect(),
        }
    }
}

impl Figure {
    fn new(metric: Metric, targets: &[Target], all: &[Series]) -> Self {
        let summaries: Vec<_> = all.iter().filter_map(|one| one.summary(metric)).collect();
        let judge = |target: &Target| target.judge(metric, &summaries);
        Self {
            metric,
            label: metric.label(),
            verdicts: targets.iter().filter_map(judge).collect(),
            summaries,
        }
    }
}
