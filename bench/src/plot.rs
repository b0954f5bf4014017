//! The README's plot, from the JSON of a run.

use anyhow::{Context, Result};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use serde_json::Value;

use crate::table::number;

/// Each panel's row, its metric and its heading.
const PANELS: [(&str, &str, &str); 4] = [
    ("market-zipf", "rate", "Market feed, million messages a second"),
    ("frames-4mb", "bandwidth", "Frames of 4 MB on one host, Gbit/s"),
    ("robot-link", "telemetry_p99", "Telemetry beside frames, p99 in ms (less is better)"),
    ("epgm-64b", "rate", "Multicast of 64 B, million messages a second"),
];
const NAMES: [(&str, &str); 7] = [
    ("node", "Fanwire Node"),
    ("fanwire", "Fanwire sockets"),
    ("libzmq", "libzmq"),
    ("omq", "OMQ.rs"),
    ("aeron", "Aeron"),
    ("zenoh", "Zenoh"),
    ("iceoryx2", "iceoryx2"),
];
const SIZE: (u32, u32) = (900, 380);
/// In pixels: where the bars start, the length of the longest bar, and the height of a bar's line.
const LEFT: i32 = 130;
const LONGEST: f64 = 250.0;
const LINE: i32 = 28;
const OURS: RGBColor = RGBColor(0x1f, 0x6f, 0xeb);
const THEIRS: RGBColor = RGBColor(0xaf, 0xb8, 0xc1);

/// The medians as bars, in SVG.
pub fn render(rows: &Value) -> Result<String> {
    let mut svg = String::new();
    let page = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
    page.fill(&WHITE)?;
    let text = |side| TextStyle::from(("sans-serif", 17)).pos(Pos::new(side, VPos::Center));
    for (area, (row, metric, heading)) in page.split_evenly((2, 2)).into_iter().zip(PANELS) {
        let figure =
            find(rows, "name", row).and_then(|row| find(&row["figures"], "metric", metric));
        let summaries =
            &figure.with_context(|| format!("the run lacks the row {row}"))?["summaries"];
        let median = |(contender, name)| {
            Some((name, find(summaries, "contender", contender)?["median"].as_f64()?))
        };
        let bars = Vec::from_iter(NAMES.into_iter().filter_map(median));
        let most = bars.iter().map(|(_, value)| *value).fold(0.0, f64::max);
        let bold = TextStyle::from(("sans-serif", 18, FontStyle::Bold));
        area.draw_text(heading, &bold, (12, 12))?;
        for ((name, value), middle) in bars.into_iter().zip((54..).step_by(LINE as usize)) {
            let end = LEFT + (value / most * LONGEST).ceil() as i32;
            let colour = if name.starts_with("Fanwire") { OURS } else { THEIRS };
            area.draw_text(name, &text(HPos::Right), (LEFT - 8, middle))?;
            area.draw(&Rectangle::new([(LEFT, middle - 10), (end, middle + 10)], colour.filled()))?;
            area.draw_text(&number(value), &text(HPos::Left), (end + 6, middle))?;
        }
    }
    page.present()?;
    drop(page);
    Ok(svg)
}

fn find<'a>(list: &'a Value, key: &str, value: &str) -> Option<&'a Value> {
    list.as_array()?.iter().find(|item| item[key] == value)
}
