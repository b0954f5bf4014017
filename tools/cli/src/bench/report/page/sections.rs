//! Each experiment's part of the page: a legend, three plots, and their tables.

use std::io;

use super::axis::Axis;
use super::numbers::{bytes, percent, short, time, whole};
use super::plot::{Measure, Plot, key};
use super::table;
use crate::bench::report::plan::{self, Experiment, Route, SHAPES};
use crate::bench::report::rows::{Row, Status};

const MEDIAN: Measure = |row| row.p50_us;
const TAIL: Measure = |row| row.p99_us;

pub(super) fn html(experiment: Experiment, rows: &[Row]) -> io::Result<String> {
    let rows = Vec::from_iter(rows.iter().filter(|row| row.experiment == experiment));
    let mut tables = table::folded("Table of the figures", experiment, &rows);
    let plots = match experiment {
        Experiment::MessageCount => {
            let plots = by_count(&rows);
            let table = |plot: &Plot<'_>| {
                table::folded(&format!("Table for {}", plot.title), experiment, &plot.rows)
            };
            tables = plots.iter().map(table).collect();
            plots
        }
        Experiment::Publishers => {
            by_process_count(&rows, "Publishers", "subscriber", |row| row.cpu_subscribers_percent)
        }
        Experiment::Subscribers => {
            by_process_count(&rows, "Subscribers", "publisher", |row| row.cpu_publishers_percent)
        }
        Experiment::MessageSize => by_size(&rows),
    };
    let legend = legend(&rows, plots.iter().any(|plot| plot.dashed.is_some()));
    let plots: String = plots.iter().map(Plot::html).collect::<io::Result<_>>()?;
    Ok(format!("{legend}<div class=\"plots\">\n{plots}</div>\n{tables}"))
}

/// One plot for each shape. They share their scales, so that they can be compared by eye.
fn by_count<'a>(all: &[&'a Row]) -> [Plot<'a>; 3] {
    SHAPES.map(|shape| {
        let rows = all.iter().copied().filter(|row| (row.publishers, row.subscribers) == shape);
        let (title, rows) = (plan::shape(shape.0, shape.1), rows.collect());
        let x = Axis::logarithmic(variables(all), short);
        Plot { title, rows, x, ..latency(all, "Messages from each publisher") }
    })
}

/// The plots of an experiment that varies the number of processes at one end, and has a single one at the other.
fn by_process_count<'a>(
    rows: &[&'a Row],
    x_title: &'static str,
    single: &str,
    cpu_of_single: Measure,
) -> [Plot<'a>; 3] {
    [
        latency(rows, x_title),
        cpu(rows, x_title, "all processes", Row::cpu_percent),
        cpu(rows, x_title, &format!("the {single}"), cpu_of_single),
    ]
}

fn by_size<'a>(rows: &[&'a Row]) -> [Plot<'a>; 3] {
    let x = Axis::at(variables(rows), bytes);
    let load = Plot { x, ..cpu(rows, "Message size", "all processes", Row::cpu_percent) };
    let rate = |title: &str, solid: Measure| {
        let y = Axis::logarithmic(values(rows, &[solid]), short);
        Plot { title: title.into(), rows: rows.into(), x: load.x.clone(), y, solid, ..load }
    };
    [
        rate("Messages a second", |row| row.messages_per_second),
        rate("Gbit/s", |row| row.gigabits_per_second),
        load,
    ]
}

fn latency<'a>(rows: &[&'a Row], x_title: &'static str) -> Plot<'a> {
    let x = Axis::at(variables(rows), whole);
    let y = Axis::logarithmic(values(rows, &[MEDIAN, TAIL]), time);
    let (title, rows) = ("Latency, one way".into(), rows.into());
    Plot { title, rows, x, x_title, y, solid: MEDIAN, dashed: Some(TAIL) }
}

fn cpu<'a>(rows: &[&'a Row], x_title: &'static str, whose: &str, solid: Measure) -> Plot<'a> {
    let (x, y) = (Axis::at(variables(rows), whole), Axis::linear(values(rows, &[solid]), percent));
    let (title, rows) = (format!("CPU of {whose}, % of a core"), rows.into());
    Plot { title, rows, x, x_title, y, solid, dashed: None }
}

fn variables(rows: &[&Row]) -> Vec<f64> {
    rows.iter().map(|row| row.variable()).collect()
}

fn values(rows: &[&Row], measures: &[Measure]) -> Vec<f64> {
    rows.iter().flat_map(|row| measures.iter().filter_map(|measure| measure(row))).collect()
}

fn legend(rows: &[&Row], has_latency: bool) -> String {
    let has = |status| rows.iter().any(|row| row.status == status);
    let notes = [
        (has_latency, r#"<span class="solid"></span>Median latency"#),
        (has_latency, r#"<span class="dashed"></span>99th percentile"#),
        (has(Status::Lost), r#"<span class="ring"></span>Lost messages"#),
        (
            has(Status::Failed) || has(Status::Skipped),
            r#"<b class="bad">A missing point is a run that failed</b>"#,
        ),
    ];
    let notes = notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.into());
    let items = Route::ALL.map(key).into_iter().chain(notes);
    let items: String = items.map(|item| format!("<li>{item}</li>")).collect();
    format!("<ul class=\"legend\">{items}</ul>\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_run_breaks_its_line_and_a_lossy_one_is_ringed() {
        let row = |publishers, status| Row {
            experiment: Experiment::Publishers,
            publishers,
            status,
            p50_us: (status != Status::Failed).then_some(50.0),
            trouble: (status != Status::Ok).then(|| "<why>".into()),
            ..Row::default()
        };
        let rows = [row(1, Status::Ok), row(2, Status::Failed), row(4, Status::Lost)];
        let html = html(Experiment::Publishers, &rows).unwrap();
        let count = |text| html.matches(text).count();
        assert_eq!([count("<polyline"), count("<circle"), count("<tr class=\"bad\"")], [2, 1, 2]);
        assert!(html.contains("<details open>") && html.contains("Failed: &lt;why&gt;"));
    }
}
