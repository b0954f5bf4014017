//! The `fanwire` command. Data goes to standard output, and everything else to standard error.

#![forbid(unsafe_code)]

#[macro_use]
mod logs;

mod attachment;
mod bench;
mod broker;
mod cluster;
mod config;
mod curve;
mod demo;
mod doctor;
mod failure;
mod flags;
mod headers;
mod input;
mod keygen;
mod limits;
mod listing;
mod matching;
mod moment;
mod monitoring;
mod notices;
mod output;
mod proxy;
mod publish;
mod publishing;
mod recording;
mod request;
mod resume;
mod run;
mod serve;
mod settings;
mod stop;
mod subscribe;
mod top;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use fanwire_node::config::units;

use config::Settings;
use failure::Outcome;
use logs::LogFormat;
use stop::Stop;

/// Publish and subscribe with ZeroMQ's protocols, over TCP, Unix sockets and reliable multicast.
#[derive(Debug, Parser)]
#[command(name = "fanwire", version, max_term_width = 100)]
#[command(
    after_help = "Examples:\n  fanwire demo\n  fanwire sub --cluster fleet --topic battery\n  echo 87% | fanwire pub --cluster fleet --topic battery --wait 1\n\nExit status: 0 success, 1 failure at run time, 2 wrong usage."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run a publisher and subscribers on this host, over TCP and multicast, with live rates
    Demo(demo::Demo),
    /// Publish each line of standard input as a message
    Pub(publish::Publish),
    /// Print each message as a line
    Sub(subscribe::Subscribe),
    /// Send a request to a server, and print its reply
    Request(request::Request),
    /// Answer each request by running a program
    Serve(serve::Serve),
    /// Write messages to MCAP files, and serve them to subscribers that catch up
    Record(recording::Record),
    /// Publish a recording again
    Replay(recording::Replay),
    /// List a recording's topics, counts, times and gaps
    Inspect(recording::Inspect),
    /// Forward messages from publishers to subscribers, between any transports
    Proxy(proxy::Proxy),
    /// Relay between nodes and plain sockets that cannot reach each other
    Broker(broker::Broker),
    /// List the nodes of a cluster
    Peers(listing::Peers),
    /// List a cluster's topics, and who publishes and wants each
    Topics(listing::Topics),
    /// Watch a cluster, brokers or a multicast group: rates, queues, losses and who is slow
    Top(top::Top),
    /// Find why messages do not arrive
    Doctor(doctor::Doctor),
    /// Write a key for a multicast group or a cluster, or a CURVE pair, readable by its owner alone
    Keygen(keygen::Keygen),
    /// Run a program that uses libzmq on Fanwire instead
    Run(run::Run),
    /// Measure throughput or latency, or write a report with plots
    #[command(
        subcommand,
        after_help = "Examples:\n  fanwire bench latency --endpoint ipc:///tmp/bench\n  fanwire bench report --out report"
    )]
    Bench(bench::Bench),
    /// Print a script that completes this command's words in a shell
    #[command(
        after_help = "Examples:\n  source <(fanwire completions bash)\n  fanwire completions fish > ~/.config/fish/completions/fanwire.fish"
    )]
    Completions {
        /// The shell
        #[arg(ignore_case = true)]
        shell: Shell,
    },
}

impl Command {
    fn log_format(&self) -> LogFormat {
        match self {
            Self::Pub(publish) => publish.at.monitoring.log_format,
            Self::Sub(subscribe) => subscribe.at.monitoring.log_format,
            Self::Serve(serve) => serve.monitoring.log_format,
            Self::Record(record) => record.at.monitoring.log_format,
            Self::Replay(replay) => replay.at.monitoring.log_format,
            Self::Proxy(proxy) => proxy.monitoring.log_format,
            Self::Broker(broker) => broker.monitoring.log_format,
            _ => LogFormat::Text,
        }
    }
}

fn main() -> ExitCode {
    parse_and_run().map_or_else(failure::Failure::report, |()| ExitCode::SUCCESS)
}

fn parse_and_run() -> Outcome {
    let settings = Settings::gather(Arguments::command())?;
    let arguments =
        Arguments::try_parse_from(settings.arguments()).unwrap_or_else(|error| error.exit());
    logs::start(arguments.command.log_format());
    run(arguments.command).map_err(|failure| settings.explain(failure))
}

fn run(command: Command) -> Outcome {
    // The program that `run` becomes is to find its signals as they were, and `run` sees to its limits.
    let stop = || {
        limits::allow_descriptors();
        Stop::on_signals()
    };
    match command {
        Command::Run(run) => run.run(),
        Command::Demo(demo) => demo.run(stop()?),
        Command::Pub(publish) => publish.run(stop()?),
        Command::Sub(subscribe) => subscribe.run(stop()?),
        Command::Request(request) => request.run(stop()?),
        Command::Serve(serve) => serve.run(stop()?),
        Command::Record(record) => record.run(stop()?),
        Command::Replay(replay) => replay.run(stop()?),
        Command::Inspect(inspect) => inspect.run(stop()?),
        Command::Proxy(proxy) => proxy.run(stop()?),
        Command::Broker(broker) => broker.run(stop()?),
        Command::Peers(peers) => peers.run(stop()?),
        Command::Topics(topics) => topics.run(stop()?),
        Command::Doctor(doctor) => doctor.run(stop()?),
        Command::Top(top) => top.run(stop()?),
        Command::Completions { shell } => {
            // The generator panics if it cannot write.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "fanwire", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
        Command::Keygen(keygen) => keygen.run(),
        Command::Bench(bench) => bench.run(stop()?),
    }
}
