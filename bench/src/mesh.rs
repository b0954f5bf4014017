//! The rows of a whole cluster: fifty nodes, each a process on a host of its own.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, hint, thread};

use anyhow::{Context, Result, ensure};
use fanwire_fleet::{Fleet, NEWCOMER, Network, Reports};

use crate::metric::{Measurements, Metric};
use crate::usage::{peak_memory_mib, traffic};

/// Asking the members for reports would disturb them, so each step first gets more time than it should need.
const UNDISTURBED: Duration = Duration::from_secs(2);
const IDLE: Duration = Duration::from_secs(10);
const VICTIM: usize = 0;

/// Starts the nodes, adds one, kills one, and leaves them idle. Each figure is that of the worst node.
pub fn lifecycle(network: &Network) -> Result<Measurements> {
    let (mut fleet, last_start) = start(network)?;
    let converged = last_arrival(&settle(&mut fleet)?, |_, _| true).saturating_sub(last_start);

    let started = fleet.add(NEWCOMER, &[]);
    let welcomed =
        last_arrival(&settle(&mut fleet)?, |to, from| [to, from].contains(&NEWCOMER)) - started;

    let killed = fleet.kill(VICTIM);
    let departures: Vec<_> =
        settle(&mut fleet)?.into_values().flat_map(|report| report.departures).collect();
    ensure!(
        departures.iter().all(|&(index, _)| index == VICTIM),
        "a living node was reported gone"
    );
    let noticed =
        departures.iter().map(|&(_, time)| time - killed).max().context("nobody noticed")?;

    fleet.stop_publishing();
    thread::sleep(UNDISTURBED);
    let before = fleet.processes().map(traffic).collect::<Result<Vec<_>>>()?;
    thread::sleep(IDLE);
    let mut bytes = 0;
    let mut memory = 0f64;
    for (process, before) in fleet.processes().zip(before) {
        bytes = bytes.max(traffic(process)? - before);
        memory = memory.max(peak_memory_mib(process)?);
    }
    Ok([
        (Metric::Converged, converged.as_secs_f64() * 1e3),
        (Metric::Welcomed, welcomed.as_secs_f64() * 1e3),
        (Metric::Noticed, noticed.as_secs_f64() * 1e3),
        (Metric::IdleTraffic, bytes as f64 / IDLE.as_secs_f64() / 1e3),
        (Metric::NodeMemory, memory),
    ]
    .into())
}

/// Keeps the nodes publishing under loss, beside a spinning thread for each core.
pub fn under_loss(network: &Network, per_mille: u16, duration: Duration) -> Result<Measurements> {
    let (mut fleet, _) = start(network)?;
    settle(&mut fleet)?;
    network.lose(per_mille);
    let cores = thread::available_parallelism()?.get();
    let over = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..cores {
            scope.spawn(|| {
                while !over.load(Ordering::Relaxed) {
                    hint::black_box(());
                }
            });
        }
        thread::sleep(duration);
        over.store(true, Ordering::Relaxed);
    });
    network.lose(0);
    let departures: usize =
        settle(&mut fleet)?.values().map(|report| report.departures.len()).sum();
    Ok([(Metric::FalseDepartures, departures as f64)].into())
}

fn start(network: &Network) -> Result<(Fleet<'_>, Duration)> {
    Ok(Fleet::start(network, vec![env::current_exe()?.into(), "--member".into()]))
}

fn settle(fleet: &mut Fleet<'_>) -> Result<Reports> {
    thread::sleep(UNDISTURBED);
    let reports = fleet.settle(|_, _| true);
    ensure!(
        reports.values().all(|report| report.bad_messages == 0),
        "messages were lost, repeated or altered"
    );
    Ok(reports)
}

/// When the last stream delivered its first message. `counts` picks the streams by their subscriber and publisher.
fn last_arrival(reports: &Reports, counts: impl Fn(usize, usize) -> bool) -> Duration {
    let streams = reports.iter().flat_map(|(&to, report)| {
        report.streams.iter().map(move |(&from, stream)| (to, from, stream.first_arrival))
    });
    streams
        .filter(|&(to, from, _)| counts(to, from))
        .map(|(.., first)| first)
        .max()
        .unwrap_or_default()
}
