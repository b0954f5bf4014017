//! The tables at the end of a run.

use crate::check::{Totals, Trend};
use crate::director::Outcome;
use crate::fault::Tally;

pub(crate) fn print(outcomes: &[Outcome], tally: &Tally) {
    let streams = outcomes.iter().map(|Outcome { scene, totals, tally, recovery, .. }| {
        let Totals { sent, delivered, lost, uncounted, unknown_gaps } = *totals;
        let faults = tally.0.values().map(|&(struck, _)| u64::from(struck)).sum();
        let mut row = vec![scene.to_string()];
        row.extend([faults, sent, delivered, lost, uncounted, unknown_gaps].map(|n| n.to_string()));
        row.push(format!("{:.1} s", recovery.as_secs_f64()));
        row
    });
    table(
        &[
            "Scene",
            "Faults",
            "Sent",
            "Delivered",
            "Reported lost",
            "In breaks",
            "Breaks",
            "Slowest recovery",
        ],
        streams,
    );

    let faults = tally.0.iter().map(|(kind, (struck, bitten))| {
        vec![format!("{kind:?}"), struck.to_string(), bitten.to_string()]
    });
    table(&["Fault", "Struck", "Showed"], faults);

    let trends = outcomes.iter().flat_map(|Outcome { scene, trends, .. }| {
        trends.iter().map(move |&(place, Trend { early, late, .. })| {
            let megabytes =
                |early, late| format!("{:.2} → {:.2}", early as f64 / 1e6, late as f64 / 1e6);
            vec![
                format!("{scene} {}", scene.name_of(place)),
                megabytes(early.heap, late.heap),
                megabytes(early.resident, late.resident),
                format!("{} → {}", early.descriptors, late.descriptors),
                format!("{} → {}", early.threads, late.threads),
            ]
        })
    });
    table(&["Never killed", "Heap, MB", "Resident, MB", "Descriptors", "Threads"], trends);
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
