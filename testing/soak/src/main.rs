//! The soak: every transport, the mesh and brokers under load and faults, with their guarantees checked.
//!
//! Each [`Scenario`] is a few processes, its members, on hosts of their own in a private network. A
//! thread for each scenario injects faults from a seeded schedule, and checks what the subscribers
//! report. All members end with this process.
//!
//! A member runs in a seat, which fixes its role and its host. When a member is killed, a new instance
//! starts in the same seat.

#![forbid(unsafe_code)]

mod check;
mod deployment;
mod event_log;
mod fault;
mod key_roll;
mod member;
mod message;
mod protocol;
mod runner;
mod scenario;
mod summary;
mod topics;

use std::process::{self, ExitCode};
use std::sync::OnceLock;
use std::time::Duration;
use std::{panic, thread};

use clap::{Parser, ValueEnum};
use fanwire_testkit::Lab;

use check::MIN_MEMORY_RUN;
use fault::FaultCounts;
use runner::Run;
use scenario::Scenario;

/// Runs Fanwire under load and faults in a private network, and checks what it guarantees
#[derive(Debug, Parser)]
struct Arguments {
    /// How long faults are injected. Memory is checked only in runs of 5m or more
    #[arg(long, value_name = "D", default_value = "30m", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Decides the faults and their order [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The thousands of messages that each publisher sends in a second
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=100))]
    load: u32,
    /// Run only this scenario; repeatable
    #[arg(long, value_name = "SCENARIO")]
    only: Vec<Scenario>,
    /// Print every fault, event and gap
    #[arg(long, short)]
    verbose: bool,
    /// Be a member of a scenario, as the parent process directs
    #[arg(long, hide = true)]
    member: bool,
}

fn main() -> ExitCode {
    let Arguments { duration, seed, load, only, verbose, member } = Arguments::parse();
    // A panic on any thread, including Fanwire's own, ends the process.
    let print_panic = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        print_panic(info);
        process::exit(1)
    }));
    if member {
        member::run().expect("a member can start");
        return ExitCode::SUCCESS;
    }
    let lab = &Lab::enter();
    let seed = seed.unwrap_or_else(|| fastrand::u32(..).into());
    let run = &Run { duration, seed, load, verbose, failure: OnceLock::new() };
    println!(
        "Soaking for {} with --seed {seed} --load {load}",
        humantime::format_duration(duration)
    );

    let scenarios = Scenario::value_variants()
        .iter()
        .filter(|scenario| only.is_empty() || only.contains(scenario));
    let outcomes: Vec<_> = thread::scope(|scope| {
        let threads = Vec::from_iter(
            scenarios
                .map(|&scenario| scope.spawn(move || runner::run_scenario(lab, run, scenario))),
        );
        threads.into_iter().flat_map(|thread| thread.join()).collect()
    });
    let mut faults = FaultCounts::default();
    for outcome in &outcomes {
        faults.merge(&outcome.faults);
    }
    summary::print(&outcomes, &faults);

    let result = match run.failure.get() {
        Some(why) => Err(why.clone()),
        // It takes all scenarios to cover every kind of fault.
        None if only.is_empty() => faults.check_effective(),
        None => Ok(()),
    };
    if let Err(why) = result {
        eprintln!("\nFailed with --seed {seed}: {why}");
        return ExitCode::FAILURE;
    }
    let caveat =
        if duration < MIN_MEMORY_RUN { " The run was too short to check memory." } else { "" };
    println!("\nAll invariants held.{caveat}");
    ExitCode::SUCCESS
}
