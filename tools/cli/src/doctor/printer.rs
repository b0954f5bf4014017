//! The doctor's results, as text or as JSON.

use std::io::{self, Write};
use std::time::Duration;

use fanwire_doctor::{Entry, Finding, Severity, Source, counted, quote};
use serde_json::{Value, json};

use crate::failure::{Failure, Outcome};
use crate::output::write_json;

/// The width of the first column, and of a whole line.
const LABEL: usize = 12;
const WIDTH: usize = 80;
/// The number of a source's topics that the text lists.
const TOPICS: usize = 5;

#[derive(Debug)]
pub(super) struct Printer {
    json: bool,
    failure: Option<io::Error>,
}

impl Printer {
    pub(super) fn new(json: bool) -> Self {
        Self { json, failure: None }
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub(super) fn entry(&mut self, entry: Entry<'_>) {
        match entry {
            Entry::Waiting(what) => notice!("{what}"),
            Entry::Fact(check, text) => self
                .print(&json!({ "kind": "fact", "check": check, "text": text }), &[(check, text)]),
            Entry::Source(source, elapsed) => {
                self.print(&source_object(source, elapsed), &source_rows(source, elapsed))
            }
            Entry::Finding(Finding { severity, code, problem, remedy }) => {
                let (kind, label) = match severity {
                    Severity::Fault => ("fault", "FAULT"),
                    Severity::Warning => ("warning", "WARNING"),
                };
                let object =
                    json!({ "kind": kind, "code": code, "problem": problem, "remedy": remedy });
                self.print(&object, &[(label, format!("{code}: {problem}")), ("  remedy", remedy)]);
            }
        }
    }

    /// Prints the verdict, and fails if there is a fault.
    pub(super) fn finish(&mut self, faults: usize, warnings: usize) -> Outcome {
        let verdict = match (faults, warnings) {
            (0, 0) => "nothing is wrong".into(),
            _ => format!("{}, {}", counted(faults, "fault"), counted(warnings, "warning")),
        };
        self.print(
            &json!({ "kind": "verdict", "faults": faults, "warnings": warnings }),
            &[("verdict", verdict)],
        );
        match (self.failure.take(), faults) {
            (Some(error), _) => Err(error.into()),
            (None, 0) => Ok(()),
            (None, _) => Err(Failure::Runtime(format!("found {}", counted(faults, "fault")))),
        }
    }

    fn print(&mut self, object: &Value, rows: &[(&str, String)]) {
        let out = &mut io::stdout().lock();
        let written = match self.json {
            true => write_json(out, object),
            false => rows.iter().try_for_each(|(label, text)| write_row(out, label, text)),
        };
        self.failure = self.failure.take().or(written.err());
    }
}

/// Wraps at spaces, but not inside a command in backquotes. Whatever the text has been made of, no
/// control character is written.
fn write_row(out: &mut impl Write, label: &str, text: &str) -> io::Result<()> {
    let mut line = format!("{label:LABEL$}");
    let mut quoted = false;
    let are_paired = text.matches('`').count().is_multiple_of(2);
    let is_break = |c| {
        quoted ^= c == '`' && are_paired;
        c == ' ' && !quoted
    };
    for word in text.split_inclusive(is_break) {
        let used = line.chars().count();
        if used > LABEL && used + word.trim_end().chars().count() > WIDTH {
            writeln!(out, "{}", line.trim_end())?;
            line = " ".repeat(LABEL);
        }
        for c in word.chars() {
            if c.is_control() { line.extend(c.escape_default()) } else { line.push(c) }
        }
    }
    writeln!(out, "{}", line.trim_end())
}

fn source_rows(source: &Source, elapsed: Duration) -> Vec<(&'static str, String)> {
    let Source { address, identity, missed, repairs, .. } = source;
    let mut about = vec![format!("{address}, stream {identity}"), implementation(source).into()];
    about.extend(source.ttl.map(|ttl| format!("TTL {ttl} on arrival")));
    about.extend(source.members.map(|members| counted(members, "Fanwire subscriber")));
    about.extend(source.on_demand.then(|| "sends on demand".into()));
    about.extend(source.finished.then(|| "has ended".into()));
    let (messages, bits) = rates(source, elapsed);
    let bits = if bits < 1e6 {
        format!("{:.1} kbit/s", bits / 1e3)
    } else {
        format!("{:.1} Mbit/s", bits / 1e6)
    };
    let packets = counted(source.packets + missed, "packet");
    let mut rows = vec![
        ("source", about.join(", ")),
        (
            "  traffic",
            format!(
                "{messages:.1} msg/s, {bits}; {missed} of {packets} missed here, {} seen",
                counted(repairs, "repair")
            ),
        ),
    ];
    if let Some(health) = source.health {
        let slowest = health
            .slowest
            .map(|one| format!("; the slowest, {}, is {} behind", one.address, one.lag));
        let counts = format!(
            "{} queued, {} dropped, {} lost at subscribers",
            health.queued, health.dropped, health.lost
        );
        rows.push(("  messages", counts + &slowest.unwrap_or_default()));
    }
    rows.extend(topic_row(source).map(|topics| ("  topics", topics)));
    rows
}

fn topic_row(source: &Source) -> Option<String> {
    let topics = source.topics();
    let mut shown = Vec::from_iter(
        topics
            .iter()
            .take(TOPICS)
            .map(|topic| format!("{} ({})", quote(topic.name), topic.messages)),
    );
    let others =
        topics.iter().skip(TOPICS).map(|topic| topic.messages).sum::<u64>() + source.unlisted;
    shown.extend((others > 0).then(|| format!("others ({others})")));
    shown.extend((source.batches > 0).then(|| format!("a cluster's batches ({})", source.batches)));
    (!shown.is_empty()).then(|| shown.join(", "))
}

fn source_object(source: &Source, elapsed: Duration) -> Value {
    let (messages, bits) = rates(source, elapsed);
    let topics = source.topics().into_iter().map(
        |topic| json!({ "topic": String::from_utf8_lossy(topic.name), "messages": topic.messages }),
    );
    let health = source.health.map(|health| {
        let slowest = health.slowest.map(|one| json!({ "address": one.address.to_string(), "lag": one.lag, "lost": one.lost }));
        json!({ "queued": health.queued, "dropped": health.dropped, "lost": health.lost, "slowest": slowest })
    });
    json!({
        "kind": "source",
        "address": source.address.to_string(),
        "stream": source.identity.to_string(),
        "implementation": implementation(source),
        "ttl": source.ttl,
        "messages": source.messages,
        "messages_per_second": messages,
        "bits_per_second": bits,
        "packets": source.packets,
        "missed": source.missed,
        "repairs": source.repairs,
        "members": source.members,
        "on_demand": source.on_demand,
        "finished": source.finished,
        "health": health,
        "topics": Value::from_iter(topics),
    })
}

fn implementation(source: &Source) -> &'static str {
    if source.fanwire { "Fanwire" } else { "libzmq" }
}

/// Returns the messages a second and the bits a second.
fn rates(source: &Source, elapsed: Duration) -> (f64, f64) {
    let seconds = elapsed.as_secs_f64();
    (source.messages as f64 / seconds, source.bytes as f64 * 8.0 / seconds)
}
