//! `fanwire bench report`.
//!
//! The [`plan`] lists the runs. For each, the [`runner`] starts [`worker`] processes. What they
//! measure becomes [`rows`], from which the [`page`] and the [`data`] files are written.

mod cpu;
mod data;
mod folder;
mod machine;
mod page;
mod plan;
mod progress;
mod protocol;
mod rows;
mod runner;
mod topic;
mod worker;

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Instant, SystemTime};

use clap::Args;

use self::data::ReportData;
use self::folder::Folder;
use self::machine::Machine;
use self::plan::{Route, Run};
use self::progress::Progress;
use self::rows::{Row, Status};
use self::topic::Topic;
pub(super) use self::worker::work;
use crate::failure::{Failure, Outcome};
use crate::output::visible;
use crate::stop::Stop;

/// The rest of a route's runs are skipped after this many failures in a row, since each may cost a long wait.
const MAX_FAILURES: usize = 3;

#[derive(Debug, Args)]
#[command(after_help = "\
It takes about two minutes, sends on loopback only, and needs no privilege.
The exit status is 1 if a run failed or lost messages; the report then says which.

Examples:
  fanwire bench report --out results
  fanwire bench report --out quick-look --scale 0.2
  fanwire bench report --out feed --topic prices.EURUSD --pace 5000 --scale 3")]
pub(crate) struct Report {
    /// The folder for report.html, report.csv and report.json. It is made if need be, and an earlier report in it is replaced
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Multiply the length of every run by this, from 0.01 to 100
    #[arg(long, value_name = "X", default_value = "1", value_parser = scale)]
    scale: f64,
    /// Messages a second from each publisher while latency is measured, from 100 to 100000
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(100..=100_000))]
    pace: u32,
    /// The topic that the messages carry
    #[arg(long, value_name = "T", default_value = "bench")]
    topic: String,
}

impl Report {
    pub(super) fn run(self, stop: &Stop) -> Outcome {
        let topic = Topic::new(&self.topic)?;
        let folder = Folder::create(&self.out)?;
        if cfg!(debug_assertions) {
            notice!("this is a debug build, several times slower than one made with --release");
        }
        let machine = Machine::this();
        let date = SystemTime::now();
        let start = Instant::now();
        let rows = measure(&plan::runs(self.scale, self.pace), &topic, stop)
            .inspect_err(|_| notice!("stopped; no report was written"))?;
        let data = ReportData {
            date,
            took: start.elapsed(),
            machine,
            topic,
            scale: self.scale,
            pace: self.pace,
            rows,
        };
        for path in folder.write(&data)? {
            writeln!(io::stdout(), "{}", visible(&path.to_string_lossy()))?;
        }
        match data.bad_runs().count() {
            0 => Ok(()),
            count => Err(Failure::Runtime(format!(
                "{count} of {} runs failed, lost messages or were skipped; the report says why",
                data.runs().count()
            ))),
        }
    }
}

/// Carries out the runs. It fails only if the user stops it, since a run that goes wrong is part of the report.
fn measure(runs: &[Run], topic: &Topic, stop: &Stop) -> Outcome<Vec<Row>> {
    let progress = Progress::new(runs, topic);
    let mut rows = Vec::new();
    let mut failures = HashMap::<Route, usize>::new();
    for run in runs {
        progress.begin(run);
        let failures = failures.entry(run.route).or_default();
        if *failures == MAX_FAILURES {
            let why = format!("this route had failed {MAX_FAILURES} times in a row");
            rows.push(Row::without_figures(run, Status::Skipped, why));
            progress.end(run, None);
            continue;
        }
        match runner::execute(run, topic, stop).and_then(|results| rows::of(run, &results)) {
            Ok(measured) => {
                rows.extend(measured);
                *failures = 0;
            }
            Err(Failure::Runtime(why) | Failure::Usage(why)) => {
                rows.push(Row::without_figures(run, Status::Failed, visible(&why)));
                *failures += 1;
            }
            Err(stopped) => return Err(stopped),
        }
        progress.end(run, rows.last().and_then(|row| row.trouble.as_deref()));
    }
    Ok(rows)
}

fn scale(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().parse().ok().filter(|scale| (0.01..=100.0).contains(scale));
    number.ok_or("expected a number from 0.01 to 100, such as 0.2")
}
