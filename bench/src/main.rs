//! Measures Fanwire against its peers and prints a Markdown table for each workload.
//!
//! The program moves into a private network, then starts itself again as each publisher,
//! subscriber and proxy of each run.

mod allocations;
mod brokers;
mod cli;
mod contenders;
mod job;
mod mesh;
mod metric;
mod plot;
mod prefixes;
mod recordings;
mod registry;
mod results;
mod rows;
mod runner;
mod summary;
mod table;
mod target;
mod usage;
mod worker;
mod workload;

use std::fs::{self, File};
use std::io::BufReader;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use fanwire_testkit::Lab;

use crate::cli::Arguments;
use crate::contenders::Entry;
use crate::results::{RowResults, Series};
use crate::rows::Row;
use crate::runner::Runner;
use crate::workload::Program;

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if let Some(path) = &arguments.plot {
        let file = File::open(path).with_context(|| format!("cannot open {path:?}"))?;
        print!("{}", plot::render(&serde_json::from_reader(BufReader::new(file))?)?);
        return Ok(());
    }
    if let Some(job) = &arguments.worker {
        return (registry::find(&job.contender)?.work)(job);
    }
    if arguments.member {
        return fanwire_fleet::member::run().map_err(|error| anyhow!("{error}"));
    }
    benchmark(&arguments)
}

fn benchmark(arguments: &Arguments) -> Result<()> {
    let plan = arguments.plan()?;
    if !Lab::is_entered() {
        let programs = Vec::from_iter(plan.iter().filter_map(|(row, _)| row.workload.program));
        if programs.iter().any(|program| matches!(program, Program::C(_))) {
            contenders::c_program::build()?;
        }
        if programs.iter().any(|program| matches!(program, Program::Python(_))) {
            contenders::python::build()?;
        }
        if plan.iter().any(|(row, _)| row.workload.has_recording()) {
            recordings::build()?;
        }
    }
    let lab = Lab::enter();
    #[cfg(feature = "iceoryx2")]
    contenders::iceoryx2::mount_folders()?;
    let mut runner = Runner::new(&lab, arguments.duration)?;
    let mut all = Vec::new();
    save(arguments, &all)?;
    for (row, contenders) in plan {
        let results = measure(&mut runner, row, &contenders, arguments.rounds)?;
        println!("{}", table::render(&results));
        all.push(results);
        save(arguments, &all)?;
    }
    println!("{}", table::verdicts(&all));
    let failures: usize = all.iter().map(|row| row.failures.len()).sum();
    ensure!(failures == 0, "{failures} runs failed");
    Ok(())
}

/// Writes the rows so far to the JSON file, so that an interrupted run keeps them.
fn save(arguments: &Arguments, all: &[RowResults]) -> Result<()> {
    let Some(path) = &arguments.json else { return Ok(()) };
    fs::write(path, serde_json::to_vec_pretty(all)?)
        .with_context(|| format!("cannot write {path:?}"))
}

/// Contenders take turns, in a rotating order, so that a noisy moment favours none of them.
fn measure(
    runner: &mut Runner<'_>,
    row: &Row,
    contenders: &[&Entry],
    rounds: u32,
) -> Result<RowResults> {
    let mut all: Vec<_> = contenders.iter().map(|entry| Series::new(row, entry)).collect();
    for round in 0..row.workload.rounds(rounds) as usize {
        for turn in 0..all.len() {
            let index = (round + turn) % contenders.len();
            let Entry { name, vary, .. } = contenders[index];
            all[index].runs.push(runner.run(name, vary(row.workload)));
            #[cfg(feature = "iceoryx2")]
            contenders::iceoryx2::clear_folders()?;
        }
    }
    Ok(RowResults::new(row, &all))
}
