//! The tables at the end of a run.

use crate::check::{Totals, Trend};
use crate::fault::FaultCounts;
use crate::runner::Outcome;

pub(crate) fn print(outcomes: &[Outcome], faults: &FaultCounts) {
    let streams =
        outcomes.iter().map(|Outcome { scenario, totals, faults, slowest_recovery, .. }| {
            let Totals { sent, delivered, lost, uncounted, unknown_gaps } = *totals;
            let faults = faults.0.values().map(|count| u64::from(count.injected)).sum();
            let mut row = vec![scenario.to_string()];
            row.extend(
                [faults, sent, delivered, lost, uncounted, unknown_gaps].map(|n| n.to_string()),
            );
            row.push(format!("{:.1} s", slowest_recovery.as_secs_f64()));
            row
        });
    table(
        &[
            "Scenario",
            "Faults",
            "Sent",
            "Delivered",
            "Lost, counted",
            "Lost, uncounted",
            "Gaps of unknown size",
            "Slowest recovery",
        ],
        streams,
    );

    let faults = faults.0.iter().map(|(kind, count)| {
        vec![format!("{kind:?}"), count.injected.to_string(), count.effective.to_string()]
    });
    table(&["Fault", "Injected", "Had an effect"], faults);

    let trends = outcomes.iter().flat_map(|Outcome { scenario, trends, .. }| {
        trends.iter().map(move |&(seat, Trend { early, late, .. })| {
            let megabytes =
                |early, late| format!("{:.2} → {:.2}", early as f64 / 1e6, late as f64 / 1e6);
            vec![
                format!("{scenario} {}", scenario.name_of(seat)),
                megabytes(early.heap, late.heap),
                megabytes(early.resident, late.resident),
                format!("{} → {}", early.descriptors, late.descriptors),
                format!("{} → {}", early.memory_files, late.memory_files),
                format!("{} → {}", early.threads, late.threads),
            ]
        })
    });
    table(
        &["Never killed", "Heap, MB", "Resident, MB", "Descriptors", "Memory files", "Threads"],
        trends,
    );
}

fn table(heads: &[&str], rows: impl Iterator<Item = Vec<String>>) {
    let heads = heads.iter().map(|&head| head.into()).collect();
    let rows = Vec::from_iter([heads].into_iter().chain(rows));
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    println!();
    for row in &rows {
        let cells = row.iter().enumerate().map(|(column, cell)| match column {
            0 => format!("{cell:<0$}", width(column)),
            _ => format!("  {cell:>0$}", width(column)),
        });
        println!("{}", String::from_iter(cells));
    }
}
