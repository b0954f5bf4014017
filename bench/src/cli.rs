//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;
use clap::{Parser, value_parser};

use crate::contenders::{Entry, broker};
use crate::job::Job;
use crate::registry;
use crate::rows::{self, Row};

/// Measures Fanwire against its peers and a raw socket.
#[derive(Parser)]
#[command(after_help = format!("Rows: {}", row_names()))]
pub struct Arguments {
    /// Run only the rows whose name contains this (repeatable)
    #[arg(long, value_name = "SUBSTRING")]
    only: Vec<String>,
    /// Run only this contender (repeatable)
    #[arg(long, value_name = "NAME", value_parser = contender_names())]
    contender: Vec<String>,
    /// Runs of each contender in each row
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    pub rounds: u32,
    /// Measured time of one run
    #[arg(long, default_value = "1s", value_parser = parse_duration)]
    pub duration: Duration,
    /// Also write the results, with the figure of every run, to this file
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Measure nothing, and print the README's plot from a file that --json has written
    #[arg(long, value_name = "FILE", exclusive = true)]
    pub plot: Option<PathBuf>,
    /// Play one role in a run
    #[arg(long, hide = true, value_parser = |json: &str| serde_json::from_str::<Job>(json))]
    pub worker: Option<Job>,
    /// Be one node of a cluster
    #[arg(long, hide = true)]
    pub member: bool,
}

impl Arguments {
    /// The rows to run, each with its contenders.
    pub fn plan(&self) -> Result<Vec<(&'static Row, Vec<&'static Entry>)>> {
        for part in &self.only {
            let known = rows::all().any(|row| row.name.contains(part));
            ensure!(known, "no row matches {part:?}; there are {}", row_names());
        }
        let plan: Vec<_> = (rows::all().filter(|row| self.selects(row)))
            .map(|row| (row, self.contenders(row)))
            .filter(|(_, contenders)| !contenders.is_empty())
            .collect();
        ensure!(!plan.is_empty(), "those contenders run none of those rows");
        Ok(plan)
    }

    fn selects(&self, row: &Row) -> bool {
        self.only.is_empty() || self.only.iter().any(|part| row.name.contains(part))
    }

    fn contenders(&self, row: &Row) -> Vec<&'static Entry> {
        let named = |name| self.contender.iter().any(|chosen| chosen == name);
        (registry::ALL.iter())
            .filter(|entry| self.contender.is_empty() || named(entry.name))
            .filter(|entry| entry.is_program == row.workload.program.is_some())
            .filter(|entry| entry.name == row.subject || !row.workload.is_cluster())
            .filter(|entry| {
                !row.workload.brokered
                    || row.workload.has_topics()
                    || [broker::NAME, "libzmq"].contains(&entry.name)
            })
            .filter(|entry| (entry.supports)(row.workload))
            .collect()
    }
}

fn row_names() -> String {
    let names: Vec<_> = rows::all().map(|row| row.name).collect();
    names.join(", ")
}

fn contender_names() -> PossibleValuesParser {
    PossibleValuesParser::new(registry::ALL.iter().map(|entry| entry.name))
}

fn parse_duration(text: &str) -> Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    let allowed = Duration::from_millis(10)..=Duration::from_secs(3600);
    ensure!(allowed.contains(&duration), "must be from 10ms to 1h");
    Ok(duration)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::target::{Baseline, Target};

    /// A target is left unjudged if a contender that it needs does not run.
    #[test]
    fn each_row_runs_the_contenders_that_its_targets_name() {
        let arguments = Arguments::parse_from(["bench"]);
        for row in rows::all() {
            let targets = row.figures.iter().flat_map(|(_, targets)| *targets);
            let named = targets.filter_map(|target| match target {
                Target::Times(_, Baseline::Named(name)) | Target::Variant(name, ..) => Some(*name),
                _ => None,
            });
            // Aeron and iceoryx2 are built only with their features.
            for name in named
                .chain([row.subject])
                .filter(|name| !name.starts_with("aeron") && *name != "iceoryx2")
            {
                let runs = arguments.contenders(row).iter().any(|entry| entry.name == name);
                assert!(runs, "{name} does not run {}", row.name);
            }
        }
    }
}
