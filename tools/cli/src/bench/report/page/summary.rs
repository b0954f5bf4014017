//! The parts of the page that are about the report as a whole.

use html_escape::encode_text;

use super::numbers::{bytes, figure, short, time, whole};
use super::plot::{Measure, key};
use super::table::{NONE, verdict};
use crate::bench::report::data::ReportData;
use crate::bench::report::plan::{self, Experiment, PACED_SIZE, Route};
use crate::bench::report::rows::Status;

/// The notes that say whether the figures can be trusted.
pub(super) fn notes(data: &ReportData) -> String {
    let quarter = 25.0 * data.machine.cores.unwrap_or(1) as f64;
    let disturbed = data.runs().filter(|row| row.cpu_other_percent > Some(quarter)).count();
    let cautions = [
        cfg!(debug_assertions).then(|| {
            "This is a debug build, several times slower than one made with <code>--release</code>."
                .to_owned()
        }),
        (disturbed > 0).then(|| {
            format!("In {disturbed} of the runs, other work took over a quarter of the machine.")
        }),
        (data.scale < 1.0).then(|| {
            let scale = data.scale;
            format!("The runs had {scale} of their usual length, so the figures are rough.")
        }),
    ];
    let cautions = Vec::from_iter(cautions.into_iter().flatten()).join(" ");
    match &*cautions {
        "" => completeness(data),
        _ => format!("{}<p class=\"note caution\">{cautions}</p>\n", completeness(data)),
    }
}

fn completeness(data: &ReportData) -> String {
    let (runs, bad_runs) = (data.runs().count(), data.bad_runs().count());
    if bad_runs == 0 {
        let checked = whole(data.runs().filter_map(|row| row.received).sum::<u64>() as f64);
        return format!(
            "<p class=\"note good\"><b>All {runs} runs are complete.</b> \
             {checked} messages were received and checked, and none was lost.</p>\n"
        );
    }
    let items = data.bad_runs().map(|row| {
        let what = match row.experiment {
            Experiment::MessageSize => format!("throughput at {}", bytes(row.variable())),
            _ => format!("latency with {}", plan::shape(row.publishers, row.subscribers)),
        };
        let why = encode_text(row.trouble.as_deref().unwrap_or_default());
        format!("<li>{}, {what}. {}: {why}</li>\n", row.route.name(), verdict(row.status))
    });
    format!(
        "<div class=\"note trouble\"><b>{bad_runs} of {runs} runs went wrong.</b>\n<ul>{}</ul></div>\n",
        String::from_iter(items)
    )
}

/// A card for each route, from the complete runs with one publisher and one subscriber.
pub(super) fn cards(data: &ReportData) -> String {
    let card = |route| {
        let best = |experiment, measure: Measure, format: fn(f64) -> String| {
            let rows = data.runs().filter(|row| {
                let kind = (row.route, row.experiment, row.publishers, row.subscribers, row.status);
                kind == (route, experiment, 1, 1, Status::Ok)
            });
            rows.filter_map(measure).reduce(f64::max).map_or(NONE.into(), format)
        };
        let small: Measure = |row| row.messages_per_second.filter(|_| row.size_bytes == PACED_SIZE);
        let facts = list([
            ("Median latency", best(Experiment::MessageCount, |row| row.p50_us, time)),
            ("99th percentile", best(Experiment::MessageCount, |row| row.p99_us, time)),
            (
                "Median send delay",
                best(Experiment::MessageCount, |row| row.send_delay_p50_us, time),
            ),
            (&format!("Messages/s at {PACED_SIZE} B"), best(Experiment::MessageSize, small, short)),
            (
                "Gbit/s at best",
                best(Experiment::MessageSize, |row| row.gigabits_per_second, figure),
            ),
        ]);
        format!("<div class=\"card\"><h3>{}</h3>\n<dl>{facts}</dl></div>\n", key(route))
    };
    Route::ALL.map(card).concat()
}

pub(super) fn machine(data: &ReportData) -> String {
    let machine = &data.machine;
    let size = |count: Option<u64>| count.map(|count| bytes(count as f64));
    let build = if cfg!(debug_assertions) { "debug" } else { "release" };
    let facts = [
        ("Processor", machine.processor.clone()),
        ("Architecture", Some(machine.architecture.into())),
        ("Cores available", machine.cores.map(|cores| cores.to_string())),
        ("Frequency governor", machine.governor.clone()),
        ("Memory", size(machine.memory_bytes)),
        ("Linux", machine.kernel.clone()),
        ("Clock source", machine.clock_source.clone()),
        ("net.core.rmem_max", size(machine.rmem_max_bytes)),
        ("Load average before", machine.load_average.map(|load| load.to_string())),
        ("Fanwire", Some(format!("{}, {build} build", env!("CARGO_PKG_VERSION")))),
        ("Options", Some(format!("--scale {} --pace {}", data.scale, data.pace))),
        ("Time taken", Some(format!("{} s", data.took.as_secs()))),
    ];
    list(facts.map(|(name, value)| (name, value.unwrap_or_else(|| "unknown".into()))))
}

fn list<const N: usize>(facts: [(&str, String); N]) -> String {
    facts.map(|(name, value)| format!("<dt>{name}</dt><dd>{}</dd>\n", encode_text(&value))).concat()
}
