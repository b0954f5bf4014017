//! The figures behind the plots.

use html_escape::encode_text;

use super::numbers::{bytes, figure, whole};
use super::plot::{Measure, key};
use crate::bench::report::plan::{Experiment, Route};
use crate::bench::report::rows::{Row, Status};

/// The text for a figure that was not measured.
pub(super) const NONE: &str = "–";

/// Columns under one heading.
struct Group {
    title: &'static str,
    format: fn(f64) -> String,
    columns: &'static [(&'static str, Measure)],
}

const SAMPLES: Group = Group {
    title: "",
    format: whole,
    columns: &[("Samples", |row| row.samples.map(|count| count as f64))],
};
const LATENCY: Group = Group {
    title: "Latency, µs",
    format: figure,
    columns: &[
        ("p50", |row| row.p50_us),
        ("p90", |row| row.p90_us),
        ("p99", |row| row.p99_us),
        ("p99.9", |row| row.p999_us),
        ("Max", |row| row.max_us),
    ],
};
const SEND_DELAY: Group = Group {
    title: "Send delay, µs",
    format: figure,
    columns: &[("p50", |row| row.send_delay_p50_us), ("p99", |row| row.send_delay_p99_us)],
};
const THROUGHPUT: Group = Group {
    title: "Throughput",
    format: figure,
    columns: &[
        ("Messages/s", |row| row.messages_per_second),
        ("Gbit/s", |row| row.gigabits_per_second),
    ],
};
const CPU: Group = Group {
    title: "CPU, % of a core",
    format: |percent| format!("{percent:.1}"),
    columns: &[
        ("Pub", |row| row.cpu_publishers_percent),
        ("Broker", |row| row.cpu_broker_percent),
        ("Sub", |row| row.cpu_subscribers_percent),
        ("Other", |row| row.cpu_other_percent),
    ],
};
const COUNTS: Group = Group {
    title: "Messages",
    format: whole,
    columns: &[
        ("Sent", |row| row.sent.map(|count| count as f64)),
        ("Received", |row| row.received.map(|count| count as f64)),
        ("Lost", |row| row.lost.map(|count| count as f64)),
    ],
};

/// A table that is folded away, unless a run in it went wrong.
pub(super) fn folded(title: &str, experiment: Experiment, rows: &[&Row]) -> String {
    let paced = &[SAMPLES, LATENCY, SEND_DELAY, CPU, COUNTS][..];
    let (variable, groups) = match experiment {
        Experiment::MessageCount => ("Count", paced),
        Experiment::Publishers => ("Publishers", paced),
        Experiment::Subscribers => ("Subscribers", paced),
        Experiment::MessageSize => ("Size", &[THROUGHPUT, CPU, COUNTS][..]),
    };
    let body = |route| {
        let lines = rows.iter().filter(|row| row.route == route).map(|row| line(row, groups));
        format!("<tbody>\n{}</tbody>\n", String::from_iter(lines))
    };
    let (head, bodies) = (head(variable, groups), Route::ALL.map(body).concat());
    let open = if rows.iter().all(|row| row.status == Status::Ok) { "" } else { " open" };
    format!(
        "<details{open}><summary>{title}</summary>\n\
         <div class=\"scroll\" tabindex=\"0\"><table>\n{head}{bodies}</table></div></details>\n"
    )
}

fn head(variable: &str, groups: &[Group]) -> String {
    let above = |Group { title, columns, .. }: &Group| match *title {
        "" => "<td></td>".into(),
        _ => format!(r#"<th class="group" colspan="{}"><span>{title}</span></th>"#, columns.len()),
    };
    let above: String = groups.iter().map(above).collect();
    let columns = groups.iter().flat_map(|group| group.columns);
    let below: String = columns.map(|(name, _)| format!("<th>{name}</th>")).collect();
    format!(
        "<thead><tr><td></td><td></td>{above}</tr>\n\
         <tr><th>Route</th><th>{variable}</th>{below}</tr></thead>\n"
    )
}

fn line(row: &Row, groups: &[Group]) -> String {
    let cells = groups
        .iter()
        .flat_map(|group| group.columns.iter().map(|(_, measure)| measure(row).map(group.format)));
    let none = if row.whole_run { NONE } else { "" };
    let cells = match (row.status, &row.trouble) {
        (Status::Failed | Status::Skipped, Some(why)) => {
            let (span, verdict) = (cells.count(), verdict(row.status));
            format!(r#"<td class="why" colspan="{span}">{verdict}: {}</td>"#, encode_text(why))
        }
        _ => cells.map(|cell| format!("<td>{}</td>", cell.as_deref().unwrap_or(none))).collect(),
    };
    let format = if row.experiment == Experiment::MessageSize { bytes } else { whole };
    let class = if row.status == Status::Ok { "" } else { r#" class="bad""# };
    format!(
        "<tr{class}><th>{}</th><td>{}</td>{cells}</tr>\n",
        key(row.route),
        format(row.variable())
    )
}

pub(super) fn verdict(status: Status) -> &'static str {
    match status {
        Status::Ok => "Complete",
        Status::Lost => "Incomplete",
        Status::Failed => "Failed",
        Status::Skipped => "Skipped",
    }
}
