//! `fanwire bench`.

mod echo;
mod latency;
mod partner;
mod report;
mod setup;
mod spawn;
pub(crate) mod stream;
mod throughput;
mod topics;

use clap::Subcommand;

use crate::failure::Outcome;
use crate::stop::Stop;

#[derive(Debug, Subcommand)]
pub(crate) enum Bench {
    /// Messages a second, as received at the slowest subscriber
    Throughput(throughput::Throughput),
    /// Round trips of one message at a time
    Latency(latency::Latency),
    /// Measure this machine, and write a page with plots and the data as CSV and JSON
    Report(report::Report),
    /// One of the processes that `report` starts.
    #[command(hide = true)]
    Worker,
}

impl Bench {
    pub(crate) fn run(self, stop: &'static Stop) -> Outcome {
        match self {
            Self::Throughput(throughput) => throughput.run(stop),
            Self::Latency(latency) => latency.run(stop),
            Self::Report(report) => report.run(stop),
            Self::Worker => report::work(stop),
        }
    }
}
