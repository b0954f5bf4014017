//! The soak: every transport, the mesh and brokers under load and faults, with their guarantees checked.
//!
//! Each [`Scene`] is a few processes on hosts of their own, in a private network. Its director deals
//! faults from a seeded deck, and keeps books of what the subscribers report. All end with this process.

#![forbid(unsafe_code)]

mod check;
mod director;
mod fault;
mod journal;
mod member;
mod message;
mod scene;
mod summary;
mod talk;
mod topics;
mod troupe;

use std::process::{self, ExitCode};
use std::sync::OnceLock;
use std::time::Duration;
use std::{panic, thread};

use clap::{Parser, ValueEnum};
use fanwire_testkit::Lab;

use director::{Run, WARMED_UP};
use fault::Tally;
use scene::Scene;

/// Runs Fanwire under load and faults in a private network, and checks what it guarantees
#[derive(Debug, Parser)]
struct Arguments {
    /// How long faults go on. Memory is judged from 5m on
    #[arg(long, value_name = "D", default_value = "30m", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Decides the faults and their order [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The thousands of messages that each publisher sends in a second
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=100))]
    load: u32,
    /// Run this scene alone; repeatable
    #[arg(long, value_name = "SCENE")]
    only: Vec<Scene>,
    /// Tell every fault, event and gap
    #[arg(long, short)]
    verbose: bool,
    #[arg(long, hide = true)]
    member: Option<String>,
}

fn main() -> ExitCode {
    let Arguments { duration, seed, load, only, verbose, member } = Arguments::parse();
    // A panic on any thread, Fanwire's own too, ends the process.
    let tell = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        tell(info);
        process::exit(1)
    }));
    if let Some(orders) = member {
        member::run(&orders).expect("a member can start");
        return ExitCode::SUCCESS;
    }
    let lab = &Lab::enter();
    let seed = seed.unwrap_or_else(|| fastrand::u32(..).into());
    let run = &Run { duration, seed, load, verbose, failure: OnceLock::new() };
    println!(
        "Soaking for {} with --seed {seed} --load {load}",
        humantime::format_duration(duration)
    );

    let scenes =
        Scene::value_variants().iter().filter(|scene| only.is_empty() || only.contains(scene));
    let outcomes: Vec<_> = thread::scope(|scope| {
        let playing = Vec::from_iter(
            scenes.map(|&scene| scope.spawn(move || director::play(lab, run, scene))),
        );
        playing.into_iter().flat_map(|scene| scene.join()).collect()
    });
    let mut tally = Tally::default();
    outcomes
        .iter()
        .flat_map(|outcome| &outcome.tally.0)
        .for_each(|(&kind, &sum)| tally.add(kind, sum));
    summary::print(&outcomes, &tally);

    let too_mild = tally.is_convincing().err().filter(|_| only.is_empty());
    if let Some(why) = run.failure.get().or(too_mild.as_ref()) {
        eprintln!("\nFailed with --seed {seed}: {why}");
        return ExitCode::FAILURE;
    }
    let caveat = if duration < WARMED_UP { " The run was too short to judge memory." } else { "" };
    println!("\nAll invariants held.{caveat}");
    ExitCode::SUCCESS
}
