//! The report as one HTML page, which has no script and needs no other file.

mod axis;
mod numbers;
mod plot;
mod sections;
mod summary;
mod table;

use std::io;

use html_escape::encode_text;

use super::data::Findings;
use super::plan::{Experiment, PACED_SIZE};

pub(super) const OPENING: &str = "<!doctype html>\n<!-- Written by fanwire bench report -->\n";

pub(super) fn render(findings: &Findings) -> io::Result<Vec<u8>> {
    let section = |experiment| sections::html(experiment, &findings.rows);
    let date = humantime::format_rfc3339_seconds(findings.date).to_string();
    let topic_remark = match findings.topic.exact == findings.topic.visible {
        true => "",
        false => {
            "A node’s topic cannot have control characters, so on this route it is spelt as shown above."
        }
    };
    let page = format!(
        include_str!("page.html"),
        style = include_str!("style.css"),
        date = date.replace('T', " ").replace('Z', " UTC"),
        topic = encode_text(&findings.topic.visible),
        topic_remark = topic_remark,
        pace = numbers::whole(findings.pace.into()),
        size = PACED_SIZE,
        notes = summary::notes(findings),
        cards = summary::cards(findings),
        by_count = section(Experiment::MessageCount)?,
        by_publishers = section(Experiment::Publishers)?,
        by_subscribers = section(Experiment::Subscribers)?,
        by_size = section(Experiment::MessageSize)?,
        machine = summary::machine(findings),
    );
    Ok([OPENING, &page].concat().into_bytes())
}
