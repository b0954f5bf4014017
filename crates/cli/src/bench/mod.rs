//! `fanwire bench`.

mod latency;
mod partner;
mod report;
pub(crate) mod stream;
mod throughput;

use std::time::Duration;

use clap::{Args, Subcommand, ValueEnum};
use fanwire::{Endpoint, Options, Overflow};

use crate::failure::{Failure, Outcome};
use crate::settings::{self, Multicast};
use crate::stop::Stop;
use crate::units;

const MAX_SIZE: usize = 64 << 20;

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

/// What `throughput` and `latency` take.
#[derive(Debug, Args)]
struct Setup {
    /// Where the publisher binds and the subscribers connect
    #[arg(long, value_name = "EP")]
    endpoint: Endpoint,
    /// The size of each message
    #[arg(long, value_name = "BYTES", value_parser = units::size, default_value = "64")]
    size: usize,
    /// How long the publisher sends
    #[arg(long, value_name = "D", value_parser = units::duration, default_value = "3s")]
    duration: Duration,
    /// Run one end only, to measure between two hosts
    #[arg(long, ignore_case = true)]
    role: Option<Role>,
    /// Poll instead of sleeping, which keeps a core busy at each end
    #[arg(long)]
    spin: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// This end was started by the other one.
    #[arg(long, hide = true)]
    partner: bool,
    #[command(flatten)]
    multicast: Multicast,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Role {
    Pub,
    Sub,
}

impl Setup {
    /// The defaults, apart from losing nothing.
    fn options(&self) -> Outcome<Options> {
        let problem = match self {
            Self { size, .. } if *size > MAX_SIZE => {
                "--size can be at most 64MiB, the largest message"
            }
            Self { duration, .. } if duration.is_zero() => "--duration must be longer than zero",
            Self { role: Some(_), .. } if self.is_inproc() => {
                "inproc:// reaches no other process, so it has no --role"
            }
            _ => {
                return self.multicast.apply(
                    settings::spinning(self.spin).overflow(Overflow::Block),
                    [&self.endpoint].into_iter(),
                );
            }
        };
        Err(Failure::Usage(problem.into()))
    }

    fn is_inproc(&self) -> bool {
        self.endpoint.as_ref().starts_with("inproc:")
    }

    /// How long to wait for the other end. One that a person starts may take any time.
    fn patience(&self) -> Duration {
        if self.role.is_none() || self.partner { stream::SILENCE } else { Duration::MAX }
    }
}
