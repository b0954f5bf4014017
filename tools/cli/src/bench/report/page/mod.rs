//! The report as one HTML page, which has no script and needs no other file.

mod axis;
mod numbers;
mod plot;
mod sections;
mod summary;
mod table;

use std::io;

use html_escape::encode_text;

use super::data::ReportData;
use super::plan::{Experiment, PACED_SIZE};

pub(super) const OPENING: &str = "<!doctype html>\n<!-- Written by fanwire bench report -->\n";

pub(super) fn render(data: &ReportData) -> io::Result<Vec<u8>> {
    let section = |experiment| sections::html(experiment, &data.rows);
    let date = humantime::format_rfc3339_seconds(data.date).to_string();
    let topic_remark = if data.topic.exact == data.topic.visible {
        ""
    } else {
        "A node’s topic cannot have control characters, so on this route it is spelt as shown above."
    };
    let page = format!(
        include_str!("page.html"),
        style = include_str!("style.css"),
        date = date.replace('T', " ").replace('Z', " UTC"),
        topic = encode_text(&data.topic.visible),
        topic_remark = topic_remark,
        pace = numbers::whole(data.pace.into()),
        size = PACED_SIZE,
        notes = summary::notes(data),
        cards = summary::cards(data),
        by_count = section(Experiment::MessageCount)?,
        by_publishers = section(Experiment::Publishers)?,
        by_subscribers = section(Experiment::Subscribers)?,
        by_size = section(Experiment::MessageSize)?,
        machine = summary::machine(data),
    );
    Ok([OPENING, &page].concat().into_bytes())
}
