//! The contents of a report, and their forms as JSON and CSV.

use std::io;
use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde_json::json;

use super::machine::Machine;
use super::rows::{Row, Status};
use super::topic::Topic;
use crate::output;

/// The version rises when a field is removed or changes its meaning, but not when one is added.
const FORMAT_VERSION: u32 = 1;

pub(super) const JSON_OPENING: &str = r#"{"format":"fanwire-bench-report","#;
pub(super) const CSV_OPENING: &str = "experiment,route,publishers,subscribers,size_bytes,";

#[derive(Debug)]
pub(super) struct ReportData {
    pub(super) date: SystemTime,
    pub(super) took: Duration,
    pub(super) machine: Machine,
    pub(super) topic: Topic,
    pub(super) scale: f64,
    pub(super) pace: u32,
    pub(super) rows: Vec<Row>,
}

/// The columns that let a row of the CSV stand alone.
#[derive(Serialize)]
struct Context<'a> {
    pace_per_second: Option<u32>,
    topic: &'a str,
}

impl ReportData {
    /// One row for each run.
    pub(super) fn runs(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(|row| row.whole_run)
    }

    /// The runs that failed, lost messages or were skipped.
    pub(super) fn bad_runs(&self) -> impl Iterator<Item = &Row> {
        self.runs().filter(|row| row.status != Status::Ok)
    }

    pub(super) fn json(&self) -> io::Result<Vec<u8>> {
        let report = json!({
            "format": "fanwire-bench-report",
            "format_version": FORMAT_VERSION,
            "fanwire_version": env!("CARGO_PKG_VERSION"),
            "debug_build": cfg!(debug_assertions),
            "date": humantime::format_rfc3339_seconds(self.date).to_string(),
            "seconds": self.took.as_secs_f64(),
            "machine": self.machine,
            "topic": self.topic.exact,
            "scale": self.scale,
            "pace_per_second": self.pace,
            "rows": self.rows,
        });
        let mut bytes = Vec::new();
        output::write_json(&mut bytes, &report).map(|()| bytes)
    }

    pub(super) fn csv(&self) -> io::Result<Vec<u8>> {
        let topic = escape_formula(&self.topic.visible);
        let mut writer = csv::Writer::from_writer(Vec::new());
        for row in &self.rows {
            let pace_per_second = row.message_count.map(|_| self.pace);
            writer.serialize((row, Context { pace_per_second, topic: &topic }))?;
        }
        writer.into_inner().map_err(|error| error.into_error())
    }
}

/// Puts an apostrophe before text that looks like a formula. A spreadsheet would run it, even if it were quoted.
fn escape_formula(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    format!("{}{text}", if is_formula { "'" } else { "" })
}
